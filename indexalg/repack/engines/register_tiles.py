"""Moving a small tile through vector registers: whole loads, two-way shuffles, whole stores.

A *cell* is an item of the tile, named by its number. A vector is the tuple of cells in its lanes.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

from indexalg.nests.listing import Shape
from indexalg.nests.nest import strides_of
from indexalg.repack.engines.kernel_source import Function
from indexalg.repack.plan import Piece

VECTOR_BYTES = 16  # every 64-bit processor shuffles freely within this many
MOST_VECTORS = 48  # in one tile: more take long to compile, and spill

Vector = tuple[int, ...]
Recipes = dict[Vector, tuple[Vector, Vector]]


def lane_count(width: int) -> int:
    return 1 if VECTOR_BYTES % width else VECTOR_BYTES // width


def register_tile(extents: Shape, sides: Sequence[Shape], width: int) -> Shape:
    """The least tile that fills whole vectors on both sides, as far as their strides allow.

    >>> register_tile((1000, 3), [(3, 1), (1, 1000)], 1)  # planes to RGB
    (16, 3)
    >>> register_tile((16, 16, 9), [(4, 64, 1024), (576, 36, 4)], 4)  # 3 by 3 filters
    (4, 4, 9)
    """
    lanes = lane_count(width)
    for exact in (True, False):
        needs = [_filling(extents, strides, width, exact) for strides in sides]
        tile = tuple(map(max, *needs))
        if math.prod(tile) <= MOST_VECTORS * lanes:
            return tile
    return (1,) * len(extents)


def _filling(extents: Shape, strides: Shape, width: int, exact: bool) -> list[int]:
    """A tile with a contiguous run of a vector or more; if `exact`, of a whole number of them."""
    tile, run, lanes = [1] * len(extents), 1, lane_count(width)
    steps = [abs(stride) for stride in strides]
    while (run % lanes if exact else run < lanes) and run * width in steps:
        loop = steps.index(run * width)
        wanted = lanes // math.gcd(lanes, run) if exact else -(-lanes // run)
        if exact and extents[loop] % wanted and extents[loop] < 3 * wanted:
            wanted = extents[loop]  # the overlap of a ragged last tile would be much of the work
        tile[loop] = min(wanted, extents[loop])
        run *= tile[loop]
    return tile


def vectors_of(tile: Shape, strides: Shape, width: int) -> dict[Vector, int]:
    """Vectors that cover the tile in one array, each with its offset in bytes."""
    points = itertools.product(*map(range, tile))
    offsets = [sum(map(operator.mul, point, strides)) for point in points]
    lanes, vectors = lane_count(width), {}
    for run in _runs(offsets, width):
        for start in range(0, len(run), lanes):
            start = max(0, min(start, len(run) - lanes))  # the last overlaps, to stay whole
            vectors[tuple(run[start : start + lanes])] = offsets[run[start]]
    return vectors


def _runs(offsets: list[int], width: int) -> Iterator[list[int]]:
    run: list[int] = []
    for cell in sorted(range(len(offsets)), key=offsets.__getitem__):
        if run and offsets[cell] != offsets[run[-1]] + width:
            yield run
            run = []
        run.append(cell)
    yield run


def shuffle_network(loaded: Sequence[Vector], wanted: Sequence[Vector], lanes: int) -> Recipes:
    """For each wanted vector, and each made on the way, the two vectors that it is shuffled from.

    Vectors that draw on the same loads share their steps: each takes half of those loads from one
    vector and half from another, and those two carry the cells of its neighbours as well. A square
    transpose of n vectors so takes n*log2(n) interleavings.
    """
    home = {cell: vector for vector in reversed(loaded) for cell in vector}
    recipes: Recipes = {}
    pending = [vector for vector in wanted if vector not in loaded]
    while pending:
        groups: dict[frozenset[Vector], list[Vector]] = {}
        for vector in pending:
            groups.setdefault(frozenset([home[cell] for cell in vector]), []).append(vector)
        pending = []
        for group in groups.values():
            origins = list(dict.fromkeys([home[cell] for cell in group[0]]))
            halves = [
                _carriers(group, half, home, lanes)
                for half in (origins[::2], origins[1::2] or origins)
            ]
            recipes.update(zip(group, zip(*halves)))
            pending += [v for v in dict.fromkeys(halves[0] + halves[1]) if v not in loaded]
        pending = [vector for vector in pending if vector not in recipes]
    return recipes


def _carriers(
    group: list[Vector], origins: list[Vector], home: dict[int, Vector], lanes: int
) -> list[Vector]:
    """For each vector of `group`, one that holds all the cells that it takes from `origins`."""
    if len(origins) == 1:
        return origins * len(group)
    carriers: list[Vector] = []
    cells: list[int] = []
    for done, vector in enumerate(group):
        needed = [cell for cell in vector if home[cell] in origins]
        if len(cells) + len(needed) > lanes:
            carriers += [tuple(cells)] * (done - len(carriers))
            cells = []
        cells += needed
    return carriers + [tuple(cells)] * (len(group) - len(carriers))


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
