"""What is assumed of the sizes, and results at the edge of what is allowed."""

import copy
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
        ("i -> i", ["min(8, n - 8*io)"], [], {"io >= 0", "n >= 1", "n > 8*io"}),
        ("i -> i", ["n >> io"], [], {"io >= 0", "io >= 0 and n >> io >= 1"}),
        ("i -> i", ["n + 2*io"], [], {"n >= 0", "io >= 0", "n + io >= 1"}),
        ("i -> i", ["n + 1"], [], {"n >= 0"}),
        ("i -> i", ["max(n, 1)"], [], {"n >= 0"}),
        ("i -> i", ["n*t"], ["t >= 7"], {"n >= 1", "t >= 7"}),
        ("i -> i", ["n - 1"], [], {"n >= 2"}),
        ("i -> i", ["n - 1"], ["n >= 1"], {"n >= 1"}),
        ("i -> i", ["n - t"], ["n >= t"], {"n >= 1", "t >= 0", "n >= t"}),
        ("i -> i", ["(n + t - 1) // t"], [], {"n >= 1", "t >= 1"}),
        ("i -> i // (t + 1)", [4], [], {"t >= 0"}),
        ("i -> i // (n + t)", [4], [], {"n >= 0", "t >= 0", "n + t != 0"}),
        ("i -> 9 // (i + t)", [4], [], {"t >= 1"}),
        ("i -> i", ["n - n // 2"], [], {"n >= 1"}),
        ("i -> i", ["-(-n // t)"], [], {"n >= 1", "t >= 1"}),
        ("i -> i", [4], ["t == 0 or 8 % t == 0"], {"t == 0 or 8 % t == 0"}),
        ("i -> i", [5], [], set()),
    ],
)
def test_a_layout_lists_its_assumptions(text, shape, assume, expected):
    listed = ia.Layout(text, shape, assume=assume).assumptions
    names = ["io", "lda", "n", "t"]
    for values in itertools.product([-1, 0, 1, 7, 8, 4096, 4097], repeat=len(names)):
        sizes = dict(zip(names, values))
        assert all(eval(each, sizes) for each in listed) == all(
            eval(each, sizes) for each in sorted(expected)
        )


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


@pytest.mark.parametrize(
    ("claim", "extent"),
    [
        ("x + P != x", "n + 2*P"),
        ("n >= 1", "n + 2*P"),
        ("0 <= min(x, n - 1)", "n + 1"),
        ("n > 0", "max(n, 1)"),
        ("P != 0", "n * (P + 1)"),
    ],
)
def test_a_size_may_be_0_where_its_extent_is_not(claim, extent):
    values = ia.find_counterexample(claim, {"x": extent})
    assert 0 <= values["x"] < eval(extent, dict(values)) and not eval(claim, dict(values))


def test_a_size_may_be_0_where_its_divisor_is_not():
    result = ia.simplify("x // max(n, 1)")
    for x, n in itertools.product(range(6), range(4)):
        assert oracle.value(result, x=x, n=n) == x // max(n, 1)


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({"assume": "t == 0 or n % t == 0"}, {0: [3, 2, 1, 0], 2: [3, 2, 1, 0]}),
        ({"where": "t == 0 or i % t == 0"}, {0: [3, 2, 1, 0], 2: [-1, 2, -1, 0]}),
    ],
)
def test_a_divisor_that_an_or_guards_may_be_0(options, stored):
    layout, emitted = ia.Layout("i -> n - 1 - i", ["n"], **options), {}
    exec(ia.emit(layout, "numpy", "flip"), emitted)
    for t, expected in stored.items():
        assert layout.bind(t=t).pack(np.arange(4), pad_value=-1).tolist() == expected
        assert emitted["flip_pack"](np.arange(4), t=t, pad_value=-1).tolist() == expected


@pytest.mark.parametrize("assume", ["(1, 2, 4)[t] <= n", "t == 0 or (1, 2, 4)[t] <= n // t"])
def test_a_packer_fails_at_a_size_past_the_table_of_an_assumption(assume):
    emitted = {}
    exec(ia.emit(ia.Layout("i -> i", ["n"], assume=assume), "numpy", "copy"), emitted)
    assert emitted["copy_pack"](np.arange(40), t=2).tolist() == list(range(40))
    with pytest.raises(IndexError):
        emitted["copy_pack"](np.arange(40), t=7)


def test_a_composed_layout_is_right_at_a_padding_of_0():
    layout = ia.Layout("i -> i", ["n + 2*p"]).then("a -> a + min(p, 1)")
    assert layout.bind(n=3, p=0).pack([1, 2, 3]).tolist() == [1, 2, 3]
    assert layout.bind(n=1, p=1).pack([1, 2, 3]).tolist() == [0, 1, 2, 3]


