"""The sizes of one call: solved by the plan, checked, and explained where they do not fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from indexalg.algebra.size_solving import SizeFormula, follow, plan_sizes
from indexalg.algebra.sizes import Sizes
from indexalg.buffers.call_plan import CallPlan, SizeCondition, tiers_of
from indexalg.buffers.size_choices import chosen_sizes
from indexalg.errors import ArgumentError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import Clause, Comparison, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, positions, size, size_atom, size_names, uses
from indexalg.expr.printing import clause_text, expr_text


class CallSizes:
    """`values` has one entry for each measure of `plan`: an `int`, or a `Fraction` of an element.

    The measures in `unused` address no element: the stride of an axis of extent 1, and the strides
    and offset of an empty array. They are never checked, and bind only what nothing else does.

    A failure is held back until `check` comes to its field, so that fields fail in their order.
    """

    def __init__(self, plan: CallPlan, values: Sequence[Any], unused: frozenset[int]) -> None:
        self.sizes: dict[str, int] = {}
        self._plan, self._values, self._unused = plan, values, unused
        self._sources: dict[str, Sequence[int]] = {}  # the measures that bound each size
        exprs = [measure.expr for measure in plan.measures]
        expected: Sequence[Expr]
        try:
            self._solve()
            expected, failures = evaluate(exprs, (), self.sizes), []
        except ArgumentError as failure:
            expected, failures = self._at_sizes(exprs), [failure]
        mismatches = [
            self._mismatch(k, wanted)
            for k, wanted in enumerate(expected)
            if wanted != values[k] and isinstance(wanted, int) and k not in unused
        ]
        unmet = [self._unmet_error(each) for each in plan.requirements if self._is_broken(each)]
        self._errors = mismatches + failures + unmet
        if not self._errors:
            self._errors = list(self._transform_errors())

    def check(self, field: str) -> None:
        """Raise the first error that is blamed on `field`."""
        for error in self._errors:
            if error.field == field:
                raise error

    def _solve(self) -> None:
        plan = self._plan
        tiers, steps = plan.tiers, plan.steps
        if self._unused:
            tiers = tiers_of(plan.measures, self._unused)
            steps = plan_sizes(tiers)
        for step, value, is_exact in follow(steps, tiers, self._values):
            sources = positions(uses(step.numerator))
            if not is_exact:
                raise self._no_integer(step, sources)
            self._bind(step.name, value, sources)
        if len(self.sizes) < len(plan.sizes):
            self._choose([name for name in plan.sizes if name not in self.sizes])

    def _bind(self, name: str, value: int, sources: Sequence[int]) -> None:
        self.sizes[name], self._sources[name] = value, sources
        for guard in self._plan.guards:
            if name in guard.sizes and self._is_broken(guard):
                error = self._unmet_error(guard)
                del self.sizes[name]  # so that no later check divides by it
                raise error

    def _is_broken(self, requirement: SizeCondition) -> bool:
        is_bound = all(name in self.sizes for name in requirement.sizes)
        return is_bound and not requirement.holds(self.sizes)

    def _at_sizes(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        return substitute(exprs, for_sizes(self.sizes))

    def _choose(self, free: list[str]) -> None:
        """Bind sizes that are only in unused measures: as given, or else as `assume` allows."""
        shaping = [name for name in free if name in self._plan.shaping_sizes]
        if shaping or not any(
            self._unused.intersection(self._plan.measures_with(name)) for name in free
        ):
            raise self._undetermined((shaping or free)[0])
        exprs = self._at_sizes([measure.expr for measure in self._plan.measures])
        unlimited = dict.fromkeys(map(size_atom, free), (None, None))
        allowed = Sizes(unlimited, self._open_conditions(exprs))
        chosen = chosen_sizes(self._plan, self.sizes, self._values, self._unused)
        if not allowed.allows(chosen):
            chosen = next(allowed.samples([]), chosen)
        for name, value in chosen.items():
            self._bind(name, value, self._plan.measures_with(name)[:1])

    def _open_conditions(self, exprs: Sequence[Expr]) -> tuple[Clause, ...]:
        """All that the sizes not yet bound must meet; `exprs` are the measures in those sizes."""
        clauses: list[Clause] = [
            (Comparison(expr - int(value), "=="),)
            for k, (expr, value) in enumerate(zip(exprs, self._values))
            if k not in self._unused
        ]
        for each in (*self._plan.guards, *self._plan.requirements):
            left = self._at_sizes(exprs_of([each.clause]))
            clauses.append(tuple([Comparison(e, c.relation) for e, c in zip(left, each.clause)]))
        return tuple([clause for clause in clauses if size_names(exprs_of([clause]))])

    def _error(self, k: int, message: str, expected: object) -> ArgumentError:
        measure = self._plan.measures[k]
        return ArgumentError(message, measure.argument, measure.field, expected, self._values[k])

    def _measured(self, k: int) -> str:
        measure = self._plan.measures[k]
        unit = " in elements" if measure.field in ("strides", "offset") else ""
        return f"{measure.label} is {self._values[k]}{unit}"

    def _bindings(self, names: Iterable[str]) -> str:
        """`n = 3 from x.shape[0]`, for each of `names` that is bound."""
        measures = self._plan.measures
        return ", ".join(
            f"{name} = {self.sizes[name]} from "
            + " and ".join(measures[k].label for k in self._sources[name])
            for name in names
            if name in self.sizes
        )

    def _with_bindings(self, exprs: Sequence[Expr]) -> str:
        bindings = self._bindings(size_names(exprs))
        return f", with {bindings}" if bindings else ""

    def _mismatch(self, k: int, expected: int) -> ArgumentError:
        expr = self._plan.measures[k].expr
        names = size_names([expr])
        if not names:
            cause = f"must be {expected}"
        elif expr == size(names[0]):
            cause = self._bindings(names)
        else:
            cause = f"{expr_text(expr)} = {expected}{self._with_bindings([expr])}"
        return self._error(k, f"{self._measured(k)}, but {cause}", expected)

    def _no_integer(self, step: SizeFormula, sources: Sequence[int]) -> ArgumentError:
        exprs = [self._plan.measures[k].expr for k in sources]
        given = " and ".join(map(self._measured, sources))
        wanted = " and ".join(f"{expr_text(e)} = {self._values[k]}" for e, k in zip(exprs, sources))
        message = f"{given}, and no integer {step.name} gives {wanted}{self._with_bindings(exprs)}"
        return self._error(sources[-1], message, expr_text(exprs[-1]))

    def _unmet_error(self, requirement: SizeCondition) -> ArgumentError:
        text = clause_text(requirement.clause)
        latest = max(k for name in requirement.sizes for k in self._sources[name])
        message = f"{requirement.reason} {text}, but {self._bindings(requirement.sizes)}"
        return self._error(latest, message, text)

    def _transform_errors(self) -> Iterator[ArgumentError]:
        for transform in self._plan.transforms:
            small = transform.unproved(self.sizes)
            if small and (fault := transform.fault(self.sizes)):
                name = transform.argument
                message = f"the layout of {name} does not hold at {self._bindings(small)}: {fault}"
                expected = " and ".join(
                    f"{each} >= {transform.proved_from[each]}" for each in small
                )
                yield ArgumentError(message, name, "shape", expected, self.sizes[small[0]])

    def _undetermined(self, name: str) -> ArgumentError:
        k = self._plan.measures_with(name)[0]
        expr = self._plan.measures[k].expr
        message = (
            f"{self._measured(k)}, and {expr_text(expr)} = {self._values[k]} leaves {name} "
            f"undetermined{self._with_bindings([expr])}; add {name} to the signature as a Scalar"
        )
        return self._error(k, message, expr_text(expr))
