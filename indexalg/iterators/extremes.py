"""The greatest value of an expression, where intervals do not give it.

`maximize` is exact, or says that it is not. A static expression is searched by branch and bound.
At symbolic sizes a bound is guessed from what the expression and its domain hold, fitted to
samples, and then proved. Samples only choose among guesses: a bound is *exact* once a point, itself
a formula in the sizes, is also proved to reach it.

For `i % 8` with `i < n`, the points are `0`, `n - 1`, and `min(n - 1, 7)` before the first wrap.
The last of them reaches the bound `min(n - 1, 7)`.

`Bounder` gives the bounds alone, part by part, to those who need only a box.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.algebra.domain.deciding import is_proved
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove.guards import find_piece, pruned, shows, simplest, split_into_cases
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.abstraction import by_outermost_parts, by_parts, is_irregular
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.knowledge import Bounds
from indexalg.algebra.simplify.polynomials import cofactor, common_factor
from indexalg.algebra.simplify.rewriting import length, shortest, simplify_one
from indexalg.budget import attempt, where_defined
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import (
    apply,
    branch,
    for_indices,
    indicator,
    substitute,
    substituted,
    substituted_claim,
)
from indexalg.expr.conditions import (
    TRUE,
    Claim,
    Comparison,
    comparisons_in,
    comparisons_of,
    conjunction,
    disjunction,
    exprs_of,
)
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    atoms_of,
    constant_of,
    has_indices,
    independent_groups,
    index,
    index_atom,
    is_index,
    linear,
    lone_atom,
    numbers_in,
    operands_in,
    positions,
    size,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD, Operator
from indexalg.iterators.digits import digit_choices
from indexalg.iterators.extreme_points import candidates, counts_up_to, where_greatest
from indexalg.lazy import lazy
from indexalg.limits import (
    MAX_CORNER_ORDERS,
    MAX_GUESSED_BOUNDS,
    MAX_LISTED_PART,
    MAX_QUICKLY_SAMPLED_SIZES,
    MAX_SAMPLED_SIZES,
    MAX_SPLIT_VALUES,
    MAX_TABULATED,
)
from indexalg.nests.nest import Nest
from indexalg.nests.statements import last_values, program_of

_Samples: TypeAlias = list[tuple[dict[str, int], int]]  # sizes, and the greatest value at them
_Reached: TypeAlias = dict[Expr, Claim]  # values, and the sizes at which an index has each


class Maximum(NamedTuple):
    bound: Expr | None  # is proved never to be exceeded
    is_exact: bool  # whether it is also proved to be reached, at all sizes


def maximize(domain: Domain, expr: Expr) -> Maximum:
    """The greatest value of `expr`, or else the least bound on it that is found."""
    bounder = Bounder(domain)
    if (exact := bounder.peak_of(expr).exact) is not None:
        return Maximum(exact, True)
    bounds = [*_term_bounds(bounder.scope, expr), bounder.ends(expr)[1]]
    return Maximum(_least_of(bounder.scope, bounds), False)


def _least_of(scope: Scope, bounds: Iterable[Expr | None]) -> Expr | None:
    known = [bound for bound in bounds if bound is not None]
    return functools.reduce(functools.partial(minimum, scope), known[::-1]) if known else None


def without_caps(domain: Domain, above: int = 0) -> Domain:
    """Without the caps on sizes, such as `n < 2**31`, that lie `above` a number.

    They lead proofs astray, and what holds without them holds with them.
    """

    def is_cap(comparison: Comparison) -> bool:
        expr, relation = comparison
        is_falling = all(k < 0 for k in terms_of(expr).values())
        return relation == ">=" and is_falling and constant_of(expr) > above

    sizes = domain.sizes
    rest = [claim for claim in sizes.condition if not all(map(is_cap, comparisons_in(claim)))]
    if len(rest) == len(sizes.condition):
        return domain
    return domain.with_sizes(Sizes(sizes.limits, rest))


def sheared(domain: Domain, expr: Expr) -> tuple[Domain, Expr]:
    """The same values, with a bounded sum that `expr` squares as an index of its own.

    Under `i + j < n`, a bound on `(i + j)**2` is then a product of two short facts.
    """
    products = {atom.factors for atom in atoms_of([expr]) if atom.factors}
    for each in comparisons_of(domain.where):
        strides, base = linear(each.expr)
        own = [atom for atom in strides if atom.op == INDEX and (atom, atom) in products]
        pivot = next((atom for atom in own if strides[atom] in (1, -1)), None)
        if pivot is None or len(strides) < 2 or len(own) < len(strides):
            continue
        k, total = pivot.position, strides[pivot] * (each.expr - base)
        least, most = domain.box.scope().bounds(total)
        if least is not None and most is not None:
            old = {pivot: 2 * pivot.form - total}
            starts, stops = list(domain.starts), list(domain.stops)
            ends = Comparison(index(k) - starts[k]), Comparison(stops[k] - 1 - index(k))
            starts[k], stops[k] = least, most + 1
            skewed = Domain(starts, stops, domain.sizes, substituted([*ends, *domain.where], old))
            return skewed, simplify_one(domain.sizes.scope, *substitute([expr], old))
    return domain, expr


def sampled_greatest(domain: Domain, expr: Expr) -> _Samples:
    """The greatest value at a few small sizes, which rules out most guesses without a proof."""
    if not domain.sizes:
        return []
    samples: _Samples = []
    tries = MAX_SAMPLED_SIZES if domain.where else MAX_QUICKLY_SAMPLED_SIZES  # some have no point
    for sizes, points, (bound,) in domain.instances([expr], tries):
        if len(samples) == MAX_QUICKLY_SAMPLED_SIZES:
            break
        if (part := points.restricted_to([bound])).size <= MAX_LISTED_PART:
            with where_defined():
                samples += [(sizes, int(v.max())) for v in part.values([bound]) if len(v)]
    return samples


def _term_bounds(scope: Scope, expr: Expr) -> Iterator[Expr | None]:
    """Term by term, and with each remainder bounded by its operand."""
    simple = shortest(scope, expr)
    yield scope.bound(simple, 1)
    for atom, stride in linear(simple)[0].items():
        if atom.op == MOD and scope.proves(stride) and all(map(scope.proves, atom.args)):
            yield scope.bound(simple + stride * (atom.args[0] - atom.form), 1)


def _value_at(formula: Expr, sizes: Mapping[str, int]) -> int | None:
    with where_defined():
        return evaluate([formula], (), sizes)[0]
    return None


def _fitted(guesses: Iterable[Expr], samples: _Samples) -> dict[Expr, int]:
    """Each guess, moved until it just holds the samples, and by how much it then passes them."""
    slacks = {}
    for guess in dict.fromkeys(guesses):
        values = [(most, _value_at(guess, sizes)) for sizes, most in samples]
        excesses = [most - value for most, value in values if value is not None]
        if len(excesses) == len(samples):
            slacks[guess + max(excesses)] = max(excesses) * len(samples) - sum(excesses)
    return slacks


def _few_then_all(ways: Sequence[Claim], samples: _Samples) -> Iterator[Sequence[Claim]]:
    """Each alternative multiplies the cases of a proof, so first those that the samples need."""
    few: list[Claim] = []
    left = [sizes for sizes, _ in samples]
    while left and len(few) < MAX_GUESSED_BOUNDS < len(ways):
        truths = {way: indicator(way) for way in ways}
        missed = {way: [s for s in left if not _value_at(truths[way], s)] for way in ways}
        few.append(min(missed, key=lambda way: len(missed[way])))
        left = missed[few[-1]]
    if not left:
        yield few
    yield ways


class _Peak:
    """The search for the greatest value of one expression. Its steps share samples and guesses."""

    def __init__(self, domain: Domain, expr: Expr, scope: Scope | None = None) -> None:
        self.domain, self.expr, self.scope = domain, expr, scope or domain.scope()

    @lazy
    def samples(self) -> _Samples:
        return sampled_greatest(self.domain, self.expr)

    @lazy
    def uncapped(self) -> _Peak:
        """A cap may matter if it leaves few values, or if the question has a number as large."""
        numbers = numbers_in([self.expr, *self.domain.stops, *exprs_of(self.domain.where)])
        wider = without_caps(self.domain, max(MAX_SPLIT_VALUES, *numbers))
        return self if wider is self.domain else _Peak(wider, self.expr)

    @lazy
    def guesses(self) -> list[Expr]:
        """Each is off by a constant at best. A map that packs the indices ends at their count."""
        domain, expr, scope = self.domain, self.expr, self.scope
        atoms, count = atoms_of([expr]), math.prod(domain.extents[k] for k in positions(uses(expr)))
        guesses = [0, *domain.stops, *map(size, domain.sizes.names), count, count + linear(expr)[1]]
        guesses += filter(None, [scope.bound(each, 1) for each in (expr, *operands_in([expr]))])
        for x, d in [atom.args for atom in atoms if atom.op == DIV and atom.uses == USES_SIZES]:
            guesses.append(apply(DIV, x, d) + apply(MIN, apply(MOD, x, d), 1))  # rounded up
        if domain.where:
            with contextlib.suppress(UndecidedError):
                guesses.append(domain.count)
            return guesses
        cases, sizes = split_into_cases(scope, [expr], find_piece) or (), domain.sizes.scope
        guesses += filter(None, [case.bound(plain, 1) for case, (plain,) in cases])
        for corner in (domain.starts, [stop - 1 for stop in domain.stops]):
            guesses.append(shortest(sizes, pruned(sizes, *substitute([expr], for_indices(corner)))))
        return guesses

    @lazy
    def exact(self) -> Expr | None:
        """The greatest value, if one is proved."""
        if (points := self.domain.static([self.expr])) is None:
            routes = self.uncapped.by_each_route()
            return next((top for top in routes if top is not None), None)
        is_large = points.restricted_to([self.expr]).size > MAX_LISTED_PART
        if is_large and (top := self.at_points()) is not None:
            return top
        point = where_greatest(points, self.expr)
        return None if point is None else evaluate([self.expr], point)[0]

    def by_each_route(self) -> Iterator[Expr | None]:
        """At symbolic sizes, the cheapest first."""
        yield self._from_dividend(MOD)
        yield self.at_points()
        if (skewed := sheared(self.domain, self.expr))[0] is not self.domain:
            yield _Peak(*skewed).at_points()
        if self.domain.where:
            yield self._at_last_iteration()
        if (multiples := multiples_of(self.domain)) is not None:
            top = _Peak(multiples.domain, multiples.into([self.expr])[0]).at_points()
            yield None if top is None else multiples.back([top])[0]
        yield _in_two_periods(self.domain, self.expr)
        yield self._from_dividend(DIV)

    def _from_dividend(self, op: Operator) -> Expr | None:
        """A quotient by a positive size rises with its dividend, and a remainder until it wraps."""
        base = linear(self.expr)[1]
        if (atom := lone_atom(self.expr - base)) is None or atom.op != op:
            return None
        (dividend, divisor), sizes = atom.args, self.domain.sizes_with_points()
        if has_indices(divisor) or not sizes.is_positive(divisor):
            return None
        is_sum = len(linear(dividend)[0]) > 1  # one index alone has its points
        if op == MOD and not (is_sum and counts_up_to(self.domain, dividend, divisor)):
            return None
        if (top := _Peak(self.domain, dividend, self.scope).exact) is None:
            return None
        most = floordiv(sizes, top, divisor) if op == DIV else minimum(sizes, top, divisor - 1)
        return most + base

    def at_points(self) -> Expr | None:
        """A guess that is proved to be a bound, and to be reached at one of a few points."""
        domain, (reached, samples) = self.domain, self._greatest_at_samples
        if not samples:
            return None
        values = sorted(reached, key=length)

        def fitting(guesses: Iterable[Expr]) -> list[Expr]:
            slacks = _fitted(guesses, samples)
            return sorted([guess for guess in slacks if not slacks[guess]], key=length)

        def tops() -> Iterator[Expr]:
            bound = _least_of(self.scope, _term_bounds(self.scope, self.expr)) or 0
            yield from fitting([bound, *values, *self.guesses])
            if not domain.where:
                yield functools.reduce(functools.partial(maximum, self.scope), values)
                return
            pairs = list(itertools.permutations(values[:MAX_GUESSED_BOUNDS], 2))
            yield from fitting(apply(op, a, b) for op in (MIN, MAX) for a, b in pairs)
            sizes = domain.sizes.scope
            yield from fitting(branch(simplest(sizes, reached[a]), a, b) for a, b in pairs)

        def clamped() -> Iterator[Expr]:
            """A constant, apart from a few small sizes."""
            most, guesses = max([value for _, value in samples]), _fitted(self.guesses, samples)
            yield from fitting(apply(MIN, guess, most) for guess in guesses if uses(guess))[:1]

        for top in itertools.chain(itertools.islice(tops(), MAX_GUESSED_BOUNDS), clamped()):
            if self._is_bound(top) and self._is_reached(top):
                return top
        return None

    def _is_reached(self, top: Expr, *other_ways: Claim) -> bool:
        """At each choice of the sizes, by one of the few points or in one of `other_ways`."""
        reached, samples = self._greatest_at_samples
        ways = [conjunction([reached[v], Comparison(v - top)]) for v in sorted(reached, key=length)]
        choices = _few_then_all([*other_ways, *ways], samples) if samples else [other_ways]
        return any(is_proved(self.domain, disjunction(each)) for each in choices)

    def _is_bound(self, top: Expr) -> bool:
        domain, expr = self.domain, self.expr
        if is_proved(domain, Comparison(top - expr)):
            return True
        if (atom := lone_atom(top)) is None or atom.op != MIN:
            return False
        first, second = sorted(atom.args, key=length)  # the second matters only where it is less
        larger, quotient = expr, lone_atom(expr)
        if quotient and quotient.op == DIV and self.scope.proves(quotient.args[0]):
            larger = quotient.args[0]  # which spares a product
        where_less = disjunction([Comparison(second - first), Comparison(second - larger)])
        return is_proved(domain, Comparison(first - expr)) and is_proved(domain, where_less)

    def _values_at_points(self) -> dict[Expr, Claim]:
        """The values at a few points, each with the sizes at which its point is in the domain."""
        domain = self.domain
        inside = domain.membership() if domain.where else TRUE
        scope = domain.sizes.scope if domain.where else self.scope  # a point may lie outside
        points = {tuple(each.values()): each for each in candidates(domain, scope, self.expr)}
        claims: dict[Expr, list[Claim]] = {}
        for point in points.values():
            with where_defined():  # it may lie outside a table
                value = simplify_one(scope, substitute([self.expr], point)[0])
                claims.setdefault(value, []).append(substituted_claim(inside, point))
        return {value: disjunction(each) for value, each in claims.items()}

    @lazy
    def _greatest_at_samples(self) -> tuple[_Reached, _Samples]:
        """Those of the values that are the greatest at some sample; no samples if they miss one."""
        reached = self._values_at_points()
        is_inside = {formula: indicator(claim) for formula, claim in reached.items()}
        best: _Reached = {}
        samples = []
        for sizes in self.domain.sample_sizes([self.expr], MAX_SAMPLED_SIZES):
            at = {
                formula: value
                for formula in reached
                if (value := _value_at(formula, sizes)) is not None
                and _value_at(is_inside[formula], sizes)
            }
            if at and all(evaluate(self.domain.extents, (), sizes)):
                samples.append((sizes, most := max(at.values())))
                best |= {formula: reached[formula] for formula in at if at[formula] == most}
        return best, samples if all(each in samples for each in self.samples) else []

    def _at_last_iteration(self) -> Expr | None:
        """Where loops over the domain end, if each runs the way in which the expression rises."""
        domain, expr, sizes = self.domain, self.expr, self.domain.sizes.scope
        own, axes = positions(uses(expr)), range(len(domain.starts))
        falling = uses_of_all([a.form for a, k in linear(expr)[0].items() if sizes.proves(-k)])
        for first in itertools.islice(itertools.permutations(own), MAX_CORNER_ORDERS):
            order = [*first, *[k for k in axes if k not in own]]
            loops = [index(order.index(k)) for k in axes]
            indices = [
                stop - 1 - loop if k in positions(falling) else start + loop
                for k, loop, start, stop in zip(axes, loops, domain.starts, domain.stops)
            ]
            where = tuple(substituted(domain.where, for_indices(indices)))
            nest = Nest(tuple([domain.extents[k] for k in order]), tuple(indices), where)
            with contextlib.suppress(IndexAlgError), attempt(1 / 2):
                point = for_indices(last_values(program_of(nest, sizes).block) or domain.starts)
                top = shortest(sizes, substitute([expr], point)[0])
                # `top` is the value there, so it is reached unless that row is empty.
                is_inside = substituted_claim(domain.membership(), point)
                fits = all(_value_at(top, at) == most for at, most in self.samples)
                if fits and self._is_bound(top) and self._is_reached(top, is_inside):
                    return top
        return None

    def closest_bound(self) -> Expr | None:
        """Of the guesses that are proved, whether or not they are reached."""
        if (self.domain.where or not self.domain.sizes) and self.exact is not None:
            return self.exact
        slacks = _fitted(self.guesses, self.samples) if self.samples else {}
        closest = sorted(slacks, key=lambda guess: (slacks[guess], length(guess)))
        for guess in closest[:MAX_GUESSED_BOUNDS]:
            if shows(self.uncapped.scope, Comparison(guess - self.expr)):
                return guess
        return None


def _in_two_periods(domain: Domain, expr: Expr) -> Expr | None:
    """`i % h` may be divided by the length of its own period. All but the last are then alike."""
    sizes, rank = domain.sizes_with_points(), len(domain.stops)
    divisors = [atom.args[1] for atom in atoms_of([expr]) if atom.op in (DIV, MOD)]
    periods = [atom for atom in atoms_of(divisors) if atom.op == DIV and is_index(atom.args[0])]
    if len(periods) != 1 or domain.where or has_indices(periods[0].args[1]):
        return None
    (source, whole), (axis,) = periods[0].args, positions(periods[0].uses)
    if domain.starts[axis] or not sizes.is_positive(whole):
        return None
    stop, last = domain.stops[axis], floordiv(sizes, domain.stops[axis] - 1, whole)

    def in_period(number: Expr, extent: Expr, count: Expr = 1) -> tuple[Domain, Expr]:
        stops = [*domain.stops[:axis], extent, *domain.stops[axis + 1 :], count]
        part = domain.with_box([*domain.starts, 0], stops)
        digits = {periods[0]: number, index_atom(axis): number * whole + source}
        digits |= dict.fromkeys(terms_of(apply(MOD, source, whole)), source)
        return part, shortest(part.scope(), pruned(part.scope(), *substitute([expr], digits)))

    if rank in positions(uses(in_period(index(rank), whole, last)[1])):
        return None
    ends = in_period(0, minimum(sizes, whole, stop)), in_period(last, stop - last * whole)
    first, final = [_Peak(*each).exact for each in ends]
    return None if first is None or final is None else shortest(sizes, maximum(sizes, first, final))


# Bounds that need not be reached


class Bounder:
    """Bounds an irregular expression by its parts, and so a chain of maps one step at a time."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.scope = domain.scope()
        self._ends: dict[Expr, Bounds] = {}
        self.peak_of = functools.cache(functools.partial(_Peak, domain, scope=self.scope))
        self._conditioned = uses_of_all(exprs_of(domain.where)) & ~USES_SIZES

    def ends(self, expr: Expr) -> Bounds:
        """A least and a greatest value that hold `expr`, and that it may or may not reach."""
        if not is_irregular(expr) and not uses(expr) & self._conditioned:
            return self.scope.bounds(expr)
        if expr not in self._ends:
            self._ends[expr] = self._of_irregular(expr)
        return self._ends[expr]

    def box_of(self, parts: Sequence[Expr]) -> Domain | None:
        """A box that holds the values of `parts`."""
        starts, stops = [], []
        for least, most in map(self.ends, parts):
            if least is None or most is None:
                return None
            starts.append(least)
            stops.append(most + 1)
        return self.domain.with_box(starts, stops)

    def _of_irregular(self, expr: Expr) -> Bounds:
        if (points := self.domain.listable([expr], MAX_TABULATED)) is not None:
            (values,) = points.values(defined_everywhere([expr], self.scope))
            return (int(values.min()), int(values.max())) if len(values) else (0, 0)
        strides, base = linear(expr)
        groups = _independent_parts(strides, self._conditioned)
        factor = common_factor(strides.values())
        if len(groups) > 1:
            return _sum_within(map(self.ends, groups), 1, base)
        if factor != 1 and self.scope.is_positive(factor):
            return _sum_within([self.ends(cofactor(expr - base, factor))], factor, base)
        (inner,), parts = by_outermost_parts([expr])
        keeps_conditions = sum(bool(uses(part) & self._conditioned) for part in parts) <= 1
        if keeps_conditions and not all(map(is_index, parts)) and (box := self.box_of(parts)):
            return Bounder(box).ends(inner)
        negated = self._most(-expr)
        return None if negated is None else -negated, self._most(expr)

    def _most(self, expr: Expr) -> Expr | None:
        if (guess := self.peak_of(expr).closest_bound()) is not None:
            return guess
        (inner,), parts = by_parts([expr], digit_choices([expr])[-1])
        if not all(map(is_index, parts)) and (box := self.box_of(parts)):
            return Bounder(box).ends(inner)[1]
        return self.scope.bound(expr, 1)


def _sum_within(parts: Iterable[Bounds], factor: Expr, base: Expr) -> Bounds:
    """The bounds of `factor * sum(parts) + base`."""
    least, most = (None if None in ends else factor * sum(ends) + base for ends in zip(*parts))
    return least, most


def _independent_parts(strides: Mapping[Atom, Expr], conditioned: int) -> list[Expr]:
    """Parts of a sum that share no index, and that no condition ties together."""
    terms = [stride * atom.form for atom, stride in strides.items()]
    masks = [atom.uses & ~USES_SIZES for atom in strides]
    tied = [mask | conditioned if mask & conditioned else mask for mask in masks]
    return [sum([terms[k] for k in group]) for group in independent_groups(tied)]
