"""The shape rule: the range of each output, read as written.

People store arrays in these shapes, so nothing here may depend on what the simplifier can prove.
Proofs only choose between formulas that have the same value.
"""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.sizes import Span
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.polynomials import exact_quotient
from indexalg.algebra.simplify.rewriting import rewrite
from indexalg.errors import UndecidedError
from indexalg.expr.arithmetic import apply
from indexalg.expr.form import USES_SIZES, Atom, Expr, Form, has_indices, linear, lone_atom
from indexalg.expr.operators import BIT_LENGTH, DIV, INDEX, ISQRT, MOD, OR, POW2, XOR
from indexalg.expr.tables import TableOperator, end_of, is_lookup

Ends = tuple[Expr, Expr]  # the least and the greatest value


class ShapeRule:
    """Bounds expressions over `domain` by the rule's intervals, where they apply."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.scope = domain.sizes_with_points()  # the ends of a term hold no index
        self._ends: dict[Atom, Ends | None] = {}

    def ends(self, expr: Expr) -> Ends | None:
        """The least and the greatest value, term by term."""
        if isinstance(expr, Form) and expr.atom and not expr.uses & USES_SIZES:
            return self.atom_ends(expr.atom)
        strides, lo = linear(expr)
        hi = lo
        for atom, stride in strides.items():
            if (ends := self.atom_ends(atom)) is None:
                return None
            least, most = stride * ends[0], stride * ends[1]
            if type(stride) is not int or stride < 0:
                least, most = self._ordered(least, most, stride)
            lo, hi = lo + least, hi + most
        return lo, hi

    def span(self, expr: Expr) -> Span | None:
        """From the least value to past the greatest, or so that the last stride is whole."""
        atom = None if isinstance(expr, int) else expr.atom
        if atom is not None and atom.op == INDEX:
            return self.domain.starts[atom.position], self.domain.stops[atom.position]
        if atom is not None and atom.uses > USES_SIZES and not atom.factors:
            ends = self.atom_ends(atom)
            return None if ends is None else (ends[0], ends[1] + 1)
        if (ends := self.ends(expr)) is None:
            return None
        scope, lo, stops, strides = self.scope, ends[0], [ends[1] + 1], linear(expr)[0]
        if list(strides.values()) == [1]:
            return lo, stops[0]
        origin = minimum(scope, lo, 0) if lo else 0
        for atom, stride in strides.items():
            least, most = self.atom_ends(atom) or (0, 0)
            step = abs(stride) if isinstance(stride, int) else self._size_of(stride)
            stop = origin + step * (most - least + 1)
            if len(stops) == 1 and isinstance(gain := stop - stops[0], int):
                stops[0] = stop if gain > 0 else stops[0]
            elif not any(self._is_at_least(other, stop) for other in stops):
                stops = [other for other in stops if not scope.proves(stop - other)] + [stop]
        stop = stops.pop()
        for other in stops:
            stop = maximum(scope, other, stop)
        return lo, stop

    def _size_of(self, stride: Form) -> Expr:
        return stride * self.scope.sign(stride) or maximum(self.scope, stride, -stride)

    def _is_at_least(self, stop: Expr, other: Expr) -> bool:
        """A fused extent is a multiple of the extents of its parts, which spares a proof."""
        scope, times = self.scope, other and exact_quotient(stop, other)
        if times and scope.interval(times)[0] >= 1 and scope.interval(other)[0] >= 0:
            return True
        return scope.proves(stop - other)

    def _ordered(self, first: Expr, second: Expr, scale: Expr) -> Ends:
        """The ends of an interval, after it was multiplied or divided by `scale`."""
        sign = scale if isinstance(scale, int) else self.scope.sign(scale)
        if sign:
            return (first, second) if sign > 0 else (second, first)
        return minimum(self.scope, first, second), maximum(self.scope, first, second)

    def atom_ends(self, atom: Atom) -> Ends | None:
        if atom not in self._ends:
            if atom.op == INDEX:
                k = atom.position
                self._ends[atom] = self.domain.starts[k], self.domain.stops[k] - 1
            else:
                self._ends[atom] = self._operator_ends(atom)
        return self._ends[atom]

    def _operator_ends(self, atom: Atom) -> Ends | None:
        if atom.op not in (DIV, MOD):
            return self._other_ends(atom)
        scope, (operand, divisor) = self.scope, atom.args
        if isinstance(divisor, Form) and has_indices(divisor):
            return None
        is_positive = divisor > 0 if isinstance(divisor, int) else scope.proves(divisor)
        if atom.op == MOD:
            if is_positive:
                return 0, divisor - 1
            return minimum(scope, divisor + 1, 0), maximum(scope, divisor - 1, 0)
        if (ends := self.ends(operand)) is None:
            return None
        first = floordiv(scope, ends[0], divisor) if ends[0] else 0
        second = floordiv(scope, ends[1], divisor)
        return (first, second) if is_positive else self._ordered(first, second, divisor)

    def _other_ends(self, atom: Atom) -> Ends | None:
        if not atom.op.is_known:
            return None if (end := end_of(atom.op)) is None else (0, end)
        if isinstance(atom.op, TableOperator) and is_lookup(atom.op):
            return atom.op.table.ends
        if atom.op == ISQRT and (ends := self.ends(atom.args[0])) is not None:
            least, most = (apply(ISQRT, maximum(self.scope, end, 0)) for end in ends)
            return least, most
        return self._bit_ends(*atom.args) if atom.op in (XOR, OR) else None

    def _bit_ends(self, left: Expr, right: Expr) -> Ends | None:
        scope, first, second = self.scope, self.ends(left), self.ends(right)
        if (
            first is None
            or second is None
            or scope.proves(-1 - minimum(scope, first[0], second[0]))
        ):
            return None
        if not scope.proves(first[0]) or not scope.proves(second[0]):
            raise UndecidedError(
                "the shape of a xor or an or depends on whether an operand can be negative, "
                "which is not known; settle it with assume="
            )
        for top, other in ((first[1], second[1]), (second[1], first[1])):
            if isinstance(other, int) and (not other & (other + 1) or scope.proves(top - other)):
                block = 1 << other.bit_length()
                return 0, block * floordiv(scope, top, block) + block - 1
        small, large = minimum(scope, first[1], second[1]), maximum(scope, first[1], second[1])
        return 0, rewrite(scope, OR, large, apply(POW2, apply(BIT_LENGTH, small)) - 1)


def interval_spans(outputs: Sequence[Expr], rule: ShapeRule) -> list[Span | None]:
    """Where only some indices are stored, intervals apply to nothing but a remainder."""
    if not rule.domain.where:
        return list(map(rule.span, outputs))
    atoms = map(lone_atom, outputs)
    return [rule.span(atom.form) if atom and atom.op == MOD else None for atom in atoms]
