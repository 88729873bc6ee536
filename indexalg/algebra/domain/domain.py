"""The indices that a question is about: their ranges, conditions on them, and the allowed sizes.

A domain answers for membership, the count, enumeration and sampling, so that its users need not
know whether it is a box. With a value for each size it is a `StaticDomain`, which lists points.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from indexalg.algebra.domain.counting import count_by_rows, count_where
from indexalg.algebra.domain.sizes import NO_SIZES, Sizes, Span, is_sum_of_sizes
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_sizes
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_sizes, substitute, substituted
from indexalg.expr.conditions import (
    Claim,
    Comparison,
    comparisons_of,
    conjunction,
    exprs_of,
    tidied,
)
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Expr,
    has_indices,
    has_sizes,
    index,
    index_atom,
    positions,
    uses,
    uses_of_all,
)
from indexalg.expr.printing import expr_text
from indexalg.expr.symbols import Symbols
from indexalg.limits import MAX_COUNTED_ROWS, MAX_LISTED_PER_SIZE


class Instance(NamedTuple):
    """A domain and some expressions, at one choice of the sizes."""

    sizes: dict[str, int]
    points: StaticDomain
    exprs: tuple[Expr, ...]


class Domain:
    """Index `k` runs from `starts[k]` to before `stops[k]`, wherever `where` holds."""

    __slots__ = ("_count", "extents", "is_empty", "sizes", "starts", "stops", "where")

    def __init__(
        self,
        starts: Sequence[Expr],
        stops: Sequence[Expr],
        sizes: Sizes = NO_SIZES,
        where: Sequence[Claim] = (),
    ) -> None:
        self.starts = tuple(starts)
        self.stops = tuple(stops)
        self.extents = tuple(map(operator.sub, stops, starts)) if any(starts) else self.stops
        self.is_empty = 0 in self.extents  # at all sizes
        self.sizes = sizes
        self.where = where
        self._count: Expr | None = None

    @classmethod
    def of(
        cls,
        ranges: Sequence[Span],
        exprs: Sequence[Expr] = (),
        symbols: Symbols | None = None,
        condition: Sequence[Claim] = (),
        more_extents: Sequence[Expr] = (),
        where: Sequence[Claim] = (),
    ) -> Domain:
        """The domain of `exprs`. `condition` is assumed; its claims on indices join `where`."""
        starts, stops = zip(*ranges) if ranges else ((), ())
        used = uses_of_all(starts + stops)
        if not (condition or where or used or has_sizes((*exprs, *more_extents))):
            return cls(starts, stops)
        on_indices = [claim for claim in condition if any(map(has_indices, exprs_of([claim])))]
        where = [*where, *on_indices]
        on_sizes = [claim for claim in condition if claim not in on_indices]
        sizes = Sizes.of(ranges, exprs, symbols, on_sizes, where, more_extents)
        if used > USES_SIZES:
            return cls._around(ranges, sizes, where)
        if symbols or condition or not all(itertools.starmap(_is_plain_extent, ranges)):
            for start, stop in ranges:
                if sizes.is_negative(stop - start):
                    raise IndexAlgError(f"the extent {expr_text(stop - start)} is negative")
            starts, stops = simplify_sizes(sizes.scope, starts), simplify_sizes(sizes.scope, stops)
        return cls(starts, stops, sizes, where)

    @classmethod
    def _around(cls, ranges: Sequence[Span], sizes: Sizes, where: Sequence[Claim]) -> Domain:
        """Ranges that depend on earlier indices, as conditions on a box that holds them."""
        box, own = cls((), (), sizes), []
        for position, (start, stop) in enumerate(ranges):
            scope = box.scope()
            first, last = scope.bound(start, -1), scope.bound(stop, 1)
            if first is None or last is None:
                raise IndexAlgError(
                    f"range {position} has no bounds; give the sign of each factor with assume="
                )
            if has_indices(start):
                own.append(Comparison(index(position) - start))
            if has_indices(stop):
                own.append(Comparison(stop - 1 - index(position)))
            last = first if scope.proves(first - last) else last
            box = box.with_box((*box.starts, first), (*box.stops, last))
        return cls(box.starts, box.stops, sizes, [*tidied(own), *where])

    def with_box(self, starts: Sequence[Expr], stops: Sequence[Expr]) -> Domain:
        """A whole box, at the same sizes."""
        return Domain(starts, stops, self.sizes)

    @property
    def box(self) -> Domain:
        """Without the conditions on its indices."""
        return Domain(self.starts, self.stops, self.sizes)

    def with_where(self, where: Sequence[Claim]) -> Domain:
        return Domain(self.starts, self.stops, self.sizes, where)

    def with_sizes(self, sizes: Sizes) -> Domain:
        return Domain(self.starts, self.stops, sizes, self.where)

    @property
    def count(self) -> Expr:
        if not self.where or self.is_empty:
            return math.prod(self.extents)
        if self._count is None:
            self._count = self._count_where()
        return self._count

    def _count_where(self) -> Expr:
        used = positions(uses_of_all(exprs_of(self.where)))
        repeats = math.prod([n for k, n in enumerate(self.extents) if k not in used])
        part = self.along_axes_of(())
        points = part.static(())
        if points is not None and points.size <= MAX_LISTED_PER_SIZE:
            return repeats * points.count
        count = count_where(self.sizes.scope, part.starts, part.stops, conjunction(self.where))
        if count is None and points is not None:
            count = count_by_rows(points)
        if count is not None:
            return repeats * count
        if points is None or points.size > MAX_COUNTED_ROWS:
            raise UndecidedError("no formula was found for how many indices meet the conditions")
        return repeats * points.count

    def along_axes_of(self, exprs: Sequence[Expr]) -> Domain:
        """With one value for each index that neither `exprs` nor a condition reads."""
        used = positions(uses_of_all([*exprs, *exprs_of(self.where)]))
        starts = [start if k in used else 0 for k, start in enumerate(self.starts)]
        stops = [stop if k in used else 1 for k, stop in enumerate(self.stops)]
        return Domain(starts, stops, self.sizes, self.where)

    def membership(self) -> Claim:
        """That the indices lie in their ranges and meet the conditions."""
        ends = enumerate(zip(self.starts, self.stops))
        slacks = [slack for k, (a, b) in ends for slack in (index(k) - a, b - 1 - index(k))]
        return conjunction([*map(Comparison, slacks), conjunction(self.where)])

    def sizes_with_points(self) -> Scope:
        """What holds of the sizes wherever the domain has a point, so that no extent is 0."""
        known = self.sizes.scope
        if not self.sizes.names:
            return known
        unsure = [Comparison(n - 1) for n in self.extents if uses(n) and not known.is_positive(n)]
        return known.assuming(unsure) if unsure else known

    def scope(self) -> Scope:
        """What holds at each point."""
        limits = dict(self.sizes.limits)
        for position, (start, stop) in enumerate(zip(self.starts, self.stops)):
            limits[index_atom(position)] = start, stop - 1
        assumed = self.sizes_with_points().assumed
        return Scope(limits, [*assumed, *comparisons_of(self.where)] if self.where else assumed)

    def static(self, exprs: Sequence[Expr]) -> StaticDomain | None:
        """The points, if neither they nor `exprs` depend on a size."""
        if has_sizes((*self.starts, *self.stops, *exprs, *exprs_of(self.where))):
            return None
        return self.at({})

    def listable(self, exprs: Sequence[Expr], limit: int) -> StaticDomain | None:
        """Points on which `exprs` take all of their values, if at most `limit` are needed."""
        points = self.static(exprs)
        if points is None or (part := points.restricted_to(exprs)).size > limit:
            return None
        return part

    def at(self, sizes: Mapping[str, int]) -> StaticDomain:
        starts = evaluate(self.starts, (), sizes)
        extents = tuple([max(extent, 0) for extent in evaluate(self.extents, (), sizes)])
        return StaticDomain(starts, extents, substituted(self.where, for_sizes(sizes)))

    def sample_sizes(self, exprs: Sequence[Expr], count: int) -> Iterator[dict[str, int]]:
        """Up to `count` choices of the sizes at which no extent is negative."""
        samples = self.sizes.samples([*exprs, *self.extents, *exprs_of(self.where)])
        return itertools.islice(filter(self._has_extents_at, samples), count)

    def _has_extents_at(self, sizes: Mapping[str, int]) -> bool:
        try:
            return min(evaluate(self.extents, (), sizes), default=0) >= 0
        except IndexAlgError:
            return False  # an extent divides by zero

    def instances(self, exprs: Sequence[Expr], count: int) -> Iterator[Instance]:
        """Of `count` choices of the sizes, those with points at which `exprs` are defined."""
        for sizes in self.sample_sizes(exprs, count):
            try:
                points = self.at(sizes)
                bound = substitute(exprs, for_sizes(sizes)) if sizes else tuple(exprs)
            except IndexAlgError:
                continue
            if points.size:
                yield Instance(sizes, points, bound)


def from_zero(shape: Iterable[Expr]) -> list[Span]:
    return list(zip(itertools.repeat(0), shape))


def _is_plain_extent(start: Expr, stop: Expr) -> bool:
    """Whether a range runs from 0 to a sum of sizes, which needs no check and no simplifying."""
    if start or isinstance(stop, int):
        return not start
    return stop.const >= 0 and is_sum_of_sizes(stop)