def test_a_size_keeps_its_limit_when_its_extent_is_bound_away():
    layout = ia.Layout("i -> i + m", ["n*m + 3"]).bind(n=0)
    with pytest.raises(ia.IndexAlgError, match="assumes m >= 0"):
        layout.bind(m=-1)


@pytest.mark.parametrize(
    "assume",
    [
        ["n % 4 == 0", "n % 2 == 1"],
        ["a < b", "b < n", "n < a"],
        ["2*a == 2*n + 1"],
        ["n < 3 or n > 9", "4 <= n <= 8"],
        ["i > 4", "i < 3"],
        ["i % 4 == 2", "i % 2 == 1"],
        ["i >= n"],
    ],
    ids=str,
)
@pytest.mark.parametrize("ask", [ia.prove, ia.find_counterexample, ia.simplify])
def test_conditions_that_cannot_all_hold_are_refused(ask, assume):
    with pytest.raises(ia.IndexAlgError, match=r"no .* meet the assumptions"):
        ask("i < 0", {"i": "n"}, assume=assume)


def test_a_layout_refuses_conditions_that_cannot_all_hold():
    layout = ia.Layout("i -> i // 2", ["n"], assume=["n % 4 == 0", "n % 2 == 1"])
    for name in ("transformed_shape", "inverse", "count", "assumptions"):
        with pytest.raises(ia.IndexAlgError, match="no sizes meet"):
            getattr(layout, name)


def test_an_empty_range_is_no_fault_of_the_conditions():
    assert ia.prove("i < 0", {"i": 0}, assume="i > 3")


def test_sizes_that_equations_pin_are_found():
    assume = ["M == 128", "N == 256", "K == 64"]
    values = ia.find_counterexample("i < 3", {"i": 8}, assume=assume)
    assert values == {"i": 3, "M": 128, "N": 256, "K": 64}


def test_an_extent_that_equations_make_negative_is_refused():
    index_map = ia.IndexMap.parse("i, j -> j % a, (i*b + j) % c")
    with pytest.raises(ia.IndexAlgError, match="negative"):  # they give b = -1 and c = 3
        index_map.right_inverse([4, "b*c"], assume=["b + c == 2", "a + b == 4", "a + c == 8"])


@pytest.mark.parametrize("call", [ia.Layout, ia.IndexMap.map_shape, ia.IndexMap.map_ranges])
def test_an_extent_cannot_name_an_earlier_index(call):
    with pytest.raises(ia.IndexAlgError, match=r'where="j < i \+ 1"'):
        call(ia.IndexMap.parse("i, j -> i, j"), ("n", "i + 1"))
    assert call(ia.IndexMap.parse("n, j -> n, j"), ("n", "n + 1"))


@pytest.mark.parametrize(
    "call",
    [
        lambda i: ia.prove(i != 3, {i: 8}),
        lambda i: ia.prove((i + 1) ** 2 == i**2 + 2 * i + 1),
        lambda i: ia.prove("i > 0", assume=[i != 0]),
        lambda i: ia.simplify(i % 2 == 0),
        lambda i: ia.interior(i != 3, {i: 8}, i),
        lambda i: ia.Layout("i -> i", [4], where=i != 2),
        lambda i: ia.Layout("i -> i", [4], where=["i > 0", np.True_]),
    ],
)
def test_the_bool_of_a_structural_comparison_is_refused(call):
    with pytest.raises(ia.IndexAlgError, match=r"sympy\.Eq or sympy\.Ne"):
        call(sympy.Symbol("i"))
    assert ia.prove(sympy.true) and not ia.prove(sympy.false)


@pytest.mark.parametrize("reopen", [copy.deepcopy, lambda a: eval(repr(a), {"Layout": ia.Layout})])
def test_a_size_in_where_may_have_the_name_of_an_index(reopen):
    n = sympy.Symbol("n")
    for layout in (
        ia.Layout("n, m -> n, m", [n, 4], where=lambda row, col: row < n - 1),
        ia.Layout("n, m -> n, m", ["k", 4], where="n < k - 1").bind(k="n"),
    ):
        assert reopen(layout).bind(n=5).count == 4 * 4


@pytest.mark.parametrize("ranges", [{}, {"x": 20}], ids=["size", "index"])
def test_a_contradiction_keeps_its_alternatives_together(ranges):
    with pytest.raises(ia.IndexAlgError, match=r"\(x < 2 or x >= 10\) and x >= 2"):
        ia.prove("x < 0", ranges, assume=["x < 2 or x > 9", "2 <= x <= 9"])
