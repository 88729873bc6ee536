"""A thread layout as arrays: the index that each `(thread, value)` holds, and where that lies.

From those follow how wide a vector can be, and how much of what it fetches a warp uses.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.arithmetic import branch, row_major_offset
from indexalg.expr.conditions import conjunction
from indexalg.expr.evaluate import evaluate, evaluate_arrays
from indexalg.expr.form import Expr, index
from indexalg.expr.reader import integer_at_least
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.limits import MAX_OFFSET_BITS, MAX_TILE_ELEMENTS
from indexalg.maps.analysis import Analysis

WARP = 32  # lanes, on NVIDIA's devices
SECTOR_BYTES = 32  # what global memory moves at once
ACCESS_BYTES = (1, 2, 4, 8, 16)  # what one instruction can move for a lane in shared memory
IDLE = -1  # in place of an offset, where `where=` leaves a thread's value out

Groups = Sequence[Sequence[int]]  # of the lanes of a warp
ItemSize = int | float | Fraction  # in bytes


def read_itemsize(itemsize: ItemSize) -> int:
    """The bits in an element."""
    if isinstance(itemsize, Fraction | float) and itemsize < 1:
        if itemsize * 8 not in (1, 2, 4):
            raise IndexAlgError(f"an itemsize under a byte is 1/2, 1/4 or 1/8, not {itemsize}")
        return int(itemsize * 8)
    is_whole = isinstance(itemsize, Fraction | float) and itemsize % 1 == 0  # as from `bits / 8`
    return 8 * integer_at_least(1, int(itemsize) if is_whole else itemsize, "itemsize")


def read_access(
    itemsize: ItemSize, vector: int = 1, limit: int = max(ACCESS_BYTES)
) -> tuple[int, int]:
    """The bits in an element and a caller's `vector`, if one instruction can move so much."""
    bits, vector = read_itemsize(itemsize), integer_at_least(1, vector, "vector")
    if (bits * vector).bit_count() != 1 or bits * vector > 8 * limit:
        width = Fraction(bits * vector, 8)
        raise IndexAlgError(
            f"a lane reads a power of two of bytes at once, up to {limit}, and itemsize * vector "
            f"is {quoted(int(width)) if width.denominator == 1 else width}; ask about each of the "
            "loads that it is split into"
        )
    return bits, vector


class Held(NamedTuple):
    """What the threads hold. Each array has a row for each thread and a column for each value."""

    analysis: Analysis
    coordinates: Any  # one such array for each logical axis
    is_active: Any

    def index_at(self, thread: int, value: int) -> Point:
        return tuple(self.coordinates[:, thread, value].tolist())

    def first(self, mask: Any) -> str:
        """Words for the first value at which `mask` is true."""
        thread, value = np.argwhere(mask)[0]
        return f"thread {thread} holds {self.index_at(thread, value)} as its value {value}"

    def check_is_within(self, shape: Point) -> None:
        with self.analysis.refusals():
            if len(shape) != len(self.coordinates):
                raise IndexAlgError(
                    f"the thread layout gives indices of rank {len(self.coordinates)}, but the "
                    f"tile {shape} has rank {len(shape)}; then() can split or fuse its outputs"
                )
            is_outside = np.zeros_like(self.is_active)
            for axis, extent in zip(self.coordinates, shape):
                is_outside |= (axis < 0) | (axis >= min(extent, 1 << MAX_OFFSET_BITS))
            if (is_outside := is_outside & self.is_active).any():
                raise IndexAlgError(
                    f"the thread layout leaves the tile: {self.first(is_outside)}, "
                    f"which is outside the shape {shape}"
                )

    def values(self, expr: Expr) -> Any:
        """`expr` at the index that each value holds, or `IDLE`."""
        (values,) = evaluate_arrays([expr], [axis[self.is_active] for axis in self.coordinates])
        result = np.full(self.is_active.shape, IDLE)
        result[self.is_active] = _narrow(values, "an offset")
        return result


def _narrow(values: Any, what: str) -> Any:
    if np.any(abs(values) >> MAX_OFFSET_BITS):
        raise IndexAlgError(f"{what} has more than the limit of {MAX_OFFSET_BITS} bits")
    return values


