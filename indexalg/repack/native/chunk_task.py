"""The task that makes one written chunk from the chunks that it reads, with our own engines."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.bitwise import settled
from indexalg.algebra.scope import Scope
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison, exprs_of, tidied
from indexalg.nests.listing import Array, Shape
from indexalg.nests.nest import restated
from indexalg.regions import Region
from indexalg.repack import arguments, program
from indexalg.repack.engines import numpy_engine
from indexalg.repack.native.chunking import extents_of, on_box
from indexalg.repack.placement import Placement


class ReadChunk(NamedTuple):
    """A chunk that is read, which lies at `window` of its array, and the indices that it gives."""

    reading: Placement
    window: Region
    boxes: Sequence[Region]


@dataclass(frozen=True)
class ChunkTask:
    writing: Placement
    dtype: np.dtype[Any]
    pad: Any  # a constant or a function; `None` where the chunk needs none
    window: Region
    parts: Sequence[ReadChunk]

    def __call__(self, before: Any, *blocks: Any) -> Array:
        """`before` is what the chunk holds now, if its padding is kept. Each part has a block."""
        shape = extents_of(self.window)
        target = np.empty(shape, self.dtype) if before is None else np.array(before, order="C")
        if self.pad is not None and not callable(self.pad):
            target[...] = self.pad
        for block, part in zip(blocks, self.parts):
            self._copy(checked_chunk(block, extents_of(part.window), self.dtype), part, target)
        if callable(self.pad):
            self._pad_by_function(target)
        return target

    def _copy(self, source: Array, part: ReadChunk, target: Array) -> None:
        for box in part.boxes:
            reading = _within(part.reading, box, part.window)
            writing = _within(self.writing, box, self.window)
            if target.dtype.hasobject:
                numpy_engine.copy_objects(source, reading, target, writing)
            elif target.nbytes:
                strides = source.strides, target.strides
                copy = program.copying(reading, strides[0], writing, strides[1], target.itemsize)
                copy.run(source, target, "auto", 1)  # Dask has the threads

    def _pad_by_function(self, target: Array) -> None:
        is_padding = np.ones(target.shape, bool)
        for part in self.parts:
            self._copy(np.broadcast_to(False, extents_of(part.window)), part, is_padding)
        if is_padding.any():
            indices = [at + axis.start for at, axis in zip(np.argwhere(is_padding).T, self.window)]
            cast = functools.partial(arguments.checked_values, target=target)
            target[is_padding] = arguments.checked_results(self.pad, tuple(indices), cast)


def checked_chunk(chunk: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The engines trust the shape, and a Dask array only claims one."""
    source = arguments.checked_input(chunk, shape)
    if not isinstance(source, np.ndarray) or source.dtype != dtype:
        raise IndexAlgError(
            f"a chunk has dtype {source.dtype}, but its Dask array declares {dtype}"
        )
    return source


def _within(placement: Placement, box: Region, window: Region) -> Placement:
    """The placement of a box in one chunk. An index whose cell lies elsewhere is not stored."""
    shifted = [output - axis.start for output, axis in zip(placement.outputs, window)]
    outputs, scope = on_box(shifted, box), Scope.of_shape(extents_of(box))
    where = list(restated(placement.where, on_box(exprs_of(placement.where), box)))
    for output, axis, extent in zip(outputs, window, placement.array_shape):
        if len(axis) < extent:
            where += [
                (settled(scope, Comparison(gap)),) for gap in (output, len(axis) - 1 - output)
            ]
    return Placement(outputs, extents_of(box), extents_of(window), tuple(tidied(where)))
