"""Give a layout the entries of its declared tables, at the cost of checking them and no more."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.promises import breach, filled
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import branch, for_sizes, substitute, substituted, substituted_claim
from indexalg.expr.branches import met_where
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Comparison,
    Condition,
    conjunction,
    exprs_of,
    tidied,
)
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, atoms_of, positions, size, size_names, uses_of_all
from indexalg.expr.operators import Operator
from indexalg.expr.printing import tuple_text
from indexalg.expr.tables import (
    Declaration,
    Table,
    declared_in,
    integer_entries,
    is_lookup,
    table_of,
)
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound


class TableBinding:
    """`declared` with integers for some of its sizes, and checked entries for some of its tables.

    Nothing is derived here, as a server does this at each step. An entry that breaks a promise is
    refused only if a stored index reads it. If none does, a harmless one is put in its place.
    """

    def __init__(
        self, declared: Analysis, sizes: Mapping[str, int], tables: Mapping[str, Any]
    ) -> None:
        self.declared = declared
        self.tables = {name: _copied(declared.tables[name], each) for name, each in tables.items()}
        self.sizes = self._with_extents(sizes)
        if doubts := [name for name in self.tables if self._is_in_doubt(name)]:
            self.tables |= {name: self._without_rubbish(name) for name in doubts}
        self._keeps_assumptions = declared.domain.sizes.allows_so_far(self.sizes, self.tables)
        if not self._keeps_assumptions:
            _ = self.analysis  # refuses, unless it is only an extent that is 0

    def _with_extents(self, given: Mapping[str, int]) -> dict[str, int]:
        """The sizes that the shapes of the tables give, besides those that were `given`."""
        tables = [(self.declared.tables[name], each.shape) for name, each in self.tables.items()]
        exprs = [*map(size, given), *(extent for table, _ in tables for extent in table.shape)]
        sizes = solve_sizes(exprs, [*given.values(), *(n for _, shape in tables for n in shape)])
        for table, shape in tables:
            if any(_value(extent, sizes) not in (None, n) for extent, n in zip(table.shape, shape)):
                wanted = substitute(table.shape, for_sizes(sizes))
                raise IndexAlgError(
                    f"the table {table.text} has the shape {tuple_text(table.shape)}, which here "
                    f"is {tuple_text(wanted)}, and not {shape}"
                )
        return sizes

    def _promises(self, name: str) -> tuple[Declaration, int | None]:
        declaration = self.declared.tables[name].declaration
        assert declaration is not None
        return declaration, None if declaration.below is None else _value(
            declaration.below, self.sizes
        )

    def _is_in_doubt(self, name: str) -> bool:
        declaration, below = self._promises(name)
        is_open = declaration.below is not None and below is None  # its greatest entry will count
        return is_open or bool(breach(declaration, self.tables[name], below))

    def _without_rubbish(self, name: str) -> Any:
        (declaration, below), entries = self._promises(name), self.tables[name]
        # A search of a table that strictly increases has no harmless entry to meet.
        is_whole = declaration.distinct and declaration.increasing
        read, unbound = (None, []) if is_whole else self._read_entries(name)
        if fault := breach(declaration, entries, below, read):
            way_out = f"; if no stored index reads it, bind {', '.join(unbound)} too"
            raise IndexAlgError(fault + (way_out if unbound else ""))
        return entries if read is None else filled(declaration, entries, read)

    def _read_entries(self, name: str) -> tuple[Any, list[str]]:
        """A mask of those that the condition or a stored index reads, or else what is unbound."""
        declared, table = self.declared, self.declared.tables[name]
        is_stored = conjunction(declared.where)
        exprs = [branch(is_stored, each, -1) for each in (0, *declared.formula.outputs)]
        exprs += [*exprs_of(declared.condition), *declared.shape, *(declared.allocated or ())]
        read = np.zeros(self.tables[name].shape, bool)
        for lookup in [atom for atom in atoms_of(exprs) if atom.op in _operators(table)]:
            is_met = met_where(exprs, lambda atom: TRUE if atom is lookup else FALSE)  # noqa: B023
            asked = [*exprs_of([is_met]), *lookup.args]
            used = positions(uses_of_all(asked))
            extents = [n if k in used else 1 for k, n in enumerate(declared.shape)]
            needed = [*size_names([*asked, *extents]), *declared_in([*asked, *extents])]
            unbound = [each for each in needed if each not in self.sizes | self.tables]
            if unbound or not is_lookup(lookup.op):
                return None, unbound
            values = self._values()
            shape = evaluate(substitute(extents, values))
            points = StaticDomain([0] * len(shape), shape, [substituted_claim(is_met, values)])
            for chunk in points.chunks():
                read[tuple(chunk.values(substitute(lookup.args, values)))] = True
        return read, []

    def _values(self) -> dict[Atom, Any]:
        return for_sizes(self._constants)

    @property
    def _constants(self) -> dict[str, Any]:
        """An empty table is never read, and a constant one needs an entry."""
        tables = {
            name: table_of(each if each.size else np.zeros([1] * each.ndim, int))
            for name, each in self.tables.items()
        }
        return self.sizes | tables

    @lazy
    def analysis(self) -> Analysis:
        """The layout with constant tables. It keeps what was proved for all entries."""
        needs: Condition = []
        for name, entries in self.tables.items():
            declaration, _ = self._promises(name)
            needs += [Comparison(a - b, "==") for a, b in zip(declaration.shape, entries.shape)]
            if declaration.below is not None and entries.size:
                needs.append(Comparison(declaration.below - 1 - int(entries.max())))
        with self.declared.refusals():
            made = bound(self.declared, self._constants, self.declared.symbols)
            if needs := tidied(substituted(needs, for_sizes(self.sizes))):
                made = made.assuming(needs)
        if self._keeps_assumptions:
            made.origin = self.declared, self._values()
        return made


def _operators(table: Table) -> list[Operator]:
    is_searched = table.declaration is not None and table.declaration.increasing
    return [table.lookup, table.search] if is_searched else [table.lookup]


def _value(expr: Expr, sizes: Mapping[str, int]) -> int | None:
    if isinstance(expr, int):
        return expr
    return evaluate([expr], (), sizes)[0] if sizes.keys() >= set(size_names([expr])) else None


def _copied(table: Table, given: Any) -> Any:
    try:
        if str(getattr(given, "dtype", "")).endswith("bool"):
            raise IndexAlgError("a table holds integers, and these are booleans")
        entries = integer_entries(given)
    except IndexAlgError as error:
        raise IndexAlgError(f"the entries of {table.text}: {error}") from None
    if entries.ndim != len(table.shape):
        raise IndexAlgError(
            f"the table {table.text} has the shape {tuple_text(table.shape)}, not {entries.shape}"
        )
    entries.flags.writeable = False
    return entries
