"""One call from start to end: check, allocate, move and pad.

`run` checks the arguments, and hands a `Call` to a back end, which only says how to move. There are
two kinds. One that writes `InPlace` copies into a target that is allocated and padded here. A
`Functional` one makes new arrays of whole items, so words are unfolded for it, and folded again.
"""

from __future__ import annotations

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.dtypes import element_type, in_dtype_of
from indexalg.arrays.library import CODED, TracingLibrary, dtype_name
from indexalg.arrays.overlap import apart, as_numpy, overlaps_itself, scratch
from indexalg.arrays.views import (
    DASK,
    TORCH,
    ZARR,
    as_array,
    library_of,
    read_only_note,
    shared_array,
)
from indexalg.errors import IndexAlgError, quoted
from indexalg.maps.analysis import Analysis
from indexalg.maps.program import Values
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape
from indexalg.repack.codings import PLAIN, Coding, codings_of
from indexalg.repack.padding import padding_indices
from indexalg.repack.placement import Placement, has_blanks
from indexalg.repack.threads import on_own_thread

PLAIN_ITEMS = np.empty(0, PLAIN.item)


@dataclass(slots=True)
class Padding:
    """What the cells get that no element is moved to, and the parameter that said so.

    `value` is a constant, a function of arrays of indices, or `None` to leave those cells alone.
    """

    value: Any
    name: str = "pad_value"

    @property
    def is_constant(self) -> bool:
        return self.value is not None and not callable(self.value)

    def through(self, change: Callable[[Any], Any]) -> Padding:
        """With `change` applied to the constant, or to each result of the function."""
        value = self.value
        if callable(value):
            return Padding(lambda *indices: change(value(*indices)), self.name)
        return self if value is None else Padding(change(value), self.name)

    def one_value(self, held: Any) -> Any:
        """The constant, once it is an array, which must have rank 0."""
        if held.ndim:
            raise IndexAlgError(
                f"{self.name} must be one value or a function, but has shape {tuple(held.shape)}"
            )
        return held

    def constant_like(self, like: Any) -> Any:
        return self.one_value(self.held(self.value, like))

    def at(self, indices: tuple[Array, ...], cast: Callable[[Any], Any]) -> Any:
        """What the function gives for these cells."""
        try:
            results = self.value(*[axis.copy() for axis in indices])
        except (TypeError, ValueError) as error:
            raise IndexAlgError(
                f"{self.name} failed on {len(indices)} arrays of transformed indices: {error}"
            ) from error
        held, cells = cast(results), np.broadcast_shapes(*[axis.shape for axis in indices])
        if tuple(held.shape) not in ((), cells):
            raise IndexAlgError(
                f"{self.name} gave shape {tuple(held.shape)} for indices of {cells}"
            )
        return held

    def held(self, values: Any, like: Any) -> Any:
        """A copy of pad values on the host, in the library and the dtype of `like`."""
        if type(values) in (int, float) and type(like) is np.ndarray:
            zero = repr(values) if values == 0 else None  # as keys, 0.0 and -0.0 are equal
            return _held_number(self.name, values, zero, like.dtype)
        return _held(self.name, values, like)

    def plain(self, values: Any, elements: Any, target: Coding) -> Array:
        """As `PLAIN` values that fit `target`. Beside narrow floats they are such floats."""
        if dtype_name(elements).startswith("float"):
            return np.asarray(self.held(values, elements).view(np.int8) & target.mask, np.int8)
        held = self.held(values, np.empty(0, np.int64))
        if (strays := held[target.lacks(held)]).size:
            raise IndexAlgError(f"{self.name} is {strays[0]}, and {target.what_fits}")
        return np.asarray(held, np.int8)

    def held_by(self, library: TracingLibrary, values: Any, like: Any) -> Any:
        """Pad values of the library of `like`, cast by it, so that gradients and tracers follow."""
        library.check_storage(self.name, values)
        if library.device(values) == "meta" != library.device(like):
            raise IndexAlgError(
                f"{self.name} is on meta, but the array is on {library.device(like)}"
            )
        if values.dtype != like.dtype:
            if not library.has_values(values):
                if (number := library.cast_number(self.name, values, like)) is not None:
                    return number
                raise self.uncheckable(values, like)
            on_own_thread(lambda: self.held(values, like))  # where no tracer sees it
        return library.cast(values, like)

    def uncheckable(self, values: Any, like: Any) -> IndexAlgError:
        return IndexAlgError(
            f"{self.name} has dtype {dtype_name(values)}, and values that cannot be checked here; "
            f"cast it to {dtype_name(like)} first"
        )


ZERO = Padding(0)


