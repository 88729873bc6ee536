"""Atoms as digits of a number, sums as numbers in a mixed radix, and the periods of both."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.abstraction import is_irregular, outermost
from indexalg.algebra.simplify.polynomials import common_factor, exact_quotient, multiple_within
from indexalg.algebra.simplify.rewriting import shortest, simplify_all, simplify_one
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    atoms_of,
    divisions,
    from_linear,
    has_indices,
    index_atom,
    linear,
    lone_atom,
    node,
)
from indexalg.expr.operators import DIV, INDEX, MOD, OR, XOR, Kind, Operator
from indexalg.expr.printing import stride_rank

_Motion = tuple[int, Fraction]  # a period, and the average slope


class Digit(NamedTuple):
    """`source // place % extent`; the top digit has no `extent`."""

    source: Form
    place: Expr
    extent: Expr | None

    @property
    def upper(self) -> Expr | None:
        """The place value of the next digit up."""
        return None if self.extent is None else self.place * self.extent

    def as_written(self) -> Form:
        shifted = self.source if self.place == 1 else node(DIV, self.source, self.place)
        return shifted if self.extent is None else node(MOD, shifted, self.extent)

    def part(self, op: Kind, divisor: Expr) -> Digit | None:
        """This digit's quotient or remainder by a positive `divisor`, if that is a digit too."""
        source, place, extent = self
        rest = None if extent is None else exact_quotient(extent, divisor)
        if extent is not None and rest is None:
            return None
        return Digit(source, place * divisor, rest) if op == DIV else Digit(source, place, divisor)


def _is_radix(divisor: Expr, scope: Scope | None) -> bool:
    if isinstance(divisor, int):
        return divisor > 0
    return not has_indices(divisor) and scope is not None and scope.is_positive(divisor)


def digit_of(atom: Atom, scope: Scope | None = None) -> Digit:
    """`i % 16 // 4` is the digit of `i` at 4, with extent 4. Any other atom is all of itself.

    A symbolic divisor counts only where `scope` shows it to be positive.
    """
    return _digit_of(atom, scope) if atom.uses & USES_SIZES else _static_digit_of(atom)


def _digit_of(atom: Atom, scope: Scope | None = None) -> Digit:
    if atom.op in (DIV, MOD):
        operand, divisor = atom.args
        if isinstance(operand, Form) and operand.uses > USES_SIZES and _is_radix(divisor, scope):
            inner = operand.atom
            if inner and inner.args and (digit := digit_of(inner, scope).part(atom.op, divisor)):
                return digit
            return Digit(operand, divisor, None) if atom.op == DIV else Digit(operand, 1, divisor)
    return Digit(atom.form, 1, None)


_static_digit_of = functools.lru_cache(maxsize=4096)(_digit_of)


class Cut(NamedTuple):
    """A sum as `radix * high + low`, where `least <= low < least + radix`."""

    radix: Expr
    high: Expr
    low: Expr
    least: Expr


def candidate_radices(strides: Iterable[Expr]) -> list[Expr]:
    """What the larger strides have in common, for each place where the sum might be cut."""
    # Symbolic strides have no sure order. The smallest first keeps each proof small.
    ordered = sorted(strides, key=stride_rank)
    shared = [common_factor(ordered[count:]) for count in range(1, len(ordered))]
    return list(dict.fromkeys([*shared, *ordered]))


def cut_at(scope: Scope, strides: Mapping[Atom, Expr], radix: Expr) -> Cut | None:
    high, low = {}, {}
    for atom, stride in strides.items():
        quotient = exact_quotient(stride, radix)
        if quotient is None:
            low[atom] = stride
        else:
            high[atom] = quotient
    if not high or not low:
        return None
    rest = from_linear(low)
    least, most = scope.bounds(rest)
    if least is None or most is None or not scope.proves(radix - 1 - most + least):
        return None
    return Cut(radix, from_linear(high), rest, least)


