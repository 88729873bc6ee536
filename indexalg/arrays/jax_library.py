"""The adapter for JAX."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.arrays.library import CODED, ArrayCall, TracingLibrary
from indexalg.errors import IndexAlgError


class JaxLibrary(TracingLibrary):
    name = "JAX"
    has_strides = False

    def device(self, array: Any) -> str:
        return "traced" if self.is_traced(array) else str(next(iter(array.devices())).platform)

    def check_storage(self, name: str, array: Any) -> None:
        if not isinstance(array.dtype, np.dtype):
            raise IndexAlgError(f"{name} holds random keys; pass their jax.random.key_data")
        if not self.is_traced(array) and array.is_deleted():
            raise IndexAlgError(f"{name} was deleted or donated")

    def is_plain(self, array: Any) -> bool:
        return self.device(array) == "cpu"

    def is_traced(self, array: Any) -> bool:
        return isinstance(array, sys.modules["jax"].core.Tracer)

    def returned(self, result: Any, given: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        _check_exists(result.dtype.name)
        device = next(iter(given.devices())) if given.committed else None
        return sys.modules["jax"].device_put(result, device)

    def take_steps(self, array: Any, steps: Sequence[ArrayCall], pad: Any) -> Any:
        lax = sys.modules["jax"].lax
        operations = {"reshape": lax.reshape, "permute": lax.transpose, "flip": lax.rev}
        for name, argument in steps:
            if name == "pad":
                array = _padded(array, argument, pad)
            else:
                array = operations[name](array, argument)
        return array

    def flat(self, array: Any) -> Any:
        return array.reshape(array.size)

    def pick(self, parts: Sequence[Any], picks: np.ndarray[Any, Any], like: Any) -> Any:
        jax = sys.modules["jax"]
        kind = jax.dtypes.canonicalize_dtype(np.int64)
        if picks.max(initial=0) > np.iinfo(kind).max:
            raise IndexAlgError(f"{kind} cannot number so many elements; set jax_enable_x64")
        taken = jax.numpy.take(jax.numpy.concatenate(parts), picks.astype(kind), mode="clip")
        return taken.reshape(picks.shape)  # from an empty array, `take` loses the shape

    def from_numpy(self, array: np.ndarray[Any, Any], like: Any) -> Any:
        return array

    def constant(self, values: Any, like: Any) -> Any:
        return sys.modules["jax"].numpy.asarray(values)

    def cast(self, values: Any, like: Any) -> Any:
        return values.astype(like.dtype)

    def cast_number(self, name: str, values: Any, like: Any) -> Any | None:
        """`jit` traces a Python number as a weak type, which takes the dtype beside it."""
        numpy = sys.modules["jax"].numpy
        if not values.weak_type or self.coded_bits(like) or like.dtype == bool:
            return None
        if numpy.result_type(values, like.dtype) != like.dtype:
            return None
        held = values.astype(like.dtype)
        if numpy.issubdtype(like.dtype, numpy.inexact):
            is_kept = numpy.isfinite(held) == numpy.isfinite(values)
        else:
            is_kept = (held.astype(values.dtype) == values) & ((held < 0) == (values < 0))
        self.require(is_kept.all(), f"{name}: {like.dtype} cannot hold the value")
        return held

    def wrapped(self, array: Any, dtype: str) -> Any:
        jax = sys.modules["jax"]
        _check_exists(dtype)
        if bits := self.coded_bits(array):
            array = jax.lax.bitcast_convert_type(array, f"uint{bits}")
        if coded := CODED.fullmatch(dtype):
            return jax.lax.bitcast_convert_type(array.astype(f"uint{coded[1] or coded[2]}"), dtype)
        return array.astype(dtype)

    def steps_up_to(self, stop: int, step: int, like: Any) -> Any:
        return np.arange(0, stop, step, dtype=like.dtype)

    def require(self, flag: Any, message: str) -> None:
        sys.modules["jax"].debug.callback(functools.partial(_refuse_unless, message), flag)

    def has_values(self, array: Any) -> bool:
        return not self.is_traced(array)

    def write(self, target: Any, values: Any) -> Any:
        raise IndexAlgError("out is read-only, as every JAX array is")


def _check_exists(dtype: str) -> None:
    """JAX would cut a 64-bit value short."""
    if sys.modules["jax"].dtypes.canonicalize_dtype(dtype) != dtype:
        raise IndexAlgError(f"JAX has no {dtype} unless jax_enable_x64 is set")


def _refuse_unless(message: str, flag: Any) -> None:
    if not flag:
        raise IndexAlgError(message)


def _padded(array: Any, widths: Sequence[tuple[int, int]], pad: Any) -> Any:
    jax, config = sys.modules["jax"], [(low, high, 0) for low, high in widths]
    if not isinstance(pad, jax.Array):
        return jax.lax.pad(array, np.asarray(pad, array.dtype), config)
    # JAX 0.10 fails to differentiate `lax.pad` by its value alone.
    is_element = jax.lax.pad(jax.numpy.ones(array.shape, bool), False, config)
    return jax.numpy.where(is_element, jax.lax.pad(array, np.zeros((), array.dtype), config), pad)
