"""A few points of a scope, at which a false goal is seen to fail before any proof is sought."""

from __future__ import annotations

import math
from collections.abc import Sequence

from indexalg.algebra.knowledge import Knowledge
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import Atom, Expr
from indexalg.expr.operators import INDEX
from indexalg.limits import MAX_PROOF_SAMPLE_TRIES, MAX_PROOF_SAMPLES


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


class Samples:
    def __init__(self, knowledge: Knowledge) -> None:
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
