"""The exact greatest value of an expression, for outputs that intervals do not bound well."""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
from collections.abc import Iterator

from indexalg.algebra.bitwise import maximum, minimum
from indexalg.algebra.cases import proves_by_cases, split_into_cases
from indexalg.algebra.division import floordiv
from indexalg.algebra.domain import Domain
from indexalg.algebra.enumeration import Box
from indexalg.algebra.scope import Scope
from indexalg.algebra.simplify import simplify
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import USES_SIZES, Expr, atoms_of, linear, positions, uses
from indexalg.expr.operators import INDEX, MAX, MIN
from indexalg.iterators.digits import digit_of
from indexalg.iterators.periods import period
from indexalg.limits import MAX_ENUMERATED

_LISTED = 4096  # points in a box that is listed rather than halved
_MAX_BOXES = 1000
_MAX_CORNERS = 64
_SAMPLED_SIZES = 8
_PROOF_STEPS = 600  # over all cases and candidates


def greatest(domain: Domain, expr: Expr) -> Expr | None:
    """The greatest value that `expr` takes, for all sizes, if it can be shown."""
    box = domain.static_box()
    if box is None or uses(expr) & USES_SIZES:
        return _by_proof(domain, expr)
    if box.restricted_to([expr]).size > _LISTED and (found := _by_proof(domain, expr)) is not None:
        return found
    point = where_greatest(box, expr)
    return None if point is None else evaluate([expr], point)[0]


def _corners(domain: Domain, expr: Expr) -> Iterator[tuple[Expr, ...]]:
    used = positions(uses(expr))
    ends = [
        (stop - 1, start) if position in used else (start,)
        for position, (start, stop) in enumerate(zip(domain.starts, domain.stops))
    ]
    return itertools.islice(itertools.product(*ends), _MAX_CORNERS)


def _crossings(domain: Domain, scope: Scope, expr: Expr) -> Iterator[tuple[int, Expr]]:
    """An index and a value: its second, or either side of where a `min` or a `max` turns."""
    for k in positions(uses(expr)):
        yield k, minimum(scope, domain.starts[k] + 1, domain.stops[k] - 1)
    for atom in atoms_of([expr]):
        strides, base = linear(atom.args[0] - atom.args[1]) if atom.op in (MIN, MAX) else ({}, 0)
        for term, stride in strides.items() if len(strides) == 1 else ():
            source, lower, _ = digit_of(term, scope)
            if source.atom is not None and source.atom.op == INDEX:
                k, turn = source.atom.position, floordiv(scope, -base, stride)
                for value in (turn * lower, (turn + 1) * lower):
                    yield (
                        k,
                        minimum(
                            scope, maximum(scope, value, domain.starts[k]), domain.stops[k] - 1
                        ),
                    )


def _telling_values(domain: Domain, scope: Scope, expr: Expr) -> list[Expr]:
    """The values of `expr` at the corners and the crossings."""
    points = list(_corners(domain, expr))
    points += [
        (*p[:k], value, *p[k + 1 :]) for k, value in _crossings(domain, scope, expr) for p in points
    ]
    values = [substitute([expr], for_indices(point))[0] for point in points[:_MAX_CORNERS]]
    return list(dict.fromkeys(simplify(scope, value) for value in values))


def _sampled_greatest(domain: Domain, expr: Expr) -> list[tuple[dict[str, int], int]]:
    """The greatest value at a few small sizes, which rules out most candidates without a proof."""
    samples = []
    for sizes, box, (bound,) in domain.instances([expr], _SAMPLED_SIZES) if domain.sizes else ():
        if (part := box.restricted_to([bound])).size <= _LISTED:
            with contextlib.suppress(IndexAlgError):
                samples.append((sizes, int(part.values([bound])[0].max())))
    return samples


def _by_proof(domain: Domain, expr: Expr) -> Expr | None:
    """A bound that nothing is shown to exceed, and that one of a few points is shown to reach."""
    scope, samples = domain.scope(), _sampled_greatest(domain, expr)
    scope.ration(_PROOF_STEPS)

    def hits(value: Expr) -> list[bool]:
        return [evaluate([value], (), sizes)[0] == most for sizes, most in samples]

    values = [v for v in _telling_values(domain, scope, expr) if not samples or any(hits(v))]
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


def where_greatest(box: Box, expr: Expr) -> Point | None:
    """A point where the static `expr` is greatest, by branch and bound."""
    whole = _best_periods(box.restricted_to([expr]), expr)
    listed = MAX_ENUMERATED if whole.size <= MAX_ENUMERATED else _LISTED
    best, best_point = evaluate([expr], whole.starts)[0], tuple(whole.starts)
    pending = [(-_ceiling(whole, expr), whole.size, whole)]
    for _ in range(_MAX_BOXES):
        if not pending or -pending[0][0] <= best:
            return best_point
        part = heapq.heappop(pending)[2]
        if part.size <= listed:
            (values,) = part.values([expr])
            if (value := int(values.max())) > best:
                best, best_point = value, part.point(values.argmax())
        else:
            for half in _halves(part):
                heapq.heappush(pending, (-_ceiling(half, expr), half.size, half))
    return None


def _best_periods(box: Box, expr: Expr) -> Box:
    """`box` cut to the first or the last period of each index, whichever holds the greatest."""
    scope, starts, extents = Domain.of_box(box).scope(), list(box.starts), list(box.extents)
    for axis, (start, extent) in enumerate(zip(*box)):
        length = period([expr], axis, scope) if extent > _LISTED else None
        if length is not None and length < extent:
            later = [*box.starts[:axis], start + length, *box.starts[axis + 1 :]]
            rises = evaluate([expr], later) > evaluate([expr], box.starts)
            starts[axis], extents[axis] = start + (extent - length) * rises, length
    return Box(starts, extents)


def _ceiling(box: Box, expr: Expr) -> int:
    scope = Domain.of_box(box).scope()
    return int(min(scope.interval(expr)[1], scope.interval(simplify(scope, expr))[1]))


def _halves(box: Box) -> Iterator[Box]:
    starts, extents = list(box.starts), list(box.extents)
    axis = extents.index(max(extents))
    first = 1 << (extents[axis] - 1).bit_length() - 1
    for offset, extent in ((0, first), (first, extents[axis] - first)):
        starts[axis], extents[axis] = box.starts[axis] + offset, extent
        yield Box(starts.copy(), extents.copy())
