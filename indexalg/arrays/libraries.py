"""Which adapter serves an array. No library is imported: its arrays exist only once it is."""

from __future__ import annotations

import sys

import numpy as np

from indexalg.arrays.chunked_libraries import DaskLibrary, ZarrLibrary
from indexalg.arrays.jax_library import JaxLibrary
from indexalg.arrays.library import Library
from indexalg.arrays.torch_library import TorchLibrary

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


def library_of(value: object) -> Library:
    """The adapter for `value`. That of numpy takes whatever no other does.

    >>> library_of([1, 2]).name
    'numpy'
    """
    if type(value) is not np.ndarray:
        for library, module, kind in _OTHERS:
            if isinstance(value, getattr(sys.modules.get(module), kind, ())):
                return library
    return NUMPY


def library_of_dtype(dtype: object) -> Library:
    return TORCH if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())) else NUMPY
