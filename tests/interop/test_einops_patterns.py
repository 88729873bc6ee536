"""Patterns, against einops."""

import math

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.interop import from_einops


@st.composite
def grouped(draw, axes):
    remaining, groups = list(draw(st.permutations(axes))), []
    while remaining:
        count = draw(st.sampled_from([1, 1, 2, 3, 0]))
        groups.append(remaining[:count])
        del remaining[:count]
    return groups


@st.composite
def rearrangements(draw):
    axes = list("abcde"[: draw(st.integers(0, 5))])
    extents = {axis: draw(st.integers(1, 4)) for axis in axes}
    unnamed = draw(st.none() | st.lists(st.integers(1, 3), max_size=2))
    left = draw(grouped(axes))
    right = draw(grouped(axes + ["..."] * (unnamed is not None)))
    shape = [math.prod(extents[axis] for axis in group) for group in left]
    sizes = {a: extents[a] for g in left for a in draw(st.permutations(g))[draw(st.booleans()) :]}

    def spelled(group):
        return f"({' '.join(group)})" if len(group) > 1 or draw(st.booleans()) else [*group, "1"][0]

    words = [spelled(group) for group in left]
    if unnamed is not None:
        at = draw(st.integers(0, len(left)))
        words[at:at], shape[at:at] = ["..."], unnamed
    return f"{' '.join(words)} -> {' '.join(map(spelled, right))}", shape, sizes


def check(layout, pattern, shape, sizes):
    import einops

    array = np.arange(math.prod(shape)).reshape(shape)
    expected = einops.rearrange(array, pattern, **sizes)
    assert layout.transformed_shape == expected.shape
    assert np.array_equal(layout.pack(array, engine="numpy"), expected)
    assert layout.padding_count == 0


@settings(max_examples=200)
@given(rearrangements())
def test_agrees_with_einops(case):
    pattern, shape, sizes = case
    layout = from_einops(pattern, shape, **sizes)
    check(layout, *case)
    assert layout.padding is sympy.false


@settings(max_examples=60)
@given(rearrangements())
def test_a_symbolic_shape_agrees_once_bound(case):
    pattern, shape, sizes = case
    names = [f"n{axis}" for axis in range(len(shape))]
    check(from_einops(pattern, names, **sizes).bind(**dict(zip(names, shape))), *case)


@pytest.mark.parametrize(
    ("pattern", "shape", "sizes"),
    [
        ("a b -> (b a)", (0, 3), {}),
        ("a b -> (b a)", (3, 0), {}),
        ("(a b) c -> b (c a)", (0, 3), {"a": 2}),
        ("(a b) c -> b (a c)", (0, 3), {"b": 2}),
        ("(a b) c -> (b a) c", (0, 3), {"a": 2}),
        ("(a b c) -> (a b) c", (0,), {"a": 4, "b": 4}),
        ("(a b c) -> (b c a)", (3,), {"b": 1, "c": 1}),
        ("(a b c) d -> a (c b d)", (2, 3), {"a": 2, "b": 1}),
        ("i0 ... (1 unit) 1 -> unit (... i0)", (2, 3, 4, 1), {}),
        ("h\u00f6he \u2026 -> \u2026 h\u00f6he", (2, 3), {}),
    ],
)
def test_empty_arrays_unit_axes_and_odd_names(pattern, shape, sizes):
    check(from_einops(pattern, shape, **sizes), pattern, shape, sizes)


def test_sizes_are_the_callers_symbols_and_must_divide():
    h, p = sympy.symbols("h p", positive=True, integer=True)
    layout = from_einops("(h p) w -> h w p", (h, 3), p=p)
    assert layout.transformed_shape[1:] == (3, p)
    check(layout.bind(h=8, p=2), "(h p) w -> h w p", (8, 3), {"p": 2})
    with pytest.raises(ia.IndexAlgError, match="assumes h % p == 0"):
        layout.bind(h=7, p=2)


@pytest.mark.parametrize(
    ("pattern", "sizes", "cause", "column"),
    [
        ("a b", {}, "`->`", 3),
        ("a b -> a -> b", {}, "expected", 9),
        ("a, b -> b a", {}, "expected", 1),
        ("a b -> (a b", {}, "`\\)`", 11),
        ("a b -> ((a) b)", {}, "expected", 8),
        ("a a -> a", {}, "repeated", 2),
        ("a b -> a", {}, "one side only", 2),
        ("a b -> a b ...", {}, "one side only", 11),
        ("(a 2) b -> a b 2", {}, "only number", 3),
        ("(...) b -> b ...", {}, "in brackets", 1),
        ("a b c -> a b c", {}, "rank 3", 0),
        ("a b c ... -> a b c ...", {}, "at least 3", 0),
        ("a (b c) -> a b c", {}, "b and c", 2),
        ("a (b c) -> a b c", {"c": 4}, "no multiple of 4", 2),
        ("a b -> b a", {"b": 5}, "not 5", 2),
        ("a 1 -> a", {}, "not 1", 2),
    ],
)
def test_refuses_what_einops_refuses_and_points_at_it(pattern, sizes, cause, column):
    import einops

    with pytest.raises((einops.EinopsError, ValueError)):
        einops.rearrange(np.zeros((4, 6)), pattern, **sizes)
    with pytest.raises(ia.IndexAlgError, match=cause) as caught:
        from_einops(pattern, (4, 6), **sizes)
    assert str(caught.value).splitlines()[-1] == " " * (2 + column) + "^"


def test_a_size_for_no_axis():
    with pytest.raises(ia.IndexAlgError, match="no axis z"):
        from_einops("a -> a", [4], z=2)


def test_a_given_size_stays_the_extent_beside_one_that_is_inferred():
    layout = from_einops("t (qkv h d) -> qkv h t d", ["T", "D"], qkv=3, h=8)
    assert layout.transformed_shape[:2] == (3, 8)
    assert layout.padding is sympy.false


@pytest.mark.parametrize(
    ("pattern", "sizes"),
    [
        ("h d -> (h g) d", {"g": 3}),
        ("h d -> (g h) d", {"g": 1}),
        ("h d -> d 2 (3 h 2) ()", {}),
        ("... d -> g (d ...) 1", {"g": 2}),
        ("(a b) (c d) -> (d g a) (c 2 b)", {"g": 2, "b": 2, "c": 3}),
        ("h d -> h g d", {"g": 0}),
    ],
)
def test_a_gather_does_what_repeat_does(pattern, sizes):
    import einops

    array = np.arange(24).reshape(4, 6)
    expected = einops.repeat(array, pattern, **sizes)
    assert np.array_equal(from_einops(pattern, (4, 6), **sizes).gather(array), expected)
    assert np.array_equal(
        from_einops(pattern, ("H", "D"), **sizes).bind(H=4, D=6).gather(array), expected
    )


@pytest.mark.parametrize("shape", [("m", "n"), ("d", "n"), ("n", "d"), ("m", "n + 1")])
def test_a_size_may_have_the_name_of_another_axis(shape):
    layout, values = from_einops("n d -> d n", shape), {"m": 2, "n": 3, "d": 5}
    bound = layout.bind(**{name: values[name] for name in layout.sizes})
    check(bound, "n d -> d n", [eval(extent, {}, values) for extent in shape], {})
