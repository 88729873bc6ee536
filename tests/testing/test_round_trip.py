import re

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.testing import assert_round_trip, layouts

SPLIT = "i -> i // 4, i % 4"
LAYOUT = ia.Layout(SPLIT, [6])
OUTER, INNER = sympy.symbols("i_outer i_inner")


def fails(message):
    return pytest.raises(AssertionError, match=re.escape(message))


def pack(x, pad_value=0):
    return np.append(x, np.full(-len(x) % 4, pad_value, x.dtype)).reshape(-1, 4)


def altered(array, index, value):
    array[index] = value
    return array


@settings(max_examples=60)
@given(layouts())
def test_generated_layouts_pass(layout):
    assert_round_trip(layout)


@pytest.mark.slow
@settings(max_examples=15)
@given(layouts(symbolic=True, max_rank=2, max_size=256))
def test_generated_symbolic_layouts_pass(layout):
    assert_round_trip(layout)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        ia.Layout(lambda: [], []),
        ia.Layout(lambda: [2], []),
        ia.Layout(lambda i: [], [1]),
        ia.Layout(SPLIT, [0]),
        ia.Layout("i, j -> i, j", [0, 10**12]),
        ia.Layout(SPLIT, [6], transformed_shape=[3, 5]),
        ia.Layout("i -> i * (i + 1) // 2 % 16", [16]),
        ia.Layout("i, j -> i * lda + j", ["m", "n"], assume="lda >= n"),
        ia.Layout(lambda n: [n // 2, n % 2], ["n"]),
        ia.Layout(SPLIT, [sympy.Symbol("n", positive=True, integer=True)]),
    ],
    ids=repr,
)
def test_unusual_layouts_pass(layout):
    assert_round_trip(layout)


@pytest.mark.parametrize(
    "own",
    [
        {"inverse": lambda a, b: 4 * a + b},
        {"inverse": lambda a, b: (np.int32(4 * a + b),)},
        {"inverse": lambda a, b: [b if a == 0 else b + 4]},
        {"inverse": "a, b -> 4 * a + b"},
        {"padding": lambda a, b: a == 1 and b >= 2},
        {"pack": pack, "dtype": "float16"},
        {"pack": pack, "pad_value": 3},
        {"pack": pack, "pad_value": np.nan, "dtype": float},
        {"pack": lambda x, fill: pack(x, fill)},
        {"pack": lambda x: pack(x, 99), "pad_value": None},
        {"pack": lambda x, tile=4: pack(x).reshape(-1, tile).tolist()},
        {"unpack": lambda packed: packed.ravel()[:6]},
    ],
)
def test_right_code_passes(own):
    assert_round_trip(LAYOUT, **own)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (
            {"inverse": lambda a, b: 3 * a + b},
            "cell (1, 0), which holds the index (4,): it gives (3,)",
        ),
        ({"inverse": lambda a, b: [a, b]}, "the index (0,): it gives (0, 0)"),
        ({"inverse": "a, b -> 4 * a + b % 3"}, "cell (0, 3), which holds the index (3,)"),
        (
            {"inverse": lambda a, b: [0, 1][b]},
            "IndexError('list index out of range') at the cell (0, 2)",
        ),
        ({"padding": lambda a, b: 4 * a + b > 6}, "cell (1, 2), which is padding: it gives False"),
        (
            {"padding": lambda a, b: b >= 2},
            "cell (0, 2), which holds the index (2,): it gives True",
        ),
        ({"pack": lambda x: pack(x[:-1])}, "index (5,): it has the pad value 0"),
        ({"pack": lambda x: pack(x[::-1])}, "index (0,): it has the element of the index (5,)"),
        ({"pack": lambda x: np.resize(x, (2, 4))}, "cell (1, 2), which is padding"),
        ({"pack": lambda x, pad_value: pack(x)}, "it has the value 0, not the pad value 1"),
        ({"pack": lambda x: pack(x).T}, "gives the shape (4, 2), not (2, 4)"),
        ({"pack": lambda x: pack(x[:-1]), "pad_value": None}, "holds the index (5,)"),
        ({"pack": lambda x: None}, "returns None"),
        ({"pack": lambda x: pack(np.sort(x))}, "cell (0, 0), which holds the index (0,)"),
        ({"unpack": lambda packed: packed[packed != 0]}, "gives the shape (5,), not (6,)"),
        (
            {"unpack": lambda p: p.ravel()[:6] + p[1, 3], "pad_value": None},
            "at the index (0,)",
        ),
        ({"padding": lambda a, b: np.array([a, b])}, "no truth value"),
        ({"inverse": lambda a, b: (np.array([a, b]), 0)}, "it gives ([0, 0], 0)"),
        ({"unpack": lambda packed: packed.ravel()[1:7]}, "index (0,), which is in the cell (0, 0)"),
    ],
)
def test_each_planted_mistake_is_found_at_its_first_index(own, message):
    with fails(message) as caught:
        assert_round_trip(LAYOUT, **own)
    assert str(caught.value).startswith(f"{next(iter(own))}= ")
    assert repr(LAYOUT) in str(caught.value)


