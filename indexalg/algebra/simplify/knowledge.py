"""What is known about indices and sizes, and the numeric bounds that follow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import TypeAlias

from indexalg.algebra.simplify.polynomials import (
    content,
    monomial_factor,
    multiple_within,
    scaled_down,
)
from indexalg.budget import spend
from indexalg.expr.bounds import Intervals
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import USES_SIZES, Atom, Expr, Form, linear, lone_atom, monomial
from indexalg.expr.intervals import EVERYTHING, INFINITY, NEGATIVE_INFINITY, Interval
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD, SIZE
from indexalg.expr.tables import end_of
from indexalg.limits import MAX_WINDOWS

Bounds: TypeAlias = "tuple[Expr | None, Expr | None]"  # both included; `None` for no bound


def within(limits: Mapping[Atom, Bounds]) -> list[Comparison]:
    """That each atom lies within its limits. An infinite one says nothing."""
    return [
        Comparison(atom.form - end if is_lower else end - atom.form)
        for atom, ends in limits.items()
        for is_lower, end in zip((True, False), ends)
        if isinstance(end, int | Form)
    ]


class Knowledge(Intervals):
    """The `limits` of the indices and sizes, and comparisons that are assumed to hold.

    Its memo tables live and die with it, so they are bounded by one analysis.
    """

    def __init__(self, limits: Mapping[Atom, Bounds]) -> None:
        super().__init__({})
        self.limits = limits
        self.assumed: list[Comparison] = []
        self.facts: list[Form] = []  # each is at least 0
        self.windows: list[tuple[Form, Expr]] = []  # a sum, and the least that it can be
        self.congruences: list[tuple[Form, Expr]] = []  # a sum, and what it is a multiple of
        self.is_impossible = False
        self.rewritten: dict[tuple[object, Expr, Expr], Expr | None] = {}
        self._narrowed: dict[Atom, Interval] = {}
        self._symbolic = USES_SIZES  # the `uses` mask of what has a size in its bounds

    def proves(self, expr: Expr) -> bool:
        """Whether `expr >= 0` is shown. `False` does not refute it."""
        return bool(self.interval(expr)[0] >= 0)

    def is_positive(self, expr: Expr) -> bool:
        """Whether `expr >= 1` is shown."""
        if isinstance(expr, int):
            return expr >= 1
        return self.interval(expr)[0] >= 1 or self.proves(expr - 1)

    def is_nonzero(self, expr: Expr) -> bool:
        """Whether one sign is shown."""
        return self.is_positive(expr) or self.proves(-1 - expr)

    def bounds(self, expr: Expr) -> Bounds:
        """The least and the most that `expr` can be."""
        lo, hi = self.interval(expr)
        return lo if isinstance(lo, int) else None, hi if isinstance(hi, int) else None

    def is_static(self, expr: Expr) -> bool:
        """Whether no size has a say in it, or in the limits of its indices."""
        return isinstance(expr, int) or not expr.uses & self._symbolic

    def interval(self, expr: Expr) -> Interval:
        lo, hi = self.term_by_term(expr)
        if self.windows and not isinstance(expr, int) and len(expr.terms) > 1:
            return self._in_windows(expr, lo, hi, 0)
        return lo, hi

    def _in_windows(self, expr: Form, lo: int, hi: int, first: int) -> Interval:
        for position, (part, least) in enumerate(self.windows[first:MAX_WINDOWS], first):
            spend(4 + len(expr.terms))
            multiple = multiple_within(expr, part)
            if not isinstance(multiple, int):
                continue
            rest = expr + multiple * (least - part)
            rest_lo, rest_hi = self.term_by_term(rest)
            if not isinstance(rest, int):
                rest_lo, rest_hi = self._in_windows(rest, rest_lo, rest_hi, position + 1)
            lo, hi = (max(lo, rest_lo), hi) if multiple > 0 else (lo, min(hi, rest_hi))
        return lo, hi

    def _from_operands(self, atom: Atom) -> Interval:
        spend(8)
        if atom.op in (DIV, MOD):
            lo, hi = self._of_division(atom)
        elif atom.op in (INDEX, SIZE):
            least, most = self.limits.get(atom, (None, None))
            lo = NEGATIVE_INFINITY if least is None else self.term_by_term(least)[0]
            hi = INFINITY if most is None else self.term_by_term(most)[1]
        elif not atom.op.is_known and (end := end_of(atom.op)) is not None:
            lo, hi = 0, self.term_by_term(end)[1]
        else:
            lo, hi = super()._from_operands(atom)
        if atom in self._narrowed:
            least, most = self._narrowed[atom]
            return max(lo, least), min(hi, most)
        return lo, hi

    def _of_division(self, atom: Atom) -> Interval:
        """Narrower than the operator's own interval, as it looks into the operands."""
        x, d = atom.args
        if atom.op == MOD and isinstance(d, int) and d > 0 and not isinstance(x, int):
            step = math.gcd(d, *x.terms.values())
            return x.const % step, d - step + x.const % step
        divisor = self.interval(d)
        lo, hi = atom.operator.interval(self.interval(x), divisor)
        if atom.op == DIV and lo == 0 and divisor[0] > 0 and not isinstance(d, int):
            least = 1 if (x, d) in self.congruences else d  # a positive multiple of `d` is >= `d`
            return int(self.interval(x - least)[0] >= 0), hi
        return lo, hi

    def assume(self, comparisons: list[Comparison]) -> None:
        """Add to what is known. Only for a scope that is still being built."""
        self.assumed += comparisons
        for expr, relation in comparisons:
            if isinstance(expr, int):
                self.is_impossible |= not Comparison(expr, relation).test(expr)
            elif relation != "!=":
                self._add_fact(expr)
            if relation == "==" and not isinstance(expr, int):
                self._add_fact(-expr)
                self._add_equation(expr)
        for expr, relation in comparisons:
            if relation == "!=" and not isinstance(expr, int):
                self._forget()
                lo, hi = self.interval(expr)
                if not lo or not hi:
                    self._add_fact((-expr if lo else expr) - 1)
        for _ in range(3):
            moved = [self._narrow_terms(fact) for fact in self.facts]
            if not any(moved):
                break
        self._forget()
        for atom, value in self.pinned().items():
            if atom.op == MOD:
                self._add_congruence(atom.args[0] - value, atom.args[1])
        self.is_impossible |= any(self.interval(fact)[1] < 0 for fact in self.facts)

    def pinned(self) -> dict[Atom, int]:
        """The atoms that the assumptions leave one value."""
        ends = {atom: self.atom_interval(atom) for atom in self._narrowed}
        return {atom: lo for atom, (lo, hi) in ends.items() if lo == hi}

    def _forget(self) -> None:
        self._intervals.clear()
        self.rewritten.clear()

    def _add_equation(self, zero: Form) -> None:
        """`n == 4*m + 1` makes `n - 1` a multiple of `4*m`."""
        if len(zero.terms) < 2:
            return
        for atom, sign in zero.terms.items():
            rest = zero - zero.const - sign * atom.form
            if abs(sign) == 1 and (period := monomial_factor([rest])) != 1:
                self._add_congruence(atom.form + zero.const * sign, period)

    def _add_congruence(self, multiple: Expr, period: Expr) -> None:
        if not isinstance(multiple, int) and (multiple, period) not in self.congruences:
            self.congruences.append((multiple, period))
            self._forget()

    def _add_fact(self, expr: Expr) -> None:
        if isinstance(expr, int):
            self.is_impossible |= expr < 0
            return
        fact = scaled_down(expr, content(expr))
        if fact in self.facts:
            return
        self.facts.append(fact)
        strides, base = linear(fact)
        base = base if strides else fact.const
        part = fact - base
        assert isinstance(part, Form)
        if len(part.terms) > 1 or not isinstance(base, int):
            self.windows.append((part, -base))
            self.windows.sort(key=lambda window: -len(window[0].terms))
        self._narrow_terms(fact)
        self._unfold(part, -base)

    def _unfold(self, part: Form, least: Expr) -> None:
        """Carry a bound on a digit, a product, a minimum or a maximum over to its operands."""
        if (atom := lone_atom(part)) is not None:
            if atom.op == DIV and self.interval(atom.args[1])[0] > 0:
                self._add_fact(atom.args[0] - least * atom.args[1])
            if atom.op == MOD and min(self.interval(arg)[0] for arg in atom.args) >= 0:
                self._add_fact(atom.args[0] - least)
            if atom.op == MIN:
                for arg in atom.args:
                    self._add_fact(arg - least)
        elif (atom := lone_atom(-part)) is not None:
            if atom.op == DIV and self.interval(atom.args[1])[0] > 0:
                self._add_fact((1 - least) * atom.args[1] - 1 - atom.args[0])
            if atom.factors and min(self.atom_interval(f)[0] for f in atom.factors) > 0:
                for rest in itertools.combinations(atom.factors, len(atom.factors) - 1):
                    self._add_fact(-least - monomial(rest))
            if atom.op == MAX:
                for arg in atom.args:
                    self._add_fact(-least - arg)

    def _narrow_terms(self, fact: Form) -> bool:
        """Bound each term of `fact` by what the others leave it; whether any bound moved."""
        spend(10 + 4 * len(fact.terms) ** 2)
        moved = False
        self._forget()
        for atom, coefficient in fact.terms.items():
            slack = self.term_by_term(fact - coefficient * atom.form)[1]
            if not isinstance(slack, int):
                continue
            lo, hi = self.atom_interval(atom)
            old_lo, old_hi = self._narrowed.get(atom, EVERYTHING)
            if coefficient > 0 and (least := -(slack // coefficient)) > lo:
                lo, self._narrowed[atom] = least, (least, old_hi)
            elif coefficient < 0 and (most := slack // -coefficient) < hi:
                hi, self._narrowed[atom] = most, (old_lo, most)
            else:
                continue
            moved = True
            self._forget()
            self.is_impossible |= lo > hi
        return moved
