"""CuTe's layouts: `shape:stride`, perhaps after a pointer, a swizzle and an offset."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from indexalg.algebra.domain.deciding import find_witness
from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply, masked, shift_left, shift_right, within_limits
from indexalg.expr.conditions import Comparison, conjunction
from indexalg.expr.form import Expr, index, size, size_names
from indexalg.expr.from_text import check_index_names
from indexalg.expr.operators import XOR
from indexalg.expr.printing import point_text, tuple_text
from indexalg.expr.reader import ExprLike, Reader, sequence
from indexalg.expr.symbols import is_name, name_of, unique_names
from indexalg.gpu.accesses import ItemSize, read_itemsize
from indexalg.index_map import index_map_of
from indexalg.interop.scanner import Scanner, index_names, split, unwrapped
from indexalg.layout import Layout, analysis_of, layout_of
from indexalg.limits import MAX_RANK, MAX_SHIFT
from indexalg.maps.analysis import Analysis
from indexalg.maps.composition import simplified
from indexalg.maps.formula import Formula

_INTEGER = r"_?(-?[0-9]+)\b"  # an underscore marks a compile-time constant
_THEN = r"(?:o|\N{RING OPERATOR})"
_POINTER = r"(?:[a-z_]*ptr|tmem_)\[(?P<bits>[0-9]+)b\] ?\((?P<address>\(nil\)|[^()]*)\)"
_DSL_POINTER = r"(?:!cute\.)?ptr ?<|raw_ptr ?\((?P<address>[^:()]*):"
_DSL_TYPE = r"[a-z]+(?P<bits>[0-9]+)\w*"
_NO_ADDRESS = re.compile(r"(?![0-9A-Fa-f]+$)[A-Za-z_]\w*|\(nil\)|(0x)?(\.\.\.|\u2026)")
_BASE_OF_BYTES = 4  # the hardware swizzles units of 16 bytes
_DYNAMIC = r"\?(?:\{(?:[iu][0-9]+)? ?(?:div ?= ?([0-9]+))?\})?"
_LABEL = re.compile(r"\A[A-Za-z][\w .]*(?::(?!:)|=)(?=[^:]+:)")  # as in `sA: (8,8):(8,1)`
_OPERATOR = r"\*\*|//|<<|[-+*%/]"
# What may stand before a layout, and what then ends it. `print_tensor` goes on to the elements.
_WRAPPERS = {
    r"tensor ?<": ">",
    r"tensor ?\(": r", ?data ?=.*|\)",
    r'!?cute\.(?:composed_)?layout ?< ?"': '" ?>',
    r"(?=!?cute\.memref)": '" ?>',
    r"(?=[^:]*(?:ptr\[|tmem_\[|ArithTuple|counting_iter))": r"(?::[-+=.,()\w ]*$)?",
    "": "",
}


class Swizzle(NamedTuple):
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

    def on_elements(self, width: int) -> Swizzle:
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

    def on_integer(self, offset: int) -> int:
        field = offset >> self.base + max(self.shift, 0) & (1 << self.bits) - 1
        return offset ^ field << self.base - min(self.shift, 0)

    def __call__(self, offset: Expr) -> Expr:
        if not self.bits:
            return offset
        source = self.base + max(self.shift, 0)
        field = masked(shift_right(offset, source) if source else offset, 2**self.bits - 1)
        return apply(XOR, offset, shift_left(field, self.base - min(self.shift, 0)))


def _given_swizzle(swizzle: Sequence[int]) -> Swizzle:
    values = [Reader().expr(value) for value in sequence(swizzle, "swizzle")]
    numbers = [value for value in values if isinstance(value, int)]
    if not len(numbers) == len(values) == 3:
        raise IndexAlgError(f"swizzle is three integers (bits, base, shift), not {quoted(swizzle)}")
    if fault := Swizzle(*numbers).fault():
        raise IndexAlgError(f"{fault}, and (bits, base, shift) is {tuple(numbers)}")
    return Swizzle(*numbers)


_Shape: TypeAlias = "Expr | list[_Shape]"
_Path: TypeAlias = tuple[int, ...]  # to an entry of a nested coordinate; `()` is a plain offset


class Leaf(NamedTuple):
    extent: Expr
    stride: Expr
    path: _Path = ()  # `4@1@0` has the stride 4, in entry 1 of entry 0


def _flattened(nested: _Shape, path: _Path = ()) -> Iterator[tuple[_Path, Expr]]:
    if isinstance(nested, list):
        for number, entry in enumerate(nested):
            yield from _flattened(entry, (*path, number))
    else:
        yield path, nested


class _PointerReader(Scanner):
    """Reads what may stand before a layout: a pointer and a swizzle."""

    def swizzle_of_elements(self, item_bits: int | None) -> Swizzle | None:
        """The swizzle in the text, if there is one, as it acts on the offsets of elements."""
        on_pointer = None
        if outer := self.accept(f"{_POINTER} ?{_THEN}"):
            self._element_width(outer, item_bits)
        elif outer := self.accept(_DSL_POINTER):
            on_pointer = self._dsl_pointer(outer, item_bits)
            self.expect(f"[>)] ?{_THEN}", "the end of the pointer, `o` and a layout")
        elif outer := self.accept(r"!?cute\.memref ?<"):
            on_pointer = self._dsl_pointer(outer, item_bits)
            self.expect(',? ?"', "a layout in quotes")
        start, is_of_the_dsl = self.position, self.sees(r"\(? ?S ?<")
        if on_pointer is not None or (swizzle := self._swizzle()) is None:
            return on_pointer
        inner = self.accept(f"(?:_|{_THEN} ?){_POINTER}")
        self.expect(_THEN, "`o` and a layout")
        if inner:
            self._check_is_aligned(inner, swizzle.period)
            return swizzle.on_elements(self._element_width(inner, item_bits))
        # What is added to a pointer counts in elements, and so does a swizzle of under 16 bytes.
        if outer or not is_of_the_dsl or not swizzle.bits or swizzle.base < _BASE_OF_BYTES:
            return swizzle
        if item_bits is None:
            raise self.refusal(
                "the CuTe DSL's swizzle acts on bytes, so pass the bytes in an element as "
                "itemsize=, or put a pointer such as `o smem_ptr[16b](unset)` after it; one of "
                "elements is written `Sw<...>`",
                start,
            )
        return swizzle.on_elements(item_bits)

    def _swizzle(self) -> Swizzle | None:
        if not (opening := self.accept(r"(\( ?)?(?:cute::)?(?:Swizzle|Sw|S) ?([<(])")):
            return None
        closer = ">" if opening[2] == "<" else ")"
        numbers = self.items(closer, lambda: self.integer(self.expect(_INTEGER, "an integer"), 1))
        if len(numbers) != 3:
            raise self.refusal("a swizzle is three integers: bits, base, shift", opening.start())
        if opening[1]:
            self.expect(r"\)", "`)`")
        if fault := Swizzle(*numbers).fault():
            raise self.refusal(fault, opening.start())
        return Swizzle(*numbers)

    def _dsl_pointer(self, opening: re.Match[str], item_bits: int | None) -> Swizzle | None:
        """The rest of `ptr<f16, smem, align<1024>, S<3,4,3>>`. Such a swizzle acts on addresses."""
        width = self._element_width(self.expect(_DSL_TYPE, "a type such as f16"), item_bits)
        self.expect(r", ?\w+", "`,` and a memory space")
        alignment = self.accept(r", ?align ?< ?([0-9]+) ?>")
        if not self.accept(",") or (swizzle := self._swizzle()) is None:
            return None
        if opening.groupdict().get("address"):
            self._check_is_aligned(opening, swizzle.period)
        elif alignment and self.integer(alignment, 1) % swizzle.period:
            raise self.refusal(
                f"the swizzle starts at a multiple of {swizzle.period} bytes, and the pointer may "
                "lie between two; leave out `align<...>` if it does not",
                alignment.start(1),
            )
        return swizzle.on_elements(width)

    def _element_width(self, pointer: re.Match[str], item_bits: int | None) -> int:
        width = self.integer(pointer, 1)
        if item_bits not in (None, width):
            cause = f"the elements have {width} bits, but itemsize says {item_bits}"
            raise self.refusal(cause, pointer.start())
        return width

    def _check_is_aligned(self, pointer: re.Match[str], period: int) -> None:
        """A swizzled pointer scrambles the whole address, whose low bits shift the pattern."""
        address, position = pointer["address"].strip(), pointer.start("address")
        if _NO_ADDRESS.fullmatch(address):
            return
        if not re.fullmatch("(0x)?[0-9A-Fa-f]{1,16}", address):
            raise self.refusal("expected an address, or `unset`", position)
        if past := int(address, 16) % period:
            raise self.refusal(
                f"the address is {past} bytes past a multiple of {period}, where the swizzle "
                "starts; write `(unset) o OFFSET o`, with that distance in elements, to count from "
                "there",
                position,
            )


class _LayoutReader(_PointerReader):
    def __init__(self, text: str, notation: str) -> None:
        super().__init__(text, notation)
        self.assumed: list[str] = []
        self._taken = set(re.findall(r"\w+", self.text))
        self._counts = {"n": 0, "s": 0, "x": 0}  # of the extents, strides and offsets that are `?`
        self._closers: dict[int, int] = {}  # where the bracket at each position is closed
        opened = []
        for position, character in enumerate(self.text):
            if character == "(":
                opened.append(position)
            elif character == ")" and opened:
                self._closers[opened.pop()] = position

    def _after_brackets(self, pattern: str) -> bool:
        """Whether a bracket opens here, and `pattern` follows the one that closes it."""
        closer = self._closers.get(self.position)
        after = re.compile(f" ?(?:{pattern})")
        return closer is not None and after.match(self.text, closer + 1) is not None

    def _dynamic(self, match: re.Match[str], letter: str) -> str:
        """A new size, for a number that is known only when the kernel runs."""
        (name,) = unique_names([f"{letter}{self._counts[letter]}"], self._taken)
        self._counts[letter] += 1
        if match[1]:
            self.assumed.append(f"{name} % {self.integer(match, 1)} == 0")
        if letter == "x":
            self.assumed.append(f"{name} >= 0")
        return name

    def _operand(self, letter: str, expected: str) -> str:
        if self.accept("-"):
            return f"-{self._operand(letter, expected)}"
        if number := self.accept(_INTEGER):
            return f"({self.integer(number, 1)})"
        if dynamic := self.accept(_DYNAMIC):
            return self._dynamic(dynamic, letter)
        start = self.position
        if self.accept(r"\("):
            inner = self._expression(letter, expected)
            if not self.accept(r"\)"):
                raise self.refusal(f"expected {expected}", start)
            return f"({inner})"
        name = name_of(self.expect(r"\w+", expected)[0])
        if not is_name(name):
            raise self.refusal(f"write an integer or the name of a size for {name}", start)
        if self.accept(r"\("):
            arguments = self.items(")", lambda: self._expression(letter, expected))
            return f"{'cdiv' if name == 'ceil_div' else name}({', '.join(arguments)})"
        return name

    def _expression(self, letter: str, expected: str) -> str:
        """As Python's text."""
        parts = [self._operand(letter, expected)]
        while operator := self.accept(_OPERATOR):
            if operator[0] == "/":
                cause = "a fraction is no stride or extent; write // to round down"
                raise self.refusal(cause, operator.start())
            parts += [operator[0], self._operand(letter, expected)]
        return " ".join(parts)

    def _number(self, letter: str, expected: str) -> Expr:
        text = self._expression(letter, expected)
        return size(text) if is_name(text) else Reader().expr(text)

    def _nested(self, letter: str, expected: str) -> _Shape:
        if not self._after_brackets(_OPERATOR) and self.accept(r"\("):
            return self.items(")", lambda: self._nested(letter, expected))
        position, number = self.position, self._number(letter, expected)
        if letter == "n" and isinstance(number, int) and number < 1:
            raise self.refusal("an extent is at least 1", position)
        return number

    def origin(self) -> dict[_Path, Expr]:
        """The offset, or the coordinate, from which the layout counts."""
        is_counted = self.accept(r"counting_iter ?\(|\{")
        is_named = self.accept("ArithTuple")
        is_number = self.sees(rf"(?:{_INTEGER}|{_DYNAMIC}|\w+ ) ?{_THEN}")
        if not (is_counted or is_named or is_number or self._after_brackets(_THEN)):
            return {}
        origin = self._nested("x", "an offset")
        self.expect(rf"[)}}] ?{_THEN}" if is_counted else _THEN, "`o` and a layout")
        return dict(_flattened(origin))

    def _stride(self, extent: Expr) -> Leaf:
        stride, path = self._number("s", "a stride, nested as the shape is"), []
        while entry := self.accept("@ ?([0-9]+)"):
            path.append(self.integer(entry, 1))
            if sum(path) + len(path) > MAX_RANK:
                raise self.refusal(f"the rank is past the limit of {MAX_RANK}", entry.start())
        return Leaf(extent, stride, tuple(reversed(path)))

    def _strides(self, shape: _Shape) -> list[list[Leaf]]:
        """The leaves of each mode of `shape`, with strides that are nested as it is."""
        if not isinstance(shape, list):
            return [[self._stride(shape)]]
        self.expect(r"\(", "`(`, as the strides are nested as the shape is")
        modes = []
        for number, mode in enumerate(shape):
            if number > 0:
                self.expect(",", f"`,` and a stride for each of {len(shape)} modes")
            modes.append([leaf for leaves in self._strides(mode) for leaf in leaves])
        self.expect(r",? ?\)", f"`)` after a stride for each of {len(shape)} modes")
        return modes

    def shape(self) -> list[Expr]:
        """The size of each mode of a shape that has no strides."""
        shape = self._nested("n", "an extent or `(`")
        modes = shape if isinstance(shape, list) else [shape]
        return [math.prod([extent for _, extent in _flattened(mode)]) for mode in modes]

    def modes(self) -> list[list[Leaf]]:
        """The leaves of each mode, fastest first."""
        # Brackets may enclose both the shape and the strides, as in `((2,4):(1,2))`.
        colon = self.text.find(":", self.position)
        is_bracketed = self._closers.get(self.position, -1) > colon >= 0
        if is_bracketed:
            self.expect(r"\(", "`(`")
        shape = self._nested("n", "an extent or `(`")
        self.expect(":", "`:` and the strides")
        modes = self._strides(shape)
        if is_bracketed:
            self.expect(r"\)", "`)`")
        return modes


