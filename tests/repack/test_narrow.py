"""Elements narrower than a byte, against a plain scatter and `numpy.packbits`."""

import itertools
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.repack.engines import compiled_engine, narrow_engines
from indexalg.testing import index_maps, layouts
from tests.repack.truth import (
    ENGINES,
    KINDS,
    assert_same,
    by_hand,
    codes,
    in_words,
    peak_bytes,
    scattered,
)

WORDS = ["uint8", "int32", "uint16", "int64", "int8"]
MEANINGS = ["unsigned", "signed", "offset"]
FORMATS = {
    "rows": "k, n -> k, n",
    "GPTQ": "k, n -> k // 8, 8*n + k % 8",
    "AWQ": "k, n -> k, n // 8 * 8 + (0, 4, 1, 5, 2, 6, 3, 7)[n % 8]",
    "Marlin": "k, n -> k // 16, n // 64 * 1024 + n % 8 * 128 + k % 8 // 2 * 32"
    " + n % 64 // 16 * 8 + k % 2 * 4 + n % 16 // 8 * 2 + k % 16 // 8",
}


def test_the_compiled_engine_has_kernels_for_real_formats(monkeypatch):
    made, real = [], compiled_engine.kernel_source
    monkeypatch.setattr(compiled_engine, "kernel_source", lambda *a: made.append(a) or real(*a))
    awq, marlin = (ia.Layout(FORMATS[name], (32, 192), bits=4) for name in ("AWQ", "Marlin"))
    awq.convert(np.zeros(awq.storage_shape, "u1"), marlin, engine="compiled")
    assert len(made) == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("order", "CF")
def test_convert_needs_little_memory(engine, order):
    rows, gptq = (ia.Layout(FORMATS[name], (4096, 8192), bits=4) for name in ("rows", "GPTQ"))
    words, out = np.full(rows.storage_shape, 0x77, "u1", order), np.zeros(gptq.storage_shape, "u1")
    tracemalloc.start()
    rows.convert(words, gptq, out=out, engine=engine)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20 and (out == 0x77).all()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn])
def test_narrow_dtypes(dtype):
    layout, raw = ia.Layout("i -> i + 1", [16], bits=4), np.arange(16, dtype="u1")
    words = layout.pack(raw.view(dtype), 3)
    assert_same(words, by_hand(layout, raw, 4, pad=np.array(3, dtype).view("u1")))
    assert_same(layout.unpack(words, dtype=dtype), raw.view(dtype))
    with pytest.raises(ia.IndexAlgError, match="a narrow one of that width"):
        ia.Layout("i -> i", [16], bits=5).pack(raw.view(dtype))


@pytest.mark.parametrize("engine", ENGINES)
def test_tensors(engine):
    torch = pytest.importorskip("torch")
    layout = ia.Layout(FORMATS["GPTQ"], (32, 64), bits=4, word=torch.int32, codes="signed")
    x = codes(layout.shape, 4, "i1")
    words = layout.pack(torch.from_numpy(x), engine=engine)
    assert_same(words.numpy(), by_hand(layout, x, 4, "int32"))
    assert_same(layout.unpack(words, dtype=torch.int8, engine=engine).numpy(), x)
    out = torch.zeros(64, 4, dtype=torch.int32).T
    assert layout.pack(x, out=out) is out and torch.equal(out, words)
    compiled = torch.compile(lambda each: layout.unpack(each, dtype="int8") + 0, backend="eager")
    assert_same(compiled(words).numpy(), x)


def test_symbolic_sizes():
    layout = ia.Layout(FORMATS["GPTQ"], ("K", "N"), assume="K % 8 == 0", bits=4, word="int32")
    assert str(layout.storage_shape) == "(K//8, N)"
    x = codes((16, 5), 4)
    words = by_hand(layout.bind(K=16, N=5), x, 4, "int32")
    assert_same(layout.pack(x), words)
    assert_same(layout.unpack(words), x)
    rows = ia.Layout("k, n -> k, n", ("K", "N"), bits=4)
    assert_same(layout.convert(words, rows), in_words(x, 4, "uint8"))
    assert_same(rows.unpack(in_words(x, 4, "uint8"), out=np.zeros_like(x)), x)
    with pytest.raises(ia.IndexAlgError, match="needs a value for N"):
        rows.unpack(in_words(x, 4, "uint8"))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_no_elements(shape):
    layout = ia.Layout("i, j -> i, j", shape, bits=3, word="int32")
    assert layout.unpack(layout.pack(np.zeros(shape, "u1"))).shape == shape


