"""A new language is a table: here one that numpy can run, with no code of its own."""

import itertools

import numpy as np
import pytest

from indexalg.algebra.prove.scope import Scope
from indexalg.codegen.printing import CodePrinter, Language, Module, Namespace
from indexalg.codegen.python_source import PYTHON
from indexalg.expr.conditions import compare, conjunction, disjunction
from indexalg.expr.form import index, index_atom
from indexalg.expr.reader import Reader
from indexalg.expr.spelling import call, enclosing

OPERATORS = {
    "Minimum": call("np.minimum", 2),
    "IfLess": enclosing("np.where(($a) < ($b), $c, $d)", 4),
}
POINTS = list(itertools.product(range(-3, 4), repeat=2))
X, Y = np.array(POINTS).T


class NumpyModule(Module):
    language = Language(PYTHON.dialect._replace(operators=OPERATORS))

    def namespace(self):
        return Namespace(str, ["np", "x", "y"])

    def helper(self, op, helper, width):
        raise AssertionError(f"the table has no {op}")


def printer_of(*exprs):
    module, variables = NumpyModule("", exprs), {index_atom(0): "x", index_atom(1): "y"}
    return CodePrinter(module, module.namespace(), variables, exprs, Scope({}))


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("-(x // 2) - min(x, y) % 3 * 2 + x*x*y", 0),
        ("(x + 7*y) // 3 ^ (x + 7*y) % 3", 1),
        ("1 << (1 << x % 3)", 0),
        ("(x ^ 1 if x < y else -y) * 3", 0),
    ],
)
def test_an_expression_keeps_its_value(text, statements):
    expr = Reader(indices={"x": index(0), "y": index(1)}).expr(text)
    printer, variables = printer_of(expr), {"np": np, "x": X, "y": Y}
    result = printer.text(expr)
    exec("\n".join(printer.statements), variables)
    assert eval(result, variables).tolist() == [eval(text, {"x": x, "y": y}) for x, y in POINTS]
    assert len(printer.statements) == statements


def test_a_claim_is_joined_in_the_words_of_the_dialect():
    x, y = index(0), index(1)
    both = conjunction([compare(x, "<", y), compare(x, "!=", 0)])
    code = printer_of().claim(disjunction([both, compare(y, "==", -2)]))
    truth = [(x < y and x != 0) or y == -2 for x, y in POINTS]
    assert eval(code, {"x": X, "y": Y}).tolist() == truth
