"""The bytes under a numpy array: where they are, and which of them belong to it."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from indexalg.nests.listing import Array

# Between two strided views numpy moves numbers several times as fast as raw bytes.
_FAST_ITEMS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}


def item_dtype(width: int) -> np.dtype[Any]:
    return np.dtype(_FAST_ITEMS.get(width, f"V{width}"))


class Memory:
    """Keeps the array alive. A view that would leave the array's bytes is refused by numpy."""

    __slots__ = ("_bytes", "_origin")

    def __init__(self, array: Array) -> None:
        self._bytes, self._origin = array, 0
        if array.flags.forc:
            return
        reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape)]
        self._origin = -sum([reach for reach in reaches if reach < 0])
        interface = {
            "data": (array.ctypes.data - self._origin, False),
            "shape": (sum(map(abs, reaches)) + array.itemsize,),
            "typestr": "|u1",
            "version": 3,
        }
        self._bytes = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))

    @property
    def address(self) -> int:
        return self._bytes.ctypes.data + self._origin

    def all_bytes(self) -> tuple[Array, int]:
        """A flat view, and where in it the offset 0 is."""
        return np.ndarray(self._bytes.nbytes, np.uint8, self._bytes), self._origin

    def view(
        self, item: np.dtype[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Array:
        return np.ndarray(shape, item, self._bytes, self._origin + offset, strides)


def field_views(array: Array) -> list[Array]:
    """Views that together hold the fields of each record, and none of the bytes between them.

    In a view such as `records[["x", "y"]]`, those bytes are the other fields.
    """
    if not array.dtype.names or array.dtype.hasobject:  # numpy copies objects field by field
        return [array]
    edges = np.flatnonzero(np.diff(_used_bytes(array.dtype), prepend=False, append=False))
    runs = edges.reshape(-1, 2).tolist()
    return [array.getfield(np.dtype(f"V{stop - start}"), start) for start, stop in runs]


def _used_bytes(dtype: np.dtype[Any]) -> Array:
    if dtype.subdtype:
        return np.tile(_used_bytes(dtype.base), math.prod(dtype.shape))
    if dtype.fields is None:
        return np.ones(dtype.itemsize, bool)
    used = np.zeros(dtype.itemsize, bool)
    for field, offset, *_ in dtype.fields.values():
        used[offset : offset + field.itemsize] |= _used_bytes(field)
    return used
