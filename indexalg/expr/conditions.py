"""Comparisons of expressions, and conditions made of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from indexalg.expr.form import Atom, Expr, from_terms, linear

_TESTS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


def _weight(term: tuple[Atom, int]) -> tuple[int, int, int]:
    return len(term[0].factors), abs(term[1]), term[1]


class Comparison(NamedTuple):
    """`expr >= 0`, `expr == 0` or `expr != 0`."""

    expr: Expr
    relation: str = ">="

    def negated(self) -> Comparison:
        if self.relation == ">=":
            return Comparison(-1 - self.expr)
        return Comparison(self.expr, "!=" if self.relation == "==" else "==")

    def test(self, value: Any) -> Any:
        """Whether it holds where `expr` is `value`, an integer or an array."""
        return _TESTS[self.relation](value, 0)

    @property
    def slacks(self) -> tuple[Expr, ...]:
        """What is at least 0 where it holds: both signs for an equation, and nothing for `!=`."""
        if self.relation == ">=":
            return (self.expr,)
        return (self.expr, -self.expr) if self.relation == "==" else ()

    def as_inequalities(self) -> Claim:
        """The same, with no relation but `>=`."""
        if self.relation == "!=":
            return disjunction([Comparison(self.expr - 1), Comparison(-1 - self.expr)])
        return conjunction(map(Comparison, self.slacks))

    def sides(self) -> tuple[Expr, str, Expr]:
        """As a person writes it: the indices on the left, their largest stride positive."""
        if isinstance(self.expr, int):
            return self.expr, self.relation, 0
        strides, base = linear(self.expr)
        if not strides:
            base = from_terms({a: k for a, k in self.expr.terms.items() if k < 0}, self.expr.const)
            base = self.expr.const if base == self.expr else base
        left = self.expr - base
        assert not isinstance(left, int)
        if min(left.terms.values()) > 0:
            return left, self.relation, -base
        larger = from_terms({atom: k for atom, k in left.terms.items() if k > 0})
        if larger and base == 0:
            return larger, self.relation, larger - left
        if larger and base == -1 and self.relation == ">=":
            return larger - left, "<", larger
        if max(left.terms.items(), key=_weight)[1] > 0:
            return left, self.relation, -base
        return (-left, "<", base + 1) if self.relation == ">=" else (-left, self.relation, base)


class Junction(NamedTuple):
    """Claims joined by `and` or by `or`, read from the left. `not` is moved onto comparisons."""

    word: str
    parts: tuple[Claim, ...]

    def negated(self) -> Junction:
        word = "or" if self.word == "and" else "and"
        return Junction(word, tuple([part.negated() for part in self.parts]))


TRUE = Comparison(0)
FALSE = Comparison(-1)

Claim: TypeAlias = "Comparison | Junction"
Condition: TypeAlias = "list[Claim]"  # holds if all of its claims do


def compare(left: Expr, relation: str, right: Expr) -> Comparison:
    if relation in ("<", "<="):
        return Comparison(right - left - int(relation == "<"))
    if relation == ">":
        return Comparison(left - right - 1)
    return Comparison(left - right, relation)


def _joined(word: str, claims: Iterable[Claim]) -> Claim:
    settling = word == "or"  # the truth value of a part that settles the whole
    parts: dict[Claim, None] = {}
    for claim in claims:
        if isinstance(claim, Junction):
            parts.update(dict.fromkeys(claim.parts if claim.word == word else [claim]))
        elif not isinstance(claim.expr, int):
            parts[claim] = None
        elif claim.test(claim.expr) == settling:
            return TRUE if settling else FALSE
    if len(parts) > 1:
        return Junction(word, tuple(parts))
    return next(iter(parts), FALSE if settling else TRUE)


def conjunction(claims: Iterable[Claim]) -> Claim:
    return _joined("and", claims)


def disjunction(claims: Iterable[Claim]) -> Claim:
    return _joined("or", claims)


def equivalence(first: Claim, second: Claim) -> Claim:
    """That both hold, or neither."""
    ways = [first, second], [first.negated(), second.negated()]
    return disjunction(map(conjunction, ways))


def mapped(claim: Claim, function: Callable[[Comparison], Claim]) -> Claim:
    """`claim` with each comparison replaced."""
    if isinstance(claim, Comparison):
        return _joined("and", [function(claim)])
    return _joined(claim.word, (mapped(part, function) for part in claim.parts))


def is_true(claim: Claim, test: Callable[[Comparison], object]) -> bool:
    """By the `test` of each comparison, from the left and only as far as is needed."""
    if isinstance(claim, Comparison):
        return bool(test(claim))
    return (all if claim.word == "and" else any)(is_true(part, test) for part in claim.parts)


def parts_of(claim: Claim, word: str) -> tuple[Claim, ...]:
    """The claims that `word` joins to make `claim`."""
    return claim.parts if isinstance(claim, Junction) and claim.word == word else (claim,)


def comparisons_in(claim: Claim) -> list[Comparison]:
    if isinstance(claim, Comparison):
        return [claim]
    return [each for part in claim.parts for each in comparisons_in(part)]


def tidied(condition: Iterable[Claim]) -> Condition:
    """One claim for each part of an `and`, each as it prints. If it is plainly false, `[FALSE]`."""
    whole = mapped(conjunction(condition), lambda each: compare(*each.sides()))
    return [] if whole == TRUE else list(parts_of(whole, "and"))


def exprs_of(condition: Iterable[Claim]) -> list[Expr]:
    return [each.expr for claim in condition for each in comparisons_in(claim)]


def holds(condition: Iterable[Claim], values: Iterable[Any]) -> Any:
    """Whether `condition` holds, given the values of `exprs_of(condition)`; arrays are taken."""
    remaining = iter(values)

    def truth(claim: Claim) -> Any:
        if isinstance(claim, Comparison):
            return claim.test(next(remaining))
        join = operator.and_ if claim.word == "and" else operator.or_
        return functools.reduce(join, map(truth, claim.parts))

    return functools.reduce(operator.and_, map(truth, condition), True)


def comparisons_of(condition: Iterable[Claim]) -> list[Comparison]:
    """Those that hold outright, as they have no alternative."""
    return [claim for claim in condition if isinstance(claim, Comparison)]


def alternatives_of(condition: Iterable[Claim]) -> Claim:
    """What `comparisons_of` leaves out."""
    return conjunction([claim for claim in condition if isinstance(claim, Junction)])
