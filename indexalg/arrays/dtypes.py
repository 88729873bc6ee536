"""Element types by name, whether or not a library that defines them is loaded."""

from __future__ import annotations

import ast
import re
import sys
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.views import dtype_name
from indexalg.errors import IndexAlgError, quoted

# The floats that numpy lacks, each with its largest finite value.
_FLOAT8 = {
    "float8_e3m4": 15.5,
    "float8_e4m3": 240.0,
    "float8_e4m3b11fnuz": 30.0,
    "float8_e4m3fn": 448.0,
    "float8_e4m3fnuz": 240.0,
    "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
    "float8_e8m0fnu": 2.0**127,
}
EXTRA_FLOATS = {"bfloat16": 255 * 2.0**120, **_FLOAT8}

# The types that numpy lacks, each with its bytes and its alignment.
_EXTRA_TYPES = {
    **dict.fromkeys(_FLOAT8, (1, 1)),
    **dict.fromkeys(["float4_e2m1fn_x2", "bits1x8", "bits2x4", "bits4x2", "bits8"], (1, 1)),
    "bfloat16": (2, 2),
    "bits16": (2, 2),
    "complex32": (4, 2),
}

# ml_dtypes and torch give each such value a byte, where TVM and DLPack pack several into one.
_NARROW = re.compile(r"u?int[1-7]|float4_e2m1fn|float6_e2m3fn|float6_e3m2fn")
_WITH_LANES = re.compile(r"(.*(?:[\d\]}]|bool|fnu?z?))x(\d{1,9})")


class ElementType(NamedTuple):
    """`lanes` items of the type `item`, side by side."""

    item: str  # as `dtype_name` gives it for an array
    item_bytes: int
    alignment: int  # of an item, in bytes
    numpy: np.dtype[Any] | None  # `None` for a type that numpy lacks
    lanes: int = 1
    prefix: str = ""  # "ml_dtypes." or "torch." on a narrow type, whose bare name is ambiguous

    @property
    def name(self) -> str:
        lanes = "" if self.lanes == 1 else f"x{self.lanes}"
        return f"{self.prefix}{self.item}{lanes}"

    @property
    def nbytes(self) -> int:
        return self.item_bytes * self.lanes

    @property
    def lane_axis(self) -> tuple[int, ...]:
        """What the lanes add to the shape of an array."""
        return () if self.lanes == 1 else (self.lanes,)

    def is_dtype_of(self, array: Any) -> bool:
        """Whether a numpy array or a tensor holds such items, in the same byte order."""
        if not isinstance(array, np.ndarray):
            return dtype_name(array) == self.item
        if self.numpy is None:
            return dtype_name(array) == self.item and bool(array.dtype.isnative)
        return bool(array.dtype == self.numpy)

    def stored(self) -> ElementType:
        """The type that a kernel addresses: a `bool` is an `int8`."""
        return element_type("int8")._replace(lanes=self.lanes) if self.item == "bool" else self


def element_type(dtype: Any) -> ElementType:
    """Read a name, or a dtype of numpy, ml_dtypes or torch.

    >>> element_type("f4x4").name, element_type("bfloat16").nbytes
    ('float32x4', 2)
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        dtype = str(dtype)
    if not isinstance(dtype, str):
        return _from_numpy(dtype)
    written = dtype.strip()
    name = re.sub(r"^(torch|numpy|np|ml_dtypes)\.", "", written)
    match = None if name in _EXTRA_TYPES else _WITH_LANES.fullmatch(name)
    item, lanes = (match[1], int(match[2])) if match else (name, 1)
    if not lanes:
        raise IndexAlgError(f"the dtype {name} has no lanes")
    made = _extra_type(item, written.removesuffix(name)) or _from_numpy(item)
    return made._replace(lanes=made.lanes * lanes)


def _extra_type(name: str, prefix: str) -> ElementType | None:
    if name in _EXTRA_TYPES:
        return ElementType(name, *_EXTRA_TYPES[name], None)
    if not _NARROW.fullmatch(name):
        return None
    if prefix not in ("ml_dtypes.", "torch."):
        raise IndexAlgError(
            f"the dtype {name} is narrower than a byte, so packed elements have no address; "
            f"describe the bytes that hold them as uint8, or write ml_dtypes.{name} or "
            f"torch.{name} for one element in each byte"
        )
    return ElementType(name, 1, 1, None, prefix=prefix)


def _from_numpy(given: Any) -> ElementType:
    is_record = isinstance(given, str) and given.startswith(("[", "{"))
    try:
        if given is None:  # numpy would read it as float64
            raise TypeError
        dtype = np.dtype(ast.literal_eval(given) if is_record else given)
    except (MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError):
        raise IndexAlgError(
            f"{quoted(given)} is no dtype; give one of numpy's, bfloat16, or a float8 kind such as "
            "float8_e4m3fn, with any lanes written as in float32x4"
        ) from None
    if dtype.hasobject or not dtype.itemsize or dtype.ndim > 1:
        raise IndexAlgError(f"the dtype {dtype} is no plain value of a fixed size")
    item = dtype.base
    if item.type is np.record:  # that of a recarray, which lies in memory as any other
        item = np.dtype((np.void, item))
    made = _extra_type(str(item), "ml_dtypes.")
    if made is None:
        made = ElementType(str(item), item.itemsize, item.alignment, item)
    return made._replace(lanes=dtype.itemsize // item.itemsize)
