import itertools

import pytest
import sympy

import indexalg as ia
from tests import oracle
from tests.trees import BINDINGS

R = ia.Range


@pytest.mark.parametrize(
    ("text", "ranges", "assume", "expected"),
    [
        ("i // 4 * 4 + i % 4", {"i": R(-9, 30)}, [], "i"),
        ("(n*i + j) // n", {"i": "t", "j": "n"}, [], "i"),
        ("(n*i + j) % n", {"i": "t", "j": "n"}, [], "j"),
        ("i // (n*t) * n*t + i // t % n * t + i % t", {"i": "3*n*t"}, [], "i"),
        ("i - i // 8 * 8", {"i": 100}, [], "i % 8"),
        ("i // 3 // 5", {"i": 100}, [], "i//15"),
        ("(i >> 2 << 2) | (i & 3)", {"i": 64}, [], "i"),
        ("(i ^ j) ^ j", {"i": 8, "j": 8}, [], "i"),
        ("(i + 3) % 4", {"i": 2}, [], "3 - 3*i"),
        ("min(i, 9)", {"i": 10}, [], "i"),
        ("(10*i + j) // 25", {"i": 3, "j": 10}, ["10*i + j < 25"], "0"),
        ("(4*i + j) % n", {"i": "n", "j": 4}, ["4*i + j < n"], "4*i + j"),
        ("i // 4", {"i": 64}, ["8 <= i < 12"], "2"),
        ("(i + n) % 2", {"i": 9}, ["n % 2 == 0"], "i % 2"),
        ("n // 2 * 2 + i", {"i": 3}, ["n % 2 == 0"], "i + n"),
        ("i // 2 + (i + 1) // 2", {"i": R(-9, 9)}, [], "i"),
        ("i % 4", {"i": 20, "j": 5}, ["i == 4*j + 1"], "1"),
        ("min(i, 1)", {"i": R("n - 1", "t + 9")}, [], "min(i, 1)"),
        ("(i + 5) % 4", {"i": 32}, ["i % 8 == 0"], "1"),
        ("i % j", {"i": R(20, 24), "j": R(8, 11)}, [], "i - 2*j"),
    ],
)
def test_result_and_value(text, ranges, assume, expected):
    sizes = [b for b in BINDINGS if "n % 2 == 0" not in assume or b["n"] % 2 == 0]
    result = oracle.check_simplify(text, ranges, sizes, assume)
    assert str(result) == expected
    assert ia.simplify(result, ranges, assume=assume) == result


@pytest.mark.parametrize("text", ["(i//2 + 1) * (j//3 + 1)", "(i + j) * (n//4)", "i//2 * (n + 1)"])
def test_multiplying_out_adds_no_division(text):
    result = oracle.check_simplify(text, {"i": 9, "j": 9}, BINDINGS)
    assert oracle.division_count(result) <= oracle.division_count(text)


def test_a_constant_is_a_python_int():
    assert type(ia.simplify("i // 8 + 2", {"i": 8})) is int


def test_a_free_size_may_be_negative_but_one_in_a_divisor_may_not():
    assert str(ia.simplify("min(c, 0)", {})) == "min(c, 0)"
    assert str(ia.simplify("min(c, 0) + i // c", {"i": 5})) == "i//c"


def test_sympy_assumptions_are_used():
    n, i = sympy.Symbol("n", nonnegative=True), sympy.Symbol("i")
    assert ia.simplify("min(n, 0) + i", {i: n}) == i
    assert ia.simplify(ia.FloorMod(sympy.Symbol("k", even=True) + i, 2), {i: 2}) == i


def test_a_range_may_depend_on_an_earlier_index_only():
    assert ia.simplify("j // (i + 1)", {"i": "n", "j": "i + 1"}) == 0
    assert "come before" in str(oracle.refusal(ia.simplify, "j", {"j": "i", "i": 4}))


