"""How an operator is written in one notation, and where its operands need brackets."""

from __future__ import annotations

from collections.abc import Sequence
from string import Template
from typing import NamedTuple

# How tightly a piece of text binds, from the loosest to a name or a call.
BITWISE, SUM, PRODUCT_OF_FACTORS, REMAINDER, QUOTIENT, CLOSED = range(6)

TEXT_BRACKETS = "({})"
LATEX_BRACKETS = r"\left({}\right)"


class Printed(NamedTuple):
    text: str
    binding: int
    spelling: Spelling | None = None  # of its outermost operator

    def at_least(self, binding: int, brackets: str) -> str:
        """The text, in brackets unless it binds that tightly."""
        return self.text if self.binding >= binding else brackets.format(self.text)


class Spelling(NamedTuple):
    """`template` has `$a` and `$b` for the operands, each of which must bind as `operands` says."""

    template: str
    binding: int
    operands: tuple[int, ...]

    def filled(self, operands: Sequence[Printed], brackets: str) -> Printed:
        texts = [each.at_least(needed, brackets) for each, needed in zip(operands, self.operands)]
        if self.binding == BITWISE and operands[0].spelling == self:
            texts[0] = operands[0].text  # a chain such as `a ^ b ^ c`
        return Printed(fill(self.template, texts), self.binding, self)


class Helper(NamedTuple):
    """A function of `a` and `b` that generated code defines, as its language lacks the operator."""

    name: str
    statements: tuple[str, ...]


def fill(template: str, operands: Sequence[str]) -> str:
    return Template(template).substitute(dict(zip("abc", operands)))


def enclosing(template: str, count: int) -> Spelling:
    """A spelling that encloses its operands, so that nothing needs brackets."""
    return Spelling(template, CLOSED, (BITWISE,) * count)


def bitwise(template: str) -> Spelling:
    return Spelling(template, BITWISE, (CLOSED, CLOSED))
