"""Expressions as vectors of bits over GF(2).

Shifts, masks, xor and sums of disjoint bits only move bits about and add them modulo 2. Anything
else is a *leaf*, whose bits are the unknowns. A bit is held as an integer with a 1 for each
unknown that it adds up, and with `ONE` for the constant. For `i ^ i // 2` with `i < 8`:

    bit 0: i0 + i1      bit 1: i1 + i2      bit 2: i2
"""

from __future__ import annotations

from indexalg.algebra.bitwise import possible_bits
from indexalg.algebra.polynomials import scaled_down
from indexalg.algebra.scope import Scope
from indexalg.budget import spend
from indexalg.expr.form import Expr, Form, from_terms, lone_atom
from indexalg.expr.operators import DIV, MOD, OR, XOR
from indexalg.limits import MAX_BITS

ONE = 1


def exponent_of(number: Expr) -> int | None:
    """`k`, if `number` is `2**k`."""
    is_power = isinstance(number, int) and number > 0 and not number & (number - 1)
    return number.bit_length() - 1 if isinstance(number, int) and is_power else None


class BitVectors:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # Each is a leaf and a place in it. The mask `2 << k` stands for `unknowns[k]`.
        self.unknowns: list[tuple[Form, int]] = []
        self.xors = 0  # how often a xor was met, so that a caller can tell whether it met one
        self._bits: dict[tuple[Form, int], tuple[int, bool]] = {}
        self._addends: dict[Form, list[tuple[Expr, int]] | None] = {}

    def width(self, expr: Expr) -> int | None:
        """How many bits hold `expr`, if it is not negative and not too large."""
        lo, hi = self._scope.interval(expr)
        fits = lo >= 0 and isinstance(hi, int) and hi.bit_length() <= MAX_BITS
        return int(hi.bit_length()) if fits else None

    def is_zero(self, expr: Expr, place: int) -> bool:
        return not possible_bits(self._scope, expr) >> place & 1

    def bit(self, expr: Expr, place: int) -> int:
        if isinstance(expr, int):
            return expr >> place & ONE
        if (expr, place) not in self._bits:
            before = self.xors
            self._bits[expr, place] = self._bit(expr, place), self.xors > before
        bit, has_xor = self._bits[expr, place]
        self.xors += has_xor
        return bit

    def _bit(self, expr: Form, place: int) -> int:
        spend(12)
        if self.is_zero(expr, place):
            return 0
        atom = lone_atom(expr)
        if atom is None:
            if expr not in self._addends:
                self._addends[expr] = self._disjoint_addends(expr)
            if (addends := self._addends[expr]) is not None:
                total = 0
                for addend, shift in addends:
                    total ^= self.bit(addend, place - shift) if place >= shift else 0
                return total
        elif atom.op in (DIV, MOD) and (count := exponent_of(atom.args[1])) is not None:
            if atom.op == DIV:
                return self.bit(atom.args[0], place + count)
            return self.bit(atom.args[0], place) if place < count else 0
        elif atom.op in (XOR, OR):
            first, second = (self.bit(arg, place) for arg in atom.args)
            if atom.op == XOR or not first or not second:
                self.xors += 1
                return first ^ second
        self.unknowns.append((expr, place))
        return 1 << len(self.unknowns)

    def _disjoint_addends(self, expr: Form) -> list[tuple[Expr, int]] | None:
        """`expr` as a sum of shifted parts between which nothing carries."""
        twos = [k & -k for k in expr.terms.values()]
        for radix in sorted(set(twos), reverse=True):
            spend(3 * len(expr.terms))
            high = {atom: k for atom, k in expr.terms.items() if not k % radix}
            low = from_terms({a: k for a, k in expr.terms.items() if k % radix}, expr.const)
            lo, hi = self._scope.interval(low)
            if radix > 1 and hi - lo < radix and lo // radix == hi // radix:
                carry = lo // radix * radix
                upper = scaled_down(Form(high, carry), radix)
                return [(upper, radix.bit_length() - 1), (low - carry, 0)]
        return None
