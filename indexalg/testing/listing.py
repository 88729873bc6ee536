"""Where the indices of a static layout land: all of them, or a sample if they are too many.

Only the map is evaluated for a full list, so no solver is trusted.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.errors import IndexAlgError, NotInjectiveError, Point, UndecidedError
from indexalg.expr.arithmetic import branch
from indexalg.expr.conditions import Claim, conjunction
from indexalg.expr.evaluate import evaluate_arrays
from indexalg.expr.form import Expr
from indexalg.inference.probing import PADDING, first_true
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_CHECKED_CELLS, MAX_SAMPLED_INDICES


def _every_point(shape: Point) -> Any:
    """One row per point, in row-major order."""
    if 0 in shape:  # the other extents may be enormous
        return np.zeros((0, len(shape)), np.int64)
    try:
        return np.indices(shape).reshape(len(shape), math.prod(shape)).T
    except ValueError as error:
        raise IndexAlgError(f"numpy cannot list a shape of rank {len(shape)}: {error}") from None


def mapped(exprs: Sequence[Expr], points: Any) -> Any:
    """The values of `exprs`, which hold no sizes, with one row for each row of `points`."""
    columns = list(map(np.asarray, evaluate_arrays(exprs, list(points.T))))
    rows = np.empty((len(points), len(columns)), dtype=np.result_type(np.int64, *columns))
    for axis, column in enumerate(columns):
        rows[:, axis] = column
    return rows


def _meet(condition: Sequence[Claim], points: Any) -> Any:
    """As in Python, a claim needs a value only where those before it leave the answer open."""
    return mapped([branch(conjunction(condition), 1, 0)], points)[:, 0] != 0


def as_point(row: Any) -> Point:
    return tuple(row.tolist())


def _some_points(shape: Point) -> Any:
    """Near both ends, along the diagonal, at corners, and anywhere."""
    rng, last = np.random.default_rng(0), np.array(shape, np.int64) - 1
    size = MAX_SAMPLED_INDICES, len(shape)
    near = np.minimum(rng.integers(0, 1 << rng.integers(8, size=size)), last)
    diagonal = (np.linspace(0, 1, MAX_SAMPLED_INDICES)[:, None] * last).astype(np.int64)
    corners, anywhere = rng.integers(2, size=size) * last, rng.integers(last + 1, size=size)
    points = [near, last - near, np.minimum(diagonal, last), corners, anywhere]
    return np.unique(np.concatenate(points), axis=0)


class Listing:
    """`indices[k]` lands in `targets[k]`, and `cells[c]` holds the index numbered `owners[c]`."""

    indices: Any
    targets: Any
    cells: Any
    owners: Any

    def describe(self, cell: int) -> str:
        """The cell with that number, and what belongs there."""
        owner, place = self.owners[cell], as_point(self.cells[cell])
        if owner == PADDING:
            return f"the cell {place}, which is padding"
        return f"the cell {place}, which holds the index {as_point(self.indices[owner])}"


class CellSample(Listing):
    """Some stored indices, and some cells that the layout's own predicate takes for padding."""

    def __init__(self, layout: Layout) -> None:
        analysis, points = analysis_of(layout), _some_points(layout.shape)
        self.indices = points[_meet(analysis.where, points)]
        self.targets = mapped(analysis.formula.outputs, self.indices)
        padding = self.targets[:0]
        try:
            with contextlib.suppress(UndecidedError), analysis.refusals():
                cells = _some_points(layout.transformed_shape)
                padding = cells[_meet([analysis.inverse.padding], cells)]
        except NotInjectiveError as error:
            raise AssertionError(error.cause) from None
        self.cells = np.concatenate([self.targets, padding])
        self.owners = np.append(np.arange(len(self.targets)), np.full(len(padding), PADDING))


class CellTable(Listing):
    """`box` has every index of the shape, and `indices` those of them that are stored."""

    def __init__(self, layout: Layout, transformed_shape: Point) -> None:
        analysis = analysis_of(layout)
        self.shape, self.transformed_shape = layout.shape, transformed_shape
        if max(math.prod(self.shape), math.prod(transformed_shape)) > MAX_CHECKED_CELLS:
            raise IndexAlgError(
                f"{layout!r:.400} has more than the {MAX_CHECKED_CELLS} cells that can be listed; "
                "check the same map on a smaller shape"
            )
        self.box, self.cells = _every_point(self.shape), _every_point(transformed_shape)
        self.is_stored = _meet(analysis.where, self.box)
        self.indices = self.box[self.is_stored]
        self.targets = mapped(analysis.formula.outputs, self.indices)
        self._check_fits()
        strides = [math.prod(transformed_shape[k + 1 :]) for k in range(len(transformed_shape))]
        self._offsets = self.targets.astype(np.int64) @ np.array(strides, dtype=np.int64)
        self.owners = np.full(len(self.cells), PADDING)
        taken, first = np.unique(self._offsets, return_index=True)
        self.owners[taken] = first
        self._check_is_injective()

    def _check_fits(self) -> None:
        if len(self.transformed_shape) != self.targets.shape[1]:
            raise AssertionError(
                f"transformed_shape is wrong: {self.transformed_shape} for a map with "
                f"{self.targets.shape[1]} outputs"
            )
        is_outside = ((self.targets < 0) | (self.targets >= self.transformed_shape)).any(axis=1)
        if (k := first_true(is_outside)) is not None:
            raise AssertionError(
                f"transformed_shape is wrong: the index {as_point(self.indices[k])} lands in "
                f"{as_point(self.targets[k])}, outside {self.transformed_shape}"
            )

    def _check_is_injective(self) -> None:
        owners = self.owners[self._offsets]
        if (k := first_true(owners != np.arange(len(owners)))) is not None:
            raise AssertionError(
                f"the map is not injective: the indices {as_point(self.indices[owners[k]])} and "
                f"{as_point(self.indices[k])} both land in the cell {as_point(self.targets[k])}"
            )

    def packed(self, elements: Any, pad: Any) -> Any:
        """What each cell holds. The owner `PADDING` picks the last value, which is `pad`."""
        return np.append(elements[self.is_stored], pad)[self.owners]

    def describe_index(self, number: int) -> str:
        """The index with that number in the box, and where it goes."""
        index = f"the index {as_point(self.box[number])}"
        if not self.is_stored[number]:
            return f"{index}, which is not stored"
        cell = self.targets[self.is_stored[:number].sum()]
        return f"{index}, which is in the cell {as_point(cell)}"
