"""The innermost code of a kernel: one tile, loaded, shuffled and stored through registers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from indexalg.nests.listing import Shape
from indexalg.nests.nest import strides_of
from indexalg.repack.engines.kernel_source import Function
from indexalg.repack.engines.shuffles import (
    VECTOR_BYTES,
    Vector,
    lane_count,
    shuffle_network,
    vectors_of,
)
from indexalg.repack.plan import Piece

LINE_BYTES = 64

Side = tuple[str, dict[Vector, int]]  # a tile's pointer, and the offset of each vector from it


def move_items(
    piece: Piece, width: int, levels: Sequence[Shape], function: Function, read: str, write: str
) -> None:
    read_ahead, write_ahead = _to_next_block(piece, levels[0])
    if lane_count(width) == 1:
        if width >= LINE_BYTES:
            _prefetch(function, read, range(0, width, LINE_BYTES), read_ahead)
            _prefetch(function, write, range(0, width, LINE_BYTES), write_ahead)
        item = function.emit(f"load <{width} x i8>, ptr {read}, align 1")
        function.lines.append(f"store <{width} x i8> {item}, ptr {write}, align 1")
        return
    loads, stores = _vectors(piece, width, levels[-1])
    if len(loads) > 1:
        _prefetch(function, read, loads.values(), read_ahead)
        _prefetch(function, write, stores.values(), write_ahead)
    _move_vectors(function, width, (read, loads), (write, stores), "align 1")


def stream_items(
    piece: Piece, width: int, levels: Sequence[Shape], function: Function, read: str, write: str
) -> None:
    """As `move_items`, for a tile that writes whole aligned lines, past the cache."""
    loads, stores = _vectors(piece, width, levels[-1])
    to_next_rows = levels[1][-1] * strides_of(piece.source, len(piece.extents))[-1]
    _prefetch(function, read, loads.values(), to_next_rows)
    streaming = f"align {VECTOR_BYTES}, !nontemporal !{{i32 1}}"
    _move_vectors(function, width, (read, loads), (write, stores), streaming)
    function.ending = ["fence seq_cst"]  # or another thread might not see these stores yet


def _vectors(piece: Piece, width: int, tile: Shape) -> list[dict[Vector, int]]:
    offsets = piece.source, piece.target
    return [vectors_of(tile, strides_of(offset, len(tile)), width) for offset in offsets]


def _move_vectors(function: Function, width: int, source: Side, target: Side, how: str) -> None:
    (read, loads), (write, stores), lanes = source, target, lane_count(width)

    def load(vector: Vector) -> str:
        pointer = function.pointer(read, loads[vector])
        value = function.emit(f"load {_kind(len(vector), width)}, ptr {pointer}, align 1")
        return resized(value, len(vector), lanes)

    def resized(value: str, old: int, new: int) -> str:
        if old == new:
            return value
        picks = [lane if lane < old else None for lane in range(new)]
        return function.shuffle(_kind(old, width), value, "poison", picks)

    registers = Registers(function, width, load, list(loads), list(stores))
    for vector, offset in stores.items():
        pointer = function.pointer(write, offset)
        value = resized(registers.get(vector), lanes, len(vector))
        function.lines.append(f"store {_kind(len(vector), width)} {value}, ptr {pointer}, {how}")


def _to_next_block(piece: Piece, block: Shape) -> list[int]:
    """The bytes from an item to the same one in the next block, in the source and the target."""
    cut = [loop for loop, extent in enumerate(piece.extents) if block[loop] < extent]
    if not cut:
        return [0, 0]
    offsets = piece.source, piece.target
    return [block[cut[-1]] * strides_of(offset, len(block))[cut[-1]] for offset in offsets]


def _prefetch(function: Function, base: str, offsets: Iterable[int], ahead: int) -> None:
    """A block touches more rows than the processor follows by itself.

    A prefetch never faults, so it may point past the array.
    """
    for line in sorted({offset // LINE_BYTES for offset in offsets}):
        pointer = function.pointer(base, line * LINE_BYTES + ahead)
        function.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")


def _kind(lanes: int, width: int) -> str:
    return f"<{lanes} x i{8 * width}>"


class Registers:
    """Loads or shuffles each vector when it is first needed, which keeps few of them alive."""

    def __init__(
        self,
        function: Function,
        width: int,
        load: Callable[[Vector], str],
        loaded: list[Vector],
        wanted: list[Vector],
    ) -> None:
        self.function, self.width, self.load, self.loaded = function, width, load, set(loaded)
        self.lanes = lane_count(width)
        self.recipes = shuffle_network(loaded, wanted, self.lanes)
        self.names: dict[Vector, str] = {}

    def get(self, vector: Vector) -> str:
        if vector not in self.names:
            self.names[vector] = self.load(vector) if vector in self.loaded else self._mix(vector)
        return self.names[vector]

    def _mix(self, vector: Vector) -> str:
        left, right = self.recipes[vector]
        lanes: list[int | None] = [
            left.index(cell) if cell in left else self.lanes + right.index(cell) for cell in vector
        ]
        lanes += [None] * (self.lanes - len(vector))
        kind = _kind(self.lanes, self.width)
        return self.function.shuffle(kind, self.get(left), self.get(right), lanes)
