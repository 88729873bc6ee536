"""The harness on real packers: narrow dtypes, words, tensors, `forward=` and lists of sizes."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch

import indexalg as ia
from indexalg.testing import assert_round_trip
from tests.inference import by_hand

TURNED = ia.Layout("i, j -> j, i", (35, 40))
GPTQ = ia.Layout("k, n -> k // 8, 8*n + k % 8", (16, 24), bits=4, word="int32")
ROWS = ia.Layout("i, j -> i, j", (4, "n"), bits=3, word="uint16")
SPLIT = ia.Layout("i -> i // 4, i % 4", ["n"])


def fails(message):
    return pytest.raises(AssertionError, match=re.escape(message))


@pytest.mark.parametrize("dtype", ["uint8", "bool", "float16", torch.int8, torch.bfloat16], ids=str)
def test_a_narrow_dtype_tells_all_elements_apart(dtype):
    def turn(x):
        assert x.dtype == dtype
        return x.T

    def wrong_pack(x):
        order = list(range(1400))
        order[3], order[1027] = 1027, 3  # these agree in their ten lowest bits
        return x.reshape(-1)[order].reshape(35, 40).T

    assert_round_trip(TURNED, pack=turn, unpack=turn, dtype=dtype)
    with fails("holds the index (0, 3): it has the element of the index (25, 27)"):
        assert_round_trip(TURNED, pack=wrong_pack, dtype=dtype)
    with fails("unpack= is wrong at the index (0, 3), which is in the cell (3, 0): it has the el"):
        assert_round_trip(TURNED, unpack=lambda y: wrong_pack(y.T).T, dtype=dtype)


@pytest.mark.parametrize(("index", "pad_value"), [(0, 0), (511, 1)])
def test_a_lost_element_is_told_from_the_pad_value(index, pad_value):
    def pack(x):
        x[index] = pad_value
        return x

    with fails(f"the index ({index},): it has the pad value"):
        assert_round_trip(ia.Layout("i -> i", [512]), pack=pack, dtype=bool, pad_value=pad_value)


def unpack_gptq(words):
    return (words[:, None] >> 4 * torch.arange(8)[:, None]).reshape(16, 24) & 15


def test_words():
    assert_round_trip(GPTQ, pack=by_hand.gptq)
    assert_round_trip(GPTQ, unpack=unpack_gptq, dtype=torch.uint8)
    assert_round_trip(GPTQ, unpack=lambda words: (unpack_gptq(words) ^ 8) - 8, dtype=torch.int8)
    assert_round_trip(ROWS, pack=lambda q: by_hand.in_words(q, 3, "uint16"))


@pytest.mark.parametrize(
    ("layout", "own", "message"),
    [
        (
            GPTQ,
            {"pack": lambda q: by_hand.gptq(q[::-1])},
            "it has the element of the index (15, 0)",
        ),
        (GPTQ, {"pack": lambda q: by_hand.gptq(q & 7)}, "which holds the index (1, 0)"),
        (GPTQ, {"pack": lambda q: by_hand.gptq(q).view("u4")}, "words of uint32, not of int32"),
        (GPTQ, {"pack": by_hand.awq}, "gives the shape (16, 3), not (2, 24)"),
        (GPTQ, {"unpack": lambda w: unpack_gptq(w) + 16, "dtype": torch.int8}, "the value 16"),
        (ROWS, {"pack": lambda q: by_hand.in_words(q, 3, "uint16") | 1 << 15}, "are not zeros"),
    ],
)
def test_wrong_words(layout, own, message):
    with fails(message):
        assert_round_trip(layout, **own)


@pytest.mark.parametrize("count", [2, 4, 600])
def test_every_bit_of_every_element_is_tried(count):
    layout = ia.Layout("i -> i", [count], bits=4)
    mask = np.array([7] + [15] * (count - 1))
    with fails("pack= is wrong at the cell (0,)"):
        assert_round_trip(layout, pack=lambda q: layout.pack(q & mask))
    with fails("unpack= is wrong at the index (0,)"):
        assert_round_trip(layout, unpack=lambda words: layout.unpack(words) & mask)


@pytest.mark.parametrize("dtype", [ml_dtypes.float4_e2m1fn, ml_dtypes.int4])
def test_a_dtype_of_just_those_bits(dtype):
    layout = ia.Layout("i -> i + 1", [40], bits=4)

    def pack(q, pad_value, mask=15):
        cells = np.concatenate([np.array([pad_value], dtype), q]).view(np.uint8)
        return by_hand.in_words(cells[None] & mask, 4, "uint8")[0]

    def unpack(words):
        return layout.unpack(words, dtype=dtype)

    assert_round_trip(layout, pack=pack, unpack=unpack, dtype=dtype, pad_value=-1)
    with fails("pack= is wrong"):  # it loses the sign
        assert_round_trip(layout, pack=lambda q: pack(q, 0, mask=7), dtype=dtype)


def test_forward():
    for forward in (lambda i: divmod(i, 4), "i -> i >> 2, i & 3", lambda i, n: [i % n // 4, i % 4]):
        assert_round_trip(SPLIT, forward=forward, sizes={"n": 9})
    with fails("forward= is wrong at the index (8,), which is in the cell (2, 0): it gives (0, 0)"):
        assert_round_trip(SPLIT, forward=lambda i: divmod(i % 8, 4))
    with fails("at the index (0,)"):
        assert_round_trip(SPLIT, forward=lambda i: 1 // i)


def test_a_list_of_sizes():
    seen = []

    def pack(x, n):
        seen.append(n)
        return x[: n // 4 * 4].reshape(-1, 4)

    assert_round_trip(SPLIT, pack=pack, sizes=[{"n": 8}, {"n": 4}])
    assert list(dict.fromkeys(seen)) == [8, 4]
    with fails("at n = 6"):
        assert_round_trip(SPLIT, pack=pack, sizes=[{"n": 8}, {"n": 6}])


@pytest.mark.parametrize("codes", ["unsigned", "signed", "offset"])
@pytest.mark.parametrize("bits", [1, 4])
def test_a_packer_is_held_to_the_codes_of_its_layout(bits, codes):
    def layout(codes):
        return ia.Layout("i, j -> j, i + 1", (3, 4), where="i <= j", bits=bits, codes=codes)

    ours, other = layout(codes), layout("signed" if codes == "offset" else "offset")
    assert_round_trip(ours, pack=lambda x: ours.pack(x), unpack=lambda x: ours.unpack(x))
    with pytest.raises(AssertionError, match="unpack= is wrong"):
        assert_round_trip(ours, unpack=lambda x: other.unpack(x))


@pytest.mark.parametrize("codes", ["signed", "offset"])
def test_the_second_pad_value_fits_one_signed_bit(codes):
    layout, seen = ia.Layout("i -> i + 1", [5], bits=1, codes=codes), set()

    def pack(x, pad_value):
        seen.add(pad_value)
        return layout.pack(x, pad_value)

    assert_round_trip(layout, pack=pack)
    assert seen == {0, -1}
