"""MLIR's affine and semi-affine maps, in and out; and the map of a `linalg.pack`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from indexalg.algebra.domain.domain import Domain
from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, ceiling_division, substitute, within_limits
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    has_indices,
    index,
    index_atom,
    size,
    size_atom,
    size_names,
)
from indexalg.expr.operators import DIV, MOD, Operator
from indexalg.expr.printing import Walk, expr_text
from indexalg.expr.spelling import CLOSED, QUOTIENT, Dialect, Printed, Spelling
from indexalg.expr.symbols import is_name, unique_names
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.interop.scanner import MlirScanner, split
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_RANK, MAX_TEXT_LENGTH
from indexalg.maps.formula import Formula, Refusals

_T = TypeVar("_T")
_IDENTIFIER = r"(?!(?:floordiv|ceildiv|mod)(?![\w$.]))[A-Za-z_][A-Za-z0-9_$.]*"
PACK = re.compile(r"\b(?:linalg|tensor)\.(un)?pack\b")  # it was once in the tensor dialect
_VALUE = r"%([\w$.-]+(?:#[0-9]+)?)"


class AffineReader(MlirScanner):
    """Affine expressions over declared names. XLA's indexing maps are written in them too."""

    def __init__(self, text: str, notation: str) -> None:
        super().__init__(text, notation)
        self.variables: dict[str, Expr] = {}

    def affine_map(self) -> Formula:
        is_attribute = self.accept("affine_map ?<")
        dimensions, symbols = self.declarations("[]")
        self.variables.update({name: index(k) for k, name in enumerate(dimensions)})
        valid_first = sorted(symbols, key=lambda name: not is_name(name))  # those keep their names
        sizes = dict(zip(valid_first, unique_names(valid_first, ())))
        self.variables.update({symbol: size(name) for symbol, name in sizes.items()})
        outputs = self.results()
        if is_attribute:
            self.expect(">", "`>`")
        order = tuple([sizes[symbol] for symbol in symbols])
        return Formula.of_items(dimensions, outputs, {})._replace(size_order=order)

    def declarations(self, *brackets: str) -> list[list[str]]:
        """The dimensions, and the names within each further pair of `brackets`, if it is there."""
        self.expect(r"\(", "`(` and the dimensions")
        groups = [self.items(")", self._declaration)]
        for pair in brackets:
            is_there = self.accept(re.escape(pair[0]))
            groups.append(self.items(pair[1], self._declaration) if is_there else [])
        return groups

    def results(self) -> list[Expr]:
        self.expect("->", "`->`")
        self.expect(r"\(", "`(` and the results")
        return self.items(")", self.sum)

    def _declaration(self) -> str:
        name = self.expect(_IDENTIFIER, "a name")
        if name[0] in self.variables:
            raise self.refusal(f"{name[0]} is declared twice", name.start())
        if len(self.variables) == MAX_RANK:
            raise self.refusal(f"it has more names than the limit of {MAX_RANK}")
        self.variables[name[0]] = 0
        return name[0]

    def sum(self) -> Expr:
        total = self._product()
        while sign := self.accept("[+-]"):
            total = within_limits(total + self._product() * (1 if sign[0] == "+" else -1))
        if operator := self.accept("[/%]"):
            cause = "division is written floordiv, ceildiv or mod"
            raise self.refusal(cause, operator.start())
        return total

    def _product(self) -> Expr:
        value = self.operand()
        while operator := self.accept(r"\*|(?:floordiv|ceildiv|mod)\b"):
            value = within_limits(self._applied(operator, value, self.operand()))
        return value

    def _is_dimension(self, expr: Expr) -> bool:
        """Whether `expr` may be neither a divisor nor a factor of its like."""
        return has_indices(expr)

    def _applied(self, operator: re.Match[str], left: Expr, right: Expr) -> Expr:
        if operator[0] == "*":
            if self._is_dimension(left) and self._is_dimension(right):
                cause = "a product of dimensions is not affine"
                raise self.refusal(cause, operator.start())
            return left * right
        if self._is_dimension(right) or (isinstance(right, int) and right < 1):
            cause = f"{operator[0]} takes a positive constant or symbols on its right"
            raise self.refusal(cause, operator.start())
        if operator[0] == "ceildiv":
            return ceiling_division(left, right)
        return apply(DIV if operator[0] == "floordiv" else MOD, left, right)

    def operand(self) -> Expr:
        if self.accept("-"):
            return -self.operand()
        if self.accept(r"\("):
            value = self.sum()
            self.expect(r"\)", "an operator or `)`")
            return value
        if number := self.accept("(0x[0-9A-Fa-f]+)|[0-9]+"):
            return self.integer(number, base=16 if number[1] else 10)
        name = self.expect(_IDENTIFIER, "a dimension, a symbol or an integer")
        if name[0] not in self.variables:
            raise self.refusal(f"{name[0]} is not declared", name.start())
        return self.variables[name[0]]


