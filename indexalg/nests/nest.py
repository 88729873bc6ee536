"""The `Nest`: a box of loops, a condition on them, and the values that each iteration gives.

Loop `k` is index `k`, and counts from 0. `Nest((10,), (i // 4, i % 4))` is

    for i in range(10):
        use(i // 4, i % 4)

To a copy the values are two offsets, and to a region they are the coordinates of a cell.

A nest is changed by giving its old loops in terms of new ones, so the same values come out. Cut
into periods of 4, `i` is `4*a + b` on one box and `8 + b` on another. Once each is `simplified`,
no division is left:

    for a in range(2):              for b in range(2):
        for b in range(4):              use(2, b)
            use(a, b)

A bound that depends on other loops is kept as a condition, so that loops can be reordered freely.
`runs_along` turns it back into the ends of one loop. With `j <= i and i % 2 == 0`, along `j`:

    for i in range(n):                      the rows
        if i % 2 == 0:                      the rest of the condition
            for j in range(0, i + 1):       the run, from `first` to before `stop`
                use(i, j)

An extent may be a formula in the sizes. Only counting, cutting, fusing and listing need integers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import narrowing_bits, simplify_all
from indexalg.expr.arithmetic import apply, ceiling_division, substitute
from indexalg.expr.conditions import Claim, Comparison, exprs_of, mapped, tidied
from indexalg.expr.form import (
    Expr,
    atoms_of,
    constant_of,
    index,
    index_atom,
    positions,
    sums_in,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, Operator
from indexalg.expr.tables import declared_in, is_lookup

Extent: TypeAlias = Any  # an integer, or an expression in the sizes
_N = TypeVar("_N", bound="Nest")


class Nest(NamedTuple):
    """Only the iterations that meet `where` are done, but every expression has a value on all."""

    extents: tuple[Extent, ...]
    values: tuple[Expr, ...] = ()
    where: tuple[Claim, ...] = ()

    @property
    def size(self) -> int:
        """The iterations of the box, whether or not they meet the condition."""
        return int(math.prod(self.extents))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return *self.values, *exprs_of(self.where)

    @property
    def tested_loops(self) -> Sequence[int]:
        return positions(uses_of_all(exprs_of(self.where)))

    @property
    def irregular_loops(self) -> Sequence[int]:
        """Those that the condition tests, or that a value is not linear in."""
        mask = uses_of_all(exprs_of(self.where))
        for value in self.values:
            mask |= irregular_uses(value)
        return positions(mask)

    def scope(self) -> Scope:
        """What holds all over the box."""
        return Scope.of_shape(self.extents)

    def with_exprs(self: _N, exprs: Sequence[Expr]) -> _N:
        count = len(self.values)
        return type(self)(self.extents, tuple(exprs[:count]), restated(self.where, exprs[count:]))

    def reindexed(self: _N, extents: Sequence[Extent], loops: Mapping[int, Expr]) -> _N:
        """The same over a new box, given its old loops in terms of the new ones."""
        values = {index_atom(loop): value for loop, value in loops.items()}
        return self._replace(extents=tuple(extents)).with_exprs(substitute(self.exprs, values))

    def simplified(self, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
        """`exprs` without the divisions, bits and branches that the box makes needless."""
        scope = self.scope()
        return simplify_all(scope, substitute(exprs, {}, functools.partial(narrowing_bits, scope)))

    def defined_everywhere(self: _N) -> _N:
        """So that both sides of a branch, and iterations that are not done, can be computed."""
        return self.with_exprs(defined_everywhere(self.exprs, self.scope()))

    def ends(self, expr: Expr) -> tuple[int, int]:
        """The least and the greatest value of a linear expression."""
        reaches = [step * (self.extents[loop] - 1) for loop, step in steps_of(expr).items()]
        least = constant_of(expr) + sum([reach for reach in reaches if reach < 0])
        return least, least + sum(map(abs, reaches))


def restated(where: Sequence[Claim], exprs: Sequence[Expr]) -> tuple[Claim, ...]:
    """`where` on new expressions, one for each of `exprs_of(where)`."""
    new = dict(zip(exprs_of(where), exprs))
    return tuple(tidied([mapped(c, lambda old: old._replace(expr=new[old.expr])) for c in where]))


def always_defined(where: Sequence[Claim], scope: Scope) -> tuple[Claim, ...]:
    """`where`, for code that computes all of its comparisons wherever `scope` holds."""

    def build(op: Operator, *args: Expr) -> Expr:
        if is_lookup(op):  # an entry that no stored index reads may break its promise
            args = tuple([_clamped(at, ends) for at, ends in zip(args, op.accepts)])
        return apply(op, *args)

    exprs = defined_everywhere(exprs_of(where), scope)
    return restated(where, substitute(exprs, {}, build) if declared_in(exprs) else exprs)


def _clamped(position: Expr, ends: Any) -> Expr:
    if not declared_in([position]):
        return position
    return apply(MIN, apply(MAX, position, ends[0]), ends[1])


def all_loops(rank: int) -> tuple[Expr, ...]:
    return tuple([index(loop) for loop in range(rank)])


def loop_of(position: int, extent: int) -> Expr:
    return index(position) if extent > 1 else 0


def steps_of(expr: Expr) -> dict[int, int]:
    return {atom.position: k for atom, k in terms_of(expr).items() if atom.op == INDEX}


def without_loop(expr: Expr, loop: int) -> Expr:
    return expr - stride_of(expr, loop) * index(loop)


def stride_of(offset: Expr, loop: int) -> int:
    return 0 if isinstance(offset, int) else offset.terms.get(index_atom(loop), 0)


def strides_of(offset: Expr, rank: int) -> tuple[int, ...]:
    return tuple([stride_of(offset, loop) for loop in range(rank)])


def offset_of(indices: Sequence[Expr], strides: Sequence[int], base: int = 0) -> Expr:
    return sum([position * stride for position, stride in zip(indices, strides)], base)


def row_major(shape: Sequence[Extent], itemsize: int = 1) -> tuple[Extent, ...]:
    """The strides of a compact array whose last axis is the fastest."""
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def irregular_uses(offset: Expr) -> int:
    """The `uses` mask of the terms that are not a plain loop."""
    if isinstance(offset, int):
        return 0
    mask = 0
    for atom in offset.terms:
        if atom.op != INDEX:
            mask |= atom.uses
    return mask


def is_linear_in(expr: Expr, loop: int) -> bool:
    return loop not in positions(uses(without_loop(expr, loop)))


# Cutting, reordering and fusing


def sliced(nest: _N, loop: int, start: int, stop: int) -> _N:
    extents = (*nest.extents[:loop], stop - start, *nest.extents[loop + 1 :])
    return nest.reindexed(extents, {loop: start + loop_of(loop, stop - start)})


def cut_loop(nest: _N, loop: int, places: Iterable[int]) -> Iterator[_N]:
    """The parts between rising `places`. They come one by one, as there may be very many."""
    edges = itertools.pairwise(itertools.chain([0], places, [nest.extents[loop]]))
    return (sliced(nest, loop, start, stop) for start, stop in edges if start < stop)


def each_value(nest: _N, loop: int) -> Iterator[_N]:
    return cut_loop(nest, loop, range(nest.extents[loop]))


def in_periods(nest: _N, loop: int, head: int, period: int) -> list[_N]:
    """The whole periods after `head`, which a new last loop counts, and then the ragged ends."""
    extent = nest.extents[loop]
    count = (extent - head) // period
    ends = [(0, head), (head + count * period, extent)]
    parts = [sliced(nest, loop, start, stop) for start, stop in ends if start < stop]
    if count:
        extents = (*nest.extents[:loop], period, *nest.extents[loop + 1 :], count)
        outer = loop_of(len(nest.extents), count)
        parts.insert(0, nest.reindexed(extents, {loop: head + period * outer + index(loop)}))
    return parts


def turns(nest: Nest, test: Expr, loop: int, others: tuple[int, int] | None = None) -> list[int]:
    """The first and the last iteration of `loop` at which `test >= 0` can change.

    `others` bounds the rest of `test`, where that is not linear.

    >>> turns(Nest((10, 3)), index(0) + index(1) - 6, 0)
    [4, 6]
    """
    step, ends = stride_of(test, loop), others or nest.ends(without_loop(test, loop))
    places = [-(end // step) if step > 0 else end // -step + 1 for end in ends]
    return sorted([min(max(place, 0), nest.extents[loop]) for place in places])


def first_whole_period(start: int, step: int, place: int) -> int:
    """The first iteration at which `start + step*loop` begins a period of `place`."""
    room = -start % place if step > 0 else (start + 1) % place
    return -(-room // abs(step)) % (place // math.gcd(step, place))


def reordered(nest: _N, order: Sequence[int]) -> _N:
    """The loops in `order`, outermost first. One that is left out stays at 0."""
    loops: dict[int, Expr] = dict.fromkeys(range(len(nest.extents)), 0)
    loops.update({old: index(new) for new, old in enumerate(order)})
    return nest.reindexed([nest.extents[loop] for loop in order], loops)


def without_unit_loops(nest: _N) -> _N:
    kept = [loop for loop, extent in enumerate(nest.extents) if extent != 1]
    return nest if len(kept) == len(nest.extents) else reordered(nest, kept)


def fused(nest: _N) -> _N:
    """Join each pair of loops that occurs only as `outer * inner_extent + inner`."""
    nest = without_unit_loops(nest)
    while pair := fusable_pair(nest.exprs, nest.extents):
        outer, inner = pair
        extents = list(nest.extents)
        extents[inner] *= extents[outer]
        extents[outer] = 1
        nest = without_unit_loops(nest._replace(extents=tuple(extents)))
    return nest


def fusable_pair(exprs: Sequence[Expr], extents: Sequence[int]) -> tuple[int, int] | None:
    """Two loops, neither of one iteration, that occur only as `outer * inner_extent + inner`."""
    sums = list(map(steps_of, sums_in(exprs)))
    factors = {factor.position for atom in atoms_of(exprs) for factor in atom.factors}
    strides = {
        loop: tuple([steps.get(loop, 0) for steps in sums])
        for loop, extent in enumerate(extents)
        if loop not in factors and extent != 1
    }
    loops = {column: loop for loop, column in strides.items()}
    for inner, column in strides.items():
        outer = loops.get(tuple([stride * extents[inner] for stride in column]), inner)
        if outer != inner:
            return outer, inner
    return None


# A condition as the ends of a loop


class Runs(NamedTuple):
    """A condition as `first <= loop < stop`, and the `rest` of its claims."""

    loop: int
    first: Expr
    stop: Expr
    rest: tuple[Claim, ...]


def runs_along(nest: Nest, loop: int) -> Runs:
    """The ends lie within the box, and `stop` is never below `first`."""
    first: Expr = 0
    stop: Expr = nest.extents[loop]
    rest = []
    for claim in nest.where:
        slacks = claim.slacks if isinstance(claim, Comparison) else ()
        if not (slacks and stride_of(slacks[0], loop) and is_linear_in(slacks[0], loop)):
            rest.append(claim)
            continue
        for slack in slacks:
            step, others = stride_of(slack, loop), without_loop(slack, loop)
            if step > 0:
                first = apply(MAX, first, ceiling_division(-others, step))
            else:
                stop = apply(MIN, stop, apply(DIV, others, -step) + 1)
    first = apply(MIN, first, nest.extents[loop])
    return Runs(loop, first, apply(MAX, stop, first), tuple(rest))


def row_extents(nest: Nest, runs: Runs) -> tuple[Extent, ...]:
    """The box of the *rows*: the values of the other loops, each of which has one run."""
    return (*nest.extents[: runs.loop], 1, *nest.extents[runs.loop + 1 :])
