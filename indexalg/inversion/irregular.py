"""Go on where a fact is piecewise, multiplies its indices, or looks up a table.

Such a fact is taken as a map of its own, of the few parts that it depends on. If that map fills
the range between its bounds, as a permutation does, the padding need only state that range.

A piecewise map is inverted case by case, and a branch chooses between the cases by where their
images lie.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from indexalg.algebra.domain.deciding import is_proved
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.guards import (
    Case,
    FindSplit,
    find_piece,
    shows,
    simplest,
    split_into_cases,
)
from indexalg.algebra.prove.predicates import defined_everywhere, follows, normalized
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.abstraction import (
    Abstraction,
    by_outermost_parts,
    by_parts,
    is_irregular,
)
from indexalg.algebra.simplify.rewriting import readable, simplify_one
from indexalg.expr.arithmetic import branch, for_indices, substitute, substituted
from indexalg.expr.branches import as_comparison, merged
from indexalg.expr.conditions import (
    TRUE,
    Claim,
    Comparison,
    comparisons_of,
    conjunction,
    exprs_of,
    holds,
    parts_of,
)
from indexalg.expr.form import Expr, atoms_of, has_indices, index
from indexalg.expr.tables import is_lookup
from indexalg.inversion import radices, tabulating
from indexalg.inversion.padding import essential
from indexalg.inversion.solver import Solution, Solver, given
from indexalg.inversion.state import Fact, Requirement, State, is_given, output_number, rebuilt
from indexalg.iterators.digits import digit_choices
from indexalg.iterators.extremes import Bounder, maximize, sheared
from indexalg.limits import MAX_ENUMERATED, MAX_SOLVED_CASES

_RULES = (
    tabulating.invert_lookup,
    radices.join_by_known_divisor,
    radices.decode_by_known_radix,
    radices.decode_by_proof,
    radices.lift_from_known_bound,
    radices.by_square_root,
)


def is_irregular_or_tabled(expr: Expr) -> bool:
    return is_irregular(expr) or any(is_lookup(atom.op) for atom in atoms_of([expr]))


def solve_irregular(solver: Solver, may_list: bool = False, whole: Fact | None = None) -> bool:
    """Whether every index is then known. `whole` is a fact that already is a map of its own."""
    state, bounder = solver.state, Bounder(solver.domain)

    def replaces(fact: Fact) -> bool:
        is_step = fact is not whole and is_irregular(fact.expr)
        if is_step and _as_own_map(state, fact, bounder):
            return True
        return any(rule(state, fact) for rule in _RULES)

    while not solver.solve():
        for fact in list(state.stuck):
            if replaces(fact):
                state.stuck.remove(fact)
                break
            if radices.by_search(state, fact) or radices.by_row_start(state, fact):
                break
        else:
            if radices.by_condition(state):
                continue
            if not may_list or not tabulating.invert_by_listing(state):
                return False
    return True


def _solve_case(solver: Solver) -> bool:
    """One side of a branch. Its bounds may take a proof, where those of the whole did not."""
    state = solver.state
    while not solver.solve():
        replaced = (fact for fact in list(state.stuck) for rule in _RULES if rule(state, fact))
        if (fact := next(replaced, None)) is None:
            return False
        state.stuck.remove(fact)
    return True


def _as_own_map(state: State, fact: Fact, bounder: Bounder) -> bool:
    known = state.known_within([fact.expr])
    ways = [by_outermost_parts([fact.expr], known)]
    ways += [by_parts([fact.expr], [*known, *digits]) for digits in digit_choices([fact.expr])]
    return any(_by_own_map(state, fact, way, bounder) for way in dict.fromkeys(ways))


def _by_own_map(state: State, fact: Fact, way: Abstraction, bounder: Bounder) -> bool:
    """The own map takes the parts to the fact's value, and to those of them that are known."""
    (inner,), parts = way
    used = [fact]
    values = {k: state.value_of(part, used) for k, part in enumerate(parts)}
    known = {k: value for k, value in values.items() if value is not None}
    unknown = [k for k in values if k not in known]
    outputs = [inner, *map(index, known)]
    domain = bounder.box_of(parts) if unknown else None
    cells = None if domain is None else Bounder(domain).box_of(outputs)
    if domain is None or cells is None or (solution := _solution(outputs, domain, cells)) is None:
        return False

    outer = [fact, *(Fact(parts[k], value, "restate", used[1:]) for k, value in known.items())]
    for each, start, stop in zip(outer, cells.starts, cells.stops):
        state.require_range(each, start, stop)
    steps = _in_outer_terms(state.box, [solution.indices[k] for k in unknown], parts, outer)
    for k, step in zip(unknown, steps):
        state.learn(parts[k], step.value, step.rule, step.used)
    spare = cells.extents[0] - math.prod(domain.extents[k] for k in unknown)
    if follows(state.logical, Comparison(spare, "==")):
        for k, step in zip(unknown, steps):
            slacks = step.value - domain.starts[k], domain.stops[k] - 1 - step.value
            state.implied += [(len(state.requirements), Comparison(slack)) for slack in slacks]
        return True
    on_cells = [each.comparison for each in solution.requirements]
    for claim in substituted(on_cells, for_indices(each.value for each in outer)):
        state.require(as_comparison(claim), "case", fact)
    return True


