"""`find_overflow` against integers that notice when they leave their type."""

import ast
import itertools
import random

import numpy as np
import pytest
import sympy

import indexalg as ia


class _Checked(ast.NodeTransformer):
    def generic_visit(self, node):
        node = super().generic_visit(node)
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Constant) or getattr(
            node, "id", ""
        ) in set("ijnm"):
            return ast.Call(ast.Name("seen", ast.Load()), [node], [])
        return node

    visit_Constant = generic_visit


def _overflows(text, dtype):
    code = compile(
        ast.fix_missing_locations(_Checked().visit(ast.parse(text, mode="eval"))), "", "eval"
    )

    def at(values):
        seen = []
        eval(code, {"seen": lambda value: seen.append(value) or value, **values})
        return min(seen) < np.iinfo(dtype).min or max(seen) > np.iinfo(dtype).max

    return at


def _random_text(rng, depth):
    if not depth:
        return rng.choice(["i", "j", "i", "j", str(rng.randint(1, 12))])
    a, b, c = (_random_text(rng, rng.randrange(depth)) for _ in range(3))
    forms = [f"({a} {op} {b})" for op in "++-*^"] + [f"({a} // 3)", f"({a} % 5)", f"min({a}, {b})"]
    return rng.choice(
        [*forms, f"({a} if {c} < 6 else {b})", f"(1 if {a} < 9 and {b} > 2 else {c})"]
    )


def test_it_agrees_with_enumeration():
    rng, answers = random.Random(0), []
    for _ in range(150):
        text, dtype = _random_text(rng, 4), rng.choice(["int8", "uint8"])
        ranges = {"i": rng.randint(1, 40), "j": rng.randint(1, 20)}
        overflows = _overflows(text, dtype)
        witness = ia.find_overflow(text, ranges, dtype=dtype)
        points = (dict(zip(ranges, p)) for p in itertools.product(*map(range, ranges.values())))
        assert overflows(witness) if witness else not any(map(overflows, points)), text
        answers.append(witness is None)
    assert 20 < sum(answers) < 130


@pytest.mark.parametrize(
    ("text", "ranges", "assume", "fits"),
    [
        ("i*n + j", {"i": "m", "j": "n"}, (), False),
        ("i*n + j", {"i": "m", "j": "n"}, "m*n < 2**31", True),
        ("(i + 1)*n + j - n", {"i": "m", "j": "n"}, "m*n < 2**31", False),
        ("i*n + j", {"i": "m", "j": "n"}, ["m <= 50000", "n <= 50000"], False),
        ("i*n + j", {"i": "m", "j": "n"}, ["m <= 40000", "n <= 50000"], True),
        ("(i + j) // 2", {"i": "n", "j": "n"}, "n < 2**31", False),
        ("i + (j - i) // 2", {"i": "n", "j": "n"}, "n < 2**31", True),
        ("i*4096 - i*4095", {"i": 2**20}, (), False),
        ("i*4096 < n", {"i": 2**20}, "0 <= n < 99", False),
        ("i*4096 if i < 2**19 else 0", {"i": 2**20}, (), True),
        (
            "(i*a*b + j)*n",
            {"i": "m", "j": 4},
            "1 <= a <= 64, 1 <= b <= 64, 1 <= n <= 128, m <= 8192",
            False,
        ),
        ("0 <= i < 2**19 > i*4096", {"i": 2**20}, (), True),
        ("0 <= i <= 2**19 > i*4096", {"i": 2**20}, (), False),
        ("i % 8", {"i": "n"}, (), False),
        ("i // n * n", {"i": 2**31}, "n < 2**31", True),
    ],
)
def test_at_all_sizes(text, ranges, assume, fits):
    witness = ia.find_overflow(text, ranges, assume=assume)
    assert (witness is None) == fits
    assert fits or _overflows(text, "int32")(witness)


def test_the_inputs_of_a_witness_fit_where_they_can():
    assert max(map(abs, ia.find_overflow("m * n").values())) <= 2**31


def test_other_spellings():
    i = sympy.Symbol("i")
    assert ia.find_overflow(4096 * i, {i: 2**20})["i"] >= 2**19
    assert ia.find_overflow(4096 * i, {i: 2**20}, dtype=np.int64) is None
    assert ia.find_overflow("(t := 100 + i) - t", {"i": 40}, dtype="int8")["i"] >= 28
    assert ia.find_overflow("(1, 300)[i] - 128", {"i": 1}, dtype="int16") is None
    assert ia.find_overflow("divmod(i * i, 7)[1] + -128", {"i": 12}, dtype="int8") is None
    assert ia.find_overflow("divmod(i * i, 7)[1]", {"i": 13}, dtype="int8") == {"i": 12}


def test_tvm_is_read_node_by_node():
    from tvm import tirx

    i, j = tirx.Var("i", "int32"), tirx.Var("j", "int32")
    witness = ia.find_overflow(i + j - j, {i: 2**31 - 1, j: 2**31 - 1})
    assert witness["i"] + witness["j"] >= 2**31
    near = range(2**20, 2**20 + 2)
    assert ia.find_overflow((i - j) * 65536, {i: near, j: near}) is None
    with pytest.raises(ia.IndexAlgError, match="may skip"):
        ia.find_overflow(tirx.if_then_else(i < 4, i * j, 0), {i: 8, j: 8})


def test_bad_arguments():
    with pytest.raises(ia.IndexAlgError, match="integer dtype"):
        ia.find_overflow("i", {"i": 4}, dtype="float32")
    with pytest.raises(ia.IndexAlgError, match="zero"):
        ia.find_overflow("8 // i", {"i": 4})
