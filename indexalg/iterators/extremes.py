"""The exact greatest value of an expression, for outputs that intervals do not bound well."""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
from collections.abc import Iterator
from typing import Any

from indexalg.algebra.bitwise import maximum, minimum
from indexalg.algebra.cases import proves_by_cases, split_into_cases
from indexalg.algebra.deciding import holds_at_point, is_proved
from indexalg.algebra.division import floordiv
from indexalg.algebra.domain import Domain
from indexalg.algebra.guards import simplest
from indexalg.algebra.multiples import multiples_of
from indexalg.algebra.predicates import bound_on
from indexalg.algebra.rewriting import length, simplify_one
from indexalg.algebra.scope import Scope
from indexalg.algebra.static_domain import StaticDomain
from indexalg.errors import IndexAlgError, Point, UndecidedError
from indexalg.expr.arithmetic import apply, branch, for_indices, substitute, substituted_claim
from indexalg.expr.branches import is_piecewise
from indexalg.expr.conditions import (
    FALSE,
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
    index,
    index_atom,
    linear,
    positions,
    uses,
    uses_of_all,
)
from indexalg.expr.intervals import NEGATIVE_INFINITY
from indexalg.expr.operators import INDEX, MAX, MIN
from indexalg.iterators.digits import digit_of, period
from indexalg.limits import (
    MAX_BOUND_PROOF_STEPS,
    MAX_CORNER_ORDERS,
    MAX_CORNERS,
    MAX_ENUMERATED,
    MAX_GUESSED_BOUNDS,
    MAX_LISTED_PART,
    MAX_PARTS,
    MAX_QUICKLY_SAMPLED_SIZES,
    MAX_SAMPLED_POINTS,
    MAX_SAMPLED_SIZES,
)


def greatest(domain: Domain, expr: Expr) -> Expr | None:
    """The greatest value that `expr` takes, for all sizes, if it can be shown."""
    points = domain.static([expr])
    if points is None:
        found = _by_proof(domain, expr)
        if found is None and (multiples := multiples_of(domain)) is not None:
            found = _by_proof(multiples.domain, *multiples.into([expr]))
            return None if found is None else multiples.back([found])[0]
        return found
    if (
        points.restricted_to([expr]).size > MAX_LISTED_PART
        and (found := _by_proof(domain, expr)) is not None
    ):
        return found
    point = where_greatest(points, expr)
    return None if point is None else evaluate([expr], point)[0]


def _corners(domain: Domain, expr: Expr) -> Iterator[tuple[Expr, ...]]:
    used = positions(uses(expr))
    ends = [
        (stop - 1, start) if position in used else (start,)
        for position, (start, stop) in enumerate(zip(domain.starts, domain.stops))
    ]
    return itertools.islice(itertools.product(*ends), MAX_SAMPLED_POINTS)


def _crossings(domain: Domain, scope: Scope, expr: Expr) -> Iterator[tuple[int, Expr]]:
    """An index and a value: its second, or either side of where a piece ends."""

    def clamped(k: int, value: Expr) -> tuple[int, Expr]:
        return k, minimum(scope, maximum(scope, value, domain.starts[k]), domain.stops[k] - 1)

    for k in positions(uses(expr)):
        yield clamped(k, domain.starts[k] + 1)
    for atom in atoms_of([expr]):
        if not is_piecewise(atom):
            continue
        strides, base = linear(atom.args[0] - atom.args[1])
        if len(strides) == 1:
            ((term, stride),) = strides.items()
            source, lower, _ = digit_of(term, scope)
            if source.atom is not None and source.atom.op == INDEX:
                turn = floordiv(scope, -base, stride)
                yield clamped(source.atom.position, turn * lower)
                yield clamped(source.atom.position, (turn + 1) * lower)


def telling_values(domain: Domain, scope: Scope, expr: Expr) -> list[Expr]:
    """The values of `expr` at the corners and the crossings."""
    points = list(_corners(domain, expr))
    points += [
        (*p[:k], value, *p[k + 1 :]) for k, value in _crossings(domain, scope, expr) for p in points
    ]
    values = [substitute([expr], for_indices(point))[0] for point in points[:MAX_SAMPLED_POINTS]]
    return list(dict.fromkeys(simplify_one(scope, value) for value in values))


def sampled_greatest(domain: Domain, expr: Expr) -> list[tuple[dict[str, int], int]]:
    """The greatest value at a few small sizes, which rules out most candidates without a proof."""
    if not domain.sizes:
        return []
    samples: list[tuple[dict[str, int], int]] = []
    tries = MAX_SAMPLED_SIZES if domain.where else MAX_QUICKLY_SAMPLED_SIZES  # some have no point
    for sizes, points, (bound,) in domain.instances([expr], tries):
        if len(samples) == MAX_QUICKLY_SAMPLED_SIZES:
            break
        if (part := points.restricted_to([bound])).size <= MAX_LISTED_PART:
            with contextlib.suppress(IndexAlgError):
                samples += [(sizes, int(v.max())) for v in part.values([bound]) if len(v)]
    return samples


