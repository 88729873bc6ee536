"""What the bits of a narrow element mean, and which dtypes and values they can stand for."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.library import CODED, dtype_name
from indexalg.arrays.views import library_of
from indexalg.errors import IndexAlgError
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Points, points_of, values_at
from indexalg.nests.nest import all_loops
from indexalg.repack.placement import Placement, cell_copy

BYTE = np.dtype(np.uint8)
Step = tuple[str, int]  # an operation on a byte, as LLVM names it, and its constant
_OPERATIONS = {"xor": operator.xor, "add": operator.add, "and": operator.and_}


class Coding(NamedTuple):
    """How one array holds its elements: packed into bytes, or else one `item` for each.

    A plain integer has 8 `bits`, since only its lowest byte is moved. `codes` is as for a `Layout`,
    where `None` reads as unsigned.
    """

    bits: int
    codes: str | None
    is_packed: bool
    item: np.dtype[Any]

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def step(self) -> int:
        """The bits from one element to its neighbour."""
        return self.bits if self.is_packed else 8 * self.item.itemsize

    @property
    def values(self) -> range:
        if self.bits == 8:
            return range(np.iinfo(self.item).min, np.iinfo(self.item).max + 1)
        least = -(1 << self.bits - 1) if self.codes in ("signed", "offset") else 0
        return range(least, least + (1 << self.bits))

    def holds(self, values: range) -> bool:
        return values[0] in self.values and values[-1] in self.values

    def lacks(self, values: Array) -> Array:
        """A mask of the integers that it cannot hold."""
        is_below = values < self.values[0] if values.dtype.kind == "i" else False
        return np.asarray(is_below | (values > self.values[-1]))

    @property
    def what_fits(self) -> str:
        least, greatest, half = self.values[0], self.values[-1], 1 << self.bits - 1
        if self.codes is not None:
            return f"{self.codes} codes of {self.bits} bits hold {least} to {greatest}"
        return (
            f"{self.bits} bits hold 0 to {greatest}, "
            f"or {-half} to {half - 1} with codes='signed' or 'offset'"
        )


PLAIN = Coding(8, None, False, np.dtype(np.int8))  # it holds the values of every narrow coding


def recoding(source: Coding, target: Coding) -> list[Step]:
    """From the code of a value in `source` to its code in `target`, once both masks are applied.

    >>> recoding(Coding(4, "signed", True, BYTE), PLAIN)
    [('xor', 8), ('add', -8)]
    """
    half = 1 << source.bits - 1
    extends = source.codes == "signed" and source.bits < target.bits
    added = 1 << target.bits - 1 if target.codes == "offset" else 0
    if extends or source.codes == "offset":
        added -= half
    steps = [("xor", half)] if extends else []
    if added:
        steps += [("add", added)] if target.bits == 8 else [("add", added), ("and", target.mask)]
    return steps


def stepped(codes: Any, steps: Sequence[Step]) -> Any:
    """`codes` is an array of `int8`, of any library."""
    for name, constant in steps:
        codes = _OPERATIONS[name](codes, constant)
    return codes


def recoded(codes: Any, source: Coding, target: Coding) -> Any:
    mask = source.mask & target.mask
    return stepped(codes if mask == 255 else codes & mask, recoding(source, target))


def item_coding(array: Any, bits: int) -> Coding:
    """Of an array with one item for each element of so many `bits`."""
    name, library = dtype_name(array), library_of(array)
    if library.coded_bits(array) == bits:
        return Coding(bits, _codes_of_dtype(name), False, BYTE)
    if (item := BYTE if name == "bool" else library.integer_item(array, bits)) is None:
        raise IndexAlgError(
            f"elements of {bits} bits need an integer dtype, or a narrow one of that width, "
            f"not {name}"
        )
    return Coding(8, None, False, item)


def _codes_of_dtype(name: str) -> str | None:
    return "signed" if CODED.fullmatch(name) and name.startswith("int") else None


def _packed(words: Words, beside: str = "") -> Coding:
    """Where the layout does not say what its codes are, a narrow dtype `beside` it does."""
    if words.codes is not None and beside.startswith("float"):
        raise IndexAlgError(f"codes= is for integers; a layout for {beside} takes none")
    return Coding(words.bits, words.codes or _codes_of_dtype(beside), True, BYTE)


def codings_of(
    read: Words | None, written: Words | None, source: Any, result: Any
) -> tuple[Coding, ...]:
    """Those of a call with words on a side or both. `result` has the dtype of its result."""
    if read is None:
        if written is None:
            return ()
        return item_coding(source, written.bits), _packed(written, dtype_name(source))
    if written is not None:
        return _packed(read), _packed(written)
    name, items = dtype_name(result), item_coding(result, read.bits)
    packed = _packed(read, name)
    if packed.codes is None and items.item.kind == "i":
        raise IndexAlgError(
            f"{name} is signed, and the layout does not say whether its codes are; "
            "give it codes='unsigned', 'signed' or 'offset'"
        )
    room = items
    if name == "bool" or CODED.fullmatch(name):  # these hold less than their byte could
        room = Coding(1 if name == "bool" else read.bits, _codes_of_dtype(name), False, BYTE)
    if not room.holds(packed.values):
        raise IndexAlgError(f"{name} cannot hold every element: {packed.what_fits}")
    return packed, items


def values_of(items: Array, coding: Coding) -> Array:
    """Of an array that is not packed."""
    if coding.bits == 8:
        return items.view(coding.item)
    return np.asarray(recoded(items.view(np.int8), coding, PLAIN))


def span_of(values: Array) -> range:
    """From the least to the greatest of 0 and `values`."""
    least = int(values.min(initial=0)) if values.dtype.kind == "i" else 0
    return range(least, int(values.max(initial=0)) + 1)


def check_fits(
    source: Array, reading: Placement, writing: Placement, coding: Coding, target: Coding
) -> None:
    """Each element that is moved must fit `target`. `source` is bytes if it is packed."""
    if target.holds(coding.values) or (coding.bits == 8 and target.holds(span_of(source))):
        return
    # What does not fit may not be stored, so the elements themselves are listed.
    for points, values in _elements(source, reading, writing, coding):
        if (is_stray := target.lacks(values)).any():
            at, axes = is_stray.argmax(), values_at(all_loops(len(points)), points)
            place = tuple([int(axis[at]) for axis in axes])
            raise IndexAlgError(f"the element {place} is {values[at]}, and {target.what_fits}")


def _elements(
    source: Array, reading: Placement, writing: Placement, coding: Coding
) -> Iterator[tuple[Points, Array]]:
    for points in points_of(cell_copy(reading, writing)):
        cell = values_at([0, *reading.outputs], points)  # an axis in front serves rank 0
        if not coding.is_packed:
            yield points, values_of(source[np.newaxis][tuple(cell)], coding)
            continue
        bit = cell.pop() * coding.bits
        low, high = (source[np.newaxis][(*cell, at >> 3)] for at in (bit, bit + coding.bits - 1))
        codes = (low + 256 * high.astype(np.int64)) >> (bit & 7)
        yield points, recoded(codes.astype(np.int8), coding, PLAIN)
