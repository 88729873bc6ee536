"""A call on a Dask or a zarr array, as a layer of Dask's graph with one task for each chunk.

Our own engines move, fold and unfold each chunk.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.simplify.bitwise import settled
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.arrays.chunk_io import Handle, as_dask, write_lazy, write_unit
from indexalg.arrays.overlap import scratch
from indexalg.arrays.views import TORCH, as_array, library_of
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.bounds import Intervals
from indexalg.expr.conditions import Comparison, conjunction, is_true, tidied
from indexalg.limits import MAX_BOXES_PER_CHUNK, MAX_LISTED_FOR_CHUNKS
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape, blocks_of, grown_block, points_of, values_at
from indexalg.nests.nest import Nest, all_loops, row_major
from indexalg.regions import Region, image, preimage
from indexalg.regions.mapping import restricted
from indexalg.regions.slices import intersection
from indexalg.repack.backends.host import HOST, HOST_WORDS
from indexalg.repack.codings import PLAIN, Coding, item_coding, span_of, values_of
from indexalg.repack.driver import ZERO, Backend, Call, Functional, Padding, check_shape
from indexalg.repack.engines import copy_items
from indexalg.repack.placement import Placement, cell_copy

MOST_GROWTH = 4  # of a chunk that is rounded up to those of `out`
BLOCKS_PER_CHUNK = 16  # with more, a task gets fewer chunks that it turns out not to need


class Chunked(Functional):
    """It gives a lazy array, or else writes `out` now, a chunk at a time."""

    def source(self, array: Any, out: Any) -> Any:
        return as_dask(as_array(array) if isinstance(array, np.ndarray) else array)

    def run(self, call: Call) -> Any:
        if library_of(out := call.out) is not TORCH:
            return super().run(call)
        # Dask takes no tensor, so it writes the same bytes through numpy.
        words, codings = call.writing.words, call.codings
        dtype = words.word if words else codings[1].item if codings else call.source.dtype
        items = TORCH.as_numpy(out).view(dtype)
        super().run(call._replace(out=items, like=items))
        TORCH.note_write(out)
        return out

    def contents(self, out: Any) -> Any:
        return as_dask(out)

    def store(self, call: Call, result: Any) -> None:
        if rounded := _rounded_up(result.chunksize, write_unit(call.out)):
            result = result.rechunk(rounded)
        may_not_fit = bool(call.codings) and not call.codings[1].holds(call.codings[0].values)
        write_lazy(result, call.source, call.out, may_not_fit or callable(call.pad.value))

    def moved(self, call: Call, before: Any) -> Any:
        import dask.array as da
        from dask.highlevelgraph import HighLevelGraph
        from dask.task_spec import Task, TaskRef

        source, pad, reading, writing = call.source, call.pad, call.reading, call.writing
        if pad.is_constant:
            pad = Padding(pad.constant_like(np.empty(0, source.dtype)))
        if not writing.is_padded:
            pad = Padding(None)
        read = ChunkGrid.of(source.chunks)
        chunk = matching_chunk(reading, read, writing)
        chunk = _rounded_up(chunk, _cells_in_unit(call)) or chunk
        chunks = da.core.normalize_chunks(chunk, writing.array_shape)
        written, name = ChunkGrid.of(chunks), f"repack-{uuid.uuid4().hex}"
        earlier = [] if before is None else [before.rechunk(chunks)]
        tasks = {}
        for target, inputs in _inputs(call, read, written).items():
            parts, blocks = [part for part, _ in inputs], [block for _, block in inputs]
            task = ChunkTask(writing, source.dtype, pad, written.window(target), parts, call.engine)
            held = TaskRef((earlier[0].name, *target)) if earlier else None
            tasks[(name, *target)] = Task((name, *target), task, held, *blocks)
        graph = HighLevelGraph.from_collections(name, tasks, [source, *earlier])
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), source.dtype))

    def unfolded(self, words: Any, placement: Placement, coding: Coding, like: Any) -> Any:
        assert placement.words is not None
        held, period = placement.words.period
        words = _in_whole_periods(words, period)
        counts = [count // period * held for count in words.chunks[-1][:-1]]
        counts.append(placement.array_shape[-1] - sum(counts))
        codings = coding, item_coding(like, coding.bits)
        return _regrouped(words, placement.words, codings, counts, like.dtype)

    def narrowed(self, elements: Any, coding: Coding, target: Coding) -> Any:
        function = functools.partial(_narrowed_chunk, elements.dtype, coding, target)
        return elements.map_blocks(function, meta=np.empty((0,) * elements.ndim, PLAIN.item))

    def folded(self, values: Any, placement: Placement, coding: Coding) -> Any:
        words = placement.words
        assert words is not None
        values = _in_whole_periods(values, words.period[0])
        counts = list(map(words.count, values.chunks[-1]))
        return _regrouped(values, words, (PLAIN, coding), counts, words.word)


class ThroughHost(Backend):
    """A zarr `out` for what Dask does not read: the host makes the whole result first."""

    def run(self, call: Call) -> Any:
        out, is_in_memory = call.out, library_of(call.source).is_private(call.source)
        result = (np.zeros if is_in_memory else scratch)(out.shape, out.dtype)
        if call.pad.value is None:
            result[...] = out[...]
        (HOST_WORDS if call.codings else HOST).run(call._replace(out=result, like=result))
        Handle(out)[...] = result
        return out


CHUNKED, THROUGH_HOST = Chunked(), ThroughHost()


def _cells_in_unit(call: Call) -> Shape:
    """The least block of cells that makes whole words, and whole units of `out`."""
    unit = write_unit(call.out) or (1,) * len(call.writing.array_shape)
    if call.writing.words is None:
        return unit
    held, period = call.writing.words.period
    return *unit[:-1], math.lcm(unit[-1], period) // period * held


def _rounded_up(chunk: Shape, unit: Shape) -> Shape | None:
    """`chunk` in whole units, unless that would be far larger."""
    rounded = tuple([max(1, -(-size // step)) * step for size, step in zip(chunk, unit)])
    return rounded if math.prod(rounded) <= MOST_GROWTH * math.prod(chunk) else None


class ReadChunk(NamedTuple):
    """A chunk that is read, which lies at `window` of its array, and the indices that it gives."""

    reading: Placement
    window: Region
    boxes: Sequence[Region]


def _inputs(
    call: Call, read: ChunkGrid, written: ChunkGrid
) -> dict[Shape, list[tuple[ReadChunk, Any]]]:
    """The parts of each written chunk, in the order of copying, each with its block."""
    from dask.task_spec import TaskRef

    source, reading, writing = call.source, call.reading, call.writing
    inputs: dict[Shape, list[tuple[ReadChunk, Any]]] = {target: [] for target in written.chunks()}
    if call.has_blanks:  # so the zeros go first
        zero = ZERO.constant_like(np.empty(0, source.dtype))
        everywhere = Placement((), reading.shape, ())
        for target, sources in routes(everywhere, ChunkGrid(()), writing, written).items():
            inputs[target] += [
                (ReadChunk(everywhere, (), boxes), zero) for boxes in sources.values()
            ]
    for target, sources in routes(reading, read, writing, written).items():
        for chunk, boxes in sources.items():
            part = ReadChunk(reading, read.window(chunk), boxes)
            inputs[target].append((part, TaskRef((source.name, *chunk))))
    return inputs


@dataclass(frozen=True)
class ChunkTask:
    """Makes one written chunk from the chunks that it reads."""

    writing: Placement
    dtype: np.dtype[Any]
    pad: Padding
    window: Region
    parts: Sequence[ReadChunk]
    engine: str

    def __call__(self, before: Any, *blocks: Any) -> Array:
        """`before` is what the chunk holds now, if its padding is kept. Each part has a block."""
        shape = extents_of(self.window)
        target = np.empty(shape, self.dtype) if before is None else np.array(before, order="C")
        if self.pad.is_constant:
            target[...] = self.pad.value
        for block, part in zip(blocks, self.parts):
            self._copy(_checked_chunk(block, extents_of(part.window), self.dtype), part, target)
        if callable(self.pad.value):
            self._pad_by_function(target)
        return target

    def _copy(self, source: Array, part: ReadChunk, target: Array) -> None:
        for box in part.boxes:
            reading = _within(part.reading, box, part.window)
            writing = _within(self.writing, box, self.window)
            copy_items(source, reading, target, writing, self.engine, 1)  # Dask's thread

    def _pad_by_function(self, target: Array) -> None:
        is_padding = np.ones(target.shape, bool)
        for part in self.parts:
            self._copy(np.broadcast_to(False, extents_of(part.window)), part, is_padding)
        if is_padding.any():
            indices = [at + axis.start for at, axis in zip(np.argwhere(is_padding).T, self.window)]
            cast = functools.partial(self.pad.held, like=target)
            target[is_padding] = self.pad.at(tuple(indices), cast)


def _checked_chunk(chunk: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The engines trust the shape, and a Dask array only claims one."""
    source = as_array(chunk)
    check_shape("a chunk", source, shape)
    if not isinstance(source, np.ndarray) or source.dtype != dtype:
        raise IndexAlgError(
            f"a chunk has dtype {source.dtype}, but its Dask array declares {dtype}"
        )
    return source


