"""Divide indices into an outer and an inner part, over disjoint sets of iterators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from indexalg.algebra.prove.predicates import normalized, without_constants
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.question import Question
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.polynomials import cofactor, common_factor, split_multiples
from indexalg.algebra.simplify.rewriting import shortest, simplify_one, with_low_bits_apart
from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Claim, Comparison, conjunction, exprs_of, mapped
from indexalg.expr.form import USES_SIZES, Expr, Form, from_linear, index, linear, uses_of_all
from indexalg.expr.printing import claim_text
from indexalg.expr.reader import ExprLike, sequence
from indexalg.expr.symbols import Sympy


@dataclass(frozen=True)
class SubspaceDivision:
    """What `subspace_divide` gives: each index as `outer * inner_extent + inner`.

    Attributes:
        outer: For each index, its part over the outer iterators.
        inner: For each index, its part over the inner ones.
        inner_extents: For each index, the extent of its inner part.
        outer_predicate: The conditions of `assume` on the outer iterators, as a sympy Boolean.
        inner_predicate: Those on the inner ones.
    """

    outer: tuple[Sympy, ...]
    inner: tuple[Sympy, ...]
    inner_extents: tuple[Sympy, ...]
    outer_predicate: Sympy
    inner_predicate: Sympy


class _Divider:
    def __init__(self, question: Question, inner_mask: int) -> None:
        self._question = question
        self._scope = question.scope()
        self._box = question.domain.box.scope()
        self._inner = inner_mask

    def _is_mixed(self, mask: int) -> bool:
        return bool(mask & self._inner and mask & ~self._inner & ~USES_SIZES)

    def _separated(self, expr: Expr) -> Expr:
        """`expr` with no digit that holds both an inner and an outer iterator."""
        expr = without_constants(self._box, expr)
        for scope in (self._box, self._scope):
            forms = [way(scope, expr) for way in (simplify_one, shortest, with_low_bits_apart)]
            for form in (expr, *forms):
                if not any(self._is_mixed(atom.uses) for atom in linear(form)[0]):
                    return form
        mixed = next(atom for atom in linear(expr)[0] if self._is_mixed(atom.uses))
        text = self._question.text(mixed.form)
        raise IndexAlgError(f"the digit {text} holds both inner and outer iterators")

    def index(self, expr: Expr) -> tuple[Expr, Expr, Expr]:
        """The outer part, the inner part and the inner extent."""
        scope, (strides, base) = self._scope, linear(self._separated(expr))
        outer = {atom: k for atom, k in strides.items() if not atom.uses & self._inner}
        low = from_linear({atom: k for atom, k in strides.items() if atom not in outer})
        if not low and outer:
            return from_linear(outer, base), 0, 1
        least, most = scope.bounds(low)
        if least is None or most is None:
            raise IndexAlgError(f"the inner part {self._question.text(low)} has no bounds")
        if not outer:
            is_from_zero = isinstance(base + least, int) and scope.proves(base + least)
            return 0, low + base, most + 1 + (base if is_from_zero else -least)
        extent = common_factor(outer.values())
        extent = -extent if scope.proves(-extent) else extent
        if not scope.proves(extent - 1 - most + least):
            raise IndexAlgError(
                f"the inner part {self._question.text(low)} spans more than "
                f"{self._question.text(extent)}, the stride of the outer part"
            )
        high, carry = cofactor(from_linear(outer), extent), _carry(scope, base + least, extent)
        return high + carry, low + base - carry * extent, extent

    def claim(self, claim: Claim) -> tuple[Claim, bool]:
        """An equal claim that is over one side alone, and whether that is the inner one."""

        def plain(each: Comparison) -> Comparison:
            return normalized(self._box, each._replace(expr=shortest(self._box, each.expr)))

        for form in (claim, mapped(claim, plain)):
            mask = uses_of_all(exprs_of([form]))
            if not self._is_mixed(mask):
                return form, bool(mask & self._inner)
        text = claim_text(claim, self._question.names)
        raise IndexAlgError(f"the condition {text} ties inner iterators to outer ones")


def _divided(question: Question, inner_mask: int) -> list[Sequence[Expr]]:
    try:
        return list(map(_Divider(question, inner_mask).index, question.exprs))
    except IndexAlgError:
        if (plain := question.with_multiples()) is not None:
            with contextlib.suppress(IndexAlgError):  # the first is in the caller's own terms
                divider = _Divider(plain, inner_mask)
                return [list(map(plain.as_asked, divider.index(expr))) for expr in plain.exprs]
        raise


def _carry(scope: Scope, start: Expr, extent: Expr) -> Expr:
    """The part of an offset that moves the outer index."""
    if isinstance(start, Form):
        return split_multiples(start, extent)[0]
    return floordiv(scope, start, extent) if isinstance(extent, int) else 0


@budgeted
def subspace_divide(
    indices: Sequence[ExprLike],
    ranges: Mapping[Any, Any],
    *,
    inner: Iterable[Any],
    assume: Any = (),
) -> SubspaceDivision:
    """Write each index as `outer * inner_extent + inner`, to cut a loop nest into two.

    Args:
        indices: A list of expressions.
        ranges: A dict from each iterator to its extent or `Range`, as for `prove`.
        inner: A list of the inner iterators, by name or symbol. The others are outer.
        assume: A condition on the sizes and iterators, or a list of them.

    Returns:
        A `SubspaceDivision`. Its `outer`, `inner` and `inner_extents` have an entry for each index,
            and its `outer_predicate` and `inner_predicate` are the conditions on each side.

    Raises:
        IndexAlgError: An index or a condition does not divide so, or an inner iterator has no
            range.

    >>> parts = subspace_divide(["12*z + 3*y + x"], {"x": 3, "y": 4, "z": 5}, inner=["x"])
    >>> parts.outer, parts.inner, parts.inner_extents
    ((y + 4*z,), (x,), (3,))
    """
    question = Question(sequence(indices, "indices"), ranges, assume)
    mask = 0
    for name in map(question.name, inner if isinstance(inner, Set) else sequence(inner, "inner")):
        if name not in question.names:
            raise IndexAlgError(f"the inner iterator {name} has no range")
        mask |= index(question.names.index(name)).uses
    divider, builder = _Divider(question, mask), question.builder
    with question:
        parts = _divided(question, mask)
        claims = list(map(divider.claim, question.condition))
    outer, low, extents = (builder.results(part[k] for part in parts) for k in range(3))
    predicates = [
        builder.claim(conjunction(c for c, side in claims if side == s)) for s in (False, True)
    ]
    return SubspaceDivision(outer, low, extents, *predicates)
