"""The values that the sizes may take: what the caller says, and the defaults for the rest."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from indexalg.algebra.knowledge import Bounds
from indexalg.algebra.scope import Scope
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Clause, Comparison, comparisons_of, exprs_of, holds
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    atoms_of,
    factors_of,
    node,
    size_atom,
    size_names,
    uses,
)
from indexalg.expr.operators import DIV, MOD, POW2, SIZE
from indexalg.expr.printing import clause_text
from indexalg.expr.symbols import Symbols, Sympy
from indexalg.lazy import lazy
from indexalg.limits import MAX_SIZE_CANDIDATES

Span: TypeAlias = tuple[Expr, Expr]  # a start and a stop


class Sizes:
    """Each size lies within its `limits`, and together they meet `condition`."""

    def __init__(self, limits: Mapping[Atom, Bounds], condition: Sequence[Clause] = ()) -> None:
        self.limits = limits
        self.condition = condition
        self.names = [atom.name for atom in limits]

    @classmethod
    def of(
        cls,
        ranges: Sequence[Span],
        exprs: Sequence[Expr],
        symbols: Symbols | None = None,
        condition: Sequence[Clause] = (),
    ) -> Sizes:
        """The sizes in `ranges` and `exprs`, where one in an extent or a divisor is at least 1."""
        everything = [*itertools.chain(*ranges), *exprs, *exprs_of(condition)]
        names = size_names(everything)
        if not names and not condition:
            return NO_SIZES
        positive = divisor_sizes(everything).union(*map(_extent_sizes, ranges))
        limits: dict[Atom, Bounds] = {}
        clauses = list(condition)
        for name in names:
            atom = size_atom(name)
            limits[atom] = 1 if name in positive else None, None
            if symbols and name in symbols:
                declared = _declared_limits(symbols[name])
                limits[atom] = limits[atom] if declared == (None, None) else declared
                clauses += _declared_conditions(atom, symbols[name])
        sizes = cls(limits, clauses)
        if clauses and sizes.scope.is_impossible:
            if not names:
                raise IndexAlgError("a condition in assume= is false")
            written = " and ".join(map(clause_text, clauses))
            default = "; a size in an extent or a divisor is at least 1" if positive else ""
            raise IndexAlgError(f"no sizes meet the assumption {written}{default}")
        return sizes

    def __bool__(self) -> bool:
        return bool(self.limits)

    @lazy
    def scope(self) -> Scope:
        """What holds of the sizes, even where a domain is empty."""
        return Scope(self.limits, comparisons_of(self.condition))

    def allows(self, values: Mapping[str, int]) -> bool:
        for atom, (least, most) in self.limits.items():
            if isinstance(least, int) and values[atom.name] < least:
                return False
            if isinstance(most, int) and values[atom.name] > most:
                return False
        try:
            return bool(holds(self.condition, evaluate(exprs_of(self.condition), (), values)))
        except IndexAlgError:
            return False  # the condition divides by zero

    def samples(self, exprs: Sequence[Expr]) -> Iterator[dict[str, int]]:
        """Allowed values for the sizes: small ones, then some near the constants in `exprs`."""
        if not self.names:
            yield {}
            return
        pool = _telling_values([*exprs, *exprs_of(self.condition)])
        seen = set()
        for values in _size_candidates(len(self.names), pool):
            if values not in seen and self.allows(sizes := dict(zip(self.names, values))):
                seen.add(values)
                yield sizes


NO_SIZES = Sizes({})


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


def _extent_sizes(span: Span) -> set[str]:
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
    for _ in range(MAX_SIZE_CANDIDATES):
        values: list[int] = []
        for _ in range(count):
            related = [v * rng.choice((1, 2, *values)) + rng.choice((0, 0, 1, -1)) for v in values]
            values.append(rng.choice(rng.choice((pool, [-2, -1, 0, 1, 2, 3], related or pool))))
        rng.shuffle(values)
        yield tuple(values)
