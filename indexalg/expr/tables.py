"""Tables of integers, and the two operators that each one gives: a lookup and a search.

A table is *declared* with promises in place of entries, which come at run time. To the algebra its
entries are then as unknown as a size is. They are given as a size's value is, under its name, and
that makes it a constant table. It has a third operator, a *peek*: a lookup of which nothing is
promised, for the test `slots[i] >= 0` by which a condition skips the entries that mark no slot.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any, NamedTuple, cast

import numpy as np

from indexalg.adopting import unmasked
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import substitute
from indexalg.expr.form import Expr, atoms_of, needs_check, node, size_atom, size_names
from indexalg.expr.intervals import EVERYTHING, INFINITY, Interval
from indexalg.expr.operators import GROUP, Kind, Operator
from indexalg.expr.spelling import Helper, enclosing
from indexalg.lazy import lazy
from indexalg.limits import MAX_TABLE_AXES, MAX_TABLE_ENTRIES

_SHOWN_WHOLE = 16  # entries; a message shows only the first few of a longer table
_SHOWN_FIRST = 4
NO_SUCH_TABLE = (
    "only a table can be looked up; write its entries out, as in (0, 2, 1, 3)[i], "
    "or declare it with indexalg.table and pass that in assume="
)
_TOO_LONG = f"a table has more entries than the limit of {MAX_TABLE_ENTRIES}"
_SCANNED = 1 << 12  # entries that are looked through to bound one lookup

# In Python a table is nested tuples or an array. Its helpers take it, and each is `$name`.
_PYTHON_LOOKUP = (
    "result = sum(0*a for a in position)",
    "if isinstance(table, type(result)) and getattr(result, 'dtype', None) == 'int64':",
    "    return table[position].astype('int64')",
    "if getattr(result, 'ndim', 0):",
    "    points = zip(*[(result + a).flat for a in position])",
    "    result.flat = [$name(table, *point) for point in points]",
    "    return result",
    "for a in position:",
    "    table = table[int(a)]",
    "return int(table)",
)
_PYTHON_SEARCH = (
    "if isinstance(table, type(a)) and getattr(a, 'dtype', None) == 'int64':",
    "    return table.searchsorted(a, 'right')",
    "if getattr(a, 'ndim', 0):",
    "    result = a.copy()",
    "    result.flat = [$name(table, each) for each in a.flat]",
    "    return result",
    "low, high = 0, len(table)",
    "while low < high:",
    "    middle = (low + high) // 2",
    "    low, high = (middle + 1, high) if table[middle] <= int(a) else (low, middle)",
    "return low",
)
# In C, `$entry` is the one at `middle`.
_C_SEARCH = (
    "int low = 0, high = $length;",
    "while (low < high) {",
    "    const int middle = (low + high) >> 1;",
    "    if ($entry <= a) low = middle + 1; else high = middle;",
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
    role: str  # the attribute of the table that it is

    @property
    def is_known(self) -> bool:  # type: ignore[override]
        return self.table.declaration is None

    @property
    def held(self) -> Sequence[Expr]:  # type: ignore[override]
        return self.table.exprs

    def given(self, values: Mapping[Any, Any]) -> Operator:
        table = self.table if self.is_known else self.table.given(values)
        return cast(Operator, getattr(table, self.role))

    def __reduce__(self) -> Any:
        return getattr, (self.table, self.role)


class Declaration(NamedTuple):
    """Entries lie from 0 to before `below`. Text alone gives only the name, and no `dtype`."""

    name: str
    shape: tuple[Expr, ...]
    below: Expr | None = None
    distinct: bool = False
    increasing: bool = False
    dtype: str = ""


class Table:
    """Made by `table_of` or `declared`, so that equal tables are one object."""

    def __init__(self, source: Declaration | Any, digest: str) -> None:
        self.declaration = source if isinstance(source, Declaration) else None
        self.digest = digest
        self.shape: tuple[Expr, ...] = source.shape
        self.exprs = list(self.shape)
        if self.declaration is None:
            self.entries = source
        elif source.below is not None:
            self.exprs.append(source.below)
        rank = len(self.shape)
        letters = ascii_lowercase[:rank]
        subscripts = "$table" + "".join(f"[${letter}]" for letter in letters)
        self.lookup = TableOperator(
            symbol=f"table {digest}",
            description="a table",
            on_integers=lambda *position: int(self._at(*position)),
            on_arrays=self._at,
            interval=self._interval,
            accepts=tuple([(0, extent - 1) for extent in self.shape]),
            divides=False,
            node="Lookup",
            text=enclosing(subscripts, rank),
            latex=enclosing(
                rf"$table\left[{', '.join(f'${each}' for each in letters)}\right]", rank
            ),
            python=Helper("lookup", _PYTHON_LOOKUP),
            c=Helper("table", ("return entries[$position];",)),
            triton=Helper("table", (_TRITON_LOOKUP_STEP,)),
            inline_c=subscripts,
            table=self,
            role="lookup",
        )

    @lazy
    def peek(self) -> TableOperator:
        if self.declaration is None:
            return self.lookup
        symbol = f"peek {self.digest}"
        return replace(self.lookup, symbol=symbol, interval=lambda *_: EVERYTHING, role="peek")

    @lazy
    def entries(self) -> Any:
        """Read-only. A declared table has none."""
        raise IndexAlgError(f"this needs the table's entries; use layout.bind({self.text}=...)")

    @lazy
    def ends(self) -> tuple[int, int]:
        return int(self.entries.min()), int(self.entries.max())

    def given(self, values: Mapping[Any, Any]) -> Table:
        """A declared table, where `values` has its entries or some sizes, by name or by atom."""
        assert self.declaration is not None
        name, shape, below = self.declaration[:3]
        if (own := values.get(name, values.get(size_atom(name)))) is not None:
            return own if isinstance(own, Table) else table_of(own)
        if not any(size_atom(each) in values for each in size_names(self.exprs)):
            return self
        exprs = substitute(self.exprs, values)
        below = None if below is None else exprs[-1]
        return declared(self.declaration._replace(shape=exprs[: len(shape)], below=below))

    @lazy
    def search(self) -> TableOperator:
        """How many entries are at most the operand."""
        if self.declaration is None:
            is_sorted = self.entries.ndim == 1 and (self.entries[1:] >= self.entries[:-1]).all()
        else:
            is_sorted = self.declaration.increasing or not self.declaration.dtype
        if not is_sorted:
            raise IndexAlgError(f"bisect needs one sorted row, not the table {self.abbreviated}")

        def count(value: Any) -> int:
            if value < self.ends[0] or value >= self.ends[1]:  # it may be infinite, or enormous
                return 0 if value < self.ends[0] else len(self.entries)
            return int(self.entries.searchsorted(value, "right"))

        def counts(values: Any) -> Any:
            return self.entries.searchsorted(values, "right").astype(np.asarray(values).dtype)

        return TableOperator(
            symbol=f"bisect {self.digest}",
            description="a search in a table (bisect)",
            on_integers=count,
            on_arrays=counts,
            interval=lambda x: (0, INFINITY) if self.declaration else (count(x[0]), count(x[1])),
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
            role="search",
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
        return self.entries[tuple([axis.astype(np.intp, copy=False) for axis in axes])]

    def _interval(self, *position: Interval) -> Interval:
        if self.declaration is not None:
            return 0, INFINITY
        spans = [
            slice(min(max(lo, 0), extent), max(min(hi + 1, extent), 0))
            for (lo, hi), extent in zip(position, self.entries.shape)
        ]
        part = self.entries[tuple(spans)]
        return (int(part.min()), int(part.max())) if 0 < part.size <= _SCANNED else self.ends

    @property
    def text(self) -> str:
        """Nested tuples, or the name of a declared table."""
        if self.declaration is not None:
            return self.declaration.name
        return repr(_as_tuples(self.entries.tolist()))

    @property
    def abbreviated(self) -> str:
        if self.declaration is not None or self.entries.size <= _SHOWN_WHOLE:
            return self.text
        first = ", ".join(map(str, self.entries.flat[:_SHOWN_FIRST]))
        return f"({first}, ... {' by '.join(map(str, self.entries.shape))} entries)"

    def __reduce__(self) -> tuple[Callable[..., Table], tuple[Any, ...]]:
        """Of a constant table. `table_lookup` stores a declared one."""
        return _unpickle, (self.entries.shape, self.entries.astype("<i8").tobytes())


def _unpickle(shape: tuple[int, ...], data: bytes) -> Table:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    return table_of(np.frombuffer(data, "<i8").reshape(shape))


def _as_tuples(rows: list[Any]) -> tuple[Any, ...]:
    return tuple(map(_as_tuples, rows)) if isinstance(rows[0], list) else tuple(rows)


def is_lookup(op: Kind) -> bool:
    return isinstance(op, TableOperator) and op.role != "search"


def is_peek(op: Kind) -> bool:
    return isinstance(op, TableOperator) and op.role == "peek"


def tables_in(exprs: Iterable[Expr]) -> list[Table]:
    """Each once, in an order that depends only on `exprs`."""
    operators = [atom.op for atom in atoms_of(exprs)]
    return list(dict.fromkeys([op.table for op in operators if isinstance(op, TableOperator)]))


def declared_in(exprs: Sequence[Expr]) -> dict[str, Table]:
    """The declared tables by name, in order of name."""
    tables: dict[str, Table] = {}
    if not needs_check(exprs):
        return tables
    for table in tables_in(exprs):
        if table.declaration and tables.setdefault(table.text, table) is not table:
            raise IndexAlgError(f"two different tables are named {table.text!r}")
    return dict(sorted(tables.items()))


def check_is_declared(name: str, table: Table | None, sizes: Container[str]) -> None:
    if table is None or (table.declaration and not table.declaration.dtype):
        raise IndexAlgError(f"{name} is not declared: {NO_SUCH_TABLE}")
    if name in sizes:
        raise IndexAlgError(f"{name} is a table, so it cannot stand alone as a size does")


def check_reads_no_table(exprs: Sequence[Expr], what: str) -> None:
    """For what is known before any entries are."""
    if tables := declared_in(exprs):
        raise IndexAlgError(
            f"{what} cannot depend on the entries of {next(iter(tables))}; use a size instead"
        )


def end_of(op: Kind) -> Expr | None:
    """The most that a declared table's lookup or search gives, if that has a bound."""
    if not isinstance(op, TableOperator) or (declaration := op.table.declaration) is None:
        return None
    if not is_lookup(op):
        return declaration.shape[0]
    return None if declaration.below is None or is_peek(op) else declaration.below - 1


