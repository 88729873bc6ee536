"""The adapters for Dask and zarr, whose arrays lie in chunks that need not be in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from indexalg.arrays.library import Library
from indexalg.errors import IndexAlgError
from indexalg.extras import missing_extra, require

# Where a task, a node of data or a partial function keeps what it was given.
_HOLDERS = "value", "args", "kwargs", "func", "keywords", "dsk"


class DaskLibrary(Library):
    name = "Dask"
    has_strides = False

    def shape(self, array: Any) -> tuple[int, ...]:
        if any(map(math.isnan, array.shape)):
            raise IndexAlgError(
                "the Dask array has chunks of unknown size; call its compute_chunk_sizes() first"
            )
        return tuple(map(int, array.shape))

    def as_dask(self, array: Any) -> Any:
        return array

    def reads(self, array: Any, stored: Any) -> bool:
        """Whether computing `array` is seen to read the zarr array `stored`."""
        found = _arrays_in(list(array.dask.values()), type(stored))
        return _place_of(stored) in map(_place_of, {id(each): each for each in found}.values())


class ZarrLibrary(DaskLibrary):
    name = "zarr"

    def as_dask(self, array: Any) -> Any:
        dask_array = require("dask.array", "dask", "engine='native' on a zarr array")
        return dask_array.from_array(array, array.chunks, name=False)

    def reads(self, array: Any, stored: Any) -> bool:
        return _place_of(array) == _place_of(stored)

    def is_writable(self, array: Any) -> bool:
        return not array.read_only

    def check_out(self, array: Any) -> None:
        if not hasattr(array, "shards"):
            raise missing_extra("a zarr array as out", "zarr 3 or later", "dask")

    def write_unit(self, array: Any) -> tuple[int, ...]:
        """The block that two writers must not share."""
        return tuple(array.shards or array.chunks)

    def is_shared(self, array: Any) -> bool:
        """Whether other processes can write to it, as they cannot to memory or to a zip file."""
        store = _store_of(array)
        if _folder_of(store) is not None:
            return True
        if type(store).__name__ == "FsspecStore":
            return not hasattr(store.fs, "sync_fs")  # a remote service needs no such wrapper
        return type(store).__name__ == "ObjectStore" and "Memory" not in repr(store)


def _arrays_in(part: Any, kind: type) -> Iterator[Any]:
    """Those in a part of a graph. One may be a node of its own, or an argument of a task."""
    if isinstance(part, kind):
        yield part
    elif isinstance(part, dict | list | tuple):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _arrays_in(each, kind)
    elif type(part).__module__.startswith("dask.") or isinstance(part, functools.partial):
        yield from _arrays_in([getattr(part, name, None) for name in _HOLDERS], kind)


def _store_of(array: Any) -> Any:
    store = array.store
    while hasattr(store, "_store"):  # a wrapper, such as one that logs
        store = store._store  # noqa: SLF001
    return store


def _folder_of(store: Any) -> Path | None:
    """Where it lies on this machine's disk. Dask opens a path through fsspec."""
    if type(store).__name__ == "LocalStore":
        return Path(store.root)
    is_local = type(store).__name__ == "FsspecStore" and "local" in store.fs.protocol
    return Path(store.path) if is_local else None


def _place_of(array: Any) -> str:
    """One text for a zarr array, by whatever path it was opened."""
    store = _store_of(array)
    if (folder := _folder_of(store)) is not None:
        return str((folder / array.path).resolve())
    if type(store).__name__ == "FsspecStore":
        return f"{store.fs.protocol}:{PurePosixPath(store.path, array.path)}"
    return f"{store}/{array.path}"
