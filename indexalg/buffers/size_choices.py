"""Values for the sizes that a call leaves open, such as the pitch of a matrix of one row.

Each size has a short list of formulas, and takes the first value that meets its conditions. The
list is fixed by the plan, so that `validate` and the generated C choose alike.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from indexalg.algebra.polynomials import by_atom
from indexalg.algebra.sizes import holds_at
from indexalg.buffers.call_plan import CallPlan
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply
from indexalg.expr.conditions import Clause, Comparison, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Expr,
    atoms_of,
    constant_of,
    index,
    positions,
    size_atom,
    size_names,
    terms_of,
    uses,
)
from indexalg.expr.operators import DIV, MOD


class SizeChoice(NamedTuple):
    """`tries` are formulas in sizes and measured values, and the first is the array's own value."""

    name: str
    tries: tuple[Expr, ...]
    clauses: tuple[Clause, ...]
    residuals: tuple[tuple[int, Expr], ...]  # each must be 0 where that measure is used


class _Bound(NamedTuple):
    value: Expr
    is_upper: bool


def _quotient(numerator: Expr, denominator: Expr) -> Expr:
    return numerator * denominator if denominator in (1, -1) else apply(DIV, numerator, denominator)


def _line(expr: Expr, name: str) -> tuple[Expr, Expr] | None:
    """`a` and `b` with `expr == a*name + b`, if it is linear in that size."""
    line = by_atom(expr, size_atom(name))
    return line if line[0] != 0 and name not in size_names(line) else None


def _bounds(name: str, comparisons: Sequence[Comparison]) -> Iterator[_Bound]:
    """The value at which each comparison starts to hold."""
    for each in comparisons:
        if (line := _line(each.expr, name)) is None:
            continue
        slope, rest = line
        if each.relation == "!=":
            yield _Bound(1 - _quotient(rest, slope), False)
        elif max([*terms_of(slope).values(), constant_of(slope)]) <= 0:  # sizes are seldom negative
            yield _Bound(_quotient(rest, -slope), each.relation == ">=")
        else:
            yield _Bound(-_quotient(rest, slope), False)


def _roundings(name: str, comparisons: Sequence[Comparison]) -> Iterator[tuple[Expr, Expr]]:
    """Each modulus and residue that the comparisons may ask of the size, and their joint period."""
    moduli: list[Expr] = []
    for each in comparisons:
        for atom in atoms_of([each.expr]):
            line = _line(atom.args[0], name) if atom.op == MOD else None
            if line is None or name in size_names(atom.args[1:]):
                continue
            moduli.append(atom.args[1])
            sign, rest = by_atom(each.expr, atom)
            wanted = -sign * rest + (1 if each.relation == "!=" else 0)
            is_plain = line[0] == 1 and sign in (1, -1) and name not in size_names([rest])
            yield atom.args[1], wanted - line[1] if is_plain else 0
    if len(moduli) > 1:
        symbolic: set[Expr] = {each for each in moduli if not isinstance(each, int)}
        constant = math.lcm(*[each for each in moduli if isinstance(each, int)])
        yield math.prod(symbolic, start=constant), 0


def _comparisons(clauses: Sequence[Clause]) -> list[Comparison]:
    return [each for clause in clauses for each in clause]


def _residuals(plan: CallPlan, name: str, k: int) -> Iterator[Expr]:
    """That the measure comes out right, and that an integer is left for each other size in it."""
    expr = plan.measures[k].expr
    yield expr - index(k)
    for other in size_names([expr]):
        line = None if other in plan.shaping_sizes else _line(expr, other)
        if line is not None and name in size_names(line[:1]):
            yield apply(MOD, index(k) - line[1], line[0])


def _choice(plan: CallPlan, name: str, numerator: Expr, denominator: Expr) -> SizeChoice:
    conditions = [each for each in (*plan.guards, *plan.requirements) if name in each.sizes]
    clauses = tuple(dict.fromkeys([each.clause for each in conditions]))
    tries = [_quotient(numerator, denominator)]
    residuals: list[tuple[int, Expr]] = []
    for k in plan.measures_with(name):
        expr = plan.measures[k].expr
        line = _line(expr, name)
        # Any other measure would have determined the size, had it been used.
        if line is None or len(set(size_names([expr])) - plan.shaping_sizes) > 1:
            residuals += [(k, each) for each in _residuals(plan, name, k)]
            tries += [] if line is None else [_quotient(index(k) - line[1], line[0])]
    if clauses or residuals:
        bounds = list(_bounds(name, _comparisons(clauses)))
        roundings = list(_roundings(name, _comparisons(clauses)))
        for start in [*(each.value for each in bounds if not each.is_upper), 1]:
            tries += [start, *(start + apply(MOD, to - start, step) for step, to in roundings)]
        uppers = [each.value for each in bounds if each.is_upper]
        tries += [end for end in uppers if not isinstance(end, int) or end < 1]  # else 1 meets it
    return SizeChoice(name, tuple(dict.fromkeys(tries)), clauses, tuple(residuals))


@functools.lru_cache(maxsize=256)
def size_choices(plan: CallPlan) -> tuple[SizeChoice, ...]:
    """For each size that shapes no array. A size comes after those that bound it from below."""
    pending = {
        step.name: _choice(plan, *step)
        for step in plan.steps
        if step.name not in plan.shaping_sizes
        and any(plan.measures[k].field != "value" for k in positions(uses(step.numerator)))
    }

    def waits(choice: SizeChoice) -> bool:
        bounds = _bounds(choice.name, _comparisons(choice.clauses))
        needed = [choice.tries[0], *(each.value for each in bounds if not each.is_upper)]
        return any(name in pending for name in size_names(needed))

    ordered = []
    while pending:
        ordered.append(pending.pop(min(pending.values(), key=waits).name))
    return tuple(ordered)


def chosen_sizes(
    plan: CallPlan, sizes: Mapping[str, int], values: Sequence[Any], unused: frozenset[int]
) -> dict[str, int]:
    """The sizes that are not among `sizes`. One that no try suits keeps its own value, or is 1."""
    known = dict(sizes)

    def are_known(exprs: Sequence[Expr]) -> bool:
        return known.keys() >= set(size_names(exprs))

    def value_of(expr: Expr) -> int | None:
        is_whole = all(isinstance(values[k], int) for k in positions(uses(expr)))
        try:
            return evaluate([expr], values, known)[0] if is_whole and are_known([expr]) else None
        except IndexAlgError:  # a divisor is 0
            return None

    def is_met(choice: SizeChoice) -> bool:
        clauses = [each for each in choice.clauses if are_known(exprs_of([each]))]
        residuals = [expr for k, expr in choice.residuals if k not in unused and are_known([expr])]
        return holds_at(clauses, known) and all(value_of(expr) == 0 for expr in residuals)

    for choice in size_choices(plan):
        if choice.name in known:
            continue
        tries = [value_of(expr) for expr in choice.tries]
        for value in tries:
            if value is not None:
                known[choice.name] = value
                if is_met(choice):
                    break
        else:
            known[choice.name] = 1 if tries[0] is None else tries[0]
    return {name: value for name, value in known.items() if name not in sizes}
