"""Maps that are not injective: two indices that share a cell, and one index for each cell.

Both start from the map's *completion*, in which the digits that it loses are more outputs.

A collision is sought by moving only those digits, and by listing. Each is checked by evaluation.

For a right inverse, each lost digit gets the least value that its cell allows, and that choice is
proved to serve wherever any does. A clamp, as in `min(i, 5)`, loses no digit but a range, so the
map is tried without it.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from indexalg.algebra.domain.deciding import find_witness, is_proved
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.guards import pruned
from indexalg.algebra.prove.linear_systems import projected
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import bound_on, defined_everywhere, normalized
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import maximum
from indexalg.algebra.simplify.polynomials import split_multiples
from indexalg.algebra.simplify.rewriting import simplify_all, simplify_one
from indexalg.budget import attempt, spend
from indexalg.errors import IndexAlgError, Point, UndecidedError
from indexalg.expr.arithmetic import (
    apply,
    for_indices,
    row_major_offset,
    substitute,
    substituted,
    substituted_claim,
)
from indexalg.expr.conditions import FALSE, TRUE, Claim, Comparison, conjunction, disjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    constant_of,
    has_indices,
    index,
    index_atom,
    linear,
    node,
    sums_in,
    terms_of,
    uses_of_all,
)
from indexalg.expr.operators import DIV, MAX, MIN, MOD, Operator
from indexalg.expr.printing import stride_rank
from indexalg.inversion.gf2 import free_bit
from indexalg.inversion.padding import (
    padding_requirements,
    round_trip_requirements,
    where_requirements,
)
from indexalg.inversion.solver import Solution, Solver, given
from indexalg.inversion.state import Fact, Requirement
from indexalg.inversion.tabulating import by_whole_table
from indexalg.limits import (
    MAX_COLLISION_MOVES,
    MAX_COLLISION_STEPS,
    MAX_COLLISION_STRIDES,
    MAX_ENUMERATED,
    MAX_FIRST_SAMPLED_SIZES,
    MAX_LISTED_PER_SIZE,
    MAX_LOST_DIGITS,
    MAX_NEARBY_POINTS,
    MAX_SAMPLED_POINTS,
    MAX_SAMPLED_SIZES,
    MAX_TABULATED,
)

Pair = tuple[Point, Point]


# The completion


class Completion(NamedTuple):
    outputs: list[Expr]  # the map's own, and then what it loses; nothing, if it is injective
    solver: Solver  # which has found every index


def _complete(
    outputs: Sequence[Expr], domain: Domain, by_index: bool, box: Scope | None = None
) -> Completion | None:
    """With `by_index`, whole indices are added in place of digits. `box` holds the map's cells."""
    logical, wider = domain.scope(), list(outputs)
    for _ in range(MAX_LOST_DIGITS):
        limits = {index_atom(k): logical.bounds(output) for k, output in enumerate(wider)}
        limits = {**domain.sizes.limits, **limits, **(box.limits if box else {})}
        cells = Scope(limits, box.assumed if box else ())
        solver = Solver(given(wider), domain, logical, cells)
        if solver.solve():
            return Completion(wider, solver)
        lost = None if by_index else free_bit(solver.state) or _lost_part(solver)
        wider.append(index(solver.unknown()[0]) if lost is None or lost in wider else lost)
    return None


def _lost_part(solver: Solver) -> Expr:
    """Something that the stuck solver would need to be told."""
    for fact in solver.state.stuck:
        if fact.atom is None and has_indices(fact.expr):
            strides = linear(fact.expr)[0]
            return max(strides, key=lambda atom: stride_rank(strides[atom])).form
        if (digit := fact.digit) is not None:
            below = node(MOD, digit.source, digit.place)
            if digit.place != 1 and solver.state.value_of(below, []) is None:
                return _lowest_lost_digit(solver, digit.source, digit.place)
            if digit.upper is not None:
                return node(DIV, digit.source, digit.upper)
    return index(solver.unknown()[0])


def _lowest_lost_digit(solver: Solver, source: Form, stop: Expr) -> Expr:
    """The digit of `source` between the known low digits and `stop`."""
    digits = [fact.digit for fact in solver.state.digits[source] if fact.digit is not None]
    known = [d.extent for d in digits if d.place == 1 and isinstance(d.extent, int)]
    lower = max([k for k in known if isinstance(stop, int) and not stop % k], default=1)
    return node(DIV, node(MOD, source, stop), lower)


# Collisions


class Collision(NamedTuple):
    """Two indices that reach one cell.

    Attributes:
        first: An index.
        second: Another one, or one of the other layout.
        sizes: The value of each size at which they do, by name.
        cell: Where they meet.
    """

    first: Point
    second: Point
    sizes: dict[str, int]
    cell: Point


