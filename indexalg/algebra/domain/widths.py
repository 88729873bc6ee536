"""Prove that each value on the way to some expressions fits a machine's integers.

A size without a bound could be anything, but no memory holds more than `MOST_ELEMENTS`. `Headroom`
takes that as given, which is enough for a map that only splits and fuses. For any other value it
gives a *ceiling*, a polynomial in the sizes, which generated code can check before it starts. On
the shape `(n,)`, the ceiling of `5*i*i - k` is `5*n*n + max(max(k, -k), 1)`.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import Multiples, multiples_of
from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.polynomials import exact_quotient, monomial_factor
from indexalg.budget import affordable, attempt, spend
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    constant_of,
    factors_of,
    from_terms,
    lone_atom,
    monomial,
    sums_in,
    terms_of,
)
from indexalg.expr.intervals import INFINITY, is_finite
from indexalg.expr.operators import (
    BIT_LENGTH,
    BRANCHES,
    DIV,
    INDEX,
    ISQRT,
    MAX,
    MIN,
    MOD,
    POW2,
    SIZE,
)
from indexalg.expr.printing import ordered_terms
from indexalg.expr.tables import TableOperator, end_of
from indexalg.lazy import lazy
from indexalg.limits import MAX_WORK

MOST_ELEMENTS = 1 << 56
MOST_CEILING = 9 * 10**18 // 2  # a little under 2**62, as C computes a ceiling in floats
_KEPT_WORK = MAX_WORK // 8  # from proofs, so that the ceilings can still be found


class _Prover:
    """On `domain`, of which `scope` holds. Unlike `magnitude`, it sees that `i*n + j < m*n`."""

    def __init__(self, domain: Domain, scope: Scope) -> None:
        self._domain, self.scope = domain, scope

    @lazy
    def _multiples(self) -> Multiples | None:
        """With `n` written as `t*q`, if `t` divides it."""
        return multiples_of(self._domain, of_indices=False)

    @lazy
    def _known(self) -> Scope:
        return self._multiples.domain.scope() if self._multiples else self.scope

    def is_within(self, value: Expr, most: int) -> bool:
        (same,) = self._multiples.into([value]) if self._multiples else (value,)
        return shows(self._known, Comparison(most - same), Comparison(most + same))

    def sum_is_within(self, expr: Expr, most: int) -> bool:
        """Each partial sum and partial product of it, where its atoms' operands are."""
        values = itertools.filterfalse(_fits_if_operands_do, _extreme_values(self.scope, expr))
        return all(self.is_within(value, most) for value in values)


def is_proved_to_fit(domain: Domain, scope: Scope, exprs: Sequence[Expr], bits: int) -> bool:
    """On `domain`, of which `scope` holds."""
    if not scope.facts:
        return False
    prover, most = _Prover(domain, scope), (1 << bits - 1) - 1
    with contextlib.suppress(IndexAlgError), attempt(0.25, is_extra=True):
        values = [atom.form for atom in atoms_of(exprs) if not atom.factors]
        return all(prover.sum_is_within(each, most) for each in (*values, *sums_in(exprs)))
    return False


