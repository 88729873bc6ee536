"""Narrow elements under a trace or a transform, and in chunks, against `numpy.packbits`."""

import ml_dtypes
import numpy as np
import pytest

import indexalg as ia
from tests.repack.truth import assert_same, by_hand, codes, in_words, scattered

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
da = pytest.importorskip("dask.array")
zarr = pytest.importorskip("zarr")

SHAPE = (11, 6)
NIBBLES = ia.Layout("i, j -> j, i + 1", SHAPE, bits=4, word="int32", codes="signed")
BARE = ia.Layout(NIBBLES.index_map, SHAPE, bits=4, word="int32")
X = codes(SHAPE, 4, "i1")


def in_chunks(x):
    return da.from_array(x, (5, 4)[: x.ndim])


def by_vmap(call, x):
    batch = torch.from_numpy(np.stack([0 * x, x]))
    return torch.func.vmap(lambda v: call(v, "auto"))(batch)[1].numpy()


def by_jit(call, x):
    with jax.enable_x64():
        return np.asarray(jax.jit(lambda v: call(v, "auto"))(x))


def by_dask(call, x):
    lazy = call(in_chunks(x), "native")
    assert isinstance(lazy, da.Array)
    return lazy.compute(scheduler="sync")


def by_compile(call, x):
    torch.compiler.reset()
    whole = torch.compile(lambda v: call(v, "auto"), backend="aot_eager", fullgraph=True)
    return whole(torch.from_numpy(x)).numpy()


each_way = pytest.mark.parametrize("way", [by_vmap, by_jit, by_dask])


@each_way
@pytest.mark.parametrize(
    ("text", "bits", "word", "dtype", "meaning"),
    [
        ("i, j -> i // 8, 8*j + i % 8", 4, "int32", "i1", "signed"),
        ("i, j -> j, i + 2", 5, "int16", "i2", "offset"),
        ("i, j -> j, i ^ j % 4", 3, "uint16", "u4", "unsigned"),
        ("i, j -> 7*i + j + 1", 7, "uint64", "i8", "offset"),
        ("i, j -> j, 10 - i", 1, "uint8", "u1", None),
    ],
)
def test_there_and_back(way, text, bits, word, dtype, meaning):
    layout, x = (
        ia.Layout(text, SHAPE, bits=bits, word=word, codes=meaning),
        codes(SHAPE, bits, dtype),
    )
    words = by_hand(layout, x, bits, word, 1)
    assert_same(way(lambda v, engine: layout.pack(v, 1, engine=engine), x), words)
    assert_same(way(lambda v, engine: layout.unpack(v, engine=engine, dtype=dtype), words), x)


@each_way
def test_only_what_is_moved_must_fit(way):
    lower = ia.Layout("i, j -> 6 * i + j", SHAPE, where="j <= i", bits=2)
    x = np.tril(codes(SHAPE, 2))
    words = by_hand(NIBBLES, x - 4 * np.triu(np.ones(SHAPE, int), 1), 4, "int32", -1)
    two = way(lambda v, engine: NIBBLES.convert(v, lower, engine=engine), words)
    assert_same(two, in_words(x.reshape(-1), 2, "uint8"))
    back = way(lambda v, engine: lower.convert(v, NIBBLES, lambda j, i: -j, engine=engine), two)
    assert_same(back, by_hand(NIBBLES, x, 4, "int32", -np.arange(6)[:, None]))


@each_way
@pytest.mark.parametrize(("first", "second"), [(8, 0), (-9, 0), (-1, 256)])
def test_a_value_that_does_not_fit_is_refused(way, first, second):
    x = np.zeros(SHAPE, "i2")
    x[0, :2] = first, second
    with pytest.raises((ia.IndexAlgError, jax.errors.JaxRuntimeError), match="4 bits hold -8 to 7"):
        way(lambda v, engine: NIBBLES.pack(v, engine=engine), x)


@each_way
def test_convert_between_codes(way):
    lower = ia.Layout("i, j -> 6 * i + j", SHAPE, where="j <= i", bits=4, codes="signed")
    wider = ia.Layout("i, j -> j + 1, i", SHAPE, bits=6, codes="offset")
    words = in_words(np.tril(X).reshape(-1), 4, "uint8")
    converted = way(lambda v, engine: lower.convert(v, wider, -30, engine=engine), words)
    assert_same(converted, by_hand(wider, np.tril(X), 6, pad=-30))
    with pytest.raises((ia.IndexAlgError, jax.errors.JaxRuntimeError), match="codes="):
        way(lambda v, engine: lower.convert(v, BARE, engine=engine), words)


@pytest.mark.parametrize("way", [by_jit, by_dask])
def test_a_narrow_integer(way):
    offset, x = (
        ia.Layout("i, j -> j, i + 1", SHAPE, bits=4, codes="offset"),
        X.astype(ml_dtypes.int4),
    )
    words = by_hand(offset, X, 4, pad=-3)
    assert_same(way(lambda v, engine: offset.pack(v, -3, engine=engine), x), words)
    assert_same(way(lambda v, engine: offset.unpack(v, engine=engine, dtype=x.dtype), words), x)


