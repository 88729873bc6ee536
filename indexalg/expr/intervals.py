"""Interval arithmetic on unbounded integers."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from indexalg.limits import MAX_SHIFT


class Infinite(float):
    """An infinity that, unlike a float's, also meets integers too large for a float."""

    def __add__(self, other: float) -> Infinite:
        return self

    __radd__ = __sub__ = __add__

    def __rsub__(self, other: float) -> Any:
        return -self

    def __neg__(self) -> Any:
        return NEGATIVE_INFINITY if self is INFINITY else INFINITY

    def __mul__(self, other: float) -> Any:
        return self if other > 0 else -self if other else 0

    __rmul__ = __mul__


INFINITY: Any = Infinite(math.inf)
NEGATIVE_INFINITY: Any = Infinite(-math.inf)

Interval: TypeAlias = tuple[Any, Any]  # both ends included; each an `int` or `Infinite`
EVERYTHING: Interval = NEGATIVE_INFINITY, INFINITY


def is_finite(interval: Interval) -> bool:
    return isinstance(interval[0], int) and isinstance(interval[1], int)


def negated(x: Interval) -> Interval:
    return -x[1], -x[0]


def product(x: Interval, y: Interval) -> Interval:
    corners = x[0] * y[0], x[0] * y[1], x[1] * y[0], x[1] * y[1]
    return min(corners), max(corners)


def _floor(numerator: Any, divisor: Any) -> Any:
    if not isinstance(numerator, int):
        return numerator
    if isinstance(divisor, int):
        return numerator // divisor
    return -1 if numerator < 0 else 0


def quotient(x: Interval, d: Interval) -> Interval:
    if d[0] >= 0:
        least, most = d[0] or 1, d[1] or 1
        lo = _floor(x[0], most if x[0] >= 0 else least)
        hi = _floor(x[1], least if x[1] >= 0 else most)
        return lo, hi
    if d[1] <= 0:
        return quotient(negated(x), negated(d))
    magnitude = max(-x[0], x[1])
    return -magnitude, magnitude


def remainder(x: Interval, d: Interval) -> Interval:
    return min(d[0] + 1, 0), max(d[1] - 1, 0)


def _all_ones(magnitude: Any) -> Any:
    return (1 << magnitude.bit_length()) - 1 if isinstance(magnitude, int) else magnitude


def either_bit(x: Interval, y: Interval) -> Interval:
    """Holds `x ^ y` and `x | y`."""
    if x[0] >= 0 and y[0] >= 0:
        small, large = sorted((x[1], y[1]))
        return 0, large | _all_ones(small) if isinstance(large, int) else large
    ones = _all_ones(max(-1 - x[0], x[1], -1 - y[0], y[1]))
    return -1 - ones, ones


def both_bits(x: Interval, y: Interval) -> Interval:
    tops = [each[1] for each in (x, y) if each[0] >= 0]
    return (0, min(tops)) if tops else either_bit(x, y)


def power_of_two(k: Interval) -> Interval:
    return 1 << min(max(k[0], 0), MAX_SHIFT), 1 << max(k[1], 0) if k[1] <= MAX_SHIFT else INFINITY


def bit_length(x: Interval) -> Interval:
    return 0, max(-x[0], x[1]).bit_length() if is_finite(x) else INFINITY


def smaller(x: Interval, y: Interval) -> Interval:
    return min(x[0], y[0]), min(x[1], y[1])


def larger(x: Interval, y: Interval) -> Interval:
    return max(x[0], y[0]), max(x[1], y[1])


def square_root(x: Interval) -> Interval:
    least, most = max(x[0], 0), max(x[1], 0)
    return math.isqrt(least), math.isqrt(most) if isinstance(most, int) else most


def hull(x: Interval, y: Interval) -> Interval:
    return min(x[0], y[0]), max(x[1], y[1])


def if_less(x: Interval, y: Interval, then: Interval, otherwise: Interval) -> Interval:
    return then if x[1] < y[0] else otherwise if x[0] >= y[1] else hull(then, otherwise)


def if_equal(x: Interval, y: Interval, then: Interval, otherwise: Interval) -> Interval:
    return otherwise if x[1] < y[0] or y[1] < x[0] else hull(then, otherwise)
