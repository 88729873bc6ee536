"""Forms as polynomials in their atoms: exact division and common factors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from indexalg.budget import spend
from indexalg.expr.form import Atom, Expr, Form, factors_of, from_terms, linear, monomial


def content(expr: Form) -> int:
    """The greatest common divisor of the coefficients, the constant left out."""
    return math.gcd(*expr.terms.values())


def scaled_down(expr: Form, factor: int) -> Form:
    """`expr // factor`, where `factor` divides every coefficient."""
    if factor == 1:
        return expr
    return Form({atom: k // factor for atom, k in expr.terms.items()}, expr.const // factor)


def in_lowest_terms(slack: Expr) -> Expr:
    """What is at least 0 exactly where `slack` is, with no factor that its coefficients share."""
    return slack if isinstance(slack, int) else scaled_down(slack, content(slack))


def _rank(atom: Atom) -> tuple[int, list[int]]:
    factors = factors_of(atom)
    return len(factors), [factor.digest for factor in factors]


def _lead(expr: Form) -> Atom:
    return next(iter(expr.terms)) if len(expr.terms) == 1 else max(expr.terms, key=_rank)


def _other_factors(atom: Atom, divisor: Atom) -> list[Atom] | None:
    """The factors of `atom` that are left without those of `divisor`, if it has them all."""
    rest = list(factors_of(atom))
    for factor in factors_of(divisor):
        if factor not in rest:
            return None
        rest.remove(factor)
    return rest


def exact_quotient(expr: Expr, divisor: Expr) -> Expr | None:
    """The polynomial `q` with `q * divisor == expr`, if there is one."""
    if isinstance(divisor, int):
        if isinstance(expr, int):
            return None if not divisor or expr % divisor else expr // divisor
        if not divisor or math.gcd(expr.const, *expr.terms.values()) % divisor:
            return None
        return scaled_down(expr, divisor)
    if isinstance(expr, int):
        return None if expr else 0
    if expr == divisor:
        return 1
    lead, is_one_term = _lead(divisor), len(divisor.terms) == 1 and not divisor.const
    quotient: Expr = 0
    while not isinstance(expr, int):
        spend(4 * len(expr.terms))
        top = _lead(expr)
        rest = _other_factors(top, lead)
        if rest is None or expr.terms[top] % divisor.terms[lead]:
            return None
        step = monomial(rest, expr.terms[top] // divisor.terms[lead])
        if is_one_term:  # the step takes away just that term, and need not be multiplied back
            expr = from_terms({a: k for a, k in expr.terms.items() if a is not top}, expr.const)
        else:
            expr -= step * divisor
        quotient += step
    return None if expr else quotient


def cofactor(expr: Expr, factor: Expr) -> Expr:
    """`expr` over something that is known to divide it."""
    quotient = exact_quotient(expr, factor)
    assert quotient is not None
    return quotient


def divides(divisor: Expr, expr: Expr) -> bool:
    return exact_quotient(expr, divisor) is not None


def least_residues(expr: Expr, modulus: Expr) -> Expr:
    """A congruent expression, in which no coefficient is as large as a constant `modulus`."""
    if isinstance(expr, int) or not isinstance(modulus, int) or modulus < 1:
        return expr
    terms = {
        atom: k if abs(k) < modulus else min(k % modulus, k % modulus - modulus, key=abs)
        for atom, k in expr.terms.items()
        if k % modulus
    }
    return from_terms(terms, expr.const)


def modular_inverse(unit: Expr, modulus: Expr) -> Expr | None:
    """`x` such that `modulus` divides `unit * x - 1` at all sizes, if one is found."""
    if isinstance(unit, int) and isinstance(modulus, int):
        return pow(unit, -1, modulus) if math.gcd(unit, modulus) == 1 else None
    for sign in (1, -1):
        if divides(modulus, unit - sign):
            return sign
        multiple: Expr | None = 1
        if isinstance(unit, int) and isinstance(modulus, Form):
            multiple = modular_inverse(modulus.const, abs(unit))
        x = None if multiple is None else exact_quotient(multiple * modulus - sign, unit)
        if x is not None:
            return x * -sign
    return None


def split_multiples(expr: Form, divisor: Expr) -> tuple[Expr, Expr]:
    """`q` and `r` with `expr == q * divisor + r`, where `q` takes the terms that are multiples."""
    if isinstance(divisor, int):
        high, low = {}, {}
        for atom, k in expr.terms.items():
            if k % divisor:
                low[atom] = k
            else:
                high[atom] = k // divisor
        carry, const = divmod(expr.const, divisor)
        if not high and not carry:
            return 0, expr
        return from_terms(high, carry), from_terms(low, const)
    lead = _lead(divisor)
    quotient: Expr = 0
    rest: Expr = expr
    may_hold = [atom for atom in expr.terms if atom.sizes >= lead.sizes]
    for atom in sorted(may_hold, key=_rank, reverse=True):
        if isinstance(rest, int) or atom not in rest.terms:
            continue
        others = _other_factors(atom, lead)
        if others is None or rest.terms[atom] % divisor.terms[lead]:
            continue
        step = monomial(others, rest.terms[atom] // divisor.terms[lead])
        smaller = rest - step * divisor
        if isinstance(smaller, int) or smaller.terms.keys() < rest.terms.keys():
            quotient, rest = quotient + step, smaller
    return quotient, rest


def monomial_factor(exprs: Iterable[Expr]) -> Expr:
    """The greatest monomial that divides all of `exprs`."""
    number = 0
    shared: Sequence[Atom] | None = None
    for expr in exprs:
        const, terms = (expr, {}) if isinstance(expr, int) else (expr.const, expr.terms)
        number, shared = math.gcd(number, const, *terms.values()), () if const else shared
        for atom in terms:
            if shared is None:
                shared = factors_of(atom)
            elif shared:
                shared = _common_atoms(shared, factors_of(atom))
    return monomial(tuple(shared), number) if shared else number


def _common_atoms(first: Sequence[Atom], second: Sequence[Atom]) -> list[Atom]:
    """Each as often as both hold it."""
    return [atom for k, atom in enumerate(first) if first[:k].count(atom) < second.count(atom)]


def common_factor(exprs: Iterable[Expr]) -> Expr:
    """A large common divisor of `exprs`, which are not all 0: a monomial times one of them."""
    items = list(exprs)
    if Form not in map(type, items):
        return math.gcd(*items)  # type: ignore[arg-type]
    factor = monomial_factor(items)
    for item in items:
        if not isinstance(item, int) and (item.const or len(item.terms) > 1):
            core = cofactor(item, monomial_factor([item]))
            assert isinstance(core, Form)
            if all(divides(core, other) for other in items):
                return factor * (core if core.terms[_lead(core)] > 0 else -core)
    return factor


def by_atom(expr: Expr, atom: Atom) -> tuple[Expr, Expr]:
    """`a` and `b` with `expr == a * atom + b`, where no term of `b` has the factor `atom`."""
    if isinstance(expr, int):
        return 0, expr
    slope: Expr = 0
    others = {}
    for term, coefficient in expr.terms.items():
        if term is atom:
            slope += coefficient
        elif atom in term.factors:
            slope += monomial(_other_factors(term, atom) or [], coefficient)
        else:
            others[term] = coefficient
    return slope, from_terms(others, expr.const)


def multiple_within(expr: Form, part: Form) -> Expr | None:
    """`k` such that `k * part`, its base aside, is among the terms of `expr`."""
    wanted = linear(part)[0]
    strides = linear(expr)[0] if wanted else expr.terms
    multiple: Expr | None = None
    for atom, stride in (wanted or part.terms).items():
        if atom not in strides:
            return None
        multiple = exact_quotient(strides[atom], stride) if multiple is None else multiple
        if multiple is None or strides[atom] != multiple * stride:
            return None
    return multiple
