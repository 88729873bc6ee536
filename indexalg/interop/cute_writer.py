"""`to_cute`: guess the extents, the strides and the swizzle of a layout, and prove the guess."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import sympy

from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.polynomials import exact_quotient
from indexalg.budget import spend
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, atoms_of, index, linear, size_names
from indexalg.expr.operators import XOR, Operator
from indexalg.expr.printing import expr_text, in_full, stride_rank
from indexalg.interop.cute import Leaf, Swizzle, outputs_of
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.digits import as_digits
from indexalg.iterators.equivalence import find_difference
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_QUICKLY_SAMPLED_SIZES, MAX_SAMPLED_POINTS, MAX_SWIZZLED_BITS
from indexalg.maps.analysis import Analysis

_NO_SWIZZLE = Swizzle(0, 0, 0)


class _Strided(NamedTuple):
    """An offset, and the leaves of each mode, fastest first."""

    offset: Expr
    modes: list[list[Leaf]]

    def expr(self) -> Expr:
        return outputs_of({(): self.offset}, self.modes)[0]


def _coalesced(leaves: Sequence[Leaf]) -> list[Leaf]:
    merged: list[Leaf] = []
    for leaf in leaves:
        if merged and leaf.stride == merged[-1].extent * merged[-1].stride:
            merged[-1] = Leaf(merged[-1].extent * leaf.extent, merged[-1].stride)
        elif leaf.extent != 1:
            merged.append(leaf)
    return merged or [Leaf(1, 0)]


def _from_digits(expr: Expr, analysis: Analysis) -> _Strided | None:
    """The digits of each index are its leaves. One that is missing has the stride 0."""
    known = analysis.domain.sizes.scope
    digits, modes = DigitMap([expr], known), []
    for position, extent in enumerate(analysis.shape):
        rows = digits.digits_of(index(position))
        ends: list[tuple[Expr, Expr]] = []  # the place at which each leaf ends, and its stride
        for row in sorted(rows, key=lambda row: stride_rank(row.digit.place)):
            ends += [(row.digit.place, 0), (row.digit.upper or extent, row.stride)]
        ends.append((extent, 0))
        place: Expr = 1
        leaves = []
        for end, stride in ends:
            if (count := exact_quotient(end, place)) is None:
                if floormod(known, end, place) != 0:
                    return None
                count = floordiv(known, end, place)
            leaves.append(Leaf(count, stride))
            place = end
        modes.append(_coalesced(leaves))
    return _Strided(linear(expr)[1], modes)


def _from_values(value_at: Callable[[Point], int], shape: Point) -> _Strided:
    """A leaf ends at the first divisor of what is left where its stride no longer holds."""
    origin, modes = (0,) * len(shape), []
    offset = value_at(origin)
    for axis, left in enumerate(shape):
        before, after, place, leaves = origin[:axis], origin[axis + 1 :], 1, []
        while left > 1:
            stride = value_at((*before, place, *after)) - offset
            for count in _divisors(left):
                if count == left:
                    break
                if value_at((*before, place * count, *after)) - offset != stride * count:
                    break
            leaves.append(Leaf(count, stride))
            place, left = place * count, left // count
        modes.append(leaves or [Leaf(1, 0)])
    return _Strided(offset, modes)


@functools.lru_cache(maxsize=64)
def _divisors(number: int) -> list[int]:
    return [int(each) for each in sympy.divisors(number)[1:]]


def _swizzles(width: int) -> Iterator[Swizzle]:
    """All that act within `width` bits, the narrowest first, and those that shift down first."""
    yield _NO_SWIZZLE
    for bits, sign in itertools.product(range(1, width // 2 + 1), (1, -1)):
        for shift in range(bits, width - bits + 1):
            for base in range(width - bits - shift + 1):
                yield Swizzle(bits, base, sign * shift)


def _difference(swizzle: Swizzle, strided: _Strided, analysis: Analysis) -> Point | None:
    difference = find_difference([swizzle(strided.expr())], analysis.outputs, analysis.domain)
    return None if difference is None else difference[0]


def _of_static(analysis: Analysis) -> str | None:
    """A swizzle is its own inverse, so the right one leaves values that have strides."""
    shape = evaluate(analysis.shape)
    if max(shape, default=1) >> 63:
        raise IndexAlgError("CuTe cannot express an extent that does not fit 64 bits")
    points = list(analysis.domain.at({}).sample(MAX_SAMPLED_POINTS))

    @functools.cache
    def value_at(point: Point) -> int:
        return evaluate(analysis.outputs, point)[0]

    def undone(swizzle: Swizzle, point: Point) -> int:
        spend(1)
        return swizzle.on_integer(value_at(point))

    width = max([value_at(point).bit_length() for point in points], default=0) + 1
    for swizzle in _swizzles(min(width, MAX_SWIZZLED_BITS)):
        strided = _from_values(functools.partial(undone, swizzle), shape)
        if all(_value(strided, point) == undone(swizzle, point) for point in points):
            if (point := _difference(swizzle, strided, analysis)) is None:
                return _text(swizzle, strided)
            points.insert(0, point)  # most later guesses fail there too
    return None


def _value(strided: _Strided, point: Point) -> Expr:
    total = strided.offset
    for number, leaves in zip(point, strided.modes):
        for extent, stride, _ in leaves:
            assert isinstance(extent, int)
            number, digit = divmod(number, extent)
            total += digit * stride
    return total


def _of_symbolic(analysis: Analysis) -> str | None:
    """The strides are those of the formula, once a xor is replaced by one of its operands."""
    (output,) = analysis.outputs
    has_xor = any(atom.op == XOR for atom in atoms_of([output]))
    for kept in (0, 1) if has_xor else (0,):

        def build(op: Operator, *args: Expr, kept: int = kept) -> Expr:
            return args[kept] if op == XOR else apply(op, *args)

        (plain,) = substitute([output], {}, build)
        for form in (plain, as_digits(analysis.scope, plain)):
            if (strided := _from_digits(form, analysis)) is None:
                continue
            pairs = [
                evaluate([strided.expr(), output], point, sizes)
                for sizes in analysis.domain.sample_sizes([output], MAX_QUICKLY_SAMPLED_SIZES)
                if (points := analysis.domain.at(sizes)).size
                for point in points.sample(MAX_SAMPLED_POINTS)
            ]
            for swizzle in _swizzles(MAX_SWIZZLED_BITS if has_xor else 0):
                fits = all(swizzle.on_integer(before) == after for before, after in pairs)
                if fits and _difference(swizzle, strided, analysis) is None:
                    return _text(swizzle, strided)
    return None


def _nested(entries: Sequence[Sequence[Expr]]) -> str:
    modes = []
    for mode in entries:
        text = ",".join([expr_text(each, (), in_full) for each in mode])
        modes.append(f"({text})" if len(mode) > 1 else text)
    is_one_number = len(entries) == 1 and len(entries[0]) == 1
    return modes[0] if is_one_number else f"({','.join(modes)})"


def _text(swizzle: Swizzle, strided: _Strided) -> str:
    extents = _nested([[leaf.extent for leaf in leaves] for leaves in strided.modes])
    strides = _nested([[leaf.stride for leaf in leaves] for leaves in strided.modes])
    parts = [f"{extents}:{strides}"]
    if swizzle.bits or strided.offset != 0:
        offset = expr_text(strided.offset)
        parts.insert(0, f"{{{offset}}}" if size_names([strided.offset]) else offset)
    if swizzle.bits:
        parts.insert(0, f"Sw<{swizzle.bits},{swizzle.base},{swizzle.shift}>")
    return " o ".join(parts)


def to_cute(layout: Layout) -> str:
    """Write a layout as CuTe prints it.

    Args:
        layout: A layout with one output.

    Returns:
        Text that `from_cute` reads back, with a coalesced mode for each index. The swizzle, if
        there is one, acts on elements.

    Raises:
        IndexAlgError: The layout is not one swizzle of strided digits, or it has `where=`.

    >>> to_cute(Layout("i, j -> i // 2 * 16 + 2*j + i % 2", (8, 8)))
    '((2,4),8):((1,16),2)'
    >>> to_cute(Layout("i, j -> 64*i + (j ^ i % 8 * 8)", (128, 64)))
    'Sw<3,3,3> o 0 o (128,64):(64,1)'
    """
    analysis = analysis_of(layout, "to_cute")
    with analysis.refusals():
        if len(analysis.outputs) != 1:
            raise IndexAlgError(
                f"to_cute needs one output, the offset, and the map has {len(analysis.outputs)}; "
                "fuse them with then()"
            )
        if analysis.where or analysis.domain.is_empty:
            raise IndexAlgError("CuTe cannot express where=, or an extent of 0")
        if text := _of_symbolic(analysis) if analysis.size_names else _of_static(analysis):
            return text
        raise IndexAlgError(
            "found no CuTe layout for this: CuTe needs a stride for each digit of each index, "
            "digits that divide their extent, and at most one swizzle, of the whole offset"
            + ("; bind the sizes, or assume what divides them" if analysis.size_names else "")
        )
