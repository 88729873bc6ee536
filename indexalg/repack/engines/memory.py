"""The bytes under a numpy array: where they are, and views of them."""

from __future__ import annotations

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
