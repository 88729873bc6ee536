"""The rules that replace a fact by simpler ones, and lose nothing.

A rule returns whether it fired. What it learns and requires together say exactly what the fact
said, and are about smaller expressions. So the requirements that are left at the end are true on
exactly the image, and the padding predicate comes with the inverse.
"""

from __future__ import annotations

from indexalg.algebra.bitwise import are_disjoint, bit_xor
from indexalg.algebra.division import floordiv, floormod, period_of
from indexalg.algebra.polynomials import (
    cofactor,
    common_factor,
    divides,
    exact_quotient,
    modular_inverse,
)
from indexalg.algebra.recombine import recombine
from indexalg.budget import spend
from indexalg.expr.form import Atom, Expr, from_linear, has_indices, linear, node
from indexalg.expr.operators import DIV, MOD, OR, XOR
from indexalg.inversion.state import Fact, State
from indexalg.iterators.digits import Digit, find_cut


def unknown_part(state: State, expr: Expr, used: list[Fact]) -> tuple[dict[Atom, Expr], Expr]:
    """The terms of `expr` that are still unknown, and the value of all the others."""
    strides, known = linear(expr)
    unknown = {}
    for atom, stride in strides.items():
        value = state.atom_value(atom, used)
        if value is None and len(strides) > 1:
            lo, hi = state.logical.atom_interval(atom)
            value = lo if lo == hi else None
        if value is None:
            unknown[atom] = stride
        else:
            known = known + stride * value
    return unknown, known


def subtract(state: State, fact: Fact) -> bool:
    """From `u + k = v` with `k` known, `u = v - k`. If all is known, the two sides must agree."""
    used, strides = [fact], linear(fact.expr)[0]
    unknown, known = unknown_part(state, fact.expr, used)
    if not unknown:
        state.require_zero(fact.value - known, "agree", fact)
    elif len(unknown) < len(strides):
        state.learn(
            from_linear(unknown), recombine(state.box, fact.value - known), "subtract", used
        )
    else:
        return False
    return True


def scale(state: State, fact: Fact) -> bool:
    """From `g*u + b = v` with `g != 0`, `u = (v - b) // g`, and `g` divides `v - b`."""
    strides, base = linear(fact.expr)
    if not strides or (len(strides) > 1 and 1 in strides.values()):
        return False
    factor, logical = common_factor(strides.values()), state.logical
    if logical.proves(factor) and all(logical.proves(-stride) for stride in strides.values()):
        factor = -factor
    sign = logical.sign(factor)
    if not sign or not logical.proves(factor * sign - 1) or (factor == 1 and len(strides) > 1):
        return False
    part = cofactor(fact.expr - base, factor)
    value, factor = (fact.value - base) * sign, factor * sign
    state.require_zero(floormod(state.box, value, factor), "stride", fact)
    rule = "subtract" if factor == 1 and sign == 1 else "scale"
    state.learn(part, floordiv(state.box, value, factor), rule, [fact])
    return True


def decode(state: State, fact: Fact) -> bool:
    """From `g*high + low + b = v`, where `low` spans less than `g`, both `high` and `low`."""
    strides, base = linear(fact.expr)
    cut = find_cut(state.logical, strides)
    if cut is None:
        return False
    radix, high, low, least = cut
    value, used = fact.value - (base + least), [fact]
    state.learn(high, floordiv(state.box, value, radix), "decode", used)
    state.learn(low, floormod(state.box, value, radix) + least, "decode", used)
    return True


def join(state: State, fact: Fact) -> bool:
    """From neighbouring or overlapping digits of one number, the wider digit."""
    if fact.digit is None:
        return False
    spend(4 * len(state.digits[fact.digit.source]))
    for other in state.digits[fact.digit.source]:
        if other in state.stuck and (_join(state, other, fact) or _join(state, fact, other)):
            state.stuck.remove(other)
            return True
    return False


def _join(state: State, low_fact: Fact, high_fact: Fact) -> bool:
    assert low_fact.digit is not None and high_fact.digit is not None
    (source, lower, low_extent), (_, upper, high_extent) = low_fact.digit, high_fact.digit
    if low_extent is None:
        return False
    place, below, box = low_extent, low_fact.value, state.box
    if lower * low_extent != upper:
        ratio = exact_quotient(upper, lower)
        shared = None if ratio is None else exact_quotient(low_extent, ratio)
        if ratio is None or shared is None or (high_extent and not divides(shared, high_extent)):
            return False
        if ratio == 1 or shared == high_extent:
            return False  # one holds the other, and is only checked against it
        overlap = floordiv(box, below, ratio) - floormod(box, high_fact.value, shared)
        state.require_zero(overlap, "agree", low_fact)
        place, below = ratio, floormod(box, below, ratio)
    elif low_extent == 1 or high_extent == 1:
        return False
    wide = source if lower == 1 else node(DIV, source, lower)
    wide = wide if high_extent is None else node(MOD, wide, place * high_extent)
    value = recombine(box, high_fact.value * place + below)
    state.learn(wide, value, "join", [high_fact, low_fact])
    return True