def _solution(outputs: Sequence[Expr], domain: Domain, cells: Domain) -> Solution | None:
    facts, logical, box = given(outputs), domain.scope(), cells.scope()
    solver = Solver(facts, domain, logical, box)
    if solve_irregular(solver, whole=facts[0]):
        return solver.solution()
    return solve_piecewise(facts, domain, logical, cells, find_piece)


def _in_outer_terms(
    box: Scope, results: Sequence[Fact], parts: Sequence[Expr], outer: Sequence[Fact]
) -> list[Fact]:
    """`results` of the own map, and the steps to them, over the indices of the whole map."""
    to_parts, to_values = for_indices(parts), for_indices(each.value for each in outer)
    # Rewriting through the result of an earlier step would only undo the sharing of it.
    is_plain = not any(is_irregular(each.value) for each in outer)

    def rebuild(step: Fact, used: list[Fact]) -> Fact:
        if is_given(step) and not step.case:
            return outer[output_number(step)]
        (expr,), (value,) = substitute([step.expr], to_parts), substitute([step.value], to_values)
        if is_plain and not is_irregular(value):
            value = simplify_one(box, value)
        rule = step.rule
        if is_given(step):
            rule, used = "restate", [outer[output_number(step)]]
        case = comparisons_of(substituted(step.case, to_parts))
        return Fact(expr, value, rule, used).in_case(case)

    steps = rebuilt(results, rebuild)
    return [steps[result] for result in results]


# Case by case


def _solved_case(solver: Solver, first: int, cells: Domain) -> Solution:
    """The solution of one case, whose own conditions are those of its scope from `first` on."""
    case, box = solver.state.logical, solver.state.box
    indices, requirements = solver.solution()
    conditions = tuple(case.assumed[first:])
    on_cells = substitute([c.expr for c in conditions], for_indices(f.value for f in indices))
    requirements += tuple(
        Requirement(Comparison(simplify_one(box, expr), condition.relation), "case")
        for expr, condition in zip(on_cells, conditions)
    )
    return Solution(indices, tuple(essential(requirements, box, cells)))


def _separating(
    mine: list[Comparison], theirs: list[Comparison], box: Scope, cells: Domain
) -> Claim | None:
    """What holds wherever `mine` do, and nowhere that `theirs` do."""
    for assumed, others, negate in ((theirs, mine, False), (mine, theirs, True)):
        scope = box.assuming(assumed)
        for comparison in others:
            if follows(scope, normalized(scope, comparison.negated())):
                return comparison.negated() if negate else comparison
    both = mine + theirs
    exprs = exprs_of(both)
    part = cells.listable(exprs, MAX_ENUMERATED) if exprs else None
    if part is not None and not holds(both, part.values(defined_everywhere(exprs, box))).any():
        return conjunction(mine)
    return None


