"""The three ways in, input as people type it, and bad input."""

import functools

import numpy as np
import pytest
import sympy

import indexalg as ia
from tests.oracle import refusal

parse, from_func = ia.IndexMap.parse, ia.IndexMap.from_func
SPLIT = parse("lambda i, j: [j, i // 4, i % 4]")


@pytest.mark.parametrize(
    "text",
    [
        "i, j -> j, i // 4, i % 4",
        "(i, j) -> (j, i//4, i%4)",
        "[i,j]->[j,i//4,i%4,]",
        "  lambda i, j: (j, i >> 2, i & 3)\r\n",
        "lambda i, j: j, i // 4, i % 4",
        "\ufefflambda i,\u00a0j: [j, *divmod(i, 4)]",
        "i, j \u2192 j, i // (5 \u2212 1), i % (2 \u00d7 2)",
        "lambda i, j: [\n\tj,  # column\n\tdivmod(i, 4)[0],\n\ti % 2**2,\n]",
        "lambda a, b: [b, a // 0x4, \\\n a % 4]",
    ],
)
def test_text_as_people_type_it(text):
    assert parse(text) == SPLIT


def test_functions_of_every_kind():
    def tiled(i, j, tile=4):
        return j, *divmod(i, tile)

    functions = [
        tiled,
        functools.partial(tiled, tile=np.int8(4)),
        lambda i, j: [np.int64(1) * j, ia.FloorDiv(i, 4), 3 & i],
        lambda i, j: [j, *parse("i -> i // 4, i % 4").map_indices([i])],
    ]
    assert [from_func(function) for function in functions] == [SPLIT] * 4
    assert from_func(lambda *axes: [axes[1], axes[0] // 4, axes[0] % 4], ndim=2) == SPLIT
    assert from_func(lambda i: ~i + 1) == parse("i -> -i")


def test_sympy_floor_ceiling_mod_min_and_max():
    i, t = sympy.symbols("i t", integer=True)
    m = ia.IndexMap(
        [i], [(i + 1) // 4, sympy.ceiling(i / t), i % t, sympy.Min(i, t, 3), sympy.Max(i, 2)]
    )
    for x in range(-9, 9):
        assert m.subs({t: 5}).map_indices([x]) == (
            (x + 1) // 4,
            -(-x // 5),
            x % 5,
            min(x, 3),
            max(x, 2),
        )


def test_sympy_sizes_inside_a_lambda():
    t = sympy.Symbol("t", positive=True, integer=True)
    m = from_func(
        lambda i: [t * i, i // t, ia.ceildiv(i, t), ia.minimum(t, i), ia.maximum(i, "t", 1)]
    )
    assert m.subs({"t": 4}).map_indices([9]) == (36, 2, 3, 4, 9)
    assert m.final_indices[1].args[1] is t


def test_helpers_on_arrays():
    x = np.array([-5, 0, 5, 127], np.int8)
    assert ia.ceildiv(x, 4).tolist() == [-1, 0, 2, 32]
    assert ia.minimum(x, 1).tolist() == [-5, 0, 1, 1]


def test_one_name_is_one_symbol():
    n = sympy.Symbol("n", positive=True)
    assert parse("i, j -> i, j + n").map_shape([n, "n"]) == (n, 2 * n)
    other = sympy.Symbol("n", integer=True)
    assert "two different" in str(refusal(parse("i, j -> i, j").map_shape, [n, other]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("i -> i / 4", "use //"),
        ("i -> i * 0.5", "float"),
        ("i -> i // 0", "zero"),
        ("i -> i % (i - i)", "zero"),
        ("i -> round(i)", "call"),
        ("i -> __import__('os')", "call"),
        ("i -> i.real", "attribute"),
        ("i, i -> i", "repeated"),
        ("lambda i, i: [i]", "repeated"),
        ("i -> i < 3", "comparison"),
        ("i -> i ** -1", "negative exponent"),
        ("i -> 2 ** i", "constant"),
        ("i -> i << -1", "shift"),
        ("i -> (i", "cannot read"),
        ("i + 1 -> i", "names of indices"),
        ("[i // 4, i % 4]", "a map is written as"),
        ("", "empty"),
        ("i -> AXIS_SEPARATOR, i", "each side"),
        ("i -> i, AXIS_SEPARATOR, AXIS_SEPARATOR, i", "each side"),
    ],
)
def test_bad_text_names_its_cause(text, cause):
    assert cause in str(refusal(parse, text))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda i: i / 4, "use //"),
        (lambda i: i * 0.5, "float"),
        (lambda i: [1.0], "float"),
        (lambda i: i // 0, "zero"),
        (lambda i: [3, 1, 2][i], "table"),
        (lambda i: {0: 1}[i], "table"),
        (lambda i: int(i), "number"),
        (lambda i: np.arange(4)[i], "indexalg.table"),
        (lambda i: sympy.Min(i, 3), "no single value"),
        (lambda i: None, "None"),
        (lambda i: [[i, i]], "no integer"),
        (lambda i: i * sympy.Rational(1, 2), "fraction"),
        (lambda *axes: axes, "ndim"),
        ("i -> i", "no function"),
    ],
)
def test_a_bad_function_names_its_cause(function, cause):
    assert cause in str(refusal(from_func, function))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([4], "rank"),
        ([4, -1], "negative"),
        ([4, 2.5], "float"),
        ([4, "n / 2"], "use //"),
        (8, "list"),
        ([4, True], "no integer"),
    ],
)
def test_a_bad_shape_is_shown_with_the_map(shape, cause):
    message = str(refusal(SPLIT.map_shape, shape))
    assert cause in message and str(SPLIT) in message and "shape:" in message


@pytest.mark.parametrize(
    "text",
    [
        "i" + " " * 100_000,
        "i" + "//2" * 300,
        "(" * 5000 + "i" + ")" * 5000,
        "-" * 5000 + "i",
        "i ** 17",
        "9 ** 9 ** 9",
        "i << 10**9",
        "((2**1000)**4)**4",
        "1" * 5000,
        "(a + b + c + d + e + f + g + h + i)**16",
        "((i**16)**16)",
        ", ".join(["i"] * 300),
    ],
    ids=range(12),
)
def test_input_past_a_limit_is_refused(text):
    message = str(refusal(parse, f"i -> {text}"))
    assert "limit" in message or "nested" in message


def test_limits_leave_room_for_real_use():
    assert parse("i -> i * 2**200 >> 190").map_indices([1]) == (1024,)
    assert parse("i -> i" + " + i" * 500).map_indices([2]) == (1002,)
