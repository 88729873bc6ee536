"""A call inside `torch.compile`, whose tracer reads bytecode and could not follow the planner.

The call is planned while the graph is built, by a function that the tracer runs and does not read.
The tracer then guards on the identity of the layouts. Only a traced call imports this module.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from indexalg.arrays.torch_library import needs_gradient
from indexalg.arrays.views import TORCH, dtype_name
from indexalg.errors import IndexAlgError
from indexalg.repack.arguments import Padding, empty_of
from indexalg.repack.backends.graph import pad_number
from indexalg.repack.engines.threads import on_own_thread
from indexalg.repack.repacker import Sketch

# A graph can hold only plain values, so it names a layout by its `id`.
_LAYOUTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def call(
    layout: Any,
    method: str,
    array: Any,
    to: Any,
    pad: Any,
    out: Any,
    engine: Any,
    dtype: Any = None,
) -> Any:
    """`layout.method(array, ...)` as part of the graph, or else in a break of it."""
    if _can_trace(array, pad, out):
        result = _traced(layout, method, array, to, pad, out, engine, dtype)
        if result is not None:
            return result
    return _in_a_break(layout, method, to, array, pad, out, engine, dtype)


def _can_trace(array: Any, pad: Any, out: Any) -> bool:
    if out is not None and (
        not isinstance(out, torch.Tensor) or needs_gradient(array) or needs_gradient(out)
    ):
        return False
    if isinstance(pad, torch.Tensor):
        return bool(pad.dtype == array.dtype)  # a cast would have to be checked
    return pad is None or isinstance(pad, int | float | complex)


def _traced(
    layout: Any, method: str, array: Any, to: Any, pad: Any, out: Any, engine: Any, dtype: Any
) -> Any:
    pad = guard_scalar(pad) if isinstance(pad, int | float) else pad
    given = _described(array), _described(pad), _described(out)
    plan = _plan(layout, method, to, engine, dtype, *given)
    if plan is None:
        return None
    key, to_key, steps, number, name = plan
    if steps is not None and out is None:
        return TORCH.take_steps(array, steps, number)
    result = _in_graph(key, method, to_key, array, pad, out, name)
    return result if out is None else out


def _described(value: Any) -> Any:
    """A tensor as its shape and dtype, which fixes each size that was dynamic."""
    if isinstance(value, torch.Tensor):
        return tuple([guard_scalar(extent) for extent in value.shape]), value.dtype
    return value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _plan(layout: Any, method: str, to: Any, engine: Any, dtype: Any, *given: Any) -> Any:
    """`None` for a call that is refused: it then runs eagerly, and raises its own error."""
    try:
        steps, number = on_own_thread(lambda: _rehearse(layout, method, to, engine, dtype, *given))
    except IndexAlgError:
        return None
    _LAYOUTS.update({id(each): each for each in (layout, to) if each is not None})
    name = None if dtype is None else dtype_name(empty_of(dtype, torch.empty(0)))
    return id(layout), None if to is None else id(to), steps, number, name


def _rehearse(
    layout: Any, method: str, to: Any, engine: Any, dtype: Any, *given: Any
) -> tuple[Any, Any]:
    array, pad, out = [
        torch.empty(each[0], dtype=each[1], device="meta") if isinstance(each, tuple) else each
        for each in given
    ]
    is_tensor_pad = isinstance(pad, torch.Tensor)
    if is_tensor_pad:
        pad = torch.zeros_like(pad, device="cpu")
    _invoke(layout, method, to, array, pad, out, engine, dtype)
    steps = _invoke(layout, method, to, Sketch(tuple(array.shape)), pad, out, engine, dtype)
    if steps is None or is_tensor_pad or pad is None or not TORCH.can_take(steps, array):
        return None, None
    return steps, pad_number(Padding(pad), array)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(
    key: int, method: str, to_key: int | None, array: Any, pad: Any, out: Any, dtype: str | None
) -> Any:
    """One node to this tracer. The next, which follows operations, sees what it does."""
    to = None if to_key is None else _LAYOUTS[to_key]
    return _invoke(_LAYOUTS[key], method, to, array, pad, out, "auto", dtype)


def _invoke(
    layout: Any,
    method: str,
    to: Any,
    array: Any,
    pad: Any,
    out: Any,
    engine: Any,
    dtype: Any,
) -> Any:
    options = {
        "pack": {"pad_value": pad},
        "unpack": {"fill_value": pad, "dtype": dtype},
        "gather": {"fill_value": pad, "dtype": dtype},
        "convert": {"to": to, "pad_value": pad},
    }
    return getattr(layout, method)(array, out=out, engine=engine, **options[method])


_in_a_break = torch.compiler.disable(
    _invoke,
    reason="indexalg traces no bad call, no out that is not a tensor, and "
    "no pad_value but a number or a tensor; run the call eagerly to see any error",
)
