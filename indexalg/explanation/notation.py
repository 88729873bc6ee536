"""Prose with formulas in it, written once and printed both as text and as LaTeX.

A stored explanation names `Phrase`, so it stays here.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from indexalg.expr.conditions import Claim
from indexalg.expr.form import Expr
from indexalg.expr.latex import LatexPrinter, name_latex, parenthesized, text_latex
from indexalg.expr.printing import claim_text, expr_text, tuple_text


class Phrase(NamedTuple):
    text: str
    latex: str  # for math mode


def say(template: str, *parts: Phrase | int) -> Phrase:
    """Our own words, with a part in place of each `{}`."""
    words = template.split("{}")
    text, latex = words[0], text_latex(words[0])
    for part, following in zip(parts, words[1:], strict=True):
        shown = Phrase(str(part), str(part)) if isinstance(part, int) else part
        text, latex = text + shown.text + following, latex + shown.latex + text_latex(following)
    return Phrase(text, latex)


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


COMMA = Phrase(", ", r",\ ")


def equation(left: Phrase, right: Phrase) -> Phrase:
    return joined([left, right], Phrase(" = ", " = "))


def within(start: Phrase, value: Phrase, stop: Phrase) -> Phrase:
    return Phrase(
        f"{start.text} <= {value.text} < {stop.text}",
        rf"{start.latex} \le {value.latex} < {stop.latex}",
    )


class Notation:
    """Expressions over one set of indices. In LaTeX, long parts are named with `letter`."""

    def __init__(self, names: Sequence[str], letter: str) -> None:
        self.names = names
        self.printer = LatexPrinter(names, letter)

    def __call__(self, expr: Expr) -> Phrase:
        return Phrase(expr_text(expr, self.names), self.printer.latex(expr))

    def row(self, exprs: Sequence[Expr]) -> Phrase:
        return Phrase(tuple_text(exprs, self.names), parenthesized(self.printer.listed(exprs)))

    def claim(self, claim: Claim) -> Phrase:
        return Phrase(claim_text(claim, self.names), self.printer.claim(claim))
