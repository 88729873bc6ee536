"""The engine that is always there: numpy calls on blocks that stay in cache."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from indexalg.arrays.views import Memory, item_dtype
from indexalg.expr.conditions import exprs_of
from indexalg.expr.evaluate import open_grid
from indexalg.expr.form import (
    Expr,
    atoms_of,
    constant_of,
    from_terms,
    index,
    positions,
    uses_of_all,
)
from indexalg.expr.operators import INDEX
from indexalg.nests.listing import (
    Array,
    Shape,
    block_count,
    blocks_of,
    chunk_items,
    chunks_of,
    grown_block,
    meeting,
    offsets_in,
    points_of,
    values_at,
    window,
)
from indexalg.nests.nest import (
    Runs,
    irregular_uses,
    reordered,
    row_extents,
    runs_along,
    stride_of,
    strides_of,
)
from indexalg.repack.placement import Placement, cell_copy
from indexalg.repack.plan import Piece, corner_of, distance, in_order_of, in_writing_order, widened
from indexalg.repack.threads import share

BLOCK_BYTES = 1 << 19
WIDEST_ITEM = 1 << 9  # with wider items a block has so few that numpy does not release the GIL
WIDEST_TABLE_ITEM = 1 << 12  # the same, for the larger blocks that go by a table
TABLE_ITEMS = 1 << 16
SHORT_TABLE_ITEMS = 1 << 11  # many such tables are kept, as for the rows of one array
TABLE_WORK_BYTES = 4 << 20  # for the arrays that one thread makes in evaluating a table
LONG_RUN_BYTES = 1 << 10  # a shorter run takes less time to list than to copy by a call
SHARED_RUN_BYTES = 1 << 16  # on shorter runs, threads mostly wait for the interpreter lock
ROWS_BYTES = 1 << 24  # the most in the rows of one block, whose offsets are listed together
# Each thread has scratch memory, and all wait for one interpreter lock.
MOST_THREADS = 12
MOST_TABLE_THREADS = 4

# What numpy spends on top of moving the items, in units of one item moved.
INNER_LOOP_COST = 10
CALL_COST = 2000
LINE_COST = 4  # fetching a cache line again, for another pass over a block
LOOKUP_COST = 1.2  # for each item that goes by a table
TABLE_COST = 10  # for each entry of that table
TABLE_CALLS = 50  # in making it

CACHE_LINE = 64
CACHE_WAY = 4096  # addresses this far apart compete for one set of the first-level cache
CACHE_WAYS = 8
CROWDED_SPACING = 512  # below this the next level of cache catches the lines, at little cost


def prepare(piece: Piece, width: int) -> StridedCopy | TableCopy | RunCopy | ListedCopy:
    """A callable that copies `piece`, whose offsets count bytes, in items of `width` bytes."""
    piece = in_writing_order(piece)
    if piece.where:
        return prepare_conditional(*widened(piece, width, BLOCK_BYTES))
    if piece.irregular_loops:
        piece, width = widened(piece, width, BLOCK_BYTES)
        part = math.gcd(width, WIDEST_TABLE_ITEM)
        return TableCopy(*_in_parts(piece, width, part if part > WIDEST_ITEM else width))
    piece, width = widened(piece, width, WIDEST_ITEM)
    if width in (3, 6, 12):  # numpy has fast loops only for powers of two
        piece, width = _in_parts(piece, width, width // 3)
    strided = StridedCopy(piece, width)
    table_cost = TABLE_COST * min(piece.size, TABLE_ITEMS) + TABLE_CALLS * CALL_COST
    by_table = LOOKUP_COST + table_cost / piece.size
    return strided if strided.overhead < by_table else TableCopy(piece, width)


def _in_parts(piece: Piece, width: int, part: int) -> tuple[Piece, int]:
    """With a new last loop over the parts of each item."""
    if part == width:
        return piece, width
    offset = index(len(piece.extents)) * part
    extents = (*piece.extents, width // part)
    return Piece(extents, (piece.source + offset, piece.target + offset)), part


class StridedCopy:
    """Assigns one view to another, a block at a time."""

    def __init__(self, piece: Piece, width: int) -> None:
        self.extents, rank = piece.extents, len(piece.extents)
        self.item = item_dtype(width)
        self.nbytes = piece.size * width
        self.read_base, self.write_base = piece.bases
        self.read_strides, self.write_strides = piece.strides
        self.block = piece.block(BLOCK_BYTES // width)
        self.count = block_count(self.extents, self.block)
        choices = [(_overhead(self.block, unrolled, width), unrolled) for unrolled in range(rank)]
        self.overhead, self.unrolled = min(choices, default=(0.0, 0))
        inner, slopes = rank - self.unrolled - 1, piece.slopes[0]
        self.staging: Shape | None = None
        if rank > 1 and _evicts_itself(slopes[inner], self.block[inner], width):
            self.staging = _staggered_strides(self.block, slopes, width)

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        if self.count == 1 and not self.unrolled and not self.staging:
            read = source.view(self.item, self.read_base, self.extents, self.read_strides)
            target.view(self.item, self.write_base, self.extents, self.write_strides)[...] = read
            return
        work = functools.partial(self._copy_blocks, source, target)
        share(work, self.count, self.nbytes, min(threads, MOST_THREADS))

    def _copy_blocks(self, source: Memory, target: Memory, numbers: range) -> None:
        item, read_strides, write_strides = self.item, self.read_strides, self.write_strides
        if self.staging:
            scratch = Memory(np.empty(max(map(operator.mul, self.block, self.staging)), np.uint8))
        for starts, sizes in blocks_of(self.extents, self.block, numbers):
            at = self.read_base + distance(starts, read_strides)
            read = source.view(item, at, sizes, read_strides)
            at = self.write_base + distance(starts, write_strides)
            write = target.view(item, at, sizes, write_strides)
            if self.staging:
                staged = scratch.view(item, 0, sizes, self.staging)
                staged[...] = read
                read = staged
            for lane in _lanes(sizes[len(sizes) - self.unrolled :]):
                write[lane] = read[lane]


@functools.lru_cache(maxsize=64)
def _lanes(sizes: Shape) -> list[Any]:
    return [(..., *lane) for lane in itertools.product(*map(range, sizes))]


def _overhead(block: Shape, unrolled: int, width: int) -> float:
    """The cost per item with the last loops run in Python: numpy is slow on a short inner loop."""
    kept = len(block) - unrolled
    passes = math.prod(block[kept:])
    lines = min(1, (passes - 1) * width / CACHE_LINE)
    return (
        INNER_LOOP_COST / block[kept - 1]
        + CALL_COST * passes / math.prod(block)
        + LINE_COST * lines
    )


def _evicts_itself(stride: int, count: int, width: int) -> bool:
    """Whether an inner loop reads lines that fall in few cache sets, and more than those hold."""
    spacing = math.gcd(stride, CACHE_WAY)
    crowded = spacing >= CROWDED_SPACING and count > CACHE_WAYS * CACHE_WAY // spacing
    return crowded and stride != 0 and width < CACHE_LINE


def _staggered_strides(block: Shape, slopes: Shape, width: int) -> Shape:
    """Strides for a copy of a block, in the source's order, whose rows fall in different sets."""
    strides, stride = [0] * len(block), width
    for loop in sorted(range(len(block)), key=slopes.__getitem__):
        if stride % (4 * CACHE_LINE) == 0 and block[loop] > CACHE_WAYS:
            stride += CACHE_LINE
        strides[loop] = stride
        stride *= block[loop]
    return tuple(strides)


