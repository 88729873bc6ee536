"""Results are ordinary sympy, and keep their value through all that sympy does to them."""

import itertools
import math
import pickle
import random

import numpy as np
import pytest
import sympy

import indexalg as ia

TEXTS = [
    "(8*(x % 4)) % 64",
    "(2*x) % 8 % 4",
    "((2*x + 2)*y) % 6",
    "x // 49",
    "2*(x//4) - 3*(y % 5)",
    "-(x//4)",
    "y + (-x)//4",
    "y - (-x) % 3",
    "x//(4*y*y + 1)",
    "(x % 3)**2 * y",
    "x // -3 + x % -3",
    "(x ^ y) + 1",
    "-2*(x | y) - (x & y)",
    "x ^ (y | 3) ^ -5",
    "min(x, y) - 2*max(x, 3)",
    "x << y % 4",
]
POINTS = list(itertools.product([-49, -3, 0, 2, 3, 49], [-2, 0, 1, 7]))


def _result(text):
    m = ia.IndexMap.parse(f"x, y -> {text}")
    return m.initial_indices, m.final_indices[0]


@pytest.mark.slow
@pytest.mark.parametrize("text", TEXTS)
def test_every_way_of_evaluating_agrees_with_python(text):
    symbols, result = _result(text)
    truth = [eval(text, {}, {"x": x, "y": y}) for x, y in POINTS]
    variants = [result, pickle.loads(pickle.dumps(result)), sympy.simplify(result), result.expand()]
    for expr in variants:
        assert [expr.subs(dict(zip(symbols, point))) for point in POINTS] == truth
        assert [expr.xreplace(dict(zip(symbols, point))) for point in POINTS] == truth
        assert [eval(str(expr), {}, {"x": x, "y": y}) for x, y in POINTS] == truth
    for modules in (None, "math", "numpy"):
        assert [sympy.lambdify(symbols, result, modules)(*point) for point in POINTS] == truth
    on_arrays = sympy.lambdify(symbols, result, "numpy")(*np.array(POINTS).T)
    assert on_arrays.dtype.kind == "i" and on_arrays.tolist() == truth
    assert not result.has(sympy.floor, sympy.Mod)
    assert pickle.loads(pickle.dumps(result)) == result
    assert "operatorname" not in sympy.latex(result)


@pytest.mark.parametrize("modules", [None, "math", "numpy"])
def test_lambdify_is_exact_past_64_bits(modules):
    symbols, result = _result("x // 3 + min(x, y) % 7")
    assert sympy.lambdify(symbols, result, modules)(2**70, 2**71) == 2**70 // 3 + 2**70 % 7


def test_results_equal_what_operators_build():
    (x, y), result = _result("32*x + y + 2*(x//4) + n*y + x % 3 + 5")
    n = sympy.Symbol("n")
    assert result == 32 * x + (n + 1) * y + 2 * ia.FloorDiv(x, 4) + ia.FloorMod(x, 3) + 5


@pytest.mark.slow
def test_a_predicate_is_made_of_sympys_own_parts():
    m = ia.IndexMap.parse("i, j -> i // 4, i % 4, 2*j + 3")
    inverse, padding = m.non_surjective_inverse([6, 3])
    a, b, c = inverse.initial_indices
    assert padding == sympy.Or(4 * a + b >= 6, c < 3, sympy.Ne(ia.FloorMod(c, 2), 1))
    assert pickle.loads(pickle.dumps(padding)) == padding
    for cell in itertools.product(range(2), range(4), range(8)):
        truth = 4 * cell[0] + cell[1] >= 6 or cell[2] not in (3, 5, 7)
        assert bool(padding.subs(dict(zip((a, b, c), cell)))) == truth
    assert sympy.simplify(padding).subs({a: 0, b: 0, c: 4}) is sympy.true


def test_latex_is_mathematics():
    assert sympy.latex(ia.ceildiv("n", 4)) == r"\left\lfloor \frac{n + 3}{4} \right\rfloor"


@pytest.mark.slow
def test_an_or_has_its_parts_in_the_order_of_sympy():
    rng = random.Random(0)
    for _ in range(60):
        names = rng.sample(["a", "b", "B", "i_0", "i10", "i2", "x", "y", "z"], 3)
        forms = ["{0} // {1}, {0} % {1}", "{0} % {1}, {0} // {1}", "{0} + {1}", "{1} * {0}"]
        outputs = [rng.choice(forms).format(name, rng.choice([2, 4, "t"])) for name in names]
        shape = [rng.choice([5, 7, "n", "m + 1"]) for _ in names]
        layout = ia.Layout(f"{', '.join(names)} -> {', '.join(outputs)}", shape, assume="t >= 1")
        assert layout.padding.args == tuple(sympy.ordered(layout.padding.args))


