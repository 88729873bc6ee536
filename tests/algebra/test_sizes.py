"""What is assumed of the sizes, and results at the edge of what is allowed."""

import itertools

import numpy as np
import pytest
import sympy

import indexalg as ia
from tests import oracle
from tests.codegen.compiled import Case, check_c, check_python


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "shape", "assume", "expected"),
    [
        ("i -> i // t, i % t", ["n"], [], {"n >= 1", "t >= 1"}),
        ("i -> i", ["n"], ["n >= 0"], {"n >= 0"}),
        ("i -> i", ["n"], ["n >= 8"], {"n >= 8"}),
        ("i -> i", ["n"], ["n <= 4096"], {"n >= 1", "n < 4097"}),
        ("i, j -> i * lda + j", [4, "n"], ["lda >= n"], {"n >= 1", "lda >= n"}),
        ("i -> i", ["min(8, n - 8*io)"], [], {"io >= 0", "n >= 1", "n >= 8*io"}),
        ("i -> i", ["n >> io"], [], {"io >= 0", "n >= 1"}),
        ("i -> i", ["n - n // 2"], [], {"n >= 1"}),
        ("i -> i", ["-(-n // t)"], [], {"n >= 1", "t >= 1"}),
        ("i -> i", [5], [], set()),
    ],
)
def test_a_layout_lists_its_assumptions(text, shape, assume, expected):
    listed = ia.Layout(text, shape, assume=assume).assumptions
    names = ["io", "lda", "n", "t"]
    for values in itertools.product([-1, 0, 1, 7, 8, 4096, 4097], repeat=len(names)):
        sizes = dict(zip(names, values))
        assert all(eval(each, sizes) for each in listed) == all(eval(e, sizes) for e in expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "ranges", "assume"),
    [
        ("max(4*b + i - 1, 0)", {"i": "min(4, n - 4*b)"}, ["b >= 0"]),
        ("max(4*b + i - 1, 0)", {"i": "min(4, n - 4*b)"}, []),
        ("max(b - 1, 0)", {"i": "min(4, max(n - 4*(b + 1), 0))"}, []),
        ("max(4*b + i - 1, 0)", {"i": "min(4, 2**28 - 4*b)"}, []),
        ("max(b - 1, 0)", {"i": "n >> b"}, []),
        ("min(n, 1) + min(b, 1) + i", {"i": "n + b + 1"}, ["n >= 0", "b > -1"]),
        ("min(i // b, 0) + i % b", {"i": "n"}, ["b < 0"]),
        ("max(i % b, 0)", {"i": "n"}, ["b >= -3", "b != 0"]),
    ],
)
def test_a_default_never_overrides_the_caller(text, ranges, assume):
    result = ia.simplify(text, ranges, assume=assume)
    checked = 0
    for n, b in itertools.product(range(10), range(-3, 4)):
        sizes = {"n": n, "b": b}
        if all(eval(each, dict(sizes)) for each in assume or ["b >= 0"]):
            for i in range(eval(ranges["i"], dict(sizes))):
                assert oracle.value(result, i=i, **sizes) == oracle.value(text, i=i, **sizes)
                checked += 1
    assert checked > 10


EMPTY_AT_SOME_SIZE = [
    ia.Layout("i, j -> i*n + j + 2", [3, "n"], assume=["n >= 0"]),
    ia.Layout("i, j -> i*(n - 1) + j + 2", [3, "n - 1"]),
    ia.Layout("i, j -> (i*n + j) // 4, (i*n + j) % 4 + 1", [3, "n"], assume=["n >= 0"]),
    ia.Layout("i, j -> i*n + j", [3, "n"], assume=["n >= 0"], transformed_shape=["3*n + 2"]),
    ia.Layout("i, j, k -> (i*(n // 2) + j)*2 + k + 1", [2, "n // 2", 2]),
]


@pytest.mark.slow
@pytest.mark.parametrize("layout", EMPTY_AT_SOME_SIZE, ids=lambda each: str(each.index_map))
def test_results_can_be_evaluated_where_an_extent_is_0(layout, tmp_path):
    allowed = [n for n in range(4) if all(eval(each, {"n": n}) for each in layout.assumptions)]
    indices = layout.inverse.initial_indices
    is_padding = sympy.lambdify([*indices, sympy.Symbol("n")], layout.padding)
    for n in allowed:
        bound = layout.bind(n=n)
        taken = set(oracle.image(layout.index_map, bound.shape, {"n": n}).values())
        cells = oracle.points(bound.transformed_shape)
        assert [bool(is_padding(*cell, n)) for cell in cells] == [c not in taken for c in cells]
        if cells:
            assert is_padding(*np.array(cells).T, n).tolist() == [c not in taken for c in cells]
        check_python(Case(layout, {"n": n}))
    check_c([Case(layout, {"n": n}) for n in allowed], tmp_path)
