"""Comparisons of expressions, and conditions made of them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import substitute
from indexalg.expr.form import Atom, Expr, from_terms, linear
from indexalg.limits import MAX_TERMS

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


Clause: TypeAlias = tuple[Comparison, ...]  # holds if one of its comparisons does
Condition: TypeAlias = list[Clause]  # holds if all of its clauses do


def compare(left: Expr, relation: str, right: Expr) -> Comparison:
    if relation in ("<", "<="):
        return Comparison(right - left - int(relation == "<"))
    if relation == ">":
        return Comparison(left - right - 1)
    return Comparison(left - right, relation)


def tidied(condition: Iterable[Clause]) -> Condition:
    """Without what is plainly true or false, and with each equation as it prints."""
    clauses = []
    for clause in condition:
        if not any(isinstance(each.expr, int) and each.test(each.expr) for each in clause):
            unsettled = [
                compare(*each.sides()) for each in clause if not isinstance(each.expr, int)
            ]
            clauses.append(tuple(dict.fromkeys(unsettled)))
    return list(dict.fromkeys(clauses))


def any_of(conditions: Sequence[Condition]) -> Condition:
    if math.prod(map(len, conditions)) > MAX_TERMS:
        raise IndexAlgError(f"a condition has more than the limit of {MAX_TERMS} cases")
    return [sum(clauses, ()) for clauses in itertools.product(*conditions)]


def negation(condition: Condition) -> Condition:
    return any_of([[(each.negated(),) for each in clause] for clause in condition])


def exprs_of(condition: Iterable[Clause]) -> list[Expr]:
    return [comparison.expr for clause in condition for comparison in clause]


def holds(condition: Iterable[Clause], values: Iterable[Any]) -> Any:
    """Whether `condition` holds, given the values of `exprs_of(condition)`; arrays are taken."""
    remaining = iter(values)
    clauses = [[each.test(next(remaining)) for each in clause] for clause in condition]
    return functools.reduce(
        operator.and_, [functools.reduce(operator.or_, tests, False) for tests in clauses], True
    )


def comparisons_of(condition: Iterable[Clause]) -> list[Comparison]:
    """Those that hold outright, as they have no alternative."""
    return [clause[0] for clause in condition if len(clause) == 1]


def substituted(condition: Iterable[Clause], replacements: Mapping[Atom, Expr]) -> Condition:
    def replaced(each: Comparison) -> Comparison:
        return Comparison(substitute([each.expr], replacements)[0], each.relation)

    return [tuple(map(replaced, clause)) for clause in condition]