@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("transformed_shape", (1, 4), "the index (4,) lands in (1, 0), outside (1, 4)"),
        ("transformed_shape", (8,), "for a map with 2 outputs"),
        (
            "inverse",
            ia.IndexMap.parse("a, b -> a + b"),
            "layout.inverse is wrong at the cell (1, 0)",
        ),
        ("padding", 4 * OUTER + INNER >= 7, "layout.padding is wrong at the cell (1, 2)"),
        ("padding_count", 3, "is 3, but 2 cells are padding"),
        ("padding_mask", lambda self: np.zeros((2, 4), bool), "mask is wrong at the cell (1, 2)"),
        ("pack", lambda self, x, value: altered(pack(x, value), (1, 1), 0), "the cell (1, 1)"),
        ("unpack", lambda self, x: altered(x.ravel()[:6], 3, 0), "at the index (3,)"),
    ],
)
def test_a_mistake_of_the_layout_itself_is_found(name, wrong, message):
    with fails(message):
        assert_round_trip(type("Broken", (ia.Layout,), {name: wrong})(SPLIT, [6]))


def test_a_collision_fails():
    with fails("the indices (0, 3) and (1, 0) both land in the cell (3,)"):
        assert_round_trip(ia.Layout("i, j -> 3 * i + j", [4, 4]))


@pytest.mark.slow
def test_sizes_are_passed_by_name_and_reported():
    layout = ia.Layout("i -> i // t, i % t", ["n"])
    assert_round_trip(
        layout, inverse=lambda a, b, t: t * a + b, padding=lambda a, b, *, n, t: t * a + b >= n
    )
    off_by_one = {"padding": lambda a, b, n, t: t * a + b > n}
    assert_round_trip(layout, sizes={"n": 8, "t": 4}, **off_by_one)
    with pytest.raises(AssertionError, match=r"at n = \d+, t = \d+"):
        assert_round_trip(layout, **off_by_one)


@pytest.mark.parametrize(
    ("layout", "options", "cause"),
    [
        (SPLIT, {}, "needs a Layout"),
        (LAYOUT, {"pack": 3}, "pack= must be a function"),
        (LAYOUT, {"sizes": {"n": 3}}, "no size 'n'"),
        (LAYOUT, {"sizes": [3]}, "must be a dict"),
        (LAYOUT, {"pack": pack, "dtype": "real"}, "no dtype"),
        (LAYOUT, {"sizes": []}, "or a list of them"),
        (LAYOUT, {"forward": 3}, "forward= must be a function"),
        (ia.Layout(SPLIT, [6], bits=4), {"pad_value": 16}, "no value of 4 bits"),
        (LAYOUT, {"pack": pack, "dtype": "U3"}, "must hold numbers"),
        (LAYOUT, {"pack": pack, "pad_value": "zero"}, "no value of int64"),
        (LAYOUT, {"pack": pack, "pad_value": [0, 1]}, "no value of int64"),
        (LAYOUT, {"pack": pack, "pad_value": np.nan}, "no value of int64"),
        (ia.Layout(SPLIT, ["n"]), {"sizes": {"n": "m"}}, "an integer for n"),
        (ia.Layout("i -> i // 2**20, i % 2**20", ["n"]), {}, "choose some with sizes="),
        (ia.Layout(SPLIT, ["n"]), {"sizes": {}}, "needs a value for n"),
        (ia.Layout(lambda *axes: axes, [1] * 70), {}, "rank 70"),
        (ia.Layout(SPLIT, [10**12]), {}, "smaller shape"),
    ],
)
def test_bad_arguments_are_refused(layout, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        assert_round_trip(layout, **options)


TRIANGLE = ia.Layout("i, j -> i * (i + 1) // 2 + j", ["n", "n"], where="j <= i")


def unpack_triangle(packed, n, rest=7):
    square = np.full((n, n), rest, packed.dtype)
    square[np.tril_indices(n)] = packed
    return square


@pytest.mark.slow
def test_only_the_stored_indices_are_checked():
    def inverse(cell):
        rows, columns = np.tril_indices(cell + 1)
        return rows[cell], columns[cell]

    assert_round_trip(
        TRIANGLE, inverse=inverse, pack=lambda x: x[np.tril_indices(len(x))], unpack=unpack_triangle
    )


def test_mistakes_at_the_edge_of_a_triangle_are_found():
    with fails("(1,), which holds the index (1, 0): it has the element of the index (0, 1)"):
        assert_round_trip(TRIANGLE, pack=lambda x: x.T[np.tril_indices(len(x))], sizes={"n": 3})
    with fails("unpack= is wrong at the index (1, 0), which is in the cell (1,)"):
        assert_round_trip(TRIANGLE, unpack=lambda x: unpack_triangle(x, 3).T, sizes={"n": 3})
    square = ia.Layout("i, j -> i, j", (3, 3), where="j <= i")
    assert_round_trip(square, pack=np.tril)
    with fails("(0, 1), which is padding: it has the element of the index (0, 1)"):
        assert_round_trip(square, pack=lambda x: x)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["piecewise", "table", "triangular"])
@settings(max_examples=20)
@given(st.data())
def test_irregular_layouts_pass(kind, data):
    assert_round_trip(data.draw(layouts(kinds=["blocked", kind], max_size=256, max_steps=2)))


@pytest.mark.parametrize("where", ["i > 0 and 6 % i == 0", "i == 0 or (1, 0, 1, 1)[i - 1] == 1"])
def test_a_later_part_of_a_condition_needs_no_value_where_an_earlier_decides(where):
    layout = ia.Layout("i -> i", [5], where=where)
    assert_round_trip(layout, padding=lambda i: not eval(where))
    with pytest.raises(AssertionError, match="padding= is wrong"):
        assert_round_trip(layout, padding=lambda i: False)


@pytest.mark.parametrize(("text", "cause"), [("i, j -> i", "rank 2"), ("i -> i + m", "size m")])
def test_a_map_that_does_not_fit_the_layout_is_refused(text, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        assert_round_trip(ia.Layout("i -> i", [5]), forward=text)
