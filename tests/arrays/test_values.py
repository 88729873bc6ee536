import math
from datetime import date, datetime, timedelta
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from indexalg.arrays.dtypes import in_dtype_of
from indexalg.errors import IndexAlgError

pytestmark = pytest.mark.filterwarnings("error")

RECORD = np.dtype([("count", "u1"), ("point", "f4", (2,))])


def array_of(dtype):
    if str(dtype).startswith("torch."):
        import torch

        return torch.zeros(1, dtype=getattr(torch, dtype.removeprefix("torch.")))
    return np.zeros(1, dtype)


@pytest.mark.parametrize(
    ("dtype", "value", "held"),
    [
        ("int8", -128, -128),
        ("int8", 3.0, 3),
        ("int8", 3 + 0j, 3),
        (">i4", 258, 258),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int64", 2**63 - 1, 2**63 - 1),
        ("bool", 1, True),
        ("float16", 0.1, 0.0999755859375),
        ("float16", 1e-30, 0.0),
        ("float32", -math.inf, -math.inf),
        ("float32", Fraction(1, 4), 0.25),
        ("float64", 2**70, 2.0**70),
        ("complex64", 1j, 1j),
        ("U3", "abc", "abc"),
        ("U3", 0, ""),
        ("S2", b"a", b"a"),
        ("V2", b"ab", b"ab"),
        ("M8[ns]", -1, -1),
        ("M8[D]", np.datetime64("NaT", "D"), None),
        ("M8[ns]", np.datetime64("1970-01-02"), 86_400 * 10**9),
        ("M8[ns]", "1970-01-01T00:00:00.000000005", 5),
        ("M8[ns]", "NaT", None),
        ("M8[ns]", None, None),
        ("M8[D]", "9999-12-31", date.max),
        ("M8[D]", datetime(2020, 1, 2), date(2020, 1, 2)),
        ("M8[M]", np.datetime64("2020-03-01"), date(2020, 3, 1)),
        ("m8[D]", timedelta(days=999_999_999), timedelta(days=999_999_999)),
        ("m8[ns]", timedelta(microseconds=-3), -3000),
        ("m8[ns]", np.timedelta64(7), 7),
        ("torch.uint64", 2**63 + 1, 2**63 + 1),
        ("O", [1, 2], [1, 2]),
        ("i1,f4", (1, 0.5), (1, 0.5)),
        ("i1,f4", -1, (-1, -1.0)),
        (ml_dtypes.bfloat16, 257, 256.0),
        (ml_dtypes.float8_e4m3fn, -448, -448.0),
        (ml_dtypes.int4, -8, -8),
        ("torch.bfloat16", 257, 256.0),
        ("torch.uint16", 65535, 65535),
        ("torch.bool", True, True),
        ("torch.complex64", 1j, 1j),
    ],
)
def test_a_value_that_fits_is_kept(dtype, value, held):
    array = array_of(dtype)
    result = in_dtype_of(array, value)
    assert (result.dtype, result.ndim, result.item()) == (array.dtype, 0, held)


@pytest.mark.parametrize("dtype", ["f2", "c8", ml_dtypes.bfloat16, "torch.float8_e5m2"])
def test_a_float_holds_nan(dtype):
    held = in_dtype_of(array_of(dtype), math.nan).item()
    assert held != held


def test_a_record_takes_a_record_or_an_entry_for_each_field():
    held = in_dtype_of(array_of(RECORD), (7, [1.5, 2]))
    assert (held["count"], held["point"].tolist()) == (7, [1.5, 2])
    assert in_dtype_of(array_of(RECORD), held[()]) == held


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", 128),
        ("int8", np.int64(128)),
        ("int8", "1"),
        ("uint8", -1),
        ("uint64", -1),
        ("int64", 2**63),
        ("int64", 2.0**63),
        ("int64", 10**400),
        ("int32", 0.5),
        ("int32", math.nan),
        ("int32", math.inf),
        ("bool", 2),
        ("float16", 1e6),
        ("float32", 1e39),
        ("float32", 1 + 1e-9j),
        ("float32", None),
        ("complex64", 1e39j),
        ("U2", "abc"),
        ("M8[D]", "2020-01-01T12"),
        ("M8[ns]", np.datetime64("9999-12-31")),
        ("M8[ns]", "9999-12-31"),
        ("M8[ns]", "2500-01-01T00:00:00.000000001"),
        ("M8[ns]", datetime(1500, 1, 1)),
        ("M8[ns]", date.max),
        ("M8[ns]", [np.datetime64("9999-12-31"), np.datetime64(1, "ns")]),
        ("M8[s]", np.timedelta64(1, "s")),
        ("M8[s]", 2**64),
        ("m8[ns]", np.timedelta64(10**6, "D")),
        ("m8[us]", timedelta(days=999_999_999)),
        ("m8[us]", timedelta.max),
        ("m8[s]", timedelta(microseconds=1)),
        ("m8[s]", np.array(1.5)),
        ("m8[s]", "9" * 30),
        ("m8[D]", np.timedelta64(1, "M")),
        ("i1,M8[ns]", (1, np.datetime64("9999"))),
        ("torch.uint64", -1),
        ("torch.uint64", 2**64),
        ("torch.uint4", 16),
        ("torch.int4", 8),
        ("torch.int4", -9),
        ("torch.bits8", 1),
        ("torch.float4_e2m1fn_x2", 1),
        (RECORD, (256, 0)),
        (RECORD, (1, 2, 3)),
        (ml_dtypes.float8_e4m3fn, math.inf),
        (ml_dtypes.float4_e2m1fn, 100),
        (ml_dtypes.float4_e2m1fn, 8),
        ("torch.float8_e4m3fn", -550),
        (ml_dtypes.float4_e2m1fn, math.nan),
        (ml_dtypes.int4, 8),
        ("torch.int8", 128),
        ("torch.float16", 1e6),
        ("torch.bfloat16", 1j),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_that_would_change_is_refused(dtype, value):
    with pytest.raises(IndexAlgError, match="cannot hold"):
        in_dtype_of(array_of(dtype), value)


def test_the_refusal_of_many_values_names_the_first_bad_one():
    with pytest.raises(IndexAlgError, match=r"int8 cannot hold the value 128$"):
        in_dtype_of(array_of("int8"), np.arange(1000))


@pytest.mark.parametrize("dtype", ["uint64", "torch.uint64"])
def test_a_list_of_wide_integers_is_not_rounded(dtype):
    assert in_dtype_of(array_of(dtype), [2**63 + 1, 1]).tolist() == [2**63 + 1, 1]


def test_a_tensor_is_read_by_value():
    import torch

    assert in_dtype_of(array_of("int8"), torch.tensor(3)) == 3
    assert in_dtype_of(array_of("i1,f4"), (torch.tensor(3), 1)).item() == (3, 1)
    assert in_dtype_of(array_of("torch.complex64"), torch.tensor(1j).conj()) == -1j


def test_a_narrow_integer_of_torch_takes_a_byte():
    import torch

    assert in_dtype_of(array_of("torch.int4"), [-8, 7]).view(torch.int8).tolist() == [-8, 7]
    assert in_dtype_of(array_of("torch.uint4"), 15).view(torch.uint8) == 15


def test_an_integer_too_long_to_print_is_refused():
    with pytest.raises(IndexAlgError, match="too large to print"):
        in_dtype_of(array_of("int8"), 1 << 20_000)
