"""A piece of a copy: a box of loops, with the offset that each iteration reads and writes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from indexalg.expr.arithmetic import substitute
from indexalg.expr.conditions import Clause, Comparison, exprs_of, tidied
from indexalg.expr.evaluate import evaluate, evaluate_arrays, open_grid
from indexalg.expr.form import Expr, index, index_atom, positions, uses_of_all
from indexalg.expr.operators import INDEX
from indexalg.regions.loops import fusable_pair
from indexalg.repack.blocks import Array


class Piece(NamedTuple):
    """`for loops in box(extents): write[target] = read[source]`; loop `k` is index `k`.

    Only the iterations that meet `where` are done. The offsets of the others can be computed, but
    may lie outside the arrays. A piece is *strided* if it has no condition and both offsets are
    linear in the loops, and *irregular* otherwise.
    """

    extents: tuple[int, ...]
    source: Expr
    target: Expr
    where: tuple[Clause, ...] = ()

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.source, self.target, *exprs_of(self.where)

    def with_exprs(self, exprs: Sequence[Expr]) -> Piece:
        return Piece(self.extents, exprs[0], exprs[1], restated(self.where, exprs[2:]))

    def reindexed(self, extents: Sequence[int], loops: Mapping[int, Expr]) -> Piece:
        values = {index_atom(loop): value for loop, value in loops.items()}
        return self._replace(extents=tuple(extents)).with_exprs(substitute(self.exprs, values))

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def irregular_loops(self) -> Sequence[int]:
        tested = uses_of_all(exprs_of(self.where))
        return positions(irregular_uses(self.source) | irregular_uses(self.target) | tested)


def restated(where: Sequence[Clause], exprs: Sequence[Expr]) -> tuple[Clause, ...]:
    """`where` on new expressions. If it is plainly false, it has an empty clause."""
    new = iter(exprs)
    clauses = [tuple([Comparison(next(new), each.relation) for each in old]) for old in where]
    return tuple(tidied(clauses))


def stride_of(offset: Expr, loop: int) -> int:
    return 0 if isinstance(offset, int) else offset.terms.get(index_atom(loop), 0)


def strides_of(offset: Expr, rank: int) -> tuple[int, ...]:
    return tuple([stride_of(offset, loop) for loop in range(rank)])


def offset_of(indices: Sequence[Expr], strides: Sequence[int], base: int = 0) -> Expr:
    return sum([position * stride for position, stride in zip(indices, strides)], base)


def all_loops(rank: int) -> tuple[Expr, ...]:
    return tuple([index(loop) for loop in range(rank)])


def row_major(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    return tuple([itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def offsets_in(offset: Expr, starts: Sequence[int], sizes: Sequence[int]) -> Array:
    """The value of `offset` at each point of a block, as a flat array."""
    (values,) = evaluate_arrays([offset], open_grid(starts, sizes))
    whole = np.broadcast_to(values, [size for size in sizes if size != 1])
    return whole.astype(np.int64, copy=False).reshape(-1)


def strided_axes(offsets: Array) -> list[tuple[int, int]] | None:
    """The stride and the extent of loops that give `offsets` in order, the innermost first."""
    axes = []
    while offsets.size > 1:
        stride = int(offsets[1] - offsets[0])
        breaks = np.flatnonzero(np.diff(offsets) != stride)
        count = int(breaks[0]) + 1 if breaks.size else offsets.size
        if offsets.size % count or np.any(np.diff(offsets.reshape(-1, count)) != stride):
            return None
        axes.append((stride, count))
        offsets = offsets[::count]
    return axes


def irregular_uses(offset: Expr) -> int:
    """The `uses` mask of the terms that are not a plain loop."""
    if isinstance(offset, int):
        return 0
    mask = 0
    for atom in offset.terms:
        if atom.op != INDEX:
            mask |= atom.uses
    return mask


def slopes_of(offset: Expr, extents: Sequence[int]) -> tuple[int, ...]:
    """About how far one step of each loop moves `offset`: its stride, where it has one."""
    slopes = [abs(stride) for stride in strides_of(offset, len(extents))]
    for loop in positions(irregular_uses(offset)):
        points = [
            [step if k == loop else 0 for k in range(len(extents))]
            for step in range(min(3, extents[loop]))
        ]
        values = [evaluate([offset], point)[0] for point in points]
        # The lesser of two steps, since one may be where a rotation wraps.
        slopes[loop] = min([abs(b - a) for a, b in itertools.pairwise(values)], default=0)
    return tuple(slopes)


def reordered(piece: Piece, order: Sequence[int]) -> Piece:
    """The loops in `order`, outermost first. One that is left out stays at 0."""
    loops: dict[int, Expr] = dict.fromkeys(range(len(piece.extents)), 0)
    loops.update({old: index(new) for new, old in enumerate(order)})
    return piece.reindexed([piece.extents[loop] for loop in order], loops)


def without_unit_loops(piece: Piece) -> Piece:
    kept = [loop for loop, extent in enumerate(piece.extents) if extent != 1]
    return piece if len(kept) == len(piece.extents) else reordered(piece, kept)


def fused(piece: Piece) -> Piece:
    """Join each pair of loops that occurs only as `outer * inner_extent + inner`."""
    piece = without_unit_loops(piece)
    while pair := fusable_pair(piece.exprs, piece.extents):
        outer, inner = pair
        extents = list(piece.extents)
        extents[inner] *= extents[outer]
        extents[outer] = 1
        piece = without_unit_loops(piece._replace(extents=tuple(extents)))
    return piece


def in_writing_order(piece: Piece) -> Piece:
    """The same copy with the fewest loops, ordered so that it writes forwards."""
    backwards = {
        loop: extent - 1 - index(loop)
        for loop, extent in enumerate(piece.extents)
        if stride_of(piece.target, loop) < 0
    }
    piece = fused(piece.reindexed(piece.extents, backwards))
    slopes = slopes_of(piece.target, piece.extents)
    return reordered(piece, sorted(range(len(slopes)), key=lambda loop: -slopes[loop]))


def widened(piece: Piece, width: int, limit: int) -> tuple[Piece, int]:
    """Take a run that is contiguous on both sides as one item, if it has at most `limit` bytes.

    The offsets count bytes, and an item has `width` of them. Returns the new width too.
    """
    irregular = piece.irregular_loops
    for loop, extent in enumerate(piece.extents):
        contiguous = stride_of(piece.source, loop) == stride_of(piece.target, loop) == width
        if contiguous and loop not in irregular and width * extent <= limit:
            others = [other for other in range(len(piece.extents)) if other != loop]
            return reordered(piece, others), width * extent
    return piece, width
