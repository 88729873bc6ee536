"""A call on a Dask or a zarr array, as a layer of Dask's graph with one task for each chunk."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.arrays.chunked_libraries import DaskLibrary
from indexalg.arrays.views import DASK, ZARR, library_of, shape_of
from indexalg.errors import IndexAlgError
from indexalg.nests.listing import Shape
from indexalg.repack import arguments
from indexalg.repack.native.chunk_task import ChunkTask, ReadChunk
from indexalg.repack.native.chunking import ChunkGrid, matching_chunk, routes
from indexalg.repack.placement import Placement

MOST_GROWTH = 4  # of a chunk that is rounded up to those of `out`; beyond it, Dask rechunks


def is_needed(array: Any, out: Any, engine: str) -> bool:
    library = library_of(array)
    if not isinstance(library, DaskLibrary):
        return False
    library.shape(array)  # refuses chunks of unknown size, whoever does the work
    if library_of(out) is ZARR:
        return engine == "native" or library is DASK or (engine == "auto" and _has_dask())
    return out is None and engine == "native"


def _has_dask() -> bool:
    try:
        import dask.array  # noqa: F401
    except ImportError:
        return False
    return True


def run(array: Any, pad_value: Any, out: Any, reading: Placement, writing: Placement) -> Any:
    """A lazy array, or else `out`, which is a zarr array and is written now."""
    source = checked_source(array, reading.array_shape, out, writing.array_shape)
    if out is None:
        return moved(source, 0 if pad_value is None else pad_value, reading, writing)
    if out.dtype != source.dtype:
        raise IndexAlgError(f"out has dtype {out.dtype}, but the array has {source.dtype}")
    return stored(moved(source, pad_value, reading, writing, ZARR.write_unit(out), out), out)


def checked_source(array: Any, shape: Shape, out: Any, out_shape: Shape) -> Any:
    """`array` as a Dask array that can be read while `out` is written."""
    library = library_of(array)
    assert isinstance(library, DaskLibrary)
    source = arguments.checked_input(library.as_dask(array), shape, as_it_is=True)
    if out is not None:
        _check_out(out, out_shape)
        if library.reads(array, out):
            raise IndexAlgError("out is the zarr array that is being read; write to another")
    return source


def stored(result: Any, out: Any) -> Any:
    if unit := ZARR.write_unit(out):  # no two tasks may write to one chunk of it
        result = result.rechunk(_rounded_up(result.chunksize, unit) or unit)
    options = {} if ZARR.is_shared(out) else {"scheduler": "threads"}
    result.store(out, lock=False, **options)
    return out


def _rounded_up(chunk: Shape, unit: Shape) -> Shape | None:
    """`chunk` in whole units, unless that would be far larger."""
    rounded = tuple([max(1, -(-size // step)) * step for size, step in zip(chunk, unit)])
    return rounded if math.prod(rounded) <= MOST_GROWTH * math.prod(chunk) else None


def moved(
    source: Any, pad: Any, reading: Placement, writing: Placement, unit: Shape = (), out: Any = None
) -> Any:
    """A lazy array, in chunks of whole `unit`s where that is cheap. `out` has padding to keep."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    if pad is not None and not callable(pad):
        pad = arguments.checked_constant(pad, np.empty(0, source.dtype))
    read = ChunkGrid.of(source.chunks)
    chunk = matching_chunk(reading, read, writing)
    if unit:
        chunk = _rounded_up(chunk, unit) or chunk
    chunks = da.core.normalize_chunks(chunk, writing.array_shape)
    written, name = ChunkGrid.of(chunks), f"repack-{uuid.uuid4().hex}"
    if not writing.is_padded:
        pad = None
    kept = [da.from_array(out, chunks, name=False)] if writing.is_padded and pad is None else []
    tasks = {}
    for target, inputs in _inputs(source, reading, read, writing, written).items():
        parts, blocks = [part for part, _ in inputs], [block for _, block in inputs]
        task = ChunkTask(writing, source.dtype, pad, written.window(target), parts)
        before = TaskRef((kept[0].name, *target)) if kept else None
        tasks[(name, *target)] = Task((name, *target), task, before, *blocks)
    graph = HighLevelGraph.from_collections(name, tasks, [source, *kept])
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), source.dtype))


def _inputs(
    source: Any, reading: Placement, read: ChunkGrid, writing: Placement, written: ChunkGrid
) -> dict[Shape, list[tuple[ReadChunk, Any]]]:
    """The parts of each written chunk, in the order of copying, each with its block."""
    from dask.task_spec import TaskRef

    inputs: dict[Shape, list[tuple[ReadChunk, Any]]] = {target: [] for target in written.chunks()}
    if not set(reading.where) <= set(writing.where):  # what has no source is 0, so zeros go first
        zero = arguments.checked_constant(0, np.empty(0, source.dtype))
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


def _check_out(out: Any, shape: Shape) -> None:
    if shape_of(out) != shape:
        raise IndexAlgError(f"out has shape {shape_of(out)}, but must have {shape}")
    ZARR.check_out(out)
    if not ZARR.is_writable(out):
        raise IndexAlgError("out is read-only; open it with mode='r+'")


def through_memory(out: Any, shape: Shape, pad_value: Any, write: Callable[[Any], Any]) -> Any:
    """Fill the zarr array `out` by a call that can only `write` to a numpy array."""
    _check_out(out, shape)
    out[...] = write(np.array(out[...]) if pad_value is None else np.zeros(shape, out.dtype))
    return out