def check_is_listable(count: int, what: str) -> None:
    if count > MAX_TILE_ELEMENTS:
        raise IndexAlgError(
            f"{what} has more elements than the limit of {MAX_TILE_ELEMENTS}; ask about one tile"
        )


def held_by(threads: Layout, caller: str) -> Held:
    analysis = analysis_of(threads, caller)
    with analysis.refusals():
        analysis.check_is_static(caller)
        shape = evaluate(analysis.shape)
        if len(shape) != 2:
            raise IndexAlgError(
                f"a thread layout has two indices, (thread, value), and this one has {len(shape)}"
            )
        check_is_listable(max(*shape, shape[0] * shape[1]), "the thread layout")
        thread, value, *outputs = analysis.domain.at({}).values(
            [index(0), index(1), *analysis.outputs]
        )
        if not len(thread):
            raise IndexAlgError("no thread of the thread layout holds a value")
        places = thread.astype(int), value.astype(int)
        is_active, coordinates = np.zeros(shape, bool), np.zeros((len(outputs), *shape), int)
        is_active[places] = True
        for axis, output in zip(coordinates, outputs):
            axis[places] = _narrow(output, "an index")
    return Held(analysis, coordinates, is_active)


def read_memory(memory: Layout, caller: str) -> Analysis:
    analysis = analysis_of(memory, caller)
    with analysis.refusals():
        analysis.check_is_static(caller)
        if words_of(memory) is not None:
            raise IndexAlgError(
                f"{caller} takes no layout with bits=; leave that out and give an itemsize such as "
                "0.5, or lay out the words"
            )
    return analysis


def offset_formula(memory: Analysis) -> Expr:
    """Where an element of a memory layout lies, counted in elements."""
    return row_major_offset(memory.outputs, memory.transformed_shape)


def _offsets_in(memory: Layout, threads: Layout, caller: str) -> Any:
    """Where each value of each thread lies in `memory`, or `IDLE`."""
    held, analysis = held_by(threads, caller), read_memory(memory, caller)
    with analysis.refusals():
        held.check_is_within(evaluate(analysis.shape))
        if (is_missing := held.values(branch(conjunction(analysis.where), 1, 0)) == 0).any():
            raise IndexAlgError(f"{held.first(is_missing)}, which where= does not store")
        return held.values(offset_formula(analysis))


def in_groups(starts: Any, groups: Groups) -> Any:
    """From `[thread, access]` to `[access, group, lane]`. The groups count on through the warps."""
    lanes = lanes_of(groups, len(starts))
    spare = np.full((lanes.size - len(starts), starts.shape[1]), IDLE)
    return np.concatenate([starts, spare])[lanes].transpose(2, 0, 1)


def lanes_of(groups: Groups, threads: int) -> Any:
    """A row of threads for each group of each warp. A last warp is filled up."""
    lanes = np.array(groups)
    firsts = np.arange(0, threads, lanes.size)
    return (firsts[:, None, None] + lanes).reshape(-1, lanes.shape[1])


def without_repeats(rows: Any) -> Any:
    """Each row in order, with `IDLE` in place of an entry that it has already."""
    rows = np.sort(rows, axis=-1)
    rows[..., 1:][rows[..., 1:] == rows[..., :-1]] = IDLE
    return rows


def as_vectors(values: Any, vector: int) -> Any:
    """From `[thread, value]` to `[thread, access, element]`."""
    if values.shape[1] % vector:
        raise IndexAlgError(
            f"a thread has {values.shape[1]} values, which are no whole vectors of {vector}"
        )
    return values.reshape(len(values), -1, vector)


def are_broken(vectors: Any) -> Any:
    """True for each vector of offsets that is not contiguous and aligned, unless it is idle."""
    starts, length = vectors[..., :1], vectors.shape[-1]
    is_whole = (vectors == starts + np.arange(length)) & (starts % length == 0) & (starts != IDLE)
    return ~(is_whole.all(axis=-1) | (vectors == IDLE).all(axis=-1))


