"""From a layout to its `Repacker`. A symbolic one takes its sizes from the arrays of each call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from indexalg.algebra.division import floormod
from indexalg.algebra.size_solving import solve_sizes
from indexalg.algebra.sizes import Sizes
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import comparisons_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, atoms_of, size
from indexalg.expr.operators import DIV
from indexalg.expr.printing import tuple_text
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound
from indexalg.maps.words import Words
from indexalg.repack.repacker import Repacker

_BOUND_LAYOUTS = 16  # kept by a symbolic layout, each with its plan


class Repackers:
    """Those of one layout. `what` names the call, for a refusal."""

    def __init__(self, analysis: Analysis, words: Words | None = None) -> None:
        self.analysis = analysis
        self._words = words

    @lazy
    def repacker(self) -> Repacker:
        """For every injective static map, and never for another."""
        self.analysis.check_is_static("this")
        self.analysis.check_is_injective()
        return self.gatherer

    @lazy
    def gatherer(self) -> Repacker:
        """For every static map. It may only unpack, which writes no cell twice."""
        analysis = self.analysis
        analysis.check_is_static("this")
        with analysis.refusals():
            shapes = evaluate(analysis.domain.stops), evaluate(analysis.transformed_shape)
        return Repacker(analysis.outputs, *shapes, analysis.where)

    def for_logical(self, shape: Sequence[int], what: str) -> Repackers:
        """Those of the static layout that a logical array fits."""
        return self._fitted(self.analysis.shape, shape, what)

    def for_packed(
        self, shape: Sequence[int], logical: Sequence[int] | None, what: str
    ) -> Repackers:
        """A `logical` shape, where there is one, gives the sizes that padding hides."""
        if logical is None:
            return self._fitted(self._storage_shape, shape, what)
        return self._fitted(self.analysis.shape + self._storage_shape, (*logical, *shape), what)

    @lazy
    def _storage_shape(self) -> tuple[Expr, ...]:
        with self.analysis.refusals():
            return self.analysis.storage_shape(self._words)

    @lazy
    def _bound_to(self) -> Callable[[tuple[tuple[str, int], ...]], Repackers]:
        analysis, words = self.analysis, self._words
        return functools.lru_cache(_BOUND_LAYOUTS)(
            lambda sizes: Repackers(bound(analysis, dict(sizes), analysis.symbols), words)
        )

    def _fitted(self, formulas: Sequence[Expr], actual: Sequence[int], what: str) -> Repackers:
        with self.analysis.refusals():
            sizes = _sizes_that_fit(self.analysis, formulas, actual, what)
            static = self._bound_to(tuple(sorted(sizes.items())))
            static.analysis.check_is_static(what)
            return static


def _sizes_that_fit(
    analysis: Analysis, formulas: Sequence[Expr], actual: Sequence[int], what: str
) -> dict[str, int]:
    """The sizes that follow from `formulas` being equal to `actual`, and from the assumptions."""
    sizes = solve_sizes(formulas, actual)
    if len(sizes) < len(analysis.size_names) and len(formulas) == len(actual):
        exprs, zeros = _with_assumed_equations(analysis.domain.sizes, formulas)
        more = solve_sizes([*exprs, *zeros], [*actual, *[0] * len(zeros)])
        sizes = {name: more[name] for name in analysis.size_names if name in more} | sizes
    fitted = substitute(formulas, for_sizes(sizes))
    differs = any(isinstance(n, int) and n != extent for n, extent in zip(fitted, actual))
    if differs or len(fitted) != len(actual):
        raise IndexAlgError(f"{what} takes the shape {tuple_text(formulas)}, not {tuple(actual)}")
    return sizes


def _with_assumed_equations(
    allowed: Sizes, formulas: Sequence[Expr]
) -> tuple[Sequence[Expr], list[Expr]]:
    """`formulas` with a new size for each quotient whose remainder is known, and what must be 0."""
    zeros = [each.expr for each in comparisons_of(allowed.condition) if each.relation == "=="]
    quotients: dict[Atom, Expr] = {}
    for atom in atoms_of(formulas):
        if atom.op == DIV and isinstance(rest := floormod(allowed.scope, *atom.args), int):
            numerator, divisor = substitute(atom.args, quotients)
            quotients[atom] = size(f"quotient {len(quotients)}")
            zeros.append(numerator - divisor * quotients[atom] - rest)
    return substitute(formulas, quotients), zeros
