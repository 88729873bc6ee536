"""The cells that a plan does not write: as a few strided boxes where they are, or else listed."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from indexalg.expr.form import constant_of, positions
from indexalg.limits import MAX_GAP_STEPS, MAX_LISTED_FOR_GAPS
from indexalg.nests.listing import (
    Array,
    chunk_items,
    offsets_in,
    points_of,
    strided_axes,
    values_at,
)
from indexalg.nests.nest import all_loops, irregular_uses, offset_of, strides_of
from indexalg.repack.placement import Placement, cell_copy, ends_of
from indexalg.repack.plan import Piece, plan

WINDOW_CELLS = 1 << 23  # one byte each


@functools.lru_cache(maxsize=128)
def padding_boxes(placement: Placement) -> tuple[Piece, ...] | None:
    """Pieces whose targets are the numbers of the padding cells, or None if they are irregular."""
    if not placement.is_padded:
        return ()
    pieces = plan(cell_copy(*ends_of("pack", placement)))
    return gaps_between(pieces, math.prod(placement.array_shape))


def padding_indices(placement: Placement) -> Iterator[tuple[Array, ...]]:
    """The indices of exactly the padding cells, a bounded number at a time."""
    for cells in _padding_cells(placement):
        yield np.unravel_index(cells, placement.array_shape) if placement.array_shape else ()


def _padding_cells(placement: Placement) -> Iterator[Array]:
    boxes = padding_boxes(placement)
    if boxes is not None:
        for box in boxes:
            for points in points_of(box):
                yield values_at([box.target], points)[0]
        return
    stored = cell_copy(*ends_of("pack", placement))
    items = chunk_items(stored)
    for start, unreached in _unreached_windows(stored, math.prod(placement.array_shape)):
        for first in range(0, unreached.size, items):
            if (cells := np.flatnonzero(unreached[first : first + items])).size:
                yield cells + (start + first)


def _unreached_windows(stored: Piece, total: int) -> Iterator[tuple[int, Array]]:
    """A mask for each window of cells, made from only the chunks that reach into it."""
    reaches: dict[int, tuple[int, int]] = {}
    buffer = np.empty(min(total, WINDOW_CELLS), bool)
    for start in range(0, total, WINDOW_CELLS):
        unreached = buffer[: total - start]
        unreached[:] = True
        stop = start + unreached.size
        for number, points in enumerate(points_of(stored)):
            lowest, highest = reaches.get(number, (start, start))
            if lowest < stop and highest >= start:
                (cells,) = values_at([stored.target], points)
                reaches[number] = int(cells.min()), int(cells.max())
                unreached[cells[(cells >= start) & (cells < stop)] - start] = False
        yield start, unreached


# The gaps between pieces


class _NoBoxesError(Exception):
    """The gaps are not a few boxes."""


class _Lattice(NamedTuple):
    """The cells `base + sum(step * stride)`. Each stride clears all the axes after it."""

    base: int
    axes: tuple[tuple[int, int], ...]  # (stride, count), largest stride first

    @property
    def size(self) -> int:
        return math.prod([count for _, count in self.axes])

    @property
    def stop(self) -> int:
        return self.base + sum([stride * (count - 1) for stride, count in self.axes]) + 1

    @property
    def pitch(self) -> int:
        return self.axes[0][0] if self.axes else 1

    def rows(self, first: int, stop: int) -> _Lattice:
        """That range of the first axis."""
        return _Lattice(self.base + first * self.pitch, self.axes[1:]).repeated(
            self.pitch, stop - first
        )

    def repeated(self, stride: int, count: int) -> _Lattice:
        return _Lattice(self.base, ((stride, count), *self.axes)) if count > 1 else self

    def moved(self, distance: int) -> _Lattice:
        return _Lattice(self.base + distance, self.axes)


def gaps_between(pieces: Sequence[Piece], cells: int) -> tuple[Piece, ...] | None:
    """Pieces that write each of `range(cells)` that `pieces` miss, or None if it takes too many."""
    if any(piece.where for piece in pieces):
        return None
    if sum([piece.size for piece in pieces]) == cells:
        return ()
    try:
        gaps = _complement([_written_by(piece) for piece in pieces], 0, cells, itertools.count())
    except _NoBoxesError:
        return None
    return tuple([_filling(gap) for gap in gaps])


def _filling(gap: _Lattice) -> Piece:
    target = offset_of(all_loops(len(gap.axes)), [stride for stride, _ in gap.axes], gap.base)
    return Piece(tuple([count for _, count in gap.axes]), (0, target))


def _written_by(piece: Piece) -> _Lattice:
    irregular = positions(irregular_uses(piece.target))
    base, axes = _tile_of(piece, irregular) if irregular else (constant_of(piece.target), [])
    for loop, stride in enumerate(strides_of(piece.target, len(piece.extents))):
        if loop not in irregular and piece.extents[loop] > 1:
            base += min(0, stride * (piece.extents[loop] - 1))
            axes.append((abs(stride), piece.extents[loop]))
    lattice = _Lattice(base, ())
    for stride, count in sorted(axes):
        if stride < lattice.stop - base:
            raise _NoBoxesError
        lattice = lattice.repeated(stride, count)
    return lattice


def _tile_of(piece: Piece, loops: Sequence[int]) -> tuple[int, list[tuple[int, int]]]:
    """The base and axes of the box that `loops` fill, in whatever order a swizzle visits it."""
    sizes = [extent if loop in loops else 1 for loop, extent in enumerate(piece.extents)]
    if math.prod(sizes) > MAX_LISTED_FOR_GAPS:
        raise _NoBoxesError
    cells = np.sort(offsets_in(piece.target, [0] * len(sizes), sizes))
    if (axes := strided_axes(cells)) is None:
        raise _NoBoxesError
    return int(cells[0]), axes


def _complement(
    taken: list[_Lattice], start: int, stop: int, steps: Iterator[int]
) -> list[_Lattice]:
    """The gaps in `range(start, stop)`, read as rows of the largest stride.

    Rows that hold the same parts have the same gaps, so each band of such rows is solved once.
    """
    if sum([lattice.size for lattice in taken]) == stop - start:
        return []
    if next(steps) > MAX_GAP_STEPS:
        raise _NoBoxesError
    widest = max(taken, key=lambda lattice: (lattice.pitch, lattice.size), default=None)
    if widest is None or widest.pitch == 1:
        return _between_runs(taken, start, stop)
    origin, (pitch, count) = widest.base, widest.axes[0]
    end = origin + pitch * min(count, (stop - origin) // pitch)
    gaps = _complement(_clipped(taken, start, origin), start, origin, steps)
    gaps += _complement(_clipped(taken, end, stop), end, stop, steps)
    bands = [
        band
        for lattice in _clipped(taken, origin, end)
        for band in _bands(lattice.moved(-origin), pitch, steps)
    ]
    edges = sorted({edge for rows, _ in bands for edge in (rows.start, rows.stop)})
    for first, last in itertools.pairwise(edges):
        row = [part for rows, part in bands if first in rows]
        for gap in _complement(row, 0, pitch, steps):
            gaps.append(gap.moved(origin + first * pitch).repeated(pitch, last - first))
    return gaps


def _between_runs(runs: list[_Lattice], start: int, stop: int) -> list[_Lattice]:
    runs = sorted(runs)
    spaces = zip([start, *[run.stop for run in runs]], [*[run.base for run in runs], stop])
    return [_Lattice(first, ()).repeated(1, end - first) for first, end in spaces if first < end]


def _bands(lattice: _Lattice, pitch: int, steps: Iterator[int]) -> Iterator[tuple[range, _Lattice]]:
    """Ranges of rows of `pitch` cells, each with a part of `lattice` that all its rows have."""
    repeats, rest = 1, None
    if lattice.axes and pitch % lattice.pitch == 0:
        stride, count = lattice.axes[0]
        per_row = pitch // stride
        if count >= per_row:
            repeats = count // per_row
            rest = lattice.rows(repeats * per_row, count) if count % per_row else None
            lattice = lattice.rows(0, per_row)
    for row in range(lattice.base // pitch, (lattice.stop - 1) // pitch + 1):
        if next(steps) > MAX_GAP_STEPS:
            raise _NoBoxesError
        for part in _clipped([lattice.moved(-row * pitch)], 0, pitch):
            yield range(row, row + repeats), part
    if rest is not None:
        yield from _bands(rest, pitch, steps)


def _clipped(lattices: Iterable[_Lattice], start: int, stop: int) -> list[_Lattice]:
    parts = []
    for lattice in lattices:
        if start <= lattice.base and lattice.stop <= stop:
            parts.append(lattice)
        elif max(start, lattice.base) < min(stop, lattice.stop):
            pitch, count = lattice.axes[0]
            first = max(0, -((lattice.base - start) // pitch))
            last = min(count, (stop - lattice.rows(0, 1).stop) // pitch + 1)
            if first < last:
                parts.append(lattice.rows(first, last))
            cut = [lattice.rows(row, row + 1) for row in {first - 1, last} if 0 <= row < count]
            parts += _clipped(cut, start, stop)
    return parts
