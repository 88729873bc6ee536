"""A plan's formulas for its sizes, with those that stand in where a formula does not apply.

`validate` plans anew in a call where a stride places no element or a denominator is 0. C cannot, so
those plans are made ahead. Every rule follows from the measures, and any that applies is right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from indexalg.algebra.polynomials import by_atom
from indexalg.algebra.size_solving import SizeFormula, plan_sizes
from indexalg.algebra.sizes import holds_at
from indexalg.buffers.call_plan import CallPlan, tiers_of
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.form import Expr, positions, size_atom, size_names, uses

Values = tuple[tuple[str, int], ...]


class SolvingRule(NamedTuple):
    formula: SizeFormula
    given: Values = ()  # it holds only where these sizes have these values

    @property
    def sources(self) -> tuple[int, ...]:
        return positions(uses(self.formula.numerator))

    @property
    def operands(self) -> list[str]:
        return size_names(self.formula[1:])


def always_applies(plan: CallPlan, rule: SolvingRule) -> bool:
    may_be_unused = any(plan.measures[k].may_be_unused for k in rule.sources)
    return not may_be_unused and not rule.given and isinstance(rule.formula.denominator, int)


def solving_rules(plan: CallPlan) -> list[SolvingRule]:
    """In the order in which to try them. The first for each size is the plan's own."""
    rules = [SolvingRule(step) for step in plan.steps]
    certain: list[str] = []
    for rule in rules:
        if not always_applies(plan, rule):
            break
        certain.append(rule.formula.name)
    for group in _groups(plan, certain):
        for case in _cases(plan, group, frozenset(certain)):
            _merge(rules, case)
    return rules


def _groups(plan: CallPlan, certain: Sequence[str]) -> list[set[int]]:
    """The measures that the other sizes tie together. Cases multiply only within a group."""
    groups: list[set[int]] = []
    for name in plan.sizes:
        if name not in certain:
            own = set(plan.measures_with(name))
            joined = own.union(*[group for group in groups if group & own])
            groups = [*(group for group in groups if not group & own), joined]
    return groups


def _cases(plan: CallPlan, group: set[int], certain: frozenset[str]) -> Iterator[list[SolvingRule]]:
    """The plan for `group`, and those for each way in which one of its formulas can fail."""
    cases: list[tuple[frozenset[int], Values]] = [
        (frozenset(range(len(plan.measures))) - group, ())
    ]
    seen = set(cases)
    for left_out, given in cases:  # the list grows as cases are found
        try:
            sizes = for_sizes(dict(given))
            tiers = tuple([substitute(t, sizes) for t in tiers_of(plan.measures, left_out)])
        except UndecidedError:
            raise
        except IndexAlgError:  # a measure is undefined there, and so the call is refused
            continue
        rules = [SolvingRule(step, given) for step in plan_sizes(tiers, certain)]
        yield rules
        for rule in rules:
            roots, are_all = _roots(rule.formula.denominator)
            lost = [k for k in rule.sources if plan.measures[k].may_be_unused or not are_all]
            further = [(left_out | {k}, given) for k in lost]
            further += [
                (left_out, tuple(sorted([*given, root]))) for root in roots if _may_be(plan, *root)
            ]
            cases += [case for case in further if case not in seen]
            seen.update(further)


def _roots(denominator: Expr) -> tuple[list[tuple[str, int]], bool]:
    """Values of single sizes that make it 0, and whether nothing else does."""
    roots, rest = [], denominator
    for name in size_names([denominator]):
        while (line := by_atom(rest, size_atom(name)))[0] != 0 and line[1] == 0:
            roots.append((name, 0))
            rest = line[0]
    for name in size_names([rest]):
        slope, base = by_atom(rest, size_atom(name))
        if isinstance(slope, int) and isinstance(base, int):
            roots += [] if base % slope else [(name, -base // slope)]
            rest = 1
    return list(dict.fromkeys(roots)), isinstance(rest, int)


def _may_be(plan: CallPlan, name: str, value: int) -> bool:
    return holds_at([each.clause for each in plan.guards if each.sizes == (name,)], {name: value})


def _merge(rules: list[SolvingRule], case: Sequence[SolvingRule]) -> None:
    """Add each rule of `case` that does not yet stand after the rules for its operands."""
    places: dict[str, int] = {}
    for rule in case:
        name, needed = rule.formula.name, [*rule.operands, *dict(rule.given)]
        start = max([places[each] + 1 for each in needed if each in places], default=0)
        same = [
            k for k in range(start, len(rules)) if rules[k] in (rule, SolvingRule(rule.formula))
        ]
        if same:
            places[name] = same[0]
            continue
        place = max(start, *[k + 1 for k, each in enumerate(rules) if each.formula.name == name])
        rules.insert(place, rule)
        places = {each: k + (k >= place) for each, k in places.items()} | {name: place}
