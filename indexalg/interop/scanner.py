"""What the readers share: pasted text, and a cursor whose refusals point at the place.

Each reader is a `Scanner` whose methods are its grammar. An `affine_map` and an encoding of Triton
are both attributes of MLIR, so they start from `MlirScanner`, which reads what stands around one:

    #map = affine_map<(d0) -> (d0 floordiv 4, d0 mod 4)>
    %0 = memref.alloc() : memref<10xf32, #map> loc(#loc3)
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, within_limits
from indexalg.expr.form import Expr, size, size_names
from indexalg.expr.from_text import clean, excerpt, limited
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.symbols import unique_names
from indexalg.limits import MAX_INTEGER_BITS

_T = TypeVar("_T")
_HASH = "\N{FULLWIDTH NUMBER SIGN}"
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_INVISIBLE = re.compile("[\ufeff\u200b]")
_STOP = re.compile(r"(?:[;,]|(?<=[])}>\"'`\u2019\u201d])\.)\Z")  # of a statement or a sentence
_FENCED = re.compile(r"```(?:[\w+]*[\r\n])?(.*)```", re.S)
_COMMENT = re.compile(r"#(?:[ \t][^\r\n]*)?(?=[\r\n]|\Z)")  # `#name` is an alias
_ALIAS = r"#([\w$.-]+)(?![\w$.-]| ?<)"
_NO_LAYOUT = re.compile(r"^[ \t]*#[\w$-]+ *= *(?:loc\(.*|#\w+\.shared_memory\b)", re.M)
_BARE_MAP = r"\(.*?(?=#|%\w+ ?[=:]|memref ?<|$)"  # without `affine_map<...>`
_NEXT_BRACKET = r".*?(<|(?<!-)>)(?!=)"  # and not an arrow or a comparison
_TYPE = re.compile(r"(?:\b|!\w+\.)(tensor|memref|memdesc) ?< ?((?:(?:[0-9]+|\?)x)*)")


def unwrapped(text: str) -> str:
    """Without what a copy from a chat, a document or source code brings along."""
    text = _COMMENT.sub("", _INVISIBLE.sub("", limited(text)))
    text = _STOP.sub("", text.strip())
    if fenced := _FENCED.fullmatch(text):
        return fenced[1].strip()
    if len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES:
        return text.strip(_QUOTES).strip()
    return text


def without_comments(text: str) -> str:
    """`//` starts a comment. In `(d0 // 2)` it was meant to divide, so it stays for the error."""
    depth, lines = 0, []
    for line in limited(text).splitlines():
        code, _, comment = line.partition("//")
        depth += code.count("(") - code.count(")")
        is_division = depth > 0 and comment.count(")") > comment.count("(")
        lines.append(line if is_division else code)
    return "\n".join(lines)


class Scanner:
    """Patterns are regular expressions. The space after each match is skipped."""

    def __init__(self, text: str, notation: str, *, has_hashes: bool = False) -> None:
        """`#` starts a comment, unless the notation `has_hashes` of its own."""
        kept = _HASH if has_hashes else "#"
        self.text = clean(unwrapped(text).replace("#", kept)).replace(kept, "#")
        self.position = 0
        self._notation = notation

    def accept(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(pattern).match(self.text, self.position)
        if match:
            self.position = match.end()
            if self.text.startswith(" ", self.position):
                self.position += 1
        return match

    def sees(self, pattern: str) -> bool:
        return re.compile(pattern).match(self.text, self.position) is not None

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        if match := self.accept(pattern):
            return match
        raise self.refusal(f"expected {what}")

    def finish(self) -> None:
        self.expect("$", "the end of the text")

    def items(self, closer: str, read_item: Callable[[], _T]) -> list[_T]:
        """Items with commas between them, up to the bracket `closer`."""
        items = []
        while not self.accept(re.escape(closer)):
            items.append(read_item())
            self.expect(f",|(?={re.escape(closer)})", f"`,` or `{closer}`")
        return items

    def integer(self, match: re.Match[str], group: int = 0, base: int = 10) -> int:
        """The number that `match` found."""
        digits = match[group]
        if len(digits) > MAX_INTEGER_BITS or int(digits, base).bit_length() > MAX_INTEGER_BITS:
            cause = f"an integer has more than the limit of {MAX_INTEGER_BITS} bits"
            raise self.refusal(cause, match.start(group))
        return int(digits, base)

    def number(self, least: int = 0) -> int:
        digits = self.expect("[0-9]+", "a number")
        if (number := self.integer(digits)) < least:
            raise self.refusal(f"expected at least {least}", digits.start())
        return number

    def refusal(self, cause: str, position: int | None = None) -> IndexAlgError:
        place = excerpt(self.text, self.position if position is None else position)
        return IndexAlgError(f"cannot read the {self._notation}: {cause}{place}")


class MlirScanner(Scanner):
    """Reads past comments, aliases, an operation, a type and a location."""

    def __init__(self, text: str, notation: str) -> None:
        text = without_comments(_NO_LAYOUT.sub("", limited(text)))
        super().__init__(text, notation, has_hashes=True)
        self._definitions: dict[str, tuple[int, int]] = {}  # where each starts and ends
        self._values: dict[str, Any] = {}  # of the aliases; `None` while one is being read

    def whole(self, read: Callable[[], _T], what: str) -> tuple[_T, tuple[Expr, ...] | None]:
        """The attribute that the text is about, and the shape if it stands in a type."""
        self._skip_definitions()
        if self._definitions and self.sees("$"):
            return self._resolved(self._only_unused_alias(), 0, read), None
        types = list(_TYPE.finditer(self.text, self.position))
        if not types:
            value = self.attribute(read)
            self.finish()
            return value, None
        tensor, *others = types
        if others:
            cause = f"it has {len(types)} {tensor[1]} types; pass the one that you mean"
            raise self.refusal(cause, others[0].start())
        self.position = tensor.start()  # past any operation
        shape = self.start_of_type()
        self.expect(", ?(?=#|affine_map)", f"a type with {what} as its layout")
        value = self.attribute(read)
        end = self.expect(r"(?:, ?[#A-Za-z][\w.]*(?:<\w+>)? ?)*(?:, ?([0-9x]+) ?)?>", "`>`")
        if tensor[1] == "memdesc" and end[1] and not f"x{end[1]}x".endswith(f"x{tensor[2]}"):
            cause = "this is a part of a larger buffer; ask about all of that"
            raise self.refusal(cause, end.start(1))
        self.finish()
        return value, shape

    def attribute(self, read: Callable[[], _T]) -> _T:
        """What `read` finds here, or in the definition of the alias that stands here."""
        alias = self.accept(_ALIAS)
        return self._resolved(alias[1], alias.start(), read) if alias else read()

    def start_of_type(self) -> tuple[Expr, ...]:
        """The shape of `tensor<4x?xf32`, in which a `?` is a new size."""
        extents = self.expect(_TYPE.pattern, "a type such as `tensor<4x8xf32>`")[2]
        self.expect(r"[a-w!][\w.]*(?:<[^<>]*>)?", "the type of an element")
        each = enumerate(re.finditer(r"[0-9]+|\?", extents))
        return tuple([size(f"n{axis}") if n[0] == "?" else self.integer(n) for axis, n in each])

    def finish(self) -> None:
        self.accept(r"loc\(.*\)")
        super().finish()

    def _skip_definitions(self) -> None:
        """An alias is read where it is used, so that the others may be of any kind."""
        while alias := self.accept(r"#([\w$.-]+) ?="):
            if alias[1] in self._definitions:
                raise self.refusal(f"#{alias[1]} is defined twice", alias.start())
            start = self.position
            depth = int(bool(self.expect(rf"{_BARE_MAP}|#?[\w$.-]+( ?<)?", "an attribute")[1]))
            while depth:
                depth += 1 if self.expect(_NEXT_BRACKET, "`>`")[1] == "<" else -1
            self._definitions[alias[1]] = start, self.position

    def _only_unused_alias(self) -> str:
        used = re.findall(f"{_ALIAS}(?! ?=)", self.text)
        unused = sorted(set(self._definitions).difference(used))
        if len(unused) != 1:
            names = ", ".join([f"#{name}" for name in unused or self._definitions])
            raise IndexAlgError(
                f"the text defines {names:.200}; end it with a line that names the one to read"
            )
        return unused[0]

    def _resolved(self, name: str, position: int, read: Callable[[], _T]) -> _T:
        if name not in self._definitions:
            cause = f"#{name} is not defined; put its line `#{name} = ...` first"
            raise self.refusal(cause, position)
        if name not in self._values:
            self._values[name] = None
            after, (self.position, end) = self.position, self._definitions[name]
            self._values[name] = self.attribute(read)
            if self.position != end:
                raise self.refusal(f"expected the end of #{name}")
            self.position = after
        value: _T | None = self._values[name]
        if value is None:
            raise self.refusal(f"#{name} is defined by itself", position)
        return value


def split(number: Expr, radices: Sequence[Expr]) -> list[Expr]:
    """The digits of `number`, slowest first: one without a bound, then one for each radix."""
    digits: list[Expr] = []
    place: Expr = 1
    quotient = number
    for radix in reversed(radices):
        # `x % 1` is written as 0: the shape rule would give `x % 1 + x % 1` an extent of 2.
        digits.append(0 if radix == 1 else apply(MOD, quotient, radix))
        place = within_limits(place * radix)
        quotient = number if place == 1 else apply(DIV, number, place)
    return [quotient, *reversed(digits)]


def index_names(wishes: Sequence[str], shape: Sequence[Expr]) -> Sequence[str]:
    """A reader names the indices, so none may be mistaken for a size that a later extent brings."""
    later = [name for k, name in enumerate(wishes) if name not in size_names(shape[: k + 1])]
    return unique_names(wishes, [name for name in size_names(shape) if name in later])
