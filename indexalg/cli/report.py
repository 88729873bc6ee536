"""A layout's results, as rows of text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence

from indexalg.cli.places import Place
from indexalg.cli.sources import GivenLayout
from indexalg.errors import IndexAlgError, NotInjectiveError
from indexalg.expr.conditions import as_claim
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr
from indexalg.expr.printing import (
    abbreviated,
    claim_text,
    clause_text,
    expr_text,
    in_full,
    int_or_text,
    map_text,
    tuple_text,
)
from indexalg.layout import analysis_of, words_of
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import tight_shape
from indexalg.maps.formula import Formula
from indexalg.repack.narrow.words import Words

_MUCH_SMALLER = 32  # times; a block or a tile that is mostly padding seldom costs so much

ReportRow = tuple[str, str]


def table(rows: Sequence[ReportRow]) -> str:
    return "\n".join(f"{label:<19}{value}" for label, value in rows)


def place_rows(places: Sequence[Place]) -> list[ReportRow]:
    return [("at", place.as_text()) for place in places]


def _much_smaller_shape(found: Analysis) -> tuple[int, ...] | None:
    """The least shape that holds a static layout, if it is much smaller than the shape rule's."""
    if found.size_names or found.allocated is not None:
        return None
    cells = math.prod(evaluate(found.transformed_shape))
    if not 0 < evaluate([found.domain.count])[0] * _MUCH_SMALLER <= cells:
        return None
    try:
        with found.refusals():
            tight = evaluate(tight_shape(found))
    except IndexAlgError:
        return None  # it is only a hint
    return tight if math.prod(tight) * _MUCH_SMALLER <= cells else None


def _share(padded: Expr, cells: Expr) -> str:
    if not padded:
        return "0%"
    if not isinstance(padded, int) or not isinstance(cells, int):
        return f"{expr_text(padded)} of {expr_text(cells)} cells"
    share = padded / cells
    percent = "under 0.01%" if share < 1e-4 else f"{100 * share:.4g}%"
    return f"{percent} ({padded} of {cells} cells)"


def _short(formula: Formula) -> str:
    return map_text(formula.names, formula.outputs, formula.separators, abbreviated)


class Report:
    """Making one derives the inverse and the padding, or raises the refusal."""

    def __init__(self, source: GivenLayout) -> None:
        self._notation, self._words = source.notation, words_of(source.layout)
        self._found = found = analysis_of(source.layout)
        self._copies = 1
        with found.refusals():
            try:
                self._inverse, self._padded = found.inverse, found.padding_count
            except NotInjectiveError:
                if not source.is_of_threads or found.where:
                    raise
                # Triton's encodings are linear and onto, so all elements are held equally often.
                places, elements = evaluate([found.domain.count, found.cells.count])
                self._inverse, self._padded = found.right_inverse(found.cells), 0
                self._copies = places // elements
        self._tight = _much_smaller_shape(found)

    def _storage_shape(self, words: Words) -> tuple[Expr, ...]:
        return words.storage_shape(self._found.transformed_shape, self._found.domain.sizes.scope)

    def rows(self) -> list[ReportRow]:
        found, inverse = self._found, self._inverse
        rows: dict[str, str] = {"read as": self._notation} if self._notation else {}
        rows |= {"map": _short(found.formula), "logical shape": tuple_text(found.shape)}
        if found.where:
            rows["stored where"] = claim_text(as_claim(found.where), found.formula.names)
        rows["transformed shape"] = tuple_text(found.transformed_shape)
        if words := self._words:
            shape = tuple_text(self._storage_shape(words))
            rows["storage shape"] = f"{shape} of {words.word}, with {words.bits}-bit elements"
        if self._copies == 1:
            rows["inverse"] = _short(inverse.formula)
        else:
            rows["copies"] = f"each element is held {self._copies} times"
            rows["right inverse"] = _short(inverse.formula)
        padding = clause_text(inverse.padding, inverse.formula.names)
        rows["padding"] = "none" if padding == "False" else padding
        rows["share of padding"] = _share(self._padded, found.cells.count)
        if found.assumptions:
            rows["assuming"] = "; ".join(found.assumptions)
        if self._tight is not None:
            rows["much smaller"] = f"{self._tight} holds it too, with --tight"
        return list(rows.items())

    def as_json(self, *, with_map: bool) -> dict[str, object]:
        """Here a table is written out. `with_map` is for a caller who has not seen the formula."""
        found, inverse = self._found, self._inverse
        results: dict[str, object] = {"notation": self._notation} if self._notation else {}
        if with_map:
            results |= {"map": found.formula.text, "shape": list(map(int_or_text, found.shape))}
        if found.where:
            results["where"] = claim_text(as_claim(found.where), found.formula.names, in_full)
        results["transformed_shape"] = list(map(int_or_text, found.transformed_shape))
        if words := self._words:
            results["storage_shape"] = list(map(int_or_text, self._storage_shape(words)))
            results |= words._asdict()
        if self._copies == 1:
            results["inverse"] = inverse.formula.text
        else:
            results |= {"copies": self._copies, "right_inverse": inverse.formula.text}
        results["padding"] = clause_text(inverse.padding, inverse.formula.names, in_full)
        results["padding_count"] = int_or_text(self._padded)
        if found.assumptions:
            results["assumptions"] = list(found.assumptions)
        if self._tight is not None:
            results["tight_shape"] = list(self._tight)
        return results
