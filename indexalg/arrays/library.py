"""What the rest of the package asks of an array library, with numpy's answers."""

from __future__ import annotations

import functools
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from indexalg.adopting import exact_array
from indexalg.errors import IndexAlgError
from indexalg.extras import missing_extra

# ml_dtypes keeps the bare bits of such a value in a byte.
CODED = re.compile(r"u?int([1-7])|float([46])_e\dm\dfn")


class Library:
    """The adapter for numpy, and for all that numpy converts. Another overrides what differs."""

    name = "numpy"
    has_strides = True  # whether its arrays can be described and written without numpy
    has_devices = False  # whether that holds off the CPU too

    # Reading an array.

    def shared(self, array: Any) -> Any:
        """The array in its plainest type, over the same memory."""
        return exact_array(array)

    def shape(self, array: Any) -> tuple[int, ...]:
        return tuple(map(int, array.shape))

    def is_resolved(self, array: Any) -> bool:
        """Whether its bytes are its values."""
        return True

    def resolved(self, array: Any) -> Any:
        """An equal array whose bytes are its values."""
        return array

    def as_numpy(self, array: Any) -> np.ndarray[Any, Any]:
        """A numpy view of the items of an array on the host, perhaps as raw bytes."""
        return np.asarray(array)

    def as_python(self, values: Any) -> Any:
        """`values` in a form that numpy can cast."""
        return values

    def values(self, array: Any) -> np.ndarray[Any, Any]:
        """Its values on the host, in a dtype of numpy that holds them."""
        return np.asarray(array)

    def dense_shape(self, array: Any, dtype: str, alignment: int) -> Sequence[int] | None:
        """Its shape, if a quick look shows it to be plain, contiguous, aligned and of `dtype`."""
        return None

    # Sizes, which a tracer may keep symbolic.

    def extents(self, array: Any) -> tuple[Any, ...]:
        """As `shape`, without fixing a size that is symbolic."""
        return self.shape(array)

    def pinned_size(self, size: Any) -> int:
        """Its value, which is then the only one that the graph serves."""
        return int(size)

    def as_extent(self, size: Any) -> Any:
        """A size that is known not to be negative, in a form that it takes for a shape."""
        return size

    def extreme(self, first: Any, second: Any, is_max: bool) -> Any:
        return max(first, second) if is_max else min(first, second)

    def deciding_sizes(self) -> AbstractContextManager[Any]:
        """In it, a question about symbolic sizes that the library leaves open is a refusal."""
        return nullcontext()

    def require_of_sizes(self, test: Callable[..., Any], sizes: Sequence[Any], claim: str) -> bool:
        """False if `test(sizes)` fails. Otherwise a graph refuses the sizes at which it would."""
        return bool(test(sizes))

    # Arrays of indices, on the device of `like`.

    @property
    def module(self) -> Any:
        """Where its functions such as `where` are."""
        return np

    @property
    def index_bits(self) -> int:
        return 64

    def arange(self, stop: Any, like: Any) -> Any:
        return np.arange(stop, dtype=np.int64)

    def indices(self, values: Any, like: Any) -> Any:
        """From a size, or from integers of numpy or of this library."""
        return np.asarray(values, np.int64)

    def take(self, array: Any, indices: Sequence[Any]) -> Any:
        """`array[indices]`, for arrays of indices that are in range."""
        return array[tuple(indices)]

    # Its dtypes.

    def dtype_named(self, name: str, of_numpy: np.dtype[Any] | None) -> Any:
        if (dtype := getattr(sys.modules.get("ml_dtypes"), name, of_numpy)) is None:
            raise IndexAlgError(f"numpy has, unless ml_dtypes is imported, no dtype {name!r}")
        return dtype

    def coded_bits(self, array: Any) -> int | None:
        """The width of a narrow dtype of ml_dtypes."""
        coded = CODED.fullmatch(array.dtype.name)
        return int(coded[1] or coded[2]) if coded else None

    def integer_item(self, array: Any, bits: int) -> np.dtype[Any] | None:
        """Numpy's dtype for its items, if they are integers that can hold elements of `bits`."""
        is_integer = array.dtype.kind in "iu" and self.coded_bits(array) is None
        return np.dtype(str(array.dtype.str)) if is_integer else None

    def astype(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    # Where it lies.

    def device(self, array: Any) -> str:
        return "cpu"

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def strides(self, array: Any) -> tuple[int, ...]:
        """In bytes."""
        return tuple(array.strides)

    def storage(self, array: Any) -> range | None:
        """The addresses of the whole allocation, where the array knows them."""
        return None

    def is_private(self, array: Any) -> bool:
        """Whether the library allocated the memory, which then has no second address."""
        return bool(outermost(array).flags.owndata)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def check_storage(self, name: str, array: Any) -> None:
        """Refuse an array whose memory is gone."""

    def check_out(self, array: Any) -> None:
        """Refuse a writable array for which a write would still be wrong."""

    # Who is watching.

    def is_plain(self, array: Any) -> bool:
        """Whether no tracer, transform or subclass needs to see what is done with it."""
        return True

    def is_wrapper(self, array: Any) -> bool:
        """Whether it has no memory of its own that holds its values."""
        return False

    def is_traced(self, array: Any) -> bool:
        """Whether a tracer or a transform would miss a copy of its bytes."""
        return False

    def needs_gradient(self, array: Any) -> bool:
        return False

    def note_write(self, array: Any) -> None:
        """Tell the library that the array was written through numpy."""

    # New arrays and views.

    def empty(self, shape: Sequence[int], like: Any, dtype: Any = None) -> Any:
        return np.empty(shape, like.dtype if dtype is None else dtype)

    def adopted(self, array: np.ndarray[Any, Any]) -> Any:
        """An array of this library over the memory of a numpy array."""
        return array

    def returned(self, result: Any, given: Any) -> Any:
        """The result of a call on its array `given`, in this library if it can hold one."""
        return result

    def put(self, target: Any, indices: Sequence[Any], values: Any) -> None:
        """`target[indices] = values`, from numpy's indices, and its own values or their bytes."""
        for part, part_values in zip(field_views(target), field_views(values)):
            part[indices] = part_values

    def copy(self, array: Any) -> Any:
        return array.copy()

    def restrided(self, array: Any, shape: Sequence[int], strides: Sequence[int], lead: int) -> Any:
        """A view that starts `lead` items before `array`, with no check. Strides count items."""
        width = array.itemsize
        raw = array.view(f"V{width}")  # `as_strided` cannot describe every float8
        start = as_strided(raw, (2,), (-lead * width,))[1:] if lead else raw
        return as_strided(start, shape, [stride * width for stride in strides]).view(array.dtype)


class DaskLibrary(Library):
    """For arrays that lie in chunks, which need not be in memory."""

    name = "Dask"
    has_strides = False

    def shared(self, array: Any) -> Any:
        return super().shared(array.compute())  # `np.asarray` would drop the mask of a chunk

    def shape(self, array: Any) -> tuple[int, ...]:
        if any(map(math.isnan, array.shape)):
            raise IndexAlgError(
                "the Dask array has chunks of unknown size; call its compute_chunk_sizes() first"
            )
        return tuple(map(int, array.shape))

    def check_storage(self, name: str, array: Any) -> None:
        self.shape(array)
        super().shared(getattr(array, "_meta", 0))  # refuses chunks that are known to be masked


class ZarrLibrary(DaskLibrary):
    name = "zarr"

    def shared(self, array: Any) -> Any:
        check_is_open(array.store)
        return np.asarray(array)

    def check_out(self, array: Any) -> None:
        check_is_open(array.store)
        if not hasattr(array, "shards"):
            raise missing_extra("a zarr array as out", "zarr 3 or later", "dask")
        if array.read_only:
            raise IndexAlgError("out is read-only; open it with mode='r+'")


def check_is_open(store: Any) -> None:
    """zarr opens a closed zip file again in its first mode, which empties one that was written."""
    if getattr(store, "_zmode", None) == "w" and not getattr(store, "_is_open", True):
        raise IndexAlgError("the zip store is closed; open it again with mode='r' or 'a'")


def dtype_name(array: Any) -> str:
    """One name for all libraries."""
    dtype = array.dtype
    if not getattr(dtype, "isbuiltin", True):
        return str(dtype)  # not cached, since records that are equal may print differently
    return _builtin_name(dtype)


@functools.lru_cache(maxsize=128, typed=True)
def _builtin_name(dtype: Any) -> str:
    """Numpy takes several microseconds to print a dtype."""
    return str(dtype).removeprefix("torch.")


def reach_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How far below and above the first element of an array the others start."""
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, shape)]
    below = -sum([reach for reach in reaches if reach < 0])
    return below, sum(reaches) + below


def items_at(
    address: int, shape: Sequence[int], strides: Sequence[int], width: int, owner: Any
) -> np.ndarray[Any, Any]:
    """Raw items of `width` bytes, in a view that keeps `owner` alive. It checks no bounds."""
    interface = {
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple(strides),
        "typestr": f"|V{width}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def outermost(array: Any) -> Any:
    """The numpy array of which `array` is a view, or itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


# "reshape" and a shape, "permute" and an order, "flip" and some axes, or "pad" and the cells to
# add before and after each axis, where a negative number crops.
ArrayCall = tuple[str, Any]


class TracingLibrary(Library, ABC):
    """The operations of a library that records or differentiates what is done with its arrays."""

    @abstractmethod
    def take_steps(self, array: Any, steps: Sequence[ArrayCall], pad: Any) -> Any:
        """A new array. `pad` is a number, or an array of rank 0 with the same dtype."""

    @abstractmethod
    def scattered(self, target: Any, cells: Sequence[Any], rows: Any, is_stored: Any) -> Any:
        """A new array like `target`, with each of `rows` that `is_stored` at its cell."""

    @abstractmethod
    def running_maximum(self, values: Any) -> Any:
        """Of one row."""

    @abstractmethod
    def sorted(self, values: Any) -> Any:
        """Of one row."""

    @abstractmethod
    def from_numpy(self, array: np.ndarray[Any, Any], like: Any) -> Any:
        """`array`, which has the dtype of `like`, in the form that `constant` takes."""

    @abstractmethod
    def constant(self, values: Any, like: Any) -> Any:
        """Values on the host as a constant of the graph, on the device of `like`."""

    @abstractmethod
    def cast(self, values: Any, like: Any) -> Any:
        """An array of this library, in the dtype and on the device of `like`."""

    @abstractmethod
    def wrapped(self, array: Any, dtype: str) -> Any:
        """The low bits of integers, in another dtype. A narrow dtype counts as its bits."""

    @abstractmethod
    def require(self, flag: Any, message: str) -> None:
        """Have the graph fail when it runs, unless `flag` is true."""

    @abstractmethod
    def write(self, target: Any, values: Any) -> Any:
        """`target`, now holding `values`."""

    def has_values(self, array: Any) -> bool:
        """Whether its values can be read now."""
        return not self.is_wrapper(array)

    def overwritten(self, target: Any, cells: Sequence[Any], rows: Any, is_stored: Any) -> Any:
        """As `scattered`, but in place if it can be."""
        return self.scattered(target, cells, rows, is_stored)

    def require_if_possible(self, flag: Any, message: str) -> None:
        """As `require`, but left out of a graph that could not be stored with it."""
        self.require(flag, message)

    def spoiled_unless(self, flag: Any, value: Any) -> Any:
        """`value`, or one that shows that the graph should have failed, if it could not."""
        return value

    def can_take(self, steps: Sequence[ArrayCall], like: Any) -> bool:
        """Whether it has these steps for the dtype of `like`, and at all of their sizes."""
        return True

    def cast_number(self, name: str, values: Any, like: Any) -> Any | None:
        """A Python number that is being traced, in the dtype of `like`. `None` for any other."""
        return None

    def recording(self) -> AbstractContextManager[Any]:
        """The context in which to apply its operations."""
        return self.deciding_sizes()

    def pinned(self, array: Any) -> Any:
        """`array`, such that a graph which is recorded from here on fails at another shape."""
        return array

    def copyable(self, array: Any) -> Any:
        """The same bits in a dtype that it can copy."""
        return array

    def indexable(self, array: Any) -> Any:
        """The same bits in a dtype that it can index and select."""
        return array

    def dense(self, array: Any, like: Any) -> Any:
        """The same bits in the dtype of `like`, and in row-major order."""
        return array

    def is_out_of_memory(self, error: BaseException) -> bool:
        return False


def field_views(array: np.ndarray[Any, Any]) -> list[np.ndarray[Any, Any]]:
    """Views that together hold the fields of each record, and none of the bytes between them.

    In a view such as `records[["x", "y"]]`, those bytes are the other fields.
    """
    if not array.dtype.names or array.dtype.hasobject:  # numpy copies objects field by field
        return [array]
    edges = np.flatnonzero(np.diff(_used_bytes(array.dtype), prepend=False, append=False))
    runs = edges.reshape(-1, 2).tolist()
    return [array.getfield(np.dtype(f"V{stop - start}"), start) for start, stop in runs]


def _used_bytes(dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if dtype.subdtype:
        return np.tile(_used_bytes(dtype.base), math.prod(dtype.shape))
    if dtype.fields is None:
        return np.ones(dtype.itemsize, bool)
    used = np.zeros(dtype.itemsize, bool)
    for field, offset, *_ in dtype.fields.values():
        used[offset : offset + field.itemsize] |= _used_bytes(field)
    return used
