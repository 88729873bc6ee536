"""Go through the iterations of a nest, a bounded number at a time.

The box is cut into blocks that stay in cache. A condition such as `j <= i` leaves one run of `j` in
each row, so a narrow band of a vast box is listed without visiting the box.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from indexalg.expr.conditions import FALSE, Claim, exprs_of, holds
from indexalg.expr.evaluate import evaluate_arrays, open_grid
from indexalg.expr.form import Expr, atoms_of, index
from indexalg.nests.nest import Nest, Runs, reordered, row_extents, runs_along

Array: TypeAlias = "np.ndarray[Any, Any]"
Shape = tuple[int, ...]
CHUNK_WORDS = 1 << 20  # of 8 bytes, for all the index arrays of one chunk

Points = Sequence[Any]  # an array for each loop; they broadcast together


# Blocks of a box


def grown_block(seed: Sequence[int], extents: Shape, sides: Sequence[Shape], items: int) -> Shape:
    """Grow `seed` to at most `items`, keeping the runs on all sides about equally long.

    A side is the size of each loop's step in one array. A run ends at the first loop, smallest
    step first, that the block does not hold whole.

    >>> grown_block((1, 1), (1000, 1000), [(1000, 1), (1, 1000)], 4096)
    (64, 64)
    """
    block = list(seed)
    orders = [sorted(range(len(extents)), key=side.__getitem__) for side in sides]
    while tuple(block) != extents:
        _, loop = min([_run(block, extents, order) for order in orders])
        larger = min(2 * block[loop], extents[loop])
        if math.prod(block) // block[loop] * larger > items:
            break
        block[loop] = larger
    return tuple(block)


def _run(block: list[int], extents: Shape, order: list[int]) -> tuple[int, int]:
    """The length of one side's run, and the loop that ends it."""
    length = 1
    for loop in order:
        length *= block[loop]
        if block[loop] < extents[loop]:
            break
    return length, loop


def block_counts(extents: Shape, block: Shape) -> Shape:
    return tuple([-(-extent // size) for extent, size in zip(extents, block)])


def block_count(extents: Shape, block: Shape) -> int:
    return math.prod(block_counts(extents, block))


def blocks_of(
    extents: Shape, block: Shape, numbers: range | None = None
) -> Iterator[tuple[Shape, Shape]]:
    """The start and the extents of each block, or of those with these row-major `numbers`."""
    counts = block_counts(extents, block)
    cut = [loop for loop in reversed(range(len(counts))) if counts[loop] > 1]
    starts, sizes = [0] * len(extents), list(extents)
    if numbers is None:
        numbers = range(math.prod(counts))
    for number in numbers:
        for loop in cut:
            number, place = divmod(number, counts[loop])
            starts[loop] = place * block[loop]
            sizes[loop] = min(block[loop], extents[loop] - starts[loop])
        yield tuple(starts), tuple(sizes)


def chunks_of(shape: Shape, items: int) -> Iterator[tuple[Shape, Shape]]:
    """Blocks that are each one run of a row-major array."""
    order = tuple(range(len(shape), 0, -1))
    if all(shape):
        yield from blocks_of(shape, grown_block([1] * len(shape), shape, [order], items))


def window(starts: Shape, sizes: Shape) -> tuple[slice, ...]:
    return tuple([slice(start, start + size) for start, size in zip(starts, sizes)])


# The iterations that meet the condition


def _best_runs(nest: Nest) -> Runs:
    """Those of the longest loop that the condition bounds, if it bounds one."""
    choices = [runs_along(nest, loop) for loop in reversed(range(len(nest.extents)))]
    return max(choices, key=lambda runs: (runs.rest != nest.where, nest.extents[runs.loop]))


def chunk_items(nest: Nest) -> int:
    """How many points to evaluate the nest on at once."""
    return max(1, CHUNK_WORDS // (len(atoms_of(nest.exprs)) + 3 * len(nest.extents) + 16))


def values_at(exprs: Sequence[Expr], points: Points) -> list[Array]:
    """A flat array for each of `exprs`."""
    shape = np.broadcast_shapes(*map(np.shape, points))
    columns = [np.broadcast_to(values, shape) for values in evaluate_arrays(exprs, points)]
    return [column.astype(np.int64, copy=False).reshape(-1) for column in columns]


def meeting(where: Sequence[Claim], points: Points) -> Points:
    if not where:
        return points
    is_met = holds(where, evaluate_arrays(exprs_of(where), points))
    is_met, *axes = np.broadcast_arrays(is_met, *points)
    return [axis[is_met] for axis in axes]


def points_of(nest: Nest) -> Iterator[Points]:
    """Each iteration once, in chunks that are not empty."""
    items = chunk_items(nest)
    if not nest.where:
        yield from (open_grid(*chunk) for chunk in chunks_of(nest.extents, items))
    elif nest.size and FALSE not in nest.where:
        runs = _best_runs(nest)
        for chunk in chunks_of(row_extents(nest, runs), items):
            for candidates in _spelled_out(runs, open_grid(*chunk), items):
                if (points := meeting(runs.rest, candidates))[0].size:
                    yield points


def _spelled_out(runs: Runs, rows: Points, items: int) -> Iterator[Points]:
    first, stop, *axes = values_at([runs.first, runs.stop, *map(index, range(len(rows)))], rows)
    ends = np.cumsum(stop - first)
    starts, total = ends - (stop - first), int(ends[-1])
    for at in range(0, total, items):
        until = min(at + items, total)
        counts = ends.clip(at, until) - starts.clip(at, until)
        points = [axis.repeat(counts) for axis in axes]
        points[runs.loop] = np.arange(at, until) + (first - starts).repeat(counts)
        yield points


def count_of(nest: Nest) -> int:
    """How many iterations meet the condition."""
    if not nest.where or not nest.size or FALSE in nest.where:
        return 0 if nest.where else nest.size
    tested = reordered(nest, nest.tested_loops)
    runs = _best_runs(tested)
    if runs.rest:
        counts = (points[0].size for points in points_of(tested))
    else:
        chunks = chunks_of(row_extents(tested, runs), chunk_items(tested))
        lengths = (values_at([runs.stop - runs.first], open_grid(*chunk)) for chunk in chunks)
        counts = (int(each.sum()) for (each,) in lengths)
    return int(sum(counts)) * (nest.size // tested.size)


def offsets_in(offset: Expr, starts: Sequence[int], sizes: Sequence[int]) -> Array:
    """The value of `offset` at each point of a block, as a flat array."""
    (values,) = evaluate_arrays([offset], open_grid(starts, sizes))
    whole = np.broadcast_to(values, [size for size in sizes if size != 1])
    return whole.astype(np.int64, copy=False).reshape(-1)


def strided_axes(offsets: Array) -> list[tuple[int, int]] | None:
    """The stride and the extent of loops that give `offsets` in order, the innermost first."""
    axes = []
    while offsets.size > 1:
        stride = int(offsets[1] - offsets[0])
        breaks = np.flatnonzero(np.diff(offsets) != stride)
        count = int(breaks[0]) + 1 if breaks.size else offsets.size
        if offsets.size % count or np.any(np.diff(offsets.reshape(-1, count)) != stride):
            return None
        axes.append((stride, count))
        offsets = offsets[::count]
    return axes
