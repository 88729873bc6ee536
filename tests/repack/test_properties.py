"""Every engine equals a plain scatter, on generated layouts, views and dtypes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.testing import index_maps, layouts
from tests.repack.truth import ENGINES, assert_same, random_bytes, scattered

pytestmark = pytest.mark.usefixtures("tiny_blocks")

DTYPES = st.sampled_from(["u1", "i2", "f4", ">i4", "f8", "c16", "S3", "i1,f4", ml_dtypes.bfloat16])


def laid_out(data, array):
    """An array equal to `array`, with its axes in any order, reversed or spaced out."""
    order = data.draw(st.permutations(range(array.ndim)), label="order in memory")
    steps = [data.draw(st.sampled_from([1, -1, 2]), label="step") for _ in order]
    roomy = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = roomy.transpose(np.argsort(order))[(..., *[slice(None, None, step) for step in steps])]
    view[...] = array
    return view


@pytest.mark.parametrize("engine", ENGINES)
@given(layout=layouts(), dtype=DTYPES, data=st.data())
def test_pack_and_unpack(engine, layout, dtype, data):
    x, pad = random_bytes(layout.shape, dtype), np.ones((), dtype)
    expected = scattered(layout, x, pad)
    out = laid_out(data, np.zeros_like(expected)) if data.draw(st.booleans(), label="out") else None
    packed = layout.pack(laid_out(data, x), pad, out=out, engine=engine)
    assert_same(packed, expected)
    assert_same(layout.unpack(packed, engine=engine), x)


@pytest.mark.parametrize("engine", ENGINES)
@given(first=layouts(), data=st.data())
def test_convert(engine, first, data):
    second = ia.Layout(data.draw(index_maps(first.shape), label="to"), first.shape)
    x = random_bytes(first.shape, "i2")
    converted = first.convert(scattered(first, x, -1), second, 3, engine=engine)
    assert_same(converted, scattered(second, x, 3))


@given(layout=layouts())
def test_torchs_own_operations(layout):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).random(layout.shape)
    packed = layout.pack(torch.from_numpy(x).requires_grad_(), lambda *indices: sum(indices))
    expected = scattered(layout, x, np.indices(layout.transformed_shape).sum(0))
    assert_same(packed.detach().numpy(), expected)
    assert_same(layout.unpack(packed).detach().numpy(), x)
