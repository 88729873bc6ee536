"""The routes to an inverse where the digit map stops, in the order in which they are tried."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from indexalg.algebra.abstraction import is_irregular
from indexalg.algebra.cases import FindSplit, find_split
from indexalg.algebra.domain import Domain
from indexalg.algebra.scope import Scope
from indexalg.algebra.search import shows
from indexalg.algebra.totality import defined_everywhere
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.branches import is_piecewise, sides_with_tests, with_branches_joined
from indexalg.expr.conditions import comparisons_of
from indexalg.expr.form import Expr, has_indices, lone_atom
from indexalg.expr.operators import INDEX, Operator
from indexalg.inversion.by_digits import DigitReading
from indexalg.inversion.collisions import decide_collision, find_collision
from indexalg.inversion.irregular import is_irregular_or_tabled, solve_case, solve_irregular
from indexalg.inversion.outcome import Derivation
from indexalg.inversion.padding import may_be_padded, padding_requirements, where_requirements
from indexalg.inversion.piecewise import solve_piecewise
from indexalg.inversion.solver import Solution, Solver, given
from indexalg.inversion.state import Fact, Requirement
from indexalg.inversion.tabulating import by_whole_table
from indexalg.lazy import lazy
from indexalg.limits import MAX_TABULATED

_FEW_CASES = 3  # more read worse than a table


def solve_the_rest(
    outputs: Sequence[Expr],
    reading: DigitReading,
    domain: Domain,
    cells: Domain,
    gives_up_early: bool,
) -> Derivation:
    """A small static map is always decided: if nothing else does it, by listing it."""
    routes, points = _Routes(outputs, reading, domain, cells), domain.static(outputs)
    if points is None or points.size > MAX_TABULATED:
        found = routes.by_formula(gives_up_early)
        is_open = found.solution is None and found.collision is None
        return routes.by_claim(found) if is_open and not gives_up_early else found
    found = Derivation()
    with contextlib.suppress(IndexAlgError), attempt(2 / 3):  # the work may pass a limit
        found = routes.by_formula(gives_up_early)
    if found.solution is not None or found.collision is not None:
        return found
    if (solution := by_whole_table(outputs, domain, reading.box)) is not None:
        return routes.finished(solution)
    return replace(found, collision=find_collision(outputs, domain, thorough=True))


class _Routes:
    def __init__(
        self, outputs: Sequence[Expr], reading: DigitReading, domain: Domain, cells: Domain
    ) -> None:
        self._outputs = outputs
        self._reading = reading
        self._domain = domain
        self._cells = cells
        self._logical = domain.scope()
        self._is_padded = may_be_padded(domain, cells)

    def by_formula(self, gives_up_early: bool) -> Derivation:
        """The cheapest way first. A collision nearby is cheaper to find than any hard rule is."""
        solver = self._new_solver()
        if solver.solve():
            return self.finished(solver.solution())
        state, domain = solver.state, self._domain
        known = [fact for atom, fact in state.known.items() if atom.op == INDEX]
        failure = Derivation(found=known, stuck=list(state.stuck), unknown=solver.unknown())
        if collision := find_collision(self._outputs, domain, thorough=False):
            return replace(failure, collision=collision)
        solution = None
        if domain.where or _has_irregular(state.stuck):
            with attempt(1 / 2):
                solution = self._by_irregular_rules(may_list=False)
        solution = solution or self._by_cases(find_split)
        solution = solution or (solver.solution() if solver.deduce() else None)
        if solution is None and not gives_up_early:
            if collision := find_collision(self._outputs, domain, thorough=True):
                return replace(failure, collision=collision)
            solution = None if domain.sizes else self._by_cases(None)
        solution = solution or self._by_irregular_rules(may_list=True)
        return failure if solution is None else self.finished(solution)

    def by_claim(self, failure: Derivation) -> Derivation:
        """Without an inverse, whether the map is injective may still be decided."""
        try:
            collision = decide_collision(self._outputs, self._domain)
        except UndecidedError:
            return failure
        return replace(failure, collision=collision, is_injective=collision is None)

    @lazy
    def _facts(self) -> list[Fact]:
        left = [_pruned(fact, self._logical) for fact in self._reading.left]
        zeros = [expr for expr, relation in comparisons_of(self._domain.where) if relation == "=="]
        stored = [Fact(zero, 0, "stored") for zero in zeros if has_indices(zero)]
        return [*self._reading.indices.values(), *left, *stored]

    def _new_solver(self) -> Solver:
        solver = Solver(
            self._facts, self._domain, self._logical, self._reading.box, self._is_padded
        )
        solver.state.requirements += self._reading.requirements
        return solver

    def _by_irregular_rules(self, may_list: bool) -> Solution | None:
        solver = self._new_solver()
        solver.solve()
        state, steps = solver.state, solver.state.steps
        is_solved = solve_irregular(solver, may_list)
        if not is_solved and state.steps > steps and not _has_irregular(state.stuck):
            with attempt(1 / 2):  # what an undone table leaves is a matter of digits again
                is_solved = solver.deduce()
        return solver.solution() if is_solved else None

    def _by_cases(self, find: FindSplit | None) -> Solution | None:
        scopes = self._logical, self._reading.box
        found = solve_piecewise(
            given(self._outputs), self._domain, *scopes, self._cells, find, solve_case
        )
        if found is None or all(len(fact.used) <= _FEW_CASES for fact in found.indices):
            return found
        return self._by_irregular_rules(may_list=True) or found

    def finished(self, solution: Solution) -> Derivation:
        """With a value on every cell, and with only the requirements that matter."""
        box = self._reading.box
        joined = [with_branches_joined(fact.value) for fact in solution.indices]
        values = defined_everywhere(joined, box, self._logical)
        indices = [
            fact if value == fact.value else Fact(fact.expr, value, "guard", [fact])
            for fact, value in zip(solution.indices, values)
        ]
        requirements: tuple[Requirement, ...] = ()
        if self._is_padded:
            exact = [*solution.requirements, *where_requirements(values, self._domain, box)]
            requirements = padding_requirements(exact, self._domain, self._cells)
        return Derivation(Solution(tuple(indices), requirements))


def _has_irregular(facts: Sequence[Fact]) -> bool:
    return any(is_irregular_or_tabled(fact.expr) for fact in facts)


def _pruned(fact: Fact, logical: Scope) -> Fact:
    """Without each side that no index takes."""

    def build(op: Operator, *args: Expr) -> Expr:
        whole = apply(op, *args)
        if (atom := lone_atom(whole)) is None or not is_piecewise(atom):
            return whole
        taken = (side for test, side in sides_with_tests(atom) if shows(logical, test))
        return next(taken, whole)

    (plain,) = substitute([fact.expr], {}, build) if is_irregular(fact.expr) else [fact.expr]
    return fact if plain == fact.expr else Fact(plain, fact.value, "simplify", [fact])
