"""One formula for all the sizes of a packer: fit it at a few sizes, and check it at many.

A size that fails the check joins those that are fitted. It may show a tile that the others were too
small for, so the next ones are drawn above it. A formula must hold at every size ever fitted, which
is why a packer that changes its scheme gets none.

The check tries each axis with the others short, and all axes alike, at the 33 least multiples and
at round and ragged lengths up to 4096; and the sizes that `trials` gives for the formula's tiles.
Of these the smallest come first, up to `MAX_ELEMENTS_IN_CHECKS`. It also tries each axis at 4096
while the others hold 1 to 256 elements, each axis at up to 40,320 and 65,537, and over 2**20
elements in all.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import sympy

from indexalg.algebra.domain.sizes import holds_at
from indexalg.algebra.simplify.polynomials import content, scaled_down
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.errors import IndexAlgError, Point, UndecidedError
from indexalg.expr.arithmetic import apply
from indexalg.expr.conditions import Claim, Comparison, compare
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, Form
from indexalg.expr.operators import MOD
from indexalg.expr.printing import sizes_text
from indexalg.inference.lifting import Fit, Guesser, Seen, checked, on_box, prediction
from indexalg.inference.patterns import effort
from indexalg.inference.probing import ArrayFunction, Elements, Probed, check_size, packs_as, probe
from indexalg.inference.recovery import recover
from indexalg.inference.trials import Trial, Trials, cells_at, choose_sizes
from indexalg.layout import Layout, layout_of
from indexalg.limits import (
    MAX_ELEMENTS_IN_CHECKS,
    MAX_ELEMENTS_IN_LARGE_CHECKS,
    MAX_FITTED_ELEMENTS,
    MAX_FITTING_ROUNDS,
    MAX_INFERRED_ELEMENTS,
    MAX_STARTING_ELEMENTS,
)
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from indexalg.maps.words import Words

# Most tiles divide one of these extents.
_POWERS_OF_TWO = [1 << k for k in (*range(2, 11), 12, 16)]
_ROUND_EXTENTS = [*_POWERS_OF_TWO, 12, 60, 96, 112, 144, 160, 384, 840, 3600, 27720]
_ROUND_EXTENTS += [11 * 13 * 16, 17 * 19 * 4]
_SHORT_EXTENTS = (4, 16)
_PAST_A_SWIZZLE = 64  # rows, which have every phase of a usual one
_LARGEST_TILE = 512  # that is looked for by its padding

_FITTED_ELEMENTS = 1 << 11  # of the smallest shape that is fitted at first
_FIRST_FITS, _MORE_FITS = 7, 4  # how many sizes are drawn, in the first round and in the others
_STRETCH = 6  # the most by which one axis of a drawn shape is longer than it must be
_MOST_MISSES = 2  # rounds that may end without a guess
_SHORT = range(1, 34)  # extents, counted in the least that each may be
_LONG = (48, 65, 96, 100, 129, 192, 257, 360, 768, 1000, 1025, 1536, *[64 << k for k in range(7)])
_BITS_ACROSS = (0, 3, 5, 8)  # of the count of elements on the other axes, beside a long one
_ROUND = 16  # the other extents, beside one that is very short
_LONGEST = 1 << 16
_MOST_DIVISIBLE = (960, 6720, 20160, 40320)  # multiples of nearly every tile
_LARGE = (1 << 20) + 1  # elements, in the last check


class _UnexplainedError(IndexAlgError):
    """A packer fails at some sizes, and no condition was found that rules them out."""


class _Runs:
    """Calls a packer at sizes of our choice, and finds the conditions under which it runs.

    A packer *runs* at a shape if it puts each element in one cell. From a shape where it does, each
    extent takes the least step that keeps it running. A condition is kept if it explains a failure:

    1. What divides an extent, or a product of extents, in all runs.
    2. Or else the steps themselves, as a `reshape` with -1 may also run at other shapes by chance.
    3. A bound on an extent.

    `box` is the identity on the logical shape, with the conditions that are known so far. No
    symbolic extent of the first run is under `shortest`.
    """

    def __init__(
        self, function: ArrayFunction, box: Analysis, elements: Elements, shortest: int = 1
    ) -> None:
        self._function, self._elements = function, elements
        self.axes = [k for k, extent in enumerate(box.shape) if not isinstance(extent, int)]
        self._ran: dict[Point, Trial] = {}  # by logical shape
        self._probed: dict[Point, Probed] = {}
        self._failed: dict[Point, tuple[Trial, IndexAlgError]] = {}
        self._given, self._bounds = box, list[Claim]()
        self._assume([])
        self._room = max(MAX_STARTING_ELEMENTS, 16 * math.prod(self.least))
        self._start = self._find_start(shortest)
        self.first = probe(function, self._start, elements)  # with the whole range of values
        self._steps = {axis: self._least_step(self._start, axis) for axis in self.axes}
        self._trade_factors()
        self._assume(self._divisibility())
        for axis in self.axes:
            self.probe(self.near(_replaced(self._start, axis, 1)))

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
            raise _UnexplainedError(
                f"at {sizes_text(sizes)}, {error}. It works at "
                f"{sizes_text(self._ran[self._start])}, and no multiple or bound tells such sizes "
                "apart; give the condition in the shape or in assume="
            ) from error.__cause__
        return None

    def tile(self, axis: int) -> int:
        """The extent up to which the result does not grow, as it is padded to that."""
        least = self.least

        def cells(extent: int) -> Point | None:
            probed = self.probe(self.near(_replaced(least, axis, extent)))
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

    def _round_shapes(self, shortest: int) -> Iterator[Point]:
        """One round extent on all axes, on one, or on two."""
        few = [*itertools.combinations(self.axes, 1), *itertools.combinations(self.axes, 2)]
        for extent, short in itertools.product(_ROUND_EXTENTS, _SHORT_EXTENTS):
            for long in (self.axes, *few):
                shape = [extent if k in long else short for k in range(len(self.box.shape))]
                yield tuple([max(n, shortest) for n in shape])

    def _find_start(self, shortest: int) -> Point:
        """A shape at which the packer runs."""
        fewest_first = sorted(dict.fromkeys(self._round_shapes(shortest)), key=math.prod)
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
            return self.near(_replaced(start, axis, start[axis] + distance))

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
            if not self._runs(self.near(moved := _replaced(shape, axis, failed[axis]))):
                break
            shape = moved

        def at(extent: int) -> Trial:
            return self.near(_replaced(shape, axis, extent))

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


def _replaced(shape: Sequence[int], axis: int, extent: int) -> Point:
    return (*shape[:axis], extent, *shape[axis + 1 :])


class _Search:
    def __init__(self, runs: _Runs, words: Words | None) -> None:
        self._runs, self._words, self._rng = runs, words, random.Random(0)
        self._fits: list[Fit] = []
        self._cells: list[Seen] = []  # every transformed shape that was seen
        self._low = self._even_shape(_FITTED_ELEMENTS, 2)  # the least extents of the next fits
        self._room = max(MAX_FITTED_ELEMENTS, 4 * math.prod(self._low))

    def formula(self) -> Analysis:
        runs, guesses, misses = self._runs, [], 0
        for turn in range(MAX_FITTING_ROUNDS):
            self._draw(_MORE_FITS if turn else _FIRST_FITS)
            # A condition that was found since may rule out some sizes.
            self._fits = [fit for fit in self._fits if runs.allows(fit.sizes)]
            self._cells = [seen for seen in self._cells if runs.allows(seen[0])]
            guess = Guesser(runs.box, self._words, self._fits, self._cells).guess()
            if guess is None:
                if (misses := misses + 1) > _MOST_MISSES:
                    break
                # Some fits may have been too small to show a tile.
                axes = range(len(self._low))
                self._grow([runs.tile(axis) + 1 if axis in runs.axes else 1 for axis in axes])
                self._grow(self._even_shape(_FITTED_ELEMENTS * 3**misses, 2 + misses))
            elif (failed := self._counterexample(guess)) is None:
                return on_box(runs.box, guess.formula.outputs, guess.transformed_shape)
            else:
                guesses.append(guess)
                self._grow([extent + 1 for extent in runs.shape(failed)])
        raise self._refusal(guesses)

    def _even_shape(self, count: int, tiles: int) -> Point:
        """With at least `count` elements, and `tiles` times the least extent on each axis."""
        axes, least = self._runs.axes, self._runs.least
        fixed = math.prod([n for k, n in enumerate(least) if k not in axes])
        extent = math.ceil((count / fixed) ** (1 / len(axes)))
        return tuple([max(extent, tiles * n, 5) if k in axes else n for k, n in enumerate(least)])

    def _grow(self, extents: Sequence[int]) -> None:
        if math.prod(low := tuple(map(max, self._low, extents))) <= self._room:
            self._low = low

    def _draw(self, count: int) -> None:
        """Each axis is the long one in turn."""
        runs = self._runs
        for axis in itertools.islice(itertools.cycle(runs.axes), count):
            longer = [n + max(n // len(runs.axes), 2) for n in self._low]
            wanted = _replaced(longer, axis, _STRETCH * self._low[axis])
            most = runs.shape(runs.near(wanted))  # there may be a bound
            spans = [(low if low < n else n // 2, n) for low, n in zip(self._low, most)]
            self._fit(runs.near([self._rng.randint(*span) for span in spans]))

    def _fit(self, sizes: Trial) -> None:
        if (probed := self._runs.probe(sizes)) is not None:
            self._fits.append(Fit(sizes, probed))
            self._cells.append((sizes, probed.cells))

    def _checks(self, guess: Analysis) -> list[Trial]:
        """Around the guess's tiles, and wherever a packer might switch to another scheme."""
        runs, least = self._runs, self._runs.least
        room = max(MAX_ELEMENTS_IN_CHECKS // len(runs.axes), 512 * math.prod(least))
        room = min(room, MAX_ELEMENTS_IN_LARGE_CHECKS)
        short = [2 * n if n < 4 else n for n in least]
        shapes = [(extent,) * len(least) for extent in (*_SHORT, *_LONG)]
        largest = []
        for axis in runs.axes:
            for extent in (*[least[axis] * count for count in _SHORT], *_LONG):
                shapes.append(_replaced(short, axis, extent))
            others = math.prod(short) // short[axis]
            longest = min(room // 4 // others, _LONGEST)
            roundest = max([extent for extent in _MOST_DIVISIBLE if extent <= longest], default=1)
            largest += [_replaced(short, axis, extent) for extent in (roundest, longest + 1)]
        largest.append(tuple([n + k % 2 for k, n in enumerate(self._even_shape(_LARGE, 1))]))
        trials = filter(runs.allows, [*choose_sizes(guess), *map(runs.near, shapes)])
        listed = {runs.shape(sizes): sizes for sizes in trials}
        ordered = sorted(listed, key=math.prod)
        count = bisect.bisect(list(itertools.accumulate(map(math.prod, ordered))), room)
        chosen = [listed[shape] for shape in ordered[:count]]
        return [*chosen, *self._oblongs(), *map(runs.near, largest)]

    def _oblongs(self) -> Iterator[Trial]:
        """One axis is long or very short: a scheme may depend on two extents at once."""
        runs, seen = self._runs, set()
        ways = [(1 << bits // max(len(runs.axes) - 1, 1), _LONG[-1]) for bits in _BITS_ACROSS]
        ways += [(_ROUND, extent) for extent in _SHORT[:4]]
        for (across, extent), axis in itertools.product(ways, runs.axes):
            sizes = runs.near(_replaced([across] * len(runs.box.shape), axis, extent))
            if (shape := runs.shape(sizes)) not in seen and math.prod(shape) <= _LARGE:
                seen.add(shape)
                yield sizes

    def _counterexample(self, guess: Analysis) -> Trial | None:
        """Sizes at which the packer does something else. They are fitted too."""
        for sizes in self._checks(guess):
            if not self._runs.allows(sizes) or cells_at(guess, sizes) > MAX_INFERRED_ELEMENTS:
                continue
            predicted = prediction(guess, self._words, sizes, self._runs.first)
            if predicted and self._runs.confirms(sizes, predicted):
                self._cells.append((sizes, predicted.cells))
            elif self._runs.probe(sizes) is not None:
                self._fit(sizes)
                return sizes
        return None

    def _gives(self, guess: Analysis, fit: Fit) -> bool:
        predicted, probed = prediction(guess, self._words, fit.sizes, self._runs.first), fit.probed
        if not predicted or (predicted.cells, predicted.word) != (probed.cells, probed.word):
            return False
        return np.array_equal(predicted.offsets, probed.offsets)

    def _disagreeing(self, guesses: Sequence[Analysis]) -> Sequence[Fit]:
        """A fit that the best formula gives and one that it does not, or else just two fits."""
        fits, verdicts = self._fits, []
        few = [fits[k : k + 3] for k in range(0, _FIRST_FITS, 3)]
        partial = [Guesser(self._runs.box, self._words, some).guess() for some in few]
        for guess in filter(None, [*guesses, *partial]):
            wrong = [fit for fit in fits if not self._gives(guess, fit)]
            if 0 < len(wrong) < len(fits):
                right = next(fit for fit in fits if fit not in wrong)
                cost = len(wrong) + sum(map(effort, guess.formula.outputs))
                verdicts.append((cost, [right, wrong[0]]))
        return min(verdicts, key=lambda verdict: verdict[0])[1] if verdicts else fits[:2]

    def _refusal(self, guesses: Sequence[Analysis]) -> UndecidedError:
        error = UndecidedError("no one formula was found for all sizes of the packer")
        for fit in self._disagreeing(guesses):
            offsets, cells = fit.probed[:2]
            formula = Formula.of(self._runs.box.formula.names, recover(offsets, cells)).short_text
            error.add_line(f"at {sizes_text(fit.sizes)}: the shape {cells} and {formula:.200}")
        error.add_line("keep to the sizes of one scheme with assume=, or give the shape in numbers")
        return error


def infer_at_all_sizes(function: ArrayFunction, box: Analysis, elements: Elements) -> Layout:
    def starting_at(shortest: int) -> Layout:
        runs = _Runs(function, box, elements, shortest)
        words = elements.words and elements.words._replace(word=runs.first.word)
        return layout_of(checked(_Search(runs, words).formula()), words)

    try:
        return starting_at(1)
    except _UnexplainedError as first:
        # `j ^ i % 8` runs on 4 by 4, as its rows are few, which hides that 8 must divide a row.
        with contextlib.suppress(IndexAlgError):
            return starting_at(_PAST_A_SWIZZLE)
        raise IndexAlgError(first.cause) from first.__cause__
