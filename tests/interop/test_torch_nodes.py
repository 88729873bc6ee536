"""PyTorch's nodes, in and out, against PyTorch's own evaluation and plain Python."""

import random
import subprocess
import sys

import pytest
import sympy
from torch.utils._sympy import functions as nodes
from torch.utils._sympy.printers import PythonPrinter

import indexalg as ia
from indexalg.interop import to_torch

i, j = sympy.symbols("i j", integer=True, nonnegative=True)
n = sympy.Symbol("n", integer=True, positive=True)
k, d = sympy.symbols("k d", integer=True)
SYMBOLS = {symbol.name: symbol for symbol in (i, j, n, k, d)}


def _points(rng, count=6):
    for _ in range(count):
        naturals = {"i": rng.randrange(40), "j": rng.randrange(9), "n": rng.randrange(1, 7)}
        yield naturals | {"k": rng.randint(-20, 20), "d": rng.randint(-4, 4)}


def _by_torch(expr, point):
    """One symbol at a time, so that PyTorch rewrites what is left at each step."""
    for symbol in sorted(expr.free_symbols, key=str):
        expr = expr.xreplace({symbol: sympy.Integer(point[symbol.name])})
    return expr


def _as_read(given):
    return ia.IndexMap(list(SYMBOLS.values()), [given])


def _torch_tree(rng, depth):
    """Never negative, as PyTorch's own index expressions."""
    if not depth:
        return rng.choice([i, j, n, i + 3])
    a, b = _torch_tree(rng, depth - 1), _torch_tree(rng, rng.randrange(depth))
    c, m = (sympy.sympify(rng.choice([2, 3, 4, 8, n, n + 1])) for _ in range(2))
    return rng.choice(
        [
            lambda: a * c + b,
            lambda: nodes.FloorDiv(a, c),
            lambda: nodes.CeilDiv(a, c),
            lambda: nodes.ModularIndexing(a, c, m),
            lambda: nodes.Mod(a, c),
            lambda: nodes.PythonMod(a - b, c),
            lambda: nodes.Min(a, b, 7),
            lambda: nodes.Max(a - 5, b),
            lambda: nodes.Where((a < b) | sympy.Eq(j, 2), a, b + 1),
        ]
    )()


@pytest.mark.parametrize("seed", range(60))
def test_objects_and_their_text_keep_their_value(seed):
    rng = random.Random(seed)
    given = _torch_tree(rng, 3)
    texts = [str(given)] if given.has(nodes.Where) else [str(given), PythonPrinter().doprint(given)]
    for read in map(_as_read, [given, *texts]):
        for point in _points(rng):
            values = {SYMBOLS[name]: sympy.Integer(value) for name, value in point.items()}
            assert read(*point.values()) == (given.xreplace(values),)


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("ModularIndexing(k, 3, 4)", "k // 3 % 4"),
        ("Mod(k, 4) + PythonMod(k, -3)", "k % 4 + k % -3"),
        ("FloorDiv(k, n) + CleanDiv(k, 2)", "k // n + k // 2"),
        ("CeilDiv(k, n)", "-(-k // n)"),
        ("2*Identity(k + 1)", "2 * k + 2"),
        ("BitwiseFn_bitwise_xor(k, PowByNatural(2, j))", "k ^ 1 << j"),
    ],
)
def test_calls_are_pythons_also_below_zero(text, python):
    given = eval(text, vars(nodes) | SYMBOLS)
    for read in map(_as_read, [text, given, str(given)]):
        for point in _points(random.Random(0), 20):
            assert read(*point.values()) == (eval(python, {}, point),)


