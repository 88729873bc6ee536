"""The sizes that the harness chooses must expose code that is wrong at only some of them."""

import math

import numpy as np
import pytest

import indexalg as ia
from indexalg.inference.trials import choose_sizes
from indexalg.layout import analysis_of
from indexalg.limits import MAX_CELLS_IN_ALL_TRIALS, MAX_TRIALS
from indexalg.testing import assert_round_trip


def split(tile, extent="n", **options):
    return ia.Layout(f"i -> i // {tile}, i % {tile}", [extent], **options)


def pack(x, tile):
    return np.pad(x, (0, -len(x) % tile)).reshape(-1, tile)


def pack_tiles(x, rows=8, columns=128):
    padded = np.pad(x, [(0, -x.shape[0] % rows), (0, -x.shape[1] % columns)])
    return padded.reshape(-1, rows, padded.shape[1] // columns, columns).swapaxes(1, 2)


def tile_too_many(x, tile):
    return np.pad(x, (0, tile - len(x) % tile)).reshape(-1, tile)


def in_columns(x):
    """Right, except that the tiles are stored column by column."""
    packed = pack_tiles(x)
    return packed.swapaxes(0, 1).reshape(packed.shape)


def wrong_if(condition, packed):
    return packed + 1 if condition else packed


TILES = ia.Layout("i, j -> i // 8, j // 128, i % 8, j % 128", ["m", "n"])
BOTH = ia.Layout("i, j -> i // s, j // t, i % s, j % t", ["m", "n"])
PITCHED = ia.Layout("i, j -> i * lda + j", ["m", "n"], assume=["lda >= n", "lda % 8 == 0"])


@pytest.mark.slow
@pytest.mark.parametrize("tile", [3, 32, 128, 1000])
@pytest.mark.parametrize(
    "where",
    [
        "n == 1",
        "n == t - 1",
        "n == t",
        "n == t + 1",
        "n == 2*t - 1",
        "n == 2*t",
        "n == 2*t + 1",
        "n == 3*t",
        "n > 4*t",
    ],
)
def test_a_packer_that_is_wrong_at_one_length(tile, where):
    def packer(x):
        return wrong_if(eval(where, {"n": len(x), "t": tile}), pack(x, tile))

    with pytest.raises(AssertionError, match="pack= is wrong"):
        assert_round_trip(split(tile), pack=packer)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "own"),
    [
        (split(32), {"pack": lambda x: tile_too_many(x, 32)}),
        (split(32, "5*n"), {"pack": lambda x: tile_too_many(x, 32)}),
        (split(32, "n + 7"), {"pack": lambda x: tile_too_many(x, 32)}),
        (split(32, "m*n"), {"pack": lambda x: tile_too_many(x, 32)}),
        (split(32, assume="n % 7 == 0"), {"pack": lambda x: tile_too_many(x, 32)}),
        (split(32, assume="n >= 1000"), {"pack": lambda x: tile_too_many(x, 32)}),
        (split(128), {"pack": lambda x: pack(x, 128)[::-1]}),
        (split(128), {"pack": lambda x: pack(x, 128)[::-1], "dtype": "int8"}),
        (split(128, "1 << k"), {"pack": lambda x: pack(x, 128)[::-1]}),
        (split(128), {"unpack": lambda packed, n: packed.ravel()[: -(-n % 128)]}),
        (split(128), {"unpack": lambda packed, n: packed[::-1].ravel()[:n]}),
        (split(128), {"inverse": lambda a, b: 127 * a + b}),
        (split(128), {"inverse": lambda a, b: 128 * (a % 2) + b}),
        (split(128), {"padding": lambda a, b, n: b >= n % 128 > 0}),
        (split(128), {"padding": lambda a, b, n: a == (n - 1) // 128 and b >= n % 128}),
        (split("t"), {"pack": lambda x, t: tile_too_many(x, t)}),
        (split("t"), {"pack": lambda x, t: wrong_if(t > 1 and len(x) == 2 * t + 1, pack(x, t))}),
        (split("t"), {"inverse": lambda a, b, t: t * a | b}),
        (split("t", assume="t % 64 == 0"), {"inverse": lambda a, b, t: (t - 1) * a + b}),
        (split("(1 << k)"), {"inverse": lambda a, b, k: 2 * max(k, 1) * a + b}),
        (TILES, {"pack": in_columns}),
        (TILES, {"pack": lambda x, m, n: wrong_if(m % 8 == 0 and n % 128 == 0, pack_tiles(x))}),
        (TILES, {"pack": lambda x, m, n: wrong_if(m % 8 and m > 8 and n == 384, pack_tiles(x))}),
        (TILES, {"padding": lambda a, b, c, d, m, n: (8 * a + c >= m) != (128 * b + d >= n)}),
        (BOTH, {"inverse": lambda a, b, c, d, s: [s * a + c, s * b + d]}),
        (PITCHED, {"inverse": lambda y, n: divmod(y, -(-n // 8) * 8)}),
        (
            ia.Layout("i -> (i + 3) // 32, (i + 3) % 32", ["n"]),
            {"pack": lambda x: tile_too_many(np.pad(x, (3, 0)), 32)},
        ),
        (
            ia.Layout("i, j -> (i*n + j) // 64, (i*n + j) % 64", ["m", "n"]),
            {"pack": lambda x: tile_too_many(x.ravel(), 64)},
        ),
        (
            ia.Layout("i -> i // 256, i % 16, i // 16 % 16", ["n"]),
            {"inverse": lambda a, b, c: 255 * a + b + 16 * c},
        ),
        (ia.Layout("i -> i + min(i, 300)", ["n"]), {"inverse": lambda y: y // 2}),
    ],
)
def test_subtly_wrong_code_is_caught(layout, own):
    with pytest.raises(AssertionError, match=f"^{next(iter(own))}= "):
        assert_round_trip(layout, **own)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "own"),
    [
        (split(128), {"pack": lambda x: pack(x, 128), "dtype": "int8"}),
        (split("t", assume="n % t == 0"), {"pack": lambda x, t: x.reshape(-1, t)}),
        (split(32, assume="n <= 40"), {"unpack": lambda packed, n: packed.ravel()[:n]}),
        (TILES, {"pack": pack_tiles, "dtype": "float16"}),
        (BOTH, {"pack": lambda x, s, t: pack_tiles(x, s, t)}),
        (PITCHED, {"inverse": lambda y, lda: divmod(y, lda)}),
    ],
)
def test_right_code_passes(layout, own):
    assert_round_trip(layout, **own)


def test_the_smallest_failure_is_reported():
    with pytest.raises(AssertionError, match=r"at n = 32$"):
        assert_round_trip(split(32), pack=lambda x: tile_too_many(x, 32))


@pytest.mark.parametrize(
    "layout",
    [
        split(2**17),
        ia.Layout(lambda *axes: axes, [f"n{axis}" for axis in range(25)]),
        ia.Layout("i, j -> i // 256, j // 256, i % 256, j % 256", ["m", "n"]),
        ia.Layout(lambda *axes: [d for i in axes for d in (i // 2, i % 2)], list("abcdefghjklm")),
    ],
)
def test_the_trials_are_bounded_and_pass_a_tile_on_each_axis(layout):
    trials = choose_sizes(analysis_of(layout))
    shapes = [layout.bind(**sizes).transformed_shape for sizes in trials]
    assert len(trials) <= MAX_TRIALS and sum(map(math.prod, shapes)) <= MAX_CELLS_IN_ALL_TRIALS
    assert all(max(extents) > 1 for extents in zip(*shapes))


def test_the_edge_of_a_condition_is_tried():
    band = ia.Layout("i, j -> i, j", ["n", 2], where="i - j <= 100")
    assert {100, 101} <= {sizes["n"] for sizes in choose_sizes(analysis_of(band))}
