"""`find_swizzle`: try arrangements of a tile and xors of them, the plainest first, and count.

An *arrangement* lays the tile out before any xor: in some order of its axes, with rotated rows, or
with a pitch.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.domain import from_zero
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.arithmetic import apply, digit, row_major_offset
from indexalg.expr.bit_matrix import BitMatrix, as_formula
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.reader import Reader, sequence
from indexalg.expr.tables import table_of
from indexalg.gpu.accesses import (
    IDLE,
    Held,
    ItemSize,
    are_broken,
    as_vectors,
    check_is_listable,
    held_by,
    in_groups,
    read_access,
    without_repeats,
)
from indexalg.gpu.banks import Device, read_device
from indexalg.index_map import formula_of
from indexalg.inversion.irregular import is_irregular_or_tabled
from indexalg.layout import Layout, layout_of
from indexalg.limits import MAX_DESCENTS, MAX_DESCENTS_IN_PLACE, MAX_SWIZZLE_WORK
from indexalg.maps.analysis import Analysis
from indexalg.maps.composition import simplified
from indexalg.maps.formula import Formula

_PERIODS = (1, 2, 4, 8, 16)  # rows that are moved alike
_LANES_PER_CALL = 4000  # what one round of numpy's calls costs
_LANES_PER_VALUE = 12  # what it costs to place one value, against counting one lane


class Arrangement(NamedTuple):
    offset: Expr  # of an element, in the logical indices
    size: int


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class TileRows(NamedTuple):
    """A tile as `height` rows of `width` elements."""

    row: Expr
    column: Expr
    height: int
    width: int

    @classmethod
    def along(cls, axis: int, shape: Point) -> TileRows:
        others = [k for k in range(len(shape)) if k != axis]
        extents = [shape[k] for k in others]
        row = row_major_offset([index(k) for k in others], extents)
        return cls(row, index(axis), math.prod(extents), shape[axis])

    def with_pitch(self, pitch: int) -> Arrangement:
        return Arrangement(self.row * pitch + self.column, self.height * pitch)

    def aligned(self, start: Point, vector: int) -> TileRows:
        """With room before and after each row, so that a vector can start at the index `start`."""
        lead = -evaluate([self.column], start)[0] % vector
        return self._replace(column=self.column + lead, width=_round_up(self.width + lead, vector))

    def dense(self) -> Iterator[Arrangement]:
        """Row after row; and in strips whose width is a power of two, which suit a xor."""
        yield self.with_pitch(self.width)
        strip = self.width & -self.width
        if 1 < strip < self.width and self.height > 1:
            digits = [apply(DIV, self.column, strip), self.row, apply(MOD, self.column, strip)]
            offset = row_major_offset(digits, [self.width // strip, self.height, strip])
            yield Arrangement(offset, self.height * self.width)

    def _shifts(self, unit: int, line: int) -> Iterator[tuple[int, int]]:
        periods = [period for period in _PERIODS if period < self.height]
        return itertools.product(periods, range(unit, line, unit))

    def rotated(self, unit: int, line: int) -> Iterator[Arrangement]:
        """Each few rows turned further than the last, by a multiple of `unit` elements."""
        for period, step in self._shifts(unit, min(line, self.width)):
            turned = apply(MOD, self.column + digit(self.row, period) * step, self.width)
            yield Arrangement(self.row * self.width + turned, self.height * self.width)

    def padded(self, unit: int, line: int) -> Iterator[Arrangement]:
        """With a longer pitch, or a gap after each few rows."""
        for pitch in range(_round_up(self.width + 1, unit), self.width + line + 1, unit):
            yield self.with_pitch(pitch)
        offset, size = self.with_pitch(self.width)
        for period, gap in self._shifts(unit, line):
            if period > 1:
                gaps = -(-self.height // period)
                yield Arrangement(offset + digit(self.row, period) * gap, size + gaps * gap)

    def in_whole_lines(self, line: int) -> Iterator[Arrangement]:
        """With the room that a xor needs: at the end of the tile, or of each row."""
        offset, size = self.with_pitch(self.width)
        yield Arrangement(offset, _round_up(size, line))
        yield self.with_pitch(min(_round_up(self.width, line), 1 << (self.width - 1).bit_length()))


def _around_vector(indices: Sequence[Point], shape: Point) -> Arrangement | None:
    """Row-major, but for the digits through which one vector runs, which come last."""
    places: list[list[int]] = [[] for _ in shape]
    inner: list[Expr] = []
    for bit in range(len(indices).bit_length() - 1):
        step = np.subtract(indices[1 << bit], indices[0])
        axis = int(np.abs(step).argmax())
        place = abs(int(step[axis]))
        if not place:
            return None
        places[axis].append(place)
        own = digit(index(axis), place, 2)
        inner.insert(0, own if step[axis] > 0 else 1 - own)
    digits, extents = [], []
    for axis, upper in enumerate(shape):
        for place in [*sorted(places[axis], reverse=True), 0]:
            lower = 2 * place or 1
            if upper % lower:
                return None
            if upper > lower:
                digits.append(digit(index(axis), lower, upper // lower))
                extents.append(upper // lower)
            upper = place
    offset = row_major_offset([*digits, *inner], [*extents, *[2] * len(inner)])
    return Arrangement(offset, math.prod(shape))


def _in_order_of(held: Held, vector: int, shape: Point) -> Iterator[Arrangement]:
    """The vectors as the threads move them, so that this one access has no conflict."""
    size = math.prod(shape)
    if held.is_active.size != size or not held.is_active.all():
        return
    try:
        thread, value = formula_of(layout_of(held.analysis).inverse).outputs
    except IndexAlgError:  # an element has several owners, or no formula was found
        return
    if not any(map(is_irregular_or_tabled, (thread, value))):  # a kernel would sooner pad
        access, element = digit(value, vector), apply(MOD, value, vector) if vector > 1 else 0
        yield Arrangement((access * len(held.is_active) + thread) * vector + element, size)


def _as_table(accesses: Sequence[Any], shape: Point) -> Arrangement:
    """The widest vectors first, one after another. This fails only where every layout does.

    Each access is an array of row-major positions, at `[thread, access, element]`. Two aligned
    vectors either nest or are apart, so each must be new or lie within one that is placed.
    """
    offsets, placed_by, count = np.full(math.prod(shape), IDLE), {}, 0

    def words(number: int, vector: list[int]) -> str:
        indices = [tuple(map(int, np.unravel_index(each, shape))) for each in vector]
        return f"access {number} moves {', '.join(map(str, indices))} as one"

    for number in sorted(range(len(accesses)), key=lambda k: -accesses[k].shape[-1]):
        length = accesses[number].shape[-1]
        for vector in np.unique(accesses[number].reshape(-1, length), axis=0).tolist():
            if vector[0] == IDLE:
                continue
            placed = offsets[vector].tolist()
            if len(set(vector)) < length:
                cause = f"{words(number, vector)}, with an element twice"
            elif set(placed) == {IDLE}:
                offsets[vector] = range(count, count + length)
                placed_by.update(dict.fromkeys(vector, (number, vector)))
                count += length
                continue
            elif placed[0] % length or placed != list(range(placed[0], placed[0] + length)):
                other = next(placed_by[each] for each in vector if each in placed_by)
                cause = f"{words(*other)}, and {words(number, vector)}"
            else:
                continue
            raise IndexAlgError(f"no layout keeps every vector whole: {cause}; narrow a vector")
    offsets[offsets == IDLE] = range(count, len(offsets))
    lookup = table_of(offsets.reshape(shape)).lookup
    return Arrangement(apply(lookup, *map(index, range(len(shape)))), len(offsets))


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
    """Choose a bank for each word, as a linear function over GF(2) of the word's number.

    Each bit of the number has a *column*: the bits of the bank that it flips. Plain memory has the
    columns 1, 2, 4, 8, 16, 0, 0, ... The bits within the widest vector keep theirs, and no other
    bit flips those, so vectors stay whole. As the function is linear, only the differences between
    the words of a group matter, and all the groups of a regular access count as one.

    `accesses` hold the first word of each lane, at `[group, lane]`. The lowest `fixed` bits of a
    word's number stay as they are, and only those below `movable` change, as the size of the memory
    is a multiple of no higher power of two.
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
        counts = self._counts(BitMatrix(xor.columns)(self._words)[None])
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
        banks, is_changing = BitMatrix(columns)(self._words), True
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


