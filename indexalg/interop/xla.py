"""XLA's tiled shapes, and its indexing maps with their domain."""

from __future__ import annotations

import math
import re

from indexalg.algebra.domain.domain import from_zero
from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, ceiling_division, row_major_offset, within_limits
from indexalg.expr.conditions import Condition, compare, tidied
from indexalg.expr.form import Expr, index, lone_atom, size
from indexalg.expr.from_text import check_index_names, limited
from indexalg.expr.operators import INDEX, MAX, MIN, MOD
from indexalg.expr.reader import Reader
from indexalg.index_map import index_map_of
from indexalg.interop.mlir import AffineReader
from indexalg.interop.scanner import Scanner, split, without_comments
from indexalg.layout import Layout, layout_of
from indexalg.limits import MAX_RANK
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula

_Axes = list[tuple[Expr, Expr]]  # the coordinate and the extent of each physical axis, major first
# These say how elements are stored, and not where.
_IGNORED = r"[EMS]\([0-9]+\)|[#*]\(\w+\)|D\(D(?:, ?D)*\)"
# The instruction that gives a runtime variable its value, and the map to the element of that.
_RUNTIME_SOURCE = r"hlo ?:[^>]*-> ?\((?:[^()]|\([^()]*\))*\) ?,?"


def _cut(coordinate: Expr, side: int) -> list[Expr]:
    """A tile within a tile gives `x // 2 % 4` and `x % 2`, and not digits of `x % 8`."""
    atom = lone_atom(coordinate)
    if atom is not None and atom.op == MOD:
        whole, outer_side = atom.args
        if isinstance(outer_side, int) and outer_side % side == 0:
            return split(whole, [outer_side // side, side])[1:]
    return split(coordinate, [side])


def _tiled(axes: _Axes, tile: list[int | None]) -> _Axes:
    """Split the minor axes, and move their inner parts last. `None` fuses an axis into the next."""
    axes = [*[(0, 1)] * (len(tile) - len(axes)), *axes]
    outer, inner = axes[: len(axes) - len(tile)], []
    fused: Expr = 0
    count: Expr = 1
    for (coordinate, extent), side in zip(axes[len(outer) :], tile):
        fused, count = within_limits(fused * extent + coordinate), within_limits(count * extent)
        if side is not None:
            quotient, remainder = _cut(fused, side)
            outer.append((quotient, count if side == 1 else ceiling_division(count, side)))
            inner.append((remainder, side))
            fused, count = 0, 1
    return [*outer, *inner]


class _ShapeReader(Scanner):
    def layout(self) -> Layout:
        is_instruction = self.accept(r"(?:ROOT )?%?[\w.-]+ ?=")
        self.expect(r"[A-Za-z]\w* ?\[", "an array's shape such as `f32[3,5]`, or an indexing map")
        extents = self.items("]", self._extent)
        shape = [size(f"n{axis}") if n is None else n for axis, n in enumerate(extents)]
        names = [f"d{axis}" for axis in range(len(shape))]
        check_index_names(names)
        axes: _Axes = [(index(axis), extent) for axis, extent in enumerate(shape)]
        if opening := self.accept(r"\{"):
            order = []
            while not self.sees("[:}]"):
                order.append(self.number())
                self.expect(",|(?=[:}])", "`,`, `:` or `}`")
            if sorted(order) != list(range(len(shape))):
                raise self.refusal(f"expected an order of the {len(shape)} axes", opening.end())
            axes = [axes[axis] for axis in reversed(order)]
            if self.accept(":"):
                axes = self._tiling(axes)
            self.expect(r"\}", "`}`")
        if not (is_instruction and self.sees(r"[\w-]+\(")):
            self.finish()
        formula = index_map_of(Formula.of(names, [coordinate for coordinate, _ in axes]))
        results = Reader().results
        return Layout(formula, results(shape), transformed_shape=results([n for _, n in axes]))

    def _extent(self) -> int | None:
        """A bounded dynamic extent, `<=8`, is stored at its bound."""
        self.accept("<=")
        return None if self.accept(r"\?") else self.number()

    def _tiling(self, axes: _Axes) -> _Axes:
        """What follows the colon of a layout."""
        is_tiled = False
        while not self.sees(r"\}"):
            position = self.position
            if self.accept(r"T? ?\(" if is_tiled else r"T ?\("):
                is_tiled = True
                tile = self.items(")", lambda: None if self.accept(r"\*") else self.number(1))
                if not tile or tile[-1] is None:
                    raise self.refusal("a tile ends in a number", position)
                axes = _tiled(axes, tile)
                if len(axes) > MAX_RANK:
                    raise self.refusal(f"the rank is past the limit of {MAX_RANK}", position)
            elif self.accept(r"L ?\("):
                multiple, count = self.number(1), math.prod([n for _, n in axes])
                self.expect(r"\)", "`)`")
                if (padded := ceiling_division(count, multiple) * multiple) != count:
                    axes = [(row_major_offset([x for x, _ in axes], [n for _, n in axes]), padded)]
            else:
                self.expect(_IGNORED, "`}` or a tile; sparse and split layouts are not read")
        return axes


class _IndexingReader(AffineReader):
    def _is_dimension(self, expr: Expr) -> bool:
        return False  # XLA's symbols are indices here, and a product of indices is no trouble

    def operand(self) -> Expr:
        if call := self.accept(r"(min|max) ?\("):
            first = self.sum()
            self.expect(",", "`,`")
            second = self.sum()
            self.expect(r"\)", "`)`")
            return apply(MIN if call[1] == "min" else MAX, first, second)
        return super().operand()

    def layout(self) -> Layout:
        is_attribute = self.accept(r'(?:#[\w$.-]+ ?= ?)?#xla\w*\.indexing_map ?< ?"')
        names = [name for group in self.declarations("[]", "{}") for name in group]
        self.variables.update({name: index(position) for position, name in enumerate(names)})
        outputs = self.results()
        shape, where = self._domain(names)
        if is_attribute:
            self.expect('" ?>', '`">`')
        self.finish()
        formula = Formula.of_items(names, outputs, {})
        return layout_of(Analysis(formula, from_zero(shape), where=where))

    def _domain(self, names: list[str]) -> tuple[list[int], Condition]:
        extents: dict[int, int] = {}
        where: Condition = []
        if not self.accept(",? ?domain ?:") and names:
            raise self.refusal("expected `domain:` and the range of each variable")
        while not self.accept(r'(?:is_simplified ?: ?\w+ ?)?(?=$|")'):
            position, expr = self.position, self.sum()
            least, greatest = self._interval()
            self.accept(",")
            self.accept(_RUNTIME_SOURCE)
            atom = lone_atom(expr)
            if atom is None or atom.op != INDEX or atom.position in extents:
                where += _between(expr, least, greatest)
            elif least < 0:
                raise self.refusal("an index starts at 0 or above; shift this one", position)
            else:
                extents[atom.position] = max(greatest + 1, 0)
                where += [compare(expr, ">=", least)] if least else []
        if missing := [name for position, name in enumerate(names) if position not in extents]:
            raise self.refusal(f"the domain gives no range for {missing[0]}")
        return [extents[position] for position in range(len(names))], tidied(where)

    def _interval(self) -> tuple[int, int]:
        """Both ends are included."""
        match = self.expect(r"in ?\[ ?(-?[0-9]+) ?, ?(-?[0-9]+) ?([])])", "`in [least, greatest]`")
        return self.integer(match, 1), self.integer(match, 2) - (match[3] == ")")


def _between(expr: Expr, least: int, greatest: int) -> Condition:
    if least == greatest:
        return [compare(expr, "==", least)]
    return [compare(expr, ">=", least), compare(expr, "<=", greatest)]


@budgeted
def from_xla(text: str) -> Layout:
    """Read an array's shape or an indexing map of XLA.

    Args:
        text: A shape such as `f32[3,5]{1,0:T(2,2)}`, or an indexing map with its `domain:`.

    Returns:
        For a shape, the layout whose outputs are the physical axes, after tiling. For an indexing
        map, one with an index for each dimension, range variable and runtime variable, and with the
        constraints as its `where=`.

    Raises:
        IndexAlgError: The text is malformed, or is that of a tuple or a sparse layout.

    >>> from_xla("f32[3,5]{1,0:T(2,2)}")
    Layout('lambda d0, d1: [d0//2, d1//2, d0 % 2, d1 % 2]', (3, 5))
    >>> from_xla("(d0)[s0] -> (d0 * 4 + s0), domain: d0 in [0, 7], s0 in [0, 3]")
    Layout('lambda d0, s0: [4*d0 + s0]', (8, 4))
    """
    text = without_comments(re.sub(r"/\*index=[0-9]+\*/", "", limited(text)))
    reader = _ShapeReader(text, "XLA text", has_hashes=True)
    if reader.sees(r"#|\([^[\]]*\)(?: ?\[[^\]]*\])?(?: ?\{[^}]*\})? ?->"):
        # XLA's own expressions have signs for what MLIR spells out, and may span several strings.
        text = re.sub(r'"\s*"', " ", text).replace("/", " floordiv ").replace("%", " mod ")
        return _IndexingReader(text, "indexing map").layout()
    if reader.sees(r"(?:[^=]*= ?)?\("):
        raise IndexAlgError("a tuple has no one layout; give the shape of one of its arrays")
    return reader.layout()
