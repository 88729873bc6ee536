"""The first route to an inverse: read the digit map by source.

Each output is taken apart into its digits, and the digits of each source are put together. Every
value carries its bounds, so a comparison of the padding is needed exactly where those bounds are
wider than what the value stands for. What is no digit, or does not fit, is left to the solver.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from indexalg.algebra.division import floordiv, floormod
from indexalg.algebra.domain import Domain
from indexalg.algebra.polynomials import exact_quotient
from indexalg.algebra.recombine import recombine
from indexalg.algebra.scope import Scope
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import Expr, divisions, index, is_index, linear, node
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.printing import stride_rank
from indexalg.inversion.state import Fact, Requirement
from indexalg.iterators.digit_map import DigitMap, Number, Row
from indexalg.iterators.digits import Digit
from indexalg.iterators.shape_rule import Ends, ShapeRule
from indexalg.lazy import lazy

# An expression in the transformed indices, then its start and its stop on the cells that matter.
_Bounded: TypeAlias = tuple[Expr, Expr, Expr]


class DigitReading:
    """What the digit map gives: `indices` by position, `requirements`, and the facts `left`.

    Together, the requirements and the facts that are left say all that the outputs said.
    """

    def __init__(self, table: DigitMap, rule: ShapeRule, cells: Domain) -> None:
        self.indices: dict[int, Fact] = {}
        self.requirements: list[Requirement] = []
        self.left: list[Fact] = []
        self._rule = rule
        self._cells = cells
        self._sizes = cells.sizes.scope  # there may be cells where the domain has no index
        self._digits: dict[Row, tuple[Fact, _Bounded]] = {}  # until their source is put together
        for k, output in enumerate(table.outputs):
            given = Fact(output.expr, index(k), "given")
            self._take_apart(output, given, (given.value, cells.starts[k], cells.stops[k]))
        self.left += [fact for fact, _ in self._digits.values()]

    @lazy
    def box(self) -> Scope:
        """What holds on every cell."""
        return self._cells.scope()

    def _take_apart(self, number: Number, fact: Fact, bounded: _Bounded) -> None:
        """From the value of a sum, that of each of its terms."""
        if fact.atom is not None:
            self._add_digit(number.terms[0], fact, bounded)
            return
        terms = self._without_carries(number.terms)
        if not terms:
            self.left.append(fact)
            return
        # A flipped sum is read from its far end. Each term but the largest then counts upwards,
        # from the end of its range that adds the least.
        flip = 1 if 1 in [sign for _, sign, _ in terms] else -1
        firsts = [0] + [ends[sign != flip] for _, sign, ends in terms[1:]]
        origin = linear(number.expr)[1]
        for (row, _, _), first in zip(terms, firsts):
            origin += row.stride * first
        steps = [row.stride * sign for row, sign, _ in terms]
        *counts, (rest, _, _) = self._in_radix(_moved(bounded, flip, -flip * origin), steps)
        rule = "decode" if len(terms) > 1 else "subtract" if steps[0] * flip == 1 else "scale"
        for (row, sign, _), first, count in zip(terms, firsts, counts):
            own = _moved(count, sign * flip, first)
            self._add_digit(row, Fact(row.atom.form, own[0], rule, [fact]), own)
        if rest:
            self.requirements.append(Requirement(Comparison(rest, "=="), "stride", fact))

    def _without_carries(self, rows: Sequence[Row]) -> list[tuple[Row, int, Ends]] | None:
        """The rows from the largest stride down, if each is more than all later ones can add.

        Each comes with the sign of its stride and the ends of its digit.
        """
        terms = []
        for row in rows:
            ends, sign = self._rule.atom_ends(row.atom), self._sizes.sign(row.stride)
            if ends is None or not sign:
                return None
            terms.append((row, sign, ends))
        terms.sort(key=_rank_of_term)
        reach: Expr = 0
        for row, sign, (least, most) in terms:
            step = row.stride * sign
            if not self._sizes.proves(step - 1 - reach):
                return None
            if row is not terms[-1][0]:
                reach += step * (most - least)
        return terms[::-1]

    def _in_radix(self, number: _Bounded, steps: list[Expr]) -> list[_Bounded]:
        """How often each of `steps`, the largest first, goes into `number`, and what is over."""
        if not steps:
            return [number]
        *larger, smallest = steps
        if smallest == 1:
            return [*self._in_radix(number, larger), (0, 0, 1)]
        multiples = [exact_quotient(step, smallest) or 0 for step in larger]
        if all(multiples):
            quotient, remainder = self._divmod(number, smallest)
            return [*self._in_radix(quotient, multiples), remainder]
        quotient, remainder = self._divmod(number, steps[0])
        return [quotient, *self._in_radix(remainder, steps[1:])]

    def _divmod(self, number: _Bounded, radix: Expr) -> tuple[_Bounded, _Bounded]:
        value, start, stop = number
        first = floordiv(self._sizes, start, radix) if start else 0
        last = exact_quotient(stop, radix) or floordiv(self._sizes, stop - 1, radix) + 1
        if last - first == 1:
            return (first, first, last), _moved(number, 1, -first * radix)
        if is_index(value):
            quotient, remainder = node(DIV, value, radix), node(MOD, value, radix)
            return (quotient, first, last), (remainder, 0, radix)
        box = self.box
        return (floordiv(box, value, radix), first, last), (floormod(box, value, radix), 0, radix)

    def _add_digit(self, row: Row, fact: Fact, bounded: _Bounded) -> None:
        """Once all the digits of a source are there, go on with that source."""
        source = row.source
        if source is None:
            self.left.append(fact)
            return
        if row.atom.args or len(source.digits) > 1:
            self._digits[row] = fact, bounded
            if not all(map(self._digits.__contains__, source.digits)):
                return
            digits = sorted(source.digits, key=_rank_of_digit)
            if not _make_a_whole(digits):
                return
            fact, bounded = self._put_together(source, digits)
        if source.terms:
            self._take_apart(source, fact, bounded)
            return
        assert fact.atom is not None
        domain, position = self._rule.domain, fact.atom.position
        self.indices[position] = fact
        self._require(fact, bounded, domain.starts[position], domain.stops[position])

    def _put_together(self, source: Number, digits: list[Row]) -> tuple[Fact, _Bounded]:
        known = [self._digits.pop(row) for row in digits]
        value: Expr = 0
        start: Expr = 0
        most: Expr = 0
        for row, (fact, bounded) in zip(digits, known):
            _, place, extent = row.digit
            is_exact = bounded[1:] == (0, extent)
            if extent is not None and not is_exact and not self._is_implied(row.digit, known):
                bounded = self._require(fact, bounded, 0, extent)
            if extent != 1:
                value = place * bounded[0] + value
                start += place * bounded[1]
                most += place * (bounded[2] - 1)
        if divisions(value) > 1:
            value = recombine(self.box, value)
        return Fact(source.expr, value, "join", [fact for fact, _ in known]), (
            value,
            start,
            most + 1,
        )

    def _is_implied(self, digit: Digit, known: list[tuple[Fact, _Bounded]]) -> bool:
        """Whether a digit past its extent would take its source past the end of its own range."""
        ends, upper = self._rule.ends(digit.source), digit.upper
        may_be_negative = any(start for _, (_, start, _) in known)
        if ends is None or upper is None or digit.extent == 1 or may_be_negative:
            return False
        return self._sizes.proves(upper - 1 - ends[1])

    def _require(self, fact: Fact, bounded: _Bounded, start: Expr, stop: Expr) -> _Bounded:
        """One comparison for each end at which the value is wider. Returns it within those ends."""
        value, own_start, own_stop = bounded
        if own_start != start and not self._sizes.proves(own_start - start):
            self.requirements.append(Requirement(Comparison(value - start), "range", fact))
            own_start = start
        if own_stop != stop and not self._sizes.proves(stop - own_stop):
            self.requirements.append(Requirement(Comparison(stop - 1 - value), "range", fact))
            own_stop = stop
        return value, own_start, own_stop


def _moved(bounded: _Bounded, sign: int, offset: Expr) -> _Bounded:
    """`sign * value + offset`."""
    value, start, stop = bounded
    if sign < 0:
        return offset - value, offset + 1 - stop, offset + 1 - start
    return (value + offset, start + offset, stop + offset) if offset else bounded


def _rank_of_term(term: tuple[Row, int, Ends]) -> tuple[object, ...]:
    """Of two terms with one stride, that with only one value is the smaller."""
    row, _, (least, most) = term
    return stride_rank(row.stride), least != most


def _rank_of_digit(row: Row) -> tuple[object, ...]:
    return stride_rank(row.digit.place), row.digit.extent != 1


def _make_a_whole(digits: list[Row]) -> bool:
    """Whether each starts where the one before ends, from the place 1 up to a top digit."""
    covered: Expr | None = 1
    for row in digits:
        _, place, extent = row.digit
        if place != covered:
            return False
        covered = None if extent is None else place * extent
    return covered is None
