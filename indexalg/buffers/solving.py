"""The ways to find a call's sizes, all worked out before the call.

A *rule* is a formula for a size. Beside the plan's own, there are rules for calls in which a stride
places no element or a denominator is 0. Any that applies is right.

A call may leave a size open, such as the pitch of a matrix of one row. Its *choice* is a short list
of formulas, from which it takes the first value that meets its conditions.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from indexalg.algebra.domain.size_solving import SizeFormula, plan_sizes
from indexalg.algebra.domain.sizes import Sizes, holds_at
from indexalg.algebra.simplify.polynomials import by_atom
from indexalg.budget import budgeted
from indexalg.buffers.call_plan import CallPlan, at_sizes, tiers_of
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, for_indices, for_sizes, substituted
from indexalg.expr.conditions import Claim, Comparison, comparisons_in, conjunction, exprs_of
from indexalg.expr.form import (
    Expr,
    atoms_of,
    constant_of,
    independent_groups,
    index,
    positions,
    size_atom,
    size_names,
    terms_of,
    uses,
)
from indexalg.expr.operators import DIV, MOD
from indexalg.limits import MAX_SOLVING_CASES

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

    def always_applies(self, plan: CallPlan) -> bool:
        may_be_unused = any(plan.measures[k].may_be_unused for k in self.sources)
        return not may_be_unused and not self.given and isinstance(self.formula.denominator, int)


@budgeted
def solving_rules(plan: CallPlan) -> list[SolvingRule]:
    """In the order in which to try them. The first for each size is the plan's own."""
    rules = [SolvingRule(step) for step in plan.steps]
    certain: list[str] = []
    for rule in rules:
        if not rule.always_applies(plan):
            break
        certain.append(rule.formula.name)
    for group in _groups(plan, certain):
        for case in _cases(plan, group, frozenset(certain)):
            _merge(rules, case)
    return rules


def _groups(plan: CallPlan, certain: Sequence[str]) -> list[set[int]]:
    """The measures that the other sizes tie together. Cases multiply only within a group."""
    tied = [plan.measures_with(name) for name in plan.sizes if name not in certain]
    groups = independent_groups([sum([1 << k for k in own]) for own in tied])
    return [{k for member in group for k in tied[member]} for group in groups]


def _cases(plan: CallPlan, group: set[int], certain: frozenset[str]) -> Iterator[list[SolvingRule]]:
    """The plan for `group`, and those for each way in which one of its formulas can fail."""
    cases: list[tuple[frozenset[int], Values]] = [
        (frozenset(range(len(plan.measures))) - group, ())
    ]
    seen = set(cases)
    followed: set[SolvingRule] = set()
    for left_out, given in cases:  # the list grows as cases are found
        bound = [at_sizes(tier, dict(given)) for tier in tiers_of(plan.measures, left_out)]
        if None in bound:  # a measure is undefined there, and so the call is refused
            continue
        tiers = tuple(filter(None, bound))
        rules = [SolvingRule(step, given) for step in plan_sizes(tiers, certain)]
        yield rules
        for rule in rules:
            # Joint failures multiply, so past the limit each rule is followed up only once.
            if rule in followed and len(cases) > MAX_SOLVING_CASES:
                continue
            followed.add(rule)
            roots, are_all = _roots(rule.formula.denominator)
            lost = [k for k in rule.sources if plan.measures[k].may_be_unused or not are_all]
            has_spare = len(set(plan.measures_with(rule.formula.name)) - left_out) > 1
            further = [(left_out | {k}, given) for k in lost if has_spare]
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
    return holds_at([each.claim for each in plan.guards if each.sizes == (name,)], {name: value})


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


class SizeChoice(NamedTuple):
    """`tries` are formulas in sizes and measured values, and the first is the array's own value."""

    name: str
    tries: tuple[Expr, ...]
    claims: tuple[Claim, ...]
    residuals: tuple[tuple[int, Expr], ...]  # each must be 0 where that measure is used
    origin: tuple[int, ...]  # the measure that a message says it comes from

    @property
    def reads(self) -> list[str]:
        residuals = [expr for _, expr in self.residuals]
        return [self.name, *size_names([*self.tries, *exprs_of(self.claims), *residuals])]


class _Bound(NamedTuple):
    value: Expr
    is_upper: bool


def _quotient(numerator: Expr, denominator: Expr) -> Expr:
    return numerator * denominator if denominator in (1, -1) else apply(DIV, numerator, denominator)


def _line(expr: Expr, name: str) -> tuple[Expr, Expr] | None:
    """`a` and `b` with `expr == a*name + b`, if it is linear in that size."""
    line = by_atom(expr, size_atom(name))
    return line if line[0] != 0 and name not in size_names(line) else None


def _bounds(name: str, comparisons: Sequence[Comparison]) -> Iterator[_Bound]:
    """The value at which each comparison starts to hold."""
    for each in comparisons:
        if (line := _line(each.expr, name)) is None:
            continue
        slope, rest = line
        if each.relation == "!=":
            yield _Bound(1 - _quotient(rest, slope), False)
        elif max([*terms_of(slope).values(), constant_of(slope)]) <= 0:  # sizes are seldom negative
            yield _Bound(_quotient(rest, -slope), each.relation == ">=")
        else:
            yield _Bound(-_quotient(rest, slope), False)


