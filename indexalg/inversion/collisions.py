"""Look for two indices that share a cell. Every pair is checked by evaluation."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain import Domain
from indexalg.algebra.enumeration import Box
from indexalg.algebra.scope import Scope
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.evaluate import evaluate, evaluate_arrays
from indexalg.expr.form import Expr, Form, atoms_of, index, index_atom, node
from indexalg.expr.operators import DIV, MOD
from indexalg.inversion.solver import Solver
from indexalg.limits import MAX_ENUMERATED

Pair = tuple[Point, Point]

_NEARBY = 512  # points listed before any hard rule is tried
_LISTED_PER_SIZE = 1 << 14
_SAMPLED_SIZES = 60
_MAX_BASES = 40
_EFFORT = 50_000  # atoms evaluated in moving lost digits
_MAX_EXTRA_OUTPUTS = 12
_CHUNK = 1 << 18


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
    keys = [np.unique(c, return_inverse=True)[1] if c.dtype == object else c for c in columns]
    order = np.lexsort(keys)
    repeats = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
    if not repeats.any():
        return None
    earliest = order[1:][repeats].argmin()
    return int(order[:-1][repeats][earliest]), int(order[1:][repeats][earliest])


def _by_listing(outputs: Sequence[Expr], box: Box) -> Pair | None:
    rows = _repeated_row(box.values(outputs), box.size)
    return None if rows is None else (box.point(rows[0]), box.point(rows[1]))


def _at_random(outputs: Sequence[Expr], box: Box, count: int) -> Pair | None:
    """Where many indices collide, a few random ones soon do: the birthday bound."""
    if max([*map(abs, box.starts), *box.extents]) >= 1 << 61:
        return None
    rng = np.random.default_rng(0)
    points = np.unique([rng.integers(a, a + n, count) for a, n in zip(*box)], axis=1)
    columns = [np.broadcast_to(c, points.shape[1]) for c in evaluate_arrays(outputs, list(points))]
    rows = _repeated_row(columns, points.shape[1])
    if rows is None:
        return None
    return tuple(points[:, rows[0]].tolist()), tuple(points[:, rows[1]].tolist())


def _lost_part(solver: Solver, by_index: bool) -> Expr:
    """Something that the stuck solver would need to be told."""
    unknown = solver.unknown()
    for fact in () if by_index else solver.state.stuck:
        if fact.atom is None and isinstance(fact.expr, Form):
            return max(fact.expr.terms.items(), key=lambda term: abs(term[1]))[0].form
        if (digit := fact.digit) is not None:
            below = node(MOD, digit.source, digit.lower)
            if digit.lower != 1 and solver.state.value_of(below, []) is None:
                return _lowest_lost_digit(solver, digit.source, digit.lower)
            if digit.upper is not None:
                return node(DIV, digit.source, digit.upper)
    return index(unknown[0])


def _lowest_lost_digit(solver: Solver, source: Form, stop: Expr) -> Expr:
    """The digit of `source` between the known low digits and `stop`."""
    digits = [fact.digit for fact in solver.state.digits[source] if fact.digit is not None]
    known = [d.extent for d in digits if d.lower == 1 and isinstance(d.extent, int)]
    lower = max([k for k in known if isinstance(stop, int) and not stop % k], default=1)
    return node(DIV, node(MOD, source, stop), lower)


def _completion(
    outputs: Sequence[Expr], box: Box, by_index: bool
) -> tuple[list[Expr], list[Expr]] | None:
    """More outputs that make the map invertible, and that inverse. None is needed if it is."""
    domain = Domain.of_box(box)
    logical, completed = domain.scope(), list(outputs)
    for _ in range(_MAX_EXTRA_OUTPUTS):
        cells = {index_atom(k): logical.bounds(output) for k, output in enumerate(completed)}
        solver = Solver(completed, domain, logical, Scope(cells))
        if solver.solve():
            return completed, [
                solver.state.known[index_atom(k)].value for k in range(len(box.starts))
            ]
        lost = _lost_part(solver, by_index)
        completed.append(index(solver.unknown()[0]) if lost in completed else lost)
    return None


def _bases(box: Box) -> Iterator[Point]:
    corners = itertools.product(*[dict.fromkeys((a, a + n - 1)) for a, n in zip(*box)])
    yield from itertools.islice(corners, _MAX_BASES // 2)
    rng = random.Random(0)
    for _ in range(_MAX_BASES // 2):
        yield tuple(a + rng.choice((0, n - 1, rng.randrange(n))) for a, n in zip(*box))


def _steps(outputs: Sequence[Expr]) -> list[int]:
    """How far one digit may have to move for others to make up for it."""
    steps = {1, 2, 3}
    for expr in [*outputs, *(arg for atom in atoms_of(outputs) for arg in atom.args)]:
        strides = [expr] if isinstance(expr, int) else list(expr.terms.values())[:6]
        steps.update(map(abs, strides))
        steps.update(abs(a) // math.gcd(a, b) for a, b in itertools.permutations(strides, 2))
    return [sign * step for step in sorted(steps - {0})[:24] for sign in (1, -1)]


def _along_lost_digits(
    outputs: Sequence[Expr], box: Box, completed: list[Expr], inverse: list[Expr]
) -> Pair | None:
    """Move only what the map forgets, and see whether that leads to another index."""
    count, steps = len(outputs), _steps(outputs)
    moves = max(len(steps) * (len(completed) - count), 1)
    for base in itertools.islice(
        _bases(box), 1 + _EFFORT // (moves * (len(atoms_of(inverse)) + len(inverse)))
    ):
        cell = evaluate(completed, base)
        for position, step in itertools.product(range(count, len(cell)), steps):
            moved = [*cell[:position], cell[position] + step, *cell[position + 1 :]]
            other = evaluate(inverse, moved)
            if other != base and box.holds(other) and evaluate(outputs, other) == cell[:count]:
                return min(base, other), max(base, other)
    return None


def _search(outputs: Sequence[Expr], box: Box, listed: int) -> Pair | None:
    if box.size <= listed:
        return _by_listing(outputs, box)
    for by_index in (False, True):
        if (found := _completion(outputs, box, by_index)) is not None:
            if len(found[0]) == len(outputs):
                return None
            if (pair := _along_lost_digits(outputs, box, *found)) is not None:
                return pair
    axes = range(len(box.extents))
    parts = [box.corner(listed // 16), box.corner(listed // 16, far=True)]
    for chosen in itertools.islice([*zip(axes), *itertools.combinations(axes, 2)], 10):
        parts.append(box.restricted_to([index(k) for k in chosen]).corner(listed // 16))
    pairs = (_by_listing(outputs, part) for part in parts)
    return next(filter(None, pairs), None) or _at_random(outputs, box, listed // 8)


def find_collision(outputs: Sequence[Expr], domain: Domain, thorough: bool) -> Collision | None:
    """Two indices that share a cell: only near the first index, or wherever one can be found."""
    for sizes, box, bound in domain.instances(outputs, _SAMPLED_SIZES if thorough else 4):
        try:
            if thorough:
                pair = _search(bound, box, _LISTED_PER_SIZE if sizes else MAX_ENUMERATED)
            else:
                pair = _by_listing(bound, box.corner(_NEARBY))
        except IndexAlgError:
            continue  # a divisor is zero at these sizes
        if pair is not None:
            return Collision(*pair, sizes, evaluate(bound, pair[0]))
    return None


def list_all_for_collision(
    outputs: Sequence[Expr], shape: Sequence[int], transformed_shape: Sequence[int]
) -> Collision | None:
    """Decide a static map by visiting every index, with one byte for each cell."""
    box, cell = Box([0] * len(shape), shape), _row_major(outputs, transformed_shape)
    taken = np.zeros(math.prod(transformed_shape), bool)
    for start in range(0, box.size, _CHUNK):
        cells = _cells(cell, shape, start)
        ordered = np.sort(cells)
        repeated = np.concatenate([cells[taken[cells]], ordered[1:][ordered[1:] == ordered[:-1]]])
        if len(repeated):
            numbers = [
                earlier + int(k)
                for earlier in range(0, start + 1, _CHUNK)
                for k in np.flatnonzero(_cells(cell, shape, earlier) == repeated[0])[:2]
            ]
            first, second = map(box.point, numbers[:2])
            return Collision(first, second, {}, evaluate(outputs, first))
        taken[cells] = True
    return None


def _row_major(outputs: Sequence[Expr], extents: Sequence[int]) -> Expr:
    cell: Expr = 0
    for output, extent in zip(outputs, extents):
        cell = cell * extent + output
    return cell


def _cells(cell: Expr, shape: Sequence[int], start: int) -> Any:
    numbers = np.arange(start, min(start + _CHUNK, math.prod(shape)))
    (cells,) = evaluate_arrays([cell], np.unravel_index(numbers, shape) if shape else [])
    return np.broadcast_to(cells, numbers.shape).astype(np.int64)
