"""XLA's shapes, against padding, reshaping and transposing; its maps, against Python."""

import random

import numpy as np
import pytest

import indexalg as ia
from indexalg.interop import from_xla


def tiled(array, tile):
    """As XLA's documentation defines it. -1 is its `*`."""
    array = array.reshape((1,) * (len(tile) - array.ndim) + array.shape)
    kept = array.ndim - len(tile)
    extents, count = [], 1
    for extent, side in zip(array.shape[kept:], tile):
        count *= extent
        if side > 0:
            extents.append((count, side))
            count = 1
    array = array.reshape(*array.shape[:kept], *[n for n, _ in extents])
    array = np.pad(array, [(0, 0)] * kept + [(0, -n % side) for n, side in extents])
    array = array.reshape(*array.shape[:kept], *[x for n, t in extents for x in (-(-n // t), t)])
    return array.transpose(
        *range(kept), *range(kept, array.ndim, 2), *range(kept + 1, array.ndim, 2)
    )


def test_generated_shapes_pack_as_numpy_tiles_them():
    rng = random.Random(0)
    for _ in range(60):
        shape = [rng.randint(1, 9) for _ in range(rng.randint(0, 3))]
        order = rng.sample(range(len(shape)), len(shape))
        tiles = [
            [*rng.choices([-1, 1, 2, 3, 4], k=rng.randint(0, 2)), rng.randint(1, 4)]
            for _ in range(rng.randint(1, 2))
        ]
        spelled = "".join(f"({','.join(map(str, tile))})" for tile in tiles).replace("-1", "*")
        text = f"f32{shape}{{{','.join(map(str, order))}:T{spelled}}}"
        array = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
        expected = array.transpose(order[::-1])
        for tile in tiles:
            expected = tiled(expected, tile)
        assert np.array_equal(from_xla(text).pack(array, engine="numpy"), expected), text


def test_the_example_in_the_documentation_of_xla():
    layout = from_xla("F32[3,5]{1,0:T(2,2)}")
    assert np.ravel_multi_index(layout.index_map(2, 3), layout.transformed_shape) == 17
    assert from_xla("bf16[20,300]{1,0:T(8,128)(2,1)}").transformed_shape == (3, 3, 4, 128, 2, 1)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("s4[3,5]{1,0:T(2,2)E(4)S(1)}", "f32[3,5]{1,0:T(2,2)}"),
        ("ROOT %add.1 = f32[3, <=5]{0,1} add(f32[3,5]{0,1} %a, %b)", "f32[3,5]{0,1}"),
        ("pred[1,1,1,1,1,/*index=5*/2]", "f32[1,1,1,1,1,2]{5,4,3,2,1,0}"),
        ("f32[<=8,4]{0,1:M(8)}", "f32[8,4]{0,1}"),
        ("s4[<=8,4]{1,0:T(2,2)E(4)S(1)M(1024)}", "f32[8,4]{1,0:T(2,2)}"),
        ("() -> (3)", "() -> (3), domain:"),
        (
            "(d0)[s0] -> (d0 + s0)\ndomain:\nd0 in [0, 1]\ns0 in [0, 226]\n"
            "  hlo: %of = s32[] parameter(1)\n  (d0) -> ()\nd0 + s0 in [0, 9]",
            "(d0)[s0] -> (d0 + s0), domain: d0 in [0, 1], s0 in [0, 226], d0 + s0 in [0, 9]",
        ),
        ("f32[4,4]{1,0:L(8)#(s32)}", "f32[4,4]"),
    ],
)
def test_what_moves_no_element_is_ignored(text, plain):
    assert from_xla(text) == from_xla(plain)


def test_formulas_are_written_plainly():
    tpu = from_xla("bf16[20,300]{1,0:T(8,128)(2,1)}").index_map
    assert str(tpu) == "lambda d0, d1: [d0//8, d1//128, d0//2 % 4, d1 % 128, d0 % 2, 0]"
    even = from_xla("(d0) -> (d0), domain: d0 in [0, 9], d0 mod 2 in [0, 0]")
    assert "where=['d0 % 2 == 0']" in repr(even)


def test_tail_padding_and_unbounded_extents():
    packed = from_xla("f32[2,3]{0,1:L(8)}").pack(np.arange(1, 7).reshape(2, 3))
    assert packed.tolist() == [1, 4, 2, 5, 3, 6, 0, 0]
    assert from_xla("f32[?,5]{1,0:T(2,2)}").bind(n0=3).transformed_shape == (2, 3, 2, 2)


@pytest.mark.parametrize(
    "text",
    [
        "(d0)[s0]{rt0} -> ((d0 - 2) floordiv 3 + rt0, min(s0, d0 mod 2)), domain: d0 in [2, 8], "
        "s0 in [0, 3], rt0 in [0, 1], d0 + s0 in [3, 9], (d0 - 2) mod 3 in [0, 1]",
        "(d0)[s0, s1] -> ((d0 - 2) / 3 + s1, min(s0, d0 % 2))\ndomain:\nd0 in [2, 9)\n"
        "s0 in [0, 4)\ns1 in [0, 2)\nd0 + s0 in [3, 10)\n(d0 - 2) mod 3 in [0, 2)\n"
        "is_simplified: true",
        '#map = #xla.indexing_map<"(th_x, y, z) -> ((th_x - 2) floordiv 3 + z, min(y, th_x mod 2)),'
        '"\n  "domain: z in [0, 1], y in [0, 3], th_x in [2, 8], th_x + y in [3, 9], '
        '(th_x - 2) mod 3 in [0, 1]">',
    ],
    ids=range(3),
)
def test_an_indexing_map_keeps_its_domain(text):
    layout = from_xla(text)
    stored = [
        (d, s, r) for d, s, r in np.ndindex(9, 4, 2) if d >= 2 and 3 <= d + s <= 9 and d % 3 != 1
    ]
    assert (layout.shape, layout.count) == ((9, 4, 2), len(stored))
    assert all(layout.index_map(d, s, r) == ((d - 2) // 3 + r, min(s, d % 2)) for d, s, r in stored)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("d0 * rt0", lambda d, s, r: d * r),
        ("(d0 + 1) * s0 + s0 * rt0", lambda d, s, r: (d + 1) * s + s * r),
        ("d0 floordiv s0 + d0 mod (rt0 + 1)", lambda d, s, r: d // s + d % (r + 1)),
        ("d0 ceildiv s0", lambda d, s, r: -(-d // s)),
    ],
)
def test_a_variable_may_be_a_factor_or_a_divisor(text, value):
    domain = "d0 in [0, 7], s0 in [1, 2], rt0 in [0, 3]"
    layout = from_xla(f"(d0)[s0]{{rt0}} -> ({text}), domain: {domain}")
    stored = [point for point in np.ndindex(8, 3, 4) if point[1]]
    assert (layout.shape, layout.count) == ((8, 3, 4), len(stored))
    assert [layout.index_map(*point)[0] for point in stored] == [value(*point) for point in stored]
    assert layout.transformed_shape[0] > max(value(*point) for point in stored)


def test_an_indexing_map_packs():
    layout = from_xla("(d0) -> ((d0 - 1) floordiv 2), domain: d0 in [1, 5], d0 mod 2 in [1, 1]")
    assert layout.pack(np.arange(6)).tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(f32[2]{0}, s32[])", "a tuple"),
        ("f32[2,3]{0,0}", "an order of the 2 axes"),
        ("f32[2,3]{1,0:T(0,2)}", "at least 1"),
        ("f32[2,3]{1,0:T(2,*)}", "ends in a number"),
        ("f32[2,3]{1,0:D(D,C)}", "sparse"),
        ("f32[2,3]{1,0:T(2,2)", "expected `}`"),
        ("f32[2,3] junk", "the end"),
        ("f32[2]{0:T" + "(2)" * 1000 + "}", "limit"),
        ("(d0) -> (d0)", "`domain:`"),
        ("(d0, d1) -> (d0), domain: d0 in [0, 3]", "no range for d1"),
        ("(d0) -> (d0), domain: d0 in [-2, 3]", "starts at 0"),
        ("(d0) -> (d1), domain: d0 in [0, 3]", "d1 is not declared"),
        (7, "text is needed"),
    ],
    ids=range(13),
)
def test_bad_text_is_named(text, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_xla(text)
