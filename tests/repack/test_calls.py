"""What a call promises besides the right cells: refusals, overlap and memory."""

import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest

import indexalg as ia
from indexalg.repack import engines
from tests.repack.truth import ENGINES, assert_same, peak_bytes, random_bytes, scattered

SPLIT = "i -> i // 4, i % 4"
SIZES = [6, 6002]  # by one lookup table, and by a plan


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (lambda x, out: {"array": x[1:]}, "shape"),
        (lambda x, out: {"array": x[None]}, "shape|rank"),
        (lambda x, out: {"out": out[1:]}, "out has shape"),
        (lambda x, out: {"out": out.view("u1")}, "out has dtype uint8"),
        (lambda x, out: {"out": out.tolist()}, "out: expected"),
        (lambda x, out: {"out": read_only(out[:])}, "read-only"),
        (lambda x, out: {"out": np.ndarray(out.shape, "i1", out, 0, (1, 1))}, "overlap"),
        (lambda x, out: {"pad_value": 0.5}, "cannot hold the value 0.5"),
        (lambda x, out: {"pad_value": 128}, "cannot hold the value 128"),
        (lambda x, out: {"pad_value": [1, 2]}, "one value"),
        (lambda x, out: {"pad_value": lambda a, b: b * 50}, "cannot hold the value 150"),
        (lambda x, out: {"pad_value": lambda a, b: np.zeros(9)}, "gave shape"),
        (lambda x, out: {"pad_value": lambda a: a}, "2 arrays"),
        (lambda x, out: {"engine": "fast"}, "engine must be"),
        (lambda x, out: {"engine": x}, "engine must be"),
    ],
)
def test_a_refusal_comes_before_the_first_write(wrong, cause, size):
    layout = ia.Layout(SPLIT, (size,))
    x, out = np.ones(size, "i1"), np.full(layout.transformed_shape, 9, "i1")
    with pytest.raises(ia.IndexAlgError, match=cause):
        layout.pack(**{"array": x, "out": out, **wrong(x, out)})
    assert (out == 9).all()


def test_convert_needs_one_logical_shape():
    with pytest.raises(ia.IndexAlgError, match="shape"):
        ia.Layout(SPLIT, (6,)).convert(np.zeros((2, 4)), ia.Layout(SPLIT, (7,)))


def test_convert_refuses_the_same_index_names_in_another_order():
    by_n, x = ia.Layout("n, k -> n // 4, k, n % 4", (8, 8)), random_bytes((8, 8), "i4")
    assert_same(by_n.convert(by_n.pack(x), ia.Layout("k, j -> k, j", (8, 8))), x)
    for shape in [(8, 8), ("K", "N")]:
        with pytest.raises(ia.IndexAlgError, match=r"another order, \(n, k\) and \(k, n\)"):
            by_n.convert(by_n.pack(x), ia.Layout("k, n -> k, n", shape))


@pytest.mark.parametrize("dtype", ["i8", "O"])
@pytest.mark.parametrize("size", [8, 6000])
def test_a_halo_in_place_reads_the_input_as_it_was(size, dtype):
    out = np.arange(1, size + 3).astype(dtype)
    x, halo = out[:size], ia.Layout("i -> i + 1", [size], transformed_shape=[size + 2])
    halo.pack(x, lambda cell: x[(cell - 1) % size], out=out)
    assert out.tolist() == [size, *range(1, size + 1), 1]


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 2048], ids=["the same columns", "other columns"])
def test_a_file_is_not_held_whole_to_be_repacked_within_itself(tmp_path, start):
    source = np.memmap(tmp_path / "a", "i4", "w+", shape=(2048, 4096))[:, :2048]
    out = np.memmap(tmp_path / "a", "i4", "r+", shape=(2048, 4096))[:, start : start + 2048]
    x = source[...] = random_bytes(source.shape, "i4")
    layout = ia.Layout("i, j -> j, i", x.shape)
    assert peak_bytes(lambda: layout.pack(source, out=out, engine="numpy")) < x.nbytes / 2
    assert_same(out, x.T)


@pytest.mark.parametrize("size", SIZES)
def test_constant_padding(size):
    layout, x = ia.Layout(SPLIT, (size,)), np.ones(size)
    for pad in (0, 0.0, -0.0, -1, 2.5, np.float32(3), None):
        assert_same(layout.pack(x, pad), scattered(layout, x, 0 if pad is None else pad))
        out = np.full(layout.transformed_shape, 9.0)
        assert layout.pack(x, pad, out=out) is out
        assert_same(out, scattered(layout, x, 9 if pad is None else pad))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("pad", [-1, lambda *indices: -1])