class _PackReader(MlirScanner):
    def __init__(self, text: str) -> None:
        super().__init__(text, "pack")
        self._sizes: dict[str, str] = {}  # the name for each value that is a tile

    def pack(self) -> tuple[Formula, tuple[Expr, ...]]:
        """The map of a `linalg.pack`, and the shape of its source."""
        operation, *others = PACK.finditer(self.text)
        if others:
            raise IndexAlgError(f"the text has {len(others) + 1} packs; pass the one that you mean")
        if operation[1]:
            raise IndexAlgError("an unpack undoes the pack with the same attributes; pass that")
        self.position = operation.start()
        self.expect(rf"[\w.]+ ?{_VALUE}", "the operation and its source, as `linalg.pack %a`")
        self.accept(r"padding_value ?\([^()]*\)")
        order = self._list("outer_dims_perm", self.number) if self.sees("outer_dims_perm") else []
        axes = self._list("inner_dims_pos", self.number)
        tiles = self._list("inner_tiles", self._tile)
        self.expect(rf"into ?{_VALUE} ?(?:\{{.*\}} ?)?:", "`into`, the destination and `:`")
        source = self._type()
        self.expect("->", "`->`")
        result = self._type()
        self.finish()
        self.position = operation.start()  # any later refusal is of the whole operation
        outputs, needed = self._packed(source, order or range(len(source)), axes, tiles)
        if len(needed) != len(result) or any(
            isinstance(mine, int) and isinstance(theirs, int) and mine != theirs
            for mine, theirs in zip(needed, result)
        ):
            shape = "x".join([str(each) if isinstance(each, int) else "?" for each in needed])
            raise self.refusal(
                f"its result would have the shape {shape}, which its type does not say"
            )
        return Formula.of_items([f"d{axis}" for axis in range(len(source))], outputs, {}), source

    def _packed(
        self, source: Sequence[Expr], order: Sequence[int], axes: list[int], tiles: list[Expr]
    ) -> tuple[list[Expr], list[Expr]]:
        """The outputs, and the shape of the result."""
        if sorted(order) != list(range(rank := len(source))):
            raise self.refusal(f"outer_dims_perm is no order of the {rank} axes of the source")
        if not len(set(axes)) == len(axes) == len(tiles) or not set(axes) <= set(order):
            raise self.refusal("inner_dims_pos needs a different axis of the source for each tile")
        if 0 in tiles:
            raise self.refusal("a tile holds at least 1 element")
        outer: dict[int, Expr] = {axis: index(axis) for axis in order}
        inner, counts = [], {axis: source[axis] for axis in order}
        for axis, tile in zip(axes, tiles):
            outer[axis], within = split(index(axis), [tile])
            inner.append(within)
            counts[axis] = ceiling_division(source[axis], tile)
        return [*outer.values(), *inner], [*counts.values(), *tiles]

    def _list(self, name: str, read_item: Callable[[], _T]) -> list[_T]:
        self.expect(rf"{name} ?= ?\[", f"`{name} = [...]`")
        return self.items("]", read_item)

    def _tile(self) -> Expr:
        """A value such as `%t` is a size."""
        if not (value := self.accept(_VALUE)):
            return self.number()
        if value[1] not in self._sizes:
            wish = value[1] if is_name(value[1]) else f"s{len(self._sizes)}"
            (self._sizes[value[1]],) = unique_names([wish], set(self._sizes.values()))
        return size(self._sizes[value[1]])

    def _type(self) -> tuple[Expr, ...]:
        shape = self.start_of_type()
        self.expect("(?:[^<>]|<[^<>]*>)*>", "`>`")
        return shape


@depth_limited
def read_mlir(text: str) -> tuple[Formula, tuple[Expr, ...] | None]:
    """The map, and the shape if the text has a pack's or a memref's."""
    reader = AffineReader(text, "affine_map")
    if PACK.search(reader.text):
        return _PackReader(text).pack()
    return reader.whole(reader.affine_map, "an affine_map")


def from_mlir(text: str) -> IndexMap:
    """Read an `affine_map` or a `linalg.pack` of MLIR.

    Args:
        text: An affine or semi-affine map, with or without `affine_map<...>`; an alias or a memref
            type, after the lines that define aliases; or one `linalg.pack` with its types.

    Returns:
        The map whose indices are the dimensions, and whose sizes are the symbols. For a pack, it
        goes from the source to the result, and a tile such as `%t` is a size.

    Raises:
        IndexAlgError: The text is malformed.

    >>> print(from_mlir("#map = affine_map<(d0, d1)[s0] -> (d0 floordiv 4, d0 mod 4 + d1 * s0)>"))
    lambda d0, d1: [d0//4, s0*d1 + d0 % 4]
    """
    return index_map_of(read_mlir(text)[0])


