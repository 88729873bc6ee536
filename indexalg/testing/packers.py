"""Check a packer or an unpacker against a static layout that is listed in full.

A function gets numbered elements, values from the whole range of its dtype, and arrays that are not
contiguous. It must leave each of them as it was.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from indexalg.arrays.views import as_array
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.inference.probing import (
    PADDING,
    ArrayFunction,
    Elements,
    as_numpy,
    complements,
    dealt,
    differs,
    first_true,
    from_words,
    point_at,
    position_digits,
    to_words,
)
from indexalg.limits import MAX_ASSORTED_CALLS
from indexalg.testing.listing import CellTable, as_point


class Filling:
    """What a packer's arrays hold. Without a `pad_value`, the padding may hold anything."""

    def __init__(self, elements: Elements, pad_value: Any) -> None:
        self.elements, self.pad_value, words = elements, pad_value, elements.words
        value = 0 if pad_value is None else pad_value
        with contextlib.suppress(TypeError, ValueError, ArithmeticError, RuntimeError):
            with np.errstate(invalid="raise"):
                self.pad = elements.read(elements.cast(np.array(value)))
            if self.pad.shape == () and (not words or 0 <= self.pad < 1 << words.bits):
                return
        kind = f"{words.bits} bits with {words.codes or 'unsigned'} codes" if words else elements
        raise IndexAlgError(f"pad_value= is no value of {kind}: {quoted(pad_value)}")

    def other(self) -> Filling:
        """With another pad value, which is 0 only where this one is not."""
        words = self.elements.words
        nonzero = -1 if words and words.is_signed else 1  # one signed bit does not hold 1
        return Filling(self.elements, 0 if self.pad_value == nonzero else nonzero)

    def numbered(self, count: int) -> list[Any]:
        """Arrays that together tell each element from the others, and from any constant."""
        elements = self.elements
        if not elements.bits and count + 1 < 1 << elements.width:
            values = elements.rounded(np.arange(1, count + 2))
            return [values[values != self.pad][:count]]
        digits = *position_digits(count, elements.width), *complements(count, elements.width)
        return [elements.rounded(each) for each in digits]


