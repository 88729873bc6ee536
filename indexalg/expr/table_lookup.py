"""The public `table`: entries, or promises about entries that come at run time."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Sequence
from typing import Any

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import is_name, name_of
from indexalg.expr.tables import Declaration, Table, check_reads_no_table, declared, table_of
from indexalg.expr.tracing import TableLookup
from indexalg.limits import MAX_TABLE_AXES

_DTYPES = [f"{kind}{width}" for kind in ("int", "uint") for width in (8, 16, 32, 64)]


def table(
    values: Any,
    *,
    shape: Sequence[ExprLike] | None = None,
    below: ExprLike | None = None,
    distinct: bool = False,
    increasing: bool = False,
    dtype: Any = "int32",
) -> TableLookup:
    """Make a lookup table that the indices inside a lambda can index, which a list cannot be.

    Given a name and a shape, it declares a table whose entries come at run time, by `Layout.bind`.
    Results then hold for all entries that keep the promises. Text calls the table by that name,
    and `assume=` carries it.

    Args:
        values: Nested lists, an array or a tensor of integers of at most 64 bits, which is copied.
            Or the name of a declared table, which alone takes the other arguments.
        shape: Its extents, as expressions.
        below: The promise that each entry is less than this. An entry is never negative.
        distinct: The promise that no two entries are equal.
        increasing: The promise that no entry is less than the one before, for a table of one axis.
        dtype: The integer type that holds its entries in emitted code.

    Returns:
        A table to index with `[]`, by indices, expressions or arrays.

    Raises:
        IndexAlgError: The values are empty, ragged or not integers. So does a lookup that can fall
            outside the table; a negative position does not wrap.

    >>> order = table([0, 2, 1, 3])
    >>> order[1], order["i % 4"]
    (2, (0, 2, 1, 3)[i % 4])
    >>> print(Layout(lambda i: [order[i]], [4]).pack([10, 11, 12, 13]))
    [10 12 11 13]
    >>> slots = table("slots", shape=["n"], below="N", distinct=True)
    >>> scatter = Layout(lambda i: [slots[i]], ["n"])
    >>> scatter.transformed_shape, scatter.is_injective
    ((N,), True)
    >>> print(scatter.bind(slots=[3, 0], N=5).pack([10, 11]))
    [11  0  0 10  0]
    """
    if not isinstance(values, str):
        if shape is not None or below is not None or distinct or increasing:
            raise IndexAlgError("only a table that is declared by its name takes promises")
        return values if isinstance(values, TableLookup) else TableLookup(table_of(values), {})
    name, reader = name_of(values.strip()), Reader()
    if not is_name(name):
        raise IndexAlgError(f"the name of a table must be a Python name, not {quoted(values)}")
    extents = () if shape is None else reader.shape(shape)
    if not 0 < len(extents) <= MAX_TABLE_AXES:
        raise IndexAlgError(f"the table {name} needs a shape= of 1 to {MAX_TABLE_AXES} extents")
    if increasing and len(extents) > 1:
        raise IndexAlgError(f"increasing= is for one axis, and {name} has {len(extents)}")
    bound = None if below is None else reader.expr(below)
    if isinstance(bound, int) and bound < 1:
        raise IndexAlgError(f"no entry of {name} can lie from 0 to below {bound}")
    check_reads_no_table([*extents, bound or 0], f"the shape and the bound of {name}")
    promises = bound, bool(distinct), bool(increasing), _read_dtype(dtype)
    return TableLookup(declared(Declaration(name, extents, *promises)), reader.symbols)


def _read_dtype(dtype: Any) -> str:
    """A name, or a type of numpy, JAX or torch."""
    name = str(getattr(dtype, "__name__", dtype)).strip().removeprefix("torch.")
    if name not in _DTYPES:
        raise IndexAlgError(f"a table needs an integer dtype such as 'int32', not {quoted(dtype)}")
    return name


def _stored(table: Table) -> tuple[Callable[..., Table], tuple[Any, ...]]:
    """A declaration is stored as text, which outlives the classes that hold expressions."""
    if table.declaration is None:
        return table.__reduce__()
    name, shape, below, *promises = table.declaration
    texts = list(map(expr_text, shape)), None if below is None else expr_text(below)
    return _unpickle, (name, *texts, *promises)


def _unpickle(name: str, shape: list[str], below: str | None, *promises: Any) -> Table:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    reader = Reader()
    bound = None if below is None else reader.expr(below)
    return declared(Declaration(name, reader.shape(shape), bound, *promises))


copyreg.pickle(Table, _stored)
