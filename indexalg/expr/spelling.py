"""How a notation writes sums, products and operators, and where operands need brackets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from string import Template, ascii_lowercase
from typing import NamedTuple

# How tightly a piece of text binds, from the loosest to a name or a call.
BRANCH, BITWISE, SUM, PRODUCT_OF_FACTORS, REMAINDER, QUOTIENT, CLOSED = range(7)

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
    """`template` has `$a`, `$b` and so on for operands, which must bind as `operands` says."""

    template: str
    binding: int
    operands: tuple[int, ...]

    def filled(self, operands: Sequence[Printed], brackets: str, table: str = "") -> Printed:
        texts = [each.at_least(needed, brackets) for each, needed in zip(operands, self.operands)]
        if self.binding == BITWISE and operands[0].spelling == self:
            texts[0] = operands[0].text  # a chain such as `a ^ b ^ c`
        return Printed(fill(self.template, texts, table), self.binding, self)


class Helper(NamedTuple):
    """A function of `a`, `b` and so on, for an operator that a generated language lacks."""

    name: str
    statements: tuple[str, ...]


def fill(template: str, operands: Sequence[str], table: str = "") -> str:
    return Template(template).substitute(dict(zip(ascii_lowercase, operands)), table=table)


def enclosing(template: str, count: int) -> Spelling:
    """A spelling that encloses its operands, so that nothing needs brackets."""
    return Spelling(template, CLOSED, (BRANCH,) * count)


def infix(template: str) -> Spelling:
    """An operator that languages rank differently, so it is bracketed wherever it is an operand."""
    return Spelling(template, BITWISE, (CLOSED, CLOSED))


def call(function: str, count: int) -> Spelling:
    return enclosing(f"{function}({', '.join(f'${x}' for x in ascii_lowercase[:count])})", count)


def with_term(text: str, number: int, term: str) -> str:
    """The sum `text`, which may be empty, and then `term` with the sign of `number`."""
    if not text:
        return f"-{term}" if number < 0 else term
    return f"{text} - {term}" if number < 0 else f"{text} + {term}"


class Dialect(NamedTuple):
    """All that `printing.Walk` knows of a notation. The defaults are Python's."""

    column: str  # the field of `Operator` that spells each operator
    operators: Mapping[str, Spelling | Helper] = {}  # those spelled otherwise, by their `node`
    words: Mapping[str, str] = {}  # relations, `and` and `or`, where they differ from Python's
    brackets: str = TEXT_BRACKETS
    brackets_tests: bool = False  # whether each part of an `and` or an `or` is bracketed
    lone_term: int = PRODUCT_OF_FACTORS  # how tightly a term of one factor must bind
    power: str = ""  # of a base and an exponent; without it, the factors are written out
    product: Callable[[Sequence[str]], str] = "*".join
    with_term: Callable[[str, int, str], str] = with_term
