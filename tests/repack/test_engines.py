"""Every engine equals a plain scatter."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import indexalg as ia
from tests.repack.truth import ENGINES, KINDS, assert_same, layout_of, random_bytes, scattered

pytestmark = pytest.mark.usefixtures("tiny_blocks")

DTYPES = ["?", "u1", "f2", ">i4", "f8", "c16", "S3", "U5", "M8[s]", "i1,f4", "V300"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("kind", "dtype"), [*zip(KINDS, itertools.cycle(["u1", "f4", "i2"]))])
def test_each_kind_of_map(kind, dtype, engine):
    layout = layout_of(kind)
    x = random_bytes(layout.shape, dtype)
    expected = scattered(layout, x, 7)
    packed = layout.pack(x, 7, engine=engine)
    assert packed.flags.c_contiguous
    assert_same(packed, expected)
    assert_same(layout.unpack(expected, engine=engine), x)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_padding(kind):
    layout = layout_of(kind)
    x = random_bytes(layout.shape, "i4")
    mask = scattered(layout, np.zeros(layout.shape, bool), True)
    assert_same(layout.padding_mask(), mask)
    out = np.full(layout.transformed_shape[::-1], 5, "i4").T
    assert_same(layout.pack(x, None, out=out), scattered(layout, x, 5))
    assert_same(layout.pack(x, -1, out=out), scattered(layout, x, -1))

    def of_cell(*indices):
        assert mask[indices].all(), "the function sees only padding"
        return sum(indices)

    assert_same(layout.pack(x, of_cell), scattered(layout, x, np.indices(mask.shape).sum(0)))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("kind", ["turned pixels", "rotation"])
def test_each_dtype_is_moved_bit_for_bit(kind, dtype, engine):
    layout = layout_of(kind)
    x = random_bytes(layout.shape, dtype)
    assert_same(layout.pack(x, engine=engine), scattered(layout, x, np.zeros((), dtype)))


def odd_views(x):
    """Arrays equal to `x` that lie in memory in other ways."""
    yield np.asfortranarray(x)
    yield x[::-1, ::-1].copy()[::-1, ::-1]
    yield np.repeat(x, 3, axis=1)[:, 1::3]
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    yield records["value"]  # unaligned, and strides that are no multiple of the item


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["skew", "ragged swizzle"])
def test_any_strides_on_either_side(kind, engine):
    layout = layout_of(kind)
    x = random_bytes(layout.shape, "f4")
    expected = scattered(layout, x, 2)
    outs = list(odd_views(np.zeros_like(expected)))
    for view, out in zip(odd_views(x), outs[1:] + outs[:1]):
        view.flags.writeable = False
        assert layout.pack(view, 2, out=out, engine=engine) is out
        assert_same(out, expected)
        assert_same(layout.unpack(out, engine=engine), x)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_broadcast_array(axis, engine):
    layout = layout_of("transpose")
    x = np.broadcast_to(random_bytes(layout.shape, "i2").take([0], axis), layout.shape)
    assert_same(layout.pack(x, engine=engine), x.T)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["i4", "O"])
@pytest.mark.parametrize(
    ("index_map", "shape"),
    [
        (lambda: [], ()),
        (lambda: [2], ()),
        (lambda i: [], (1,)),
        (lambda i, j: [j, i // 4, i % 4], (0, 3)),
        (lambda i: [i + 2], (0,)),
        (lambda i: [i, i, 1], (5,)),
    ],
)
def test_rank_0_empty_and_constant_outputs(index_map, shape, dtype, engine):
    layout = ia.Layout(index_map, shape)
    x = np.arange(1, 1 + int(np.prod(shape))).astype(dtype).reshape(shape)
    for pad in (-1, lambda *indices: -1):
        packed = layout.pack(x, pad, engine=engine)
        assert packed.tolist() == scattered(layout, x, -1).tolist()
    unpacked = layout.unpack(packed, engine=engine)
    assert (unpacked.shape, unpacked.dtype, unpacked.tolist()) == (x.shape, x.dtype, x.tolist())


@pytest.mark.parametrize("engine", ENGINES)
def test_a_high_rank(engine):
    shape = (2, 1, 1) * 10
    layout = ia.Layout(ia.IndexMap.from_func(lambda *axes: axes[::-1], len(shape)), shape)
    x = random_bytes(shape, "i2")
    assert_same(layout.pack(x, engine=engine), x.T)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["ragged tiles", "hash"])
def test_objects_keep_their_identity(kind, engine):
    layout = layout_of(kind)
    x = np.frompyfunc(lambda k: [k], 1, 1)(np.arange(np.prod(layout.shape)).reshape(layout.shape))
    packed = layout.pack(x, "pad", engine=engine)
    assert packed.tolist() == scattered(layout, x, "pad").tolist()
    assert all(a is b for a, b in zip(layout.unpack(packed, engine=engine).flat, x.flat))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("i, j -> i // 16, j, i % 16", "i, j -> j // 4, i // 8, i % 8, j % 4"),
        ("i, j -> i // 16, j, i % 16", "i, j -> i // 24, j + 1, i % 24"),
        ("i, j -> i, j ^ i % 8", "i, j -> (i + j) % 100, j"),
    ],
)
def test_convert(first, second, engine):
    first, second = ia.Layout(first, (100, 21)), ia.Layout(second, (100, 21))
    x = random_bytes((100, 21), "i2")
    converted = first.convert(scattered(first, x, -1), second, 3, engine=engine)
    assert_same(converted, scattered(second, x, 3))


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_own_operations(kind):
    """A tensor that needs a gradient takes the path of a tensor on another device."""
    torch = pytest.importorskip("torch")
    layout = layout_of(kind)
    x = np.asfortranarray(np.random.default_rng(0).random(layout.shape))
    weights = np.random.default_rng(1).random(layout.transformed_shape)
    tensor = torch.from_numpy(x).requires_grad_()
    packed = layout.pack(tensor, -1)
    assert_same(packed.detach().numpy(), scattered(layout, x, -1))
    assert_same(layout.unpack(packed).detach().numpy(), x)
    (packed * torch.from_numpy(weights)).sum().backward()
    assert_same(tensor.grad.numpy(), layout.unpack(weights))
