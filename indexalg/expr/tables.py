"""Constant tables of integers, and the two operators that each one gives: a lookup and a search."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.form import Expr, atoms_of
from indexalg.expr.intervals import EVERYTHING, Interval
from indexalg.expr.operators import Kind, Operator
from indexalg.expr.spelling import Helper, enclosing
from indexalg.lazy import lazy
from indexalg.limits import MAX_TABLE_AXES, MAX_TABLE_ENTRIES

_SHOWN_WHOLE = 16  # entries; a message shows only the first few of a longer table
_SHOWN_FIRST = 4
_SCANNED = 1 << 12  # entries that are looked through to bound one lookup

# In Python a table is nested tuples and an argument of its helpers, each of which is `$name`.
_PYTHON_LOOKUP = (
    "found = sum(0*a for a in position)",
    "if getattr(found, 'ndim', 0):",
    "    points = zip(*[(found + a).flat for a in position])",
    "    found.flat = [$name(table, *point) for point in points]",
    "    return found",
    "for a in position:",
    "    table = table[int(a)]",
    "return table",
)
_PYTHON_SEARCH = (
    "if getattr(a, 'ndim', 0):",
    "    found = a.copy()",
    "    found.flat = [$name(table, each) for each in a.flat]",
    "    return found",
    "low, high = 0, len(table)",
    "while low < high:",
    "    middle = (low + high) // 2",
    "    low, high = (middle + 1, high) if table[middle] <= int(a) else (low, middle)",
    "return low",
)
# In C, `$table` is a function that gives an entry.
_C_SEARCH = (
    "int low = 0, high = $length;",
    "while (low < high) {",
    "    const int middle = (low + high) >> 1;",
    "    if ($table(middle) <= a) low = middle + 1; else high = middle;",
    "}",
    "return low;",
)
# Triton has no constant arrays, so a step is written for each word of entries, or for each entry.
_TRITON_LOOKUP_STEP = "word = tl.where(number == $number, $word, word)"
_TRITON_SEARCH_STEP = "count = tl.where(a >= $entry, $count, count)"


@dataclass(frozen=True, eq=False, repr=False)
class TableOperator(Operator):
    """Its spellings have `$table` where the entries stand, or a name for them."""

    table: Table

    def __reduce__(self) -> Any:
        return getattr, (self.table, "lookup" if is_lookup(self) else "search")


class Table:
    """Made by `table_of`, so that equal tables are one object. `entries` is read-only."""

    def __init__(self, entries: Any, digest: str) -> None:
        self.entries = entries
        self.digest = digest
        self.ends: tuple[int, int] = int(entries.min()), int(entries.max())
        letters = ascii_lowercase[: entries.ndim]
        subscripts = "$table" + "".join(f"[${letter}]" for letter in letters)
        self.lookup = TableOperator(
            symbol=f"table {digest}",
            description="a table",
            on_integers=lambda *position: int(self._at(*position)),
            on_arrays=self._at,
            interval=self._interval,
            accepts=tuple([(0, extent - 1) for extent in entries.shape]),
            divides=False,
            node="Lookup",
            text=enclosing(subscripts, entries.ndim),
            latex=enclosing(
                rf"$table\left[{', '.join(f'${each}' for each in letters)}\right]", entries.ndim
            ),
            python=Helper("lookup", _PYTHON_LOOKUP),
            c=Helper("table", ("return entries[$position];",)),
            triton=Helper("table", (_TRITON_LOOKUP_STEP,)),
            inline_c=subscripts,
            table=self,
        )

    @lazy
    def search(self) -> TableOperator:
        """How many entries are at most the operand."""
        entries = self.entries
        if entries.ndim > 1 or (entries[1:] < entries[:-1]).any():
            raise IndexAlgError(f"bisect needs one sorted row, not the table {self.abbreviated}")

        def count(value: Any) -> int:
            if value < self.ends[0] or value >= self.ends[1]:  # it may be infinite, or enormous
                return 0 if value < self.ends[0] else len(entries)
            return int(entries.searchsorted(value, "right"))

        def counts(values: Any) -> Any:
            return entries.searchsorted(values, "right").astype(np.asarray(values).dtype)

        return TableOperator(
            symbol=f"bisect {self.digest}",
            description="a search in a table (bisect)",
            on_integers=count,
            on_arrays=counts,
            interval=lambda x: (count(x[0]), count(x[1])),
            accepts=(EVERYTHING,),
            divides=False,
            node="Search",
            text=enclosing("bisect($table, $a)", 1),
            latex=enclosing(r"\operatorname{bisect}\left($table,\ $a\right)", 1),
            python=Helper("bisect", _PYTHON_SEARCH),
            c=Helper("bisect", _C_SEARCH),
            triton=Helper("bisect", (_TRITON_SEARCH_STEP,)),
            inline_c="($table <= $a)",  # summed over the entries
            table=self,
        )

    def _at(self, *position: Any) -> Any:
        axes = [np.asarray(each) for each in position]
        for axis, extent in zip(axes, self.entries.shape):
            for end in (axis.min(initial=0), axis.max(initial=0)):
                if not 0 <= end < extent:
                    raise IndexAlgError(
                        f"the position {end} is outside the table {self.abbreviated}, "
                        f"which takes 0 to {extent - 1}"
                    )
        found = self.entries[tuple([axis.astype(np.intp, copy=False) for axis in axes])]
        return found.astype(object) if any(axis.dtype == object for axis in axes) else found

    def _interval(self, *position: Interval) -> Interval:
        spans = [
            slice(min(max(lo, 0), extent), max(min(hi + 1, extent), 0))
            for (lo, hi), extent in zip(position, self.entries.shape)
        ]
        part = self.entries[tuple(spans)]
        return (int(part.min()), int(part.max())) if 0 < part.size <= _SCANNED else self.ends

    @property
    def text(self) -> str:
        """Nested tuples."""
        return repr(_as_tuples(self.entries.tolist()))

    @property
    def abbreviated(self) -> str:
        if self.entries.size <= _SHOWN_WHOLE:
            return self.text
        first = ", ".join(map(str, self.entries.flat[:_SHOWN_FIRST]))
        return f"({first}, ... {' by '.join(map(str, self.entries.shape))} entries)"

    def __reduce__(self) -> tuple[Callable[..., Table], tuple[Any, ...]]:
        return _unpickle, (self.entries.shape, self.entries.astype("<i8").tobytes())


def _unpickle(shape: tuple[int, ...], data: bytes) -> Table:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    return table_of(np.frombuffer(data, "<i8").reshape(shape))


def _as_tuples(rows: list[Any]) -> tuple[Any, ...]:
    return tuple(map(_as_tuples, rows)) if isinstance(rows[0], list) else tuple(rows)


def is_lookup(op: Kind) -> bool:
    return isinstance(op, TableOperator) and op is op.table.lookup


def tables_in(exprs: Iterable[Expr]) -> list[Table]:
    """Each once, in an order that depends only on `exprs`."""
    operators = [atom.op for atom in atoms_of(exprs)]
    return list(dict.fromkeys([op.table for op in operators if isinstance(op, TableOperator)]))


_LIVING: weakref.WeakValueDictionary[str, Table] = weakref.WeakValueDictionary()


def table_of(values: Any) -> Table:
    """A copy of nested lists, an array or a tensor of integers."""
    entries = _integer_entries(values)
    entries.flags.writeable = False
    content = hashlib.blake2b(repr(entries.shape).encode(), digest_size=16)
    content.update(entries.data)
    digest = content.hexdigest()
    return _LIVING.get(digest) or _LIVING.setdefault(digest, Table(entries, digest))


def _integer_entries(values: Any) -> Any:
    too_long = IndexAlgError(f"a table has more entries than the limit of {MAX_TABLE_ENTRIES}")
    if isinstance(values, range) and values[MAX_TABLE_ENTRIES:]:
        raise too_long
    if np.ma.is_masked(values):
        raise IndexAlgError("a table must not have masked entries")
    try:
        array = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise IndexAlgError(f"a table needs rows of one length, of integers: {error}") from None
    if array.size > MAX_TABLE_ENTRIES:
        raise too_long
    if not 0 < array.ndim <= MAX_TABLE_AXES or not array.size:
        raise IndexAlgError(
            f"a table is a list or an array with at least one entry and at most {MAX_TABLE_AXES} "
            f"axes, not {quoted(values)}"
        )
    is_exact = array.dtype == object and all(type(entry) is int for entry in array.flat)
    if (
        not (is_exact or array.dtype.kind in "iub")
        or max(-int(array.min()), int(array.max())) >> 63
    ):
        raise IndexAlgError(f"a table holds integers of at most 64 bits, not {quoted(values)}")
    return np.array(array, np.int64, order="C")
