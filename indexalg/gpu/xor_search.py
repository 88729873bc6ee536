"""Choose a bank for each word, as a linear function over GF(2) of the word's number.

Each bit of the number has a *column*: the bits of the bank that it flips. Plain memory has the
columns 1, 2, 4, 8, 16, 0, 0, ... The bits within the widest vector keep theirs, and no other bit
flips those, so vectors stay whole. As the function is linear, only the differences between the
words of a group matter, and all the groups of a regular access count as one.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.gpu.bit_matrices import applied
from indexalg.gpu.held import IDLE, without_repeats
from indexalg.limits import MAX_DESCENTS, MAX_DESCENTS_IN_PLACE

_LANES_PER_CALL = 4000  # what one round of numpy's calls costs


class Xor(NamedTuple):
    """The bank's bits come from the `columns`, in place of the number's bits at `pivots`."""

    columns: list[int]
    pivots: list[int]

    def images(self) -> list[int]:
        """Of each bit of a word's number. Those that are no pivots follow the bank's, in order."""
        images, place = list(self.columns), len(self.pivots)
        for bit in range(len(images)):
            if bit not in self.pivots:
                images[bit] |= 1 << place
                place += 1
        return images


def _differences(groups: Any) -> Any:
    """The distinct groups, each with its greatest word xored into all of them."""
    groups = without_repeats(groups)
    moved = np.where(groups == IDLE, IDLE, groups ^ groups.max(axis=1, keepdims=True))
    rows = {row.tobytes(): row for row in np.sort(moved, axis=1)}
    return np.array(list(rows.values()))


class XorSearch:
    """`accesses` hold the first word of each lane, at `[group, lane]`.

    The lowest `fixed` bits of a word's number stay as they are, and only those below `movable`
    change, as the size of the memory is a multiple of no higher power of two.
    """

    def __init__(self, accesses: Sequence[Any], banks: int, fixed: int, movable: int) -> None:
        groups = [_differences(each) for each in accesses]
        self._firsts = np.cumsum([0, *map(len, groups)])
        rows = [np.nonzero(each != IDLE)[0] + first for each, first in zip(groups, self._firsts)]
        self._slots = np.concatenate(rows) * banks
        self._words = np.concatenate([each[each != IDLE] for each in groups])
        self._banks, self._bank_bits = banks, banks.bit_length() - 1
        self._fixed, self._movable = fixed, movable
        self._top = min(movable, self._bank_bits)  # of the bank's bits that may be flipped
        self._bits = max(int(self._words.max()).bit_length(), self._bank_bits)
        self.work = sum(each.size for each in accesses)  # lanes that have been counted

    def _counts(self, banks: Any) -> Any:
        """For each row of `banks`, the words that each group asks of each bank."""
        self.work += banks.size + _LANES_PER_CALL
        size = self._firsts[-1] * self._banks
        slots = np.arange(len(banks))[:, None] * size + self._slots + banks
        counts = np.bincount(slots.ravel(), minlength=len(banks) * size)
        return counts.reshape(len(banks), -1)

    def _degrees(self, counts: Any) -> Any:
        return np.maximum.reduceat(counts, self._firsts[:-1] * self._banks, axis=1)

    def degrees(self, xor: Xor) -> list[int]:
        """The worst degree of each access."""
        counts = self._counts(applied(xor.columns, self._words)[None])
        return list(self._degrees(counts)[0].tolist())

    def least_degrees(self) -> list[int]:
        """What no xor can beat, as words at one place in their vectors have only so many banks."""
        counts = self._counts(self._words[None] % (1 << self._fixed))
        return list((-(-self._degrees(counts)[0] // (self._banks >> self._fixed))).tolist())

    def _plain(self, pivots: list[int]) -> Xor:
        bits = range(max(self._bits, pivots[-1] + 1))
        return Xor([1 << pivots.index(bit) if bit in pivots else 0 for bit in bits], pivots)

    def none(self) -> Iterator[Xor]:
        yield self._plain(list(range(self._bank_bits)))

    def fields(self) -> Iterator[Xor]:
        """No xor, and then CuTe's swizzles, the narrowest first: one field xored into another."""
        lowest = list(range(self._bank_bits))
        yield from self.none()
        for length in range(1, self._top - self._fixed + 1):
            for target in range(self._fixed, self._top - length + 1):
                for source in range(self._bank_bits, self._bits - length + 1):
                    xor = self._plain(lowest)
                    xor.columns[source : source + length] = [1 << target + k for k in range(length)]
                    yield xor

    def descents(self) -> Iterator[Xor]:
        """Local optima, from no xor and then from random ones."""
        if self._top <= self._fixed:
            return
        rng = random.Random(0)
        choices = sorted(range(0, 1 << self._top, 1 << self._fixed), key=int.bit_count)
        for attempt in range(MAX_DESCENTS):
            pivots = list(range(self._bank_bits))
            if attempt >= MAX_DESCENTS_IN_PLACE and self._movable > self._bank_bits:
                movable = range(self._fixed, self._movable)
                pivots[self._fixed :] = sorted(rng.sample(movable, self._bank_bits - self._fixed))
            xor = self._plain(pivots)
            free = [bit for bit in range(self._bits) if bit not in pivots]
            if attempt > 0:
                for bit in free:
                    xor.columns[bit] = rng.choice(choices)
            self._descend(xor.columns, free, choices)
            yield xor

    def _descend(self, columns: list[int], free: list[int], choices: list[int]) -> None:
        """Give each bit in turn its best column, the simplest of equals, until none changes."""
        banks, is_changing = applied(columns, self._words), True
        while is_changing:
            is_changing = False
            for bit in free:
                flips = np.array(choices)[:, None] ^ columns[bit]
                trials = banks ^ flips * (self._words >> bit & 1)
                counts = self._counts(trials)
                degrees = self._degrees(counts)
                # The pairs that clash give a slope where the degrees are level.
                costs = (counts**2).sum(axis=1), degrees.sum(axis=1), degrees.max(axis=1)
                best = int(np.lexsort(costs)[0])
                is_changing |= choices[best] != columns[bit]
                columns[bit], banks = choices[best], trials[best]