class Headroom(_Prover):
    """How near to 64 bits `exprs` come on `domain`, where `counts` are at most `MOST_ELEMENTS`.

    So is each size. An entry of a table may be anything that its dtype holds.
    """

    def __init__(self, domain: Domain, exprs: Sequence[Expr], counts: Sequence[Expr]) -> None:
        plain, self._ceiling = domain.scope(), Ceilings(domain).of
        limits = dict.fromkeys(counts, MOST_ELEMENTS)
        for atom in atoms_of([*exprs, *counts]):
            if atom.op == SIZE:
                limits[atom.form] = MOST_ELEMENTS
            elif not atom.op.is_known and end_of(atom.op) is None:
                limits[atom.form] = _largest_entry(atom)
        slacks = [most - sign * each for each, most in limits.items() for sign in (1, -1)]
        # A bound that the layout itself gives takes the place of ours, even if it is larger.
        given = [Comparison(each) for each in slacks if plain.interval(each)[0] == -INFINITY]
        limited = domain.with_where([*domain.where, *given])
        scope = limited.scope()
        super().__init__(*((domain, plain) if scope.is_impossible else (limited, scope)))

    def is_small(self, expr: Expr, times: int = 1) -> bool:
        """Whether it is proved to be at most so many `times` `MOST_ELEMENTS`."""
        bounds = expr, self._ceiling(expr)
        return any(_quickly(self.is_within, each, times * MOST_ELEMENTS) for each in bounds)

    def excess(self, sums: Sequence[Expr]) -> Expr:
        """Each of `sums` fits 64 bits if its operands do, unless this is over `MOST_CEILING`."""
        return larger_terms(*map(self._excess_of, sums))

    def _excess_of(self, expr: Expr) -> Expr:
        """The ceiling of those terms that are not proved to share the other half of 2**63."""
        if _quickly(self.sum_is_within, expr, 2**63 - 1):
            return 0
        terms = [monomial(factors, k) for k, factors in _terms(expr)]
        share = 2**62 // max(len(terms), 1)
        doubtful: Expr = 0
        for term in terms:
            is_proved = _quickly(self.is_within, self._ceiling(term), share) or (
                not _fits_if_operands_do(term) and _quickly(self.sum_is_within, term, share)
            )
            doubtful += 0 if is_proved else self._ceiling(term)
        return 0 if _quickly(self.is_within, doubtful, MOST_CEILING) else doubtful


