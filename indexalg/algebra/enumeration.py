"""List the points of a small static box, where the rules are stuck."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import Point
from indexalg.expr.evaluate import evaluate_arrays, open_grid
from indexalg.expr.form import Expr, uses


class Box(NamedTuple):
    starts: Sequence[int]
    extents: Sequence[int]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def restricted_to(self, exprs: Sequence[Expr]) -> Box:
        """The box with one value left of each index that `exprs` do not use."""
        mask = 0
        for expr in exprs:
            mask |= uses(expr)
        return Box(self.starts, [n if mask >> k & 2 else 1 for k, n in enumerate(self.extents)])

    def corner(self, count: int, far: bool = False) -> Box:
        """A box of at most `count` points at the first or the last corner, as even as can be."""
        extents = list(self.extents)
        by_extent = sorted(range(len(extents)), key=extents.__getitem__)
        for done, position in enumerate(by_extent):
            share = max(int(count ** (1 / (len(extents) - done)) + 1e-9), min(count, 2))
            extents[position] = min(extents[position], share)
            count //= max(extents[position], 1)
        shifts = [(whole - part) * far for whole, part in zip(self.extents, extents)]
        return Box([start + shift for start, shift in zip(self.starts, shifts)], extents)

    def values(self, exprs: Sequence[Expr]) -> list[Any]:
        """A flat array for each of `exprs`, with the points in row-major order."""
        shape = [extent for extent in self.extents if extent != 1]
        found = evaluate_arrays(exprs, open_grid(self.starts, self.extents))
        return [np.full(shape, value).ravel() for value in found]

    def point(self, number: int) -> Point:
        """The point at that place in row-major order."""
        point, number = [], int(number)
        for start, extent in zip(reversed(self.starts), reversed(self.extents)):
            number, offset = divmod(number, extent)
            point.append(start + offset)
        return tuple(reversed(point))

    def holds(self, point: Sequence[int]) -> bool:
        return all(0 <= x - start < n for x, start, n in zip(point, self.starts, self.extents))