@pytest.mark.slow
def test_an_or_is_assembled_as_sympy_itself_does():
    """`to_sympy` fills in a private field of `Or`. A sympy that keeps other fields fails here."""
    padding = ia.Layout("i, j -> i // 4, i % 4, j // 3, j % 3", [6, 7]).padding
    own = sympy.Or(*padding.args)

    def fields(value):
        slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
        return {name for name in slots if hasattr(value, name)} | set(vars(value))

    assert fields(padding) - {"_numpycode"} == fields(own)  # that one is a printer's hook
    assert (padding, hash(padding), padding.args) == (own, hash(own), own.args)
    extra = sympy.Symbol("x") > 0
    assert (padding | extra, ~padding, padding.simplify()) == (own | extra, ~own, own.simplify())


@pytest.mark.parametrize(
    ("function", "truth"),
    [(ia.ceildiv, lambda a, b: -(-a // b)), (ia.minimum, min), (ia.maximum, max)],
)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (np.array([2**53 + 1, 2**64 - 1], "u8"), np.array([1, -3], "i8")),
        (np.array([-128, 127], "i1"), np.array([-1, 2], "i1")),
        (np.array([255, 0], "u1"), np.array([2, 7], "u1")),
        (np.array([-(2**63), 2**63 - 1]), np.array([-1, 2])),
    ],
)
def test_functions_of_integer_arrays_are_exact(function, truth, left, right):
    assert function(left, right).tolist() == list(map(truth, left.tolist(), right.tolist()))
    assert function(left, sympy.Integer(2)).tolist() == [truth(a, 2) for a in left.tolist()]
    assert function(np.array([1.5, 7.0]), 2).tolist() == [truth(1.5, 2), truth(7.0, 2)]


N, X = sympy.symbols("n x")


@pytest.mark.parametrize(
    "replace",
    [
        lambda expr, values: expr.subs(values),
        lambda expr, values: expr.subs(values, simultaneous=True),
        lambda expr, values: expr.xreplace(values),
    ],
)
@pytest.mark.parametrize("side", ["x // n", "x % n + 1", "isqrt(n - 1)", "(4, 7)[n - 1]"])
def test_substitution_keeps_a_side_guarded(replace, side):
    guarded = 2 * ia.where("n > 0", side, 3) + 1
    for n in range(3):
        truth = 2 * eval(f"{side} if n > 0 else 3", {"n": n, "x": 5, "isqrt": math.isqrt}) + 1
        assert replace(guarded, {N: n, X: 5}) == truth


def test_a_division_that_cse_takes_from_its_guard_is_refused_at_zero():
    results = [ia.where("n > 0", "x // n", 0), ia.where("n > 0", "x // n + 1", 7)]
    with pytest.raises(ia.IndexAlgError, match="divisor is zero") as caught:
        for _, step in sympy.cse(results)[0]:
            step.subs({N: 0, X: 5})
    assert isinstance(caught.value, ZeroDivisionError)


@pytest.mark.parametrize("text", ["n*n", "3*n*n*x - n**3", "(n // 2)**2 + 1", "x // (n*n)"])
def test_a_power_in_a_result_is_sympys_own_but_stays_an_integer_in_c(text):
    result = ia.IndexMap.parse(f"n, x -> {text}").final_indices[0]
    assert "pow" not in sympy.ccode(result)
    rebuilt = sympy.sympify(sympy.srepr(result), vars(ia))
    assert result == rebuilt and rebuilt == result and hash(result) == hash(rebuilt)
    assert result - rebuilt == 0 and pickle.loads(pickle.dumps(result)) == result
    assert result.subs({N: 7, X: 100}) == eval(text, {"n": 7, "x": 100})


def test_sympy_prints_a_range():
    span = ia.Range(17, "n // 2")
    assert sympy.latex(span) == r"\left[17,\ \left\lfloor \frac{n}{2} \right\rfloor\right)"
    assert sympy.sstr(span) == sympy.pretty(span) == sympy.srepr(span) == "Range(17, n//2)"