@pytest.mark.parametrize(
    "text",
    [
        "floor(k/4 + 1/2)",
        "floor(-k/(3*n) - j/2)",
        "ceiling((k - j)/n)",
        "ceiling(2*floor(k/3)/5)",
        "Piecewise((k, And(k < 0, Not(Eq(j, 2)))), (i, Or(i > 20, Ne(n, 3))), (7, True))",
    ],
)
def test_sympys_text(text):
    given = sympy.sympify(text, SYMBOLS)
    for read in map(_as_read, [text, str(given)]):
        for point in _points(random.Random(0), 20):
            assert read(*point.values()) == (_by_torch(given, point),)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (nodes.TruncToInt(nodes.IntTrueDiv(i, n)), "PyTorch's TruncToInt is not read"),
        ("TruncToInt(i)", "this call is not allowed"),
        ("ModularIndexing(i, 4)", "this call is not allowed"),
        ("ModularIndexing(i, 0, 4)", "is zero"),
        ("floor(i/(1/0))", "is zero"),
        ("Piecewise((i, i < 4))", "this call is not allowed"),
        ("Piecewise(i, (0, True))", "a piece is written"),
    ],
)
def test_what_is_not_read(given, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        _as_read(given)


def test_reading_does_not_import_torch():
    code = "import sys, indexalg as ia; ia.simplify('Mod(i, 2)', {}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


TEMPLATES = [
    "{a} // {c}",
    "{a} % {c}",
    "{a} // {c} % {e}",
    "{a} // {c} // {e}",
    "{a} * {c} + {b}",
    "{a} - {b}",
    "min({a}, {b})",
    "max({a}, {c})",
    "min({a}, {c})",
    "{a} ^ {b}",
    "{a} >> j",
    "{a} if {b} < {c} or j == 1 else {b}",
    "{a} // d if d != 0 else {b}",
]


def _python_tree(rng, depth):
    if not depth:
        return rng.choice("iijkn")
    c, e = rng.choices(["2", "3", "4", "6", "-2", "-3", "n", "-n", "d", "(j + 1)"], k=2)
    a, b = _python_tree(rng, depth - 1), _python_tree(rng, rng.randrange(depth))
    return f"({rng.choice(TEMPLATES).format(a=a, b=b, c=c, e=e)})"


def _assert_same_value(text, rng, count=6):
    written = [to_torch(_as_read(text).final_indices[0]), to_torch(text)]
    for point in _points(rng, count):
        try:
            expected = eval(text, {}, point)
        except ZeroDivisionError:
            continue
        assert [_by_torch(each, point) for each in written] == [expected] * 2, (text, point)
        assert _as_read(written[0])(*point.values()) == (expected,)


@pytest.mark.parametrize("seed", range(60))
def test_written_nodes_have_pythons_value(seed):
    rng = random.Random(seed)
    _assert_same_value(_python_tree(rng, 2 + seed % 2), rng)


@pytest.mark.parametrize(
    "text",
    [
        "i // 2 // -3",
        "i // 2 // d",
        "(-5 - i) % d",
        "max(2 * k, 4 * d) % 6",
        "min(min(5, max(3, k)), max(i, min(1, d)))",
        "i // j if j > 0 else 1 << k if k >= 0 else 0",
    ],
)
def test_pytorchs_wrong_rewrites_are_avoided(text):
    _assert_same_value(text, random.Random(0), 30)


def test_c_remainders_are_used_only_where_nothing_is_negative():
    assert to_torch(ia.FloorMod(ia.FloorDiv(i, 4), n)) == nodes.ModularIndexing(i, 4, n)
    assert to_torch(ia.FloorMod(i - 1, n)) == nodes.PythonMod(i - 1, n)
    assert to_torch(ia.FloorMod(i, d)) == nodes.PythonMod(i, d)
    assert to_torch("i % 4") == nodes.PythonMod(sympy.Symbol("i"), 4)


def test_predicates_and_constants():
    padding = to_torch(ia.Layout("i, j -> i * 8 + j", (3, 5), names=["i"]).padding)
    assert [_by_torch(padding, {"i": y}) for y in range(21)] == [y % 8 >= 5 for y in range(21)]
    guarded = to_torch("d != 0 and 7 // d > 1")
    assert [y for y in range(-2, 6) if _by_torch(guarded, {"d": y})] == [1, 2, 3]
    assert to_torch(3) is sympy.Integer(3)
    assert to_torch(sympy.false) is sympy.false
    assert to_torch(i) is i


@pytest.mark.parametrize(
    ("text", "name"),
    [("(0, 2, 1)[i]", "a table"), ("isqrt(i)", "a square root"), ("bisect((0, 4), i)", "a search")],
)
def test_what_pytorch_cannot_say(text, name):
    with pytest.raises(ia.IndexAlgError, match=f"cannot express {name}"):
        to_torch(text)


@pytest.mark.parametrize(
    "text",
    [
        "((i if i < j else k) + i) % n",
        "(i if i < j else k) * n + i < 4",
        "min(((i if i < j else k) + i) ^ 3, 4)",
        "(i if i < j else k ^ 1) * n + i < 4",
        "max(2 * (i // 2 // n) + j, k) // (n + 1)",
    ],
)
def test_a_sum_with_a_branch_over_undeclared_symbols_can_be_compared(text):
    written = to_torch(text)
    for point in _points(random.Random(0), 20):
        values = {symbol: sympy.Integer(point[symbol.name]) for symbol in written.free_symbols}
        assert written.xreplace(values) == eval(text, {}, point)


def test_a_failure_within_pytorch_is_a_refusal(monkeypatch):
    def fail(*_):
        raise TypeError("Invalid comparison")

    monkeypatch.setattr(nodes, "FloorDiv", fail)
    with pytest.raises(ia.IndexAlgError, match="nodes fail on this with TypeError"):
        to_torch("i // 2")
