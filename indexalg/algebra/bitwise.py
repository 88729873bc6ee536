"""Rewrite rules for `^`, `|`, `&`, `min` and `max`."""

from __future__ import annotations

from indexalg.algebra.division import floordiv, floormod
from indexalg.algebra.knowledge import Knowledge
from indexalg.budget import spend
from indexalg.expr.arithmetic import bit_runs
from indexalg.expr.conditions import FALSE, TRUE, Comparison
from indexalg.expr.form import Expr, Form, lone_atom, node
from indexalg.expr.operators import AND, MAX, MIN, OR, XOR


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
    return (
        from_lowest & (1 << hi.bit_length()) - 1 if lo >= 0 and isinstance(hi, int) else from_lowest
    )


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
        total = (
            total + operand if are_disjoint(known, total, operand) else node(XOR, total, operand)
        )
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
    if known.proves(expr - 1) or known.proves(-1 - expr):
        return Comparison(1, relation)
    return Comparison(0, relation) if known.proves(expr) and known.proves(-expr) else test
