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
from indexalg.algebra.prove.predicates import bound_on, defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.abstraction import by_outermost_parts, by_parts, is_irregular
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.knowledge import Bounds
from indexalg.algebra.simplify.polynomials import cofactor, common_factor
from indexalg.algebra.simplify.rewriting import length, shortest, simplify_one
from indexalg.budget import OutOfBudgetError, attempt
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import (
    apply,
    branch,
    for_indices,
    substitute,
    substituted,
    substituted_claim,
)
from indexalg.expr.branches import is_piecewise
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
    divisions,
    has_indices,
    independent_groups,
    index,
    index_atom,
    is_index,
    linear,
    lone_atom,
    positions,
    size,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import BRANCHES, DIV, INDEX, MAX, MIN, MOD
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.digits import digit_choices
from indexalg.iterators.static_extremes import where_greatest
from indexalg.limits import (
    MAX_CORNER_ORDERS,
    MAX_CORNERS,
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
_Point: TypeAlias = dict[Atom, Expr]  # a formula in the sizes for each index


class Maximum(NamedTuple):
    bound: Expr | None  # is proved never to be exceeded
    is_exact: bool  # whether it is also proved to be reached, at all sizes


def maximize(domain: Domain, expr: Expr) -> Maximum:
    """The greatest value of `expr`, or else the least bound on it that is found."""
    if (exact := _greatest(domain, expr)) is not None:
        return Maximum(exact, True)
    bounder = Bounder(domain)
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
    return Domain(domain.starts, domain.stops, Sizes(sizes.limits, rest), domain.where)


def _without_idle_caps(domain: Domain, expr: Expr) -> Domain:
    """A cap may matter if it leaves few values, or if the question has a number as large."""
    exprs = [expr, *domain.stops, *exprs_of(domain.where)]
    sums = [*exprs, *[operand for atom in atoms_of(exprs) for operand in atom.args]]
    numbers = [abs(k) for each in sums for k in (constant_of(each), *terms_of(each).values())]
    return without_caps(domain, max(MAX_SPLIT_VALUES, *numbers))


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
        least, most = domain.with_box(domain.starts, domain.stops).scope().bounds(total)
        if least is not None and most is not None:
            old = {pivot: 2 * pivot.form - total}
            ends = (
                Comparison(index(k) - domain.starts[k]),
                Comparison(domain.stops[k] - 1 - index(k)),
            )
            starts, stops = list(domain.starts), list(domain.stops)
            starts[k], stops[k] = least, most + 1
            where = substituted([*ends, *domain.where], old)
            return Domain(starts, stops, domain.sizes, where), simplify_one(
                domain.sizes.scope, substitute([expr], old)[0]
            )
    return domain, expr


# Guessing a bound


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
            with contextlib.suppress(IndexAlgError):
                samples += [(sizes, int(v.max())) for v in part.values([bound]) if len(v)]
    return samples


def _guesses(domain: Domain, scope: Scope, expr: Expr) -> Iterator[Expr]:
    """Each is off by a constant at best. A map that packs the indices ends at their count."""
    yield from (0, *domain.stops, *map(size, domain.sizes.names))
    used = [domain.extents[k] for k in positions(uses(expr))]
    yield from (math.prod(used), math.prod(used) + linear(expr)[1])
    operands = [operand for atom in atoms_of([expr]) for operand in atom.args]
    yield from filter(None, [scope.bound(each, 1) for each in (expr, *operands)])
    quotients = [a.args for a in atoms_of([expr]) if a.op == DIV and a.uses == USES_SIZES]
    yield from [
        apply(DIV, x, d) + apply(MIN, apply(MOD, x, d), 1) for x, d in quotients
    ]  # rounded up
    if domain.where:
        with contextlib.suppress(UndecidedError):
            yield domain.count
        return
    for case, (plain,) in split_into_cases(scope, [expr], find_piece) or ():
        yield from filter(None, [case.bound(plain, 1)])
    sizes = domain.sizes.scope
    for corner in (domain.starts, [stop - 1 for stop in domain.stops]):
        yield shortest(sizes, pruned(sizes, substitute([expr], for_indices(corner))[0]))


def _term_bounds(scope: Scope, expr: Expr) -> Iterator[Expr | None]:
    """Term by term, and with each remainder bounded by its operand."""
    simple = shortest(scope, expr)
    yield scope.bound(simple, 1)
    for atom, stride in linear(simple)[0].items():
        if atom.op == MOD and scope.proves(stride) and all(map(scope.proves, atom.args)):
            yield scope.bound(simple + stride * (atom.args[0] - atom.form), 1)


def _fitted(guesses: Iterable[Expr], samples: _Samples) -> dict[Expr, int]:
    """Each guess, moved until it just holds the samples, and by how much it then passes them."""
    slacks = {}
    for guess in dict.fromkeys(guesses):
        values = [(most, _value_at(guess, sizes)) for sizes, most in samples]
        excesses = [most - value for most, value in values if value is not None]
        if len(excesses) == len(samples):
            slacks[guess + max(excesses)] = max(excesses) * len(samples) - sum(excesses)
    return slacks


def _value_at(formula: Expr, sizes: Mapping[str, int]) -> int | None:
    try:
        return evaluate([formula], (), sizes)[0]
    except OutOfBudgetError:
        raise
    except IndexAlgError:
        return None  # it divides by zero, or lies outside a table


# Showing that a bound is reached


def _greatest(domain: Domain, expr: Expr) -> Expr | None:
    if (points := domain.static([expr])) is not None:
        is_large = points.restricted_to([expr]).size > MAX_LISTED_PART
        if is_large and (top := _at_points(domain, expr)) is not None:
            return top
        point = where_greatest(points, expr)
        return None if point is None else evaluate([expr], point)[0]
    domain = _without_idle_caps(domain, expr)
    top = _at_points(domain, expr)
    if top is None and (skewed := sheared(domain, expr))[0] is not domain:
        top = _at_points(*skewed)
    if top is None and domain.where:
        top = _at_last_iteration(domain, expr)
    if top is None and (multiples := multiples_of(domain)) is not None:
        top = _at_points(multiples.domain, *multiples.into([expr]))
        top = None if top is None else multiples.back([top])[0]
    return _in_two_periods(domain, expr) if top is None else top


def _at_points(domain: Domain, expr: Expr) -> Expr | None:
    """A bound that nothing is shown to exceed, and that one of a few points is shown to reach."""
    scope = domain.scope()
    reached, samples = _greatest_at_samples(domain, expr, _values_at_points(domain, scope, expr))
    if not samples:
        return None
    values = sorted(reached, key=length)

    def fitting(guesses: Iterable[Expr]) -> list[Expr]:
        slacks = _fitted(guesses, samples)
        return sorted([guess for guess in slacks if not slacks[guess]], key=length)

    def tops() -> Iterator[Expr]:
        bound = _least_of(scope, _term_bounds(scope, expr)) or 0
        yield from fitting([bound, *values, *_guesses(domain, scope, expr)])
        if not domain.where:
            yield functools.reduce(functools.partial(maximum, scope), values)
            return
        pairs = list(itertools.permutations(values[:MAX_GUESSED_BOUNDS], 2))
        yield from fitting(apply(op, a, b) for op in (MIN, MAX) for a, b in pairs)
        yield from fitting(branch(simplest(domain.sizes.scope, reached[a]), a, b) for a, b in pairs)

    def clamped() -> Iterator[Expr]:
        """A constant, apart from a few small sizes."""
        most = max([value for _, value in samples])
        guesses = _fitted(_guesses(domain, scope, expr), samples)
        yield from fitting(apply(MIN, guess, most) for guess in guesses if uses(guess))[:1]

    for top in itertools.chain(itertools.islice(tops(), MAX_GUESSED_BOUNDS), clamped()):
        ways = [conjunction([reached[v], Comparison(v - top)]) for v in values]
        if _is_bound(domain, expr, top) and any(
            is_proved(domain, disjunction(some)) for some in _few_then_all(ways, samples)
        ):
            return top
    return None


def _at_last_iteration(domain: Domain, expr: Expr) -> Expr | None:
    """The value at which loops over the domain end, if each runs the way in which `expr` rises."""
    sizes, samples = domain.sizes.scope, sampled_greatest(domain, expr)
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
            is_reached = substituted_claim(domain.membership(), point)
            fits = all(_value_at(top, at) == most for at, most in samples)
            if fits and _is_bound(domain, expr, top) and is_proved(domain, is_reached):
                return top
    return None


def _in_two_periods(domain: Domain, expr: Expr) -> Expr | None:
    """`i % h` may be divided by the length of its own period. All but the last are then alike."""
    sizes, rank = domain.sizes_with_points(), len(domain.stops)
    divisors = [atom.args[1] for atom in atoms_of([expr]) if atom.op in (DIV, MOD)]
    periods = [atom for atom in atoms_of(divisors) if atom.op == DIV and is_index(atom.args[0])]
    if len(periods) != 1 or domain.where or has_indices(periods[0].args[1]):
        return None
    (source, whole), (axis,) = periods[0].args, positions(periods[0].uses)
    if domain.starts[axis] or not sizes.proves(whole - 1):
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
    first, final = [_greatest(*each) for each in ends]
    return None if first is None or final is None else shortest(sizes, maximum(sizes, first, final))


def _is_bound(domain: Domain, expr: Expr, top: Expr) -> bool:
    if is_proved(domain, Comparison(top - expr)):
        return True
    if (atom := lone_atom(top)) is None or atom.op != MIN:
        return False
    first, second = sorted(atom.args, key=length)  # the second matters only where it is less
    larger, quotient = expr, lone_atom(expr)
    if quotient and quotient.op == DIV and domain.scope().proves(quotient.args[0]):
        larger = quotient.args[0]  # which spares a product
    where_less = disjunction([Comparison(second - first), Comparison(second - larger)])
    return is_proved(domain, Comparison(first - expr)) and is_proved(domain, where_less)


def _few_then_all(ways: Sequence[Claim], samples: _Samples) -> Iterator[Sequence[Claim]]:
    """Each alternative multiplies the cases of a proof, so first those that the samples need."""
    few: list[Claim] = []
    left = [sizes for sizes, _ in samples]
    while left and len(few) < MAX_GUESSED_BOUNDS < len(ways):
        missed = {way: [s for s in left if not _value_at(branch(way, 1, 0), s)] for way in ways}
        few.append(min(missed, key=lambda way: len(missed[way])))
        left = missed[few[-1]]
    if not left:
        yield few
    yield ways


def _values_at_points(domain: Domain, scope: Scope, expr: Expr) -> dict[Expr, Claim]:
    """The values at a few points, each with the sizes at which its point is in the domain."""
    inside: Claim = TRUE
    if domain.where:
        inside, scope = domain.membership(), domain.sizes.scope  # a point may lie outside
    claims: dict[Expr, list[Claim]] = {}
    for point in {tuple(each.values()): each for each in _points(domain, scope, expr)}.values():
        with contextlib.suppress(IndexAlgError):  # it may lie outside a table
            value = simplify_one(scope, substitute([expr], point)[0])
            claims.setdefault(value, []).append(substituted_claim(inside, point))
    return {value: disjunction(each) for value, each in claims.items()}


def _greatest_at_samples(
    domain: Domain, expr: Expr, reached: Mapping[Expr, Claim]
) -> tuple[dict[Expr, Claim], _Samples]:
    """Those of `reached` that are the greatest at some sample, and no samples if they miss one."""
    listed, samples = sampled_greatest(domain, expr), []
    best: dict[Expr, Claim] = {}
    for sizes in domain.sample_sizes([expr], MAX_SAMPLED_SIZES):
        at = {
            formula: value
            for formula, is_inside in reached.items()
            if (value := _value_at(formula, sizes)) is not None
            and _value_at(branch(is_inside, 1, 0), sizes)
        }
        if at and all(evaluate(domain.extents, (), sizes)):
            samples.append((sizes, most := max(at.values())))
            best |= {formula: reached[formula] for formula in at if at[formula] == most}
    return best, samples if all(each in samples for each in listed) else []


def _points(domain: Domain, scope: Scope, expr: Expr) -> Iterator[_Point]:
    """The corners, and then the points that also have indices at turns."""
    used = positions(uses_of_all([expr, *exprs_of(domain.where)]))
    choices = {k: _bounds_on(domain, k) for k in used}
    yield from _combined(domain, choices)  # on their own, so that the limit drops none for a turn
    turns = list(_turns(domain, expr))
    for k, turn in turns:
        first, last = domain.starts[k], domain.stops[k] - 1
        (value,) = defined_everywhere([turn], scope)
        choices[k].append(value := minimum(scope, maximum(scope, value, first), last))
        bounds = [bound_on(scope, each, index(k)) for each in comparisons_of(domain.where)]
        choices[k] += [
            apply(MIN, value, each.value) for each in bounds if each and not each.is_lower
        ]
    if turns:
        yield from _combined(domain, choices)


def _combined(domain: Domain, choices: Mapping[int, Sequence[Expr]]) -> Iterator[_Point]:
    """Each index at one of its `choices`, which may depend on the indices chosen before it."""
    is_tied = any(map(has_indices, itertools.chain(*choices.values())))
    orders = itertools.permutations(choices)
    for order in itertools.islice(orders, MAX_CORNER_ORDERS if is_tied else 1):
        points = [{index_atom(k): start for k, start in enumerate(domain.starts)}]
        for done, k in enumerate(order):
            ready = [v for v in choices[k] if set(order[:done]).issuperset(positions(uses(v)))]
            points = [
                point | {index_atom(k): substitute([value], point)[0]}
                for value in dict.fromkeys(ready)
                for point in points
            ][:MAX_CORNERS]
        yield from points


def _bounds_on(domain: Domain, k: int) -> list[Expr]:
    """The ends of index `k`, and those that each condition gives it."""
    first, last = domain.starts[k], domain.stops[k] - 1
    comparisons = comparisons_of(domain.where)
    has_gaps = len(comparisons) < len(domain.where) or any(map(divisions, exprs_of(domain.where)))
    comparisons += [
        Comparison(sign * e) for e, relation in comparisons if relation == "==" for sign in (1, -1)
    ]
    bounds = [bound_on(domain.sizes.scope, each, index(k)) for each in comparisons]
    ends = [last, first, *[bound.value for bound in bounds if bound]]
    return [*ends, first + 1, last - 1] if has_gaps else ends


def _turns(domain: Domain, expr: Expr) -> Iterator[tuple[int, Expr]]:
    """An index, and a value for it that may depend on the others.

    That is its second value, either side of where a piece ends, or just before the last or the
    first wrap of a digit.
    """
    scope = domain.scope()
    atoms = atoms_of([expr, *exprs_of(domain.where)])
    for atom in filter(is_piecewise, atoms):
        strides, base = linear(atom.args[0] - atom.args[1])
        if len(strides) == 1:
            ((term, stride),) = strides.items()
            turn = floordiv(scope, -base, stride)
            for step in (0, 1, -1) if atom.op in BRANCHES else (0, 1):
                yield from _solved(term.form, turn + step)
    for atom in atoms:
        if atom.op in (DIV, MOD) and has_indices(atom.args[1]):
            with contextlib.suppress(IndexAlgError):  # the first corner may not be stored
                (first,) = substitute(atom.args[1:], for_indices(domain.starts))
                yield from _solved(atom.args[0], simplify_one(scope, first - 1))
    for source, places in DigitMap.within([expr], scope).cuts().items():
        least, most = scope.bounds(source)
        if least is None or most is None:
            continue
        for place in places:
            for wrap in (floordiv(scope, most + 1, place), floordiv(scope, least, place) + 1):
                yield from _solved(source, wrap * place - 1)
    if not domain.where:  # a condition has its own
        yield from ((k, domain.starts[k] + 1) for k in positions(uses(expr)))


def _solved(expr: Expr, wanted: Expr) -> Iterator[tuple[int, Expr]]:
    """An index, and a value for it at which `expr` may be `wanted`."""
    for atom, stride in linear(expr)[0].items():
        own = wanted - (expr - atom.form)
        if stride == 1 and atom.op == INDEX:
            yield atom.position, own
        elif stride == 1 and atom.op in (DIV, MOD):
            yield from _solved(atom.args[0], own * atom.args[1] if atom.op == DIV else own)


# Bounds that need not be reached


class Bounder:
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.scope = domain.scope()
        self._ends: dict[Expr, Bounds] = {}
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
            return self._added(groups, base)
        if factor != 1 and self.scope.proves(factor - 1):
            least, most = self.ends(cofactor(expr - base, factor))
            return _scaled(least, factor, base), _scaled(most, factor, base)
        (inner,), parts = by_outermost_parts([expr])
        keeps_conditions = sum(bool(uses(part) & self._conditioned) for part in parts) <= 1
        if (
            keeps_conditions
            and not all(map(is_index, parts))
            and (box := self.box_of(parts)) is not None
        ):
            return Bounder(box).ends(inner)
        least = self._most(-expr)
        return None if least is None else -least, self._most(expr)

    def _added(self, groups: Sequence[Expr], base: Expr) -> Bounds:
        least: Expr | None = base
        most: Expr | None = base
        for first, last in map(self.ends, groups):
            least = None if least is None else _scaled(first, 1, least)
            most = None if most is None else _scaled(last, 1, most)
        return least, most

    def _most(self, expr: Expr) -> Expr | None:
        domain = self.domain
        if (domain.where or not domain.sizes) and (exact := _greatest(domain, expr)) is not None:
            return exact
        samples = sampled_greatest(domain, expr)
        slacks = _fitted(_guesses(domain, self.scope, expr), samples) if samples else {}
        closest = sorted(slacks, key=lambda guess: (slacks[guess], length(guess)))
        wider = _without_idle_caps(domain, expr)
        scope = self.scope if wider is domain else wider.scope()
        for guess in closest[:MAX_GUESSED_BOUNDS]:
            if shows(scope, Comparison(guess - expr)):
                return guess
        (inner,), parts = by_parts([expr], digit_choices([expr])[-1])
        if not all(map(is_index, parts)) and (box := self.box_of(parts)) is not None:
            return Bounder(box).ends(inner)[1]
        return self.scope.bound(expr, 1)


def _scaled(end: Expr | None, factor: Expr, base: Expr) -> Expr | None:
    return None if end is None else factor * end + base


def _independent_parts(strides: Mapping[Atom, Expr], conditioned: int) -> list[Expr]:
    """Parts of a sum that share no index, and that no condition ties together."""
    terms = [stride * atom.form for atom, stride in strides.items()]
    masks = [atom.uses & ~USES_SIZES for atom in strides]
    tied = [mask | conditioned if mask & conditioned else mask for mask in masks]
    return [sum([terms[k] for k in group]) for group in independent_groups(tied)]
