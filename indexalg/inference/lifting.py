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

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.simplify.rewriting import readable, simplify_all, simplify_one
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import apply, digit, for_sizes, substitute
from indexalg.expr.evaluate import evaluate, evaluate_arrays
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    constant_of,
    divisions,
    has_indices,
    has_sizes,
    linear,
    lone_atom,
    terms_of,
    uses,
)
from indexalg.expr.operators import MOD
from indexalg.inference.patterns import fit_fused, fit_line, sum_of_digits
from indexalg.inference.probing import Probed
from indexalg.inference.recovery import cut, recover, tidied
from indexalg.inference.trials import Trial
from indexalg.lazy import lazy
from indexalg.limits import MAX_LIFTING_WORK
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import check_allocation
from indexalg.maps.formula import Formula
from indexalg.maps.words import Words

_TILES = (*range(2, 17), 24, 32, 48, 64, 96, 128, 256, 512, 1024)
_GAPS = (0, *range(1, 17), -1, -2, -3, -4, 32, 64)
_TRIED_OUTLINES = 3
_MOST_FUSED = 4  # axes of one output, up to which each way to fuse them is tried
_WORK_PER_SEARCH = 200  # for a divisor, beside the factors that it looks through
_TRIED_FACTORS = 6  # at each place of a product


def _outline(atom: Atom) -> str:
    """All of an atom but its integers."""
    return f"{atom.op}{atom.position}{[_sum_outline(arg) for arg in atom.args]}"


def _sum_outline(expr: Expr) -> str:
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


class _Lifting:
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
                alike[_sum_outline(expr)].append((expr, at))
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


Seen = tuple[Trial, Point]  # sizes, and the transformed shape at them


class Fit:
    """What the packer does at one choice of the sizes."""

    def __init__(self, sizes: Trial, probed: Probed) -> None:
        self.sizes, self.probed = sizes, probed
        self.positions = np.unravel_index(probed.offsets, probed.cells or 1)  # on each axis

    @lazy
    def outputs(self) -> Sequence[Expr]:
        return recover(self.probed.offsets, self.probed.cells, as_found=True)

    @lazy
    def raveled(self) -> Fit:
        return Fit(self.sizes, self.probed._replace(cells=(math.prod(self.probed.cells),)))

    def agrees(self, output: Expr, axis: int) -> bool:
        try:
            (position,) = _positions([output], self.sizes, self.probed.offsets.shape)
        except IndexAlgError:
            return False  # it divides by zero, or reads outside a table
        return np.array_equal(position, self.positions[axis])


def on_box(box: Analysis, outputs: Sequence[Expr], cells: Sequence[Expr]) -> Analysis:
    formula = Formula.of(box.formula.names, outputs)
    return Analysis(formula, box.ranges, box.condition, box.symbols, tuple(cells))


def checked(layout: Analysis) -> Analysis:
    with layout.refusals():
        check_allocation(layout, layout.transformed_shape)
    return layout


