"""Where each element goes at one shape: found by calling a packer, or read from a table.

The arrays that a caller's packer takes and gives may be of numpy or torch, narrow, or in words.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.views import NUMPY, as_array, library_of, library_of_dtype
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.extras import require
from indexalg.limits import (
    MAX_ASSORTED_CALLS,
    MAX_CLOSELY_PROBED,
    MAX_INFERRED_ELEMENTS,
    MAX_POINTS_PER_CHUNK,
)
from indexalg.maps.words import Words

PADDING = -1
_BITS_PER_CHECK = 8  # of random values that each element is given, in one call or several
_WIDEST = 62  # bits of a value, so that int64 holds it

ArrayFunction = Callable[[Any], Any]


class Elements:
    """Values of a caller's `dtype`, of which only some `bits` are stored if there are `words`.

    All integers from 0 to `2**width - 1` are among them. For a type of ml_dtypes that has just
    those `bits`, the integers stand for its bit patterns. So they do with the `codes` of a layout.
    """

    def __init__(self, dtype: Any, words: Words | None = None) -> None:
        self.dtype, self.words, self.bits = _read_dtype(dtype), words, words.bits if words else 0
        self._least = self._flip = 0  # as in `Words`, once the width is measured without them
        self._library = library_of_dtype(self.dtype)
        try:
            with np.errstate(all="ignore"):
                greatest = (1 << np.arange(_WIDEST + 1)) - 1
                held = self.rounded(greatest)
                is_held = (held == greatest) & (held.real.astype(np.int64) == greatest)
        except (RuntimeError, TypeError, ValueError):
            is_held = np.zeros(1, bool)
        self.width = int(np.logical_and.accumulate(is_held).sum()) - 1
        if self.width < 1:
            raise IndexAlgError(f"dtype= must hold numbers, 0 and 1 at least, and {self} does not")
        self.width = min(self.width, self.bits or _WIDEST)
        if words and words.is_signed:
            self._least, self._flip = words.least, words.flip
            if self.rounded(np.array([self._flip]))[0] != self._flip:
                raise IndexAlgError(f"dtype= must hold the negative values of {words.codes} codes")

    def __str__(self) -> str:
        return str(self.dtype)

    def array(self, values: Any) -> Any:
        """A new array of the caller's kind."""
        if self._least:
            return self.cast((values.astype(np.int64) ^ self._flip) + self._least)
        if isinstance(self.dtype, np.dtype) and self._is_coded(np.empty(0, self.dtype)):
            return values.astype(np.uint8).view(self.dtype)
        return self.cast(values)

    def cast(self, values: Any) -> Any:
        """As `array`, for values that are never bit patterns, such as a pad value."""
        return self._library.astype(self.shared(values.copy()), self.dtype)

    def shared(self, array: Any) -> Any:
        """A numpy array in the caller's library, with the dtype that it has."""
        return self._library.adopted(array)

    def rounded(self, values: Any) -> Any:
        """The values that such an array would hold."""
        return self.read(self.array(values))

    def read(self, given: Any) -> Any:
        """The inverse of `array`, for any dtype."""
        array = as_numpy(given)
        if self._least:  # a value that no pattern stands for is read as -1
            shifted = array.astype(np.int64) - self._least
            return np.where(shifted >> self.bits, -1, shifted ^ self._flip)
        return array.view(np.uint8) if self._is_coded(array) else array

    def assorted(self) -> Any:
        """Values other than 0 from the whole range: of either sign, tiny, huge, and not finite."""
        if self.bits:
            return np.arange(1, 1 << self.width, dtype=np.uint8)
        rng, powers = np.random.default_rng(0), 1 << np.arange(64)
        scattered = rng.integers(1 << 63, size=64) >> np.arange(64)
        values = np.concatenate([np.arange(256), powers, powers - 1, scattered])
        with np.errstate(all="ignore"):
            if self.rounded(np.array(0.5)) == 0.5:
                exponents = np.concatenate([np.arange(-150, 128, 3), [-1070, -500, 500, 1023]])
                fractions = np.ldexp(1 + rng.random(len(exponents)), exponents)
                values = np.concatenate([values, fractions, [np.inf, np.nan]])
            values = np.concatenate([values, -values])
            if self.rounded(values).dtype.kind == "c":
                values = values + 1j * rng.permutation(np.nan_to_num(values))
            values = np.unique(self.rounded(values))
            return values[values != 0]

    def kept_by(self, result_dtype: Any) -> tuple[int, Any]:
        """The `width` and the `assorted` values that a packer with such a result must keep.

        The default dtype, int64, only numbers the elements, so it may be cast.
        """
        values = self.assorted()
        if self.bits or str(self).removeprefix("torch.") != "int64":
            return self.width, values
        result = Elements(result_dtype)
        with np.errstate(all="ignore"):
            return result.width, values[result.rounded(values) == values]

    def _is_coded(self, array: Any) -> bool:
        return NUMPY.coded_bits(array) == self.bits


