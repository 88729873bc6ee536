"""A region as a caller writes it, with slices and integers, and as one `range` for each axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from indexalg.errors import IndexAlgError, quoted

Region: TypeAlias = tuple[range, ...]  # each range rises


def read_region(given: Any, shape: Sequence[int]) -> Region:
    """As numpy reads an index, except that a slice is not cut down to fit."""
    items = list(given) if isinstance(given, tuple) else [given]
    gaps = [position for position, item in enumerate(items) if item is Ellipsis]
    missing = len(shape) - len(items) + len(gaps)
    if missing < 0 or len(gaps) > 1:
        raise IndexAlgError(f"the region {quoted(given)} does not fit the shape {tuple(shape)}")
    at = gaps[0] if gaps else len(items)
    items[at : at + 1] = [slice(None)] * missing
    return tuple([_read_axis(item, axis, shape) for axis, item in enumerate(items)])


def _read_axis(item: Any, axis: int, shape: Sequence[int]) -> range:
    extent = shape[axis]
    try:
        if isinstance(item, slice):
            ends = [operator.index(end) for end in (item.start, item.stop) if end is not None]
            values = range(extent)[item]
        else:
            if isinstance(item, bool):  # to numpy it is a mask
                raise TypeError
            start = operator.index(item)
            ends = [start, start + 1]
            values = range(extent)[start : start + 1 or None]
    except (TypeError, ValueError):
        raise IndexAlgError(
            "a region is a tuple of integers, and of slices of integers whose step is not 0; "
            f"{quoted(item)} is neither"
        ) from None
    if any(abs(end) > extent for end in ends):
        raise IndexAlgError(
            f"{quoted(item)} lies outside axis {axis} of the shape {tuple(shape)}; "
            f"keep the region between 0 and {extent}"
        )
    return values if values.step > 0 else values[::-1]


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(map(_as_slice, region))


def _as_slice(values: range) -> slice:
    needs_step = values.step > 1 and values[1:]
    return slice(values[0], values[-1] + 1, values.step if needs_step else None)
