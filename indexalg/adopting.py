"""Refuse what `numpy.asarray` would lose without a word: a mask, or the digits of an integer."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError


def as_array(value: Any) -> Any:
    array = np.asarray(value := unmasked(value))
    is_rounded = array.dtype.kind in "fc" and isinstance(value, list | tuple | deque)
    if is_rounded and (large := np.abs(array) >= 2**53).any():
        for given, held in zip(np.asarray(value, object)[large], array[large].tolist()):
            if isinstance(given, int | np.integer) and int(given) != held:
                raise IndexAlgError(f"numpy would round {given} in this list; pass an array")
    return array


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
