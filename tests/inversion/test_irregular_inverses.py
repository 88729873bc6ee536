"""Branches, tables, ragged ends and domains that are no box, against enumeration."""

import itertools
import operator
import pickle
import sys

import numpy as np
import pytest
import sympy

import indexalg as ia
from tests import oracle

SIZES = [
    {"n": n, "m": m, "g": g}
    for n, m, g in [(1, 1, 1), (2, 3, 2), (7, 2, 3), (11, 4, 4), (16, 3, 5)]
]
LEFT = "min(n - i // (g * m) * g, g)"
PERMUTATIONS = [
    (f"i // (g*m) * g + i % (g*m) % {LEFT}, i % (g*m) // {LEFT}", ["n * m"], "(n, m)"),
    (f"i // (g*m) * g + i % {LEFT}, i % (g*m) // {LEFT}", ["n * m"], "(n, m)"),
    ("i % 8 * (n // 8) + min(i % 8, n % 8) + i // 8", ["n"], "(n,)"),
    ("i % g * (n // g) + min(i % g, n % g) + i // g", ["n"], "(n,)"),
    ("i // 2 if i % 2 == 0 else (n + 1) // 2 + i // 2", ["n"], "(n,)"),
    ("i // 2 if i % 2 == 0 else n - 1 - i // 2", ["n"], "(n,)"),
    ("2 * i if 2 * i < n else 2 * (i - (n + 1) // 2) + 1", ["n"], "(n,)"),
    ("i + (n + 1) // 2 if i < n // 2 else i - n // 2", ["n"], "(n,)"),
    ("i if i >= n // 8 * 8 else i // (n // 8) + i % (n // 8) * 8", ["n"], "(n,)"),
    ("i * m + (j if i % 2 == 0 else m - 1 - j)", ["n", "m"], "(m*n,)"),
    ("i // 4 * 4 * m + j * min(4, n - i // 4 * 4) + i % 4", ["n", "m"], "(m*n,)"),
    ("i // g * g * m + j * min(g, n - i // g * g) + i % g", ["n", "m"], "(m*n,)"),
    ("j * n + i % 3 * (n // 3) + min(i % 3, n % 3) + i // 3", ["n", "m"], "(m*n,)"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "shape", "exact"), PERMUTATIONS)
def test_a_ragged_map_is_a_permutation_at_every_size(outputs, shape, exact):
    text = oracle.map_text(len(shape), [outputs])
    layout = oracle.check_layout(text, shape, SIZES)
    assert (str(layout.transformed_shape), layout.padding) == (exact, sympy.false)
    assert len(str(layout.inverse)) < 60 + 4 * len(text)


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "shape", "_"), PERMUTATIONS[2::3])
def test_a_ragged_map_in_tiles_has_the_padding_of_its_last_tile(outputs, shape, _):
    text = oracle.map_text(len(shape), [f"({outputs}) // 5", f"({outputs}) % 5"])
    assert "if" not in str(oracle.check_layout(text, shape, SIZES).padding)


