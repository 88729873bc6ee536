"""The pairs of slices that copy an array from one static layout to another.

The indices are cut into boxes on which both maps are linear. In a box, a chain of loops is one pair
of slices if it runs through both arrays in row-major order. The other loops are listed.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.algebra.domain.domain import Domain
from indexalg.errors import UndecidedError
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr
from indexalg.limits import MAX_REGION_CUTS, MAX_REGIONS
from indexalg.nests.nest import Nest, stride_of
from indexalg.regions.mapping import TooManyCutsError, linear_parts, nest_of

Copy: TypeAlias = tuple[tuple[slice, ...], tuple[slice, ...]]
# A pair that joins shards is not what one rank sends to another, so it must save a third of all.
_COST_OF_FUSING = 1.5


class _Move(NamedTuple):
    """What a loop does to the cell of one array."""

    axis: int
    step: int


class _Loop(NamedTuple):
    moves: Sequence[_Move]  # in each of the two arrays
    extent: int
    position: int

    def can_hold(self, inner: _Loop, may_fuse: bool) -> bool:
        """Whether on each side `inner` is on a later axis, or fills the step of this loop."""
        return all(
            own.axis < other.axis or (may_fuse and own == (other.axis, other.step * inner.extent))
            for own, other in zip(self.moves, inner.moves)
        )


class _Box(NamedTuple):
    nest: Nest
    chain: Sequence[_Loop]

    @property
    def pair_count(self) -> int:
        return self.nest.size // _items(self.chain)


def copies(source: Sequence[Expr], target: Sequence[Expr], domain: Domain) -> list[Copy]:
    """Cutting along either map's digits first can give the shorter list, so both are tried."""
    if domain.is_empty:
        return []
    plans, rank = [], len(source)
    for first, second in ((source, target), (target, source)):
        with contextlib.suppress(TooManyCutsError):
            parts = list(linear_parts(nest_of([*first, *second], domain), MAX_REGION_CUTS))
            turn = 0 if first is source else len(target)
            nests = [Nest(extents, values[turn:] + values[:turn]) for extents, values, _ in parts]
            for may_fuse in (False, True):
                plan = [_Box(nest, _longest_chain(nest, rank, may_fuse)) for nest in nests]
                if (count := sum([box.pair_count for box in plan])) <= MAX_REGIONS:
                    plans.append((count * (_COST_OF_FUSING if may_fuse else 1), not may_fuse, plan))
    if not plans:
        raise UndecidedError("the two layouts give no short list of copies; use convert")
    *_, best = min(plans, key=lambda each: each[:2])
    pairs = [pair for box in best for pair in _pairs(box, rank)]
    return sorted(pairs, key=lambda pair: [each.start for each in pair[1]])


def _items(chain: Sequence[_Loop]) -> int:
    return math.prod([loop.extent for loop in chain])


def _longest_chain(nest: Nest, rank: int, may_fuse: bool) -> list[_Loop]:
    """The one that moves the most items, of the loops that move one axis of each array."""
    loops = []
    for position, extent in enumerate(nest.extents):
        source, target = [
            [
                _Move(axis, step)
                for axis, value in enumerate(cell)
                if (step := stride_of(value, position))
            ]
            for cell in (nest.values[:rank], nest.values[rank:])
        ]
        if len(source) == len(target) == 1 and extent > 1:
            loops.append(_Loop(source + target, extent, position))
    chains: list[list[_Loop]] = [[]]
    for loop in sorted(loops, key=lambda loop: (loop.moves[1].axis, -abs(loop.moves[1].step))):
        outer = [chain for chain in chains if not chain or chain[-1].can_hold(loop, may_fuse)]
        chains.append([*max(outer, key=_items), loop])
    return max(chains, key=_items)


def _pairs(box: _Box, rank: int) -> Iterator[Copy]:
    nest, chain = box
    steps, lengths = [1] * len(nest.values), [1] * len(nest.values)
    listed = list(map(range, nest.extents))
    for loop in chain:
        listed[loop.position] = range(1)
        for (axis, step), first in zip(loop.moves, (0, rank)):
            steps[first + axis] = step
            lengths[first + axis] *= loop.extent
    for point in itertools.product(*listed):
        both = tuple(map(_slice, evaluate(nest.values, point), steps, lengths))
        yield both[:rank], both[rank:]


def _slice(start: int, step: int, length: int) -> slice:
    stop = start + step * (length - 1) + (1 if step > 0 else -1)
    return slice(start, stop if stop >= 0 else None, None if step == 1 else step)
