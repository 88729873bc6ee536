"""Tell each refusal which map and shape it is about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from indexalg.algebra.sizes import Span
from indexalg.budget import close_budget, open_budget
from indexalg.errors import IndexAlgError, quoted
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
    """The context of one call: it has a budget, and tells each refusal what it is about.

    A call that moves an array has no budget, as its work is in proportion to that array.
    """

    __slots__ = ("_has_opened", "_is_budgeted", "formula", "given", "ranges")

    def __init__(
        self,
        formula: Formula,
        ranges: Sequence[Span] | None = None,
        given: object = None,
        is_budgeted: bool = True,
    ) -> None:
        self.formula = formula
        self.ranges = ranges
        self.given: Any = given  # the shape as the caller passed it, until it is read
        self._is_budgeted = is_budgeted

    def __enter__(self) -> Refusals:
        self._has_opened = self._is_budgeted and open_budget()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._has_opened:
            close_budget()
        if error is None:
            return
        if isinstance(error, RecursionError):
            raise too_deep() from None
        if isinstance(error, IndexAlgError) and "\n  map: " not in str(error):
            subject = _subject(self.formula, self.ranges)
            if self.ranges is None and self.given is not None:
                subject += f"\n  shape: {quoted(self.given, 200)}"
            error.about(subject)
