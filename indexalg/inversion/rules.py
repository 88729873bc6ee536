"""The solver's rules: those that replace a fact, and deductions, which add to it.

A *rule* returns whether it fired. What it learns and requires together say exactly what the fact
said, and are about smaller expressions. So the requirements that are left at the end are true on
exactly the image, and the padding predicate comes with the inverse.

A *deduction* yields facts that are true on the domain, and the solver learns those that are new.
Deductions run only where the rules are stuck, so an easy map never pays for them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from indexalg.algebra.simplify.bitwise import are_disjoint, bit_xor
from indexalg.algebra.simplify.division import floordiv, floormod, period_of, recombine
from indexalg.algebra.simplify.polynomials import (
    cofactor,
    common_factor,
    divides,
    exact_quotient,
    least_residues,
    modular_inverse,
    monomial_factor,
)
from indexalg.algebra.simplify.rewriting import flatten, simplify_one
from indexalg.budget import spend
from indexalg.expr.form import Atom, Expr, Form, from_linear, has_indices, linear, node
from indexalg.expr.operators import DIV, MOD, OR, XOR
from indexalg.inversion.state import Fact, State
from indexalg.iterators.digits import Digit, find_cut, refine
from indexalg.limits import MAX_MODULI, MAX_REDUCED_TERMS

# Rules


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
    if not sign or not logical.is_positive(factor * sign) or (factor == 1 and len(strides) > 1):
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
    if inverse is None or divides(a, b) or divides(b, a) or not state.logical.is_positive(shared):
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
        if joint := chinese_remainder(state, (fact.value, mine[1]), (other.value, theirs[1])):
            state.stuck.remove(other)
            state.require_zero(joint[2], "agree", fact)
            state.learn(node(MOD, mine[0], joint[1]), joint[0], "remainders", [fact, other])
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
    if not state.logical.is_positive(shared):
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


# Deductions


def simplified(state: State, fact: Fact) -> Iterator[Fact]:
    """The fact, with what the ranges of the indices make plain."""
    yield Fact(simplify_one(state.logical, fact.expr), fact.value, "simplify", [fact])


def refined(state: State, fact: Fact) -> Iterator[Fact]:
    """The fact, with overlapping digits cut apart: `x = c*(x // c) + x % c`."""
    yield Fact(refine(state.logical, [fact.expr])[0], fact.value, "refine", [fact])


def flattened(state: State, fact: Fact) -> Iterator[Fact]:
    """A sum, with `x % c = x - c*(x // c)`."""
    if fact.atom is None:
        yield Fact(flatten(state.logical, [fact.expr])[0], fact.value, "simplify", [fact])


def _moduli(state: State, expr: Expr, within: Expr | None) -> list[Expr]:
    """Moduli at which some terms of `expr` vanish; each divides `within`."""
    strides = list(linear(expr)[0].values())
    pairs = list(itertools.combinations(strides, 2))
    groups: list[Sequence[Expr]] = [*zip(strides), *pairs]
    groups += [[a - b] for a, b in pairs if a != b] + [[a + b] for a, b in pairs if a != -b]
    moduli = dict.fromkeys(common_factor(g if within is None else [*g, within]) for g in groups)
    return [m for m in moduli if m not in (1, within) and state.logical.is_positive(m)][:MAX_MODULI]


def reduced(state: State, fact: Fact) -> Iterator[Fact]:
    """From `u = v`, or from `u % (k*g) = v`, `u % g = v % g`."""
    operand, modulus = remainder_parts(fact) or (fact.expr, None)
    if 1 < len(linear(operand)[0]) <= MAX_REDUCED_TERMS:
        for divisor in _moduli(state, operand, modulus):
            value = floormod(state.box, fact.value, divisor)
            yield Fact(floormod(state.logical, operand, divisor), value, "reduce", [fact])


def _known_sums(state: State) -> list[tuple[dict[Atom, Expr], Expr, list[Fact]]]:
    """The unknown part of each stuck sum, with its value."""
    sums = []
    for fact in state.stuck:
        if fact.atom is None:
            used = [fact]
            unknown, known = unknown_part(state, fact.expr, used)
            sums.append((unknown, fact.value - known, used))
    return sums


def linear_system(state: State) -> Iterator[Fact]:
    """From several sums of the same unknowns, the rows that integer elimination leaves."""
    rows = [Fact(from_linear(u), value, "linear", used) for u, value, used in _known_sums(state)]
    if len(rows) < 2:
        return
    atoms = list(dict.fromkeys(atom for row in rows for atom in linear(row.expr)[0]))
    pivots: set[int] = set()
    passed = []  # on the way, a row may be one that decodes
    for atom in atoms:
        holding = [k for k, row in enumerate(rows) if atom in linear(row.expr)[0]]
        free = [k for k in holding if k not in pivots]
        if free:
            pivot = min(free, key=lambda k: linear(rows[k].expr)[0][atom] not in (1, -1))
            pivots.add(pivot)
            for k in holding:
                if k != pivot:
                    rows[k] = _eliminated(rows[k], rows[pivot], atom)
                    passed.append(rows[k])
    if passed:
        yield from (*rows, *passed)


def _eliminated(row: Fact, pivot: Fact, atom: Atom) -> Fact:
    mine, theirs = linear(row.expr)[0][atom], linear(pivot.expr)[0][atom]
    shared = common_factor([mine, theirs])
    a, b = cofactor(theirs, shared), cofactor(mine, shared)
    used = list(dict.fromkeys([*row.used, *pivot.used]))
    expr, value = a * row.expr - b * pivot.expr, a * row.value - b * pivot.value
    common = monomial_factor([expr, value])
    if isinstance(common, int) and common > 1:  # else the coefficients double in length each step
        expr, value = cofactor(expr, common), cofactor(value, common)
    return Fact(expr, value, "linear", used)


def combined(state: State, fact: Fact) -> Iterator[Fact]:
    """From `u = v` or `u % m = v`, and another such fact, the fact without a term of the other."""
    operand, modulus = remainder_parts(fact) or (fact.expr, None)
    strides = linear(operand)[0]
    if len(strides) > MAX_REDUCED_TERMS:
        return
    for other in list(state.stuck):
        part, period = remainder_parts(other) or (other.expr, None)
        if other is fact or (other.atom is not None and period is None):
            continue
        for atom, stride in linear(part)[0].items():
            multiple = _multiple(strides.get(atom, 0), stride, modulus)
            if multiple is None:
                continue
            rest, value = operand - multiple * part, fact.value - multiple * other.value
            within = modulus
            if period is not None:
                within = common_factor([multiple * period, modulus or 0])
            if within is None:
                yield Fact(rest, value, "linear", [fact, other])
            elif within != 1 and has_indices(rest) and state.logical.is_positive(within):
                value = floormod(state.box, value, within)
                yield Fact(
                    node(MOD, least_residues(rest, within), within), value, "linear", [fact, other]
                )


def _multiple(wanted: Expr, stride: Expr, modulus: Expr | None) -> Expr | None:
    """`k`, not 0, such that `k * stride` is `wanted`, or is congruent to it."""
    multiple = exact_quotient(wanted, stride)
    if multiple is None and modulus is not None:
        multiple = wanted * (modular_inverse(stride, modulus) or 0)
    return multiple or None


def _remainder_value(state: State, expr: Expr, modulus: Expr, used: list[Fact]) -> Expr | None:
    """`expr % modulus`, from what is known, or from a remainder of a number congruent to it."""
    logical = state.logical
    value = state.value_of(floormod(logical, expr, modulus), used)
    if value is not None:
        return value
    for fact in state.known.values():
        parts = remainder_parts(fact)
        if parts is not None and divides(modulus, parts[1]) and parts[0] != 0:
            for sign in (1, -1):
                gap = floormod(logical, simplify_one(logical, expr - sign * parts[0]), modulus)
                if (offset := state.value_of(gap, used)) is not None:
                    used.append(fact)
                    return floormod(state.box, sign * fact.value + offset, modulus)
    return None


def completed(state: State, fact: Fact) -> Iterator[Fact]:
    """From `e // c`, and `e % c` however it is written, `e`; likewise a wider digit."""
    digit = fact.digit
    if digit is None or digit.place == 1:
        return
    used = [fact]
    if (low := _remainder_value(state, digit.source, digit.place, used)) is not None:
        wide = digit.source if digit.upper is None else node(MOD, digit.source, digit.upper)
        yield Fact(wide, recombine(state.box, digit.place * fact.value + low), "join", used)


def windowed(state: State, fact: Fact) -> Iterator[Fact]:
    """From `e % m`, and `e // c` with `c <= m`, which leaves `e` at most `m` values, `e`."""
    if fact.digit is None or (parts := remainder_parts(fact)) is None:
        return
    for other in list(state.digits[fact.digit.source]):
        assert other.digit is not None
        c = exact_quotient(other.digit.place, fact.digit.place)
        if other.digit.extent is None and c is not None and state.logical.proves(parts[1] - c):
            least = c * other.value
            value = least + floormod(state.box, fact.value - least, parts[1])
            yield Fact(parts[0], value, "lift", [fact, other])


def more_remainders(state: State, fact: Fact) -> Iterator[Fact]:
    """From `e % a`, and `e % b` however it is written, `e % lcm(a, b)`."""
    if (parts := remainder_parts(fact)) is None:
        return
    others = [remainder_parts(other) for other in state.known.values()]
    for b in dict.fromkeys(other[1] for other in others if other is not None):
        used = [fact]
        second = None if divides(b, parts[1]) else _remainder_value(state, parts[0], b, used)
        if second is not None and (
            joint := chinese_remainder(state, (fact.value, parts[1]), (second, b))
        ):
            yield Fact(node(MOD, parts[0], joint[1]), joint[0], "remainders", used)


def rounded(state: State, fact: Fact) -> Iterator[Fact]:
    """From `(a*u + k) // c = v` with `k` known and `a >= c`, `u = (c*v + c - 1 - k) // a`."""
    if fact.atom is None or fact.atom.op != DIV or has_indices(c := fact.atom.args[1]):
        return
    used = [fact]
    unknown, known = unknown_part(state, fact.atom.args[0], used)
    if not unknown or not state.logical.is_positive(c):
        return
    a = common_factor(unknown.values())
    part = exact_quotient(from_linear(unknown), a)
    if isinstance(part, Form) and state.logical.proves(a - c):
        yield Fact(part, floordiv(state.box, c * fact.value + c - 1 - known, a), "round", used)
