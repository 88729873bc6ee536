"""Find sizes from the values of expressions that hold them.

An equation is a form that equals 0. The measured values stand in it as indices, so `2*m + 1 = 7`
is `2*m + 1 - #0`, and the formula `m = (#0 - 1) / 2` is found once and serves every later value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

from indexalg.algebra.simplify.polynomials import by_atom, content, scaled_down
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, Form, factors_of, index, size, size_atom, size_names
from indexalg.expr.operators import SIZE

Tiers: TypeAlias = tuple[tuple[Expr, ...], ...]  # equations, the most trusted first


class SizeFormula(NamedTuple):
    """`name = numerator / denominator`, in measured values and in sizes found before."""

    name: str
    numerator: Expr
    denominator: Expr


class _Row(NamedTuple):
    equation: Form
    slopes: dict[str, Expr]  # of each unknown size


def equation(expr: Expr, position: int) -> Expr:
    """That `expr` is the measured value at `position`."""
    return expr - index(position)


def _as_row(expr: Expr, known: Set[str]) -> _Row | None:
    """The equation with its slopes, if it has unknown sizes and is linear in them."""
    unknown = [name for name in size_names([expr]) if name not in known]
    if isinstance(expr, int) or not unknown:
        return None
    for term in expr.terms:
        holders = [f for f in factors_of(term) if not known >= set(size_names([f.form]))]
        if len(holders) > 1 or (holders and holders[0].op != SIZE):
            return None
    expr = scaled_down(expr, math.gcd(content(expr), expr.const))
    return _Row(expr, {name: by_atom(expr, size_atom(name))[0] for name in unknown})


def _isolated(rows: Sequence[_Row]) -> SizeFormula | None:
    for row in rows:
        if len(row.slopes) == 1:
            ((name, slope),) = row.slopes.items()
            numerator = slope * size(name) - row.equation
            if isinstance(slope, int) and slope < 0:
                return SizeFormula(name, -numerator, -slope)
            return SizeFormula(name, numerator, slope)
    return None


def _without(name: str, pivot: _Row, rows: list[_Row], known: Set[str]) -> list[_Row]:
    reduced = [
        _as_row(row.equation * pivot.slopes[name] - pivot.equation * row.slopes[name], known)
        if name in row.slopes
        else row
        for row in rows
    ]
    return [row for row in reduced if row is not None]


def _eliminate(rows: list[_Row], known: Set[str]) -> SizeFormula | None:
    """Gauss-Jordan without fractions, until some row holds one unknown."""
    pivots: list[_Row] = []
    while (step := _isolated(pivots + rows)) is None and rows:
        pivot = rows[0]
        name = min(pivot.slopes, key=lambda each: not isinstance(pivot.slopes[each], int))
        pivots = [*_without(name, pivot, pivots, known), pivot]
        rows = _without(name, pivot, rows[1:], known)
    return step


def _next_step(tiers: Tiers, known: Set[str]) -> SizeFormula | None:
    rows: list[_Row] = []
    for tier in tiers:
        rows += [row for expr in tier if (row := _as_row(expr, known))]
        # A slope that holds a size may be 0 at some values, so constant ones go first.
        constant = [row for row in rows if all(isinstance(k, int) for k in row.slopes.values())]
        if step := _eliminate(constant, known) or _eliminate(rows, known):
            return step
    return None


@functools.lru_cache(maxsize=256)
def plan_sizes(tiers: Tiers, known: frozenset[str] = frozenset()) -> tuple[SizeFormula, ...]:
    """A formula for each size that follows from the equations linear in the sizes still unknown."""
    steps: list[SizeFormula] = []
    while step := _next_step(tiers, known):
        steps.append(step)
        known |= {step.name}
    return tuple(steps)


def _replanned(tiers: Tiers, sizes: Mapping[str, int]) -> list[SizeFormula]:
    return list(plan_sizes(tuple([substitute(tier, for_sizes(sizes)) for tier in tiers])))


def follow(
    steps: Sequence[SizeFormula], tiers: Tiers, values: Sequence[int]
) -> Iterator[tuple[SizeFormula, int, bool]]:
    """Each formula of the plan for `tiers`, its size rounded down, and whether that is exact.

    Where a denominator is 0 at these values, the other equations are tried for what is left.
    """
    sizes: dict[str, int] = {}
    pending = list(steps)
    while pending:
        step = pending.pop(0)
        numerator, denominator = evaluate(step[1:], values, sizes)
        if denominator:
            sizes[step.name], remainder = divmod(numerator, denominator)
            yield step, sizes[step.name], not remainder
        else:
            pending = _replanned(tiers, sizes)


def solve_sizes(exprs: Sequence[Expr], values: Sequence[int]) -> dict[str, int]:
    """The sizes that follow from `exprs == values`, where those are linear in the unknown ones.

    A quotient is rounded, so the caller checks the equations at the result.
    """
    tiers = (tuple(map(equation, exprs, range(len(values)))),)
    return {step.name: value for step, value, _ in follow(plan_sizes(tiers), tiers, values)}
