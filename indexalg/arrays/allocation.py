"""The memory that an array's owner holds, and other views of that memory."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from indexalg.arrays.views import ArrayView, is_tensor, view_of


def byte_span(view: ArrayView) -> range:
    """The addresses from the lowest to the highest byte of an array."""
    if 0 in view.shape:
        return range(view.address, view.address)
    reaches = [stride * (extent - 1) for stride, extent in zip(view.strides, view.shape)]
    below = sum([reach for reach in reaches if reach < 0])
    return range(view.address + below, view.address + sum(reaches) - below + view.itemsize)


def allocation_of(array: Any) -> range:
    """The addresses that the owner of `array` holds.

    DLPack does not say who the owner is, so there it is the outermost array that can be seen.

    >>> len(allocation_of(np.zeros(10, "int16")[3:5]))
    20
    """
    owner = outermost = array
    while not is_tensor(owner):
        if isinstance(owner, np.ndarray):
            outermost = owner
            if owner.flags.owndata:
                return _span_of(owner)
        try:
            base = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        except ValueError:  # a memoryview that was released
            return range(0)
        if base is None:
            return _held_by(owner, outermost)
        owner = base
    storage = owner.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _held_by(owner: Any, outermost: Any) -> range:
    """The buffer of an `owner` that is no array, or else the span of the array made from it."""
    try:
        held = _span_of(np.frombuffer(owner, np.uint8))
    except (BufferError, TypeError, ValueError):
        held = range(0)
    if isinstance(owner, mmap.mmap | bytearray):  # these can be closed or resized under an array
        return held
    span = _span_of(outermost)
    return held if span.start in held else span


def _span_of(array: Any) -> range:
    if array.flags.forc:  # contiguous, which is much quicker to measure
        address = array.ctypes.data
        return range(address, address + array.nbytes)
    return byte_span(view_of(array.view(np.ndarray)))


def stays_in_allocation(array: Any) -> bool:
    """False where the owner has freed or moved its memory, or `as_strided` reaches past it."""
    span = byte_span(view_of(array)) if is_tensor(array) else _span_of(array)
    held = allocation_of(array)
    return not span or (held.start <= span.start and span.stop <= held.stop)


def has_fixed_owner(array: Any) -> bool:
    """Whether `array` was sliced from `bytes`, or from a tensor, which torch then never resizes."""
    while type(array) is np.ndarray:
        array = array.base
    return is_tensor(array) or type(array) is bytes


def byte_offset(view: ArrayView) -> int:
    """From the start of the allocation to the first element."""
    if 0 in view.shape:
        return 0
    if is_tensor(view.array):
        return int(view.array.storage_offset() * view.itemsize)
    return view.address - allocation_of(view.array).start


def restrided(array: Any, shape: Sequence[int], strides: Sequence[int], lead: int = 0) -> Any:
    """A view that starts `lead` items before `array`; strides count items. It checks no bounds."""
    if is_tensor(array):
        return array.as_strided(shape, strides, array.storage_offset() - lead)
    width = array.itemsize
    raw = array.view(f"V{width}")  # `as_strided` cannot describe every float8
    start = as_strided(raw, (2,), (-lead * width,))[1:] if lead else raw
    return as_strided(start, shape, [stride * width for stride in strides]).view(array.dtype)


def as_int8(array: Any) -> Any:
    return array.view(sys.modules["torch"].int8 if is_tensor(array) else np.int8)
