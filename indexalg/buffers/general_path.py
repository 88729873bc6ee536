"""Check any call against a plan, field by field, and say what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from indexalg.arrays.allocation import allocation_of, byte_span
from indexalg.arrays.views import ArrayView, is_tensor, view_of
from indexalg.buffers.call_plan import CallPlan, Measure
from indexalg.buffers.call_sizes import CallSizes
from indexalg.buffers.geometry import row_major, same_strides
from indexalg.buffers.scalar import ScalarSpec
from indexalg.buffers.specs import BufferSpec
from indexalg.errors import ArgumentError, IndexAlgError
from indexalg.expr.printing import tuple_text

_DLPACK_CPU = 1


def in_call_order(plan: CallPlan, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    names = list(plan.parameters)
    rest = names[len(args) :]
    if len(args) <= len(names) and kwargs.keys() == set(rest):
        return [*args, *[kwargs[name] for name in rest]]
    count = len(args) + len(kwargs)
    if strays := [name for name in kwargs if name not in rest]:
        name = strays[0]
        cause = f"{name} is given twice" if name in names else f"there is no parameter {name!r}"
    else:
        name = next((name for name in rest if name not in kwargs), "")
        cause = f"{count} given, so {name} is missing" if name else f"{count} given"
    noun = "argument" if len(names) == 1 else "arguments"
    message = f"the call takes {len(names)} {noun} ({', '.join(names)}), but {cause}"
    if plan.added:
        message += f"; {', '.join(plan.added)} cannot be found from the arrays"
    raise ArgumentError(message, name or None, "count", len(names), count)


def check_call(plan: CallPlan, args: Sequence[Any]) -> tuple[list[Any], dict[str, int]]:
    """The arguments as arrays and Python numbers, and the sizes."""
    given = {
        name: each.checked(name, value) if isinstance(each, ScalarSpec) else _view(name, value)
        for (name, each), value in zip(plan.parameters.items(), args)
    }
    arrays = [(name, buffer, given[name]) for name, buffer in plan.buffers.items()]

    def check_each(*checks: Any) -> None:
        for check in checks:
            for array in arrays:
                check(*array)

    check_each(_check_rank, _check_dtype)
    values = [_measured(plan, measure, given[measure.argument]) for measure in plan.measures]
    unused = [k for k, m in enumerate(plan.measures) if _is_unused(m, given[m.argument])]
    solution = CallSizes(plan, values, frozenset(unused))
    solution.check("value")
    solution.check("shape")
    check_each(_check_strides)
    solution.check("strides")
    check_each(_check_stays_in_owner, _check_offset_factor)
    solution.check("offset")
    check_each(_check_alignment)
    _check_one_device({name: view.device for name, _, view in arrays})
    for name in plan.outputs:
        if not given[name].writable:
            message = f"{name} is read-only, but an output must be writable"
            raise ArgumentError(message, name, "writable", True, False)
    plain = [each.array if isinstance(each, ArrayView) else each for each in given.values()]
    return plain, {name: solution.sizes[name] for name in plan.sizes}


def _view(name: str, value: Any) -> ArrayView:
    try:
        view = view_of(value)
    except IndexAlgError as error:
        is_foreign = hasattr(value, "__dlpack_device__") and not isinstance(value, type)
        device = tuple(value.__dlpack_device__()) if is_foreign and not is_tensor(value) else ()
        if device and device[0] != _DLPACK_CPU:
            message = f"{name} is on the DLPack device {device}, not on the CPU: {error}"
            raise ArgumentError(message, name, "device", "cpu", device) from None
        raise ArgumentError(
            f"{name}: {error}", name, "type", "array", type(value).__name__
        ) from None
    if is_tensor(value) and (value.is_conj() or value.is_neg()):
        message = (
            f"{name} is a lazy conjugate or negation, so its memory does not hold its values; "
            f"pass {name}.resolve_conj().resolve_neg()"
        )
        raise ArgumentError(message, name, "type", "array", "lazy tensor")
    return view


def _check_rank(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    lane_axis = buffer.element.lane_axis
    shape = buffer.geometry.shape + lane_axis
    if len(view.shape) != len(shape):
        message = (
            f"{name}.ndim is {len(view.shape)}, but must be {len(shape)}: "
            f"its shape is {view.shape}, and must be {tuple_text(shape)}"
        )
        if lane_axis:
            message += f", its last axis being the lanes of {buffer.element.name}"
        if buffer.transforms:
            message += "; its layout.pack makes that from a logical array"
        raise ArgumentError(message, name, "ndim", len(shape), len(view.shape))


def _check_dtype(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    expected = buffer.element.item
    is_swapped = not getattr(view.array.dtype, "isnative", True)
    if view.dtype != expected or (is_swapped and buffer.element.numpy is None):
        note = " in a byte order that is not this machine's" if is_swapped else ""
        message = f"{name}.dtype is {view.dtype}{note}, but must be {expected}"
        raise ArgumentError(message, name, "dtype", expected, view.dtype)


def _in_units(nbytes: int, unit: int) -> Any:
    return Fraction(nbytes, unit) if nbytes % unit else nbytes // unit


def _offset_in_bytes(view: ArrayView) -> int:
    """From the start of the allocation to the first element."""
    if 0 in view.shape:
        return 0
    if is_tensor(view.array):
        return int(view.array.storage_offset() * view.itemsize)
    return view.address - allocation_of(view.array).start


def _measured(plan: CallPlan, measure: Measure, given: Any) -> Any:
    if measure.field == "value":
        return given
    if measure.field == "shape":
        return given.shape[measure.axis]
    nbytes = given.strides[measure.axis] if measure.field == "strides" else _offset_in_bytes(given)
    return _in_units(nbytes, plan.buffers[measure.argument].element.nbytes)


def _is_unused(measure: Measure, given: Any) -> bool:
    if measure.field in ("value", "shape"):
        return False
    return 0 in given.shape or (measure.field == "strides" and given.shape[measure.axis] == 1)


def _check_strides(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    """What holds of strides whatever the sizes are."""
    actual = tuple([_in_units(stride, view.itemsize) for stride in view.strides])
    expected: object
    if buffer.geometry.strides is None:
        expected = row_major(view.shape)
        if same_strides(view.shape, actual, expected):
            return
        cause = (
            f"a C-contiguous {view.shape} array has {expected}; "
            "pass a contiguous copy, or give the Buffer symbolic strides"
        )
    elif 0 in view.shape:
        return
    elif buffer.element.lane_axis and actual[-1] != 1:
        expected, cause = 1, f"the lanes of {buffer.element.name} must lie side by side"
    elif not buffer.geometry.offset and byte_span(view).start < view.address:
        expected = "no negative stride"
        cause = (
            "a negative stride needs a Buffer with an elem_offset, as its flat view starts there"
        )
    else:
        return
    shown = f"({actual[0]},)" if len(actual) == 1 else f"({', '.join(map(str, actual))})"
    message = f"{name}.strides is {shown} in items of {view.dtype}, but {cause}"
    raise ArgumentError(message, name, "strides", expected, actual)


def _check_stays_in_owner(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    """Only `as_strided` or a storage that was shrunk gives an array that fails this."""
    if (buffer.geometry.strides is None and not buffer.geometry.offset) or 0 in view.shape:
        return
    held, span = allocation_of(view.array), byte_span(view)
    if span.start < held.start or span.stop > held.stop:
        ends = span.start - held.start, span.stop - held.start
        message = (
            f"{name} reaches from byte {ends[0]} to byte {ends[1]} of an allocation "
            f"that holds {len(held)}"
        )
        raise ArgumentError(message, name, "strides", (0, len(held)), ends)


def _check_offset_factor(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    factor = buffer.offset_factor
    if factor > 1 and buffer.geometry.offset:
        offset = _in_units(_offset_in_bytes(view), buffer.element.nbytes)
        if offset % factor:
            expected = f"a multiple of {factor}"
            message = f"the offset of {name} is {offset} in elements, but must be {expected}"
            raise ArgumentError(f"{message}, its offset_factor", name, "offset", expected, offset)


def _check_alignment(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    needed = buffer.alignment or buffer.element.alignment
    has_offset = bool(buffer.geometry.offset)
    start = view.address - (_offset_in_bytes(view) if has_offset else 0)
    if start % needed and 0 not in view.shape:
        subject = f"the allocation of {name}" if has_offset else name
        actual = start & -start
        message = f"{subject} has an alignment of {actual}, but must be aligned to {needed} bytes"
        raise ArgumentError(message, name, "alignment", needed, actual)


def _check_one_device(devices: Mapping[str, str]) -> None:
    first = next(iter(devices), "")
    for name, device in devices.items():
        if device != devices[first]:
            message = f"{name} is on the device {device}, but {first} is on {devices[first]}"
            raise ArgumentError(message, name, "device", devices[first], device)
