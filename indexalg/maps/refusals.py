"""Tell each refusal which map and shape it is about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from indexalg.algebra.sizes import Span
from indexalg.errors import IndexAlgError
from indexalg.expr.printing import as_tuple, expr_text
from indexalg.expr.reader import too_deep
from indexalg.maps.formula import Formula


def _subject(formula: Formula, ranges: Sequence[Span] | None) -> str:
    """The map and the shape, for a message."""
    if ranges is None:
        return f"map: {formula.quoted}"
    texts = [
        f"Range({expr_text(start)}, {expr_text(stop)})" if start else expr_text(stop)
        for start, stop in ranges
    ]
    return f"map: {formula.quoted}\n  shape: {as_tuple(texts)}"


class Refusals:
    """A context in which each refusal is told which map and shape it is about."""

    __slots__ = ("formula", "given", "ranges")

    def __init__(
        self, formula: Formula, ranges: Sequence[Span] | None = None, given: object = None
    ) -> None:
        self.formula = formula
        self.ranges = ranges
        self.given: Any = given  # the shape as the caller passed it, until it is read

    def __enter__(self) -> Refusals:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, RecursionError):
            raise too_deep() from None
        if isinstance(error, IndexAlgError) and "\n  map: " not in str(error):
            subject = _subject(self.formula, self.ranges)
            if self.ranges is None and self.given is not None:
                subject += f"\n  shape: {self.given!r:.200}"
            error.about(subject)
