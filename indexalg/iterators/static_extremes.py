"""Where an expression without sizes is greatest, however many points it has."""

from __future__ import annotations

import heapq
import itertools
from typing import Any

from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.errors import Point
from indexalg.expr.conditions import exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, positions, uses_of_all
from indexalg.expr.intervals import NEGATIVE_INFINITY
from indexalg.iterators.digits import period
from indexalg.limits import MAX_ENUMERATED, MAX_LISTED_PART, MAX_PARTS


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
