"""CuTe's layouts: `shape:stride`, perhaps after a pointer, a swizzle and an offset."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import within_limits
from indexalg.expr.form import Expr, index, size
from indexalg.expr.from_text import check_index_names
from indexalg.expr.reader import Reader, depth_limited, integer_at_least
from indexalg.expr.symbols import is_name, name_of, unique_names
from indexalg.index_map import index_map_of
from indexalg.interop.cute_pointers import INTEGER, THEN, given_swizzle, read_pointer_and_swizzle
from indexalg.interop.radix import split
from indexalg.interop.scanner import Scanner
from indexalg.layout import Layout
from indexalg.limits import MAX_RANK
from indexalg.maps.formula import Formula

_Shape: TypeAlias = "Expr | list[_Shape]"
_Path: TypeAlias = tuple[int, ...]  # to an entry of a nested coordinate; `()` is a plain offset

_DYNAMIC = r"\?(?:\{(?:[iu][0-9]+)? ?(?:div ?= ?([0-9]+))?\})?"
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


class _Leaf(NamedTuple):
    extent: Expr
    stride: Expr
    path: _Path  # `4@1@0` has the stride 4, in entry 1 of entry 0


def _flattened(nested: _Shape, path: _Path = ()) -> Iterator[tuple[_Path, Expr]]:
    if isinstance(nested, list):
        for number, entry in enumerate(nested):
            yield from _flattened(entry, (*path, number))
    else:
        yield path, nested


class _LayoutReader:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.assumed: list[str] = []
        self._taken = set(re.findall(r"\w+", scanner.text))
        self._counts = {"n": 0, "s": 0, "x": 0}  # of the extents, strides and offsets that are `?`
        self._closers: dict[int, int] = {}  # where the bracket at each position is closed
        opened = []
        for position, character in enumerate(scanner.text):
            if character == "(":
                opened.append(position)
            elif character == ")" and opened:
                self._closers[opened.pop()] = position

    def _after_brackets(self, pattern: str) -> bool:
        """Whether a bracket opens here, and `pattern` follows the one that closes it."""
        closer = self._closers.get(self._scanner.position)
        after = re.compile(f" ?(?:{pattern})")
        return closer is not None and after.match(self._scanner.text, closer + 1) is not None

    def _dynamic(self, match: re.Match[str], letter: str) -> str:
        """A new size, for a number that is known only when the kernel runs."""
        (name,) = unique_names([f"{letter}{self._counts[letter]}"], self._taken)
        self._counts[letter] += 1
        if match[1]:
            self.assumed.append(f"{name} % {self._scanner.integer(match, 1)} == 0")
        if letter == "x":
            self.assumed.append(f"{name} >= 0")
        return name

    def _operand(self, letter: str, expected: str) -> str:
        scanner = self._scanner
        if scanner.accept("-"):
            return f"-{self._operand(letter, expected)}"
        if number := scanner.accept(INTEGER):
            return f"({scanner.integer(number, 1)})"
        if dynamic := scanner.accept(_DYNAMIC):
            return self._dynamic(dynamic, letter)
        start = scanner.position
        if scanner.accept(r"\("):
            inner = self._expression(letter, expected)
            if not scanner.accept(r"\)"):
                raise scanner.refusal(f"expected {expected}", start)
            return f"({inner})"
        name = name_of(scanner.expect(r"\w+", expected)[0])
        if not is_name(name):
            raise scanner.refusal(f"write an integer or the name of a size for {name}", start)
        if scanner.accept(r"\("):
            arguments = scanner.items(")", lambda: self._expression(letter, expected))
            return f"{'cdiv' if name == 'ceil_div' else name}({', '.join(arguments)})"
        return name

    def _expression(self, letter: str, expected: str) -> str:
        """As Python's text."""
        parts = [self._operand(letter, expected)]
        while operator := self._scanner.accept(_OPERATOR):
            if operator[0] == "/":
                cause = "a fraction is no stride or extent; write // to round down"
                raise self._scanner.refusal(cause, operator.start())
            parts += [operator[0], self._operand(letter, expected)]
        return " ".join(parts)

    def _number(self, letter: str, expected: str) -> Expr:
        text = self._expression(letter, expected)
        return size(text) if is_name(text) else Reader().expr(text)

    def _nested(self, letter: str, expected: str) -> _Shape:
        scanner = self._scanner
        if not self._after_brackets(_OPERATOR) and scanner.accept(r"\("):
            return scanner.items(")", lambda: self._nested(letter, expected))
        position, number = scanner.position, self._number(letter, expected)
        if letter == "n" and isinstance(number, int) and number < 1:
            raise scanner.refusal("an extent is at least 1", position)
        return number

    def origin(self) -> dict[_Path, Expr]:
        """The offset, or the coordinate, from which the layout counts."""
        scanner = self._scanner
        is_counted = scanner.accept(r"counting_iter ?\(|\{")
        is_named = scanner.accept("ArithTuple")
        is_number = scanner.sees(rf"(?:{INTEGER}|{_DYNAMIC}|\w+ ) ?{THEN}")
        if not (is_counted or is_named or is_number or self._after_brackets(THEN)):
            return {}
        origin = self._nested("x", "an offset")
        scanner.expect(rf"[)}}] ?{THEN}" if is_counted else THEN, "`o` and a layout")
        return dict(_flattened(origin))

    def _stride(self, extent: Expr) -> _Leaf:
        scanner = self._scanner
        stride, path = self._number("s", "a stride, nested as the shape is"), []
        while entry := scanner.accept("@ ?([0-9]+)"):
            path.append(scanner.integer(entry, 1))
            if sum(path) + len(path) > MAX_RANK:
                raise scanner.refusal(f"the rank is past the limit of {MAX_RANK}", entry.start())
        return _Leaf(extent, stride, tuple(reversed(path)))

    def _strides(self, shape: _Shape) -> list[list[_Leaf]]:
        """The leaves of each mode of `shape`, with strides that are nested as it is."""
        scanner = self._scanner
        if not isinstance(shape, list):
            return [[self._stride(shape)]]
        scanner.expect(r"\(", "`(`, as the strides are nested as the shape is")
        modes = []
        for number, mode in enumerate(shape):
            if number > 0:
                scanner.expect(",", f"`,` and a stride for each of {len(shape)} modes")
            modes.append([leaf for leaves in self._strides(mode) for leaf in leaves])
        scanner.expect(r",? ?\)", f"`)` after a stride for each of {len(shape)} modes")
        return modes

    def modes(self) -> list[list[_Leaf]]:
        """The leaves of each mode, fastest first."""
        scanner = self._scanner
        # Brackets may enclose both the shape and the strides, as in `((2,4):(1,2))`.
        colon = scanner.text.find(":", scanner.position)
        is_bracketed = self._closers.get(scanner.position, -1) > colon >= 0
        if is_bracketed:
            scanner.expect(r"\(", "`(`")
        shape = self._nested("n", "an extent or `(`")
        scanner.expect(":", "`:` and the strides")
        modes = self._strides(shape)
        if is_bracketed:
            scanner.expect(r"\)", "`)`")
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


