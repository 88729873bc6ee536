"""Read MLIR's affine and semi-affine maps."""

from __future__ import annotations

import re

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, ceiling_division, within_limits
from indexalg.expr.form import Expr, has_indices, index, size
from indexalg.expr.from_text import limited
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.reader import depth_limited
from indexalg.expr.symbols import is_name, unique_names
from indexalg.index_map import IndexMap, index_map_of
from indexalg.interop.scanner import Scanner
from indexalg.limits import MAX_RANK
from indexalg.maps.formula import Formula

IDENTIFIER = r"(?!(?:floordiv|ceildiv|mod)(?![\w$.]))[A-Za-z_][A-Za-z0-9_$.]*"

_ALIAS = re.compile(r"\A[^\w#]*#[\w$.-]+\s*=")


class _MapReader:
    def __init__(self, text: str) -> None:
        text = _ALIAS.sub("", _without_comments(text))
        if "#" in text:  # the scanner would take the rest of its line for a comment
            raise IndexAlgError(f"give one affine_map, without {text[text.index('#') :]!r:.60}")
        self._scanner = Scanner(text, "affine_map")
        self._values: dict[str, Expr] = {}

    def formula(self) -> Formula:
        scanner = self._scanner
        is_attribute = scanner.accept("affine_map ?<")
        scanner.expect(r"\(", "`(` and the dimensions")
        dimensions = scanner.items(")", self._declaration)
        symbols = scanner.items("]", self._declaration) if scanner.accept(r"\[") else []
        self._values.update({name: index(k) for k, name in enumerate(dimensions)})
        symbols.sort(key=lambda name: not is_name(name))  # a name that can stay does
        self._values.update(zip(symbols, map(size, unique_names(symbols, ()))))
        scanner.expect("->", "`->`")
        scanner.expect(r"\(", "`(` and the results")
        outputs = scanner.items(")", self._sum)
        scanner.expect(">" if is_attribute else "", "`>`")
        scanner.finish()
        return Formula.of_items(dimensions, outputs, {})

    def _declaration(self) -> str:
        name = self._scanner.expect(IDENTIFIER, "a name")
        if name[0] in self._values:
            raise self._scanner.refusal(f"{name[0]} is declared twice", name.start())
        if len(self._values) == MAX_RANK:
            raise self._scanner.refusal(f"it has more names than the limit of {MAX_RANK}")
        self._values[name[0]] = 0
        return name[0]

    def _sum(self) -> Expr:
        total = self._product()
        while sign := self._scanner.accept("[+-]"):
            total = within_limits(total + self._product() * (1 if sign[0] == "+" else -1))
        if operator := self._scanner.accept("[/%]"):
            cause = "division is written floordiv, ceildiv or mod"
            raise self._scanner.refusal(cause, operator.start())
        return total

    def _product(self) -> Expr:
        value = self._operand()
        while operator := self._scanner.accept(r"\*|(?:floordiv|ceildiv|mod)\b"):
            value = within_limits(self._applied(operator, value, self._operand()))
        return value

    def _applied(self, operator: re.Match[str], left: Expr, right: Expr) -> Expr:
        if operator[0] == "*":
            if has_indices(left) and has_indices(right):
                cause = "a product of dimensions is not affine"
                raise self._scanner.refusal(cause, operator.start())
            return left * right
        if has_indices(right) or (isinstance(right, int) and right < 1):
            cause = f"{operator[0]} takes a positive constant or symbols on its right"
            raise self._scanner.refusal(cause, operator.start())
        if operator[0] == "ceildiv":
            return ceiling_division(left, right)
        return apply(DIV if operator[0] == "floordiv" else MOD, left, right)

    def _operand(self) -> Expr:
        scanner = self._scanner
        if scanner.accept("-"):
            return -self._operand()
        if scanner.accept(r"\("):
            value = self._sum()
            scanner.expect(r"\)", "an operator or `)`")
            return value
        if number := scanner.accept("(0x[0-9A-Fa-f]+)|[0-9]+"):
            return scanner.integer(number, base=16 if number[1] else 10)
        name = scanner.expect(IDENTIFIER, "a dimension, a symbol or an integer")
        if name[0] not in self._values:
            raise scanner.refusal(f"{name[0]} is not declared", name.start())
        return self._values[name[0]]


def _without_comments(text: str) -> str:
    """A `//` between an operand and a divisor in open brackets is kept, to be refused by name."""
    depth, lines = 0, []
    for line in limited(text).splitlines():
        code, slashes, comment = line.partition("//")
        depth += code.count("(") - code.count(")")
        is_division = depth > 0 and comment.count(")") > comment.count("(")
        lines.append(code + (slashes + comment) * is_division)
    return "\n".join(lines)


@depth_limited
def from_mlir(text: str) -> IndexMap:
    """The map of an `affine_map`: its dimensions are the indices, and its symbols are sizes.

    >>> print(from_mlir("#map = affine_map<(d0, d1)[s0] -> (d0 floordiv 4, d0 mod 4 + d1 * s0)>"))
    lambda d0, d1: [d0//4, s0*d1 + d0 % 4]
    """
    return index_map_of(_MapReader(text).formula())
