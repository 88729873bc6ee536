"""The first route to an inverse: read the digit map by source.

Each output is taken apart into its digits, and the digits of each source are put together. Every
value carries its bounds, so a comparison of the padding is needed exactly where those bounds are
wider than what the value stands for. What is no digit, or does not fit, is left to the solver.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.division import floordiv, floormod, recombine
from indexalg.algebra.simplify.polynomials import divides, exact_quotient
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import Expr, divisions, index, is_index, linear, lone_atom, node
from indexalg.expr.operators import DIV, INDEX, MOD
from indexalg.expr.printing import stride_rank
from indexalg.inversion.state import Fact, Requirement
from indexalg.iterators.digit_map import DigitMap, Row, Source
from indexalg.iterators.digits import Digit
from indexalg.iterators.shape_rule import Ends, ShapeRule
from indexalg.lazy import lazy

# An expression in the transformed indices, then its start and its stop on the cells that matter.
_Bounded: TypeAlias = tuple[Expr, Expr, Expr]
# A row, the sign and the size of its stride, and the ends of its digit.
_Term: TypeAlias = tuple[Row, int, Expr, Ends]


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
        for k, rows in enumerate(table.terms):
            cell = index(k)
            given = Fact(table.outputs[k], cell, "given")
            self._take_apart(rows, given, (cell, cells.starts[k], cells.stops[k]))
        for fact, _ in self._digits.values():
            self.left.append(fact)

    @lazy
    def box(self) -> Scope:
        """What holds on every cell."""
        return self._cells.scope()

    def _take_apart(self, rows: Sequence[Row], fact: Fact, bounded: _Bounded) -> None:
        """From the value of a sum, that of each of its terms."""
        if fact.atom is not None:
            self._add_digit(rows[0], fact, bounded)
            return
        terms = self._without_carries(rows)
        if not terms:
            self.left.append(fact)
            return
        rows, signs, steps, ends = zip(*terms)
        # A flipped sum is read from its far end. Each term but the largest then counts upwards,
        # from the end of its range that adds the least. So `8*i - j`, with `j < 8`, is read as
        # `8*i + (7 - j)` from the origin -7, and `firsts` is `[0, 7]`.
        flip = max(signs)
        origin = linear(fact.expr)[1]
        firsts: list[Expr] = [0]
        for k in range(1, len(rows)):
            firsts.append(ends[k][0] if signs[k] == flip else ends[k][1])
            origin += rows[k].stride * firsts[k]
        value, start, stop = _moved(bounded, flip, -flip * origin)
        if start and steps[-1] != 1 and all(divides(steps[-1], step) for step in steps):
            # The cells before the first whole step are padding as they lie between the strides.
            start = -floordiv(self._sizes, -start, steps[-1]) * steps[-1]
        *counts, (rest, _, _) = self._in_radix((value, start, stop), steps)
        rule = "decode" if len(rows) > 1 else "subtract" if rows[0].stride == 1 else "scale"
        for row, sign, first, count in zip(rows, signs, firsts, counts):
            own = _moved(count, sign * flip, first)
            self._add_digit(row, Fact(row.atom.form, own[0], rule, [fact]), own)
        if rest:
            self.requirements.append(Requirement(Comparison(rest, "=="), "stride", fact))

    def _without_carries(self, rows: Sequence[Row]) -> list[_Term] | None:
        """The rows from the largest step down, if each step is more than all later ones can add."""
        terms: list[_Term] = []
        for row in rows:
            ends, sign = self._rule.atom_ends(row.atom), self._sizes.sign(row.stride)
            if ends is None or not sign:
                return None
            terms.append((row, sign, row.stride * sign, ends))
        terms.sort(key=_rank_of_term)
        reach: Expr = 0
        for row, _, step, (least, most) in terms:
            # Where an extent is 0 the reach is negative, and a step of 0 would pass the first test.
            if not (self._sizes.proves(step - 1 - reach) and self._sizes.is_positive(step)):
                return None
            if row is not terms[-1][0]:
                reach += step * (most - least)
        return terms[::-1]

    def _in_radix(self, number: _Bounded, steps: Sequence[Expr]) -> list[_Bounded]:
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
        atom = lone_atom(value)
        quotient: Expr
        remainder: Expr
        if atom is not None and atom.op == INDEX:
            quotient, remainder = node(DIV, value, radix), node(MOD, value, radix)
        elif atom is not None and atom.op == DIV and is_index(atom.args[0]):
            quotient = node(DIV, atom.args[0], atom.args[1] * radix)
            remainder = node(MOD, value, radix)
        else:
            quotient = floordiv(self.box, value, radix)
            # Of a sum of indices, what leaves the quotient alone leaves the remainder alone too.
            own = None if divisions(value) else lone_atom(quotient)
            is_plain = own is not None and own.args == (value, radix)
            remainder = node(MOD, value, radix) if is_plain else floormod(self.box, value, radix)
        return (quotient, first, last), (remainder, 0, radix)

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
            if (digits := _lowest_first(source.digits)) is None:
                return
            fact, bounded = self._put_together(source, digits)
        if source.terms:
            self._take_apart(source.terms, fact, bounded)
            return
        assert fact.atom is not None
        domain, position = self._rule.domain, fact.atom.position
        self.indices[position] = fact
        wanted = domain.starts[position], domain.stops[position]
        if bounded[1:] != wanted:
            self._require(fact, bounded, *wanted)

    def _put_together(self, source: Source, digits: list[Row]) -> tuple[Fact, _Bounded]:
        facts, known = zip(*map(self._digits.pop, digits))
        value: Expr = 0
        start: Expr = 0
        most: Expr = 0
        for row, fact, bounded in zip(digits, facts, known):
            _, place, extent = row.digit
            is_exact = bounded[1:] == (0, extent)
            if extent is not None and not is_exact and not self._is_implied(row.digit, known):
                bounded = self._require(fact, bounded, 0, extent)
            own, first, stop = bounded
            value = place * (first if stop - first == 1 else own) + value
            start += place * first
            most += place * (stop - 1)
        if divisions(value) > 1:
            value = recombine(self.box, value)
        return Fact(source.expr, value, "join", facts), (value, start, most + 1)

    def _is_implied(self, digit: Digit, known: Sequence[_Bounded]) -> bool:
        """Whether a digit past its extent would take its source past the end of its own range."""
        ends, upper = self._rule.ends(digit.source), digit.upper
        may_be_negative = any(start for _, start, _ in known)
        if ends is None or upper is None or digit.extent == 1 or may_be_negative:
            return False
        return self._sizes.proves(upper - 1 - ends[1])

    def _require(self, fact: Fact, bounded: _Bounded, start: Expr, stop: Expr) -> _Bounded:
        """One comparison for each end at which the value is wider. Returns it within those ends."""
        value, own_start, own_stop = bounded
        if own_start != start and not self._is_never_negative(own_start - start):
            self.requirements.append(Requirement(Comparison(value - start), "range", fact))
            own_start = start
        if own_stop != stop and not self._is_never_negative(stop - own_stop):
            self.requirements.append(Requirement(Comparison(stop - 1 - value), "range", fact))
            own_stop = stop
        return value, own_start, own_stop

    def _is_never_negative(self, slack: Expr) -> bool:
        """Whether digits can spell nothing beyond their source, so that no cell is padding.

        Digits cover their source, so the slack is at most 0. Without assumptions, a slack that is
        always 0 has already cancelled, and a proof would find no more than an interval does.
        """
        sizes = self._sizes
        return sizes.proves(slack) if sizes.assumed else bool(sizes.interval(slack)[0] >= 0)


def _moved(bounded: _Bounded, sign: int, offset: Expr) -> _Bounded:
    """`sign * value + offset`."""
    value, start, stop = bounded
    if sign < 0:
        return offset - value, offset + 1 - stop, offset + 1 - start
    return (value + offset, start + offset, stop + offset) if offset else bounded


def _rank_of_term(term: _Term) -> tuple[object, ...]:
    """Of two terms with one step, that with only one value is the smaller."""
    _, _, step, (least, most) = term
    return stride_rank(step), least != most


def _lowest_first(digits: list[Row]) -> list[Row] | None:
    """The digits from the place 1 up to a top digit, if each starts where the last one ends."""
    by_place: dict[Expr, Row] = {}
    ordered = []
    for row in digits:
        if row.digit.extent == 1:
            ordered.append(row)  # it is always 0, and takes up no room
        else:
            by_place[row.digit.place] = row
    place: Expr = 1
    while place in by_place:
        row = by_place.pop(place)
        ordered.append(row)
        if row.digit.extent is None:
            return ordered if len(ordered) == len(digits) else None
        place *= row.digit.extent
    return None
