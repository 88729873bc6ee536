"""Count the indices that meet a condition, without listing them.

The last index is summed between its bounds, which gives a polynomial in the earlier ones, and so
on. Where it has several bounds, there is a case for each that is the tightest. An index that is
divided by a constant is first split by its remainder.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from indexalg.algebra.prove.guards import simplest
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import bound_on, defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import is_shown
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.polynomials import in_lowest_terms
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.expr.arithmetic import apply, branch, substitute
from indexalg.expr.branches import merged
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
)
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    factors_of,
    has_indices,
    index,
    index_atom,
    positions,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, MAX, MIN, MOD
from indexalg.limits import MAX_CASES, MAX_COUNTED_CASES, MAX_COUNTED_ROWS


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
    limits = [Comparison(e) for k in used for e in (index(k) - starts[k], stops[k] - 1 - index(k))]
    counter = _Counter(sizes)
    try:
        for case in _disjoint_cases(conjunction([*limits, where])):
            for plain in _by_remainders(sizes, case, used):
                counter.add(plain, used, _Fraction(1, 1))
    except _NoFormulaError:
        return None
    return others * counter.total()


def _disjoint_cases(claim: Claim) -> list[list[Comparison]]:
    """Sets of inequalities, of which exactly one holds where `claim` does."""
    if isinstance(claim, Comparison):
        expr, relation = claim
        if relation == "!=":
            return [[Comparison(expr - 1)], [Comparison(-1 - expr)]]
        return [[claim] if relation == ">=" else [Comparison(expr), Comparison(-expr)]]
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
        for (least, above), (most, below) in itertools.product(
            _tightest(lower, 1), _tightest(upper, -1)
        ):
            narrower = [*rest, *above, *below]
            # A sum from `least` to `least - 1` is 0, so that needs no case of its own.
            if not is_shown(
                self._sizes,
                disjunction([conjunction(narrower).negated(), Comparison(most + 1 - least)]),
            ):
                narrower.append(Comparison(most - least))
            self.add(narrower, used[:-1], _summed(weight, index_atom(used[-1]), least, most))

    def _bounds(
        self, own: list[Comparison], rest: list[Comparison], last: Form
    ) -> tuple[list[Expr], list[Expr]]:
        """The lower and the upper bounds on `last`, without those that follow from the others."""
        kept = list(dict.fromkeys(own))
        for each in list(kept):
            others = conjunction([*rest, *(other for other in kept if other != each)])
            if is_shown(self._sizes, disjunction([others.negated(), each])):
                kept.remove(each)
        bounds = [bound_on(self._sizes, each, last) for each in kept]
        found = [bound for bound in bounds if bound is not None]
        lower, upper = ([b.value for b in found if b.is_lower == side] for side in (True, False))
        if len(found) < len(bounds) or not lower or not upper:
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
        return sum([branch(claim, part, 0) for claim, part in parts.items()])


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
        return sum([part for claim, part in parts.items() if at(branch(claim, 1, 0), value)])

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
        yield (
            bound,
            [
                Comparison(side * (bound - other) - (j < k))
                for j, other in enumerate(bounds)
                if j != k
            ],
        )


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
            return sum(
                [int(chunk.values([length])[0].sum(dtype=object)) for chunk in rows.chunks()]
            )
    return None
