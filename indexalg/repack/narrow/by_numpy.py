"""The numpy engine on narrow elements: a block is widened to bytes, reordered, and narrowed.

Widening makes one *plane* of bytes for each bit at which an element can start, so that every shift
is by a constant. One table takes the planes of the source to those of the target, and serves every
block that differs from another only in where it lies.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from indexalg.expr.evaluate import open_grid
from indexalg.expr.form import constant_of
from indexalg.maps.words import Coding
from indexalg.nests.listing import (
    Array,
    Shape,
    blocks_of,
    grown_block,
    meeting,
    strided_axes,
    values_at,
)
from indexalg.nests.nest import all_loops, offset_of, row_major, strides_of
from indexalg.repack.engines.memory import Memory, item_dtype
from indexalg.repack.engines.numpy_engine import StridedCopy, prepare
from indexalg.repack.plan import Piece, in_writing_order, slopes_of

TABLE_ENTRIES = 1 << 18  # for one block, if each of its elements had a byte to itself
MOST_OVERHEAD = 2  # of a strided copy of bytes that is still faster than a lookup


def _shifted_up(values: Array, shift: int) -> Array:
    """Numpy multiplies bytes several times as fast as it shifts them to the left."""
    return values * np.uint8(1 << shift)


class Reach:
    """The items of one array that some elements touch, as runs of one length."""

    def __init__(self, offsets: Array, coding: Coding) -> None:
        self.coding, width = coding, coding.item.itemsize
        starts = offsets >> 3
        straddlers = starts[(offsets & 7) + coding.bits > 8]
        touched = np.unique(np.concatenate([starts, straddlers + 1]))
        self.count, self.straddles = touched.size, bool(straddlers.size)
        self.shifts: list[int] = np.flatnonzero(np.bincount(offsets & 7)).tolist()
        steps = np.diff(touched)
        # Items that overlap, as in a sliding window, are each a run.
        breaks = np.flatnonzero(steps != width) + 1 if steps.min(initial=width) == width else [1]
        run = int(np.gcd.reduce(breaks, initial=self.count))
        self.run, self.lowest = item_dtype(run * width), int(touched[0])
        self.runs = touched[::run] - self.lowest

    def slots(self, offsets: Array) -> Array:
        """Where each of the elements is among the planes."""
        width, within = self.coding.item.itemsize, (offsets >> 3) - self.lowest
        run = self.runs.searchsorted(within, "right") - 1
        item = run * (self.run.itemsize // width) + (within - self.runs[run]) // width
        return np.asarray(np.searchsorted(self.shifts, offsets & 7) * self.count + item)

    def _view(self, memory: Memory, at: int) -> Array:
        return memory.view(self.run, at + self.lowest, (int(self.runs[-1]) + 1,), (1,))

    def load(self, memory: Memory, at: int) -> Array:
        runs: Array = self._view(memory, at)[self.runs]
        return runs.view(self.coding.item)

    def store(self, memory: Memory, at: int, items: Array) -> None:
        self._view(memory, at)[self.runs] = items.view(self.run)

    def widened(self, items: Array) -> Array:
        """The planes in a row, and then a zero for the slots that no element fills."""
        items = items.astype(np.uint8, copy=False)
        flat = np.empty(len(self.shifts) * self.count + 1, np.uint8)
        flat[-1] = 0
        for plane, shift in zip(flat[:-1].reshape(-1, self.count), self.shifts):
            low = items >> np.uint8(shift) if shift else items
            if shift + self.coding.bits > 8:
                low[:-1] |= _shifted_up(items[1:], 8 - shift)
            np.bitwise_and(low, np.uint8(self.coding.mask), out=plane)
        return flat

    def narrowed(self, flat: Array) -> Array:
        planes = flat.reshape(-1, self.count)
        items = planes[0]
        if self.shifts[0] or self.straddles:
            items = _shifted_up(items, self.shifts[0])
        for plane, shift in zip(planes[1:], self.shifts[1:]):
            items |= _shifted_up(plane, shift)
        for plane, shift in zip(planes, self.shifts):
            if shift + self.coding.bits > 8:
                items[1:] |= plane[:-1] >> np.uint8(8 - shift)
        if sign := np.uint8(self.coding.sign_bit):
            items = ((items ^ sign) - sign).view(np.int8)
        return np.asarray(items, self.coding.item)


def _reordering(picks: Array) -> Callable[[Array], Array]:
    """`planes[picks]`, as a strided copy where the table is one with long loops."""
    if axes := strided_axes(picks):
        strides, extents = zip(*reversed(axes))
        loops, size = all_loops(len(axes)), picks.size
        reads = offset_of(loops, strides, int(picks[0]))
        copy = prepare(Piece(extents, (reads, offset_of(loops, row_major(extents)))), 1)

        def by_strides(planes: Array) -> Array:
            result = np.empty(size, np.uint8)
            copy(Memory(planes), Memory(result), 1)
            return result

        if isinstance(copy, StridedCopy) and copy.overhead < MOST_OVERHEAD:
            return by_strides
    return lambda planes: planes.take(picks, mode="clip")


class BlockMove(NamedTuple):
    """The copy of one block. `kept` has the bits of its target bytes that belong to others."""

    reading: Reach
    writing: Reach
    reordered: Callable[[Array], Array]
    kept: Array | None

    @classmethod
    def between(cls, reads: Array, source: Coding, writes: Array, target: Coding) -> BlockMove:
        reading, writing = Reach(reads, source), Reach(writes, target)
        zero = len(reading.shifts) * reading.count
        picks = np.full(len(writing.shifts) * writing.count, zero)
        picks[writing.slots(writes)] = reading.slots(reads)
        if not target.is_packed:
            return cls(reading, writing, _reordering(picks), None)
        kept = ~writing.narrowed((picks != zero) * np.uint8(target.mask))
        return cls(reading, writing, _reordering(picks), kept if kept.any() else None)

    def run(self, source: Memory, read: int, target: Memory, write: int) -> None:
        planes = self.reading.widened(self.reading.load(source, read))
        items = self.writing.narrowed(self.reordered(planes))
        if self.kept is not None:
            items |= self.writing.load(target, write) & self.kept
        self.writing.store(target, write, items)


class NarrowCopy:
    """Copies `piece`, whose offsets count bits."""

    def __init__(self, piece: Piece, source: Coding, target: Coding) -> None:
        piece = in_writing_order(piece)
        self.codings, self.irregular = (source, target), piece.irregular_loops
        self.bases = constant_of(piece.source), constant_of(piece.target)
        self.piece = piece.with_offsets(piece.source - self.bases[0], piece.target - self.bases[1])
        extents, offsets = piece.extents, (piece.source, piece.target)
        self.strides = [strides_of(offset, len(extents)) for offset in offsets]
        items = TABLE_ENTRIES // max(2, 8 // math.gcd(8, target.step))
        seed = [extent if loop in self.irregular else 1 for loop, extent in enumerate(extents)]
        if math.prod(seed) > items:
            seed = [1] * len(extents)
        sides = [slopes_of(offset, extents) for offset in offsets]
        self.block = grown_block(seed, extents, sides, items)

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        """On one thread: blocks may share a byte, and the calls are too short to gain from more."""
        for starts, sizes in blocks_of(self.piece.extents, self.block):
            corner = tuple([start if k in self.irregular else 0 for k, start in enumerate(starts)])
            read, write = (
                base + sum([(a - b) * stride for a, b, stride in zip(starts, corner, strides)])
                for base, strides in zip(self.bases, self.strides)
            )
            move = _move(self.piece, corner, sizes, (read & 7, write & 7), self.codings)
            if move is not None:
                move.run(source, read >> 3, target, write >> 3)


@functools.lru_cache(maxsize=4)
def _move(
    piece: Piece, starts: Shape, sizes: Shape, phases: Shape, codings: tuple[Coding, Coding]
) -> BlockMove | None:
    points = meeting(piece.where, open_grid(starts, sizes))
    reads, writes = values_at([piece.source + phases[0], piece.target + phases[1]], points)
    return BlockMove.between(reads, codings[0], writes, codings[1]) if reads.size else None
