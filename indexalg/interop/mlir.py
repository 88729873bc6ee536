"""MLIR's affine and semi-affine maps, in and out; and the map of a `linalg.pack`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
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
from indexalg.interop.mlir_text import MlirScanner
from indexalg.interop.scanner import Scanner, split
from indexalg.limits import MAX_RANK, MAX_TEXT_LENGTH
from indexalg.maps.formula import Formula, Refusals

_T = TypeVar("_T")
_IDENTIFIER = r"(?!(?:floordiv|ceildiv|mod)(?![\w$.]))[A-Za-z_][A-Za-z0-9_$.]*"
PACK = re.compile(r"\b(?:linalg|tensor)\.(un)?pack\b")  # it was once in the tensor dialect
_VALUE = r"%([\w$.-]+(?:#[0-9]+)?)"


class AffineReader:
    """Affine expressions over declared names. XLA's indexing maps are written in them too."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.values: dict[str, Expr] = {}

    def declarations(self, *brackets: str) -> list[list[str]]:
        """The dimensions, and the names within each further pair of `brackets`, if it is there."""
        scanner = self._scanner
        scanner.expect(r"\(", "`(` and the dimensions")
        groups = [scanner.items(")", self._declaration)]
        for pair in brackets:
            is_there = scanner.accept(re.escape(pair[0]))
            groups.append(scanner.items(pair[1], self._declaration) if is_there else [])
        return groups

    def results(self) -> list[Expr]:
        self._scanner.expect("->", "`->`")
        self._scanner.expect(r"\(", "`(` and the results")
        return self._scanner.items(")", self.sum)

    def _declaration(self) -> str:
        name = self._scanner.expect(_IDENTIFIER, "a name")
        if name[0] in self.values:
            raise self._scanner.refusal(f"{name[0]} is declared twice", name.start())
        if len(self.values) == MAX_RANK:
            raise self._scanner.refusal(f"it has more names than the limit of {MAX_RANK}")
        self.values[name[0]] = 0
        return name[0]

    def sum(self) -> Expr:
        total = self._product()
        while sign := self._scanner.accept("[+-]"):
            total = within_limits(total + self._product() * (1 if sign[0] == "+" else -1))
        if operator := self._scanner.accept("[/%]"):
            cause = "division is written floordiv, ceildiv or mod"
            raise self._scanner.refusal(cause, operator.start())
        return total

    def _product(self) -> Expr:
        value = self.operand()
        while operator := self._scanner.accept(r"\*|(?:floordiv|ceildiv|mod)\b"):
            value = within_limits(self._applied(operator, value, self.operand()))
        return value

    def _is_dimension(self, expr: Expr) -> bool:
        """Whether `expr` may be neither a divisor nor a factor of its like."""
        return has_indices(expr)

    def _applied(self, operator: re.Match[str], left: Expr, right: Expr) -> Expr:
        if operator[0] == "*":
            if self._is_dimension(left) and self._is_dimension(right):
                cause = "a product of dimensions is not affine"
                raise self._scanner.refusal(cause, operator.start())
            return left * right
        if self._is_dimension(right) or (isinstance(right, int) and right < 1):
            cause = f"{operator[0]} takes a positive constant or symbols on its right"
            raise self._scanner.refusal(cause, operator.start())
        if operator[0] == "ceildiv":
            return ceiling_division(left, right)
        return apply(DIV if operator[0] == "floordiv" else MOD, left, right)

    def operand(self) -> Expr:
        scanner = self._scanner
        if scanner.accept("-"):
            return -self.operand()
        if scanner.accept(r"\("):
            value = self.sum()
            scanner.expect(r"\)", "an operator or `)`")
            return value
        if number := scanner.accept("(0x[0-9A-Fa-f]+)|[0-9]+"):
            return scanner.integer(number, base=16 if number[1] else 10)
        name = scanner.expect(_IDENTIFIER, "a dimension, a symbol or an integer")
        if name[0] not in self.values:
            raise scanner.refusal(f"{name[0]} is not declared", name.start())
        return self.values[name[0]]


def _read_map(scanner: Scanner) -> Formula:
    reader = AffineReader(scanner)
    is_attribute = scanner.accept("affine_map ?<")
    dimensions, symbols = reader.declarations("[]")
    reader.values.update({name: index(k) for k, name in enumerate(dimensions)})
    valid_first = sorted(symbols, key=lambda name: not is_name(name))  # those keep their names
    sizes = dict(zip(valid_first, unique_names(valid_first, ())))
    reader.values.update({symbol: size(name) for symbol, name in sizes.items()})
    outputs = reader.results()
    if is_attribute:
        scanner.expect(">", "`>`")
    order = tuple([sizes[symbol] for symbol in symbols])
    return Formula.of_items(dimensions, outputs, {})._replace(size_order=order)


