"""Decide whether two lists of expressions agree all over a domain."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

from indexalg.algebra.bits import BitVectors
from indexalg.algebra.cases import split_into_cases
from indexalg.algebra.domain import Domain
from indexalg.algebra.enumeration import Box
from indexalg.algebra.scope import Scope
from indexalg.algebra.simplify import flatten, rewrite, simplify_all
from indexalg.errors import IndexAlgError, Point, UndecidedError
from indexalg.expr.arithmetic import substitute
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import USES_SIZES, Expr, atoms_of, uses
from indexalg.expr.operators import XOR, Operator
from indexalg.iterators.periods import period
from indexalg.limits import MAX_ENUMERATED

Difference = tuple[Point, dict[str, int]]  # an index, and the sizes

_SAMPLED_SIZES = 40
_NEARBY = 1024  # points listed at each end of a box
_SCATTERED = 64


def find_difference(
    first: Sequence[Expr], second: Sequence[Expr], domain: Domain
) -> Difference | None:
    """Where the two differ, or `None` if they are proved equal."""
    if 0 in domain.extents:
        return None
    scope = domain.scope()
    pairs = [(a, b) for a, b in zip(first, second) if a != b and not _proves_equal(scope, a, b)]
    gaps = [a - b for a, b in pairs]
    undecided = []
    for gap in gaps:
        box = _deciding_box(gap, domain, scope)
        if box is None or ((point := _first_nonzero(box, gap)) is not None and domain.sizes):
            undecided.append(gap)
        elif point is not None:
            return point, {}
    for sizes, box, bound in domain.instances(undecided, _SAMPLED_SIZES) if undecided else ():
        for gap in bound:
            if (point := _search(box, gap)) is not None:
                return point, sizes
    if undecided:
        raise UndecidedError(
            "the two maps were neither proved equal nor seen to differ; "
            f"a static shape of at most {MAX_ENUMERATED} cells is always decided"
        )
    return None


def _proves_equal(scope: Scope, first: Expr, second: Expr) -> bool:
    try:
        cases = split_into_cases(scope, _with_xors_undone(scope, [first, second]))
        return cases is not None and all(_agree(case, *sides) for case, sides in cases)
    except IndexAlgError:
        return False  # the work passed a limit


def _agree(scope: Scope, first: Expr, second: Expr) -> bool:
    if first == second:
        return True
    (gap,) = simplify_all(scope, flatten(scope, [first - second]))
    if scope.proves_with_effort(gap) and scope.proves_with_effort(-gap):
        return True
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


def _deciding_box(gap: Expr, domain: Domain, scope: Scope) -> Box | None:
    """A small box such that `gap` is 0 everywhere if it is 0 there: one period of each index."""
    starts = [start for start in domain.starts if isinstance(start, int)]
    if uses(gap) & USES_SIZES or len(starts) < len(domain.starts):
        return None
    extents = []
    for position, extent in enumerate(domain.extents):
        length = period([gap], position, scope) if uses(gap) >> position & 2 else 0
        enough = [n for n in (extent, None if length is None else length + 1) if isinstance(n, int)]
        if not enough:
            return None
        extents.append(min(enough))
    box = Box(starts, extents)
    return box if box.size <= MAX_ENUMERATED else None


def _first_nonzero(box: Box, gap: Expr) -> Point | None:
    differs = box.values([gap])[0] != 0
    return box.point(differs.argmax()) if differs.any() else None


def _scattered(box: Box) -> Iterator[Point]:
    rng = random.Random(0)
    for _ in range(_SCATTERED):
        yield tuple(a + rng.choice((0, n - 1, rng.randrange(n))) for a, n in zip(*box))


def _search(box: Box, gap: Expr) -> Point | None:
    box = box.restricted_to([gap])
    for far in (False, True):
        if (point := _first_nonzero(box.corner(_NEARBY, far), gap)) is not None:
            return point
    return next((point for point in _scattered(box) if evaluate([gap], point)[0]), None)
