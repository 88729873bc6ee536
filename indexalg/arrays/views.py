"""Any array as a caller holds it: its adapter, one view of its memory, and who owns that memory.

No library is imported here: its arrays exist only once it is.
"""

from __future__ import annotations

import mmap
import sys
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.dlpack import from_dlpack
from indexalg.arrays.jax_library import JaxLibrary
from indexalg.arrays.library import (
    DaskLibrary,
    Library,
    ZarrLibrary,
    dtype_name,
    items_at,
    reach_of,
)
from indexalg.arrays.torch_library import TorchLibrary
from indexalg.errors import IndexAlgError

NUMPY = Library()
TORCH = TorchLibrary()
JAX = JaxLibrary()
DASK = DaskLibrary()
ZARR = ZarrLibrary()

# Each with the module and the name of its type of array.
_OTHERS: list[tuple[Library, str, str]] = [
    (TORCH, "torch", "Tensor"),
    (JAX, "jax", "Array"),
    (DASK, "dask.array", "Array"),
    (ZARR, "zarr", "Array"),
]
# A call asks a score of times. Each type of `_OTHERS` joins these once it has been met.
_BY_TYPE: dict[Any, Library] = dict.fromkeys([np.ndarray, type(None), int, float], NUMPY)


def library_of(value: object) -> Library:
    """The adapter for `value`. That of numpy takes whatever no other does.

    >>> library_of([1, 2]).name
    'numpy'
    """
    if (known := _BY_TYPE.get(type(value))) is not None:
        return known
    for library, module, name in _OTHERS:
        if isinstance(value, kind := getattr(sys.modules.get(module), name, ())):
            _BY_TYPE[kind] = library
            return library
    return NUMPY


def library_tracing(value: object) -> Library | None:
    """The library whose symbolic size or traced array `value` is."""
    if _BY_TYPE.get(type(value)) is NUMPY:
        return None
    if isinstance(value, getattr(sys.modules.get("torch"), "SymInt", ())):
        return TORCH
    if "jax" in sys.modules and sys.modules["jax"].export.is_symbolic_dim(value):
        return JAX
    library = library_of(value)
    return library if library.is_traced(value) else None


def is_symbolic(size: object) -> bool:
    return not hasattr(size, "shape") and library_tracing(size) is not None


def library_of_dtype(dtype: object) -> Library:
    return TORCH if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())) else NUMPY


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
        return library_of(value).shared(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise IndexAlgError(f"cannot read a {type(value).__name__} as an array: {error}") from None


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of anything that `as_array` takes.

    >>> shape_of([[1, 2, 3], [4, 5, 6]])
    (2, 3)
    """
    has_shape = isinstance(getattr(value, "shape", None), tuple)  # so a lazy array is not loaded
    return library_of(value).shape(value if has_shape else as_array(value))


def extents_of(value: Any) -> tuple[Any, ...]:
    """As `shape_of`, but a size that a tracer keeps symbolic stays so."""
    if type(value) is np.ndarray:
        return tuple(value.shape)
    library = library_of(value)
    return shape_of(value) if library is NUMPY else library.extents(value)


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


def byte_span(view: ArrayView) -> range:
    """The addresses from the lowest to the highest byte of an array."""
    if 0 in view.shape:
        return range(view.address, view.address)
    below, above = reach_of(view.shape, view.strides)
    return range(view.address - below, view.address + above + view.itemsize)


def allocation_of(array: Any) -> range:
    """The addresses that the owner of `array` holds.

    DLPack does not say who the owner is, so there it is the outermost array that can be seen.

    >>> len(allocation_of(np.zeros(10, "int16")[3:5]))
    20
    """
    owner = outermost = array
    while (storage := library_of(owner).storage(owner)) is None:
        if isinstance(owner, np.ndarray):
            outermost = owner
            if owner.flags.owndata:
                return _span_of(owner)
        try:
            base = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        except ValueError:  # a memoryview that was released
            return range(0)
        if base is None:
            return _held_by(owner, outermost)
        owner = base
    return storage


def _held_by(owner: Any, outermost: Any) -> range:
    """The buffer of an `owner` that is no array, or else the span of the array made from it."""
    try:
        held = _span_of(np.frombuffer(owner, np.uint8))
    except (BufferError, TypeError, ValueError):
        held = range(0)
    if isinstance(owner, mmap.mmap | bytearray):  # these can be closed or resized under an array
        return held
    span = _span_of(outermost)
    return held if span.start in held else span


def _span_of(array: Any) -> range:
    if array.flags.forc:  # contiguous, which is much quicker to measure
        address = array.ctypes.data
        return range(address, address + array.nbytes)
    return byte_span(view_of(array.view(np.ndarray)))


def stays_in_allocation(array: Any) -> bool:
    """False where the owner has freed or moved its memory, or `as_strided` reaches past it."""
    span = _span_of(array) if isinstance(array, np.ndarray) else byte_span(view_of(array))
    held = allocation_of(array)
    return not span or (held.start <= span.start and span.stop <= held.stop)


def has_fixed_owner(array: Any) -> bool:
    """Whether `array` was sliced from `bytes`, or from a tensor, which torch then never resizes."""
    while type(array) is np.ndarray:
        array = array.base
    return library_of(array).storage(array) is not None or type(array) is bytes


def byte_offset(view: ArrayView) -> int:
    """From the start of the allocation to the first element."""
    if 0 in view.shape:
        return 0
    return view.address - allocation_of(view.array).start


# Between two strided views numpy moves numbers several times as fast as raw bytes.
_FAST_ITEMS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}


def item_dtype(width: int) -> np.dtype[Any]:
    return np.dtype(_FAST_ITEMS.get(width, f"V{width}"))


class Memory:
    """The bytes under a numpy array, kept alive. Numpy refuses a view that leaves them."""

    __slots__ = ("_bytes", "_origin")

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._bytes, self._origin = array, 0
        if array.flags.forc:
            return
        self._origin, above = reach_of(array.shape, array.strides)
        count = self._origin + above + array.itemsize
        self._bytes = items_at(array.ctypes.data - self._origin, [count], [1], 1, array)

    @property
    def address(self) -> int:
        return self._bytes.ctypes.data + self._origin

    def all_bytes(self) -> tuple[np.ndarray[Any, Any], int]:
        """A flat view, and where in it the offset 0 is."""
        return np.ndarray(self._bytes.nbytes, np.uint8, self._bytes), self._origin

    def view(
        self, item: np.dtype[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> np.ndarray[Any, Any]:
        return np.ndarray(shape, item, self._bytes, self._origin + offset, strides)
