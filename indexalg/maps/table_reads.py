"""Which entries of its declared tables a layout reads. The promises are about those alone."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.library import Library, TracingLibrary
from indexalg.arrays.views import NUMPY
from indexalg.expr.arithmetic import branch
from indexalg.expr.branches import met_where
from indexalg.expr.conditions import FALSE, TRUE, Claim, conjunction, exprs_of, holds
from indexalg.expr.form import Expr, atoms_of, positions, size_names, uses_of_all
from indexalg.expr.tables import Table, TableOperator, declared_in, is_lookup
from indexalg.maps.analysis import Analysis
from indexalg.maps.program import Program, Reach, Values, grid_of, largest_open_entry
from indexalg.nests.listing import chunks_of

POINTS_AT_ONCE = 1 << 16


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
def reads_of(declared: Analysis, table: Table) -> list[Read] | None:
    """Those of the condition and of the stored indices, or `None` where every entry counts."""
    is_stored = conjunction(declared.where)
    exprs = [branch(is_stored, each, -1) for each in (0, *declared.formula.outputs)]
    exprs += [*exprs_of(declared.condition), *declared.shape, *(declared.allocated or ())]
    reads = []
    for lookup in atoms_of(exprs):
        if not isinstance(lookup.op, TableOperator) or lookup.op.table is not table:
            continue
        if not is_lookup(lookup.op):
            return None
        is_met = met_where(exprs, lambda atom: TRUE if atom is lookup else FALSE)  # noqa: B023
        asked = [*lookup.args, *exprs_of([is_met])]
        used = positions(uses_of_all(asked))
        extents = [n if axis in used else 1 for axis, n in enumerate(declared.shape)]
        needs = [*size_names([*asked, *extents]), *declared_in([*asked, *extents])]
        program = Program(asked)
        reads.append(Read(program, Reach(program, extents, declared.scope), is_met, extents, needs))
    return reads


def read_mask(reads: Sequence[Read], shape: tuple[int, ...], values: Values) -> Any:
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
        is_read = _read_in_graph(reads_of(declared, table), values[name], grid, values, library)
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
