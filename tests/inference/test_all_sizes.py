"""A formula in the sizes must pack as the packer does, at sizes that `infer` was never shown."""

import random
import re

import numpy as np
import pytest

import indexalg as ia
from tests.inference import by_hand

NK = ("N", "K")
NIBBLES = {"bits": 4, "dtype": "uint8"}


def padded(x, *tiles):
    return np.pad(x, [(0, -extent % tile) for extent, tile in zip(x.shape, tiles)])


def tiled(x, rows, columns):
    whole = padded(x, rows, columns)
    return whole.reshape(len(whole) // rows, rows, -1, columns).swapaxes(1, 2)


def only_if(condition):
    def transpose(x):
        if not condition(*x.shape):
            raise ValueError("unsupported shape")
        return x.T

    return transpose


def assert_packs_alike(layout, packer, shapes, most=1 << 40):
    for shape in shapes:
        x = np.random.default_rng(0).integers(1, most, shape).astype(np.min_scalar_type(most))
        np.testing.assert_array_equal(layout.pack(x), packer(x), strict=True)


def conditions(layout):
    return {text for text in layout.assumptions if not re.fullmatch(r"\w+ >= [01]", text)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packer", "formula"),
    [
        (lambda x: tiled(x, 16, 8), "i//16, j//8, i % 16, j % 8"),
        (lambda x: tiled(x, 256, 128), "i//256, j//128, i % 256, j % 128"),
        (lambda x: tiled(x, 1, 8).swapaxes(0, 1).ravel(), "8*N*(j//8) + 8*i + j % 8"),
        (lambda x: padded(x, 1, 64).ravel(), "64*((K + 63)//64)*i + j"),
        (lambda x: np.pad(x, 2).ravel(), "(K + 4)*i + j + 2*K + 10"),
        (lambda x: padded(x.T.ravel(), 5).reshape(-1, 5), "(N*j + i)//5, (N*j + i) % 5"),
        (lambda x: np.hstack([x[:, ::2], x[:, 1::2]]), "i, ((K + 1)//2)*(j % 2) + j//2"),
        (lambda x: padded(x[:, ::-1], 1, 16)[:, ::-1], "i, j - K + 16*((K + 15)//16)"),
        (np.rot90, "K - 1 - j, i"),
        (np.fft.fftshift, "(i + N//2) % N, (j + K//2) % K"),
    ],
)
def test_a_packer_of_every_shape(packer, formula):
    layout = ia.infer(packer, NK)
    assert str(layout.index_map) == f"lambda i, j: [{formula}]"
    assert not conditions(layout)
    assert_packs_alike(layout, packer, [(1, 1), (3, 77), (301, 43), (531, 389)])


def swizzled_scales(x):
    whole = padded(x, 128, 4)
    return whole.reshape(len(whole) // 128, 4, 32, -1, 4).swapaxes(1, 3).reshape(whole.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    "packer",
    [
        swizzled_scales,
        lambda x: x.reshape(len(x) // 16, 16, x.shape[1] // 16, 16).swapaxes(1, 2).reshape(x.shape),
        lambda x: x.reshape(-1, 8, 8).swapaxes(1, 2).reshape(x.shape),
        lambda x: x.reshape(32, len(x) // 64, 2, -1).swapaxes(1, 2).reshape(x.shape),
    ],
)
def test_a_packer_that_reshapes_its_tiles_back(packer):
    layout = ia.infer(packer, NK)
    assert layout.is_injective
    assert_packs_alike(layout, packer, [(64, 16), (448, 176)])


@pytest.mark.slow
def test_a_packer_that_moves_only_the_start_of_a_row():
    def packer(x):
        return np.hstack([x[:, :32:2], x[:, 1:32:2], x[:, 32:]])

    layout = ia.infer(packer, NK, assume="K >= 32")
    assert_packs_alike(layout, packer, [(1, 32), (3, 1077)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tiles", "order", "rows"),
    [((32, 32), (2, 1, 3, 0), 1), ((2, 4), (3, 1, 0, 2), 1), ((4, 4, 16), (3, 1, 0, 2, 4), 4)],
)
def test_digits_in_any_order_have_an_inverse(tiles, order, rows):
    def packer(x):
        digits = x.reshape(
            len(x) // tiles[0], tiles[0], x.shape[1] // np.prod(tiles[1:]), *tiles[1:]
        )
        return digits.transpose(order).reshape(rows, -1)

    layout = ia.infer(packer, NK)
    assert layout.inverse
    assert_packs_alike(layout, packer, [(32, 64), (160, 192)])


@pytest.mark.slow
def test_a_wide_tile_among_three_axes():
    def packer(x):
        whole = padded(x, 2, 1, 64)
        return (
            whole.reshape(len(whole) // 2, 2, x.shape[1], -1, 64).transpose(3, 1, 4, 2, 0).ravel()
        )

    assert_packs_alike(ia.infer(packer, ("M", "N", "K")), packer, [(1, 1, 1), (5, 3, 333)])


def test_a_size_in_two_extents():
    layout = ia.infer(lambda x: x.reshape(-1, x.shape[1], x.shape[1]).swapaxes(0, 1), ("H*D", "D"))
    assert str(layout.index_map) == "lambda i, j: [i % D, i//D, j]"


def test_extents_may_be_numbers_and_formulas():
    def packer(x):
        return x.reshape(3, len(x[0]), -1, 16).transpose(2, 0, 1, 3)

    layout = ia.infer(packer, (3, "k + 1", "8*m"))
    assert conditions(layout) == {"m % 2 == 0"}
    assert_packs_alike(layout, packer, [(3, 1, 16), (3, 37, 208)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packer", "options", "assumed"),
    [
        (by_hand.gptq, NIBBLES, {"N % 8 == 0"}),
        (by_hand.awq, NIBBLES, {"K % 8 == 0"}),
        (by_hand.q4_0, NIBBLES, {"K % 32 == 0"}),
        (by_hand.marlin, NIBBLES, {"N % 16 == 0", "K % 64 == 0"}),
        (lambda q: q[: len(q) // 2] | q[len(q) // 2 :] << 4, NIBBLES, {"N % 2 == 0"}),
        (lambda q: by_hand.in_words(q, 3), {"bits": 3, "dtype": "uint8"}, set()),
    ],
)
def test_words(packer, options, assumed):
    layout = ia.infer(packer, NK, **options)
    assert conditions(layout) == assumed
    shapes = [(16, 64), (176, 448), *[(5, 43)] * (not assumed)]
    assert_packs_alike(layout, packer, shapes, most=1 << options["bits"])


def test_words_that_leave_bits_over_need_an_axis_of_their_own():
    def tens(q):
        groups = padded(q, 1, 10).reshape(len(q), -1, 10).astype(np.uint32)
        return (groups << np.arange(0, 30, 3, dtype=np.uint32)).sum(-1, dtype=np.uint32)

    with pytest.raises(ia.IndexAlgError, match="last axis of its own"):
        ia.infer(tens, (4, 30), bits=3, dtype="uint8")
    layout = ia.infer(lambda q: tens(q)[..., None], NK, bits=3, dtype="uint8")
    assert_packs_alike(layout, lambda q: tens(q)[..., None], [(5, 43)], most=8)


def test_tensors():
    import torch

    def packer(x):
        return torch.nn.functional.pad(x, (0, -x.shape[1] % 4)).view(len(x), -1, 4).transpose(0, 1)

    x = torch.rand(7, 45).half()
    assert torch.equal(ia.infer(packer, NK, dtype=torch.float16).pack(x), packer(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "assumed"),
    [
        (lambda n, k: k % 24 == 0, {"K % 24 == 0"}),
        (lambda n, k: n % 128 == 0 and k % 256 == 0, {"N % 128 == 0", "K % 256 == 0"}),
        (lambda n, k: n * k % 32 == 0, {"(K*N) % 32 == 0"}),
        (lambda n, k: n * k % 2 == 0, {"(K*N) % 2 == 0"}),
        (lambda n, k: n * k % 3 == 0, {"(K*N) % 3 == 0"}),
        (lambda n, k: n * k % 6 == 0, {"(K*N) % 6 == 0"}),
        (lambda n, k: n * k % 8 == 0, {"(K*N) % 8 == 0"}),
        (lambda n, k: k <= 8 and k % 2 == 0, {"K % 2 == 0", "K < 9"}),
        (lambda n, k: k >= 20, {"K >= 20"}),
        (lambda n, k: k <= 300 and n % 3 == 0, {"N % 3 == 0", "K < 301"}),
    ],
)
def test_the_conditions_under_which_it_runs(condition, assumed):
    assert conditions(ia.infer(only_if(condition), NK)) == assumed


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns"), [(128, 64), (32, 32), (16, 8), (64, 256)])
def test_a_reshape_that_also_runs_at_other_shapes_by_chance(rows, columns):
    def packer(x):
        return x.reshape(len(x) // rows, rows, -1, columns).swapaxes(1, 2)

    layout = ia.infer(packer, NK)
    assert conditions(layout) == {f"N % {rows} == 0", f"K % {columns} == 0"}
    assert_packs_alike(layout, packer, [(rows, columns), (7 * rows, 3 * columns)])


@pytest.mark.slow
@pytest.mark.parametrize(("phases", "vector"), [(4, 1), (8, 1), (32, 1), (8, 8)])
def test_a_swizzle_that_also_runs_on_a_few_short_rows(phases, vector):
    def packer(x):
        i, j = np.indices(x.shape)
        return x[i, j ^ i % phases * vector]

    layout, width = ia.infer(packer, NK), phases * vector
    assert conditions(layout) == {f"K % {width} == 0"}
    assert_packs_alike(layout, packer, [(1, width), (77, 3 * width)])


def test_sizes_at_which_it_drops_elements_are_ruled_out():
    layout = ia.infer(lambda x: x[: len(x) // 8 * 8], ["n"])
    with pytest.raises(ia.IndexAlgError, match="n % 8 == 0"):
        layout.pack(np.arange(12))


@pytest.mark.parametrize(
    ("condition", "assume"), [(lambda n, k: n == k, "N == K"), (lambda n, k: k % 2, "K % 2 == 1")]
)
def test_another_condition_must_be_given(condition, assume):
    with pytest.raises(ia.IndexAlgError, match=r"unsupported shape.*It works at.*assume="):
        ia.infer(only_if(condition), NK)
    assert conditions(ia.infer(only_if(condition), NK, assume=assume)) == {assume}


@pytest.mark.slow
@pytest.mark.parametrize(
    "switches",
    [
        lambda n, k: n > 1000,
        lambda n, k: n % 2 == 1,
        lambda n, k: k % 128 == 0,
        lambda n, k: k % 320 == 0,
        lambda n, k: k == 3 and n >= 16,
        lambda n, k: n == k,
        lambda n, k: n == 3,
        lambda n, k: n * k > 500_000,
        lambda n, k: 4 < n <= 16 and k >= 1024,
        lambda n, k: n >= 2048 and k >= 64,
        lambda n, k: n % 16 == 0 and k % 256 == 0 and n != k,
    ],
)
def test_a_change_of_scheme_is_refused_with_a_size_on_each_side(switches):
    with pytest.raises(ia.UndecidedError) as refusal:
        ia.infer(lambda x: x[::-1] if switches(*x.shape) else x, NK, dtype="uint8")
    shown = re.findall(r"at K = (\d+), N = (\d+)", str(refusal.value))
    assert sorted(switches(int(n), int(k)) for k, n in shown) == [False, True]


@pytest.mark.slow
def test_each_of_four_axes_is_tried_at_a_length_of_thousands():
    with pytest.raises(ia.UndecidedError):
        ia.infer(lambda x: x[::-1] if x.shape[2] > 8000 else x, tuple("NCHW"))


def test_an_extent_of_one_is_tried_where_its_size_is_zero():
    with pytest.raises(ia.UndecidedError, match="at n = 0: the shape"):
        ia.infer(np.squeeze, ["n + 1"])


def test_assume_keeps_to_one_scheme():
    def packer(x):
        return padded(x, 8).reshape(-1, 8) if len(x) > 100 else x

    assert_packs_alike(ia.infer(packer, ["n"], assume="n > 100"), packer, [(101,), (7777,)])
    assert_packs_alike(ia.infer(packer, ["n"], assume="n <= 100"), packer, [(1,), (100,)])


@pytest.mark.parametrize(
    ("packer", "message"),
    [
        (lambda x: x.no_such_method(), "no_such_method.*works at none of"),
        (lambda x: x[1:], "drops the element"),
        (np.abs, "changes the element"),
    ],
)
def test_a_packer_that_works_nowhere(packer, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.infer(packer, ["n"], assume="n < 5000")


def random_step(rng):
    """A function of an array of any rank."""
    place, tile = rng.randrange(12), rng.choice((2, 3, 4, 8, 16))

    def split(x):
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % tile)])
        return x.reshape(*x.shape[:-1], -1, tile)

    def fuse(x):
        return x.reshape(*x.shape[:-2], -1)

    def shift(x):
        return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(tile, 0)])

    step = rng.choice((split, split, fuse, shift, lambda x: x[..., ::-1]))
    return lambda x: step(np.moveaxis(x, place % x.ndim, -1))


@pytest.mark.slow
def test_random_chains_of_steps():
    rng, inferred = random.Random(0), 0
    for _ in range(8):
        steps = [random_step(rng) for _ in range(3)]

        def packer(x, steps=steps):
            return steps[2](steps[1](steps[0](x)))

        try:
            layout = ia.infer(packer, NK)
        except ia.UndecidedError:
            continue
        inferred += 1
        assert_packs_alike(layout, packer, [(1, 2), (5, 131), (203, 39)])
    assert inferred >= 7
