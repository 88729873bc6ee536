"""One call with words on either side, on the host: check, allocate, pad and copy."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.overlap import as_numpy
from indexalg.arrays.views import dtype_name, library_of
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply
from indexalg.expr.operators import DIV, MOD
from indexalg.maps.words import Coding, Words
from indexalg.nests.listing import Array, Shape
from indexalg.repack import arguments
from indexalg.repack.engines.memory import Memory
from indexalg.repack.engines.threads import thread_limit
from indexalg.repack.narrow import fitting
from indexalg.repack.narrow.by_kernel import compiler_of
from indexalg.repack.narrow.by_numpy import TABLE_ENTRIES, BlockMove, NarrowCopy
from indexalg.repack.placement import Placement, cell_copy, padding_indices, whole_copy
from indexalg.repack.plan import Piece, plan
from indexalg.repack.program import PieceCopier, Program
from indexalg.repack.transfer import apart

_BYTE = np.dtype(np.uint8)


class Storage(NamedTuple):
    """A placement, whose cells are in `words`, or else are the items of an array."""

    placement: Placement
    words: Words | None

    @property
    def shape(self) -> Shape:
        cells = self.placement.array_shape
        return cells if self.words is None else (*cells[:-1], self.words.count(cells[-1]))


class _Side(NamedTuple):
    """An array on the host, as bytes if it is packed, and else as integers."""

    placement: Placement
    coding: Coding
    array: Array

    @property
    def strides(self) -> Shape:
        """In bits, along each axis of the cells."""
        strides = [8 * stride for stride in self.array.strides]
        return (*strides[:-1], self.coding.bits) if self.coding.is_packed else tuple(strides)


class NarrowTransfer(NamedTuple):
    reading: Storage
    writing: Storage

    @property
    def bits(self) -> int:
        """Of an element as it is written."""
        words = self.writing.words or self.reading.words
        assert words is not None
        return words.bits

    def run(self, source: Any, pad_value: Any, target: Any, engine: str) -> None:
        """Both arrays have been checked, but not their values."""
        reading = self._side(self.reading, apart(source, target), is_written=False)
        writing = self._side(self.writing, target, is_written=True)
        self._fill(reading, writing, pad_value, source if self.writing.words else target, engine)
        library_of(target).note_write(target)
        if not np.may_share_memory(writing.array, as_numpy(target)) and writing.array.size:
            as_numpy(target)[...] = writing.array.view(as_numpy(target).dtype)

    def result_like(self, source: Any, target: Any, dtype: Any) -> Any:
        """An array in the dtype of the result, once the dtypes of the call are checked."""
        words = self.reading.words
        if words is None:
            fitting.item_of(source, self.bits, is_written=False)
        elif dtype_name(source) != words.word:
            raise IndexAlgError(
                f"the array has dtype {dtype_name(source)}, but the words are {words.word}"
            )
        if self.writing.words is not None:
            dtype = self.writing.words.word
        if target is None:
            like = fitting.empty_of("uint8" if dtype is None else dtype, source)
        else:
            like = target if dtype is None else fitting.empty_of(dtype, target)
            if dtype_name(target) != dtype_name(like):
                raise IndexAlgError(
                    f"out has dtype {dtype_name(target)}, but must have {dtype_name(like)}"
                )
        if self.writing.words is None:
            fitting.item_of(like, self.bits, is_written=True)
        return like

    def _side(self, storage: Storage, array: Any, is_written: bool) -> _Side:
        host = as_numpy(array)
        if storage.words is None:
            item = fitting.item_of(array, self.bits, is_written)
            return _Side(storage.placement, Coding(self.bits, False, item), host.view(item))
        placement, bits = storage.placement, storage.words.bits
        if host.shape[-1] > 1 and host.strides[-1] != host.itemsize:
            # The stream of bits must lie in a row, so each word becomes a stream of its own.
            per_word, straddling = divmod(8 * host.itemsize, bits)
            if is_written or straddling:
                host = host.copy()
            else:
                placement, host = _word_by_word(placement, per_word), host[..., np.newaxis]
        return _Side(placement, Coding(bits, True, _BYTE), host.view(_BYTE))

    def _fill(self, source: _Side, target: _Side, pad_value: Any, like: Any, engine: str) -> None:
        """`like` is the array in whose dtype `pad_value` is meant."""
        reading, writing = source.placement, target.placement

        def cast(values: Any) -> Array:
            if target.coding.is_packed:
                return fitting.pad_codes(values, like, self.bits)
            return as_numpy(arguments.checked_values(values, like)).view(target.coding.item)

        pad = None
        if callable(pad_value):
            for indices in padding_indices(writing):  # a dry run finds a bad value
                arguments.checked_results(pad_value, indices, cast)
        elif pad_value is not None:
            pad = arguments.one_value(cast(pad_value))
        if target.coding.is_packed:
            whole = cell_copy(reading, writing)
            fitting.check_fits(source.array, source.coding, reading, whole, self.bits)
        if not target.array.size:
            return
        threads = thread_limit(math.prod(writing.array_shape))
        if pad is not None and writing.is_padded:
            _fill_all(target, pad)
        if target.coding.is_packed:
            _clear_tails(target)
        if not set(reading.where) <= set(writing.where):  # what has no source is 0
            everywhere = Placement((), reading.shape, ())
            zero = _Side(everywhere, Coding(self.bits, False, _BYTE), np.zeros((), _BYTE))
            _copy(zero, target, "numpy", threads)
        _copy(source, target, engine, threads)
        if callable(pad_value):
            for indices in padding_indices(writing):
                _put(target, indices, arguments.checked_results(pad_value, indices, cast))


def _word_by_word(placement: Placement, per_word: int) -> Placement:
    """With the last axis split into a word and the place in it."""
    (*outputs, last), (*extents, count) = placement.outputs, placement.array_shape
    return placement._replace(
        outputs=(*outputs, apply(DIV, last, per_word), apply(MOD, last, per_word)),
        array_shape=(*extents, -(-count // per_word), per_word),
    )


def _fill_all(target: _Side, pad: Array) -> None:
    if not target.coding.is_packed:
        target.array[...] = pad
        return
    bits = target.coding.bits
    period = bits // math.gcd(8, bits)  # in bytes
    eight = sum([int(pad) << bits * k for k in range(8)])
    for k in range(period):
        target.array[..., k::period] = eight >> 8 * k & 255


def _clear_tails(target: _Side) -> None:
    """Zero the bits after the last cell of each row."""
    whole, spare = divmod(target.placement.array_shape[-1] * target.coding.bits, 8)
    if spare:
        target.array[..., whole] &= np.uint8((1 << spare) - 1)
    target.array[..., whole + bool(spare) :] = 0


def _put(target: _Side, indices: tuple[Array, ...], values: Array) -> None:
    if not target.coding.is_packed:
        target.array[indices] = values
        return
    writes = np.sum([axis * stride for axis, stride in zip(indices, target.strides)], axis=0)
    codes = np.broadcast_to(values, writes.shape).copy()
    given = Coding(target.coding.bits, False, _BYTE)
    for numbers in np.array_split(np.arange(writes.size), 1 + 8 * writes.size // TABLE_ENTRIES):
        move = BlockMove.between(8 * numbers, given, writes[numbers], target.coding)
        move.run(Memory(codes), 0, Memory(target.array), 0)


def _copy(source: _Side, target: _Side, engine: str, threads: int) -> None:
    whole = whole_copy(source.placement, source.strides, target.placement, target.strides)
    program_of(whole, source.coding, target.coding).run(source.array, target.array, engine, threads)


@functools.lru_cache(maxsize=128)
def program_of(whole: Piece, source: Coding, target: Coding) -> Program:
    def copier(piece: Piece, may_compile: bool) -> PieceCopier:
        compiler = compiler_of(piece, source, target) if may_compile else None
        return PieceCopier(piece.size, NarrowCopy(piece, source, target), compiler)

    return Program(plan(whole), copier)
