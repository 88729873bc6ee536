"""The arrays that a caller's packer takes and gives: of numpy or torch, narrow, or in words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from indexalg.arrays.views import NUMPY, as_array, library_of, library_of_dtype
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.extras import require

_WIDEST = 62  # bits of a value, so that int64 holds it


class Elements:
    """Values of a caller's `dtype`, of which `bits`, if given, are stored.

    All integers from 0 to `2**width - 1` are among them. For a type of ml_dtypes that has just
    those `bits`, the integers stand for its bit patterns. So they do with the `codes` of a layout.
    """

    def __init__(self, dtype: Any, bits: int | None = None, codes: str | None = None) -> None:
        self._half = self._flip = 0  # a value is its pattern, xor `_flip`, minus `_half`
        self.dtype, self.bits = _read_dtype(dtype), bits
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
        self.width = min(self.width, bits or _WIDEST)
        if bits and codes in ("signed", "offset"):
            self._half = 1 << bits - 1
            self._flip = self._half if codes == "signed" else 0
            if self.rounded(np.array([self._flip]))[0] != self._flip:
                raise IndexAlgError(f"dtype= must hold the negative values of {codes} codes")

    def __str__(self) -> str:
        return str(self.dtype)

    def array(self, values: Any) -> Any:
        """A new array of the caller's kind."""
        if self._half:
            return self.cast((values.astype(np.int64) ^ self._flip) - self._half)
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
        if self._half:  # a value that no pattern stands for is read as -1
            shifted = array.astype(np.int64) + self._half
            return np.where((shifted >= 0) & (shifted < 2 * self._half), shifted ^ self._flip, -1)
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
        return self.bits is not None and NUMPY.coded_bits(array) == self.bits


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
    unequal = actual != expected
    return (
        unequal
        if actual.dtype.kind in "iub"
        else unequal & ((actual == actual) | (expected == expected))
    )


def first_true(flags: Any) -> int | None:
    """The position of the first true flag, if there is one."""
    return int(flags.argmax()) if flags.any() else None


def point_at(number: int, shape: Point) -> Point:
    return tuple([int(each) for each in np.unravel_index(number, shape)])
