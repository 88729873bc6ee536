"""Give a layout the entries of its declared tables, at the cost of checking them and no more.

The promises are only about the entries that the layout reads. The same programs find those on the
host, where a `TableBinding` checks them at once, and in a graph, which checks them as it runs.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.size_solving import can_match, solve_sizes
from indexalg.algebra.prove.promises import breach, filled
from indexalg.arrays.library import Library, TracingLibrary, dtype_name
from indexalg.arrays.views import NUMPY, library_tracing
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import branch, for_sizes, substitute, substituted
from indexalg.expr.branches import met_where
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    Comparison,
    Condition,
    conjunction,
    exprs_of,
    holds,
    tidied,
)
from indexalg.expr.form import Expr, atoms_of, positions, uses_of_all
from indexalg.expr.printing import claim_text, tuple_text
from indexalg.expr.tables import (
    Declaration,
    Table,
    TableOperator,
    declared_in,
    integer_entries,
    is_lookup,
    is_peek,
    table_of,
)
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound
from indexalg.maps.program import Program, Reach, Values, grid_of, largest_open_entry
from indexalg.nests.listing import chunks_of

POINTS_AT_ONCE = 1 << 16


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
        shapes = self._shapes = tuple([(name, each.shape) for name, each in self.tables.items()])
        self.sizes, self._bounds, are_allowed = _from_shapes(declared, tuple(sizes.items()), shapes)
        self._kept = self.tables  # with entries that keep the promises in place of any others
        if doubts := [name for name in self.tables if self._is_in_doubt(name)]:
            self._kept = self.tables | {name: self._without_rubbish(name) for name in doubts}
            marked = {name: self.tables[name] for name in peeked_at(declared) if name in doubts}
            self.tables = self._kept | marked
        self._keeps_assumptions = are_allowed and self._meets_conditions(self.sizes)
        if not self._keeps_assumptions:
            _ = self.analysis  # refuses, unless it is only an extent that is 0

    def _meets_conditions(self, sizes: Mapping[str, int]) -> bool:
        """Only `assume=` can say more of a table than its promises do."""
        declared = self.declared
        return not declared.condition or declared.domain.sizes.allows_so_far(sizes, self.tables)

    def _promises(self, name: str) -> tuple[Declaration, int | None]:
        declaration = self.declared.tables[name].declaration
        assert declaration is not None
        return declaration, self._bounds[name]

    def _is_in_doubt(self, name: str) -> bool:
        declaration, below = self._promises(name)
        is_open = declaration.below is not None and below is None  # its greatest entry will count
        return is_open or bool(breach(declaration, self.tables[name], below))

    def _without_rubbish(self, name: str) -> Any:
        (declaration, below), entries = self._promises(name), self.tables[name]
        read, unbound = self._read_entries(name)
        if fault := breach(declaration, entries, below, read):
            way_out = f"; if no stored index reads it, bind {', '.join(unbound)} too"
            raise IndexAlgError(fault + (way_out if unbound else ""))
        return entries if read is None else filled(declaration, entries, read)

    def _read_entries(self, name: str) -> tuple[Any, list[str]]:
        """A mask of those that the condition or a stored index reads, or else what is unbound."""
        reads = _reads_of(self.declared, self.declared.tables[name])
        given = self.sizes | self.tables
        unbound = [each for read in reads or () for each in read.needs if each not in given]
        if reads is None or unbound:
            return None, list(dict.fromkeys(unbound))
        return _read_mask(reads, self.tables[name].shape, given), []

    def allows(self, sizes: Mapping[str, int]) -> bool:
        """Whether the assumptions and the promises hold once all the other `sizes` are given.

        An entry that is not below a bound which only they give is refused.
        """
        if len(sizes) == len(self.sizes):
            return self._keeps_assumptions
        _, bounds, are_allowed = _from_shapes(self.declared, tuple(sizes.items()), self._shapes)
        for name, below in bounds.items():
            (declaration, known), entries = self._promises(name), self._kept[name]
            if below is not None and known is None and entries.max(initial=-1) >= below:
                if name in peeked_at(self.declared):  # it may be a mark, now that they are known
                    return TableBinding(self.declared, sizes, self.tables).allows(sizes)
                raise IndexAlgError(breach(declaration._replace(distinct=False), entries, below))
        return are_allowed and self._meets_conditions(sizes)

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
        for name, entries in self._kept.items():
            declaration, _ = self._promises(name)
            needs += [Comparison(a - b, "==") for a, b in zip(declaration.shape, entries.shape)]
            if declaration.below is not None and entries.size:
                needs.append(Comparison(declaration.below - 1 - int(entries.max())))
        with self.declared.refusals():
            constant = bound(self.declared, self._constants, self.declared.symbols)
            if needs := tidied(substituted(needs, for_sizes(self.sizes))):
                constant = constant.assuming(needs)
        # Filled in, a table that strictly increases has repeats, which would mislead its search.
        promises = [(self._promises(name)[0], entries) for name, entries in self.tables.items()]
        is_strict = all(
            np.diff(e).all() for each, e in promises if each.distinct and each.increasing
        )
        if self._keeps_assumptions and is_strict:
            constant.origin = self.declared, for_sizes(self._constants)
        return constant


@functools.lru_cache(maxsize=256)
def _from_shapes(
    declared: Analysis,
    given: tuple[tuple[str, int], ...],
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
) -> tuple[dict[str, int], dict[str, int | None], bool]:
    """The sizes that follow, each table's bound if that does, and whether the sizes are allowed."""
    tables = [(declared.tables[name], shape) for name, shape in shapes]
    exprs = [extent for table, _ in tables for extent in table.shape]
    sizes = solve_sizes(exprs, [n for _, shape in tables for n in shape], given=dict(given))
    bounds = {}
    for table, shape in tables:
        if not can_match(table.shape, shape, sizes):
            wanted = substitute(table.shape, for_sizes(sizes))
            raise IndexAlgError(
                f"the table {table.text} has the shape {tuple_text(table.shape)}, which here "
                f"is {tuple_text(wanted)}, and not {shape}"
            )
        below = table.declaration and table.declaration.below
        (limit,) = [None] if below is None else substitute([below], for_sizes(sizes))
        bounds[table.text] = limit if isinstance(limit, int) else None
    return sizes, bounds, declared.domain.sizes.allows_so_far(sizes, {})


