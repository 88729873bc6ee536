"""Call a packer at sizes of our choice, and find the conditions under which it runs.

A packer *runs* at a shape if it puts each element in one cell. From a shape where it does, each
extent takes the least step that keeps it running. A condition is kept if it explains a failure:

1. What divides an extent, or a product of extents, in all runs.
2. Or else the steps themselves, as a `reshape` with -1 may also run at other shapes by chance.
3. A bound on an extent.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import sympy

from indexalg.algebra.domain.sizes import holds_at
from indexalg.algebra.simplify.polynomials import content, scaled_down
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import apply
from indexalg.expr.conditions import Claim, Comparison, compare
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, Form
from indexalg.expr.operators import MOD
from indexalg.expr.printing import sizes_text
from indexalg.inference.probing import ArrayFunction, Elements, Probed, check_size, packs_as, probe
from indexalg.inference.trials import Trial, Trials, cells_at
from indexalg.limits import MAX_STARTING_ELEMENTS
from indexalg.maps.analysis import Analysis

# Most tiles divide one of these extents.
_POWERS_OF_TWO = [1 << k for k in (*range(2, 11), 12, 16)]
_ROUND_EXTENTS = [*_POWERS_OF_TWO, 12, 60, 96, 112, 144, 160, 384, 840, 3600, 27720]
_ROUND_EXTENTS += [11 * 13 * 16, 17 * 19 * 4]
_SHORT_EXTENTS = (4, 16)
_LARGEST_TILE = 512  # that is looked for by its padding


class Runs:
    """`box` is the identity on the logical shape, with the conditions that are known so far."""

    def __init__(self, function: ArrayFunction, box: Analysis, elements: Elements) -> None:
        self._function, self._elements = function, elements
        self.axes = [k for k, extent in enumerate(box.shape) if not isinstance(extent, int)]
        self._ran: dict[Point, Trial] = {}  # by logical shape
        self._probed: dict[Point, Probed] = {}
        self._failed: dict[Point, tuple[Trial, IndexAlgError]] = {}
        self._given, self._bounds = box, list[Claim]()
        self._assume([])
        self._room = max(MAX_STARTING_ELEMENTS, 16 * math.prod(self.least))
        self._start = self._find_start()
        self.first = probe(function, self._start, elements)  # with the whole range of values
        self._steps = {axis: self._least_step(self._start, axis) for axis in self.axes}
        self._trade_factors()
        self._assume(self._divisibility())
        for axis in self.axes:
            self.probe(self.near(replaced(self._start, axis, 1)))

    @property
    def least(self) -> Point:
        return self.shape(self.near([1] * len(self.box.shape)))

    def shape(self, sizes: Trial) -> Point:
        return evaluate(self.box.shape, (), sizes)

    def near(self, extents: Sequence[int]) -> Trial:
        """Sizes that give these extents, or the next ones that are likely to be allowed."""
        return self._trials.near(extents)

    def allows(self, sizes: Trial) -> bool:
        return cells_at(self.box, sizes) < math.inf and 0 not in self.shape(sizes)

    def probe(self, sizes: Trial) -> Probed | None:
        """Where the elements go. If the packer does not run there, a new condition says so."""
        if self._runs(sizes):
            return self._probed[self.shape(sizes)]
        if self.allows(sizes):
            self._assume(self._divisibility())
        if self.allows(sizes):
            if (bound := self._bound_against(self.shape(sizes))) is not None:
                self._bounds.append(bound)
            else:  # a shorter step ran only by chance
                self._steps |= {k: self._start[k] for k, step in self._steps.items() if step > 1}
            self._assume(self._divisibility())
        if self.allows(sizes):
            _, error = self._failed[self.shape(sizes)]
            raise IndexAlgError(
                f"at {sizes_text(sizes)}, {error}. It works at "
                f"{sizes_text(self._ran[self._start])}, and no multiple or bound tells such sizes "
                "apart; give the condition in the shape or in assume="
            ) from error.__cause__
        return None

    def tile(self, axis: int) -> int:
        """The extent up to which the result does not grow, as it is padded to that."""
        least = self.least

        def cells(extent: int) -> Point | None:
            probed = self.probe(self.near(replaced(least, axis, extent)))
            return probed and probed.cells

        first, extents = cells(least[axis]), range(least[axis], least[axis] + _LARGEST_TILE)
        if first is None or cells(extents[1]) != first:
            return least[axis]
        return extents[bisect.bisect(extents, False, key=lambda n: cells(n) != first) - 1]

    def confirms(self, sizes: Trial, predicted: Probed) -> bool:
        with contextlib.suppress(IndexAlgError):
            if packs_as(self._function, predicted, self._elements):
                self._ran[self.shape(sizes)] = sizes
                return True
        return False

    def _assume(self, claims: Sequence[Claim]) -> None:
        self.box = self._given.assuming([*claims, *self._bounds])
        self._trials = Trials(self.box)

    def _runs(self, sizes: Trial) -> bool:
        if not self.allows(sizes):
            return False
        shape = self.shape(sizes)
        check_size(shape)
        if shape not in self._probed and shape not in self._failed:
            try:
                self._probed[shape] = probe(
                    self._function, shape, self._elements, is_thorough=False
                )
                self._ran[shape] = sizes
            except IndexAlgError as error:
                self._failed[shape] = sizes, error
        return shape in self._probed

    def _round_shapes(self) -> Iterator[Point]:
        """One round extent on all axes, on one, or on two."""
        few = [*itertools.combinations(self.axes, 1), *itertools.combinations(self.axes, 2)]
        for extent, short in itertools.product(_ROUND_EXTENTS, _SHORT_EXTENTS):
            for long in (self.axes, *few):
                yield tuple([extent if k in long else short for k in range(len(self.box.shape))])

    def _find_start(self) -> Point:
        """A shape at which the packer runs."""
        fewest_first = sorted(dict.fromkeys(self._round_shapes()), key=math.prod)
        for sizes in map(self.near, [*fewest_first, self.least]):
            if math.prod(self.shape(sizes)) <= self._room and self._runs(sizes):
                return self.shape(sizes)
        if not self._failed:
            check_size(self.least)
            raise IndexAlgError("no small sizes meet assume=; give the shape in numbers")
        # At the roundest shape, the cause is least likely to be the shape itself.
        roundest = max(self._failed, key=lambda shape: math.gcd(*[shape[k] for k in self.axes]))
        sizes, error = self._failed[roundest]
        raise IndexAlgError(
            f"at {sizes_text(sizes)}, {error}. It works at none of the {len(self._failed)} shapes "
            "that were tried; if it needs special sizes, give them in the shape or in assume="
        ) from error.__cause__

    def _least_step(self, start: Sequence[int], axis: int) -> int:
        def after(distance: int) -> Trial:
            return self.near(replaced(start, axis, start[axis] + distance))

        for step in sympy.divisors(start[axis]):
            if not self._runs(after(step)):
                continue
            # A step that runs by chance leaves a gap further on, where a bound would leave none.
            if step == 1 or self._runs(after(3 * step)) or not self._runs(after(4 * step)):
                return math.gcd(start[axis], self.shape(after(step))[axis])
        return start[axis]

    def _groups(self) -> list[Sequence[int]]:
        """The axes whose product may have to be a multiple: any two, or a row of neighbours."""
        ends = itertools.combinations(range(len(self.box.shape)), 2)
        rows = [range(a, b + 1) for a, b in ends if any(a <= axis <= b for axis in self.axes)]
        return [*itertools.combinations(self.axes, 2), *rows]

    def _trade_factors(self) -> None:
        """One axis takes over the factors of the others, which runs if only a product counts.

        From there it takes its least step again, or all runs might share a needless factor.
        """
        for group in self._groups():
            axes = [axis for axis in group if axis in self.axes]
            for taker in axes:
                shape = [n + (k in axes) for k, n in enumerate(self._start)]
                shape[taker] = math.lcm(self._start[taker], self._common_factor(axes))
                if math.prod(shape) <= self._room and self._runs(self.near(shape)):
                    self._least_step(shape, taker)

    def _common_factor(self, axes: Sequence[int]) -> int:
        """Of the product of these extents, in all runs."""
        return math.gcd(*[math.prod([shape[k] for k in axes]) for shape in self._ran])

    def _divisibility(self) -> list[Claim]:
        def common(axes: Sequence[int]) -> Claim:
            product = math.prod([self.box.shape[k] for k in axes])
            return self._is_multiple(product, self._common_factor(axes))

        claims, unexplained = self._explaining(map(common, [*zip(self.axes), *self._groups()]))
        if unexplained:
            steps = [self._is_multiple(self.box.shape[k], step) for k, step in self._steps.items()]
            stricter, left = self._explaining([*steps, *claims])
            return stricter if len(left) < len(unexplained) else claims
        return claims

    def _explaining(self, claims: Iterable[Claim]) -> tuple[list[Claim], list[Trial]]:
        """Those that rule out a further failure, and the failures that are left."""
        kept = []
        left = [sizes for sizes, _ in self._failed.values() if holds_at(self._bounds, sizes)]
        for claim in claims:
            if not all(holds_at([claim], sizes) for sizes in left):
                kept.append(claim)
                left = [sizes for sizes in left if holds_at([claim], sizes)]
        return kept, left

    def _is_multiple(self, extent: Expr, tile: int) -> Comparison:
        assert isinstance(extent, Form)
        common = math.gcd(tile, content(extent), extent.const)  # `8*K % 16` is written `K % 2`
        remainder = apply(MOD, scaled_down(extent, common), tile // common)
        return Comparison(simplify_one(self._given.domain.sizes.scope, remainder), "==")

    def _bound_against(self, failed: Point) -> Claim | None:
        """Go from the start to `failed`, one axis at a time, and bisect the step that fails."""
        shape = self._start
        for axis in self.axes:
            if not self._runs(self.near(moved := replaced(shape, axis, failed[axis]))):
                break
            shape = moved

        def at(extent: int) -> Trial:
            return self.near(replaced(shape, axis, extent))

        is_upper = failed[axis] > shape[axis]
        way = range(shape[axis], failed[axis], 1 if is_upper else -1)
        count = bisect.bisect(way, False, key=lambda extent: not self._runs(at(extent)))
        edge = self.shape(at(way[count - 1]))[axis] if count else shape[axis]
        bound = compare(self.box.shape[axis], "<=" if is_upper else ">=", edge)
        if is_upper:
            self._runs(at(1 << failed[axis].bit_length()))  # it may just need a power of two
        sizes, _ = self._failed[failed]
        runs = filter(self.allows, self._ran.values())
        is_alone = is_upper and edge == self._start[axis]  # it may be tied to another extent
        if is_alone or holds_at([bound], sizes) or not all(holds_at([bound], r) for r in runs):
            return None
        return bound


def replaced(shape: Sequence[int], axis: int, extent: int) -> Point:
    return (*shape[:axis], extent, *shape[axis + 1 :])
