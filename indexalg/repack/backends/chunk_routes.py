"""Which chunks of one array each chunk of the other is made from.

The preimage of a written chunk is a few boxes of logical indices, and the image of each box names
the chunks that are read. Where that has no short answer, each pair of chunks gets one box: the hull
of the indices between the two. Those are listed if they are few, and else bounded block by block.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.errors import UndecidedError
from indexalg.expr.bounds import Intervals
from indexalg.expr.conditions import Claim, Comparison
from indexalg.limits import MAX_BOXES_PER_CHUNK, MAX_LISTED_FOR_CHUNKS
from indexalg.nests.listing import Array, Shape, blocks_of, grown_block, points_of, values_at
from indexalg.nests.nest import Nest, all_loops, row_major
from indexalg.regions import Region, image, preimage
from indexalg.regions.mapping import restricted
from indexalg.regions.slices import intersection
from indexalg.repack.placement import Placement, cell_copy

BLOCKS_PER_CHUNK = 16  # with more, a task gets fewer chunks that it turns out not to need

# For each written chunk and each chunk that it reads, boxes that hold the indices between the two.
Routes = dict[Shape, dict[Shape, list[Region]]]
_Hop = tuple[Shape, Shape, Region]  # a written chunk, a read one, and a box of such indices


@dataclass(frozen=True)
class ChunkGrid:
    """The chunks of an array, by where each begins along each axis, and where the last ends."""

    edges: tuple[Shape, ...]

    @classmethod
    def of(cls, chunks: Sequence[Sequence[int]]) -> ChunkGrid:
        return cls(tuple([(0, *itertools.accumulate(map(int, sizes))) for sizes in chunks]))

    @property
    def counts(self) -> Shape:
        return tuple([len(edges) - 1 for edges in self.edges])

    @functools.cached_property
    def cut_axes(self) -> list[int]:
        return [axis for axis, count in enumerate(self.counts) if count > 1]

    @property
    def largest(self) -> Region:
        return self.window([int(np.diff(edges).argmax()) for edges in self.edges])

    def chunks(self) -> Iterator[Shape]:
        return itertools.product(*map(range, self.counts))

    def window(self, chunk: Sequence[int]) -> Region:
        return tuple([range(edges[k], edges[k + 1]) for edges, k in zip(self.edges, chunk)])

    def touched(self, cells: Region) -> Iterator[Shape]:
        """The chunks that hold one of `cells`, which has a range for each cut axis."""
        numbers = [[0] for _ in self.edges]
        for axis, values in zip(self.cut_axes, cells):
            numbers[axis] = list(_holding(self.edges[axis], values))
        return itertools.product(*numbers)


def _holding(edges: Shape, values: range) -> Iterator[int]:
    while values:
        number = bisect.bisect(edges, values[0]) - 1
        yield number
        values = values[bisect.bisect_left(values, edges[number + 1]) :]


def on_box(placement: Placement, box: Region) -> Nest:
    """Its cells and its condition, in loops that count through `box` from 0."""
    nest = restricted(Nest(placement.shape, placement.outputs, placement.where), box)
    return nest.with_exprs(simplify_all(nest.scope(), nest.exprs))


def extents_of(box: Region) -> Shape:
    return tuple(map(len, box))


def matching_chunk(reading: Placement, grid: ChunkGrid, writing: Placement) -> Shape:
    """A shape for the written chunks: that of the image of a read one, at about its size."""
    shape, items = writing.array_shape, max(1, math.prod(extents_of(grid.largest)))
    block = [1] * len(shape)
    with contextlib.suppress(UndecidedError):
        if not reading.where and (boxes := _indices_in(reading, grid, grid.largest)):
            box = max(boxes, key=lambda box: math.prod(extents_of(box)))
            nest = on_box(writing, box)
            spans = map(nest.scope().interval, nest.values)
            block = [int(min(high - low + 1, n)) for (low, high), n in zip(spans, shape)]
    block = [max(1, size) for size in block]
    while math.prod(block) > 2 * items:
        axis = next(axis for axis, size in enumerate(block) if size > 1)
        block[axis] = -(-block[axis] // 2)
    whole = tuple([max(1, extent) for extent in shape])
    return grown_block(block, whole, [row_major(whole)], items)


def routes(reading: Placement, read: ChunkGrid, writing: Placement, written: ChunkGrid) -> Routes:
    if not all(reading.shape):
        return {}
    if not (reading.where or writing.where):
        with contextlib.suppress(UndecidedError):
            return {
                chunk: _sources(reading, read, _indices_in(writing, written, written.window(chunk)))
                for chunk in written.chunks()
            }
    is_small = math.prod(reading.shape) <= MAX_LISTED_FOR_CHUNKS
    hulls: Routes = {}
    for target, source, box in (_listed if is_small else _bounded)(reading, read, writing, written):
        hull = hulls.setdefault(target, {}).setdefault(source, [box])
        hull[0] = tuple([range(min(a[0], b[0]), max(a.stop, b.stop)) for a, b in zip(hull[0], box)])
    return hulls


def _domain(placement: Placement) -> Domain:
    return Domain([0] * len(placement.shape), placement.shape)


def _indices_in(placement: Placement, grid: ChunkGrid, window: Region) -> list[Region]:
    """An axis that is not cut is left out, so a swizzle within a chunk costs nothing."""
    if placement.is_logical:
        return [window]
    if not grid.cut_axes:
        return [tuple(map(range, placement.shape))]
    outputs = [placement.outputs[axis] for axis in grid.cut_axes]
    boxes = preimage(outputs, _domain(placement), tuple([window[axis] for axis in grid.cut_axes]))
    if len(boxes) > MAX_BOXES_PER_CHUNK:
        raise UndecidedError("the chunk is made of too many boxes")
    return boxes


def _sources(
    reading: Placement, grid: ChunkGrid, boxes: Sequence[Region]
) -> dict[Shape, list[Region]]:
    sources: dict[Shape, list[Region]] = {}
    outputs = [reading.outputs[axis] for axis in grid.cut_axes]
    for box in boxes:
        if reading.is_logical or not outputs:
            reached = [tuple([box[axis] for axis in grid.cut_axes])]
        else:
            reached = image(outputs, _domain(reading), box)
        for chunk in sorted({chunk for cells in reached for chunk in grid.touched(cells)}):
            part = intersection(box, grid.window(chunk)) if reading.is_logical else box
            sources.setdefault(chunk, []).append(part)
    return sources


def _bounded(
    reading: Placement, read: ChunkGrid, writing: Placement, written: ChunkGrid
) -> Iterator[_Hop]:
    """From the intervals of the outputs on each block, so some pairs may have no such index."""
    shape, chunks = reading.shape, max(math.prod(read.counts), math.prod(written.counts))
    items = -(-math.prod(shape) // (BLOCKS_PER_CHUNK * chunks))
    block = [1] * len(shape)
    while 2 * math.prod(block) <= items:  # about a cube
        axis = min([k for k in range(len(shape)) if block[k] < shape[k]], key=block.__getitem__)
        block[axis] = min(2 * block[axis], shape[axis])
    for starts, sizes in blocks_of(shape, tuple(block)):
        box = tuple([range(start, start + size) for start, size in zip(starts, sizes)])
        for source, part in _chunks_near(reading, read, box):
            for target, between in _chunks_near(writing, written, part):
                yield target, source, between


def _chunks_near(
    placement: Placement, grid: ChunkGrid, box: Region
) -> Iterator[tuple[Shape, Region]]:
    """Each chunk that may hold an index of `box`, with a part of `box` that has all of those."""
    interval = Intervals.of_indices([(axis[0], axis[-1]) for axis in box]).interval

    def may_hold(claim: Claim) -> bool:
        if not isinstance(claim, Comparison):
            return (all if claim.word == "and" else any)(map(may_hold, claim.parts))
        least, most = interval(claim.expr)
        return any(map(claim.test, (least, most, min(max(least, 0), most))))

    if not all(map(may_hold, placement.where)):
        return
    cells = []
    for axis in grid.cut_axes:
        low, high = interval(placement.outputs[axis])
        cells.append(range(int(max(low, 0)), int(min(high + 1, placement.array_shape[axis]))))
    for chunk in grid.touched(tuple(cells)):
        yield chunk, intersection(box, grid.window(chunk)) if placement.is_logical else box


def _listed(
    reading: Placement, read: ChunkGrid, writing: Placement, written: ChunkGrid
) -> Iterator[_Hop]:
    read_chunks, written_chunks = list(read.chunks()), list(written.chunks())
    for points in points_of(cell_copy(reading, writing)):
        targets, sources = _numbers(writing, written, points), _numbers(reading, read, points)
        order = np.lexsort([sources, targets])
        targets, sources = targets[order], sources[order]
        starts = np.flatnonzero(np.diff(targets, prepend=-1) | np.diff(sources, prepend=-1))
        indices = np.stack(values_at([0, *all_loops(len(reading.shape))], points), 1)[order, 1:]
        lows, highs = np.minimum.reduceat(indices, starts), np.maximum.reduceat(indices, starts)
        pairs = zip(targets[starts].tolist(), sources[starts].tolist())
        for (target, source), low, high in zip(pairs, lows.tolist(), highs.tolist()):
            box = tuple([range(first, last + 1) for first, last in zip(low, high)])
            yield written_chunks[target], read_chunks[source], box


def _numbers(placement: Placement, grid: ChunkGrid, points: Sequence[Array]) -> Array:
    """The row-major number of the chunk that holds each point."""
    numbers, *cells = values_at([0, *placement.outputs], points)
    for edges, values in zip(grid.edges, cells):
        numbers = numbers * (len(edges) - 1) + np.searchsorted(edges, values, "right") - 1
    return numbers