def _cuts_by_numbers(scope: Scope, strides: Mapping[Atom, int]) -> Iterator[Cut]:
    low, high, radix = dict(strides), {}, 0
    for atom in sorted(strides, key=lambda atom: -abs(strides[atom]))[:-1]:
        high[atom] = low.pop(atom)
        radix = math.gcd(radix, high[atom])
        rest = Form(dict(low), 0)
        least, most = scope.bounds(rest)
        if least is not None and most is not None and scope.proves(radix - 1 - most + least):
            yield Cut(radix, Form({atom: k // radix for atom, k in high.items()}, 0), rest, least)


def cuts_of(scope: Scope, strides: Mapping[Atom, Expr]) -> Iterator[Cut]:
    """The places where the smaller terms of a sum never carry into the larger."""
    if Form not in map(type, strides.values()):
        return _cuts_by_numbers(scope, strides)  # type: ignore[arg-type]
    signed = (each * scope.sign(each) for each in candidate_radices(strides.values()))
    radices = (radix for radix in signed if radix != 1 and scope.is_positive(radix))
    return filter(None, (cut_at(scope, strides, radix) for radix in radices))


def find_cut(scope: Scope, strides: Mapping[Atom, Expr]) -> Cut | None:
    return next(cuts_of(scope, strides), None)


def refine(scope: Scope, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """Cut the overlapping digits in each sum apart: `i + i // 16` is `17*(i // 16) + i % 16`."""

    def build(op: Operator, *args: Expr) -> Expr:
        return apply(op, *[_refine_sum(scope, arg) for arg in args])

    return tuple([_refine_sum(scope, expr) for expr in substitute(exprs, {}, build)])


def _refine_sum(scope: Scope, expr: Expr) -> Expr:
    strides = linear(expr)[0]
    if len(strides) < 2:
        return expr
    digits = {atom: digit_of(atom, scope) for atom in strides}
    places: dict[Form, list[Expr]] = {}
    for digit in digits.values():
        ends = [place for place in (digit.place, digit.upper) if place is not None and place != 1]
        places.setdefault(digit.source, []).extend(ends)
    for source, ends in places.items():
        cuts = sorted(dict.fromkeys(ends), key=stride_rank)
        for atom, digit in digits.items():
            if digit.source == source and cuts:
                expr += strides[atom] * (_cut_up(digit, cuts) - atom.form)
    for source, ends in places.items():
        if ends and lone_atom(source) is None and isinstance(expr, Form):
            expr = _cut_up_sum(expr, source, sorted(dict.fromkeys(ends), key=stride_rank))
    return expr


def _cut_up_sum(expr: Form, source: Form, cuts: Sequence[Expr]) -> Expr:
    multiple = multiple_within(expr, source)
    if multiple is None:
        return expr
    return expr + multiple * (_cut_up(Digit(source, 1, None), cuts) - source)


def _cut_up(digit: Digit, cuts: Sequence[Expr]) -> Expr:
    """The value of `digit`, as a sum of the smaller digits between `cuts`."""
    total: Expr = 0
    scale: Expr = 1
    for place in cuts:
        count = exact_quotient(place, digit.place)
        if count is None or count == 1:
            continue
        rest = None if digit.extent is None else exact_quotient(digit.extent, count)
        if digit.extent is None or (rest is not None and rest != 1):
            total += scale * Digit(digit.source, digit.place, count).as_written()
            scale, digit = scale * count, Digit(digit.source, place, rest)
    return total + scale * digit.as_written()


def as_digits(scope: Scope, expr: Expr) -> Expr:
    """The shortest equal form in which no two digits of a sum overlap."""
    if (atom := lone_atom(expr)) is not None and atom.op == INDEX:
        return expr  # an index passes through, even where it has only one value
    candidates = [simplify_one(scope, expr), shortest(scope, expr)]
    return min(simplify_all(scope, refine(scope, candidates)), key=divisions)


def digit_choices(exprs: Sequence[Expr]) -> list[list[Expr]]:
    """Digits that `exprs` may be functions of, from the finest to those cut from indices."""

    def divisions_of_indices(atom: Atom) -> int:
        """0 unless it divides, by sizes or constants, a sum of indices or of such digits."""
        inner = [each for each in atoms_of([atom.form]) if each.args and has_indices(each.form)]
        is_plain = all(each.op in (DIV, MOD) for each in inner) and not is_irregular(atom.form)
        return len(inner) if is_plain else 0

    return [
        outermost(exprs, lambda atom: divisions_of_indices(atom) > 0),
        outermost(exprs, lambda atom: 0 < divisions_of_indices(atom) <= 2),  # as `i // 4 % 4`
        outermost(exprs, lambda atom: divisions_of_indices(atom) == 1),  # as `i % 4`
    ]


# Periods: how far an index must move for an expression to move by a constant


def period(exprs: Sequence[Expr], position: int, scope: Scope) -> int | None:
    """A `P` such that adding `P` to that index adds a constant to each of `exprs`, if one is found.

    It holds wherever both points lie in `scope`. The constant is the same at all of them.
    """
    moving = index_atom(position)
    motions: dict[Atom, _Motion] = {moving: (1, Fraction(1))}

    def of_sum(expr: Expr) -> _Motion:
        if isinstance(expr, int):
            return 1, Fraction(0)
        parts = [(motions[atom], k) for atom, k in expr.terms.items() if atom in motions]
        slope = sum([k * motion[1] for motion, k in parts], Fraction(0))
        return math.lcm(*[motion[0] for motion, _ in parts]), slope

    for atom in atoms_of(exprs):
        if atom is moving or not atom.uses & moving.uses:
            continue
        operands = [of_sum(arg) for arg in atom.args or [factor.form for factor in atom.factors]]
        motion = _motion(atom, operands, scope)
        if motion is None:
            return None
        motions[atom] = motion
    return math.lcm(*[of_sum(expr)[0] for expr in exprs])


def _whole_steps(motion: _Motion, step: int) -> int:
    """The least multiple of the period over which the value moves by a multiple of `step`."""
    length, slope = motion
    return length * (slope * length / step).denominator


def _motion(atom: Atom, operands: list[_Motion], scope: Scope) -> _Motion | None:
    common = math.lcm(*[length for length, _ in operands])
    if not any(slope for _, slope in operands):
        return common, Fraction(0)
    if atom.op in (DIV, MOD) and isinstance(divisor := atom.args[1], int):
        _, slope = operands[0]
        slope = slope / divisor if atom.op == DIV else Fraction(0)
        return _whole_steps(operands[0], divisor), slope
    if atom.op in (XOR, OR):
        for moved, still in ((0, 1), (1, 0)):
            lo, hi = scope.interval(atom.args[still])
            (_, slope), (_, other_slope) = operands[moved], operands[still]
            if not other_slope and lo >= 0 and isinstance(hi, int):
                steps = _whole_steps(operands[moved], 1 << hi.bit_length())
                return math.lcm(common, steps), slope
    return None