def _read_dtype(dtype: Any) -> Any:
    if isinstance(dtype, str) and dtype.startswith("torch."):
        torch = require("torch", "torch", f"dtype={dtype!r}")
        dtype = getattr(torch, dtype.removeprefix("torch."), dtype)
    if library_of_dtype(dtype) is not NUMPY:
        return dtype
    try:
        return np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise IndexAlgError(f"dtype= is no dtype of numpy or torch: {quoted(dtype)}") from None


def as_numpy(result: Any) -> Any:
    """What a caller's function returned. numpy lacks torch's narrow floats, so they are widened."""
    array = as_array(result)
    return library_of(array).values(array)


def position_digits(count: int, width: int) -> Iterator[Any]:
    """The digits of `width` bits of 0 to `count - 1`, the lowest first, each as one array."""
    radix = min(1 << width, max(count, 1))
    values = np.arange(radix, dtype=np.min_scalar_type(radix - 1))
    for shift in range(0, max((count - 1).bit_length(), 1), width):
        cycle = np.repeat(values[: ((count - 1) >> shift) + 1], 1 << shift)
        yield np.tile(cycle, -(-count // len(cycle)))[:count] if count else values[:0]


def complements(count: int, width: int) -> Iterator[Any]:
    """`position_digits` with every bit flipped.

    With both, each bit of an element is 0 and 1 in turn, and no `|` or `&` of two elements passes
    for one of them.
    """
    greatest = (1 << width) - 1
    for digits in position_digits(count, width):
        yield digits.astype(np.min_scalar_type(greatest)) ^ greatest


def dealt(values: Any, count: int, most: int) -> Any:
    """Random rows of `count` values. Together they hold them all, if `most` rows are enough."""
    rng, rows = np.random.default_rng(0), min(-(-len(values) // count), most)
    picks = rng.integers(len(values), size=rows * count, dtype=np.uint16)
    picks[: len(values)] = rng.permutation(len(values))[: len(picks)]
    return values[picks].reshape(rows, count)


def from_words(words: Any, bits: int) -> Any:
    """The elements in the stream of bits along the last axis, as many as it has room for."""
    stream = np.ascontiguousarray(words, words.dtype.newbyteorder("<")).view(np.uint8)
    count = 8 * stream.shape[-1] // bits
    elements = np.empty((*stream.shape[:-1], count), np.uint8)
    span, group = math.lcm(bits, 8) // 8, math.lcm(bits, 8) // bits  # bytes, and elements in them
    for k in range(group):
        (byte, shift), length = divmod(k * bits, 8), len(range(k, count, group))
        value = stream[..., byte::span][..., :length] >> shift
        if shift + bits > 8:
            value |= stream[..., byte + 1 :: span][..., :length] << 8 - shift
        elements[..., k::group] = value & (1 << bits) - 1
    return elements


def to_words(elements: Any, bits: int, word: str) -> Any:
    """The inverse of `from_words`, with zeros up to a whole word."""
    dtype = np.dtype(word)
    stream = np.unpackbits(elements.astype(np.uint8)[..., None], -1, bits, "little")
    stream = stream.reshape(*elements.shape[:-1], elements.shape[-1] * bits)
    spare = [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % (8 * dtype.itemsize))]
    packed = np.ascontiguousarray(np.packbits(np.pad(stream, spare), -1, "little"))
    return packed.view(dtype.newbyteorder("<")).astype(dtype)


def differs(actual: Any, expected: Any) -> Any:
    """As `!=`, except that a NaN equals a NaN."""
    if actual.dtype.kind in "iub":
        return actual != expected
    return (actual != expected) & ((actual == actual) | (expected == expected))


def first_true(flags: Any) -> int | None:
    """The position of the first true flag, if there is one."""
    return int(flags.argmax()) if flags.any() else None


def point_at(number: int, shape: Point) -> Point:
    return tuple([int(each) for each in np.unravel_index(number, shape)])


class Probed(NamedTuple):
    offsets: Any  # of the logical shape: the row-major number of each element's cell
    cells: Point  # the transformed shape
    word: str = "uint8"
    kept: Any = None  # values other than 0 that the packer should move unchanged
    pads_with_zeros: bool = True


class _Packer:
    """A caller's function, from flat values to flat cells."""

    def __init__(self, function: ArrayFunction, shape: Point, elements: Elements) -> None:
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
    function: ArrayFunction, shape: Point, elements: Elements, is_thorough: bool = True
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


def packs_as(function: ArrayFunction, expected: Probed, elements: Elements) -> bool:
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
