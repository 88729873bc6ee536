"""The elements and the pad value that a packer or an unpacker is given."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, quoted

_FEWEST_VALUES = 15  # that a dtype must hold, where the elements cannot all differ


def _holds_numbers(dtype: Any) -> bool:
    try:
        return bool(np.all(np.ones(1, int).astype(dtype) == 1))
    except (TypeError, ValueError):
        return False


class Filling(NamedTuple):
    dtype: Any
    pad_value: Any  # `None` where the padding may hold anything

    @classmethod
    def of(cls, dtype: Any, pad_value: Any) -> Filling:
        try:
            filling = cls(np.dtype(dtype), pad_value)
        except (TypeError, ValueError, SyntaxError) as error:
            raise IndexAlgError(f"dtype= is no dtype: {error}") from None
        if not _holds_numbers(filling.dtype):
            raise IndexAlgError(f"dtype= must hold numbers, and {filling.dtype} does not")
        with contextlib.suppress(TypeError, ValueError, ArithmeticError):
            if filling.pad.shape == ():
                return filling
        raise IndexAlgError(f"pad_value= is no value of {filling.dtype}: {quoted(pad_value)}")

    @property
    def pad(self) -> Any:
        with np.errstate(invalid="raise"):
            return np.array(0 if self.pad_value is None else self.pad_value).astype(self.dtype)

    def numbered(self, count: int, may_repeat: bool) -> Any:
        """`count` values, none of them 0 or the pad value, which all differ if they can."""
        numbers = np.arange(1, count + 2)
        with np.errstate(over="ignore"):
            values = numbers.astype(self.dtype)
        values = values[(values == numbers) & (values != self.pad)]
        if len(values) < (min(count, _FEWEST_VALUES) if may_repeat else count):
            raise IndexAlgError(f"{self.dtype} cannot tell {count} elements apart")
        return np.resize(values, count)

    def arrays(self, count: int, may_repeat: bool) -> list[Any]:
        """Numbered elements, and then shuffled ones whose last is the pad value.

        The second shows code that looks at the values, such as an unpacker that drops zeros.
        """
        numbered = self.numbered(count, may_repeat)
        shuffled = np.random.default_rng(0).permutation(numbered)
        shuffled[-1:] = self.pad
        return [numbered, shuffled]
