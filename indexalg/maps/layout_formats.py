"""A layout written out: as the call that makes it, and as the arguments that a pickle holds.

Stored pickles hold these arguments in this order. Later ones are left out where they say nothing,
so that a layout without them is pickled as the first release did.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from indexalg.algebra.domain.domain import from_zero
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


def layout_text(found: Analysis, words: Words | None) -> str:
    arguments = [repr(found.formula.text), repr(tuple(map(int_or_text, found.shape)))]
    if (allocated := found.own_allocation) is not None:
        arguments.append(f"transformed_shape={tuple(map(int_or_text, allocated))}")
    if found.condition or found.tables:
        claims = [repr(claim_text(each, (), in_full)) for each in found.condition]
        arguments.append(
            f"assume=[{', '.join([*map(table_text, found.tables.values()), *claims])}]"
        )
    if found.where:
        names = found.formula.names
        arguments.append(f"where={[claim_text(each, names, in_full) for each in found.where]}")
    if found.axis_names is not None:
        arguments.append(f"names={found.axis_names}")
    if words is not None:
        arguments.append(f"bits={words.bits}, word={words.word!r}")
        if words.codes is not None:
            arguments.append(f"codes={words.codes!r}")
    return f"Layout({', '.join(arguments)})"


def pickled(found: Analysis, words: Words | None) -> tuple[object, ...]:
    """The arguments of `unpickled`, after the formula."""
    allocated, apart = found.own_allocation, TablesApart()
    arguments = (
        [expr_text(extent, (), apart) for extent in found.shape],
        None if allocated is None else [expr_text(extent, (), apart) for extent in allocated],
        [claim_text(claim, (), apart) for claim in found.condition],
        [describe_symbol(symbol) for symbol in found.symbols.values()],
    )
    where = [claim_text(claim, found.formula.names, apart) for claim in found.where]
    if words is not None:
        said = [each for each in words if each is not None]
        return *arguments, found.axis_names, where, apart.tables, *said
    if where or apart.tables:
        return *arguments, found.axis_names, where, apart.tables
    return arguments if found.axis_names is None else (*arguments, found.axis_names)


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
) -> tuple[Analysis, Words | None]:
    reader = Reader(restore_symbols(sizes))
    reader.tables = dict(tables or {})
    ranges, condition = from_zero(reader.shape(shape)), reader.conditions(assume)
    transformed = None if allocated is None else reader.shape(allocated)
    reader.indices = {name: index(position) for position, name in enumerate(formula.names)}
    stored = reader.conditions(where)
    found = Analysis(formula, ranges, condition, reader.symbols, transformed, names, stored)
    return found, None if bits is None else Words(bits, word, codes)