class TableCopy:
    """Gathers or scatters each block by a table of offsets.

    Where the irregular loops fit in a block, as those of a swizzle do, one table serves them all.
    """

    def __init__(self, piece: Piece, width: int) -> None:
        self.scatters = bool(irregular_uses(piece.target))
        self.gathers = bool(irregular_uses(piece.source)) or not self.scatters
        if not self.gathers:
            piece = in_order_of(piece, piece.source)
        self.piece, self.width = piece, width
        arrays = 6 + sum([atom.op != INDEX for atom in atoms_of(piece.values)])
        # Wide items gain nothing from the cache, and making each table takes time.
        nbytes = TABLE_WORK_BYTES if width > WIDEST_ITEM else BLOCK_BYTES
        items = min(TABLE_ITEMS, TABLE_WORK_BYTES // (8 * arrays), nbytes // width)
        self.block = piece.block(items)
        self.reader, self.writer = [_Side(each, len(self.block), width) for each in piece.values]

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        work = functools.partial(self._copy_blocks, source, target)
        count = block_count(self.piece.extents, self.block)
        share(work, count, self.piece.size * max(self.width, 8), min(threads, MOST_TABLE_THREADS))

    def _copy_blocks(self, source: Memory, target: Memory, numbers: range) -> None:
        extents, reader, writer = self.piece.extents, self.reader, self.writer
        for starts, sizes in blocks_of(extents, self.block, numbers):
            if not self.gathers:
                write, places = writer.table(target, starts, sizes)
                write[places] = reader.view(source, starts, sizes).reshape(-1)
                continue
            read, picks = reader.table(source, starts, sizes)
            if self.scatters:
                write, places = writer.table(target, starts, sizes)
                write[places] = read[picks]
            elif read.flags.c_contiguous:  # `take` first copies an array that is not
                # In any mode but "raise", it writes straight to `out`.
                read.take(picks.reshape(sizes), out=writer.view(target, starts, sizes), mode="clip")
            else:
                writer.view(target, starts, sizes)[...] = read[picks].reshape(sizes)


class _Side:
    """How a `TableCopy` addresses one of its arrays."""

    def __init__(self, offset: Expr, rank: int, width: int) -> None:
        self.item, self.base = np.dtype(f"V{width}"), constant_of(offset)
        self.irregular = positions(irregular_uses(offset))
        self.strides = strides_of(offset, rank)
        terms = {} if isinstance(offset, int) else offset.terms
        self.unit = math.gcd(width, *terms.values())
        self.in_units = from_terms({atom: k // self.unit for atom, k in terms.items()})
        self.shifts = tuple([0 if k in self.irregular else s for k, s in enumerate(self.strides)])

    def view(self, memory: Memory, starts: Shape, sizes: Shape) -> Array:
        at = self.base + distance(starts, self.strides)
        return memory.view(self.item, at, sizes, self.strides)

    def table(self, memory: Memory, starts: Shape, sizes: Shape) -> tuple[Array, Array]:
        """A flat view, and where in it each of the block's items is."""
        at = self.base + distance(starts, self.shifts)
        table_of = _short_table if math.prod(sizes) <= SHORT_TABLE_ITEMS else _long_table
        table, lowest, span = table_of(self.in_units, corner_of(starts, self.irregular), sizes)
        return memory.view(self.item, at + lowest * self.unit, (span,), (self.unit,)), table


def _table(offset: Expr, starts: Shape, sizes: Shape) -> tuple[Array, int, int]:
    """The offsets of a block from the lowest of them, that lowest, and how many they span."""
    offsets = offsets_in(offset, starts, sizes)
    lowest = int(offsets.min())
    return offsets - lowest, lowest, int(offsets.max()) - lowest + 1


_short_table, _long_table = functools.lru_cache(128)(_table), functools.lru_cache(8)(_table)


def copy_objects(source: Array, reading: Placement, target: Array, writing: Placement) -> None:
    """For dtypes that hold references, which may not be moved as bytes."""
    whole = cell_copy(reading, writing)
    items = max(1, BLOCK_BYTES // source.itemsize)
    for points in points_of(whole):
        # With an axis in front, so that even rank 0 is indexed by arrays and gives an array.
        picks = values_at([0, *reading.outputs], points)
        places = values_at([0, *writing.outputs], points)
        for at in range(0, picks[0].size, items):
            values = source[np.newaxis][tuple([axis[at : at + items] for axis in picks])]
            target[np.newaxis][tuple([axis[at : at + items] for axis in places])] = values


# Pieces that have a condition. Only what meets it is visited.


def prepare_conditional(piece: Piece, width: int) -> RunCopy | ListedCopy:
    """Of the loops that could be copied in runs, the one with the shortest steps is taken."""

    def steps(loop: int) -> int:
        return abs(stride_of(piece.source, loop)) + abs(stride_of(piece.target, loop))

    irregular = irregular_uses(piece.source) | irregular_uses(piece.target)
    for loop in sorted(range(len(piece.extents)), key=steps):
        runs = runs_along(piece, loop)
        is_strided = loop not in positions(irregular | uses_of_all(exprs_of(runs.rest)))
        is_long = piece.extents[loop] * width >= LONG_RUN_BYTES
        if is_strided and is_long and runs.rest != piece.where:
            return RunCopy(piece, width, runs)
    return ListedCopy(piece, width)


class RunCopy:
    """One assignment for each row, as of a triangle or a ragged batch."""

    def __init__(self, piece: Piece, width: int, runs: Runs) -> None:
        self.piece, self.runs, self.item = piece, runs, item_dtype(width)
        self.steps = stride_of(piece.source, runs.loop), stride_of(piece.target, runs.loop)
        self.is_contiguous = self.steps == (width, width)
        self.rows, self.run_bytes = row_extents(piece, runs), piece.extents[runs.loop] * width
        count = min(chunk_items(piece) // 8, ROWS_BYTES // self.run_bytes)
        self.block = grown_block([1] * len(self.rows), self.rows, piece.slopes[1:], count)

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        work = functools.partial(self._copy_rows, source, target)
        nbytes = math.prod(self.rows) * self.run_bytes
        threads = threads if self.run_bytes >= SHARED_RUN_BYTES else 1
        share(work, block_count(self.rows, self.block), nbytes, threads)

    def _copy_rows(self, source: Memory, target: Memory, numbers: range) -> None:
        copy = self._copy_bytes if self.is_contiguous else self._copy_items
        for block in blocks_of(self.rows, self.block, numbers):
            copy(source, target, zip(*_runs_in(self.piece, self.runs, *block).tolist()))

    def _copy_items(self, source: Memory, target: Memory, runs: Iterable[Shape]) -> None:
        for read, write, length in runs:
            run = source.view(self.item, read, (length,), self.steps[:1])
            target.view(self.item, write, (length,), self.steps[1:])[...] = run

    def _copy_bytes(self, source: Memory, target: Memory, runs: Iterable[Shape]) -> None:
        """A slice takes a fraction of the time of a new view."""
        (reading, read_origin), (writing, write_origin) = source.all_bytes(), target.all_bytes()
        for read, write, length in runs:
            read, write, count = read + read_origin, write + write_origin, length * self.steps[0]
            writing[write : write + count] = reading[read : read + count]


@functools.lru_cache(maxsize=16)
def _runs_in(piece: Piece, runs: Runs, starts: Shape, sizes: Shape) -> Array:
    """For each run of a block of rows: where it is read, where it is written, and its length."""
    rows = list(meeting(runs.rest, open_grid(starts, sizes)))
    first, stop = values_at([runs.first, runs.stop], rows)
    is_kept = first < stop  # an empty run has no offsets that lie in the arrays
    rows = [axis.reshape(-1)[is_kept] for axis in np.broadcast_arrays(*rows)]
    rows[runs.loop] = first[is_kept]
    return np.stack([*values_at(piece.values, rows), (stop - first)[is_kept]])


class ListedCopy:
    """Lists the irregular loops, and moves a block of the strided ones by each entry."""

    def __init__(self, piece: Piece, width: int) -> None:
        irregular, self.item = piece.irregular_loops, item_dtype(width)
        strided = [loop for loop in range(len(piece.extents)) if loop not in irregular]
        self.listed = reordered(piece, irregular)
        self.extents = tuple([piece.extents[loop] for loop in strided])
        self.strides = [tuple([side[loop] for loop in strided]) for side in piece.strides]

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        items = max(1, BLOCK_BYTES // self.item.itemsize)
        for points in points_of(self.listed):
            reads, writes = values_at(self.listed.values, points)
            for at in range(0, reads.size, items):
                read, picks = self._rows(source, reads[at : at + items], self.strides[0])
                write, places = self._rows(target, writes[at : at + items], self.strides[1])
                for block in chunks_of(self.extents, items // picks.size):
                    part = (slice(None), *window(*block))
                    write[part][places] = read[part][picks]

    def _rows(self, memory: Memory, offsets: Array, strides: Shape) -> tuple[Array, Array]:
        """A view with a row for each byte that `offsets` span, and which of those they are."""
        lowest = int(offsets.min())
        shape = (int(offsets.max()) - lowest + 1, *self.extents)
        return memory.view(self.item, lowest, shape, (1, *strides)), offsets - lowest
