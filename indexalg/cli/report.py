"""A layout's results, and where `--at` finds an index, each as a row of text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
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
    FALSE,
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
from indexalg.expr.printing import claim_text, expr_text, in_full, int_or_text, tuple_text
from indexalg.expr.reader import Reader
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.maps.analysis import Analysis, Inverse

_MUCH_SMALLER = 32  # times; a block or a tile that is mostly padding seldom costs so much


class Entry(NamedTuple):
    """One result: a row of the table, and its keys in JSON, where a table is written out."""

    label: str
    text: str
    keys: dict[str, object]


def table(entries: Sequence[Entry]) -> str:
    return "\n".join(f"{label:<19}{text}" for label, text, _ in entries)


def _listed(exprs: Sequence[Expr]) -> list[int | str]:
    return list(map(int_or_text, exprs))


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


def place_of(text: str, layout: Layout) -> Entry:
    """The cell, and its offset in row-major order or else the word and the bit where it starts."""
    analysis, words = analysis_of(layout), words_of(layout)
    with analysis.refusals():
        point, scope = _read_point(text, analysis), analysis.domain.sizes.scope
        proviso = _proviso(point, analysis)
        written = substitute(analysis.formula.outputs, for_indices(point))
        offset = row_major_offset(written, analysis.transformed_shape)
        *cell, offset = readable(simplify_all(scope, [*written, offset]))
        row = f"{tuple_text(point)} -> {tuple_text(cell)}"
        keys: dict[str, object] = {"index": _listed(point), "cell": _listed(cell)}
        if words is None:
            row += f", at the offset {expr_text(offset)}" if len(cell) > 1 else ""
            keys["offset"] = int_or_text(offset)
        else:
            start, width = cell[-1] * words.bits, words.width
            last, bit = readable([floordiv(scope, start, width), floormod(scope, start, width)])
            word = [*cell[:-1], last]
            row += f", from bit {expr_text(bit)} of the word {tuple_text(word)}"
            keys |= {"word": _listed(word), "bit": int_or_text(bit)}
        if proviso != TRUE:
            row += f", if {claim_text(proviso)}"
            keys["if"] = claim_text(proviso, (), in_full)
    return Entry("at", row, keys)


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


def _inverse_of(source: GivenLayout) -> tuple[Inverse, Expr, int]:
    """With the count of padding, and how often each element is held."""
    analysis = analysis_of(source.layout)
    try:
        return analysis.inverse, analysis.padding_count, 1
    except NotInjectiveError:
        if not source.is_of_threads or analysis.where:
            raise
    # Triton's encodings are linear and onto, so all elements are held equally often.
    places, elements = evaluate([analysis.domain.count, analysis.cells.count])
    return analysis.right_inverse(analysis.cells), 0, places // elements


def report(source: GivenLayout, is_derived: bool) -> list[Entry]:
    """All the results, or the refusal. JSON repeats only a formula that `is_derived` by us."""
    analysis = analysis_of(source.layout)
    with analysis.refusals():
        inverse = _inverse_of(source)
    with analysis.refusals():  # with a budget of its own
        entries = list(_entries(source, is_derived, *inverse))
    if (tight := _much_smaller_shape(analysis)) is not None:
        row = f"{tight} holds it too, with --tight"
        entries.append(Entry("much smaller", row, {"tight_shape": tight}))
    return entries


def _entries(
    source: GivenLayout, is_derived: bool, inverse: Inverse, padded: Expr, copies: int
) -> Iterator[Entry]:
    analysis, words = analysis_of(source.layout), words_of(source.layout)
    formula, shape = analysis.formula, analysis.shape
    if source.notation:
        yield Entry("read as", source.notation, {"notation": source.notation})
    yield Entry("map", formula.short_text, {"map": formula.text} if is_derived else {})
    yield Entry("logical shape", tuple_text(shape), {"shape": _listed(shape)} if is_derived else {})
    if analysis.where:
        yield _claim("stored where", "where", conjunction(analysis.where), formula.names)
    shape = analysis.transformed_shape
    yield Entry("transformed shape", tuple_text(shape), {"transformed_shape": _listed(shape)})
    if words:
        shape = analysis.storage_shape(words)
        kind = f"{words.codes} codes" if words.codes else "elements"
        row = f"{tuple_text(shape)} of {words.word}, with {words.bits}-bit {kind}"
        keys = {key: value for key, value in words._asdict().items() if value}
        yield Entry("storage shape", row, {"storage_shape": _listed(shape), **keys})
    if copies > 1:
        yield Entry("copies", f"each element is held {copies} times", {"copies": copies})
    label, back = "right inverse" if copies > 1 else "inverse", inverse.formula
    yield Entry(label, back.short_text, {label.replace(" ", "_"): back.text})
    padding = _claim("padding", "padding", inverse.padding, back.names)
    yield padding._replace(text="none") if inverse.padding == FALSE else padding
    share = _share(padded, analysis.cells.count)
    yield Entry("share of padding", share, {"padding_count": int_or_text(padded)})
    if assumed := analysis.assumptions:
        yield Entry("assuming", "; ".join(assumed), {"assumptions": assumed})


def _claim(label: str, key: str, claim: Claim, names: Sequence[str]) -> Entry:
    return Entry(label, claim_text(claim, names), {key: claim_text(claim, names, in_full)})
