"""Invert by listing: the inverse of a table is a table, and so is that of a small digit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.abstraction import Abstraction, by_parts
from indexalg.expr.arithmetic import apply, row_major_offset, substituted
from indexalg.expr.conditions import Comparison, comparisons_of
from indexalg.expr.evaluate import fits_int64
from indexalg.expr.form import Expr, has_sizes, index, index_atom, lone_atom, uses
from indexalg.expr.intervals import is_finite
from indexalg.expr.tables import declared_in, is_lookup, table_of
from indexalg.inversion.solver import Solution, Solver, given
from indexalg.inversion.state import Fact, State
from indexalg.iterators.digits import digit_choices
from indexalg.limits import MAX_RANK, MAX_TABLE_AXES, MAX_TABLE_ENTRIES, MAX_TABULATED

_SPARSE = 8  # cells for each entry, past which a table of the cells gives way to a search
_SMALL = 256  # cells that a table may always have


def invert_lookup(state: State, fact: Fact) -> bool:
    """From `table[u] = v`, where no entry that `u` reaches is repeated, `u`."""
    if fact.atom is None or not is_lookup(fact.atom.op) or declared_in([fact.expr]):
        return False
    return _tabulate_parts(state, [fact], by_parts([fact.expr], fact.atom.args), MAX_TABLE_ENTRIES)


def invert_by_listing(state: State) -> bool:
    """Replace some of the stuck facts, as few as will do, by tables of what they are about."""
    static = [fact for fact in state.stuck if not has_sizes([fact.expr])]
    groups = [[fact] for fact in static] + ([static] if len(static) > 1 else [])
    for facts in groups:
        exprs = [fact.expr for fact in facts]
        known = state.known_within(exprs)
        for digits in (*digit_choices(exprs), []):
            if _tabulate_parts(state, facts, by_parts(exprs, [*known, *digits]), MAX_TABULATED):
                for fact in facts:
                    state.stuck.remove(fact)
                return True
    return False


def by_whole_table(
    outputs: Sequence[Expr], domain: Domain, box: Scope, takes_first: bool = False
) -> Solution | None:
    """Each index of a small static map as a table of the cells, unless two share a cell.

    With `takes_first`, the first of those that share one is taken.
    """
    points, solver = domain.static(outputs), Solver([], domain, domain.scope(), box)
    if points is None or points.size > MAX_TABULATED:
        return None
    whole = Abstraction(tuple(outputs), tuple(map(index, range(len(domain.starts)))))
    is_listed = _tabulate(solver.state, given(outputs), whole, points, takes_first)
    return solver.solution() if is_listed and solver.solve() else None


def _tabulate_parts(state: State, facts: Sequence[Fact], way: Abstraction, limit: int) -> bool:
    points = _points_of(state.logical, way.parts)
    return points is not None and points.size <= limit and _tabulate(state, facts, way, points)


def _tabulate(
    state: State,
    facts: Sequence[Fact],
    abstraction: Abstraction,
    points: StaticDomain,
    takes_first: bool = False,
) -> bool:
    exprs, parts = abstraction
    used = list(facts)
    known = [state.value_of(part, used) for part in parts]
    if None not in known or not facts or has_sizes(exprs):
        return False
    if not fits_int64(exprs, [(a, a + n) for a, n in zip(points.starts, points.extents)]):
        return False
    keys = [
        *defined_everywhere(exprs, points.scope()),
        *(index(k) for k, v in enumerate(known) if v is not None),
    ]
    values = [*(fact.value for fact in facts), *(value for value in known if value is not None)]
    unknown = [k for k, value in enumerate(known) if value is None]
    columns = points.values([*keys, *map(index, unknown)])
    if takes_first:
        firsts = np.unique(columns[: len(keys)], axis=1, return_index=True)[1]
        columns = [column[firsts] for column in columns]
    inverse = _Inverse.of(columns[: len(keys)], values)
    if inverse is None:
        return False
    for k, column in zip(unknown, columns[len(keys) :]):
        state.learn(parts[k], inverse.of_column(column, marks_gaps=k == unknown[0]), "table", used)
    for comparison in inverse.requirements(columns[len(keys)]):
        state.require(comparison, "table", facts[0])
    return True


def _points_of(scope: Scope, parts: Sequence[Expr]) -> StaticDomain | None:
    """The values of `parts`, within each condition that is about them alone."""
    ends = list(map(scope.interval, parts))
    if not all(map(is_finite, ends)):
        return None
    marks = {atom: index(MAX_RANK + k) for k, part in enumerate(parts) if (atom := lone_atom(part))}
    back = {index_atom(MAX_RANK + k): index(k) for k in range(len(parts))}
    marked = substituted(scope.assumed, marks)
    where = [each for each in comparisons_of(marked) if not uses(each.expr) & (2 << MAX_RANK) - 1]
    starts, extents = [least for least, _ in ends], [most - least + 1 for least, most in ends]
    return StaticDomain(starts, extents, substituted(where, back))


class _Inverse:
    """Where the entry for a cell stands: in a table of all cells, or in a sorted list of them."""

    def __init__(self, keys: Sequence[Any], values: Sequence[Expr]) -> None:
        ends = [(int(key.min()), int(key.max())) for key in keys]
        # A table that may as well start at 0 does, so that it is looked up without an offset.
        starts = [0 if 0 <= least <= most - least else least for least, most in ends]
        self._shape = [most - start + 1 for start, (_, most) in zip(starts, ends)]
        self._position = [value - start for value, start in zip(values, starts)]
        offsets = [key - start for key, start in zip(keys, starts)]
        self._cells: Any = row_major_offset(offsets, self._shape)
        self._order = np.argsort(np.asarray(self._cells))
        most_cells = min(max(_SPARSE * len(self._order), _SMALL), MAX_TABLE_ENTRIES)
        self._is_sparse = math.prod(self._shape) > most_cells or len(keys) > MAX_TABLE_AXES

    @classmethod
    def of(cls, keys: Sequence[Any], values: Sequence[Expr]) -> _Inverse | None:
        """`None` if two points share a cell."""
        if (
            not len(keys[0])
            or math.prod([2 * (int(k.max()) - int(k.min())) + 1 for k in keys]) >> 62
        ):
            return None
        inverse = cls(keys, values)
        ordered = inverse._cells[inverse._order]
        return None if (ordered[1:] == ordered[:-1]).any() else inverse

    def _in_list(self, column: Any) -> Expr:
        cell = row_major_offset(self._position, self._shape)
        place = apply(table_of(self._cells[self._order]).search, cell) - 1
        return apply(table_of(column[self._order]).lookup, place)

    def of_column(self, column: Any, marks_gaps: bool = True) -> Expr:
        """With `marks_gaps`, a cell that no point reaches has an entry below all others."""
        if self._is_sparse:
            return self._in_list(column)
        entries = np.full(self._shape, min(column.min(), 0) - 1 if marks_gaps else column.min())
        entries.flat[self._cells] = column
        return apply(table_of(entries).lookup, *self._position)

    def requirements(self, column: Any) -> Iterator[Comparison]:
        for position, extent in zip(self._position, self._shape):
            yield from (Comparison(position), Comparison(extent - 1 - position))
        if self._is_sparse:
            cell = row_major_offset(self._position, self._shape)
            yield Comparison(self._in_list(self._cells) - cell, "==")
        elif len(column) < math.prod(self._shape):
            yield Comparison(self.of_column(column) - min(int(column.min()), 0))
