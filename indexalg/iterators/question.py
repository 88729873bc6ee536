"""Read the arguments that `simplify`, `detect_iter_map` and `subspace_divide` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from indexalg.algebra.domain import Domain
from indexalg.algebra.scope import Scope
from indexalg.algebra.simplify import readable, shortest, simplify_all
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison, exprs_of
from indexalg.expr.form import Expr, divisions, has_indices, index, node, size_names
from indexalg.expr.from_text import check_index_names
from indexalg.expr.operators import GROUP
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import ExprLike, Reader, depth_limited
from indexalg.expr.symbols import Sympy, adopt, name_of, symbol_for
from indexalg.expr.to_sympy import SympyBuilder


class Question:
    """Expressions over named indices, each in its range, under conditions."""

    def __init__(self, exprs: Sequence[ExprLike], ranges: Mapping[Any, Any], assume: Any) -> None:
        if not isinstance(ranges, Mapping):
            raise IndexAlgError(f"ranges must map each index to its range, not be {ranges!r:.100}")
        self.reader = reader = Reader()
        self.names = [self.name(key) for key in ranges]
        check_index_names(self.names)
        spans = [reader.range(each) for each in ranges.values()]
        if tied := set(self.names).intersection(size_names(sum(spans, ()))):
            raise IndexAlgError(
                f"a range depends on the index {min(tied)}; "
                "give a fixed range, and the rest in assume="
            )
        reader.indices = {name: index(position) for position, name in enumerate(self.names)}
        self.exprs = [reader.expr(expr) for expr in exprs]
        self.condition = reader.conditions(assume)
        self.domain = Domain.of(spans, self.exprs, reader.symbols, self.condition)
        self.unrestricted = self.domain.with_box(self.domain.starts, self.domain.stops).scope()
        symbols = [symbol_for(name, reader.symbols) for name in self.names]
        self.builder = SympyBuilder(reader.symbols, symbols)

    def name(self, key: Any) -> str:
        if isinstance(key, sympy.Symbol):
            return adopt(self.reader.symbols, key)
        if not isinstance(key, str):
            raise IndexAlgError(f"an index is a sympy symbol or its name, not {key!r:.100}")
        return name_of(key.strip())

    def scope(self) -> Scope:
        """All that holds. A condition is known as written and as simplified, to match either."""
        written = [c[0] for c in self.condition if len(c) == 1 and has_indices(c[0].expr)]
        plain = simplify_all(self.unrestricted, exprs_of([tuple(written)]))
        known = [*written, *(Comparison(e, each.relation) for e, each in zip(plain, written))]
        return (
            self.unrestricted.assuming(list(dict.fromkeys(known))) if known else self.unrestricted
        )

    def text(self, expr: Expr) -> str:
        return expr_text(expr, self.names)

    def subject(self) -> str:
        """The indices and their ranges, for a message."""
        spans = zip(self.names, self.domain.starts, self.domain.stops)
        ranges = ", ".join(f"{self.text(a)} <= {name} < {self.text(b)}" for name, a, b in spans)
        return f"indices: [{', '.join(map(self.text, self.exprs))}]\n  ranges: {ranges}"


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
    if 0 not in question.domain.extents and not scope.is_impossible:
        candidates = [
            shortest(known, best) for known in dict.fromkeys([scope, question.unrestricted])
        ]
        (best,) = readable([min(candidates, key=divisions)])
    if divisions(best):
        reader = Reader(question.reader.symbols, question.reader.indices, _not_multiplied_out)
        best = min(best, reader.expr(expr), key=divisions)
    return question.builder.result(best)
