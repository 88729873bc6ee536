"""One call from start to end: check, allocate, copy and pad."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np

from indexalg.arrays.overlap import may_overlap
from indexalg.arrays.views import is_tensor, on_host
from indexalg.errors import IndexAlgError
from indexalg.lazy import lazy
from indexalg.repack import arguments, program
from indexalg.repack.blocks import Array, Shape
from indexalg.repack.engines import numpy_engine, torch_engine
from indexalg.repack.engines.threads import thread_limit
from indexalg.repack.pieces import offsets_in
from indexalg.repack.placement import Placement, padding_indices

SMALL_CELLS = 1 << 12  # up to here one lookup table beats even a plan that is already made


class Transfer:
    """Moves arrays from one placement of a logical shape to another."""

    def __init__(self, reading: Placement, writing: Placement) -> None:
        self.reading, self.writing, self.is_padded = reading, writing, writing.is_padded
        shapes = (reading.shape, reading.array_shape, writing.array_shape)
        is_small = all(shape and 0 < math.prod(shape) <= SMALL_CELLS for shape in shapes)
        self.small_shape = reading.array_shape if is_small else None

    def run(self, array: Any, pad_value: Any, out: Any, engine: str) -> Any:
        is_small = type(array) is np.ndarray and array.shape == self.small_shape
        if is_small and engine in ("auto", "numpy") and not callable(pad_value):
            if out is None:
                return self._look_up(array, pad_value)
            if pad_value is not None and arguments.is_plain_out(
                out, self.writing.array_shape, array
            ):
                out[...] = self._look_up(array, pad_value)
                return out
        arguments.check_engine(engine)
        source = arguments.checked_input(array, self.reading.array_shape)
        if out is None:
            pad_value = 0 if pad_value is None else pad_value  # never hand out stale memory
            target = allocate(self.writing.array_shape, source)
        else:
            target = arguments.checked_out(out, self.writing.array_shape, source)
            source = source.detach() if is_tensor(source) else source
        if callable(pad_value):
            self._pad_by_function(source, target, pad_value, engine, is_new=out is None)
        else:
            pad = None if pad_value is None else arguments.checked_constant(pad_value, target)
            self._copy(source if out is None else _apart(source, target), target, pad, engine)
        return target if out is None else out

    def _look_up(self, array: Array, pad_value: Any) -> Array:
        picks, padding = self._tables
        result: Array = array.take(picks, mode="clip")
        if self.is_padded or type(pad_value) is not int or pad_value:
            pad = arguments.checked_constant(0 if pad_value is None else pad_value, array)
            if self.is_padded:
                result.reshape(-1)[padding] = pad
        return result

    @lazy
    def _tables(self) -> tuple[Array, Array]:
        """The cell that each cell is read from, and the cells that are padding."""
        shape = self.reading.shape
        whole = ([0] * len(shape), shape)
        picks = np.full(math.prod(self.writing.array_shape), -1, np.intp)
        picks[offsets_in(self.writing.cell, *whole)] = offsets_in(self.reading.cell, *whole)
        return picks.reshape(self.writing.array_shape), np.flatnonzero(picks < 0)

    def _pad_by_function(
        self, source: Any, target: Any, function: Any, engine: str, is_new: bool
    ) -> None:
        if not is_new:
            # The values are not kept, so that memory stays bounded: a dry run finds a bad one.
            for indices in padding_indices(self.writing):
                arguments.checked_results(function, indices, target)
            source = _apart(source, target)
        self._copy(source, target, None, engine)
        for indices in padding_indices(self.writing):
            _put(target, indices, arguments.checked_results(function, indices, target))

    def _copy(self, source: Any, target: Any, pad: Any, engine: str) -> None:
        pad = pad if self.is_padded else None
        if _goes_through_torch(source, target):
            if pad is not None:
                target.copy_(pad)
            torch_engine.copy(source, self.reading, target, self.writing)
            return
        self._copy_on_host(on_host(source), on_host(target), pad, engine)
        if is_tensor(target):  # autograd cannot see a write through numpy
            sys.modules["torch"].autograd.graph.increment_version(target)

    def _copy_on_host(self, source: Array, target: Array, pad: Any, engine: str) -> None:
        if not target.nbytes:
            return
        threads, width, fill = thread_limit(target.nbytes), target.itemsize, None
        if pad is not None:
            pad = on_host(pad)
            if not target.dtype.hasobject:
                fill = program.filling(self.writing, target.strides, width)
            if fill is None:
                target[...] = pad
        if target.dtype.hasobject:
            numpy_engine.copy_objects(source, self.reading, target, self.writing)
            return
        copy = program.copying(self.reading, source.strides, self.writing, target.strides, width)
        copy.run(source, target, engine, threads)
        if fill is not None:
            fill.run(pad, target, "numpy", threads)


@functools.lru_cache(maxsize=64)
def transfer(reading: Placement, writing: Placement) -> Transfer:
    return Transfer(reading, writing)


def allocate(shape: Shape, like: Any) -> Any:
    try:
        return like.new_empty(shape) if is_tensor(like) else np.empty(shape, like.dtype)
    except (TypeError, ValueError) as error:
        raise IndexAlgError(f"no array can have the shape {shape}: {error}") from None


def _apart(source: Any, target: Any) -> Any:
    """`source`, copied if writing `target` could change it."""
    if not may_overlap(source, target):
        return source
    return source.clone() if is_tensor(source) else source.copy()


def _goes_through_torch(source: Any, target: Any) -> bool:
    if not (is_tensor(source) and is_tensor(target)):
        return False
    return source.device.type != "cpu" or torch_engine.needs_gradient(source)


def _put(target: Any, indices: tuple[Array, ...], values: Any) -> None:
    if is_tensor(target):
        torch_engine.put(target, indices, values)
    else:
        target[indices] = values
