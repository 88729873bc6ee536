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
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from indexalg.algebra.simplify.rewriting import readable, simplify_all, simplify_one
from indexalg.errors import IndexAlgError, Point, UndecidedError
from indexalg.expr.arithmetic import digit, for_sizes, substitute
from indexalg.expr.evaluate import evaluate, evaluate_arrays
from indexalg.expr.form import (
    Expr,
    atoms_of,
    constant_of,
    divisions,
    has_indices,
    has_sizes,
    linear,
    lone_atom,
)
from indexalg.expr.operators import MOD
from indexalg.expr.printing import sizes_text
from indexalg.index_map import index_map_of
from indexalg.inference.lifting import Lifting
from indexalg.inference.patterns import effort, fit_fused, fit_line, sum_of_digits
from indexalg.inference.probing import ArrayFunction, Elements, Probed
from indexalg.inference.recovery import cut, recover, tidied
from indexalg.inference.running import Runs, replaced
from indexalg.inference.trials import Trial, cells_at, choose_sizes
from indexalg.layout import Layout, layout_of
from indexalg.lazy import lazy
from indexalg.limits import (
    MAX_ELEMENTS_IN_CHECKS,
    MAX_ELEMENTS_IN_LARGE_CHECKS,
    MAX_FITTED_ELEMENTS,
    MAX_FITTING_ROUNDS,
    MAX_INFERRED_ELEMENTS,
)
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import check_allocation
from indexalg.maps.formula import Formula
from indexalg.maps.words import Words

_FITTED_ELEMENTS = 1 << 11  # of the smallest shape that is fitted at first
_FIRST_FITS, _MORE_FITS = 7, 4  # how many sizes are drawn, in the first round and in the others
_STRETCH = 6  # the most by which one axis of a drawn shape is longer than it must be
_MOST_MISSES = 2  # rounds that may end without a guess
_MOST_FUSED = 4  # axes of one output, up to which each way to fuse them is tried
_SHORT = range(1, 34)  # extents, counted in the least that each may be
_LONG = (48, 65, 96, 100, 129, 192, 257, 360, 768, 1000, 1025, 1536, *[64 << k for k in range(7)])
_BITS_ACROSS = (0, 3, 5, 8)  # of the count of elements on the other axes, beside a long one
_ROUND = 16  # the other extents, beside one that is very short
_LONGEST = 1 << 16
_MOST_DIVISIBLE = (960, 6720, 20160, 40320)  # multiples of nearly every tile
_LARGE = (1 << 20) + 1  # elements, in the last check


_Seen = tuple[Trial, Point]  # sizes, and the transformed shape at them


class _Fit:
    """What the packer does at one choice of the sizes."""

    def __init__(self, sizes: Trial, probed: Probed) -> None:
        self.sizes, self.probed = sizes, probed
        self.positions = np.unravel_index(probed.offsets, probed.cells or 1)  # on each axis

    @lazy
    def outputs(self) -> Sequence[Expr]:
        return recover(self.probed.offsets, self.probed.cells, as_found=True)

    @lazy
    def raveled(self) -> _Fit:
        return _Fit(self.sizes, self.probed._replace(cells=(math.prod(self.probed.cells),)))

    def agrees(self, output: Expr, axis: int) -> bool:
        try:
            (position,) = _positions([output], self.sizes, self.probed.offsets.shape)
        except IndexAlgError:
            return False  # it divides by zero, or reads outside a table
        return np.array_equal(position, self.positions[axis])


def infer_at_all_sizes(function: ArrayFunction, box: Analysis, elements: Elements) -> Layout:
    runs = Runs(function, box, elements)
    words = elements.words and elements.words._replace(word=runs.first.word)
    return layout_of(_checked(_Search(runs, words).formula()), words)


def _checked(layout: Analysis) -> Analysis:
    with layout.refusals():
        check_allocation(layout, layout.transformed_shape)
    return layout


