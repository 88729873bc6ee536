"""A thread layout as arrays: the index that each `(thread, value)` holds, and where that lies."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import branch, row_major_offset
from indexalg.expr.conditions import as_claim
from indexalg.expr.evaluate import evaluate, evaluate_arrays
from indexalg.expr.form import Expr, index
from indexalg.gpu.devices import Groups
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.limits import MAX_OFFSET_BITS, MAX_TILE_ELEMENTS
from indexalg.maps.analysis import Analysis

IDLE = -1  # in place of an offset, where `where=` leaves a thread's value out


class Held(NamedTuple):
    """What the threads hold. Each array has a row for each thread and a column for each value."""

    found: Analysis
    coordinates: list[Any]  # one array for each logical axis
    is_active: Any

    def index_at(self, thread: int, value: int) -> Point:
        return tuple([int(axis[thread, value]) for axis in self.coordinates])

    def first(self, mask: Any) -> str:
        """Words for the first value at which `mask` is true."""
        thread, value = np.argwhere(mask)[0]
        return f"thread {thread} holds {self.index_at(thread, value)} as its value {value}"

    def check_is_within(self, shape: Point) -> None:
        with self.found.refusals():
            if len(shape) != len(self.coordinates):
                raise IndexAlgError(
                    f"the thread layout gives indices of rank {len(self.coordinates)}, but the "
                    f"tile {shape} has rank {len(shape)}; then() can split or fuse its outputs"
                )
            is_outside = np.zeros_like(self.is_active)
            for axis, extent in zip(self.coordinates, shape):
                is_outside |= (axis < 0) | (axis >= min(extent, 1 << MAX_OFFSET_BITS))
            if (is_outside := is_outside & self.is_active).any():
                raise IndexAlgError(
                    f"the thread layout leaves the tile: {self.first(is_outside)}, "
                    f"which is outside the shape {shape}"
                )

    def values(self, expr: Expr) -> Any:
        """`expr` at the index that each value holds, or `IDLE`."""
        (found,) = evaluate_arrays([expr], [axis[self.is_active] for axis in self.coordinates])
        result = np.full(self.is_active.shape, IDLE)
        result[self.is_active] = _narrow(found, "an offset")
        return result


def _narrow(values: Any, what: str) -> Any:
    if np.any(abs(values) >> MAX_OFFSET_BITS):
        raise IndexAlgError(f"{what} has more than the limit of {MAX_OFFSET_BITS} bits")
    return values


def check_is_listable(count: int, what: str) -> None:
    if count > MAX_TILE_ELEMENTS:
        raise IndexAlgError(
            f"{what} has more elements than the limit of {MAX_TILE_ELEMENTS}; ask about one tile"
        )


def held_by(threads: Layout, caller: str) -> Held:
    found = analysis_of(threads, caller)
    with found.refusals():
        found.check_is_static(caller)
        shape = evaluate(found.shape)
        if len(shape) != 2:
            raise IndexAlgError(
                f"a thread layout has two indices, (thread, value), and this one has {len(shape)}"
            )
        check_is_listable(max(*shape, shape[0] * shape[1]), "the thread layout")
        thread, value, *outputs = found.domain.at({}).values([index(0), index(1), *found.outputs])
        if not len(thread):
            raise IndexAlgError("no thread of the thread layout holds a value")
        places = thread.astype(int), value.astype(int)
        is_active = np.zeros(shape, bool)
        is_active[places] = True
        coordinates = [np.zeros(shape, int) for _ in outputs]
        for axis, output in zip(coordinates, outputs):
            axis[places] = _narrow(output, "an index")
    return Held(found, coordinates, is_active)


def read_memory(memory: Layout, caller: str) -> Analysis:
    found = analysis_of(memory, caller)
    with found.refusals():
        found.check_is_static(caller)
        if words_of(memory) is not None:
            raise IndexAlgError(
                f"{caller} counts whole bytes, but this layout has bits=; lay out its words"
            )
    return found


def offset_formula(memory: Analysis) -> Expr:
    """Where an element of a memory layout lies, counted in elements."""
    return row_major_offset(memory.outputs, memory.transformed_shape)


def offsets_in(memory: Layout, held: Held, caller: str) -> Any:
    """Where each value of each thread lies in `memory`, or `IDLE`."""
    found = read_memory(memory, caller)
    with found.refusals():
        held.check_is_within(evaluate(found.shape))
        if (is_missing := held.values(branch(as_claim(found.where), 1, 0)) == 0).any():
            raise IndexAlgError(f"{held.first(is_missing)}, which where= does not store")
        return held.values(offset_formula(found))


def in_groups(starts: Any, groups: Groups) -> Any:
    """From `[thread, access]` to `[access, group, lane]`. The groups count on through the warps."""
    lanes = lanes_of(groups, len(starts))
    spare = np.full((lanes.size - len(starts), starts.shape[1]), IDLE)
    return np.concatenate([starts, spare])[lanes].transpose(2, 0, 1)


def lanes_of(groups: Groups, threads: int) -> Any:
    """A row of threads for each group of each warp. A last warp is filled up."""
    lanes = np.array(groups)
    firsts = np.arange(0, threads, lanes.size)
    return (firsts[:, None, None] + lanes).reshape(-1, lanes.shape[1])


def without_repeats(rows: Any) -> Any:
    """Each row in order, with `IDLE` in place of an entry that it has already."""
    rows = np.sort(rows, axis=-1)
    rows[..., 1:][rows[..., 1:] == rows[..., :-1]] = IDLE
    return rows
