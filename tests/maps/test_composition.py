"""Calling and simplifying a map, chaining layouts, and naming their axes."""

import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.plotting import text_grid
from indexalg.testing import index_maps, layouts
from tests import oracle
from tests.trees import problems

parse = ia.IndexMap.parse


def test_calling_a_map():
    m = parse("i, j -> j, i // 4, i % 4")
    assert m(9, 2) == (2, 2, 1)
    assert [axis.tolist() for axis in m(np.array([3, 4]), 1)] == [[1, 1], [0, 1], [3, 0]]
    assert ia.IndexMap.from_func(lambda a, b: m(b, a)) == parse("a, b -> a, b // 4, b % 4")
    assert "rank 2" in str(oracle.refusal(m, 1))


@pytest.mark.parametrize(
    ("text", "shape", "assume", "simple"),
    [
        ("l -> 64*(l % 16) + 8*(l // 16)", [32], [], "64*(l % 16) + 8*(l//16)"),
        ("l -> 64*l - 1016*(l // 16)", [32], [], "64*(l % 16) + 8*(l//16)"),
        ("i -> i // 4 * 4 + i % 4", ["n"], [], "i"),
        ("i, j -> (i*t + j) // t, (i*t + j) % t", ["n", "t"], [], "i, j"),
        ("i, j -> (i*lda + j) % lda, i", ["m", "n"], ["lda >= n"], "j, i"),
        ("i, j -> i, j % 8", [1, 8], [], "i, j"),
    ],
)
def test_a_simplified_map_shows_its_digits(text, shape, assume, simple):
    assert str(parse(text).simplify(shape, assume=assume)).endswith(f"[{simple}]")


@given(problems())
def test_a_simplified_map_is_equal_on_its_shape(problem):
    outputs, ranges, bindings, assume = problem
    text, box = oracle.map_text(len(ranges), outputs), list(ranges.values())
    simple = parse(text).simplify(box, assume=assume)
    for sizes in bindings:
        assert oracle.image(simple, box, sizes) == oracle.image(text, box, sizes)


def test_an_accumulator_is_the_next_operand():
    accumulator = ia.Layout(
        "t, n, v -> t // 4 + 8 * (v // 2), 8 * n + 2 * (t % 4) + v % 2", [32, 2, 4]
    )
    operand = ia.Layout(
        "t, v -> t // 4 + 8 * (v // 2 % 2), 2 * (t % 4) + v % 2 + 8 * (v // 4)", [32, 8]
    )
    assert str(accumulator.then(operand.inverse).index_map) == "lambda t, n, v: [t, 4*n + v]"


@given(layouts(kinds=["blocked", "strided"], max_size=512))
def test_a_layout_and_its_inverse_simplify_to_the_identity_in_value(layout):
    both = layout.index_map.then(layout.inverse).simplify(layout.shape)
    assert all(point == cell for point, cell in oracle.image(both, layout.shape).items())


@given(layouts(max_size=256), st.data())
def test_a_chain_packs_as_the_two_do_in_turn(first, data):
    second = ia.Layout(data.draw(index_maps(first.transformed_shape)), first.transformed_shape)
    array = np.arange(1, 1 + np.prod(first.shape)).reshape(first.shape)
    expected = second.pack(first.pack(array))
    for both in (first.then(second.index_map), first.then(second)):
        for same in (both, pickle.loads(pickle.dumps(both)), eval(repr(both), vars(ia))):
            assert np.array_equal(same.pack(array), expected)
        assert np.array_equal(both.padding_mask(), expected == 0)
        assert np.array_equal(both.unpack(expected), array)


def test_a_symbolic_chain():
    both = ia.Layout("i -> i // t, i % t", ["n"], assume="n >= t").then(lambda a, b: [b, a])
    assert both.bind(t=4).pack(np.arange(1, 7)).tolist() == [[1, 5], [2, 6], [3, 0], [4, 0]]
    assert "n >= t" in str(oracle.refusal(both.bind, n=2, t=4))


def test_a_chain_that_does_not_fit():
    first = ia.Layout("i -> i // 4, i % 4", [6])
    assert "rank 1" in str(oracle.refusal(first.then, "i -> i"))
    assert "(2, 5)" in str(oracle.refusal(first.then, ia.Layout("a, b -> b, a", [2, 5])))


@pytest.mark.parametrize("names", [("row", "col"), "row, col", sympy.symbols("row col")])
def test_names_are_used_everywhere(names):
    layout = ia.Layout("i -> i // 4, i % 4", ["n"], names=names)
    for same in (layout, pickle.loads(pickle.dumps(layout)), eval(repr(layout), vars(ia))):
        assert str(same.inverse) == "lambda row, col: [4*row + col]"
    assert str(layout.bind(n=6).padding) == "col + 4*row >= 6"
    assert "int64_t row, int64_t col" in ia.emit(layout, "c")
    assert "i = 4*row + col" in str(layout.explain())
    assert "row +---" in text_grid(layout.bind(n=6))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a"], "2 outputs"),
        (["a", "a"], "repeated"),
        (["a", "n"], "name of a size"),
        (["a", "for"], "Python name"),
        (["a", 3], "Python name"),
        (5, "list or a tuple"),
    ],
)
def test_bad_names(names, cause):
    assert cause in str(oracle.refusal(ia.Layout, "i -> i // 4, i % 4", ["n"], names=names))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("i -> i + max(p - 1, 0)", "a -> a"),
        ("i -> i + max(p, 0)", "a -> a // 4, a % 4"),
        ("i -> i", "a -> a + max(p - 1, 0)"),
    ],
)
def test_then_allows_the_sizes_that_its_parts_allow(first, second):
    both = pickle.loads(pickle.dumps(ia.Layout(first, [8]).then(second)))
    array = np.arange(1, 9)
    for p in (-2, 0, 1, 3):
        maps = [ia.IndexMap.parse(text.replace("p", f"({p})")) for text in (first, second)]
        in_turn = maps[1].map_tensor(maps[0].map_tensor(array))
        np.testing.assert_array_equal(both.bind(p=p).pack(array), in_turn)


def test_then_refuses_an_axis_that_is_named_like_a_size():
    shifted = ia.Layout("i -> i + r", [2], assume=["0 <= r <= 2"], transformed_shape=[4])
    with pytest.raises(ia.IndexAlgError, match="r is the name of a size"):
        shifted.then(ia.Layout("a -> a", [4], names=["r"]))