class Guesser:
    """Of a layout on `box` that agrees with the `fits`, and with all shapes that were `seen`."""

    def __init__(
        self, box: Analysis, words: Words | None, fits: Sequence[Fit], seen: Sequence[Seen] = ()
    ) -> None:
        self._box, self._words, self._fits = box, words, fits
        seen = seen or [(fit.sizes, fit.probed.cells) for fit in fits]
        self._sizes = [sizes for sizes, _ in seen]
        self._extents = list(zip(*[cells for _, cells in seen]))  # of each axis, at those sizes

    def guess(self) -> Analysis | None:
        if len({(len(fit.probed.cells), fit.probed.word) for fit in self._fits}) != 1:
            return None
        with contextlib.suppress(IndexAlgError):  # a guessed divisor is 0 at some sizes
            guess = self._axis_by_axis()
            if guess is None or _ends_in_a_cut(guess):
                guess = self._reshaped() or guess
            if guess is not None:
                _ = guess.domain  # refuses a table that is only as long as at these sizes
                return guess
        return None

    def _plain(self, extent: Expr) -> Expr:
        return readable([simplify_one(self._box.domain.sizes.scope, extent)])[0]

    def _axis_by_axis(self) -> Analysis | None:
        lifting, outputs, rank = _Lifting(self._box), dict[int, Expr](), len(self._extents)
        for axis in [*range(rank)] * 2:  # a stride may be the extent of a later output
            if axis not in outputs and (output := _output(lifting, self._fits, axis)) is not None:
                outputs[axis] = output
        if len(outputs) < rank:
            return None
        ordered = tidied([outputs[axis] for axis in range(rank)], self._box.scope)
        cells = [self._extent(lifting, output, axis) for axis, output in enumerate(ordered)]
        if None in cells:
            return None
        return on_box(self._box, ordered, [n for n in cells if n is not None])

    def _reshaped(self) -> Analysis | None:
        """A packer that ends with a reshape has one offset, which its shape cuts anywhere."""
        lifting, scope = _Lifting(self._box), self._box.scope
        extents = [lifting.length(values, self._sizes) for values in self._extents]
        if None in extents or len(extents) < 2:
            return None
        if (offset := _output(lifting, [fit.raveled for fit in self._fits], 0)) is None:
            return None
        cells = [self._plain(n) for n in extents if n is not None]
        outputs = cut(tidied([offset], scope)[0], cells)
        plain = simplify_all(scope, outputs)  # but a true cut reads best as it is
        return on_box(self._box, [a if divisions(b) else b for a, b in zip(outputs, plain)], cells)

    def _extent(self, lifting: _Lifting, output: Expr, axis: int) -> Expr | None:
        """The shape rule's, unless the packer's is another, or is plainer when fitted."""
        sizes, extents = self._sizes, list(self._extents[axis])
        words = self._words if axis == len(self._extents) - 1 else None
        if words and words.width % words.bits:
            count = lifting.length(list(map(words.count, extents)), sizes)
            fitted = None if count is None else digit(count * words.width, words.bits)
        else:
            fitted = lifting.length_or_sum(extents, sizes)
        usual = lifting.extent_of(output)
        predicted = [evaluate([usual], (), each)[0] for each in sizes]
        if words and all(fit.probed.pads_with_zeros for fit in self._fits):
            predicted = [_in_whole_words(count, words) for count in predicted]
        usual, fitted = self._plain(usual), fitted and self._plain(fitted)
        if predicted != extents:
            return fitted
        if fitted is not None and divisions(fitted) < divisions(usual):
            with contextlib.suppress(IndexAlgError):  # it must be proved to hold the output
                return checked(on_box(self._box, [output], [fitted])).transformed_shape[0]
        return usual


def prediction(guess: Analysis, words: Words | None, sizes: Trial, like: Probed) -> Probed | None:
    """What probing finds at `sizes` if the guess is right; the rest is `like` another result."""
    with contextlib.suppress(ValueError):  # a divisor is 0, or a cell lies outside the shape
        cells = evaluate(guess.transformed_shape, (), sizes)
        if words:
            cells = (*cells[:-1], _in_whole_words(cells[-1], words))
        positions = _positions(guess.formula.outputs, sizes, evaluate(guess.shape, (), sizes))
        return like._replace(offsets=np.ravel_multi_index(positions, cells), cells=cells)
    return None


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


def _output(lifting: _Lifting, fits: Sequence[Fit], axis: int) -> Expr | None:
    guesses = itertools.filterfalse(_hides_digits, _guesses(lifting, fits, axis))
    return next((each for each in guesses if all(fit.agrees(each, axis) for fit in fits)), None)


def _hides_digits(output: Expr) -> bool:
    """`M*i % (32*M - 1)` swaps two digits of `i`, but nothing can be proved of it."""
    remainders = [atom.args for atom in atoms_of([output]) if atom.op == MOD]
    return any(
        has_sizes([modulus]) and constant_of(modulus) < 0 and set(linear(x)[0].values()) - {1, -1}
        for x, modulus in remainders
    )


def _guesses(lifting: _Lifting, fits: Sequence[Fit], axis: int) -> Iterator[Expr]:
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
