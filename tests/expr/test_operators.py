"""Every operator of the table, through every back end, against Python's own arithmetic."""

import bisect
import copy
import dataclasses
import itertools
import math
import operator
import pickle
import random
import subprocess

import numpy as np
import pytest
import sympy

import indexalg as ia
from indexalg.expr.bounds import Intervals, magnitude
from indexalg.expr.evaluate import evaluate, evaluate_arrays
from indexalg.expr.form import index, node
from indexalg.expr.latex import LatexPrinter
from indexalg.expr.operators import OPERATORS, Operator
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import Reader
from indexalg.expr.tables import table_of
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.layout import layout_of
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from tests.codegen import compiled, in_triton

SIGNED = range(-9, 10)
GRID, SORTED = ((5, -3, 0), (2, 2, 300)), (-4, 0, 0, 3, 7)
LOOKUP, SEARCH = table_of(GRID).lookup, table_of(SORTED).search
KNOWN = {"isqrt": math.isqrt, "bisect": bisect.bisect}
# symbol: what it means, the range of each operand, and its LaTeX on x and y
TRUTH = {
    "//": (operator.floordiv, [SIGNED, range(-4, 0)], r"\left\lfloor \frac{x}{y} \right\rfloor"),
    "%": (operator.mod, [SIGNED, range(1, 6)], r"x \bmod y"),
    "^": (operator.xor, [SIGNED, SIGNED], r"x \oplus y"),
    "|": (operator.or_, [SIGNED, SIGNED], r"x \mathbin{|} y"),
    "&": (operator.and_, [SIGNED, SIGNED], r"x \mathbin{\&} y"),
    "min": (min, [SIGNED, SIGNED], r"\min\left(x,\ y\right)"),
    "max": (max, [SIGNED, SIGNED], r"\max\left(x,\ y\right)"),
    "1 <<": (lambda k: 2**k, [range(9)], "2^{x}"),
    "bit_length": (
        lambda x: len(f"{abs(x):b}".lstrip("0")),
        [range(-20, 21)],
        r"\operatorname{bitlength}\left(x\right)",
    ),
    "isqrt": (
        lambda x: sum(k * k <= x for k in range(1, 9)),
        [range(70)],
        r"\left\lfloor \sqrt{x} \right\rfloor",
    ),
    "if <": (
        lambda x, y, z, w: z if x < y else w,
        [range(-2, 1)] * 4,
        r"\left\{z \text{ if } x < y,\ \text{else } w\right\}",
    ),
    "if ==": (
        lambda x, y, z, w: z if x == y else w,
        [range(-2, 1)] * 4,
        r"\left\{z \text{ if } x = y,\ \text{else } w\right\}",
    ),
    LOOKUP.symbol: (
        lambda x, y: GRID[x][y],
        [range(2), range(3)],
        r"\mathrm{((5,\ -3,\ 0),\ (2,\ 2,\ 300))}\left[x, y\right]",
    ),
    SEARCH.symbol: (
        lambda x: sum(entry <= x for entry in SORTED),
        [SIGNED],
        r"\operatorname{bisect}\left(\mathrm{(-4,\ 0,\ 0,\ 3,\ 7)},\ x\right)",
    ),
}
NAMES = ["x", "y", "z", "w"]


