"""Find sizes from the values of expressions that hold them.

An equation is a form that equals 0. The measured values stand in it as indices, so `2*m + 1 = 7`
is `2*m + 1 - #0`, and the formula `m = (#0 - 1) / 2` is found once and serves every later value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from indexalg.algebra.domain.sizes import NO_SIZES, Sizes
from indexalg.algebra.simplify.division import floormod
from indexalg.algebra.simplify.polynomials import by_atom, content, scaled_down
from indexalg.expr.arithmetic import apply, for_sizes, substitute
from indexalg.expr.conditions import comparisons_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    factors_of,
    index,
    size,
    size_atom,
    size_names,
)
from indexalg.expr.operators import DIV, SIZE
from indexalg.expr.tables import declared_in

Tiers: TypeAlias = tuple[tuple[Expr, ...], ...]  # equations, the most trusted first
_QUOTIENT = "quotient "  # starts the name of a size that stands for one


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


@functools.lru_cache(maxsize=256)
def equations_of(exprs: tuple[Expr, ...], allowed: Sizes = NO_SIZES) -> Tiers:
    """That `exprs` are the measured values, and then the equations that `allowed` assumes.

    A quotient whose remainder is known becomes a size of its own, so `n // 4` gives `n` under
    `n % 4 == 0`. An equation that needs the entries of a table is left out.
    """
    zeros = [each.expr for each in comparisons_of(allowed.condition) if each.relation == "=="]
    quotients: dict[Atom, Expr] = {}
    for atom in atoms_of(exprs) if allowed else ():
        if atom.op == DIV and isinstance(rest := floormod(allowed.scope, *atom.args), int):
            numerator, divisor = substitute(atom.args, quotients)
            quotients[atom] = size(f"{_QUOTIENT}{len(quotients)}")
            zeros.append(numerator - divisor * quotients[atom] - rest)
    measured = map(equation, substitute(exprs, quotients), range(len(exprs)))
    tiers = [[each for each in tier if not declared_in([each])] for tier in (measured, zeros)]
    return tuple(map(tuple, tiers))


def closed_forms(tiers: Tiers, known: frozenset[str] = frozenset()) -> dict[str, Expr]:
    """The plan as one expression for each size, for code that is printed."""
    forms: dict[str, Expr] = {}
    quotients: dict[str, Expr] = {}
    for name, *fraction in plan_sizes(tiers, known):
        numerator, denominator = substitute(fraction, for_sizes(quotients))
        value = numerator if denominator == 1 else apply(DIV, numerator, denominator)
        (quotients if name.startswith(_QUOTIENT) else forms)[name] = value
    return forms


def solve_sizes(
    exprs: Sequence[Expr],
    values: Sequence[Any],
    allowed: Sizes = NO_SIZES,
    given: Mapping[str, Any] | None = None,
    compute: Callable[..., Sequence[Any]] = evaluate,
) -> dict[str, Any]:
    """The sizes that are `given`, and those that follow from `exprs == values`.

    A quotient is rounded, so the caller checks that the result `can_match`. For values that a
    tracer keeps symbolic, `compute` takes the place of `evaluate`.
    """
    tiers, sizes = equations_of(tuple(exprs[: len(values)]), allowed), dict(given or {})
    pending = list(plan_sizes(tiers, frozenset(sizes)))
    while pending:
        step = pending.pop(0)
        numerator, denominator = compute(step[1:], values, sizes)
        if type(denominator) is not int or denominator:
            sizes[step.name] = numerator // denominator
            continue
        # The other equations are tried for what is left.
        numbers = for_sizes({name: n for name, n in sizes.items() if type(n) is int})
        tiers, before = tuple([substitute(tier, numbers) for tier in tiers]), tiers
        pending = [] if tiers == before else list(plan_sizes(tiers, frozenset(sizes)))
    return {name: n for name, n in sizes.items() if not name.startswith(_QUOTIENT)}


def can_match(exprs: Sequence[Expr], values: Sequence[int], sizes: Mapping[str, int]) -> bool:
    """Whether each of `exprs` has its value at `sizes`, or else holds another size."""
    pairs = zip(substitute(exprs, for_sizes(sizes)), values)
    return len(exprs) == len(values) and all(a == b for a, b in pairs if isinstance(a, int))
