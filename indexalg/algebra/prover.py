"""Prove `p >= 0` by eliminating the atoms of `p` one by one.

With `p = a * v + b` and `a >= 0`, any bound `s * v >= m` reduces the goal to `a * m + s * b > -s`,
as `p` is an integer. Bounds come from the limits of `v`, from what its operator means, and from
the assumed facts. The search is cut short by sample points, where a false goal is seen to fail.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from indexalg.algebra.knowledge import Knowledge
from indexalg.algebra.polynomials import (
    by_atom,
    content,
    exact_quotient,
    monomial_factor,
    scaled_down,
)
from indexalg.budget import spend
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import USES_SIZES, Atom, Expr, Form, atoms_of, factors_of, node
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD, OR, XOR
from indexalg.limits import (
    MAX_PROOF_DEPTH,
    MAX_PROOF_SAMPLE_TRIES,
    MAX_PROOF_SAMPLES,
    MAX_PROOF_STEPS,
)

# `scale * sign * v >= bound`, by the facts at the given positions.
_Bound = tuple[Expr, Expr, frozenset[int]]
_NO_FACTS: frozenset[int] = frozenset()


class _Sample:
    """A point within the limits, chosen as its coordinates are asked for."""

    def __init__(self, knowledge: Knowledge, number: int) -> None:
        self._knowledge = knowledge
        self._number = number
        self._values: dict[Atom, int] = {}

    def value(self, expr: Expr) -> int:
        if isinstance(expr, int):
            return expr
        total, values = expr.const, self._values
        for atom, coefficient in expr.terms.items():
            total += coefficient * (values[atom] if atom in values else self._atom(atom))
        return total

    def _atom(self, atom: Atom) -> int:
        if atom not in self._values:
            if atom.factors:
                value = math.prod(map(self._atom, atom.factors))
            elif atom.args:
                value = atom.operator.on_integers(*map(self.value, atom.args))
            else:
                value = self._choose(atom)
            self._values[atom] = value
        return self._values[atom]

    def _choose(self, atom: Atom) -> int:
        lo, hi = self._knowledge.atom_interval(atom)
        least, most = self._knowledge.limits.get(atom, (None, None))
        noise = hash((atom.digest, self._number)) >> 8
        if atom.op == INDEX and least is not None and most is not None:
            lo, hi = max(lo, self.value(least)), min(hi, self.value(most))
            if lo > hi:
                raise IndexAlgError("at these sizes the index has no value")
            return int((lo, hi, lo + noise % (hi - lo + 1))[self._number % 3])
        step = noise % (1, 97, 5, 97)[self._number % 4]
        if isinstance(lo, int):
            return int(min(lo + step, hi))
        return hi - step if isinstance(hi, int) else step - 50


class Prover:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._settled: dict[Form, bool] = {}
        self._steps = 0
        self._samples: list[_Sample] = []
        for number in range(MAX_PROOF_SAMPLE_TRIES):
            sample = _Sample(knowledge, number)
            try:
                if all(each.test(sample.value(each.expr)) for each in knowledge.assumed):
                    self._samples.append(sample)
            except (ZeroDivisionError, IndexAlgError):
                continue
            if len(self._samples) == MAX_PROOF_SAMPLES:
                break

    def refutes(self, goal: Comparison, given: Sequence[Comparison] = ()) -> bool:
        """Whether a sample suggests that no proof exists. Never used as an answer."""
        try:
            return any(
                not goal.test(sample.value(goal.expr))
                and all(each.test(sample.value(each.expr)) for each in given)
                for sample in self._samples
            )
        except (ZeroDivisionError, IndexAlgError):
            return False

    def proves(self, goal: Form) -> bool:
        if goal not in self._settled:
            self._steps = 0
            self._settled[goal] = self._prove(goal, _NO_FACTS, 0)
        return self._settled[goal]

    def _prove(self, goal: Expr, used: frozenset[int], depth: int) -> bool:
        if isinstance(goal, int):
            return goal >= 0
        goal = scaled_down(goal, content(goal))
        lo, hi = self._knowledge.interval(goal)
        if lo >= 0 or self._settled.get(goal) or goal in self._knowledge.facts:
            return True
        self._steps += 1
        spend(60 + 25 * len(goal.terms))
        if (
            hi < 0
            or self._steps > MAX_PROOF_STEPS
            or depth > MAX_PROOF_DEPTH
            or self.refutes(Comparison(goal))
        ):
            return False
        allowance = self._knowledge.allowance
        if allowance is not None and not next(allowance, False):
            return False
        for goals, facts in self._reductions(goal, used, depth + 1):
            if all(self._prove(each, used | facts, depth + 1) for each in goals):
                self._settled[goal] = True
                return True
            if self._steps > MAX_PROOF_STEPS:
                break
        return False

    def _reductions(
        self, goal: Form, used: frozenset[int], depth: int
    ) -> Iterator[tuple[list[Expr], frozenset[int]]]:
        """Sets of goals, each of which implies `goal`."""
        if not goal.const and not isinstance(factor := monomial_factor([goal]), int):
            rest = exact_quotient(goal, factor)
            if rest is not None and not isinstance(rest, int):
                yield [factor, rest], _NO_FACTS
        pivot = self._pivot(goal)
        slope, rest = by_atom(goal, pivot)
        if not isinstance(slope, int) and any(pivot in factors_of(a) for a in slope.terms):
            least = self._knowledge.atom_interval(pivot)[0]
            if isinstance(least, int):
                yield list(_taylor(goal, pivot, least)), _NO_FACTS
        sign = next((s for s in (1, -1) if self._prove(slope * s, used, depth)), 0)
        if sign:
            for scale, bound, facts in self._bounds(pivot, sign, used):
                ratio = exact_quotient(slope, scale)
                if ratio is not None and not isinstance(slope, int):
                    yield [ratio * sign * bound + rest], facts
                yield [slope * sign * bound + rest * scale + scale - 1], facts
        elif None not in (ends := self._ends(pivot)):
            yield [slope * end + rest for end in ends if end is not None], _NO_FACTS
        if pivot.op in (MIN, MAX):
            yield [slope * arg + rest for arg in pivot.args], _NO_FACTS
        elif pivot.op == MOD:
            numerator, divisor = pivot.args
            yield [slope * (numerator - divisor * node(DIV, *pivot.args)) + rest], _NO_FACTS

    def _pivot(self, goal: Form) -> Atom:
        """Indices before sizes, and the outermost first; but a free factor loses nothing."""
        atoms = list(dict.fromkeys(f for atom in goal.terms for f in factors_of(atom)))
        if goal.uses == USES_SIZES and len(atoms) > 1 and any(atom.args for atom in atoms):
            tied = atoms_of([*self._knowledge.facts, *(arg for a in atoms for arg in a.args)])
            for factor in (factor for atom in goal.terms for factor in atom.factors):
                if not factor.args and factor not in tied:
                    return factor
        return max(atoms, key=lambda atom: (atom.uses > USES_SIZES, atom.depth))

    def _ends(self, atom: Atom) -> list[Expr | None]:
        limits = self._knowledge.limits.get(atom, (None, None))
        numbers = self._knowledge.atom_interval(atom)
        return [n if isinstance(n, int) else limit for n, limit in zip(numbers, limits)]

    def _bounds(self, atom: Atom, sign: int, used: frozenset[int]) -> Iterator[_Bound]:
        knowledge = self._knowledge
        for position, fact in enumerate(knowledge.facts):
            if position not in used and fact.uses & atom.uses:
                slope, rest = by_atom(fact, atom)
                if knowledge.interval(slope * sign)[0] > 0:
                    yield slope * sign, -rest, frozenset([position])
        end = 1 if sign < 0 else 0  # the upper or the lower
        limit = knowledge.limits.get(atom, (None, None))[end]
        if isinstance(limit, Form):
            yield 1, limit * sign, _NO_FACTS
        number = knowledge.atom_interval(atom)[end]
        if isinstance(number, int):
            yield 1, number * sign, _NO_FACTS
        for scale, bound in self._by_meaning(atom, sign):
            yield scale, bound, _NO_FACTS

    def _by_meaning(self, atom: Atom, sign: int) -> Iterator[tuple[Expr, Expr]]:
        if len(atom.args) != 2:
            return
        first, second = atom.args
        first_least, second_least = (self._knowledge.interval(arg)[0] for arg in atom.args)
        if atom.op == DIV and second_least > 0:
            known = residue(self._knowledge, first, second)
            if isinstance(known, int) and isinstance(second, int):
                yield second, (first - known % second) * sign
            elif known == 0 or sign < 0:
                yield second, first * sign
            else:
                yield second, first - second + 1
        elif atom.op == MOD and second_least > 0 and sign < 0:
            if not isinstance(second, int):
                yield 1, 1 - second
            if first_least >= 0:
                yield 1, -first
        elif atom.op == (MAX if sign > 0 else MIN):
            yield from ((1, arg * sign) for arg in atom.args)
        elif atom.op in (XOR, OR) and min(first_least, second_least) >= 0:
            if sign < 0:
                yield 1, -first - second
            elif atom.op == OR:
                yield from ((1, arg) for arg in atom.args)


def _taylor(poly: Expr, atom: Atom, at: int) -> tuple[Expr, Expr]:
    """`q` and `r` with `poly == q * (atom - at) + r`, where `r` is free of `atom`."""
    if isinstance(poly, int):
        return 0, poly
    slope, rest = by_atom(poly, atom)
    quotient, value = _taylor(slope, atom, at)
    return slope + at * quotient, value * at + rest


def residue(knowledge: Knowledge, expr: Expr, modulus: Expr) -> Expr:
    """`expr`, less what the assumed congruences show to be multiples of `modulus`."""
    for multiple, period in knowledge.congruences:
        for pivot, unit in multiple.terms.items():
            if isinstance(expr, int) or pivot.factors:
                continue
            slope = exact_quotient(by_atom(expr, pivot)[0], unit)
            if slope and exact_quotient(slope * period, modulus) is not None:
                smaller = expr - slope * multiple
                if isinstance(smaller, int) or len(smaller.terms) < len(expr.terms):
                    expr = smaller
    return expr
