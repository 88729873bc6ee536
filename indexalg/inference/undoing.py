"""Undo a packer's steps, the last one first, until `patterns` can read all that is left.

`(7*i + j) // 4` fits nothing, but with `(7*i + j) % 4` it fuses to `7*i + j`, which does. Undoing
the right step makes the values smoother, so the search goes on from the smoothest state.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from indexalg.expr.arithmetic import apply, digit, for_indices, substitute
from indexalg.expr.form import Expr, index
from indexalg.expr.operators import MOD, XOR
from indexalg.inference.patterns import Sample, effort, fit
from indexalg.limits import MAX_TRIED_OFFSETS, MAX_TRIED_PITCHES, MAX_UNDONE_STEPS

_X, _Y = index(0), index(1)
_SMALL_RADICES = range(2, 17)
_SWIZZLES = list(itertools.product((1, 2, 4, 8), (2, 4, 8), (1, 2, 4, 8)))  # place, extent, stride
_WORK_PER_AXIS, _WORK_PER_POINT = 15_000, 4  # of fitting one

# What a state costs, in bits of roughness.
_STEP_COST, _UNFITTED_COST, _EFFORT_COST = 0.3, 1, 0.1


@dataclass(eq=False)
class SampledAxis:
    """An axis of the array at some stage of the packer: where each sampled index lies on it."""

    values: Any
    extent: int
    uses: int  # a mask of the logical axes that it depends on
    formula: Expr | None
    cost: float


class AxisChange(NamedTuple):
    """The packer made the axes `after` by these `formulas` of the axes `before`, `_X` and `_Y`."""

    before: tuple[SampledAxis, ...]
    after: tuple[SampledAxis, ...]
    formulas: Sequence[Expr]


class Undoing:
    """It ends once it has done about `work` operations on single values."""

    def __init__(self, sample: Sample, work: int) -> None:
        self._sample, self._work_left = sample, work
        self._known: dict[tuple[int, int], SampledAxis] = {}

    def axis(self, values: Any, extent: int = 0) -> SampledAxis:
        extent = extent or int(values.max()) + 1
        key = hash(values.tobytes()), extent
        self._work_left -= len(values)
        if key not in self._known:
            self._work_left -= _WORK_PER_AXIS + _WORK_PER_POINT * len(values)
            sample, formula = self._sample, fit(self._sample, values, extent)
            uses = sum([1 << k for k in sample.steps(values).any(axis=1).nonzero()[0].tolist()])
            if formula is None:
                cost = _UNFITTED_COST + sample.roughness(values)
            else:
                cost = _EFFORT_COST * effort(formula)
            self._known[key] = SampledAxis(values, extent, uses, formula, cost)
        return self._known[key]

    def formulas(self, outputs: Sequence[SampledAxis]) -> list[Expr] | None:
        """A formula for each output, if one is found within the limits."""
        order, seen = itertools.count(), set()
        queue: list[tuple[float, int, tuple[SampledAxis, ...], tuple[AxisChange, ...]]]
        queue = [(0, next(order), tuple(outputs), ())]
        while queue:
            _, _, axes, path = heapq.heappop(queue)
            if all(axis.formula is not None for axis in axes):
                return _redone(axes, path, outputs)
            if len(path) == MAX_UNDONE_STEPS or self._work_left <= 0:
                continue
            for step in self._steps(axes):
                kept = [axis for axis in axes if axis not in step.after]
                earlier = tuple(dict.fromkeys([*kept, *step.before]))
                if frozenset(earlier) not in seen:
                    seen.add(frozenset(earlier))
                    cost = sum([axis.cost for axis in earlier]) + _STEP_COST * (len(path) + 1)
                    heapq.heappush(queue, (cost, next(order), earlier, (*path, step)))
                if self._work_left <= 0:
                    break
        return None

    def _steps(self, axes: Sequence[SampledAxis]) -> Iterator[AxisChange]:
        unfitted = [axis for axis in axes if axis.formula is None]
        for axis in unfitted:
            yield from self._moves(axis)
            yield from self._sums(axis)
            for other in axes:
                if other is not axis and other.uses & axis.uses:
                    yield from self._splits(axis, other)
                    yield from self._splits(other, axis)
                    yield from self._rotations(axis, other)
        for axis in axes:
            if any(axis.uses & other.uses for other in unfitted):
                yield from self._fusions(axis)
        for axis in unfitted:
            for other in axes:
                if other.uses & axis.uses:
                    yield from self._swizzles(axis, other)

    def _moves(self, axis: SampledAxis) -> Iterator[AxisChange]:
        """An offset and a stride, a roll, or a flip."""
        values, extent = axis.values, axis.extent
        least, origin = int(values.min()), int(values[0])
        for start in range(max(least - MAX_TRIED_OFFSETS, 0), least + 1):
            stride = int(np.gcd.reduce(values - start))
            if start or stride > 1:
                before = self.axis((values - start) // stride, -((start - extent) // stride))
                yield AxisChange((before,), (axis,), [stride * _X + start])
        if origin:
            before = self.axis((values - origin) % extent, extent)
            yield AxisChange((before,), (axis,), [apply(MOD, _X + origin, extent)])
        before = self.axis(extent - 1 - values, extent)
        yield AxisChange((before,), (axis,), [extent - 1 - _X])

    def _sums(self, axis: SampledAxis) -> Iterator[AxisChange]:
        """One term holds an index alone, and the other does not hold it."""
        sample = self._sample
        for k, line in enumerate(sample.lines(axis.values)):
            if axis.uses & 1 << k and axis.uses != 1 << k:
                term = (line - line.min())[sample.points[k]]
                rest = axis.values - term
                if not sample.steps(rest)[k].any() and rest.min() >= 0:
                    yield AxisChange((self.axis(term), self.axis(rest)), (axis,), [_X + _Y])

    def _fusions(self, axis: SampledAxis) -> Iterator[AxisChange]:
        values, extent = axis.values, axis.extent
        steps, counts = np.unique(abs(self._sample.steps(values)), return_counts=True)
        commonest = steps[np.argsort(-counts, kind="stable")[:MAX_TRIED_PITCHES]].tolist()
        cofactors = [extent // radix for radix in _SMALL_RADICES if extent % radix == 0]
        for pitch in dict.fromkeys([*_SMALL_RADICES, *cofactors, *commonest]):
            if 1 < pitch <= values.max():
                high = self.axis(values // pitch, -(-extent // pitch))
                low = self.axis(values % pitch, pitch)
                yield AxisChange((high, low), (axis,), [pitch * _X + _Y])

    def _splits(self, high: SampledAxis, low: SampledAxis) -> Iterator[AxisChange]:
        for radix in dict.fromkeys([low.extent, int(low.values.max()) + 1]):
            if high.extent * radix < 1 << 48:
                whole = self.axis(high.values * radix + low.values, high.extent * radix)
                yield AxisChange((whole,), (high, low), [digit(_X, radix), digit(_X, 1, radix)])

    def _rotations(self, axis: SampledAxis, by: SampledAxis) -> Iterator[AxisChange]:
        """Also a skew, which does not wrap."""
        for sign in (1, -1):
            values, skewed = axis.values - sign * by.values, _X + sign * _Y
            before = self.axis(values % axis.extent, axis.extent)
            yield AxisChange((before, by), (axis,), [apply(MOD, skewed, axis.extent)])
            if values.min() >= 0:
                yield AxisChange((self.axis(values), by), (axis,), [skewed])

    def _swizzles(self, axis: SampledAxis, by: SampledAxis) -> Iterator[AxisChange]:
        """A xor with a run of the bits of another axis, or of higher bits of its own."""
        for place, extent, stride in _SWIZZLES:
            if extent * stride >= 2 * axis.extent or extent * place >= 2 * by.extent:
                continue
            if by is not axis:
                before = self.axis(axis.values ^ by.values // place % extent * stride), by
            elif place > 1:
                place, values = place * stride, axis.values
                for _ in range(extent.bit_length()):  # each round puts one more bit right
                    values = axis.values ^ values // place % extent * stride
                before = (self.axis(values),) * 2
            else:
                continue
            yield AxisChange(before, (axis,), [apply(XOR, _X, digit(_Y, place, extent) * stride)])


def _redone(
    axes: Sequence[SampledAxis], path: Sequence[AxisChange], outputs: Sequence[SampledAxis]
) -> list[Expr]:
    formulas = {axis: axis.formula for axis in axes if axis.formula is not None}
    for step in reversed(path):
        results = substitute(step.formulas, for_indices([formulas[axis] for axis in step.before]))
        for axis, result in zip(step.after, results):
            if axis.formula is not None and effort(axis.formula) + 1 <= effort(result):
                result = axis.formula
            formulas[axis] = result
    return [formulas[axis] for axis in outputs]