def test_a_ragged_step_on_two_digits_of_one_index():
    first, rows = "i // 5 // 4 * 4", "((n + 4) // 5)"
    text = f"lambda i: [{first} * 5 + i % 5 * min(4, {rows} - {first}) + i // 5 % 4]"
    oracle.check_layout(
        text, ["n"], [{"n": n} for n in (1, 23, 47)], transformed_shape=[f"5 * {rows}"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape", "exact"),
    [
        (
            "i // 3 // 8 * 24 + i % 3 * min(8, (n + 2) // 3 - i // 3 // 8 * 8) + i // 3 % 8",
            ["n"],
            "3 * ((n + 2) // 3)",
        ),
        (
            "i % 4 * ((n + 3) // 4) + i // 8 + (0 if i // 4 % 2 == 0 else (n + 7) // 8)",
            ["n"],
            "4 * ((n + 3) // 4)",
        ),
        (
            "i // 2 * 2 * (g * m) + (k * m + j) * min(2, n - i // 2 * 2) + i % 2",
            ["n", "m", "g"],
            "n * m * g",
        ),
    ],
)
def test_a_ragged_map_is_shown_to_fit_its_shape_without_z3(outputs, shape, exact, monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    text = oracle.map_text(len(shape), [outputs])
    oracle.check_layout(text, shape, SIZES, transformed_shape=[exact])
    assert "transformed_shape" in str(
        oracle.refusal(ia.Layout, text, shape, transformed_shape=[f"{exact} - 1"])
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape", "where"),
    [
        (["(i * n + j) // g + 8", "(i * n + j) % g"], [4, "n"], "(i + j) % 2 == 0"),
        (["{0} % g * ((n * (n * m + 1) + g - 1) // g) + {0} // g"], ["n", "n * m"], None),
        (["(m - 1 - j) * (n + 1) + i // 2 + i % 2 * (n // 2 + 1)"], ["n + 1", "m"], None),
        (["(i + j) * 4 * m + j"], ["4 * m", "m"], "i - 2 <= j <= i + 2"),
    ],
)
def test_products_and_quotients_of_sizes_need_no_z3(outputs, shape, where, monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    text = oracle.map_text(2, outputs).format("((i + j) % n * (n * m + 1) + j)")
    oracle.check_layout(text, shape, SIZES[:4], where)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "shape", "where", "cells"),
    [
        (
            "j // 4 * 64 + i * min(4, n + 1 - j // 4 * 4) + j % 4",
            [16, "n + 1"],
            "i + j < 9",
            "16 * n + 16",
        ),
        (
            "i * m * m + j // 3 * 3 * m + j % 3"
            " + (k + (m + 1) // 2 if k < m // 2 else k - m // 2) * min(3, m - j // 3 * 3)",
            [6, "m", "m"],
            "j // 4 <= i // 4",
            "6 * m * m",
        ),
    ],
)
def test_a_condition_does_not_hide_that_a_map_fits(output, shape, where, cells, monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    text = oracle.map_text(len(shape), [output])
    layout = ia.Layout(text, shape, where=where, transformed_shape=[cells])
    for sizes in SIZES:
        stored = oracle.stored_indices(text, shape, where, sizes)
        assert set(stored) <= set(oracle.points(layout.transformed_shape, sizes))
    with pytest.raises(ia.IndexAlgError, match="transformed_shape"):
        ia.Layout(text, shape, where=where, transformed_shape=[3])


def test_patches_of_a_size_that_divides_the_image_have_the_plain_shape():
    text, whole = "i, j -> W // p * (i // p) + j // p, i % p, j % p", ["H % p == 0", "W % p == 0"]
    layout = ia.Layout(text, ("H", "W"), assume=whole)
    assert str(layout.transformed_shape) == "((H//p)*(W//p), p, p)"


@pytest.mark.slow
@pytest.mark.parametrize(("shards", "parts"), [(2, 3), (3, 3), ("P", 2)])
def test_a_shard_of_an_uneven_shard_has_its_exact_shape(shards, parts):
    whole = f"((n + {shards} - 1) // {shards})"
    part = f"((min({whole}, n - i // {whole} * {whole}) + {parts} - 1) // {parts})"
    text = f"lambda i: [i // {whole}, i % {whole} // {part}, i % {whole} % {part}]"
    layout = ia.Layout(text, ["n"])
    shape, inverse = str(layout.transformed_shape), str(layout.inverse)
    for sizes in [{"n": n, "P": count} for n in range(1, 30) for count in (1, 4)]:
        cells = list(map(eval(text, sizes), range(sizes["n"])))
        assert eval(shape, sizes) == tuple(np.max(cells, axis=0) + 1)
        assert [eval(inverse, sizes)(*cell)[0] for cell in cells] == list(range(sizes["n"]))


def test_a_middle_digit_that_is_cut_unevenly_is_inverted_by_a_table():
    digit = "(i // 4 % 4)"
    text = f"lambda i: [i // 16, {digit} % 3 + min({digit} % 3, 1) + {digit} // 3, i % 4]"
    layout = oracle.check_layout(text, ["n"], SIZES, transformed_shape=["(n + 15) // 16", 4, 4])
    assert "(0, 3, 1, 2)[" in str(layout.inverse)


@pytest.mark.parametrize("shape", [[20, "n"], [7, "n"], [20, 7]])
@pytest.mark.parametrize(
    "outputs", ["{x} // 4 // 4 * 4 + {moved}, {x} % 4", "{moved}, {x} // 16 * 4 + {x} % 4"]
)
def test_a_table_on_a_middle_digit_of_fused_indices(outputs, shape):
    x = f"(j * {shape[0]} + i)"
    text = oracle.map_text(2, [outputs.format(x=x, moved=f"(2, 0, 1, 3)[{x} // 4 % 4]")])
    assert "(1, 2, 0, 3)[" in str(oracle.check_layout(text, shape, SIZES).inverse)


def test_an_inverse_has_a_branch_where_a_person_would():
    layout = ia.Layout("p -> p % 8 * 12 + min(p % 8, 4) + p // 8", [100], names="y")
    expected = "8*(y % 13) + y//13 if y < 52 else 8*((y - 4) % 12) + (y - 4)//12"
    assert str(layout.inverse) == f"lambda y: [{expected}]"


@pytest.mark.slow
@pytest.mark.parametrize("n", [1000, "n"])
def test_a_chain_of_piecewise_maps_stays_small(n):
    steps = [
        f"i -> i // 2 if i % 2 == 0 else ({n} + 1) // 2 + i // 2",
        f"i -> i % 3 * ({n} // 3) + min(i % 3, {n} % 3) + i // 3",
        f"i -> i + ({n} + 1) // 2 if i < {n} // 2 else i - {n} // 2",
    ]
    chain = ia.IndexMap.parse("i -> i")
    for step in steps * 2:
        chain = chain.then(step)
    layout = oracle.check_layout(str(chain), [n], SIZES if n == "n" else [{}])
    assert len(str(layout.inverse)) < 2000 and ia.IndexMap.parse(str(chain)) == chain


DOMAINS = [
    ("i * (i + 1) // 2 + j", "j <= i"),
    ("i * n - i * (i + 1) // 2 + j", "i <= j"),
    ("j * (j - 1) // 2 + i", "i < j"),
    ("n * i - i * (i + 1) // 2 + j - i - 1", "i < j"),
    ("(i + j) * (i + j + 1) // 2 + j", "i + j < n"),
    ("i, j", "j <= i"),
    ("2 + i - j, j", "-2 <= i - j <= 2"),
    ("j * 3 + 1 + i - j", "-1 <= i - j <= 1"),
    ("i, j % 3", "i - 2 <= j <= i"),
    ("i, j // 2", "(i + j) % 2 == 0"),
    ("i", "i == j"),
    ("i, j", "i == 0 or j == 0"),
]


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 2, 9, "n"])
@pytest.mark.parametrize(("outputs", "where"), DOMAINS)
def test_a_domain_that_is_no_box(outputs, where, n):
    text = oracle.map_text(2, [outputs.replace("n", str(n))])
    where, bindings = where.replace("n", str(n)), SIZES if n == "n" else [{}]
    layout = oracle.check_layout(text, [n, n], bindings, where)
    assert pickle.loads(pickle.dumps(layout)) == layout == eval(repr(layout), vars(ia))
    for sizes in bindings:
        cells = oracle.stored_indices(text, [n, n], where, sizes)
        for output, column, extent in zip(
            outputs.split(", "), zip(*cells), layout.transformed_shape
        ):
            assert oracle.value(extent, **sizes) == (3 if output == "j % 3" else max(column) + 1)


