"""Rewrite rules for `//` and `%`, and those that put the digits of a number back together.

`floordiv` and `floormod` take simplified operands and give a simplified result. Each rule returns
`None` where it does not apply, and may take its divisor to be positive. None needs `x >= 0`.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence

from indexalg.algebra.simplify.knowledge import Knowledge
from indexalg.algebra.simplify.polynomials import (
    by_atom,
    cofactor,
    common_factor,
    divides,
    exact_quotient,
    least_residues,
    split_multiples,
)
from indexalg.budget import spend
from indexalg.expr import intervals
from indexalg.expr.arithmetic import apply
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    divisions,
    factors_of,
    from_terms,
    has_indices,
    linear,
    lone_atom,
    monomial,
    node,
    terms_of,
)
from indexalg.expr.operators import DIV, INDEX, MOD, SIZE, XOR, Operator
from indexalg.limits import MAX_RESIDUE_TERMS

Rule = Callable[[Knowledge, Form, Expr], "Expr | None"]


def floordiv(known: Knowledge, x: Expr, d: Expr) -> Expr:
    if type(x) is int and type(d) is int and d:
        return x // d
    return x if d == 1 else _divide(known, DIV, x, d)


def floormod(known: Knowledge, x: Expr, d: Expr) -> Expr:
    return 0 if d == 1 else _divide(known, MOD, x, d)


def _divide(known: Knowledge, op: Operator, x: Expr, d: Expr) -> Expr:
    if isinstance(d, int):
        if isinstance(x, int) or not d:
            return apply(op, x, d)
        if d > 0 and len(x.terms) == 1 and not known.congruences:
            ((atom, coefficient),) = x.terms.items()
            if coefficient == 1 and atom.op in (INDEX, SIZE):
                lo, hi = known.atom_interval(atom)
                if hi - lo >= d:  # a variable that spans a period leaves the rules only its offset
                    whole = x.const // d
                    return node(op, x - whole * d, d) + (whole if op == DIV else 0)
    key = op, x, d
    if key in known.rewritten:
        earlier = known.rewritten[key]
        return node(op, x, d) if earlier is None else earlier
    spend(30 + 12 * len(terms_of(x)))
    known.rewritten[key] = None  # so that rules which undo each other stop here
    result = known.rewritten[key] = _rewrite(known, op, x, d)
    return result


def _rewrite(known: Knowledge, op: Operator, x: Expr, d: Expr) -> Expr:
    if d < 0 if isinstance(d, int) else not known.proves(d):
        if known.proves(-d):
            return floordiv(known, -x, -d) if op == DIV else -floormod(known, -x, -d)
        if (quotient := exact_quotient(x, d)) is None:
            return node(op, x, d)
        return quotient if op == DIV else 0
    if (quotient := period_of(known, x, d)) is not None:
        return quotient if op == DIV else x - quotient * d
    if not isinstance(x, int):
        for rule in QUOTIENT_RULES if op == DIV else REMAINDER_RULES:
            if (result := rule(known, x, d)) is not None:
                return result
    return node(op, x, d)


def period_of(known: Knowledge, x: Expr, d: Expr) -> int | None:
    """One period: `x // d = q` and `x % d = x - q*d`, when `q*d <= x < (q + 1)*d`."""
    lo, hi = known.interval(x)
    if type(d) is int and d > 0 and type(lo) is int and type(hi) is int:
        return lo // d if lo // d == hi // d else None
    lo, hi = intervals.quotient((lo, hi), known.interval(d))
    if lo == hi:
        return int(lo)
    if not isinstance(d, int):
        for q in (0, -1):
            if lo <= q <= hi and known.proves((q + 1) * d - 1 - x) and known.proves(x - q * d):
                return q
    return None


def quotient_of_multiples(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(k*d + r) // d = k + r // d`."""
    high, low = split_multiples(x, d)
    return high + floordiv(known, low, d) if high else None