@functools.lru_cache(maxsize=64, typed=True)
def _held_number(name: str, number: float, _zero: str | None, dtype: np.dtype[Any]) -> Any:
    """Checking a number takes longer than packing a small array."""
    return _held(name, number, np.empty(0, dtype))


def _held(name: str, values: Any, like: Any) -> Any:
    library = library_of(values)
    library.check_storage(name, values)
    try:
        return in_dtype_of(like, values)
    except IndexAlgError as error:
        if library.is_traced(values) and library is not library_of(like):
            message = f"{name} is traced, so the array must be of {library.name} too"
            raise IndexAlgError(message) from None
        raise IndexAlgError(f"{name}: {error}") from None


class Inputs(NamedTuple):
    """What one call gives a placement for run time."""

    values: Values
    unchecked: Analysis | None = None  # whose tables have yet to show their promises
    is_kept: Any = None  # the flag of a graph that says whether they do


NO_INPUTS = Inputs({})


class Call(NamedTuple):
    """Arguments whose shapes and dtypes have been checked, but not their values."""

    source: Any
    reading: Placement
    writing: Placement
    pad: Padding
    out: Any  # or `None`
    like: Any  # an array with the library, the device and the dtype of the result
    engine: str
    codings: tuple[Coding, ...] = ()  # of the source and the result, if one has words
    inputs: Inputs = NO_INPUTS

    @property
    def has_blanks(self) -> bool:
        return has_blanks(self.reading.where, self.writing.where)


class Backend(ABC):
    def source(self, array: Any, out: Any) -> Any:
        """The array in the form that it reads."""
        if type(array) is np.ndarray:
            return array
        library = library_of(array)
        if out is not None and library.is_traced(array):  # without `out`, a graph serves it
            way_out = "out must be a tensor" if library.has_strides else "pass no out"
            raise IndexAlgError(f"{library.name} is tracing or transforming the array; {way_out}")
        return as_array(array)

    @abstractmethod
    def run(self, call: Call) -> Any:
        """The result, which is also in `call.out` if there is one."""


def run(
    backend: Backend,
    array: Any,
    reading: Placement,
    writing: Placement,
    pad: Padding,
    out: Any,
    engine: str,
    dtype: Any = None,
    inputs: Inputs = NO_INPUTS,
) -> Any:
    library = library_of(array)
    library.check_storage("the array", array)
    source, target = backend.source(array, out), None
    check_shape("the array", source, reading.storage_shape)
    source = library.resolved(source)
    if out is not None:
        target = _checked_out(out, source)
        check_shape("out", target, writing.storage_shape)
        if library_of(out) is TORCH:
            _without_gradient("the array", source)
            pad = pad.through(functools.partial(_without_gradient, pad.name))
    like = _result_like(source, reading.words, writing.words, target, dtype)
    codings = codings_of(reading.words, writing.words, source, like)
    if pad.value is None and (out is None or not writing.is_padded):
        pad = ZERO  # never hand out stale memory
    result = backend.run(Call(source, reading, writing, pad, target, like, engine, codings, inputs))
    if out is not None:
        return out
    return library.returned(result, array) if engine == "auto" else result


# All that a call can get wrong is refused before the first write.


def check_shape(name: str, array: Any, shape: Shape) -> None:
    if array.shape != shape:
        raise IndexAlgError(f"{name} has shape {tuple(array.shape)}, but must have {shape}")


def is_plain_out(out: Any, shape: Shape, source: Array) -> bool:
    """A quick test that only passes what the full checks would."""
    fits = type(out) is np.ndarray and out.shape == shape and out.dtype == source.dtype
    return fits and out.flags.c_contiguous and out.flags.writeable


def _checked_out(out: Any, source: Any) -> Any:
    """`out` as a numpy array, a tensor or a zarr array that can be written from `source`."""
    if type(out) is type(source) is np.ndarray and out.flags.carray:  # dense and writable
        return out
    if library_of(out) is DASK:
        raise IndexAlgError("out cannot be a Dask array; pass no out to get one")
    try:
        target = out if library_of(out) is ZARR else shared_array(out)
    except IndexAlgError as error:
        raise IndexAlgError(f"out: {error}") from None
    library = library_of(target)
    device, wanted = library.device(target), library_of(source).device(source)
    if device != wanted:
        raise IndexAlgError(f"out is on {device}, but the array is on {wanted}")
    library.check_out(target)
    if library.has_strides and not library.is_writable(target):
        raise IndexAlgError(f"out is read-only{read_only_note(out)}")
    if library.has_strides and overlaps_itself(target):
        raise IndexAlgError("cells of out overlap each other, as those of a broadcast array do")
    return target


