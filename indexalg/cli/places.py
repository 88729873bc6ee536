"""Where `--at` finds one logical index."""

from __future__ import annotations

from typing import NamedTuple

from indexalg.algebra.deciding import is_proved
from indexalg.algebra.division import floordiv, floormod
from indexalg.algebra.rewriting import readable, simplify_all
from indexalg.algebra.totality import defined_everywhere
from indexalg.cli.tuples import read_tuple
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_indices, row_major_offset, substitute
from indexalg.expr.branches import undefined_where
from indexalg.expr.conditions import (
    TRUE,
    Claim,
    Comparison,
    as_claim,
    compare,
    conjunction,
    disjunction,
    mapped,
    parts_of,
)
from indexalg.expr.form import Expr, size_names
from indexalg.expr.printing import claim_text, expr_text, in_full, int_or_text, tuple_text
from indexalg.expr.reader import Reader
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.maps.analysis import Analysis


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


def _read_point(text: str, found: Analysis) -> tuple[Expr, ...]:
    rank = len(found.shape)
    point = tuple(map(Reader(found.symbols).expr, read_tuple(text, rank, "--at")))
    if len(point) != rank:
        raise IndexAlgError(
            f"--at {quoted(text)} has rank {len(point)}, but the map has rank {rank}"
        )
    if strays := [name for name in size_names(point) if name not in found.size_names]:
        raise IndexAlgError(
            f"--at takes numbers and the layout's sizes, and {strays[0]} is neither"
        )
    return point


def _proviso(point: tuple[Expr, ...], found: Analysis) -> Claim:
    """What the sizes must meet for `point` to be stored. If none do, it is refused."""
    sizes = found.domain.with_box((), ())
    within = [undefined_where(point, lambda atom: True).negated()]
    within += [compare(x, ">=", 0) for x in point]
    within += [compare(x, "<", extent) for x, extent in zip(point, found.shape)]
    if is_proved(sizes, conjunction(within).negated()):
        raise IndexAlgError(f"the index {tuple_text(point)} lies outside the shape")
    where = as_claim(found.where)

    def at_point(each: Comparison) -> Comparison:
        """In `i == 0 or order[i - 1] == 1`, the second part has no value where the first holds."""
        total = defined_everywhere([each.expr], sizes.scope())
        return Comparison(substitute(total, for_indices(point))[0], each.relation)

    is_stored = conjunction([*within, mapped(where, at_point)])
    if is_proved(sizes, is_stored.negated()):
        raise IndexAlgError(
            f"the index {tuple_text(point)} is not stored, as it does not meet "
            f"{claim_text(where, found.formula.names)}"
        )
    needed = list(parts_of(is_stored, "and"))
    for claim in needed.copy():
        others = [other for other in needed if other != claim]
        if is_proved(sizes, disjunction([conjunction(others).negated(), claim])):
            needed = others
    return conjunction(needed)


def place_of(text: str, layout: Layout) -> Place:
    found, words = analysis_of(layout), words_of(layout)
    with found.refusals():
        point, scope = _read_point(text, found), found.domain.sizes.scope
        proviso = _proviso(point, found)
        cell = substitute(found.formula.outputs, for_indices(point))
        offset = row_major_offset(cell, found.transformed_shape)
        *plain, offset = readable(simplify_all(scope, [*cell, offset]))
        place = Place(point, tuple(plain), offset, proviso)
        if words is None:
            return place
        start, width = plain[-1] * words.bits, words.width
        last, bit = readable([floordiv(scope, start, width), floormod(scope, start, width)])
        return place._replace(word=(*plain[:-1], last), bit=bit)