def _cannot_express(what: str) -> IndexAlgError:
    return IndexAlgError(f"an affine_map cannot express {what}")


def _check_is_affine(formula: Formula) -> None:
    if formula.separators:
        raise _cannot_express("AXIS_SEPARATOR")
    for atom in atoms_of(formula.outputs):
        if atom.args and atom.op not in (DIV, MOD):
            raise _cannot_express(atom.operator.description)
        if atom.args and has_indices(atom.args[1]):
            raise _cannot_express("an index in a divisor")
        if sum(has_indices(factor.form) for factor in atom.factors) > 1:
            raise _cannot_express("a product of indices")


def _with_positive_divisors(formula: Formula, given: Any) -> tuple[Expr, ...]:
    """MLIR needs positive divisors: `x // -d` is `-x // d`, and `x % -d` is `-(-x % d)`."""
    if isinstance(given, Layout):
        domain = analysis_of(given).domain
    else:
        domain = Domain.of([], formula.outputs, formula.symbols)

    def build(op: Operator, operand: Expr, divisor: Expr) -> Expr:
        if not (sign := domain.sizes.scope.sign(divisor)):
            raise _cannot_express(
                f"the divisor {expr_text(divisor)}, which may have either sign; pass a Layout "
                "whose assume= settles it"
            )
        result = apply(op, operand * sign, divisor * sign)
        return result * sign if op == MOD else result

    return substitute(formula.outputs, {}, build)


def _product(parts: Sequence[str]) -> str:
    """MLIR prints the constant last."""
    return " * ".join(sorted(parts, key=str.isdigit))


_MLIR = Dialect(
    "text",
    operators={
        op.node: Spelling(f"$a {word} $b", QUOTIENT, (CLOSED, CLOSED))
        for op, word in ((DIV, "floordiv"), (MOD, "mod"))
    },
    product=_product,
)


class _Writer(Walk):
    def __init__(self, names: dict[Atom, str]) -> None:
        super().__init__(_MLIR)
        self._names = names

    def variable(self, atom: Atom) -> str:
        return self._names[atom]

    def number(self, value: int) -> str:
        if abs(value) >= 1 << 63:
            raise _cannot_express(f"the constant {value}, which does not fit 64 bits")
        return str(value)

    def kept(self, expr: Form, printed: Printed) -> Printed:
        if len(printed.text) > MAX_TEXT_LENGTH:
            raise _cannot_express(
                f"this map within the limit of {MAX_TEXT_LENGTH} characters, as it has no "
                "names for what repeats; write each map of the chain by itself"
            )
        return self.known.setdefault(expr, printed)


def _by_name(name: str) -> list[tuple[str, int, str]]:
    """A key that sorts `s2` before `s10`."""
    return [(word, len(digits), digits) for word, digits in re.findall(r"(\D*)(\d*)", name)]


def to_mlir(index_map: Any) -> str:
    """Write a map as an `affine_map` of MLIR.

    The order of the symbols that `from_mlir` read survives `then`, `simplify` and pickling, and
    `==` and `str` ignore it. `subs` removes the symbols that it binds. All sizes of an inverse go
    by name, with `s2` before `s10`.

    Args:
        index_map: An `IndexMap`, a lambda or text; or a `Layout`, whose assumptions then give the
            signs of the divisors.

    Returns:
        The text, whose symbols are the sizes. Those that `from_mlir` read come first, in their
        positions, and any others by name.

    Raises:
        IndexAlgError: The map has what MLIR cannot express, such as a xor, a branch or a table.

    >>> to_mlir("i, j -> i // 4, i % 4 * lda + j")
    'affine_map<(d0, d1)[lda] -> (d0 floordiv 4, lda * (d0 mod 4) + d1)>'
    """
    formula = formula_of(index_map)
    used = sorted(size_names(formula.outputs), key=_by_name)
    sizes = list(dict.fromkeys([*formula.size_order, *used]))
    kept = {name for name in sizes if re.fullmatch(_IDENTIFIER, name)}
    spare = unique_names([f"s{position}" for position in range(len(sizes))], kept)
    symbols = [name if name in kept else other for name, other in zip(sizes, spare)]
    dimensions = unique_names([f"d{position}" for position in range(len(formula.names))], symbols)
    atoms = [*map(index_atom, range(len(dimensions))), *map(size_atom, sizes)]
    writer = _Writer(dict(zip(atoms, [*dimensions, *symbols])))
    with Refusals(formula):
        _check_is_affine(formula)
        results = ", ".join(map(writer.text, _with_positive_divisors(formula, index_map)))
    declared = f"({', '.join(dimensions)})"
    if symbols:
        declared += f"[{', '.join(symbols)}]"
    return f"affine_map<{declared} -> ({results})>"