@pytest.mark.parametrize(
    ("text", "ranges", "assume", "expected"),
    [
        ("l % 16 * 64 + l // 16 * 8", {"l": 32}, [], "8*(l//16) + 64*(l % 16)"),
        ("i % 4 + 5 * (i // 4)", {"i": 99}, [], "i + i//4"),
        ("-(-n // 64)", {}, ["n >= 1"], "(n + 63)//64"),
        ("-(-n // t)", {}, ["n >= 1"], "(n + t - 1)//t"),
        ("i // 3 + (i + 1) // 3 + (i + 2) // 3", {"i": 50}, [], "i"),
        ("10 * (n + 2) % (3 * (n + 2))", {}, ["n >= 0"], "n + 2"),
        ("min(4, 20 - i)", {"i": 20}, ["i % 4 == 0"], "4"),
        ("(i + j) // 16 - i // 16", {"i": 64, "j": 4}, ["i % 4 == 0"], "0"),
        ("(i * n // 2 + j) // (n // 2)", {"i": 3, "j": "n // 2"}, ["n % 4 == 0"], "i"),
        ("(n * i + j) // t", {"i": 3, "j": "t"}, ["n % t == 0", "n >= 1"], "i*(n//t)"),
        ("n // 6 * 6", {}, ["n % 2 == 0", "n % 3 == 0"], "n"),
        ("(n - 1) // 4 * 4", {}, ["n % 4 == 1"], "n - 1"),
        ("i // 4 if i < 4 else i % 4", {"i": 8}, [], "0 if i < 4 else i - 4"),
        ("i if i < 9 else 0", {"i": 8}, [], "i"),
    ],
)
def test_the_form_that_a_person_would_write(text, ranges, assume, expected):
    bindings = [{"n": n, "t": t} for n in range(1, 14) for t in (1, 2, 3)]
    assert str(oracle.check_simplify(text, ranges, bindings, assume)) == expected


@pytest.mark.parametrize(
    ("text", "ranges", "expected"),
    [
        ("2*(i % n) + i // n % 2", {"i": "2*n"}, "i//n + 2*(i % n)"),
        ("t*(i % n) + i // n % 3 + j", {"i": "3*n", "j": 4}, "j + t*(i % n) + i//n"),
        ("64*i - 1016*(i // 16) + i // 128", {"i": 128}, "8*(i//16) + 64*(i % 16)"),
        ("64*i - 1016*(i // 16)", {"i": 128}, "64*i - 1016*(i//16)"),  # or it would grow
        ("(n*i + j) % (4*n)", {"i": "t", "j": "n"}, "j + n*(i % 4)"),
        ("i // 2 - n*(i // (2*n))", {"i": "4*n*t"}, "(i//2) % n"),
    ],
)
def test_strides_show(text, ranges, expected):
    assert str(oracle.check_simplify(text, ranges, BINDINGS, [])) == expected


def test_more_conditions_never_make_a_result_longer():
    text, ranges = "(n * i + 4 * j + k) // 8 + (n + i) % 4 + n // 2", {"i": 6, "j": 2, "k": 4}
    conditions = ["n % 8 == 0", "i % 2 == 0", "i + j < 4"]
    subsets = [
        set(each) for count in range(4) for each in itertools.combinations(conditions, count)
    ]
    counts = [
        oracle.division_count(oracle.check_simplify(text, ranges, [{"n": 8}, {"n": 24}], sorted(s)))
        for s in subsets
    ]
    for (fewer, long), (more, short) in itertools.product(zip(subsets, counts), repeat=2):
        assert not fewer <= more or short <= long
    assert counts[-1] < counts[0]


def test_an_index_that_runs_over_one_tile():
    assert str(ia.simplify("i // 4", {"i": ia.Range("4*n", "4*n + 4")})) == "n"
    nested = {"o": "m", "i": ia.Range("t*o", "t*o + t"), "j": ia.Range("2*i", "2*i + 2")}
    assert str(ia.simplify("i // t + j // 2", nested)) == "i + o"
    assert str(ia.simplify("i // 4", {"i": ia.Range("4*n", "4*n + 5")})) == "i//4"