def vector_starts(memory: Layout, threads: Layout, vector: int, caller: str) -> Any:
    """The offset at which each access of each thread starts. Every vector must be whole."""
    offsets = _offsets_in(memory, threads, caller)
    with analysis_of(threads).refusals():
        vectors = as_vectors(offsets, vector)
        if (is_broken := are_broken(vectors)).any():
            thread, access = np.argwhere(is_broken)[0]
            raise IndexAlgError(
                f"the vector of {vector} that thread {thread} moves from its value "
                f"{access * vector} {fault_of(vectors[thread, access].tolist())}; "
                "vector_width gives the widest that fits"
            )
    return vectors[..., 0]


def fault_of(offsets: list[int]) -> str | None:
    """Why one access cannot move the elements at `offsets`, if it cannot."""
    if IDLE in offsets:
        return "is partly left out by where="
    if offsets != list(range(offsets[0], offsets[0] + len(offsets))):
        return f"is not contiguous: its elements lie at the offsets {offsets}"
    if offsets[0] % len(offsets):
        return f"is not aligned: its offset {offsets[0]} is no multiple of {len(offsets)}"
    return None


def vector_width(memory: Layout, threads: Layout, itemsize: ItemSize, *, limit: int = 16) -> int:
    """Find the widest vector load or store that every thread can use.

    Args:
        memory: A static `Layout` from a logical index to cells, which lie in row-major order.
        threads: A static `Layout` from `(thread, value)` to a logical index.
        itemsize: The bytes of an element, a power of two. It may be 1/2, 1/4 or 1/8.
        limit: The most bytes that a lane moves at once, a power of two of up to 32.

    Returns:
        A count of values: the greatest power of two, within `limit`, at which every access is
            contiguous and aligned.

    Raises:
        IndexAlgError: A size is unbound, a thread leaves the tile, or `itemsize` or `limit` is
            another number.

    >>> threads = Layout("t, v -> t, v", (32, 8))
    >>> [vector_width(Layout(f"i, j -> {pitch}*i + j", (32, 8)), threads, 2) for pitch in (8, 10)]
    [8, 2]
    """
    if integer_at_least(1, limit, "limit") not in (*ACCESS_BYTES, SECTOR_BYTES):
        raise IndexAlgError(f"limit is 1, 2, 4, 8, 16 or 32 bytes, not {quoted(limit)}")
    vector = 8 * int(limit) // read_access(itemsize, limit=limit)[0]
    offsets = _offsets_in(memory, threads, "vector_width")
    while offsets.shape[1] % vector or are_broken(as_vectors(offsets, vector)).any():
        vector //= 2
    return vector


def coalescing(memory: Layout, threads: Layout, itemsize: ItemSize, *, vector: int = 1) -> float:
    """Measure how well the threads' accesses to global memory coalesce.

    Args:
        memory: As for `vector_width`. It starts on a sector of 32 bytes.
        threads: As for `vector_width`. Each 32 threads are a warp.
        itemsize: As for `vector_width`.
        vector: How many consecutive values a thread moves in one access, of up to 32 bytes.

    Returns:
        The bytes that the warps want, over those of the sectors that they touch, so 1.0 at best.
            What several lanes want in one access counts once.

    Raises:
        IndexAlgError: As `conflicts` does, except that an access may have 32 bytes.

    >>> memory, threads = Layout("i, j -> i, j", (32, 64)), Layout("t, v -> t, v", (32, 4))
    >>> coalescing(memory, threads, 4), coalescing(memory, threads, 4, vector=4)
    (0.125, 0.5)
    """
    bits, vector = read_access(itemsize, vector, SECTOR_BYTES)
    warps = in_groups(vector_starts(memory, threads, vector, "coalescing"), [range(WARP)])
    wanted = np.count_nonzero(without_repeats(warps) != IDLE)
    per_sector = 8 * SECTOR_BYTES // bits  # an aligned access lies within one sector
    sectors = np.count_nonzero(without_repeats(warps // per_sector) != IDLE)
    return float(wanted * vector / (sectors * per_sector))