def _entries(paths: set[_Path]) -> list[_Path]:
    """The entries, in order, of the least nested coordinate that has all of `paths`."""
    if paths <= {()}:
        return [()]
    if () in paths:
        raise IndexAlgError("the strides add a number to a coordinate; give each of them its `@`")
    return [
        (number, *rest)
        for number in range(max(paths)[0] + 1)
        for rest in _entries({path[1:] for path in paths if path[0] == number})
    ]


def outputs_of(origin: dict[_Path, Expr], modes: list[list[Leaf]]) -> list[Expr]:
    """The offset, or each entry of the coordinate, with an index for each mode."""
    terms = list(origin.items())
    for position, leaves in enumerate(modes):
        # An extent of 1 adds nothing to the offset, so its stride must not widen the shape.
        moving = [leaf for leaf in reversed(leaves) if leaf.extent != 1]
        digits = split(index(position), [leaf.extent for leaf in moving[1:]])
        terms += [(leaf.path, digit * leaf.stride) for digit, leaf in zip(digits, moving)]
        terms += [(leaf.path, 0) for leaf in leaves if leaf.extent == 1]
    # A zero fits any nesting, so it counts only where nothing lies within it.
    outer = {path[:length] for path, _ in terms for length in range(len(path))}
    terms = [(path, term) for path, term in terms if term != 0 or path not in outer]
    outputs: dict[_Path, Expr] = dict.fromkeys(_entries({path for path, _ in terms}), 0)
    for path, term in terms:
        outputs[path] = within_limits(outputs[path] + term)
    return list(outputs.values())