def test_a_layout_keeps_its_words():
    layout = ia.Layout("i -> i // 4, i % 4", ["n"], bits=3, word=np.int16, codes="offset")
    for each in (layout, layout.bind(n=8), layout.then("a, b -> b, a")):
        assert (each.bits, each.word, each.codes) == (3, "int16", "offset")
    plain = ia.Layout("i -> i", [4])
    assert (plain.bits, plain.word, plain.codes) == (None, "uint8", None)
    assert layout != ia.Layout("i -> i // 4, i % 4", ["n"], bits=3, word="int16")
    assert eval(repr(layout), vars(ia)) == pickle.loads(pickle.dumps(layout)) == layout
    assert layout != ia.Layout("i -> i // 4, i % 4", ["n"], bits=3)
    assert layout != ia.Layout("i -> i // 4, i % 4", ["n"])
    assert layout.bind(n=64).storage_shape == (16, 1)
    assert layout.bind(n=64).then("a, b -> b, a").storage_shape == (4, 3)
    assert ia.Layout("i -> 63 - i", [64]).then(layout.bind(n=64)).storage_shape == (16, 1)
    with pytest.raises(ia.IndexAlgError, match="differ in bits"):
        ia.Layout("i -> i", [64], bits=4).then(layout.bind(n=64))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 8}, "from 1 to 7, not 8"),
        ({"bits": True}, "from 1 to 7"),
        ({"bits": 4, "word": "float32"}, "word must be an integer dtype"),
        ({"bits": 4, "word": ">i4"}, "word must be an integer dtype"),
        ({"word": "int32"}, "word= needs bits="),
        ({"codes": "signed"}, "codes= needs bits="),
        ({"bits": 4, "codes": "int4"}, "codes must be 'unsigned'"),
    ],
)
def test_bad_layouts(options, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.Layout("i -> i", [8], **options)


@pytest.mark.parametrize(
    ("x", "pad", "message"),
    [
        (np.array([1, 16, 3], "u1"), 0, r"the element \(1,\) is 16, and 4 bits hold 0 to 15"),
        (np.array([1, 2, -9]), 0, r"the element \(2,\) is -9"),
        (np.array([1, 2, 256]), 0, r"the element \(2,\) is 256"),
        (np.array([2**64 - 1, 0, 0], "u8"), 0, "is 18446744073709551615"),
        (np.array([12, 0, -1], "i1"), 0, r"\(2,\) is -1, .* with codes='signed'"),
        (np.array([1.0, 2, 3]), 0, "need an integer dtype"),
        (np.array([1, 2, 3]), 16, "pad_value is 16, and 4 bits hold"),
        (np.array([1, 2, 3]), lambda i: i - 9, "pad_value is -9, and 4 bits hold"),
    ],
)
def test_a_bad_value_writes_nothing(x, pad, message):
    out = np.full(2, 85, "u1")
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.Layout("i -> i + 1", [3], bits=4).pack(x, pad, out=out)
    assert out.tolist() == [85, 85]


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (np.zeros(2, "u4"), {}, "has dtype uint32, but the words are int32"),
        (np.zeros(16, "i4"), {}, r"has shape \(16,\), but must have \(2,\)"),
        (np.zeros(2, "i4"), {"dtype": "int32"}, "give it codes="),
        (np.zeros(2, "i4"), {"out": np.zeros(16, "i1")}, "give it codes="),
        (np.zeros(2, "i4"), {"dtype": "bool"}, "bool cannot hold every element"),
        (np.zeros(2, "i4"), {"fill_value": -1}, "fill_value: uint8 cannot hold"),
        (np.zeros(2, "i4"), {"dtype": "float32"}, "need an integer dtype"),
        (np.zeros(2, "i4"), {"dtype": "i1", "out": np.zeros(16, "u1")}, "must have int8"),
    ],
)
def test_bad_words(words, options, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.Layout("i -> i", [16], bits=4, word="int32").unpack(words, **options)


def four(meaning=None, bits=4):
    return ia.Layout("i -> i", [4], bits=bits, codes=meaning)


@pytest.mark.parametrize(
    ("meaning", "values", "stored", "dtype"),
    [
        ("unsigned", [15, 8, 0, 7], [0x8F, 0x70], "uint8"),
        ("signed", [-1, -8, 0, 7], [0x8F, 0x70], "int8"),
        ("offset", [-1, -8, 0, 7], [0x07, 0xF8], "int8"),
    ],
)
def test_codes_give_the_values_back(meaning, values, stored, dtype):
    layout = four(meaning)
    words = layout.pack(values)
    assert words.tolist() == stored
    assert_same(layout.unpack(words), np.array(values, dtype))
    assert layout.gather(words, dtype="int8").tolist() == values
    assert layout.unpack(words, out=np.zeros(4, "i4")).tolist() == values


@pytest.mark.parametrize("bits", [1, 3, 4])
@pytest.mark.parametrize("to_bits", [1, 4, 7])
def test_convert_keeps_each_value_or_refuses(bits, to_bits):
    for meanings in itertools.product([None, *MEANINGS], repeat=2):
        first, second = four(meanings[0], bits), four(meanings[1], to_bits)
        for value in {*values_of(first)[:2], 0, values_of(first)[-1]}:
            x, out = np.array([0, 0, value, 0]), np.full(second.storage_shape, 85, "u1")
            words = by_hand(first, x, bits)
            if value in values_of(second):
                assert_same(first.convert(words, second), by_hand(second, x, to_bits))
                continue
            with pytest.raises(ia.IndexAlgError, match=rf"the element \(2,\) is {value},"):
                first.convert(words, second, out=out)
            with pytest.raises(ia.IndexAlgError, match=rf"the element \(2,\) is {value},"):
                second.pack(x, out=out)
            assert (out == 85).all()


def values_of(layout):
    least = -(1 << layout.bits - 1) if layout.codes in ("signed", "offset") else 0
    return range(least, least + (1 << layout.bits))


def test_a_narrow_dtype_goes_by_its_values():
    x = np.array([-1, -8, 0, 7], ml_dtypes.int4)
    assert four("offset").pack(x).tolist() == [0x07, 0xF8]
    assert_same(four("offset").unpack(np.array([0x07, 0xF8], "u1"), dtype=x.dtype), x)
    assert ia.Layout("i -> i + 2", [4], bits=4).pack(x, -2).tolist() == [0xEE, 0x8F, 0x70]
    words = np.zeros(2, "u1")
    for call, message in [
        (lambda: four("unsigned").pack(x), "is -1"),
        (lambda: four("signed").pack(np.array([0, 9, 0, 0], ml_dtypes.uint4)), "is 9"),
        (lambda: four("signed").pack(x.view(ml_dtypes.float4_e2m1fn)), "codes= is for integers"),
        (lambda: four("unsigned").unpack(words, dtype=x.dtype), "cannot hold every element"),
        (lambda: four("signed").unpack(words, dtype="uint8"), "cannot hold every element"),
        (lambda: four("signed", 1).pack(np.ones(4, bool)), "hold -1 to 0"),
    ]:
        with pytest.raises(ia.IndexAlgError, match=message):
            call()


def test_padding_and_blanks_are_values_too():
    lower = ia.Layout("i, j -> 2*i + j", (2, 2), where="j <= i", bits=4, codes="signed")
    whole = ia.Layout("i, j -> 2*i + j + 2", (2, 2), bits=4, codes="offset")
    words = lower.pack([[1, 99], [-2, 3]], -1)
    assert words.tolist() == [0xF1, 0x3E]
    assert lower.unpack(words, fill_value=-99).tolist() == [[1, -99], [-2, 3]]
    assert lower.convert(words, whole).tolist() == [0x88, 0x89, 0xB6]
    assert lower.convert(words, whole, lambda cell: cell - 8).tolist() == [0x10, 0x89, 0xB6]


def test_the_layers_of_a_model_take_turns_without_new_tables(monkeypatch):
    def convert_each():
        for n in range(1, 9):
            awq, gptq = (ia.Layout(FORMATS[name], (8, 8 * n), bits=4) for name in ("AWQ", "GPTQ"))
            awq.convert(np.zeros(awq.storage_shape, "u1"), gptq, engine="numpy")

    convert_each()
    made, real = [], narrow_engines.BlockMove.between
    monkeypatch.setattr(narrow_engines.BlockMove, "between", lambda *a: made.append(a) or real(*a))
    convert_each()
    assert not made


@pytest.mark.slow
@pytest.mark.parametrize("bits", [3, 4])
def test_words_on_disk_in_fortran_order_are_not_held_whole(tmp_path, bits):
    layout = ia.Layout("i, j -> i, j", (4096, 16384), bits=bits, word="uint32")
    source, out = (
        np.memmap(tmp_path / name, "u4", "w+", shape=layout.storage_shape, order="F")
        for name in "ab"
    )
    source[5] = 0x12345678
    assert peak_bytes(lambda: layout.convert(source, layout, out=out)) < source.nbytes
    assert np.array_equal(out, source)


def test_dtype_needs_bits():
    with pytest.raises(ia.IndexAlgError, match="dtype= is for a layout with bits="):
        ia.Layout("i -> i", [2]).unpack([1, 2], dtype="int8")


# Last, since the fixture holds to the end of the module.
@pytest.mark.usefixtures("tiny_blocks")
class TestByPlan:
    @pytest.mark.parametrize(
        ("kind", "bits", "word"),
        [*zip(KINDS, itertools.cycle(range(1, 8)), itertools.cycle(WORDS))],
    )
    def test_each_kind_of_map(self, kind, bits, word):
        layout = ia.Layout(*KINDS[kind], bits=bits, word=word)
        x = codes(layout.shape, bits)
        expected = by_hand(layout, x, bits, word, 1)
        assert expected.shape == layout.storage_shape
        assert_same(layout.pack(x, 1, out=np.full_like(expected, 85)), expected)
        assert_same(layout.unpack(expected), x)

    @pytest.mark.parametrize("engine", ENGINES)
    @given(layout=layouts(), data=st.data())
    def test_generated_layouts(self, engine, layout, data):
        other = data.draw(index_maps(layout.shape))
        if not layout.transformed_shape or not other.final_indices:
            return
        bits, word = data.draw(st.integers(1, 7)), data.draw(st.sampled_from(WORDS))
        dtype = data.draw(st.sampled_from(["u1", "i1", ">i2", "u4", "i8"]))
        meanings = st.sampled_from(["signed", "offset"] if "i" in dtype else ["unsigned", None])
        first = ia.Layout(
            layout.index_map, layout.shape, bits=bits, word=word, codes=data.draw(meanings)
        )
        more = data.draw(st.integers(bits, 7))
        second = ia.Layout(other, layout.shape, bits=more, codes=data.draw(meanings))
        x, pad = codes(layout.shape, bits, dtype), -1 if "i" in dtype else 1
        words = first.pack(x, pad, engine=engine)
        assert_same(words, by_hand(first, x, bits, word, pad))
        assert_same(first.unpack(words, dtype=dtype, engine=engine), x)
        converted = first.convert(words, second, pad, engine=engine)
        assert_same(converted, by_hand(second, x, more, pad=pad))

    @pytest.mark.parametrize("engine", ENGINES)
    @pytest.mark.parametrize("bits", [1, 2, 3, 4])
    @pytest.mark.parametrize("name", FORMATS)
    def test_formats_of_weights(self, name, bits, engine):
        layout = ia.Layout(FORMATS[name], (48, 256), bits=bits, word="int32", codes="signed")
        x = codes(layout.shape, bits, "i1")
        words = by_hand(layout, x, bits, "int32")
        assert_same(layout.pack(x, engine=engine), words)
        assert_same(layout.unpack(words, dtype="int8", engine=engine), x)
        for text, meaning in zip(FORMATS.values(), itertools.cycle(["signed", "offset"])):
            other = ia.Layout(text, x.shape, bits=4, word="int32", codes=meaning)
            expected = by_hand(other, x, 4, "int32")
            assert_same(layout.convert(words, other, engine=engine), expected)

    @pytest.mark.parametrize("engine", ENGINES)
    @pytest.mark.parametrize("offset", [1, 2, 32])
    def test_rows_that_start_within_a_byte(self, offset, engine):
        layout = ia.Layout(f"i, j -> i * (64 + {offset}) + j + {offset}", (64, 64), bits=4)
        x = codes(layout.shape, 4)
        assert_same(layout.pack(x, 9, engine=engine), by_hand(layout, x, 4, pad=9))

    @pytest.mark.parametrize("bits", [3, 4])
    def test_each_kind_of_padding(self, bits):
        layout = ia.Layout("i, j -> j, 2 * i + 1", (61, 33), bits=bits, word="int16")
        x, cells = codes(layout.shape, bits), np.indices(layout.transformed_shape).sum(0) % 8
        expected = by_hand(layout, x, bits, "int16", cells)
        assert_same(layout.pack(x, lambda a, b: (a + b) % 8), expected)
        out = in_words(cells, bits, "int16")
        assert_same(layout.pack(x, None, out=out), expected)

    def test_any_strides_and_overlap(self):
        layout = ia.Layout(FORMATS["GPTQ"], (40, 24), bits=4, word="int32", codes="offset")
        x = codes(layout.shape, 4, "i4")
        words = by_hand(layout, x, 4, "int32")
        for out in (np.zeros_like(words, order="F"), np.zeros_like(words)[::-1]):
            assert layout.pack(np.asfortranarray(x[::-1])[::-1], out=out) is out
            assert_same(out, words)
            assert_same(layout.unpack(out, out=np.zeros_like(x, order="F")), x)
        flipped = ia.Layout(
            "k, n -> 4 - k // 8, 8*n + k % 8", x.shape, bits=4, word="int32", codes="signed"
        )
        assert_same(layout.convert(words, flipped, out=words), by_hand(flipped, x, 4, "int32"))
        window = np.lib.stride_tricks.sliding_window_view(x.ravel()[:63], 24)
        assert_same(layout.pack(window), by_hand(layout, window, 4, "int32"))

    def test_a_condition(self):
        lower = ia.Layout("i, j -> i * (i + 1) // 2 + j", (70, 70), where="j <= i", bits=3)
        x, is_stored = codes((70, 70), 3), np.tri(70, dtype=bool)
        words = lower.pack(np.where(is_stored, x, 200))
        assert_same(words, in_words(x[is_stored], 3, "uint8"))
        assert_same(lower.unpack(words, fill_value=255), np.where(is_stored, x, 255))
        whole = ia.Layout("i, j -> j, i + 1", (70, 70), bits=4)
        assert_same(lower.convert(words, whole, 9), by_hand(whole, np.tril(x), 4, pad=9))

    def test_to_and_from_whole_bytes_and_fewer_bits(self):
        four = ia.Layout("i, j -> j, i + 1", (9, 5), bits=4)
        plain, two = (
            ia.Layout("i, j -> i + 2, j", (9, 5)),
            ia.Layout("i, j -> i, j", (9, 5), bits=2),
        )
        x = codes((9, 5), 2)
        words = four.pack(x, 15)
        assert_same(four.convert(words, plain, 200), scattered(plain, x, 200))
        assert_same(plain.convert(scattered(plain, x, 200), four, 15), words)
        assert_same(four.convert(words, two), in_words(x, 2, "uint8"))
        x[7, 3] = 4
        with pytest.raises(ia.IndexAlgError, match=r"the element \(7, 3\) is 4"):
            four.convert(four.pack(x), two)
