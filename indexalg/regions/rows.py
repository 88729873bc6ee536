"""List the values of a nest that no few cuts make linear.

A test such as `i + j < 100` leaves one run of `j` for each `i`. Only those *rows* are then listed,
and not the points of the box. A rotation, `(i + j) % n`, is such a test on each side of its wrap.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.predicates import normalized
from indexalg.algebra.scope import Scope
from indexalg.algebra.static_domain import StaticDomain
from indexalg.expr.arithmetic import branch, substitute
from indexalg.expr.branches import where_true
from indexalg.expr.conditions import Claim, Clause, Comparison, as_claim, exprs_of, parts_of
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    index_atom,
    positions,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX, MOD
from indexalg.limits import MAX_ROW_CASES
from indexalg.regions.loops import is_linear_in, run_of, steps_of
from indexalg.regions.nests import Nest
from indexalg.regions.slices import Region
from indexalg.regions.unions import covering


class _Case(NamedTuple):
    where: Sequence[Clause]
    carried: Sequence[Expr]


class Rows(NamedTuple):
    """Each row of `extents` has a run of values for each case, which goes along `axis`."""

    extents: tuple[int, ...]
    axis: int
    cases: Sequence[Sequence[Expr]]  # the length of the run, and then its first value

    @property
    def size(self) -> int:
        return math.prod(self.extents) * len(self.cases)

    def regions(self) -> list[Region]:
        lengths, *columns = [np.concatenate(parts) for parts in zip(*self._runs())]
        return covering(columns, self.axis, lengths)

    def _runs(self) -> Iterator[list[Any]]:
        for chunk in StaticDomain([0] * len(self.extents), self.extents).chunks():
            for columns in map(chunk.values, self.cases):
                is_kept = columns[0] > 0
                yield [column[is_kept] for column in columns]


def rows_of(nest: Nest) -> Rows:
    """With runs of the longest loop that has them, or else with each point as a row."""
    cases = list(_cases(nest))
    for loop in sorted(range(len(nest.extents)), key=lambda k: (-nest.extents[k], -k)):
        if nest.extents[loop] > len(cases) and (rows := _along(nest.extents, cases, loop)):
            return rows
    return Rows(nest.extents, len(nest.carried) - 1, [[_as_flag(nest.goals), *nest.carried]])


def _as_flag(goals: Sequence[Expr]) -> Expr:
    return branch(Comparison(sum(goals) - len(goals)), 1, 0)


def _along(extents: tuple[int, ...], cases: Sequence[_Case], loop: int) -> Rows | None:
    runs, axes = [], set()
    for where, carried in cases:
        first, stop, rest = run_of(where, loop, extents[loop])
        moved = [k for k, value in enumerate(carried) if loop in positions(uses(value))]
        if len(moved) != 1 or loop in positions(uses_of_all(exprs_of(rest))):
            return None
        step = steps_of(carried[moved[0]]).get(loop, 0)
        if abs(step) != 1 or not is_linear_in(carried[moved[0]], loop):
            return None
        lowest = substitute(carried, {index_atom(loop): first if step > 0 else stop - 1})
        runs.append([branch(as_claim(rest), stop - first, 0), *lowest])
        axes.add(moved[0])
    rows = (*extents[:loop], 1, *extents[loop + 1 :])
    return Rows(rows, axes.pop(), runs) if len(axes) == 1 else None


def _cases(nest: Nest) -> Iterator[_Case]:
    scope = Scope.of_shape(nest.extents)
    wraps = _wraps(nest, scope)
    for quotients in itertools.product(*wraps.values()):
        values: dict[Atom, Expr] = {}
        claims: list[Claim] = []
        for atom, quotient in zip(wraps, quotients):
            rest = atom.args[0] - quotient * atom.args[1]
            values[atom] = quotient if atom.op == DIV else rest
            claims += [Comparison(rest), Comparison(atom.args[1] - 1 - rest)]
        for goal in substitute(nest.goals, values):
            claims += parts_of(where_true(goal), "and")
        tests = [
            each if isinstance(each, Comparison) else Comparison(branch(each, 0, -1))
            for each in claims
        ]
        yield _Case(
            [(normalized(scope, each),) for each in tests], substitute(nest.carried, values)
        )


def _wraps(nest: Nest, scope: Scope) -> dict[Atom, range]:
    """Divisions of a sum of loops, or of its high digits, each with its few quotients."""
    wraps: dict[Atom, range] = {}
    for atom in atoms_of([*nest.goals, *nest.carried]):
        if atom.op in (DIV, MOD) and isinstance(divisor := atom.args[1], int) and divisor > 0:
            is_sum = all(each.op in (INDEX, DIV) for each in atoms_of([atom.args[0]]))
            if is_sum and len(positions(atom.uses)) > 1:
                least, greatest = (int(end) // divisor for end in scope.interval(atom.args[0]))
                if (greatest - least + 1) * math.prod(map(len, wraps.values())) <= MAX_ROW_CASES:
                    wraps[atom] = range(least, greatest + 1)
    return wraps
