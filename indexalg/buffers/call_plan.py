"""What a signature works out once: its parameters, how to solve its sizes, and what to check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.algebra.domain import Domain
from indexalg.algebra.size_solving import Tiers, equation, plan_sizes
from indexalg.algebra.sizes import divisor_sizes
from indexalg.buffers.operand_limits import operand_limits
from indexalg.buffers.scalar import Scalar, ScalarSpec
from indexalg.buffers.specs import BufferSpec, spec_of
from indexalg.buffers.transform_checks import transforms_of
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Clause, Comparison, Condition, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size, size_names
from indexalg.expr.symbols import Symbols

Specs: TypeAlias = "Mapping[str, BufferSpec | ScalarSpec]"

# Sizes are bound from the earliest of these that gives them, and are checked in this order.
FIELDS = ("value", "shape", "strides", "offset")


class Measure(NamedTuple):
    """One integer that a call supplies, and what it must equal."""

    argument: str
    field: str
    axis: int
    expr: Expr

    @property
    def label(self) -> str:
        if self.field in ("shape", "strides"):
            return f"{self.argument}.{self.field}[{self.axis}]"
        if self.field == "value":
            return f"the argument {self.argument}"
        return f"the offset of {self.argument}"

    @property
    def may_be_unused(self) -> bool:
        """Whether some arrays place no element by it."""
        return self.field in ("strides", "offset")


class SizeCondition(NamedTuple):
    """A condition on sizes. `reason` reads as the start of a sentence that ends with it."""

    reason: str
    clause: Clause
    sizes: tuple[str, ...]

    @classmethod
    def of(cls, reason: str, *clause: Comparison) -> SizeCondition:
        return cls(reason, clause, tuple(size_names(exprs_of([clause]))))

    def holds(self, sizes: Mapping[str, int]) -> bool:
        values = evaluate(exprs_of([self.clause]), (), sizes)
        return any(each.test(value) for each, value in zip(self.clause, values))


def tiers_of(measures: Sequence[Measure], left_out: frozenset[int] = frozenset()) -> Tiers:
    kept = [(m.field, equation(m.expr, k)) for k, m in enumerate(measures) if k not in left_out]
    return tuple([tuple([each for field, each in kept if field == tier]) for tier in FIELDS])


def _measures_of(name: str, parameter: BufferSpec | ScalarSpec) -> Iterator[Measure]:
    if isinstance(parameter, ScalarSpec):
        if parameter.kind is int:
            yield Measure(name, "value", 0, size(name))
        return
    geometry = parameter.geometry
    for axis, extent in enumerate(geometry.shape + parameter.element.lane_axis):
        yield Measure(name, "shape", axis, extent)
    for axis, stride in enumerate(geometry.strides or ()):
        yield Measure(name, "strides", axis, stride)
    if geometry.offset:
        yield Measure(name, "offset", 0, geometry.offset)


def _measures(parameters: Specs) -> list[Measure]:
    measures = [m for name, each in parameters.items() for m in _measures_of(name, each)]
    return sorted(measures, key=lambda measure: FIELDS.index(measure.field))


def _undetermined(measures: Sequence[Measure], names: Sequence[str]) -> list[str]:
    """The sizes to pass as scalars: while some do not follow, the first of them by name."""
    tiers = tiers_of(measures)
    added: list[str] = []
    while True:
        solved = {step.name for step in plan_sizes(tiers, frozenset(added))}
        if not (missing := set(names).difference(solved, added)):
            return added
        added.append(min(missing))


class CallPlan:
    """`declared` holds buffers as they are before flattening; `outputs` names some of them."""

    def __init__(
        self, declared: Specs, outputs: tuple[str, ...], condition: Condition, symbols: Symbols
    ) -> None:
        buffers = [each for each in declared.values() if isinstance(each, BufferSpec)]
        logical = [extent for each in buffers for extent in each.logical_shape]
        extents = [*(extent for each in buffers for extent in each.geometry.shape), *logical]
        maps = [output for each in buffers for output in each.map_outputs]
        maps += [expr for each in buffers for expr in exprs_of(each.where)]
        condition = [*condition, *(clause for each in buffers for clause in each.condition)]
        measures = _measures(declared)
        exprs = [*(measure.expr for measure in measures), *logical, *maps, *exprs_of(condition)]

        self.added = _undetermined(measures, size_names(exprs))
        _check_names_are_free(declared, self.added, size_names(exprs))
        order = [name for name in declared if name not in outputs] + [*self.added, *outputs]
        self.parameters = {name: declared.get(name, spec_of(Scalar())) for name in order}
        self.buffers = {k: v for k, v in self.parameters.items() if isinstance(v, BufferSpec)}
        self.outputs = outputs
        self.measures = _measures(self.parameters)
        self.tiers = tiers_of(self.measures)
        self.steps = plan_sizes(self.tiers)
        self.sizes = tuple([step.name for step in self.steps])
        self.shaping_sizes = frozenset(size_names([*extents, *maps]))
        self.transforms = [
            each for item in self.buffers.items() for each in transforms_of(*item, self.sizes)
        ]

        domain = Domain.of((), exprs, symbols, condition, extents)
        # Each guard is checked as soon as its sizes are bound, so that nothing divides by 0.
        self.guards = list(_size_limits(domain, exprs, symbols))
        self.guards += [SizeCondition.of(why, *clause) for why, clause in operand_limits(exprs)]
        requirements = [SizeCondition.of("a logical extent needs", Comparison(n)) for n in logical]
        for clause in domain.sizes.condition:
            requirements.append(SizeCondition.of("the signature assumes", *clause))
        self.requirements = [each for each in requirements if _depends_on_sizes(each)]

    def measures_with(self, name: str) -> list[int]:
        return [k for k, each in enumerate(self.measures) if name in size_names([each.expr])]


def _depends_on_sizes(requirement: SizeCondition) -> bool:
    if not requirement.sizes and not requirement.holds({}):
        raise IndexAlgError("a condition in assume= is false whatever the sizes are")
    return bool(requirement.sizes)


def _check_names_are_free(declared: Specs, added: Sequence[str], sizes: Sequence[str]) -> None:
    for name, parameter in declared.items():
        if isinstance(parameter, ScalarSpec) and parameter.kind is not int and name in sizes:
            raise IndexAlgError(
                f"{name} is a size, so its Scalar must be an integer, not {parameter.dtype}"
            )
        if name in added:
            raise IndexAlgError(
                f"the size {name} must be passed as a scalar, but a buffer has that name; "
                "rename one of them"
            )


def _size_limits(
    domain: Domain, exprs: Sequence[Expr], symbols: Symbols
) -> Iterator[SizeCondition]:
    divisors = divisor_sizes(exprs)
    for atom, (least, most) in domain.sizes.limits.items():
        symbol = symbols.get(atom.name)
        if symbol is not None and (symbol.is_nonnegative or symbol.is_nonpositive):
            reason = "its sympy symbol declares"
        elif atom.name in divisors:
            reason = "a size in a divisor needs"
        else:
            # The algebra takes a size in an extent as at least 1, but a call may pass no elements.
            reason = "a size in an extent needs"
            least = 0 if least == 1 else least
        if least is not None:
            yield SizeCondition.of(reason, Comparison(atom.form - least))
        if most is not None:
            yield SizeCondition.of(reason, Comparison(most - atom.form))
