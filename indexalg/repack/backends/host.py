"""Arrays in the host's memory, which are moved as items, as bits in words, or as whole rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.arrays.library import field_views
from indexalg.arrays.overlap import as_numpy, working_copy
from indexalg.arrays.views import library_of
from indexalg.expr.arithmetic import apply
from indexalg.expr.operators import DIV, MOD
from indexalg.nests.listing import Array, Shape
from indexalg.repack.codings import BYTE, PLAIN, Coding, check_fits, recoded
from indexalg.repack.driver import Call, InPlace
from indexalg.repack.engines import copy_items, filling, narrow_engines
from indexalg.repack.placement import Placement, Rows, whole_copy
from indexalg.repack.threads import share, thread_limit

STAGED_BYTES = 1 << 17  # of rows on their way between two scattered places; they stay in cache
LEAST_ROWS_AS_ITEMS = 1 << 9  # with fewer, making the views takes longer than it saves


class Host(InPlace):
    def copy(self, call: Call, target: Any, pad: Any) -> None:
        source, target = as_numpy(call.source), as_numpy(target)
        pad = None if pad is None else as_numpy(pad)
        if call.out is None or not target.dtype.names:
            self.move(call, source, target, pad)
            return
        pads = itertools.repeat(None) if pad is None else field_views(pad)
        for parts in zip(field_views(source), field_views(target), pads):
            self.move(call, *parts)

    def move(self, call: Call, source: Array, target: Array, pad: Array | None) -> None:
        if not target.nbytes:
            return
        threads, fill = thread_limit(target.nbytes), None
        if pad is not None:
            if not target.dtype.hasobject:
                fill = filling(call.writing, target.strides, target.itemsize)
            if fill is None:
                target[...] = pad
        copy_items(source, call.reading, target, call.writing, call.engine, threads)
        if pad is not None and fill is not None:
            fill.run(pad, target, "numpy", threads)


class HostWords(Host):
    """With words on a side or both. The plan is the usual one, on offsets that count bits."""

    def run(self, call: Call) -> Any:
        if call.out is None or call.writing.words is None or _is_in_rows(as_numpy(call.out)):
            return super().run(call)
        words = as_numpy(call.out)
        words[...] = super().run(call._replace(out=working_copy(words)))
        library_of(call.out).note_write(call.out)
        return call.out

    def held(self, call: Call, values: Any) -> Any:
        _, target = call.codings
        if target.is_packed:
            return call.pad.plain(values, call.source, target)
        return as_numpy(super().held(call, values)).view(target.item)

    def prepared(self, call: Call) -> Call:
        """With a source of bytes if it is packed, and else of integers."""
        (coding, target), reading = call.codings, call.reading
        source = as_numpy(call.source)
        if coding.is_packed and not _is_in_rows(source):
            per_word, straddling = divmod(8 * source.itemsize, coding.bits)
            if straddling:
                source = working_copy(source)
            else:  # each word becomes a stream of its own
                reading, source = _word_by_word(reading, per_word), source[..., np.newaxis]
        source = source.view(coding.item)
        if target.is_packed:
            check_fits(source, reading, call.writing, coding, target)
        return call._replace(source=source, reading=reading)

    def copy(self, call: Call, target: Any, pad: Any) -> None:
        (read, written), reading, writing = call.codings, call.reading, call.writing
        source, target = call.source, as_numpy(target).view(written.item)
        if not target.size:
            return
        if pad is not None:
            _fill(target, written, pad)
        if written.is_packed:
            _clear_tails(target, writing.array_shape[-1] * written.bits)
        whole = whole_copy(reading, _strides(source, read), writing, _strides(target, written))
        threads = thread_limit(math.prod(writing.array_shape))
        narrow_engines.copying(whole, read, written).run(source, target, call.engine, threads)

    def put(self, call: Call, target: Any, indices: tuple[Array, ...], values: Any) -> None:
        _, written = call.codings
        target = as_numpy(target).view(written.item)
        if not written.is_packed:
            target[indices] = values
            return
        offsets = np.sum([axis * k for axis, k in zip(indices, _strides(target, written))], axis=0)
        narrow_engines.scatter(np.broadcast_to(values, offsets.shape), target, offsets, written)


HOST, HOST_WORDS = Host(), HostWords()


def _is_in_rows(words: Array) -> bool:
    """Whether each stream of bits is contiguous."""
    return bool(words.shape[-1] <= 1 or words.strides[-1] == words.itemsize)


def _strides(array: Array, coding: Coding) -> Shape:
    """In bits, along each axis of the cells."""
    strides = [8 * stride for stride in array.strides]
    return (*strides[:-1], coding.bits) if coding.is_packed else tuple(strides)


def _word_by_word(placement: Placement, per_word: int) -> Placement:
    """With the last axis split into a word and the place in it."""
    (*outputs, last), (*extents, count) = placement.outputs, placement.array_shape
    return placement._replace(
        outputs=(*outputs, apply(DIV, last, per_word), apply(MOD, last, per_word)),
        array_shape=(*extents, -(-count // per_word), per_word),
    )


def _fill(target: Array, coding: Coding, pad: Array) -> None:
    if not coding.is_packed:
        target[...] = pad
        return
    code, bits = recoded(int(pad), PLAIN, coding), coding.bits
    period = bits // math.gcd(8, bits)  # in bytes
    eight = sum([code << bits * k for k in range(8)])
    for k in range(period):
        target[..., k::period] = eight >> 8 * k & 255


def _clear_tails(target: Array, used: int) -> None:
    """Zero what follows the `used` bits of each row."""
    whole, spare = divmod(used, 8)
    if spare:
        target[..., whole] &= BYTE.type((1 << spare) - 1)
    target[..., whole + bool(spare) :] = 0


class HostRows(Host):
    """Under a layout whose tables change from one call to the next.

    A kernel or a cut plan would serve only one table, so whole rows are moved by numpy's indexing.
    That never leaves an array, and its cost is that of the rows, however large their array is.
    """

    def move(self, call: Call, source: Array, target: Array, pad: Any) -> None:
        if not (source.size and target.nbytes):  # so no row is stored
            if pad is not None:
                target[...] = pad
            return
        if source.dtype != target.dtype:  # a tensor comes as raw bytes, which numpy would parse
            source = source.view(target.dtype)
        is_read = call.reading.open_indexing is not None
        indexing = (call.reading if is_read else call.writing).indexing
        packed, logical = (source, target) if is_read else (target, source)
        if indexing.by_blocks is not None:
            (length, blocks), axis, shape = indexing.by_blocks, indexing.rank - 1, logical.shape
            if shape[axis] % length == 0:  # to split an axis always gives a view
                split = *shape[:axis], shape[axis] // length, length, *shape[axis + 1 :]
                indexing, logical = blocks, logical.reshape(split)
        if indexing.count > 1 and packed.flags.c_contiguous:
            packed = packed.reshape(-1, *packed.shape[indexing.count :])
            indexing = indexing.by_numbers
        rows = indexing.rows(logical.shape, call.inputs.values)
        if is_read:
            _gather(packed, logical, rows, pad)
        else:
            _scatter(logical, packed, rows, pad)


HOST_ROWS = HostRows()


def _gather(source: Array, target: Array, rows: Rows, pad: Any) -> None:
    if rows.is_stored is None:
        _take(source, rows.cells, target, len(rows.shape))
        return
    is_stored = np.broadcast_to(rows.is_stored, rows.shape)
    if pad is None:
        _copy_rows(source, _at(is_stored, rows.cells), target, is_stored.nonzero())
    else:
        _take(source, [np.where(is_stored, cell, 0) for cell in rows.cells], target, is_stored.ndim)
        target[~is_stored] = pad


def _scatter(source: Array, target: Array, rows: Rows, pad: Any) -> None:
    count = len(rows.cells)
    if rows.is_stored is None:
        if pad is not None and source.size < target.size:
            target[...] = pad
        source, target = _rows_as_items(source, target, target.ndim - count)
        target[tuple(rows.cells)] = source  # an axis that no cell depends on has one element
        return
    is_stored = np.broadcast_to(rows.is_stored, rows.shape)
    cells = _at(is_stored, rows.cells)
    is_padded = cells[0].size < math.prod(target.shape[:count])
    if is_padded and pad is not None:
        target[...] = pad
    if is_padded or not source.flags.c_contiguous:
        _copy_rows(source, is_stored.nonzero(), target, cells)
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
        _copy_rows(source, _at(everywhere, cells), target, everywhere.nonzero())
        return
    (numbers,) = cells  # the leading axes of a contiguous array are fused
    numbers, target = np.broadcast_to(numbers, leading).reshape(-1), target.reshape(-1, *row)

    def take(part: range) -> None:
        window = slice(part.start, part.stop)
        source.take(numbers[window], 0, target[window], "clip")  # "raise" copies through a buffer

    share(take, len(numbers), target.nbytes, thread_limit(target.nbytes))


def _copy_rows(
    source: Array, read: Sequence[Array], target: Array, written: Sequence[Array]
) -> None:
    """`target[written] = source[read]`."""
    row_bytes = target.itemsize * math.prod(target.shape[len(written) :])
    step, nbytes = max(1, STAGED_BYTES // row_bytes), read[0].size * row_bytes
    source, target = _rows_as_items(source, target, target.ndim - len(written))

    def copy(part: range) -> None:
        for start in part[::step]:
            window = slice(start, min(start + step, part.stop))
            rows = source[tuple([axis[window] for axis in read])]
            target[tuple([axis[window] for axis in written])] = rows

    share(copy, read[0].size, nbytes, thread_limit(nbytes))


def _rows_as_items(source: Array, target: Array, rank: int) -> Sequence[Array]:
    """With the last `rank` axes as one item if they are contiguous, which numpy indexes faster."""
    is_long = math.prod(source.shape[:-rank]) >= LEAST_ROWS_AS_ITEMS
    if not (rank and is_long) or source.dtype != target.dtype or source.dtype.hasobject:
        return source, target
    first, second = [each[(0,) * (each.ndim - rank)] for each in (source, target)]
    if not (first.flags.c_contiguous and second.flags.c_contiguous) or first.nbytes > STAGED_BYTES:
        return source, target
    item = np.dtype((np.void, first.nbytes))
    return [each.reshape(*each.shape[:-rank], -1).view(item)[..., 0] for each in (source, target)]
