"""Check a packer or an unpacker against a static layout that is listed in full.

Only the map is evaluated for that list, so no solver is trusted.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.conditions import exprs_of, holds
from indexalg.expr.evaluate import evaluate_arrays
from indexalg.inference.elements import (
    Elements,
    as_numpy,
    complements,
    differs,
    first_true,
    from_words,
    point_at,
    position_digits,
    to_words,
)
from indexalg.inference.probing import PADDING
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_CHECKED_CELLS
from indexalg.maps.words import Words


def _every_point(shape: Point) -> Any:
    """One row per point, in row-major order."""
    if 0 in shape:  # the other extents may be enormous
        return np.zeros((0, len(shape)), np.int64)
    try:
        return np.indices(shape).reshape(len(shape), math.prod(shape)).T
    except ValueError as error:
        raise IndexAlgError(f"numpy cannot list a shape of rank {len(shape)}: {error}") from None


def mapped(index_map: Any, points: Any) -> Any:
    """The outputs of a map without sizes, one row for each row of `points`."""
    columns = index_map.map_indices(list(points.T))
    rows = np.empty((len(points), len(columns)), dtype=np.result_type(np.int64, *columns))
    for axis, column in enumerate(columns):
        rows[:, axis] = column
    return rows


def _are_stored(layout: Layout, points: Any) -> Any:
    where = analysis_of(layout).where
    tested = evaluate_arrays(exprs_of(where), list(points.T)) if where else []
    return np.broadcast_to(np.asarray(holds(where, tested), bool), len(points))


def as_point(row: Any) -> Point:
    return tuple(row.tolist())


class CellTable:
    """`indices[k]` lands in `targets[k]`, and `cells[c]` holds the index numbered `owners[c]`.

    `box` has every index of the shape, and `indices` those of them that are stored.
    """

    def __init__(self, layout: Layout, transformed_shape: Point) -> None:
        self.shape, self.transformed_shape = layout.shape, transformed_shape
        if max(math.prod(self.shape), math.prod(transformed_shape)) > MAX_CHECKED_CELLS:
            raise IndexAlgError(
                f"{layout!r:.400} has more than the {MAX_CHECKED_CELLS} cells that can be listed; "
                "check the same map on a smaller shape"
            )
        self.box, self.cells = _every_point(self.shape), _every_point(transformed_shape)
        self.is_stored = _are_stored(layout, self.box)
        self.indices = self.box[self.is_stored]
        self.targets = mapped(layout.index_map, self.indices)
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

    def describe(self, cell: int) -> str:
        """The cell with that number, and what belongs there."""
        owner, place = self.owners[cell], as_point(self.cells[cell])
        if owner == PADDING:
            return f"the cell {place}, which is padding"
        return f"the cell {place}, which holds the index {as_point(self.indices[owner])}"


class Filling(NamedTuple):
    elements: Elements
    pad_value: Any  # `None` where the padding may hold anything

    @classmethod
    def of(cls, dtype: Any, words: Words | None, pad_value: Any) -> Filling:
        bits, codes = (words.bits, words.codes) if words else (None, None)
        filling = cls(Elements(dtype, bits, codes), pad_value)
        with contextlib.suppress(TypeError, ValueError, ArithmeticError, RuntimeError):
            if filling.pad.shape == () and (not bits or 0 <= filling.pad < 1 << bits):
                return filling
        kind = f"{bits} bits with {codes or 'unsigned'} codes" if bits else filling.elements
        raise IndexAlgError(f"pad_value= is no value of {kind}: {quoted(pad_value)}")

    @property
    def pad(self) -> Any:
        value = np.array(0 if self.pad_value is None else self.pad_value)
        with np.errstate(invalid="raise"):
            return self.elements.read(self.elements.cast(value))

    def numbered(self, count: int) -> list[Any]:
        """Arrays that together tell each element from the others, and from any constant."""
        elements = self.elements
        if not elements.bits and count + 1 < 1 << elements.width:
            values = elements.rounded(np.arange(1, count + 2))
            return [values[values != self.pad][:count]]
        digits = *position_digits(count, elements.width), *complements(count, elements.width)
        return [elements.rounded(each) for each in digits]

    def series(self, count: int) -> list[list[Any]]:
        """Numbered elements, and then shuffled ones whose last is the pad value.

        The second shows code that looks at the values, such as an unpacker that drops zeros.
        """
        numbered = self.numbered(count)
        shuffled = np.random.default_rng(0).permutation(numbered[0])
        shuffled[-1:] = self.pad
        return [numbered, [shuffled]]


ArrayFunction = Callable[[Any], Any]


class PackerCheck:
    """A `series` is a list of flat logical arrays, which are tried in turn."""

    def __init__(self, name: str, table: CellTable, words: Words | None, filling: Filling) -> None:
        self._name, self._table, self._words, self._filling = name, table, words, filling

    def pack(self, function: ArrayFunction, series: Sequence[Any]) -> None:
        table, filling = self._table, self._filling

        def cells_of(values: Any) -> Any:
            return self._cells(function(filling.elements.array(values.reshape(table.shape))))

        for values in series:
            actual = cells_of(values)
            is_wrong = differs(actual, table.packed(values, filling.pad))
            if filling.pad_value is None:
                is_wrong &= table.owners != PADDING
            if (cell := first_true(is_wrong)) is not None:
                has = self._describe(
                    actual[cell], [cells_of(each)[cell] for each in series], series
                )
                if table.owners[cell] == PADDING:
                    has += f", not the pad value {filling.pad_value}"
                raise AssertionError(
                    f"{self._name} is wrong at {table.describe(cell)}: it has {has}"
                )

    def unpack(
        self, function: ArrayFunction, series: Sequence[Any], fill_value: Any = None
    ) -> None:
        """Without a `fill_value`, an index that is not stored may get anything."""
        table, filling = self._table, self._filling
        # Where the padding may hold anything, an unpacker must not count on zeros.
        pad = filling._replace(pad_value=1).pad if filling.pad_value is None else filling.pad

        def elements_of(values: Any) -> Any:
            return self._elements(function(self._stored(table.packed(values, pad))))

        for values in series:
            actual = elements_of(values)
            is_wrong = differs(actual, values) & table.is_stored
            if fill_value is not None:
                is_wrong |= (
                    actual != filling._replace(pad_value=fill_value).pad
                ) & ~table.is_stored
            if (k := first_true(is_wrong)) is not None:
                has = self._describe(actual[k], [elements_of(each)[k] for each in series], series)
                raise AssertionError(
                    f"{self._name} is wrong at {table.describe_index(k)}: it has {has}"
                )

    def _stored(self, cells: Any) -> Any:
        """What an unpacker is given."""
        cells, elements = cells.reshape(self._table.transformed_shape), self._filling.elements
        if self._words is None:
            return elements.array(cells)
        return elements.shared(to_words(cells, self._words.bits, self._words.word))

    def _cells(self, result: Any) -> Any:
        """Of a packer's result."""
        shape = self._table.transformed_shape
        if self._words is None:
            return shaped(self._name, result, shape).ravel()
        bits, word, _ = self._words
        actual = shaped(self._name, result, (*shape[:-1], self._words.count(shape[-1])))
        if actual.dtype.name != word:
            raise AssertionError(f"{self._name} gives words of {actual.dtype}, not of {word}")
        cells = from_words(actual, bits)[..., : shape[-1]]
        is_dirty = actual != to_words(cells, bits, word)
        if self._filling.pad_value is not None and (k := first_true(is_dirty)) is not None:
            raise AssertionError(
                f"{self._name} is wrong at the word {point_at(k, actual.shape)}: "
                "the bits after its last element are not zeros"
            )
        return cells.ravel()

    def _elements(self, result: Any) -> Any:
        """Of an unpacker's result, which may have extended their signs where no codes are given."""
        actual = self._filling.elements.read(shaped(self._name, result, self._table.shape)).ravel()
        if self._words is None or self._words.codes or actual.dtype.kind != "i":
            return actual
        actual, count = actual.astype(np.int64), 1 << self._words.bits
        return np.where((-count // 2 <= actual) & (actual < 0), actual + count, actual)

    def _describe(self, value: Any, history: Sequence[Any], series: Sequence[Any]) -> str:
        """A wrong value, by what stood in its place for each array of the series."""
        filling = self._filling
        if filling.pad_value is not None and all(each == filling.pad for each in history):
            return f"the pad value {value}"
        matches = np.all([values == each for values, each in zip(series, history)], axis=0)
        if len(owners := np.flatnonzero(matches)) == 1:
            return f"the element of the index {as_point(self._table.box[owners[0]])}"
        return f"the value {value}"


def shaped(name: str, result: Any, shape: Point) -> Any:
    if result is None:
        raise AssertionError(f"{name} returns None, not an array of the shape {shape}")
    array = as_numpy(result)
    if array.shape != shape:
        raise AssertionError(f"{name} gives the shape {array.shape}, not {shape}")
    if array.dtype.names:
        raise AssertionError(f"{name} gives records of {array.dtype}, not numbers")
    return array
