"""Buffers and signatures as LaTeX, for notebooks."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.buffers.geometry import Geometry
from indexalg.expr.conditions import Condition
from indexalg.expr.latex import LatexPrinter, mapping_latex, parenthesized, text_latex
from indexalg.maps.analysis import Analysis


def memory_latex(
    printer: LatexPrinter, dtype: str, geometry: Geometry, offset_factor: int, alignment: int | None
) -> str:
    """`float32[n, m]`, with a double bar between groups of axes, and whatever is no default."""
    groups = r" \;\middle\|\; ".join(printer.listed(geometry.shape[g]) for g in geometry.groups)
    details = {
        "strides": geometry.strides and parenthesized(printer.listed(geometry.strides)),
        "offset": geometry.offset and printer.latex(geometry.offset),
        "offset factor": offset_factor > 1 and offset_factor,
        "alignment": alignment,
    }
    shown = [rf",\ \text{{{name} }} {value}" for name, value in details.items() if value]
    return rf"{text_latex(dtype)}\left[{groups}\right]{''.join(shown)}"


def origin_latex(printer: LatexPrinter, found: Analysis) -> str:
    """The map that led to a buffer, and the logical shape that it started from."""
    formula = found.formula
    # The printer remembers how it wrote each index, and every map has names of its own.
    own = LatexPrinter(formula.names, r"\sigma")
    mapping = own.where(mapping_latex(own, formula.outputs, formula.separators))
    return rf"\text{{ from }} \left[{printer.listed(found.shape)}\right] \text{{ by }} {mapping}"


def assumptions_latex(printer: LatexPrinter, condition: Condition) -> list[str]:
    clauses = [r" \lor ".join(map(printer.comparison, clause)) for clause in condition]
    return [rf"\text{{assuming }} {clause}" for clause in clauses]


def displayed(printer: LatexPrinter, rows: Sequence[str]) -> str:
    return rf"$\displaystyle {printer.where(*rows or [text_latex('no parameters')])}$"
