"""Count the indices that meet a condition, without listing them.

The last index is summed between its bounds, which gives a polynomial in the earlier ones, and so
on. Where it has several bounds, there is a case for each that is the tightest. An index that is
divided by a constant is first split by its remainder.

A size has too many remainders for that, so there the index is cut into digits. To count the `i < n`
with `i // B % P == r`, it becomes `B*(P*q + p) + b`, and `n` is `B*P*Q + R`. Numbers are compared
digit by digit, which leaves two boxes:

    q < Q,   p == r,  b < B                    Q*B
    q == Q,  p == r,  b < B,  B*p + b < R      max(min(B, R - B*r), 0)
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from indexalg.algebra.prove.guards import pruned, shows, simplest, with_sides_simplified
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import bound_on, defined_everywhere, without_quotient
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import implies, is_shown
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.knowledge import within
from indexalg.algebra.simplify.polynomials import in_lowest_terms
from indexalg.algebra.simplify.rewriting import readable, rewrite, shortest, simplify_all
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, branch, indicator, substitute, substituted_claim
from indexalg.expr.branches import is_piecewise, merged, sides_of
from indexalg.expr.conditions import (
    TRUE,
    Claim,
    Comparison,
    Junction,
    comparisons_in,
    comparisons_of,
    conjunction,
    disjunction,
    exprs_of,
    parts_of,
)
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    atoms_of,
    divisions,
    factors_of,
    from_terms,
    has_indices,
    index,
    index_atom,
    linear,
    positions,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD
from indexalg.expr.printing import expr_text, stride_rank
from indexalg.limits import MAX_CASES, MAX_COUNTED_CASES, MAX_COUNTED_ROWS, MAX_FACTOR_VALUES

_Box: TypeAlias = Mapping[Atom, tuple[Expr, Expr]]  # the least and the greatest value of each index
_Case: TypeAlias = tuple[list[Comparison], _Box]


class _Fraction(NamedTuple):
    numerator: Expr
    denominator: int


class _NoFormulaError(Exception):
    pass


def count_where(
    sizes: Scope, starts: Sequence[Expr], stops: Sequence[Expr], where: Claim
) -> Expr | None:
    """How many indices between `starts` and `stops` meet `where`, at each of the `sizes`."""
    used = positions(uses_of_all(exprs_of([where])))
    others = math.prod([b - a for k, (a, b) in enumerate(zip(starts, stops)) if k not in used])
    box = {index_atom(k): (starts[k], stops[k] - 1) for k in used}
    if (telescoped := _telescoped(sizes, box, where)) is not None:
        return others * telescoped
    counts = []
    with contextlib.suppress(_NoFormulaError):
        counter = _Counter(sizes)
        for case in _disjoint_cases(conjunction([*within(box), where])):
            counter.add_by_remainders(case, used, 1)
        counts.append(counter.total())
    # A value that is tried for an index may make a divisor 0.
    with contextlib.suppress(_NoFormulaError, IndexAlgError), attempt(1 / 2, is_extra=True):
        fused_box, fused = _fused(box, where)
        if fused != where or not all(map(_is_linear, exprs_of([where]))):
            counts.append(_DigitCounter(sizes, len(starts)).count(fused_box, fused))
    return others * min(counts, key=lambda count: len(expr_text(count))) if counts else None


def _telescoped(sizes: Scope, box: _Box, where: Claim) -> Expr | None:
    """Rows whose lengths are `start(s + 1) - start(s)`, as in a balanced split."""
    if not isinstance(where, Comparison) or len(box) != 2 or not divisions(where.expr):
        return None
    for row, column in itertools.permutations(box):
        if (bound := bound_on(sizes, where, column.form)) is None or bound.is_lower:
            continue
        (first, last), (least, most) = box[row], box[column]
        length = bound.value + 1 - least
        start = from_terms({atom: -k for atom, k in terms_of(length).items() if k < 0})
        ahead, begin, end = [
            substitute([start], {row: s})[0] for s in (row.form + 1, first, last + 1)
        ]
        rows = Scope({**sizes.limits, row: box[row]}, sizes.assumed)
        fits = [Comparison(length), Comparison(most - bound.value)]
        if ahead - start == length and sizes.proves(last - first) and shows(rows, *fits):
            return shortest(sizes, end - begin)
    return None


def _is_linear(expr: Expr) -> bool:
    return all(atom.op == INDEX and isinstance(k, int) for atom, k in linear(expr)[0].items())


def _fused(box: _Box, where: Claim) -> tuple[_Box, Claim]:
    """Two indices that occur only as `outer * inner_extent + inner` become one."""
    for inner, outer in itertools.permutations([atom for atom in box if box[atom][0] == 0], 2):
        extent, alone = box[inner][1] + 1, substituted_claim(where, {outer: 0})
        if substituted_claim(alone, {inner: inner.form + extent * outer.form}) == where:
            whole = 0, extent * (box[outer][1] + 1) - 1
            return _fused({**_apart_from(outer, box), inner: whole}, alone)
    return box, where


def _disjoint_cases(claim: Claim) -> list[list[Comparison]]:
    """Sets of inequalities, of which exactly one holds where `claim` does."""
    if isinstance(claim, Comparison):
        return [comparisons_in(side) for side in parts_of(claim.as_inequalities(), "or")]
    first, rest = claim.parts[0], Junction(claim.word, claim.parts[1:])
    if not rest.parts:
        return _disjoint_cases(first)
    going_on = _disjoint_cases(first if claim.word == "and" else first.negated())
    cases = [a + b for a, b in itertools.product(going_on, _disjoint_cases(rest))]
    if len(cases) > MAX_CASES:
        raise _NoFormulaError
    return cases if claim.word == "and" else _disjoint_cases(first) + cases


def _by_remainders(
    sizes: Scope, case: list[Comparison], used: Sequence[int]
) -> Iterator[list[Comparison]]:
    """With each index that is divided, or that multiplies into another's bound, as `p*q + r`."""
    exprs, periods = [in_lowest_terms(each.expr) for each in case], dict.fromkeys(used, 1)
    for atom in atoms_of(exprs):
        if has_indices(atom.form) and atom.args:
            if atom.op not in (DIV, MOD) or not isinstance(divisor := atom.args[1], int):
                raise _NoFormulaError
            for k in positions(atom.uses):
                periods[k] = math.lcm(periods[k], divisor)
    for expr in exprs:
        *earlier, last = positions(uses(expr)) or (0,)
        slope = terms_of(expr).get(index_atom(last), 1)
        for k in earlier:
            periods[k] = math.lcm(periods[k], slope)
    if math.prod(periods.values()) > MAX_COUNTED_CASES:
        raise _NoFormulaError
    for remainders in itertools.product(*map(range, periods.values())):
        values = {index_atom(k): periods[k] * index(k) + r for k, r in zip(used, remainders)}
        yield [Comparison(expr) for expr in simplify_all(sizes, substitute(exprs, values))]


