"""Find the sizes of a symbolic layout from the shapes of the arrays in one call."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from indexalg.algebra.division import floormod
from indexalg.algebra.size_solving import solve_sizes
from indexalg.algebra.sizes import Sizes
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import comparisons_of
from indexalg.expr.form import Atom, Expr, atoms_of, size
from indexalg.expr.operators import DIV
from indexalg.expr.printing import tuple_text
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound
from indexalg.repack.narrow.words import Words

_BOUND_LAYOUTS = 16  # kept by a symbolic layout, each with its plan


class SizeFitter:
    """Gives the static layout that an array fits. `what` names the call, for a refusal."""

    def __init__(self, found: Analysis, words: Words | None) -> None:
        self._found = found
        self._words = words
        self._bound_to = functools.lru_cache(_BOUND_LAYOUTS)(
            lambda items: bound(found, dict(items), found.symbols)
        )

    def for_logical(self, shape: Sequence[int], what: str) -> Analysis:
        return self._fitted(self._found.shape, shape, what)

    def for_packed(
        self, shape: Sequence[int], logical: Sequence[int] | None, what: str
    ) -> Analysis:
        """A `logical` shape, where there is one, gives the sizes that padding hides."""
        if logical is None:
            return self._fitted(self._storage_shape, shape, what)
        return self._fitted(self._found.shape + self._storage_shape, (*logical, *shape), what)

    @lazy
    def _storage_shape(self) -> tuple[Expr, ...]:
        with self._found.refusals():
            return self._found.storage_shape(self._words)

    def _fitted(self, formulas: Sequence[Expr], actual: Sequence[int], what: str) -> Analysis:
        with self._found.refusals():
            sizes = _sizes_that_fit(self._found, formulas, actual, what)
            static = self._bound_to(tuple(sorted(sizes.items())))
            static.check_is_static(what)
            return static


def _sizes_that_fit(
    found: Analysis, formulas: Sequence[Expr], actual: Sequence[int], what: str
) -> dict[str, int]:
    """The sizes that follow from `formulas` being equal to `actual`, and from the assumptions."""
    sizes = solve_sizes(formulas, actual)
    if len(sizes) < len(found.size_names) and len(formulas) == len(actual):
        exprs, zeros = _with_assumed_equations(found.domain.sizes, formulas)
        more = solve_sizes([*exprs, *zeros], [*actual, *[0] * len(zeros)])
        sizes = {name: more[name] for name in found.size_names if name in more} | sizes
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
