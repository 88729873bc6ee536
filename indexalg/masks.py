"""Refuse a masked array, whose mask `numpy.asarray` drops without a word."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError


def unmasked(value: Any) -> Any:
    """`value`, with each array in it as numpy's. A mask may hide at any depth of a list."""
    if hasattr(value, "__array__"):
        if isinstance(array := np.asanyarray(value), np.ma.MaskedArray):
            raise IndexAlgError("a masked array would lose its mask; pass its .data or .filled()")
        return array if array.ndim else value  # which may be an element of an array of objects
    if isinstance(value, list | tuple | deque) and any(map(_may_be_masked, set(map(type, value)))):
        return [unmasked(part) for part in value]
    return value


def _may_be_masked(kind: type) -> bool:
    is_array = hasattr(kind, "__array__") and not issubclass(kind, np.generic)
    return is_array or issubclass(kind, list | tuple | deque)
