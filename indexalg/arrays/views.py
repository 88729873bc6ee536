"""One view of numpy arrays, tensors, DLPack arrays and objects with the buffer protocol."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.dlpack import from_dlpack
from indexalg.arrays.libraries import NUMPY, library_of
from indexalg.errors import IndexAlgError


class ArrayView(NamedTuple):
    """Where and how an array lies in memory."""

    array: Any  # a numpy array or a torch tensor, over the caller's own memory
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    dtype: str  # one name for both libraries, such as "float32" or "bfloat16"
    address: int  # of the element whose indices are all 0
    device: str
    writable: bool


def shared_array(value: Any) -> Any:
    """A numpy array or a torch tensor over the memory of `value`.

    Only a DLPack producer can hand over a copy instead, and that is then read-only.
    """
    if type(value) is np.ndarray:
        return value
    if _has_strides(value):
        return library_of(value).shared(value)
    if hasattr(value, "__dlpack__"):
        return from_dlpack(value)
    return _from_buffer(value)


def _has_strides(value: Any) -> bool:
    library = library_of(value)
    return isinstance(value, np.ndarray) if library is NUMPY else library.has_strides


def _from_buffer(value: Any) -> Any:
    kind = type(value).__name__
    expected = f"expected a numpy, torch, DLPack or buffer-protocol array, not {kind}"
    if isinstance(value, np.generic):  # a number, though it has the protocol
        raise IndexAlgError(expected)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise IndexAlgError(expected) from None
    except (BufferError, RuntimeError, ValueError) as error:
        raise IndexAlgError(f"numpy cannot view this {kind} ({error})") from None


def read_only_note(value: Any) -> str:
    """What to add to an error that says that `value`, as the caller passed it, is read-only."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return ""
    return (
        f"; writing to a DLPack array needs numpy 2.2.5 or later (this is {np.__version__}), "
        "and a producer of DLPack 1.0 that hands over its own memory, not a copy"
    )


def as_array(value: Any) -> Any:
    """As `shared_array`, but also reads what numpy converts, such as nested lists."""
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    if _has_strides(value) or only_dlpack:
        return shared_array(value)
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise IndexAlgError(f"cannot read a {type(value).__name__} as an array: {error}") from None


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of anything that `as_array` takes.

    >>> shape_of([[1, 2, 3], [4, 5, 6]])
    (2, 3)
    """
    has_shape = isinstance(getattr(value, "shape", None), tuple)  # so a lazy array is not loaded
    return library_of(value).shape(value if has_shape else as_array(value))


def dtype_name(array: Any) -> str:
    dtype = array.dtype
    if not getattr(dtype, "isbuiltin", True):
        return str(dtype)  # not cached, since records that are equal may print differently
    return _builtin_name(dtype)


@functools.lru_cache(maxsize=128, typed=True)
def _builtin_name(dtype: Any) -> str:
    """Numpy takes several microseconds to print a dtype."""
    return str(dtype).removeprefix("torch.")


def view_of(value: Any) -> ArrayView:
    """Describe anything that `shared_array` takes.

    >>> view = view_of(np.zeros((2, 3), "int16").T)
    >>> view.shape, view.strides, view.dtype, view.device
    ((3, 2), (2, 6), 'int16', 'cpu')
    """
    array = shared_array(value)
    library = library_of(array)
    return ArrayView(
        array,
        tuple(array.shape),
        library.strides(array),
        array.itemsize,
        dtype_name(array),
        library.address(array),
        library.device(array),
        library.is_writable(array),
    )