def undo_xor(state: State, fact: Fact) -> bool:
    """From `u ^ k = v` with `k` known, `u = v ^ k`."""
    if fact.atom is None or fact.atom.op != XOR:
        return False
    for known, unknown in (fact.atom.args, fact.atom.args[::-1]):
        used = [fact]
        if (value := state.value_of(known, used)) is not None:
            state.learn(unknown, bit_xor(state.box, fact.value, value), "xor", used)
            return True
    return False


def or_as_sum(state: State, fact: Fact) -> bool:
    """From `u | w = v` or `u ^ w = v`, where `u` and `w` share no bit, `u + w = v`."""
    if fact.atom is None or fact.atom.op not in (OR, XOR):
        return False
    first, second = fact.atom.args
    if not are_disjoint(state.logical, first, second):
        return False
    state.learn(first + second, fact.value, "disjoint", [fact])
    return True


def remainder_parts(fact: Fact) -> tuple[Expr, Expr] | None:
    """`u` and `m`, if the fact is about `u % m` with a positive `m`, however that is written."""
    digit = fact.digit
    if digit is None or digit.extent is None:
        return None
    return Digit(digit.source, digit.place, None).as_written(), digit.extent


def lift(state: State, fact: Fact) -> bool:
    """From `(u + k) % m = v` with `k` known, where `u` spans at most `m`, `u`."""
    if (parts := remainder_parts(fact)) is None:
        return False
    (operand, modulus), used = parts, [fact]
    unknown, known = unknown_part(state, operand, used)
    part = from_linear(unknown)
    least, most = state.logical.bounds(part)
    if not unknown or least is None or most is None:
        return False
    if not state.logical.proves(modulus - 1 - most + least):
        return False
    value = fact.value - known
    if has_indices(known) or period_of(state.logical, part + known, modulus) != 0:
        value = floormod(state.box, value - least, modulus) + least
    state.learn(part, value, "lift", used)
    return True


def chinese_remainder(
    state: State, first: tuple[Expr, Expr], second: tuple[Expr, Expr]
) -> tuple[Expr, Expr, Expr] | None:
    """From two remainders, each with its modulus: the remainder at the least common multiple, that
    multiple, and what must be 0 for the two to agree."""
    (v, a), (w, b), box = first, second, state.box
    shared = common_factor([a, b])
    steps = cofactor(b, shared)
    inverse = modular_inverse(cofactor(a, shared), steps)
    if inverse is None or divides(a, b) or divides(b, a) or not state.logical.proves(shared - 1):
        return None
    value = v + a * floormod(box, floordiv(box, w - v, shared) * inverse, steps)
    return value, a * steps, floormod(box, w - v, shared)


def remainders(state: State, fact: Fact) -> bool:
    """From `e % a` and `e % b`, `e % lcm(a, b)`: the Chinese remainder theorem."""
    if (mine := remainder_parts(fact)) is None:
        return False
    spend(2 * len(state.stuck))
    for other in state.stuck:
        theirs = remainder_parts(other)
        if theirs is None or theirs[0] != mine[0]:
            continue
        if found := chinese_remainder(state, (fact.value, mine[1]), (other.value, theirs[1])):
            state.stuck.remove(other)
            state.require_zero(found[2], "agree", fact)
            state.learn(node(MOD, mine[0], found[1]), found[0], "remainders", [fact, other])
            return True
    return False


def unit(state: State, fact: Fact) -> bool:
    """From `(a*u + k) % m = v` with `k` known, `u % (m // gcd(a, m))`."""
    if (parts := remainder_parts(fact)) is None:
        return False
    (operand, modulus), used, box = parts, [fact], state.box
    unknown, known = unknown_part(state, operand, used)
    unknown = {atom: stride for atom, stride in unknown.items() if not divides(modulus, stride)}
    value = fact.value - known
    if not unknown:
        state.require_zero(floormod(box, value, modulus), "agree", fact)
        return True
    part = from_linear(unknown)
    factor = common_factor(unknown.values())
    shared = common_factor([factor, modulus])
    if not state.logical.proves(shared - 1):
        return False
    rest = cofactor(modulus, shared)
    inverse = modular_inverse(cofactor(factor, shared), rest)
    if inverse is None:
        factor, inverse = shared, 1
    if factor == 1 and part == operand:
        return False
    reduced = cofactor(part, factor)
    state.require_zero(floormod(box, value, shared), "stride", fact)
    value = floormod(box, floordiv(box, value, shared) * inverse, rest)
    state.learn(node(MOD, reduced, rest), value, "unit", used)
    return True