class Ceilings:
    """Polynomials with positive coefficients, in sizes that are made at least 1."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._scope = domain, domain.scope()
        self._atoms: dict[Atom, Expr] = {}
        self._sums: dict[Expr, Expr] = {}

    def of(self, expr: Expr) -> Expr:
        """At least 1, and at least the magnitude of each partial sum and product of `expr`."""
        if expr not in self._sums:
            for atom in atoms_of([expr]):  # from the inside out, so that this is never deep
                if atom not in self._atoms and not atom.factors:
                    self._atoms[atom] = self._atom_ceiling(atom)
            self._sums[expr] = sum([self._term_ceiling(*term) for term in _terms(expr)]) or 1
        return self._sums[expr]

    def _term_ceiling(self, number: int, factors: tuple[Atom, ...]) -> Expr:
        """`d*(x // d)` is at most `x + d`."""
        for quotient in (factor for factor in factors if factor.op == DIV):
            dividend, divisor = quotient.args
            others = exact_quotient(monomial(factors, number), quotient.form * divisor)
            if others is not None:
                return self.of(others) * (self.of(dividend) + self.of(divisor))
        return math.prod([self._atoms[factor] for factor in factors], start=abs(number))

    def _atom_ceiling(self, atom: Atom) -> Expr:
        least, most = ends = self._scope.atom_interval(atom)
        if atom.op == SIZE and least >= 1:
            return atom.form
        if atom.op == SIZE:
            return apply(MAX, atom.form if least >= 0 else apply(MAX, atom.form, -atom.form), 1)
        if atom.op == INDEX:
            first, last = self._domain.starts[atom.position], self._domain.stops[atom.position]
            return self.of(last) + (self.of(first) if first else 0)
        if isinstance(atom.op, TableOperator) and not atom.op.is_known:
            return self.of(end_of(atom.op) or _largest_entry(atom))
        operands = list(map(self.of, atom.args))
        if atom.op == DIV:
            return _quotient_ceiling(operands[0], self._product_below(atom.args[1]))
        if is_finite(ends):
            return max(-least, most, 1)
        if atom.op == POW2:
            return self._power_ceiling(atom.args[0])
        if atom.op == ISQRT:
            return _root_ceiling(operands[0])
        if atom.op in (MIN, MAX, *BRANCHES):
            return larger_terms(*operands[-2:])
        return operands[1] if atom.op == MOD else sum(operands)

    def _product_below(self, divisor: Expr) -> Expr:
        """One of its terms; or else a product that divides it, as a divisor is not 0."""
        for k, factors in _terms(divisor):
            term = monomial(factors, k)
            if k > 0 and self._scope.is_positive(term) and self._scope.proves(divisor - term):
                return term
        return monomial_factor([divisor])

    def _power_ceiling(self, shift: Expr) -> Expr:
        """It stops at 2**63, which is too much already."""
        if (atom := lone_atom(shift)) is not None and atom.op == BIT_LENGTH:
            return 2 * self.of(atom.args[0])
        return apply(POW2, apply(MIN, self.of(self._scope.bound(shift, 1) or shift), 63))


def _quickly(proof: Callable[[Expr, int], bool], expr: Expr, most: int) -> bool:
    if affordable(_KEPT_WORK) < _KEPT_WORK:
        return False
    with contextlib.suppress(IndexAlgError), attempt(0.05):
        return proof(expr, most)
    return False


def _largest_entry(atom: Atom) -> int:
    assert isinstance(atom.op, TableOperator) and atom.op.table.declaration is not None
    return min(int(np.iinfo(atom.op.table.declaration.dtype).max), 2**63 - 1)


def _terms(polynomial: Expr) -> list[tuple[int, tuple[Atom, ...]]]:
    terms = [(k, factors_of(atom)) for atom, k in terms_of(polynomial).items()]
    return [*terms, (constant_of(polynomial), ())] if constant_of(polynomial) else terms


def larger_terms(*ceilings: Expr) -> Expr:
    """A ceiling that is at least each of these."""
    terms: Counter[Atom] = Counter()
    for ceiling in ceilings:
        terms |= Counter(terms_of(ceiling))
    return from_terms(dict(terms), max(map(constant_of, ceilings), default=0))


def _quotient_ceiling(ceiling: Expr, product: Expr) -> Expr:
    """Each term without the factors that it shares with `product`."""
    ((number, factors),) = _terms(product)
    quotient: Expr = 0
    for k, own in _terms(ceiling):
        left = Counter(own) - Counter(factors)
        quotient += monomial(list(left.elements()), -(-k // number))
    return quotient


def _root_ceiling(ceiling: Expr) -> Expr:
    """The root of each term, with its exponents rounded up."""
    root: Expr = 0
    for k, factors in _terms(ceiling):
        halves = [atom.form for atom, n in Counter(factors).items() for _ in range((n + 1) // 2)]
        root += math.prod(halves, start=math.isqrt(k) + 1)
    return root


def _fits_if_operands_do(value: Expr) -> bool:
    atom = lone_atom(value) or lone_atom(-value)
    return atom is not None and atom.op in (DIV, MOD, MIN, MAX, ISQRT, *BRANCHES)


def _extreme_values(scope: Scope, expr: Expr) -> Iterator[Expr]:
    """If these fit, so does each partial sum and partial product, in whatever order."""
    if isinstance(expr, int):
        yield expr
        return
    by_sign: dict[int, list[Expr]] = {1: [], -1: [], 0: []}
    for number, factors in ordered_terms(expr):
        for stride in factors:
            if lone_atom(stride) is None:
                yield from _extreme_values(scope, stride)
        # A factor of 0 would hide a large product of the others.
        positive = [factor for factor in factors if scope.is_positive(factor)]
        for some in _subsets([factor for factor in factors if factor not in positive]):
            yield math.prod([*positive, *some], start=number)
        term = math.prod(factors, start=number)
        by_sign[scope.sign(term)].append(term)
    for some in _subsets(by_sign[0]):
        yield from (sum([*by_sign[sign], *some]) for sign in (1, -1))


def _subsets(values: Sequence[Expr]) -> Iterator[tuple[Expr, ...]]:
    for count in range(len(values) + 1):
        for some in itertools.combinations(values, count):
            spend(50)
            yield some
