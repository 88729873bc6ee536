"""Check any call against a plan, field by field, and say what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from indexalg.arrays.dlpack import other_device
from indexalg.arrays.views import (
    ArrayView,
    allocation_of,
    byte_offset,
    byte_span,
    library_of,
    read_only_note,
    stays_in_allocation,
    view_of,
)
from indexalg.buffers.call_plan import CallPlan, Measure
from indexalg.buffers.call_sizes import CallSizes
from indexalg.buffers.geometry import row_major, same_strides
from indexalg.buffers.scalar import ScalarSpec
from indexalg.buffers.specs import BufferSpec
from indexalg.errors import ArgumentError, IndexAlgError
from indexalg.expr.printing import tuple_text

# The arguments in call order, as arrays and Python numbers, and the sizes.
CheckedCall: TypeAlias = tuple[Sequence[Any], dict[str, int]]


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


def check_call(plan: CallPlan, args: Sequence[Any]) -> CheckedCall:
    given = {
        name: spec.checked(name, value) if isinstance(spec, ScalarSpec) else _view(name, value)
        for (name, spec), value in zip(plan.parameters.items(), args)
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
    check_each(_check_allocation, _check_offset_factor)
    solution.check("offset")
    check_each(_check_alignment)
    _check_one_device({name: view.device for name, _, view in arrays})
    for name, value in zip(plan.parameters, args):
        if name in plan.outputs and not given[name].writable:
            message = f"{name} is read-only, but an output must be writable{read_only_note(value)}"
            raise ArgumentError(message, name, "writable", True, False)
    plain = [each.array if isinstance(each, ArrayView) else each for each in given.values()]
    return plain, {name: solution.sizes[name] for name in plan.sizes}


def _view(name: str, value: Any) -> ArrayView:
    kind, library = type(value).__name__, library_of(value)
    if library.is_wrapper(value):
        message = f"{name} is a sparse, traced or wrapping {kind}; pass a plain, dense tensor"
        raise ArgumentError(message, name, "type", "array", kind)
    if not library.is_resolved(value):
        message = (
            f"{name} is a lazy conjugate or negation, so its memory does not hold its values; "
            f"pass {name}.resolve_conj().resolve_neg()"
        )
        raise ArgumentError(message, name, "type", "array", "lazy tensor")
    try:
        return view_of(value)
    except IndexAlgError as error:
        if not library.has_devices and (device := other_device(value)):
            message = f"{name} is on the DLPack device {device}, not on the CPU: {error}"
            raise ArgumentError(message, name, "device", "cpu", device) from None
        raise ArgumentError(f"{name}: {error}", name, "type", "array", kind) from None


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
    if not buffer.element.is_dtype_of(view.array):
        expected, is_swapped = buffer.element.item, not getattr(view.array.dtype, "isnative", True)
        note = " in a byte order that is not this machine's" if is_swapped else ""
        message = f"{name}.dtype is {view.dtype}{note}, but must be {expected}"
        raise ArgumentError(message, name, "dtype", expected, view.dtype)


def _in_units(nbytes: int, unit: int) -> Any:
    return Fraction(nbytes, unit) if nbytes % unit else nbytes // unit


def _measured(plan: CallPlan, measure: Measure, given: Any) -> Any:
    if measure.field == "value":
        return given
    if measure.field == "shape":
        return given.shape[measure.axis]
    nbytes = given.strides[measure.axis] if measure.field == "strides" else byte_offset(given)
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
        cause = "a negative stride needs a Buffer with an elem_offset, where its flat view starts"
    else:
        return
    shown = f"({actual[0]},)" if len(actual) == 1 else f"({', '.join(map(str, actual))})"
    message = f"{name}.strides is {shown} in items of {view.dtype}, but {cause}"
    raise ArgumentError(message, name, "strides", expected, actual)


def _check_allocation(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    if not stays_in_allocation(view.array):
        held, span = allocation_of(view.array), byte_span(view)
        ends = span.start - held.start, span.stop - held.start
        reach = f"reaches from byte {ends[0]} to byte {ends[1]} of an allocation that holds"
        cause = f"{reach} {len(held)}" if held else "has elements, but its memory was freed"
        raise ArgumentError(f"{name} {cause}", name, "strides", (0, len(held)), ends)


def _check_offset_factor(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    factor = buffer.offset_factor
    if factor > 1 and buffer.geometry.offset:
        offset = _in_units(byte_offset(view), buffer.element.nbytes)
        if offset % factor:
            expected = f"a multiple of {factor}"
            message = f"the offset of {name} is {offset} in elements, but must be {expected}"
            raise ArgumentError(f"{message}, its offset_factor", name, "offset", expected, offset)


def _check_alignment(name: str, buffer: BufferSpec, view: ArrayView) -> None:
    needed = buffer.alignment or buffer.element.alignment
    has_offset = bool(buffer.geometry.offset)
    start = view.address - (byte_offset(view) if has_offset else 0)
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
