"""Everything that a call can get wrong, refused before the first write."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.arrays.overlap import overlaps_itself
from indexalg.arrays.values import in_dtype_of
from indexalg.arrays.views import as_array, dtype_name, is_tensor, view_of
from indexalg.errors import IndexAlgError
from indexalg.extras import missing_extra
from indexalg.repack.blocks import Array, Shape
from indexalg.repack.engines import compiled_engine
from indexalg.repack.engines.torch_engine import needs_gradient

ENGINES = ("auto", "numpy", "compiled")


def check_engine(engine: object) -> None:
    if not isinstance(engine, str) or engine not in ENGINES:
        raise IndexAlgError(f"engine must be 'auto', 'numpy' or 'compiled', not {engine!r}")
    if engine == "compiled" and not compiled_engine.is_installed():
        raise missing_extra("engine='compiled'", "llvmlite 0.45 or later", "fast")


def checked_input(value: Any, shape: Shape) -> Any:
    array = as_array(value)
    if array.shape != shape:
        raise IndexAlgError(f"the array has shape {tuple(array.shape)}, but must have {shape}")
    # Such a tensor's bytes are not its values.
    return array.resolve_conj().resolve_neg() if is_tensor(array) else array


def is_plain_out(out: Any, shape: Shape, source: Array) -> bool:
    """A quick test that only passes what `checked_out` would."""
    fits = type(out) is np.ndarray and out.shape == shape and out.dtype == source.dtype
    return fits and out.flags.c_contiguous and out.flags.writeable


def checked_out(out: Any, shape: Shape, source: Any) -> Any:
    """`out` as a numpy array or a tensor that can take the items of `source`."""
    try:
        view = view_of(out)
    except IndexAlgError as error:
        raise IndexAlgError(f"out: {error}") from None
    target = view.array
    if view.shape != shape:
        raise IndexAlgError(f"out has shape {view.shape}, but must have {shape}")
    mixed = is_tensor(source) != is_tensor(target)
    if view.dtype != dtype_name(source) if mixed else target.dtype != source.dtype:
        raise IndexAlgError(
            f"out has dtype {view.dtype}, but the array has {dtype_name(source)}; cast it first"
        )
    if view.device != (device := str(source.device) if is_tensor(source) else "cpu"):
        raise IndexAlgError(f"out is on {view.device}, but the array is on {device}")
    if not view.writable:
        raise IndexAlgError("out is read-only")
    if overlaps_itself(view):
        raise IndexAlgError("cells of out overlap each other, as those of a broadcast array do")
    if is_tensor(target) and (target.is_conj() or target.is_neg()):
        raise IndexAlgError("out is a conjugated or negated view; pass a plain tensor")
    if is_tensor(target) and needs_gradient(target):
        raise IndexAlgError("out requires a gradient; write to it under torch.no_grad()")
    return target


def checked_constant(pad_value: Any, target: Any) -> Any:
    """`pad_value` as an array of rank 0 in the dtype of `target`."""
    if type(pad_value) in (int, float) and type(target) is np.ndarray:
        return _held_number(pad_value, target.dtype, "" if pad_value else repr(pad_value))
    held = _held(pad_value, target)
    if held.ndim:
        raise IndexAlgError(f"pad_value must be one value or a function, not {pad_value!r}")
    return held


@functools.lru_cache(maxsize=64, typed=True)
def _held_number(number: float, dtype: np.dtype[Any], _which_zero: str) -> Any:
    """Checking a number takes longer than packing a small array."""
    return _held(number, np.empty(0, dtype))


def checked_results(function: Callable[..., Any], indices: tuple[Array, ...], target: Any) -> Any:
    """What a `pad_value` function gives for these cells, in the dtype of `target`."""
    try:
        results = function(*[axis.copy() for axis in indices])
    except (TypeError, ValueError) as error:
        raise IndexAlgError(
            f"pad_value failed on {len(indices)} arrays of transformed indices: {error}"
        ) from error
    held, cells = _held(results, target), np.broadcast_shapes(*[axis.shape for axis in indices])
    if tuple(held.shape) not in ((), cells):
        raise IndexAlgError(f"pad_value gave shape {tuple(held.shape)} for indices of {cells}")
    return held


def _held(values: Any, target: Any) -> Any:
    try:
        return in_dtype_of(target, values)
    except IndexAlgError as error:
        raise IndexAlgError(f"pad_value: {error}") from None