def _outputs(origin: dict[_Path, Expr], modes: list[list[_Leaf]]) -> list[Expr]:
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


@depth_limited
@budgeted
def from_cute(
    text: str, swizzle: Sequence[int] | None = None, *, itemsize: int | None = None
) -> Layout:
    """Read a layout of CuTe.

    Args:
        text: A layout or a tensor as CuTe prints it. Each `?` is a new size.
        swizzle: `(bits, base, shift)` on elements, for a text that has no swizzle of its own.
        itemsize: The bytes in an element. With it, a printed swizzle acts on bytes, as those of the
            CuTe DSL do.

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
    """
    scanner = Scanner(text, "CuTe layout")
    if itemsize is not None:
        itemsize = integer_at_least(1, itemsize, "itemsize")
    scanner.accept(r"![\w$.]+ ?=")  # the alias of a type, in a dump of the DSL's MLIR
    ending = next(end for start, end in _WRAPPERS.items() if scanner.accept(start))
    scramble = read_pointer_and_swizzle(scanner, itemsize)
    if swizzle is not None:
        if scramble is not None:
            raise scanner.refusal("it has a swizzle already; leave out swizzle=", 0)
        scramble = given_swizzle(swizzle)
        if itemsize not in (None, 1):
            raise IndexAlgError(
                "swizzle= acts on elements, and itemsize= makes a printed swizzle act on bytes; "
                "leave out itemsize=, or start the text with `S<bits,base,shift> o`"
            )
    reader = _LayoutReader(scanner)
    origin, modes = reader.origin(), reader.modes()
    scanner.expect(ending, "the end of the tensor")
    scanner.finish()
    names = [f"i{position}" for position in range(len(modes))]
    check_index_names(names)
    outputs = _outputs(origin, modes)
    if scramble is not None:
        if len(outputs) > 1:
            raise scanner.refusal("a swizzle acts on an offset, and these are coordinates", 0)
        outputs = [scramble(outputs[0])]
    shape = [math.prod([leaf.extent for leaf in leaves]) for leaves in modes]
    formula = Formula.of_items(names, outputs, {})
    return Layout(index_map_of(formula), Reader().results(shape), assume=reader.assumed)
