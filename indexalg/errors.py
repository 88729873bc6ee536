"""Every way in which the library refuses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

Point = tuple[int, ...]


class IndexAlgError(ValueError):
    """A refusal, and the base of the library's other errors. It is a `ValueError`.

    The message gives the cause and, where there is one, the way out.

    >>> from indexalg import Layout
    >>> Layout("i, j -> j, i", [6])
    Traceback (most recent call last):
    indexalg.errors.IndexAlgError: the map has rank 2, but the shape has rank 1
      map: lambda i, j: [j, i]
      shape: [6]
    """

    subject: str | None = None  # the map and the shape, or the claim, once the message gives them
    _cause: str | None = None

    @property
    def cause(self) -> str:
        """For the library's own use: the message as it was raised, before any line was added."""
        return self._cause or str(self)

    def add_line(self, line: str) -> None:
        """For the library's own use: say what was refused, or the way out."""
        self._cause, self.args = self.cause, (f"{self}\n  {line}",)


class NotInjectiveError(IndexAlgError):
    """Two logical indices share a cell, so the map has no inverse.

    Attributes:
        witness: The two indices.
        sizes: The value of each size at which they collide, by name; empty for a static layout.

    >>> from indexalg import Layout
    >>> try:
    ...     Layout("i, j -> 3*i + j", (4, 4)).inverse
    ... except NotInjectiveError as error:
    ...     print(error.witness)
    ((0, 3), (1, 0))
    """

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
    """The map is injective but misses some cells, and a bijection was asked for.

    Attributes:
        predicate: A sympy Boolean that is true on exactly those cells.

    >>> from indexalg import IndexMap
    >>> try:
    ...     IndexMap.parse("i -> i // 4, i % 4").inverse([6])
    ... except PaddingError as error:
    ...     print(error.predicate)
    i_inner + 4*i_outer >= 6
    """

    def __init__(self, message: str, predicate: Any = None) -> None:
        super().__init__(message)
        self.predicate = predicate


class UndecidedError(IndexAlgError):
    """The answer was neither proved nor refuted. Integers in place of sizes often decide it.

    Attributes:
        found: If an inverse was sought, the equations that the solver reached, as text.
        unknown: If an inverse was sought, the names of the indices that have no formula.

    >>> from indexalg import Layout
    >>> try:
    ...     Layout("i -> i**3", ["n"]).inverse
    ... except UndecidedError as error:
    ...     print(error.unknown)
    ('i',)
    """

    def __init__(
        self, message: str, found: tuple[str, ...] = (), unknown: tuple[str, ...] = ()
    ) -> None:
        super().__init__(message)
        self.found = found
        self.unknown = unknown


class ArgumentError(IndexAlgError):
    """An argument of a kernel call does not meet its `Signature`.

    Attributes:
        argument: The name of the parameter.
        field: What is wrong with it, such as "dtype" or "shape".
        expected: What the signature needs.
        actual: What the call gave.

    >>> import numpy as np
    >>> from indexalg import Buffer, Signature
    >>> try:
    ...     Signature({"x": Buffer((4,), "float32")}).validate(np.zeros(5, "float32"))
    ... except ArgumentError as error:
    ...     print(error.argument, error.field, error.expected, error.actual)
    x shape 4 5
    """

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


class ZeroDivisorError(IndexAlgError, ZeroDivisionError):
    """A sympy node was given the divisor 0."""


class BadIndexError(IndexAlgError, IndexError):
    """A key that numpy would refuse with an `IndexError`."""


class BadTypeError(IndexAlgError, TypeError):
    """A bound, an axis or an extent that numpy would refuse with a `TypeError`."""


class AxisError(IndexAlgError, np.exceptions.AxisError):
    """An axis that the shape does not have."""

    __str__ = ValueError.__str__  # numpy's own would leave out the lines that are added


def quoted(value: object, length: int = 100) -> str:
    """A caller's value for a message, cut short."""
    try:
        return repr(value)[:length]
    except (ValueError, RecursionError):  # Python refuses to print an enormous integer
        return f"<{type(value).__name__}, too large to print>"