def _without_gradient(name: str, values: Any) -> Any:
    """As with torch's own `out=`, a gradient is refused where it would be lost."""
    if library_of(values).needs_gradient(values):
        raise IndexAlgError(
            f"a write to out records no gradient, and {name} requires one; "
            "detach it, write under torch.no_grad(), or pass no out"
        )
    return values


def _result_like(
    source: Any, read: Words | None, written: Words | None, target: Any, dtype: Any
) -> Any:
    """An array with the library, the device and the dtype of the result."""
    like = source if target is None else target
    if read is not None and dtype_name(source) != read.word:
        raise IndexAlgError(
            f"the array has dtype {dtype_name(source)}, but the words are {read.word}"
        )
    if written is not None:
        like = empty_of(written.word, like)
    elif read is None:
        if like is not source and not _have_one_dtype(source, like):
            raise IndexAlgError(
                f"out has dtype {dtype_name(like)}, but the array has {dtype_name(source)}; "
                "cast it first"
            )
    elif dtype is not None or target is None:
        like = empty_of(read.item if dtype is None else dtype, like)
    if target is not None and like is not target and dtype_name(target) != dtype_name(like):
        raise IndexAlgError(f"out has dtype {dtype_name(target)}, but must have {dtype_name(like)}")
    return like


def _have_one_dtype(first: Any, second: Any) -> bool:
    if isinstance(first.dtype, np.dtype) == isinstance(second.dtype, np.dtype):
        return bool(first.dtype == second.dtype)
    return dtype_name(first) == dtype_name(second)


def empty_of(dtype: Any, like: Any) -> Any:
    """An empty array of a caller's dtype, in the library and on the device of `like`."""
    is_bare = isinstance(dtype, str) and CODED.fullmatch(dtype)
    kind = element_type(f"ml_dtypes.{dtype}" if is_bare else dtype)
    if kind.lanes != 1:
        raise IndexAlgError(f"dtype= takes no lanes, so not {quoted(dtype)}")
    library = library_of(like)
    return library.empty((0,), like, library.dtype_named(kind.item, kind.numpy))


# The two kinds of back end


def allocate(shape: Shape, like: Any) -> Any:
    try:
        if math.prod(filter(None, shape)) * like.itemsize > sys.maxsize:
            raise ValueError("its bytes cannot be counted")
        return library_of(like).empty(shape, like)
    except ValueError as error:  # numpy also limits the rank
        raise IndexAlgError(f"no array can have the shape {shape}: {error}") from None


class InPlace(Backend):
    """It copies into memory that is there: `out`, or a new array."""

    @abstractmethod
    def copy(self, call: Call, target: Any, pad: Any) -> None:
        """Move the elements, and give the padding the constant `pad` unless that is `None`."""

    def prepared(self, call: Call) -> Call:
        """The last step before the first write."""
        return call

    def held(self, call: Call, values: Any) -> Any:
        """Pad values, as `copy` and `put` take them."""
        return call.pad.held(values, call.like)

    def put(self, call: Call, target: Any, indices: tuple[Array, ...], values: Any) -> None:
        library_of(target).put(target, indices, values)

    def run(self, call: Call) -> Any:
        if callable(call.pad.value):
            return self._pad_last(call) if call.out is None else self._pad_first(call)
        pad, target = self._constant(call), call.out
        if target is None:
            target = allocate(call.writing.storage_shape, call.like)
            is_sparse = call.writing.where and not (call.codings or call.writing.open_indexing)
            if is_sparse and _is_zero_bytes(pad):
                target, pad = np.zeros(target.shape, target.dtype), None  # new pages are zero
        return self._move(call, target, pad)

    def _pad_last(self, call: Call) -> Any:
        """In a new array, where the function's results keep their gradients."""

        def cast(values: Any) -> Any:
            library = library_of(values)
            is_own = library is library_of(call.like) and not call.codings
            if is_own and isinstance(library, TracingLibrary):
                return call.pad.held_by(library, values, call.like)
            return self.held(call, values)

        target = self._move(call, allocate(call.writing.storage_shape, call.like), None)
        for indices in padding_indices(call.writing):
            self.put(call, target, indices, call.pad.at(indices, cast))
        return target

    def _pad_first(self, call: Call) -> Any:
        """The function is called before the first write: it may fail, or read what `out` holds."""
        writing, cast = call.writing, functools.partial(self.held, call)
        results = scratch((writing.padding_count,), as_numpy(cast(0)).dtype)

        def parts() -> Iterator[tuple[tuple[Array, ...], Array]]:
            at = 0
            for indices in padding_indices(writing):
                cells = indices[0].shape if indices else ()
                yield indices, results[at : at + math.prod(cells)].reshape(cells)
                at += math.prod(cells)

        for indices, values in parts():
            values[...] = as_numpy(call.pad.at(indices, cast))
        self._move(call, call.out, None)
        for indices, values in parts():
            self.put(call, call.out, indices, values)
        return call.out

    def _constant(self, call: Call) -> Any:
        """What to fill the padding with, or None. A bad value is refused even without padding."""
        value = call.pad.value
        if value is None or (type(value) is int and value == 0 and not call.writing.is_padded):
            return None  # every dtype holds the default
        pad = call.pad.one_value(self.held(call, value))
        return pad if call.writing.is_padded else None

    def _move(self, call: Call, target: Any, pad: Any) -> Any:
        if call.out is not None and (source := apart(call.source, target)) is not call.source:
            call = call._replace(source=source)
        call = self.prepared(call)
        if call.has_blanks:  # all the elements are zeroed, and then those that exist are copied
            zeroing = call._replace(
                source=ZERO.constant_like(PLAIN_ITEMS if call.codings else call.like),
                reading=Placement((), call.reading.shape, ()),
                codings=(PLAIN, call.codings[1]) if call.codings else (),
                engine="numpy",
            )
            self.copy(zeroing, target, pad)
            pad = None
        self.copy(call, target, pad)
        library_of(target).note_write(target)
        return target


