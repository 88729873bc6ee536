"""Layout strings, as TVM (`NCHW16c`) and oneDNN (`nChw16c`) spell them."""

from __future__ import annotations

import string
from typing import NamedTuple

from indexalg.expr.arithmetic import row_major_offset, within_limits
from indexalg.expr.form import Expr, index
from indexalg.index_map import IndexMap, index_map_of
from indexalg.interop.scanner import Scanner, split
from indexalg.limits import MAX_RANK
from indexalg.maps.formula import Formula

_NAMED_AXES = ({"n", "c"}, {"o", "i"}, {"g", "o", "i"})  # of activations and of weights


class _Part(NamedTuple):
    """A letter alone is an axis, or the count of its blocks; with a size it is one block."""

    letter: str
    block: int  # 0 for a letter alone
    position: int  # in the text

    @property
    def axis(self) -> str:
        return self.letter.lower()


class _LayoutString(Scanner):
    """`dimensions` holds the parts of each dimension: one, or the blocks that `[...]` fuses."""

    def __init__(self, text: str) -> None:
        super().__init__(text, "layout string")
        self.accept(r"(dnnl::)?(memory::)?format_tag::|dnnl_")
        self.dimensions = [self._dimension()]
        while not self.accept("$"):
            self.dimensions.append(self._dimension())
        if sum(map(len, self.dimensions)) > MAX_RANK:
            raise self.refusal(f"it has more axes than the limit of {MAX_RANK}", 0)
        self.axes = self._parts_by_axis()
        self._check_capitals()

    def _dimension(self) -> list[_Part]:
        if self.accept(r"\["):
            blocks = [self._block()]
            while not self.accept(r"\]"):
                blocks.append(self._block())
            return blocks
        if letter := self.accept("[A-Za-z]"):
            return [_Part(letter[0], 0, letter.start())]
        return [self._block("the letter of an axis, or a block such as 16c")]

    def _block(self, expected: str = "a block such as 16c") -> _Part:
        digits = self.expect("[0-9]+", expected)
        if not (block := self.integer(digits)):
            raise self.refusal("a block holds at least 1 element", digits.start())
        letter = self.expect("[a-z]", "the small letter of the axis that is blocked")
        return _Part(letter[0], block, digits.start())

    def _parts_by_axis(self) -> dict[str, list[_Part]]:
        """For each axis, its letter and then its blocks, slowest first."""
        axes: dict[str, list[_Part]] = {}
        parts = [part for dimension in self.dimensions for part in dimension]
        for part in sorted(parts, key=lambda part: part.block > 0):
            if part.block and part.axis not in axes:
                cause = f"there is no axis {part.axis.upper()} for this block"
                raise self.refusal(cause, part.position)
            if not part.block and part.axis in axes:
                cause = f"{part.letter} is repeated; a block needs its size, as in 16{part.axis}"
                raise self.refusal(cause, part.position)
            axes.setdefault(part.axis, []).append(part)
        return axes

    def _check_capitals(self) -> None:
        """oneDNN has tags such as `OhwI32o`, but one like `nChw` has lost its block."""
        letters = [parts[0] for parts in self.axes.values()]
        capitals = [part for part in letters if part.letter.isupper()]
        has_blocks = any(len(parts) > 1 for parts in self.axes.values())
        if 0 < len(capitals) < len(letters) and not has_blocks:
            cause = f"among small letters a capital marks a blocked axis, and {capitals[0].letter} "
            raise self.refusal(cause + "has no block", capitals[0].position)

    def meanings_of_x(self) -> list[str]:
        """The axes that `x` may stand for in a tag such as `aBx16b`; none if it is a plain axis."""
        others = set(self.axes) - {"x"}
        if [part.letter for part in self.axes.get("x", [])] != ["x"] or not others:
            return []
        if others in _NAMED_AXES:
            return ["", "w", "hw", "dhw"]
        letters = string.ascii_lowercase[:12]  # oneDNN has at most 12 dimensions
        if others == set(letters[: len(others)]):
            return [letters[len(others) : rank] for rank in range(len(others), len(letters) + 1)]
        return []

    def write_out_x(self, other: _LayoutString) -> None:
        """Replace oneDNN's `x` by the axes that only `other` names."""
        if not (meanings := self.meanings_of_x()):
            return
        [x] = self.axes["x"]
        if other.meanings_of_x():
            raise self.refusal(
                "oneDNN's x stands for any number of axes; write them out in one of the two "
                f"strings, as in {self.text.replace('x', meanings[:3][-1])}",
                x.position,
            )
        missing = "".join(sorted(set(other.axes) - set(self.axes)))
        if missing in meanings and "x" not in other.axes:
            place = self.dimensions.index([x])
            self.dimensions[place : place + 1] = [[x._replace(letter=each)] for each in missing]
            self.axes = self._parts_by_axis()

    def check_axes_are_in(self, other: _LayoutString) -> None:
        for axis, (whole, *_) in self.axes.items():
            if axis not in other.axes:
                cause = f"the axis {whole.letter} is not in {other.text}"
                raise self.refusal(cause, whole.position)

    def name(self, part: _Part) -> str:
        parts = self.axes[part.axis]
        if len(parts) == 1:
            return part.axis
        if part == parts[0]:
            return f"{part.axis}_outer"
        return f"{part.axis}_inner" if part == parts[-1] else f"{part.axis}_middle"


def _radices(parts: list[_Part]) -> list[Expr]:
    return [part.block for part in parts[1:]]


def _fused(parts: list[_Part], digits: dict[_Part, Expr]) -> Expr:
    return within_limits(row_major_offset([digits[p] for p in parts], [p.block for p in parts]))


def from_layout_strings(source: str, target: str) -> IndexMap:
    """Read a pair of layout strings, as TVM or oneDNN spells them.

    Args:
        source: Such as `"NCHW"` or `"nchw"`.
        target: The same axes in another order or blocking, such as `"NCHW16c"`.

    Returns:
        The map from an index in `source` to that of the same element in `target`.

    Raises:
        IndexAlgError: A string is malformed, or the two name different axes.

    >>> print(from_layout_strings("NCHW", "NCHW16c"))
    lambda n, c, h, w: [n, c//16, h, w, c % 16]
    >>> print(from_layout_strings("nChw8c", "nhwc"))
    lambda n, c_outer, h, w, c_inner: [n, h, w, 8*c_outer + c_inner]
    """
    before, after = _LayoutString(source), _LayoutString(target)
    before.write_out_x(after)
    after.write_out_x(before)
    before.check_axes_are_in(after)
    after.check_axes_are_in(before)
    given: dict[_Part, Expr] = {}
    for position, parts in enumerate(before.dimensions):
        given.update(zip(parts, split(index(position), _radices(parts))))
    wanted: dict[_Part, Expr] = {}
    for axis, old in before.axes.items():
        new, digits = after.axes[axis], [given[part] for part in old]
        if _radices(old) != _radices(new):
            digits = split(_fused(old, given), _radices(new))
        wanted.update(zip(new, digits))
    names = ["_".join(map(before.name, parts)) for parts in before.dimensions]
    return index_map_of(Formula.of(names, [_fused(parts, wanted) for parts in after.dimensions]))
