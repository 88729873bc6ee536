"""Streamed transposes against numpy, wherever the target lies within a cache line."""

import numpy as np
import pytest

import indexalg as ia
from indexalg.repack import engines
from indexalg.repack.engines import compiled_engine

pytest.importorskip("llvmlite")


@pytest.fixture
def streamed(monkeypatch):
    """The streamed copies that are made, once small arrays count as large."""
    made, real = [], compiled_engine.StreamedCopy
    monkeypatch.setattr(compiled_engine, "LEAST_STREAMED_BYTES", 1 << 12)
    monkeypatch.setattr(compiled_engine, "_ROW_BYTES", 128)
    monkeypatch.setattr(compiled_engine, "_LINES_PER_BLOCK", 4)
    monkeypatch.setattr(compiled_engine, "StreamedCopy", lambda *a: made.append(a) or real(*a))
    engines.copying.cache_clear()
    yield made
    engines.copying.cache_clear()


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize("columns", [128, 163])
@pytest.mark.parametrize("flip", [1, -1])
def test_every_alignment_gives_the_transpose_and_spares_the_rest(streamed, dtype, columns, flip):
    x = np.arange(2 * columns * 75).astype(dtype).reshape(2, columns, 75)[:, ::flip]
    layout, shape = ia.Layout("b, i, j -> b, j, i", x.shape), (2, 75, 192)
    nbytes = np.prod(shape) * x.itemsize
    for offset in range(64):
        memory, expected = np.full((2, nbytes + 128), 0xAB, np.uint8)
        start = -memory.ctypes.data % 64 + offset
        out, wanted = (
            each[start : start + nbytes].view(dtype).reshape(shape)[..., :columns]
            for each in (memory, expected)
        )
        wanted[...] = x.transpose(0, 2, 1)
        layout.pack(x, out=out, engine="compiled")
        assert np.array_equal(memory, expected)
    assert len(streamed) == 1


def test_a_large_transpose_on_threads():
    x = np.arange(2050 * 2064, dtype=np.int32).reshape(2064, 2050)
    layout = ia.Layout("i, j -> j, i", x.shape)
    assert np.array_equal(layout.pack(x, engine="compiled"), x.T)
