"""Where an expression is greatest.

Without sizes, branch and bound finds the point, however many there are. With sizes there are only
candidates, whose indices are formulas: the corners, and either side of where the expression turns.
A sum that skips no value needs no such point to show that its remainder gets to the top.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from indexalg.algebra.domain.deciding import is_proved
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import bound_on, defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.budget import attempt, where_defined
from indexalg.errors import Point
from indexalg.expr.arithmetic import apply, for_indices, substitute, substituted, substituted_claim
from indexalg.expr.branches import is_piecewise
from indexalg.expr.conditions import (
    Claim,
    Comparison,
    comparisons_of,
    conjunction,
    disjunction,
    exprs_of,
)
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    divisions,
    has_indices,
    index,
    index_atom,
    linear,
    positions,
    uses,
    uses_of_all,
)
from indexalg.expr.intervals import NEGATIVE_INFINITY
from indexalg.expr.operators import BRANCHES, DIV, INDEX, MIN, MOD
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.digits import period
from indexalg.limits import (
    MAX_CORNER_ORDERS,
    MAX_CORNERS,
    MAX_ENUMERATED,
    MAX_LISTED_PART,
    MAX_PARTS,
)

_Formulas: TypeAlias = dict[Atom, Expr]  # one in the sizes for each index


def where_greatest(points: StaticDomain, expr: Expr) -> Point | None:
    """A point where the static `expr` is greatest, by branch and bound."""
    whole = _best_periods(points.restricted_to([expr]), expr)
    listed = MAX_ENUMERATED if whole.size <= MAX_ENUMERATED else MAX_LISTED_PART
    best, best_point = NEGATIVE_INFINITY, None
    order = itertools.count()  # settles ties in the heap
    pending = [(-_ceiling(whole, expr), whole.size, next(order), whole)]
    for _ in range(MAX_PARTS):
        if not pending:
            return best_point
        negated_ceiling, _, _, part = heapq.heappop(pending)
        if -negated_ceiling <= best:
            return best_point
        if part.size <= listed:
            (values,) = part.values([expr])
            if len(values) and (value := int(values.max())) > best:
                best, best_point = value, part.point(values.argmax())
        else:
            for half in part.halves(part.extents.index(max(part.extents))):
                heapq.heappush(pending, (-_ceiling(half, expr), half.size, next(order), half))
    return None


def _best_periods(points: StaticDomain, expr: Expr) -> StaticDomain:
    """`points` cut to the first or the last period of each index, whichever holds the greatest."""
    scope, first, best = points.scope(), points.starts, points
    conditioned = positions(uses_of_all(exprs_of(points.where)))
    for axis, (start, extent) in enumerate(zip(first, points.extents)):
        if extent <= MAX_LISTED_PART or axis in conditioned:
            continue
        length = period([expr], axis, scope)
        if length is not None and length < extent:
            later = [*first[:axis], start + length, *first[axis + 1 :]]
            rises = evaluate([expr], later) > evaluate([expr], first)
            best = best.narrowed(axis, start + extent - length if rises else start, length)
    return best


def _ceiling(points: StaticDomain, expr: Expr) -> Any:
    scope = points.scope()
    return min(scope.interval(expr)[1], scope.interval(simplify_one(scope, expr))[1])


# Candidates, at symbolic sizes


def candidates(domain: Domain, scope: Scope, expr: Expr) -> Iterator[_Formulas]:
    """The corners, and then the points that also have indices at turns."""
    used = positions(uses_of_all([expr, *exprs_of(domain.where)]))
    choices = {k: _bounds_on(domain, k) for k in used}
    yield from _combined(domain, choices)  # on their own, so that the limit drops none for a turn
    turns = list(_turns(domain, expr))
    for k, turn in turns:
        first, last = domain.starts[k], domain.stops[k] - 1
        (value,) = defined_everywhere([turn], scope)
        choices[k].append(value := minimum(scope, maximum(scope, value, first), last))
        bounds = [bound_on(scope, each, index(k)) for each in comparisons_of(domain.where)]
        choices[k] += [
            apply(MIN, value, each.value) for each in bounds if each and not each.is_lower
        ]
    if turns:
        yield from _combined(domain, choices)


def _combined(domain: Domain, choices: Mapping[int, Sequence[Expr]]) -> Iterator[_Formulas]:
    """Each index at one of its `choices`, which may depend on the indices chosen before it."""
    is_tied = any(map(has_indices, itertools.chain(*choices.values())))
    orders = itertools.permutations(choices)
    for order in itertools.islice(orders, MAX_CORNER_ORDERS if is_tied else 1):
        points = [{index_atom(k): start for k, start in enumerate(domain.starts)}]
        for done, k in enumerate(order):
            ready = [v for v in choices[k] if set(order[:done]).issuperset(positions(uses(v)))]
            points = [
                point | {index_atom(k): substitute([value], point)[0]}
                for value in dict.fromkeys(ready)
                for point in points
            ][:MAX_CORNERS]
        yield from points


def _bounds_on(domain: Domain, k: int) -> list[Expr]:
    """The ends of index `k`, and those that each condition gives it."""
    first, last = domain.starts[k], domain.stops[k] - 1
    comparisons = comparisons_of(domain.where)
    has_gaps = len(comparisons) < len(domain.where) or any(map(divisions, exprs_of(domain.where)))
    slacks = [Comparison(slack) for each in comparisons for slack in each.slacks]
    bounds = [bound_on(domain.sizes.scope, slack, index(k)) for slack in slacks]
    ends = [last, first, *[bound.value for bound in bounds if bound]]
    return [*ends, first + 1, last - 1] if has_gaps else ends


def _turns(domain: Domain, expr: Expr) -> Iterator[tuple[int, Expr]]:
    """An index, and a value for it that may depend on the others.

    That is its second value, either side of where a piece ends, or just before the last or the
    first wrap of a digit.
    """
    scope = domain.scope()
    atoms = atoms_of([expr, *exprs_of(domain.where)])
    for atom in filter(is_piecewise, atoms):
        strides, base = linear(atom.args[0] - atom.args[1])
        if len(strides) == 1:
            ((term, stride),) = strides.items()
            turn = floordiv(scope, -base, stride)
            for step in (0, 1, -1) if atom.op in BRANCHES else (0, 1):
                yield from _solved(term.form, turn + step)
    for atom in atoms:
        if atom.op in (DIV, MOD) and has_indices(atom.args[1]):
            with where_defined():  # the first corner may not be stored
                (first,) = substitute(atom.args[1:], for_indices(domain.starts))
                yield from _solved(atom.args[0], simplify_one(scope, first - 1))
    for source, places in DigitMap.within([expr], scope).cuts().items():
        least, most = scope.bounds(source)
        if least is None or most is None:
            continue
        for place in places:
            for wrap in (floordiv(scope, most + 1, place), floordiv(scope, least, place) + 1):
                yield from _solved(source, wrap * place - 1)
    if not domain.where:  # a condition has its own
        yield from ((k, domain.starts[k] + 1) for k in positions(uses(expr)))


def _solved(expr: Expr, wanted: Expr) -> Iterator[tuple[int, Expr]]:
    """An index, and a value for it at which `expr` may be `wanted`."""
    for atom, stride in linear(expr)[0].items():
        own = wanted - (expr - atom.form)
        if stride == 1 and atom.op == INDEX:
            yield atom.position, own
        elif stride == 1 and atom.op in (DIV, MOD):
            yield from _solved(atom.args[0], own * atom.args[1] if atom.op == DIV else own)


# Sums that skip no value


class _Loop(NamedTuple):
    variable: Atom
    first: Expr
    last: Expr
    step: int


def counts_up_to(domain: Domain, expr: Expr, limit: Expr) -> bool:
    """Whether a sum of indices is never negative, and cannot pass over a positive `limit - 1`.

    That is so if each point from `limit` on has an earlier one, where the sum is at most 1 less.
    The loops may nest in any order.
    """
    strides = linear(expr)[0]
    if any(atom.op != INDEX for atom in strides) or not is_proved(domain, Comparison(expr)):
        return False
    loops = [_rising_loop(domain, *each) for each in strides.items()]
    is_below = Comparison(limit - 1 - expr)
    needs_no_step = [Comparison(1 - limit), is_below, _at_start(loops, is_below)]
    for order in itertools.islice(itertools.permutations(loops), MAX_CORNER_ORDERS):
        with attempt(1 / 8), where_defined():
            if is_proved(domain, disjunction([*needs_no_step, *_steps_back(domain, expr, order)])):
                return True
    return False


def _rising_loop(domain: Domain, variable: Atom, stride: Expr) -> _Loop:
    least, most = domain.starts[variable.position], domain.stops[variable.position] - 1
    is_reversed = domain.sizes.scope.proves(-stride)
    return _Loop(variable, most, least, -1) if is_reversed else _Loop(variable, least, most, 1)


def _at_start(loops: Sequence[_Loop], claim: Claim) -> Claim:
    """That `loops` are at their start and `claim` holds. The search is spared their products."""
    firsts = {loop.variable: loop.first for loop in loops}
    are_first = [Comparison(variable.form - first, "==") for variable, first in firsts.items()]
    return conjunction([*are_first, substituted_claim(claim, firsts)])


def _steps_back(domain: Domain, expr: Expr, loops: Sequence[_Loop]) -> Iterator[Claim]:
    """That a loop can step back: alone, or as those inside it go from their start to their end."""
    for depth, (variable, first, _, step) in enumerate(loops):
        has_begun = Comparison(step * (variable.form - first) - 1)
        for inner in ((), loops[depth + 1 :]):
            point = {loop.variable: loop.last for loop in inner} | {variable: variable.form - step}
            is_near = Comparison(substitute([expr], point)[0] + 1 - expr)
            is_stored = conjunction(substituted(domain.where, point))
            yield _at_start(inner, conjunction([has_begun, is_near, is_stored]))
