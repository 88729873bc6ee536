"""Numeric bounds on expressions, from the interval of each operator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from indexalg.expr import intervals
from indexalg.expr.form import Atom, Expr, atoms_of, factors_of, index_atom, linear
from indexalg.expr.intervals import EVERYTHING, INFINITY, NEGATIVE_INFINITY, Interval

_RECURSED_DEPTH = 32  # a deeper atom is bounded from its leaves up, to spare the stack


class Intervals:
    """Bounds expressions, given the intervals of indices and sizes. Others may be anything."""

    def __init__(self, given: dict[Atom, Interval]) -> None:
        self._intervals = given  # and of each atom that has been bounded since

    @classmethod
    def of_indices(cls, ranges: Sequence[Interval]) -> Intervals:
        return Intervals({index_atom(position): ends for position, ends in enumerate(ranges)})

    def term_by_term(self, expr: Expr) -> Interval:
        if isinstance(expr, int):
            return expr, expr
        if expr.atom is not None:
            return self._intervals.get(expr.atom) or self.atom_interval(expr.atom)
        lo = hi = expr.const
        has_lo = has_hi = True  # arithmetic on an infinity is slow, so it is only noted
        for atom, coefficient in expr.terms.items():
            least, most = self._intervals.get(atom) or self.atom_interval(atom)
            if coefficient < 0:
                least, most = most, least
            if type(least) is int:
                lo += coefficient * least
            else:
                has_lo = False
            if type(most) is int:
                hi += coefficient * most
            else:
                has_hi = False
        return lo if has_lo else NEGATIVE_INFINITY, hi if has_hi else INFINITY

    def interval(self, expr: Expr) -> Interval:
        return self.term_by_term(expr)

    def atom_interval(self, atom: Atom) -> Interval:
        interval = self._intervals.get(atom)
        if interval is None:
            if atom.depth > _RECURSED_DEPTH:
                for inner in atoms_of([atom.form])[:-1]:
                    if inner not in self._intervals:
                        self._intervals[inner] = self._from_operands(inner)
            interval = self._intervals[atom] = self._from_operands(atom)
        return interval

    def _from_operands(self, atom: Atom) -> Interval:
        if atom.args:
            return atom.operator.interval(*map(self.interval, atom.args))
        if atom.factors:
            return functools.reduce(intervals.product, map(self.atom_interval, atom.factors))
        return EVERYTHING


class Magnitude(NamedTuple):
    largest: int  # absolute value, of all that has a bound
    is_bounded: bool  # whether all has

    def fits(self, bits: int) -> bool:
        """The most negative integer is left out, so that negating never overflows."""
        return self.largest < 1 << bits - 1

    def surely_fits(self, bits: int) -> bool:
        return self.is_bounded and self.fits(bits)


def magnitude(known: Intervals, exprs: Sequence[Expr]) -> Magnitude:
    """How large a value can get while `exprs` are computed, by numpy or by generated code.

    It bounds every constant, operand, partial sum and partial product, in whatever order.
    """
    atoms = atoms_of(exprs)
    sums = [*exprs, *(operand for atom in atoms for operand in atom.args)]
    bounds = [_absolute(known.atom_interval(atom)) for atom in atoms]
    for expr in sums:
        bounds += _within_sum(known, expr)
    finite = [bound for bound in bounds if isinstance(bound, int)]
    return Magnitude(max(finite, default=0), len(finite) == len(bounds))


def _absolute(interval: Interval) -> Any:
    return max(-interval[0], interval[1])


def _within_sum(known: Intervals, expr: Expr) -> list[Any]:
    """Bounds on what is computed on the way to `expr`, its atoms aside."""
    if isinstance(expr, int):
        return [abs(expr)]
    if expr.atom is not None and not expr.atom.factors:
        return [1]
    below, above = min(expr.const, 0), max(expr.const, 0)
    bounds: list[Any] = []
    for atom, coefficient in expr.terms.items():
        partial = abs(coefficient)
        for factor in factors_of(atom):
            partial *= max(_absolute(known.atom_interval(factor)), 1)
        bounds += abs(coefficient), partial
        least, most = known.atom_interval(atom)
        ends = least * coefficient, most * coefficient, 0
        below, above = below + min(ends), above + max(ends)
    for stride in linear(expr)[0].values():  # generated code adds up a stride before it multiplies
        if not isinstance(stride, int):
            bounds += _within_sum(known, stride)
    return [*bounds, -below, above]
