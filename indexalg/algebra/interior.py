"""The public `interior`: the part of a loop in which a guard always holds.

The guard must hold at the corners of the other indices, which bounds the loop's index. Those bounds
are then proved to be enough, so the range is exact. A static guard of another kind is listed.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from indexalg.algebra.domain.deciding import find_witness, is_proved
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.sizes import Span
from indexalg.algebra.prove.guards import plainer, pruned, simplest
from indexalg.algebra.prove.predicates import bound_on
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.question import Question
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.rewriting import readable, shortest
from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import branch, substitute, substituted_claim
from indexalg.expr.conditions import (
    Claim,
    Comparison,
    comparisons_in,
    comparisons_of,
    conjunction,
    disjunction,
    mapped,
    parts_of,
)
from indexalg.expr.form import Atom, Expr, has_indices, index_atom, positions, terms_of, uses
from indexalg.expr.form import index as index_at
from indexalg.expr.operators import MAX, MIN
from indexalg.expr.reader import Range, make_range
from indexalg.limits import MAX_CORNERS, MAX_ENUMERATED


@budgeted
def interior(claim: Any, ranges: Mapping[Any, Any], index: Any, *, assume: Any = ()) -> Range:
    """Find the part of a loop that needs no guard, to split it into a head, a body and a tail.

    Args:
        claim: The guard, as for `prove`.
        ranges: The range of each index, as for `prove`.
        index: The loop's index, by name or symbol.
        assume: As for `prove`.

    Returns:
        The widest `Range` of `index`, within its own, on which the claim holds for all values of
            the other indices. Of several that are as wide, it is the first. It may be empty.

    Raises:
        UndecidedError: With symbolic sizes, those values were not shown to be one range.
        IndexAlgError: `index` has no range, or `prove` would refuse the claim.

    >>> interior("8*io + ii < n", {"io": "(n + 7) // 8", "ii": 8}, "io")
    Range(0, n//8)
    >>> interior("0 <= x + k - 2 < 100", {"x": 100, "k": 5}, "x")
    Range(2, 98)
    """
    question = Question([], ranges, assume, claim)
    with question:
        if (name := question.name(index)) not in question.names:
            raise IndexAlgError(f"the index {name} has no range")
        question.check_claim_is_defined()
        start, stop = _widest(question.domain, question.claim, question.names.index(name))
    return make_range(start, stop, question.reader.symbols)


def _widest(domain: Domain, claim: Claim, position: int) -> Span:
    loop = index_at(position)
    if domain.is_empty or domain.scope().is_impossible:
        return domain.starts[position], domain.stops[position]
    span = _where_filled(domain, claim, position)
    within = conjunction([Comparison(loop - span[0]), Comparison(span[1] - 1 - loop)])
    with contextlib.suppress(UndecidedError):
        if find_witness(domain, conjunction([within, claim.negated()])) is None:
            return span
    exprs = [branch(claim, 0, 1), loop]
    if (points := domain.listable(exprs, MAX_ENUMERATED)) is None:
        raise UndecidedError(
            "the values on which the claim holds were not shown to be one range; "
            f"a static claim on at most {MAX_ENUMERATED} points is always decided"
        )
    fails, values = points.values(exprs)
    first = points.starts[position]
    breaks = [first - 1, *np.unique(values[fails != 0]).tolist(), first + points.extents[position]]
    before, after = max(itertools.pairwise(breaks), key=lambda pair: pair[1] - pair[0])
    return before + 1, after


def _where_filled(domain: Domain, claim: Claim, position: int) -> Span:
    """At sizes that leave another range empty, the claim holds for want of points."""
    sizes = domain.sizes
    others = [n for k, n in enumerate(domain.extents) if k != position]
    filled = [Comparison(n - 1) for n in others if not sizes.scope.is_positive(n)]
    if not filled:
        return _from_corners(domain, claim, position)
    fewer = sizes.extended(claims=filled)
    span = _from_corners(domain.with_sizes(fewer), claim, position)
    own = domain.starts[position], domain.stops[position]
    start, stop = (branch(conjunction(filled), *ends) for ends in zip(span, own))
    return start, stop


def _from_corners(domain: Domain, claim: Claim, position: int) -> Span:
    """A range outside which the claim fails at some corner."""
    sizes, loop = domain.sizes.scope, index_at(position)
    own = domain.starts[position], domain.stops[position]
    box = domain.box.scope()
    (start, stop), on_sizes = own, []
    for corner in _corners(domain, position):
        for part in parts_of(_unfolded(box, substituted_claim(claim, corner)), "and"):
            if not any(has_indices(each.expr) for each in comparisons_in(part)):
                on_sizes.append(part)
            elif isinstance(part, Comparison) and (bound := bound_on(box, part, loop)):
                start = maximum(sizes, start, bound.value) if bound.is_lower else start
                stop = stop if bound.is_lower else minimum(sizes, stop, bound.value + 1)
    start = minimum(sizes, start, maximum(sizes, own[1], own[0]))
    stop = branch(simplest(sizes, conjunction(on_sizes)), maximum(sizes, stop, start), start)
    start, stop = readable([pruned(sizes, shortest(sizes, end)) for end in (start, stop)])
    return start, stop


def _corners(domain: Domain, position: int) -> list[dict[Atom, Expr]]:
    """Values of the other indices that are in the domain at each value of that one."""
    box = domain.box
    scope = box.scope()
    corners: list[dict[Atom, Expr]] = [{}]
    for k, (start, stop) in enumerate(zip(domain.starts, domain.stops)):
        if k == position:
            continue
        other = index_at(k)
        bounds = [bound_on(scope, each, other) for each in comparisons_of(domain.where)]
        ends = [start, stop - 1, *[bound.value for bound in bounds if bound]]
        chosen = {position, *range(k)}
        ends = [end for end in dict.fromkeys(ends) if chosen.issuperset(positions(uses(end)))]
        corners = [
            corner | {index_atom(k): substitute([end], corner)[0]}
            for corner in corners
            for end in ends
        ][:MAX_CORNERS]
    alone = box.along_axes_of([index_at(position)])
    inside = domain.membership()
    return [c for c in corners if is_proved(alone, substituted_claim(inside, c))]


def _unfolded(scope: Scope, claim: Claim) -> Claim:
    """With each equation, and each bound on a `min` or a `max`, as plain inequalities."""

    def of_comparison(comparison: Comparison) -> Claim:
        expr, relation = comparison
        if relation != ">=":
            return _unfolded(scope, comparison.as_inequalities())
        for atom, k in terms_of(expr).items():
            if atom.op in (MIN, MAX) and has_indices(atom.form):
                joined = conjunction if (atom.op == MIN) == (k > 0) else disjunction
                sides = [Comparison(expr + k * (side - atom.form)) for side in atom.args]
                return _unfolded(scope, joined(sides))
        return comparison

    return mapped(plainer(scope, claim), of_comparison)
