"""Both engines on narrow elements: a block is widened to bytes, recoded, reordered, and narrowed.

Widening makes one *plane* of bytes for each bit at which an element can start, so that every shift
is by a constant. In numpy, one table takes the planes of the source to those of the target, and
serves every block that differs from another only in where it lies. A kernel holds the planes of a
tile in registers, and shuffles them as it does any other bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from indexalg.arrays.views import Memory, item_dtype
from indexalg.expr.evaluate import open_grid
from indexalg.expr.form import Expr, constant_of
from indexalg.nests.listing import (
    Array,
    Shape,
    blocks_of,
    grown_block,
    meeting,
    offsets_in,
    strided_axes,
    values_at,
)
from indexalg.nests.nest import all_loops, offset_of, row_major
from indexalg.repack.codings import PLAIN, Coding, Step, recoding, stepped
from indexalg.repack.engines import PieceCopier, Schedule, compiled_engine
from indexalg.repack.engines.kernel_source import (
    MOST_VECTORS,
    VECTOR_BYTES,
    Function,
    Registers,
    Vector,
)
from indexalg.repack.engines.numpy_engine import StridedCopy, prepare
from indexalg.repack.plan import Piece, corner_of, distance, in_writing_order, plan

TABLE_ENTRIES = 1 << 18  # for one block, if each of its elements had a byte to itself
KEPT_TABLES = 64  # of 1 MiB at most; the layers of a model take turns, and each shape has a few
MOST_OVERHEAD = 2  # of a strided copy of bytes that is still faster than a lookup


def _shifted_up(values: Array, shift: int) -> Array:
    """Numpy multiplies bytes several times as fast as it shifts them to the left."""
    return values * np.uint8(1 << shift)


class Reach:
    """The items of one array that some elements touch, as runs of one length."""

    def __init__(self, offsets: Array, coding: Coding) -> None:
        self.coding, width = coding, coding.item.itemsize
        starts = offsets >> 3
        straddlers = starts[(offsets & 7) + coding.bits > 8]
        touched = np.unique(np.concatenate([starts, straddlers + 1]))
        self.count, self.straddles = touched.size, bool(straddlers.size)
        self.shifts: list[int] = np.flatnonzero(np.bincount(offsets & 7)).tolist()
        steps = np.diff(touched)
        # Items that overlap, as in a sliding window, are each a run.
        breaks = np.flatnonzero(steps != width) + 1 if steps.min(initial=width) == width else [1]
        run = int(np.gcd.reduce(breaks, initial=self.count))
        self.run, self.lowest = item_dtype(run * width), int(touched[0])
        self.runs = touched[::run] - self.lowest

    def slots(self, offsets: Array) -> Array:
        """Where each of the elements is among the planes."""
        width, within = self.coding.item.itemsize, (offsets >> 3) - self.lowest
        run = self.runs.searchsorted(within, "right") - 1
        item = run * (self.run.itemsize // width) + (within - self.runs[run]) // width
        return np.asarray(np.searchsorted(self.shifts, offsets & 7) * self.count + item)

    def _view(self, memory: Memory, at: int) -> Array:
        return memory.view(self.run, at + self.lowest, (int(self.runs[-1]) + 1,), (1,))

    def load(self, memory: Memory, at: int) -> Array:
        runs: Array = self._view(memory, at)[self.runs]
        return runs.view(self.coding.item)

    def store(self, memory: Memory, at: int, items: Array) -> None:
        self._view(memory, at)[self.runs] = items.view(self.run)

    def widened(self, items: Array, mask: int) -> Array:
        """The planes in a row, and then a zero for the slots that no element fills."""
        items = items.astype(np.uint8, copy=False)
        flat = np.empty(len(self.shifts) * self.count + 1, np.uint8)
        flat[-1] = 0
        for plane, shift in zip(flat[:-1].reshape(-1, self.count), self.shifts):
            low = items >> np.uint8(shift) if shift else items
            if shift + self.coding.bits > 8:
                low[:-1] |= _shifted_up(items[1:], 8 - shift)
            np.bitwise_and(low, np.uint8(mask), out=plane)
        return flat

    def narrowed(self, flat: Array) -> Array:
        planes = flat.reshape(-1, self.count)
        items = planes[0]
        if self.shifts[0] or self.straddles:
            items = _shifted_up(items, self.shifts[0])
        for plane, shift in zip(planes[1:], self.shifts[1:]):
            items |= _shifted_up(plane, shift)
        for plane, shift in zip(planes, self.shifts):
            if shift + self.coding.bits > 8:
                items[1:] |= plane[:-1] >> np.uint8(8 - shift)
        if self.coding.item.kind == "i":
            items = items.view(np.int8)
        return np.asarray(items, self.coding.item)


def _reordering(picks: Array) -> Callable[[Array], Array]:
    """`planes[picks]`, as a strided copy where the table is one with long loops."""
    if axes := strided_axes(picks):
        strides, extents = zip(*reversed(axes))
        loops, size = all_loops(len(axes)), picks.size
        reads = offset_of(loops, strides, int(picks[0]))
        copy = prepare(Piece(extents, (reads, offset_of(loops, row_major(extents)))), 1)

        def by_strides(planes: Array) -> Array:
            result = np.empty(size, np.uint8)
            copy(Memory(planes), Memory(result), 1)
            return result

        if isinstance(copy, StridedCopy) and copy.overhead < MOST_OVERHEAD:
            return by_strides
    return lambda planes: planes.take(picks)


class BlockMove(NamedTuple):
    """The copy of one block. `kept` has the bits of its target bytes that belong to others."""

    reading: Reach
    writing: Reach
    recoding: list[Step]
    reordered: Callable[[Array], Array]
    kept: Array | None

    @classmethod
    def between(cls, reads: Array, source: Coding, writes: Array, target: Coding) -> BlockMove:
        reading, writing = Reach(reads, source), Reach(writes, target)
        zero = len(reading.shifts) * reading.count
        picks = np.full(len(writing.shifts) * writing.count, zero)
        picks[writing.slots(writes)] = reading.slots(reads)
        kept = None
        if target.is_packed:
            others = ~writing.narrowed((picks != zero) * np.uint8(target.mask))
            kept = others if others.any() else None
        return cls(reading, writing, recoding(source, target), _reordering(picks), kept)

    def run(self, source: Memory, read: int, target: Memory, write: int) -> None:
        mask = self.reading.coding.mask & self.writing.coding.mask
        planes = self.reading.widened(self.reading.load(source, read), mask)
        if self.recoding:
            planes[:-1] = stepped(planes[:-1].view(np.int8), self.recoding).view(np.uint8)
        items = self.writing.narrowed(self.reordered(planes))
        if self.kept is not None:
            items |= self.writing.load(target, write) & self.kept
        self.writing.store(target, write, items)


class NarrowCopy:
    """Copies `piece`, whose offsets count bits."""

    def __init__(self, piece: Piece, source: Coding, target: Coding) -> None:
        piece = in_writing_order(piece)
        self.codings, self.irregular = (source, target), piece.irregular_loops
        self.extents, self.sides = piece.extents, list(zip(piece.bases, piece.regular_strides))
        self.offsets = piece.without_bases()._replace(extents=())  # so other shapes share tables
        items = TABLE_ENTRIES // max(2, 8 // math.gcd(8, target.step))
        self.move_of = _repeated_move if math.prod(piece.tile) <= items else _passing_move
        self.block = piece.block(items)

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        """On one thread: blocks may share a byte, and the calls are too short to gain from more."""
        for starts, sizes in blocks_of(self.extents, self.block):
            read, write = [base + distance(starts, strides) for base, strides in self.sides]
            corner = corner_of(starts, self.irregular)
            move = self.move_of(self.offsets, corner, sizes, (read & 7, write & 7), self.codings)
            if move is not None:
                move.run(source, read >> 3, target, write >> 3)


def _move(
    piece: Piece, starts: Shape, sizes: Shape, phases: Shape, codings: tuple[Coding, Coding]
) -> BlockMove | None:
    points = meeting(piece.where, open_grid(starts, sizes))
    reads, writes = values_at([piece.source + phases[0], piece.target + phases[1]], points)
    return BlockMove.between(reads, codings[0], writes, codings[1]) if reads.size else None


# Where no table serves two blocks, a call makes many, and they must not push the others out.
_repeated_move = functools.lru_cache(KEPT_TABLES)(_move)
_passing_move = functools.lru_cache(4)(_move)


def scatter(values: Array, target: Array, offsets: Array, coding: Coding) -> None:
    """Write `PLAIN` values at these offsets, which count bits, into the bytes of `target`."""
    source = Memory(np.ascontiguousarray(values))
    for numbers in np.array_split(np.arange(offsets.size), 1 + 8 * offsets.size // TABLE_ENTRIES):
        move = BlockMove.between(8 * numbers, PLAIN, offsets[numbers], coding)
        move.run(source, 0, Memory(target), 0)


_MOST_CELLS = MOST_VECTORS * VECTOR_BYTES
_BYTES = f"<{VECTOR_BYTES} x i8>"


class _Packed(NamedTuple):
    """A vector in memory: its offset in bytes, and its planes, the lowest bits first."""

    offset: int
    planes: list[Vector]


def compiler_of(
    piece: Piece, source: Coding, target: Coding
) -> Callable[[], compiled_engine.KernelCopy] | None:
    """None unless `piece`, whose offsets count bits, is made of tiles of whole vectors."""
    if piece.where or 8 % source.step or 8 % target.step:
        return None
    piece = in_writing_order(piece)
    extents = piece.extents
    needs = [_least_tile(piece, side, coding) for side, coding in enumerate((source, target))]
    if needs[0] is None or needs[1] is None:
        return None
    tile = tuple(map(max, needs[0], needs[1]))
    # A last tile that stepped back from a ragged edge would write bytes twice.
    if math.prod(tile) > _MOST_CELLS or any(n % size for n, size in zip(extents, tile)):
        return None
    loads, stores = _vectors(tile, piece.source, source), _vectors(tile, piece.target, target)
    counts = tuple([n // size for n, size in zip(extents, tile)])
    # The bits from one tile to the next, along each loop.
    steps = [[s * n * (k > 1) for s, n, k in zip(side, tile, counts)] for side in piece.strides]
    if not loads or not stores or any(step % 8 for side in steps for step in side):
        return None
    in_bytes = [
        offset_of(all_loops(len(tile)), [step // 8 for step in side], base >> 3)
        for side, base in zip(steps, piece.bases)
    ]
    move = functools.partial(_move_tile, loads, source, stores, target)
    in_items = compiled_engine.levels_around(tile, piece, min(source.step, target.step))
    levels = [tuple([n // size for n, size in zip(level, tile)]) for level in in_items]
    tiles = Piece(counts, (in_bytes[0], in_bytes[1]))
    return functools.partial(compiled_engine.KernelCopy, tiles, piece.size, levels, move)


def _least_tile(piece: Piece, side: int, coding: Coding) -> Shape | None:
    seed, slopes = piece.tile, piece.slopes[side]
    items = math.prod(seed)
    while items <= _MOST_CELLS:
        tile = grown_block(seed, piece.extents, [slopes], items)
        if _vectors(tile, piece.values[side], coding):
            return tile
        items *= 2
    return None


def _vectors(tile: Shape, offset: Expr, coding: Coding) -> list[_Packed]:
    """Those that make up the tile in one array; none if it is not a whole number of them."""
    offsets = offsets_in(offset - (constant_of(offset) & ~7), [0] * len(tile), tile)
    planes = 8 // coding.step
    if offsets.size % (planes * VECTOR_BYTES):
        return []
    cells = offsets.argsort().reshape(-1, planes * VECTOR_BYTES)
    if np.any(np.diff(offsets[cells]) != coding.step) or np.any(offsets[cells[:, 0]] % 8):
        return []
    return [
        _Packed(int(offsets[row[0]]) // 8, [tuple(row[k::planes]) for k in range(planes)])
        for row in cells.tolist()
    ]


def _with_constant(function: Function, instruction: str, vector: str, number: int) -> str:
    constant = ", ".join([f"i8 {number}"] * VECTOR_BYTES)
    return function.emit(f"{instruction} {_BYTES} {vector}, <{constant}>")


def _move_tile(
    loads: list[_Packed],
    source: Coding,
    stores: list[_Packed],
    target: Coding,
    function: Function,
    read: str,
    write: str,
) -> None:
    homes = {plane: (each.offset, k) for each in loads for k, plane in enumerate(each.planes)}
    steps = [("and", source.mask & target.mask), *recoding(source, target)]

    @functools.cache
    def loaded(offset: int) -> str:
        return function.emit(f"load {_BYTES}, ptr {function.pointer(read, offset)}, align 1")

    def widened(plane: Vector) -> str:
        offset, number = homes[plane]
        codes = _with_constant(function, "lshr", loaded(offset), number * source.step)
        for instruction, constant in steps:
            codes = _with_constant(function, instruction, codes, constant)
        return codes

    wanted = [plane for each in stores for plane in each.planes]
    registers = Registers(function, 1, widened, list(homes), wanted)
    for offset, planes in stores:
        value = registers.get(planes[0])
        for number, plane in enumerate(planes[1:], 1):
            shifted = _with_constant(function, "shl", registers.get(plane), number * target.step)
            value = function.emit(f"or {_BYTES} {value}, {shifted}")
        pointer = function.pointer(write, offset)
        function.lines.append(f"store {_BYTES} {value}, ptr {pointer}, align 1")


@functools.lru_cache(maxsize=128)
def copying(whole: Piece, source: Coding, target: Coding) -> Schedule:
    def copier(piece: Piece, may_compile: bool) -> PieceCopier:
        compiler = compiler_of(piece, source, target) if may_compile else None
        return PieceCopier(piece.size, NarrowCopy(piece, source, target), compiler)

    return Schedule(plan(whole), copier)