def without_label(text: str) -> str:
    """Without the name that a program printed before the layout."""
    return _LABEL.sub("", unwrapped(text))


def _read_text(text: str, swizzle: Sequence[int] | None, itemsize: ItemSize | None) -> Layout:
    reader = _LayoutReader(without_label(text), "CuTe layout")
    item_bits = None if itemsize is None else read_itemsize(itemsize)
    reader.accept(r"![\w$.]+ ?=")  # the alias of a type, in a dump of the DSL's MLIR
    ending = next(end for start, end in _WRAPPERS.items() if reader.accept(start))
    scramble = reader.swizzle_of_elements(item_bits)
    if swizzle is not None:
        if scramble is not None:
            raise reader.refusal("it has a swizzle already; leave out swizzle=", 0)
        scramble = _given_swizzle(swizzle)
        if itemsize not in (None, 1):
            raise IndexAlgError(
                "swizzle= acts on elements; leave out itemsize=, or for a swizzle of bytes start "
                "the text with `S<bits,base,shift> o`"
            )
    origin, modes = reader.origin(), reader.modes()
    reader.expect(ending, "the end of the tensor")
    reader.finish()
    names = [f"i{position}" for position in range(len(modes))]
    check_index_names(names)
    outputs = outputs_of(origin, modes)
    if scramble is not None:
        if len(outputs) > 1:
            raise reader.refusal("a swizzle acts on an offset, and these are coordinates", 0)
        outputs = [scramble(outputs[0])]
    shape = [math.prod([leaf.extent for leaf in leaves]) for leaves in modes]
    formula = Formula.of_items(index_names(names, shape), outputs, {})
    return Layout(index_map_of(formula), Reader().results(shape), assume=reader.assumed)


