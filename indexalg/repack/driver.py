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
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.library import TracingLibrary, dtype_name
from indexalg.arrays.overlap import apart, as_numpy, scratch
from indexalg.arrays.views import TORCH, as_array, library_of
from indexalg.errors import IndexAlgError
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape
from indexalg.repack import arguments
from indexalg.repack.arguments import ZERO, Padding
from indexalg.repack.codings import PLAIN, Coding, codings_of, pad_values
from indexalg.repack.padding import padding_indices
from indexalg.repack.placement import Placement, has_blanks

PLAIN_ITEMS = np.empty(0, PLAIN.item)


class Storage(NamedTuple):
    """A placement, whose cells are in `words`, or else are the items of an array."""

    placement: Placement
    words: Words | None = None

    @property
    def shape(self) -> Shape:
        cells = self.placement.array_shape
        return cells if self.words is None else (*cells[:-1], self.words.count(cells[-1]))


class Call(NamedTuple):
    """Arguments whose shapes and dtypes have been checked, but not their values."""

    source: Any
    reading: Storage
    writing: Storage
    pad: Padding
    out: Any  # or `None`
    like: Any  # an array with the library, the device and the dtype of the result
    engine: str
    codings: tuple[Coding, Coding] | None = None  # of the source and the result, if one has words

    @property
    def placements(self) -> tuple[Placement, Placement]:
        return self.reading.placement, self.writing.placement

    @property
    def has_blanks(self) -> bool:
        return has_blanks(self.reading.placement.where, self.writing.placement.where)


class Backend(ABC):
    @abstractmethod
    def serves(self, array: Any, pad_value: Any, out: Any, engine: str) -> bool:
        """Whether it is for these arguments, which are as the caller gave them."""

    def source(self, array: Any, out: Any) -> Any:
        """The array in the form that it reads."""
        if type(array) is np.ndarray:
            return array
        library = library_of(array)
        if out is not None and library.is_traced(array):  # without `out`, a graph serves it
            way_out = "out must be a tensor" if library.has_strides else "pass no out"
            raise IndexAlgError(f"{library.name} is tracing or transforming the array; {way_out}")
        return as_array(array)

    def target(self, out: Any, source: Any) -> Any:
        """`out` in the form that it writes."""
        return arguments.checked_out(out, source)

    @abstractmethod
    def run(self, call: Call) -> Any:
        """The result, which is also in `call.out` if there is one."""


def run(
    backend: Backend,
    array: Any,
    reading: Storage,
    writing: Storage,
    pad: Padding,
    out: Any,
    engine: str,
    dtype: Any = None,
) -> Any:
    library = library_of(array)
    library.check_storage("the array", array)
    source, target = backend.source(array, out), None
    arguments.check_shape("the array", source, reading.shape)
    source = library.resolved(source)
    if out is not None:
        target = backend.target(out, source)
        arguments.check_shape("out", target, writing.shape)
        if library_of(out) is TORCH:
            arguments.without_gradient("the array", array)
            pad = pad.without_gradient()
    like, codings = _result_like(source, reading.words, writing.words, target, dtype), None
    if reading.words or writing.words:
        codings = codings_of(reading.words, writing.words, source, like)
    if pad.value is None and (out is None or not writing.placement.is_padded):
        pad = ZERO  # never hand out stale memory
    result = backend.run(Call(source, reading, writing, pad, target, like, engine, codings))
    if out is not None:
        return out
    return library.returned(result, array) if engine == "auto" else result


