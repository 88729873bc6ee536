"""Everything that a call can get wrong, refused before the first write."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.dtypes import element_type, in_dtype_of
from indexalg.arrays.library import CODED, TracingLibrary, dtype_name
from indexalg.arrays.overlap import overlaps_itself
from indexalg.arrays.views import DASK, library_of, read_only_note, shared_array
from indexalg.errors import IndexAlgError, quoted
from indexalg.nests.listing import Array, Shape
from indexalg.repack.threads import on_own_thread

Cast = Callable[[Any], Any]


def check_shape(name: str, array: Any, shape: Shape) -> None:
    if array.shape != shape:
        raise IndexAlgError(f"{name} has shape {tuple(array.shape)}, but must have {shape}")


def is_plain_out(out: Any, shape: Shape, source: Array) -> bool:
    """A quick test that only passes what the full checks would."""
    fits = type(out) is np.ndarray and out.shape == shape and out.dtype == source.dtype
    return fits and out.flags.c_contiguous and out.flags.writeable


def checked_out(out: Any, source: Any) -> Any:
    """`out` as a numpy array or a tensor that can be written from `source`."""
    if type(out) is type(source) is np.ndarray and out.flags.carray:  # dense and writable
        return out
    if library_of(out) is DASK:
        raise IndexAlgError("out cannot be a Dask array; pass no out to get one")
    try:
        target = shared_array(out)
    except IndexAlgError as error:
        raise IndexAlgError(f"out: {error}") from None
    check_device(target, source)
    library = library_of(target)
    library.check_out(target)
    if not library.is_writable(target):
        raise IndexAlgError(f"out is read-only{read_only_note(out)}")
    if overlaps_itself(target):
        raise IndexAlgError("cells of out overlap each other, as those of a broadcast array do")
    return target


def check_device(target: Any, source: Any) -> None:
    device, wanted = library_of(target).device(target), library_of(source).device(source)
    if device != wanted:
        raise IndexAlgError(f"out is on {device}, but the array is on {wanted}")


def without_gradient(name: str, values: Any) -> Any:
    """As with torch's own `out=`, a gradient is refused where it would be lost."""
    if library_of(values).needs_gradient(values):
        raise IndexAlgError(
            f"a write to out records no gradient, and {name} requires one; "
            "detach it, write under torch.no_grad(), or pass no out"
        )
    return values


def have_one_dtype(first: Any, second: Any) -> bool:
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


class Padding(NamedTuple):
    """What the cells get that no element is moved to, and the parameter that said so.

    `value` is a constant, a function of arrays of indices, or `None` to leave those cells alone.
    """

    value: Any
    name: str = "pad_value"

    @property
    def is_constant(self) -> bool:
        return self.value is not None and not callable(self.value)

    def without_gradient(self) -> Padding:
        value, name = self
        if callable(value):
            return Padding(lambda *indices: without_gradient(name, value(*indices)), name)
        return Padding(without_gradient(name, value), name)

    def constant(self, cast: Cast) -> Any:
        """As an array of rank 0."""
        return one_value(self.name, cast(self.value))

    def constant_like(self, like: Any) -> Any:
        return one_value(self.name, self.held(self.value, like))

    def at(self, indices: tuple[Array, ...], cast: Cast) -> Any:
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
        return held_values(self.name, values, like)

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


def one_value(name: str, held: Any) -> Any:
    if held.ndim:
        raise IndexAlgError(
            f"{name} must be one value or a function, but has shape {tuple(held.shape)}"
        )
    return held


def held_values(name: str, values: Any, like: Any) -> Any:
    """A copy of pad values on the host, in the library and the dtype of `like`."""
    if type(values) in (int, float) and type(like) is np.ndarray:
        zero = repr(values) if values == 0 else None  # as keys, 0.0 and -0.0 are equal
        return _held_number(name, values, zero, like.dtype)
    return _held(name, values, like)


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
