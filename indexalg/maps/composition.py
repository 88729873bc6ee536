"""Simplify a map on its shape, put two layouts together, and find where two maps differ."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from indexalg.algebra.domain.deciding import check_is_consistent
from indexalg.algebra.domain.domain import Domain, from_zero
from indexalg.algebra.domain.sizes import Span
from indexalg.algebra.simplify.rewriting import readable
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import indicator
from indexalg.expr.form import index, size, size_names
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Symbols, joined_symbols
from indexalg.expr.tables import declared_in
from indexalg.inversion.derivation import inverse_of
from indexalg.iterators.digits import as_digits
from indexalg.iterators.equivalence import find_difference
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import check_axis_names, keeping_sizes, on_common_sizes, read_ranges
from indexalg.maps.formula import Formula, Refusals


def simplified(analysis: Analysis) -> Formula:
    """An equal map on the domain."""
    formula = analysis.formula
    if analysis.domain.is_empty:
        return formula
    outputs = readable([as_digits(analysis.scope, output) for output in analysis.outputs])
    simple = formula.with_outputs(outputs, formula.separators, analysis.symbols)
    return simple._replace(supplied=formula.supplied)


def continued(first: Analysis, formula: Formula) -> Analysis:
    """`formula` on the cells of `first`."""
    symbols = joined_symbols(first.symbols, formula.symbols)
    second = Analysis(formula, from_zero(first.transformed_shape), first.condition, symbols)
    return keeping_sizes(second, [first])


def composed(first: Analysis, second: Analysis) -> Analysis:
    """One layout that packs as the two do in turn. `second` is on the cells of `first`."""
    if second.where:
        raise IndexAlgError("the next layout has where=; give that condition to the first layout")
    symbols = joined_symbols(first.symbols, second.symbols)
    known = {*first.condition, *first.domain.sizes.assumptions()}
    condition = [*first.condition, *[each for each in second.condition if each not in known]]

    def with_formula(formula: Formula) -> Analysis:
        allocated, names = second.transformed_shape, second.axis_names
        analysis = Analysis(
            formula, first.ranges, condition, symbols, allocated, names, first.where
        )
        check_axis_names(analysis)
        return keeping_sizes(analysis, [first, second])

    return with_formula(simplified(with_formula(first.formula.then(second.formula))))


def difference_between(call: Refusals, second: Formula, assume: Any) -> Point | None:
    """Where the map of `call` and `second` differ, or `None` if they are proved equal."""
    first = call.formula
    first.check_rank(len(second.names), "the other map")
    if len(first.outputs) != len(second.outputs):
        raise IndexAlgError(
            f"the map has {len(first.outputs)} outputs, and the other {len(second.outputs)}"
        )
    reader = Reader(joined_symbols(first.symbols, second.symbols))
    reader.declare(assume, declared_in(second.outputs).values())
    first, second = first.with_declarations(reader), second.with_declarations(reader)
    ranges: list[Span] = [(0, size(f"extent of {name}")) for name in first.names]
    if call.given is not None:
        ranges = read_ranges(call, reader)
    sizes = size_names([*itertools.chain(*ranges), *second.outputs])  # these hide an index
    reader.indices = {name: index(k) for k, name in enumerate(first.names) if name not in sizes}
    condition, symbols = reader.conditions(assume), reader.symbols
    domain = Domain.of(ranges, first.outputs + second.outputs, symbols, condition)
    check_is_consistent(domain, condition, first.names)
    for one, other in ((first, second), (second, first)):
        is_identity = other.outputs == tuple(map(index, range(len(ranges))))
        if is_identity and one.stages is not None and _is_round_trip(*one.stages, ranges, symbols):
            return None
    difference = find_difference(first.outputs, second.outputs, domain)
    return None if difference is None else difference[0]


def are_equivalent(first: Analysis, second: Analysis) -> bool:
    """Whether the two store the same indices in the same cells, at all sizes that both allow."""
    shapes = [(*each.shape, *each.transformed_shape) for each in (first, second)]
    if (len(first.shape), len(shapes[0])) != (len(second.shape), len(shapes[1])):
        return False
    box = on_common_sizes(first, second, first.ranges)
    if find_difference(shapes[0], shapes[1], box.with_box((), ())):
        return False
    stored = [[indicator(*each.where)] for each in (first, second)]
    domain = box.with_where(first.where)
    outputs = first.formula.outputs, second.formula.outputs
    return not find_difference(stored[0], stored[1], box) and not find_difference(*outputs, domain)


def _is_round_trip(there: Formula, back: Formula, ranges: Sequence[Span], symbols: Symbols) -> bool:
    """Whether `back` is, as written, the inverse that is derived for `there`."""
    analysis = Analysis(there, ranges, (), symbols)
    try:
        boxes = [analysis.spanned_cells(with_offsets) for with_offsets in (True, False)]
        solutions = [analysis.derive(cells).solution for cells in boxes]
    except IndexAlgError:
        return False
    return any(each is not None and inverse_of(each) == back.outputs for each in solutions)
