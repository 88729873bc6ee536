"""Close bounds on what intervals bound badly: pieces, products, and indices tied by conditions.

A bound is guessed from what the expression and its domain hold, fitted to samples, and then proved.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from indexalg.algebra.abstraction import by_outermost_parts, by_parts, is_irregular
from indexalg.algebra.cases import find_piece, split_into_cases
from indexalg.algebra.domain import Domain
from indexalg.algebra.guards import pruned
from indexalg.algebra.knowledge import Bounds
from indexalg.algebra.polynomials import cofactor, common_factor
from indexalg.algebra.rewriting import length, shortest
from indexalg.algebra.search import shows
from indexalg.algebra.totality import defined_everywhere
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.conditions import Comparison, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    atoms_of,
    independent_groups,
    is_index,
    linear,
    positions,
    size,
    uses,
    uses_of_all,
)
from indexalg.iterators.digits import digit_choices
from indexalg.iterators.extremes import greatest, sampled_greatest
from indexalg.limits import MAX_GUESSED_BOUNDS, MAX_TABULATED


class Bounder:
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.scope = domain.scope()
        self._ends: dict[Expr, Bounds] = {}
        self._conditioned = uses_of_all(exprs_of(domain.where)) & ~USES_SIZES

    def ends(self, expr: Expr) -> Bounds:
        """A least and a greatest value that hold `expr`, and that it may or may not reach."""
        if not is_irregular(expr) and not uses(expr) & self._conditioned:
            return self.scope.bounds(expr)
        if expr not in self._ends:
            self._ends[expr] = self._of_irregular(expr)
        return self._ends[expr]

    def box_of(self, parts: Sequence[Expr]) -> Domain | None:
        """A box that holds the values of `parts`."""
        starts, stops = [], []
        for least, most in map(self.ends, parts):
            if least is None or most is None:
                return None
            starts.append(least)
            stops.append(most + 1)
        return self.domain.with_box(starts, stops)

    def _of_irregular(self, expr: Expr) -> Bounds:
        if (points := self.domain.listable([expr], MAX_TABULATED)) is not None:
            (values,) = points.values(defined_everywhere([expr], self.scope))
            return (int(values.min()), int(values.max())) if len(values) else (0, 0)
        strides, base = linear(expr)
        groups = _independent_parts(strides, self._conditioned)
        factor = common_factor(strides.values())
        if len(groups) > 1:
            return self._added(groups, base)
        if factor != 1 and self.scope.proves(factor - 1):
            least, most = self.ends(cofactor(expr - base, factor))
            return _scaled(least, factor, base), _scaled(most, factor, base)
        (inner,), parts = by_outermost_parts([expr])
        keeps_conditions = sum(bool(uses(part) & self._conditioned) for part in parts) <= 1
        if (
            keeps_conditions
            and not all(map(is_index, parts))
            and (box := self.box_of(parts)) is not None
        ):
            return Bounder(box).ends(inner)
        least = self._most(-expr)
        return None if least is None else -least, self._most(expr)

    def _added(self, groups: Sequence[Expr], base: Expr) -> Bounds:
        least: Expr | None = base
        most: Expr | None = base
        for first, last in map(self.ends, groups):
            least = None if least is None else _scaled(first, 1, least)
            most = None if most is None else _scaled(last, 1, most)
        return least, most

    def _most(self, expr: Expr) -> Expr | None:
        if not self.domain.sizes and (exact := greatest(self.domain, expr)) is not None:
            return exact
        samples, fitted = sampled_greatest(self.domain, expr), {}
        for guess in dict.fromkeys(self._guesses(expr) if samples else ()):
            with contextlib.suppress(IndexAlgError):  # it may divide by zero
                excesses = [most - evaluate([guess], (), at)[0] for at, most in samples]
                fitted[guess + max(excesses)] = max(excesses) * len(samples) - sum(excesses)
        closest = sorted(fitted, key=lambda guess: (fitted[guess], length(guess)))
        for guess in closest[:MAX_GUESSED_BOUNDS]:
            if shows(self.scope, Comparison(guess - expr)):
                return guess
        (inner,), parts = by_parts([expr], digit_choices([expr])[-1])
        if not all(map(is_index, parts)) and (box := self.box_of(parts)) is not None:
            return Bounder(box).ends(inner)[1]
        return self.scope.bound(expr, 1)

    def _guesses(self, expr: Expr) -> Iterator[Expr]:
        """Each is off by a constant at best."""
        domain, scope, sizes = self.domain, self.scope, self.domain.sizes.scope
        yield from (0, *domain.stops, *map(size, domain.sizes.names))
        used = [domain.extents[k] for k in positions(uses(expr))]
        yield from (math.prod(used), math.prod(used) + linear(expr)[1])
        operands = [operand for atom in atoms_of([expr]) for operand in atom.args]
        yield from filter(None, [scope.bound(each, 1) for each in (expr, *operands)])
        if domain.where:
            with contextlib.suppress(UndecidedError):
                yield domain.count
            yield from filter(None, [greatest(domain, expr)])
            return
        for case, (plain,) in split_into_cases(scope, [expr], find_piece) or ():
            yield from filter(None, [case.bound(plain, 1)])
        for corner in (domain.starts, [stop - 1 for stop in domain.stops]):
            yield shortest(sizes, pruned(sizes, substitute([expr], for_indices(corner))[0]))


def _scaled(end: Expr | None, factor: Expr, base: Expr) -> Expr | None:
    return None if end is None else factor * end + base


def _independent_parts(strides: Mapping[Atom, Expr], conditioned: int) -> list[Expr]:
    """Parts of a sum that share no index, and that no condition ties together."""
    terms = [stride * atom.form for atom, stride in strides.items()]
    masks = [atom.uses & ~USES_SIZES for atom in strides]
    tied = [mask | conditioned if mask & conditioned else mask for mask in masks]
    return [sum([terms[k] for k in group]) for group in independent_groups(tied)]
