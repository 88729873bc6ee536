"""The `Scalar` class: a parameter that is passed by value."""

from __future__ import annotations

import math
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.dtypes import EXTRA_FLOATS, ElementType, element_type
from indexalg.buffers.geometry import Description
from indexalg.errors import ArgumentError, IndexAlgError

_KINDS: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_ACCEPTED: dict[type, tuple[Any, str]] = {
    bool: (bool, "a bool"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a real number"),
    complex: (numbers.Complex, "a number"),
}


class ScalarSpec(NamedTuple):
    dtype: str
    kind: type  # what the kernel gets: `bool`, `int`, `float` or `complex`
    limits: tuple[float, float]  # both included

    def checked(self, name: str, value: Any) -> Any:
        """The argument `name` as a Python number, if it is of this kind and in this range."""
        accepted, wanted = _ACCEPTED[self.kind]
        is_numpy_number = isinstance(value, np.generic) and value.dtype.kind not in "mM"
        number = value.item() if is_numpy_number else value
        is_other = isinstance(number, bool | np.timedelta64) and self.kind is not bool
        if is_other or not isinstance(number, accepted):
            actual = type(value).__name__
            message = f"{name} is of type {actual}, but must be {wanted} ({self.dtype})"
            raise ArgumentError(message, name, "type", self.dtype, actual)
        if not self._holds(number):
            bits = int(value).bit_length() if isinstance(number, numbers.Rational) else 0
            shown = f"a number of {bits} bits" if bits > 256 else number
            least, most = self.limits
            ends = f" ({least} to {most})" if self.kind is int else ""
            message = f"{name} is {shown}, which is out of the range of {self.dtype}{ends}"
            raise ArgumentError(message, name, "value", self.dtype, value)
        return self.kind(number)

    def _holds(self, number: Any) -> bool:
        least, most = self.limits
        if self.kind is int:
            return least <= int(number) <= most
        parts = (number.real, number.imag) if isinstance(number, complex) else (number,)
        return not any(most < abs(part) < math.inf for part in parts)


class Scalar(Description[ScalarSpec]):
    """A number or a bool among a `Signature`'s inputs.

    An integer scalar binds the size of its name.

    Args:
        dtype: A dtype of numpy or torch, or its name.

    Raises:
        IndexAlgError: The dtype is no number or bool, or has lanes.

    >>> Scalar("i4")
    Scalar('int32')
    """

    def __init__(self, dtype: Any = "int64") -> None:
        element = element_type(dtype)
        if element.numpy is None:
            kind: type | None = float if element.item in EXTRA_FLOATS else None
        else:
            kind = _KINDS.get(element.numpy.kind)
        if kind is None or element.lanes > 1:
            raise IndexAlgError(
                f"a Scalar is one number or one bool, not {element.name}; "
                f"use Buffer((), {element.name!r})"
            )
        self.__dict__["_spec"] = ScalarSpec(element.name, kind, _limits(element, kind))

    @property
    def dtype(self) -> str:
        """The name of the type, such as `"int64"`."""
        return self._spec.dtype

    def _key(self) -> tuple[object, ...]:
        return (self.dtype,)

    def __repr__(self) -> str:
        return f"Scalar({self.dtype!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Scalar, (self.dtype,)


def _limits(element: ElementType, kind: type) -> tuple[float, float]:
    if kind is bool:
        return 0, 1
    if element.numpy is None:
        return -EXTRA_FLOATS[element.item], EXTRA_FLOATS[element.item]
    if kind is int:
        return np.iinfo(element.numpy).min, np.iinfo(element.numpy).max
    info = np.finfo(element.numpy)
    # What lies within half a last place of the largest value rounds to it.
    most = min(float(info.max) * (1 + float(info.eps) / 4), sys.float_info.max)
    return -most, most
