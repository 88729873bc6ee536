"""Every way in which the library refuses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Point = tuple[int, ...]


class IndexAlgError(ValueError):
    """A refusal. The message gives the cause and, where there is one, the way out."""

    def about(self, subject: str) -> None:
        """Add a line that says which map and shape were refused."""
        self.args = (f"{self}\n  {subject}",)


class NotInjectiveError(IndexAlgError):
    """The two indices in `witness` share a cell when the sizes are `sizes`."""

    def __init__(
        self,
        message: str,
        witness: tuple[Point, Point] = ((), ()),
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(message)
        self.witness = witness
        self.sizes = dict(sizes or {})


class PaddingError(IndexAlgError):
    """The map is injective but no bijection; `predicate` is true on the cells that it misses."""

    def __init__(self, message: str, predicate: Any = None) -> None:
        super().__init__(message)
        self.predicate = predicate


class UndecidedError(IndexAlgError):
    """Neither proved nor refuted. `found` and `unknown` say where the solver stopped."""

    def __init__(
        self, message: str, found: tuple[str, ...] = (), unknown: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.found = found
        self.unknown = unknown


class ArgumentError(IndexAlgError):
    """The `field` of a packed call's `argument` is `actual` where `expected` is needed."""

    def __init__(
        self,
        message: str,
        argument: str | None = None,
        field: str | None = None,
        expected: Any = None,
        actual: Any = None,
    ) -> None:
        super().__init__(message)
        self.argument = argument
        self.field = field
        self.expected = expected
        self.actual = actual


def quoted(value: object, length: int = 100) -> str:
    """A caller's value for a message, cut short."""
    try:
        return repr(value)[:length]
    except (ValueError, RecursionError):  # Python refuses to print an enormous integer
        return f"<{type(value).__name__}, too large to print>"