def test_words_on_another_device():
    x = torch.empty(SHAPE, dtype=torch.int8, device="meta")
    words = NIBBLES.pack(x, None, out=x.new_empty(NIBBLES.storage_shape, dtype=torch.int32))
    back = NIBBLES.unpack(words)
    assert (back.device, back.dtype, back.shape) == (x.device, x.dtype, x.shape)


def test_the_padding_of_a_zarr_out_is_kept():
    out = zarr.full(NIBBLES.storage_shape, -1, chunks=(4, 1), dtype="i4")
    NIBBLES.pack(in_chunks(X), None, out=out)
    assert_same(out[...], by_hand(NIBBLES, X, 4, "int32", -1))


@pytest.mark.parametrize("way", [by_jit, by_dask])
def test_a_narrow_float(way):
    x = codes(SHAPE, 4).view(ml_dtypes.float4_e2m1fn)
    words = by_hand(BARE, x.view("u1"), 4, "int32", 3)
    assert_same(way(lambda v, engine: BARE.pack(v, 1.5, engine=engine), x), words)
    assert_same(way(lambda v, engine: BARE.unpack(v, engine=engine, dtype=x.dtype), words), x)


def test_a_traced_pad_value_is_a_number_and_not_bits():
    x = codes(SHAPE, 4).view(ml_dtypes.float4_e2m1fn)
    three, pack = np.array(3, x.dtype), jax.jit(BARE.pack)
    assert_same(np.asarray(pack(x, three)), by_hand(BARE, x.view("u1"), 4, "int32", 5))
    for array, pad in [(x, 3), (X, three), (X.astype(ml_dtypes.int4), 12)]:
        with pytest.raises(ia.IndexAlgError, match="cast it to"):
            pack(array, pad)


def test_a_constant_under_jit():
    x = jax.numpy.asarray(X)
    words = jax.jit(lambda: NIBBLES.pack(x, engine="native"))()
    assert_same(np.asarray(words), by_hand(NIBBLES, X, 4, "int32"))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_that_would_drop_the_check_is_refused():
    with pytest.raises(ia.IndexAlgError, match=r"torch\.export"):
        torch.jit.trace(lambda v: NIBBLES.pack(v), torch.from_numpy(X))


def test_in_one_graph():
    words = by_hand(NIBBLES, X, 4, "int32")
    assert_same(by_compile(lambda v, _: NIBBLES.pack(v), X), words)
    assert_same(by_compile(lambda v, _: NIBBLES.unpack(v, dtype=torch.int8), words), X)


def test_the_padding_of_a_traced_out_is_kept():
    def call(v, _):
        return NIBBLES.pack(v, None, out=v.new_full(NIBBLES.storage_shape, -1, dtype=torch.int32))

    assert_same(by_vmap(call, X), by_hand(NIBBLES, X, 4, "int32", -1))


def test_jax_at_once_names_the_element():
    x = jax.numpy.asarray(X)
    assert isinstance(NIBBLES.pack(x, engine="native"), jax.Array)
    with pytest.raises(ia.IndexAlgError, match=r"the element \(2, 3\) is 16"):
        NIBBLES.pack(x.at[2, 3].set(16), engine="native")
    for engine in ("auto", "native"):
        with pytest.raises(ia.IndexAlgError, match="jax_enable_x64"):
            ia.Layout("i, j -> j, i", SHAPE, bits=4, word="int64").pack(x & 7, engine=engine)


def test_zarr_as_out_is_not_written_before_a_refusal():
    out = zarr.zeros(NIBBLES.storage_shape, chunks=(4, 1), dtype="i4")
    mixed = np.zeros(SHAPE, "i1")
    mixed[0, 0], mixed[-1, -1] = -1, 8
    with pytest.raises(ia.IndexAlgError, match="holds 8"):
        NIBBLES.pack(in_chunks(mixed), out=out)
    assert not out.nchunks_initialized
    assert_same(NIBBLES.pack(in_chunks(X), 5, out=out)[...], by_hand(NIBBLES, X, 4, "int32", 5))
    plain = ia.Layout("i, j -> i + 1, j", SHAPE)
    cells = NIBBLES.convert(out, plain, 99, out=zarr.zeros((12, 6), chunks=(5, 5), dtype="i2"))
    assert_same(cells[...], scattered(plain, X.astype("i2"), 99))


@pytest.mark.parametrize("rows", [(5, 6), (0, 11, 0)])
def test_zarr_as_out_of_another_rank_than_the_elements(rows):
    lower = ia.Layout("i, j -> 6 * i + j", SHAPE, where="j <= i", bits=4, codes="signed")
    words = in_words(np.tril(X).reshape(-1), 4, "uint8")
    out = zarr.zeros(words.shape, chunks=(16,), dtype="u1")
    assert_same(lower.pack(da.from_array(X, (rows, (2, 0, 4))), out=out)[...], words)
    out = zarr.zeros(NIBBLES.storage_shape, chunks=(4, 1), dtype="i4")
    NIBBLES.pack(da.from_array(X, (rows, (2, 0, 4))), out=out)
    assert_same(out[...], by_hand(NIBBLES, X, 4, "int32"))
