"""The shape rule, which stored arrays depend on."""

import contextlib
import itertools

import pytest
import sympy

import indexalg as ia
from tests import oracle

parse, R = ia.IndexMap.parse, ia.Range


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("i -> i // 4, i % 4", [3], (1, 4)),
        ("i, j -> i * 33 + j", [32, 32], (1056,)),
        ("i -> 2 * i + 1", [4], (8,)),
        ("i -> 2 * i", [4], (8,)),
        ("i -> (2 * i) // 1", [4], (7,)),
        ("i -> i + 2", [8], (10,)),
        ("i, j -> i + j", [4, 4], (7,)),
        ("i -> i // 4 * 4 + i % 4", [6], (8,)),
        ("i -> 12 - 3 * i", [5], (15,)),
        ("i -> i - i % 4", [8], (8,)),
        ("i -> i & 12", [3], (16,)),
        ("i, j -> i ^ j", [21, 3], (24,)),
        ("i, j -> i | j", [5, 5], (8,)),
        ("i, j -> i * j", [4, 5], (13,)),
        ("i -> min(i, 9 - i)", [10], (5,)),
        ("i -> min(i, 10**12 - i)", [10**12], (10**12 // 2 + 1,)),
        ("i -> i & -4", [10], (9,)),
        ("i -> i * i % 7", [2], (7,)),
        ("i -> 3, i", [2], (4, 2)),
        ("-> 0", [], (1,)),
        ("i -> i // 4, i % 4", [0], (0, 4)),
        ("i -> i + 2", [0], (2,)),
        ("i, j -> i * 33 + j", [0, 32], (0,)),
        ("i -> i // 4, i % 4", [2**70 + 1], (2**68 + 1, 4)),
    ],
)
def test_static_shapes(text, shape, expected):
    found = parse(text).map_shape(shape)
    assert found == expected
    assert all(type(extent) is int for extent in found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("i, j -> i // t, i % t * n + j", ["n + 3", "n"]),
        ("i, j -> 2 * i + j, 3 * (n - 1 - i)", ["n", "t"]),
        ("i, j -> i ^ j", ["n", "t"]),
        ("i -> i ^ (i >> 1) & 6", ["3 * n"]),
        ("i, j -> i * t + j + i % 2 * (t - 1 - 2 * j)", ["n", "t"]),
        ("i -> min(2 * i, 2 * (n - 1 - i) + 1)", ["n"]),
        ("i -> min(i, 3)", ["n"]),
        ("i -> " + " + ".join(f"min(i, {k})" for k in range(2, 14)), ["n"]),
    ],
)
def test_a_symbolic_shape_is_the_static_one_at_each_size(text, shape):
    m = parse(text)
    formulas = m.map_shape(shape)
    for sizes in ({"n": n, "t": t} for n in range(1, 10) for t in range(1, 7)):
        bound = m.subs(
            {
                name: sizes[name]
                for name in "nt"
                if sympy.Symbol(name) in sympy.Tuple(*m.final_indices).free_symbols
            }
        )
        static = bound.map_shape([oracle.value(extent, **sizes) for extent in shape])
        assert tuple(oracle.value(extent, **sizes) for extent in formulas) == static


def test_an_extent_that_may_be_zero():
    n = sympy.Symbol("n", nonnegative=True, integer=True)
    m = parse("i -> i // 4, i % 4, 3 * i + 1")
    assert tuple(sympy.sympify(e).subs(n, 0) for e in m.map_shape([n])) == m.map_shape([0])


def test_assumptions_shorten_a_shape():
    assert str(parse("i -> i // 4, i % 4").map_shape(["n"], assume=["n % 4 == 0"])) == "(n//4, 4)"
    assert str(parse("i, j -> i * lda + j").map_shape(["m", "n"], assume="lda >= n")) == "(lda*m,)"


def test_ranges_start_where_the_image_does():
    m = parse("i, j -> i - 3, j // 4")
    assert m.map_ranges([5, range(6, 14)]) == (R(-3, 2), R(1, 4))
    assert m.map_ranges([R.from_min_extent("k", 2), 4])[0] == R("k - 3", "k - 1")


def test_tight_ranges():
    m = parse("i -> 3 * i, i % 8, i - i % 4")
    assert m.map_ranges([6], tight=True) == (R(0, 16), R(0, 6), R(0, 5))
    assert m.map_ranges([10**12], tight=True)[1:] == (R(0, 8), R(0, 10**12 - 3))


