"""A formula on a domain: its ranges, its shape and its inverse, each worked out once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from indexalg.algebra.bitwise import minimum
from indexalg.algebra.domain import Domain
from indexalg.algebra.simplify import fold_remainders, readable, simplify_sizes
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.conditions import Clause, Condition, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index, size_names
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import too_deep
from indexalg.expr.symbols import Symbols, unique_names
from indexalg.inversion.derivation import (
    Derivation,
    derive,
    inverse_of,
    may_be_padded,
    padding_of,
    padding_requirements,
)
from indexalg.inversion.naming import transformed_names
from indexalg.inversion.padding import round_trip_requirements
from indexalg.iterators.equivalence import find_difference
from indexalg.iterators.ranges import Span, check_not_negative, output_spans
from indexalg.maps.formula import Formula

_SAMPLED_SIZES = 40


class Inverse(NamedTuple):
    formula: Formula
    padding: Clause  # over the indices of `formula`


class Analysis:
    def __init__(
        self,
        formula: Formula,
        ranges: Sequence[Span],
        condition: Condition,
        symbols: Symbols,
        others: Sequence[Expr] = (),
        allocated: Sequence[Expr] = (),
    ) -> None:
        """`others` are the outputs of a second map; `allocated` are more extents."""
        self.formula = formula
        self.symbols = symbols
        self.domain = Domain.of(ranges, [*formula.outputs, *others], symbols, condition, allocated)
        if condition:
            self._check_is_about_sizes(
                condition, [*formula.outputs, *others, *allocated, *sum(ranges, ())]
            )
        self.scope = self.domain.scope()
        self.outputs = formula.outputs
        if self.domain.sizes:
            self.outputs = simplify_sizes(self.domain.size_scope(), formula.outputs)
        self._spans: list[Span] | None = None
        self._shape: tuple[Expr, ...] | None = None

    def _check_is_about_sizes(self, condition: Condition, exprs: Sequence[Expr]) -> None:
        strays = set(size_names(exprs_of(condition))).difference(size_names(exprs))
        if indices := sorted(strays.intersection(self.formula.names)):
            raise IndexAlgError(
                f"assume= is about sizes, and {indices[0]} is an index; narrow its range instead"
            )

    @property
    def spans(self) -> list[Span]:
        if self._spans is None:
            self._spans = output_spans(self.outputs, self.domain, self.scope)
        return self._spans

    @property
    def shape(self) -> tuple[Expr, ...]:
        if self._shape is None:
            starts, stops = zip(*self.spans) if self.spans else ((), ())
            if any(starts):
                check_not_negative(self.outputs, self.spans, self.domain, self.scope)
            if self.scope.congruences:
                sizes = self.domain.size_scope()
                stops = tuple([fold_remainders(sizes, stop) for stop in stops])
            self._shape = readable(stops) if self.domain.sizes else stops
        return self._shape

    def cells(self, from_zero: bool) -> Domain:
        """The box of the ranges; with `from_zero`, an offset is leading padding."""
        starts, stops = zip(*self.spans) if self.spans else ((), ())
        if from_zero and any(starts):
            sizes = self.domain.size_scope()  # the box has cells even where the domain has none
            starts = tuple([minimum(sizes, start, 0) for start in starts])
        return self.domain.with_box(starts, stops)

    def cell_names(self) -> tuple[str, ...]:
        sizes = [atom.name for atom in self.domain.sizes]
        return transformed_names(self.outputs, self.formula.names, sizes)

    def derive(self, cells: Domain) -> Derivation:
        return derive(self.outputs, self.domain, self.scope, cells)

    def inverse(self, derivation: Derivation) -> Inverse:
        names, solution = self.cell_names(), derivation.solution
        if solution is None:
            raise derivation.refusal(self.formula.names, names)
        formula = Formula(names, inverse_of(solution), (), {})
        if self.symbols:
            formula = Formula.of(names, formula.outputs, (), self.symbols)
        return Inverse(formula, padding_of(solution.requirements))

    def verified(self, supplied: Formula, derivation: Derivation, cells: Domain) -> Inverse:
        """A supplied inverse, once it is proved to undo the map, with the padding."""
        if derivation.collision is not None:
            raise derivation.refusal(self.formula.names, ())
        solution = derivation.solution
        if solution is None or inverse_of(solution) != supplied.outputs:
            self._check_undoes(supplied)
        if solution is not None:
            requirements = solution.requirements
        elif not may_be_padded(self.domain, cells):
            requirements = ()
        else:
            box = cells.scope()
            exact = round_trip_requirements(self.outputs, supplied.outputs, self.domain, box)
            requirements = padding_requirements(exact, self.domain, cells, box)
        names = unique_names(supplied.names, [atom.name for atom in self.domain.sizes])
        formula = Formula.of(names, supplied.outputs, supplied.separators, self.symbols)
        return Inverse(formula, padding_of(requirements))

    def _check_undoes(self, supplied: Formula) -> None:
        there_and_back = substitute(supplied.outputs, for_indices(self.outputs))
        identity = [index(position) for position in range(len(there_and_back))]
        try:
            difference = find_difference(there_and_back, identity, self.domain)
        except UndecidedError as error:
            raise UndecidedError(f"the supplied inverse could not be verified: {error}") from None
        if difference is not None:
            point, sizes = difference
            when = "".join(f", {name} = {value}" for name, value in sizes.items())
            raise IndexAlgError(
                f"the supplied inverse {supplied.quoted} is wrong: it takes the index "
                f"{point}{when} back to {evaluate(there_and_back, point, sizes)}"
            )

    def undoes(self, other: Formula) -> bool:
        """Whether `other` is, as written, the inverse that the solver finds."""
        try:
            boxes = [self.cells(from_zero) for from_zero in (True, False)]
            solutions = [self.derive(cells).solution for cells in boxes]
        except IndexAlgError:
            return False
        return any(s is not None and inverse_of(s) == other.outputs for s in solutions)

    def sizes_with_padding(self, cells: Domain) -> tuple[dict[str, int], int] | None:
        """Sizes at which an injective map leaves cells over, and how many."""
        for sizes in self.domain.sample_sizes([*self.outputs, *cells.extents], _SAMPLED_SIZES):
            total = math.prod(max(n, 0) for n in evaluate(cells.extents, (), sizes))
            if spare := total - evaluate([self.domain.count], (), sizes)[0]:
                return sizes, spare
        return None


def subject(formula: Formula, ranges: Sequence[Span] | None) -> str:
    """The map and the shape, for a message."""
    if ranges is None:
        return f"map: {formula.quoted}"
    texts = [
        f"Range({expr_text(start)}, {expr_text(stop)})" if start else expr_text(stop)
        for start, stop in ranges
    ]
    return f"map: {formula.quoted}\n  shape: ({', '.join(texts)}{',' * (len(texts) == 1)})"


class Refusals:
    """A context in which each refusal is told which map and shape it is about."""

    __slots__ = ("formula", "given", "ranges")

    def __init__(
        self, formula: Formula, ranges: Sequence[Span] | None = None, given: object = None
    ) -> None:
        self.formula = formula
        self.ranges = ranges
        self.given: Any = given  # the shape as the caller passed it, until it is read

    def __enter__(self) -> Refusals:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RecursionError):
            raise too_deep() from None
        if isinstance(error, IndexAlgError) and "\n  map: " not in str(error):
            unread = f"\n  shape: {self.given!r:.200}" if self.given is not None else ""
            error.about(subject(self.formula, self.ranges) + unread * (self.ranges is None))
