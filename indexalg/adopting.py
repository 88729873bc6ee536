"""Refuse what `numpy.asarray` would lose without a word: a mask, or a value in a list."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError

_NESTS = list, tuple, deque
_MOST_AXES = 64


def exact_array(value: Any) -> Any:
    """The common type of a list may round its integers, or wrap its times."""
    array = np.asarray(value := unmasked(value))
    if not isinstance(value, _NESTS):
        return array
    is_wide = array.dtype in (np.float64, np.complex128)
    doubtful = np.abs(array) >= 2**53 if is_wide else array.dtype.kind in "Mm"
    if np.any(doubtful):
        for given, held in zip(np.asarray(value, object)[doubtful].flat, array[doubtful].flat):
            if _is_changed(given, held):
                raise IndexAlgError(f"numpy would round or wrap {given} in a list; pass an array")
    return array


def _is_changed(given: Any, held: Any) -> bool:
    if isinstance(given, np.datetime64 | np.timedelta64):
        return bool(held.astype(given.dtype) != given and not np.isnat(given))
    is_integer = isinstance(given, int | np.integer) and isinstance(held, np.inexact)
    return is_integer and int(given) != held.item()


def unmasked(value: Any) -> Any:
    """`value`, with each array in it as numpy's. A mask may hide at any depth of a list."""
    if hasattr(value, "__array__"):
        if isinstance(array := np.asanyarray(value), np.ma.MaskedArray):
            raise IndexAlgError("a masked array would lose its mask; pass its .data or .filled()")
        return array if array.ndim else value  # which may be an element of an array of objects
    if isinstance(value, _NESTS) and _holds_arrays(value):
        return [unmasked(part) for part in value]
    return value


def _holds_arrays(parts: Any) -> bool:
    """A whole level at a time, as a call for each row would take longer than the copy."""
    for _ in range(_MOST_AXES):
        kinds = set(map(type, parts))
        if any(hasattr(kind, "__array__") and not issubclass(kind, np.generic) for kind in kinds):
            return True
        if not any(issubclass(kind, _NESTS) for kind in kinds):
            break
        parts = list(itertools.chain(*[part for part in parts if isinstance(part, _NESTS)]))
    return False