def _within(placement: Placement, box: Region, window: Region) -> Placement:
    """The placement of a box in one chunk. An index whose cell lies elsewhere is not stored."""
    nest = on_box(placement, box)
    outputs = tuple([output - axis.start for output, axis in zip(nest.values, window)])
    where, scope = list(nest.where), nest.scope()
    for output, axis, extent in zip(outputs, window, placement.array_shape):
        if len(axis) < extent:
            where += [settled(scope, Comparison(gap)) for gap in (output, len(axis) - 1 - output)]
    return Placement(outputs, nest.extents, extents_of(window), tuple(tidied(where)))


def _in_whole_periods(array: Any, period: int) -> Any:
    """Rechunked, if need be, so that no element or word lies in two chunks."""
    sizes = array.chunks[-1]
    if all(sizes) and not any(size % period for size in sizes[:-1]):
        return array
    return array.rechunk({-1: max(1, -(-max(sizes) // period)) * period})


def _regrouped(
    array: Any, words: Words, codings: tuple[Coding, Coding], counts: Sequence[int], dtype: Any
) -> Any:
    """Folded or unfolded. `counts` are the new lengths of the chunks along the last axis."""
    function = functools.partial(_regrouped_chunk, words, codings, array.dtype)
    chunks, meta = (*array.chunks[:-1], tuple(counts)), np.empty((0,) * array.ndim, dtype)
    return array.map_blocks(function, chunks=chunks, dtype=meta.dtype, meta=meta)


def _regrouped_chunk(
    words: Words, codings: tuple[Coding, Coding], dtype: Any, chunk: Any, block_info: Any = None
) -> Any:
    shape = tuple([stop - start for start, stop in block_info[0]["array-location"]])
    source, like = _checked_chunk(chunk, shape, dtype), np.empty(0, block_info[None]["dtype"])
    cells = Placement.logical(block_info[None]["chunk-shape"] if codings[0].is_packed else shape)
    reading, writing = [cells._replace(words=words if each.is_packed else None) for each in codings]
    return HOST_WORDS.run(Call(source, reading, writing, ZERO, None, like, "auto", codings))


def _narrowed_chunk(dtype: Any, coding: Coding, target: Coding, chunk: Any) -> Array:
    values = values_of(_checked_chunk(chunk, np.shape(chunk), dtype), coding)
    span = span_of(values)
    if strays := [end for end in (span[0], span[-1]) if end not in target.values]:
        raise IndexAlgError(f"the array holds {strays[0]}, and {target.what_fits}")
    return values.astype(PLAIN.item, copy=False)


# Which chunks of one array each chunk of the other is made from
#
# The preimage of a written chunk is a few boxes of logical indices, and the image of each box names
# the chunks that are read. Where that has no short answer, each pair of chunks gets one box: the
# hull of the indices between them. Those are listed if few, and else bounded block by block.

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

    def may_hold(comparison: Comparison) -> bool:
        least, most = interval(comparison.expr)
        return any(map(comparison.test, (least, most, min(max(least, 0), most))))

    if not is_true(conjunction(placement.where), may_hold):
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
