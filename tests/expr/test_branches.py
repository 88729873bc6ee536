"""Branches and tables as they are written: in text, in a traced function, and in sympy."""

import functools
import itertools
import math
import pickle

import numpy as np
import pytest
import sympy

import indexalg as ia
from tests import oracle

POINTS = list(itertools.product(range(-2, 9), repeat=2))


def smaller(a, b):
    return min(a, b)


def grouped(p, q, rows=7, columns=3, group=2):
    first = p // (group * columns) * group
    height = max(smaller(rows - first, group), 1)
    return first + p % height, p % (group * columns) // height + q


def by_residue(i, j):
    if i % 3 == 0:
        moved = i
    elif i % 3 == 1:
        moved = i + j
    elif i % 3 == 2:
        moved = 2 * i
    return divmod(moved, 4)


def unrolled(i, j):
    for bit in range(3):
        if j >> bit & 1:
            i += 3**bit
    return [i]


FUNCTIONS = [
    grouped,
    by_residue,
    unrolled,
    lambda i, j: [j, i] if i > j else [i, j],
    lambda i, j: [1 if (i < 2 and j > 0) or i == j else 5, 0 if not 0 <= i < 4 else j],
    lambda i, j: [max(i, j, 3), min([i, j]), abs(i - j), (i < j) * 7],
    lambda i, j: [j // i if i else -1, 9 if i in (1, 4) else 2],
]


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_is_traced_along_each_path(function):
    m = ia.IndexMap.from_func(function)
    truth = [tuple(function(*point)) for point in POINTS]
    columns, results = np.array(POINTS).T, m.final_indices
    assert [m(*point) for point in POINTS] == truth
    assert list(zip(*m(*columns))) == truth
    assert [tuple(oracle.function(m)(*point)) for point in POINTS] == truth
    assert list(zip(*sympy.lambdify(m.initial_indices, results)(*columns))) == truth
    for point, expected in list(zip(POINTS, truth))[::13]:
        at = dict(zip(m.initial_indices, point))
        assert tuple(result.subs(at) for result in results) == expected
    assert ia.IndexMap.parse(str(m)) == m == pickle.loads(pickle.dumps(m))
    assert ia.IndexMap(m.initial_indices, results) == m


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda i: [min(i, 3) // 2], "min(i, 3) // 2"),
        (lambda i: [i % smaller(9 - i // 4, 4)], "i % min(9 - i // 4, 4)"),
        (lambda i: [(i if i < 5 else i + 3) % 4], "(i if i < 5 else i + 3) % 4"),
        (lambda i: [ia.where((i < 2) | ~(i != 7), i, 0)], "i if i < 2 or i == 7 else 0"),
        (lambda i: [ia.where(i % 2, 1, 5)], "5 if i % 2 == 0 else 1"),
        (lambda i: [ia.table([[1, 2], [3, 4]])[i, 1]], "((1, 2), (3, 4))[i][1]"),
        (lambda i: [ia.table(np.uint8([[1, 2]]))[0][i]], "[[1, 2]][0, i]"),
        (lambda i: [ia.isqrt(i)], "math.isqrt(i)"),
    ],
)
def test_a_function_and_its_text_are_one_map(function, text):
    assert ia.IndexMap.from_func(function) == ia.IndexMap.parse(f"i -> {text}")


def test_sympys_piecewise_is_a_branch():
    i = sympy.Symbol("i")
    given = ia.IndexMap([i], [sympy.Piecewise((0, i < 2), (i, i < 5), (7, True))])
    assert given == ia.IndexMap.parse("i -> 0 if i < 2 else i if i < 5 else 7")


def test_a_name_that_one_side_defines_is_not_used_by_another():
    long = "((i * 123457 + j * 7654321) // 1000003 + (i + 987654321) % 1000033) // 7"
    text = f"lambda i, j: [{long} if i < 3 else {long} + j, {long} * 2]"
    printed, truth = oracle.function(ia.IndexMap.parse(text)), oracle.function(text)
    assert all(printed(*point) == truth(*point) for point in POINTS)


def test_square_roots_are_exact_at_any_size():
    values = [k * k + step for k in (2**26 + 1, 2**31 + 5, 3_000_000_000) for step in (-1, 0, 1)]
    assert ia.isqrt(np.array(values)).tolist() == list(map(math.isqrt, values))
    assert ia.isqrt(np.array([10**40 - 1], object)).tolist() == [10**20 - 1]


def endless(i):
    while i >= 8:
        i -= 8
    return [i]


def checked(i):
    assert i < 8
    return [i]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ia.IndexMap.from_func(endless), "more paths than the limit"),
        (lambda: ia.IndexMap.from_func(checked), "where i >= 8: "),
        (lambda: ia.IndexMap.from_func(lambda i: [i] if i < 2 else [i, i]), "other axes"),
        (lambda: ia.IndexMap.from_func(lambda i: [math.isqrt(i)]), "indexalg.isqrt"),
        (lambda: ia.Layout("i -> order[i]", [4]), "write its entries out"),
        (lambda: ia.IndexMap.parse("i -> (0, i)[i]"), "only constants"),
        (lambda: ia.IndexMap.parse("i -> ((0, 1), (2, 3))[i]"), "rank 2"),
        (lambda: ia.IndexMap.parse("i -> bisect((2, 1), i)"), "sorted"),
        (lambda: ia.table([[1], [2, 3]]), "rows of one length"),
        (lambda: ia.table([0.5]), "integers"),
        (lambda: ia.table([2**70]), "64 bits"),
        (lambda: ia.table([]), "at least one entry"),
        (lambda: ia.table(range(2**40)), "limit"),
        (lambda: ia.table([1, 2])[-1], "outside"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    assert cause in str(oracle.refusal(call))


N = sympy.Symbol("n", integer=True)


def by_chiplet(p, grid, chiplets=8):
    each = (grid + chiplets - 1) // chiplets
    tall = grid % chiplets or chiplets
    if p % chiplets < tall:
        return p % chiplets * each + p // chiplets
    return tall * each + (p % chiplets - tall) * (each - 1) + p // chiplets


def reversed_if_odd(p):
    return p if N % 2 == 0 else N - 1 - p


@pytest.mark.parametrize(
    ("traced", "plain"),
    [
        (lambda p: by_chiplet(p, N), by_chiplet),
        (functools.partial(by_chiplet, grid=N), by_chiplet),
        (lambda p: reversed_if_odd(p), lambda p, n: n - 1 - p if n % 2 else p),
        (lambda p, n=N: p + 1 if n > 4 else p, lambda p, n: p + (n > 4)),
        (lambda p: ia.where(N % 2 == 0, p + 1, p), lambda p, n: p + 1 - n % 2),
        (lambda p: p + sympy.floor(N / 2), lambda p, n: p + n // 2),
    ],
)
def test_a_function_can_test_a_sympy_size(traced, plain):
    text = str(ia.IndexMap.from_func(traced))
    for p, n in itertools.combinations(range(20), 2):
        assert eval(text, {"n": n})(p) == [plain(p, n)]