class TracedBinding:
    """`declared` with values of which a tracer holds some: symbolic sizes, or traced tables.

    What `TableBinding` checks at once is left to the graph.
    """

    def __init__(
        self, declared: Analysis, sizes: Mapping[str, Any], tables: Mapping[str, Any]
    ) -> None:
        self.declared, self.sizes = declared, dict(sizes)
        self.tables = {name: _traced(declared.tables[name], each) for name, each in tables.items()}

    @property
    def libraries(self) -> set[Library]:
        values = [*self.sizes.values(), *self.tables.values()]
        return {library for library in map(library_tracing, values) if library is not None}

    @lazy
    def analysis(self) -> Analysis:
        """The graph then serves only the sizes that it was traced at."""
        if traced := [name for name, each in self.tables.items() if library_tracing(each)]:
            raise IndexAlgError(f"this needs the entries of {traced[0]}, which is being traced")
        sizes = {
            name: (library_tracing(each) or NUMPY).pinned_size(each)
            for name, each in self.sizes.items()
        }
        return TableBinding(self.declared, sizes, self.tables).analysis


def _traced(table: Table, given: Any) -> Any:
    if (library := library_tracing(given)) is None:
        return _copied(table, given)
    if not re.fullmatch(r"u?int(8|16|32|64)", kind := dtype_name(given)):
        raise IndexAlgError(f"the table {table.text} holds integers, not {kind}")
    _check_rank(table, given)
    assert isinstance(library, TracingLibrary)
    return library.copy(library.pinned(given))


def _check_rank(table: Table, entries: Any) -> None:
    if entries.ndim != len(table.shape):
        wanted = tuple_text(table.shape)
        raise IndexAlgError(
            f"the table {table.text} has the shape {wanted}, not {tuple(entries.shape)}"
        )


def _copied(table: Table, given: Any) -> Any:
    try:
        if hasattr(given, "dtype") and dtype_name(given) == "bool":
            raise IndexAlgError("a table holds integers, and these are booleans")
        entries = integer_entries(given)
    except IndexAlgError as error:
        raise IndexAlgError(f"the entries of {table.text}: {error}") from None
    _check_rank(table, entries)
    entries.flags.writeable = False
    return entries


# The entries that are read


class Read(NamedTuple):
    """One lookup. The `program` gives its position, and then what `is_met` compares."""

    program: Program
    reach: Reach
    is_met: Claim
    extents: list[Expr]  # of the logical axes that these depend on, and 1 for any other
    needs: list[str]  # the sizes and tables that they hold

    def at(
        self, grid: Sequence[Any], values: Values, library: Library = NUMPY, like: Any = None
    ) -> tuple[list[Any], Any]:
        results = self.program.on_arrays(grid, values, library, like)
        rank = len(results) - len(exprs_of([self.is_met]))
        return results[:rank], holds([self.is_met], results[rank:])


