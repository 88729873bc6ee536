"""Vector accesses: how wide they can be, and how much of what they fetch they use."""

from __future__ import annotations

from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError
from indexalg.expr.reader import integer_at_least
from indexalg.gpu.devices import ACCESS_BYTES, SECTOR_BYTES, WARP, access_width
from indexalg.gpu.held import IDLE, Held, held_by, in_groups, offsets_in, without_repeats
from indexalg.layout import Layout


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


def vector_starts(held: Held, offsets: Any, vector: int) -> Any:
    """The offset at which each access of each thread starts. Every vector must be whole."""
    with held.found.refusals():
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


def vector_width(memory: Layout, threads: Layout, itemsize: int) -> int:
    """Find the widest vector load or store that every thread can use.

    Args:
        memory: A static `Layout` from a logical index to cells, which lie in row-major order.
        threads: A static `Layout` from `(thread, value)` to a logical index.
        itemsize: The bytes of an element: 1, 2, 4, 8 or 16.

    Returns:
        A count of values: the greatest power of two, of at most 16 bytes, at which every access is
            contiguous and aligned.

    Raises:
        IndexAlgError: A size is unbound, a thread leaves the tile, or `itemsize` is another number.

    >>> threads = Layout("t, v -> t, v", (32, 8))
    >>> [vector_width(Layout(f"i, j -> {pitch}*i + j", (32, 8)), threads, 2) for pitch in (8, 10)]
    [8, 2]
    """
    itemsize = integer_at_least(1, itemsize, "itemsize")
    vector = max(ACCESS_BYTES) // access_width(itemsize, 1)
    offsets = offsets_in(memory, held_by(threads, "vector_width"), "vector_width")
    while offsets.shape[1] % vector or are_broken(as_vectors(offsets, vector)).any():
        vector //= 2
    return vector


def coalescing(memory: Layout, threads: Layout, itemsize: int, *, vector: int = 1) -> float:
    """Measure how well the threads' accesses to global memory coalesce.

    Args:
        memory: As for `vector_width`. It starts on a sector of 32 bytes.
        threads: As for `vector_width`. Each 32 threads are a warp.
        itemsize: The bytes of an element.
        vector: How many consecutive values a thread moves in one access.

    Returns:
        The bytes that the warps want, over those of the sectors that they touch, so 1.0 at best.
            What several lanes want in one access counts once.

    Raises:
        IndexAlgError: As `conflicts` does.

    >>> memory, threads = Layout("i, j -> i, j", (32, 64)), Layout("t, v -> t, v", (32, 4))
    >>> coalescing(memory, threads, 4), coalescing(memory, threads, 4, vector=4)
    (0.125, 0.5)
    """
    itemsize = integer_at_least(1, itemsize, "itemsize")
    vector = integer_at_least(1, vector, "vector")
    width, held = access_width(itemsize, vector), held_by(threads, "coalescing")
    starts = vector_starts(held, offsets_in(memory, held, "coalescing"), vector)
    warps = in_groups(starts, [range(WARP)])
    wanted = np.count_nonzero(without_repeats(warps) != IDLE)
    # An aligned access lies within one sector.
    sectors = np.count_nonzero(without_repeats(warps * itemsize // SECTOR_BYTES) != IDLE)
    return float(wanted * width / (sectors * SECTOR_BYTES))
