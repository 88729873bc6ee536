"""One call from start to end: check, allocate, copy and pad."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.overlap import as_numpy, may_overlap
from indexalg.arrays.torch_library import unread
from indexalg.arrays.views import TORCH, ZARR, library_of
from indexalg.errors import IndexAlgError
from indexalg.lazy import lazy
from indexalg.nests.listing import Array, Shape, points_of, values_at
from indexalg.repack import arguments, program
from indexalg.repack.engines import numpy_engine, torch_engine
from indexalg.repack.engines.memory import field_views
from indexalg.repack.engines.threads import thread_limit
from indexalg.repack.native import chunked, traced
from indexalg.repack.native.recipe import steps_between
from indexalg.repack.placement import Placement, cell_copy, padding_indices

SMALL_CELLS = 1 << 12  # up to here one lookup table beats even a plan that is already made


class Sketch(NamedTuple):
    """Given in place of an array, it gets the steps that would move one, if there are any."""

    shape: Shape


class Transfer:
    """Moves arrays from one placement of a logical shape to another.

    A *blank* is an element that only the second has a cell for. It is written as 0.
    """

    def __init__(self, reading: Placement, writing: Placement) -> None:
        self.reading, self.writing = reading, writing
        self.has_blanks = not set(reading.where) <= set(writing.where)
        shapes = (reading.shape, reading.array_shape, writing.array_shape)
        is_small = all(shape and 0 < math.prod(shape) <= SMALL_CELLS for shape in shapes)
        self.small_shape = reading.array_shape if is_small and not self.has_blanks else None

    @lazy
    def is_padded(self) -> bool:
        return self.writing.is_padded

    def run(self, array: Any, pad_value: Any, out: Any, engine: str) -> Any:
        is_small = type(array) is np.ndarray and array.shape == self.small_shape
        if (
            is_small
            and type(engine) is str
            and engine in ("auto", "numpy")
            and not callable(pad_value)
        ):
            if out is None:
                return self._look_up(array, pad_value)
            if pad_value is not None and arguments.is_plain_out(
                out, self.writing.array_shape, array
            ):
                out[...] = self._look_up(array, pad_value)
                return out
        return unread(self._run_by_plan)(array, pad_value, out, engine)

    def _run_by_plan(self, array: Any, pad_value: Any, out: Any, engine: str) -> Any:
        arguments.check_engine(engine)
        if isinstance(array, Sketch):
            return steps_between(self.reading, self.writing)
        if chunked.is_needed(array, out, engine):
            return chunked.run(array, pad_value, out, self.reading, self.writing)
        if library_of(out) is ZARR:
            write = functools.partial(self._run_by_plan, array, pad_value, engine=engine)
            return chunked.through_memory(out, self.writing.array_shape, pad_value, write)
        as_it_is = traced.stays_in_jax(array, pad_value, out, engine)
        source = arguments.checked_input(array, self.reading.array_shape, as_it_is)
        if out is None:
            target = None
            pad_value = 0 if pad_value is None else pad_value  # never hand out stale memory
        else:
            target = arguments.checked_out(out, self.writing.array_shape, source)
        if library := traced.tracer_of(source, pad_value, target):
            route = traced.Route(self.reading, self.writing, self.has_blanks, self._move_numbers)
            with traced.refusals(library, source):
                result = traced.run(library, source, pad_value, target, route)
            return result if out is None else out
        if out is None:
            return self._to_new(source, pad_value, engine)
        self._to_out(library_of(source).detached(source), target, pad_value, engine)
        return out

    def _move_numbers(self, numbers: Array) -> Any:
        return self.run(numbers, -1, None, "numpy")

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
        whole = cell_copy(self.reading, self.writing)
        picks = np.full(math.prod(self.writing.array_shape), -1, np.intp)
        for points in points_of(whole):
            read, written = values_at([whole.source, whole.target], points)
            picks[written] = read
        return picks.reshape(self.writing.array_shape), np.flatnonzero(picks < 0)

    def _to_new(self, source: Any, pad_value: Any, engine: str) -> Any:
        target = allocate(self.writing.array_shape, source)
        pad = self._constant(pad_value, target)
        if self.writing.where and _is_zero_bytes(pad):  # the system's new pages are zero already
            target, pad = np.zeros(target.shape, target.dtype), None
        self._copy(source, target, pad, engine)
        if callable(pad_value):
            cast = functools.partial(_keeping_gradients, target=target)
            for indices in padding_indices(self.writing):
                _put(target, indices, arguments.checked_results(pad_value, indices, cast))
        return target

    def _to_out(self, source: Any, target: Any, pad_value: Any, engine: str) -> None:
        cast = functools.partial(arguments.checked_values, target=target)
        if callable(pad_value):
            # The values are not kept, so that memory stays bounded: a dry run finds a bad one.
            for indices in padding_indices(self.writing):
                arguments.checked_results(pad_value, indices, cast)
        pad = self._constant(pad_value, target)
        source = apart(source, target)
        if isinstance(target, np.ndarray) and target.dtype.names:
            pads = itertools.repeat(None) if pad is None else field_views(pad)
            for parts in zip(field_views(source), field_views(target), pads):
                self._copy(*parts, engine)
        else:
            self._copy(source, target, pad, engine)
        if callable(pad_value):
            for indices in padding_indices(self.writing):
                _put(target, indices, arguments.checked_results(pad_value, indices, cast))

    def _constant(self, pad_value: Any, target: Any) -> Any:
        """What to fill the padding with, or None. A bad value is refused even without padding."""
        if pad_value is None or callable(pad_value):
            return None
        if not self.is_padded and type(pad_value) is int and pad_value == 0:
            return None  # every dtype holds the default
        pad = arguments.checked_constant(pad_value, target)
        return pad if self.is_padded else None

    def _copy(self, source: Any, target: Any, pad: Any, engine: str) -> None:
        library = library_of(source)
        by_torch = library.device(source) != "cpu" or library.needs_gradient(source)
        if engine == "native" and library is library_of(target) is TORCH:
            by_torch = True
        if self.has_blanks:  # all the elements are zeroed, and then those that exist are copied
            zero = arguments.checked_constant(0, target)
            everywhere = Placement((), self.reading.shape, ())
            if by_torch:
                torch_engine.copy(zero.to(target.device), everywhere, target, self.writing, pad)
            else:
                self._copy_on_host(as_numpy(zero), everywhere, as_numpy(target), pad, "numpy")
            pad = None
        if by_torch:
            torch_engine.copy(source, self.reading, target, self.writing, pad)
            return
        library_of(target).note_write(target)
        self._copy_on_host(as_numpy(source), self.reading, as_numpy(target), pad, engine)

    def _copy_on_host(
        self, source: Array, reading: Placement, target: Array, pad: Any, engine: str
    ) -> None:
        if not target.nbytes:
            return
        threads, width, fill = thread_limit(target.nbytes), target.itemsize, None
        if pad is not None:
            pad = as_numpy(pad)
            if not target.dtype.hasobject:
                fill = program.filling(self.writing, target.strides, width)
            if fill is None:
                target[...] = pad
        if target.dtype.hasobject:
            numpy_engine.copy_objects(source, reading, target, self.writing)
            return
        copy = program.copying(reading, source.strides, self.writing, target.strides, width)
        copy.run(source, target, engine, threads)
        if fill is not None:
            fill.run(pad, target, "numpy", threads)


@functools.lru_cache(maxsize=64)
def transfer(reading: Placement, writing: Placement) -> Transfer:
    return Transfer(reading, writing)


def allocate(shape: Shape, like: Any) -> Any:
    try:
        return library_of(like).empty(shape, like)
    except (RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, RuntimeError) and "overflow" not in str(error).lower():
            raise  # torch is out of memory
        raise IndexAlgError(f"no array can have the shape {shape}: {error}") from None


def _is_zero_bytes(pad: Any) -> bool:
    return isinstance(pad, np.ndarray) and not pad.dtype.hasobject and not any(pad.tobytes())


def apart(source: Any, target: Any) -> Any:
    """`source`, copied if writing `target` could change it."""
    return library_of(source).copy(source) if may_overlap(source, target) else source


def _keeping_gradients(values: Any, target: Any) -> Any:
    if library_of(values) is library_of(target) is TORCH:
        return arguments.checked_own_values(TORCH, values, target)
    return arguments.checked_values(values, target)


def _put(target: Any, indices: tuple[Array, ...], values: Any) -> None:
    if library_of(target) is TORCH:
        torch_engine.put(target, indices, values)
        return
    for part, part_values in zip(field_views(target), field_views(values)):
        part[indices] = part_values
