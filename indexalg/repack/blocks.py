"""Cutting a box of loops into blocks that stay in cache on both sides of a copy."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, Any]"
Shape = tuple[int, ...]


def grown_block(seed: Sequence[int], extents: Shape, sides: Sequence[Shape], items: int) -> Shape:
    """Grow `seed` to at most `items`, keeping the runs on all sides about equally long.

    A side is the size of each loop's step in one array. A run ends at the first loop, smallest
    step first, that the block does not hold whole.

    >>> grown_block((1, 1), (1000, 1000), [(1000, 1), (1, 1000)], 4096)
    (64, 64)
    """
    block = list(seed)
    orders = [sorted(range(len(extents)), key=side.__getitem__) for side in sides]
    while tuple(block) != extents:
        _, loop = min([_run(block, extents, order) for order in orders])
        larger = min(2 * block[loop], extents[loop])
        if math.prod(block) // block[loop] * larger > items:
            break
        block[loop] = larger
    return tuple(block)


def _run(block: list[int], extents: Shape, order: list[int]) -> tuple[int, int]:
    """The length of one side's run, and the loop that ends it."""
    length = 1
    for loop in order:
        length *= block[loop]
        if block[loop] < extents[loop]:
            break
    return length, loop


def block_counts(extents: Shape, block: Shape) -> Shape:
    return tuple([-(-extent // size) for extent, size in zip(extents, block)])


def block_count(extents: Shape, block: Shape) -> int:
    return math.prod(block_counts(extents, block))


def blocks_of(
    extents: Shape, block: Shape, numbers: range | None = None
) -> Iterator[tuple[Shape, Shape]]:
    """The start and the extents of each block, or of those with these row-major `numbers`."""
    counts = block_counts(extents, block)
    cut = [loop for loop in reversed(range(len(counts))) if counts[loop] > 1]
    starts, sizes = [0] * len(extents), list(extents)
    if numbers is None:
        numbers = range(math.prod(counts))
    for number in numbers:
        for loop in cut:
            number, place = divmod(number, counts[loop])
            starts[loop] = place * block[loop]
            sizes[loop] = min(block[loop], extents[loop] - starts[loop])
        yield tuple(starts), tuple(sizes)


def chunks_of(shape: Shape, items: int) -> Iterator[tuple[Shape, Shape]]:
    """Blocks that are each one run of a row-major array."""
    order = tuple(range(len(shape), 0, -1))
    if all(shape):
        yield from blocks_of(shape, grown_block([1] * len(shape), shape, [order], items))


def window(starts: Shape, sizes: Shape) -> tuple[slice, ...]:
    return tuple([slice(start, start + size) for start, size in zip(starts, sizes)])
