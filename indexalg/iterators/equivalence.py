"""Decide whether two lists of expressions agree all over a domain."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from indexalg.algebra.domain.deciding import Witness, find_witness, first_nonzero, sampled_witnesses
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.guards import split_into_cases
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import BitVectors
from indexalg.algebra.simplify.rewriting import flatten, rewrite, simplify_all
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import substitute
from indexalg.expr.conditions import Comparison, disjunction
from indexalg.expr.form import USES_SIZES, Expr, atoms_of, uses
from indexalg.expr.operators import OR, XOR, Operator
from indexalg.iterators.digits import period
from indexalg.limits import MAX_ENUMERATED


def find_difference(
    first: Sequence[Expr], second: Sequence[Expr], domain: Domain
) -> Witness | None:
    """Where the two differ, or `None` if they are proved equal."""
    if domain.is_empty:
        return None
    scope = domain.scope()
    gaps = [a - b for a, b in zip(first, second) if a != b and not _proves_equal(scope, a, b)]
    undecided = []
    for gap in gaps:
        points = _deciding_points(gap, domain, scope)
        if points is None or ((point := first_nonzero(points, gap)) is not None and domain.sizes):
            undecided.append(gap)
        elif point is not None:
            return Witness(point, {})
    if not undecided:
        return None
    differs = disjunction([Comparison(gap, "!=") for gap in undecided])
    doubt = (
        "the two maps were neither proved equal nor seen to differ; "
        f"a static shape of at most {MAX_ENUMERATED} cells is always decided"
    )
    return next(sampled_witnesses(domain, undecided), None) or find_witness(domain, differs, doubt)


def _proves_equal(scope: Scope, first: Expr, second: Expr) -> bool:
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):  # the work may pass a limit
        has_bits = any(atom.op in (XOR, OR) for atom in atoms_of([first, second]))
        if has_bits and _have_same_bits(scope, first, second):
            return True
        cases = split_into_cases(scope, _with_xors_undone(scope, [first, second]))
        return cases is not None and all(_agree(case, *sides) for case, sides in cases)
    return False


def _agree(scope: Scope, first: Expr, second: Expr) -> bool:
    if first == second:
        return True
    (gap,) = simplify_all(scope, flatten(scope, [first - second]))
    if scope.proves_with_effort(gap) and scope.proves_with_effort(-gap):
        return True
    return _have_same_bits(scope, first, second)


def _have_same_bits(scope: Scope, first: Expr, second: Expr) -> bool:
    bits = BitVectors(scope)
    widths = bits.width(first), bits.width(second)
    if widths[0] is None or widths[1] is None:
        return False
    return all(bits.bit(first, k) == bits.bit(second, k) for k in range(max(widths[0], widths[1])))


def _with_xors_undone(scope: Scope, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """`exprs` with each xor that has the bits of an operand further in replaced by that operand."""
    if not any(atom.op == XOR for atom in atoms_of(exprs)):
        return tuple(exprs)
    bits = BitVectors(scope)
    seen: dict[tuple[int, ...], Expr] = {}

    def oldest(expr: Expr) -> Expr:
        if (width := bits.width(expr)) is None:
            return expr
        vector = [bits.bit(expr, place) for place in range(width)]
        while vector and not vector[-1]:
            vector.pop()
        return seen.setdefault(tuple(vector), expr)

    def build(op: Operator, *args: Expr) -> Expr:
        if op != XOR:
            return rewrite(scope, op, *args)
        return oldest(rewrite(scope, op, *map(oldest, args)))

    return substitute(exprs, {}, build)


def _deciding_points(gap: Expr, domain: Domain, scope: Scope) -> StaticDomain | None:
    """A small box such that `gap` is 0 everywhere if it is 0 there: one period of each index."""
    starts = [start for start in domain.starts if isinstance(start, int)]
    if uses(gap) & USES_SIZES or domain.where or len(starts) < len(domain.starts):
        return None
    extents = []
    for position, extent in enumerate(domain.extents):
        length = period([gap], position, scope) if uses(gap) >> position & 2 else 0
        enough = [n for n in (extent, None if length is None else length + 1) if isinstance(n, int)]
        if not enough:
            return None
        extents.append(min(enough))
    points = StaticDomain(starts, extents)
    return points if points.size <= MAX_ENUMERATED else None
