"""A layout's results, and where `--at` finds an index, as rows of text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from indexalg.algebra.domain.deciding import is_proved
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.rewriting import readable, simplify_all
from indexalg.cli.options import read_tuple
from indexalg.cli.sources import GivenLayout
from indexalg.errors import IndexAlgError, NotInjectiveError, quoted
from indexalg.expr.arithmetic import for_indices, row_major_offset, substitute
from indexalg.expr.branches import undefined_where
from indexalg.expr.conditions import (
    TRUE,
    Claim,
    Comparison,
    compare,
    conjunction,
    disjunction,
    mapped,
    parts_of,
)
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size_names
from indexalg.expr.printing import (
    abbreviated,
    claim_text,
    expr_text,
    in_full,
    int_or_text,
    map_text,
    tuple_text,
)
from indexalg.expr.reader import Reader
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from indexalg.maps.words import Words

_MUCH_SMALLER = 32  # times; a block or a tile that is mostly padding seldom costs so much
ReportRow = tuple[str, str]


class Place(NamedTuple):
    """`offset` counts cells in row-major order. A narrow element starts at `bit` of `word`."""

    point: tuple[Expr, ...]
    cell: tuple[Expr, ...]
    offset: Expr
    proviso: Claim  # on the sizes, for the index to be stored
    word: tuple[Expr, ...] | None = None
    bit: Expr = 0

    def as_text(self) -> str:
        text = f"{tuple_text(self.point)} -> {tuple_text(self.cell)}"
        if self.word is not None:
            text += f", from bit {expr_text(self.bit)} of the word {tuple_text(self.word)}"
        elif len(self.cell) > 1:
            text += f", at the offset {expr_text(self.offset)}"
        return text if self.proviso == TRUE else f"{text}, if {claim_text(self.proviso)}"

    def as_json(self) -> dict[str, object]:
        results: dict[str, object] = {
            "index": list(map(int_or_text, self.point)),
            "cell": list(map(int_or_text, self.cell)),
        }
        if self.word is None:
            results["offset"] = int_or_text(self.offset)
        else:
            results |= {"word": list(map(int_or_text, self.word)), "bit": int_or_text(self.bit)}
        if self.proviso != TRUE:
            results["if"] = claim_text(self.proviso, (), in_full)
        return results


def _read_point(text: str, analysis: Analysis) -> tuple[Expr, ...]:
    rank = len(analysis.shape)
    point = tuple(map(Reader(analysis.symbols).expr, read_tuple(text, rank, "--at")))
    if len(point) != rank:
        raise IndexAlgError(
            f"--at {quoted(text)} has rank {len(point)}, but the map has rank {rank}"
        )
    if strays := [name for name in size_names(point) if name not in analysis.size_names]:
        raise IndexAlgError(
            f"--at takes numbers and the layout's sizes, and {strays[0]} is neither"
        )
    return point


def _proviso(point: tuple[Expr, ...], analysis: Analysis) -> Claim:
    """What the sizes must meet for `point` to be stored. If none do, it is refused."""
    sizes = analysis.domain.with_box((), ())
    within = [undefined_where(point, lambda atom: True).negated()]
    within += [compare(x, ">=", 0) for x in point]
    within += [compare(x, "<", extent) for x, extent in zip(point, analysis.shape)]
    if is_proved(sizes, conjunction(within).negated()):
        raise IndexAlgError(f"the index {tuple_text(point)} lies outside the shape")
    where = conjunction(analysis.where)

    def at_point(each: Comparison) -> Comparison:
        """In `i == 0 or order[i - 1] == 1`, the second part has no value where the first holds."""
        total = defined_everywhere([each.expr], sizes.scope())
        return Comparison(substitute(total, for_indices(point))[0], each.relation)

    is_stored = conjunction([*within, mapped(where, at_point)])
    if is_proved(sizes, is_stored.negated()):
        raise IndexAlgError(
            f"the index {tuple_text(point)} is not stored, as it does not meet "
            f"{claim_text(where, analysis.formula.names)}"
        )
    needed = list(parts_of(is_stored, "and"))
    for claim in needed.copy():
        others = [other for other in needed if other != claim]
        if is_proved(sizes, disjunction([conjunction(others).negated(), claim])):
            needed = others
    return conjunction(needed)


def place_of(text: str, layout: Layout) -> Place:
    analysis, words = analysis_of(layout), words_of(layout)
    with analysis.refusals():
        point, scope = _read_point(text, analysis), analysis.domain.sizes.scope
        proviso = _proviso(point, analysis)
        cell = substitute(analysis.formula.outputs, for_indices(point))
        offset = row_major_offset(cell, analysis.transformed_shape)
        *plain, offset = readable(simplify_all(scope, [*cell, offset]))
        place = Place(point, tuple(plain), offset, proviso)
        if words is None:
            return place
        start, width = plain[-1] * words.bits, words.width
        last, bit = readable([floordiv(scope, start, width), floormod(scope, start, width)])
        return place._replace(word=(*plain[:-1], last), bit=bit)


def table(rows: Sequence[ReportRow]) -> str:
    return "\n".join(f"{label:<19}{value}" for label, value in rows)


def place_rows(places: Sequence[Place]) -> list[ReportRow]:
    return [("at", place.as_text()) for place in places]


def _much_smaller_shape(analysis: Analysis) -> tuple[int, ...] | None:
    """The least shape that holds a static layout, if it is much smaller than the shape rule's."""
    if analysis.size_names or analysis.allocated is not None:
        return None
    cells = math.prod(evaluate(analysis.transformed_shape))
    if not 0 < evaluate([analysis.domain.count])[0] * _MUCH_SMALLER <= cells:
        return None
    try:
        with analysis.refusals():
            tight = evaluate(analysis.tight_shape())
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
        self._analysis = analysis = analysis_of(source.layout)
        self._copies = 1
        with analysis.refusals():
            try:
                self._inverse, self._padded = analysis.inverse, analysis.padding_count
            except NotInjectiveError:
                if not source.is_of_threads or analysis.where:
                    raise
                # Triton's encodings are linear and onto, so all elements are held equally often.
                places, elements = evaluate([analysis.domain.count, analysis.cells.count])
                self._inverse, self._padded = analysis.right_inverse(analysis.cells), 0
                self._copies = places // elements
        self._tight = _much_smaller_shape(analysis)

    def _storage_shape(self, words: Words) -> tuple[Expr, ...]:
        return words.storage_shape(
            self._analysis.transformed_shape, self._analysis.domain.sizes.scope
        )

    def rows(self) -> list[ReportRow]:
        analysis, inverse = self._analysis, self._inverse
        rows: dict[str, str] = {"read as": self._notation} if self._notation else {}
        rows |= {"map": _short(analysis.formula), "logical shape": tuple_text(analysis.shape)}
        if analysis.where:
            rows["stored where"] = claim_text(conjunction(analysis.where), analysis.formula.names)
        rows["transformed shape"] = tuple_text(analysis.transformed_shape)
        if words := self._words:
            shape = tuple_text(self._storage_shape(words))
            kind = f"{words.codes} codes" if words.codes else "elements"
            rows["storage shape"] = f"{shape} of {words.word}, with {words.bits}-bit {kind}"
        if self._copies == 1:
            rows["inverse"] = _short(inverse.formula)
        else:
            rows["copies"] = f"each element is held {self._copies} times"
            rows["right inverse"] = _short(inverse.formula)
        padding = claim_text(inverse.padding, inverse.formula.names)
        rows["padding"] = "none" if padding == "False" else padding
        rows["share of padding"] = _share(self._padded, analysis.cells.count)
        if analysis.assumptions:
            rows["assuming"] = "; ".join(analysis.assumptions)
        if self._tight is not None:
            rows["much smaller"] = f"{self._tight} holds it too, with --tight"
        return list(rows.items())

    def as_json(self, *, with_map: bool) -> dict[str, object]:
        """Here a table is written out. `with_map` is for a caller who has not seen the formula."""
        analysis, inverse = self._analysis, self._inverse
        results: dict[str, object] = {"notation": self._notation} if self._notation else {}
        if with_map:
            results |= {
                "map": analysis.formula.text,
                "shape": list(map(int_or_text, analysis.shape)),
            }
        if analysis.where:
            results["where"] = claim_text(
                conjunction(analysis.where), analysis.formula.names, in_full
            )
        results["transformed_shape"] = list(map(int_or_text, analysis.transformed_shape))
        if words := self._words:
            results["storage_shape"] = list(map(int_or_text, self._storage_shape(words)))
            results |= {key: value for key, value in words._asdict().items() if value}
        if self._copies == 1:
            results["inverse"] = inverse.formula.text
        else:
            results |= {"copies": self._copies, "right_inverse": inverse.formula.text}
        results["padding"] = claim_text(inverse.padding, inverse.formula.names, in_full)
        results["padding_count"] = int_or_text(self._padded)
        if analysis.assumptions:
            results["assumptions"] = list(analysis.assumptions)
        if self._tight is not None:
            results["tight_shape"] = list(self._tight)
        return results
