"""`infer` on functions: their dtypes, their words, and what it refuses."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch

import indexalg as ia
from tests.inference import by_hand

SHAPE = (9, 40)


def blocked(x):
    return x.reshape(9, 5, 8).swapaxes(0, 1)


@pytest.mark.parametrize(
    "dtype",
    [
        *("int64", "uint8", "int8", "bool", "float16", "float32", "complex64", ">i2"),
        *(ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e5m2),
        *(torch.int8, torch.bool, torch.bfloat16, torch.float8_e4m3fn, torch.uint16),
    ],
    ids=str,
)
def test_a_packer_gets_only_its_dtype(dtype):
    def packer(x):
        assert x.dtype == dtype
        return blocked(x)

    assert ia.infer(packer, SHAPE, dtype=dtype) == ia.Layout("i, j -> j // 8, i, j % 8", SHAPE)


@pytest.mark.parametrize("pad_value", [0, 1, -1, 300, np.nan, [(3, 4)]])
def test_padding_may_hold_any_constants(pad_value):
    layout = ia.infer(lambda x: np.pad(x, 2, constant_values=pad_value), [400], dtype="float32")
    assert layout == ia.Layout("i -> i + 2", [400], transformed_shape=[404])


def test_a_packer_may_spoil_its_argument_and_reuse_its_result():
    kept = np.zeros((5, 9, 8), np.uint8)

    def packer(x):
        kept[:], x[:] = blocked(x), 0
        return kept

    assert ia.infer(packer, SHAPE, dtype="uint8") == ia.infer(blocked, SHAPE)


@pytest.mark.parametrize("word", ["uint8", "int16", "int32", "uint64"])
@pytest.mark.parametrize("bits", range(1, 8))
def test_words(bits, word):
    def packer(q):
        assert 0 <= q.min() <= q.max() < 1 << bits
        return by_hand.in_words(q.T, bits, word)

    layout = ia.infer(packer, (13, 6), bits=bits)
    q = np.random.default_rng(0).integers(0, 1 << bits, (13, 6))
    assert str(layout.index_map) == "lambda i, j: [j, i]"
    assert layout.pack(q).dtype == word
    assert np.array_equal(layout.pack(q), packer(q))


@pytest.mark.parametrize(
    ("packer", "text", "word"),
    [
        (by_hand.gptq, "k, n -> k // 8, 8*n + k % 8", "int32"),
        (by_hand.awq, "k, n -> k, n // 8 * 8 + n % 2 * 4 + n // 2 % 4", "int32"),
        (
            by_hand.marlin,
            "k, n -> k // 16, n // 64 * 1024 + n % 8 * 128 + k // 2 % 4 * 32 + n // 16 % 4 * 8"
            " + k % 2 * 4 + n // 8 % 2 * 2 + k // 8 % 2",
            "int32",
        ),
        (by_hand.q4_0, "n, k -> n, k // 32 * 36 + 4 + k % 16 * 2 + k // 16 % 2", "uint8"),
    ],
    ids=["gptq", "awq", "marlin", "q4_0"],
)
def test_formats_of_quantised_weights(packer, text, word):
    assert ia.infer(packer, (32, 128), bits=4) == ia.Layout(text, (32, 128), bits=4, word=word)


@pytest.mark.parametrize("bits", [3, 4])
def test_pack_to_int32_of_compressed_tensors(bits):
    from compressed_tensors.compressors import pack_to_int32

    half, options = 1 << bits - 1, {"shape": (5, 64), "dtype": torch.int8, "bits": bits}
    layout = ia.infer(lambda q: pack_to_int32(q - half, bits), **options)
    assert layout == ia.Layout("i, j -> i, j", (5, 64), bits=bits, word="int32")
    with pytest.raises(ia.IndexAlgError, match="changes the element"):
        ia.infer(lambda q: pack_to_int32(q, bits), **options)  # it adds an offset
    layout = ia.infer(lambda q: pack_to_int32(q, bits), **options, codes="offset")
    q = torch.arange(320).reshape(5, 64).remainder(2 * half).sub(half).to(torch.int8)
    assert torch.equal(layout.pack(q), pack_to_int32(q, bits))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_packer_is_held_to_its_codes(dtype):
    packers = {"signed": lambda q: by_hand.gptq(q & 15), "offset": lambda q: by_hand.gptq(q + 8)}
    q = np.random.default_rng(0).integers(-8, 8, (16, 5)).astype(dtype)
    for codes, other in (("signed", "offset"), ("offset", "signed")):
        layout = ia.infer(packers[codes], q.shape, dtype=dtype, bits=4, codes=codes)
        assert np.array_equal(layout.unpack(packers[codes](q)), q)
        with pytest.raises(ia.IndexAlgError, match="changes the element"):
            ia.infer(packers[other], q.shape, dtype=dtype, bits=4, codes=codes)


def test_to_blocked_of_torchao():
    from torchao.prototype.mx_formats.utils import to_blocked

    layout = ia.infer(to_blocked, (200, 10), dtype="torch.float8_e4m3fn")
    text = "i, j -> i // 128 * 1536 + j // 4 * 512 + i % 32 * 16 + i // 32 % 4 * 4 + j % 4"
    assert layout == ia.Layout(text, (200, 10))


@pytest.mark.parametrize("dtype", [ml_dtypes.float4_e2m1fn, ml_dtypes.int4, ml_dtypes.uint4])
def test_a_dtype_of_just_those_bits_is_packed_as_it_is(dtype):
    def packer(q):
        assert q.dtype == dtype
        return by_hand.gptq(q.view(np.uint8))

    layout = ia.infer(packer, (16, 5), dtype=dtype, bits=4)
    assert layout == ia.Layout("k, n -> k // 8, 8*n + k % 8", (16, 5), bits=4, word="int32")


def with_element(x, index, value):
    x[index] = value
    return x


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
@pytest.mark.parametrize(
    ("packer", "message"),
    [
        (lambda x: x[:, :-1], "drops the element (0, 39)"),
        (lambda x: with_element(x, (0, 0), 0), "drops the element (0, 0)"),
        (lambda x: with_element(x, (7, 3), 1), "drops the element (7, 3)"),
        (lambda x: x[[*range(9), 2]], "repeats the element (2, 0), in the cells (2, 0) and (9, 0)"),
        (lambda x: with_element(x, (4, 4), x[0, 1]), "(4, 4), and repeats the element (0, 1)"),
        (lambda x: with_element(x, (5, 6), x[5, 6] ^ 1), "changes the element (5, 6)"),
        (lambda x: x + 1, "changes the element (0, 0)"),
        (lambda x: x / 2, "changes the element (0, 0)"),
        (lambda x: x % 16, "changes the element"),
        (lambda x: np.sort(x), "changes the element"),
        (lambda x: np.append(x, x.sum()), "the cell (360,) holds neither an element nor a const"),
        (lambda x: x[x > 0], "depends on the values"),
        (lambda x: x.reshape(7, -1), "raises ValueError"),
        (lambda x: None, "must return one array, not None"),
        (lambda x: (x, x), "must return one array"),
        (lambda x: x.astype(str), "must return numbers"),
        (lambda x: x[:0], "drops the element (0, 0)"),
    ],
)
def test_a_wrong_packer_is_refused(packer, message, dtype):
    with pytest.raises(ia.IndexAlgError, match=re.escape(message)):
        ia.infer(packer, SHAPE, dtype=dtype)


@pytest.mark.parametrize("shape", [(8, 1), (16, 16)])
@pytest.mark.parametrize(
    "spoiled",
    [
        lambda q: q[5, 0] & 7,
        lambda q: min(q[5, 0], 14),
        lambda q: q[5, 0] | q[0, 0],
        lambda q: q[5, 0] & q[7, 0],
    ],
    ids=["mask", "clip", "or", "and"],
)
def test_one_wrong_bit_of_one_element_is_seen(spoiled, shape):
    with pytest.raises(ia.IndexAlgError, match=re.escape("changes the element (5, 0)")):
        ia.infer(lambda q: by_hand.gptq(with_element(q, (5, 0), spoiled(q))), shape, bits=4)


@pytest.mark.parametrize("shape", [(4, 6), (40, 60)])
@pytest.mark.parametrize(
    ("changed", "dtype"),
    [
        (np.round, "float32"),
        (np.abs, "float16"),
        (np.abs, "int64"),
        (np.nan_to_num, "float32"),
        (np.conj, "complex64"),
        (lambda x: np.clip(x, -127, 127), "int32"),
        (lambda x: np.maximum(x, -127), "int8"),
        (lambda x: x ^ x >> 7, "uint8"),
        (lambda x: x & 0xFFFFFFFF, "uint64"),
        (lambda x: np.where(abs(x) < 1e-6, 0, x), "float32"),
        (lambda x: x.astype("float32"), "float64"),
        (lambda x: x.astype("int16"), "int32"),
        (lambda x: x.astype("float16").astype("float32"), "float32"),
        (lambda x: np.maximum(x, 0).astype("float32"), "int64"),
        (torch.relu, torch.bfloat16),
        (np.floor, ml_dtypes.bfloat16),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_packer_must_keep_every_value_of_its_dtype(changed, dtype, shape):
    with pytest.raises(ia.IndexAlgError, match="changes the element"):
        ia.infer(lambda x: changed(x).T, shape, dtype=dtype)


@pytest.mark.parametrize(
    ("cast", "dtype"),
    [
        *[(lambda x, to=to: x.astype(to), "int64") for to in ("f2", "f4", "f8", "u2", "i2")],
        (lambda x: x.to(torch.float16), torch.int64),
        (lambda x: x.astype("float64"), "float32"),
        (lambda x: x.astype("int32"), "uint8"),
    ],
)
def test_a_packer_may_widen_its_dtype_or_cast_the_default(cast, dtype):
    assert ia.infer(lambda x: blocked(cast(x)), SHAPE, dtype=dtype) == ia.infer(blocked, SHAPE)


def test_a_negation_is_no_flip():
    with pytest.raises(ia.IndexAlgError, match="changes the element"):
        ia.infer(np.logical_not, [8], dtype=bool)


@pytest.mark.parametrize(
    ("packer", "shape", "options", "message"),
    [
        ([[0, 1]], ("n",), {}, "needs a function that it can call at several"),
        (blocked, ("n", 40), {"assume": "m > 1"}, "m, which is no size of the shape (n, 40)"),
        (blocked, ("n", 40), {"assume": ["n > 4", "n < 3"]}, "no sizes meet"),
        (blocked, ("n", 1 << 40), {}, "more elements than the limit"),
        (blocked, (0, 40), {}, "shape of positive extents"),
        (blocked, (1 << 20, 1 << 20), {}, "more elements than the limit"),
        (blocked, [1] * 70, {}, "axes"),
        (blocked, SHAPE, {"dtype": "real"}, "no dtype"),
        (blocked, SHAPE, {"dtype": "torch.real"}, "no dtype"),
        (blocked, SHAPE, {"dtype": "U3"}, "must hold numbers"),
        (blocked, SHAPE, {"codes": "signed"}, "codes= needs bits="),
        (blocked, SHAPE, {"bits": 4, "codes": "signed", "dtype": "uint8"}, "negative values"),
        (blocked, SHAPE, {"bits": 8}, "bits must be an integer from 1 to 7"),
        (blocked, SHAPE, {"bits": 4, "dtype": float}, "integer words"),
        ("i -> i", [3], {}, "a function, or a table"),
        (ia.IndexMap.parse("i -> i"), [3], {}, "already a formula"),
        ([0.0, 1.0], [2], {}, "table of integer positions"),
        ([0, 1, 3], [3], {}, "has 3 in the cell (2,)"),
        ([0, 1, -2], [2], {}, "has -2 in the cell (2,)"),
        ([0, -1, 2], [3], {}, "table drops the element (1,)"),
        ([0, 1, 1], [2], {}, "table repeats the element (1,)"),
    ],
)
def test_bad_arguments_are_refused(packer, shape, options, message):
    with pytest.raises(ia.IndexAlgError, match=re.escape(message)):
        ia.infer(packer, shape, **options)