_LIVING: weakref.WeakValueDictionary[object, Table] = weakref.WeakValueDictionary()


def declared(declaration: Declaration) -> Table:
    if (table := _LIVING.get(declaration)) is None:
        # An atom's digest is the same in every run, and however its operands were ordered.
        ends = [node(GROUP, each).atom for each in (*declaration.shape, declaration.below or 0)]
        fields = declaration.name, [end and end.digest for end in ends], *declaration[3:]
        digest = hashlib.blake2b(repr(fields).encode(), digest_size=16).hexdigest()
        table = _LIVING.setdefault(declaration, Table(declaration, digest))
    return table


def table_of(values: Any) -> Table:
    """A copy of nested lists, an array or a tensor of integers."""
    entries = integer_entries(values)
    if not entries.size:
        raise IndexAlgError(f"a table has at least one entry, and {quoted(values)} has none")
    entries.flags.writeable = False
    content = hashlib.blake2b(repr(entries.shape).encode(), digest_size=16)
    content.update(entries.data)
    digest = content.hexdigest()
    return _LIVING.get(digest) or _LIVING.setdefault(digest, Table(entries, digest))


def integer_entries(values: Any) -> Any:
    """A copy, as `int64`."""
    if isinstance(values, range) and values[MAX_TABLE_ENTRIES:]:
        raise IndexAlgError(_TOO_LONG)
    try:
        array = np.asarray(unmasked(values.cpu() if hasattr(values, "cpu") else values))
    except IndexAlgError:
        raise
    except (RuntimeError, TypeError, ValueError) as error:
        raise IndexAlgError(f"a table needs rows of one length, of integers: {error}") from None
    if array.size > MAX_TABLE_ENTRIES:
        raise IndexAlgError(_TOO_LONG)
    if not 0 < array.ndim <= MAX_TABLE_AXES:
        raise IndexAlgError(
            f"a table is a list or an array of at most {MAX_TABLE_AXES} axes, not {quoted(values)}"
        )
    is_exact = array.dtype == object and all(type(entry) is int for entry in array.flat)
    if array.size and array.dtype.kind not in "ib":
        is_integer = is_exact or array.dtype.kind == "u"
        if not is_integer or max(-int(array.min()), int(array.max())) >> 63:
            raise IndexAlgError(f"a table holds integers of at most 64 bits, not {quoted(values)}")
    return np.array(array, np.int64, order="C")
