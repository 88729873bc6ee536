"""Who does a call with words on either side: our engines, the array's library, or Dask."""

from __future__ import annotations

import functools
from typing import Any

from indexalg.arrays.library import TracingLibrary
from indexalg.arrays.torch_library import unread
from indexalg.arrays.views import ZARR, library_of
from indexalg.maps.words import Words
from indexalg.repack import arguments
from indexalg.repack.narrow import by_dask, by_shifts
from indexalg.repack.narrow.narrow_transfer import NarrowTransfer, Storage
from indexalg.repack.native import chunked, traced
from indexalg.repack.transfer import Sketch, Transfer, allocate


def run_in_words(
    cells: Transfer,
    read: Words | None,
    written: Words | None,
    array: Any,
    pad_value: Any,
    out: Any,
    engine: str,
    dtype: Any = None,
) -> Any:
    """As `cells.run`, with the cells of one side or of both in words."""
    call = NarrowTransfer(Storage(cells.reading, read), Storage(cells.writing, written))
    return unread(_run)(call, array, pad_value, out, engine, dtype)


def _run(call: NarrowTransfer, array: Any, pad: Any, out: Any, engine: str, dtype: Any) -> Any:
    arguments.check_engine(engine)
    if isinstance(array, Sketch):
        return None
    if pad is None and (out is None or not call.writing.placement.is_padded):
        pad = 0  # never hand out stale memory
    if chunked.is_needed(array, out, engine) and pad is not None:
        return by_dask.run(call, array, pad, out, dtype)
    if library_of(out) is ZARR:
        write = functools.partial(_run, call, array, pad, engine=engine, dtype=dtype)
        return chunked.through_memory(out, call.writing.shape, pad, write)
    as_it_is = traced.stays_in_jax(array, pad, out, engine)
    source = arguments.checked_input(array, call.reading.shape, as_it_is)
    target = None if out is None else arguments.checked_place(out, call.writing.shape, source)
    like = call.result_like(source, target, dtype)
    if library := traced.tracer_of(source, pad, target) or _on_a_device(source):
        with traced.refusals(library, source):
            result = by_shifts.run(library, call, source, pad, target, like)
    else:
        result = allocate(call.writing.shape, like) if target is None else target
        call.run(source, pad, result, engine)
    return result if out is None else out


def _on_a_device(source: Any) -> TracingLibrary | None:
    """Its library, if our engines cannot reach it."""
    library = library_of(source)
    is_away = library.device(source) != "cpu"
    return library if is_away and isinstance(library, TracingLibrary) else None
