"""Where the logical elements lie in an array, and which of its cells are padding."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from indexalg.expr.form import Expr, atoms_of
from indexalg.repack.blocks import Array, Shape, chunks_of
from indexalg.repack.gaps import gaps_between
from indexalg.repack.pieces import Piece, all_loops, offset_of, offsets_in, row_major
from indexalg.repack.plan import plan

CHUNK_WORDS = 1 << 20  # of 8 bytes, for all the index arrays of one chunk
WINDOW_CELLS = 1 << 23  # one byte each


class Placement(NamedTuple):
    """Logical index `x` of `shape` is the cell `outputs(x)` of an array of `array_shape`."""

    outputs: tuple[Expr, ...]
    shape: Shape
    array_shape: Shape

    @classmethod
    def logical(cls, shape: Shape) -> Placement:
        return cls(all_loops(len(shape)), shape, shape)

    @property
    def is_padded(self) -> bool:
        return math.prod(self.shape) != math.prod(self.array_shape)

    @property
    def cell(self) -> Expr:
        """The number of the cell, counted in row-major order."""
        return offset_of(self.outputs, row_major(self.array_shape))

    @property
    def chunk_items(self) -> int:
        """How many points to evaluate the outputs on at once."""
        return max(1, CHUNK_WORDS // (len(atoms_of(self.outputs)) + 2 * len(self.outputs) + 16))


@functools.lru_cache(maxsize=128)
def padding_boxes(placement: Placement) -> tuple[Piece, ...] | None:
    """Pieces whose targets are the numbers of the padding cells, or None if they are irregular."""
    logical = Placement.logical(placement.shape)
    pieces = plan(Piece(placement.shape, logical.cell, placement.cell))
    return gaps_between(pieces, math.prod(placement.array_shape))


def padding_indices(placement: Placement) -> Iterator[tuple[Array, ...]]:
    """The indices of exactly the padding cells, a bounded number at a time."""
    for cells in _padding_cells(placement):
        yield np.unravel_index(cells, placement.array_shape) if placement.array_shape else ()


def _padding_cells(placement: Placement) -> Iterator[Array]:
    boxes, items = padding_boxes(placement), placement.chunk_items
    if boxes is not None:
        for box in boxes:
            for starts, sizes in chunks_of(box.extents, items):
                yield offsets_in(box.target, starts, sizes)
        return
    for start, unreached in _unreached_windows(placement):
        for first in range(0, unreached.size, items):
            if (cells := np.flatnonzero(unreached[first : first + items])).size:
                yield cells + (start + first)


def _unreached_windows(placement: Placement) -> Iterator[tuple[int, Array]]:
    """A mask for each window of cells, made from only the chunks that reach into it."""
    cell, total, items = placement.cell, math.prod(placement.array_shape), placement.chunk_items
    reaches: dict[int, tuple[int, int]] = {}
    buffer = np.empty(min(total, WINDOW_CELLS), bool)
    for start in range(0, total, WINDOW_CELLS):
        unreached = buffer[: total - start]
        unreached[:] = True
        stop = start + unreached.size
        for number, chunk in enumerate(chunks_of(placement.shape, items)):
            lowest, highest = reaches.get(number, (start, start))
            if lowest < stop and highest >= start:
                cells = offsets_in(cell, *chunk)
                reaches[number] = int(cells.min()), int(cells.max())
                unreached[cells[(cells >= start) & (cells < stop)] - start] = False
        yield start, unreached