@pytest.mark.slow
@pytest.mark.parametrize("op", [*OPERATORS, LOOKUP, SEARCH], ids=lambda op: op.node)
def test_an_operator_through_every_back_end(op, tmp_path):
    meaning, ranges, latex = TRUTH[op.symbol]
    names, points = NAMES[: op.arity], list(itertools.product(*ranges))
    expr = node(op, *map(index, range(op.arity)))
    truth, columns = [meaning(*point) for point in points], list(np.array(points).T)

    assert [evaluate([expr], point)[0] for point in points] == truth
    assert evaluate_arrays([expr], columns)[0].tolist() == truth
    huge = [column.astype(object) + 0 for column in columns]
    assert evaluate_arrays([expr + 2**70], huge)[0].tolist() == [2**70 + v for v in truth]

    for box in itertools.product(*[_subranges(each) for each in ranges]):
        known = Intervals.of_indices([(each[0], each[-1]) for each in box])
        values = [meaning(*point) for point in itertools.product(*box)]
        lo, hi = known.interval(expr)
        assert lo <= min(values) and max(values) <= hi
        assert magnitude(known, [expr]).largest >= max(map(abs, values))

    text = expr_text(expr, names)
    assert [eval(text, KNOWN, dict(zip(names, point))) for point in points] == truth

    symbols = sympy.symbols(names)
    result = SympyBuilder({}, symbols).result(expr)
    assert Reader(indices={name: index(k) for k, name in enumerate(names)}).expr(result) == expr
    assert pickle.loads(pickle.dumps(result)) == result and copy.deepcopy(expr) == expr
    assert [result.subs(dict(zip(symbols, point))) for point in points] == truth
    assert [eval(str(result), KNOWN, dict(zip(names, point))) for point in points] == truth
    assert sympy.lambdify(symbols, result, "numpy")(*columns).tolist() == truth
    assert list(itertools.starmap(sympy.lambdify(symbols, result, "math"), points)) == truth

    code, modules = sympy.pycode(result), {"math": math, "bisect": bisect}
    assert [eval(code, modules, dict(zip(names, point))) for point in points] == truth
    assert _computed_in_c(sympy.ccode(result), names, points, tmp_path) == truth
    assert LatexPrinter(names).latex(expr) == sympy.latex(result) == latex

    case = compiled.Case(_with_operands_shifted(op, ranges))
    compiled.check_python(case)
    compiled.check_c([case], tmp_path)


@pytest.mark.parametrize("op", [*OPERATORS, LOOKUP, SEARCH], ids=lambda op: op.node)
def test_an_operator_in_triton(op, tmp_path):
    """Apart from the other back ends, which need no peer."""
    layout = _with_operands_shifted(op, TRUTH[op.symbol][1])
    in_triton.check_triton(compiled.Case(layout, functions=("forward",)), tmp_path)


def _computed_in_c(text, names, points, folder):
    calls = [f'printf("%lld ", f({", ".join(map(str, point))}));' for point in points]
    (folder / "inline.c").write_text(
        "#include <math.h>\n#include <stdio.h>\n"
        f"long long f({', '.join(f'long long {name}' for name in names)}) {{ return {text}; }}\n"
        f"int main(void) {{ {' '.join(calls)} }}\n"
    )
    subprocess.run(["gcc", "-std=c99", "inline.c", "-o", "inline", "-lm"], cwd=folder, check=True)
    return list(map(int, subprocess.check_output([folder / "inline"]).split()))


def test_nested_operators_and_powers_as_c(tmp_path):
    text = "-((x * x * y - 7) // -3 % 5) * 2 + (x // 4) * (x // 4) % 3 - (x - y) // (y % 3 + 1)"
    result, points = ia.simplify(text), list(itertools.product(SIGNED, SIGNED))
    truth = [eval(text, {"x": x, "y": y}) for x, y in points]
    assert _computed_in_c(sympy.ccode(result), "xy", points, tmp_path) == truth


@pytest.mark.parametrize(
    "text", ["(1 if x < y else 2) * 2000000000", "bisect((1, 4), x) * 2000000000", "x * x // 3"]
)
def test_c_of_a_result_keeps_64_bits_and_its_brackets(text, tmp_path):
    result = ia.simplify(text).subs("x", sympy.sympify("x + 1"))
    points = list(itertools.product(SIGNED, SIGNED))
    truth = [eval(text, KNOWN, {"x": x + 1, "y": y}) for x, y in points]
    assert _computed_in_c(sympy.ccode(result), "xy", points, tmp_path) == truth


