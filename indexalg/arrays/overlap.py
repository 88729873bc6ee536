"""Whether arrays share memory, and copies that keep them apart without holding a file in memory.

Two mappings of one file overlap though their addresses differ. Linux lists its mappings, so there
the cells are compared. Elsewhere, two arrays that do not own their memory are taken to overlap,
unless they are `np.memmap`s whose names or cells show that they do not.
"""

from __future__ import annotations

import itertools
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from indexalg.arrays.library import items_at, outermost
from indexalg.arrays.views import byte_span, library_of, view_of
from indexalg.limits import MAX_OVERLAP_WORK

MAPPINGS = Path("/proc/self/maps")  # on Linux, the file and offset behind each range of addresses
COPY_IS_CHEAPER = 1 << 20  # up to so many bytes, copying an array is faster than reading that
STAGED_IN_MEMORY = 1 << 23  # bytes; more go to a temporary file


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
    if type(source) is type(target) is np.ndarray and source.flags.owndata and target.flags.owndata:
        return source is target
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


class _FilePart(NamedTuple):
    inode: bytes
    path: Path
    offsets: range
    shift: int  # from an address to its offset


def _share_a_file(first: Any, second: Any) -> bool:
    """By inode alone, so it holds whatever the name of a file, and through a second mount."""
    mappings = MAPPINGS.read_bytes()
    parts = [_parts_of_files(array, mappings) for array in (first, second)]
    return any(
        one.inode == other.inode
        and _intersect(one.offsets, other.offsets)
        and _overlap_when_moved(first, second, other.shift - one.shift)
        for one, other in itertools.product(*parts)
    )


def _parts_of_files(array: Any, mappings: bytes) -> Iterator[_FilePart]:
    addresses = _addresses(array)
    for line in mappings.splitlines():
        mapped, _, offset, device, inode, *name = line.split(maxsplit=5)
        start, stop = [int(end, 16) for end in mapped.split(b"-")]
        first, last = max(start, addresses.start), min(stop, addresses.stop)
        if first < last and device != b"00:00":
            path, shift = Path(*map(os.fsdecode, name)), int(offset, 16) - start
            yield _FilePart(inode, path, range(first + shift, last + shift), shift)


def _share_a_named_file(first: Any, second: Any) -> bool:
    """Where the system lists no mappings, only an `np.memmap` shows that it is apart."""
    one, other = outermost(first), outermost(second)
    if not (isinstance(one, np.memmap) and isinstance(other, np.memmap)):
        return True
    if _are_different_files(one.filename, other.filename):
        return False
    shift, other_shift = [each.offset - each.ctypes.data for each in (one, other)]
    return _overlap_when_moved(first, second, other_shift - shift)


def _overlap_when_moved(first: Any, second: Any, distance: int) -> bool:
    """Cell by cell, as two sets of columns share a span but no byte. Nothing is read."""
    address = second.ctypes.data + distance
    moved = items_at(address, second.shape, second.strides, second.itemsize, None)
    return bool(np.may_share_memory(first, moved, cast(Any, MAX_OVERLAP_WORK)))


def _are_different_files(one: Any, other: Any) -> bool:
    try:
        return bool(one and other) and not os.path.samefile(one, other)
    except OSError:  # renamed or deleted since it was mapped
        return False


def _addresses(array: Any) -> range:
    return byte_span(view_of(array))


def _intersect(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def mapped_files(array: np.ndarray[Any, Any]) -> list[Path | None]:
    """The files that hold its bytes. One that has no name is `None`."""
    if isinstance(owner := outermost(array), np.memmap):
        return [Path(owner.filename) if owner.filename else None]
    if owner.flags.owndata or not MAPPINGS.exists():
        return []
    return [part.path for part in _parts_of_files(array, MAPPINGS.read_bytes())]


def apart(source: Any, target: Any) -> Any:
    """`source`, copied if writing `target` could change it."""
    if not may_overlap(source, target):
        return source
    if isinstance(source, np.ndarray):
        return working_copy(source)
    library = library_of(source)
    if library.device(source) != "cpu" or not _is_large_and_mapped(as_numpy(source)):
        return library.copy(source)
    copy = working_copy(as_numpy(source))
    return library.adopted(copy.view(np.uint8)).view(source.dtype)


def working_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A copy in C order. That of a mapped file is not held in memory."""
    if not _is_large_and_mapped(array):
        return array.copy()
    copy = scratch(array.shape, array.dtype)
    copy[...] = array
    return copy


def _is_large_and_mapped(array: np.ndarray[Any, Any]) -> bool:
    return array.nbytes > STAGED_IN_MEMORY and bool(mapped_files(array))


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """An array of zeros. A large one lies in a temporary file, which goes when the array does."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes <= STAGED_IN_MEMORY or dtype.hasobject:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        # Written out, since a sparse file on a full disk would kill the process later.
        zeros = bytes(1 << 20)
        for _ in range(0, nbytes, len(zeros)):
            file.write(zeros)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
