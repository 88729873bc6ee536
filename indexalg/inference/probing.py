"""Where each element goes at one shape: found by calling a packer, or read from a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.views import as_array
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.inference.elements import (
    Elements,
    as_numpy,
    complements,
    dealt,
    differs,
    first_true,
    from_words,
    point_at,
    position_digits,
)
from indexalg.limits import (
    MAX_ASSORTED_CALLS,
    MAX_CLOSELY_PROBED,
    MAX_INFERRED_ELEMENTS,
    MAX_POINTS_PER_CHUNK,
)

PADDING = -1
_BITS_PER_CHECK = 8  # of random values that each element is given, in one call or several


class Probed(NamedTuple):
    offsets: Any  # of the logical shape: the row-major number of each element's cell
    cells: Point  # the transformed shape
    word: str = "uint8"
    kept: Any = None  # values other than 0 that the packer should move unchanged
    pads_with_zeros: bool = True


class _Packer:
    """A caller's function, from flat values to flat cells."""

    def __init__(self, function: Callable[[Any], Any], shape: Point, elements: Elements) -> None:
        self._function, self._shape, self._elements = function, shape, elements
        self.cells: Point = ()
        self.dtype: Any = None
        self.own_dtype: Any = None  # of the result, in the packer's library

    def __call__(self, values: Any) -> Any:
        given = self._elements.array(values.reshape(self._shape))
        try:
            result = self._function(given)
        except Exception as error:
            hint = "; for tensors, give a dtype of torch" if isinstance(given, np.ndarray) else ""
            raise IndexAlgError(
                f"the packer raises {error!r:.300} on an array of the shape {self._shape} and the "
                f"dtype {self._elements}{hint}"
            ) from error
        if result is None or isinstance(result, tuple):
            raise IndexAlgError(f"the packer must return one array, not {quoted(result)}")
        array = as_numpy(result)
        dtype, bits = array.dtype, self._elements.bits
        if dtype.kind in "OSUMm" or dtype.type is np.void:
            raise IndexAlgError(f"the packer must return numbers, not {dtype}")
        if bits and (dtype.kind not in "iu" or not array.ndim):
            raise IndexAlgError(
                f"with bits={bits}, the packer must return an array of integer words, not one of "
                f"{dtype} and the shape {array.shape}"
            )
        array = from_words(array, bits) if bits else array
        if self.dtype is not None and (array.shape, dtype) != (self.cells, self.dtype):
            raise IndexAlgError(
                f"the packer's result depends on the values: it had {self.cells} cells of "
                f"{self.dtype}, and then {array.shape} of {dtype}"
            )
        self.cells, self.dtype, self.own_dtype = array.shape, dtype, as_array(result).dtype
        return array.reshape(-1)

    def change_in(self, cell: int, kept: Any) -> IndexAlgError:
        """The refusal for a cell that follows no element, where those `kept` have their cells."""
        is_lost, bits = np.ones(math.prod(self._shape), bool), self._elements.bits
        is_lost[kept] = False
        strange = f"the cell {point_at(cell, self.cells)} holds neither an element nor a constant"
        if (lost := first_true(is_lost)) is None:
            return IndexAlgError(f"the packer does more than move elements: {strange}")
        hint = "if it keeps only narrower values, give their dtype= or bits="
        if bits:
            hint = "codes= says which values its bits stand for"
        if bits and 8 * self.dtype.itemsize % bits:
            hint += ", and a word that leaves bits over needs a last axis of its own"
        return IndexAlgError(
            f"the packer changes the element {point_at(lost, self._shape)}: no cell holds it as it "
            f"was given, and {strange}; {hint}"
        )


def _chunks(count: int) -> Iterator[slice]:
    """Temporaries of this length stay in cache."""
    for start in range(0, count, MAX_POINTS_PER_CHUNK):
        yield slice(start, start + MAX_POINTS_PER_CHUNK)


def _trials(count: int, width: int, assorted: Any, is_thorough: bool) -> Iterator[Any]:
    """Values that a packer must move as it moved the positions."""
    # They are not 0, which tells the element at position 0 from padding.
    yield from dealt(assorted, count, MAX_ASSORTED_CALLS if is_thorough else 1)
    if is_thorough and count <= MAX_CLOSELY_PROBED:  # a rare fault may escape random values
        yield np.full(count, (1 << width) - 1)
        yield from complements(count, width)


