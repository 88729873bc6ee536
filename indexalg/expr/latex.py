"""Print forms as LaTeX, in the same order of terms as the Python text."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from indexalg.budget import spend
from indexalg.expr.form import Atom, Expr, Form
from indexalg.expr.operators import INDEX, Operator
from indexalg.expr.printing import Walk
from indexalg.expr.spelling import CLOSED, LATEX_BRACKETS, Dialect, Printed
from indexalg.expr.tables import Table, TableOperator

_LONG = 240  # characters: a longer subexpression is named, so that a chain of maps stays small
_ESCAPES = {
    **{character: "\\" + character for character in "_$%&#{} "},
    "\\": r"{\backslash}",
    "^": r"{\wedge}",
    "~": r"{\sim}",
    "<": r"{\lt}",
    ">": r"{\gt}",
}


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(c, c) if c.isprintable() else r"\ " for c in text)


@functools.lru_cache(maxsize=256)
def name_latex(name: str) -> str:
    r"""A name in math mode. Whatever it holds stays text, and no two names print alike.

    >>> print(name_latex("n"), name_latex("c_outer"), name_latex("h_w_fused"))
    n c_{\mathrm{outer}} \mathit{h\_w\_fused}
    """
    if re.fullmatch("[A-Za-z]'?", name):
        return name
    if re.fullmatch("[A-Za-z]_[A-Za-z0-9]+", name):
        return rf"{name[0]}_{{\mathrm{{{name[2:]}}}}}"
    return rf"\mathit{{{_escaped(name)}}}"


def text_latex(text: str) -> str:
    r"""Prose in math mode. Renderers disagree on escapes inside `\text`, so none is put there."""
    if re.fullmatch(r"[A-Za-z0-9 ,.:;()=]*", text):
        return text and rf"\text{{{text}}}"
    return rf"\mathrm{{{_escaped(text)}}}"


def parenthesized(latex: str) -> str:
    return LATEX_BRACKETS.format(latex)


def operator_latex(op: Operator, operands: Sequence[Printed]) -> Printed:
    """For `sympy.latex` of a result."""
    table = text_latex(op.table.abbreviated) if isinstance(op, TableOperator) else ""
    return op.latex.filled(operands, LATEX_BRACKETS, table)


def _product(parts: Sequence[str]) -> str:
    """Side by side, with a dot only where two numbers would run together."""
    return parts[0] + "".join((r" \cdot " if p[0].isdigit() else r"\,") + p for p in parts[1:])


LATEX = Dialect(
    "latex",
    words={">=": r"\ge", "==": "=", "!=": r"\ne", "and": r"\land", "or": r"\lor"},
    brackets=LATEX_BRACKETS,
    lone_term=CLOSED,
    power="{{{}}}^{{{}}}",
    product=_product,
)


class LatexPrinter(Walk):
    """Prints expressions over the named indices. `where` then defines the parts that it named."""

    def __init__(self, names: Sequence[str] = (), letter: str = r"\tau") -> None:
        super().__init__(LATEX)
        self.names = names
        self._letter = letter
        self.definitions: list[str] = []

    latex = Walk.text

    def listed(self, exprs: Iterable[Expr]) -> str:
        return r",\ ".join(map(self.latex, exprs))

    def where(self, *rows: str) -> str:
        """`rows`, one under the other, and under them the definitions of the names in them."""
        rows += tuple(rf"\quad\text{{where }} {each}" for each in self.definitions)
        if len(rows) == 1:
            return rows[0]
        stacked = r" \\[0.5em] ".join(rf"\displaystyle {row}" for row in rows)
        return rf"\begin{{array}}{{l}} {stacked} \end{{array}}"

    def variable(self, atom: Atom) -> str:
        return name_latex(self.names[atom.position] if atom.op == INDEX else atom.name)

    def table(self, table: Table) -> str:
        return text_latex(table.abbreviated)

    def kept(self, expr: Form, printed: Printed) -> Printed:
        if expr.atom is None or expr.atom.factors:
            return printed
        spend(30)
        if len(printed.text) > _LONG:
            name = f"{self._letter}_{{{len(self.definitions)}}}"
            self.definitions.append(f"{name} = {printed.text}")
            printed = Printed(name, CLOSED)
        self.known[expr] = printed
        return printed


def mapping_latex(printer: LatexPrinter, outputs: Sequence[Expr], separators: Sequence[int]) -> str:
    """The indices, an arrow, and the outputs, with a double bar between groups of axes."""
    cuts = [0, *separators, len(outputs)]
    groups = [printer.listed(outputs[start:stop]) for start, stop in pairwise(cuts)]
    indices = r",\ ".join(map(name_latex, printer.names))
    results = r" \;\middle\|\; ".join(groups)
    return rf"{parenthesized(indices)} \mapsto {parenthesized(results)}"


def map_latex(names: Sequence[str], outputs: Sequence[Expr], separators: Sequence[int] = ()) -> str:
    printer = LatexPrinter(names)
    return printer.where(mapping_latex(printer, outputs, separators))
