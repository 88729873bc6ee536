"""Bugs that small integers in a fresh array do not show, and that the defaults must find."""

import ctypes
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import indexalg as ia
from indexalg.testing import assert_round_trip

FLAT = ia.Layout("i, j -> 6*i + j", (4, 6))
ROWS = ia.Layout("i, j -> n*i + j", ("m", "n"))


def fails(message):
    return pytest.raises(AssertionError, match=re.escape(message))


def int32(value):
    return ctypes.c_int32(value).value


@pytest.mark.parametrize(
    ("pack", "given"),
    [
        (lambda x: x.ravel("K"), "in column-major order"),
        (lambda x: as_strided(x.copy() if x.flags.fnc else x, [24], [8]), "with a gap"),
    ],
)
def test_a_packer_that_misreads_strides(pack, given):
    assert_round_trip(FLAT, pack=np.ravel)
    with fails(f"given: an array {given}"):
        assert_round_trip(FLAT, pack=pack)


def test_an_unpacker_that_misreads_the_strides_of_words():
    def unpack(words):
        words = as_strided(words, strides=[abs(words.strides[0])])
        return np.stack([words & 15, words >> 4], -1).ravel()

    with fails("given: an array with a negative stride"):
        assert_round_trip(ia.Layout("i -> i", [16], bits=4), unpack=unpack)


def test_tensors_that_are_not_contiguous():
    import torch

    assert_round_trip(FLAT, pack=lambda x: x.view(-1), dtype=torch.int32)  # it refuses them
    with fails("given: an array in column-major order"):
        assert_round_trip(FLAT, pack=lambda x: x.as_strided([24], [1]), dtype=torch.int32)


def test_a_tensor_that_starts_partway_into_its_storage():
    import torch

    with fails("given: an array that starts partway into its memory"):
        options = {"pack": lambda x: x.contiguous().as_strided([24], [1], 0), "dtype": torch.int32}
        assert_round_trip(FLAT, **options)


def test_a_packer_that_takes_any_dense_array_for_row_major():
    def pack(x):
        return x.ravel("C" if x.flags.f_contiguous else "K").reshape(x.shape)

    with fails("given: an array with its second axis innermost"):
        assert_round_trip(ia.Layout("n, c, h, w -> n, c, h, w", (2, 3, 4, 5)), pack=pack)


def test_a_padding_predicate_that_wraps():
    tiles = ia.Layout("i -> i // 4, i % 4", ["n"])
    with fails("padding"):
        assert_round_trip(tiles, padding=lambda a, b, n: (4 * a + b) % 2**32 >= n)


@pytest.mark.parametrize("name", ["pack", "unpack"])
def test_a_function_that_changes_its_input(name):
    def flip_in_place(x):
        x[...] = x[::-1].copy()
        return x.copy()

    with fails(f"{name}= changes the array that it is given"):
        assert_round_trip(ia.Layout("i -> 7 - i", [8]), **{name: flip_in_place})


@pytest.mark.parametrize("name", ["pack", "unpack"])
@pytest.mark.parametrize(
    ("dtype", "spoil"),
    [
        ("float32", np.round),
        ("float32", np.nan_to_num),
        ("float32", lambda x: x.astype("float16")),
        ("int16", lambda x: x.clip(-128, 127)),
        ("int64", np.abs),
    ],
)
def test_a_function_that_changes_some_values(name, dtype, spoil):
    layout = ia.Layout("i, j -> j, i", (3, 5))
    assert_round_trip(layout, **{name: np.transpose}, dtype=dtype)
    with np.errstate(over="ignore"), pytest.raises(AssertionError, match=r"the value \S+, not "):
        assert_round_trip(layout, **{name: lambda x: spoil(x.T)}, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_the_default_dtype_may_be_cast(dtype):
    assert_round_trip(FLAT, pack=lambda x: x.ravel().astype(dtype))


@pytest.mark.parametrize("wrap", [int32, lambda value: value % 2**32])
def test_index_code_that_wraps(wrap):
    for layout in (ROWS, ROWS.bind(m=70_000, n=70_001)):
        assert_round_trip(layout, forward=lambda i, j, n=70_001: [n * i + j])
        with fails("forward= is wrong at the index"):
            assert_round_trip(layout, forward=lambda i, j, n=70_001: [wrap(n * i + j)])
        with fails("inverse= is wrong at the cell"):
            assert_round_trip(layout, inverse=lambda y, n=70_001: divmod(wrap(y), n))
    with fails("padding= is wrong at the cell"):
        tiles = ia.Layout("i -> i // 5, i % 5", ["n"])
        assert_round_trip(tiles, padding=lambda a, b, n: wrap(5 * a + b) >= n)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "forward"),
    [
        (
            ia.Layout("i, j, k -> k, n*i + j", ("m", "n", "p")),
            lambda i, j, k, n: [k, int32(n * i + j)],
        ),
        (ia.Layout("i, j -> s*i + j", (3, 4), assume="s >= 4"), lambda i, j, s: int32(s * i + j)),
        (
            ia.Layout("i, j -> i*(i + 1)//2 + j", ("n", "n"), where="j <= i"),
            lambda i, j: int32(i * (i + 1)) // 2 + j,
        ),
    ],
)
def test_a_wrap_in_one_output_a_pitch_or_a_triangle(layout, forward):
    with fails("forward= is wrong at the index"):
        assert_round_trip(layout, forward=forward)


def test_32_bits_are_enough_for_bounded_sizes():
    def forward(i, j, n):
        return [int32(n * i + j)]

    bounded = ia.Layout(ROWS.index_map, ROWS.shape, assume=["m <= 40000", "n <= 40000"])
    assert_round_trip(bounded, forward=forward)
    assert_round_trip(ROWS, forward=forward, sizes={"m": 30, "n": 20})


def test_code_that_runs_out_of_memory_is_excused_only_at_sizes_that_nobody_asked_for():
    def forward(i, j, n):
        if n > 10_000:
            raise MemoryError
        return [n * i + j]

    assert_round_trip(ROWS, forward=forward)
    with fails("forward= raises MemoryError"):
        assert_round_trip(ROWS, forward=forward, sizes={"m": 70_000, "n": 70_000})
