"""A layout of plain digits as the calls that a person would write: pad, reshape and permute.

Each row of the digit map becomes an axis. A source is *cut* into its digits by a reshape, and the
rows of a sum are *joined* by a permutation and another reshape. For `c // 16, 16*n + c % 16` on
the shape (2, 30):

    pad to (2, 32), reshape to (2, 2, 16), permute by (1, 0, 2), reshape to (2, 32)

Every step can be undone, so the same steps unpack when they are read backwards.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.arrays.library import ArrayCall
from indexalg.expr.form import Expr, constant_of, index
from indexalg.iterators.digit_map import DigitMap, Row, Source
from indexalg.nests.listing import Shape
from indexalg.repack.placement import Placement

_Widths = Sequence[tuple[int, int]]


class _Move(NamedTuple):
    name: str
    argument: Any
    before: Shape


class _NotDigitsError(Exception):
    """The map is no arrangement of whole digits."""


@functools.lru_cache(maxsize=128)
def steps_between(reading: Placement, writing: Placement) -> tuple[ArrayCall, ...] | None:
    """The steps from an array of one placement to one of the other, if there are any.

    >>> split = Placement((index(0) * 2 + 1,), (3,), (6,))
    >>> steps_between(Placement.logical((3,)), split)[:3]
    (('reshape', (3, 1)), ('pad', ((0, 0), (0, 1))), ('reshape', (6,)))
    """
    if reading.where or writing.where or not all(reading.shape):
        return None
    try:
        unpacking, packing = _moves_to(reading), _moves_to(writing)
    except _NotDigitsError:
        return None
    steps: list[ArrayCall] = []
    for name, argument in [*map(_undone, reversed(unpacking)), *[move[:2] for move in packing]]:
        if name == "reshape" and steps and steps[-1][0] == "reshape":
            steps.pop()
        steps.append((name, argument))
    return tuple(steps)


def _undone(move: _Move) -> ArrayCall:
    name, argument, before = move
    if name == "reshape":
        return name, before
    if name == "permute":
        return name, tuple([argument.index(axis) for axis in range(len(argument))])
    if name == "pad":
        return name, tuple([(-low, -high) for low, high in argument])
    return name, argument


def _moves_to(placement: Placement) -> list[_Move]:
    outputs = simplify_all(Scope.of_shape(placement.shape), placement.outputs)
    digits, axes = DigitMap(outputs), _Axes(placement.shape)
    axes.cut([source for source in digits.sources.values() if not source.terms])
    for source in digits.sources.values():
        if source.terms:
            axes.join_source(source)
            axes.cut([source])
    axes.join_outputs(outputs, digits.terms, placement.array_shape)
    return axes.moves


class _Axes:
    """An array on its way. Each axis has a label: the source or the row whose value it counts."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.labels: list[object] = [index(axis) for axis in range(len(shape))]
        self.moves: list[_Move] = []

    def cut(self, sources: Sequence[Source]) -> None:
        by_label: dict[object, Source] = {source.expr: source for source in sources}
        labels: list[object] = []
        extents: list[int] = []
        widths = []
        for label, extent in zip(self.labels, self.shape):
            parts = _digits(by_label[label], extent) if label in by_label else {label: extent}
            labels += parts
            extents += parts.values()
            widths.append((0, math.prod(parts.values()) - extent))
        self._pad(widths)
        self._reshape(extents)
        self.labels = labels

    def join_source(self, source: Source) -> None:
        others = [label for label in self.labels if label not in source.terms]
        (lowest,) = self._join(others, [source.expr], [source.terms])
        if lowest < 0:
            raise _NotDigitsError
        self._pad([(0, 0)] * len(others) + [(lowest, 0)])
        self.labels = [*others, source.expr]

    def join_outputs(
        self, outputs: Sequence[Expr], terms: Sequence[Sequence[Row]], shape: Shape
    ) -> None:
        lowest = self._join([], outputs, terms)
        self._pad([(low, end - low - n) for low, n, end in zip(lowest, self.shape, shape)])

    def _join(
        self, kept: Sequence[object], sums: Sequence[Expr], terms: Sequence[Sequence[Row]]
    ) -> list[int]:
        """Leave the `kept` axes, and then one for each sum. Gives where each sum starts."""
        if not all(row in self.labels for rows in terms for row in rows):
            raise _NotDigitsError
        extent_of = dict(zip(self.labels, self.shape))
        axes = [_Part(label, extent_of[label], extent_of[label]) for label in kept]
        joined, lowest, backwards = [part.extent for part in axes], [], []
        for total, rows in zip(sums, terms):
            strides = {row: _integer(row.stride) for row in rows if extent_of[row] > 1}
            parts = _radix(strides, extent_of)
            axes += parts
            joined.append(math.prod([part.room for part in parts]))
            turned = [row for row, stride in strides.items() if stride < 0]
            lowest.append(
                constant_of(total) + sum([strides[r] * (extent_of[r] - 1) for r in turned])
            )
            backwards += turned
        if backwards:
            self._add("flip", tuple([self.labels.index(row) for row in backwards]), self.shape)
        self._permute([part.label for part in axes if part.extent > 1])
        if any(part.room > part.extent for part in axes):
            self._reshape([part.extent for part in axes])
            self._pad([(0, part.room - part.extent) for part in axes])
        self._reshape(joined)
        return lowest

    def _permute(self, labels: Sequence[object]) -> None:
        """Put the axes of more than one element in this order."""
        moving = [axis for axis, extent in enumerate(self.shape) if extent > 1]
        if len(labels) != len(moving):  # a digit that no sum holds: the map is not injective
            raise _NotDigitsError
        order = list(range(len(self.shape)))
        for axis, label in zip(moving, labels):
            order[axis] = self.labels.index(label)
        if order != sorted(order):
            self._add("permute", tuple(order), [self.shape[axis] for axis in order])

    def _pad(self, widths: _Widths) -> None:
        if any(low or high for low, high in widths):
            self._add("pad", tuple(widths), [n + sum(pair) for n, pair in zip(self.shape, widths)])

    def _reshape(self, shape: Sequence[int]) -> None:
        if tuple(shape) != self.shape:
            self._add("reshape", tuple(shape), shape)

    def _add(self, name: str, argument: Any, after: Sequence[int]) -> None:
        self.moves.append(_Move(name, argument, self.shape))
        self.shape = tuple(after)


