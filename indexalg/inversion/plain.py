"""The first route: static maps that only split, fuse and permute, on Python's own integers.

For these, *join* and *decode* are enough, and setting up scopes, facts and rules would take longer
than solving. So this route has none. It gives what the shape rule and the solver give, term for
term, or it gives `None` and leaves the map to them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from indexalg.algebra.division import floordiv, floormod
from indexalg.algebra.domain import Domain
from indexalg.algebra.recombine import recombine
from indexalg.algebra.scope import Scope
from indexalg.algebra.simplify import readable
from indexalg.expr.conditions import Clause, Comparison
from indexalg.expr.form import USES_SIZES, Atom, Expr, Form, divisions, index, node
from indexalg.expr.operators import DIV, INDEX, MOD
from indexalg.inversion.facts import Requirement
from indexalg.inversion.padding import essential
from indexalg.iterators.digits import Digit, static_digit

_Value: TypeAlias = tuple[Expr, int]  # over the transformed indices, and the most that it can be
_Digit: TypeAlias = tuple[Form, int, "int | None"]  # as `digits.Digit`
_Subject: TypeAlias = "dict[Atom, int] | _Digit"  # the terms of a sum, or a digit


class _NotPlain(Exception):
    """The map needs more than this route has."""


class PlainMap:
    """Sums of digits with positive strides and no offsets, so that every value starts at 0."""

    __slots__ = ("_box", "_outputs", "_tops", "shape", "transformed_shape")

    @classmethod
    def of(cls, outputs: Sequence[Expr], shape: Sequence[int]) -> PlainMap | None:
        try:
            return cls(outputs, shape)
        except _NotPlain:
            return None

    def __init__(self, outputs: Sequence[Expr], shape: Sequence[int]) -> None:
        self.shape = shape
        self._outputs = outputs
        self._tops: dict[Atom, int] = {}
        self._box: Scope | None = None
        self.transformed_shape = tuple([max(self._top(output)) + 1 for output in outputs])

    def _top(self, expr: Expr) -> tuple[int, int]:
        """The greatest value of `expr`, and the last cell of its widest term."""
        if isinstance(expr, int) or expr.const or expr.uses & USES_SIZES:
            raise _NotPlain
        total = widest = 0
        for atom, stride in expr.terms.items():
            if atom.op == INDEX:
                top = self._tops[atom] = self.shape[atom.position] - 1
            elif atom in self._tops:
                top = self._tops[atom]
            else:
                top = self._tops[atom] = self._digit_top(atom)
            if stride < 0:
                raise _NotPlain
            total += stride * top
            if stride * (top + 1) > widest:
                widest = stride * (top + 1)
        return total, widest - 1

    def _digit_top(self, atom: Atom) -> int:
        if atom.op in (DIV, MOD) and type(divisor := atom.args[1]) is int and divisor > 0:
            operand = atom.args[0]
            top = self._top(operand)[0]
            if atom.op == DIV:
                return top // divisor
            if isinstance(operand, Form) and math.gcd(divisor, *operand.terms.values()) == 1:
                return divisor - 1
        raise _NotPlain

    def invert(self) -> tuple[tuple[Expr, ...], Clause] | None:
        """The inverse and the padding."""
        try:
            inverse, limited = self._solve()
        except _NotPlain:
            return None
        if math.prod(self.shape) == math.prod(self.transformed_shape):
            return inverse, ()
        return inverse, self._padding(limited)

    def _solve(self) -> tuple[tuple[Expr, ...], list[tuple[Expr, int]]]:
        """The value of each index, and the values that must stay under a stop."""
        found: dict[int, Expr] = {}
        limited: list[tuple[Expr, int]] = []
        waiting: list[tuple[_Digit, _Value]] = []
        facts: list[tuple[_Subject, _Value]] = [
            (output.terms, (index(k), extent - 1))  # type: ignore[union-attr]
            for k, (output, extent) in enumerate(zip(self._outputs, self.transformed_shape))
        ]
        for subject, value in facts:  # which grows as digits are joined and sums decoded
            if isinstance(subject, dict):
                if len(subject) > 1:
                    facts += self._decode(subject, value)
                    continue
                ((atom, stride),) = subject.items()
                if stride != 1 or atom.position in found:
                    raise _NotPlain
                if atom.op == INDEX:
                    found[atom.position] = value[0]
                    if value[1] >= self.shape[atom.position]:
                        limited.append((value[0], self.shape[atom.position]))
                    continue
                subject = static_digit(atom)  # type: ignore[assignment]
            assert not isinstance(subject, dict)
            if subject[2] is not None and value[1] >= subject[2]:
                limited.append((value[0], subject[2]))
            if (joined := self._join(subject, value, waiting)) is not None:
                facts.append(joined)
        if waiting or len(found) < len(self.shape):
            raise _NotPlain
        inverse = tuple(map(found.__getitem__, range(len(found))))
        return (readable(inverse) if any(map(divisions, inverse)) else inverse), limited

    def _join(
        self, digit: _Digit, value: _Value, waiting: list[tuple[_Digit, _Value]]
    ) -> tuple[_Subject, _Value] | None:
        """The wider digit that `digit` makes with a waiting one; else it waits too."""
        if digit[2] == 1:
            raise _NotPlain
        mine = digit, value
        for position, other in enumerate(waiting):
            low, high = (other, mine) if other[0][1] < digit[1] else (mine, other)
            (source, lower, place), (below, low_top) = low
            (same, upper, extent), (above, high_top) = high
            if place is not None and lower * place == upper and source == same:
                del waiting[position]
                joined = above * place + below, high_top * place + low_top
                if divisions(joined[0]) > 1:
                    joined = self._with_top(recombine(self._scope(), joined[0]))
                wide = source, lower, extent and extent * place
                if extent is None and lower == 1:
                    return source.terms, joined
                if source.atom is not None and source.atom.args:
                    # It may now be a digit of something further in.
                    return Digit(*wide).as_written().terms, joined
                return wide, joined
        waiting.append(mine)
        return None

    def _decode(
        self, terms: dict[Atom, int], value: _Value
    ) -> list[tuple[dict[Atom, int], _Value]]:
        if math.gcd(*terms.values()) > 1:
            raise _NotPlain
        low, high, radix = dict(terms), {}, 0
        for atom in sorted(terms, key=terms.__getitem__, reverse=True)[:-1]:
            high[atom] = low.pop(atom)
            radix = math.gcd(radix, high[atom])
            if sum([self._tops[term] * stride for term, stride in low.items()]) < radix:
                above, below = self._divmod(*value, radix)
                return [({term: k // radix for term, k in high.items()}, above), (low, below)]
        raise _NotPlain

    def _divmod(self, value: Expr, top: int, radix: int) -> tuple[_Value, _Value]:
        if radix == 1:
            return (value, top), (0, 0)
        if isinstance(value, int) or top < radix:
            return (0, 0), (value, top)
        if self._is_irreducible(value, radix):
            return (node(DIV, value, radix), top // radix), (node(MOD, value, radix), radix - 1)
        box = self._scope()
        above, below = floordiv(box, value, radix), floormod(box, value, radix)
        return self._with_top(above), self._with_top(below)

    def _is_irreducible(self, value: Form, radix: int) -> bool:
        """Whether no rule divides `value`: a sum of indices, one of which spans `radix`."""
        is_spanned = False
        for atom, stride in value.terms.items():
            if atom.op != INDEX or math.gcd(stride, radix) > 1:
                return False
            step = min(stride % radix, -stride % radix)
            is_spanned |= step * (self.transformed_shape[atom.position] - 1) >= radix
        return is_spanned and not value.const

    def _scope(self) -> Scope:
        if self._box is None:
            self._box = Scope.of_shape(self.transformed_shape)
        return self._box

    def _with_top(self, value: Expr) -> _Value:
        least, top = self._scope().interval(value)
        if least < 0:
            raise _NotPlain
        return value, top

    def _padding(self, limited: list[tuple[Expr, int]]) -> Clause:
        edges, seen = [], 0
        for value, stop in limited:
            edge = self._edge(value, stop)
            if edge is None or seen & edge.uses:
                cells = Domain([0] * len(self._outputs), self.transformed_shape, {})
                needed = [Requirement(Comparison(n - 1 - v), "range") for v, n in limited]
                return tuple(
                    [r.comparison.negated() for r in essential(needed, self._scope(), cells)]
                )
            seen |= edge.uses
            edges.append(Comparison(edge))
        return tuple(edges)

    def _edge(self, value: Expr, stop: int) -> Form | None:
        """What is at least 0 where `value >= stop`, if `value` is a sum of cells' indices."""
        if isinstance(value, int) or value.const:
            return None
        terms, extents = [], self.transformed_shape
        for atom, stride in value.terms.items():
            if atom.op != INDEX or stride < 0:
                return None
            if extents[atom.position] > 1:
                terms.append((atom, stride))
        # The smallest term drops out where it never carries the others over the stop.
        while terms:
            common = math.gcd(*dict(terms).values())
            if common > 1:
                terms, stop = [(atom, k // common) for atom, k in terms], -(-stop // common)
            low, step = terms[-1]
            radix = math.gcd(*dict(terms[:-1]).values())
            if len(terms) == 1 or (step == 1 and (stop - 1) % radix < extents[low.position] - 1):
                return Form(dict(terms), -stop)
            if step != 1:
                break
            terms.pop()
        return None
