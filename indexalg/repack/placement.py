"""Where the logical elements lie in an array, and which of its cells are padding."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from indexalg.algebra.prove.scope import Scope
from indexalg.expr.conditions import Claim
from indexalg.expr.form import Expr
from indexalg.nests.listing import Array, Shape, chunk_items, count_of, points_of, values_at
from indexalg.nests.nest import Nest, all_loops, offset_of, row_major
from indexalg.repack.gaps import gaps_between
from indexalg.repack.indexing import Indexing, Inputs
from indexalg.repack.plan import Piece, plan

WINDOW_CELLS = 1 << 23  # one byte each


class Placement(NamedTuple):
    """Logical index `x` of `shape` is the cell `outputs(x)` of an array of `array_shape`.

    Only the indices that meet `where` have a cell, but every expression has a value at them all.
    With `inputs`, the expressions hold sizes and declared tables, and an extent may be symbolic.
    """

    outputs: tuple[Expr, ...]
    shape: Shape
    array_shape: Shape
    where: tuple[Claim, ...] = ()
    inputs: Inputs | None = None

    @classmethod
    def logical(cls, shape: Shape, where: tuple[Claim, ...] = ()) -> Placement:
        return cls(all_loops(len(shape)), shape, shape, where)

    @property
    def in_order(self) -> Placement:
        """The same stored indices, each in its place in the logical array."""
        logical = Placement.logical(self.shape, self.where)
        return logical._replace(inputs=self.inputs) if self.where else logical

    @property
    def is_logical(self) -> bool:
        """Two symbolic shapes are not compared, since that would guard on them."""
        is_same = self.shape is self.array_shape
        is_alike = is_same or (self.inputs is None and self.shape == self.array_shape)
        return is_alike and self.outputs == all_loops(len(self.shape))

    @property
    def indexing(self) -> Indexing:
        return _static_indexing(self) if self.inputs is None else self.inputs.indexing

    @property
    def padding_count(self) -> int:
        stored = _count(self.shape, self.where) if self.where else math.prod(self.shape)
        return math.prod(self.array_shape) - stored

    @property
    def is_padded(self) -> bool:
        """With `inputs`, whether it may be."""
        if self.shape is self.array_shape and not self.where:
            return False
        return self.inputs is not None or self.padding_count != 0

    @property
    def cell(self) -> Expr:
        """The number of the cell, counted in row-major order."""
        return offset_of(self.outputs, row_major(self.array_shape))


@functools.lru_cache(maxsize=128)
def _static_indexing(placement: Placement) -> Indexing:
    outputs, shape, array_shape, where, _ = placement
    return Indexing(outputs, shape, array_shape, where, Scope.of_shape(shape))


@functools.lru_cache(maxsize=128)
def _count(shape: Shape, where: tuple[Claim, ...]) -> int:
    return count_of(Nest(shape, (), where))


def whole_copy(
    reading: Placement, read_strides: Shape, writing: Placement, write_strides: Shape
) -> Piece:
    """The copy of each element that has a cell on both sides."""
    source = offset_of(reading.outputs, read_strides)
    target = offset_of(writing.outputs, write_strides)
    return Piece(
        reading.shape, (source, target), tuple(dict.fromkeys(reading.where + writing.where))
    )


def cell_copy(reading: Placement, writing: Placement) -> Piece:
    """That copy, with the numbers of the cells as its offsets."""
    return whole_copy(
        reading, row_major(reading.array_shape), writing, row_major(writing.array_shape)
    )


@functools.lru_cache(maxsize=128)
def padding_boxes(placement: Placement) -> tuple[Piece, ...] | None:
    """Pieces whose targets are the numbers of the padding cells, or None if they are irregular."""
    if not placement.is_padded:
        return ()
    pieces = plan(cell_copy(Placement.logical(placement.shape), placement))
    return gaps_between(pieces, math.prod(placement.array_shape))


def padding_indices(placement: Placement) -> Iterator[tuple[Array, ...]]:
    """The indices of exactly the padding cells, a bounded number at a time."""
    for cells in _padding_cells(placement):
        yield np.unravel_index(cells, placement.array_shape) if placement.array_shape else ()


def _padding_cells(placement: Placement) -> Iterator[Array]:
    boxes = padding_boxes(placement)
    if boxes is not None:
        for box in boxes:
            for points in points_of(box):
                yield values_at([box.target], points)[0]
        return
    stored = Piece(placement.shape, (0, placement.cell), placement.where)
    items = chunk_items(stored)
    for start, unreached in _unreached_windows(stored, math.prod(placement.array_shape)):
        for first in range(0, unreached.size, items):
            if (cells := np.flatnonzero(unreached[first : first + items])).size:
                yield cells + (start + first)


def _unreached_windows(stored: Piece, total: int) -> Iterator[tuple[int, Array]]:
    """A mask for each window of cells, made from only the chunks that reach into it."""
    reaches: dict[int, tuple[int, int]] = {}
    buffer = np.empty(min(total, WINDOW_CELLS), bool)
    for start in range(0, total, WINDOW_CELLS):
        unreached = buffer[: total - start]
        unreached[:] = True
        stop = start + unreached.size
        for number, points in enumerate(points_of(stored)):
            lowest, highest = reaches.get(number, (start, start))
            if lowest < stop and highest >= start:
                (cells,) = values_at([stored.target], points)
                reaches[number] = int(cells.min()), int(cells.max())
                unreached[cells[(cells >= start) & (cells < stop)] - start] = False
        yield start, unreached