def _read_tile(tile: Any) -> tuple[Expr, ...]:
    """From a sequence of extents, or from a shape as CuTe prints it."""
    if not isinstance(tile, str):
        return Reader().shape(tile)
    reader = _LayoutReader(tile, "tile")
    if "?" in reader.text:
        raise reader.refusal("write a number or a size for the `?`", reader.text.index("?"))
    extents = reader.shape()
    reader.expect("$", "the end of a shape such as `(_16,_8)`")
    return tuple(extents)


def _with_outputs(layout: Layout, outputs: Sequence[Expr]) -> Layout:
    analysis = analysis_of(layout)
    formula = Formula.of(analysis.formula.names, outputs)
    return layout_of(Analysis(formula, analysis.ranges, analysis.condition))


def _cut(layout: Layout, extents: Sequence[Expr], what: str) -> Layout:
    """With the offset as a coordinate of `extents`, of which the first varies fastest."""
    analysis = analysis_of(layout)
    if len(analysis.outputs) != 1:
        raise IndexAlgError(f"{what} cuts an offset, and this layout gives coordinates")
    if strays := [name for name in size_names(extents) if name not in analysis.size_names]:
        raise IndexAlgError(f"{what} has the size {strays[0]}, which the layout does not have")
    (offset,), last = analysis.outputs, math.prod(extents) - 1
    with analysis.refusals():
        is_inside = conjunction([Comparison(offset), Comparison(last - offset)])
        if witness := find_witness(analysis.domain, is_inside.negated()):
            raise IndexAlgError(
                f"the offset of the index {point_text(*witness)} does not lie within {what} "
                f"{tuple_text(extents)}"
            )
    return _with_outputs(layout, split(offset, extents[-2::-1])[::-1])


