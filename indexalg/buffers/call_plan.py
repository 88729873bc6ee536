"""What a signature works out once: its parameters, how to solve its sizes, and what to check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.algebra.domain.deciding import check_is_consistent
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.size_solving import Tiers, equation, plan_sizes
from indexalg.algebra.domain.sizes import divisor_sizes, holds_at
from indexalg.algebra.prove.predicates import follows
from indexalg.algebra.prove.scope import Scope
from indexalg.buffers.geometry import BufferSpec, spec_of
from indexalg.buffers.scalar import Scalar, ScalarSpec
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.branches import met_where
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    Comparison,
    Condition,
    comparisons_of,
    conjunction,
    disjunction,
    exprs_of,
    mapped,
    parts_of,
)
from indexalg.expr.form import Atom, Expr, atoms_of, has_indices, size, size_atom, size_names
from indexalg.expr.operators import POW2
from indexalg.expr.symbols import Symbols
from indexalg.nests.nest import always_defined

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
    claim: Claim
    sizes: tuple[str, ...]

    @classmethod
    def of(cls, reason: str, claim: Claim) -> SizeCondition:
        return cls(reason, claim, tuple(size_names(exprs_of([claim]))))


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
        condition = [*condition, *(claim for each in buffers for claim in each.condition)]
        measures = _measures(declared)
        exprs = [*(measure.expr for measure in measures), *logical, *maps, *exprs_of(condition)]

        self.added = _undetermined(measures, size_names(exprs))
        _check_names_are_free(declared, self.added, size_names(exprs))
        order = [name for name in declared if name not in outputs] + [*self.added, *outputs]
        self.parameters = {name: declared.get(name, spec_of(Scalar())) for name in order}
        self.buffers = {k: v for k, v in self.parameters.items() if isinstance(v, BufferSpec)}
        self.outputs = outputs
        self.measures = _measures(self.parameters)
        self.steps = plan_sizes(tiers_of(self.measures))
        self.sizes = tuple([step.name for step in self.steps])
        self.shaping_sizes = frozenset(size_names([*extents, *maps]))

        domain = Domain.of((), exprs, symbols, condition, extents)
        check_is_consistent(domain, condition, ())
        # Each guard is checked as soon as its sizes are bound, so that nothing divides by 0.
        defined = [SizeCondition.of(why, claim) for why, claim in _operand_limits(exprs)]
        self.guards = [*_size_limits(domain, exprs, symbols, defined), *defined]
        requirements = [SizeCondition.of("a logical extent needs", Comparison(n)) for n in logical]
        for claim in domain.sizes.condition:
            requirements.append(SizeCondition.of("the signature assumes", claim))
        self.requirements = [each for each in requirements if _depends_on_sizes(each)]
        self.requirements += list(self._limits_of_proofs())

    def measures_with(self, name: str) -> list[int]:
        return [k for k, each in enumerate(self.measures) if name in size_names([each.expr])]

    def _limits_of_proofs(self) -> Iterator[SizeCondition]:
        """A call must keep to the limits under which a layout was proved, unless it is empty."""
        steps = [(name, step) for name, each in self.buffers.items() for step in each.transforms]
        claims = [each.claim for each in (*self.guards, *self.requirements)]
        checked = Scope({size_atom(n): (None, None) for n in self.sizes}, comparisons_of(claims))
        for argument, step in steps:
            # A size that is not the call's has dropped out of the chain, and may as well be 1.
            ones = {name: 1 for name in step.size_names if name not in self.sizes}
            shape = substitute(step.shape, for_sizes(ones))
            for atom, (least, _) in step.domain.sizes.limits.items():
                if atom.name in ones or least is None or checked.proves(atom.form - least):
                    continue
                is_empty_below = least == 1 and checked.proves(atom.form)
                if not (is_empty_below and _vanishes(shape, atom.name)) and 0 not in shape:
                    is_empty = [Comparison(n, "==") for n in shape if not isinstance(n, int)]
                    reason = f"the layout of {argument} needs"
                    is_covered = disjunction([Comparison(atom.form - least), *is_empty])
                    yield SizeCondition.of(reason, is_covered)


def at_sizes(exprs: Sequence[Expr], sizes: Mapping[str, Expr]) -> tuple[Expr, ...] | None:
    """`exprs` with these values put in, or `None` if one is undefined there."""
    try:
        return substitute(exprs, for_sizes(sizes))
    except UndecidedError:
        raise
    except IndexAlgError:
        return None


def _vanishes(exprs: Sequence[Expr], name: str) -> bool:
    """Whether one of them is plainly 0 where that size is."""
    return any(at_sizes([expr], {name: 0}) == (0,) for expr in exprs)


def _depends_on_sizes(requirement: SizeCondition) -> bool:
    if not requirement.sizes and not holds_at([requirement.claim], {}):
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
    domain: Domain, exprs: Sequence[Expr], symbols: Symbols, defined: Sequence[SizeCondition]
) -> Iterator[SizeCondition]:
    in_divisors = divisor_sizes(exprs)
    always = comparisons_of([each.claim for each in defined])
    divisors = [each.expr for each in always if each.relation == "!="]
    for atom, (least, most) in domain.sizes.limits.items():
        symbol = symbols.get(atom.name)
        if symbol is not None and (symbol.is_nonnegative or symbol.is_nonpositive):
            reason = "its sympy symbol declares"
        else:
            reason = f"a size in {'a divisor' if atom.name in in_divisors else 'an extent'} needs"
            # The algebra takes each extent as at least 1, but a call may pass no elements.
            least = 0 if least == 1 and not _vanishes(divisors, atom.name) else least
        if least is not None:
            yield SizeCondition.of(reason, Comparison(atom.form - least))
        if most is not None:
            yield SizeCondition.of(reason, Comparison(most - atom.form))


def _operand_limits(exprs: Sequence[Expr]) -> Iterator[tuple[str, Claim]]:
    """What gives each operator a value, and the words that lead up to it; inner ones first."""
    anything = Scope({size_atom(name): (None, None) for name in size_names(exprs)})
    for atom in atoms_of(exprs):
        for reason, limit in _limits(atom):
            if isinstance(limit.expr, int) or has_indices(limit.expr):
                continue
            for spared in parts_of(_where_not_met(atom, exprs), "and"):
                if not follows(anything.assuming(comparisons_of([spared.negated()])), limit):
                    either = always_defined([disjunction([spared, limit])], anything)
                    yield reason, limit if spared == FALSE else conjunction(either)


def _where_not_met(atom: Atom, exprs: Sequence[Expr]) -> Claim:
    """The sizes at which no branch leads to it. A test on indices is no condition on a call."""
    is_met = met_where(exprs, lambda each: TRUE if each is atom else FALSE)
    return mapped(is_met.negated(), lambda test: FALSE if has_indices(test.expr) else test)


def _limits(atom: Atom) -> Iterator[tuple[str, Comparison]]:
    if not atom.args:
        return
    if atom.operator.divides:
        yield "a divisor needs", Comparison(atom.args[1], "!=")
    reason = "a shift needs" if atom.op == POW2 else f"{atom.operator.description} needs"
    for operand, (least, most) in zip(atom.args, atom.operator.accepts):
        if isinstance(least, int):
            yield reason, Comparison(operand - least)
        if isinstance(most, int):
            yield reason, Comparison(most - operand)
