"""Everything that a call can get wrong, refused before the first write."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from indexalg.arrays.dtypes import element_type, in_dtype_of
from indexalg.arrays.library import CODED, TracingLibrary, dtype_name
from indexalg.arrays.overlap import overlaps_itself
from indexalg.arrays.views import DASK, ZARR, library_of, read_only_note, shared_array
from indexalg.errors import IndexAlgError, quoted
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape
from indexalg.repack.codings import Coding
from indexalg.repack.threads import on_own_thread


def check_shape(name: str, array: Any, shape: Shape) -> None:
    if array.shape != shape:
        raise IndexAlgError(f"{name} has shape {tuple(array.shape)}, but must have {shape}")


def is_plain_out(out: Any, shape: Shape, source: Array) -> bool:
    """A quick test that only passes what the full checks would."""
    fits = type(out) is np.ndarray and out.shape == shape and out.dtype == source.dtype
    return fits and out.flags.c_contiguous and out.flags.writeable


def checked_out(out: Any, source: Any) -> Any:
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


def without_gradient(name: str, values: Any) -> Any:
    """As with torch's own `out=`, a gradient is refused where it would be lost."""
    if library_of(values).needs_gradient(values):
        raise IndexAlgError(
            f"a write to out records no gradient, and {name} requires one; "
            "detach it, write under torch.no_grad(), or pass no out"
        )
    return values


def result_like(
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
