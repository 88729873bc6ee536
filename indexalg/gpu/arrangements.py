"""Ways to lay a tile out before any xor: orders of its axes, rotated rows, and pitches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import apply, row_major_offset
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.tables import table_of
from indexalg.gpu.held import IDLE, Held
from indexalg.index_map import formula_of
from indexalg.inversion.irregular import is_irregular_or_tabled
from indexalg.layout import layout_of

_PERIODS = (1, 2, 4, 8, 16)  # rows that are moved alike


class Arrangement(NamedTuple):
    offset: Expr  # of an element, in the logical indices
    size: int


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _quotient(expr: Expr, divisor: int) -> Expr:
    return expr if divisor == 1 else apply(DIV, expr, divisor)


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
            turned = apply(MOD, self.column + _quotient(self.row, period) * step, self.width)
            yield Arrangement(self.row * self.width + turned, self.height * self.width)

    def padded(self, unit: int, line: int) -> Iterator[Arrangement]:
        """With a longer pitch, or a gap after each few rows."""
        for pitch in range(_round_up(self.width + 1, unit), self.width + line + 1, unit):
            yield self.with_pitch(pitch)
        offset, size = self.with_pitch(self.width)
        for period, gap in self._shifts(unit, line):
            if period > 1:
                gaps = -(-self.height // period)
                yield Arrangement(offset + _quotient(self.row, period) * gap, size + gaps * gap)

    def in_whole_lines(self, line: int) -> Iterator[Arrangement]:
        """With the room that a xor needs: at the end of the tile, or of each row."""
        offset, size = self.with_pitch(self.width)
        yield Arrangement(offset, _round_up(size, line))
        yield self.with_pitch(min(_round_up(self.width, line), 1 << (self.width - 1).bit_length()))


def around_vector(indices: Sequence[Point], shape: Point) -> Arrangement | None:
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
        digit = apply(MOD, _quotient(index(axis), place), 2)
        inner.insert(0, digit if step[axis] > 0 else 1 - digit)
    digits, extents = [], []
    for axis, upper in enumerate(shape):
        for place in [*sorted(places[axis], reverse=True), 0]:
            lower = 2 * place or 1
            if upper % lower:
                return None
            if upper > lower:
                digits.append(apply(MOD, _quotient(index(axis), lower), upper // lower))
                extents.append(upper // lower)
            upper = place
    offset = row_major_offset([*digits, *inner], [*extents, *[2] * len(inner)])
    return Arrangement(offset, math.prod(shape))


def in_order_of(held: Held, vector: int, shape: Point) -> Iterator[Arrangement]:
    """The vectors as the threads move them, so that this one access has no conflict."""
    size = math.prod(shape)
    if held.is_active.size != size or not held.is_active.all():
        return
    try:
        thread, value = formula_of(layout_of(held.found).inverse).outputs
    except IndexAlgError:  # an element has several owners, or no formula was found
        return
    if not any(map(is_irregular_or_tabled, (thread, value))):  # a kernel would sooner pad
        access, element = _quotient(value, vector), apply(MOD, value, vector) if vector > 1 else 0
        yield Arrangement((access * len(held.is_active) + thread) * vector + element, size)


def as_table(accesses: Sequence[Any], shape: Point) -> Arrangement:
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
            found = offsets[vector].tolist()
            if len(set(vector)) < length:
                cause = f"{words(number, vector)}, with an element twice"
            elif set(found) == {IDLE}:
                offsets[vector] = range(count, count + length)
                placed_by.update(dict.fromkeys(vector, (number, vector)))
                count += length
                continue
            elif found[0] % length or found != list(range(found[0], found[0] + length)):
                other = next(placed_by[each] for each in vector if each in placed_by)
                cause = f"{words(*other)}, and {words(number, vector)}"
            else:
                continue
            raise IndexAlgError(f"no layout keeps every vector whole: {cause}; narrow a vector")
    offsets[offsets == IDLE] = range(count, len(offsets))
    lookup = table_of(offsets.reshape(shape)).lookup
    return Arrangement(apply(lookup, *map(index, range(len(shape)))), len(offsets))
