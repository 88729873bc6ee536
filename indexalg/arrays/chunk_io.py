"""Stored arrays as Dask's tasks read and write them, and the safe way to write a lazy result.

Dask pickles an array to send it to a worker, and to name a task. That can lose data silently: a
store in memory arrives empty, a relative path names another folder, and a zip file that is being
written is opened anew, which empties it. So Dask only ever gets a `Handle` on a stored array.
"""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import operator
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from indexalg.arrays.library import check_is_open
from indexalg.arrays.overlap import mapped_files, may_overlap, scratch
from indexalg.arrays.views import ZARR, library_of
from indexalg.errors import IndexAlgError
from indexalg.extras import require

CHUNK_BYTES = 1 << 22  # of an array that has no chunks of its own
FETCHED_BYTES = 1 << 26  # of the chunks that are fetched from other processes at once

# Where a task, a node of data or a partial function keeps what it was given.
_HOLDERS = "value", "args", "kwargs", "func", "keywords"
# These read nothing but their arguments. Unlike arithmetic, they give the dtype that Dask was told.
_PURE_MODULES = "dask._task_spec", "dask.array.chunk", "dask.array.core"
_PURE_CALLABLES = dict, list, set, tuple, np.transpose, operator.getitem
_INERT = type(None), numbers.Number, str, slice, np.generic, np.dtype