def _read_object(theirs: Any) -> Layout:
    """Of tensor-layouts. A plain layout prints as CuTe's, and the others are taken apart."""
    kind = type(theirs).__name__
    if kind == "Layout":
        return _read_text(str(theirs), None, None)
    if kind not in ("ComposedLayout", "Tensor"):
        raise IndexAlgError(f"from_cute takes a layout, such as an atom's a_layout, not a {kind}")
    inner = _read_object(theirs.layout if kind == "Tensor" else theirs.inner)
    moved = _with_outputs(inner, [analysis_of(inner).outputs[0] + theirs.offset])
    if kind == "Tensor":
        return moved
    if type(theirs.outer).__name__ == "Swizzle":
        scramble = _given_swizzle([theirs.outer.bits, theirs.outer.base, theirs.outer.shift])
        return _with_outputs(inner, [scramble(analysis_of(moved).outputs[0])])
    outer = _read_object(theirs.outer)
    return _cut(moved, analysis_of(outer).shape, "the outer layout").then(outer.index_map)


@budgeted
def from_cute(
    text: Any,
    swizzle: Sequence[int] | None = None,
    *,
    itemsize: ItemSize | None = None,
    tile: Sequence[ExprLike] | str | None = None,
) -> Layout:
    """Read a layout of CuTe.

    Args:
        text: A layout or a tensor as CuTe prints it, in which each `?` is a new size; or a
            `Layout`, a `ComposedLayout` or a `Tensor` of the package tensor-layouts.
        swizzle: `(bits, base, shift)` on elements, for a text that has no swizzle of its own.
        itemsize: The bytes in an element. The CuTe DSL's `S<bits,base,shift>` needs it if `base` is
            at least 4 and no pointer gives the type, as that swizzle acts on bytes.
        tile: The shape of a column-major tile, such as `(M, N)` or `"(_16,_8)"`, into whose
            coordinates the offset is cut. That makes a thread layout of an atom's layout.

    Returns:
        The layout with one index for each top-level mode, and the offset as its one output. Basis
        strides such as `1@0` give an output for each entry of the coordinate.

    Raises:
        IndexAlgError: The text is malformed, or the arguments do not go with it.

    >>> from_cute("((2,4),8):((1,16),2)")
    Layout('lambda i0, i1: [16*(i0//2) + 2*i1 + i0 % 2]', (8, 8))
    >>> tile = from_cute("(8,64):(64,1)", swizzle=(3, 3, 3))
    >>> tile == from_cute("S<3,4,3> o 0 o (8,64):(64,1)", itemsize=2)
    True
    >>> from_cute("((4,8),2):((16,1),8)", tile=(8, 8))
    Layout('lambda thread, value: [thread//4, 2*(thread % 4) + value]', (32, 2))
    """
    if not type(text).__module__.startswith("tensor_layouts."):
        layout = _read_text(text, swizzle, itemsize)
    elif swizzle is None:
        if itemsize is not None:
            read_itemsize(itemsize)  # it is only checked, as an object's swizzles act on elements
        layout = _read_object(text)
    else:
        layout = _read_text(str(text), swizzle, itemsize)
    if tile is None:
        return layout
    if not (extents := _read_tile(tile)):
        raise IndexAlgError("tile needs at least one extent")
    cut = analysis_of(_cut(layout, extents, "the tile"))
    names = ("thread", "value") if len(cut.shape) == 2 else cut.formula.names
    formula = Formula.of(names, simplified(cut).outputs)
    return layout_of(Analysis(formula, cut.ranges, cut.condition, allocated=extents))
