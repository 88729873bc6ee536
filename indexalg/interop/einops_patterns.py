"""The patterns of `einops.rearrange` and `einops.repeat`."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from indexalg.algebra.simplify.polynomials import exact_quotient
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, row_major_offset, within_limits
from indexalg.expr.conditions import Comparison, Condition
from indexalg.expr.form import Expr, divisions, index
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.printing import expr_text, tuple_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.index_map import index_map_of
from indexalg.interop.scanner import Scanner, index_names, split
from indexalg.layout import Layout
from indexalg.limits import MAX_RANK
from indexalg.maps.formula import Formula

_ELLIPSIS = "..."
_COPIES = " copies at "  # an axis that is only a number is named by that, and by its position


class _Group(NamedTuple):
    """One dimension of an array, as the axes that it is made of; none for `1` and `()`."""

    axes: list[str]
    position: int  # in the text
    is_bracketed: bool = True


class _Pattern(Scanner):
    def sides(
        self, shape: Sequence[Expr], given: Container[str]
    ) -> tuple[list[_Group], list[_Group]]:
        """Both sides, with the ellipsis written out for `shape`."""
        left, on_left = self._side("->", "`->`")
        right, on_right = self._side("$", "the end of the text")
        for name, position in (*on_left.items(), *on_right.items()):
            if name not in on_right and _COPIES in name:
                raise self.refusal("on the left, the only number is 1", position)
            if name not in on_right or (name == _ELLIPSIS and name not in on_left):
                raise self.refusal(f"{name} is on one side only", position)
            if name not in on_left and name not in given and _COPIES not in name:
                cause = f"{name} is on one side only; to repeat along it, pass {name}=..."
                raise self.refusal(cause, position)
        if any(group.is_bracketed and _ELLIPSIS in group.axes for group in left):
            raise self.refusal("on the left, ... cannot stand in brackets", on_left[_ELLIPSIS])
        has_ellipsis = _ELLIPSIS in on_left
        named = len(left) - 1 if has_ellipsis else len(left)
        if len(shape) < named or (len(shape) > named and not has_ellipsis):
            rank = f"at least {named}" if has_ellipsis else named
            raise self.refusal(f"it takes rank {rank}, and the shape is {tuple_text(shape)}", 0)
        if len(shape) > MAX_RANK:
            raise IndexAlgError(f"the shape has more axes than the limit of {MAX_RANK}")
        # The axes of the ellipsis are numbered, so they cannot clash with a name.
        unnamed = [str(number) for number in range(len(shape) - named)]
        return _written_out(left, unnamed), _written_out(right, unnamed)

    def _side(self, end: str, what: str) -> tuple[list[_Group], dict[str, int]]:
        """The groups of one side, and the position of each axis."""
        groups: list[_Group] = []
        seen: dict[str, int] = {}
        while not self.accept(end):
            position = self.position
            if self.accept(r"\("):
                axes = []
                while not self.accept(r"\)"):
                    axes += self._axis(seen, "an axis or `)`")
                groups.append(_Group(axes, position))
            else:
                axes = self._axis(seen, f"an axis, `(` or {what}")
                groups.append(_Group(axes, position, is_bracketed=False))
            if max(len(groups), len(seen)) > MAX_RANK:
                raise self.refusal(f"it has more axes than the limit of {MAX_RANK}", position)
        return groups, seen

    def _axis(self, seen: dict[str, int], expected: str) -> list[str]:
        match = self.expect(r"\.\.\.|\N{HORIZONTAL ELLIPSIS}|\w+", expected)
        name = match[0].replace("\N{HORIZONTAL ELLIPSIS}", _ELLIPSIS)
        if name == "1":
            return []
        if name.isdecimal() and (count := self.integer(match)) > 1:
            name = f"{count}{_COPIES}{match.start()}"
        elif name != _ELLIPSIS and not name.isidentifier():
            raise self.refusal(f"{name} is no name, and no count of copies", match.start())
        if name in seen:
            raise self.refusal(f"{name} is repeated", match.start())
        seen[name] = match.start()
        return [name]

    def extents(
        self, group: _Group, total: Expr, given: Mapping[str, Expr]
    ) -> tuple[list[Expr], Condition]:
        """The extent of each axis in `group`, and the condition on which they make `total`."""
        unknown = [axis for axis in group.axes if axis not in given]
        known = math.prod([given[axis] for axis in group.axes if axis in given])
        if len(unknown) > 1 or (unknown and not known):
            cause = f"the size of {' and '.join(unknown)} does not follow; pass {unknown[-1]}=..."
            raise self.refusal(cause, group.position)
        quotient = exact_quotient(total, known) if unknown else 1
        if quotient is None:
            quotient, rest = apply(DIV, total, known), apply(MOD, total, known)
        else:
            rest = total - quotient * known
        if isinstance(rest, int) and rest:
            relation = "no multiple of" if unknown else "not"
            cause = f"this dimension has the extent {expr_text(total)}, which is {relation} "
            raise self.refusal(cause + expr_text(known), group.position)
        extents = [given.get(axis, quotient) for axis in group.axes]
        return extents, [Comparison(rest, "==")] if rest else []


def _written_out(groups: list[_Group], unnamed: list[str]) -> list[_Group]:
    written = []
    for axes, position, is_bracketed in groups:
        names = [name for axis in axes for name in (unnamed if axis == _ELLIPSIS else [axis])]
        if axes == [_ELLIPSIS] and not is_bracketed:
            written += [_Group([name], position) for name in names]
        else:
            written.append(_Group(names, position))
    return written


def _digits(number: Expr, extents: list[Expr]) -> list[Expr]:
    if 0 in extents:
        # The array is empty, so any digits will do that give each axis its extent.
        digits = iter(split(number, [extent for extent in extents if extent])[1:])
        return [next(digits) if extent else number for extent in extents]
    slowest, *others = split(number, extents[1:])
    if any(map(divisions, extents[1:])):
        # The remainder changes no value, but gives the extent 4 in place of n // (n // 4).
        slowest = apply(MOD, slowest, extents[0])
    return [slowest, *others]


def _index_name(group: _Group) -> str:
    names = ["copy" if _COPIES in axis else axis for axis in group.axes]
    return "_".join(f"i{name}" if name.isdigit() else name for name in names) or "unit"


def from_einops(pattern: str, shape: Sequence[ExprLike], **axis_sizes: ExprLike) -> Layout:
    """Read a pattern of `einops.rearrange` or `einops.repeat`.

    Args:
        pattern: Such as `"b (h p) w -> b h (p w)"`.
        shape: That of the array on the pattern's left. Extents may be symbolic.
        **axis_sizes: The lengths of axes that the shape does not determine.

    Returns:
        The layout whose `pack` does what `rearrange` does. If the right side has a new axis, it is
        the layout from the result to the array, whose `gather` does what `repeat` does. Where a
        symbolic extent has to be a multiple of something, the layout assumes that it is.

    Raises:
        IndexAlgError: The pattern is malformed, or does not fit the shape and the sizes.

    >>> from_einops("b (h p) w -> b h (p w)", (2, 12, 5), p=4)
    Layout('lambda b, h_p, w: [b, h_p//4, 5*(h_p % 4) + w]', (2, 12, 5))
    >>> from_einops("h -> (h g)", [2], g=3).gather([7, 8]).tolist()
    [7, 7, 7, 8, 8, 8]
    """
    parser, reader = _Pattern(pattern, "einops pattern"), Reader()
    totals = reader.shape(shape)
    left, right = parser.sides(totals, axis_sizes)
    extents = {axis: reader.extent(extent) for axis, extent in axis_sizes.items()}
    axes = [axis for group in right for axis in group.axes]
    if strays := sorted(set(extents).difference(axes)):
        raise IndexAlgError(f"the einops pattern {parser.text!r} has no axis {strays[0]}")
    extents |= {axis: int(axis.partition(_COPIES)[0]) for axis in axes if _COPIES in axis}
    assumed: Condition = []
    for group, total in zip(left, totals):
        own_extents, condition = parser.extents(group, total, extents)
        extents.update(zip(group.axes, own_extents))
        assumed += condition
    builder, allocated = SympyBuilder(reader.symbols), None
    if len(axes) > sum(len(group.axes) for group in left):  # a map cannot go to several places
        left, right, allocated = right, left, builder.results(totals)
        totals = tuple([math.prod([extents[axis] for axis in group.axes]) for group in left])
    digits: dict[str, Expr] = {}
    for position, group in enumerate(left):
        digits.update(zip(group.axes, _digits(index(position), [extents[a] for a in group.axes])))
    outputs = [
        within_limits(row_major_offset([digits[a] for a in axes], [extents[a] for a in axes]))
        for axes, _, _ in right
    ]
    names = index_names([_index_name(group) for group in left], totals)
    formula = Formula.of(names, outputs, (), reader.symbols)
    shape, assume = builder.results(totals), list(map(builder.claim, assumed))
    return Layout(index_map_of(formula), shape, transformed_shape=allocated, assume=assume)
