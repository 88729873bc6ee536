"""Prose with formulas in it, written once and printed both as text and as LaTeX.

A stored explanation names `Phrase`, so it stays here.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from indexalg.algebra.simplify.rewriting import readable
from indexalg.expr.conditions import Claim
from indexalg.expr.form import Expr, lone_atom
from indexalg.expr.latex import LatexPrinter, mapping_latex, name_latex, parenthesized, text_latex
from indexalg.expr.operators import BRANCHES
from indexalg.expr.printing import abbreviated, claim_text, expr_text, map_text, tuple_text
from indexalg.maps.formula import Formula


class Phrase(NamedTuple):
    text: str
    latex: str  # for math mode


NOTHING = Phrase("", "")
COMMA = Phrase(", ", r",\ ")


def say(template: str, *parts: Phrase) -> Phrase:
    """Our own words, with a part in place of each `{}`."""
    first, *others = map(words, template.split("{}"))
    return joined([first, *itertools.chain(*zip(parts, others, strict=True))], NOTHING)


def words(text: str) -> Phrase:
    return Phrase(text, text_latex(text))


def name(text: str) -> Phrase:
    return Phrase(text, name_latex(text))


def joined(parts: Iterable[Phrase], between: Phrase) -> Phrase:
    listed = list(parts)
    return Phrase(
        between.text.join(part.text for part in listed),
        between.latex.join(part.latex for part in listed),
    )


def equation(left: Phrase, right: Phrase) -> Phrase:
    return joined([left, right], Phrase(" = ", " = "))


class Notation:
    """Expressions over one set of indices. In LaTeX, long parts are named with `letter`."""

    def __init__(self, names: Sequence[str], letter: str = r"\tau") -> None:
        self.names = names
        self.printer = LatexPrinter(names, letter)

    def __call__(self, expr: Expr) -> Phrase:
        return Phrase(expr_text(expr, self.names), self.printer.latex(expr))

    def row(self, exprs: Sequence[Expr]) -> Phrase:
        return Phrase(tuple_text(exprs, self.names), parenthesized(self.printer.listed(exprs)))

    def claim(self, claim: Claim) -> Phrase:
        return Phrase(claim_text(claim, self.names), self.printer.claim(claim))

    def tidy(self, expr: Expr) -> Phrase:
        """As a person would write it."""
        return self(readable([expr])[0])

    def within(self, start: Expr, value: Expr, stop: Expr) -> Phrase:
        low, middle, high = map(self._compared, (start, value, stop))
        return joined([joined([low, middle], Phrase(" <= ", r" \le ")), high], Phrase(" < ", " < "))

    def _compared(self, expr: Expr) -> Phrase:
        """In text, a branch binds more loosely than a comparison."""
        text, latex = self(expr)
        is_branch = (atom := lone_atom(expr)) is not None and atom.op in BRANCHES
        return Phrase(f"({text})" if is_branch else text, latex)

    def mapping(self, formula: Formula) -> Phrase:
        return Phrase(
            map_text(self.names, formula.outputs, formula.separators, abbreviated),
            mapping_latex(self.printer, formula.outputs, formula.separators),
        )

    def assuming(self, phrase: Phrase, condition: Sequence[Claim]) -> Phrase:
        if not condition:
            return phrase
        return say("{}, assuming {}", phrase, joined(map(self.claim, condition), words("; ")))
