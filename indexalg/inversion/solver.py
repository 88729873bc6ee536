"""Drive the rules until every index is known, the cheapest rules first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.predicates import normalized
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.form import Expr, atoms_of, has_indices, index
from indexalg.expr.operators import INDEX
from indexalg.inversion import rules
from indexalg.inversion.gf2 import solve_bits
from indexalg.inversion.state import Fact, Requirement, State
from indexalg.limits import MAX_DEDUCTIONS

_REMAINDER_RULES = (rules.lift, rules.remainders, rules.unit)
_DEDUCTIONS: tuple[Callable[[State, Fact], Iterator[Fact]], ...] = (
    rules.completed,
    rules.refined,
    rules.simplified,
    rules.windowed,
    rules.more_remainders,
    rules.rounded,
    rules.reduced,
    rules.combined,
    rules.flattened,
)


def _length(expr: Expr) -> int:
    return len(atoms_of([expr]))


class Solution(NamedTuple):
    """The fact that gives each index, and requirements that hold on exactly the image."""

    indices: tuple[Fact, ...]
    requirements: tuple[Requirement, ...]


def given(outputs: Sequence[Expr]) -> list[Fact]:
    """That each output is its transformed index."""
    return [Fact(output, index(k), "given") for k, output in enumerate(outputs)]


class Solver:
    def __init__(
        self,
        facts: Sequence[Fact],
        domain: Domain,
        logical: Scope,
        box: Scope,
        with_requirements: bool = True,
    ) -> None:
        self.state = State(logical, box, with_requirements)
        self.domain = domain
        self._indices: list[Fact | None] = [None] * len(domain.starts)
        self._checkpoint: tuple[list[Requirement], list[Fact]] | None = None
        self.state.fresh = list(facts)

    def unknown(self) -> list[int]:
        return [k for k, fact in enumerate(self._indices) if fact is None]

    def solve(self) -> bool:
        """Apply the rules that lose nothing; whether every index is then known."""
        state = self.state
        while True:
            self._settle()
            if not state.stuck or not (self._retry() or self._on_harder_facts()):
                break
        return all(self._indices) or (self._pin_constants() and self.solve())

    def deduce(self) -> bool:
        """Go on with the rules that only draw consequences; whether every index is then known."""
        state = self.state
        self._checkpoint = list(state.requirements), list(state.stuck)
        seen = {fact.expr for fact in state.stuck}
        wanted = atoms_of(list(seen))
        longest = 2 * max(map(_length, seen), default=0) + 4
        budget = MAX_DEDUCTIONS
        while budget > 0:
            before, settled = state.steps, sum(atom in state.known for atom in wanted)
            for fact in self._consequences():
                budget -= 1
                if (
                    fact.expr not in seen
                    and _length(fact.expr) <= longest
                    and self._is_unknown(fact)
                ):
                    seen.add(fact.expr)
                    budget -= len(state.stuck) // 4  # each is tried again with the new fact
                    state.learn(fact.expr, fact.value, fact.rule, fact.used)
                    if self.solve():
                        return True
                if budget <= 0 or sum(atom in state.known for atom in wanted) > settled:
                    break
            is_exhausted = state.steps == before
            solve_bits(state, partially=True)
            if is_exhausted and not any(map(self._is_unknown, state.fresh)):
                break
            if self.solve():
                return True
            budget -= 1
        return False

    def _is_unknown(self, fact: Fact) -> bool:
        return not self.state.knows(fact.expr)

    def _consequences(self) -> Iterator[Fact]:
        """One round of deductions, the oldest facts first."""
        state = self.state
        assert self._checkpoint is not None
        first = [fact for fact in state.stuck if fact in self._checkpoint[1]]
        later = [[fact] for fact in state.stuck if fact not in first]
        yield from list(rules.linear_system(state))
        for facts in (first, *later):
            for deduction in _DEDUCTIONS:
                for fact in facts:
                    if fact in state.stuck:
                        yield from list(deduction(state, fact))

    def _settle(self) -> None:
        """Record each fresh fact, and apply the rules that need nothing else to be known."""
        state, starts, stops = self.state, self.domain.starts, self.domain.stops
        for fact in state.fresh:  # which grows as the rules fire
            atom = fact.atom
            if atom is None:
                state.sums.append(fact)
                fired = rules.scale(state, fact) or rules.decode(state, fact)
            elif atom in state.known:
                state.require_zero(fact.value - state.known[atom].value, "agree", fact)
                continue
            elif atom.op == INDEX:
                state.known[atom] = self._indices[atom.position] = fact
                state.require_range(fact, starts[atom.position], stops[atom.position])
                continue
            else:
                state.record(fact)
                fired = rules.join(state, fact) if fact.digit else rules.or_as_sum(state, fact)
            if not fired:
                state.stuck.append(fact)
        state.fresh.clear()
        state.computed.clear()

    def _retry(self) -> bool:
        """Take up a stuck fact again, now that more may be known."""
        state = self.state
        for fact in list(state.stuck):
            if fact.atom is None:
                fired = rules.subtract(state, fact)
            elif (value := state.computed_value(fact.atom, [])) is not None:
                state.require_zero(fact.value - value, "agree", fact)
                fired = True
                if fact.digit is not None:
                    # It now rests on another fact, which must not be checked against it in turn.
                    state.digits[fact.digit.source].remove(fact)
                    state.computed.clear()
            else:
                fired = rules.undo_xor(state, fact)
            if fired:
                state.stuck.remove(fact)
                return True
        return False

    def _on_harder_facts(self) -> bool:
        if all(self._indices):
            return False
        for rule in _REMAINDER_RULES:
            for fact in self.state.stuck:
                if rule(self.state, fact):
                    self.state.stuck.remove(fact)
                    return True
        return solve_bits(self.state)

    def _pin_constants(self) -> bool:
        """Last, so that an index with one value still passes through where it can."""
        state = self.state
        for position in self.unknown():
            least, most = state.logical.bounds(index(position))
            if least is not None and most is not None and state.logical.proves(least - most):
                state.learn(index(position), least, "constant")
        if state.fresh:
            return True
        for atom, value in state.logical.pinned().items():
            if atom.args and has_indices(atom.form) and atom not in state.known:
                state.learn(atom.form, value, "constant")
        return bool(state.fresh)

    def solution(self) -> Solution:
        """Once every index is known. A fact that no rule replaced is checked on the inverse."""
        state = self.state
        indices = tuple(filter(None, self._indices))
        unchecked = state.stuck
        if self._checkpoint is not None:
            state.requirements, unchecked = self._checkpoint
            for fact, start, stop in zip(indices, self.domain.starts, self.domain.stops):
                state.require_range(fact, start, stop)
        if unchecked:
            values = for_indices(fact.value for fact in indices)
            for fact, again in zip(unchecked, substitute([f.expr for f in unchecked], values)):
                state.require_zero(simplify_one(state.box, fact.value - again), "agree", fact)
        requirements = list(enumerate(state.requirements))
        for count, comparison in state.implied:
            same = normalized(state.box, comparison)
            requirements = [
                (number, each)
                for number, each in requirements
                if number < count or normalized(state.box, each.comparison) != same
            ]
        return Solution(indices, tuple([each for _, each in requirements]))
