"""JAX arrays: plain ones, and those under `jit`, `grad` and `vmap`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.testing import index_maps, layouts
from tests.repack.truth import assert_same, random_bytes, scattered

jax = pytest.importorskip("jax")
jnp = jax.numpy

SWIZZLE = ia.Layout("i, j -> i + 1, j ^ i % 4", (5, 6))
COLUMNS = ia.Layout("i, j -> j, i // 2, i % 2", (5, 6))
X = np.arange(1, 31, dtype="f4").reshape(5, 6)
both = pytest.mark.parametrize("layout", [SWIZZLE, COLUMNS], ids=["table", "steps"])


@settings(max_examples=25)
@given(first=layouts(), data=st.data())
def test_generated_layouts_under_jit(first, data):
    second = ia.Layout(data.draw(index_maps(first.shape), label="to"), first.shape)

    def calls(v):
        packed = first.pack(v, -1)
        return packed, first.unpack(packed), first.convert(packed, second, 3)

    x = random_bytes(first.shape, "i4")
    expected = scattered(first, x, -1), x, scattered(second, x, 3)
    for result, wanted in zip(jax.jit(calls)(x), expected):
        assert_same(np.asarray(result), wanted)


@both
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "complex64"])
def test_a_jax_array_gives_a_jax_array(layout, dtype):
    x = jnp.asarray(X % 2, dtype)
    expected = scattered(layout, np.asarray(x), 1)
    assert type(layout.pack(x, 1, engine="numpy")) is np.ndarray
    for engine in ("auto", "native"):
        packed = layout.pack(x, 1, engine=engine)
        assert isinstance(packed, jax.Array)
        assert_same(np.asarray(packed), expected)
    assert_same(layout.pack(x, 1, out=np.zeros_like(expected), engine="native"), expected)


@both
def test_gradients_reach_the_array_and_the_pad_value(layout):
    weights = scattered(layout, X, 2)
    by_x, by_pad = jax.grad(lambda v, pad: (layout.pack(v, pad) * weights).sum(), (0, 1))(X, 0.0)
    assert (by_x.tolist(), by_pad) == (X.tolist(), 2 * layout.padding_count)
    assert jax.grad(lambda pad: layout.pack(jnp.asarray(X), pad).sum())(0.0) == layout.padding_count


@both
@pytest.mark.parametrize(("dtype", "too_large"), [("float16", 1e6), ("int8", 300), ("uint32", -1)])
def test_a_python_number_passed_through_jit_pads(layout, dtype, too_large):
    x, pack = X.astype(dtype), jax.jit(layout.pack)
    assert_same(np.asarray(pack(x, 3)), scattered(layout, x, 3))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="cannot hold"):
        pack(x, too_large).block_until_ready()


@both
def test_vmap_and_a_pad_function(layout):
    packed = jax.vmap(lambda v: layout.pack(v, lambda *at: -at[0]), -1)(np.stack([X, 2 * X], -1))
    pads = -np.indices(layout.transformed_shape)[0]
    assert_same(np.asarray(packed[1]), scattered(layout, 2 * X, pads))


def test_sizes_and_conditions_under_jit():
    lower = ia.Layout("i, j -> i * (i + 1) // 2 + j", ("n", "n"), where="j <= i")
    rows = jax.jit(lower.pack)(X[:3, :3])
    assert rows.tolist() == [1, 7, 8, 13, 14, 15]
    assert jax.jit(lower.bind(n=3).unpack)(rows).tolist() == np.tril(X[:3, :3]).tolist()


def test_an_empty_array_keeps_its_shape():
    assert jax.jit(ia.Layout("i, j -> j, i", (0, 3)).pack)(X[:0, :3]).shape == (3, 0)


def test_the_graph_is_a_pad_a_reshape_and_a_permutation():
    equations = jax.make_jaxpr(COLUMNS.pack)(X).eqns
    assert [each.primitive.name for each in equations] == ["pad", "reshape", "transpose"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: COLUMNS.pack(v.T), "must have"),
        (lambda v: COLUMNS.pack(v.astype("int8"), 300), "cannot hold"),
        (lambda v: COLUMNS.pack(v.astype("int8"), v.max()), "cast it to int8"),
        (lambda v: COLUMNS.pack(X, v.max()), "must be of JAX too"),
        (lambda v: COLUMNS.pack(v, v[0]), "one value"),
        (lambda v: COLUMNS.pack(v, out=np.zeros((6, 3, 2), "f4")), "pass no out"),
        (lambda v: COLUMNS.pack(X, out=jnp.zeros((6, 3, 2))), "out"),
    ],
)
def test_refusals_under_jit(call, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        jax.jit(call)(X)