def test_a_large_triangle_is_never_listed():
    n = 3 * 10**9
    layout = ia.Layout("i, j -> i * (i + 1) // 2 + j", [n, n], where="j <= i")
    assert layout.transformed_shape == (layout.count,) == (n * (n + 1) // 2,)
    for point in [(0, 0), (n - 1, 0), (n - 1, n - 1), (12345678, 12345677)]:
        assert layout.inverse(*layout.index_map(*point)) == point


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [
        "j <= 2 * i",
        "2 * j <= i",
        "i != j",
        "(i + 2 * j) % 3 == 1",
        "j // 2 <= i // 2",
        "i < m",
        "n > 4",
    ],
)
def test_a_count_is_a_formula(where):
    count = ia.Layout("i, j, k -> i, j, k", ["n", "m", 2], where=where).count
    for n, m in itertools.product(range(1, 9), repeat=2):
        stored = oracle.stored_indices(
            "lambda i, j, k: [i, j, k]", [n, m, 2], where, {"n": n, "m": m}
        )
        assert oracle.value(count, n=n, m=m) == len(stored)


def test_a_ragged_batch_is_searched():
    lengths = np.random.default_rng(0).integers(0, 5000, 50_000)
    starts, length = np.cumsum(lengths) - lengths, ia.table(lengths)
    layout = ia.Layout(
        lambda b, t: [ia.table(starts)[b] + t],
        [len(lengths), 5000],
        where=lambda b, t: t < length[b],
    )
    assert layout.transformed_shape == (layout.count,) == (lengths.sum(),)
    rows = np.flatnonzero(lengths)
    back = layout.inverse(starts[rows] + lengths[rows] - 1)
    assert (back[0] == rows).all() and (back[1] == lengths[rows] - 1).all()
    assert layout.padding is sympy.false and pickle.loads(pickle.dumps(layout)) == layout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape"),
    [
        ("i // 8, (0, 4, 1, 5, 2, 6, 3, 7)[i % 8]", ["n"]),
        ("((9, 0), (5, 14), (1, 3))[i][j // 4], j % 4", [3, 7]),
        ("i, ((1, 0, 2), (2, 1, 0))[i][j]", [2, 3]),
        ("(3, 0, 2, 1)[(1, 3, 0, 2)[i % 4]] + i // 4 * 4", ["n"]),
        ("i // 4, i % 4 % 3 + min(i % 4 % 3, 1) + i % 4 // 3", ["4 * n"]),
        ("(7, 1000, 3)[i]", [3]),
        ("(40, 0, 20)[i] + j", [3, 9]),
        ("(1, 0)[i] if i < 2 else i", ["n + 2"]),
        ("(3 * i + 10 * i * i) % 40", [40]),
        ("i // 4, 0xD8 >> 2 * (i % 4) & 3", ["n"]),
        ("i * i + j * j * j, i % 2, j % 3", [6, 5]),
    ],
)
def test_tables_and_small_digits(outputs, shape):
    oracle.check_layout(oracle.map_text(len(shape), [outputs]), shape, SIZES[:3])