@pytest.mark.parametrize("rows", [5, 501])
def test_out_may_overlap_the_input(rows, pad, engine):
    layout = ia.Layout("i, j -> j, i // 4, i % 4", (rows, 16))
    out = random_bytes(layout.transformed_shape, "i4")
    x = out.reshape(-1)[3 : 3 + rows * 16].reshape(rows, 16)
    expected = scattered(layout, x, -1)
    assert_same(layout.pack(x, pad, out=out, engine=engine), expected)


def test_a_file_may_be_repacked_onto_itself(tmp_path):
    x = random_bytes((1024, 1024), "i4")
    np.save(tmp_path / "x.npy", x)
    source, out = (np.load(tmp_path / "x.npy", mmap_mode=mode) for mode in ("r", "r+"))
    assert_same(ia.Layout("i, j -> j, i", x.shape).pack(source, out=out), x.T)


@pytest.mark.parametrize("side", [300, 700])
def test_a_file_without_a_name_may_be_repacked_onto_itself(side):
    x = random_bytes((side, side), "i4")
    with tempfile.TemporaryFile() as file:
        file.write(x.tobytes())
        source, out = (np.memmap(file, "i4", "r+", shape=x.shape) for _ in range(2))
        assert_same(ia.Layout("i, j -> j, i", x.shape).pack(source, out=out), x.T)


def test_a_file_is_repacked_into_another_without_a_copy(tmp_path):
    layout = ia.Layout("i, j -> j, i", (2048, 2048))
    source, out = (np.memmap(tmp_path / name, "i4", "w+", shape=layout.shape) for name in "ab")
    tracemalloc.start()
    try:
        layout.pack(source, out=out, engine="numpy")
        assert tracemalloc.get_traced_memory()[1] < source.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("pad", [7, None, lambda *indices: 7])
@pytest.mark.parametrize("last", ["f4", "(2,)i2", "O"])
@pytest.mark.parametrize(
    ("text", "size"), [(SPLIT, 6), (SPLIT, 6002), ("i -> i*1237 % 5003", 4900)]
)
def test_out_keeps_the_fields_outside_its_view(text, size, last, pad, engine):
    layout, fields = ia.Layout(text, (size,)), [("x", "i2"), ("id", "i4"), ("y", last), ("z", "u1")]
    source, records = np.zeros(size, fields), np.zeros(layout.transformed_shape, fields)
    source["x"], source["y"] = np.arange(size), 1
    records["id"], records["z"] = 3, 4
    layout.pack(source[["x", "y"]], pad, out=records[["x", "y"]], engine=engine)
    assert (records["id"] == 3).all() and (records["z"] == 4).all()
    assert_same(records["x"], scattered(layout, source["x"], 0 if pad is None else 7))
    assert np.unique(records["y"]).tolist() == ([0, 1] if pad is None else [1, 7])


@pytest.mark.parametrize("size", SIZES)
def test_out_keeps_the_bytes_between_nested_fields(size):
    inner = np.dtype({"names": ["a"], "formats": ["u1"], "offsets": [1], "itemsize": 3})
    dtype = np.dtype([("pair", inner, (2,))])
    source, cells = np.full((size, 6), 1, "u1"), np.full((size + 1, 6), 9, "u1")
    ia.Layout("i -> i + 1", (size,)).pack(source.view(dtype)[:, 0], out=cells.view(dtype)[:, 0])
    assert cells.tolist() == [[9, 0, 9, 9, 0, 9]] + [[9, 1, 9, 9, 1, 9]] * size


@pytest.mark.parametrize("dtype", ["f8", "i4,f4"])
@pytest.mark.parametrize("size", SIZES)
def test_a_pad_value_may_be_a_view_of_out(size, dtype):
    layout = ia.Layout("i -> i + 2", (size,))
    x, out = np.zeros(size, dtype), np.ones(size + 2, dtype)
    assert_same(layout.pack(x, out[-1, ...], out=out), scattered(layout, x, 1))


def test_pad_values_that_compare_equal_do_not_stand_in_for_each_other():
    layout, pads = ia.Layout("i -> i + 1", (1,)), [0, 0.0, -0.0, False, 1, 1.0, True]
    for order in (pads, pads[::-1]):
        held = [layout.pack(np.zeros(1, object), pad)[0] for pad in order]
        assert list(map(repr, held)) == list(map(repr, order))