class _Search:
    def __init__(self, runs: Runs, words: Words | None) -> None:
        self._runs, self._words, self._rng = runs, words, random.Random(0)
        self._fits: list[_Fit] = []
        self._cells: list[_Seen] = []  # every transformed shape that was seen
        self._low = self._even_shape(_FITTED_ELEMENTS, 2)  # the least extents of the next fits
        self._room = max(MAX_FITTED_ELEMENTS, 4 * math.prod(self._low))

    def formula(self) -> Analysis:
        runs, guesses, misses = self._runs, [], 0
        for turn in range(MAX_FITTING_ROUNDS):
            self._draw(_MORE_FITS if turn else _FIRST_FITS)
            # A condition that was found since may rule out some sizes.
            self._fits = [fit for fit in self._fits if runs.allows(fit.sizes)]
            self._cells = [seen for seen in self._cells if runs.allows(seen[0])]
            if (guess := self._guess(self._fits, self._cells)) is None:
                if (misses := misses + 1) > _MOST_MISSES:
                    break
                # Some fits may have been too small to show a tile.
                axes = range(len(self._low))
                self._grow([runs.tile(axis) + 1 if axis in runs.axes else 1 for axis in axes])
                self._grow(self._even_shape(_FITTED_ELEMENTS * 3**misses, 2 + misses))
            elif (failed := self._counterexample(guess)) is None:
                return self._layout(guess.formula.outputs, guess.transformed_shape)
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
            wanted = replaced(longer, axis, _STRETCH * self._low[axis])
            most = runs.shape(runs.near(wanted))  # there may be a bound
            spans = [(low if low < n else n // 2, n) for low, n in zip(self._low, most)]
            self._fit(runs.near([self._rng.randint(*span) for span in spans]))

    def _fit(self, sizes: Trial) -> None:
        if (probed := self._runs.probe(sizes)) is not None:
            self._fits.append(_Fit(sizes, probed))
            self._cells.append((sizes, probed.cells))

    def _layout(self, outputs: Sequence[Expr], cells: Sequence[Expr]) -> Analysis:
        box = self._runs.box
        formula = Formula.of(box.formula.names, outputs)
        return Analysis(formula, box.ranges, box.condition, box.symbols, tuple(cells))

    def _guess(self, fits: Sequence[_Fit], seen: Sequence[_Seen]) -> Analysis | None:
        """A layout that agrees with these fits and these transformed shapes."""
        if len({(len(fit.probed.cells), fit.probed.word) for fit in fits}) != 1:
            return None
        with contextlib.suppress(IndexAlgError):  # a guessed divisor is 0 at some sizes
            guess = self._axis_by_axis(fits, seen)
            if guess is None or _ends_in_a_cut(guess):
                guess = self._reshaped(fits, seen) or guess
            if guess is not None:
                _ = guess.domain  # refuses a table that is only as long as at these sizes
                return guess
        return None

    def _axis_by_axis(self, fits: Sequence[_Fit], seen: Sequence[_Seen]) -> Analysis | None:
        box, rank = self._runs.box, len(fits[0].probed.cells)
        lifting, outputs = Lifting(box), dict[int, Expr]()
        for axis in [*range(rank)] * 2:  # a stride may be the extent of a later output
            if axis not in outputs and (output := _output(lifting, fits, axis)) is not None:
                outputs[axis] = output
        if len(outputs) < rank:
            return None
        ordered = tidied([outputs[axis] for axis in range(rank)], box.scope)
        cells = [self._extent(lifting, each, k, seen) for k, each in enumerate(ordered)]
        return None if None in cells else self._layout(ordered, [n for n in cells if n is not None])

    def _reshaped(self, fits: Sequence[_Fit], seen: Sequence[_Seen]) -> Analysis | None:
        """A packer that ends with a reshape has one offset, which its shape cuts anywhere."""
        box, sizes = self._runs.box, [each for each, _ in seen]
        lifting, columns = Lifting(box), zip(*[cells for _, cells in seen])
        extents = [lifting.length(column, sizes) for column in columns]
        if None in extents or len(extents) < 2:
            return None
        if (offset := _output(lifting, [fit.raveled for fit in fits], 0)) is None:
            return None
        known = box.domain.sizes.scope
        cells = readable([simplify_one(known, n) for n in extents if n is not None])
        outputs = cut(tidied([offset], box.scope)[0], cells)
        plain = simplify_all(box.scope, outputs)  # but a true cut reads best as it is
        return self._layout([a if divisions(b) else b for a, b in zip(outputs, plain)], cells)

    def _extent(
        self, lifting: Lifting, output: Expr, axis: int, seen: Sequence[_Seen]
    ) -> Expr | None:
        """The shape rule's, unless the packer's is another, or is plainer when fitted."""
        sizes, extents = [each for each, _ in seen], [cells[axis] for _, cells in seen]
        words = self._words if axis == len(seen[0][1]) - 1 else None
        if words and words.width % words.bits:
            count = lifting.length(list(map(words.count, extents)), sizes)
            fitted = None if count is None else digit(count * words.width, words.bits)
        else:
            fitted = lifting.length_or_sum(extents, sizes)
        usual = lifting.extent_of(output)
        predicted = [evaluate([usual], (), each)[0] for each in sizes]
        if words and all(fit.probed.pads_with_zeros for fit in self._fits):
            predicted = [_in_whole_words(count, words) for count in predicted]
        scope = self._runs.box.domain.sizes.scope
        usual = readable([simplify_one(scope, usual)])[0]
        if fitted is None:
            return usual if predicted == extents else None
        fitted = readable([simplify_one(scope, fitted)])[0]
        if predicted != extents:
            return fitted
        if divisions(fitted) < divisions(usual):
            with contextlib.suppress(IndexAlgError):  # it must be proved to hold the output
                return _checked(self._layout([output], [fitted])).transformed_shape[0]
        return usual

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
                shapes.append(replaced(short, axis, extent))
            others = math.prod(short) // short[axis]
            longest = min(room // 4 // others, _LONGEST)
            roundest = max([extent for extent in _MOST_DIVISIBLE if extent <= longest], default=1)
            largest += [replaced(short, axis, extent) for extent in (roundest, longest + 1)]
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
            sizes = runs.near(replaced([across] * len(runs.box.shape), axis, extent))
            if (shape := runs.shape(sizes)) not in seen and math.prod(shape) <= _LARGE:
                seen.add(shape)
                yield sizes

    def _counterexample(self, guess: Analysis) -> Trial | None:
        """Sizes at which the packer does something else. They are fitted too."""
        for sizes in self._checks(guess):
            if not self._runs.allows(sizes) or cells_at(guess, sizes) > MAX_INFERRED_ELEMENTS:
                continue
            if (predicted := self._predicted(guess, sizes)) and self._runs.confirms(
                sizes, predicted
            ):
                self._cells.append((sizes, predicted.cells))
            elif self._runs.probe(sizes) is not None:
                self._fit(sizes)
                return sizes
        return None

    def _predicted(self, guess: Analysis, sizes: Trial) -> Probed | None:
        with contextlib.suppress(ValueError):  # a divisor is 0, or a cell lies outside the shape
            cells = evaluate(guess.transformed_shape, (), sizes)
            if self._words:
                cells = (*cells[:-1], _in_whole_words(cells[-1], self._words))
            positions = _positions(guess.formula.outputs, sizes, self._runs.shape(sizes))
            offsets = np.ravel_multi_index(positions, cells)
            return self._runs.first._replace(offsets=offsets, cells=cells)
        return None

    def _gives(self, guess: Analysis, fit: _Fit) -> bool:
        predicted, probed = self._predicted(guess, fit.sizes), fit.probed
        is_alike = predicted and (predicted.cells, predicted.word) == (probed.cells, probed.word)
        return bool(predicted and is_alike and np.array_equal(predicted.offsets, probed.offsets))

    def _disagreeing(self, guesses: Sequence[Analysis]) -> Sequence[_Fit]:
        """A fit that the best formula gives and one that it does not, or else just two fits."""
        fits, verdicts = self._fits, []
        few = [fits[k : k + 3] for k in range(0, _FIRST_FITS, 3)]
        partial = [self._guess(some, [(f.sizes, f.probed.cells) for f in some]) for some in few]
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
            formula = index_map_of(
                Formula.of(self._runs.box.formula.names, recover(offsets, cells))
            )
            error.add_line(f"at {sizes_text(fit.sizes)}: the shape {cells} and {formula!s:.200}")
        error.add_line("keep to the sizes of one scheme with assume=, or give the shape in numbers")
        return error


def _ends_in_a_cut(guess: Analysis) -> bool:
    """Whether digits are divided by a size. Outputs that were fitted apart hide the one offset."""
    last = lone_atom(guess.formula.outputs[-1]) if guess.formula.outputs else None
    if last is None or last.op != MOD or not has_sizes(last.args[1:]):
        return False
    return any(atom.args and has_indices(atom.form) for atom in atoms_of(last.args[:1]))


def _in_whole_words(count: int, words: Words) -> int:
    """How many elements there is room for in the words that hold `count`."""
    return int(words.count(count)) * words.width // words.bits


def _positions(outputs: Sequence[Expr], sizes: Trial, shape: Point) -> list[Any]:
    """Of each index of `shape`, on each transformed axis."""
    bound = substitute(outputs, for_sizes(sizes))
    positions = evaluate_arrays(bound, np.indices(shape, sparse=True))
    return [np.broadcast_to(each, shape) for each in positions]


def _output(lifting: Lifting, fits: Sequence[_Fit], axis: int) -> Expr | None:
    guesses = itertools.filterfalse(_hides_digits, _guesses(lifting, fits, axis))
    return next((each for each in guesses if all(fit.agrees(each, axis) for fit in fits)), None)


def _hides_digits(output: Expr) -> bool:
    """`M*i % (32*M - 1)` swaps two digits of `i`, but nothing can be proved of it."""
    remainders = [atom.args for atom in atoms_of([output]) if atom.op == MOD]
    return any(
        has_sizes([modulus]) and constant_of(modulus) < 0 and set(linear(x)[0].values()) - {1, -1}
        for x, modulus in remainders
    )


def _guesses(lifting: Lifting, fits: Sequence[_Fit], axis: int) -> Iterator[Expr]:
    """Guesses for one output: from the lines of plain fusions, and then from the full search."""
    used = [
        k
        for k in range(fits[0].probed.offsets.ndim)
        if any(np.diff(fit.positions[axis], axis=k).any() for fit in fits)
    ]
    fits = sorted(fits, key=lambda fit: -math.prod([fit.probed.offsets.shape[k] for k in used]))
    sizes, positions = [fit.sizes for fit in fits], [fit.positions[axis] for fit in fits]
    for groups in _fusions(used):
        for read in (fit_line, sum_of_digits):  # a remainder is plainer, but may be by chance
            yield from lifting.formulas([fit_fused(p, groups, read) for p in positions], sizes)
    yield from lifting.formulas([fit.outputs[axis] for fit in fits], sizes)


def _fusions(axes: Sequence[int]) -> Iterator[list[Sequence[int]]]:
    """Each axis by itself; and then a few of them in one group, in each order."""
    yield [[axis] for axis in axes]
    if len(axes) <= _MOST_FUSED:
        for count in range(len(axes), 1, -1):
            for group in itertools.permutations(axes, count):
                yield [group, *[[axis] for axis in axes if axis not in group]]
