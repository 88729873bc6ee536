"""Where the logical elements lie in an array.

A `Placement` is cut into a plan for its very sizes. Its `Indexing` is the same map as arithmetic on
`arange`s: the plan for a graph, and for sizes and tables that come at run time. There, trailing
axes that pass through unchanged are moved whole. So `b, t, d -> pages[b, t // 16], t % 16, d`
computes two indices for each *row* `(b, t)`, and none for `d`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.division import recombine
from indexalg.arrays.library import Library
from indexalg.arrays.views import NUMPY
from indexalg.expr.arithmetic import apply, row_major_offset, substitute
from indexalg.expr.conditions import Claim, exprs_of, holds
from indexalg.expr.evaluate import evaluate_arrays
from indexalg.expr.form import Expr, index, lone_atom, node, size, uses_of_all
from indexalg.expr.operators import DIV, MOD
from indexalg.lazy import lazy
from indexalg.maps.program import Program, Reach, Values, grid_of
from indexalg.maps.words import Words
from indexalg.nests.listing import Shape, count_of
from indexalg.nests.nest import Nest, all_loops, offset_of, row_major
from indexalg.repack.plan import Piece


class Placement(NamedTuple):
    """Logical index `x` of `shape` is the cell `outputs(x)` of an array of `array_shape`.

    Only the indices that meet `where` have a cell, but every expression has a value at them all.
    The cells are the items of the array, or else lie in its `words`. A placement for run time has
    an `open_indexing`. Its expressions hold sizes and tables, and an extent may be symbolic.
    """

    outputs: tuple[Expr, ...]
    shape: Shape
    array_shape: Shape
    where: tuple[Claim, ...] = ()
    words: Words | None = None
    open_indexing: Indexing | None = None

    @classmethod
    def logical(cls, shape: Shape, where: tuple[Claim, ...] = ()) -> Placement:
        return cls(all_loops(len(shape)), shape, shape, where)

    @property
    def in_order(self) -> Placement:
        """The same stored indices, each in its place in the logical array."""
        logical = Placement.logical(self.shape, self.where)
        return logical._replace(open_indexing=self.open_indexing) if self.where else logical

    @property
    def is_logical(self) -> bool:
        """Two symbolic shapes are not compared, since that would guard on them."""
        is_same = self.shape is self.array_shape
        is_alike = is_same or (self.open_indexing is None and self.shape == self.array_shape)
        return is_alike and self.outputs == all_loops(len(self.shape))

    @property
    def storage_shape(self) -> Shape:
        cells = self.array_shape
        return cells if self.words is None else (*cells[:-1], self.words.count(cells[-1]))

    @property
    def indexing(self) -> Indexing:
        return self.open_indexing or _static_indexing(self)

    @property
    def padding_count(self) -> int:
        stored = _count(self.shape, self.where) if self.where else math.prod(self.shape)
        return math.prod(self.array_shape) - stored

    @property
    def is_padded(self) -> bool:
        """For run time, whether it may be."""
        if self.shape is self.array_shape and not self.where:
            return False
        return self.open_indexing is not None or self.padding_count != 0


def ends_of(what: str, stored: Placement) -> tuple[Placement, Placement]:
    """The placements that the call `what` reads and writes."""
    if what == "pack":
        return Placement.logical(stored.shape), stored
    return stored, stored.in_order


@functools.lru_cache(maxsize=128)
def _static_indexing(placement: Placement) -> Indexing:
    outputs, shape, array_shape, where, *_ = placement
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


def has_blanks(read: Sequence[Claim], written: Sequence[Claim]) -> bool:
    """Whether some elements have a cell only in the result, by the conditions. They get 0."""
    return bool(read) and not set(read) <= set(written)


class Rows(NamedTuple):
    """Arrays that broadcast to the `shape` of the leading logical axes, of which there is one."""

    shape: tuple[Any, ...]
    cells: list[Any]  # an index for each leading transformed axis
    is_stored: Any  # or `None` where all are


class Indexing:
    """A map on a shape, which may hold sizes and declared tables. `scope` holds of its indices."""

    def __init__(
        self,
        outputs: Sequence[Expr],
        shape: Sequence[Expr],
        array_shape: Sequence[Expr],
        where: Sequence[Claim],
        scope: Scope,
    ) -> None:
        self.outputs, self.shape, self.array_shape = tuple(outputs), shape, array_shape
        self.where, self.scope = tuple(where), scope
        rank, count = len(shape), len(outputs)
        while min(rank, count) > 1 and self._passes_through(rank - 1, count - 1):
            rank, count = rank - 1, count - 1
        self.rank, self.count = rank, count  # of the leading axes on each side
        self._program = Program([*outputs[:count], *exprs_of(where)], is_total=not where)
        self.reach = Reach(self._program, shape, scope)

    def _passes_through(self, axis: int, output: int) -> bool:
        others = uses_of_all([*self.outputs[:output], *exprs_of(self.where)])
        is_whole = self.shape[axis] == self.array_shape[output]
        return is_whole and self.outputs[output] == index(axis) and not others & index(axis).uses

    @lazy
    def by_blocks(self) -> tuple[int, Indexing] | None:
        """If a cell ends in `t % 16` and else holds only `t // 16`: 16, and the map of blocks."""
        axis, count = self.rank - 1, self.count - 1
        last = lone_atom(self.outputs[count]) if count > 0 and not self.where else None
        if last is None or last.op != MOD or last.args != (index(axis), self.array_shape[count]):
            return None
        length, others = last.args[1], self.outputs[:count]
        block = lone_atom(node(DIV, *last.args))
        assert block is not None
        if not isinstance(length, int):
            return None
        if uses_of_all(substitute(others, {block: size("block")})) & index(axis).uses:
            return None
        outputs, shape = substitute(others, {block: index(axis)}), list(self.shape[: self.rank])
        shape[axis] = apply(DIV, shape[axis], length)
        return length, Indexing(outputs, shape, self.array_shape[:count], (), self.scope)

    @lazy
    def by_numbers(self) -> Indexing:
        """With the leading transformed axes fused, which often undoes a split: `t`, for pages."""
        count, outputs, shape = self.count, self.outputs, self.array_shape
        number = recombine(self.scope, row_major_offset(outputs[:count], shape[:count]))
        fused = [number, *outputs[count:]], self.shape, [math.prod(shape[:count]), *shape[count:]]
        return Indexing(*fused, self.where, self.scope)

    def rows(
        self, shape: Sequence[Any], values: Values, library: Library = NUMPY, like: Any = None
    ) -> Rows:
        """The cell of a row that is not stored may be anything."""
        leading = tuple(shape[: self.rank]) or (1,)
        grid = grid_of(leading, library, like)
        return self._as_rows(leading, self._program.on_arrays(grid, values, library, like))

    def exact_rows(self, shape: Sequence[int]) -> Rows:
        """Of a static map, on the host and in Python's integers where it needs them."""
        leading = tuple(shape[: self.rank]) or (1,)
        rows = self._as_rows(leading, evaluate_arrays(self._program.exprs, grid_of(leading)))
        is_stored = True if rows.is_stored is None else rows.is_stored
        cells = [np.where(is_stored, cell, 0).astype(np.int64) for cell in rows.cells]
        return rows._replace(cells=cells)

    def _as_rows(self, shape: tuple[Any, ...], results: list[Any]) -> Rows:
        is_stored = holds(self.where, results[self.count :]) if self.where else None
        return Rows(shape, results[: self.count], is_stored)