def _chosen(solutions: Sequence[Solution], selectors: Sequence[Claim], box: Scope) -> Solution:
    """On each cell, the first solution whose selector holds."""
    everywhere = set.intersection(*[{r.comparison for r in s.requirements} for s in solutions])
    requirements = [r for r in solutions[0].requirements if r.comparison in everywhere]
    tests: list[Claim] = []
    for solution, selector in zip(solutions, selectors):
        not_yet = conjunction([test.negated() for test in tests])
        tests.append(simplest(box, selector, not_yet) if selector != TRUE else TRUE)
        side = simplest(box, conjunction([not_yet, tests[-1]]))
        scope = box.assuming(comparisons_of(parts_of(side, "and")))
        for comparison, _, fact in solution.requirements:
            if comparison not in everywhere and not follows(scope, comparison):
                expr = branch(side, comparison.expr, int(comparison.relation == "!="))
                requirements.append(Requirement(comparison._replace(expr=expr), "case", fact))
    indices = []
    for facts in zip(*[solution.indices for solution in solutions]):
        *values, value = readable([fact.value for fact in facts])
        for test, then in reversed(list(zip(tests, values))):
            if isinstance(test, Comparison):
                value = merged(test, then, value)
            else:
                value = branch(test, then, value)
        indices.append(Fact(facts[0].expr, value, "cases", facts) if values else facts[0])
    return Solution(tuple(indices), tuple(requirements))


def _threshold(mine: Case, theirs: Case, values: Sequence[Expr]) -> Comparison | None:
    """That a value lies on the side of some bound that only the first case reaches."""
    for k, value in enumerate(values):
        for (low_scope, low), (high_scope, high) in ((mine, theirs), (theirs, mine)):
            most = low_scope.bound(low[k], 1)
            for bound in (high_scope.bound(high[k], -1), None if most is None else most + 1):
                if bound is None or not shows(low_scope, Comparison(bound - 1 - low[k])):
                    continue
                if shows(high_scope, Comparison(high[k] - bound)):
                    is_above = Comparison(value - bound)
                    return is_above if high_scope is mine[0] else is_above.negated()
    return None


def _threshold_by_maximum(
    mine: Case, theirs: Case, values: Sequence[Expr], domain: Domain
) -> Comparison | None:
    """`_threshold` for a polynomial, whose terms are not greatest together."""

    def part_for(scope: Scope) -> Domain:
        where = [each for each in scope.assumed if has_indices(each.expr)]
        return domain.with_where(where)

    for k, value in enumerate(values):
        if not is_irregular(mine[1][k]) and not is_irregular(theirs[1][k]):
            continue
        for (low_scope, low), (high_scope, high) in ((mine, theirs), (theirs, mine)):
            if (most := maximize(part_for(low_scope), low[k]).bound) is not None:
                above, gap = sheared(part_for(high_scope), high[k] - most - 1)
                if is_proved(above, Comparison(gap)):
                    is_above = Comparison(value - most - 1)
                    return is_above if high_scope is mine[0] else is_above.negated()
    return None


def solve_piecewise(
    facts: Sequence[Fact], domain: Domain, logical: Scope, cells: Domain, find: FindSplit
) -> Solution | None:
    """The inverse, if each case that `find` gives has one, and no two are seen to share a cell."""
    exprs, values = [fact.expr for fact in facts], [fact.value for fact in facts]
    cases = None if find(logical, exprs) is None else split_into_cases(logical, exprs, find)
    if not cases or len(cases) > MAX_SOLVED_CASES:
        return None
    box, solved = cells.scope(), []
    for case, plain in cases:
        where = case.assumed[len(logical.assumed) :]
        opening = [Fact(*each, "given").in_case(where) for each in zip(plain, values)]
        solver = Solver(opening, domain, case, box)
        if not _solve_case(solver) and not solver.deduce():
            return None
        solved.append(_solved_case(solver, len(logical.assumed), cells))
    images = [[r.comparison for r in solution.requirements] for solution in solved]
    selectors = []
    for mine in range(len(cases)):
        selector: list[Claim] = []
        for theirs in range(mine + 1, len(cases)):
            apart: Claim | None = _threshold(cases[mine], cases[theirs], values)
            apart = apart or _separating(images[mine], images[theirs], box, cells)
            apart = apart or _threshold_by_maximum(cases[mine], cases[theirs], values, domain)
            if apart is None:
                return None
            selector.append(apart)
        selectors.append(conjunction(selector))
    return _chosen(solved, selectors, box)
