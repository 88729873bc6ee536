"""What a caller gives a layout beyond its map: values for sizes, an allocation, and names."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import sympy

from indexalg.algebra.domain.deciding import check_is_consistent, find_witness
from indexalg.algebra.domain.domain import Domain, from_zero
from indexalg.algebra.domain.sizes import Sizes, Span, sized_divisors, sizes_outside_shifts
from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.budget import attempt, where_defined
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_sizes, substitute, substituted
from indexalg.expr.conditions import FALSE, Comparison, Condition, disjunction, tidied
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, has_sizes, index, size, size_names, uses
from indexalg.expr.from_text import check_index_names
from indexalg.expr.from_tvm import tvm_kind
from indexalg.expr.printing import claim_text, expr_text, point_text, sizes_text, tuple_text
from indexalg.expr.reader import Reader, sequence
from indexalg.expr.symbols import Symbols, is_name, joined_symbols, name_of
from indexalg.expr.tables import Table
from indexalg.expr.tracing import trace_condition
from indexalg.iterators.extremes import Bounder
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Refusals


def bound(analysis: Analysis, sizes: Mapping[str, Expr], symbols: Symbols) -> Analysis:
    """The layout with `sizes` bound. Its transformed shape is this one's at those sizes."""
    values = for_sizes(sizes)
    divisors = _dividing_sizes([*analysis.formula.all_outputs, *analysis.shape], values)
    condition, has_zero = _condition_at(analysis.domain.sizes, sizes, divisors)
    shape = substitute(analysis.shape, values)
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        raise IndexAlgError(f"these sizes give the shape {tuple_text(shape)} a negative extent")
    # No formula was derived for a size of 0, though any shape holds an empty image.
    is_covered = not has_zero or 0 in shape
    allocated = analysis.allocated
    if is_covered:
        with contextlib.suppress(IndexAlgError):  # these sizes may have a shape, if not all do
            allocated = analysis.transformed_shape
    if allocated is not None:
        allocated = substitute(allocated, values)
        allocated = tuple(max(n, 0) if isinstance(n, int) else n for n in allocated)
    formula = analysis.formula.with_sizes(sizes, symbols)
    where = tidied(substituted(analysis.where, values))
    instance = Analysis(
        formula, from_zero(shape), condition, symbols, allocated, analysis.axis_names, where
    )
    check_axis_names(instance)
    # A stored allocation may date from a release that took each size to be at least 1.
    if allocated is not None and analysis.allocated is not None and 0 in sizes.values():
        check_allocation(instance, allocated)
    return keeping_sizes(instance, [analysis], may_narrow=True) if instance.size_names else instance


def _dividing_sizes(exprs: Sequence[Expr], values: Mapping[Atom, Expr]) -> set[str]:
    """Those in a divisor that these values may make 0, as they cannot make `max(n, 1)`."""
    doubtful = sized_divisors(exprs)
    with contextlib.suppress(IndexAlgError):  # one holds another that is 0
        pairs = zip(doubtful, substitute(doubtful, values))
        doubtful = [divisor for divisor, value in pairs if uses(value) or not value]
    return sizes_outside_shifts(doubtful)


def keeping_sizes(
    analysis: Analysis, parts: Sequence[Analysis], may_narrow: bool = False
) -> Analysis:
    """`analysis`, with a condition against each default that changes the sizes that `parts` allow.

    Defaults follow from the shape, but the caller did not write a derived shape.
    """
    condition: Condition = []
    for atom, (default, _) in analysis.domain.sizes.limits.items():
        owners = [part.domain.sizes for part in parts if atom in part.domain.sizes.limits]
        bounds = [sizes.limits[atom][0] for sizes in owners]
        least = max([bound for bound in bounds if isinstance(bound, int)], default=None)
        is_narrower = isinstance(default, int) and (least is None or least < default)
        if not owners or least == default or (may_narrow and is_narrower):
            continue
        if least is not None:
            condition.append(Comparison(atom.form - least))
        elif default is not None and not any(s.scope.proves(atom.form - default) for s in owners):
            any_sign = disjunction([Comparison(-1 - atom.form), Comparison(atom.form)])
            condition.append(any_sign)
    return analysis.assuming(condition) if condition else analysis


def on_common_sizes(first: Analysis, second: Analysis, ranges: Sequence[Span] = ()) -> Domain:
    """`ranges`, at the sizes that both layouts allow. Those are matched by name."""
    symbols = joined_symbols(first.symbols, second.symbols)
    condition = [*first.domain.sizes.assumptions(), *second.domain.sizes.assumptions()]
    sizes = list(map(size, {*first.size_names, *second.size_names}))
    domain = Domain.of(ranges, sizes, symbols, condition)
    check_is_consistent(domain, condition, ())
    return domain


def _condition_at(
    allowed: Sizes, sizes: Mapping[str, Expr], divisors: Container[str]
) -> tuple[Condition, bool]:
    """What is left to assume once `sizes` are bound, which must meet all that was assumed.

    A size that was taken as at least 1 may be 0, unless it divides; the flag says if one is.
    """
    required, has_zero = list(allowed.condition), False
    for atom, (least, most) in allowed.limits.items():
        if atom.name not in sizes:
            continue
        if least == 1 and sizes[atom.name] == 0 and atom.name not in divisors:
            has_zero = True
        elif least is not None:
            required.append(Comparison(atom.form - least))
        if most is not None:
            required.append(Comparison(most - atom.form))
    left = substituted(required, for_sizes(sizes))
    for claim, at_sizes in zip(required, left):
        if at_sizes == FALSE:
            texts = {
                n: v.abbreviated if isinstance(v, Table) else expr_text(v) for n, v in sizes.items()
            }
            given = sizes_text(texts)
            raise IndexAlgError(f"the layout assumes {claim_text(claim)}, but {given}")
    return tidied(left), has_zero


