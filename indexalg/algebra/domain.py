"""The region that a question is about: a box of indices, and the sizes that are allowed."""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Iterator, Mapping, Sequence

from indexalg.algebra.enumeration import Box
from indexalg.algebra.knowledge import Bounds
from indexalg.algebra.scope import Scope
from indexalg.algebra.simplify import simplify_sizes
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import Clause, Comparison, exprs_of, holds
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    atoms_of,
    factors_of,
    has_indices,
    index_atom,
    node,
    size_atom,
    size_names,
    uses,
)
from indexalg.expr.operators import DIV, MOD, POW2, SIZE
from indexalg.expr.printing import clause_text, expr_text
from indexalg.expr.symbols import Symbols, Sympy

_SIZE_TRIES = 2000


def divisor_sizes(exprs: Sequence[Expr]) -> set[str]:
    """The sizes that occur in a divisor. The amount of a shift does not count: it may be 0."""
    names = set()
    sized = [expr for expr in exprs if uses(expr) & USES_SIZES]
    pending = [atom.args[1] for atom in atoms_of(sized) if atom.op in (DIV, MOD)]
    seen = set()
    while pending:
        expr = pending.pop()
        if isinstance(expr, int) or expr in seen:
            continue
        seen.add(expr)
        for atom in (factor for term in expr.terms for factor in factors_of(term)):
            if atom.op == SIZE:
                names.add(atom.name)
            elif atom.op != POW2:
                pending += atom.args
    return names


def _is_plain_extent(start: Expr, stop: Expr) -> bool:
    """Whether a range runs from 0 to a sum of sizes, which needs no check and no simplifying."""
    if start or isinstance(stop, int):
        return not start
    return stop.const >= 0 and all(k > 0 and not atom.depth for atom, k in stop.terms.items())


def _extent_sizes(span: tuple[Expr, Expr]) -> set[str]:
    """The sizes in an extent, but not the `a` of `Range(a, b)`, which may well be 0."""
    start, stop = span
    names = set(size_names([stop - start]))
    return names.intersection(size_names([stop])) if start else names


def _declared_limits(symbol: Sympy) -> Bounds:
    least = 1 if symbol.is_positive else 0 if symbol.is_nonnegative else None
    return least, -1 if symbol.is_negative else 0 if symbol.is_nonpositive else None


def _declared_conditions(atom: Atom, symbol: Sympy) -> list[Clause]:
    clauses: list[Clause] = []
    if symbol.is_even or symbol.is_odd:
        clauses.append((Comparison(node(MOD, atom.form, 2) - int(bool(symbol.is_odd)), "=="),))
    if symbol.is_nonzero and not symbol.is_positive and not symbol.is_negative:
        clauses.append((Comparison(atom.form, "!="),))
    return clauses