def _sorted_rows(columns: Sequence[Any]) -> tuple[Any, Any]:
    """A stable order of the rows, and whether each but the first repeats the one before it."""
    keys = [np.unique(c, return_inverse=True)[1] if c.dtype == object else c for c in columns]
    order = np.lexsort(keys)
    return order, np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])


def distinct_rows(columns: Sequence[Any]) -> Any:
    """The position of the first of each kind of row, in rising order."""
    order, repeats = _sorted_rows(columns)
    return np.sort(np.concatenate([order[:1], order[1:][~repeats]]))


def repeated_row(columns: Sequence[Any], count: int) -> tuple[int, int] | None:
    """The earliest row that repeats an earlier one, and that one."""
    if count < 2:
        return None
    if not columns:
        return 0, 1
    spend(sum([2 * count if c.dtype == object else count // 8 for c in columns]))  # for sorting
    order, repeats = _sorted_rows(columns)
    if not repeats.any():
        return None
    earliest = order[1:][repeats].argmin()
    return int(order[:-1][repeats][earliest]), int(order[1:][repeats][earliest])


def _by_listing(outputs: Sequence[Expr], points: StaticDomain) -> Pair | None:
    rows = repeated_row(points.values(outputs), points.count)
    return None if rows is None else (points.point(rows[0]), points.point(rows[1]))


def _at_random(outputs: Sequence[Expr], points: StaticDomain, count: int) -> Pair | None:
    """Where many indices collide, a few random ones soon do: the birthday bound."""
    drawn, columns = points.sample_values(outputs, count)
    rows = repeated_row(columns, drawn.shape[1])
    if rows is None:
        return None
    return tuple(drawn[:, rows[0]].tolist()), tuple(drawn[:, rows[1]].tolist())


def _steps(outputs: Sequence[Expr]) -> list[int]:
    """How far one digit may have to move for others to make up for it."""
    steps = {1, 2, 3}
    for expr in sums_in(outputs):
        strides = list(terms_of(expr).values())[:MAX_COLLISION_STRIDES] or [constant_of(expr)]
        steps.update(map(abs, strides))
        steps.update(abs(a) // math.gcd(a, b) for a, b in itertools.permutations(strides, 2))
    return [sign * step for step in sorted(steps - {0})[:MAX_COLLISION_STEPS] for sign in (1, -1)]


def _along_lost_digits(
    outputs: Sequence[Expr], points: StaticDomain, completion: Completion
) -> Pair | None:
    """Move only what the map forgets, and see whether that leads to another index."""
    count, steps, wider = len(outputs), _steps(outputs), completion.outputs
    inverse = [fact.value for fact in completion.solver.solution().indices]
    work = max(len(steps) * (len(wider) - count), 1) * (len(atoms_of(inverse)) + len(inverse))
    bases = points.sample(MAX_SAMPLED_POINTS)
    for base in itertools.islice(bases, 1 + MAX_COLLISION_MOVES // work):
        cell = evaluate(wider, base)
        for position, step in itertools.product(range(count, len(cell)), steps):
            moved = [*cell[:position], cell[position] + step, *cell[position + 1 :]]
            other = evaluate(inverse, moved)
            if other != base and other in points and evaluate(outputs, other) == cell[:count]:
                return min(base, other), max(base, other)
    return None


def _search(outputs: Sequence[Expr], points: StaticDomain, listed: int) -> Pair | None:
    if points.size <= listed:
        return _by_listing(outputs, points)
    stops = list(map(operator.add, points.starts, points.extents))
    domain = Domain(points.starts, stops, where=points.where)
    for by_index in (False, True):
        if completion := _complete(outputs, domain, by_index):
            if len(completion.outputs) == len(outputs):
                return None
            if pair := _along_lost_digits(outputs, points, completion):
                return pair
    axes = range(len(points.extents))
    parts = [points.corner(listed // 16), points.corner(listed // 16, far=True)]
    for chosen in itertools.islice([*zip(axes), *itertools.combinations(axes, 2)], 10):
        parts.append(points.restricted_to([index(k) for k in chosen]).corner(listed // 16))
    pairs = (_by_listing(outputs, part) for part in parts)
    return next(filter(None, pairs), None) or _at_random(outputs, points, listed // 8)


def find_collision(outputs: Sequence[Expr], domain: Domain, thorough: bool) -> Collision | None:
    """Two indices that share a cell: only near the first index, or wherever one can be found."""
    count = MAX_SAMPLED_SIZES if thorough else MAX_FIRST_SAMPLED_SIZES
    for sizes, points, bound in domain.instances(outputs, count):
        with contextlib.suppress(IndexAlgError):  # a divisor may be zero at these sizes
            if thorough:
                pair = _search(bound, points, MAX_LISTED_PER_SIZE if sizes else MAX_ENUMERATED)
            else:
                pair = _by_listing(bound, points.corner(MAX_NEARBY_POINTS))
            if pair is not None:
                return Collision(*pair, sizes, evaluate(bound, pair[0]))
    return None


def list_all_for_collision(
    outputs: Sequence[Expr], points: StaticDomain, transformed_shape: Sequence[int]
) -> Collision | None:
    """Decide a static map by visiting every index."""
    cell = row_major_offset(outputs, transformed_shape)
    shared = _shared_cell(cell, points, math.prod(transformed_shape))
    if shared is None:
        return None
    owners = (
        chunk.point(int(number))
        for chunk in points.chunks()
        for number in np.flatnonzero(chunk.values([cell])[0] == shared)
    )
    first, second = itertools.islice(owners, 2)
    return Collision(first, second, {}, evaluate(outputs, first))


def _shared_cell(cell: Expr, points: StaticDomain, cell_count: int) -> int | None:
    """It takes a byte for each cell or a word for each index, whichever is less."""
    spend(points.size // 8 + min(cell_count, 8 * points.size) // 300)  # sorting, and new memory
    chunks = (chunk.values([cell])[0] for chunk in points.chunks())
    if 8 * points.size < cell_count:
        return next(iter(_repeats(np.concatenate(list(chunks)))), None)
    taken = np.zeros(cell_count, bool)
    for values in chunks:
        cells = values.astype(np.int64)
        for repeated in (*cells[taken[cells]][:1], *_repeats(cells)[:1]):
            return int(repeated)
        taken[cells] = True
    return None


def _repeats(values: Any) -> Any:
    ordered = np.sort(values)
    return ordered[1:][ordered[1:] == ordered[:-1]]


class Access(NamedTuple):
    outputs: Sequence[Expr]
    domain: Domain


def decide_collision(
    one: Access, other: Access, differing: Sequence[int] | None = None
) -> Collision | None:
    """Put as a claim about an index of each: a collision, `None` if there is none, or undecided.

    With `differing`, the two are one access, and the indices must differ on one of those axes.
    """
    rank, (pairs, gaps) = len(one.domain.starts), _paired(one, other)
    scope = pairs.scope()
    agree = [Comparison(part, "==") for gap in gaps for part in _without_carries(scope, gap)]
    differ = [Comparison(index(rank + k) - index(k) - 1) for k in differing or ()]
    claim = conjunction([TRUE if differing is None else disjunction(differ), *agree])
    if (witness := find_witness(pairs, claim)) is None:
        return None
    points = [witness.point[:rank], witness.point[rank:]]
    mine, theirs = points if differing is None else sorted(points)
    return Collision(mine, theirs, witness.sizes, evaluate(one.outputs, mine, witness.sizes))


def _paired(one: Access, other: Access) -> tuple[Domain, list[Expr]]:
    """An index of each, one after the other, and each output of the first less the second's."""
    first, second, rank = one.domain, other.domain, len(one.domain.starts)
    moved = for_indices([index(rank + k) for k in range(len(second.starts))])
    where = [*first.where, *substituted(second.where, moved)]
    pairs = Domain(first.starts + second.starts, first.stops + second.stops, first.sizes, where)
    return pairs, list(map(operator.sub, one.outputs, substitute(other.outputs, moved)))


def rises_in_order(access: Access, order: Sequence[int]) -> bool:
    """Whether loops over the indices, nested in `order`, are proved to meet ever later cells."""
    rank, (pairs, gaps) = len(order), _paired(access, access)
    is_earlier: Claim = FALSE
    for gap in reversed(gaps):
        is_tied = conjunction([Comparison(gap, "=="), is_earlier])
        is_earlier = disjunction([Comparison(-1 - gap), is_tied])
    for depth, axis in enumerate(order):
        # The later index is written as a distance, so that its square has no term of each sign.
        later = index(axis) + 1 + index(rank + axis) - pairs.starts[axis]
        second: dict[Atom, Expr] = {index_atom(rank + k): index(k) for k in order[:depth]}
        second[index_atom(rank + axis)] = later
        where = [Comparison(pairs.stops[axis] - 1 - later), *substituted(pairs.where, second)]
        steps = pairs.with_where(where)
        if not is_proved(steps, substituted_claim(is_earlier, second)):
            return False
    return True


def _without_carries(scope: Scope, gap: Expr) -> list[Expr]:
    """`r*high + low` is 0 only if both parts are, when `-r < low < r`. That spares a product."""
    strides = [stride for stride in linear(gap)[0].values() if isinstance(stride, Form)]
    for radix in sorted(strides, key=stride_rank, reverse=True):
        high, low = split_multiples(cast(Form, gap), radix)
        if high and scope.proves(radix - 1 - low) and scope.proves(radix - 1 + low):
            return [*_without_carries(scope, high), *_without_carries(scope, low)]
    return [gap]


# A right inverse


def right_inverse(outputs: Sequence[Expr], domain: Domain, cells: Domain) -> Solution:
    """The requirements hold on exactly the cells that are reached."""
    if solution := _from_lost_digits(outputs, domain, cells):
        return solution
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):
        if solution := _without_clamps(outputs, domain, cells):
            return solution
    if (solution := by_whole_table(outputs, domain, cells.scope(), takes_first=True)) is None:
        raise UndecidedError(
            "the digits that the map loses were not found; "
            f"a static map of at most {MAX_TABULATED} indices is always decided"
        )
    return _finished(solution, {}, domain, cells)


def _from_lost_digits(outputs: Sequence[Expr], domain: Domain, cells: Domain) -> Solution | None:
    for by_index in (False, True):
        with contextlib.suppress(IndexAlgError), attempt(1 / 3):  # the work may pass a limit
            completed = _complete(outputs, domain, by_index, cells.scope())
            if completed and (solution := _with_least_choices(completed, outputs, domain, cells)):
                return solution
    return None


def _unclamped(op: Operator, *args: Expr) -> Expr:
    moving = [arg for arg in args if has_indices(arg)]
    return moving[0] if op in (MIN, MAX) and len(moving) == 1 else apply(op, *args)


def _without_clamps(outputs: Sequence[Expr], domain: Domain, cells: Domain) -> Solution | None:
    """The inverse of the unclamped map is only a guess, so a cell must come back through it."""
    plain = substitute(outputs, {}, _unclamped)
    if plain == tuple(outputs) or (guess := _from_lost_digits(plain, domain, cells)) is None:
        return None
    values = [fact.value for fact in guess.indices]
    requirements = round_trip_requirements(outputs, values, domain, cells.scope())
    solution = _finished(Solution(guess.indices, tuple(requirements)), {}, domain, cells)
    return _if_it_serves(solution, outputs, domain)


def _with_least_choices(
    completion: Completion, outputs: Sequence[Expr], domain: Domain, cells: Domain
) -> Solution | None:
    solution, wide = completion.solver.solution(), completion.solver.state.box
    stored = where_requirements([fact.value for fact in solution.indices], domain, wide)
    solution = solution._replace(requirements=(*solution.requirements, *stored))
    lost = [index_atom(k) for k in range(len(outputs), len(completion.outputs))]
    comparisons = [normalized(wide, each.comparison) for each in solution.requirements]
    box = cells.scope()
    choices: dict[Atom, Expr] = {}
    for number, digit in enumerate(lost):
        least = wide.limits[digit][0]
        if least is None:
            return None
        later = uses_of_all([each.form for each in lost[number + 1 :]])
        usable = [each for each in comparisons if each.relation != "!="]
        kept = [atom for atom in atoms_of([e.expr for e in usable]) if not atom.uses & later]
        for comparison in projected(usable, kept, spend):
            if (bound := bound_on(wide, comparison, digit.form)) and bound.is_lower:
                lowest = simplify_one(box, *substitute([bound.value], choices))
                least = maximum(box, lowest, least)
        choices[digit] = least
    ranges = [
        Requirement(Comparison(most - digit.form), "range")
        for digit in lost
        if (most := wide.limits[digit][1]) is not None
    ]
    solution = solution._replace(requirements=(*solution.requirements, *ranges))
    return _if_it_serves(_finished(solution, choices, domain, cells), outputs, domain)


def _if_it_serves(solution: Solution, outputs: Sequence[Expr], domain: Domain) -> Solution | None:
    """`solution`, if the cell of every index is proved to meet the requirements."""
    is_served = conjunction([each.comparison for each in solution.requirements])
    is_missed = substituted_claim(is_served, for_indices(outputs)).negated()
    with contextlib.suppress(UndecidedError):
        return solution if find_witness(domain, is_missed) is None else None
    return None


def _finished(
    solution: Solution, choices: Mapping[Atom, Expr], domain: Domain, cells: Domain
) -> Solution:
    box = cells.scope()

    def at_choices(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        chosen = substitute(exprs, choices)
        return simplify_all(box, defined_everywhere(chosen, box, domain.scope()))

    values = at_choices([fact.value for fact in solution.indices])
    exprs = at_choices([each.comparison.expr for each in solution.requirements])
    requirements = [
        Requirement(Comparison(expr, each.comparison.relation), each.reason)
        for each, expr in zip(solution.requirements, exprs)
    ]
    indices = [Fact(index(k), pruned(box, value), "choose") for k, value in enumerate(values)]
    return Solution(tuple(indices), padding_requirements(requirements, domain, cells))
