"""A map as written: named indices, outputs and separators. A refusal quotes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.sizes import Span
from indexalg.budget import PublicCall
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_indices, for_sizes, substitute, within_limits
from indexalg.expr.evaluate import at_arrays
from indexalg.expr.form import Expr, has_sizes, size_names
from indexalg.expr.printing import abbreviated, as_tuple, expr_text, map_text
from indexalg.expr.reader import Reader, sequence
from indexalg.expr.symbols import (
    Symbols,
    Sympy,
    adopt_all,
    is_name,
    joined_symbols,
    plain_symbol,
    symbol_for,
    unique_names,
)
from indexalg.expr.tables import check_is_declared, declared_in
from indexalg.expr.tracing import call_on_traced
from indexalg.limits import MAX_RANK

_MAX_QUOTED = 400  # characters of a map in a message


class Formula(NamedTuple):
    names: tuple[str, ...]  # of the indices; none is also that of a size or a table
    outputs: tuple[Expr, ...]
    separators: tuple[int, ...]
    symbols: Symbols  # the caller's own, for sizes
    index_symbols: tuple[Sympy, ...] | None = None  # the caller's own, if the map was built of them
    supplied: Formula | None = None  # an inverse, not yet verified
    stages: tuple[Formula, Formula] | None = None  # the two halves, if `then` made it
    size_order: tuple[str, ...] = ()  # as declared, unused ones too; MLIR binds them by position

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        outputs: Sequence[Expr],
        separators: Sequence[int] = (),
        symbols: Symbols | None = None,
    ) -> Formula:
        own: Symbols = {}
        taken: list[str] = []
        if has_sizes(outputs):
            sizes = size_names(outputs)
            own = {name: symbols[name] for name in sizes if name in symbols} if symbols else {}
            taken = [*{*sizes, *declared_in(outputs)}]
        if not all(map(is_name, names)) or len({*names, *taken}) < len(names) + len(taken):
            names = unique_names(names, taken)
        return cls(tuple(names), tuple(outputs), tuple(separators), own)

    @classmethod
    def of_items(
        cls, names: Sequence[str], items: Sequence[Expr | None], symbols: Symbols
    ) -> Formula:
        """From outputs among which `None` stands for a separator."""
        if len(items) > MAX_RANK:
            raise IndexAlgError(f"a map has more outputs than the limit of {MAX_RANK}")
        outputs: list[Expr] = []
        separators: list[int] = []
        for item in items:
            if item is None:
                separators.append(len(outputs))
            else:
                outputs.append(item)
        if separators and len({0, *separators, len(outputs)}) < len(separators) + 2:
            raise IndexAlgError("AXIS_SEPARATOR must have an output on each side")
        return cls.of(names, outputs, separators, symbols)

    @property
    def text(self) -> str:
        return map_text(self.names, self.outputs, self.separators)

    @property
    def short_text(self) -> str:
        """With long tables abbreviated."""
        return map_text(self.names, self.outputs, self.separators, abbreviated)

    @property
    def quoted(self) -> str:
        """The text, cut short for a message."""
        text = self.short_text
        return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]} ..."

    def key(self) -> tuple[object, ...]:
        """Equal for maps that are written alike, the names of their indices aside."""
        sizes = [symbol_for(name, self.symbols) for name in size_names(self.outputs)]
        return len(self.names), self.outputs, self.separators, *sizes

    def check_rank(self, count: int, what: str) -> None:
        if count != len(self.names):
            raise IndexAlgError(f"the map has rank {len(self.names)}, but {what} has rank {count}")

    @property
    def initial_indices(self) -> tuple[Sympy, ...]:
        return self.index_symbols or tuple(map(plain_symbol, self.names))

    @property
    def all_outputs(self) -> tuple[Expr, ...]:
        """With those of a supplied inverse, which may have sizes of its own."""
        return self.outputs if self.supplied is None else self.outputs + self.supplied.outputs

    def with_inverse(self, supplied: Formula) -> Formula:
        supplied.check_rank(len(self.outputs), "what the inverse must take")
        self.check_rank(len(supplied.outputs), "the result of the inverse")
        return self._replace(supplied=supplied)

    def with_outputs(
        self, outputs: Sequence[Expr], separators: Sequence[int], symbols: Symbols
    ) -> Formula:
        """Another map of the same indices, in the caller's own symbols unless one was renamed."""
        other = Formula.of(self.names, outputs, separators, symbols)
        own = self.index_symbols if other.names == self.names else None
        return other._replace(size_order=self.size_order, index_symbols=own)

    def with_declarations(self, reader: Reader, assume: Any = ()) -> Formula:
        """With the tables that its text only names, once `reader` knows those of `assume`."""
        named = declared_in(self.all_outputs)
        reader.declare(assume, named.values())
        if not named:
            return self
        for name, table in named.items():
            check_is_declared(name, reader.tables.get(name), size_names(self.all_outputs))
            if (rank := len(reader.tables[name].shape)) != len(table.shape):
                raise IndexAlgError(f"{name} has rank {rank}, and its position {len(table.shape)}")
        tables: dict[str, Any] = {
            n: reader.tables[n] for n in named if reader.tables[n] is not named[n]
        }
        return self.with_sizes(tables, reader.symbols) if tables else self

    def with_names_apart_from(self, taken: Sequence[str]) -> Formula:
        own = [*size_names(self.outputs), *declared_in(self.outputs)]
        names = unique_names(self.names, [*taken, *own])
        return self._replace(names=names, index_symbols=None)

    def then(self, other: Formula) -> Formula:
        other.check_rank(len(self.outputs), "the result of the map before it")
        symbols = joined_symbols(self.symbols, other.symbols)
        outputs = substitute(other.outputs, for_indices(self.outputs))
        both = self.with_outputs(list(map(within_limits, outputs)), other.separators, symbols)
        supplied = self.supplied and other.supplied and other.supplied.then(self.supplied)
        order = tuple(dict.fromkeys([*self.size_order, *other.size_order]))
        return both._replace(supplied=supplied, stages=(self, other), size_order=order)

    def with_sizes(self, sizes: Mapping[str, Expr], symbols: Symbols) -> Formula:
        outputs = substitute(self.outputs, for_sizes(sizes))
        supplied = self.supplied and self.supplied.with_sizes(sizes, symbols)
        bound = self.with_outputs(outputs, self.separators, symbols)
        return bound._replace(supplied=supplied, size_order=self._size_order_with(sizes))

    def _size_order_with(self, sizes: Mapping[str, Expr]) -> tuple[str, ...]:
        """A size that is bound gives its position to the new sizes in its value."""
        staying = set(self.size_order).difference(sizes)
        order = []
        for name in self.size_order:
            if name in staying:
                order.append(name)
            else:
                order += [new for new in size_names([sizes[name]]) if new not in staying]
        return tuple(dict.fromkeys(order))

    def at(self, indices: Any) -> tuple[Any, ...]:
        """The outputs at integers, arrays or expressions."""
        values = sequence(indices, "the index")
        self.check_rank(len(values), "the index")
        if any(isinstance(value, np.ndarray | list | range) for value in values):
            if sizes := ", ".join(size_names(self.outputs)):
                raise IndexAlgError(f"arrays of indices need a value for {sizes}; use subs")
            return at_arrays(self.outputs, values)

        def at_exprs(exprs: list[Expr], reader: Reader) -> tuple[Expr, ...]:
            adopt_all(reader.symbols, self.symbols)
            return substitute(self.outputs, for_indices(exprs))

        return call_on_traced(values, at_exprs)


class Refusals(PublicCall):
    """A call on a map. `given` is the shape as the caller passed it, until `ranges` are read."""

    def __init__(
        self,
        formula: Formula,
        ranges: Sequence[Span] | None = None,
        given: object = None,
        is_budgeted: bool = True,
    ) -> None:
        self.formula = formula
        self.ranges = ranges
        self.given: Any = given
        self._is_budgeted = is_budgeted

    def subject(self) -> str:
        lines = [f"map: {self.formula.quoted}"]
        if self.ranges is not None:
            texts = [
                f"Range({expr_text(start)}, {expr_text(stop)})" if start else expr_text(stop)
                for start, stop in self.ranges
            ]
            lines.append(f"shape: {as_tuple(texts)}")
        elif self.given is not None:
            lines.append(f"shape: {quoted(self.given, 200)}")
        return "\n  ".join(lines)
