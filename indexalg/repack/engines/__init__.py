"""What runs the pieces of a plan on the host: numpy, or kernels compiled by LLVM.

A `Schedule` is a plan that is bound to the strides of two arrays, with an engine for each piece.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from indexalg.arrays.views import Memory
from indexalg.expr.arithmetic import apply
from indexalg.expr.operators import DIV, MOD
from indexalg.nests.listing import Array, Shape
from indexalg.nests.nest import offset_of, row_major
from indexalg.repack.engines import compiled_engine, numpy_engine
from indexalg.repack.engines.compiled_engine import compiled_copy
from indexalg.repack.engines.numpy_engine import RunCopy
from indexalg.repack.padding import padding_boxes
from indexalg.repack.placement import Placement, whole_copy
from indexalg.repack.plan import Piece, plan

# Numpy loses about as much time on this many bytes as loading LLVM and one kernel takes.
BYTES_BEFORE_COMPILING = 1 << 29
MOST_KERNELS = 16  # of one schedule; its smaller pieces stay with numpy


Copy = Callable[[Memory, Memory, int], None]


class PieceCopier:
    """One piece. Two threads may both compile it, which costs only time."""

    def __init__(self, nbytes: int, by_numpy: Copy, compiler: Callable[[], Copy] | None) -> None:
        self.nbytes, self.by_numpy, self.compiler = nbytes, by_numpy, compiler
        self.moved = 0
        self.compiled: Copy | None = None

    def copier(self, engine: str) -> Copy:
        if engine == "numpy" or self.compiler is None:
            return self.by_numpy
        if self.compiled is None and (engine == "compiled" or self._compiling_pays()):
            self.compiled = self.compiler()
        return self.compiled or self.by_numpy

    def _compiling_pays(self) -> bool:
        self.moved += self.nbytes
        if self.moved < BYTES_BEFORE_COMPILING:
            return False
        self.moved = 0  # looking for a missing package is too slow for every call
        return compiled_engine.is_installed()


class Schedule:
    """`prepare` is given each piece, and whether it may have a kernel."""

    def __init__(
        self, pieces: Iterable[Piece], prepare: Callable[[Piece, bool], PieceCopier]
    ) -> None:
        # The largest goes first, so that its threads share the faults of a new array's pages.
        ordered = sorted(pieces, key=lambda piece: -piece.size)
        self.copiers = [prepare(piece, k < MOST_KERNELS) for k, piece in enumerate(ordered)]

    def run(self, source: Array, target: Array, engine: str, threads: int) -> None:
        read, write = Memory(source), Memory(target)
        for copier in [each.copier(engine) for each in self.copiers]:
            copier(read, write, threads)


def _of_items(pieces: Iterable[Piece], width: int) -> Schedule:
    def prepare(piece: Piece, may_compile: bool) -> PieceCopier:
        by_numpy = numpy_engine.prepare(piece, width)
        is_memcpy = isinstance(by_numpy, RunCopy) and by_numpy.is_contiguous  # no kernel is faster
        if is_memcpy or not may_compile or not compiled_engine.can_compile(piece, width):
            return PieceCopier(piece.size * width, by_numpy, None)
        return PieceCopier(piece.size * width, by_numpy, lambda: compiled_copy(piece, width))

    return Schedule(pieces, prepare)


def copy_items(
    source: Array, reading: Placement, target: Array, writing: Placement, engine: str, threads: int
) -> None:
    if target.dtype.hasobject:
        numpy_engine.copy_objects(source, reading, target, writing)
    elif target.nbytes:
        schedule = copying(reading, source.strides, writing, target.strides, target.itemsize)
        schedule.run(source, target, engine, threads)


@functools.lru_cache(maxsize=256)
def copying(
    reading: Placement, read_strides: Shape, writing: Placement, write_strides: Shape, width: int
) -> Schedule:
    return _of_items(plan(whole_copy(reading, read_strides, writing, write_strides)), width)


@functools.lru_cache(maxsize=256)
def filling(placement: Placement, strides: Shape, width: int) -> Schedule | None:
    """Copies one item to each padding cell. None where the padding is not a few boxes."""
    boxes, shape = padding_boxes(placement), placement.array_shape
    if boxes is None:
        return None
    if strides == row_major(shape, width):
        return _of_items([box.with_offsets(0, box.target * width) for box in boxes], width)
    pieces: list[Piece] = []
    for box in boxes:
        digits = zip(row_major(shape), shape)
        indices = [apply(MOD, apply(DIV, box.target, place), extent) for place, extent in digits]
        pieces += plan(box.with_offsets(0, offset_of(indices, strides)))
    return _of_items(pieces, width)
