"""The tables of generated code: their numbers, and their entries as text."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase

from indexalg.codegen.routines import Routine
from indexalg.expr.tables import Table, tables_in

_WIDTH = 100


def numbered_tables(wanted: Sequence[Routine]) -> dict[Table, int]:
    tables = tables_in([value for routine in wanted for value in routine.values])
    return {table: number for number, table in enumerate(tables)}


def wrapped(text: str, indent: str) -> list[str]:
    """`textwrap` is slow on millions of entries, and here any space will do for a break."""
    lines, start = [], 0
    while len(text) - start > _WIDTH - len(indent):
        stop = text.rindex(" ", start, start + _WIDTH - len(indent))
        lines.append(indent + text[start:stop])
        start = stop + 1
    return [*lines, indent + text[start:]]


def position_in(table: Table) -> str:
    """Where the entry at `a`, `b` and so on lies, when the rows follow each other."""
    strides = [stride // table.entries.itemsize for stride in table.entries.strides]
    return " + ".join([x if k == 1 else f"{k}*{x}" for k, x in zip(strides, ascii_lowercase)])


def c_array(table: Table) -> list[str]:
    """The statements that declare `entries` within a function."""
    opening = f"static const {_narrowest_type(table)} entries[{table.entries.size}] = {{"
    rows = wrapped(", ".join(map(str, table.entries.ravel().tolist())), " " * 8)
    return [opening, *[row[4:] for row in rows], "};"]  # the function adds the other four spaces


def _narrowest_type(table: Table) -> str:
    """The C type with the fewest bytes that holds every entry."""
    least, most = table.ends
    for bits in (8, 16, 32):
        if least >= 0 and most < 1 << bits:
            return f"uint{bits}_t"
        if max(-1 - least, most) < 1 << bits - 1:
            return f"int{bits}_t"
    return "int64_t"