@pytest.mark.slow
def test_a_long_table_is_inverted_pickled_and_abbreviated():
    order = np.random.default_rng(1).permutation(1_000_000)
    rows = ia.table(order)
    layout = ia.Layout(lambda i, j: [rows[i], j], [len(order), "n"])
    assert (layout.inverse.subs({})(order, 0)[0] == np.arange(len(order))).all()
    assert pickle.loads(pickle.dumps(layout)) == layout
    assert len(layout._repr_latex_()) < 1000 and len(str(layout.explain())) < 2000
    order[777_777] = order[123_456]
    error = oracle.refusal(lambda: ia.Layout(lambda i: [ia.table(order)[i]], [len(order)]).inverse)
    assert error.witness == ((123_456,), (777_777,)) and len(str(error)) < 500
    assert rows[777_777] != order[777_777], "a table is a copy"


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        ("i -> (0, 1, 2)[i]", [4], "i = 3: the position 3 is outside"),
        ("i -> (0, 1, 2)[i - 1]", [3], "i = 0: the position -1 is outside"),
        ("i -> (0, 1, 2)[i]", ["n"], "i = 3, n = 4"),
        ("i -> isqrt(i - 2)", [4], "isqrt needs a number of at least 0"),
    ],
)
def test_an_operand_out_of_range_has_a_witness(text, shape, cause):
    assert cause in str(oracle.refusal(lambda: ia.Layout(text, shape).transformed_shape))


