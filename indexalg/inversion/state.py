"""The solver's state: what is known, what is still open, and the step that gave each fact."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.abstraction import outermost
from indexalg.algebra.simplify.division import floordiv, floormod, recombine
from indexalg.algebra.simplify.polynomials import divides, exact_quotient
from indexalg.algebra.simplify.rewriting import rewrite
from indexalg.budget import spend
from indexalg.errors import UndecidedError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import USES_SIZES, Atom, Expr, Form, linear
from indexalg.expr.operators import DIV, INDEX, MOD
from indexalg.iterators.digits import Digit, digit_of
from indexalg.limits import MAX_SOLVER_STEPS


class Fact:
    """`expr`, over the logical indices, equals `value`, over the transformed ones.

    `rule` gave it from the facts in `used`. Both sides number their indices from 0.
    """

    __slots__ = ("atom", "case", "digit", "expr", "rule", "used", "value")

    def __init__(self, expr: Expr, value: Expr, rule: str, used: Sequence[Fact] = ()) -> None:
        self.expr = expr
        self.value = value
        self.rule = rule
        self.used = used
        self.digit: Digit | None = None
        self.case: Sequence[Comparison] = ()  # where it holds, if it opens a case
        # The atom, if `expr` is one term whose stride is 1.
        self.atom = atom = None if isinstance(expr, int) else expr.atom
        if atom is not None and atom.uses & USES_SIZES and atom not in linear(expr)[0]:
            self.atom = None

    def in_case(self, case: Iterable[Comparison]) -> Fact:
        self.case = tuple(case)
        return self


class Requirement(NamedTuple):
    """A comparison over the transformed indices that every cell of the image meets.

    `reason` is "range" (an index or a remainder lies within its limits), "stride" (a value is a
    multiple of its stride), "agree" (two ways to compute a value agree), "table" (it has an
    entry), "where" (the index is stored), "case" or "empty".
    """

    comparison: Comparison
    reason: str
    fact: Fact | None = None


class State:
    """The two scopes are kept apart: `logical` holds on the domain, and `box` on every cell."""

    def __init__(self, logical: Scope, box: Scope, with_requirements: bool) -> None:
        self.with_requirements = with_requirements
        self.logical = logical
        self.box = box
        self.fresh: list[Fact] = []
        self.stuck: list[Fact] = []
        self.known: dict[Atom, Fact] = {}
        self.sums: list[Fact] = []
        self.digits: dict[Form, list[Fact]] = {}  # by source
        self.requirements: list[Requirement] = []
        # What follows from the first so many requirements, so that no later one need say it.
        self.implied: list[tuple[int, Comparison]] = []
        self.steps = 0
        # Values that follow from the facts above. The solver clears this when it changes those.
        self.computed: dict[Atom, tuple[Expr | None, list[Fact]]] = {}
        self._sums_by_terms: dict[Expr, Fact] = {}

    def learn(self, expr: Expr, value: Expr, rule: str, used: Sequence[Fact] = ()) -> None:
        spend(40 + 2 * len(self.stuck))
        self.steps += 1
        if self.steps > MAX_SOLVER_STEPS:
            raise UndecidedError(f"the solver reached its limit of {MAX_SOLVER_STEPS} steps")
        self.fresh.append(Fact(expr, value, rule, used))

    def require(self, comparison: Comparison, reason: str, fact: Fact | None) -> None:
        if self.with_requirements:
            self.requirements.append(Requirement(comparison, reason, fact))

    def require_zero(self, expr: Expr, reason: str, fact: Fact) -> None:
        if expr:
            self.require(Comparison(expr, "=="), reason, fact)

    def require_range(self, fact: Fact, start: Expr, stop: Expr) -> None:
        """The value of `fact` lies from `start` to before `stop`."""
        if not self.with_requirements:
            return
        value = fact.value
        own = None if isinstance(value, int) else value.atom
        if own is not None and self.box.limits.get(own) == (start, stop - 1):
            return
        lo, hi = self.box.interval(value)
        if not isinstance(start, int) or lo < start:
            self.requirements.append(Requirement(Comparison(value - start), "range", fact))
        if not isinstance(stop, int) or hi >= stop:
            self.requirements.append(Requirement(Comparison(stop - 1 - value), "range", fact))

    def record(self, fact: Fact) -> None:
        """Make a fact about one atom available to the rules that work on other facts."""
        atom = fact.atom
        assert atom is not None
        self.known[atom] = fact
        digit = digit_of(atom, self.logical)
        if digit.source.atom is not atom:
            fact.digit = digit
            self.digits.setdefault(digit.source, []).append(fact)
            if digit.extent is not None:
                self.require_range(fact, 0, digit.extent)

    def digit(self, atom: Atom) -> Digit | None:
        """`atom` as a digit of something else.

        The rules see a digit only in this way. Through its operand, `x % 8 % 8` would follow from
        `x % 8`, which follows from it.
        """
        if atom.op not in (DIV, MOD):
            return None
        digit = digit_of(atom, self.logical)
        return None if digit.source.atom is atom else digit

    def knows(self, expr: Expr) -> bool:
        return self.value_of(expr, []) is not None

    def known_within(self, exprs: Sequence[Expr]) -> list[Expr]:
        """The atoms inside `exprs` that have a value, the outermost first."""
        return outermost(exprs, lambda atom: atom.form not in exprs and self.knows(atom.form))

    def value_of(self, expr: Expr, used: list[Fact]) -> Expr | None:
        """`expr` over the transformed indices, if it is known; the facts needed go in `used`."""
        if not isinstance(expr, int) and expr.atom is not None and not expr.uses & USES_SIZES:
            return self.atom_value(expr.atom, used)
        strides, total = linear(expr)
        start = len(used)
        for atom, stride in strides.items():
            value = self.atom_value(atom, used)
            if value is None:
                del used[start:]
                return self._sum_value(expr, used) if len(strides) > 1 else None
            total = total + stride * value
        return total

    def _sum_value(self, expr: Expr, used: list[Fact]) -> Expr | None:
        while self.sums:  # filed only now, as most maps never look one up
            fact = self.sums.pop()
            self._sums_by_terms[fact.expr - linear(fact.expr)[1]] = fact
        terms = expr - linear(expr)[1]
        for sign in (1, -1):
            if (total := self._sums_by_terms.get(terms * sign)) is not None:
                used.append(total)
                return expr + sign * (total.value - total.expr)
        return None

    def atom_value(self, atom: Atom, used: list[Fact]) -> Expr | None:
        spend(5)
        fact = self.known.get(atom)
        if fact is not None:
            used.append(fact)
            return fact.value
        if atom.op == INDEX:
            return None
        if atom not in self.computed:
            needed: list[Fact] = []
            self.computed[atom] = self.computed_value(atom, needed), list(dict.fromkeys(needed))
        value, needed = self.computed[atom]
        used += needed
        return value

    def computed_value(self, atom: Atom, used: list[Fact]) -> Expr | None:
        """The value of `atom` from those of its operands, or of a wider digit."""
        if (digit := self.digit(atom)) is not None:
            whole = self.value_of(digit.source, used)
            if whole is None:
                return self._from_wider_digit(atom, digit, used)
            return self._part(recombine(self.box, whole), digit.place, digit.extent)
        start = len(used)
        operands = []
        for operand in atom.args or [factor.form for factor in atom.factors]:
            value = self.value_of(operand, used)
            if value is None:
                del used[start:]
                return None
            operands.append(value)
        if atom.factors:
            return math.prod(operands)
        if atom.op in (DIV, MOD) and not isinstance(operands[1], int):
            lo, hi = self.box.interval(operands[1])
            if lo <= 0 <= hi and operands[1].uses > USES_SIZES:
                del used[start:]
                return None  # on a cell that is padding, it would divide by zero
        return rewrite(self.box, atom.operator, *operands)

    def _from_wider_digit(self, atom: Atom, digit: Digit, used: list[Fact]) -> Expr | None:
        for fact in self.digits.get(digit.source, ()):
            spend(1)
            wide = fact.digit
            assert wide is not None
            if wide.extent is None or (
                digit.extent and divides(digit.place * digit.extent, wide.place * wide.extent)
            ):
                shift = exact_quotient(digit.place, wide.place)
                if shift is not None and fact.atom is not atom:
                    used.append(fact)
                    return self._part(fact.value, shift, digit.extent)
        return None

    def _part(self, value: Expr, lower: Expr, extent: Expr | None) -> Expr:
        value = floordiv(self.box, value, lower)
        return value if extent is None else floormod(self.box, value, extent)


def needed_for(results: Iterable[Fact]) -> list[Fact]:
    """`results` and all that they rest on: the given facts, then each after those that it used."""
    ordered: dict[Fact, None] = {}
    pending = [(fact, False) for fact in reversed(list(results))]
    while pending:  # not recursive, as a long chain of maps is deeper than Python's stack
        fact, is_ready = pending.pop()
        if is_ready:
            ordered[fact] = None
        elif fact not in ordered:
            pending += [(fact, True), *[(used, False) for used in reversed(fact.used)]]
    given = sorted(filter(is_given, ordered), key=output_number)
    return given + [fact for fact in ordered if not is_given(fact)]


def is_given(fact: Fact) -> bool:
    return fact.rule == "given"


def output_number(given: Fact) -> int:
    assert not isinstance(given.value, int)
    return next(iter(given.value.terms)).position


def rebuilt(
    results: Iterable[Fact], rebuild: Callable[[Fact, list[Fact]], Fact]
) -> dict[Fact, Fact]:
    """Each fact that `results` rest on, made anew from itself and the new facts that it used."""
    facts: dict[Fact, Fact] = {}
    for fact in needed_for(results):
        facts[fact] = rebuild(fact, [facts[each] for each in fact.used])
    return facts