def _by_proof(domain: Domain, expr: Expr) -> Expr | None:
    """A bound that nothing is shown to exceed, and that one of a few points is shown to reach."""
    if domain.where:
        return _at_corners_of_conditions(domain, expr)
    scope, samples = domain.scope(), sampled_greatest(domain, expr)
    scope.ration(MAX_BOUND_PROOF_STEPS)

    def hits(value: Expr) -> list[bool]:
        return [evaluate([value], (), sizes)[0] == most for sizes, most in samples]

    values = [v for v in telling_values(domain, scope, expr) if not samples or any(hits(v))]
    if not values:
        return None
    reached = functools.reduce(functools.partial(maximum, scope), values)
    if not all(hits(reached)):
        return None
    bounds = [scope.bound(expr, 1), domain.count - 1]
    if bounds[0] in values:
        return bounds[0]
    bounds += [case.bound(plain, 1) for case, (plain,) in split_into_cases(scope, [expr]) or ()]
    for top in dict.fromkeys([*bounds, reached, *values]):
        if top is None or not all(hits(top)):
            continue
        if proves_by_cases(scope, reached - top) and proves_by_cases(scope, top - expr):
            return top
    return None


def _at_corners_of_conditions(domain: Domain, expr: Expr) -> Expr | None:
    """The value at a corner, or at the first of two that is in the domain, once that is proved."""
    sizes, samples = domain.sizes.scope, sampled_greatest(domain, expr)
    reaching: dict[Expr, list[Claim]] = {}  # each value, and where it is that of a point
    for corner in corners_of(domain, expr):
        inside = substituted_claim(domain.membership(), corner)
        with contextlib.suppress(IndexAlgError):  # it may lie outside a table
            reaching.setdefault(simplify_one(sizes, substitute([expr], corner)[0]), []).append(
                inside
            )
    reached = {value: disjunction(claims) for value, claims in reaching.items()}

    def fits(top: Expr) -> bool:
        try:
            return all(evaluate([top], (), at)[0] == most for at, most in samples)
        except IndexAlgError:
            return False

    def is_ever_greatest(value: Expr) -> bool:
        if not samples:
            return reached[value] != FALSE
        return any(
            holds_at_point(reached[value], (), at) and evaluate([value], (), at)[0] == most
            for at, most in samples
        )

    values = sorted(
        filter(is_ever_greatest, reached),
        key=lambda v: (length(v), -v if isinstance(v, int) else 0),
    )
    for top in itertools.islice(filter(fits, _tops(domain, values, reached)), MAX_GUESSED_BOUNDS):
        is_reached = disjunction([conjunction([reached[v], Comparison(v - top)]) for v in values])
        if is_proved(domain, Comparison(top - expr)) and is_proved(domain, is_reached):
            return top
    return None


def _tops(domain: Domain, values: list[Expr], reached: dict[Expr, Claim]) -> Iterator[Expr]:
    """Guesses, the plainest first. A map that packs the indices ends at their count."""
    yield from (value for value in values if not divisions(value))
    with contextlib.suppress(UndecidedError):
        yield domain.count - 1
    yield from filter(divisions, values)
    pairs = list(itertools.permutations(values[:MAX_GUESSED_BOUNDS], 2))
    yield from (apply(op, a, b) for op in (MIN, MAX) for a, b in pairs)
    yield from (branch(simplest(domain.sizes.scope, reached[a]), a, b) for a, b in pairs)


def corners_of(domain: Domain, expr: Expr) -> Iterator[dict[Atom, Expr]]:
    """Each index at or beside one of its bounds, given the indices that were chosen before it."""
    scope, comparisons = domain.sizes.scope, comparisons_of(domain.where)
    has_alternatives = len(comparisons) < len(domain.where)
    comparisons += [
        Comparison(sign * e) for e, relation in comparisons if relation == "==" for sign in (1, -1)
    ]
    used = positions(uses_of_all([expr, *exprs_of(domain.where)]))
    has_gaps = has_alternatives or any(map(divisions, exprs_of(domain.where)))
    for order in itertools.islice(itertools.permutations(used), MAX_CORNER_ORDERS):
        corners = [{index_atom(k): start for k, start in enumerate(domain.starts)}]
        for done, k in enumerate(order):
            start, last = domain.starts[k], domain.stops[k] - 1
            bounds = [bound_on(scope, each, index(k)) for each in comparisons]
            chosen, ends = set(order[:done]), [start, last]
            ends += [b.value for b in bounds if b and chosen.issuperset(positions(uses(b.value)))]
            ends += [start + 1, last - 1] if has_gaps else []
            corners = [
                corner | {index_atom(k): substitute([end], corner)[0]}
                for corner in corners
                for end in dict.fromkeys(ends)
            ][:MAX_CORNERS]
        yield from corners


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