class _Access(NamedTuple):
    held: Held
    vector: int

    def vectors(self, offset: Expr) -> Any:
        return as_vectors(self.held.values(offset), self.vector)


class _Cost(NamedTuple):
    """Compared in this order, so padding has to lower the worst degree."""

    worst: int
    size: int
    total: int

    @classmethod
    def of(cls, degrees: Sequence[int], size: int) -> _Cost:
        return cls(max(degrees), size, sum(degrees))


class _Search:
    """Keeps the first of the cheapest arrangements that it is shown."""

    def __init__(self, shape: Point, bits: int, accesses: list[_Access], device: Device) -> None:
        self._shape, self._bits, self._device = shape, bits, device
        self._accesses, self._widest = accesses, max(accesses, key=lambda each: each.vector)
        self._word = max(device.bank_bits // bits, 1)  # in elements, as is the unit
        self._unit = max(self._word, self._widest.vector)  # that a xor moves whole
        self._best = row_major = TileRows.along(len(shape) - 1, shape).with_pitch(shape[-1])
        self._positions = [each.vectors(row_major.offset) for each in accesses]
        widest = [each.ravel() for each in self._positions if each.shape[-1] == self._widest.vector]
        # Then each element has the same place in its vector, whatever the arrangement.
        self._is_all_vectors = np.isin(np.arange(row_major.size), np.concatenate(widest)).all()
        self._cost: _Cost | None = None
        self._least = [1] * len(accesses)  # the degrees at which the search can stop

    def _keeps_vectors(self, plain: Arrangement) -> bool:
        return not any(are_broken(each.vectors(plain.offset)).any() for each in self._accesses)

    def _xors_of(self, plain: Arrangement) -> XorSearch | None:
        device, bits, words = self._device, self._bits, []
        for access in self._accesses:
            vectors = access.vectors(plain.offset)
            if are_broken(vectors).any():
                return None
            starts = in_groups(vectors[..., 0], device.groups(bits * access.vector))
            starts = starts.reshape(-1, starts.shape[-1])
            words.append(np.where(starts == IDLE, IDLE, starts * bits // device.bank_bits))
        aligned = (plain.size & -plain.size) * bits
        fixed, movable = [
            (count // device.bank_bits).bit_length() - 1 for count in (self._unit * bits, aligned)
        ]
        return XorSearch(words, device.banks, fixed, movable)

    def _on_elements(self, plain: Arrangement, images: list[int]) -> Arrangement:
        """`plain`, and then a linear map of the numbers of its words."""
        shift = self._device.bank_bits.bit_length() - self._bits.bit_length()
        if shift >= 0:
            images = [*[1 << bit for bit in range(shift)], *[each << shift for each in images]]
        else:
            images = [each >> -shift for each in images[-shift:]]
        bits = (plain.size - 1).bit_length()
        images = [*images, *[1 << bit for bit in range(len(images), bits)]][:bits]
        return Arrangement(as_formula([(plain.offset, images)]), plain.size)

    def _would_gain(self, degrees: Sequence[int], size: int) -> bool:
        return self._cost is None or _Cost.of(degrees, size) < self._cost

    def _consider(
        self, arrangements: Iterable[Arrangement], xors: Callable[[XorSearch], Iterable[Xor]]
    ) -> None:
        work = 0
        for plain in arrangements:
            if work > MAX_SWIZZLE_WORK or not self._would_gain(self._least, plain.size):
                continue
            work += _LANES_PER_VALUE * sum(each.size for each in self._positions)
            if (search := self._xors_of(plain)) is None:
                continue
            least = search.least_degrees()
            if self._is_all_vectors:
                self._least = least
            for xor in xors(search):
                if self._would_gain(degrees := search.degrees(xor), plain.size):
                    self._cost = _Cost.of(degrees, plain.size)
                    self._best = self._on_elements(plain, xor.images())
                if not self._would_gain(least, plain.size) or search.work > MAX_SWIZZLE_WORK // 2:
                    break
            work += search.work

    def _orders(self, start: Point) -> Iterator[TileRows]:
        """Rows along each axis that keeps the vectors whole, with room to align them if need be."""
        for axis in reversed(range(len(self._shape))):
            rows = TileRows.along(axis, self._shape)
            for fitting in (rows, rows.aligned(start, self._widest.vector)):
                if self._keeps_vectors(fitting.with_pitch(fitting.width)):
                    yield fitting
                    break

    def run(self) -> Arrangement:
        held, vector = self._widest
        thread, value = np.argwhere(held.is_active)[0]
        first = [held.index_at(thread, value + step) for step in range(vector)]
        orders = list(self._orders(first[0]))
        dense = [each for rows in orders for each in rows.dense()]
        if not dense:
            plain = _around_vector(first, self._shape)
            if plain is None or not self._keeps_vectors(plain):
                plain = _as_table(self._positions, self._shape)
            dense = [plain]
        step = self._unit if self._is_all_vectors else self._word
        line = 8 * self._device.line_bytes // self._bits
        rotated = (each for rows in orders for each in rows.rotated(step, line))
        padded = [each for rows in orders for each in rows.padded(step, line)]
        roomy = [each for rows in orders for each in rows.in_whole_lines(line) if each not in dense]
        self._consider(dense, XorSearch.fields)
        self._consider(dense, XorSearch.descents)
        self._consider(rotated, XorSearch.none)
        for access in self._accesses:
            if self._would_gain(self._least, math.prod(self._shape)):  # an inverse takes time
                self._consider(_in_order_of(*access, self._shape), XorSearch.fields)
        self._consider(sorted(padded, key=lambda each: each.size), XorSearch.none)
        self._consider(roomy, XorSearch.fields)
        self._consider(roomy, XorSearch.descents)
        return self._best


def _read_shape(shape: Any) -> Point:
    extents = Reader().shape(shape)
    static = tuple([extent for extent in extents if isinstance(extent, int) and extent > 0])
    if not static or len(static) < len(extents):
        raise IndexAlgError(f"the shape of a tile is positive integers, not {quoted(shape)}")
    check_is_listable(math.prod(static), "the tile")
    return static


def _read_access(access: Any, shape: Point, itemsize: ItemSize) -> _Access:
    if not isinstance(access, list | tuple) or len(access) != 2:
        raise IndexAlgError(f"an access is a pair (threads, vector), not {quoted(access)}")
    held = held_by(access[0], "find_swizzle")
    held.check_is_within(shape)
    with held.analysis.refusals():
        _, vector = read_access(itemsize, access[1])
        is_active = as_vectors(held.is_active, vector)
        if (is_cut := is_active.any(axis=-1) & ~is_active.all(axis=-1)).any():
            thread = np.argwhere(is_cut)[0, 0]
            raise IndexAlgError(f"where= leaves out a part of a vector of thread {thread}")
    return _Access(held, vector)


def find_swizzle(
    shape: Sequence[int],
    itemsize: ItemSize,
    accesses: Sequence[tuple[Layout, int]],
    *,
    device: str = "nvidia",
) -> Layout:
    """Search for a layout of a tile in shared memory that avoids bank conflicts.

    Args:
        shape: The logical shape of the tile, as integers.
        itemsize: The bytes of an element, which may be 1/2, 1/4 or 1/8.
        accesses: A pair `(threads, vector)` for each read and write, with both as for `conflicts`.
        device: As for `conflicts`.

    Returns:
        A `Layout` whose one output is the offset in elements. It keeps every vector whole, and has
            padding only to lower the degree or to align a vector. It is the best that was found, so
            ask `conflicts` for the degree that it reaches.

    Raises:
        IndexAlgError: There is no access, a thread leaves the tile, or no layout keeps all the
            vectors whole.

    >>> copy = Layout("t, v -> t // 8, t % 8 * 8 + v", (256, 8))
    >>> rows = Layout("t, v -> t, v", (32, 64))
    >>> find_swizzle((32, 64), 2, [(copy, 8), (rows, 8)])
    Layout('lambda i, j: [64*i + 8*((j//8) ^ (i % 8)) + j % 8]', (32, 64))
    """
    shape, banks = _read_shape(shape), read_device(device)
    bits = read_access(itemsize)[0]
    read = [_read_access(each, shape, itemsize) for each in sequence(accesses, "accesses")]
    if not read:
        raise IndexAlgError("accesses is empty; give a (threads, vector) for each read and write")
    offset, size = _Search(shape, bits, read, banks).run()
    names = "ijkl"[: len(shape)] if len(shape) <= 4 else [f"i{k}" for k in range(len(shape))]
    analysis = Analysis(Formula.of(names, [offset]), from_zero(shape))
    with analysis.refusals():
        return layout_of(Analysis(simplified(analysis), analysis.ranges, allocated=(size,)))
