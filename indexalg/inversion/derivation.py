"""Invert a map on a domain, or refute it, or say what is missing.

`derive` reads the digit map first. Where that stops, `_Routes` tries the harder ways in turn.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from indexalg.algebra.domain.deciding import is_proved
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.prove.guards import find_split, shows
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.smt import z3_hint
from indexalg.algebra.simplify.abstraction import is_irregular
from indexalg.algebra.simplify.rewriting import readable, simplify_all
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.branches import is_piecewise, sides_with_tests, with_branches_joined
from indexalg.expr.conditions import FALSE, Claim, Comparison, comparisons_of, disjunction
from indexalg.expr.form import Expr, atoms_of, divisions, has_indices, index, lone_atom
from indexalg.expr.operators import INDEX, Operator
from indexalg.expr.printing import expr_text, sizes_text
from indexalg.expr.tables import TableOperator, declared_in
from indexalg.inversion.by_digits import DigitReading
from indexalg.inversion.collisions import Access, Collision, decide_collision, find_collision
from indexalg.inversion.irregular import is_irregular_or_tabled, solve_irregular, solve_piecewise
from indexalg.inversion.padding import (
    are_plain_edges,
    essential,
    may_be_padded,
    padding_requirements,
    where_requirements,
)
from indexalg.inversion.solver import Solution, Solver, given
from indexalg.inversion.state import Fact, Requirement, rebuilt
from indexalg.inversion.tabulating import by_whole_table
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.shape_rule import ShapeRule
from indexalg.lazy import lazy
from indexalg.limits import MAX_TABULATED

_MAX_SHOWN = 6  # facts in a message
_MAX_FACT_LENGTH = 200
_FEW_CASES = 3  # more read worse than a table


@dataclass
class Derivation:
    """What the solver found: a `solution`, or a `collision`, or neither."""

    solution: Solution | None = None  # with only the requirements that the predicate needs
    collision: Collision | None = None
    # The rest is for a derivation that has no solution.
    known: Sequence[Fact] = ()  # the indices that are known
    stuck: Sequence[Fact] = ()  # the facts that no rule could use
    unknown: Sequence[int] = ()  # the indices that are not known
    is_injective: bool = False  # whether the map is proved injective all the same

    def refusal(self, names: Sequence[str], cell_names: Sequence[str]) -> IndexAlgError:
        if self.collision is not None:
            return not_injective(self.collision)

        def texts(facts: Sequence[Fact]) -> tuple[str, ...]:
            return tuple(
                f"{expr_text(f.expr, names)} = {expr_text(f.value, cell_names)}" for f in facts
            )

        unknown = tuple(names[position] for position in self.unknown)
        lines = [f"\n  known: {text}" for text in texts(self.known)[:_MAX_SHOWN]]
        lines += [f"\n  no rule solves: {text}" for text in texts(self.stuck)[:_MAX_SHOWN]]
        verdict = (
            "though the map is injective"
            if self.is_injective
            else "and no two indices that collide"
        )
        tables = ", ".join(declared_in([fact.expr for fact in self.stuck]))
        way_out = f"bind {tables} to get one" if tables else "from_func takes an inverse_index_map"
        return UndecidedError(
            f"no formula for {', '.join(unknown)} was found, {verdict}; "
            f"pack and unpack work without one, and {way_out}"
            + ("" if self.is_injective else z3_hint())
            + "".join(line[:_MAX_FACT_LENGTH] for line in lines),
            texts([*self.known, *self.stuck]),
            unknown,
        )


def not_injective(collision: Collision) -> NotInjectiveError:
    first, second, sizes, cell = collision
    has_tables = not all(isinstance(value, int) for value in sizes.values())
    way_out = "promise more of the tables" if has_tables else "rule such sizes out with assume="
    when = f" when {sizes_text(sizes)}; {way_out}" if sizes else ""
    return NotInjectiveError(
        f"the map is not injective: the indices {first} and {second} both land in the cell {cell}"
        f"{when}",
        (first, second),
        sizes,
    )


def inverse_of(solution: Solution) -> tuple[Expr, ...]:
    return readable([fact.value for fact in solution.indices])


def padding_of(requirements: Sequence[Requirement]) -> Claim:
    if not requirements:
        return FALSE
    return disjunction([requirement.comparison.negated() for requirement in requirements])


def derive(
    table: DigitMap, rule: ShapeRule, cells: Domain, gives_up_early: bool = False
) -> Derivation:
    """Invert a map, whose image lies in the box `cells`, on the domain of `rule`.

    A caller that has another way to its answer `gives_up_early`, before the long searches.
    """
    domain = rule.domain
    if domain.is_empty or (domain.where and is_proved(domain, FALSE)):
        return _derive_for_empty(table.outputs, domain, cells)
    if domain.sizes.condition:
        with attempt(1 / 2):
            if derivation := _by_multiples(table, rule, cells):
                return derivation
    return _derive(table, rule, cells, gives_up_early)


def _by_multiples(table: DigitMap, rule: ShapeRule, cells: Domain) -> Derivation | None:
    """With each size that is a multiple as a product, unless the map as written does as well."""
    if (multiples := multiples_of(rule.domain, of_indices=False)) is None:
        return None
    domain = multiples.domain
    ends = [
        simplify_all(domain.sizes.scope, multiples.into(each))
        for each in (cells.starts, cells.stops)
    ]
    plain = DigitMap(multiples.into(table.outputs), domain.sizes.scope)
    solution = _derive(plain, ShapeRule(domain), domain.with_box(*ends), True).solution
    if solution is None:
        return None
    ways = [Derivation(_translated(solution, multiples.back))]
    with attempt(1 / 4):
        ways.insert(0, _derive(table, rule, cells, True))
    return min([way for way in ways if way.solution], key=_length)


def _length(derivation: Derivation) -> tuple[int, int, int]:
    indices, requirements = derivation.solution or ((), ())
    exprs = [*(fact.value for fact in indices), *(each.comparison.expr for each in requirements)]
    return len(requirements), sum(map(divisions, exprs)), len(atoms_of(exprs))


def _translated(
    solution: Solution, translate: Callable[[Sequence[Expr]], Sequence[Expr]]
) -> Solution:
    indices, requirements = solution

    def rebuild(fact: Fact, used: list[Fact]) -> Fact:
        expr, value = translate([fact.expr, fact.value])
        return Fact(expr, value, fact.rule, used).in_case(map(comparison, fact.case))

    def comparison(written: Comparison) -> Comparison:
        return written._replace(expr=translate([written.expr])[0])

    facts = rebuilt([*indices, *(each.fact for each in requirements if each.fact)], rebuild)
    translated = [
        Requirement(comparison(written), reason, fact and facts[fact])
        for written, reason, fact in requirements
    ]
    return Solution(tuple([facts[fact] for fact in indices]), tuple(translated))


def _derive(table: DigitMap, rule: ShapeRule, cells: Domain, gives_up_early: bool) -> Derivation:
    domain, reading = rule.domain, DigitReading(table, rule, cells)
    if reading.left or domain.where or len(reading.indices) < len(domain.starts):
        return solve_the_rest(table.outputs, reading, domain, cells, gives_up_early)
    indices = tuple(map(reading.indices.__getitem__, range(len(reading.indices))))
    requirements = reading.requirements
    if requirements and not may_be_padded(domain, cells):
        requirements = []
    elif not are_plain_edges(requirements, cells):
        requirements = essential(requirements, reading.box, cells, by_proof=False)
    return Derivation(Solution(indices, tuple(requirements)))


def _derive_for_empty(outputs: Sequence[Expr], domain: Domain, cells: Domain) -> Derivation:
    """The domain is empty, so any formula is an inverse. That for an extent of 1 reads best."""
    stops = [
        stop + 1 if stop == start else stop for start, stop in zip(domain.starts, domain.stops)
    ]
    filled = domain.with_box(domain.starts, stops)
    outputs = defined_everywhere(outputs, filled.scope())  # that index may lie outside a table
    solver = Solver(given(outputs), filled, filled.scope(), Scope(domain.sizes.limits))
    if solver.solve():
        indices = solver.solution().indices
    else:
        indices = tuple(Fact(index(k), start, "constant") for k, start in enumerate(domain.starts))
    nowhere = () if cells.is_empty else (Requirement(Comparison(-1), "empty"),)
    return Derivation(Solution(indices, nowhere))


# Where the digit map stops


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
        derivation = routes.by_formula(gives_up_early)
        is_open = derivation.solution is None and derivation.collision is None
        return routes.by_claim(derivation) if is_open and not gives_up_early else derivation
    derivation = Derivation()
    with contextlib.suppress(IndexAlgError), attempt(2 / 3):  # the work may pass a limit
        derivation = routes.by_formula(gives_up_early)
    if derivation.solution is not None or derivation.collision is not None:
        return derivation
    if (solution := by_whole_table(outputs, domain, reading.box)) is not None:
        return routes.finished(solution)
    return replace(derivation, collision=find_collision(outputs, domain, thorough=True))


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
        failure = Derivation(known=known, stuck=list(state.stuck), unknown=solver.unknown())
        if collision := find_collision(self._outputs, domain, thorough=False):
            return replace(failure, collision=collision)
        if any(_is_distinct_lookup(fact.expr) for fact in state.stuck):
            return failure  # only its entries can undo it
        solution = None
        if domain.where or _has_irregular(state.stuck):
            with attempt(1 / 2):
                solution = self._by_irregular_rules(may_list=False)
        solution = solution or self._by_cases()
        solution = solution or (solver.solution() if solver.deduce() else None)
        may_search = solution is None and not gives_up_early
        if may_search and (collision := find_collision(self._outputs, domain, thorough=True)):
            return replace(failure, collision=collision)
        solution = solution or self._by_irregular_rules(may_list=True)
        return failure if solution is None else self.finished(solution)

    def by_claim(self, failure: Derivation) -> Derivation:
        """Without an inverse, whether the map is injective may still be decided."""
        with contextlib.suppress(UndecidedError), attempt(9 / 10):  # the rest words the refusal
            access = Access(self._outputs, self._domain)
            collision = decide_collision(access, access, range(len(self._domain.starts)))
            return replace(failure, collision=collision, is_injective=collision is None)
        return failure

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

    def _by_cases(self) -> Solution | None:
        facts = given(self._outputs)
        solution = solve_piecewise(facts, self._domain, self._logical, self._cells, find_split)
        if solution is None or all(len(fact.used) <= _FEW_CASES for fact in solution.indices):
            return solution
        return self._by_irregular_rules(may_list=True) or solution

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


def _is_distinct_lookup(expr: Expr) -> bool:
    atom = lone_atom(expr)
    declaration = atom.op.table.declaration if atom and isinstance(atom.op, TableOperator) else None
    return declaration is not None and declaration.distinct and not declaration.increasing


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
