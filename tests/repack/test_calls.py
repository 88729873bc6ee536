"""What a call promises besides the right cells: refusals, overlap, threads, memory and tensors."""

import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import indexalg as ia
from indexalg.repack import program
from indexalg.repack.engines import compiled_engine, threads
from tests.repack.truth import ENGINES, assert_same, layout_of, random_bytes, scattered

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
        (lambda x, out: {"out": torch.empty(out.shape, dtype=torch.int8, device="meta")}, "meta"),
        (lambda x, out: {"pad_value": 0.5}, "cannot hold the value 0.5"),
        (lambda x, out: {"pad_value": 128}, "cannot hold the value 128"),
        (lambda x, out: {"pad_value": [1, 2]}, "one value"),
        (lambda x, out: {"pad_value": lambda a, b: b * 50}, "cannot hold the value 150"),
        (lambda x, out: {"pad_value": lambda a, b: np.zeros(9)}, "gave shape"),
        (lambda x, out: {"pad_value": lambda a: a}, "2 arrays"),
        (lambda x, out: {"engine": "fast"}, "engine must be"),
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


@pytest.mark.parametrize("engine", ENGINES)
def test_offsets_beyond_32_bits(engine, tmp_path):
    layout = ia.Layout(lambda i, j: [i * 2**30 + (j ^ i)], (5, 8))
    x = random_bytes((5, 8), "u1")
    sparse = np.memmap(tmp_path / "sparse", "u1", "w+", shape=layout.transformed_shape)
    layout.pack(x, None, out=sparse, engine=engine)
    assert sparse[2**32 + (np.arange(8) ^ 4)].tolist() == x[4].tolist()
    assert_same(layout.unpack(sparse, engine=engine), x)


@pytest.mark.parametrize("engine", ENGINES)
def test_one_layout_from_many_threads(engine):
    layout, start = ia.Layout("i, j -> j // 8, i, j % 8", (203, 1024)), threading.Barrier(6)

    def pack(seed):
        x = random_bytes(layout.shape, "i4", seed)
        start.wait()
        return x, layout.pack(x, engine=engine)

    with ThreadPoolExecutor(6) as pool:
        for x, packed in list(pool.map(pack, range(6))):
            assert_same(packed, scattered(layout, x, 0))


@pytest.mark.parametrize(("setting", "count"), [("1", 1), ("3", 3)])
def test_the_number_of_threads_can_be_set(setting, count, monkeypatch):
    monkeypatch.setenv("INDEXALG_NUM_THREADS", setting)
    together, shares = threading.Barrier(count, timeout=30), []

    def work(numbers):
        together.wait()
        shares.append(list(numbers))

    threads.share(work, 10, 8 << 20, threads.thread_limit(8 << 20))
    assert len(shares) == count
    assert sorted(number for numbers in shares for number in numbers) == list(range(10))


@pytest.mark.parametrize("setting", ["0", "many"])
def test_a_bad_number_of_threads_is_refused(setting, monkeypatch):
    monkeypatch.setenv("INDEXALG_NUM_THREADS", setting)
    with pytest.raises(ia.IndexAlgError, match="INDEXALG_NUM_THREADS"):
        layout_of("transpose").pack(np.zeros((67, 131)))


def test_auto_compiles_only_after_enough_bytes(monkeypatch):
    compiled, real = [], compiled_engine.CompiledCopy
    monkeypatch.setattr(compiled_engine, "CompiledCopy", lambda *a: compiled.append(a) or real(*a))
    x = random_bytes((77, 113), "i4")
    monkeypatch.setattr(program, "BYTES_BEFORE_COMPILING", 3 * x.nbytes)
    layout, counts = ia.Layout("i, j -> j, i", x.shape), []
    for _ in range(4):
        assert_same(layout.pack(x), x.T)
        counts.append(len(compiled))
    assert counts == [0, 0, 1, 1]


def test_without_the_extra_auto_works_and_compiled_says_how_to_install():
    script = """
import sys; sys.modules["llvmlite"] = None
import numpy as np, indexalg as ia, indexalg.repack.program
indexalg.repack.program.BYTES_BEFORE_COMPILING = 0
layout, x = ia.Layout("i, j -> j, i", (99, 99)), np.tri(99)
print((layout.pack(x) == x.T).all())
layout.pack(x, engine="compiled")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "True\n"
    assert "needs llvmlite" in run.stderr and "[fast]" in run.stderr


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


@pytest.mark.parametrize("pad", [1, lambda a, b, c, d: d % 2])
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.float8_e4m3fn, torch.complex128]
)
def test_a_tensor_gives_a_tensor_of_its_dtype(dtype, pad):
    layout = layout_of("ragged tiles")
    x = np.random.default_rng(0).integers(0, 2, layout.shape[::-1]).T
    packed = layout.pack(torch.from_numpy(x).to(dtype), pad)
    values = pad(*np.indices(packed.shape)) if callable(pad) else pad
    assert packed.dtype == dtype and packed.is_contiguous()
    assert packed.tolist() == scattered(layout, x, values).tolist()


def test_out_may_be_of_the_other_library():
    layout = ia.Layout(SPLIT, (6,))
    tensor, array = torch.zeros(2, 4, dtype=torch.bfloat16), np.zeros((2, 4), ml_dtypes.bfloat16)
    assert layout.pack(np.arange(6).astype(array.dtype), -1, out=tensor) is tensor
    assert layout.pack(torch.arange(6).to(tensor.dtype), -1, out=array) is array
    assert tensor.tolist() == array.tolist() == [[0, 1, 2, 3], [4, 5, -1, -1]]


def test_a_conjugated_view_is_read_by_value():
    packed = ia.Layout("i -> 1 - i", (2,)).pack(torch.tensor([1j, 2j]).conj())
    assert packed.tolist() == [-2j, -1j]


@pytest.mark.parametrize("kind", ["ragged tiles", "ragged swizzle"])
def test_a_tensor_stays_on_its_device(kind):
    layout = layout_of(kind)
    x = torch.empty(layout.shape, dtype=torch.bfloat16, device="meta")
    packed = layout.pack(x, lambda *indices: 1)
    assert (packed.device, packed.dtype) == (x.device, x.dtype)
    assert packed.shape == layout.transformed_shape
    assert layout.unpack(packed, out=x) is x


def test_autograd_sees_a_write_to_out():
    layout, weight = ia.Layout("i -> 1 - i", (2,)), torch.ones(2, requires_grad=True)
    with pytest.raises(ia.IndexAlgError, match="no_grad"):
        layout.pack(torch.ones(2), out=weight)
    out = torch.ones(2)
    loss = (weight * out).sum()
    layout.pack(weight, out=out)
    assert not out.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        assert ia.Layout("i -> 1 - i", (2,)).pack(torch.arange(2)).tolist() == [1, 0]