class _Counter:
    def __init__(self, sizes: Scope) -> None:
        self._sizes = sizes
        self._counts: dict[Claim, list[_Fraction]] = {}  # each where the sizes meet that claim

    def add_by_remainders(self, case: list[Comparison], used: Sequence[int], weight: Expr) -> None:
        for plain in _by_remainders(self._sizes, case, used):
            self.add(plain, used, _Fraction(weight, 1))

    def add(self, case: list[Comparison], used: Sequence[int], weight: _Fraction) -> None:
        """The sum of `weight` over the values of the indices `used` that meet `case`."""
        if is_shown(self._sizes, conjunction(case).negated()):
            return
        if not used:
            self._counts.setdefault(simplest(self._sizes, conjunction(case)), []).append(weight)
            return
        last = index(used[-1])
        rest = [each for each in case if not uses(each.expr) & last.uses]
        lower, upper = self._bounds([each for each in case if each not in rest], rest, last)
        ends = itertools.product(_tightest(lower, 1), _tightest(upper, -1))
        for (least, above), (most, below) in ends:
            narrower = [*rest, *above, *below]
            # A sum from `least` to `least - 1` is 0, so that needs no case of its own.
            if not implies(self._sizes, conjunction(narrower), Comparison(most + 1 - least)):
                narrower.append(Comparison(most - least))
            self.add(narrower, used[:-1], _summed(weight, index_atom(used[-1]), least, most))

    def _bounds(
        self, own: list[Comparison], rest: list[Comparison], last: Form
    ) -> tuple[list[Expr], list[Expr]]:
        """The lower and the upper bounds on `last`, without those that follow from the others."""
        kept = list(dict.fromkeys(own))
        for each in list(kept):
            others = conjunction([*rest, *(other for other in kept if other != each)])
            if implies(self._sizes, others, each):
                kept.remove(each)
        bounds = [bound for each in kept if (bound := bound_on(self._sizes, each, last))]
        lower, upper = ([b.value for b in bounds if b.is_lower == side] for side in (True, False))
        if len(bounds) < len(kept) or not lower or not upper:
            raise _NoFormulaError
        return lower, upper

    def total(self) -> Expr:
        parts: dict[Claim, Expr] = {}
        for claim, fractions in self._counts.items():
            denominator = math.lcm(*[each.denominator for each in fractions])
            numerator = sum([n * (denominator // d) for n, d in fractions])
            parts[claim] = floordiv(self._sizes, numerator, denominator)
        if (joined := _by_stretches(self._sizes, parts)) is not None:
            return joined
        if len(parts) == 2:
            (test, then), (other, otherwise) = parts.items()
            if isinstance(test, Comparison) and other == test.negated():
                return merged(test, then, otherwise)
        return sum([_only_where(self._sizes, claim, part) for claim, part in parts.items()])


def _only_where(sizes: Scope, claim: Claim, count: Expr) -> Expr:
    """A count that is 0 by itself where `claim` fails needs no branch."""
    is_needless = disjunction([claim, Comparison(count, "==")])
    is_defined = defined_everywhere([count], sizes) == (count,)
    return count if is_defined and is_shown(sizes, is_needless) else branch(claim, count, 0)


class _DigitCounter(_Counter):
    """Each step trades a case for plainer ones that have as many points.

    The linear comparisons of a case keep it within its `box`, which is for the rewrite rules.
    """

    def __init__(self, sizes: Scope, rank: int) -> None:
        super().__init__(sizes)
        self._positions = itertools.count(rank)  # for new indices
        self._steps = iter(range(MAX_COUNTED_CASES))

    def count(self, box: _Box, where: Claim) -> Expr:
        for case in _disjoint_cases(conjunction([*within(box), where])):
            self._add(case, box)
        total = with_sides_simplified(self._sizes, self.total())
        return readable([shortest(self._sizes, total)])[0]

    def _add(self, case: list[Comparison], box: _Box) -> None:
        if next(self._steps, None) is None:
            raise _NoFormulaError
        scope = Scope({**self._sizes.limits, **box}, self._sizes.assumed)
        exprs = substitute(exprs_of(case), {}, functools.partial(rewrite, scope))
        case = [Comparison(in_lowest_terms(expr)) for expr in dict.fromkeys(exprs)]
        if is_shown(self._sizes, conjunction(case).negated()):
            return
        if operators := [atom for atom in atoms_of(exprs) if atom.args and has_indices(atom.form)]:
            parts = self._without(operators[0], case, box, scope)
        elif any(atom.factors for expr in exprs for atom in linear(expr)[0]):
            raise _NoFormulaError
        else:
            parts = _by_top_digit(case, box, scope, self._sizes) or _without_equation(case, box)
            parts = parts or _by_each_value(case, box, scope)
        for part in parts:
            self._add(*part)
        if not parts:
            self._add_linear(case, box)

    def _without(self, atom: Atom, case: list[Comparison], box: _Box, scope: Scope) -> list[_Case]:
        """A piece gives a case for each side, and a division the two digits of its dividend."""
        if is_piecewise(atom):
            test, then, otherwise = sides_of(atom)
            return [
                ([*_replaced(case, {atom: side}), *way], box)
                for holding, side in ((test, then), (test.negated(), otherwise))
                for way in _disjoint_cases(holding)
            ]
        if atom.op not in (DIV, MOD):
            raise _NoFormulaError
        x, d = atom.args
        old, (least, most) = _unit_index(x), scope.bounds(x)
        if any(atom in terms_of(e) and uses(e) & ~atom.uses & ~USES_SIZES for e in exprs_of(case)):
            with contextlib.suppress(_NoFormulaError):  # `k < x // d` compares digits: `d*k + ...`
                return [(_multiplied_out(case, scope), box)]
        is_radix = not has_indices(d) and scope.is_positive(d)
        if old is None or least is None or most is None or not is_radix:
            return _without_equation(case, box) or [(_multiplied_out(case, scope), box)]
        high, low = index_atom(next(self._positions)), index_atom(next(self._positions))
        values = {old: old.form + terms_of(x)[old] * (d * high.form + low.form - x)}
        values[atom] = high.form if atom.op == DIV else low.form
        remainders: _Box = {low: (0, d - 1)}
        quotients = floordiv(scope, least, d), floordiv(scope, most, d)
        box = {**_apart_from(old, box), high: quotients, **remainders}
        return [([*within(remainders), *_replaced(case, values)], box)]

    def _add_linear(self, case: list[Comparison], box: _Box) -> None:
        """An index that is tied to no other only multiplies the count by its length."""
        weight: Expr = 1
        filled: list[Comparison] = []  # the rest matters only where no length so far is 0
        tied = []
        for atom in box:
            own = [each for each in case if uses(each.expr) & atom.uses]
            if uses_of_all(exprs_of(own)) & ~USES_SIZES != atom.uses:
                tied.append(atom)
                continue
            case = [each for each in case if each not in own]
            lower, upper = self._bounds(own, [*case, *filled], atom.form)
            known = self._sizes.assuming([*[c for c in case if not has_indices(c.expr)], *filled])
            lengths = [most + 1 - least for least in lower for most in upper]
            length = functools.reduce(functools.partial(minimum, known), lengths)
            weight *= pruned(known, maximum(known, length, 0))
            filled += [Comparison(each - 1) for each in lengths]
        scaled = _scaled_indices(case)
        if len(scaled) > 1:
            self.add_by_remainders(case, sorted([atom.position for atom in tied]), weight)
        else:  # summed last, its bounds hold no index
            tied.sort(key=lambda atom: atom not in scaled)
            self.add(case, [atom.position for atom in tied], _Fraction(weight, 1))


def _multiplied_out(case: list[Comparison], scope: Scope) -> list[Comparison]:
    """One comparison without its quotient. The linear ones may show the divisor to be positive."""
    scope = scope.assuming([c for c in case if all(a.op == INDEX for a in linear(c.expr)[0])])
    for k, (expr, _) in enumerate(case):
        if isinstance(expr, Form) and (plain := without_quotient(scope, expr)) is not None:
            return [*case[:k], Comparison(plain), *case[k + 1 :]]
    raise _NoFormulaError


def _apart_from(atom: Atom, box: _Box) -> dict[Atom, tuple[Expr, Expr]]:
    return {other: ends for other, ends in box.items() if other is not atom}


def _scaled_indices(case: list[Comparison]) -> list[Atom]:
    """Those that have a stride where they are added to another."""
    sums = [strides for expr, _ in case if len(strides := linear(expr)[0]) > 1]
    return list(dict.fromkeys([a for each in sums for a, k in each.items() if k not in (1, -1)]))


def _by_each_value(case: list[Comparison], box: _Box, scope: Scope) -> list[_Case]:
    for atom in _scaled_indices(case):
        least, most = scope.atom_interval(atom)
        if most - least < MAX_FACTOR_VALUES:
            values = range(least, most + 1)
            return [(_replaced(case, {atom: value}), _apart_from(atom, box)) for value in values]
    return []


def _replaced(case: list[Comparison], values: Mapping[Atom, Expr]) -> list[Comparison]:
    return list(map(Comparison, substitute(exprs_of(case), values)))


def _unit_index(expr: Expr) -> Atom | None:
    """One that `expr` can be solved for, if it is linear."""
    strides = linear(expr)[0]
    if any(atom.op != INDEX for atom in strides):
        return None
    return next((atom for atom, stride in strides.items() if stride in (1, -1)), None)


def _equations(case: list[Comparison]) -> dict[Atom, Expr]:
    """What is 0, by the index that it gives."""
    zeros = [expr for expr, _ in case if Comparison(-expr) in case]
    return {atom: zero for zero in zeros if (atom := _unit_index(zero))}


def _without_equation(case: list[Comparison], box: _Box) -> list[_Case]:
    for atom, zero in _equations(case).items():
        value = atom.form - terms_of(zero)[atom] * zero
        return [(_replaced(case, {atom: value}), _apart_from(atom, box))]
    return []


def _by_top_digit(case: list[Comparison], box: _Box, scope: Scope, sizes: Scope) -> list[_Case]:
    """With `0 <= low < d`, `d*top + low < n` if `top < n // d`, or they tie and `low < n % d`."""
    given = _equations(case)
    for each in case:
        strides, base = linear(each.expr)
        if len(strides.keys() - given.keys()) < 2:
            continue
        atom = max(strides, key=lambda atom: stride_rank(strides[atom]))
        sign = scope.sign(strides[atom])
        d, top = sign * strides[atom], -sign * atom.form
        low, rest = base - d * top - each.expr, [other for other in case if other != each]
        least = scope.bound(low, -1)
        if atom in given or d == 1 or least is None or not scope.is_positive(d):
            continue
        # Sizes that are added to `low`, such as the start of one block, are best left with it.
        offset = from_terms({each: -k for each, k in terms_of(base).items() if k < 0})
        for shift in dict.fromkeys([offset - least, -least]):
            digit, n = low + shift, base + 1 + shift
            is_digit = conjunction([Comparison(digit), Comparison(d - 1 - digit)])
            # Not on `scope`, whose box may rest on the comparison that goes.
            if implies(sizes, conjunction(rest), is_digit):
                room, left = floordiv(scope, n, d) - top, floormod(scope, n, d) - 1 - digit
                tie = list(map(Comparison, (room, -room, left)))
                return [([*rest, Comparison(room - 1)], box), ([*rest, *tie], box)]
    return []


def _by_stretches(sizes: Scope, parts: Mapping[Claim, Expr]) -> Expr | None:
    """One formula for each stretch of a size, if all the claims only compare it with constants."""
    tests = [each.expr for claim in parts for each in comparisons_in(claim) if claim != TRUE]
    atoms = atoms_of(tests)
    if len(atoms) != 1 or any(abs(terms_of(test).get(atoms[0], 0)) != 1 for test in tests):
        return None
    (size,) = atoms
    least, most = sizes.atom_interval(size)
    if not isinstance(least, int):
        return None

    def at(expr: Expr, value: int) -> Expr:
        return substitute([expr], {size: value})[0]

    def formula_at(value: int) -> Expr:
        return sum([part for claim, part in parts.items() if at(indicator(claim), value)])

    roots = [-terms_of(test)[size] * at(test, 0) for test in tests]
    turns = {root + step for root in roots if isinstance(root, int) for step in (0, 1)}
    starts = [least, *sorted(turn for turn in turns if least < turn <= most)]
    stretches = [(start, formula_at(start)) for start in starts]
    total = later = stretches[-1][1]
    for (start, formula), (stop, _) in reversed(list(itertools.pairwise(stretches))):
        if stop - start == 1:  # any formula with the same value will do
            choices = [later, *[each for _, each in stretches], at(formula, start)]
            formula = next(each for each in choices if at(each, start) == at(formula, start))
        if formula != later:
            total, later = merged(Comparison(stop - 1 - size.form), formula, total), formula
    return total


def _tightest(bounds: Sequence[Expr], side: int) -> Iterator[tuple[Expr, list[Comparison]]]:
    """Each bound, and where it is the first of the tightest."""
    for k, bound in enumerate(bounds):
        others = [(other, j < k) for j, other in enumerate(bounds) if j != k]
        yield bound, [Comparison(side * (bound - other) - is_before) for other, is_before in others]


def _summed(weight: _Fraction, variable: Atom, least: Expr, most: Expr) -> _Fraction:
    """By Newton's series: over `n` values, the `k`th difference counts `C(n, k + 1)` times."""
    atoms = atoms_of([weight.numerator])
    if any(atom.args and atom.uses & variable.uses for atom in atoms):
        raise _NoFormulaError
    degree = max([factors_of(atom).count(variable) for atom in atoms], default=0)
    values = [substitute([weight.numerator], {variable: least + t})[0] for t in range(degree + 1)]
    scale, count = math.factorial(degree + 1), most - least + 1
    total: Expr = 0
    falling: Expr = 1
    for k in range(degree + 1):
        falling *= count - k
        total += values[0] * falling * (scale // math.factorial(k + 1))
        values = [b - a for a, b in itertools.pairwise(values)]
    return _Fraction(total, weight.denominator * scale)


def count_by_rows(points: StaticDomain) -> int | None:
    """With the earlier indices listed, where the last that matters has bounds, as from a table."""
    comparisons, scope = comparisons_of(points.where), Scope({})
    if len(comparisons) < len(points.where):
        return None
    for axis in reversed(positions(uses_of_all(exprs_of(points.where)))):
        own = [each for each in comparisons if uses(each.expr) & index(axis).uses]
        bounds = [bound for each in own if (bound := bound_on(scope, each, index(axis)))]
        start, rest = points.starts[axis], [each for each in comparisons if each not in own]
        rows = replace(points.narrowed(axis, start, 1), where=rest)
        if len(bounds) == len(own) and rows.size <= MAX_COUNTED_ROWS:
            least: Expr = start
            most: Expr = start + points.extents[axis] - 1
            for is_lower, value in bounds:
                least = apply(MAX, least, value) if is_lower else least
                most = most if is_lower else apply(MIN, most, value)
            (length,) = defined_everywhere([apply(MAX, most - least + 1, 0)], rows.scope())
            return sum(int(chunk.values([length])[0].sum(dtype=object)) for chunk in rows.chunks())
    return None
