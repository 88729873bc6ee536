"""The iterations of a piece that meet its condition, a bounded number at a time.

A condition such as `j <= i` bounds one loop by the others. Each *row*, a value of those others,
then holds one run of that loop, so a narrow band of a vast box is listed without visiting the box.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.expr.conditions import Clause, exprs_of, holds
from indexalg.expr.evaluate import evaluate_arrays, open_grid
from indexalg.expr.form import Expr, atoms_of, index, positions, uses_of_all
from indexalg.regions.loops import run_of
from indexalg.repack.blocks import Array, Shape, chunks_of
from indexalg.repack.pieces import Piece, reordered

CHUNK_WORDS = 1 << 20  # of 8 bytes, for all the index arrays of one chunk

Points = Sequence[Any]  # an array for each loop; they broadcast together


class Runs(NamedTuple):
    """A condition as `first <= loop < stop`, and the `rest` of its clauses."""

    loop: int
    first: Expr
    stop: Expr
    rest: tuple[Clause, ...]


def runs_along(piece: Piece, loop: int) -> Runs:
    return Runs(loop, *run_of(piece.where, loop, piece.extents[loop]))


def _best_runs(piece: Piece) -> Runs:
    """Those of the longest loop that the condition bounds, if it bounds one."""
    choices = [runs_along(piece, loop) for loop in reversed(range(len(piece.extents)))]
    return max(choices, key=lambda runs: (runs.rest != piece.where, piece.extents[runs.loop]))


def row_extents(piece: Piece, runs: Runs) -> Shape:
    return tuple([1 if loop == runs.loop else n for loop, n in enumerate(piece.extents)])


def chunk_items(piece: Piece) -> int:
    """How many points to evaluate the piece on at once."""
    return max(1, CHUNK_WORDS // (len(atoms_of(piece.exprs)) + 3 * len(piece.extents) + 16))


def values_at(exprs: Sequence[Expr], points: Points) -> list[Array]:
    """A flat array for each of `exprs`."""
    shape = np.broadcast_shapes(*map(np.shape, points))
    columns = [np.broadcast_to(values, shape) for values in evaluate_arrays(exprs, points)]
    return [column.astype(np.int64, copy=False).reshape(-1) for column in columns]


def meeting(where: Sequence[Clause], points: Points) -> Points:
    if not where:
        return points
    is_met = holds(where, evaluate_arrays(exprs_of(where), points))
    is_met, *axes = np.broadcast_arrays(is_met, *points)
    return [axis[is_met] for axis in axes]


def points_of(piece: Piece) -> Iterator[Points]:
    """Each iteration once, in chunks that are not empty."""
    items = chunk_items(piece)
    if not piece.where:
        yield from (open_grid(*chunk) for chunk in chunks_of(piece.extents, items))
    elif piece.size and all(piece.where):
        runs = _best_runs(piece)
        for chunk in chunks_of(row_extents(piece, runs), items):
            for candidates in _spelled_out(runs, open_grid(*chunk), items):
                if (points := meeting(runs.rest, candidates))[0].size:
                    yield points


def _spelled_out(runs: Runs, rows: Points, items: int) -> Iterator[Points]:
    first, stop, *axes = values_at([runs.first, runs.stop, *map(index, range(len(rows)))], rows)
    ends = np.cumsum(stop - first)
    starts, total = ends - (stop - first), int(ends[-1])
    for at in range(0, total, items):
        until = min(at + items, total)
        counts = ends.clip(at, until) - starts.clip(at, until)
        points = [axis.repeat(counts) for axis in axes]
        points[runs.loop] = np.arange(at, until) + (first - starts).repeat(counts)
        yield points


def count_of(piece: Piece) -> int:
    """How many iterations meet the condition."""
    if not piece.where or not piece.size or not all(piece.where):
        return 0 if piece.where else piece.size
    tested = reordered(piece, positions(uses_of_all(exprs_of(piece.where))))
    runs = _best_runs(tested)
    if runs.rest:
        counts = (points[0].size for points in points_of(tested))
    else:
        chunks = chunks_of(row_extents(tested, runs), chunk_items(tested))
        lengths = (values_at([runs.stop - runs.first], open_grid(*chunk)) for chunk in chunks)
        counts = (int(each.sum()) for (each,) in lengths)
    return int(sum(counts)) * (piece.size // tested.size)
