"""A call inside `torch.compile`, whose tracer reads bytecode and could not follow the planner.

To that tracer the call is one node. The next, which follows operations, sees what it does. The
first guards on the identity of the layouts, and takes the sizes and tables that were bound inside
the compiled function as inputs. Only a traced call imports this module.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from indexalg.arrays.library import dtype_name
from indexalg.errors import IndexAlgError
from indexalg.repack.driver import empty_of

# A graph can hold only plain values, so it names a layout by its `id`.
_LAYOUTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

Bound = tuple[Any, tuple[dict[str, Any], ...]]  # a layout or its key, and the calls of its `bind`


def call(
    layouts: list[Bound], method: str, array: Any, pad: Any, out: Any, engine: Any, dtype: Any
) -> Any:
    """`method` of the first of `layouts`, as part of the graph, or else in a break of it."""
    name = None if dtype is None else _name_of(dtype)
    if _can_trace(array, pad, out) and name != "" and isinstance(engine, str):
        keys = [(_key_of(layout), values) for layout, values in layouts]
        pad = guard_scalar(pad) if isinstance(pad, int | float) else pad
        results = _in_graph(keys, method, array, pad, out, engine, name)
        if len(results):
            return results[0] if out is None else out
    return _in_a_break(layouts, method, array, pad, out, engine, dtype)


def as_input(value: Any) -> Any:
    """A table as a copy in a tensor, and a size as it is."""
    is_array = isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0
    is_table = is_array or isinstance(value, list | tuple)
    return torch.as_tensor(value).clone() if is_table else value


def _can_trace(array: Any, pad: Any, out: Any) -> bool:
    if not isinstance(array, torch.Tensor):
        return False
    if out is not None and not isinstance(out, torch.Tensor):
        return False
    if isinstance(pad, torch.Tensor):
        return bool(pad.dtype == array.dtype)  # a cast would have to be checked
    return pad is None or isinstance(pad, int | float | complex)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _key_of(layout: Any) -> int:
    _LAYOUTS[id(layout)] = layout
    return id(layout)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(dtype: Any) -> str:
    """Empty for what is no dtype."""
    try:
        return dtype_name(empty_of(dtype, torch.empty(0)))
    except IndexAlgError:
        return ""


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(keys: list[Bound], *arguments: Any) -> tuple[Any, ...]:
    """No result for a call that is refused: it then runs eagerly, and raises its own error."""
    try:
        return (_invoke([(_LAYOUTS[key], values) for key, values in keys], *arguments),)
    except IndexAlgError:
        if not torch.compiler.is_compiling():
            raise
        return ()


def _invoke(
    layouts: list[Bound], method: str, array: Any, pad: Any, out: Any, engine: Any, dtype: Any
) -> Any:
    layout, *to = [_bound(*each) for each in layouts]
    is_read = method in ("unpack", "gather")
    options = {"fill_value": pad, "dtype": dtype} if is_read else {"pad_value": pad}
    return getattr(layout, method)(array, *to, out=out, engine=engine, **options)


def _bound(layout: Any, calls: tuple[dict[str, Any], ...]) -> Any:
    for values in calls:
        layout = layout.bind(**values)
    return layout


bound_in_a_break = torch.compiler.disable(_bound, reason="this needs the values that were bound")
_in_a_break = torch.compiler.disable(
    _invoke,
    reason="indexalg traces no bad call, no array or out that is not a tensor, and "
    "no pad_value but a number or a tensor; run the call eagerly to see any error",
)
