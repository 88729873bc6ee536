"""Which dtypes and values fit so many bits. All is checked before the first write."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from indexalg.arrays.dtypes import element_type
from indexalg.arrays.library import CODED
from indexalg.arrays.views import dtype_name, library_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.form import index
from indexalg.maps.words import Coding
from indexalg.nests.listing import Array, Points, points_of, values_at
from indexalg.repack.arguments import checked_values
from indexalg.repack.placement import Placement
from indexalg.repack.plan import Piece


def item_of(array: Any, bits: int, is_written: bool) -> np.dtype[Any]:
    """The integer dtype as which the items of `array` are moved."""
    name, library = dtype_name(array), library_of(array)
    if library.coded_bits(array) == bits or (name == "bool" and (bits == 1 or not is_written)):
        return np.dtype(np.uint8)
    if (item := library.integer_item(array, bits)) is not None:
        return item
    raise IndexAlgError(
        f"elements of {bits} bits need an integer dtype, or a narrow one of that width, not {name}"
    )


def empty_of(dtype: Any, like: Any) -> Any:
    """An empty array of a caller's dtype, in the library and on the device of `like`."""
    is_bare = isinstance(dtype, str) and CODED.fullmatch(dtype)
    kind = element_type(f"ml_dtypes.{dtype}" if is_bare else dtype)
    if kind.lanes != 1:
        raise IndexAlgError(f"dtype= takes no lanes, so not {quoted(dtype)}")
    library = library_of(like)
    return library.empty((0,), like, library.dtype_named(kind.item, kind.numpy))


def pad_codes(values: Any, source: Any, bits: int) -> Array:
    """The bits of pad values. Beside an array of ml_dtypes they are values of its type."""
    if library_of(source).coded_bits(source):
        return np.asarray(checked_values(values, source).view(np.uint8) & (1 << bits) - 1)
    held = checked_values(values, np.empty(0, np.int64))
    if (strays := held[(held < -(1 << bits - 1)) | (held >= 1 << bits)]).size:
        raise IndexAlgError(f"pad_value: {bits} bits cannot hold the value {strays[0]}")
    return np.asarray(held & (1 << bits) - 1, np.uint8)


def what_fits(bits: int) -> str:
    half = 1 << bits - 1
    return f"{bits} bits hold 0 to {2 * half - 1}, or {-half} to {half - 1}"


def span_fits(least: int, greatest: int, bits: int) -> bool:
    half = 1 << bits - 1
    return least >= -half and greatest < (half if least < 0 else 2 * half)


def check_fits(source: Array, coding: Coding, reading: Placement, whole: Piece, bits: int) -> None:
    """The elements that `whole` moves must all fit `bits` as unsigned, or all as signed."""
    half = 1 << bits - 1
    if coding.is_packed and coding.bits <= bits:
        return
    if not coding.is_packed:
        least = int(source.min(initial=0)) if source.dtype.kind == "i" else 0
        if span_fits(least, int(source.max(initial=0)), bits):
            return
    # What does not fit may not be stored, so the elements themselves are listed.
    negative = high = ""
    for points, values in _elements(source, coding, reading, whole):
        wide = values if values.dtype.itemsize == 8 else values.astype(np.int64)
        is_below = wide < -half if wide.dtype.kind == "i" else False
        if stray := _first(points, wide, is_below | (wide >= 2 * half)):
            raise IndexAlgError(f"{stray}, and {what_fits(bits)}")
        negative = negative or _first(points, wide, wide < 0)
        high = high or _first(points, wide, wide >= half)
        if negative and high:
            raise IndexAlgError(
                f"{negative} and {high}, but {bits} bits hold either 0 to {2 * half - 1}, "
                f"or {-half} to {half - 1}"
            )


def _elements(
    source: Array, coding: Coding, reading: Placement, whole: Piece
) -> Iterator[tuple[Points, Array]]:
    for points in points_of(whole):
        cell = values_at([0, *reading.outputs], points)  # an axis in front serves rank 0
        if not coding.is_packed:
            yield points, source[np.newaxis][tuple(cell)]
            continue
        bit = cell.pop() * coding.bits
        low, high = (source[np.newaxis][(*cell, at >> 3)] for at in (bit, bit + coding.bits - 1))
        yield points, (low + 256 * high.astype(np.int64)) >> (bit & 7) & coding.mask


def _first(points: Points, values: Array, is_meant: Array) -> str:
    if not is_meant.any():
        return ""
    at, axes = is_meant.argmax(), values_at([index(k) for k in range(len(points))], points)
    return f"the element {tuple([int(axis[at]) for axis in axes])} is {values[at]}"