def _digits(source: Source, extent: int) -> dict[object, int]:
    """The extent of each digit, the highest first. Together they must spell the source once."""
    parts: dict[object, int] = {}
    span = 1
    for row in sorted(source.digits, key=lambda row: _integer(row.digit.place)):
        if row.digit.place != span:
            raise _NotDigitsError
        reached = -(-extent // span)
        parts[row] = (
            reached if row.digit.extent is None else min(reached, _integer(row.digit.extent))
        )
        span *= parts[row]
    if span < extent:
        raise _NotDigitsError
    return dict(reversed(parts.items()))


class _Part(NamedTuple):
    """An axis that is padded to `room` before it is joined."""

    label: object
    extent: int
    room: int


def _radix(strides: dict[Row, int], extent_of: dict[object, int]) -> list[_Part]:
    """The axes of a sum, the highest first. Each must end before the next stride begins."""
    parts = []
    label: object = None  # an axis of one element, whose padding makes the least stride
    extent = step = 1
    for row in sorted(strides, key=lambda row: abs(strides[row])):
        room, rest = divmod(abs(strides[row]), step)
        if rest or room < extent:
            raise _NotDigitsError
        if room > 1:
            parts.append(_Part(label, extent, room))
        label, extent, step = row, extent_of[row], abs(strides[row])
    return [_Part(label, extent, extent), *reversed(parts)]


def _integer(expr: Expr) -> int:
    assert isinstance(expr, int)  # the map is static
    return expr