@pytest.mark.parametrize("engine", ENGINES)
def test_offsets_beyond_32_bits(engine, tmp_path):
    layout = ia.Layout(lambda i, j: [i * 2**30 + (j ^ i)], (5, 8))
    x = random_bytes((5, 8), "u1")
    sparse = np.memmap(tmp_path / "sparse", "u1", "w+", shape=layout.transformed_shape)
    layout.pack(x, None, out=sparse, engine=engine)
    assert sparse[2**32 + (np.arange(8) ^ 4)].tolist() == x[4].tolist()
    assert_same(layout.unpack(sparse, engine=engine), x)


def test_auto_compiles_only_after_enough_bytes(monkeypatch):
    pytest.importorskip("llvmlite")  # without it, auto would quietly stay with numpy
    compiled, real = [], engines.compiled_copy
    monkeypatch.setattr(engines, "compiled_copy", lambda *a: compiled.append(a) or real(*a))
    x = random_bytes((77, 113), "i4")
    monkeypatch.setattr(engines, "BYTES_BEFORE_COMPILING", 3 * x.nbytes)
    layout, counts = ia.Layout("i, j -> j, i", x.shape), []
    for _ in range(4):
        assert_same(layout.pack(x), x.T)
        counts.append(len(compiled))
    assert counts == [0, 0, 1, 1]


def test_without_the_extra_auto_works_and_compiled_says_how_to_install():
    script = """
import sys; sys.modules["llvmlite"] = None
import numpy as np, indexalg as ia, indexalg.repack.engines
indexalg.repack.engines.BYTES_BEFORE_COMPILING = 0
layout, x = ia.Layout("i, j -> j, i", (99, 99)), np.tri(99)
print((layout.pack(x) == x.T).all())
layout.pack(x, engine="compiled")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "True\n"
    assert "needs llvmlite" in run.stderr and "[fast]" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "pad"),
    [
        ("i, j -> j // 16, i, j % 16", -1),
        ("i, j -> i, j ^ i % 8", lambda a, b: a),
        ("i, j -> (i + j) % 3001, j", lambda a, b: b),
    ],
)
def test_memory_with_out_is_bounded(text, pad, monkeypatch):
    monkeypatch.setenv("INDEXALG_NUM_THREADS", "64")
    layout = ia.Layout(text, (3000, 3001))
    x, out = np.ones(layout.shape, "i4"), np.empty(layout.transformed_shape, "i4")
    tracemalloc.start()
    try:
        layout.pack(x, pad, out=out, engine="numpy")
        layout.unpack(out, out=x, engine="numpy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 32e6 < x.nbytes
    assert (x == 1).all()


def test_a_mask_is_refused_at_any_depth():
    class Variable:  # as netCDF has
        def __array__(self, dtype=None, copy=None):
            return row

    row, layout = np.ma.masked_equal([1, 2], 2), ia.Layout("i, j -> j, i", (2, 2))
    for rows in ([row, row], ([1, 2], row), [[1, 2], [3, np.ma.masked]], [Variable(), [1, 2]]):
        for call in (layout.pack, layout.unpack, lambda x: layout.convert(x, layout)):
            with pytest.raises(ia.IndexAlgError, match="would lose its mask"):
                call(rows)
    with pytest.raises(ia.IndexAlgError, match="would lose its mask"):
        ia.Layout("i -> i", ["n"]).pack(Variable())
    assert layout.pack([row.data, (np.int8(3), np.array(4))]).tolist() == [[1, 3], [2, 4]]


def test_a_list_is_not_rounded():
    flip = ia.Layout("i -> 1 - i", [2])
    assert flip.pack([2**60, 0.5]).tolist() == [0.5, 2**60]
    times = [np.datetime64("2000-01-01"), np.datetime64("NaT"), np.datetime64(1, "ns")]
    assert flip.pack(times[::2]).tolist() == np.array(times)[::-2].tolist()
    assert np.isnat(flip.pack(times[1:])[1])
    late = [np.datetime64("3000-01-01"), times[2]]
    rounded = [2**63 + 1, 1], [np.uint64(2**53 + 1), np.int64(1)], [np.array(2**53 + 1), 0.5]
    for values in (*rounded, range(2**63 - 1, 2**63 + 1), late, list(map(np.array, late))):
        with pytest.raises(ia.IndexAlgError, match="round"):
            flip.pack(values)
