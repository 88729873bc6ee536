"""The parts of a generated check that hold whatever the sizes are, as in the general path."""

from __future__ import annotations

import re
import sys

from indexalg.arrays.dtypes import ElementType
from indexalg.buffers.scalar import ScalarSpec
from indexalg.buffers.specs import BufferSpec
from indexalg.codegen.check_writer import INT64_MAX, CheckWriter, any_of, literal, shown
from indexalg.errors import IndexAlgError
from indexalg.expr.printing import tuple_text

_KINDS = {"int": "kDLInt", "uint": "kDLUInt", "float": "kDLFloat", "bfloat": "kDLBfloat"}
# Older releases of dlpack.h have no names for these codes.
_CODES = {
    "complex32": (5, 32, 1),
    "complex64": (5, 64, 1),
    "complex128": (5, 128, 1),
    "bool": (6, 8, 1),
    "float8_e3m4": (7, 8, 1),
    "float8_e4m3": (8, 8, 1),
    "float8_e4m3b11fnuz": (9, 8, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e4m3fnuz": (11, 8, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e5m2fnuz": (13, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "float4_e2m1fn_x2": (17, 4, 2),
}


def _dlpack_dtype(name: str, element: ElementType) -> tuple[object, int, int]:
    """The code, bits and lanes of one item."""
    if match := re.fullmatch(r"(u?int|b?float)(8|16|32|64)", element.item):
        return _KINDS[match[1]], int(match[2]), 1
    if element.prefix == "torch." and (match := re.fullmatch(r"(u?int)[1-7]", element.item)):
        return _KINDS[match[1]], 8, 1  # as torch exports them
    if element.item not in _CODES:
        raise IndexAlgError(
            f"{name} has the dtype {element.name}, which a DLTensor cannot show; describe its "
            "memory as integers such as uint8, or give narrow elements a Layout with bits="
        )
    return _CODES[element.item]


def scalar_type(scalar: ScalarSpec) -> str:
    """A narrow number is taken in a wide type, so that C does not cut it down before the check."""
    if scalar.kind is int:
        return "uint64_t" if scalar.limits[1] > INT64_MAX else "int64_t"
    if scalar.kind is float:
        return "float" if scalar.dtype == "float32" else "double"
    return "bool" if scalar.kind is bool else "ia_complex"


def check_scalar(out: CheckWriter, name: str, scalar: ScalarSpec) -> None:
    value, (least, most) = out.parameters[name], scalar.limits
    beyond = f"which is out of the range of {scalar.dtype}"
    if scalar.kind is int and most < INT64_MAX:
        message = f"{name} is {shown(value)}, {beyond} ({least} to {most})"
        out.refuse_if([f"{value} < {least} || {value} > {most}"], "value", message)
    elif scalar.kind is int:
        if _is_computed_with(out, name):
            outside = "== INT64_MIN" if least < 0 else "> (uint64_t)INT64_MAX"
            message = f"{name} is a size, so its magnitude must be less than 2**63"
            out.refuse_if([f"{value} {outside}"], "value", message)
        else:
            out.line(f"(void){value};")
    elif scalar_type(scalar) in ("bool", "float") or most >= sys.float_info.max:
        out.line(f"(void){value};")
    else:
        parts = [f"{value}.real", f"{value}.imag"] if scalar.kind is complex else [value]
        exceeds = [f"{out.optional('ia_exceeds')}({part}, {most!r})" for part in parts]
        number = " + ".join(shown(part, "real") for part in parts)
        message = f"{name} is {number}{'j' if scalar.kind is complex else ''}, {beyond}"
        out.refuse_if([any_of(exceeds)], "value", message)


def _is_computed_with(out: CheckWriter, name: str) -> bool:
    """A seed, say, is a size that nothing reads, and may have any value."""
    plan = out.plan
    is_constrained = any(name in each.sizes for each in (*plan.guards, *plan.requirements))
    return is_constrained or name in plan.shaping_sizes or len(plan.measures_with(name)) > 1


def check_present(out: CheckWriter, name: str) -> None:
    message = f"{name} is null, but its type must be a DLTensor"
    out.refuse_if([f"!{out.parameters[name]}"], "type", message)


def check_rank(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    tensor, element, rank = out.parameters[name], buffer.element, len(buffer.geometry.shape)
    shape = buffer.geometry.shape + element.lane_axis
    message = (
        f"{name}.ndim is {shown(f'(int64_t){tensor}->ndim')}, but must be {len(shape)}: "
        f"its shape must be {tuple_text(shape)}"
    )
    if element.lane_axis:
        message += f", its last axis being the lanes of {element.name}"
    if element.lane_axis and _dlpack_dtype(name, element)[2] == 1:
        copy, axes = (out.names.fresh(f"{tensor.rstrip('_')}_{end}") for end in ("copy", "axes"))
        out.line(f"DLTensor {copy};")
        out.line(f"int64_t {axes}[{2 * len(shape)}];")
        unfold = out.optional("ia_with_lane_axis")
        out.line(f"{tensor} = {unfold}({tensor}, {rank}, {element.lanes}, &{copy}, {axes});")
    if buffer.transforms:
        message += "; its layout.pack makes that from a logical array"
    out.refuse_if([f"{tensor}->ndim != {len(shape)}"], "ndim", message)


def check_dtype(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    tensor, (code, bits, lanes) = out.parameters[name], _dlpack_dtype(name, buffer.element)
    message = f"{name}.dtype is {shown(tensor, 'dtype')}, but must be {buffer.element.item}"
    out.refuse_if([f"!ia_has_dtype({tensor}, {code}, {bits}, {lanes})"], "dtype", message)


def check_well_formed(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    """What no Python array gets wrong."""
    tensor = out.parameters[name]
    if buffer.geometry.shape or buffer.element.lane_axis:
        message = f"{name}.shape is {shown(tensor, 'shape')}, but must hold extents of 0 or more"
        out.refuse_if([f"!ia_has_shape({tensor})"], "shape", message)
    message = f"{name}.data is null, but its type and shape need memory"
    out.refuse_if([f"!{tensor}->data", f"!ia_is_empty({tensor})"], "type", message)


def check_strides(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    tensor, geometry, element = out.parameters[name], buffer.geometry, buffer.element
    start = f"{name}.strides is {shown(tensor, 'strides')} in items of {element.item}, but"
    if geometry.strides is None:
        message = (
            f"{start} a C-contiguous {shown(tensor, 'shape')} array has {shown(tensor, 'compact')}"
            "; pass a contiguous copy, or give the Buffer symbolic strides"
        )
        if geometry.shape or element.lane_axis:
            out.refuse_if([f"!ia_is_compact({tensor})"], "strides", message)
        return
    if element.lane_axis:
        is_apart = f"ia_stride({tensor}, {len(geometry.shape)}) != 1"
        message = f"{start} the lanes of {element.name} must lie side by side"
        out.refuse_if([f"!ia_is_empty({tensor})", is_apart], "strides", message)
    if not geometry.offset:
        cause = "a negative stride needs a Buffer with an elem_offset, where its flat view starts"
        out.refuse_if([f"ia_runs_backwards({tensor})"], "strides", f"{start} {cause}")


def check_allocation(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    """A `DLTensor` shows where its allocation starts, but not where it ends."""
    tensor = out.parameters[name]
    lowest = f"ia_lowest_byte({tensor})"
    message = f"{name}.shape, {name}.strides and the offset of {name} overflow 64 bits"
    out.refuse_if([f"{lowest} == IA_NONE"], "strides", message)
    if buffer.geometry.offset and buffer.geometry.strides is not None:
        message = (
            f"{name} reaches from byte {shown(lowest)} of its allocation, as {name}.strides is "
            f"{shown(tensor, 'strides')}; data must be the start of the allocation, and "
            "byte_offset lead to the first element"
        )
        out.refuse_if([f"{lowest} < 0"], "strides", message)


def check_offset_factor(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    factor, nbytes = buffer.offset_factor, buffer.element.nbytes
    if factor > 1 and buffer.geometry.offset:
        offset = f"ia_byte_offset({out.parameters[name]})"
        message = (
            f"the offset of {name} is {shown(f'{offset}, INT64_C({nbytes})', 'ratio')} in "
            f"elements, but must be a multiple of {factor}, its offset_factor"
        )
        out.refuse_if([f"{offset} % {literal(factor * nbytes)} != 0"], "offset", message)


def check_alignment(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    tensor, needed = out.parameters[name], buffer.alignment or buffer.element.alignment
    if buffer.geometry.offset:
        subject, actual = f"the allocation of {name}", f"ia_alignment({tensor}, 0)"
    else:
        subject, actual = name, f"ia_alignment({tensor}, {tensor}->byte_offset)"
    if needed > 1:
        message = (
            f"{subject} has an alignment of {shown(actual)}, but must be aligned to {needed} bytes"
        )
        out.refuse_if([f"{actual} % {literal(needed)} != 0"], "alignment", message)


def check_device(out: CheckWriter, name: str, buffer: BufferSpec) -> None:
    first = next(iter(out.plan.buffers))
    if name != first:
        this, that = out.parameters[name], out.parameters[first]
        message = (
            f"{name} is on the device {shown(this, 'device')}, "
            f"but {first} is on {shown(that, 'device')}"
        )
        out.refuse_if([f"!ia_share_a_device({this}, {that})"], "device", message)
