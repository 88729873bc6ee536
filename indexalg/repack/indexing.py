"""A map as arithmetic on `arange`s: the plan for sizes and tables that come at run time.

Trailing axes that pass through unchanged are moved whole. So `b, t, d -> pages[b, t // 16], t % 16,
d` computes two indices for each *row* `(b, t)`, and none for `d`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.prove.scope import Scope
from indexalg.arrays.library import Library
from indexalg.arrays.views import NUMPY
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.conditions import Claim, exprs_of, holds
from indexalg.expr.evaluate import evaluate_arrays
from indexalg.expr.form import Expr, index, lone_atom, node, size, uses_of_all
from indexalg.expr.operators import DIV, MOD
from indexalg.lazy import lazy
from indexalg.maps.program import Program, Reach, Values, grid_of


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
        self.rank, self._count = rank, count  # of the leading axes on each side
        self._program = Program([*outputs[:count], *exprs_of(where)], is_total=not where)
        self.reach = Reach(self._program, shape, scope)

    def _passes_through(self, axis: int, output: int) -> bool:
        others = uses_of_all([*self.outputs[:output], *exprs_of(self.where)])
        is_whole = self.shape[axis] == self.array_shape[output]
        return is_whole and self.outputs[output] == index(axis) and not others & index(axis).uses

    @lazy
    def by_blocks(self) -> tuple[int, Indexing] | None:
        """If a cell ends in `t % 16` and else holds only `t // 16`: 16, and the map of blocks."""
        axis, count = self.rank - 1, self._count - 1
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
        is_stored = holds(self.where, results[self._count :]) if self.where else None
        return Rows(shape, results[: self._count], is_stored)


class Inputs:
    """What one call gives an `Indexing`. It is never a key: the values may be traced."""

    __slots__ = ("indexing", "unchecked", "values")

    def __init__(self, indexing: Indexing, values: Values, unchecked: Any = None) -> None:
        self.indexing, self.values = indexing, values
        self.unchecked = unchecked  # the `Analysis` whose tables have yet to show their promises
