"""Arrays in the host's memory, under a layout whose tables change from one call to the next.

A kernel or a cut plan would serve only one table, so whole rows are moved by numpy's indexing. That
never leaves an array, and its cost is that of the rows, however large the array that they lie in.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from indexalg.nests.listing import Array
from indexalg.repack.backends.host import Host
from indexalg.repack.driver import Call
from indexalg.repack.indexing import Rows
from indexalg.repack.threads import share, thread_limit

STAGED_BYTES = 1 << 17  # of rows on their way between two scattered places; they stay in cache


class HostRows(Host):
    def move(self, call: Call, source: Array, target: Array, pad: Any) -> None:
        if not target.nbytes:
            return
        reading, writing = call.placements
        mapped = writing if reading.is_logical else reading
        assert mapped.inputs is not None
        indexing, logical = mapped.inputs.indexing, target if mapped is reading else source
        if indexing.by_blocks is not None:
            (length, blocks), axis, shape = indexing.by_blocks, indexing.rank - 1, logical.shape
            if shape[axis] % length == 0:  # to split an axis always gives a view
                split = *shape[:axis], shape[axis] // length, length, *shape[axis + 1 :]
                indexing, logical = blocks, logical.reshape(split)
        rows = indexing.rows(logical.shape, mapped.inputs.values)
        if mapped is reading:
            _gather(source, logical, rows, pad)
        else:
            _scatter(logical, target, rows, pad)


HOST_ROWS = HostRows()


def _gather(source: Array, target: Array, rows: Rows, pad: Any) -> None:
    if not source.size:  # so no row is stored
        if pad is not None:
            target[...] = pad
        return
    if rows.is_stored is None:
        _take(source, rows.cells, target, len(rows.shape))
        return
    is_stored = np.broadcast_to(rows.is_stored, rows.shape)
    if pad is None:
        _copy(source, _at(is_stored, rows.cells), target, is_stored.nonzero())
    else:
        _take(source, [np.where(is_stored, cell, 0) for cell in rows.cells], target, is_stored.ndim)
        target[~is_stored] = pad


def _scatter(source: Array, target: Array, rows: Rows, pad: Any) -> None:
    count = len(rows.cells)
    if rows.is_stored is None:
        if pad is not None and source.size < target.size:
            target[...] = pad
        target[tuple(rows.cells)] = source  # an axis that no cell depends on has one element
        return
    is_stored = np.broadcast_to(rows.is_stored, rows.shape)
    cells = _at(is_stored, rows.cells)
    is_padded = cells[0].size < math.prod(target.shape[:count])
    if is_padded and pad is not None:
        target[...] = pad
    if is_padded or not source.flags.c_contiguous:
        _copy(source, is_stored.nonzero(), target, cells)
        return
    # Each row is written, so the map is turned round, and they are read in one pass.
    inverse = np.empty(target.shape[:count], np.intp)
    inverse[cells] = np.flatnonzero(is_stored)
    _take(source.reshape(-1, *target.shape[count:]), [inverse], target, count)


def _at(is_stored: Array, cells: list[Any]) -> tuple[Array, ...]:
    return tuple([np.broadcast_to(cell, is_stored.shape)[is_stored] for cell in cells])


def _take(source: Array, cells: list[Any], target: Array, rank: int) -> None:
    """`target[...] = source[cells]`, where the first `rank` axes of `target` are its rows."""
    leading, row = target.shape[:rank], target.shape[rank:]
    if not (source.flags.c_contiguous and target.flags.c_contiguous and source.flags.aligned):
        everywhere = np.ones(leading, bool)  # `take` would first copy the whole of `source`
        _copy(source, _at(everywhere, cells), target, everywhere.nonzero())
        return
    numbers = cells[0]
    for cell, extent in zip(cells[1:], source.shape[1:]):
        numbers = numbers * extent + cell
    numbers = np.broadcast_to(numbers, leading).reshape(-1)
    source, target = source.reshape(-1, *row), target.reshape(-1, *row)

    def take(part: range) -> None:
        window = slice(part.start, part.stop)
        source.take(numbers[window], 0, target[window], "clip")  # "raise" copies through a buffer

    share(take, len(numbers), target.nbytes, thread_limit(target.nbytes))


def _copy(
    source: Array, read: tuple[Array, ...], target: Array, written: tuple[Array, ...]
) -> None:
    """`target[written] = source[read]`."""
    row_bytes = target.itemsize * math.prod(target.shape[len(written) :])
    step, nbytes = max(1, STAGED_BYTES // row_bytes), read[0].size * row_bytes

    def copy(part: range) -> None:
        for start in part[::step]:
            window = slice(start, min(start + step, part.stop))
            rows = source[tuple([axis[window] for axis in read])]
            target[tuple([axis[window] for axis in written])] = rows

    share(copy, read[0].size, nbytes, thread_limit(nbytes))