def test_the_shape_rule_for_the_new_operators():
    m = ia.IndexMap.parse("i -> (2, 9, 4)[i % 1], isqrt(i + 4), 5 if i < 3 else 1, i")
    assert m.map_ranges([30])[:3] == (ia.Range(2, 10), ia.Range(2, 6), ia.Range(1, 6))


def spread(x):
    for shift, mask in (8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555):
        x = (x | x << shift) & mask
    return x


def test_a_tight_shape():
    morton = ia.Layout(
        lambda y, x: [spread(x) | spread(y) << 1], [48, 48], transformed_shape="tight"
    )
    assert morton.transformed_shape == (3328,) and morton.padding_count == 3328 - 48 * 48
    data = np.arange(48 * 48).reshape(48, 48)
    assert morton.pack(data)[spread(47) | spread(5) << 1] == data[5, 47]
    tiles = oracle.check_layout(
        "lambda i: [i // 8, i % 8]", ["n"], SIZES, transformed_shape="tight"
    )
    assert [oracle.value(tiles.transformed_shape[1], n=n) for n in (3, 8, 20)] == [3, 8, 8]


def test_a_symbolic_tight_shape_is_the_least_past_the_sizes_that_are_sampled():
    layout = ia.Layout("i -> i + i // 64 % 2 * 5", ["n"], transformed_shape="tight")
    for n in range(1, 300):
        most = max(i + i // 64 % 2 * 5 for i in range(n))
        assert oracle.value(layout.transformed_shape[0], n=n) == most + 1


def test_a_tight_shape_is_found_at_a_far_corner_of_many_axes():
    text = "a, b, c, d, e, f, g -> 2 * (a + b + c + d + e + f) + 3 * (n - 1 - g)"
    assert str(ia.Layout(text, ["n"] * 7, transformed_shape="tight").transformed_shape) == (
        "(15*n - 14,)"
    )


def test_a_shape_that_is_not_proved_to_be_the_least_is_not_called_tight():
    error = oracle.refusal(
        ia.Layout, "i, j -> i, j ^ i", ["n", "m"], transformed_shape="tight", kind=ia.UndecidedError
    )
    assert "the least extent of axis 1 was not found" in str(error)


def test_a_smaller_shape_must_hold_the_image():
    layout = oracle.check_layout("lambda i, j: [8 * i + j]", [3, 5], transformed_shape=[21])
    assert layout.pack(np.ones((3, 5), int)).sum() == 15
    error = oracle.refusal(ia.Layout, "i, j -> 8 * i + j", [3, 5], transformed_shape=[20])
    assert "needs 21 at the index (2, 4)" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape"),
    [
        ("i // 4, j", [30, 2]),
        ("j", ["n", "m"]),
        ("i // g, j", ["n", "m"]),
        ("i + j", ["n", "m"]),
        ("2 * i + j", ["n", 3]),
        ("4 * i + j", ["n", 3]),
        ("i % 4 * 2 + j % 2, i // 8 + 1", [30, 4]),
        ("i % 8 ^ i // 8 ^ j", [64, 4]),
        ("(i + j) % 8", [8, 8]),
        ("i * i % 17", [17]),
        ("3 * i + 5 * j", [10, 10]),
        ("min(i, 5), j", ["n", 2]),
        ("min(max(i + j - 1, 0), n - 1)", ["n", 3]),
        ("min(2 * i, 5)", [9]),
    ],
)
def test_a_right_inverse(outputs, shape):
    text = oracle.map_text(len(shape), [outputs])
    m = ia.IndexMap.parse(text)
    inverse, unreached = m.right_inverse(shape)
    for sizes in SIZES:
        image, backward = oracle.image(text, shape, sizes), oracle.function(inverse, sizes)
        is_unreached = oracle.predicate_function(unreached, inverse.initial_indices, sizes)
        for cell in oracle.points(m.map_shape(shape), sizes):
            assert is_unreached(cell) == (cell not in image.values())
            assert is_unreached(cell) or image[tuple(backward(*cell))] == cell


