"""Look for two indices that share a cell. Every pair is checked by evaluation."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.deciding import find_witness
from indexalg.algebra.domain import Domain
from indexalg.algebra.static_domain import StaticDomain
from indexalg.budget import spend
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.arithmetic import for_indices, row_major_offset, substitute, substituted
from indexalg.expr.conditions import Comparison, conjunction, disjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, atoms_of, index
from indexalg.inversion.completion import complete
from indexalg.limits import (
    MAX_COLLISION_MOVES,
    MAX_COLLISION_STEPS,
    MAX_COLLISION_STRIDES,
    MAX_ENUMERATED,
    MAX_FIRST_SAMPLED_SIZES,
    MAX_LISTED_PER_SIZE,
    MAX_NEARBY_POINTS,
    MAX_SAMPLED_POINTS,
    MAX_SAMPLED_SIZES,
)

Pair = tuple[Point, Point]


class Collision(NamedTuple):
    first: Point
    second: Point
    sizes: dict[str, int]
    cell: Point


def _repeated_row(columns: Sequence[Any], count: int) -> tuple[int, int] | None:
    """The earliest row that repeats an earlier one, and that one."""
    if count < 2:
        return None
    if not columns:
        return 0, 1
    spend(count * len(columns) // 8)  # for sorting
    keys = [np.unique(c, return_inverse=True)[1] if c.dtype == object else c for c in columns]
    order = np.lexsort(keys)
    repeats = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
    if not repeats.any():
        return None
    earliest = order[1:][repeats].argmin()
    return int(order[:-1][repeats][earliest]), int(order[1:][repeats][earliest])


def _by_listing(outputs: Sequence[Expr], points: StaticDomain) -> Pair | None:
    rows = _repeated_row(points.values(outputs), points.count)
    return None if rows is None else (points.point(rows[0]), points.point(rows[1]))


def _at_random(outputs: Sequence[Expr], points: StaticDomain, count: int) -> Pair | None:
    """Where many indices collide, a few random ones soon do: the birthday bound."""
    drawn, columns = points.sample_values(outputs, count)
    rows = _repeated_row(columns, drawn.shape[1])
    if rows is None:
        return None
    return tuple(drawn[:, rows[0]].tolist()), tuple(drawn[:, rows[1]].tolist())


def _steps(outputs: Sequence[Expr]) -> list[int]:
    """How far one digit may have to move for others to make up for it."""
    steps = {1, 2, 3}
    for expr in [*outputs, *(arg for atom in atoms_of(outputs) for arg in atom.args)]:
        strides = (
            [expr] if isinstance(expr, int) else list(expr.terms.values())[:MAX_COLLISION_STRIDES]
        )
        steps.update(map(abs, strides))
        steps.update(abs(a) // math.gcd(a, b) for a, b in itertools.permutations(strides, 2))
    return [sign * step for step in sorted(steps - {0})[:MAX_COLLISION_STEPS] for sign in (1, -1)]


def _along_lost_digits(
    outputs: Sequence[Expr], points: StaticDomain, wider: list[Expr], inverse: list[Expr]
) -> Pair | None:
    """Move only what the map forgets, and see whether that leads to another index."""
    count, steps = len(outputs), _steps(outputs)
    moves = max(len(steps) * (len(wider) - count), 1)
    for base in itertools.islice(
        points.sample(MAX_SAMPLED_POINTS),
        1 + MAX_COLLISION_MOVES // (moves * (len(atoms_of(inverse)) + len(inverse))),
    ):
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
    for by_index in (False, True):
        if found := complete(outputs, Domain(points.starts, stops, where=points.where), by_index):
            if len(found.outputs) == len(outputs):
                return None
            inverse = [fact.value for fact in found.solver.solution().indices]
            if (pair := _along_lost_digits(outputs, points, found.outputs, inverse)) is not None:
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
        try:
            if thorough:
                pair = _search(bound, points, MAX_LISTED_PER_SIZE if sizes else MAX_ENUMERATED)
            else:
                pair = _by_listing(bound, points.corner(MAX_NEARBY_POINTS))
        except IndexAlgError:
            continue  # a divisor is zero at these sizes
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


def decide_collision(outputs: Sequence[Expr], domain: Domain) -> Collision | None:
    """Put as a claim about two indices: a collision, `None` if there is none, or undecided."""
    rank = len(domain.starts)
    second = for_indices([index(rank + k) for k in range(rank)])
    where = [*domain.where, *substituted(domain.where, second)]
    pairs = Domain(domain.starts * 2, domain.stops * 2, domain.sizes, where)
    agree = [Comparison(a - b, "==") for a, b in zip(outputs, substitute(outputs, second))]
    differ = disjunction([Comparison(index(rank + k) - index(k) - 1) for k in range(rank)])
    if (witness := find_witness(pairs, conjunction([differ, *agree]))) is None:
        return None
    first, last = sorted([witness.point[:rank], witness.point[rank:]])
    return Collision(first, last, witness.sizes, evaluate(outputs, first, witness.sizes))