class Domain:
    """Index `k` runs from `starts[k]` to before `stops[k]`, where `condition` holds."""

    __slots__ = ("condition", "extents", "sizes", "starts", "stops")

    def __init__(
        self,
        starts: Sequence[Expr],
        stops: Sequence[Expr],
        sizes: Mapping[Atom, Bounds],
        condition: Sequence[Clause] = (),
    ) -> None:
        self.starts = tuple(starts)
        self.stops = tuple(stops)
        self.extents: tuple[Expr, ...] = tuple(map(operator.sub, stops, starts))
        self.sizes = sizes
        self.condition = condition

    @classmethod
    def of(
        cls,
        ranges: Sequence[tuple[Expr, Expr]],
        exprs: Sequence[Expr] = (),
        symbols: Symbols | None = None,
        condition: Sequence[Clause] = (),
        more_extents: Sequence[Expr] = (),
    ) -> Domain:
        """The domain of `exprs`, where a size in an extent or a divisor is at least 1."""
        starts, stops = zip(*ranges) if ranges else ((), ())
        everything = [*starts, *stops, *exprs, *more_extents, *(condition and exprs_of(condition))]
        names = size_names(everything)
        if not names and not condition:
            return cls(starts, stops, {})
        positive = divisor_sizes(everything).union(
            *map(_extent_sizes, ranges), size_names(more_extents)
        )
        sizes: dict[Atom, Bounds] = {}
        clauses = list(condition)
        for name in names:
            atom, limits = size_atom(name), (1 if name in positive else None, None)
            sizes[atom] = limits
            if symbols and name in symbols:
                declared = _declared_limits(symbols[name])
                sizes[atom] = limits if declared == (None, None) else declared
                clauses += _declared_conditions(atom, symbols[name])
        domain = cls(starts, stops, sizes, tuple(clauses))
        if not clauses and all(_is_plain_extent(*span) for span in ranges) and not symbols:
            return domain
        known = domain.size_scope()
        if known.is_impossible and not names:
            raise IndexAlgError("a condition in assume= is false")
        if known.is_impossible:
            written = " and ".join(clause_text(c) for c in domain._size_clauses())
            raise IndexAlgError(
                f"no sizes meet the assumption {written}"
                + "; a size in an extent or a divisor is at least 1" * bool(positive)
            )
        for extent in domain.extents:
            if known.interval(extent)[1] < 0:
                raise IndexAlgError(f"the extent {expr_text(extent)} is negative")
        return cls(simplify_sizes(known, starts), simplify_sizes(known, stops), sizes, clauses)

    @classmethod
    def of_box(cls, box: Box) -> Domain:
        return cls(tuple(box.starts), tuple(map(sum, zip(*box))), {})

    @property
    def count(self) -> Expr:
        return math.prod(self.extents)

    def static_box(self) -> Box | None:
        """The box, if its ends are all constants."""
        starts = [start for start in self.starts if isinstance(start, int)]
        extents = [extent for extent in self.extents if isinstance(extent, int)]
        return Box(starts, extents) if len(starts) == len(extents) == len(self.starts) else None

    def with_box(self, starts: Sequence[Expr], stops: Sequence[Expr]) -> Domain:
        """Another box, at the same sizes."""
        return Domain(starts, stops, self.sizes, self.condition and self._size_clauses())

    def _size_clauses(self) -> list[Clause]:
        return [c for c in self.condition if not any(has_indices(each.expr) for each in c)]

    def size_scope(self) -> Scope:
        """What holds of the sizes, even where the box is empty."""
        return Scope(self.sizes, [clause[0] for clause in self._size_clauses() if len(clause) == 1])

    def scope(self) -> Scope:
        """What holds at each point. As there is a point, no extent is 0."""
        limits = dict(self.sizes)
        for position, (start, stop) in enumerate(zip(self.starts, self.stops)):
            limits[index_atom(position)] = start, stop - 1
        scope = Scope(
            limits, [c[0] for c in self.condition if len(c) == 1] if self.condition else ()
        )
        if not self.sizes:
            return scope
        unsure = [Comparison(n - 1) for n in self.extents if uses(n) and not scope.proves(n - 1)]
        return scope.assuming(unsure) if unsure else scope

    def allows(self, sizes: Mapping[str, int]) -> bool:
        for atom, (least, most) in self.sizes.items():
            value = sizes[atom.name]
            if (isinstance(least, int) and value < least) or (
                isinstance(most, int) and value > most
            ):
                return False
        clauses = self._size_clauses()
        try:
            extents = evaluate(self.extents, (), sizes)
            return min(extents, default=0) >= 0 and holds(
                clauses, evaluate(exprs_of(clauses), (), sizes)
            )
        except IndexAlgError:
            return False

    def instances(
        self, exprs: Sequence[Expr], count: int
    ) -> Iterator[tuple[dict[str, int], Box, tuple[Expr, ...]]]:
        """Sizes at which the box is not empty and `exprs` are defined, with both at those sizes."""
        for sizes in self.sample_sizes(exprs, count):
            try:
                box = Box(evaluate(self.starts, (), sizes), evaluate(self.extents, (), sizes))
                bound = substitute(exprs, for_sizes(sizes)) if sizes else tuple(exprs)
            except IndexAlgError:
                continue
            if box.size:
                yield sizes, box, bound

    def sample_sizes(self, exprs: Sequence[Expr], count: int) -> Iterator[dict[str, int]]:
        """Up to `count` allowed choices of the sizes: small, then near those in `exprs`."""
        names = [atom.name for atom in self.sizes]
        pool = _telling_values([*exprs, *self.extents, *exprs_of(self.condition)])
        seen = set()
        for values in _size_candidates(len(names), pool):
            if values not in seen and self.allows(sizes := dict(zip(names, values))):
                seen.add(values)
                yield sizes
                if len(seen) >= count or not names:
                    return


def _telling_values(exprs: Sequence[Expr]) -> list[int]:
    sums = [*exprs, *(arg for atom in atoms_of(exprs) for arg in atom.args)]
    constants = {abs(expr if isinstance(expr, int) else expr.const) for expr in sums}
    constants.update(abs(k) for e in sums if not isinstance(e, int) for k in e.terms.values())
    large = sorted(constants - {0, 1})[-12:]
    near = {value for c in large for value in (c, c + 1, 2 * c, 2 * c + 1)}
    return sorted(near | {4, 5, 7, 12, math.prod(large) + 1, math.lcm(*large)})


def _size_candidates(count: int, pool: list[int]) -> Iterator[tuple[int, ...]]:
    for common in (2, 1, 3):
        yield (common,) * count
    for value in (1, 3, 0, -1, *pool):
        for position in range(count):
            yield tuple(value if k == position else 2 for k in range(count))
        yield (value,) * count
    rng = random.Random(0)
    for _ in range(_SIZE_TRIES):
        values: list[int] = []
        for _ in range(count):
            related = [v * rng.choice((1, 2, *values)) + rng.choice((0, 0, 1, -1)) for v in values]
            values.append(rng.choice(rng.choice((pool, [-2, -1, 0, 1, 2, 3], related or pool))))
        rng.shuffle(values)
        yield tuple(values)
