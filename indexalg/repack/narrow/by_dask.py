"""Narrow elements in a Dask or a zarr array. Our engines fold and unfold each chunk."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from indexalg.arrays.views import NUMPY, ZARR
from indexalg.errors import IndexAlgError
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape
from indexalg.repack.narrow import fitting
from indexalg.repack.narrow.narrow_transfer import NarrowTransfer, Storage
from indexalg.repack.narrow.stages import Stages
from indexalg.repack.native import chunked
from indexalg.repack.native.chunk_task import checked_chunk
from indexalg.repack.placement import Placement


def run(call: NarrowTransfer, array: Any, pad: Any, out: Any, dtype: Any) -> Any:
    """A lazy array, or else `out`, which is a zarr array and is written now."""
    source = chunked.checked_source(array, call.reading.shape, out, call.writing.shape)
    like = call.result_like(source, out, dtype)
    if out is None:
        return _Chunks(call.writing, None).run(call, source, pad, like)
    result = _Chunks(call.writing, ZARR.write_unit(out)).run(call, source, pad, like)
    return chunked.stored(result, out)


@dataclass
class _Chunks(Stages):
    result: Storage
    write_unit: Shape | None  # of `out`, which takes the result

    def unfolded(self, words: Any, storage: Storage, like: Any) -> Any:
        assert storage.words is not None
        held, period = storage.words.period
        words = _in_whole_periods(words, period)
        counts = [count // period * held for count in words.chunks[-1][:-1]]
        chunks = (*words.chunks[:-1], (*counts, storage.placement.array_shape[-1] - sum(counts)))
        return _mapped(words, storage.words, None, chunks, like.dtype)

    def codes(self, elements: Any, bits: int) -> Any:
        if self.write_unit is not None and NUMPY.integer_item(elements, bits) is not None:
            _check_all_chunks(elements, bits)  # so that nothing is written before a refusal
        function = functools.partial(_codes, dtype=elements.dtype, bits=bits)
        return elements.map_blocks(function, meta=np.empty((0,) * elements.ndim, np.uint8))

    def pad_codes(self, values: Any, like: Any, bits: int) -> Any:
        return fitting.pad_codes(values, like, bits)

    def moved(self, cells: Any, pad: Any, reading: Placement, writing: Storage) -> Any:
        unit = (1,) * len(writing.shape)
        if self.write_unit and writing == self.result:
            unit = self.write_unit
        if writing.words is not None:
            held, period = writing.words.period
            unit = (*unit[:-1], math.lcm(unit[-1], period) // period * held)
        return chunked.moved(cells, pad, reading, writing.placement, unit)

    def folded(self, codes: Any, storage: Storage) -> Any:
        assert storage.words is not None
        codes = _in_whole_periods(codes, storage.words.period[0])
        chunks = (*codes.chunks[:-1], tuple(map(storage.words.count, codes.chunks[-1])))
        return _mapped(codes, None, storage.words, chunks, storage.words.word)


def _in_whole_periods(array: Any, period: int) -> Any:
    """Rechunked, if need be, so that no element or word lies in two chunks."""
    sizes = array.chunks[-1]
    if all(sizes) and not any(size % period for size in sizes[:-1]):
        return array
    return array.rechunk({-1: max(1, -(-max(sizes) // period)) * period})


def _mapped(array: Any, read: Words | None, written: Words | None, chunks: Any, dtype: Any) -> Any:
    function = functools.partial(_regrouped, read, written, array.dtype)
    meta = np.empty((0,) * len(chunks), dtype)
    return array.map_blocks(function, chunks=chunks, dtype=meta.dtype, meta=meta)


def _regrouped(
    read: Words | None, written: Words | None, dtype: Any, chunk: Any, block_info: Any = None
) -> Array:
    """One chunk, folded or unfolded."""
    shape = tuple([stop - start for start, stop in block_info[0]["array-location"]])
    target = np.empty(block_info[None]["chunk-shape"], block_info[None]["dtype"])
    cells = Placement.logical(shape if read is None else target.shape)
    call = NarrowTransfer(Storage(cells, read), Storage(cells, written))
    call.run(checked_chunk(chunk, shape, dtype), 0, target, "auto")
    return target


def _codes(chunk: Any, dtype: Any, bits: int) -> Array:
    elements = checked_chunk(chunk, np.shape(chunk), dtype)
    if NUMPY.coded_bits(elements):
        elements = elements.view(np.uint8)
    else:
        _check_span(*_span(elements, dtype), bits)
    return np.asarray(elements.astype(np.uint8, copy=False) & np.uint8((1 << bits) - 1))


def _check_all_chunks(elements: Any, bits: int) -> None:
    """Dask's own `min` fails where a chunk is empty."""
    import dask

    span = dask.delayed(_span)
    spans = dask.compute(*[span(chunk, elements.dtype) for chunk in elements.to_delayed().flat])
    _check_span(min([low for low, _ in spans]), max([high for _, high in spans]), bits)


def _span(chunk: Any, dtype: Any) -> tuple[int, int]:
    """The least and the greatest of 0 and its elements."""
    elements = checked_chunk(chunk, np.shape(chunk), dtype)
    return int(elements.min(initial=0)), int(elements.max(initial=0))


def _check_span(least: int, greatest: int, bits: int) -> None:
    if not fitting.span_fits(least, greatest, bits):
        held = f"{least} and {greatest}" if least < 0 < greatest else least or greatest
        raise IndexAlgError(f"the array holds {held}, and {fitting.what_fits(bits)}")