@pytest.mark.parametrize("where", ["i == 0", "i == j", "i != j", "2 * j <= i", "j >= i"])
def test_the_count_holds_where_a_size_is_zero(where):
    count = ia.Layout("i, j -> i, j", ["n", 4], where=where, assume="n >= 0").count
    for n in range(12):
        points = itertools.product(range(n), range(4))
        assert eval(str(count), {"n": n}) == sum(eval(where, {"i": i, "j": j}) for i, j in points)


@pytest.mark.parametrize(
    ("text", "shape"), [("i -> i + isqrt(i)", ["n"]), ("i, j -> i, j % (i + 1), j", ["n", 3])]
)
def test_the_shape_has_a_value_where_a_size_is_zero(text, shape):
    layout = ia.Layout(text, shape, assume="n >= 0")
    assert layout.pack(np.zeros([0, *shape[1:]])).size == 0


def test_a_ragged_batch_with_a_symbolic_axis_that_no_condition_reads():
    lengths = np.random.default_rng(0).integers(1, 8192, 300)
    starts, ends = ia.table(np.cumsum(lengths) - lengths), ia.table(lengths)
    layout = ia.Layout(
        lambda b, t, h: [starts[b] + t, h], [300, 8192, "H"], where=lambda b, t, h: t < ends[b]
    )
    assert str(layout.transformed_shape) == f"({lengths.sum()}, H)"
    assert str(layout.count) == f"{lengths.sum()}*H"


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 4])
def test_a_shard_that_is_halved_by_its_own_length(ranks):
    shard = f"((n + {ranks - 1}) // {ranks})"
    half = f"((min({shard}, n - i // {shard} * {shard}) + 1) // 2)"
    text = f"lambda i: [i // {shard}, i % {shard} // {half}, i % {shard} % {half}]"
    oracle.check_layout(text, ["n"], [{"n": n} for n in range(1, 14)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "output",
    [
        "(i + j)*(i + j + 1)//2 + j if i + j < n"
        " else n*n - (2*n - 1 - i - j)*(2*n - i - j)//2 + n - 1 - i",
        "i*(i + 1)//2 + j if j <= i else n*(n + 1)//2 + j*(j - 1)//2 + i",
    ],
)
def test_a_square_that_is_numbered_as_two_triangles(output):
    sizes = [{"n": n} for n in (1, 2, 5, 8)]
    oracle.check_layout(f"lambda i, j: [{output}]", ["n", "n"], sizes, transformed_shape=["n*n"])


@pytest.mark.slow
def test_a_rectangle_that_is_numbered_by_wavefronts():
    text = (
        "lambda i, j: [(i + j)*(i + j + 1)//2 + i if i + j < m"
        " else m*(m + 1)//2 + (i + j - m)*m + i if i + j < n"
        " else m*n - (m + n - 1 - i - j)*(m + n - i - j)//2 + n - 1 - j]"
    )
    sizes = [{"m": m, "n": n} for m, n in [(1, 1), (1, 4), (3, 3), (3, 7), (5, 6)]]
    oracle.check_layout(text, ["m", "n"], sizes, transformed_shape=["m*n"], assume="m <= n")


@pytest.mark.parametrize(
    ("output", "where"),
    [
        ("(j - i)*n - (j - i)*(j - i - 1)//2 + i", "i <= j"),
        ("i*i + j if j < i else j*j + j + i", None),
        ("max(i, j)**2 + max(i, j) + i - j", None),
    ],
)
def test_a_square_that_is_numbered_by_diagonals_or_by_shells(output, where):
    text, sizes = f"lambda i, j: [{output}]", [{"n": n} for n in (1, 2, 5)]
    oracle.check_layout(text, ["n", "n"], sizes, transformed_shape=["n*n"], where=where)


@pytest.mark.parametrize(
    ("outputs", "shape"),
    [
        ("i ^ j // 2, j ^ i * 2 % 8192 // 4096 * 4096, j // 8192", [3 * 2**22, 10**6]),
        ("i ^ (i // 2**19 % 2 * 2**19) ^ (i // 2**19 % 2), j", [10**6, 2**20]),
        ("5000*min(i + j, 3000 - i) + i*(i + 1), j", [3000, 5000]),
    ],
)
def test_a_rare_collision_in_a_large_domain_is_found_without_z3(outputs, shape, monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    text = oracle.map_text(2, [outputs])
    invert = ia.IndexMap.parse(text).non_surjective_inverse
    oracle.check_witness(oracle.refusal(invert, shape, kind=ia.NotInjectiveError), text, shape)


def test_a_right_inverse_of_a_xor_that_is_too_large_to_list():
    inverse, unreached = ia.IndexMap.parse("i, j -> i ^ j").right_inverse([2**20, 8])
    assert unreached is sympy.false
    assert all(operator.xor(*inverse(cell)) == cell for cell in (0, 5, 2**20 - 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        ("(k % 2 * ((g + 1)//2) + min(k // 2, g))*n*m + i*m + (m - 1 - j if i % 2 else j)", {}),
        (
            "i // 2 * 2 * g*m + (k*m + j) * min(2, n - i // 2 * 2) + i % 2",
            {"transformed_shape": ["n*m*g"]},
        ),
    ],
)
def test_ragged_parts_that_are_fused(outputs, options):
    layout = oracle.check_layout(oracle.map_text(3, [outputs]), ["n", "m", "g"], SIZES, **options)
    assert str(layout.transformed_shape) == "(g*m*n,)"


def test_a_gray_code_is_seen_to_be_undone_within_a_division(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)

    def there_and_back(i):
        for shift in (1, 1, 2, 4, 8, 16):
            i ^= i >> shift
        return [i // 3, i % 3]

    split = ia.IndexMap.parse("i -> i // 3, i % 3")
    assert ia.IndexMap.from_func(there_and_back).is_equivalent_to(split, [2**30])


@pytest.mark.slow
def test_a_ragged_step_is_bounded_by_the_digits_that_it_takes(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    row, rows = "(i // 5 + 2)", "((n + 4) // 5 + 2)"
    outputs = f"{row} // 4 * 20 + i % 5 * min(4, {rows} - {row} // 4 * 4) + {row} % 4"
    text = oracle.map_text(1, [outputs])
    oracle.check_layout(text, ["n"], SIZES, transformed_shape=[f"5*{rows}"])


def test_cases_that_only_listing_tells_apart():
    text = "lambda i: [5*i % 65536 if i < 30000 else 5*(i + 7) % 65536]"
    inverse, forward = ia.Layout(text, [65000]).inverse, eval(text)
    assert len(str(inverse)) < 200
    assert all(inverse(*forward(i)) == (i,) for i in (0, 29999, 30000, 64999))


@pytest.mark.slow
@pytest.mark.parametrize("shard", ["5", "g"])
def test_the_halves_of_ragged_shards_have_a_short_shape(shard):
    text = f"lambda i: [i % {shard} // ((min({shard}, n - i // {shard} * {shard}) + 1) // 2)]"
    (extent,) = ia.Layout(text, ["n"], transformed_shape="tight").transformed_shape
    assert oracle.division_count(extent) == 0
    for sizes in SIZES:
        (most,) = max(oracle.image(text, ["n"], sizes).values())
        assert oracle.value(extent, **sizes) == most + 1


def test_a_long_chain_of_remainders_leaves_effort_for_the_rest():
    chain = "i"
    for step in range(7):
        chain = f"({chain} * a + j) % b{step}"
    layout = ia.Layout(f"i, j -> {chain}, i, j", ["n", "n"], assume="a >= 1")
    assert layout.inverse.map_indices([0, 2, 1]) == (2, 1)
