"""Rules that draw a consequence from stuck facts, and keep those facts.

They run only where the rules of `rules` are stuck, so an easy map never pays for them. Each yields
facts that are true on the domain; the solver learns those that are new.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from indexalg.algebra.division import floordiv, floormod
from indexalg.algebra.polynomials import (
    cofactor,
    common_factor,
    divides,
    exact_quotient,
    least_residues,
    modular_inverse,
    monomial_factor,
)
from indexalg.algebra.recombine import recombine
from indexalg.algebra.rewriting import flatten, simplify_one
from indexalg.expr.form import Atom, Expr, Form, from_linear, has_indices, linear, node
from indexalg.expr.operators import DIV, MOD
from indexalg.inversion.rules import chinese_remainder, remainder_parts, unknown_part
from indexalg.inversion.state import Fact, State
from indexalg.iterators.digits import refine
from indexalg.limits import MAX_MODULI, MAX_REDUCED_TERMS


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
    groups = [[stride] for stride in strides] + [
        list(p) for p in itertools.combinations(strides, 2)
    ]
    groups += [[a - b] for a, b in itertools.combinations(strides, 2) if a != b]
    groups += [[a + b] for a, b in itertools.combinations(strides, 2) if a != -b]
    found = dict.fromkeys(common_factor(g if within is None else [*g, within]) for g in groups)
    return [m for m in found if m != within and state.logical.proves(m - 1) and m != 1][:MAX_MODULI]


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
            elif within != 1 and has_indices(rest) and state.logical.proves(within - 1):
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


def remainders(state: State, fact: Fact) -> Iterator[Fact]:
    """From `e % a`, and `e % b` however it is written, `e % lcm(a, b)`."""
    if (parts := remainder_parts(fact)) is None:
        return
    others = [remainder_parts(other) for other in state.known.values()]
    for b in dict.fromkeys(other[1] for other in others if other is not None):
        used = [fact]
        second = None if divides(b, parts[1]) else _remainder_value(state, parts[0], b, used)
        if second is not None and (
            found := chinese_remainder(state, (fact.value, parts[1]), (second, b))
        ):
            yield Fact(node(MOD, parts[0], found[1]), found[0], "remainders", used)


def rounded(state: State, fact: Fact) -> Iterator[Fact]:
    """From `(a*u + k) // c = v` with `k` known and `a >= c`, `u = (c*v + c - 1 - k) // a`."""
    if fact.atom is None or fact.atom.op != DIV or has_indices(c := fact.atom.args[1]):
        return
    used = [fact]
    unknown, known = unknown_part(state, fact.atom.args[0], used)
    if not unknown or not state.logical.proves(c - 1):
        return
    a = common_factor(unknown.values())
    part = exact_quotient(from_linear(unknown), a)
    if isinstance(part, Form) and state.logical.proves(a - c):
        yield Fact(part, floordiv(state.box, c * fact.value + c - 1 - known, a), "round", used)
