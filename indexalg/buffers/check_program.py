"""The check of a call as a straight-line program, which is printed as Python and as C.

A `Let` gives a size a value, and a `Require` refuses the call unless a condition holds. For
`x: Buffer(("n", "2*m + 1"))` and `y: Buffer(("n",), strides=("s",))` with `assume="s > 0"`, the
heart of the program is:

    stage               statement                           when
    ndim                Require x has rank 2
                        Require y has rank 1
    shape               Let     n = x.shape[0]
                        Require y.shape[0] == n
                        Require (x.shape[1] - 1) % 2 == 0
                        Let     m = (x.shape[1] - 1) // 2
                        Require m >= 0
    sizes from strides  Let     s = y.strides[0]            that stride is used
                        Let     s = y.strides[0]            s is unknown, and y.strides[0] >= 1
                        Let     s = 1                       s is unknown
    strides             Require x is compact
                        Require y.strides[0] == s           that stride is used
                        Require s >= 1

Nothing loops or jumps. A size starts as *unknown*, and its `Let`s are the ways to find it, the best
first. If `y` has one element, its stride is not *used*, and `s` takes a value that suits `assume=`.

A statement stands in the *stage* of the field that it is about, so that faults are reported in the
order of the fields. One that reads a size of a later stage waits for that stage.

The arithmetic is on forms, in which the index `k` stands for `plan.measures[k]`. All else that the
program reads is a `Fact`, which each language spells from a table. A language leaves out a
`Require` of a fact that it lacks: no numpy array is null, and no `DLTensor` is read-only.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.buffers.call_plan import CallPlan, SizeCondition, at_sizes
from indexalg.buffers.geometry import BufferSpec
from indexalg.buffers.solving import SizeChoice, SolvingRule, size_choices, solving_rules
from indexalg.expr.arithmetic import apply
from indexalg.expr.branches import as_comparison
from indexalg.expr.conditions import Claim, Comparison, comparisons_in, exprs_of, parts_of
from indexalg.expr.form import Expr, index, is_index, positions, size, size_names, uses
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.printing import claim_text, expr_text, int_or_text, tuple_text

_STAGES = (
    *("ndim", "dtype", "pointers", "value", "shape"),
    *("sizes from strides", "strides", "allocation", "sizes from offsets", "offset"),
    *("alignment", "device", "writable"),
)
_SOLVING_STAGES = {"strides": "sizes from strides", "offset": "sizes from offsets"}


class Fact(NamedTuple):
    """A test or a value, of a parameter by its name, of a measure by its number, or of `value`."""

    kind: str
    subject: str | int | None = None
    value: Expr = 0
    holds: bool = True

    def negated(self) -> Fact:
        return self._replace(holds=not self.holds)


Test: TypeAlias = "Comparison | Fact"
AnyOf: TypeAlias = "Sequence[Test]"  # tried from the left
Words: TypeAlias = "list[str | Fact]"
Origin: TypeAlias = tuple[int, ...]  # the measures that gave a size


class Message(NamedTuple):
    """An `ArgumentError`. With `sizes`, it blames the last measure that gave one of them."""

    argument: str
    field: str
    words: Words
    expected: object = None
    actual: object = None
    sizes: tuple[str, ...] = ()


class Let(NamedTuple):
    """A *choice* is one of the values tried for an open size, and is passed over if undefined."""

    name: str
    expr: Expr
    origin: Origin
    when: Sequence[AnyOf] = ()
    is_choice: bool = False


class Require(NamedTuple):
    condition: AnyOf
    message: Message
    when: Sequence[AnyOf] = ()


class Search(NamedTuple):
    """Look further if the values chosen do not suit. Only Python can, and C goes on to refuse."""

    choices: Sequence[SizeChoice]


Statement: TypeAlias = "Let | Require | Search"


def _is_known(name: str) -> Fact:
    return Fact("is known", value=size(name))


class CheckProgram:
    """`stages` holds the statements, and `origins` the ways in which each size can be found.

    The program of the *usual* call is for arrays that are each right by themselves. It takes every
    stride as used, so what it accepts is right, and what it refuses is for the whole one to judge.
    """

    def __init__(self, plan: CallPlan, is_usual: bool = False) -> None:
        self.plan = plan
        self.stages: dict[str, list[Statement]] = {s: [] for s in _STAGES}
        self._is_usual = is_usual
        self._known: set[str] = set()  # the sizes that are sure to have a value by now
        self._ready: dict[str, str] = {}  # the stage of the last statement that settles each size
        self._compared: set[int] = set()  # the measures that are sure to be right by now
        rules = list(map(SolvingRule, plan.steps)) if is_usual else solving_rules(plan)
        rules, certain = self._without_spare(rules)
        choices = [each for each in size_choices(plan) if each.name not in certain]
        self.origins: dict[str, set[Origin]] = {name: set() for name in plan.sizes}
        for rule in rules:
            self.origins[rule.formula.name].add(rule.sources)
        for choice in choices:
            self.origins[choice.name].add(choice.origin)

        if not is_usual:
            for name, buffer in plan.buffers.items():
                self._check_kind(name, buffer)
                self._check_strides(name, buffer)
                self._check_memory(name, buffer)
            self._check_units()
        for rule in rules:
            self._solve(rule)
        self._refuse_undetermined(rules, choices)
        self._choose(choices)
        self._compare_what_is_known()
        for requirement in plan.requirements:
            earliest = [min(origin[-1] for origin in self.origins[n]) for n in requirement.sizes]
            self._meet(requirement, plan.measures[max(earliest)].field)

    @property
    def statements(self) -> list[Statement]:
        return [statement for stage in self.stages.values() for statement in stage]

    def origin_text(self, origin: Origin) -> str:
        return " and ".join(self.plan.measures[k].label for k in origin)

    # What holds of an array whatever the sizes are.

    def _require(
        self, stage: str, test: Fact, words: Words, *values: object, field: str = ""
    ) -> None:
        """`values` are what is expected and what is given."""
        subject = test.subject
        name = self.plan.measures[subject].argument if isinstance(subject, int) else str(subject)
        expected, actual = values or (None, None)
        message = Message(name, field or stage, words, expected, actual)
        self.stages[stage].append(Require([test], message))

    def _check_kind(self, name: str, buffer: BufferSpec) -> None:
        element, ndim, dtype = buffer.element, Fact("ndim", name), Fact("dtype", name)
        shape = buffer.geometry.shape + element.lane_axis
        words: Words = [f"{name}.ndim is ", ndim, f", but must be {len(shape)}: its shape "]
        words += [Fact("shape note", name), f"must be {tuple_text(shape)}"]
        if element.lane_axis:
            words.append(f", its last axis being the lanes of {element.name}")
        if buffer.transforms:
            words.append("; its layout.pack makes that from a logical array")
        self._require("ndim", Fact("has rank", name, len(shape)), words, len(shape), ndim)
        words = [f"{name}.dtype is ", dtype, Fact("order note", name)]
        words.append(f", but must be {element.item}")
        self._require("dtype", Fact("has dtype", name), words, element.item, dtype)
        words = [f"{name}.shape is ", Fact("shape", name), ", but must hold extents of 0 or more"]
        self._require("pointers", Fact("has shape", name), words, field="shape")
        words = [f"{name}.data is null, but its type and shape need memory"]
        self._require("pointers", Fact("has data", name), words, field="type")

    def _check_strides(self, name: str, buffer: BufferSpec) -> None:
        element, strides = buffer.element, Fact("strides", name)

        def require(kind: str, expected: object, *cause: str | Fact) -> None:
            start: Words = [f"{name}.strides is ", strides, f" in items of {element.item}, but "]
            self._require("strides", Fact(kind, name), [*start, *cause], expected, strides)

        if buffer.geometry.strides is None:
            shape, compact = Fact("shape", name), Fact("compact strides", name)
            advice = "; pass a contiguous copy, or give the Buffer symbolic strides"
            require("is compact", compact, "a C-contiguous ", shape, " array has ", compact, advice)
            return
        if element.lane_axis:
            require("has adjacent lanes", 1, f"the lanes of {element.name} must lie side by side")
        if not buffer.geometry.offset:
            cause = (
                "a negative stride needs a Buffer with an elem_offset, where its flat view starts"
            )
            require("runs forwards", "no negative stride", cause)

    def _check_memory(self, name: str, buffer: BufferSpec) -> None:
        def require_inside(kind: str, *words: str | Fact) -> None:
            ends = Fact("allocation", name), Fact("span", name)
            self._require("allocation", Fact(kind, name), list(words), *ends, field="strides")

        require_inside("is in allocation", f"{name} ", Fact("reach", name))
        overflow = f"{name}.shape, {name}.strides and the offset of {name} overflow 64 bits"
        require_inside("has 64-bit span", overflow)
        if buffer.geometry.offset and buffer.geometry.strides is not None:
            words: Words = [f"{name} reaches from byte ", Fact("lowest byte", name)]
            words += [f" of its allocation, as {name}.strides is ", Fact("strides", name)]
            advice = "; data must be the start of the allocation, and byte_offset lead to the first"
            require_inside("starts in allocation", *words, f"{advice} element")
        needed, actual = buffer.alignment or buffer.element.alignment, Fact("alignment", name)
        if needed > 1:
            subject = f"the allocation of {name}" if buffer.geometry.offset else name
            words = [f"{subject} has an alignment of ", actual]
            words.append(f", but must be aligned to {needed} bytes")
            self._require("alignment", Fact("is aligned", name, needed), words, needed, actual)
        if name != (first := next(iter(self.plan.buffers))):
            this, that = Fact("device", name), Fact("device", first)
            words = [f"{name} is on the device ", this, f", but {first} is on ", that]
            self._require("device", Fact("is with the first", name), words, that, this)
        if name in self.plan.outputs:
            words = [
                f"{name} is read-only, but an output must be writable",
                Fact("copy note", name),
            ]
            self._require("writable", Fact("is writable", name), words, True, False)

    def _check_units(self) -> None:
        """Strides and offsets are given in bytes or lanes, and are computed with in elements."""

        def require(stage: str, k: int, factor: int, wanted: str, expected: object) -> None:
            message = self._message(k, [*self._measured(k), f", but must be {wanted}"], expected)
            test = Fact("is multiple", k, factor)
            self.stages[stage].append(Require([test], message, self._if_used([k])))

        for k, measure in enumerate(self.plan.measures):
            if not measure.may_be_unused:
                continue
            whole = measure.expr if isinstance(measure.expr, int) else "a whole number"
            expected = int_or_text(measure.expr)
            require(_SOLVING_STAGES[measure.field], k, 1, f"{whole}", expected)
            factor = self.plan.buffers[measure.argument].offset_factor
            if measure.field == "offset" and factor > 1:
                expected = f"a multiple of {factor}"
                require("offset", k, factor, f"{expected}, its offset_factor", expected)

    # The sizes.

    def _add(
        self, statement: Statement, stage: str, sizes: Iterable[str], settles: str = ""
    ) -> None:
        """In that stage, or in the first by which all of `sizes` are ready."""
        stages = [stage, *(self._ready.get(name, stage) for name in (*sizes, settles))]
        stage = max(stages, key=_STAGES.index)
        self.stages[stage].append(statement)
        if settles:
            self._ready[settles] = stage

    def _if_used(self, measures: Iterable[int]) -> list[AnyOf]:
        doubtful = [k for k in measures if self.plan.measures[k].may_be_unused]
        return [] if self._is_usual else [[Fact("is used", k)] for k in doubtful]

    def _if_known(self, names: Iterable[str]) -> list[AnyOf]:
        return [[_is_known(name)] for name in names if name not in self._known]

    def _without_spare(self, rules: Sequence[SolvingRule]) -> tuple[list[SolvingRule], set[str]]:
        """The rules that a call can need, and the sizes that every call determines."""
        needed = []
        certain: set[str] = set()
        for rule in rules:
            if rule.formula.name not in certain:
                needed.append(rule)
                if self._is_usual or (
                    rule.always_applies(self.plan) and certain >= {*rule.operands}
                ):
                    certain.add(rule.formula.name)
        return needed, certain

    def _solve(self, rule: SolvingRule) -> None:
        name, numerator, denominator = rule.formula
        field, given = self.plan.measures[rule.sources[-1]].field, dict(rule.given)
        stage = _SOLVING_STAGES.get(field, field)
        reads = list(dict.fromkeys([*rule.operands, *given]))
        when: list[AnyOf] = [[_is_known(name).negated()]] if name in self._ready else []
        when += [*self._if_used(rule.sources), *self._if_known(reads)]
        when += [[Comparison(size(each) - value, "==")] for each, value in given.items()]
        if not isinstance(denominator, int) and not self._is_usual:
            when.append([Comparison(denominator, "!=")])
        is_copy, value = denominator == 1 and is_index(numerator), numerator
        if not is_copy:
            self._compare_what_is_known()  # a wrong operand is the better explanation
            is_whole: Test = Fact("fits", value=numerator)
            if denominator != 1:
                is_whole = Comparison(apply(MOD, numerator, denominator), "==")
                value = apply(DIV, numerator, denominator)
            self._add(Require([is_whole], self._no_integer(rule, reads), when), stage, reads, name)
        self._add(Let(name, value, rule.sources, when), stage, reads, name)
        if not when:
            self._known.add(name)
            self._compared.update(rule.sources if len(rule.sources) == 1 else ())
        for guard in self.plan.guards:
            is_implied = is_copy and field == "shape" and guard.claim == Comparison(size(name))
            if name in guard.sizes and self._ready.keys() >= {*guard.sizes} and not is_implied:
                self._meet(guard)

    def _refuse_undetermined(
        self, rules: Sequence[SolvingRule], choices: Sequence[SizeChoice]
    ) -> None:
        plan = self.plan
        self._compare_what_is_known()
        for name in plan.sizes:
            if name in plan.shaping_sizes and name not in self._known:
                self._compare_where_it_drops_out(name)
                self._undetermined(name, [])
                self._known.add(name)
        # With constant denominators, a size is left open only by a measure that is not used.
        if all(isinstance(rule.formula.denominator, int) for rule in rules):
            return
        all_used: list[AnyOf] = [
            [_is_known(choice.name), *used]
            for choice in choices
            for used in self._if_used(plan.measures_with(choice.name))
        ]
        for choice in choices:
            self._undetermined(choice.name, all_used, [each.name for each in choices])

    def _compare_where_it_drops_out(self, name: str) -> None:
        """At `n = 0` an extent `n*m` leaves `m` open, but it is plainly wrong unless it is 0."""
        for k in self.plan.measures_with(name):
            expr = self.plan.measures[k].expr
            for other in sorted(self._known.intersection(size_names([expr]))):
                for rest in at_sizes([expr], {other: 0}) or ():
                    if self._known.issuperset(size_names([rest])):
                        at_zero = [Comparison(size(other), "==")]
                        self._compare(k, rest, [at_zero, *self._if_used([k])])

    def _undetermined(self, name: str, when: list[AnyOf], reads: Sequence[str] = ()) -> None:
        k = self.plan.measures_with(name)[0]
        expr = self.plan.measures[k].expr
        others = [each for each in size_names([expr]) if each != name and each not in self._known]
        start: Words = [*self._measured(k), ", and ", *self._equation(k)]
        for known in [others, []] if others else [[]]:  # it tells the others' values if it can
            words = [*start, f" leaves {name} undetermined", *self._with_bindings([expr], known)]
            message = self._message(k, [*words, f"; add {name} to the signature as a Scalar"])
            require = Require([_is_known(name)], message, [*when, *self._if_known(known)])
            self._add(require, "value", [*reads, *size_names([expr])], name)

    def _choose(self, choices: Sequence[SizeChoice]) -> None:
        """Each size takes its first try that suits; or else the array's own value, or 1."""
        for choice in choices:
            name = choice.name
            tries = choice.tries if choice.claims or choice.residuals else ()
            candidates = [(each, met) for each in tries for met in self._suits(choice, each)]
            for value, suits in [*candidates, (choice.tries[0], []), (1, [])]:
                measures = [
                    k for k in positions(uses(value)) if self.plan.measures[k].may_be_unused
                ]
                when: list[AnyOf] = [[_is_known(name).negated()]]
                when += [[Fact("is multiple", k, 1)] for k in measures]
                when += [*self._if_known(size_names([value])), *suits]
                self._add(Let(name, value, choice.origin, when, True), "value", choice.reads, name)
                if len(when) == 1 and isinstance(value, int):
                    break  # this one always suits
            self._known.add(name)
        if bound := [each for each in choices if each.claims or each.residuals]:
            reads = [name for each in bound for name in each.reads]
            self._add(Search(bound), "value", reads)
            last = max([self._ready[name] for name in reads], key=_STAGES.index)
            self._ready.update({each.name: last for each in bound})
        for guard in self.plan.guards:
            if any(each.name in guard.sizes for each in choices):
                self._meet(guard)

    def _suits(self, choice: SizeChoice, value: Expr) -> list[list[AnyOf]]:
        """That `value` meets what can be told yet; or nothing, if that is undefined there."""
        residuals = [(Comparison(expr, "=="), [k]) for k, expr in choice.residuals]
        when: list[AnyOf] = []
        for claim, measures in [*((each, []) for each in choice.claims), *residuals]:
            others = [name for name in size_names(exprs_of([claim])) if name != choice.name]
            ways = _alternatives(claim)
            applies = [*self._if_known(others), *self._if_used(measures)]
            if (sides := at_sizes(exprs_of(ways), {choice.name: value})) is None:
                return []
            tests = [Comparison(side, each.relation) for side, each in zip(sides, ways)]
            if not any(isinstance(each.expr, int) and each.test(each.expr) for each in tests):
                when.append([*(test.negated() for (test,) in applies), *tests])
        return [when]

    def _compare_what_is_known(self) -> None:
        for k, measure in enumerate(self.plan.measures):
            if k not in self._compared and self._known.issuperset(size_names([measure.expr])):
                self._compare(k, measure.expr, self._if_used([k]))
                self._compared.add(k)

    def _compare(self, k: int, expected: Expr, when: Sequence[AnyOf]) -> None:
        expr, value = self.plan.measures[k].expr, Fact("value", value=expected)
        names = size_names([expr])
        cause: Words = [f"must be {expr}"]
        if names and expr == size(names[0]):
            cause = self._bindings(names)
        elif names:
            cause = [f"{expr_text(expr)} = ", value, *self._with_bindings([expr])]
        message = self._message(k, [*self._measured(k), ", but ", *cause], value)
        require = Require([Comparison(index(k) - expected, "==")], message, when)
        self._add(require, message.field, self._known.intersection(names))

    def _meet(self, condition: SizeCondition, stage: str = "value") -> None:
        reason, claim, sizes = condition
        start, bindings = f"{reason} {claim_text(claim)}, but ", self._bindings(sizes)

        def require(tests: AnyOf, *words: str) -> None:
            message = Message("", "", [start, *words, *bindings], claim_text(claim), sizes=sizes)
            self._add(Require(tests, message, self._if_known(sizes)), stage, sizes)

        sides = [side for each in comparisons_in(claim) for side in each.sides()[::2]]
        for side in dict.fromkeys(sides):
            require([Fact("fits", value=side)], f"{expr_text(side)} has no 64-bit value, with ")
        require(_alternatives(claim))

    # The words of the messages.

    def _message(self, k: int, words: Words, expected: object = None) -> Message:
        argument, field, _, expr = self.plan.measures[k]
        expected = expr_text(expr) if expected is None else expected
        return Message(argument, field, words, expected, Fact("measure", k))

    def _measured(self, k: int) -> Words:
        measure = self.plan.measures[k]
        unit = " in elements" if measure.may_be_unused else ""
        return [f"{measure.label} is ", Fact("measure", k), unit]

    def _equation(self, k: int) -> Words:
        return [f"{expr_text(self.plan.measures[k].expr)} = ", Fact("measure", k)]

    def _bindings(self, names: Iterable[str]) -> Words:
        """`n = 3 from x.shape[0]`, for each of `names`."""

        def binding(name: str) -> Words:
            first, *others = self.origins[name]
            origin = Fact("origin", value=size(name)) if others else self.origin_text(first)
            return [f"{name} = ", Fact("value", value=size(name)), " from ", origin]

        return _joined(", ", map(binding, names))

    def _with_bindings(self, exprs: Sequence[Expr], also_known: Sequence[str] = ()) -> Words:
        names = [name for name in size_names(exprs) if name in self._known or name in also_known]
        return [", with ", *self._bindings(names)] if names else []

    def _no_integer(self, rule: SolvingRule, reads: Sequence[str]) -> Message:
        words = _joined(" and ", map(self._measured, rule.sources))
        words.append(f", and no integer {rule.formula.name} gives ")
        words += _joined(" and ", map(self._equation, rule.sources))
        words += self._with_bindings([self.plan.measures[k].expr for k in rule.sources], reads)
        return self._message(rule.sources[-1], words)


def _joined(separator: str, parts: Iterable[Words]) -> Words:
    return [word for part in parts for word in (separator, *part)][1:]


def _alternatives(claim: Claim) -> list[Comparison]:
    return list(map(as_comparison, parts_of(claim, "or")))
