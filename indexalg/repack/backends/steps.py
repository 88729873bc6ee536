"""A layout of plain digits as the calls that a person would write: pad, reshape and permute.

Each row of the digit map becomes an axis. A source is *cut* into its digits by a reshape, and the
rows of a sum are *joined* by a permutation and another reshape. For `c // 16, 16*n + c % 16` on
the shape (2, 30):

    pad to (2, 32), reshape to (2, 2, 16), permute by (1, 0, 2), reshape to (2, 32)

Every step can be undone, so the same steps unpack when they are read backwards. Extents are
expressions in the sizes, so the steps are found once for all of them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.polynomials import exact_quotient
from indexalg.algebra.simplify.rewriting import simplify_all, simplify_one
from indexalg.arrays.library import ArrayCall, Library
from indexalg.arrays.views import NUMPY
from indexalg.expr.arithmetic import ceiling_division
from indexalg.expr.form import Expr, index, linear
from indexalg.expr.printing import stride_rank
from indexalg.expr.tables import declared_in
from indexalg.iterators.digit_map import DigitMap, Row, Source
from indexalg.maps.program import Values, on_sizes
from indexalg.repack.placement import Indexing, Placement

_Shape = tuple[Expr, ...]
_Widths = Sequence[tuple[Expr, Expr]]


class _Move(NamedTuple):
    name: str
    argument: Any
    before: _Shape


class _NotDigitsError(Exception):
    """The map is no arrangement of whole digits."""


def steps_between(
    reading: Placement, writing: Placement, sizes: Values, library: Library = NUMPY
) -> tuple[ArrayCall, ...] | None:
    """The steps from an array of one placement to one of the other, if there are any.

    >>> split = Placement((index(0) * 2 + 1,), (3,), (6,))
    >>> steps_between(Placement.logical((3,)), split, {})[:3]
    (('reshape', (3, 1)), ('pad', ((0, 0), (0, 1))), ('reshape', (6,)))
    """
    if reading.where or writing.where or any(type(n) is int and not n for n in reading.shape):
        return None
    steps = steps_in_sizes(
        *[None if each.is_logical else each.indexing for each in (reading, writing)]
    )
    if steps is None or not sizes:
        return steps
    return tuple([(name, _at_sizes(name, each, sizes, library)) for name, each in steps])


def steps_in_sizes(
    reading: Indexing | None, writing: Indexing | None
) -> tuple[ArrayCall, ...] | None:
    """The same, with expressions for extents. `None` stands for the logical array."""
    unpacking, packing = [[] if each is None else _moves_to(each) for each in (reading, writing)]
    if unpacking is None or packing is None:
        return None
    steps: list[ArrayCall] = []
    for name, argument in [*map(_undone, reversed(unpacking)), *[move[:2] for move in packing]]:
        if name == "reshape" and steps and steps[-1][0] == "reshape":
            steps.pop()
        steps.append((name, argument))
    return tuple(steps)


def _at_sizes(name: str, argument: Any, sizes: Values, library: Library) -> tuple[Any, ...]:
    if name == "pad":
        return tuple([on_sizes(pair, sizes, library) for pair in argument])
    return on_sizes(argument, sizes, library) if name == "reshape" else tuple(argument)


def _undone(move: _Move) -> ArrayCall:
    name, argument, before = move
    if name == "reshape":
        return name, before
    if name == "permute":
        return name, tuple([argument.index(axis) for axis in range(len(argument))])
    if name == "pad":
        return name, tuple([(-low, -high) for low, high in argument])
    return name, argument


@functools.lru_cache(maxsize=128)
def _moves_to(indexing: Indexing) -> list[_Move] | None:
    scope = indexing.scope
    outputs = simplify_all(scope, indexing.outputs)
    if declared_in(outputs):
        return None
    digits, axes = DigitMap(outputs, scope), _Axes(tuple(indexing.shape), scope)
    try:
        axes.cut([source for source in digits.sources.values() if not source.terms])
        for source in digits.sources.values():
            if source.terms:
                axes.join_source(source)
                axes.cut([source])
        axes.join_outputs(outputs, digits.terms, indexing.array_shape)
    except _NotDigitsError:
        return None
    return axes.moves


class _Axes:
    """An array on its way. Each axis has a label: the source or the row whose value it counts."""

    def __init__(self, shape: _Shape, scope: Scope) -> None:
        self.shape, self._scope = shape, scope
        self.labels: list[object] = [index(axis) for axis in range(len(shape))]
        self.moves: list[_Move] = []

    def cut(self, sources: Sequence[Source]) -> None:
        by_label: dict[object, Source] = {source.expr: source for source in sources}
        labels: list[object] = []
        extents: list[Expr] = []
        widths = []
        for label, extent in zip(self.labels, self.shape):
            source = by_label.get(label)
            parts = _digits(source, extent, self._scope) if source else {label: extent}
            labels += parts
            extents += parts.values()
            widths.append((0, math.prod(parts.values()) - extent))
        self._pad(widths)
        self._reshape(extents)
        self.labels = labels

    def join_source(self, source: Source) -> None:
        others = [label for label in self.labels if label not in source.terms]
        (lowest,) = self._join(others, [source.expr], [source.terms])
        if not self._scope.proves(lowest):
            raise _NotDigitsError
        self._pad([(0, 0)] * len(others) + [(lowest, 0)])
        self.labels = [*others, source.expr]

    def join_outputs(
        self, outputs: Sequence[Expr], terms: Sequence[Sequence[Row]], shape: Sequence[Expr]
    ) -> None:
        lowest = self._join([], outputs, terms)
        self._pad([(low, end - low - n) for low, n, end in zip(lowest, self.shape, shape)])

    def _join(
        self, kept: Sequence[object], sums: Sequence[Expr], terms: Sequence[Sequence[Row]]
    ) -> list[Expr]:
        """Leave the `kept` axes, and then one for each sum. Gives where each sum starts."""
        if not all(row in self.labels for rows in terms for row in rows):
            raise _NotDigitsError
        extent_of = dict(zip(self.labels, self.shape))
        axes = [_Part(label, extent_of[label], extent_of[label]) for label in kept]
        joined, lowest, backwards = [part.extent for part in axes], [], []
        for total, rows in zip(sums, terms):
            strides = {row: row.stride for row in rows if extent_of[row] != 1}
            parts = _radix(strides, extent_of, self._scope)
            axes += parts
            joined.append(math.prod([part.room for part in parts]))
            turned = [row for row, stride in strides.items() if self._scope.sign(stride) < 0]
            lowest.append(linear(total)[1] + sum([strides[r] * (extent_of[r] - 1) for r in turned]))
            backwards += turned
        if backwards:
            self._add("flip", tuple([self.labels.index(row) for row in backwards]), self.shape)
        self._permute([part.label for part in axes if part.extent != 1])
        if any(part.room != part.extent for part in axes):
            self._reshape([part.extent for part in axes])
            self._pad([(0, part.room - part.extent) for part in axes])
        self._reshape(joined)
        return lowest

    def _permute(self, labels: Sequence[object]) -> None:
        """Put the axes of more than one element in this order."""
        moving = [axis for axis, extent in enumerate(self.shape) if extent != 1]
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

    def _reshape(self, shape: Sequence[Expr]) -> None:
        if tuple(shape) != self.shape:
            self._add("reshape", tuple(shape), shape)

    def _add(self, name: str, argument: Any, after: Sequence[Expr]) -> None:
        self.moves.append(_Move(name, argument, self.shape))
        self.shape = tuple(after)


def _digits(source: Source, extent: Expr, scope: Scope) -> dict[object, Expr]:
    """The extent of each digit, the highest first. Together they must spell the source once."""
    parts: dict[object, Expr] = {}
    span: Expr = 1
    for row in sorted(source.digits, key=lambda row: stride_rank(row.digit.place)):
        if row.digit.place != span:
            raise _NotDigitsError
        reached = extent if span == 1 else simplify_one(scope, ceiling_division(extent, span))
        room = row.digit.extent
        parts[row] = reached if room is None or scope.proves(room - reached) else room
        span *= parts[row]
    if parts[row] != reached:  # the highest digit wraps
        raise _NotDigitsError
    return dict(reversed(parts.items()))


class _Part(NamedTuple):
    """An axis that is padded to `room` before it is joined."""

    label: object
    extent: Expr
    room: Expr


def _radix(strides: dict[Row, Expr], extent_of: dict[object, Expr], scope: Scope) -> list[_Part]:
    """The axes of a sum, the highest first. Each must end before the next stride begins."""
    parts = []
    step: Expr = 1
    last = _Part(None, 1, 1)  # an axis of one element, whose padding makes the least stride
    for row in sorted(strides, key=lambda row: stride_rank(strides[row])):
        stride = strides[row] * scope.sign(strides[row])
        room = exact_quotient(stride, step) if stride else None
        if room is None or not scope.proves(room - last.extent):
            raise _NotDigitsError
        if room != 1:
            parts.append(last._replace(room=room))
        last, step = _Part(row, extent_of[row], extent_of[row]), stride
    return [last, *reversed(parts)]
