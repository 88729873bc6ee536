"""Write what is known to be a multiple as a product, and undo that in the result.

Under `M % 8 == 0`, putting `8*Q` for `M` lets every rule see the factor, with no rule of its own
for assumptions. The same goes for an index, for a symbolic modulus, and for any other remainder.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove.guards import plainer
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.knowledge import within
from indexalg.algebra.simplify.polynomials import by_atom, cofactor, exact_quotient, monomial_factor
from indexalg.algebra.simplify.rewriting import simplify_all, simplify_sizes
from indexalg.expr import intervals
from indexalg.expr.arithmetic import apply, substitute, substituted_claim
from indexalg.expr.conditions import Claim, Condition, comparisons_of, conjunction, tidied
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    divisions,
    has_indices,
    size_atom,
    size_names,
)
from indexalg.expr.operators import DIV, INDEX, SIZE, Operator
from indexalg.limits import MAX_MULTIPLES


class Multiple(NamedTuple):
    """`whole = modulus * quotient + rest`. The quotient of an index keeps that index's position."""

    whole: Atom
    modulus: Expr  # 0 where an equation gives `whole` outright
    quotient: Atom
    rest: Expr

    @property
    def replacement(self) -> dict[Atom, Expr]:
        return {self.whole: self.modulus * self.quotient.form + self.rest}

    def undone(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        def build(op: Operator, *args: Expr) -> Expr:
            return apply(op, *map(self._undone_in_sum, args))

        return tuple(map(self._undone_in_sum, substitute(exprs, {}, build)))

    def _undone_in_sum(self, expr: Expr) -> Expr:
        """With `M = 8*Q`, `16*Q` is `2*M`, `2*Q` is `M // 4`, and `3*Q` is `3*(M // 8)`."""
        if isinstance(expr, int) or not self.modulus:
            return expr
        slope, others = by_atom(expr, self.quotient)
        if not slope:
            return expr
        slope, product = self._undone_in_sum(slope), self.whole.form - self.rest
        if (count := exact_quotient(slope, self.modulus)) is not None:
            return count * product + others
        shared = monomial_factor([slope, self.modulus])
        divisor, count = cofactor(self.modulus, shared), cofactor(slope, shared)
        if isinstance(self.rest, int) and isinstance(divisor, int):
            return count * (apply(DIV, self.whole.form, divisor) - self.rest // divisor) + others
        return count * apply(DIV, product, divisor) + others


class Multiples(NamedTuple):
    """`domain` is the caller's, after `steps`. Its points and the caller's match one to one."""

    steps: tuple[Multiple, ...]
    domain: Domain

    def into(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        """`exprs` on the new domain."""
        for step in self.steps:
            exprs = substitute(exprs, step.replacement)
        return simplify_sizes(self.domain.sizes.scope, exprs)

    def claim(self, claim: Claim) -> Claim:
        for step in self.steps:
            claim = substituted_claim(claim, step.replacement)
        return claim

    def back(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        for step in reversed(self.steps):
            exprs = step.undone(exprs)
        return tuple(exprs)


def multiples_of(domain: Domain, of_indices: bool = True) -> Multiples | None:
    """`None` where the conditions make nothing a multiple."""
    steps: list[Multiple] = []
    # A table whose sizes were replaced would be another table.
    of_tables = size_names([expr for table in domain.sizes.tables.values() for expr in table.exprs])
    while len(steps) < MAX_MULTIPLES and _has_equation(domain):
        scope = domain.scope() if of_indices else domain.sizes.scope
        free = (each for each in _candidates(scope) if each.whole.name not in of_tables)
        step = None if scope.is_impossible else next(free, None)
        if step is None:
            break
        steps.append(step)
        domain = _after(step, domain)
    return Multiples(tuple(steps), domain) if steps else None


def _has_equation(domain: Domain) -> bool:
    claims = [*domain.sizes.condition, *domain.where]
    return any(each.relation == "==" or divisions(each.expr) for each in comparisons_of(claims))


def _free_terms(expr: Form) -> Iterator[tuple[Atom, int, Expr]]:
    """An index or a size that occurs once, its coefficient, and the rest, which holds no index."""
    for atom, coefficient in expr.terms.items():
        rest = expr - coefficient * atom.form
        if atom.op in (INDEX, SIZE) and not has_indices(rest) and atom not in atoms_of([rest]):
            yield atom, coefficient, rest


def _candidates(scope: Scope) -> Iterator[Multiple]:
    for zero, relation in scope.assumed:
        if relation == "==" and isinstance(zero, Form) and not has_indices(zero):
            for atom, sign, rest in _free_terms(zero):
                if abs(sign) == 1:
                    yield Multiple(atom, 0, atom, -sign * rest)
    for multiple, modulus in scope.congruences:
        for atom, coefficient, rest in _free_terms(multiple):
            period = modulus
            if isinstance(modulus, Form) and atom in atoms_of([modulus]):
                period = math.gcd(modulus.const, *modulus.terms.values())  # `M == M // 8 * 8`
            if isinstance(period, int) and isinstance(rest, int) and period:
                shared = math.gcd(coefficient, period)
                period = abs(period) // shared
                rest = -rest // shared * pow(coefficient // shared, -1, period) % period
            elif abs(coefficient) == 1:
                rest = -coefficient * rest
            else:
                continue
            if period != 1 and not has_indices(period) and scope.is_positive(period):
                quotient = atom if atom.op == INDEX else size_atom(f"quotient of {atom.name}")
                yield Multiple(atom, period, quotient, rest)


def _after(step: Multiple, domain: Domain) -> Domain:
    whole, modulus, _, rest = step
    sizes, starts, stops, k = domain.sizes, list(domain.starts), list(domain.stops), whole.position
    if whole.op == INDEX:
        for ends in (starts, stops):
            ends[k] = floordiv(sizes.scope, ends[k] - rest + modulus - 1, modulus)
    else:
        sizes = _sizes_after(step, sizes)
        for ends in (starts, stops):
            ends[:] = simplify_all(sizes.scope, substitute(ends, step.replacement))
    box = Domain(starts, stops, sizes).scope()
    return Domain(starts, stops, sizes, _still_open(domain.where, step, box))


def _sizes_after(step: Multiple, sizes: Sizes) -> Sizes:
    whole, modulus, quotient, rest = step
    limits = {atom: ends for atom, ends in sizes.limits.items() if atom is not whole}
    if modulus:
        product, interval = whole.form - rest, sizes.scope.interval
        least = intervals.quotient(interval(product + modulus - 1), interval(modulus))[0]
        if not isinstance(modulus, int) and sizes.scope.is_positive(product):
            least = max(least, 1)
        limits[quotient] = (least if isinstance(least, int) else None), None
    own = within({whole: sizes.limits[whole]})
    return Sizes(limits, _still_open([*own, *sizes.condition], step, Scope(limits)))


def _still_open(condition: Sequence[Claim], step: Multiple, scope: Scope) -> Condition:
    """`condition` after the step, without what now goes without saying."""
    claim = plainer(scope, substituted_claim(conjunction(condition), step.replacement))
    return tidied([claim])
