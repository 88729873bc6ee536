"""Maps and arguments that take the rarer routes through a graph, in torch and in JAX alike."""

import math

import numpy as np
import pytest

import indexalg as ia
from tests.repack.truth import KINDS, assert_same, cells_of, layout_of, scattered

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")


def under_vmap(function):
    return lambda x: torch.func.vmap(function)(torch.tensor(x)[None])[0].numpy()


def under_jit(function):
    return lambda x: np.asarray(jax.jit(function)(x))


in_both = pytest.mark.parametrize("traced", [under_vmap, under_jit])

READS = {
    "a square root": ia.Layout("i, j -> isqrt(1000*i + j)", (900, 1000)),
    "a search": ia.Layout("t -> bisect((0, 3, 4, 9, 12), t)", (15,)),
    "a power of two": ia.Layout("i, j -> (1 << i) + j", (9, 3)),
    "past 64 bits": ia.Layout(f"i, j -> (i * {3**39} + j) % 101", (50, 2)),
    "one cell": ia.Layout(lambda i: [], (3,)),
}


def numbered(shape):
    return np.arange(1, math.prod(shape) + 1, dtype="i4").reshape(shape)


@in_both
@pytest.mark.parametrize("name", READS)
def test_gather(name, traced):
    layout = READS[name]
    cells = numbered(layout.transformed_shape)
    read = tuple(axis.astype(int) for axis in cells_of(layout))
    expected = np.broadcast_to(cells[read], layout.shape)
    assert_same(traced(layout.gather)(cells), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_map(kind):
    layout = layout_of(kind)
    x = numbered(layout.shape)
    assert_same(under_vmap(lambda v: layout.pack(v, -1))(x), scattered(layout, x, -1))


@in_both
def test_a_condition_that_would_overflow(traced):
    layout = ia.Layout("i -> 9 - i", (10,), where=f"i * {3**39} % 7 < 4", transformed_shape=(10,))
    x, is_stored = numbered((10,)), np.array([i * 3**39 % 7 < 4 for i in range(10)])
    assert_same(traced(lambda v: layout.pack(v, -1))(x), np.where(is_stored, x, -1)[::-1])


@in_both
def test_a_logical_array_with_a_condition_is_read(traced):
    layout = ia.Layout("i, j -> i, j", (4, 4), where="j <= i", transformed_shape=(4, 4))
    assert_same(traced(layout.unpack)(numbered((4, 4))), np.tril(numbered((4, 4))))


def test_a_numpy_array_is_written_to_a_tensor_that_a_mode_watches():
    layout, x = layout_of("ragged swizzle"), numbered((100, 53))
    with torch.device("cpu"):
        out = layout.pack(x, -1, out=torch.zeros(layout.transformed_shape, dtype=torch.int32))
    assert_same(out.numpy(), scattered(layout, x, -1))
