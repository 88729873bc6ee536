"""Check a packer or an unpacker against the table of a layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from indexalg.errors import Point
from indexalg.inference.elements import (
    as_numpy,
    differs,
    first_true,
    from_words,
    point_at,
    to_words,
)
from indexalg.inference.probing import PADDING
from indexalg.repack.narrow.words import Words
from indexalg.testing.filling import Filling
from indexalg.testing.table import CellTable, as_point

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
            found = cells_of(values)
            is_wrong = differs(found, table.packed(values, filling.pad))
            if filling.pad_value is None:
                is_wrong &= table.owners != PADDING
            if (cell := first_true(is_wrong)) is not None:
                has = self._describe(found[cell], [cells_of(each)[cell] for each in series], series)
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
            found = elements_of(values)
            is_wrong = differs(found, values) & table.is_stored
            if fill_value is not None:
                is_wrong |= (found != fill_value) & ~table.is_stored
            if (k := first_true(is_wrong)) is not None:
                has = self._describe(found[k], [elements_of(each)[k] for each in series], series)
                raise AssertionError(
                    f"{self._name} is wrong at {table.describe_index(k)}: it has {has}"
                )

    def _stored(self, cells: Any) -> Any:
        """What an unpacker is given."""
        cells, elements = cells.reshape(self._table.transformed_shape), self._filling.elements
        return (
            elements.shared(to_words(cells, *self._words)) if self._words else elements.array(cells)
        )

    def _cells(self, result: Any) -> Any:
        """Of a packer's result."""
        shape = self._table.transformed_shape
        if self._words is None:
            return shaped(self._name, result, shape).ravel()
        bits, word = self._words
        found = shaped(self._name, result, (*shape[:-1], self._words.count(shape[-1])))
        if found.dtype.name != word:
            raise AssertionError(f"{self._name} gives words of {found.dtype}, not of {word}")
        cells = from_words(found, bits)[..., : shape[-1]]
        is_dirty = found != to_words(cells, bits, word)
        if self._filling.pad_value is not None and (k := first_true(is_dirty)) is not None:
            raise AssertionError(
                f"{self._name} is wrong at the word {point_at(k, found.shape)}: "
                "the bits after its last element are not zeros"
            )
        return cells.ravel()

    def _elements(self, result: Any) -> Any:
        """Of an unpacker's result, which may have extended their signs."""
        found = self._filling.elements.read(shaped(self._name, result, self._table.shape)).ravel()
        if self._words is None or found.dtype.kind != "i":
            return found
        found, count = found.astype(np.int64), 1 << self._words.bits
        return np.where((-count // 2 <= found) & (found < 0), found + count, found)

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
