"""Simplify a map on its shape, and put two layouts together."""

from __future__ import annotations

from indexalg.algebra.domain import from_zero
from indexalg.algebra.rewriting import readable
from indexalg.errors import IndexAlgError
from indexalg.expr.symbols import adopt_all
from indexalg.iterators.digits import as_digits
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import check_axis_names, keeping_sizes
from indexalg.maps.formula import Formula


def simplified(found: Analysis) -> Formula:
    """An equal map on the domain."""
    formula = found.formula
    if found.domain.is_empty:
        return formula
    outputs = readable([as_digits(found.scope, output) for output in found.outputs])
    simple = formula.with_outputs(outputs, formula.separators, found.symbols)
    return simple._replace(supplied=formula.supplied)


def continued(first: Analysis, formula: Formula) -> Analysis:
    """`formula` on the cells of `first`."""
    symbols = dict(first.symbols)
    adopt_all(symbols, formula.symbols)
    second = Analysis(formula, from_zero(first.transformed_shape), first.condition, symbols)
    return keeping_sizes(second, [first])


def composed(first: Analysis, second: Analysis) -> Analysis:
    """One layout that packs as the two do in turn. `second` is on the cells of `first`."""
    if second.where:
        raise IndexAlgError("the next layout has where=; give that condition to the first layout")
    symbols = dict(first.symbols)
    adopt_all(symbols, second.symbols)
    known = {*first.condition, *first.domain.sizes.assumptions()}
    condition = [*first.condition, *[each for each in second.condition if each not in known]]

    def with_formula(formula: Formula) -> Analysis:
        allocated, names = second.transformed_shape, second.axis_names
        found = Analysis(formula, first.ranges, condition, symbols, allocated, names, first.where)
        check_axis_names(found)
        return keeping_sizes(found, [first, second])

    return with_formula(simplified(with_formula(first.formula.then(second.formula))))
