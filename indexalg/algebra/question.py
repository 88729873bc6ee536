"""Read the arguments that `simplify`, `detect_iter_map` and `subspace_divide` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from indexalg.algebra.domain import Domain
from indexalg.algebra.rewriting import simplify_all
from indexalg.algebra.scope import Scope
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.conditions import Comparison, comparisons_of
from indexalg.expr.form import Expr, index, size_names
from indexalg.expr.from_text import check_index_names
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import adopt, name_of, symbol_for
from indexalg.expr.to_sympy import SympyBuilder


class Question:
    """Expressions over named indices, each in its range, under conditions."""

    def __init__(self, exprs: Sequence[ExprLike], ranges: Mapping[Any, Any], assume: Any) -> None:
        if not isinstance(ranges, Mapping):
            raise IndexAlgError(f"ranges must map each index to its range, not be {quoted(ranges)}")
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
            raise IndexAlgError(f"an index is a sympy symbol or its name, not {quoted(key)}")
        return name_of(key.strip())

    def scope(self) -> Scope:
        """All that holds. A condition is known as written and as simplified, to match either."""
        written = comparisons_of(self.domain.where)
        plain = simplify_all(self.unrestricted, [each.expr for each in written])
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
