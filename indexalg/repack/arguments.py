"""Everything that a call can get wrong, refused before the first write."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.arrays.dtypes import in_dtype_of
from indexalg.arrays.library import TracingLibrary
from indexalg.arrays.overlap import overlaps_itself
from indexalg.arrays.views import (
    DASK,
    as_array,
    dtype_name,
    library_of,
    read_only_note,
    shared_array,
)
from indexalg.errors import IndexAlgError, quoted
from indexalg.extras import missing_extra
from indexalg.nests.listing import Array, Shape
from indexalg.repack.engines import compiled_engine
from indexalg.repack.engines.threads import on_own_thread

ENGINES = ("auto", "numpy", "compiled", "native")


def check_engine(engine: object) -> None:
    if not isinstance(engine, str) or engine not in ENGINES:
        raise IndexAlgError(
            f"engine must be 'auto', 'numpy', 'compiled' or 'native', not {quoted(engine)}"
        )
    if engine == "compiled" and not compiled_engine.is_installed():
        raise missing_extra("engine='compiled'", "llvmlite 0.45 or later", "fast")


def checked_input(value: Any, shape: Shape, as_it_is: bool = False) -> Any:
    array = value if as_it_is else as_array(value)
    if array.shape != shape:
        raise IndexAlgError(f"the array has shape {tuple(array.shape)}, but must have {shape}")
    library = library_of(array)
    library.check_storage("the array", array)
    return library.resolved(array)


def is_plain_out(out: Any, shape: Shape, source: Array) -> bool:
    """A quick test that only passes what `checked_out` would."""
    fits = type(out) is np.ndarray and out.shape == shape and out.dtype == source.dtype
    return fits and out.flags.c_contiguous and out.flags.writeable


def checked_out(out: Any, shape: Shape, source: Any) -> Any:
    """`out` as a numpy array or a tensor that can take the items of `source`."""
    target = checked_place(out, shape, source)
    if not _have_one_dtype(source, target):
        raise IndexAlgError(
            f"out has dtype {dtype_name(target)}, but the array has {dtype_name(source)}; "
            "cast it first"
        )
    return target


def checked_place(out: Any, shape: Shape, source: Any) -> Any:
    """As `checked_out`, but of any dtype."""
    if library_of(out) is DASK:
        raise IndexAlgError("out cannot be a Dask array; pass engine='native' to get one")
    try:
        target = shared_array(out)
    except IndexAlgError as error:
        raise IndexAlgError(f"out: {error}") from None
    if target.shape != shape:
        raise IndexAlgError(f"out has shape {tuple(target.shape)}, but must have {shape}")
    library = library_of(target)
    device, wanted = library.device(target), library_of(source).device(source)
    if device != wanted:
        raise IndexAlgError(f"out is on {device}, but the array is on {wanted}")
    library.check_out(target)
    if not library.is_writable(target):
        raise IndexAlgError(f"out is read-only{read_only_note(out)}")
    if overlaps_itself(target):
        raise IndexAlgError("cells of out overlap each other, as those of a broadcast array do")
    return target


def _have_one_dtype(source: Any, target: Any) -> bool:
    if library_of(source) is library_of(target):
        return bool(source.dtype == target.dtype)
    return dtype_name(source) == dtype_name(target)


def checked_constant(pad_value: Any, target: Any) -> Any:
    """`pad_value` as an array of rank 0 in the dtype of `target`."""
    if type(pad_value) in (int, float) and type(target) is np.ndarray:
        zero = repr(pad_value) if pad_value == 0 else None  # as keys, 0.0 and -0.0 are equal
        return _held_number(pad_value, zero, target.dtype)
    return one_value(checked_values(pad_value, target))


@functools.lru_cache(maxsize=64, typed=True)
def _held_number(number: float, _zero: str | None, dtype: np.dtype[Any]) -> Any:
    """Checking a number takes longer than packing a small array."""
    return checked_values(number, np.empty(0, dtype))


def one_value(held: Any) -> Any:
    if held.ndim:
        raise IndexAlgError(
            f"pad_value must be one value or a function, but has shape {tuple(held.shape)}"
        )
    return held


def checked_results(
    function: Callable[..., Any], indices: tuple[Array, ...], cast: Callable[[Any], Any]
) -> Any:
    """What a `pad_value` function gives for these cells, passed through `cast`."""
    try:
        results = function(*[axis.copy() for axis in indices])
    except (TypeError, ValueError) as error:
        raise IndexAlgError(
            f"pad_value failed on {len(indices)} arrays of transformed indices: {error}"
        ) from error
    held, cells = cast(results), np.broadcast_shapes(*[axis.shape for axis in indices])
    if tuple(held.shape) not in ((), cells):
        raise IndexAlgError(f"pad_value gave shape {tuple(held.shape)} for indices of {cells}")
    return held


def checked_values(values: Any, target: Any) -> Any:
    """A copy of pad values on the host, in the library and the dtype of `target`."""
    library = library_of(values)
    library.check_storage("pad_value", values)
    try:
        return in_dtype_of(target, values)
    except IndexAlgError as error:
        if library.is_traced(values) and library is not library_of(target):
            message = f"pad_value is traced, so the array must be of {library.name} too"
            raise IndexAlgError(message) from None
        raise IndexAlgError(f"pad_value: {error}") from None


def checked_own_values(library: TracingLibrary, values: Any, target: Any) -> Any:
    """Pad values of the library of `target`, cast by it, so that gradients and tracers follow."""
    library.check_storage("pad_value", values)
    if library.device(values) == "meta" != library.device(target):
        raise IndexAlgError(f"pad_value is on meta, but the array is on {library.device(target)}")
    if values.dtype != target.dtype:
        if not library.has_values(values):
            if (number := library.cast_number(values, target)) is not None:
                return number
            raise uncheckable_cast(values, target)
        on_own_thread(lambda: checked_values(values, target))  # where no tracer sees it
    return library.cast(values, target)


def uncheckable_cast(values: Any, target: Any) -> IndexAlgError:
    return IndexAlgError(
        f"pad_value has dtype {dtype_name(values)}, and values that cannot be checked here; "
        f"cast it to {dtype_name(target)} first"
    )
