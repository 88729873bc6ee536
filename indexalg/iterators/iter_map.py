"""`detect_iter_map`: check how a digit map uses its digits, and give them as marks and splits."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.question import Question
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.polynomials import (
    common_factor,
    divides,
    exact_quotient,
    multiple_within,
)
from indexalg.algebra.simplify.rewriting import shortest, simplify_all, simplify_sizes
from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import substitute
from indexalg.expr.conditions import Comparison, comparisons_of
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    from_linear,
    has_indices,
    index,
    is_index,
    linear,
    lone_atom,
    node,
)
from indexalg.expr.operators import DIV, INDEX, MOD
from indexalg.expr.printing import expr_text, stride_rank
from indexalg.expr.reader import ExprLike, sequence
from indexalg.expr.symbols import Sympy
from indexalg.iterators.digit_map import DigitMap, Row
from indexalg.iterators.digits import Cut, Digit, cuts_of, digit_of, find_cut

LEVELS = ("any", "surjective", "injective", "bijective")


@dataclass(frozen=True)
class IterMark:
    """In an `IterMap`, a number that is split into digits.

    It starts at 0. An iterator whose range starts elsewhere is wrapped in an `IterSum` that shifts
    it, and the shift goes into the base.

    Attributes:
        source: An iterator's sympy symbol, or the `IterSum` of several that are fused.
        extent: How many values it takes.

    >>> (row,) = detect_iter_map(["i // 4"], {"i": 12}).indices
    >>> row.splits[0].source
    IterMark(source=i, extent=12)
    """

    source: Any
    extent: Sympy


@dataclass(frozen=True)
class IterSplit:
    """In an `IterMap`, one term of an index: `source // lower_factor % extent * scale`.

    Attributes:
        source: The `IterMark` that the digit is taken from.
        lower_factor: What that is divided by.
        extent: How many values the digit takes.
        scale: Its stride in the index.

    >>> (row,) = detect_iter_map(["i // 4 * 8"], {"i": 12}).indices
    >>> row.splits
    (IterSplit(source=IterMark(source=i, extent=12), lower_factor=4, extent=3, scale=8),)
    """

    source: IterMark
    lower_factor: Sympy
    extent: Sympy
    scale: Sympy


@dataclass(frozen=True)
class IterSum:
    """In an `IterMap`, one index: `base` plus its `splits`.

    Attributes:
        splits: A tuple of `IterSplit`s, the greatest stride first.
        base: The offset, which holds no iterator.
        extent: How many steps the sum takes, padding counted.

    >>> (fused,) = detect_iter_map(["4*i + j + 2"], {"i": 3, "j": 4}).indices
    >>> [split.scale for split in fused.splits], fused.base, fused.extent
    ([4, 1], 2, 12)
    """

    splits: tuple[IterSplit, ...]
    base: Sympy
    extent: Sympy
    _expr: Sympy = field(repr=False, compare=False)

    def as_expr(self) -> Sympy:
        """Write the sum out.

        Returns:
            Its value, as an expression in the iterators.

        >>> detect_iter_map(["4*i + j"], {"i": 3, "j": 4}).indices[0].as_expr()
        4*i + j
        """
        return self._expr


@dataclass(frozen=True)
class IterMap:
    """What `detect_iter_map` gives.

    Attributes:
        indices: A tuple with an `IterSum` for each index.

    >>> [each.extent for each in detect_iter_map(["i // 4", "i % 4"], {"i": 12}).indices]
    [3, 4]
    """

    indices: tuple[IterSum, ...]


class _Describer:
    """Writes a detection as marks and splits. A top digit is shifted to start at 0."""

    def __init__(self, detection: Detection, question: Question) -> None:
        self._detection = detection
        self._scope = detection.scope
        self._question = question
        self._result = question.result
        self._marks: dict[Form, tuple[IterMark, Expr]] = {}

    def sum(self, expr: Expr, rows: Sequence[Row], offset: Expr = 0) -> IterSum:
        base, splits = linear(expr)[1] - offset, []
        for row in sorted(rows, key=lambda row: stride_rank(row.stride), reverse=True):
            split, shift = self._split(row)
            splits.append(split)
            base += row.stride * shift
        extent, value = self._detection.extent(expr), expr - offset
        return IterSum(tuple(splits), self._result(base), self._result(extent), self._result(value))

    def _split(self, row: Row) -> tuple[IterSplit, Expr]:
        source, place, extent = row.digit
        if source not in self._marks:
            self._marks[source] = self._mark(source)
        mark, offset = self._marks[source]
        shift: Expr = 0
        if extent is None:
            shift = floordiv(self._scope, offset, place)
            extent = floordiv(self._scope, self._detection.ends(source)[1] - offset, place) + 1
        return IterSplit(mark, *map(self._result, (place, extent, row.stride))), shift

    def _mark(self, source: Form) -> tuple[IterMark, Expr]:
        """The mark of `source - offset`, where the offset changes no digit but the top one."""
        scope, digits = self._scope, [row.digit for row in self._detection.table.digits_of(source)]
        least, most = self._detection.ends(source)
        block: Expr = 1
        for place in sorted([d.upper or d.place for d in digits], key=stride_rank, reverse=True):
            if not divides(place, block):
                block = place if divides(block, place) else block * place
        has_top = any(digit.extent is None for digit in digits)
        offset = block * floordiv(scope, least, block) if has_top else 0
        extent = most + 1 - (offset if has_top else least)
        if not is_index(source):
            fused = self.sum(source, self._detection.table.sources[source].terms, offset)
            return IterMark(fused, self._result(extent)), offset
        plain = self._index_mark(source, most + 1 - least)
        if not offset:
            return IterMark(plain.source, self._result(extent)), 0
        # Only a split can hold an index, and its remainder is the index only from 0 up.
        if scope.proves(least):
            return self._shifted(plain, most + 1, offset, extent, source - offset), offset
        wrapped = self._shifted(plain, extent, offset, extent, node(MOD, source, extent) - offset)
        return self._shifted(wrapped, extent, 0, extent, source - offset), offset

    def _index_mark(self, source: Form, extent: Expr) -> IterMark:
        """Where the caller's index is a multiple, `source` stands for its quotient."""
        asked, steps = self._question.as_asked(source), self._result(extent)
        if isinstance(asked, int) or asked.atom is None or is_index(asked):
            return IterMark(self._result(source), steps)
        whole_index, place = asked.atom.args
        stop = self._question.as_asked(self._detection.ends(source)[1] + 1)
        whole = IterMark(*self._question.builder.results([whole_index, stop * place]))
        split = IterSplit(whole, *self._question.builder.results([place, stop, 1]))
        return IterMark(IterSum((split,), 0, steps, self._result(source)), steps)

    def _shifted(
        self, mark: IterMark, modulus: Expr, offset: Expr, extent: Expr, value: Expr
    ) -> IterMark:
        split = IterSplit(mark, 1, self._result(modulus), 1)
        steps = self._result(extent)
        return IterMark(IterSum((split,), self._result(-offset), steps, self._result(value)), steps)