def probe(
    function: Callable[[Any], Any], shape: Point, elements: Elements, is_thorough: bool = True
) -> Probed:
    """Pack zeros, each digit of the elements' positions, and then other values as a check.

    A cell that never changes is padding. Any other must follow one element through every call.
    """
    packer, count = _Packer(function, shape, elements), math.prod(shape)
    blank = packer(np.zeros(count, np.uint8)).copy()  # the packer may reuse its result
    width, kept = elements.kept_by(packer.own_dtype)
    width = width if elements.bits else min(width, count.bit_length())
    owners = np.zeros(len(blank), np.min_scalar_type(2 * count))
    varies, is_changed = np.zeros(len(blank), bool), blank != 0
    for k, values in enumerate(position_digits(count, width)):
        packed, greatest = packer(values), values.max()
        for part in _chunks(len(packed)):
            with np.errstate(invalid="ignore"):
                digits = packed[part].real.astype(values.dtype, copy=False)
            varies[part] |= differs(packed[part], blank[part])
            is_changed[part] |= (digits != packed[part]) | (digits > greatest)
            owners[part] |= np.left_shift(digits, k * width, dtype=owners.dtype)
    is_changed |= owners >= count
    for values in _trials(count, width, kept, is_thorough):
        packed = packer(values)
        for part in _chunks(len(packed)):
            varies[part] |= differs(packed[part], blank[part])
            is_changed[part] |= differs(packed[part], values.take(owners[part], mode="clip"))
    if (cell := first_true(varies & is_changed)) is not None:
        raise packer.change_in(cell, kept=owners[varies & ~is_changed])
    offsets = _offsets(owners, varies, shape, packer.cells, "packer")
    word = packer.dtype.name if elements.bits else "uint8"
    return Probed(offsets, packer.cells, word, kept, not blank.any())


def packs_as(function: Callable[[Any], Any], expected: Probed, elements: Elements) -> bool:
    """Whether random values land where they are expected, which takes fewer calls than `probe`."""
    offsets, values = expected.offsets.reshape(-1), np.insert(expected.kept, 0, 0)
    packer, rng = _Packer(function, expected.offsets.shape, elements), np.random.default_rng(0)
    for _ in range(-(-_BITS_PER_CHECK // (len(values) - 1).bit_length())):
        given = rng.choice(values, len(offsets))
        packed = packer(given).copy()
        if packer.cells != expected.cells or differs(packed[offsets], given).any():
            return False
        if elements.bits and packer.dtype.name != expected.word:
            return False
        packed[offsets] = 0
        if packed.any() and differs(packed, packer(np.zeros_like(given))).any():
            return False  # the padding depends on the elements
    return True


def read_table(table: Any, shape: Point) -> Probed:
    """From an array that holds each element's row-major position, and `PADDING`."""
    owners = as_numpy(table)
    if owners.dtype.kind not in "iu":
        raise IndexAlgError(
            f"infer needs a function, or a table of integer positions, not {quoted(table)}"
        )
    cells, owners = owners.shape, owners.reshape(-1)
    if (cell := first_true((owners < PADDING) | (owners >= math.prod(shape)))) is not None:
        raise IndexAlgError(
            f"the table has {owners[cell]} in the cell {point_at(cell, cells)}, which is neither "
            f"{PADDING} nor a position in the shape {shape}"
        )
    return Probed(_offsets(owners, owners != PADDING, shape, cells, "table"), cells)


def _offsets(owners: Any, is_held: Any, shape: Point, cells: Point, what: str) -> Any:
    offsets = np.full(math.prod(shape), PADDING, np.int32 if len(owners) < 1 << 30 else np.int64)
    for part in _chunks(len(owners)):
        offsets[owners[part][is_held[part]]] = part.start + is_held[part].nonzero()[0]
    lost = first_true(offsets == PADDING)
    if lost is None and np.count_nonzero(is_held) == len(offsets):
        return offsets.reshape(shape)
    numbers, held = is_held.nonzero()[0], owners[is_held]
    faults = [] if lost is None else [f"drops the element {point_at(lost, shape)}"]
    if (k := first_true(offsets[held] != numbers)) is not None:
        first, second = [point_at(n, cells) for n in sorted([numbers[k], offsets[held[k]]])]
        element = point_at(held[k], shape)
        faults.append(f"repeats the element {element}, in the cells {first} and {second}")
    raise IndexAlgError(f"the {what} {', and '.join(faults)}")


def check_size(shape: Point) -> None:
    if math.prod(shape) > MAX_INFERRED_ELEMENTS:
        raise IndexAlgError(
            f"the shape {shape} has more elements than the limit of {MAX_INFERRED_ELEMENTS}; "
            "infer the formula on a smaller one"
        )