@pytest.mark.parametrize(
    ("text", "shape"),
    [("i -> i - 1", [4]), ("i -> 3 - i", ["n"]), ("i -> i + c", [4]), ("i -> i % -4", [4])],
)
def test_a_map_that_goes_negative_has_no_shape(text, shape):
    assert "goes negative" in str(oracle.refusal(parse(text).map_shape, shape))


def test_assumptions_that_cannot_be_used_are_refused():
    m = parse("i -> i")
    assert "n is negative" in str(oracle.refusal(m.map_shape, ["n"], assume=["n < 0"]))
    assert "no sizes meet" in str(oracle.refusal(m.map_shape, ["n"], assume=["3 < n < 2"]))
    assert "is false" in str(oracle.refusal(m.map_shape, [8], assume=["1 > 2"]))
    assert "negative" in str(oracle.refusal(m.map_shape, ["-n - 1"]))
    assert "is an index" in str(oracle.refusal(m.map_shape, [8], assume=["i < 4"]))
    assert "sympy.Eq" in str(oracle.refusal(m.map_shape, ["n"], assume=[sympy.Symbol("n") == 4]))


def test_caps_on_the_sizes_leave_a_ragged_shape_decided():
    rows = "min(M - p // (G*N) * G, G)"
    text = f"p -> p // (G*N) * G + p % {rows}, p % (G*N) // {rows}"
    layout = ia.Layout(text, ["M*N"], assume=["M*N < 2**20", "G <= 8"])
    assert str(layout.transformed_shape) == "(M, N)"


@pytest.mark.parametrize("outputs", ["i, j", "m*i + j", "i + j, j // 4", "n - 1 - i, 2*j"])
@pytest.mark.parametrize(
    "where", ["j <= i", "2*j <= i", "i - 2 <= j <= i + 1", "i - w <= j <= i", "j // 4 <= i // 4"]
)
def test_a_mask_on_an_oblong_has_its_exact_shape(outputs, where):
    layout = ia.Layout(f"i, j -> {outputs}", ("n", "m"), where=where, assume="w >= 0")
    for n, m, w in itertools.product([1, 2, 5, 9], [1, 3, 5, 12], [0, 3]):
        sizes = {"n": n, "m": m, "w": w}
        cells = eval(f"[({outputs},) for i in range(n) for j in range(m) if {where}]", sizes)
        wanted = [max(axis) + 1 for axis in zip(*cells)]
        assert [eval(str(extent), sizes) for extent in layout.transformed_shape] == wanted


def check_is_least(text, shape, where):
    (extent,) = ia.Layout(text, shape, where=where, transformed_shape="tight").transformed_shape
    for n, m, t in itertools.product(range(1, 5), range(1, 4), (1, 2, 3, 5, 6, 11, 40)):
        sizes = {"n": n, "m": m, "t": t}
        is_stored = oracle.function(f"{text.partition(':')[0]}: {where or True}", sizes)
        cells = [cell for at, (cell,) in oracle.image(text, shape, sizes).items() if is_stored(*at)]
        assert oracle.value(extent, **sizes) == max(cells) + 1, sizes


@pytest.mark.parametrize(
    ("output", "shape", "where"),
    [
        ("(i + j) % t", ["n", "m"], None),
        ("(i + j + 1) % t", ["n", "m"], None),
        ("(i - j + m - 1) % t + 2", ["n", "m"], None),
        ("(2 * i + j) % t", ["n", 3], None),
        ("(i + j * n) % t", ["n", "m"], None),
        ("((i * m + j) * n + k) % t", ["n", "m", "n"], None),
        ("(i + j) % t", ["n", "n"], "j <= i"),
    ],
)
def test_a_sum_without_gaps_has_a_tight_remainder(output, shape, where):
    check_is_least(oracle.map_text(len(shape), [output]), shape, where)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "shape", "where"),
    [
        ("(i + j + 2) % t", ["n", "m"], None),
        ("(i - j) % t", ["n", "m"], None),
        ("(3 * i + j) % t", ["n", 2], None),
        ("(i * n + j) % t", ["n", "n"], "j <= i"),
        ("(i + j) % t", ["n", "m"], "(i + j) % 2 == 0"),
        ("(i + j + 2) % t", [1, "m"], "m % (i + 1) == 0"),
        ("(i + 2 * j) % 4", [1, "m"], "j % (i + 1) == 0"),
    ],
)
def test_a_sum_with_gaps_is_not_taken_to_reach_its_bound(output, shape, where):
    with contextlib.suppress(ia.UndecidedError):
        check_is_least(oracle.map_text(len(shape), [output]), shape, where)
