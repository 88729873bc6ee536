"""How each kind of array is moved: on the host, by torch's strides, in a graph, or in chunks."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from indexalg.arrays.library import DaskLibrary
from indexalg.arrays.views import JAX, NUMPY, TORCH, ZARR, library_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.extras import missing_extra
from indexalg.repack.backends.chunked import CHUNKED, THROUGH_HOST
from indexalg.repack.backends.graph import JAX_GRAPH, TORCH_GRAPH
from indexalg.repack.backends.host import HOST, HOST_WORDS
from indexalg.repack.backends.torch_strides import DEVICE_WORDS, TORCH_STRIDES
from indexalg.repack.driver import Backend
from indexalg.repack.engines import compiled_engine

_ENGINES = ("auto", "numpy", "compiled", "native")


def backend_for(has_words: bool, array: Any, pad_value: Any, out: Any, engine: str) -> Backend:
    """The arguments are as the caller gave them."""
    if not isinstance(engine, str) or engine not in _ENGINES:
        raise IndexAlgError(
            f"engine must be 'auto', 'numpy', 'compiled' or 'native', not {quoted(engine)}"
        )
    if engine == "compiled" and not compiled_engine.is_installed():
        raise missing_extra("engine='compiled'", "llvmlite 0.45 or later", "fast")
    host = HOST_WORDS if has_words else HOST
    if type(array) is np.ndarray and (out is None or type(out) is np.ndarray):
        return host
    if _goes_by_chunks(array, out, engine):
        return CHUNKED
    if library_of(out) is ZARR:
        return THROUGH_HOST
    if library_of(array) is JAX and out is None:
        JAX.check_storage("the array", array)
        is_traced = JAX.is_traced(array) or JAX.is_traced(pad_value)
        if is_traced or engine == "native" or (engine == "auto" and not JAX.is_plain(array)):
            return JAX_GRAPH
    if library_of(array if out is None else out) is TORCH:
        tensors = [each for each in (array, pad_value, out) if library_of(each) is TORCH]
        if not all(map(TORCH.is_plain, tensors)) or library_of(pad_value).needs_gradient(pad_value):
            return TORCH_GRAPH
        if library_of(array) is TORCH:
            if TORCH.device(array) != "cpu":
                return DEVICE_WORDS if has_words else TORCH_STRIDES
            if not has_words and (engine == "native" or TORCH.needs_gradient(array)):
                return TORCH_STRIDES
    return host


def _goes_by_chunks(array: Any, out: Any, engine: str) -> bool:
    library = library_of(out)
    if not isinstance(library_of(array), DaskLibrary):
        is_mapped = isinstance(array, np.ndarray) and not NUMPY.is_private(array)
        return is_mapped and library is ZARR and _has_dask()
    if out is None:
        return engine in ("auto", "native")
    is_in_reach = library.is_plain(out) and library.device(out) == "cpu"
    return is_in_reach and (engine == "native" or _has_dask())


def _has_dask() -> bool:
    try:
        importlib.import_module("dask.array")
    except ImportError:
        return False
    return True
