"""Tell each refusal which map and shape it is about."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from indexalg.algebra.sizes import Span
from indexalg.errors import quoted
from indexalg.expr.printing import as_tuple, expr_text
from indexalg.maps.formula import Formula


class Refusals(Call):
    """A call on a map. `given` is the shape as the caller passed it, until `ranges` are read."""

    def __init__(
        self,
        formula: Formula,
        ranges: Sequence[Span] | None = None,
        given: object = None,
        is_budgeted: bool = True,
    ) -> None:
        self.formula = formula
        self.ranges = ranges
        self.given: Any = given
        self._is_budgeted = is_budgeted

    def subject(self) -> str:
        lines = [f"map: {self.formula.quoted}"]
        if self.ranges is not None:
            texts = [
                f"Range({expr_text(start)}, {expr_text(stop)})" if start else expr_text(stop)
                for start, stop in self.ranges
            ]
            lines.append(f"shape: {as_tuple(texts)}")
        elif self.given is not None:
            lines.append(f"shape: {quoted(self.given, 200)}")
        return "\n  ".join(lines)
