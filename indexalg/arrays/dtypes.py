"""Element types by name, whether or not their library is loaded, and the values that they hold."""

from __future__ import annotations

import ast
import datetime
import numbers
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from indexalg.adopting import unmasked
from indexalg.arrays.library import dtype_name
from indexalg.arrays.torch_library import NARROW_INTEGER, as_integers
from indexalg.arrays.views import as_array, library_of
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
    element = _extra_type(item, written.removesuffix(name)) or _from_numpy(item)
    return element._replace(lanes=element.lanes * lanes)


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
    plain = ElementType(str(item), item.itemsize, item.alignment, item)
    element = _extra_type(str(item), "ml_dtypes.") or plain
    return element._replace(lanes=dtype.itemsize // item.itemsize)


_Array = np.ndarray[Any, Any]

_WITHIN_A_SECOND = ("ms", "us", "ns", "ps", "fs", "as")


def in_dtype_of(array: Any, values: Any) -> Any:
    """A copy of `values` on the host, of the library and the dtype of `array`.

    A float may round. Nothing may wrap, overflow, be cut short or lose its fraction. The integer 0
    is the zero of any dtype, such as the empty string.

    >>> in_dtype_of(np.zeros(3, "uint8"), 256)
    Traceback (most recent call last):
    indexalg.errors.IndexAlgError: uint8 cannot hold the value 256
    """
    try:
        with np.errstate(all="ignore"):  # a lossy cast is refused, not warned of
            cast = _cast if isinstance(array.dtype, np.dtype) else _for_torch
            return cast(values, array.dtype)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        shown = error.args[0] if isinstance(error, _LossError) else values
        raise IndexAlgError(f"{dtype_name(array)} cannot hold the value {quoted(shown)}") from None


class _LossError(ValueError):
    """Carries the first value that a cast changed."""


def _cast(values: Any, dtype: np.dtype[Any]) -> _Array:
    if type(values) is int and values == 0:
        return np.zeros((), dtype)
    values = library_of(values).as_python(values)
    if dtype.names:
        return _cast_records(values, dtype)
    if dtype.kind == "O":
        return values.astype(dtype) if isinstance(values, np.ndarray) else _boxed(values)
    is_list = isinstance(values, list | tuple)
    given: _Array = np.asarray(unmasked(values)) if is_list else as_array(values)
    if is_list and dtype.kind in "iuMm" and given.dtype.kind in "fMm":
        given = np.array(values, object)  # numpy's common type for a list may round or wrap
    if given.dtype == dtype:
        return given.copy().view(dtype)  # the caller's array may be a view of `out`
    if dtype.kind in "Mm":
        return _cast_times(given, dtype)
    if dtype.kind in "SUT" or dtype.type is np.void:
        held = np.array(values, dtype)
        whole = np.array(values, dtype.kind)  # with a length that fits
        return _unless_lost(given, held, (held == whole) | (held != held))
    return _cast_numbers(given, lambda array: array.astype(dtype), dtype.kind == "c")


def _cast_times(given: _Array, dtype: np.dtype[Any]) -> _Array:
    """Numpy wraps a time that a unit cannot count, even in a comparison, so cast it back."""
    if given.dtype.kind in "iubf":
        return _cast(given, np.dtype(np.int64)).astype(dtype)
    if given.dtype.kind in "OSUT":
        times = [_cast_times(_as_time(value, dtype), dtype) for value in given.flat]
        return np.array(times, dtype).reshape(given.shape)
    held = given.astype(dtype, casting="same_kind")
    return _unless_lost(given, held, (held.astype(given.dtype) == given) | np.isnat(given))


def _as_time(value: Any, dtype: np.dtype[Any]) -> _Array:
    """One Python value, in a unit of its own that holds it."""
    if isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64):
        return _cast(value, np.dtype(np.int64))
    if isinstance(value, datetime.timedelta):
        for unit, step in (("s", datetime.timedelta(seconds=1)), ("us", value.resolution)):
            if not value % step:
                return np.array(value // step, np.int64).astype(f"m8[{unit}]")
    time = np.array(dtype.type(value))
    if isinstance(value, str | bytes) and not np.isnat(time):
        # Text can wrap as it is read. A date does not when it is read in a coarser unit.
        if dtype.kind == "m":
            return _cast(int(value), np.dtype(np.int64))
        coarse = "M8[s]" if np.datetime_data(time.dtype)[0] in _WITHIN_A_SECOND else "M8[Y]"
        if time.astype(coarse) != np.array(value, coarse):
            raise _LossError(value)
    return time


def _boxed(value: Any) -> _Array:
    box = np.empty((), object)
    box[()] = value
    return box


def _cast_records(values: Any, dtype: np.dtype[Any]) -> _Array:
    """From a record, a tuple with an entry for each field, or one value for all the fields."""
    names = dtype.names or ()
    if given_names := getattr(getattr(values, "dtype", None), "names", None):
        values = tuple([values[name] for name in given_names])
    fields = values if isinstance(values, tuple) else (values,) * len(names)
    held = [_cast(field, dtype[name].base) for name, field in zip(names, fields, strict=True)]
    outer = [part.shape[: max(0, part.ndim - dtype[name].ndim)] for name, part in zip(names, held)]
    records = np.zeros(np.broadcast_shapes(*outer), dtype)
    for name, part in zip(names, held):
        records[name] = part
    return records


def _cast_numbers(given: _Array, cast: Callable[[_Array], _Array], is_complex: bool) -> _Array:
    if given.dtype.kind in "MmSUT" or (given.dtype.kind == "O" and not _all_numbers(given)):
        raise TypeError
    wide = _widest(given)
    held = cast(given if is_complex or given.dtype.kind != "c" else given.real)
    if given.dtype.kind in "iub" and held.dtype.kind in "iub":
        return _unless_lost(given, held, held == given)
    if _widest(cast(np.array(0.5))) != 0.5:  # the dtype holds only integers
        return _unless_lost(given, held, held.astype(object) == given.astype(object))
    back = _widest(held)
    # A float without infinities may saturate: it then takes `inf` to its largest value.
    is_saturated = abs(wide) > abs(_widest(cast(np.array(np.inf))))
    rounded = np.isfinite(wide) & np.isfinite(back) & ~is_saturated
    same = rounded | (back == wide) | (np.isnan(back) & np.isnan(wide))
    return _unless_lost(given, held, same & (is_complex | (wide.imag == 0)))


def _all_numbers(objects: _Array) -> bool:
    return all(isinstance(value, numbers.Number) for value in objects.flat)


def _widest(array: _Array) -> _Array:
    return array if array.dtype.char in "gG" else array.astype(complex)


def _unless_lost(given: _Array, held: _Array, kept: Any) -> _Array:
    if not np.all(kept):
        first = int(np.argmin(kept))
        raise _LossError(given.flat[first] if given.dtype.kind in "Mm" else given.item(first))
    return held


def _for_torch(values: Any, dtype: Any) -> Any:
    torch = sys.modules["torch"]
    if type(values) is int and values == 0:
        return torch.zeros((), dtype=dtype, device="cpu")
    if getattr(values, "dtype", None) is dtype:  # bit for bit: torch cannot read every dtype
        return as_integers(library_of(values).resolved(values)).to("cpu", copy=True).view(dtype)
    values = library_of(values).as_python(values)
    if not (dtype.is_floating_point or dtype.is_complex):
        integers = _cast_integers(values, str(dtype).removeprefix("torch."))
        return torch.from_numpy(integers).view(dtype)
    wide = np.dtype(complex if dtype.is_complex else float)

    def rounded(array: _Array) -> Any:
        exact = torch.from_numpy(array.astype(wide))
        return exact.to(dtype).to(exact.dtype).numpy()

    return torch.from_numpy(_cast_numbers(as_array(values), rounded, dtype.is_complex)).to(dtype)


def _cast_integers(values: Any, name: str) -> _Array:
    narrow = NARROW_INTEGER.fullmatch(name)
    if narrow is None:
        return _cast(values, np.dtype(name))
    kind, count = narrow[1], 2 ** int(narrow[2])
    held, least = _cast(values, np.dtype(f"{kind}8")), 0 if kind == "uint" else -count // 2
    return _unless_lost(held, held, (held >= least) & (held < least + count))