def remainder_of_multiples(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(k*d + r) % d = r % d`."""
    high, low = split_multiples(x, d)
    return floormod(known, low, d) if high else None


def residue(known: Knowledge, expr: Expr, modulus: Expr) -> Expr:
    """`expr`, less what the assumed congruences show to be multiples of `modulus`."""
    for multiple, period in known.congruences:
        for pivot, unit in multiple.terms.items():
            if isinstance(expr, int) or pivot.factors:
                continue
            slope = exact_quotient(by_atom(expr, pivot)[0], unit)
            if slope and exact_quotient(slope * period, modulus) is not None:
                smaller = expr - slope * multiple
                if isinstance(smaller, int) or len(smaller.terms) < len(expr.terms):
                    expr = smaller
    return expr


def quotient_of_assumed_multiple(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(m + r) // d = m // d + r // d`, when `m % d == 0` is assumed and `r // d` is constant."""
    if not known.congruences:
        return None
    rest = residue(known, x, d)
    if rest == x or not rest:
        return None
    low = floordiv(known, rest, d)
    whole = x - rest
    if not isinstance(low, int) or isinstance(whole, int) or whole.const:
        return None
    return low + floordiv(known, whole, d) if whole.terms.keys() <= x.terms.keys() else None


def remainder_of_assumed_multiple(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(m + r) % d = r % d`, when `m % d == 0` is assumed."""
    rest = residue(known, x, d) if known.congruences else x
    return None if rest is x else floormod(known, rest, d)


def _factors_of_divisor(known: Knowledge, x: Form, d: Expr) -> Iterable[Expr]:
    """Positive factors of `d` that some terms of `x` share, the largest first."""
    if isinstance(d, int):
        shared = set(map(math.gcd, x.terms.values(), itertools.repeat(d))) - {1}
        shared.update(list(itertools.starmap(math.gcd, itertools.combinations(shared, 2))))
        return sorted(shared - {1, d}, reverse=True)
    if d.atom is not None and not d.atom.factors:
        return ()  # it has no factor but itself
    strides = [monomial(factors_of(atom), k) for atom, k in x.terms.items()]
    strides += linear(x)[0].values()
    factors = dict.fromkeys(common_factor([stride, d]) for stride in strides)
    return (factor for factor in factors if factor not in (1, d) and known.is_positive(factor))


def _over_common_factor(known: Knowledge, x: Form, d: Expr) -> tuple[Expr, Expr, Expr] | None:
    """`g`, `u` and `r` with `x = g*u + r`, where `g` divides `d` and `0 <= r < g`.

    With `r = 0`, `g >= 0` is enough, as a factor of a divisor is not 0.
    """
    for factor in _factors_of_divisor(known, x, d):
        high, low = split_multiples(x, factor)
        carry = period_of(known, low, factor) if high else None
        if carry is not None:
            return factor, high + carry, low - carry * factor
    if isinstance(d, int) or (factor := common_factor([x, d])) == 1 or not known.proves(factor):
        return None
    return factor, cofactor(x, factor), 0


def quotient_by_common_factor(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(g*u + r) // (g*c) = u // c`, when `0 <= r < g`."""
    parts = _over_common_factor(known, x, d)
    return None if parts is None else floordiv(known, parts[1], cofactor(d, parts[0]))


def remainder_by_common_factor(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(g*u + r) % (g*c) = g*(u % c) + r`, when `0 <= r < g`."""
    if (parts := _over_common_factor(known, x, d)) is None:
        return None
    factor, high, low = parts
    return factor * floormod(known, high, cofactor(d, factor)) + low


def nested_division(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(u // c + y) // d = (u + c*y) // (c*d)`, when `c > 0`."""
    if not divisions(x):
        return None
    inner = [
        atom
        for atom, k in x.terms.items()
        if k == 1 and atom.op == DIV and (atom.uses > USES_SIZES or not has_indices(x))
    ]
    if not inner or (len(inner) > 1 and not has_indices(x)):
        return None
    atom = max(inner, key=lambda atom: (atom.depth, atom.digest))
    u, c = atom.args
    if has_indices(x) and any(
        a.divisions and a.uses & atom.uses & ~USES_SIZES for a in x.terms if a is not atom
    ):
        return None  # along a chain of maps, the constants would grow without end
    if by_atom(x, atom)[0] != 1 or not known.is_positive(c):
        return None
    return floordiv(known, u + c * (x - atom.form), c * d)


def digit_of_remainder(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`u % (d*k) // d = u // d % k`, when `k > 0`."""
    atom = lone_atom(x)
    if atom is None or atom.op != MOD:
        return None
    count = exact_quotient(atom.args[1], d)
    if count is None or not known.is_positive(count):
        return None
    return floormod(known, floordiv(known, atom.args[0], d), count)


def quotient_less_remainder(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(k*(u - u % d) + y) // d = k*(u // d) + y // d`, when no index or `//` is left of `y`."""
    for atom, stride in linear(x)[0].items():
        if atom.op == MOD and atom.args[1] == d:
            u = atom.args[0]
            y = x + stride * (u - atom.form)
            if not has_indices(y) and not divisions(rest := floordiv(known, y, d)):
                return rest - stride * floordiv(known, u, d)
    return None


def nested_remainder(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(k*(u % m) + y) % d = (k*u + y) % d`, when `d` divides `k*m`."""
    strides = linear(x)[0] or x.terms
    for atom, stride in strides.items():
        if atom.op == MOD and divides(d, stride * atom.args[1]):
            return floormod(known, least_residues(x + stride * (atom.args[0] - atom.form), d), d)
    return None


def quotient_of_residues(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(a*u + y) // d = k*u + ((a - k*d)*u + y) // d`, when that leaves one period."""
    if not isinstance(d, int) or len(x.terms) > MAX_RESIDUE_TERMS:
        return None
    choices = []
    for atom, k in x.terms.items():
        lo, hi = known.atom_interval(atom)
        if min(k % d, -k % d) * (hi - lo) >= d:
            return None
        choices.append([r for r in (k % d, k % d - d) if abs(r) * (hi - lo) < d])
    for residues in itertools.product(*choices):
        low = from_terms({atom: r for atom, r in zip(x.terms, residues) if r}, x.const)
        if (carry := period_of(known, low, d)) is not None:
            return cofactor(x - low, d) + carry
    return None


def remainder_of_residues(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(a*u + y) % d = ((a - k*d)*u + y) % d`, when that leaves one period."""
    quotient = quotient_of_residues(known, x, d)
    return None if quotient is None else x - d * quotient


def quotient_of_negative(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(-u) // d = -((u - 1) // d) - 1`."""
    if min(x.terms.values()) > 0:
        return None
    if any(k > 0 for k in (linear(x)[0] or x.terms).values() if isinstance(k, int)):
        return None
    if max(x.terms.values()) > 0 and not all(isinstance(k, int) for k in linear(x)[0].values()):
        return None
    return -1 - floordiv(known, -1 - x, d)


def remainder_of_flip(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(-1 - u) % d = d - 1 - u % d`."""
    if max(x.terms.values()) > 0 or not divides(d, x.const + 1):
        return None
    return d - 1 - floormod(known, x.const - x, d)


def quotient_rounded_up(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(n - 1) // t = (n + t - 1) // t - 1`: of two equal sizes, the one that people write."""
    if isinstance(d, int) or x.const >= 0 or has_indices(x) or has_indices(d):
        return None
    return node(DIV, x + d, d) - 1


def _xor_operands(x: Form, d: Expr) -> list[tuple[Expr, Expr]]:
    atom = lone_atom(x)
    if atom is None or atom.op != XOR or not isinstance(d, int) or d & (d - 1):
        return []
    return [(atom.args[0], atom.args[1]), (atom.args[1], atom.args[0])]


def quotient_of_xor(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(u ^ v) // d = u // d`, when `d` is a power of two and `0 <= v < d`."""
    for u, v in _xor_operands(x, d):
        if period_of(known, v, d) == 0:
            return floordiv(known, u, d)
    return None


def remainder_of_xor(known: Knowledge, x: Form, d: Expr) -> Expr | None:
    """`(u ^ v) % d = u % d`, when `d` is a power of two that divides `v`."""
    for u, v in _xor_operands(x, d):
        if divides(d, v):
            return floormod(known, u, d)
    return None


QUOTIENT_RULES: tuple[Rule, ...] = (
    quotient_of_assumed_multiple,
    quotient_of_multiples,
    quotient_less_remainder,
    quotient_by_common_factor,
    quotient_of_negative,
    nested_division,
    digit_of_remainder,
    quotient_of_residues,
    quotient_of_xor,
    quotient_rounded_up,
)
REMAINDER_RULES: tuple[Rule, ...] = (
    remainder_of_multiples,
    remainder_of_assumed_multiple,
    nested_remainder,
    remainder_by_common_factor,
    remainder_of_residues,
    remainder_of_flip,
    remainder_of_xor,
)


def recombine(known: Knowledge, expr: Expr) -> Expr:
    """`expr` with every quotient and remainder that make up one number replaced by it."""
    while not isinstance(expr, int) and len(expr.terms) > 1 and divisions(expr) > 1:
        strides = linear(expr)[0] or expr.terms
        dividing = [atom for atom in strides if atom.divisions]
        spend(10 + len(strides) + 2 * len(dividing) ** 2)
        if (joined := neighbouring_quotients(expr, dividing)) is not None:
            expr = joined
            continue
        for low in dividing:
            if low.op != MOD:
                continue
            place = strides[low] * low.args[1]
            higher = [a for a in dividing if a.uses & low.uses and divides(place, strides[a])]
            joined = whole_number(known, expr, low) if higher else None
            for high in higher:
                if joined is None and high.op == MOD and strides[high] == place:
                    joined = wider_digit(known, expr, low, high)
            if joined is not None:
                expr = joined
                break
        else:
            break
    return expr


def whole_number(known: Knowledge, expr: Form, low: Atom) -> Expr | None:
    """`c*(x // c) + x % c = x`."""
    stride = (linear(expr)[0] or expr.terms)[low]
    spend(25 + 3 * len(expr.terms))
    x, c = low.args
    joined = expr + stride * (x - c * floordiv(known, x, c) - low.form)
    return joined if divisions(joined) < divisions(expr) - 1 else None


def wider_digit(known: Knowledge, expr: Form, low: Atom, high: Atom) -> Expr | None:
    """`c*((x // c + y) % d) + x % c = (x + c*y) % (c*d)`, when `d > 0`."""
    stride = (linear(expr)[0] or expr.terms)[low]
    (x, c), (z, d) = low.args, high.args
    if high is low or not known.is_positive(d):
        return None
    spend(40 + 3 * len(expr.terms))
    wide = floormod(known, x + c * (z - floordiv(known, x, c)), c * d)
    joined = expr + stride * (wide - c * high.form - low.form)
    return joined if divisions(joined) < divisions(expr) else None


def neighbouring_quotients(expr: Form, dividing: Sequence[Atom]) -> Expr | None:
    """`x // d + (x + 1) // d + ... + (x + d - 1) // d = x`, when more than half are there."""
    alike: dict[tuple[Expr, int], list[Atom]] = {}
    for atom in dividing:
        x, d = atom.args if atom.op == DIV else (0, 0)
        if not isinstance(x, int) and isinstance(d, int) and d > 1:
            alike.setdefault((x - x.const, d), []).append(atom)
    for (x, d), atoms in alike.items():
        if d >= 2 * len(atoms):
            continue
        spend(20 * d)
        stride = statistics.mode([(linear(expr)[0] or expr.terms)[atom] for atom in atoms])
        joined = expr + stride * (x - sum([apply(DIV, x + k, d) for k in range(d)]))
        if divisions(joined) < divisions(expr):
            return joined
    return None
