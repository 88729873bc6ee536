"""Refuse what `numpy.asarray` would lose without a word: a mask, or a value in a list."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError, quoted

_NESTS = list, tuple, deque
_MOST_AXES = 64


def exact_array(value: Any) -> Any:
    """The common type of a list may round its integers, or wrap its times."""
    array = np.asarray(value := unmasked(value))
    if isinstance(value, (*_NESTS, range)):
        is_wide = array.dtype in (np.float64, np.complex128)
        if (np.abs(array) >= 2**53).any() if is_wide else array.dtype.kind in "Mm":
            _check_is_kept(value, array)
    return array


def _check_is_kept(given: Any, held: Any) -> None:
    if isinstance(given, (*_NESTS, range)):
        for part, held_part in zip(given, held):
            if type(part) is not float:
                _check_is_kept(part, held_part)
        return
    own = np.asarray(given)
    if own.dtype.kind in "Mm":
        is_kept = np.array_equal(held.astype(own.dtype), own, equal_nan=True)
    else:  # Python compares an integer with a float exactly
        may_round = own.dtype.kind in "iu" and held.dtype.kind in "fc"
        is_kept = not may_round or own.tolist() == held.tolist()
    if not is_kept:
        raise IndexAlgError(f"numpy would round or wrap {quoted(given)} in a list; pass an array")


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