class _PackReader:
    def __init__(self, text: str) -> None:
        self.scanner = scanner = MlirScanner(text, "pack")
        operation, *others = PACK.finditer(scanner.text)
        if others:
            raise IndexAlgError(f"the text has {len(others) + 1} packs; pass the one that you mean")
        if operation[1]:
            raise IndexAlgError("an unpack undoes the pack with the same attributes; pass that")
        self.start = scanner.position = operation.start()
        scanner.expect(rf"[\w.]+ ?{_VALUE}", "the operation and its source, as `linalg.pack %a`")
        scanner.accept(r"padding_value ?\([^()]*\)")
        has_order = scanner.sees("outer_dims_perm")
        self.order = self._list("outer_dims_perm", scanner.number) if has_order else []
        self.axes = self._list("inner_dims_pos", scanner.number)
        self._sizes: dict[str, str] = {}
        self.tiles = self._list("inner_tiles", self._tile)
        scanner.expect(rf"into ?{_VALUE} ?(?:\{{.*\}} ?)?:", "`into`, the destination and `:`")
        self.source = self._type()
        scanner.expect("->", "`->`")
        self.result = self._type()
        scanner.finish()

    def _list(self, name: str, read_item: Callable[[], _T]) -> list[_T]:
        self.scanner.expect(rf"{name} ?= ?\[", f"`{name} = [...]`")
        return self.scanner.items("]", read_item)

    def _tile(self) -> Expr:
        """A value such as `%t` is a size."""
        if not (value := self.scanner.accept(_VALUE)):
            return self.scanner.number()
        if value[1] not in self._sizes:
            wish = value[1] if is_name(value[1]) else f"s{len(self._sizes)}"
            (self._sizes[value[1]],) = unique_names([wish], set(self._sizes.values()))
        return size(self._sizes[value[1]])

    def _type(self) -> tuple[Expr, ...]:
        shape = self.scanner.start_of_type()
        self.scanner.expect("(?:[^<>]|<[^<>]*>)*>", "`>`")
        return shape


def _read_pack(text: str) -> tuple[Formula, tuple[Expr, ...]]:
    """The map of a `linalg.pack`, and the shape of its source."""
    pack = _PackReader(text)
    rank, refusal = len(pack.source), partial(pack.scanner.refusal, position=pack.start)
    order, tiles = pack.order or list(range(rank)), dict(zip(pack.axes, pack.tiles))
    if sorted(order) != list(range(rank)):
        raise refusal(f"outer_dims_perm is no order of the {rank} axes of the source")
    if not len(tiles) == len(pack.axes) == len(pack.tiles) or not set(tiles) <= set(order):
        raise refusal("inner_dims_pos needs a different axis of the source for each tile")
    if 0 in pack.tiles:
        raise refusal("a tile holds at least 1 element")
    outer: list[Expr] = [index(axis) for axis in range(rank)]
    inner, counts = [], list(pack.source)
    for axis, tile in tiles.items():
        outer[axis], within = split(index(axis), [tile])
        inner.append(within)
        counts[axis] = ceiling_division(counts[axis], tile)
    needed = [*[counts[axis] for axis in order], *pack.tiles]
    if len(needed) != len(pack.result) or any(
        isinstance(mine, int) and isinstance(theirs, int) and mine != theirs
        for mine, theirs in zip(needed, pack.result)
    ):
        shape = "x".join([str(each) if isinstance(each, int) else "?" for each in needed])
        raise refusal(f"its result would have the shape {shape}, which its type does not say")
    names = [f"d{axis}" for axis in range(rank)]
    return Formula.of_items(names, [*[outer[axis] for axis in order], *inner], {}), pack.source


@depth_limited
def read_mlir(text: str) -> tuple[Formula, tuple[Expr, ...] | None]:
    """The map, and the shape if the text has a pack's or a memref's."""
    scanner = MlirScanner(text, "affine_map")
    if PACK.search(scanner.text):
        return _read_pack(text)
    return scanner.whole(partial(_read_map, scanner), "an affine_map")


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


def _with_positive_divisors(formula: Formula) -> tuple[Expr, ...]:
    """MLIR needs positive divisors: `x // -d` is `-x // d`, and `x % -d` is `-(-x % d)`."""
    sizes = Domain.of([], formula.outputs, formula.symbols).sizes.scope

    def build(op: Operator, operand: Expr, divisor: Expr) -> Expr:
        if not (sign := sizes.sign(divisor)):
            raise _cannot_express(f"the divisor {expr_text(divisor)}, which may have either sign")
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
        index_map: An `IndexMap`, a lambda or text.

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
        results = ", ".join([writer.text(output) for output in _with_positive_divisors(formula)])
    declared = f"({', '.join(dimensions)})"
    if symbols:
        declared += f"[{', '.join(symbols)}]"
    return f"affine_map<{declared} -> ({results})>"
