"""A domain without sizes, whose points can be tested, counted, listed and sampled."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from indexalg.algebra.prove.scope import Scope
from indexalg.errors import Point
from indexalg.expr.arithmetic import indicator
from indexalg.expr.conditions import Claim, comparisons_of, exprs_of
from indexalg.expr.evaluate import evaluate, evaluate_arrays, open_grid
from indexalg.expr.form import (
    Expr,
    has_indices,
    has_sizes,
    index,
    index_atom,
    positions,
    uses_of_all,
)
from indexalg.limits import MAX_POINTS_PER_CHUNK


@dataclass(frozen=True)
class StaticDomain:
    """The points of a box that meet `where`, in row-major order."""

    starts: Sequence[int]
    extents: Sequence[int]
    where: Sequence[Claim] = ()

    @classmethod
    def of_scope(cls, scope: Scope, exprs: Sequence[Expr]) -> StaticDomain | None:
        """Points on which `exprs` take all of their values, if no size has a say in them."""
        where = [each for each in scope.assumed if has_indices(each.expr)]
        everything = [*exprs, *(each.expr for each in where)]
        used = positions(uses_of_all(everything))
        starts, extents = [0] * (max(used, default=-1) + 1), [1] * (max(used, default=-1) + 1)
        for position in used:
            least, most = scope.limits[index_atom(position)]
            if not isinstance(least, int) or not isinstance(most, int):
                return None
            starts[position], extents[position] = least, max(most - least + 1, 0)
        return None if has_sizes(everything) else cls(starts, extents, where)

    @property
    def size(self) -> int:
        """The points of the box, which listing has to visit."""
        return math.prod(self.extents)

    @property
    def count(self) -> int:
        if not self.where:
            return self.size
        return sum(len(chunk.values([0])[0]) for chunk in self.chunks())

    def __contains__(self, point: Sequence[int]) -> bool:
        is_inside = all(0 <= x - a < n for x, a, n in zip(point, self.starts, self.extents))
        return is_inside and bool(evaluate([indicator(*self.where)], point)[0])

    def scope(self) -> Scope:
        ends = [(start, start + extent - 1) for start, extent in zip(self.starts, self.extents)]
        return Scope(
            dict(zip(map(index_atom, itertools.count()), ends)), comparisons_of(self.where)
        )

    def values(self, exprs: Sequence[Expr]) -> list[Any]:
        """A flat array for each of `exprs`, with an entry for each point."""
        if not self.where:
            return self._on_box(exprs)
        is_member, coordinates = self._members(), self._on_box(self._indices())
        return _columns(exprs, [axis[is_member] for axis in coordinates], int(is_member.sum()))

    def point(self, number: int) -> Point:
        """The point at that place in the arrays of `values`."""
        number = int(np.flatnonzero(self._members())[number] if self.where else number)
        point = []
        for start, extent in zip(reversed(self.starts), reversed(self.extents)):
            number, offset = divmod(number, extent)
            point.append(start + offset)
        return tuple(reversed(point))

    def _indices(self) -> list[Expr]:
        return [index(position) for position in range(len(self.starts))]

    def _members(self) -> Any:
        return self._on_box([indicator(*self.where)])[0] != 0

    def _on_box(self, exprs: Sequence[Expr]) -> list[Any]:
        shape = [extent for extent in self.extents if extent != 1]
        columns = evaluate_arrays(exprs, open_grid(self.starts, self.extents))
        return [np.full(shape, value).ravel() for value in columns]

    def narrowed(self, axis: int, start: int, extent: int) -> StaticDomain:
        starts, extents = list(self.starts), list(self.extents)
        starts[axis], extents[axis] = start, extent
        return StaticDomain(starts, extents, self.where)

    def restricted_to(self, exprs: Sequence[Expr]) -> StaticDomain:
        """With one value left of each index that matters neither to `exprs` nor to membership."""
        used = positions(uses_of_all([*exprs, *exprs_of(self.where)]))
        return replace(
            self, extents=[n if k in used else min(n, 1) for k, n in enumerate(self.extents)]
        )

    def corner(self, count: int, far: bool = False) -> StaticDomain:
        """At most `count` points at the first or the last corner, in a box as even as can be."""
        extents = list(self.extents)
        by_extent = sorted(range(len(extents)), key=extents.__getitem__)
        for done, position in enumerate(by_extent):
            share = max(int(count ** (1 / (len(extents) - done)) + 1e-9), min(count, 2))
            extents[position] = min(extents[position], share)
            count //= max(extents[position], 1)
        if not far:
            return replace(self, extents=extents)
        starts = [a + whole - part for a, whole, part in zip(self.starts, self.extents, extents)]
        return StaticDomain(starts, extents, self.where)

    def halves(self, axis: int) -> tuple[StaticDomain, StaticDomain]:
        """Cut at a power of two, where the digits of an index are most likely to change."""
        start, extent = self.starts[axis], self.extents[axis]
        first = 1 << (extent - 1).bit_length() - 1
        return self.narrowed(axis, start, first), self.narrowed(axis, start + first, extent - first)

    def chunks(self) -> Iterator[StaticDomain]:
        """All the points in order, in parts that are small enough to list."""
        if self.size <= MAX_POINTS_PER_CHUNK:
            yield self
            return
        slowest = next(axis for axis, extent in enumerate(self.extents) if extent > 1)
        for half in self.halves(slowest):
            yield from half.chunks()

    def sample(self, count: int) -> Iterator[Point]:
        """Up to `count` points: corners first, then random ones that often lie on an edge."""
        axes, rng = list(zip(self.starts, self.extents)), random.Random(0)
        corners = itertools.product(*[dict.fromkeys((a, a + n - 1)) for a, n in axes])
        scattered = (
            tuple(a + rng.choice((0, n - 1, rng.randrange(n))) for a, n in axes)
            for _ in range(count // 2 if self.size else 0)
        )
        candidates = itertools.chain(itertools.islice(corners, count // 2), scattered)
        return (point for point in candidates if self.size and point in self)

    def sample_values(self, exprs: Sequence[Expr], count: int) -> tuple[Any, list[Any]]:
        """Up to `count` distinct random points, one in each column, and `exprs` at them."""
        rng, largest = np.random.default_rng(0), 1 << 61
        drawn = [rng.integers(0, min(n, largest), count) for n in self.extents]
        points = np.unique(drawn, axis=1)
        if max(map(abs, self.starts)) >= largest:
            points = points.astype(object)
        points += np.array(self.starts, points.dtype)[:, None]
        (is_member,) = _columns([indicator(*self.where)], list(points), points.shape[1])
        points = points[:, is_member != 0]
        return points, _columns(exprs, list(points), points.shape[1])


def _columns(exprs: Sequence[Expr], coordinates: Sequence[Any], count: int) -> list[Any]:
    return [np.broadcast_to(values, count) for values in evaluate_arrays(exprs, coordinates)]
