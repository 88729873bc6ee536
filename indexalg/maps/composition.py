"""Simplify a map on its shape, and put two layouts together."""

from __future__ import annotations

from indexalg.algebra.rewriting import readable
from indexalg.expr.symbols import adopt_all
from indexalg.iterators.digits import as_digits
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula


def simplified(found: Analysis) -> Formula:
    """An equal map on the domain."""
    formula = found.formula
    if found.domain.is_empty:
        return formula
    outputs = readable([as_digits(found.scope, output) for output in found.outputs])
    simple = formula.with_outputs(outputs, formula.separators, found.symbols)
    return simple._replace(supplied=formula.supplied)


def composed(first: Analysis, second: Analysis) -> Analysis:
    """One layout that packs as the two do in turn. `second` is on the cells of `first`."""
    symbols = dict(first.symbols)
    adopt_all(symbols, second.symbols)
    condition = list(dict.fromkeys([*first.condition, *second.condition]))

    def with_formula(formula: Formula) -> Analysis:
        allocated, names = second.transformed_shape, second.axis_names
        return Analysis(formula, first.ranges, condition, symbols, allocated, names)

    return with_formula(simplified(with_formula(first.formula.then(second.formula))))
