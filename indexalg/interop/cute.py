"""CuTe's layouts: `shape:stride`, perhaps after a pointer, a swizzle and an offset."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply, masked, shift_left, shift_right, within_limits
from indexalg.expr.form import Expr, index, size
from indexalg.expr.from_text import check_index_names
from indexalg.expr.operators import XOR
from indexalg.expr.reader import Reader, depth_limited, integer_at_least, sequence
from indexalg.expr.symbols import is_name, name_of
from indexalg.index_map import index_map_of
from indexalg.interop.radix import split
from indexalg.interop.scanner import Scanner
from indexalg.layout import Layout
from indexalg.limits import MAX_SHIFT
from indexalg.maps.formula import Formula

_Shape: TypeAlias = "Expr | list[_Shape]"
_Leaves: TypeAlias = list[tuple[Expr, Expr]]  # the extents and strides of a mode, fastest first

_INTEGER = r"_?(-?[0-9]+)\b"  # an underscore marks a compile-time constant
_THEN = r"(?:o|\N{RING OPERATOR})"
_POINTER = r"[a-z_]*ptr\[(?P<bits>[0-9]+)b\] ?\((?P<address>\(nil\)|[^()]*)\)"
_NO_ADDRESS = re.compile(r"(?![0-9A-Fa-f]+$)[A-Za-z_]\w*|\(nil\)|(0x)?(\.\.\.|\u2026)")


class _Swizzle(NamedTuple):
    """Xors one field of `bits` bits into another, `shift` below it; the lower starts at `base`."""

    bits: int
    base: int
    shift: int

    def fault(self) -> str | None:
        if min(self.bits, self.base) < 0 or abs(self.shift) < self.bits:
            return "a swizzle needs bits >= 0, base >= 0 and abs(shift) >= bits"
        if self.bits + self.base + abs(self.shift) > MAX_SHIFT:
            return f"the swizzle reaches past the limit of {MAX_SHIFT} bits"
        return None

    @property
    def period(self) -> int:
        """After so many offsets, the pattern repeats."""
        return 2 ** (self.base + self.bits + abs(self.shift)) if self.bits else 1

    def on_elements(self, width: int) -> _Swizzle:
        """This swizzle of byte addresses, as one of elements that are `width` bits wide."""
        if not self.bits:
            return self
        if width.bit_count() != 1:
            raise IndexAlgError(
                f"a swizzle of bytes needs elements whose width is a power of 2, not {width} bits"
            )
        unmoved = 8 * 2**self.base  # bits that stay together
        if width > unmoved:
            raise IndexAlgError(
                f"the swizzle moves units of {unmoved} bits, so it would split elements of {width}"
            )
        return self._replace(base=(unmoved // width).bit_length() - 1)

    def __call__(self, offset: Expr) -> Expr:
        if not self.bits:
            return offset
        field = masked(shift_right(offset, self.base + max(self.shift, 0)), 2**self.bits - 1)
        return apply(XOR, offset, shift_left(field, self.base - min(self.shift, 0)))


def _read_integer(scanner: Scanner) -> int:
    return scanner.integer(scanner.expect(_INTEGER, "an integer"), 1)


def _read_swizzle(scanner: Scanner) -> _Swizzle | None:
    opening = scanner.accept(r"(\( ?)?(?:cute::)?(?:Swizzle|Sw|S) ?([<(])")
    if opening is None:
        return None
    numbers = scanner.items(">" if opening[2] == "<" else ")", lambda: _read_integer(scanner))
    if len(numbers) != 3:
        raise scanner.refusal("a swizzle is three integers: bits, base, shift", opening.start())
    if opening[1]:
        scanner.expect(r"\)", "`)`")
    swizzle = _Swizzle(*numbers)
    if fault := swizzle.fault():
        raise scanner.refusal(fault, opening.start())
    return swizzle


def _element_width(scanner: Scanner, pointer: re.Match[str], itemsize: int | None) -> int:
    width = scanner.integer(pointer, 1)
    if itemsize is not None and width != 8 * itemsize:
        cause = f"the elements have {width} bits, but itemsize is {itemsize} bytes"
        raise scanner.refusal(cause, pointer.start())
    return width


def _check_is_aligned(scanner: Scanner, pointer: re.Match[str], period: int) -> None:
    """A swizzled pointer scrambles the whole address, so its low bits would shift the pattern."""
    address, position = pointer["address"].strip(), pointer.start("address")
    if _NO_ADDRESS.fullmatch(address):
        return
    if not re.fullmatch("(0x)?[0-9A-Fa-f]{1,16}", address):
        raise scanner.refusal("expected an address, or `unset`", position)
    if past := int(address, 16) % period:
        raise scanner.refusal(
            f"the address is {past} bytes past a multiple of {period}, where the swizzle starts; "
            "write `(unset) o OFFSET o`, with that distance in elements, to count from there",
            position,
        )


def _read_pointer_and_swizzle(scanner: Scanner, itemsize: int | None) -> _Swizzle | None:
    """The swizzle in the text, if there is one, as it acts on the offsets of elements."""
    if outer := scanner.accept(f"{_POINTER} ?{_THEN}"):
        _element_width(scanner, outer, itemsize)
    swizzle = _read_swizzle(scanner)
    if swizzle is None:
        return None
    inner = scanner.accept(f"(?:_|{_THEN} ?){_POINTER}")
    scanner.expect(_THEN, "`o` and a layout")
    if inner:
        _check_is_aligned(scanner, inner, swizzle.period)
        return swizzle.on_elements(_element_width(scanner, inner, itemsize))
    if outer or itemsize is None:  # what is added to a pointer counts in elements
        return swizzle
    return swizzle.on_elements(8 * itemsize)


def _read_offset(scanner: Scanner) -> int:
    match = scanner.accept(rf"\{{?{_INTEGER}\}}? ?{_THEN}")
    return scanner.integer(match, 1) if match else 0


def _read_leaf(scanner: Scanner, expected: str) -> Expr:
    if number := scanner.accept(_INTEGER):
        return scanner.integer(number, 1)
    word = scanner.expect(r"\w+|\?", expected)
    if not is_name(name := name_of(word[0])):
        raise scanner.refusal(f"write an integer or the name of a size for {name}", word.start())
    return size(name)


def _read_shape(scanner: Scanner) -> _Shape:
    if scanner.accept(r"\("):
        return scanner.items(")", lambda: _read_shape(scanner))
    position = scanner.position
    extent = _read_leaf(scanner, "an extent or `(`")
    if isinstance(extent, int) and extent < 1:
        raise scanner.refusal("an extent is at least 1", position)
    return extent


def _read_strides(scanner: Scanner, shape: _Shape) -> list[_Leaves]:
    """The leaves of each mode of `shape`, with strides that are nested as it is."""
    if not isinstance(shape, list):
        return [[(shape, _read_leaf(scanner, "a stride, nested as the shape is"))]]
    scanner.expect(r"\(", "`(`, as the strides are nested as the shape is")
    modes = []
    for number, mode in enumerate(shape):
        if number > 0:
            scanner.expect(",", f"`,` and a stride for each of {len(shape)} modes")
        modes.append([leaf for leaves in _read_strides(scanner, mode) for leaf in leaves])
    scanner.expect(r",? ?\)", f"`)` after a stride for each of {len(shape)} modes")
    return modes


def _is_bracketed(text: str) -> bool:
    """Whether brackets enclose both the shape and the strides, as in `((2,4):(1,2))`."""
    shape = text.partition(":")[0]
    is_balanced = text.count("(") == text.count(")")
    return is_balanced and text.endswith(")") and shape.count("(") > shape.count(")")


def _read_modes(scanner: Scanner) -> list[_Leaves]:
    is_bracketed = _is_bracketed(scanner.text[scanner.position :])
    if is_bracketed:
        scanner.expect(r"\(", "`(`")
    shape = _read_shape(scanner)
    scanner.expect(":", "`:` and the strides")
    modes = _read_strides(scanner, shape)
    if is_bracketed:
        scanner.expect(r"\)", "`)`")
    scanner.finish()
    return modes


def _given_swizzle(swizzle: Sequence[int]) -> _Swizzle:
    values = [Reader().expr(value) for value in sequence(swizzle, "swizzle")]
    numbers = [value for value in values if isinstance(value, int)]
    if not len(numbers) == len(values) == 3:
        raise IndexAlgError(f"swizzle is three integers (bits, base, shift), not {quoted(swizzle)}")
    if fault := _Swizzle(*numbers).fault():
        raise IndexAlgError(f"{fault}, and (bits, base, shift) is {tuple(numbers)}")
    return _Swizzle(*numbers)


def _mode_offset(coordinate: Expr, leaves: _Leaves) -> Expr:
    # An extent of 1 adds nothing to the offset, so its stride must not widen the shape.
    moving = [(extent, stride) for extent, stride in reversed(leaves) if extent != 1]
    digits = split(coordinate, [extent for extent, _ in moving[1:]])
    return sum([digit * stride for digit, (_, stride) in zip(digits, moving)])


@depth_limited
def from_cute(
    text: str, swizzle: Sequence[int] | None = None, *, itemsize: int | None = None
) -> Layout:
    """The layout with one index for each top-level mode, and the offset as its one output.

    `swizzle` is `(bits, base, shift)`, for a text that has none of its own. With `itemsize`, the
    bytes in an element, a printed swizzle acts on bytes, as those of the CuTe DSL do.

    >>> from_cute("((2,4),8):((1,16),2)")
    Layout('lambda i0, i1: [16*(i0//2) + 2*i1 + i0 % 2]', (8, 8))
    >>> tile = from_cute("(8,64):(64,1)", swizzle=(3, 3, 3))
    >>> tile == from_cute("S<3,4,3> o 0 o (8,64):(64,1)", itemsize=2)
    True
    """
    scanner = Scanner(text, "CuTe layout")
    if itemsize is not None:
        itemsize = integer_at_least(1, itemsize, "itemsize")
    scramble = _read_pointer_and_swizzle(scanner, itemsize)
    if swizzle is not None:
        if scramble is not None:
            raise scanner.refusal("it has a swizzle already; leave out swizzle=", 0)
        scramble = _given_swizzle(swizzle)
        if itemsize not in (None, 1):
            raise IndexAlgError(
                "swizzle= acts on elements, and itemsize= makes a printed swizzle act on bytes; "
                "leave out itemsize=, or start the text with `S<bits,base,shift> o`"
            )
    offset: Expr = _read_offset(scanner)
    modes = _read_modes(scanner)
    names = [f"i{position}" for position in range(len(modes))]
    check_index_names(names)
    for position, leaves in enumerate(modes):
        offset = within_limits(offset + _mode_offset(index(position), leaves))
    formula = Formula.of(names, [offset if scramble is None else scramble(offset)])
    shape = [math.prod([extent for extent, _ in leaves]) for leaves in modes]
    return Layout(index_map_of(formula), Reader().results(shape))