def check_allocation(analysis: Analysis, allocated: Sequence[Expr]) -> None:
    """Refuse a transformed shape that is not shown to hold the image."""
    outputs, domain = analysis.outputs, analysis.domain
    if len(allocated) != len(outputs):
        raise IndexAlgError(
            f"transformed_shape has rank {len(allocated)}, but the map has {len(outputs)} outputs"
        )
    if domain.is_empty:
        return
    sizes = domain.sizes_with_points()
    # Bounds on the whole box are often enough, and are found sooner than those under a condition.
    tries = [(Bounder(domain.box), 1 / 4)] if domain.where else []
    tries.append((Bounder(domain), 0.99))  # not all, so that a counterexample is still sought
    for axis, (output, given) in enumerate(zip(outputs, allocated)):
        least, most = analysis.shape_rule.ends(output) or (None, None)
        is_within = _lies_within(sizes, least, most, given)
        for bounder, share in tries:
            with attempt(share, is_extra=True), where_defined():
                is_within = is_within or _lies_within(sizes, *bounder.ends(output), given)
        if not is_within:
            _check_holds(analysis, axis, given)


def _lies_within(sizes: Scope, least: Expr | None, most: Expr | None, extent: Expr) -> bool:
    if least is None or most is None:
        return False
    return shows(sizes, Comparison(least), Comparison(simplify_one(sizes, extent - 1 - most)))


def _check_holds(analysis: Analysis, axis: int, extent: Expr) -> None:
    output = analysis.outputs[axis]
    given = f"axis {axis} of transformed_shape is {expr_text(extent)}"
    way_out = "; relate the sizes with assume=" if analysis.domain.sizes else ""
    outside = disjunction([Comparison(-1 - output), Comparison(output - extent)])
    doubt = f"{given}, which was not shown to hold the map{way_out}"
    witness = find_witness(analysis.domain, outside, doubt)
    if witness is not None:
        (value,) = evaluate([output], *witness)
        need = (
            f"output {axis} goes negative: it is {value}"
            if value < 0
            else f"the map needs {value + 1}"
        )
        raise IndexAlgError(f"{given}, and {need} at the index {point_text(*witness)}{way_out}")


def read_axis_names(given: Any) -> tuple[str, ...]:
    """From a list of names or sympy symbols, or from one text such as `"row, col"`."""
    items = given.replace(",", " ").split() if isinstance(given, str) else sequence(given, "names")
    for item in items:
        if not isinstance(item, str | sympy.Symbol) or not is_name(name_of(item).strip()):
            raise IndexAlgError(f"each of names must be a Python name, and {quoted(item)} is none")
    return tuple([name_of(item).strip() for item in items])


def check_axis_names(analysis: Analysis) -> None:
    names, count = analysis.axis_names, len(analysis.formula.outputs)
    if names is None:
        return
    if len(names) != count:
        raise IndexAlgError(f"names has {len(names)} entries, but the map has {count} outputs")
    check_index_names(list(names))
    if taken := sorted(set(names).intersection([*analysis.size_names, *analysis.tables])):
        kind = "table" if taken[0] in analysis.tables else "size"
        raise IndexAlgError(f"{taken[0]} is the name of a {kind}, so it cannot name an axis too")


def read_where(given: Any, names: Sequence[str], outer: Reader) -> Condition:
    """A condition on the named indices, or a list of them. Its sizes become those of `outer`."""
    if isinstance(given, list | tuple):
        return [claim for each in given for claim in read_where(each, names, outer)]
    if callable(given) and not isinstance(given, sympy.Basic) and not tvm_kind(given):
        return tidied([trace_condition(given, names, outer.symbols)])
    reader = Reader(outer.symbols, {name: index(position) for position, name in enumerate(names)})
    reader.tables = outer.tables
    condition = reader.conditions(given, "where")
    outer.symbols.update({name: s for name, s in reader.symbols.items() if name not in names})
    return condition


def read_ranges(call: Refusals, reader: Reader) -> list[Span]:
    """The shape or the ranges that a call on a map was given."""
    call.ranges = ranges = [reader.range(each) for each in sequence(call.given, "a shape")]
    call.formula.check_rank(len(ranges), "the shape")
    if has_sizes(itertools.chain(*ranges)):
        check_is_box(call.formula.names, ranges)
    return ranges


def check_is_box(names: Sequence[str], ranges: Sequence[Span]) -> None:
    """In the shape `("n", "i + 1")`, `i` would be a new size, which is not what was meant."""
    if set(names).isdisjoint(size_names(itertools.chain(*ranges))):
        return
    earlier: set[str] = set()
    for axis, (start, stop) in enumerate(ranges):
        own = size_names([start, stop])
        if indices := [name for name in own if name in names[:axis] and name not in earlier]:
            condition = f"{expr_text(start)} <= " if start else ""
            raise IndexAlgError(
                f"the extent of {names[axis]} names the index {indices[0]}; for a domain that is "
                "no box, give a Layout the whole extent and a condition such as "
                f'where="{condition}{names[axis]} < {expr_text(stop)}", or else rename the size'
            )
        earlier.update(own)
