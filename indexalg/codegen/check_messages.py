"""Where each size of a generated check comes from, and the messages that say so.

The words are those of `CallSizes`, with a gap for each number that is known only in the call.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence, Set

from indexalg.buffers.call_plan import FIELDS
from indexalg.codegen.check_writer import CheckWriter, shown
from indexalg.codegen.solving_rules import SolvingRule
from indexalg.expr.form import Expr, size, size_names
from indexalg.expr.printing import expr_text


class SizeSources:
    """`chosen` are the sizes that a call may leave open."""

    def __init__(
        self, out: CheckWriter, rules: Sequence[SolvingRule], chosen: Sequence[str]
    ) -> None:
        self._out, self._plan = out, out.plan
        # The ways in which each size can be found, each as its last field and its text.
        self._origins: dict[str, set[tuple[str, str]]] = {name: set() for name in out.plan.sizes}
        for rule in rules:
            self._origins[rule.formula.name].add(self.origin(rule.sources))
        for name in chosen:
            self._origins[name].add(self.origin(out.plan.measures_with(name)[:1]))
        # Where there are several, a C variable says which it was.
        self.variables = {
            name: out.names.fresh(f"{out.sizes[name].rstrip('_')}_from")
            for name, origins in self._origins.items()
            if len(origins) > 1
        }

    def origin(self, sources: Sequence[int]) -> tuple[str, str]:
        measures = [self._plan.measures[k] for k in sources]
        return measures[-1].field, " and ".join(each.label for each in measures)

    def ranks(self, name: str) -> list[int]:
        return [FIELDS.index(field) for field, _ in self._origins[name]]

    def bindings(self, names: Iterable[str]) -> str:
        """`n = 3 from x.shape[0]`, for each of `names`."""
        parts = []
        for name in names:
            if name in self.variables:
                source = shown(f"{self.variables[name]}.text", "text")
            else:
                ((_, source),) = self._origins[name]
            parts.append(f"{name} = {shown(self._out.sizes[name])} from {source}")
        return ", ".join(parts)

    def with_bindings(self, exprs: Sequence[Expr], known: Container[str]) -> str:
        bindings = self.bindings([name for name in size_names(exprs) if name in known])
        return f", with {bindings}" if bindings else ""

    def measured(self, k: int) -> str:
        measure = self._plan.measures[k]
        unit = " in elements" if measure.may_be_unused else ""
        return f"{measure.label} is {self._out.shown_measure(measure)}{unit}"

    def equation(self, k: int) -> str:
        measure = self._plan.measures[k]
        return f"{expr_text(measure.expr)} = {self._out.shown_measure(measure)}"

    def mismatch(self, k: int) -> str:
        expr = self._plan.measures[k].expr
        names = size_names([expr])
        if not names:
            cause = f"must be {expr}"
        elif expr == size(names[0]):
            cause = self.bindings(names)
        else:
            value = shown(self._out.expr(expr))
            cause = f"{expr_text(expr)} = {value}{self.with_bindings([expr], names)}"
        return f"{self.measured(k)}, but {cause}"

    def no_integer(self, rule: SolvingRule, known: Set[str]) -> str:
        exprs = [self._plan.measures[k].expr for k in rule.sources]
        given = " and ".join(map(self.measured, rule.sources))
        wanted = " and ".join(map(self.equation, rule.sources))
        bindings = self.with_bindings(exprs, known | dict(rule.given).keys())
        return f"{given}, and no integer {rule.formula.name} gives {wanted}{bindings}"
