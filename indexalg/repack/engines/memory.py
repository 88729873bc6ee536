"""The bytes under a numpy array, addressed from its first element."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from indexalg.repack.blocks import Array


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

    def view(
        self, item: np.dtype[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Array:
        return np.ndarray(shape, item, self._bytes, self._origin + offset, strides)
