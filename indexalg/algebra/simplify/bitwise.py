"""Rewrite rules for `^`, `|`, `&`, `min` and `max`, and expressions as vectors of bits."""

from __future__ import annotations

from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.knowledge import Knowledge
from indexalg.algebra.simplify.polynomials import scaled_down
from indexalg.budget import spend
from indexalg.expr.arithmetic import bit_runs
from indexalg.expr.conditions import FALSE, TRUE, Comparison
from indexalg.expr.form import Expr, Form, from_terms, lone_atom, node
from indexalg.expr.operators import AND, DIV, MAX, MIN, MOD, OR, XOR
from indexalg.limits import MAX_BITS


def possible_bits(known: Knowledge, x: Expr) -> int:
    """A mask that holds every bit that `x` can have set; negative if there is no highest one."""
    if isinstance(x, int):
        return x
    key = "bits", x, 0
    bits = known.rewritten.get(key)
    if not isinstance(bits, int):
        bits = known.rewritten[key] = _possible_bits(known, x)
    return bits


def _possible_bits(known: Knowledge, x: Form) -> int:
    spend(10 * len(x.terms))
    mask, is_disjoint = x.const, True
    for atom, coefficient in x.terms.items():
        if atom.op in (XOR, OR) and not coefficient & (coefficient - 1):
            first, second = atom.args
            bits = possible_bits(known, first) | possible_bits(known, second)
            bits *= coefficient
        else:
            bits = _spanned_bits(*known.interval(coefficient * atom.form), coefficient)
        is_disjoint &= not mask & bits
        mask |= bits
    spanned = _spanned_bits(*known.interval(x), mask)
    return mask & spanned if is_disjoint else spanned


def _spanned_bits(lo: int, hi: int, lowest: int) -> int:
    from_lowest = -(lowest & -lowest)
    is_bounded = lo >= 0 and isinstance(hi, int)
    return from_lowest & (1 << hi.bit_length()) - 1 if is_bounded else from_lowest


def are_disjoint(known: Knowledge, x: Expr, y: Expr) -> bool:
    return not possible_bits(known, x) & possible_bits(known, y)


def _xor_operands(x: Expr) -> list[Expr]:
    atom = lone_atom(x)
    if atom is None or atom.op != XOR:
        return [x]
    return _xor_operands(atom.args[0]) + _xor_operands(atom.args[1])


def bit_xor(known: Knowledge, x: Expr, y: Expr) -> Expr:
    """`u ^ v ^ v = u`; `u ^ -1 = -1 - u`; `u ^ v = u + v`, when they share no bit."""
    constant = 0
    operands: list[Expr] = []
    for operand in _xor_operands(x) + _xor_operands(y):
        if isinstance(operand, int):
            constant ^= operand
        elif operand in operands:
            operands.remove(operand)
        else:
            operands.append(operand)
    if constant != -1:  # `x ^ -1` is written as `-1 - x`
        operands.append(constant)
    total: Expr = 0
    for operand in operands:
        is_sum = are_disjoint(known, total, operand)
        total = total + operand if is_sum else node(XOR, total, operand)
    return -1 - total if constant == -1 else total


def bit_or(known: Knowledge, x: Expr, y: Expr) -> Expr:
    """`u | u = u`; `u | v = u + v`, when they share no bit."""
    if x == y:
        return x
    return x + y if are_disjoint(known, x, y) else node(OR, x, y)


def masked(known: Knowledge, x: Expr, mask: int) -> Expr:
    """`x & mask` as a sum of digits; `x & mask = x - (x & ~mask)`."""
    if mask < 0:
        if not ~mask & -mask:
            return -mask * floordiv(known, x, -mask)
        return x - masked(known, x, ~mask)
    runs = bit_runs(mask)
    return sum([place * floormod(known, floordiv(known, x, place), count) for place, count in runs])


def bit_and(known: Knowledge, x: Expr, y: Expr) -> Expr:
    """`u & u = u`; `u & v = 0`, when they share no bit; a constant is a mask."""
    if isinstance(y, int):
        return masked(known, x, y)
    if isinstance(x, int):
        return masked(known, y, x)
    if x == y:
        return x
    return 0 if are_disjoint(known, x, y) else node(AND, x, y)


def minimum(known: Knowledge, x: Expr, y: Expr) -> Expr:
    """`min(u, v) = u`, when `u <= v`."""
    return x if known.proves(y - x) else y if known.proves(x - y) else node(MIN, x, y)


def maximum(known: Knowledge, x: Expr, y: Expr) -> Expr:
    """`max(u, v) = u`, when `u >= v`."""
    return x if known.proves(x - y) else y if known.proves(y - x) else node(MAX, x, y)


def settled(known: Knowledge, test: Comparison) -> Comparison:
    """`TRUE` or `FALSE` where that is shown, and otherwise the test itself."""
    expr, relation = test
    if relation == ">=":
        return TRUE if known.proves(expr) else FALSE if known.proves(-1 - expr) else test
    if Comparison(expr, "!=") in known.assumed or Comparison(-expr, "!=") in known.assumed:
        return Comparison(1, relation)
    if known.is_nonzero(expr):
        return Comparison(1, relation)
    return Comparison(0, relation) if known.proves(expr) and known.proves(-expr) else test


ONE = 1


def exponent_of(number: Expr) -> int | None:
    """`k`, if `number` is `2**k`."""
    if isinstance(number, int) and number > 0 and number.bit_count() == 1:
        return number.bit_length() - 1
    return None


class BitVectors:
    """Expressions as vectors of bits over GF(2).

    Shifts, masks, xor and sums of disjoint bits only move bits about and add them modulo 2.
    Anything else is a *leaf*, whose bits are the unknowns. A bit is held as an integer with a 1 for
    each unknown that it adds up, and with `ONE` for the constant. For `i ^ i // 2` with `i < 8`:

        bit 0: i0 + i1      bit 1: i1 + i2      bit 2: i2
    """

    def __init__(self, known: Knowledge) -> None:
        self._known = known
        # Each is a leaf and a place in it. The mask `2 << k` stands for `unknowns[k]`.
        self.unknowns: list[tuple[Form, int]] = []
        self.xors = 0  # how often a xor was met, so that a caller can tell whether it met one
        self._bits: dict[tuple[Form, int], tuple[int, bool]] = {}
        self._addends: dict[Form, list[tuple[Expr, int]] | None] = {}

    def width(self, expr: Expr) -> int | None:
        """How many bits hold `expr`, if it is not negative and not too large."""
        lo, hi = self._known.interval(expr)
        fits = lo >= 0 and isinstance(hi, int) and hi.bit_length() <= MAX_BITS
        return int(hi.bit_length()) if fits else None

    def is_zero(self, expr: Expr, place: int) -> bool:
        return not possible_bits(self._known, expr) >> place & 1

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
            lo, hi = self._known.interval(low)
            if radix > 1 and hi - lo < radix and lo // radix == hi // radix:
                carry = lo // radix * radix
                upper = scaled_down(Form(high, carry), radix)
                return [(upper, radix.bit_length() - 1), (low - carry, 0)]
        return None
