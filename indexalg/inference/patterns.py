"""Three kinds of formula that can be read off the lines through the origin.

They are a sum of digits, such a sum modulo a number, and a xor of runs of bits. For the first,
take the values of one axis and the steps between them:

    values  0 4 1 5 2 6 3 7 8 12 ...
    steps    4 -3 4 -3 4 -3 4 1 4 ...

The stride 4 is broken only at multiples of 2, so `i % 2` is a digit. Every second value is left,
as a function of `i // 2`, and gives `i // 2 % 4` and then `i // 8` in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from indexalg.errors import Point
from indexalg.expr.arithmetic import apply, bit_runs, branch, digit, row_major_offset, substitute
from indexalg.expr.bit_matrix import BitMatrix, xor_of
from indexalg.expr.conditions import Comparison, compare
from indexalg.expr.form import (
    Expr,
    Form,
    atoms_of,
    divisions,
    from_terms,
    index,
    index_atom,
    lone_atom,
    terms_of,
)
from indexalg.expr.operators import DIV, MOD
from indexalg.limits import MAX_SCATTERED_POINTS, MAX_TRIED_SEAMS


class Sample:
    """The line along each axis from the origin, then scattered pairs of neighbours on each axis.

    The lines suggest a formula and the pairs test it. A quantity is an array with one value for
    each of `points`, the first of which is the origin.
    """

    def __init__(self, shape: Point) -> None:
        rng = np.random.default_rng(0)
        units = np.diag([int(extent > 1) for extent in shape])
        lines = [np.outer(unit, np.arange(extent)) for unit, extent in zip(units, shape)]
        self._pairs = min(math.prod(shape), MAX_SCATTERED_POINTS)
        firsts = [_scattered(rng, tuple(shape - unit), self._pairs) for unit in units]
        seconds = [first + unit[:, None] for first, unit in zip(firsts, units)]
        self.shape = shape
        self.points = np.concatenate([*lines, *firsts, *seconds], axis=1)

    def positions(self, offsets: Any, cells: Point) -> tuple[Any, ...]:
        """Where the points lie on each axis of the shape `cells`."""
        return np.unravel_index(offsets[tuple(self.points)], cells)

    def lines(self, values: Any) -> list[Any]:
        """The values along each axis from the origin."""
        lines, start = [], 0
        for extent in self.shape:
            lines.append(values[start : start + extent])
            start += extent
        return lines

    def steps(self, values: Any) -> Any:
        """The change from a point to its neighbour, with one row for each axis."""
        firsts, seconds = values[sum(self.shape) :].reshape(2, len(self.shape), self._pairs)
        return seconds - firsts

    def roughness(self, values: Any) -> float:
        """The entropy of the steps, summed over the axes. It is 0 for a linear function."""
        steps = np.sort(self.steps(values), axis=1)
        is_new = np.ones(steps.size + 1, bool)
        is_new[:-1].reshape(steps.shape)[:, 1:] = steps[:, 1:] != steps[:, :-1]
        starts = is_new.nonzero()[0]
        shares = (starts[1:] - starts[:-1]) / self._pairs
        return float(-shares @ np.log2(shares))


def _scattered(rng: np.random.Generator, shape: Point, count: int) -> Any:
    """Points of a box, which repeat only if it has no more."""
    size = math.prod(shape)
    numbers = np.resize(rng.choice(size, min(size, count), replace=False), count)
    return np.array(np.unravel_index(numbers, shape))


def effort(expr: Expr) -> float:
    """How much there is to read: divisions, other operators, and a little for signs and terms."""
    atoms = atoms_of([expr])
    operands = [operand for atom in atoms for operand in atom.args if isinstance(operand, Form)]
    total: float = divisions(expr)
    total += sum([bool(atom.args) and atom.op not in (DIV, MOD) for atom in atoms])
    total += sum([len(each.terms) - 1 + bool(each.const) for each in operands]) / 8
    total += sum([k < 0 for each in (expr, *operands) for k in terms_of(each).values()]) / 4
    dividends = [atom.args[0] for atom in atoms if atom.op in (DIV, MOD)]
    return total + sum([divisions(each) > 0 and not lone_atom(each) for each in dividends])


def _plainest(exprs: Iterable[Expr | None]) -> Expr | None:
    return min([expr for expr in exprs if expr is not None], key=effort, default=None)


def _total(exprs: Iterable[Expr | None]) -> Expr | None:
    total: Expr = 0
    for expr in exprs:
        if expr is None:
            return None
        total += expr
    return total


def _low_digits(steps: Any) -> Iterator[tuple[int, int, int]]:
    """Each stride, radix and shift such that only a carry of `(i + shift) % radix` breaks it."""
    for stride in dict.fromkeys(steps[:2].tolist()):  # the first step may be a carry
        carries = (steps != stride).nonzero()[0] + 1
        first, length = int(carries[0]), len(steps) + 1
        period = int(np.gcd.reduce(carries - first))
        for radix in dict.fromkeys([math.gcd(period, first), period or max(first, length - first)]):
            if radix > 1:
                yield stride, radix, -first % radix


def sum_of_digits(values: Any, source: Expr, modulus: int = 0, place: int = 1) -> Expr | None:
    """A sum of digits that is `values[source // place]`, or is congruent to it."""
    steps = values[1:] - values[:-1]
    if modulus:
        steps = (steps + 1) % modulus - 1 if modulus > 2 else steps % 2  # a flip stays -1
    if not steps.any():
        return int(values[0])
    if (steps == steps[0]).all():
        return int(values[0]) + int(steps[0]) * digit(source, place)
    guesses = []
    for stride, radix, shift in _low_digits(steps):
        highs = np.append(values[0] - stride * shift, values[radix - shift :: radix])
        shifted = source + shift * place
        if (high := sum_of_digits(highs, shifted, modulus, place * radix)) is not None:
            guesses.append(high + stride * digit(shifted, place, radix))
    return _plainest(guesses)


def _remainders(
    values: Any, lines: Sequence[tuple[Any, Expr]], extent: int, period: int
) -> Iterator[Expr]:
    """Sums of digits modulo a number. That divides `period`, by which the lines fail to add up."""
    least, most = int(values.min()), int(values.max())
    scale = int(np.gcd.reduce(values - least)) or 1
    jumps = [int(np.ptp(line[1:] - line[:-1])) for line, _ in lines if len(line) > 1]
    for span in dict.fromkeys([extent, period, most - least + scale, *jumps]):
        if span <= most - least or period % span or span % scale:
            continue
        base = least % scale if least >= 0 and most < span else least
        modulus, origin = span // scale, int(values[0])
        total = _total(sum_of_digits((line - origin) // scale, x, modulus) for line, x in lines)
        if total is not None and not isinstance(total, int):
            const = (total.const + (origin - base) // scale) % modulus
            yield base + scale * apply(MOD, total - total.const + const, modulus)


def fit_line(values: Any, source: Expr) -> Expr | None:
    """A formula for `values[source]`, if there is one of the first two kinds."""
    plain = sum_of_digits(values, source)
    if plain is not None and not divisions(plain):
        return plain
    return _plainest([plain, *_remainders(values, [(values, source)], 0, 0)])


def fit_fused(
    values: Any, groups: Sequence[Sequence[int]], read: Callable[[Any, Expr], Expr | None]
) -> Expr | None:
    """Fuse each group of the axes of `values`, `read` its line through the origin, and add up."""
    origin, terms = int(values.flat[0]), []
    for axes in groups:
        others = [k for k in range(values.ndim) if k not in axes]
        line = values.transpose(*others, *axes)[(0,) * len(others)].reshape(-1)
        source = row_major_offset([index(k) for k in axes], [values.shape[k] for k in axes])
        terms.append(read(line, source))
    return _total([origin * (1 - len(terms)), *terms])


def _xor_of_bits(sample: Sample, values: Any) -> Expr | None:
    """A map that is linear over GF(2) flips the same bits whenever one bit of an index is set."""
    origin, runs = int(values[0]), []
    rest = values ^ origin
    lines = sample.lines(rest)
    for line, position in zip(lines, sample.points):
        rest = rest ^ line[position]
    if rest.any() or values.min() < 0:
        return None
    for axis, line in enumerate(lines):
        matrix = BitMatrix([int(line[1 << bit]) for bit in range((len(line) - 1).bit_length())])
        if (matrix(np.arange(len(line))) != line).any():
            return None
        for shift, mask in matrix.diagonals().items():
            runs += [(axis, shift, *run) for run in bit_runs(mask)]
    layers: list[tuple[int, Expr]] = []  # runs that share no bit are added
    for axis, shift, place, count in sorted(runs, key=lambda run: -run[3]):
        stride = place << shift if shift >= 0 else place >> -shift
        is_top = place * count >= sample.shape[axis]
        mask, term = (count - 1) * stride, digit(index(axis), place, None if is_top else count)
        free = next((k for k, (taken, _) in enumerate(layers) if not taken & mask), len(layers))
        taken, total = layers[free] if free < len(layers) else (0, 0)
        layers[free : free + 1] = [(taken | mask, total + stride * term)]
    operands = [total for _, total in layers] + ([origin] if origin else [])
    return xor_of(operands) if layers else None


def fit(sample: Sample, values: Any, extent: int) -> Expr | None:
    """The plainest formula of the three kinds that gives `values`, which lie below `extent`."""
    origin = int(values[0])
    lines = [(line, index(axis)) for axis, line in enumerate(sample.lines(values))]
    rest = values - origin
    for (line, _), position in zip(lines, sample.points):
        rest -= (line - origin)[position]
    period = int(np.gcd.reduce(rest))
    guesses: list[Expr | None] = []
    if not period:
        total = _total(fit_line(line - origin, source) for line, source in lines)
        if total is not None and not divisions(total):
            return origin + total
        guesses.append(None if total is None else origin + total)
    if period != 1:
        guesses += _remainders(values, lines, extent, period)
    return _plainest([*guesses, _xor_of_bits(sample, values)])


def _seams(line: Any, source: Expr) -> Iterator[tuple[Comparison, slice, slice]]:
    """Even and odd; then before and after each of the rarest steps, and where a plain run ends."""
    yield compare(digit(source, 1, 2), "==", 0), slice(0, None, 2), slice(1, None, 2)
    _, kinds, counts = np.unique(np.diff(line), return_inverse=True, return_counts=True)
    rarest = np.argsort(counts[kinds], kind="stable")[:MAX_TRIED_SEAMS] + 1
    turns = np.flatnonzero(np.diff(kinds)) + 1
    for seam in dict.fromkeys([*rarest.tolist(), *turns[:1].tolist(), *(turns[-1:] + 1).tolist()]):
        yield compare(source, "<", seam), slice(0, seam, 1), slice(seam, None, 1)


def _side(offsets: Any, cells: Point, axis: int, part: slice) -> Sequence[Expr] | None:
    side = offsets[(*[slice(None)] * axis, part)]
    sample, outputs = Sample(side.shape), []
    for values, extent in zip(sample.positions(side, cells), cells):
        if (formula := fit(sample, values, extent)) is None:
            return None
        outputs.append(formula)
    source = digit(index(axis), part.step) - part.start // part.step
    return substitute(outputs, {index_atom(axis): source})


def _either(test: Comparison, first: Expr, second: Expr) -> Expr:
    """The terms that both sides have stay outside the branch."""
    shared = from_terms({a: k for a, k in terms_of(first).items() if terms_of(second).get(a) == k})
    return shared + branch(test, first - shared, second - shared)


def with_one_branch(offsets: Any, cells: Point) -> Iterator[list[Expr]]:
    for axis in range(offsets.ndim):
        line = offsets[tuple([slice(None) if k == axis else 0 for k in range(offsets.ndim)])]
        for test, one, other in _seams(line, index(axis)):
            first = _side(offsets, cells, axis, one)
            if first is not None and (second := _side(offsets, cells, axis, other)) is not None:
                yield [_either(test, *sides) for sides in zip(first, second)]
