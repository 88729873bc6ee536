import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest
import sympy
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

import indexalg as ia
from indexalg.testing import index_maps, layouts
from indexalg.testing.generator import Options, cases
from indexalg.testing.strategies import DEFAULT_KINDS

FEW = settings(max_examples=25)


def image(text, shape, sizes=None):
    forward = eval(str(text), dict(sizes or {}))
    extents = [eval(str(extent), dict(sizes or {})) for extent in shape]
    return [tuple(forward(*point)) for point in itertools.product(*map(range, extents))]


def assert_injective(cells):
    assert len(set(cells)) == len(cells)
    assert min(map(min, cells)) >= 0


@given(cases(Options(DEFAULT_KINDS, max_size=512)))
def test_the_text_is_injective_in_plain_python(case):
    assert_injective(image(case.text, case.shape))


@given(
    cases(Options(DEFAULT_KINDS, symbolic=True, max_size=128, max_rank=3)),
    st.tuples(*[st.integers(1, 3)] * 4),
)
def test_symbolic_text_is_injective_at_any_sizes(case, values):
    assert_injective(image(case.text, case.shape, dict(zip("nmpt", values))))


@FEW
@given(layouts(symbolic=True))
def test_a_symbolic_layout_has_a_size_and_an_inverse(layout):
    assert any(isinstance(extent, sympy.Expr) for extent in layout.shape)
    assert len(layout.inverse.final_indices) == len(layout.shape)


@FEW
@given(layouts(min_rank=2, max_rank=3, max_extent=5, max_size=100))
def test_rank_and_size_are_bounded(layout):
    assert 2 <= len(layout.shape) <= 3
    assert max(layout.shape) <= 5
    assert math.prod(layout.transformed_shape) <= 100


@pytest.mark.slow
@pytest.mark.parametrize("padding", [True, False])
@pytest.mark.parametrize("kind", ["blocked", "strided", "modular", "swizzle"])
@settings(max_examples=10)
@given(st.data())
def test_padding_is_as_asked(kind, padding, data):
    layout = data.draw(layouts(kinds=kind, padding=padding, max_size=256))
    reached = image(layout.index_map, layout.shape)
    assert (len(reached) < math.prod(layout.transformed_shape)) == padding


@pytest.mark.parametrize(
    ("kind", "absent"), [("blocked", "^-"), ("strided", "^%/"), ("modular", "^/")]
)
@FEW
@given(st.data())
def test_only_the_kinds_asked_for_occur(kind, absent, data):
    assert not set(absent) & set(str(data.draw(layouts(kinds=[kind])).index_map))


@given(index_maps(max_rank=3), st.tuples(*[st.integers(1, 7)] * 3))
def test_a_map_without_a_shape_is_injective_on_any(index_map, extents):
    assert_injective(image(index_map, extents[: len(index_map.initial_indices)]))


@FEW
@given(index_maps((6, 8), padding=False))
def test_a_map_for_a_shape_fills_it(index_map):
    cells = image(index_map, (6, 8))
    assert sorted(cells) == list(itertools.product(*map(range, index_map.map_shape((6, 8)))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "fails", "text", "shape"),
    [
        ({}, lambda layout: True, "i -> i", (1,)),
        ({}, lambda layout: layout.shape[0] > 5, "i -> i", (6,)),
        ({}, lambda layout: len(layout.shape) > 1, "i, j -> i, j", (1, 1)),
        ({"kinds": "blocked"}, lambda layout: layout.padding_count, "i -> i // 2, i % 2", (1,)),
        ({"kinds": "strided"}, lambda layout: layout.padding_count, "i -> i + 1", (1,)),
    ],
)
def test_a_failure_shrinks_to_the_simplest_layout(options, fails, text, shape):
    found = find(layouts(**options), fails, settings=settings(), random=random.Random(0))
    assert found == ia.Layout(text, shape)


@pytest.mark.parametrize(
    ("strategy", "options", "cause"),
    [
        (layouts, {"kinds": ["tiled"]}, "kinds are chosen from blocked, strided"),
        (layouts, {"kinds": []}, "kinds are chosen"),
        (layouts, {"min_rank": 3, "max_rank": 2}, "max_rank must be an integer of at least 3"),
        (layouts, {"kinds": np.zeros((2, 2))}, "kinds are chosen"),
        (layouts, {"symbolic": "no"}, "symbolic must be True or False"),
        (layouts, {"min_rank": 300, "max_rank": 300}, "limit of 256 axes"),
        (layouts, {"max_size": 1.5}, "max_size must be an integer"),
        (layouts, {"padding": "yes"}, "padding must be True, False or None"),
        (layouts, {"padding": True, "max_steps": 0}, "max_steps"),
        (index_maps, {"kinds": "triangular"}, "needs where="),
        (index_maps, {"padding": True}, "depend on a shape"),
        (index_maps, {"shape": (4, 0)}, "an extent must be"),
        (index_maps, {"shape": (4, 4), "max_size": 8}, "too few cells"),
    ],
)
def test_bad_options_are_refused_at_once(strategy, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        strategy(**options)


@FEW
@given(index_maps(max_steps=10**9, kinds="swizzle", max_rank=1))
def test_a_long_chain_stays_readable(index_map):
    assert ia.IndexMap.parse(str(index_map)) == index_map


def test_only_the_strategies_need_hypothesis():
    script = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "import indexalg as ia, indexalg.testing as testing\n"
        "testing.assert_round_trip(ia.Layout('i -> i + 1', [3])); print('checked')\n"
        "testing.layouts()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "checked\n"
    assert 'pip install ".[testing]"' in run.stderr


IRREGULAR = ("blocked", "strided", "piecewise", "table", "triangular")


@pytest.mark.parametrize("symbolic", [False, True])
@given(st.data())
def test_irregular_text_is_injective_where_it_is_stored(symbolic, data):
    case = data.draw(cases(Options(kinds=IRREGULAR, symbolic=symbolic, max_size=128, max_rank=3)))
    sizes = {name: data.draw(st.integers(1, 3)) for name in "nmpt"}
    is_stored = image(f"lambda i, j=0, k=0: [{case.where or True}]", case.shape, sizes)
    cells = image(case.text, case.shape, sizes)
    assert_injective([cell for cell, (flag,) in zip(cells, is_stored) if flag])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sign"), [("piecewise", " if "), ("table", ")["), ("triangular", "where=")]
)
def test_irregular_kinds_occur_only_on_request(kind, sign):
    def has_sign(layout):
        return sign in repr(layout)

    quick = settings(max_examples=40, phases=[Phase.generate])
    find(layouts(kinds=kind, max_size=64), has_sign, settings=quick, random=random.Random(0))
    with pytest.raises(NoSuchExample):
        find(layouts(max_size=64), has_sign, settings=quick, random=random.Random(0))
