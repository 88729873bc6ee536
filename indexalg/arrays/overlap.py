"""Whether arrays share memory, with each other or with themselves."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from indexalg.arrays.library import outermost
from indexalg.arrays.views import byte_span, library_of, view_of
from indexalg.limits import MAX_OVERLAP_WORK

MAPPINGS = Path("/proc/self/maps")  # on Linux, the file and offset behind each range of addresses
COPY_IS_CHEAPER = 1 << 20  # up to so many bytes, copying an array is faster than reading that


def overlaps_itself(array: Any) -> bool:
    """False for every slice and transpose of a dense array; true where cells may coincide."""
    strides, span = library_of(array).strides(array), array.itemsize
    for stride, extent in sorted(zip(map(abs, strides), array.shape)):
        if extent > 1 and stride < span:
            return 0 not in array.shape
        span += stride * (extent - 1)
    return False


def as_numpy(array: Any) -> np.ndarray[Any, Any]:
    """`array` if it is numpy's, or else a view of the bytes of a tensor on the CPU."""
    return array if isinstance(array, np.ndarray) else library_of(array).as_numpy(array)


def may_overlap(source: Any, target: Any) -> bool:
    """Whether writing `target` could change `source`, which is on the same device."""
    if library_of(source).device(source) != "cpu":
        return _intersect(_addresses(source), _addresses(target))
    read, write = as_numpy(source), as_numpy(target)
    if np.may_share_memory(read, write, cast(Any, MAX_OVERLAP_WORK)):
        return True
    if library_of(source).is_private(source) or library_of(target).is_private(target):
        return False
    # Two mappings of one file have different addresses, but the same bytes.
    if read.nbytes <= COPY_IS_CHEAPER:
        return True
    return _share_a_file(read, write) if MAPPINGS.exists() else _share_a_named_file(read, write)


def _share_a_file(first: Any, second: Any) -> bool:
    """By inode, so it holds for files that were renamed, deleted or never had a name."""
    lines = MAPPINGS.read_bytes().splitlines()
    ours, theirs = (list(_parts_of_files(_addresses(array), lines)) for array in (first, second))
    return any(
        file == other_file and _intersect(part, other_part)
        for file, part in ours
        for other_file, other_part in theirs
    )


def _parts_of_files(addresses: range, lines: list[bytes]) -> Iterator[tuple[object, range]]:
    """Each file that is mapped at `addresses`, with the offsets in it that they cover."""
    for line in lines:
        mapped, _, offset, device, inode = line.split()[:5]
        start, stop = [int(end, 16) for end in mapped.split(b"-")]
        first, last = max(start, addresses.start), min(stop, addresses.stop)
        if first < last and device != b"00:00":
            shift = int(offset, 16) - start
            yield (device, inode), range(first + shift, last + shift)


def _share_a_named_file(first: Any, second: Any) -> bool:
    """Where the system lists no mappings, only an `np.memmap` tells of its file."""
    one, other = outermost(first), outermost(second)
    if not (isinstance(one, np.memmap) and isinstance(other, np.memmap)):
        return False
    if _are_different_files(one.filename, other.filename):
        return False
    return _intersect(_span_in_file(first, one), _span_in_file(second, other))


def _are_different_files(one: Any, other: Any) -> bool:
    try:
        return bool(one and other) and not os.path.samefile(one, other)
    except OSError:  # renamed or deleted since it was mapped
        return False


def _span_in_file(array: Any, mapping: Any) -> range:
    span, shift = _addresses(array), mapping.offset - mapping.ctypes.data
    return range(span.start + shift, span.stop + shift)


def _addresses(array: Any) -> range:
    return byte_span(view_of(array))


def _intersect(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)
