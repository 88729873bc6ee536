"""Check how a digit map uses its digits: none twice, none lost, and without padding."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from indexalg.algebra.bitwise import maximum, minimum
from indexalg.algebra.division import floordiv
from indexalg.algebra.polynomials import common_factor, divides, exact_quotient, multiple_within
from indexalg.algebra.scope import Scope
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import Atom, Expr, Form, from_linear, has_indices, index, linear
from indexalg.expr.operators import INDEX, MOD
from indexalg.expr.printing import expr_text, stride_rank
from indexalg.iterators.digit_map import DigitMap, Row
from indexalg.iterators.digits import Cut, Digit, cuts_of, digit_of, find_cut


class Detection:
    """The digit map of `exprs`, which must have no irregular term. A check raises if it fails."""

    def __init__(self, exprs: Sequence[Expr], scope: Scope, names: Sequence[str]) -> None:
        self.scope = scope
        self.names = names
        self._unconditional = Scope(
            scope.limits, [c for c in scope.assumed if not has_indices(c.expr)]
        )
        self.table = DigitMap(exprs, scope)
        self._sums = [expr for expr, _ in self.table.sums]
        self._rows = [row for _, rows in self.table.sums for row in rows]
        for row in self._rows:
            if row.source is None:
                raise IndexAlgError(f"{self._text(row.atom.form)} is no digit of an iterator")

    def _text(self, expr: Expr) -> str:
        return expr_text(expr, self.names)

    def ends(self, expr: Expr) -> tuple[Expr, Expr]:
        least, most = self.scope.bounds(expr)
        if least is None or most is None:
            raise IndexAlgError(
                f"{self._text(expr)} has no bounds; is the sign of each stride known?"
            )
        if self.scope.facts and not self.scope.is_static(expr):
            # A condition's bound and a range's own may not be comparable, and both hold.
            first, last = self._unconditional.bounds(expr)
            least = least if first is None else maximum(self.scope, least, first)
            most = most if last is None else minimum(self.scope, most, last)
        return least, most

    def step(self, expr: Expr) -> Expr:
        """What all differences between values of `expr` are multiples of; 1 if it is constant."""
        steps = [
            stride * self._atom_step(atom)
            for atom, stride in linear(expr)[0].items()
            if not self.is_constant(atom.form)
        ]
        step = common_factor(steps) if steps else 1
        return step if self.scope.proves(step - 1) else 1

    def _atom_step(self, atom: Atom) -> Expr:
        return common_factor([self.step(atom.args[0]), atom.args[1]]) if atom.op == MOD else 1

    def extent(self, expr: Expr) -> Expr:
        """How many steps `expr` takes, padding counted."""
        least, most = self.ends(expr)
        return floordiv(self.scope, most - least, self.step(expr)) + 1

    def is_constant(self, expr: Expr) -> bool:
        least, most = self.ends(expr)
        return self.scope.proves(least - most)

    def _varying(self, source: Form) -> list[Row]:
        rows = [row for row in self.table.digits_of(source) if not self.is_constant(row.atom.form)]
        return sorted(rows, key=lambda row: stride_rank(row.digit.place))

    def check_no_digit_twice(self) -> None:
        for source in self.table.sources:
            for low, high in itertools.combinations(self._varying(source), 2):
                if _overlap(low.digit, high.digit):
                    first, second = self._text(low.atom.form), self._text(high.atom.form)
                    if first == second:
                        raise IndexAlgError(f"the digit {first} is used twice")
                    raise IndexAlgError(
                        f"a digit of {self._text(source)} is used twice: in {first} and in {second}"
                    )

    def check_nothing_lost(self) -> None:
        for source in dict.fromkeys([*map(index, range(len(self.names))), *self.table.sources]):
            if (lost := self._lost_digit(source)) is not None:
                raise IndexAlgError(f"the digit {self._text(lost.as_written())} is lost")
        for expr in self._sums:
            self._check_no_overlap(linear(expr)[0], expr)

    def _lost_digit(self, source: Form) -> Digit | None:
        digits = [row.digit for row in self.table.digits_of(source)]
        covered: Expr = 1
        for _ in digits:
            for digit in digits:
                if divides(digit.place, covered):
                    if digit.upper is None:
                        return None
                    covered = digit.upper if divides(covered, digit.upper) else covered
        least, most = self.ends(source)
        if self.scope.proves(covered - 1 - most + least):
            return None
        above = [exact_quotient(digit.place, covered) for digit in digits]
        extent = min((n for n in above if n is not None and n != 1), key=stride_rank, default=None)
        return Digit(source, covered, extent)

    def _check_no_overlap(self, strides: Mapping[Atom, Expr], whole: Expr) -> None:
        varying = {a: k for a, k in strides.items() if not self.is_constant(a.form)}
        if len(varying) > 1:
            cut = find_cut(self.scope, strides) or find_cut(self.scope, varying)
            if cut is None:
                digits = " and ".join(self._text(atom.form) for atom in varying)
                raise IndexAlgError(f"the digits {digits} overlap in {self._text(whole)}")
            for part in (cut.high, cut.low):
                self._check_no_overlap(linear(part)[0], whole)
        for atom, stride in varying.items():
            if not self.scope.proves(stride - 1) and not self.scope.proves(-1 - stride):
                raise IndexAlgError(f"the digit {self._text(atom.form)} is lost if its stride is 0")

    def check_no_padding(self, conditions: Sequence[Expr]) -> None:
        """For digits that are each used once: every step of every index is taken.

        That is so if each sum takes all steps between its ends, the digits of each source tile
        its values, and each condition only moves the end of a sum or a digit.
        """
        bounded: list[Expr] = [*map(index, range(len(self.names)))]
        for expr in self._sums:
            self._check_dense(linear(expr)[0], expr, conditions, bounded)
        for source in self.table.sources:
            self._check_tiled(source)
        has_gaps = any(self._atom_step(row.atom) != 1 for row in self._rows)
        for condition in conditions:
            if has_gaps or not any(self._is_an_end(condition, part) for part in bounded):
                digits = self._text(Comparison(condition).sides()[0])
                raise IndexAlgError(f"the condition on {digits} may leave padding")

    def _is_an_end(self, condition: Expr, part: Expr) -> bool:
        if not isinstance(condition, Form) or not isinstance(part, Form):
            return False
        multiple = multiple_within(condition, part)
        if multiple is None or has_indices(rest := condition - multiple * part):
            return False
        if not (sign := self.scope.sign(multiple)):
            return False
        least, most = self.ends(part)
        return self.scope.proves(multiple * (least if sign > 0 else most) + rest)

    def _check_dense(
        self,
        strides: Mapping[Atom, Expr],
        whole: Expr,
        conditions: Sequence[Expr],
        bounded: list[Expr],
    ) -> None:
        """The sum takes every step between its ends. Each of its parts is added to `bounded`."""
        part = from_linear(strides)
        bounded += [part, *(atom.form for atom in strides)]
        varying = {a: k for a, k in strides.items() if not self.is_constant(a.form)}
        if len(varying) < 2:
            self._check_reached(part, [(k, self._own_ends(a)) for a, k in strides.items()])
            return
        cuts = [*cuts_of(self.scope, strides), *cuts_of(self.scope, varying)]
        cut = min(cuts, key=lambda cut: sum(_straddles(each, cut) for each in conditions))
        low_least, low_most = self.ends(cut.low)
        gap = cut.radix * self.step(cut.high) - (low_most - low_least) - self.step(cut.low)
        if not self.is_constant(cut.high) and not self.is_constant(cut.low) and gap:
            raise IndexAlgError(
                f"there is padding in {self._text(whole)}, after the digits {self._text(cut.low)}"
            )
        rest = part - cut.radix * cut.high - cut.low
        pieces = [(cut.radix, cut.high), (1, cut.low), (1, rest)]
        self._check_reached(part, [(stride, self.ends(piece)) for stride, piece in pieces])
        for piece in (cut.high, cut.low):
            self._check_dense(linear(piece)[0], whole, conditions, bounded)

    def _own_ends(self, atom: Atom) -> tuple[Expr, Expr]:
        """The ends of a digit, once it is shown to reach them."""
        source, place, extent = digit_of(atom, self.scope)
        if atom.op != INDEX:
            least, most = (floordiv(self.scope, end, place) for end in self.ends(source))
            self._check_reached(
                atom.form, [(1, (least, most) if extent is None else (0, extent - 1))]
            )
        return self.ends(atom.form)

    def _check_reached(self, part: Expr, terms: list[tuple[Expr, tuple[Expr, Expr]]]) -> None:
        """The ends of `part` lie within those of its terms, each a stride and two ends."""
        for side, end in zip((-1, 1), self.ends(part)):
            reach: Expr = 0
            for stride, (least, most) in terms:
                reach += stride * (most if self.scope.sign(stride) == side else least)
            if not self.scope.proves((reach - end) * side):
                raise IndexAlgError(
                    f"{self._text(part)} may not reach {self._text(end)}, which is padding"
                )

    def _check_tiled(self, source: Form) -> None:
        """No digit is lost, so if they have as many values together as `source`, all occur."""
        scope, (least, most), rows = self.scope, self.ends(source), self.table.digits_of(source)
        count: Expr = 1
        for row in rows:
            _, place, extent = row.digit
            if extent is None:
                count *= floordiv(scope, most, place) - floordiv(scope, least, place) + 1
            else:
                count *= floordiv(scope, extent, self._atom_step(row.atom))
        if not scope.proves(self.extent(source) - count):
            top = max(rows, key=lambda row: stride_rank(row.digit.place))
            raise IndexAlgError(
                f"the digit {self._text(top.atom.form)} is padded: the digits of "
                f"{self._text(source)} take {self._text(count)} values, "
                f"and it takes {self._text(self.extent(source))}"
            )


def _straddles(condition: Expr, cut: Cut) -> bool:
    """Whether `condition` is on a sum that has terms on both sides of `cut`, but not all."""
    atoms, high, low = (linear(expr)[0].keys() for expr in (condition, cut.high, cut.low))
    return bool(atoms & high and atoms & low) and not atoms >= high | low


def _overlap(first: Digit, second: Digit) -> bool:
    """Unless one ends at or below the place where the other starts."""
    pairs = (first, second), (second, first)
    return not any(low.upper is not None and divides(low.upper, high.place) for low, high in pairs)
