"""What MLIR prints around an attribute: comments, aliases, an operation, a type and a location.

An `affine_map` and an encoding of Triton are both attributes, so both are read from such a text:

    #map = affine_map<(d0) -> (d0 floordiv 4, d0 mod 4)>
    %0 = memref.alloc() : memref<10xf32, #map> loc(#loc3)
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from indexalg.errors import IndexAlgError
from indexalg.expr.form import Expr, size
from indexalg.expr.from_text import limited
from indexalg.interop.scanner import Scanner

_T = TypeVar("_T")
_ALIAS = r"#([\w$.-]+)(?![\w$.-]| ?<)"
_NO_LAYOUT = re.compile(r"^[ \t]*#[\w$-]+ *= *(?:loc\(.*|#\w+\.shared_memory\b)", re.M)
_BARE_MAP = r"\(.*?(?=#|%\w+ ?[=:]|memref|$)"  # without `affine_map<...>`
_NEXT_BRACKET = r".*?(<|(?<!-)>)(?!=)"  # and not an arrow or a comparison
_TYPE = re.compile(r"(?:\b|!\w+\.)(tensor|memref|memdesc) ?< ?((?:(?:[0-9]+|\?)x)*)")


def without_comments(text: str) -> str:
    """`//` starts a comment. In `(d0 // 2)` it was meant to divide, so it stays for the error."""
    depth, lines = 0, []
    for line in limited(text).splitlines():
        code, _, comment = line.partition("//")
        depth += code.count("(") - code.count(")")
        is_division = depth > 0 and comment.count(")") > comment.count("(")
        lines.append(line if is_division else code)
    return "\n".join(lines)


class MlirScanner(Scanner):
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
