"""How narrow elements lie in words, and what their bits mean."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import readable, simplify_one
from indexalg.arrays.dtypes import element_type
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import ceiling_division
from indexalg.expr.form import Expr, Form

_WORDS = [f"{kind}{width}" for kind in ("uint", "int") for width in (8, 16, 32, 64)]
_CODES = "unsigned", "signed", "offset"


class Words(NamedTuple):
    """The last axis is a stream of `bits` for each element, from the lowest bit of a `word` up."""

    bits: int
    word: str
    codes: str | None = None

    def storage_shape(self, shape: Sequence[Expr], sizes: Scope) -> tuple[Expr, ...]:
        return *shape[:-1], *readable([simplify_one(sizes, self.count(shape[-1]))])

    @property
    def is_signed(self) -> bool:
        return self.codes in ("signed", "offset")

    @property
    def item(self) -> str:
        """The dtype of an unpacked element, unless a caller asks for another."""
        return "int8" if self.is_signed else "uint8"

    @property
    def least(self) -> int:
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def flip(self) -> int:
        """The code of a value is `(value - least) ^ flip`."""
        return -self.least if self.codes == "signed" else 0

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
        if isinstance(elements, Form):
            return ceiling_division(elements * words, held)
        return (elements * words + held - 1) // held  # also for a tracer's symbolic size


def read_words(bits: Any, word: Any, codes: Any = None, *, rank: int) -> Words | None:
    """From a caller's arguments, for a map with `rank` outputs."""
    try:
        name = element_type(word).name
    except IndexAlgError:
        name = ""
    if name not in _WORDS:
        raise IndexAlgError(f"word must be an integer dtype such as 'int32', not {quoted(word)}")
    if codes is not None and not (isinstance(codes, str) and codes in _CODES):
        raise IndexAlgError(f"codes must be 'unsigned', 'signed' or 'offset', not {quoted(codes)}")
    if bits is None:
        if name != "uint8" or codes is not None:
            given = "word" if codes is None else "codes"
            raise IndexAlgError(f"{given}= needs bits=, the width of one element")
        return None
    if isinstance(bits, bool) or not isinstance(bits, int | np.integer) or not 1 <= bits <= 7:
        raise IndexAlgError(f"bits must be an integer from 1 to 7, not {quoted(bits)}")
    if not rank:
        raise IndexAlgError("bits= packs the last transformed axis, and this map has no outputs")
    return Words(int(bits), name, codes and str(codes))
