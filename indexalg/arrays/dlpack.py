"""DLPack arrays as numpy arrays, which are writable only where a write reaches the producer.

Numpy does the import. It would take a copy for the array itself, and it refuses bfloat16 and
float8, so the header of the tensor is read on the way. The structs are those of `dlpack.h`.
"""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError

_CPU = 1  # a device type
_UINT = 1  # a type code
_IS_COPIED = 2  # a flag

# The floats that numpy lacks, by type code and bits.
EXTRA_FLOAT_CODES = {
    (4, 16): "bfloat16",
    (7, 8): "float8_e3m4",
    (8, 8): "float8_e4m3",
    (9, 8): "float8_e4m3b11fnuz",
    (10, 8): "float8_e4m3fn",
    (11, 8): "float8_e4m3fnuz",
    (12, 8): "float8_e5m2",
    (13, 8): "float8_e5m2fnuz",
    (14, 8): "float8_e8m0fnu",
}


class _Header(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("header", _Header),
    )


def _capsule_function(name: str, result: type) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_has_name = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_address_in = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)


class _Export:
    """Stands between numpy and a producer, and notes what the producer hands over."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.is_copy = False
        self.extra_float: str | None = None

    def to_numpy(self) -> Any:
        """An extra float comes as the unsigned integer of its width."""
        try:
            return np.from_dlpack(self)
        finally:
            if self.extra_float:  # some producers hand out the same header again
                self._header.code = self._code

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._capsule = self._ask(options)  # which keeps the header alive
        if _has_name(capsule, b"dltensor_versioned"):
            managed = _Versioned.from_address(_address_in(capsule, b"dltensor_versioned"))
            if managed.version[0] != 1:
                raise BufferError(f"DLPack {managed.version[0]} is not known")
            self.is_copy |= bool(managed.flags & _IS_COPIED)
            header = managed.header
        else:
            header = _Header.from_address(_address_in(capsule, b"dltensor"))
        self.has_memory = header.data is not None
        self.extra_float = EXTRA_FLOAT_CODES.get((header.code, header.bits))
        if self.extra_float:
            self._header, self._code = header, header.code
            header.code = _UINT
        return capsule

    def _ask(self, options: dict[str, Any]) -> Any:
        """Without `options`, numpy speaks the protocol before 1.0, and gives a read-only array."""
        if options:
            try:
                return self._producer.__dlpack__(**options | {"copy": False})
            except (BufferError, RuntimeError, ValueError):
                self.is_copy = True
        return self._producer.__dlpack__(**options)


def from_dlpack(producer: Any) -> Any:
    export = _Export(producer)
    try:
        array = export.to_numpy()
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise IndexAlgError(
            f"numpy cannot view this DLPack array ({error}); pass torch.from_dlpack(array)"
        ) from None
    if array.size and not export.has_memory:  # numpy has allocated some in its place
        raise IndexAlgError("this DLPack array has elements, but no memory")
    if export.is_copy:
        array.flags.writeable = False
    return array.view(_ml_dtype(export.extra_float)) if export.extra_float else array


def other_device(value: Any) -> tuple[int, ...] | None:
    """The type and number of the device, if `value` is a DLPack array that is not on the CPU."""
    try:
        kind, number = value.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None
    return None if kind == _CPU else (kind, number)


def _ml_dtype(name: str) -> Any:
    try:
        return getattr(importlib.import_module("ml_dtypes"), name)
    except (AttributeError, ImportError):
        raise IndexAlgError(
            f"a DLPack array of {name} needs ml_dtypes 0.5 or later; "
            "install that, or pass torch.from_dlpack(array)"
        ) from None
