"""Tables as Triton code. Triton has no constant arrays, so the entries are in the instructions."""

from __future__ import annotations

from string import Template

from indexalg.codegen.table_source import position_in
from indexalg.errors import IndexAlgError
from indexalg.expr.spelling import Helper
from indexalg.expr.tables import Table, TableOperator, is_lookup
from indexalg.limits import MAX_TRITON_TABLE_ENTRIES


def table_statements(op: TableOperator, integer: str) -> list[str]:
    """The body of the function for a lookup or a search, whose result has the type `integer`."""
    table = op.table
    if table.entries.size > MAX_TRITON_TABLE_ENTRIES:
        raise IndexAlgError(
            f"the table {table.abbreviated} is longer than the limit of {MAX_TRITON_TABLE_ENTRIES} "
            "entries for Triton, which has no constant arrays; pass it to the kernel as a tensor"
        )
    assert isinstance(op.triton, Helper)
    step = Template(*op.triton.statements)
    return (_lookup if is_lookup(op) else _search)(table, step, integer)


def _search(table: Table, step: Template, integer: str) -> list[str]:
    counts = {entry: count for count, entry in enumerate(table.entries.tolist(), 1)}
    return [
        f'"""How many entries of {table.abbreviated} are at most a."""',
        f"a = tl.cast(a, {integer})",
        f"count = tl.full(a.shape, 0, {integer})",
        *[step.substitute(entry=entry, count=count) for entry, count in counts.items()],
        "return count",
    ]


def _lookup(table: Table, step: Template, integer: str) -> list[str]:
    """Entries are packed into words, so that a short table is a shift and a mask."""
    least = min(table.ends[0], 0)
    entries, bits = table.entries.ravel().tolist(), max((table.ends[1] - least).bit_length(), 1)
    per_word = 63 // bits  # the sign bit stays clear
    if per_word < 2:
        words, chooser, value = list(map(str, entries)), "position", "word"
    else:
        rows = [entries[start : start + per_word] for start in range(0, len(entries), per_word)]
        words = [hex(sum([e - least << bits * k for k, e in enumerate(row)])) for row in rows]
        place = f"(position % {per_word})" if len(words) > 1 else "position"
        chooser, value = f"position // {per_word}", f"(word >> {bits}*{place}) & {(1 << bits) - 1}"
        value = f"({value}) - {-least}" if least else value
    word = "tl.int32" if max(bits * len(entries), least.bit_length()) < 32 else "tl.int64"
    return [
        f'"""An entry of {table.abbreviated}."""',
        f"position = tl.cast({position_in(table)}, tl.int32)",
        *([f"number = {chooser}"] if len(words) > 1 else []),
        f"word = tl.full(position.shape, {words[0]}, {word})",
        *[step.substitute(number=k, word=each) for k, each in enumerate(words) if k],
        f"return {value}" if word == integer else f"return tl.cast({value}, {integer})",
    ]