def _column_major(values: Any, make: ArrayFunction) -> Any:
    turned = make(values.T.copy())
    for axis in range(values.ndim // 2):
        turned = turned.swapaxes(axis, -1 - axis)
    return turned


def _channels_last(values: Any, make: ArrayFunction) -> Any:
    turned = make(np.moveaxis(values, min(1, values.ndim - 1), -1).copy())
    for axis in reversed(range(2, values.ndim)):
        turned = turned.swapaxes(axis - 1, axis)
    return turned


def _later(values: Any, make: ArrayFunction) -> Any:
    return make(np.concatenate([np.flip(values), values]))[len(values) :]


def _with_gaps(values: Any, make: ArrayFunction) -> Any:
    return make(np.stack([values, np.flip(values)], -1))[..., 0]


def _sliced(values: Any, make: ArrayFunction) -> Any:
    return make(np.concatenate([np.flip(values), values], -1))[..., values.shape[-1] :]


def _backwards(values: Any, make: ArrayFunction) -> Any:
    longer = make(np.concatenate([values[::-1], np.flip(values)]))
    return longer[len(values) - 1 :: -1] if isinstance(longer, np.ndarray) else make(values)


# Views that equal `make(values)`. Code that ignores their strides still reads within their memory.
_STRIDED = {
    "in column-major order": _column_major,
    "with its second axis innermost": _channels_last,
    "that starts partway into its memory": _later,
    "with a gap after each element": _with_gaps,
    "that is a slice of a wider one": _sliced,
    "with a negative stride": _backwards,
}


class RaisedError(AssertionError):
    """A caller's function raised."""


class PackerCheck:
    """A `series` is a list of flat logical arrays, which are tried in turn."""

    def __init__(self, name: str, table: CellTable, filling: Filling) -> None:
        self._name, self._table, self._filling = name, table, filling
        self._elements, self._words = filling.elements, filling.elements.words
        self._is_numbered = True  # so that a wrong value tells which element it is

    def thoroughly(self, function: ArrayFunction, is_pack: bool) -> None:
        """Check a caller's `pack` or `unpack` on every kind of input."""
        check, elements = self.pack if is_pack else self.unpack, self._elements
        make = elements.array if is_pack or not self._words else elements.shared
        read = elements.read if is_pack or not self._words else as_numpy
        count, dtypes, changes = len(self._table.box), [], []

        def watched(given: Any) -> Any:
            before = read(given).copy()
            result = function(given)
            after = read(given)
            changes.append(after.shape != before.shape or differs(after, before).any())
            dtypes.append(as_array(result).dtype)
            return result

        def on_view(strided: Callable[..., Any], given: Any) -> Any:
            return function(strided(read(given), make) if given.ndim else given)

        numbered = self._filling.numbered(count)
        check(watched, numbered)
        # These show code that looks at the values, such as an unpacker that drops zeros.
        shuffled = np.random.default_rng(0).permutation(numbered[0])
        shuffled[-1:] = self._filling.pad
        check(watched, [shuffled])
        if any(changes):
            raise AssertionError(f"{self._name} changes the array that it is given")
        for way, strided in _STRIDED.items() if count else ():
            try:
                check(partial(on_view, strided), [shuffled])
            except RaisedError:
                continue  # to refuse such an array, as torch's `view` does, is no fault
            except AssertionError as failure:
                raise AssertionError(f"{failure}\n  given: an array {way}") from None
        if count and not self._words:
            self._is_numbered = False
            check(function, list(dealt(elements.kept_by(dtypes[0])[1], count, MAX_ASSORTED_CALLS)))

    def pack(self, function: ArrayFunction, series: Sequence[Any]) -> None:
        table, filling = self._table, self._filling
        is_checked = (table.owners != PADDING) | (filling.pad_value is not None)

        def cells_of(values: Any) -> Any:
            return self._cells(function(self._elements.array(values.reshape(table.shape))))

        for values in series:
            actual, expected = cells_of(values), table.packed(values, filling.pad)
            if (k := first_true(differs(actual, expected) & is_checked)) is not None:
                has = self._describe(actual[k], [cells_of(each)[k] for each in series], series)
                if table.owners[k] == PADDING:
                    has += f", not the pad value {filling.pad_value}"
                elif not self._is_numbered:
                    has += f", not {expected[k]!s}"
                raise AssertionError(f"{self._name} is wrong at {table.describe(k)}: it has {has}")

    def unpack(self, function: ArrayFunction, series: Sequence[Any], fill: Any = None) -> None:
        """Without a value to `fill` in, an index that is not stored may get anything."""
        table, filling = self._table, self._filling
        is_checked, filled = table.is_stored | (fill is not None), Filling(self._elements, fill).pad
        # Where the padding may hold anything, an unpacker must not count on zeros.
        pad = filling.other().pad if filling.pad_value is None else filling.pad

        def elements_of(values: Any) -> Any:
            return self._unpacked(function(self._stored(table.packed(values, pad))))

        for values in series:
            actual, expected = elements_of(values), np.where(table.is_stored, values, filled)
            if (k := first_true(differs(actual, expected) & is_checked)) is not None:
                has = self._describe(actual[k], [elements_of(each)[k] for each in series], series)
                if not self._is_numbered:
                    has += f", not {values[k]!s}"
                raise AssertionError(
                    f"{self._name} is wrong at {table.describe_index(k)}: it has {has}"
                )

    def _stored(self, cells: Any) -> Any:
        """What an unpacker is given."""
        cells, elements = cells.reshape(self._table.transformed_shape), self._elements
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

    def _unpacked(self, result: Any) -> Any:
        """Of an unpacker's result, which may have extended their signs where no codes are given."""
        actual = self._elements.read(shaped(self._name, result, self._table.shape)).ravel()
        if self._words is None or self._words.codes or actual.dtype.kind != "i":
            return actual
        actual, count = actual.astype(np.int64), 1 << self._words.bits
        return np.where((-count // 2 <= actual) & (actual < 0), actual + count, actual)

    def _describe(self, value: Any, history: Sequence[Any], series: Sequence[Any]) -> str:
        """A wrong value, by what stood in its place for each array of the series."""
        filling = self._filling
        if not self._is_numbered:
            return f"the value {value!s}"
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