def _with_shared_sources(scope: Scope, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """`exprs` with each remainder taken of a congruent number that a quotient is taken of."""
    atoms = [atom for atom in atoms_of(exprs) if has_indices(atom.form)]
    lows, highs = ([atom for atom in atoms if atom.op == op] for op in (MOD, DIV))
    replacements: dict[Atom, Expr] = {}
    for low, high in itertools.product(lows, highs):
        (x, modulus), (y, place) = low.args, high.args
        if divides(modulus, place) and not floormod(scope, y - x, modulus):
            replacements[low] = node(MOD, y, modulus)
    return substitute(exprs, replacements)


def _readings(question: Question, scope: Scope) -> Iterator[Sequence[Expr]]:
    """The indices as written, and then in forms where their digits may be plainer."""
    written = simplify_sizes(scope, question.exprs)
    yield written
    yield _with_shared_sources(scope, written)
    yield _with_shared_sources(scope, simplify_all(scope, written))
    yield [shortest(scope, expr) for expr in written]


def _detect(question: Question, level: str) -> Detection:
    scope, refusals = question.scope(), []
    if question.domain.is_empty or scope.is_impossible:
        raise IndexAlgError("no index lies in these ranges and meets the conditions")
    for exprs in _readings(question, scope):
        try:
            detection = Detection(exprs, scope, question.names)
            if level in ("surjective", "bijective"):
                detection.check_no_digit_twice()
            if level in ("injective", "bijective"):
                detection.check_nothing_lost()
        except IndexAlgError as refusal:
            refusals.append(refusal)
            continue
        if level == "bijective":
            _check_bijective(detection, question)
        return detection
    raise refusals[0]


def _described(question: Question, level: str) -> IterMap:
    detection = _detect(question, level)
    describer, table = _Describer(detection, question), detection.table
    return IterMap(tuple(map(describer.sum, table.outputs, table.terms)))


def _has_plain_quotients(question: Question) -> bool:
    """Whether each index that stands for a quotient is one that a split can say."""
    scope = question.scope()
    for variable in map(index, range(len(question.names))):
        atom = lone_atom(question.as_asked(variable))
        if atom is None or (atom.args and not (is_index(atom.args[0]) and scope.proves(variable))):
            return False
    return True


def _check_bijective(detection: Detection, question: Question) -> None:
    tests = [each for each in comparisons_of(question.domain.where) if each.relation != "!="]
    if len(tests) < len(question.domain.where):
        raise IndexAlgError("a condition with `or` or `!=` may leave padding")
    box = question.domain.box.scope()
    binding = [each for each in tests if each.relation == "==" or not box.proves(each.expr)]
    detection.check_no_padding([slack for each in binding for slack in each.slacks])


@budgeted
def detect_iter_map(
    indices: Sequence[ExprLike],
    ranges: Mapping[Any, Any],
    *,
    assume: Any = (),
    level: str = "surjective",
) -> IterMap:
    """Read indices as splits and fusions of loop iterators, as TVM's call of this name does.

    Each index becomes a sum of digits, which are terms such as `i // 4 % 2 * 8`.

    Args:
        indices: A list of expressions.
        ranges: A dict from each iterator to its extent or `Range`, as for `prove`.
        assume: A condition on the sizes and iterators, or a list of them.
        level: What to check: "any"; "surjective" (no digit is used twice); "injective" (no digit is
            lost, and no terms of a sum overlap); or "bijective" (both, and no padding).

    Returns:
        An `IterMap`, whose `indices` has an `IterSum` for each index.

    Raises:
        IndexAlgError: An index is no sum of digits, or the digits do not show the level. The
            message names the digit at fault.

    >>> outer, inner = detect_iter_map(["i // 4", "i % 4 * 2 + j"], {"i": 12, "j": 2}).indices
    >>> outer.extent, inner.extent
    (3, 8)
    >>> inner.splits[0]
    IterSplit(source=IterMark(source=i, extent=12), lower_factor=1, extent=4, scale=2)
    """
    if not isinstance(level, str) or level not in LEVELS:
        raise IndexAlgError(f"level must be one of {', '.join(LEVELS)}, not {quoted(level)}")
    question = Question(sequence(indices, "indices"), ranges, assume)
    try:
        return _described(question, level)
    except IndexAlgError as refusal:
        for of_indices in (False, True):
            plain = question.with_multiples(of_indices)
            if plain is not None and _has_plain_quotients(plain):
                with contextlib.suppress(IndexAlgError):
                    return _described(plain, level)
        refusal.add_line(f"{question.subject()}\n  level: {level}")
        raise


# The checks: no digit twice, none lost, and no padding


class Detection:
    """The digit map of `exprs`, which must have no irregular term. A check raises if it fails."""

    def __init__(self, exprs: Sequence[Expr], scope: Scope, names: Sequence[str]) -> None:
        self.scope = scope
        self.names = names
        on_sizes = [each for each in scope.assumed if not has_indices(each.expr)]
        self._unconditional = Scope(scope.limits, on_sizes)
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
        varying = self._varying_terms(linear(expr)[0])
        steps = [stride * self._atom_step(atom) for atom, stride in varying.items()]
        step = common_factor(steps) if steps else 1
        return step if self.scope.is_positive(step) else 1

    def _atom_step(self, atom: Atom) -> Expr:
        return common_factor([self.step(atom.args[0]), atom.args[1]]) if atom.op == MOD else 1

    def extent(self, expr: Expr) -> Expr:
        """How many steps `expr` takes, padding counted."""
        least, most = self.ends(expr)
        return floordiv(self.scope, most - least, self.step(expr)) + 1

    def is_constant(self, expr: Expr) -> bool:
        least, most = self.ends(expr)
        return self.scope.proves(least - most)

    def _varying_terms(self, strides: Mapping[Atom, Expr]) -> dict[Atom, Expr]:
        return {atom: k for atom, k in strides.items() if not self.is_constant(atom.form)}

    def _varying_digits(self, source: Form) -> list[Row]:
        rows = [row for row in self.table.digits_of(source) if not self.is_constant(row.atom.form)]
        return sorted(rows, key=lambda row: stride_rank(row.digit.place))

    def check_no_digit_twice(self) -> None:
        for source in self.table.sources:
            for low, high in itertools.combinations(self._varying_digits(source), 2):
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
        varying = self._varying_terms(strides)
        if len(varying) > 1:
            cut = find_cut(self.scope, strides) or find_cut(self.scope, varying)
            if cut is None:
                digits = " and ".join(self._text(atom.form) for atom in varying)
                raise IndexAlgError(f"the digits {digits} overlap in {self._text(whole)}")
            for part in (cut.high, cut.low):
                self._check_no_overlap(linear(part)[0], whole)
        for atom, stride in varying.items():
            if not self.scope.is_nonzero(stride):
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
        varying = self._varying_terms(strides)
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
            ends = (least, most) if extent is None else (0, extent - 1)
            self._check_reached(atom.form, [(1, ends)])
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
