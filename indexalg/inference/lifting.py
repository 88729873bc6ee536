"""From formulas at several sizes to one formula in the sizes.

Formulas that differ only in their integers are matched place by place:

    at N = 37, K = 50      7*i + j//8
    at N = 41, K = 70      9*i + j//8
    at N = 59, K = 90     12*i + j//8

The divisor is always 8. The strides 7, 9 and 12 are looked for among the *lengths* that are known
by then: the logical extents, and those of the parts already matched. `j//8` has the extent
`(K + 7)//8`, which fits. Otherwise a stride may be a product of lengths, each of which may be
divided and rounded, or have a gap after it. All this only guesses; the caller checks.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.expr.arithmetic import apply, digit
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, atoms_of, constant_of, divisions, terms_of, uses
from indexalg.inference.trials import Trial
from indexalg.limits import MAX_LIFTING_WORK
from indexalg.maps.analysis import Analysis

_TILES = (*range(2, 17), 24, 32, 48, 64, 96, 128, 256, 512, 1024)
_GAPS = (0, *range(1, 17), -1, -2, -3, -4, 32, 64)
_TRIED_OUTLINES = 3
_WORK_PER_SEARCH = 200  # for a divisor, beside the factors that it looks through
_TRIED_FACTORS = 6  # at each place of a product


def _outline(atom: Atom) -> str:
    """All of an atom but its integers."""
    return f"{atom.op}{atom.position}{[outline(arg) for arg in atom.args]}"


def outline(expr: Expr) -> str:
    return " + ".join(sorted(map(_outline, terms_of(expr))))


def _in_order(expr: Expr) -> list[Atom]:
    """So that the terms of two expressions with one outline correspond."""

    def divisors(atom: Atom) -> list[int]:
        return [constant_of(each.args[-1]) for each in atoms_of([atom.form]) if each.args]

    return sorted(terms_of(expr), key=lambda atom: (_outline(atom), divisors(atom)))


class _Rounded(NamedTuple):
    """`(length + shift) // tile`, for several lengths, with a row of `values` for each."""

    parts: list[tuple[Expr, int, int]]
    values: Any

    def expr(self, row: int) -> Expr:
        length, shift, tile = self.parts[row]
        return digit(length + shift, tile)


class Lifting:
    """It keeps the lengths that it meets, as later strides and extents are made of them."""

    def __init__(self, box: Analysis) -> None:
        self._box, self._multiples = box, multiples_of(box.domain, of_indices=False)
        self._lengths: dict[Expr, None] = {}
        self._work_left = MAX_LIFTING_WORK
        self.meet(*box.shape, math.prod(box.shape))

    def meet(self, *lengths: Expr) -> None:
        if (multiples := self._multiples) is not None:  # or terms that are always 0 are kept
            known = multiples.domain.sizes.scope
            lengths = tuple(multiples.back(simplify_all(known, multiples.into(lengths))))
        self._lengths |= dict.fromkeys([each for each in lengths if not isinstance(each, int)])

    def extent_of(self, expr: Expr) -> Expr:
        """By the shape rule, or 0 where that gives none."""
        span = self._box.shape_rule.span(expr)
        return 0 if span is None else span[1]

    def formulas(self, exprs: Sequence[Expr | None], sizes: Sequence[Trial]) -> Iterator[Expr]:
        """Guesses from the commonest outlines, given one of `exprs` at each of the `sizes`.

        The largest come first, as a formula that was read from few tiles may be right by chance.
        """
        alike = defaultdict(list)
        for expr, at in zip(exprs, sizes):
            if expr is not None:
                alike[outline(expr)].append((expr, at))
        for group in sorted(alike.values(), key=len, reverse=True)[:_TRIED_OUTLINES]:
            for some in (group, group[: len(group) // 2 + 1]):
                known = dict(self._lengths)
                if (lifted := self._sum(*zip(*some))) is not None:
                    yield lifted
                self._lengths = known  # the caller wants another, so that guess was wrong

    def _sum(self, exprs: Sequence[Expr], sizes: Sequence[Trial]) -> Expr | None:
        terms = []
        for atoms in zip(*map(_in_order, exprs)):
            args = [self._sum(operands, sizes) for operands in zip(*[each.args for each in atoms])]
            if None in args:
                return None
            term = (
                apply(atoms[0].operator, *[a for a in args if a is not None])
                if args
                else atoms[0].form
            )
            terms.append((term, [terms_of(expr)[atom] for expr, atom in zip(exprs, atoms)]))
        self.meet(*[self.extent_of(term) for term, _ in terms])
        total: Expr = 0
        for term, strides in sorted(terms, key=lambda each: sum(map(abs, each[1]))):
            if (stride := self.length(strides, sizes)) is None:
                return None
            total += stride * term
            self.meet(self.extent_of(total), stride)
        if (start := self.length_or_sum(list(map(constant_of, exprs)), sizes)) is None:
            return None
        self.meet(self.extent_of(total + start))
        return total + start

    def length_or_sum(self, values: Sequence[int], sizes: Sequence[Trial]) -> Expr | None:
        """A length, from which a logical extent may be taken, as for padding, or added to it."""
        extents: list[Expr] = [0, *[k * n for n in self._box.shape if uses(n) for k in (1, -1)]]
        for extent in extents:
            ends = [value + evaluate([extent], (), at)[0] for value, at in zip(values, sizes)]
            if (end := self.length(ends, sizes)) is not None:
                return end - extent
        return None

    def length(self, values: Sequence[int], sizes: Sequence[Trial]) -> Expr | None:
        """The plainest formula that is found to have these values at these sizes."""
        if len(set(values)) == 1:
            return values[0]
        wanted, lengths = np.array(values), list(self._lengths)
        known = np.array([evaluate(lengths, (), each) for each in sizes]).T
        common = math.gcd(*[value - values[0] for value in values])
        tiles = dict.fromkeys([*_TILES, *sympy.divisors(common)[1:]])
        up = [(tile - 1, tile) for tile in tiles]
        shifted = [(shift, tile) for tile in tiles for shift in (0, *range(tile, tile + 8))]
        # The more ways to round, the fewer factors, as their count is in the exponent.
        for roundings, most in (([], 4), (up, 3), ([*up, *shifted], 2)):
            ways = [(0, 1), *roundings]
            parts = [(length, *way) for way in ways for length in lengths]
            factors = _Rounded(parts, np.concatenate([(known + s) // tile for s, tile in ways]))
            for count in range(1, most + 1):
                if (product := self._product(wanted, factors, count)) is not None:
                    return product
        return None

    def _product(self, wanted: Any, factors: _Rounded, count: int) -> Expr | None:
        """`count` factors, with gaps, and a small constant."""
        if count == 1:
            return _line(wanted, factors) if np.ptp(wanted) else None
        self._work_left -= _WORK_PER_SEARCH + len(factors.parts)
        divisors = _divisors(wanted, factors) if self._work_left > 0 else iter(())
        for start, gap, row in itertools.islice(divisors, _TRIED_FACTORS):
            quotient = (wanted - start) // (factors.values[row] + gap)
            if (rest := self._product(quotient, factors, count - 1)) is not None:
                return (factors.expr(row) + gap) * rest + start
        return None


def _line(wanted: Any, factors: _Rounded) -> Expr | None:
    """A multiple of one factor, plus the least constant."""
    rises, changes = wanted - wanted[0], factors.values - factors.values[:, :1]
    far = np.abs(rises).argmax()
    slopes = rises[far] // np.where(changes[:, far], changes[:, far], 1)
    rows = (changes * slopes[:, None] == rises).all(axis=1).nonzero()[0]
    if not len(rows):
        return None
    starts = wanted[0] - slopes[rows] * factors.values[rows, 0]
    nearest = np.flatnonzero(np.abs(starts) == np.abs(starts).min())
    best = min(nearest, key=lambda k: divisions(factors.parts[rows[k]][0]))
    return int(slopes[rows[best]]) * factors.expr(rows[best]) + int(starts[best])


def _divisors(wanted: Any, factors: _Rounded) -> Iterator[tuple[int, int, int]]:
    """Each start, gap and row such that `factor + gap` divides `wanted - start`."""
    seen, values, all_gaps = set(), factors.values, np.array(_GAPS)
    is_usable = (np.ptp(values, axis=1) > 0) & (values.min(axis=1) + all_gaps[:, None] > 0)
    numbers, all_rows = is_usable.nonzero()
    for start in _GAPS:
        gaps, rows = all_gaps[numbers], all_rows
        for k, value in enumerate((wanted - start).tolist()):
            divides = value % (values[rows, k] + gaps) == 0
            gaps, rows = gaps[divides], rows[divides]
            if not len(rows):
                break
        for gap, row in zip(gaps.tolist(), rows.tolist()):
            if (key := (start, (values[row] + gap).tobytes())) not in seen:
                seen.add(key)
                yield start, gap, row