def _subranges(values):
    ends = sorted({0, 1, len(values) // 2, len(values) // 2 + 1, len(values) - 1, len(values)})
    return [values[a:b] for a, b in itertools.combinations(ends, 2)]


def _with_operands_shifted(op, ranges):
    """A layout that keeps its indices, and has the operator's value as its last output."""
    indices = [index(k) for k in range(op.arity)]
    value = node(op, *[x + each.start for x, each in zip(indices, ranges)])
    formula = Formula.of(NAMES[: op.arity], [*indices, value + 40])
    return layout_of(Analysis(formula, [(0, len(each)) for each in ranges]))


def test_an_operator_that_is_half_defined_is_refused():
    fields = {
        field.name: getattr(OPERATORS[0], field.name) for field in dataclasses.fields(Operator)
    }
    for missing in fields:
        with pytest.raises(TypeError, match=missing):
            Operator(**{name: value for name, value in fields.items() if name != missing})


@pytest.mark.parametrize(
    ("text", "value"),
    [("i * i * 4", 2**64), ("1 << i // 2**25", 2**64), ("(i << 40) % 7", 2**71 % 7)],
)
def test_what_would_overflow_is_computed_exactly(text, value):
    (result,) = ia.IndexMap.parse(f"i -> {text}").map_indices([np.array([2**31])])
    assert result.tolist() == [value]


@pytest.mark.parametrize(
    ("then", "otherwise", "dtype"),
    [
        (np.array([1, 2], "int8"), 100, "int8"),
        (np.array([1, 2], "int8"), 1000, "int64"),
        (np.array([1, 2], "uint8"), -1, "int64"),
        (np.array([2**63 + 1, 2], "uint64"), np.array([-1, -1]), "object"),
        (3, 2**70, "object"),
        (np.array([0.5, 1.5]), 2, "float64"),
    ],
)
def test_where_keeps_the_value_of_each_side(then, otherwise, dtype):
    chosen = ia.where(np.array([True, False]), then, otherwise)
    sides = [np.broadcast_to(np.asarray(side, object), 2) for side in (then, otherwise)]
    assert (chosen.tolist(), chosen.dtype) == ([sides[0][0], sides[1][1]], dtype)


@pytest.mark.parametrize("condition", ["n > 0", sympy.Symbol("n")])
def test_where_takes_no_formula_beside_an_array(condition):
    with pytest.raises(ia.IndexAlgError, match="no formula"):
        ia.where(condition, np.arange(3), 0)


def long_expression(rng, depth):
    """Text whose parts are often constants, or beyond 64 bits."""
    if not depth:
        return rng.choice(["i", "j", "2", "3", str(2**31), str(2**62), str(2**64 + 1)])
    a, b, c = (long_expression(rng, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [
            *[f"({a} {op} {b})" for op in "+-**^|&"],
            *[f"({a} {op} ({b} ^ i) if {b} ^ i else {c})" for op in ("//", "%")],
            f"({a} if i % 2 else {b})",
            f"({a} if j < {c} else {b})",
            f"min({a}, {b})",
            f"isqrt(abs({a}))",
            f"(5, 2**62, 7)[{a} % 3]",
            f"bisect((0, 3, 2**62), {a})",
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_arrays_give_what_python_does_past_64_bits(seed):
    rng = random.Random(seed)
    for _ in range(60):
        text = f"lambda i, j: [{long_expression(rng, 4)} * {rng.choice([1, 2**62])}]"
        function = eval(text, {"isqrt": math.isqrt, "bisect": bisect.bisect})
        rows = np.array([0, 1, 2, 2**32 + 1])
        for column in (2**32, np.int64(3), np.array([0, 5, 2**40, 1])):
            (got,) = ia.IndexMap(text)(rows, column)
            points = zip(rows.tolist(), np.broadcast_to(column, 4).tolist())
            assert got.tolist() == [function(*point)[0] for point in points], text


def test_a_branch_between_constants_is_not_proved_by_wrapping():
    assert ia.prove("(2 if i % 2 else 3) * 2**62 < 2**63", {"i": 4}) is False


def test_operators_on_arrays_keep_to_the_values():
    assert ia.ceildiv(np.array([1, 255], "uint8"), np.array([2.0, 2.0])).tolist() == [1, 128]
    large = np.array([2**63 + 1, 2], "uint64")
    assert ia.where(np.array([True, False]), large, [3, -1]).tolist() == [2**63 + 1, -1]
    root = sympy.lambdify(n := sympy.Symbol("n"), ia.isqrt(n))
    assert root(np.array([2**64 - 1], "uint64")).tolist() == [2**32 - 1]
    with pytest.raises(ia.IndexAlgError, match="zero"):
        ia.ceildiv(np.array([1.0]), 0)
