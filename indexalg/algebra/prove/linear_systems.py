"""Linear equations and inequalities over the integers, with each atom as an unknown of its own.

Equations are solved exactly. Inequalities are eliminated by Fourier-Motzkin, and each is divided by
the common factor of its coefficients and rounded. That never loses a solution, so a contradiction
is a proof. It may keep a system that has no solution in integers, so a point is only a candidate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from indexalg.algebra.simplify.polynomials import content, scaled_down
from indexalg.expr.conditions import FALSE, Comparison
from indexalg.expr.form import Atom, Expr, Form, from_terms
from indexalg.limits import MAX_INEQUALITIES

_LONG_NUMBER = 1024  # bits; past that, arithmetic takes longer than the steps around it


class Candidate(NamedTuple):
    values: dict[Atom, int]  # an atom that is missing is 0
    gap: Comparison | None  # if they miss, a split that no integer falls between


class _ContradictionError(Exception):
    pass


def value_at(expr: Expr, values: Mapping[Atom, int]) -> int:
    if isinstance(expr, int):
        return expr
    return expr.const + sum([k * values.get(atom, 0) for atom, k in expr.terms.items()])


def solve_linear(
    comparisons: Iterable[Comparison], spend: Callable[[int], None]
) -> Candidate | None:
    """A candidate, or `None` if no integers meet `comparisons`, each a `>=` or an `==`."""
    system = _System(spend)
    try:
        for number, (expr, relation) in enumerate(comparisons):
            if relation == "==":
                system.equations.append(expr)
            else:
                system.add(expr, 1 << number)
        system.eliminate_all()
    except _ContradictionError:
        return None
    return system.candidate()


def projected(
    comparisons: Iterable[Comparison], kept: Container[Atom], spend: Callable[[int], None]
) -> list[Comparison]:
    """Inequalities on the atoms `kept` alone that follow from `comparisons`."""
    system = _System(spend)
    try:
        for number, comparison in enumerate(comparisons):
            for slack in comparison.slacks:
                system.add(slack, 1 << number)
        while (atom := system.cheapest(kept)) is not None:
            system.project(atom)
    except _ContradictionError:
        return [FALSE]
    return [Comparison(row.expr) for row in system.rows.values()]


class _Row(NamedTuple):
    expr: Form  # is at least 0
    sources: int  # a bit for each of the given inequalities that it adds up


class _System:
    def __init__(self, spend: Callable[[int], None]) -> None:
        self.rows: dict[frozenset[tuple[Atom, int]], _Row] = {}  # the tightest for each sum
        self.equations: list[Expr] = []
        self._spend = spend
        # Each unknown that is gone, with its value or with the inequalities that held it.
        self._gone: list[tuple[Atom, Expr | list[Form]]] = []
        self._meanings: dict[Atom, Expr] = {}  # of the unknowns that now stand for a sum
        self._projected = 0

    def add(self, expr: Expr, sources: int) -> None:
        if isinstance(expr, int):
            if expr < 0:
                raise _ContradictionError
            return
        self._spend((3 + len(expr.terms)) * (1 + expr.const.bit_length() // _LONG_NUMBER) ** 2)
        expr = scaled_down(expr, content(expr))
        key = frozenset(expr.terms.items())
        if key in self.rows and self.rows[key].expr.const <= expr.const:
            return
        self.rows[key] = _Row(expr, sources)
        opposite = self.rows.get(frozenset([(atom, -k) for atom, k in key]))
        if opposite is not None and (width := expr.const + opposite.expr.const) <= 0:
            if width < 0:
                raise _ContradictionError
            self.equations.append(expr)

    def eliminate_all(self) -> None:
        while self.equations or self.rows:
            if self.equations:
                self._solve(self.equations.pop())
            elif (atom := self.cheapest(())) is not None:
                self.project(atom)

    def _solve(self, zero: Expr) -> None:
        """Take an unknown out by an equation, or make its coefficients smaller, as Euclid does."""
        if isinstance(zero, int) or zero.const % content(zero):
            if zero:
                raise _ContradictionError
            return
        zero = scaled_down(zero, content(zero))
        atom, least = min(zero.terms.items(), key=lambda term: (abs(term[1]), -term[0].depth))
        if abs(least) == 1:
            self._replace(atom, atom.form - least * zero)
            return
        shift = from_terms(
            {a: k // least for a, k in zero.terms.items() if a is not atom and k // least}
        )
        self._meanings[atom] = self._meaning(atom.form + shift)
        self.equations.append(zero)
        self._replace(atom, atom.form - shift)

    def _meaning(self, expr: Expr) -> Expr:
        if isinstance(expr, int):
            return expr
        return sum([k * self._meanings.get(a, a.form) for a, k in expr.terms.items()], expr.const)

    def _replace(self, atom: Atom, value: Expr) -> None:
        change = value - atom.form

        def replaced(expr: Expr) -> Expr:
            return expr if isinstance(expr, int) else expr + expr.terms.get(atom, 0) * change

        self._gone.append((atom, value))
        self.equations = list(map(replaced, self.equations))
        for expr, sources in self._take_rows(atom):
            self.add(replaced(expr), sources)

    def _take_rows(self, atom: Atom) -> list[_Row]:
        self._spend(len(self.rows) // 4)
        keys = [key for key, row in self.rows.items() if atom in row.expr.terms]
        return list(map(self.rows.pop, keys))

    def cheapest(self, kept: Container[Atom]) -> Atom | None:
        """One that loses nothing, as all its lower or all its upper bounds have the factor 1."""
        lower: dict[Atom, list[int]] = {}  # the factors
        upper: dict[Atom, list[int]] = {}
        for row in self.rows.values():
            for atom, k in row.expr.terms.items():
                (lower if k > 0 else upper).setdefault(atom, []).append(k)
        self._spend(len(self.rows))

        def cost(atom: Atom) -> tuple[bool, int]:
            below, above = lower.get(atom, ()), upper.get(atom, ())
            is_lossy = sum(below) > len(below) and -sum(above) > len(above)
            return is_lossy, (len(below) - 1) * (len(above) - 1)

        return min([atom for atom in lower | upper if atom not in kept], key=cost, default=None)

    def project(self, atom: Atom) -> None:
        rows = self._take_rows(atom)
        self._gone.append((atom, [row.expr for row in rows]))
        self._projected += 1
        upper = [row for row in rows if row.expr.terms[atom] < 0]
        for low in [row for row in rows if row.expr.terms[atom] > 0]:
            self._spend(len(upper) // 4)  # a pair costs time even where it is passed over
            for high in upper:
                sources = low.sources | high.sources
                # Chernikov's rule: a sum of more rows than that follows from the others.
                if sources.bit_count() <= self._projected + 1 and len(self.rows) < MAX_INEQUALITIES:
                    a, b = low.expr.terms[atom], -high.expr.terms[atom]
                    shared = math.gcd(a, b)
                    self.add(low.expr * (b // shared) + high.expr * (a // shared), sources)

    def candidate(self) -> Candidate:
        """Give each unknown, the last to go first, the value nearest to 0 that is left to it."""
        values: dict[Atom, int] = {}
        gap = None
        for atom, held in reversed(self._gone):
            if not isinstance(held, list):
                values[atom] = value_at(held, values)
                continue
            bounds = [(expr.terms[atom], value_at(expr, values)) for expr in held]
            lower = [-(rest // k) for k, rest in bounds if k > 0]
            upper = [rest // -k for k, rest in bounds if k < 0]
            values[atom] = value = max([min([0, *upper]), *lower])
            if gap is None and value > min(upper, default=value):
                gap = Comparison(self._meaning(atom.form) - value)
        return Candidate(values, gap)
