"""Bank conflicts of a layout in a GPU's shared memory.

Successive words of memory lie in successive banks, and a bank serves one word at a time. So a
group of lanes takes as many turns as the most distinct words that it asks of any one bank.
docs/threads.md gives the source of each entry of `DEVICES`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.evaluate import evaluate
from indexalg.expr.reader import Reader, integer_at_least, sequence
from indexalg.gpu.accesses import (
    IDLE,
    WARP,
    Groups,
    ItemSize,
    fault_of,
    in_groups,
    lanes_of,
    offset_formula,
    read_access,
    read_memory,
    vector_starts,
    without_repeats,
)
from indexalg.layout import Layout
from indexalg.limits import MAX_ENUMERATED
from indexalg.maps.analysis import Analysis


class Device(NamedTuple):
    banks: int
    bank_bytes: int
    warp: int = WARP
    odd_groups: Mapping[int, Groups] = {}  # by the bytes of an access, where `groups` has no rule

    @property
    def line_bytes(self) -> int:
        """A line of memory has one word in each bank."""
        return self.banks * self.bank_bytes

    @property
    def bank_bits(self) -> int:
        return 8 * self.bank_bytes

    def groups(self, bits: int) -> Groups:
        """The lanes that are served together, where each wants so many bits.

        NVIDIA's rule: a warp is halved until a part wants no more words than there are banks.
        """
        lanes, words = self.warp, -(-bits // self.bank_bits)
        while lanes > 1 and lanes * words > self.banks:
            lanes //= 2
        runs = [range(first, first + lanes) for first in range(0, self.warp, lanes)]
        return self.odd_groups.get(bits // 8, runs)


_CDNA3_READ_B128 = [
    (*range(half + first, half + first + 4), *range(half + second, half + second + 4))
    for half in (0, 32)
    for first, second in [(0, 20), (4, 16), (8, 28), (12, 24)]
]
DEVICES = {"nvidia": Device(32, 4), "cdna3": Device(32, 4, 64, {16: _CDNA3_READ_B128})}


def read_device(name: str) -> Device:
    if not isinstance(name, str) or name not in DEVICES:
        raise IndexAlgError(f"device is {' or '.join(map(repr, DEVICES))}, not {quoted(name)}")
    return DEVICES[name]


class Conflict(NamedTuple):
    """What `conflicts` gives: the first of the worst accesses.

    Attributes:
        degree: How many turns the access takes; 1 means no conflict.
        value: The number of the thread's value at which it starts.
        threads: The threads that meet in its busiest bank; none at degree 1.
    """

    degree: int
    value: int
    threads: tuple[int, ...]


class Access(NamedTuple):
    """Each lane moves `vector` elements of `bits`. They start at the offsets `[thread, access]`."""

    bits: int
    vector: int
    device: Device

    @property
    def groups(self) -> Groups:
        return self.device.groups(self.bits * self.vector)

    def words(self, starts: Any) -> Any:
        """Those that are wanted, at `[access, group, lane, part]`."""
        width, step = self.bits * self.vector, self.device.bank_bits
        grouped = in_groups(starts, self.groups)[..., None]
        within = np.array([*range(0, width, step), width - 1])  # a bit in each word that it reaches
        return np.where(grouped == IDLE, IDLE, (grouped * self.bits + within) // step)

    def worst(self, starts: Any) -> Conflict:
        words, banks = self.words(starts), self.device.banks
        turns = _turns(words, banks)
        access, group = np.unravel_index(turns.argmax(), turns.shape)
        degree, value = int(turns.max()), int(access) * self.vector
        if degree == 1:
            return Conflict(1, value, ())
        wanted = words[access, group]
        bank = np.bincount(np.unique(wanted[wanted != IDLE]) % banks).argmax()
        is_in_bank = ((wanted != IDLE) & (wanted % banks == bank)).any(axis=-1)
        threads = lanes_of(self.groups, len(starts))[group, is_in_bank]
        return Conflict(degree, value, tuple(threads.tolist()))


def _turns(words: Any, banks: int) -> Any:
    """For each access and group, the most distinct words in one bank."""
    words = without_repeats(words.reshape(*words.shape[:2], -1))
    in_order = np.sort(np.where(words == IDLE, IDLE, words % banks), axis=-1)
    place = np.arange(in_order.shape[-1])
    is_new = in_order != np.roll(in_order, 1, axis=-1)
    run_start = np.maximum.accumulate(np.where(is_new, place, 0), axis=-1)
    return np.where(in_order == IDLE, 0, place - run_start + 1).max(axis=-1)


def conflicts(
    memory: Layout, threads: Layout, itemsize: ItemSize, *, vector: int = 1, device: str = "nvidia"
) -> Conflict:
    """Find the worst bank conflict when threads access a tile in shared memory.

    Args:
        memory: A static `Layout` from a logical index to cells, which lie in row-major order.
        threads: A static `Layout` from `(thread, value)` to a logical index.
        itemsize: The bytes of an element, which may be 1/2, 1/4 or 1/8.
        vector: How many consecutive values a thread moves in one access.
        device: Whose banks to count: "nvidia", or "cdna3" for reads on AMD's.

    Returns:
        A `Conflict` with the `degree`, 1 for none; the `value` at which that access starts; and the
            `threads` that meet in its busiest bank.

    Raises:
        IndexAlgError: A size is unbound, a thread leaves the tile, a vector is not contiguous and
            aligned, or an access is no power of two of up to 16 bytes.

    >>> rows = Layout("t, v -> t, v", (32, 8))
    >>> conflicts(Layout("i, j -> i, j", (32, 32)), rows, 2, vector=8)
    Conflict(degree=4, value=0, threads=(0, 2, 4, 6))
    """
    access = Access(*read_access(itemsize, vector), read_device(device))
    return access.worst(vector_starts(memory, threads, access.vector, "conflicts"))


def bank_conflicts(
    layout: Layout,
    accesses: Iterable[Any],
    itemsize: ItemSize,
    *,
    vector: int = 1,
    banks: int = 32,
    bank_bytes: int = 4,
) -> int:
    """Count the bank conflicts of one read, given as the index at which each lane reads.

    Lanes that read the same word share it. Each 32 lanes are a warp, which is served in halves, or
    smaller parts, where it wants more words than there are banks. `gpu.conflicts` does the same for
    all the accesses of a thread layout.

    Args:
        layout: A static `Layout` of the tile in shared memory, whose cells are in row-major order.
        accesses: The logical index of each lane.
        itemsize: The bytes of an element, which may be 1/2, 1/4 or 1/8.
        vector: How many elements a lane reads, along the last logical axis.
        banks: How many banks there are.
        bank_bytes: The width of a bank.

    Returns:
        The worst conflict degree, which is 1 for no conflict.

    Raises:
        IndexAlgError: A size is unbound, a lane reads outside the shape, a vector is not contiguous
            and aligned, or a read is no power of two of up to 16 bytes.

    >>> column = [(lane, 0) for lane in range(32)]
    >>> bank_conflicts(Layout("i, j -> i, j", (32, 32)), column, 4)
    32
    >>> bank_conflicts(Layout("i, j -> i, i ^ j", (32, 32)), column, 4)
    1
    """
    analysis = read_memory(layout, "bank_conflicts")
    with analysis.refusals():
        bits, vector = read_access(itemsize, vector)
        banks = integer_at_least(1, banks, "banks")
        device = Device(banks, integer_at_least(1, bank_bytes, "bank_bytes"))
        offsets = _lane_offsets(analysis, accesses, vector)
    if not offsets:
        return 1
    starts = np.array(offsets, object)[:, None]  # exact, however large the layout is
    return int(_turns(Access(bits, vector, device).words(starts), banks).max())


def _lane_offsets(analysis: Analysis, accesses: Any, vector: int) -> list[int]:
    """Where in memory each lane starts to read, in elements."""
    offset, shape = offset_formula(analysis), evaluate(analysis.shape)
    if isinstance(accesses, range | Iterator):
        accesses = itertools.islice(accesses, MAX_ENUMERATED + 1)  # it may have no end
    lanes = sequence(accesses, "accesses")
    if len(lanes) > MAX_ENUMERATED:
        raise IndexAlgError(f"accesses has more lanes than the limit of {MAX_ENUMERATED}")
    stored, offsets = analysis.domain.at({}), []
    for lane, access in enumerate(lanes):
        points = _points_read(lane, access, shape, vector)
        if missing := [point for point in points if point not in stored]:
            raise IndexAlgError(f"lane {lane} reads at {missing[0]}, which where= does not store")
        read = [evaluate([offset], point)[0] for point in points]
        if fault := fault_of(read):
            raise IndexAlgError(
                f"along the last logical axis, the vector of {vector} that lane {lane} reads from "
                f"{points[0]} {fault}"
            )
        offsets.append(read[0])
    return offsets


def _points_read(lane: int, access: Any, shape: Point, vector: int) -> list[Point]:
    values = sequence(access, f"the index of lane {lane}") if np.iterable(access) else [access]
    exprs = [Reader().expr(value) for value in values]
    first = tuple([expr for expr in exprs if isinstance(expr, int)])
    if not len(first) == len(exprs) == len(shape):
        raise IndexAlgError(
            f"lane {lane} reads at {quoted(access)}, which is no index of {len(shape)} integers"
        )
    if not all(0 <= value < extent for value, extent in zip(first, shape)):
        raise IndexAlgError(f"lane {lane} reads at {first}, which is outside the shape")
    if vector > 1 and (not shape or first[-1] + vector > shape[-1]):
        raise IndexAlgError(
            f"the vector of {vector} that lane {lane} reads from {first} runs past the end of "
            "the last axis"
        )
    return [first, *[(*first[:-1], first[-1] + step) for step in range(1, vector)]]
