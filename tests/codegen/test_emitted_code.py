"""Emitted code, run and compared with plain Python on every cell."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.layout import analysis_of
from indexalg.testing import layouts
from tests.codegen.compiled import Case, check_c, check_python, python_functions
from tests.codegen.examples import large, odd_names, unusual, without_inverse

C_PLUS_PLUS = ("g++", "-x", "c++", "-std=gnu++20")


@st.composite
def cases(draw):
    layout = draw(layouts(max_size=256) | layouts(symbolic=True, max_rank=2, max_steps=3))
    return Case(layout, {name: draw(st.integers(1, 5)) for name in analysis_of(layout).size_names})


def test_generated_layouts_in_c(tmp_path):
    drawn = []

    @settings(max_examples=120)
    @given(cases())
    def collect(case):
        drawn.append(case)

    collect()
    check_c(drawn, tmp_path)


@settings(max_examples=60)
@given(cases())
def test_generated_layouts_in_python(case):
    check_python(case)


@pytest.mark.parametrize("examples", [odd_names, unusual, without_inverse, large])
def test_edge_cases(examples, tmp_path):
    chosen = examples()
    check_c(chosen, tmp_path)
    if examples is not large:
        check_c(chosen, tmp_path, C_PLUS_PLUS)
    for case in chosen:
        check_python(case)


def check_on_arrays(layout, dtype):
    forward, inverse, is_padding = python_functions(layout)
    logical = np.indices(layout.shape).astype(dtype)
    cells = forward(*logical)
    assert np.array_equal(cells, layout.index_map.map_indices(list(logical)))
    assert np.array_equal(inverse(*cells), logical)
    mask = is_padding(*np.indices(layout.transformed_shape).astype(np.uint64))
    assert mask.dtype == bool and np.array_equal(mask, layout.padding_mask())


@settings(max_examples=60)
@given(layouts(), st.sampled_from([np.int64, np.int8, np.uint8]))
def test_python_works_on_arrays_of_any_integer_type(layout, dtype):
    check_on_arrays(layout, dtype)


@pytest.mark.parametrize("text", ["i -> min(i, 3), max(i - 3, 0), 2, 0", "i -> i", "i -> 99*i"])
def test_min_max_and_constants_on_arrays(text):
    check_on_arrays(ia.Layout(text, [9]), np.uint8)


def test_python_is_exact_past_64_bits():
    layout = ia.Layout("i, j -> i * 2**70 + j", [4, 2**70])
    check_python(Case(layout))
    (offsets,) = python_functions(layout)[0](np.arange(4), np.int8(5))
    assert list(offsets) == [i * 2**70 + 5 for i in range(4)]