class Handle:
    """A zarr or a numpy array that tasks read and write. Dask neither copies nor hashes it."""

    def __init__(self, array: Any) -> None:
        self.array = _reopened(array) if _is_zarr(array) else array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self.is_shared = _is_zarr(array) and _is_shared(self.array)

    def __getitem__(self, window: Any) -> Any:
        return self._in_reach()[window]

    def __setitem__(self, window: Any, block: Any) -> None:
        self._in_reach()[window] = block

    def _in_reach(self) -> Any:
        """On a machine that lacks the folder, zarr would read fill values, and write a new one."""
        folder = _folder_of(self.array) if self.is_shared else None
        if folder is not None and not folder.exists():
            raise IndexAlgError(f"{folder} is not on the machine that runs this task")
        return self.array

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the values of an array that it cannot open."""
        return Handle, (self.array if self.is_shared else np.asarray(self.array[...]),)


def as_dask(array: Any) -> Any:
    """A Dask array over a Dask, a zarr or a numpy array."""
    da = require("dask.array", "dask", "a zarr array without engine='numpy'")
    if isinstance(array, da.Array):
        return array
    if _is_zarr(array):
        chunks = array.chunks
    elif array.nbytes and not array.dtype.hasobject:
        chunks = da.core.normalize_chunks("auto", array.shape, CHUNK_BYTES, array.dtype)
    else:  # Dask cannot size these
        chunks = -1
    meta = np.empty((0,) * array.ndim, array.dtype)
    return da.from_array(Handle(array), chunks, name=False, meta=meta)


def write_unit(out: Any) -> tuple[int, ...]:
    """The block that two writers must not share, if there is one."""
    return tuple(out.shards or out.chunks) if _is_zarr(out) else ()


def write_lazy(result: Any, source: Any, out: Any, may_fail: bool) -> None:
    """Compute `result`, which is made from the Dask array `source`, into a zarr or a numpy array.

    `out` is written as the chunks come only if `source` is shown not to read it, no task `may_fail`
    by a refusal, and no two share a unit. Otherwise all of the result is first staged on disk.
    """
    import dask

    leaves = {id(leaf): leaf for leaf in _leaves(list(source.dask.values()))}.values()
    target = Handle(out)
    is_apart = all(_is_apart(leaf, target.array) for leaf in leaves)
    scheduler = dask.base.get_scheduler(collections=[result])
    in_process = dask.threaded.get, dask.local.get_sync
    stays_here = any(map(_is_private, leaves)) or (is_apart and not target.is_shared)
    if stays_here and scheduler not in in_process:
        scheduler = dask.threaded.get
    is_direct, unit = is_apart and not may_fail, write_unit(out)
    if any(size % step for sizes, step in zip(result.chunks, unit) for size in sizes[:-1]):
        if scheduler in in_process:  # its rechunking could hold the whole array in memory
            is_direct = False
        elif is_direct:
            result = result.rechunk(unit)
    if is_direct:
        result.store(target, lock=False, scheduler=scheduler)
        return
    staged = scratch(result.shape, result.dtype)
    if scheduler in in_process:
        result.store(Handle(staged), lock=False, scheduler=scheduler)
    else:
        _fetch(result, staged)
    target[...] = staged


def _fetch(result: Any, staged: Any) -> None:
    """Compute in other processes, a bounded number of chunks at a time."""
    import dask.array

    windows = dask.array.core.slices_from_chunks(result.chunks)
    blocks = list(result.to_delayed().flat)
    count = max(1, FETCHED_BYTES // max(1, math.prod(result.chunksize) * result.itemsize))
    for at in range(0, len(blocks), count):
        for window, block in zip(windows[at:], dask.compute(*blocks[at : at + count])):
            staged[window] = block


def _leaves(part: Any) -> Iterator[Any]:
    """The functions and the data in a part of a graph."""
    is_node = type(part).__module__ == "dask._task_spec"
    if isinstance(part, dict | list | tuple | set):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _leaves(each)
    elif is_node or isinstance(part, functools.partial):
        yield from _leaves([getattr(part, name, None) for name in _HOLDERS])
    else:
        yield part


def _is_apart(leaf: Any, out: Any) -> bool:
    """Whether a leaf of a graph is shown not to read `out`, and to give the chunks it claims."""
    leaf = leaf.array if isinstance(leaf, Handle) else leaf
    if _is_zarr(leaf) and _is_zarr(out):
        first, second = _places_of(leaf), _places_of(out)
        return bool(first and second) and first.isdisjoint(second)
    if _is_zarr(leaf):
        return not _holds_file(leaf, out)
    if type(leaf) in (np.ndarray, np.memmap):
        return not (_holds_file(out, leaf) if _is_zarr(out) else may_overlap(leaf, out))
    if inspect.isfunction(leaf):
        return leaf.__module__ in _PURE_MODULES
    return isinstance(leaf, _INERT) or any(leaf is each for each in _PURE_CALLABLES)


def _is_private(leaf: Any) -> bool:
    if isinstance(leaf, Handle):
        return not leaf.is_shared
    return _is_zarr(leaf) and not _is_shared(leaf)


def _is_zarr(value: Any) -> bool:
    return library_of(value) is ZARR


def _is_shared(array: Any) -> bool:
    """Whether other processes can open it, as they cannot memory or a zip file."""
    store = _store_of(array)
    if (folder := _folder_of(array)) is not None:
        return folder.is_absolute()
    if type(store).__name__ == "FsspecStore":
        return not hasattr(store.fs, "sync_fs")  # a remote service needs no such wrapper
    return type(store).__name__ == "ObjectStore" and "Memory" not in repr(store)


def _reopened(array: Any) -> Any:
    """By an absolute path, and so that no write deletes from a store that cannot."""
    zarr, store = sys.modules["zarr"], array.store
    check_is_open(store)
    mode = "r" if array.read_only else "r+"
    if type(store).__name__ == "LocalStore" and not store.root.is_absolute():
        return zarr.open_array(store.root.absolute(), path=array.path, mode=mode)
    if not array.read_only and not getattr(store, "supports_deletes", True):
        with zarr.config.set({"array.write_empty_chunks": True}):
            return zarr.open_array(store, path=array.path, mode=mode)
    return array


def _store_of(array: Any) -> Any:
    store = array.store
    while hasattr(store, "_store"):  # a wrapper, such as one that logs
        store = store._store  # noqa: SLF001
    return store


def _folder_of(array: Any) -> Path | None:
    """Where it lies on this machine's disk. Dask opens a path through fsspec."""
    store = _store_of(array)
    if type(store).__name__ == "LocalStore":
        return Path(store.root, array.path)
    is_local = type(store).__name__ == "FsspecStore" and "local" in store.fs.protocol
    return Path(store.path, array.path) if is_local else None


def _holds_file(stored: Any, array: Any) -> bool:
    """Whether a numpy array maps a file in the folder of a zarr array."""
    if (folder := _folder_of(stored)) is None:
        return False
    files = filter(None, mapped_files(array))
    return any(file.resolve().is_relative_to(folder.resolve()) for file in files)


def _places_of(array: Any) -> set[object]:
    """Where a zarr array lies, by whatever path it was opened. Empty where that is not known."""
    store = _store_of(array)
    if (folder := _folder_of(array)) is not None:  # a copy that is made of links shares its files
        files = [each.stat() for each in folder.glob("*") if each.exists()]
        return {(file.st_dev, file.st_ino) for file in files}
    kind = type(store).__name__
    if kind == "FsspecStore":  # a cache or an overlay stands for some other file system
        is_direct = not any(hasattr(store.fs, name) for name in ("sync_fs", "fs", "fss"))
        return {(store.fs.protocol, PurePosixPath(store.path, array.path))} if is_direct else set()
    if kind == "ZipStore":
        return {(Path(store.path).resolve(), array.path)}
    return {(str(store), array.path)} if kind in ("MemoryStore", "ObjectStore") else set()
