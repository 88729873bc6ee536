"""How narrow elements lie in words, and how an array holds its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.rewriting import readable, simplify_one
from indexalg.algebra.scope import Scope
from indexalg.arrays.dtypes import element_type
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import ceiling_division
from indexalg.expr.form import Expr

_WORDS = [f"{kind}{width}" for kind in ("uint", "int") for width in (8, 16, 32, 64)]


class Words(NamedTuple):
    """The last axis is a stream of `bits` for each element, from the lowest bit of a `word` up."""

    bits: int
    word: str

    def storage_shape(self, shape: Sequence[Expr], sizes: Scope) -> tuple[Expr, ...]:
        return *shape[:-1], *readable([simplify_one(sizes, self.count(shape[-1]))])

    @property
    def width(self) -> int:
        return 8 * np.dtype(self.word).itemsize

    @property
    def period(self) -> tuple[int, int]:
        """The fewest elements that fill whole words, and the number of those words."""
        common = math.gcd(self.bits, self.width)
        return self.width // common, self.bits // common

    def count(self, elements: Any) -> Any:
        """The words that hold so many elements."""
        held, words = self.period
        return ceiling_division(elements * words, held)


def read_words(bits: Any, word: Any, rank: int) -> Words | None:
    """From a caller's arguments, for a map with `rank` outputs."""
    try:
        name = element_type(word).name
    except IndexAlgError:
        name = ""
    if name not in _WORDS:
        raise IndexAlgError(f"word must be an integer dtype such as 'int32', not {quoted(word)}")
    if bits is None:
        if name != "uint8":
            raise IndexAlgError("word= needs bits=, the width of one element")
        return None
    if isinstance(bits, bool) or not isinstance(bits, int | np.integer) or not 1 <= bits <= 7:
        raise IndexAlgError(f"bits must be an integer from 1 to 7, not {quoted(bits)}")
    if not rank:
        raise IndexAlgError("bits= packs the last transformed axis, and this map has no outputs")
    return Words(int(bits), name)


class Coding(NamedTuple):
    """One side of a copy: bytes of packed elements, or else one `item` for each element."""

    bits: int
    is_packed: bool
    item: np.dtype[Any]

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def sign_bit(self) -> int:
        """The bit that writing extends, or 0."""
        return 1 << self.bits - 1 if self.item.kind == "i" else 0

    @property
    def step(self) -> int:
        """The bits from one element to its neighbour."""
        return self.bits if self.is_packed else 8 * self.item.itemsize