def _result_like(
    source: Any, read: Words | None, written: Words | None, target: Any, dtype: Any
) -> Any:
    if read is None and written is None:
        if target is not None and not arguments.have_one_dtype(source, target):
            raise IndexAlgError(
                f"out has dtype {dtype_name(target)}, but the array has {dtype_name(source)}; "
                "cast it first"
            )
        return source if target is None else target
    if read is not None and dtype_name(source) != read.word:
        raise IndexAlgError(
            f"the array has dtype {dtype_name(source)}, but the words are {read.word}"
        )
    if written is not None:
        dtype = written.word
    elif dtype is None:
        if target is not None:
            return target
        assert read is not None
        dtype = read.item
    like = arguments.empty_of(dtype, source if target is None else target)
    if target is not None and dtype_name(target) != dtype_name(like):
        raise IndexAlgError(f"out has dtype {dtype_name(target)}, but must have {dtype_name(like)}")
    return like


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
        pad, target = self._constant(call), call.out
        if target is None:
            target = allocate(call.writing.shape, call.like)
            placement = call.writing.placement
            if placement.where and not (call.codings or placement.inputs) and _is_zero_bytes(pad):
                target, pad = np.zeros(target.shape, target.dtype), None  # new pages are zero
        if not callable(call.pad.value):
            self._move(call, target, pad)
        elif call.out is None:
            self._move(call, target, None)
            for indices in padding_indices(call.writing.placement):
                values = call.pad.at(indices, functools.partial(self._with_gradients, call))
                self.put(call, target, indices, values)
        else:
            self._pad_first(call)
        return target

    def _pad_first(self, call: Call) -> None:
        """The function is called before the first write: it may fail, or read what `out` holds."""
        writing, cast = call.writing.placement, functools.partial(self.held, call)
        kept = scratch((writing.padding_count,), as_numpy(cast(0)).dtype)

        def parts() -> Iterator[tuple[tuple[Array, ...], Array]]:
            at = 0
            for indices in padding_indices(writing):
                cells = indices[0].shape if indices else ()
                yield indices, kept[at : at + math.prod(cells)].reshape(cells)
                at += math.prod(cells)

        for indices, values in parts():
            values[...] = as_numpy(call.pad.at(indices, cast))
        self._move(call, call.out, None)
        for indices, values in parts():
            self.put(call, call.out, indices, values)

    def _constant(self, call: Call) -> Any:
        """What to fill the padding with, or None. A bad value is refused even without padding."""
        value, is_padded = call.pad.value, call.writing.placement.is_padded
        if not call.pad.is_constant or (not is_padded and type(value) is int and value == 0):
            return None  # every dtype holds the default
        pad = call.pad.constant(functools.partial(self.held, call))
        return pad if is_padded else None

    def _with_gradients(self, call: Call, values: Any) -> Any:
        library = library_of(values)
        is_own = library is library_of(call.like) and not call.codings
        if is_own and isinstance(library, TracingLibrary):
            return call.pad.held_by(library, values, call.like)
        return self.held(call, values)

    def _move(self, call: Call, target: Any, pad: Any) -> None:
        if call.out is not None:
            source = apart(call.source, target)
            call = call if source is call.source else call._replace(source=source)
        call = self.prepared(call)
        if call.has_blanks:  # all the elements are zeroed, and then those that exist are copied
            zero = ZERO.constant_like(PLAIN_ITEMS if call.codings else call.like)
            everywhere = Storage(Placement((), call.reading.placement.shape, ()))
            codings = (PLAIN, call.codings[1]) if call.codings else None
            zeroing = call._replace(source=zero, reading=everywhere, codings=codings)
            self.copy(zeroing._replace(engine="numpy"), target, pad)
            pad = None
        self.copy(call, target, pad)
        library_of(target).note_write(target)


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
    def unfolded(self, words: Any, storage: Storage, coding: Coding, like: Any) -> Any:
        """The cells in `words`, in the dtype of `like`."""

    @abstractmethod
    def narrowed(self, elements: Any, coding: Coding, target: Coding) -> Any:
        """As `PLAIN` values. One that does not fit `target` is refused, once it is known."""

    @abstractmethod
    def folded(self, values: Any, storage: Storage, coding: Coding) -> Any:
        """The words that hold these cells."""

    def pad_values(self, pad: Padding, values: Any, elements: Any, target: Coding) -> Any:
        return pad_values(pad, values, elements, target)

    def contents(self, out: Any) -> Any:
        """What `out` holds now, as an array that it reads."""
        return out

    def run(self, call: Call) -> Any:
        before = self.contents(call.out) if call.pad.value is None else None
        if call.codings is None:
            result = self.moved(call, before)
        elif call.writing.words is None:
            cells = self.unfolded(call.source, call.reading, call.codings[0], call.like)
            result = self.moved(call._replace(source=cells, like=cells, codings=None), before)
        else:
            result = self._to_words(call, *call.codings, before)
        if call.out is not None and result is not call.out:
            self.store(call, result)
        return result

    def _to_words(self, call: Call, coding: Coding, target: Coding, before: Any) -> Any:
        cells, (reading, writing) = call.source, call.placements
        pad = self._plain_padding(call.pad, cells, target)

        def moved(reading: Placement, writing: Storage, pad: Padding, out: Any, before: Any) -> Any:
            items = Call(cells, Storage(reading), writing, pad, out, cells, call.engine)
            return self.moved(items, before)

        if coding.is_packed:
            cells = self.unfolded(cells, call.reading, coding, PLAIN_ITEMS)
        if not coding.is_packed or not target.holds(coding.values):
            where = tuple(dict.fromkeys(reading.where + writing.where))
            kept = writing.in_order if writing.inputs else Placement.logical(reading.shape, where)
            if where or not reading.is_logical:  # what is not moved need not fit
                cells = moved(reading, Storage(kept), ZERO, None, None)
            cells = self.narrowed(cells, PLAIN if coding.is_packed else coding, target)
            reading = Placement.logical(reading.shape)
        if before is not None:
            before = self.unfolded(before, call.writing, target, PLAIN_ITEMS)
        cells = moved(reading, call.writing, pad, call.out, before)
        return self.folded(cells, call.writing, target)

    def _plain_padding(self, pad: Padding, source: Any, target: Coding) -> Padding:
        # A function is sent to Dask's workers, so it must not hold the array.
        elements = np.empty(0, source.dtype) if isinstance(source.dtype, np.dtype) else PLAIN_ITEMS
        cast = functools.partial(self.pad_values, pad, elements=elements, target=target)
        if callable(pad.value):
            return pad._replace(value=lambda *indices: cast(pad.value(*indices)))
        return pad if pad.value is None else pad._replace(value=cast(pad.value))