@functools.lru_cache(maxsize=64)
def _reads_of(declared: Analysis, table: Table) -> list[Read] | None:
    """Those of the condition and of the stored indices, or `None` where every entry counts."""
    is_stored = conjunction(declared.where)
    exprs = [branch(is_stored, each, -1) for each in (0, *declared.formula.outputs)]
    exprs += [*exprs_of(declared.condition), *declared.shape, *(declared.allocated or ())]
    reads = []
    for lookup in atoms_of(exprs):
        op = lookup.op
        if not isinstance(op, TableOperator) or op.table is not table or is_peek(op):
            continue
        if not is_lookup(op):
            return None
        is_met = met_where(exprs, lambda atom: TRUE if atom is lookup else FALSE)  # noqa: B023
        asked = [*lookup.args, *exprs_of([is_met])]
        used = positions(uses_of_all(asked))
        extents = [n if axis in used else 1 for axis, n in enumerate(declared.shape)]
        needs = [atom.name for atom in atoms_of([*asked, *extents]) if atom.name]
        needs += declared_in([*asked, *extents])
        program = Program(asked)
        reads.append(Read(program, Reach(program, extents, declared.scope), is_met, extents, needs))
    return reads


def with_rubbish(declared: Analysis) -> list[Table]:
    """The tables that are read only where the condition allows, so that any entry may be unread."""
    reads = {table: _reads_of(declared, table) for table in declared.tables.values()}
    return [t for t, own in reads.items() if own and all(read.is_met != TRUE for read in own)]


@functools.lru_cache(maxsize=64)
def peeked_at(declared: Analysis) -> frozenset[str]:
    """The tables in which the condition looks for marks, such as -1, which must then stay."""
    peeks = [atom.form for atom in atoms_of(exprs_of(declared.where)) if is_peek(atom.op)]
    return frozenset(declared_in(peeks))


def _read_mask(reads: Sequence[Read], shape: tuple[int, ...], values: Values) -> Any:
    """On the host, for a table of `shape`. If a position could overflow, every entry counts."""
    mask = np.zeros(shape, bool)
    for read in reads if mask.size else ():
        most = {name: int(np.abs(values[name]).max(initial=0)) for name in read.needs}
        if not read.reach.fits(most, 64):
            return ~np.zeros(shape, bool)
        extents = tuple(map(int, Program(read.extents).on_arrays((), values)))
        for starts, sizes in chunks_of(extents, POINTS_AT_ONCE):
            grid = [axis + start for axis, start in zip(grid_of(sizes), starts)]
            position, is_met = read.at(grid, values)
            numbers = np.ravel_multi_index(position, shape, "clip")
            numbers, is_met = np.broadcast_arrays(numbers, is_met)
            mask.reshape(-1)[numbers[is_met]] = True
    return mask


def keeps_promises(
    declared: Analysis, shape: Sequence[Any], values: Values, library: TracingLibrary, like: Any
) -> Any:
    """In a graph, a flag for all of the tables. The graph also fails where it is false."""
    xp, grid, flags = library.module, grid_of(shape, library, like), []
    for name, table in declared.tables.items():
        assert table.declaration is not None
        _, _, below, distinct, increasing, dtype = table.declaration
        entries = values[name].flatten()
        is_read = _read_in_graph(_reads_of(declared, table), values[name], grid, values, library)
        kept = xp.where(is_read, entries, 0)
        bits = library.index_bits
        largest = largest_open_entry(bits) if below is None else (1 << bits - 1) - 1
        largest = min(largest, int(np.iinfo(dtype).max))
        faults = {f"is negative, or above {largest}": (kept < 0) | (kept > largest)}
        if below is not None:
            (limit,) = Program([below]).on_arrays((), values, library, like)
            faults["is not below its bound"] = is_read & (entries >= limit)
        if increasing:
            faults["is less than one before it"] = is_read & (library.running_maximum(kept) > kept)
        if distinct:
            ordered = library.sorted(xp.where(is_read, entries, -1))
            places = library.arange(entries.shape[0], like)
            before = library.take(ordered, [xp.where(places > 0, places - 1, 0)])
            faults["is not distinct"] = (ordered == before) & (ordered >= 0) & (places > 0)
        for fault, is_broken in faults.items():
            flags.append(~is_broken.any())
            library.require_if_possible(flags[-1], f"an entry of {name} {fault}")
    for claim in [each for each in declared.condition if declared_in(exprs_of([each]))]:
        results = Program(exprs_of([claim])).on_arrays((), values, library, like)
        flags.append(holds([claim], results).all())
        library.require_if_possible(flags[-1], f"the layout assumes {claim_text(claim)}")
    return functools.reduce(operator.and_, flags)


def _read_in_graph(
    reads: list[Read] | None, table: Any, grid: list[Any], values: Values, library: TracingLibrary
) -> Any:
    xp, one = library.module, library.arange(1, table) + 1
    mask = xp.broadcast_to(one * (reads is None), table.shape)
    for read in reads or ():
        position, is_met = read.at(grid, values, library, table)
        cells = [(one * at).clip(0, n - 1) for at, n in zip(position, table.shape)]
        is_met = None if is_met is True else one * is_met != 0
        mask = library.scattered(mask, cells, one, is_met)
    return mask.flatten() != 0