def _roundings(name: str, comparisons: Sequence[Comparison]) -> Iterator[tuple[Expr, Expr]]:
    """Each modulus and residue that the comparisons may ask of the size, and their joint period."""
    moduli: list[Expr] = []
    for each in comparisons:
        for atom in atoms_of([each.expr]):
            line = _line(atom.args[0], name) if atom.op == MOD else None
            if line is None or name in size_names(atom.args[1:]):
                continue
            moduli.append(atom.args[1])
            sign, rest = by_atom(each.expr, atom)
            wanted = -sign * rest + (1 if each.relation == "!=" else 0)
            is_plain = line[0] == 1 and sign in (1, -1) and name not in size_names([rest])
            yield atom.args[1], wanted - line[1] if is_plain else 0
    if len(moduli) > 1:
        symbolic: set[Expr] = {each for each in moduli if not isinstance(each, int)}
        constant = math.lcm(*[each for each in moduli if isinstance(each, int)])
        yield math.prod(symbolic, start=constant), 0


def _residuals(plan: CallPlan, name: str, k: int) -> Iterator[Expr]:
    """That the measure comes out right, and that an integer is left for each other size in it."""
    expr = plan.measures[k].expr
    yield expr - index(k)
    for other in size_names([expr]):
        line = None if other in plan.shaping_sizes else _line(expr, other)
        if line is not None and name in size_names(line[:1]):
            yield apply(MOD, index(k) - line[1], line[0])


def _choice(plan: CallPlan, name: str, numerator: Expr, denominator: Expr) -> SizeChoice:
    conditions = [each for each in (*plan.guards, *plan.requirements) if name in each.sizes]
    claims = tuple(dict.fromkeys([each.claim for each in conditions]))
    tries = [_quotient(numerator, denominator)]
    residuals: list[tuple[int, Expr]] = []
    for k in plan.measures_with(name):
        expr = plan.measures[k].expr
        line = _line(expr, name)
        # Any other measure would have determined the size, had it been used.
        if line is None or len(set(size_names([expr])) - plan.shaping_sizes) > 1:
            residuals += [(k, each) for each in _residuals(plan, name, k)]
            tries += [] if line is None else [_quotient(index(k) - line[1], line[0])]
    if claims or residuals:
        bounds = list(_bounds(name, comparisons_in(conjunction(claims))))
        roundings = list(_roundings(name, comparisons_in(conjunction(claims))))
        for start in [*(each.value for each in bounds if not each.is_upper), 1]:
            tries += [start, *(start + apply(MOD, to - start, step) for step, to in roundings)]
        uppers = [each.value for each in bounds if each.is_upper]
        tries += [end for end in uppers if not isinstance(end, int) or end < 1]  # else 1 meets it
    origin = tuple(plan.measures_with(name)[:1])
    return SizeChoice(name, tuple(dict.fromkeys(tries)), claims, tuple(residuals), origin)


def size_choices(plan: CallPlan) -> tuple[SizeChoice, ...]:
    """For each size that shapes no array. A size comes after those that bound it from below."""
    pending = {
        step.name: _choice(plan, *step)
        for step in plan.steps
        if step.name not in plan.shaping_sizes
        and any(plan.measures[k].field != "value" for k in positions(uses(step.numerator)))
    }

    def waits(choice: SizeChoice) -> bool:
        bounds = _bounds(choice.name, comparisons_in(conjunction(choice.claims)))
        needed = [choice.tries[0], *(each.value for each in bounds if not each.is_upper)]
        return any(name in pending for name in size_names(needed))

    ordered = []
    while pending:
        ordered.append(pending.pop(min(pending.values(), key=waits).name))
    return tuple(ordered)


def searched_sizes(
    choices: Sequence[SizeChoice],
    chosen: Set[str],
    sizes: Mapping[str, int],
    values: Sequence[int],
    are_used: Sequence[bool],
) -> list[int]:
    """A value for each of `choices`. Those that were `chosen` change, if only others suit."""
    claims = [claim for each in choices if each.name in chosen for claim in each.claims]
    for choice in choices:
        gaps = dict(reversed(choice.residuals))  # the first of each measure is all that it needs
        claims += [Comparison(gap, "==") for k, gap in gaps.items() if are_used[k]]
    free = [each.name for each in choices if each.name in chosen]
    fixed = for_sizes({name: value for name, value in sizes.items() if name not in free})
    with contextlib.suppress(IndexAlgError):  # a divisor is 0, which the guards go on to refuse
        claims = substituted(claims, {**fixed, **for_indices(values)})
        claims = [claim for claim in claims if size_names(exprs_of([claim]))]
        allowed = Sizes(dict.fromkeys(map(size_atom, free), (None, None)), claims)
        if not allowed.allows(sizes):
            sizes = {**sizes, **next(allowed.samples([]), {})}
    return [sizes[each.name] for each in choices]
