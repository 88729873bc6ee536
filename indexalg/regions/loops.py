"""Ways to cut a box of loops, for the nests of a region and the pieces of a copy alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from indexalg.expr.arithmetic import apply, ceiling_division
from indexalg.expr.conditions import Clause
from indexalg.expr.form import Expr, atoms_of, index, positions, terms_of, uses
from indexalg.expr.operators import DIV, INDEX, MAX, MIN

_Box = TypeVar("_Box", bound="Loops")


class Loops(Protocol):
    """Loop `k` is index `k`, and runs from 0 to before `extents[k]`."""

    @property
    def extents(self) -> tuple[int, ...]: ...

    def reindexed(self: _Box, extents: Sequence[int], loops: Mapping[int, Expr]) -> _Box:
        """The same over a new box, given its old loops in terms of the new ones."""


def loop_of(position: int, extent: int) -> Expr:
    return index(position) if extent > 1 else 0


def steps_of(expr: Expr) -> dict[int, int]:
    return {atom.position: k for atom, k in terms_of(expr).items() if atom.op == INDEX}


def is_linear_in(expr: Expr, loop: int) -> bool:
    return loop not in positions(uses(expr - steps_of(expr).get(loop, 0) * index(loop)))


def sliced(box: _Box, loop: int, start: int, stop: int) -> _Box:
    extents = (*box.extents[:loop], stop - start, *box.extents[loop + 1 :])
    return box.reindexed(extents, {loop: start + loop_of(loop, stop - start)})


def in_periods(box: _Box, loop: int, head: int, period: int) -> list[_Box]:
    """The whole periods after `head`, which a new last loop counts, and then the ragged ends."""
    extent = box.extents[loop]
    count = (extent - head) // period
    ends = [(0, head), (head + count * period, extent)]
    parts = [sliced(box, loop, start, stop) for start, stop in ends if start < stop]
    if count:
        extents = (*box.extents[:loop], period, *box.extents[loop + 1 :], count)
        outer = loop_of(len(box.extents), count)
        parts.insert(0, box.reindexed(extents, {loop: head + period * outer + index(loop)}))
    return parts


def fusable_pair(exprs: Sequence[Expr], extents: Sequence[int]) -> tuple[int, int] | None:
    """Two loops, neither of one iteration, that occur only as `outer * inner_extent + inner`."""
    atoms = atoms_of(exprs)
    sums = [steps_of(total) for total in (*exprs, *[arg for atom in atoms for arg in atom.args])]
    factors = {factor.position for atom in atoms for factor in atom.factors}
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


def run_of(
    where: Sequence[Clause], loop: int, extent: int
) -> tuple[Expr, Expr, tuple[Clause, ...]]:
    """A condition as `first <= loop < stop`, and the rest of its clauses."""
    first: Expr = 0
    stop: Expr = extent
    rest = []
    for clause in where:
        expr, relation = clause[0] if len(clause) == 1 else (0, "")
        if relation == "!=" or loop not in steps_of(expr) or not is_linear_in(expr, loop):
            rest.append(clause)
            continue
        for side in (expr, -expr) if relation == "==" else (expr,):
            step = steps_of(side)[loop]
            others = side - step * index(loop)
            if step > 0:
                first = apply(MAX, first, ceiling_division(-others, step))
            else:
                stop = apply(MIN, stop, apply(DIV, others, -step) + 1)
    first = apply(MIN, first, extent)
    return first, apply(MAX, stop, first), tuple(rest)
