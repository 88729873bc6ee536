"""The numpy engine's copies of a piece that has a condition. They visit only what meets it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from indexalg.expr.conditions import exprs_of
from indexalg.expr.evaluate import open_grid
from indexalg.expr.form import Expr, positions, uses_of_all
from indexalg.nests.listing import (
    Array,
    Shape,
    block_count,
    blocks_of,
    chunk_items,
    chunks_of,
    grown_block,
    meeting,
    points_of,
    values_at,
    window,
)
from indexalg.nests.nest import Runs, irregular_uses, reordered, row_extents, runs_along, stride_of
from indexalg.repack.engines.memory import Memory, item_dtype
from indexalg.repack.engines.threads import share
from indexalg.repack.plan import Piece, slopes_of

LONG_RUN_BYTES = 1 << 10  # a shorter run takes less time to list than to copy by a call
SHARED_RUN_BYTES = 1 << 16  # on shorter runs, threads mostly wait for the interpreter lock
ROWS_BYTES = 1 << 24  # the most in the rows of one block, whose offsets are listed together
BLOCK_BYTES = 1 << 19


def prepare_conditional(piece: Piece, width: int) -> RunCopy | ListedCopy:
    """Of the loops that could be copied in runs, the one with the shortest steps is taken."""

    def steps(loop: int) -> int:
        return abs(stride_of(piece.source, loop)) + abs(stride_of(piece.target, loop))

    irregular = irregular_uses(piece.source) | irregular_uses(piece.target)
    for loop in sorted(range(len(piece.extents)), key=steps):
        runs = runs_along(piece, loop)
        is_strided = loop not in positions(irregular | uses_of_all(exprs_of(runs.rest)))
        if (
            is_strided
            and runs.rest != piece.where
            and piece.extents[loop] * width >= LONG_RUN_BYTES
        ):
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
        slopes = slopes_of(piece.target, piece.extents)
        self.block = grown_block([1] * len(slopes), self.rows, [slopes], count)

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
    return np.stack([*values_at([piece.source, piece.target], rows), (stop - first)[is_kept]])


class ListedCopy:
    """Lists the irregular loops, and moves a block of the strided ones by each entry."""

    def __init__(self, piece: Piece, width: int) -> None:
        irregular, self.item = piece.irregular_loops, item_dtype(width)
        strided = [loop for loop in range(len(piece.extents)) if loop not in irregular]
        self.listed = reordered(piece, irregular)
        self.extents = tuple([piece.extents[loop] for loop in strided])
        self.strides = [_strides(offset, strided) for offset in (piece.source, piece.target)]

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        items = max(1, BLOCK_BYTES // self.item.itemsize)
        for points in points_of(self.listed):
            reads, writes = values_at([self.listed.source, self.listed.target], points)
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


def _strides(offset: Expr, loops: list[int]) -> Shape:
    return tuple([stride_of(offset, loop) for loop in loops])
