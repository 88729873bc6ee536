"""`packed_api`: check a call, then hand the kernel physical views and the sizes that it names."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from indexalg.arrays.views import as_int8, restrided
from indexalg.buffers.call_plan import CallPlan
from indexalg.buffers.signature import Signature
from indexalg.buffers.specs import BufferSpec, spec_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.evaluate import evaluate

_T = TypeVar("_T")
_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


def packed_api(signature: Signature) -> Callable[[Callable[..., _T]], Callable[..., _T]]:
    """A decorator that validates each call, and gives the kernel flat views of the arrays.

    Args:
        signature: What the caller passes, in the order of `signature.parameters`.

    Returns:
        The decorator. The kernel also gets each size that it names, and its result is returned.

    Raises:
        IndexAlgError: The kernel's parameters do not fit the signature, when it is decorated.
        ArgumentError: A later call is wrong. The kernel then does not run.

    >>> from indexalg import Buffer
    >>> @packed_api(Signature({"x": Buffer(("n", "m"))}, {"y": Buffer(("n",))}))
    ... def first_column(x, y, *, m):
    ...     y[:] = x[::m]
    >>> y = np.zeros(2, "float32")
    >>> first_column(np.array([[1, 2], [3, 4]], "float32"), y)
    >>> y.tolist()
    [1.0, 3.0]
    """
    if not isinstance(signature, Signature):
        raise IndexAlgError(
            f"write @packed_api(signature) with a Signature, not {quoted(signature, 80)}"
        )
    spec = spec_of(signature)
    plan = spec.plan
    buffers = [(k, plan.buffers[n]) for k, n in enumerate(plan.parameters) if n in plan.buffers]

    def decorate(kernel: Callable[..., _T]) -> Callable[..., _T]:
        positional, keywords = _kernel_slots(kernel, plan)

        @functools.wraps(kernel, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def packed(*args: Any, **kwargs: Any) -> _T:
            arguments, sizes = spec.checked(args, kwargs)
            values = [*arguments, *sizes.values()]
            for k, buffer in buffers:
                values[k] = physical_view(buffer, values[k], sizes)
            named = {name: values[k] for name, k in keywords.items()}
            return kernel(*[values[k] for k in positional], **named)

        shown = [_Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD) for name in plan.parameters]
        packed.__dict__["__signature__"] = inspect.Signature(shown)
        return packed

    return decorate


def physical_view(buffer: BufferSpec, array: Any, sizes: Mapping[str, int]) -> Any:
    """The memory of a valid `array` as `buffer.flatten()` describes it."""
    geometry, element = buffer.geometry, buffer.element
    array = array if type(array) is np.ndarray else array.detach()
    array = as_int8(array) if element.item == "bool" else array
    is_compact = geometry.strides is None and not geometry.offset
    if is_compact and not geometry.separators and element.lanes == 1:
        return array.ravel()  # the usual case; it copies nothing, as the array is contiguous
    shape = array.shape[: len(geometry.shape)]
    if is_compact:
        extents = tuple([math.prod(shape[group]) for group in geometry.groups])
        return array.reshape(extents + element.lane_axis)
    offset, *steps = evaluate([geometry.offset, *geometry.steps], (), sizes)
    extents = geometry.extents_at(shape, steps, offset, max)
    if 0 in shape:
        return array.reshape(extents + element.lane_axis)
    pitches = evaluate(geometry.pitches, (), sizes)
    strides = [pitch * element.lanes if n > 1 else 1 for n, pitch in zip(extents, pitches)]
    if element.lane_axis:
        strides.append(1)
    return restrided(array, extents + element.lane_axis, strides, offset * element.lanes)


def _kernel_slots(kernel: Callable[..., Any], plan: CallPlan) -> tuple[list[int], dict[str, int]]:
    """What to pass by position and by keyword, as places in the arguments followed by the sizes."""
    try:
        wanted = list(inspect.signature(kernel).parameters.values())
    except (TypeError, ValueError):
        raise IndexAlgError(f"the kernel must be a Python function, not {quoted(kernel)}") from None
    arguments = {name: k for k, name in enumerate(plan.parameters)}
    sizes = {name: len(arguments) + k for k, name in enumerate(plan.sizes)}
    kinds = {each.kind for each in wanted}
    places = _by_name(wanted, arguments, sizes)
    taken = {name for name, k in places.items() if name not in plan.buffers or k == arguments[name]}
    left = [name for name in arguments if name not in taken]
    left = _by_order(wanted, left, plan, places)
    positional, keywords = _in_call_form(wanted, places)
    if _Parameter.VAR_POSITIONAL in kinds:
        positional += [arguments[name] for name in left]
        left = []
    if _Parameter.VAR_KEYWORD in kinds:
        spare = sizes | {name: arguments[name] for name in left}
        keywords = {k: v for k, v in spare.items() if k not in places} | keywords
        left = []
    if missing := [name for name in left if not _is_size(name, plan)]:
        raise IndexAlgError(f"the kernel has no parameter for {missing[0]}; {_choices(plan)}")
    return positional, keywords


def _is_size(name: str, plan: CallPlan) -> bool:
    """A kernel need not take the scalars that are sizes."""
    return name in plan.sizes and name not in plan.buffers


def _choices(plan: CallPlan) -> str:
    sizes = ", ".join(plan.sizes) or "none"
    return f"the parameters are ({', '.join(plan.parameters)}), and the sizes are: {sizes}"


def _by_name(
    wanted: list[_Parameter], arguments: dict[str, int], sizes: dict[str, int]
) -> dict[str, int]:
    """Where a buffer and a size share a name, a keyword-only parameter means the size."""
    places = {}
    for each in wanted:
        known = arguments | sizes if each.kind == each.KEYWORD_ONLY else sizes | arguments
        if each.name in known and each.kind in (*_POSITIONAL, each.KEYWORD_ONLY):
            places[each.name] = known[each.name]
    return places


def _by_order(
    wanted: list[_Parameter], left: list[str], plan: CallPlan, places: dict[str, int]
) -> list[str]:
    """Give the arguments `left` to positional parameters of other names; returns the rest."""
    others = [each for each in wanted if each.kind in _POSITIONAL and each.name not in places]
    is_variadic = any(each.kind == each.VAR_POSITIONAL for each in wanted)
    if not is_variadic and sum(each.default is each.empty for each in others) < len(left):
        left = [name for name in left if not _is_size(name, plan)]
    order = list(plan.parameters)
    places.update({each.name: order.index(name) for each, name in zip(others, left)})
    for each in wanted:
        is_single = each.kind in (*_POSITIONAL, each.KEYWORD_ONLY)
        if is_single and each.name not in places and each.default is each.empty:
            raise IndexAlgError(f"nothing is there for the kernel's {each.name}; {_choices(plan)}")
    return left[len(others) :]


def _in_call_form(
    wanted: list[_Parameter], places: dict[str, int]
) -> tuple[list[int], dict[str, int]]:
    """By position up to the first parameter that keeps its default, and by keyword from there."""
    leading = [each.name for each in wanted if each.kind in _POSITIONAL]
    leading = list(itertools.takewhile(lambda name: name in places, leading))
    return [places[name] for name in leading], {k: v for k, v in places.items() if k not in leading}
