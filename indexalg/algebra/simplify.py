"""The public `simplify`: the shortest form that the rules find for one expression."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from indexalg.algebra.question import Question
from indexalg.algebra.rewriting import readable, shortest
from indexalg.budget import budgeted
from indexalg.expr.form import Expr, divisions, node
from indexalg.expr.operators import GROUP
from indexalg.expr.reader import ExprLike, Reader, depth_limited
from indexalg.expr.symbols import Sympy


def _not_multiplied_out(left: Expr, right: Expr) -> Expr:
    def grouped(expr: Expr) -> Expr:
        return (
            node(GROUP, expr)
            if not isinstance(expr, int) and len(expr.terms) + bool(expr.const) > 1
            else expr
        )

    if isinstance(left, int) or isinstance(right, int):
        return left * right
    return grouped(left) * grouped(right)


@depth_limited
@budgeted
def simplify(expr: ExprLike, ranges: Mapping[Any, Any], *, assume: Any = ()) -> Sympy:
    """An expression equal to `expr` on `ranges`, never with more `//` and `%`.

    >>> simplify("(16*i + j) // 4 % 4", {"i": 8, "j": 16})
    j//4
    >>> simplify("(n*i + j) // n", {"i": "m", "j": "n"})
    i
    >>> simplify("(4*i + j) // 10", {"i": 3, "j": 4}, assume=["4*i + j < 10"])
    0
    """
    question = Question([expr], ranges, assume)
    (best,) = question.exprs
    scope = question.scope()
    if not question.domain.is_empty and not scope.is_impossible:
        candidates = [
            shortest(known, best) for known in dict.fromkeys([scope, question.unrestricted])
        ]
        (best,) = readable([min(candidates, key=divisions)])
    if divisions(best):
        reader = Reader(question.reader.symbols, question.reader.indices, _not_multiplied_out)
        best = min(best, reader.expr(expr), key=divisions)
    return question.builder.result(best)