def _is_zero_bytes(pad: Any) -> bool:
    return isinstance(pad, np.ndarray) and not pad.dtype.hasobject and not any(pad.tobytes())


class Functional(Backend):
    """It makes new arrays. Between unfolding and folding, narrow elements are `PLAIN` values."""

    @abstractmethod
    def moved(self, call: Call, before: Any) -> Any:
        """The cells of `call.writing`, from those of `call.reading`, an item for each.

        `before` holds the cells of `out` where their padding is kept, and is `None` otherwise.
        """

    @abstractmethod
    def store(self, call: Call, result: Any) -> None:
        """Write `result` to `call.out`."""

    @abstractmethod
    def unfolded(self, words: Any, placement: Placement, coding: Coding, like: Any) -> Any:
        """The cells in `words`, in the dtype of `like`."""

    @abstractmethod
    def narrowed(self, elements: Any, coding: Coding, target: Coding) -> Any:
        """As `PLAIN` values. One that does not fit `target` is refused, once it is known."""

    @abstractmethod
    def folded(self, values: Any, placement: Placement, coding: Coding) -> Any:
        """The words that hold these cells."""

    def pad_values(self, pad: Padding, values: Any, elements: Any, target: Coding) -> Any:
        return pad.plain(values, elements, target)

    def contents(self, out: Any) -> Any:
        """What `out` holds now, as an array that it reads."""
        return out

    def run(self, call: Call) -> Any:
        before = self.contents(call.out) if call.pad.value is None else None
        if not call.codings:
            result = self.moved(call, before)
        elif call.writing.words is None:
            cells = self.unfolded(call.source, call.reading, call.codings[0], call.like)
            result = self.moved(call._replace(source=cells, like=cells, codings=()), before)
        else:
            result = self._to_words(call, before)
        if call.out is not None and result is not call.out:
            self.store(call, result)
        return result

    def _to_words(self, call: Call, before: Any) -> Any:
        cells, reading, writing = call.source, call.reading, call.writing
        coding, target = call.codings
        pad = self._plain_padding(call.pad, cells, target)

        def moved(cells: Any, before: Any, **changes: Any) -> Any:
            of_items = call._replace(source=cells, like=cells, codings=(), **changes)
            return self.moved(of_items, before)

        if coding.is_packed:
            cells = self.unfolded(cells, reading, coding, PLAIN_ITEMS)
        if not coding.is_packed or not target.holds(coding.values):
            where = tuple(dict.fromkeys(reading.where + writing.where))
            if where or not reading.is_logical:  # what is not moved need not fit
                stored = writing._replace(where=where).in_order
                cells = moved(cells, None, writing=stored, pad=ZERO, out=None)
            cells = self.narrowed(cells, PLAIN if coding.is_packed else coding, target)
            reading = Placement.logical(reading.shape)
        if before is not None:
            before = self.unfolded(before, writing, target, PLAIN_ITEMS)
        return self.folded(moved(cells, before, reading=reading, pad=pad), writing, target)

    def _plain_padding(self, pad: Padding, source: Any, target: Coding) -> Padding:
        # A function is sent to Dask's workers, so it must not hold the array.
        elements = np.empty(0, source.dtype) if isinstance(source.dtype, np.dtype) else PLAIN_ITEMS
        cast = functools.partial(self.pad_values, pad, elements=elements, target=target)
        return pad.through(cast)
