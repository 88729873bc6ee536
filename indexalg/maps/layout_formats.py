"""A layout written out: as the call that makes it, and as the arguments that a pickle holds.

Stored pickles hold these arguments in this order. Later ones are left out where they say nothing,
so that a layout without them is pickled as the first release did.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from indexalg.algebra.domain.domain import from_zero
from indexalg.algebra.domain.sizes import NO_SIZES, divisors_in_alternatives
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import index
from indexalg.expr.printing import (
    TablesApart,
    claim_text,
    expr_text,
    in_full,
    int_or_text,
    table_text,
)
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import describe_symbol, restore_symbols
from indexalg.expr.tables import Table
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from indexalg.maps.words import Words

FORMAT = 3
_NO_WORDS = None, "uint8", None


def layout_text(analysis: Analysis, words: Words | None) -> str:
    arguments = [repr(analysis.formula.text), repr(tuple(map(int_or_text, analysis.shape)))]
    if (allocated := analysis.own_allocation) is not None:
        arguments.append(f"transformed_shape={tuple(map(int_or_text, allocated))}")
    if analysis.condition or analysis.tables:
        claims = [repr(claim_text(each, (), in_full)) for each in analysis.condition]
        arguments.append(
            f"assume=[{', '.join([*map(table_text, analysis.tables.values()), *claims])}]"
        )
    if analysis.where:
        names = analysis.formula.names
        arguments.append(f"where={[claim_text(each, names, in_full) for each in analysis.where]}")
    if analysis.axis_names is not None:
        arguments.append(f"names={analysis.axis_names}")
    if words is not None:
        arguments.append(f"bits={words.bits}, word={words.word!r}")
        if words.codes is not None:
            arguments.append(f"codes={words.codes!r}")
    return f"Layout({', '.join(arguments)})"


def pickled(analysis: Analysis, words: Words | None) -> tuple[object, ...]:
    """The arguments of `unpickled`, after the formula."""
    allocated, apart = analysis.own_allocation, TablesApart()
    arguments = (
        [expr_text(extent, (), apart) for extent in analysis.shape],
        None if allocated is None else [expr_text(extent, (), apart) for extent in allocated],
        [claim_text(claim, (), apart) for claim in analysis.condition],
        [describe_symbol(symbol) for symbol in analysis.symbols.values()],
    )
    where = [claim_text(claim, analysis.formula.names, apart) for claim in analysis.where]
    if _once_assumed(analysis):  # so it must not be taken for an older format
        return *arguments, analysis.axis_names, where, apart.tables, *(words or _NO_WORDS), FORMAT
    if words is not None:
        said = [each for each in words if each is not None]
        return *arguments, analysis.axis_names, where, apart.tables, *said
    if where or apart.tables:
        return *arguments, analysis.axis_names, where, apart.tables
    return arguments if analysis.axis_names is None else (*arguments, analysis.axis_names)


def unpickled(
    formula: Formula,
    shape: list[str],
    allocated: list[str] | None,
    assume: list[str],
    sizes: Any,
    names: tuple[str, ...] | None = None,
    where: Sequence[str] = (),
    tables: Mapping[str, Table] | None = None,
    bits: int | None = None,
    word: str = "uint8",
    codes: str | None = None,
    version: int = 2,
) -> tuple[Analysis, Words | None]:
    reader = Reader(restore_symbols(sizes))
    reader.tables = dict(tables or {})
    ranges, condition = from_zero(reader.shape(shape)), reader.conditions(assume)
    transformed = None if allocated is None else reader.shape(allocated)
    reader.indices = {name: index(position) for position, name in enumerate(formula.names)}
    stored = reader.conditions(where)
    analysis = Analysis(formula, ranges, condition, reader.symbols, transformed, names, stored)
    if version < FORMAT:
        analysis = with_positive_sizes(analysis) or analysis
    return analysis, None if bits is None else Words(bits, word, codes)


def _once_assumed(analysis: Analysis) -> list[Comparison]:
    """Before format 3, each size in an extent was at least 1, and no `or` guarded a divisor."""
    with contextlib.suppress(IndexAlgError), analysis.refusals():
        sizes = analysis.domain.sizes if analysis.size_names else NO_SIZES
        zeros = [Comparison(size.form) for size, (least, _) in sizes.limits.items() if least == 0]
        positive = [Comparison(each.expr - 1) for each in zeros if each not in analysis.condition]
        divisors = divisors_in_alternatives([*analysis.condition, *analysis.where])
        return positive + sizes.keeping_from_zero(divisors)
    return []


def with_positive_sizes(analysis: Analysis) -> Analysis | None:
    """A layout of an older format as it was meant, if it would lose its shape or its inverse."""
    if not (positive := _once_assumed(analysis)):
        return None
    before = analysis.assuming(positive)
    return before if _strength(before) > _strength(analysis) else None


def _strength(layout: Analysis) -> int:
    """How many of its shape and its inverse it has."""
    with contextlib.suppress(IndexAlgError), layout.refusals():
        return 1 + layout.is_known_to_be_injective if layout.transformed_shape else 0
    return 0
