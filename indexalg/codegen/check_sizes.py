"""The part of a generated check that solves the sizes and compares them, as `CallSizes` does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from indexalg.buffers.call_plan import FIELDS, Measure, SizeCondition
from indexalg.buffers.size_choices import SizeChoice, size_choices
from indexalg.codegen.check_messages import SizeSources
from indexalg.codegen.check_writer import (
    INT64_MAX,
    CheckWriter,
    all_of,
    any_of,
    can_fail,
    fallible_sides,
    field_constant,
    literal,
    string_literal,
)
from indexalg.codegen.solving_rules import SolvingRule, always_applies, solving_rules
from indexalg.expr.conditions import Clause, Comparison, exprs_of
from indexalg.expr.form import is_index, size, size_names
from indexalg.expr.operators import MAX
from indexalg.expr.printing import clause_text, expr_text


class SizeChecks:
    """`solve` comes first, and then `check` for each field in turn.

    A failure in solving writes its message at once, but is held back until its field comes up. The
    sizes that were not reached stay `IA_NONE`, and the checks that need them are passed over.
    """

    def __init__(self, out: CheckWriter) -> None:
        self._out, self._plan = out, out.plan
        self._rules = solving_rules(out.plan)
        self._known: set[str] = set()  # the sizes that have a value wherever the code has got to
        self._tried: set[str] = set()  # and those that may have one
        self._held = out.names.fresh("held")
        self._held_fields: set[str] = set()
        self._certain: set[str] = set()  # the sizes that every call determines
        for rule in self._rules:
            if always_applies(out.plan, rule) and self._certain.issuperset(rule.operands):
                self._certain.add(rule.formula.name)
        self._choices = [each for each in size_choices(out.plan) if each.name not in self._certain]
        self.sources = SizeSources(out, self._rules, [each.name for each in self._choices])

    def solve(self) -> None:
        out, rules = self._out, list(self._rules)
        while rules and self._is_plain(rules[0]):
            self._bind_for_good(rules.pop(0))
        if not rules:
            return
        from_the_start = set(self._known)
        for name in self._plan.sizes:
            if name not in self._known:
                out.line(f"int64_t {out.sizes[name]} = IA_NONE;")
        for source in self.sources.variables.values():
            out.line(f'ia_source {source} = {{IA_OK, ""}};')
        start = len(out.lines)
        with out.block("do {", "} while (0);"):
            for rule in rules:
                self._apply(rule)
            self._refuse_undetermined()
            for choice in self._choices:
                self._choose(choice)
        if self._held_fields:
            note = "/* a failure here waits for the checks that come before its field */"
            out.lines.insert(start, f"    int {self._held} = IA_OK; {note}")
            self._known = from_the_start
        else:  # nothing leaves the block early
            out.lines[start:] = [line[4:] for line in out.lines[start + 1 : -1]]
            self._known = set(self._plan.sizes)

    def _is_copy(self, rule: SolvingRule) -> bool:
        """Whether the size is just what the call shows."""
        _, numerator, denominator = rule.formula
        unit = self._out.ratio(self._plan.measures[rule.sources[0]])[1]
        return is_index(numerator) and denominator == 1 and unit == 1

    def _is_plain(self, rule: SolvingRule) -> bool:
        """Whether it has no failure to hold back. No check on sizes comes before a scalar's."""
        if not always_applies(self._plan, rule) or not self._is_copy(rule):
            return False
        return self.sources.origin(rule.sources)[0] == "value" or not self._guards(rule)

    def _bind_for_good(self, rule: SolvingRule) -> None:
        out, (name, numerator, _) = self._out, rule.formula
        guards = self._guards(rule)
        self._known.add(name)
        self._tried.add(name)
        if self.sources.origin(rule.sources)[0] != "value":
            out.line(f"const int64_t {out.sizes[name]} = {out.expr(numerator)};")
        for guard in guards:
            for conditions, message in self._breaches(guard):
                out.refuse_if(conditions, "value", message)

    def _guards(self, rule: SolvingRule) -> list[SizeCondition]:
        name = rule.formula.name
        is_extent = self._is_copy(rule) and self.sources.origin(rule.sources)[0] == "shape"
        implied = (Comparison(size(name)),) if is_extent else None
        return [each for each in self._guards_of(name) if each.clause != implied]

    def _guards_of(self, name: str) -> list[SizeCondition]:
        reached = self._tried | {name}
        return [g for g in self._plan.guards if name in g.sizes and reached.issuperset(g.sizes)]

    def _are_known(self, names: Iterable[str]) -> list[str]:
        return [f"{self._out.sizes[name]} != IA_NONE" for name in names if name not in self._known]

    def _apply(self, rule: SolvingRule) -> None:
        out, (name, _, denominator) = self._out, rule.formula
        conditions = [f"{out.sizes[name]} == IA_NONE"] if name in self._tried else []
        conditions += [f"{out.sizes[each]} == {literal(value)}" for each, value in rule.given]
        conditions += [text for k in rule.sources for text in out.is_used(self._plan.measures[k])]
        conditions += self._are_known(rule.operands)
        if not isinstance(denominator, int):
            conditions.append(f"{out.expr(denominator)} != 0")
        if not conditions:
            self._compute(rule)
            self._known.add(name)
            return
        is_short = (
            self._is_copy(rule) and not self._guards(rule) and name not in self.sources.variables
        )
        opening = f"if ({all_of(conditions)})"
        known = set(self._known)
        with out.block(opening) if is_short else out.block(f"{opening} {{", "}"):
            self._known.update(rule.operands)
            self._compute(rule)
        self._known = known

    def _compute(self, rule: SolvingRule) -> None:
        out, (name, numerator, denominator) = self._out, rule.formula
        value = out.expr(numerator)
        if denominator != 1:
            value = f"ia_exact({value}, {out.expr(denominator)})"
        out.line(f"{out.sizes[name]} = {value};")
        # A copy is `IA_NONE` only for a stride or an offset whose span is then refused.
        if not self._is_copy(rule):
            field = self.sources.origin(rule.sources)[0]
            self._hold(
                [f"{out.sizes[name]} == IA_NONE"],
                [field],
                self.sources.no_integer(rule, self._known),
            )
        self._bound(name, rule.sources, self._guards(rule))

    def _bound(self, name: str, sources: Sequence[int], guards: Sequence[SizeCondition]) -> None:
        """What follows the assignment of a size: where it came from, and its guards."""
        if name in self.sources.variables:
            field, text = self.sources.origin(sources)
            source = f"ia_from({field_constant(field)}, {string_literal(text)})"
            self._out.whole_line(f"{self.sources.variables[name]} = {source};")
        self._tried.add(name)
        known = set(self._known)
        self._known.add(name)
        for guard in guards:
            earliest = max(min(self.sources.ranks(each)) for each in guard.sizes)
            latest = max(max(self.sources.ranks(each)) for each in guard.sizes)
            code = field_constant(FIELDS[earliest])
            for each in guard.sizes:
                if max(self.sources.ranks(each)) > earliest:
                    source = self.sources.variables[each]
                    code = f"(int){self._out.operator(MAX)}({code}, {source}.field)"
            for conditions, message in self._breaches(guard):
                self._hold(conditions, FIELDS[earliest : latest + 1], message, code, name)
        self._known = known

    def _hold(
        self,
        conditions: Sequence[str],
        fields: Sequence[str],
        message: str,
        code: str = "",
        unbind: str = "",
    ) -> None:
        """Stop solving. With several `fields`, `code` computes which of them is blamed."""
        out = self._out
        self._held_fields.update(fields)
        with out.block(f"if ({all_of(conditions)}) {{", "}"):
            out.refusal(f"{self._held} =", code or field_constant(fields[0]), message)
            if unbind:
                out.line(f"{out.sizes[unbind]} = IA_NONE;")
            out.line("break;")

    def _refuse_undetermined(self) -> None:
        out, plan = self._out, self._plan
        free = [name for name in plan.sizes if name not in self._certain]
        for name in free:
            if name in plan.shaping_sizes:
                self._undetermined(name, [])
                self._known.add(name)
        # With constant denominators, a size is left open only by a measure that is not used.
        if all(isinstance(rule.formula.denominator, int) for rule in self._rules):
            return
        all_used = []
        for name, *_ in self._choices:
            used = [c for k in plan.measures_with(name) for c in out.is_used(plan.measures[k])]
            all_used.append(any_of([f"{out.sizes[name]} != IA_NONE", all_of(used)]))
        for name in free:
            if name not in plan.shaping_sizes:
                self._undetermined(name, all_used)

    def _undetermined(self, name: str, conditions: Sequence[str]) -> None:
        k = self._plan.measures_with(name)[0]
        measure = self._plan.measures[k]
        message = (
            f"{self.sources.measured(k)}, and {self.sources.equation(k)} leaves {name} undetermined"
            f"{self.sources.with_bindings([measure.expr], self._known)}; "
            f"add {name} to the signature as a Scalar"
        )
        self._hold([f"{self._out.sizes[name]} == IA_NONE", *conditions], [measure.field], message)

    def _choose(self, choice: SizeChoice) -> None:
        out, variable = self._out, self._out.sizes[choice.name]
        own = f"ia_or_one({out.expr(choice.tries[0])})"
        with out.block(f"if ({variable} == IA_NONE) {{ /* no element is placed by it */", "}"):
            self._known.add(choice.name)
            if choice.clauses or choice.residuals:
                self._search(choice, own)
            else:
                out.line(f"{variable} = {own};")
            sources = self._plan.measures_with(choice.name)[:1]
            self._bound(choice.name, sources, self._guards_of(choice.name))

    def _search(self, choice: SizeChoice, last: str) -> None:
        out, variable = self._out, self._out.sizes[choice.name]
        tries = [
            each for each in choice.tries if not isinstance(each, int) or abs(each) <= INT64_MAX
        ]
        suits = [f"{variable} != IA_NONE", *map(self._is_met, choice.clauses)]
        for number, residual in choice.residuals:
            applies = self._are_known(size_names([residual]))
            applies += out.is_used(self._plan.measures[number])
            suits.append(f"!({all_of([*applies, f'{out.expr(residual)} != 0'])})")
        array, k = out.names.fresh(f"{variable.rstrip('_')}_tries"), out.counter
        with out.block(f"const int64_t {array}[] = {{", "};"):
            for each in tries:
                out.line(f"{out.expr(each)},")
            out.line(f"{last}, /* stays if none suits, and is then refused */")
        with out.block(f"for (int {k} = 0; {k} < {len(tries) + 1}; ++{k}) {{", "}"):
            out.line(f"{variable} = {array}[{k}];")
            out.line(f"if ({all_of(suits)}) break;")

    def _is_met(self, clause: Clause) -> str:
        """Or else cannot be told yet."""
        out, names = self._out, size_names(exprs_of([clause]))
        unknown = [f"{out.sizes[name]} == IA_NONE" for name in names if name not in self._known]
        defined = [f"{out.expr(side)} != IA_NONE" for side in fallible_sides(clause)]
        return any_of([*unknown, all_of([*defined, any_of(out.comparisons(clause))])])

    def check(self, field: str) -> None:
        out, rank = self._out, FIELDS.index(field)
        for k, measure in enumerate(self._plan.measures):
            if measure.field == field and not self._is_implied(k):
                out.refuse_if(self._mismatches(measure), field, self.sources.mismatch(k))
        if field in self._held_fields:
            out.line(f"if ({self._held} == {field_constant(field)}) return {self._held};")
        for each in self._plan.requirements:
            # It is blamed on the last field that gave one of its sizes.
            ranks = {name: self.sources.ranks(name) for name in each.sizes}
            if any(rank in own for own in ranks.values()) and max(map(min, ranks.values())) <= rank:
                is_due = [
                    f"{self.sources.variables[name]}.field <= {field_constant(field)}"
                    for name, own in ranks.items()
                    if max(own) > rank
                ]
                for conditions, message in self._breaches(each):
                    out.refuse_if([*is_due, *conditions], field, message)

    def are_solved(self) -> list[str]:
        return [f"{self._held} == IA_OK"] if self._held_fields else []

    def _is_implied(self, k: int) -> bool:
        """Whether a size was solved from this measure alone, wherever the measure is used."""
        names = size_names([self._plan.measures[k].expr])
        return any(
            rule.sources == (k,)
            and isinstance(rule.formula.denominator, int)
            and self._certain.issuperset(set(names) - {rule.formula.name})
            for rule in map(SolvingRule, self._plan.steps)
        )

    def _mismatches(self, measure: Measure) -> list[str]:
        out = self._out
        actual, expected = out.measured(measure), out.expr(measure.expr)
        if measure.may_be_unused and can_fail(measure.expr):
            differs = f"ia_differs({actual}, {expected})"
        else:
            differs = f"{actual} != {expected}"
        return [*self._are_known(size_names([measure.expr])), *out.is_used(measure), differs]

    def _breaches(self, condition: SizeCondition) -> Iterator[tuple[list[str], str]]:
        """Each way in which it fails, and the message."""
        out, known = self._out, self._are_known(condition.sizes)
        start = f"{condition.reason} {clause_text(condition.clause)}, but"
        bindings = self.sources.bindings(condition.sizes)
        for side in fallible_sides(condition.clause):
            message = f"{start} {expr_text(side)} has no 64-bit value, with {bindings}"
            yield [*known, f"{out.expr(side)} == IA_NONE"], message
        if "false" not in (broken := out.comparisons(condition.clause, negated=True)):
            yield [*known, *broken], f"{start} {bindings}"
