"""Cut a nest of loops until some expressions are linear in it.

For `i // 8` with `i` from 3 to 21, the loop falls into a head from 3 to 8, the whole period from 8
to 16, and a tail. However many periods there are, they make one nest, so the work depends on the
digits and not on the extents.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from indexalg.algebra.rewriting import narrowing_bits, simplify_all
from indexalg.algebra.scope import Scope
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.branches import is_piecewise, sides_of
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    constant_of,
    index,
    index_atom,
    positions,
    terms_of,
    uses_of_all,
)
from indexalg.expr.operators import BRANCHES, DIV, INDEX, MOD
from indexalg.limits import MAX_REGIONS
from indexalg.regions.loops import fusable_pair, in_periods, is_linear_in, sliced, steps_of
from indexalg.regions.slices import Region
from indexalg.regions.unions import length_of


class TooManyCutsError(Exception):
    pass


class Nest(NamedTuple):
    """Loop `k` runs from 0 to before `extents[k]`. The cuts are for `goals` alone."""

    extents: tuple[int, ...]
    goals: tuple[Expr, ...]
    carried: tuple[Expr, ...] = ()

    def reindexed(self, extents: Sequence[int], loops: Mapping[int, Expr]) -> Nest:
        values = {index_atom(loop): value for loop, value in loops.items()}
        goals, carried = substitute(self.goals, values), substitute(self.carried, values)
        return Nest(tuple(extents), goals, carried)

    def ends(self, expr: Expr) -> tuple[int, int]:
        """The least and the greatest value of a linear expression."""
        reaches = [k * (self.extents[loop] - 1) for loop, k in steps_of(expr).items()]
        least = constant_of(expr) + sum([reach for reach in reaches if reach < 0])
        return least, least + sum(map(abs, reaches))


def linear_nests(whole: Nest, cuts: Iterator[int]) -> Iterator[Nest]:
    """Nests in which the goals are linear, and that together do each iteration of `whole` once.

    Each cut takes one item from `cuts`.
    """
    pending = [_fused(whole)]
    while pending:
        nest = _settled(pending.pop())
        if (atom := _obstacle(nest.goals)) is None:
            yield nest
            continue
        for part in _cut(nest, atom):
            if next(cuts, None) is None:
                raise TooManyCutsError
            pending.append(part)


def _settled(nest: Nest) -> Nest:
    if _obstacle(nest.goals) is None:
        return nest
    scope = Scope.of_shape(nest.extents)
    narrowed = substitute(nest.goals, {}, functools.partial(narrowing_bits, scope))
    return nest._replace(goals=tuple(simplify_all(scope, narrowed)))


def _fused(nest: Nest) -> Nest:
    """Two loops that the goals read only as one number become one loop."""
    while pair := fusable_pair(nest.goals, _read_extents(nest)):
        (outer, inner), extents = pair, list(nest.extents)
        digits = {
            index_atom(outer): apply(DIV, index(inner), extents[inner]),
            index_atom(inner): apply(MOD, index(inner), extents[inner]),
        }
        extents[outer], extents[inner] = 1, extents[outer] * extents[inner]
        goals = substitute(nest.goals, {index_atom(outer): 0})
        nest = Nest(tuple(extents), goals, substitute(nest.carried, digits))
    return nest


def _read_extents(nest: Nest) -> list[int]:
    read = positions(uses_of_all(nest.goals))
    return [extent if loop in read else 1 for loop, extent in enumerate(nest.extents)]


def _obstacle(exprs: Sequence[Expr]) -> Atom | None:
    """An atom that is not linear, though its operands are. Of a branch, only the test counts."""
    for atom in itertools.chain(*map(terms_of, exprs)):
        if atom.op != INDEX:
            operands = atom.args[:2] if atom.op in BRANCHES else atom.args
            return _obstacle([*operands, *[each.form for each in atom.factors]]) or atom
    return None


def _cut(nest: Nest, atom: Atom) -> Iterator[Nest]:
    if atom.op in (DIV, MOD) and isinstance(divisor := atom.args[1], int):
        return _at_periods(nest, atom.args[0] if divisor > 0 else -atom.args[0], abs(divisor))
    if is_piecewise(atom):
        test = sides_of(atom)[0].expr  # an equation turns twice: at 0, and at 1
        return _at_threshold(nest, test if nest.ends(test)[0] < 0 else test - 1)
    if parts := next(_around_doubt(nest), None):
        return iter(parts)
    loop = min(positions(atom.uses), key=lambda loop: nest.extents[loop])
    return (sliced(nest, loop, value, value + 1) for value in range(nest.extents[loop]))


def _at_periods(nest: Nest, number: Expr, divisor: int) -> Iterator[Nest]:
    """Split a loop that runs through several periods, or else cut where the next one begins."""
    for loop, step in sorted(steps_of(number).items(), key=lambda item: -abs(item[1])):
        period, extent = divisor // math.gcd(step, divisor), nest.extents[loop]
        if not 1 < period < extent:
            continue
        least, most = nest.ends(number - step * index(loop))
        room = -least % divisor if step > 0 else (most + 1) % divisor
        yield from in_periods(nest, loop, -(-room // abs(step)) % period, period)
        return
    yield from _at_threshold(nest, number - (nest.ends(number)[0] // divisor + 1) * divisor)


def _at_threshold(nest: Nest, test: Expr) -> Iterator[Nest]:
    """Cut the loop that moves `test` most: where it is negative, where not, and in between."""
    if not (steps := steps_of(test)):
        raise TooManyCutsError
    loop = max(steps, key=lambda loop: (abs(steps[loop]), -nest.extents[loop]))
    extent = nest.extents[loop]
    first, last = _turns(nest.ends(test - steps[loop] * index(loop)), steps[loop], extent)
    for start, stop in itertools.pairwise(itertools.chain([0], range(first, last + 1), [extent])):
        if start < stop:
            yield sliced(nest, loop, start, stop)


def _around_doubt(nest: Nest) -> Iterator[list[Nest]]:
    """Cut off where bounds settle a test, so that a xor is listed only at the edge of a region."""
    scope = Scope.of_shape(nest.extents)
    for atom in filter(is_piecewise, atoms_of(nest.goals)):
        test = sides_of(atom)[0].expr
        for loop, step in steps_of(test).items():
            least, greatest = scope.interval(test - step * index(loop))
            if is_linear_in(test, loop) and isinstance(least, int) and isinstance(greatest, int):
                extent = nest.extents[loop]
                edges = sorted({0, *_turns((least, greatest), step, extent), extent})
                if len(edges) > 2:
                    yield [sliced(nest, loop, *pair) for pair in itertools.pairwise(edges)]


def _turns(ends: tuple[int, int], step: int, extent: int) -> list[int]:
    """The iterations at which `end + step * loop` changes its sign, the earlier first."""
    turns = [-(end // step) if step > 0 else end // -step + 1 for end in ends]
    return sorted([min(max(turn, 0), extent) for turn in turns])


def linear_regions(nest: Nest) -> Iterator[Region]:
    """The values of linear goals. A loop that is no slice of a single axis is listed."""
    rows = [steps_of(goal) for goal in nest.goals]
    loops = [loop for row in rows for loop in row]
    shared = [loop for loop in dict.fromkeys(loops) if loops.count(loop) > 1]
    own = [{loop: k for loop, k in row.items() if loop not in shared} for row in rows]
    axes = [_runs(row, nest.extents) for row in own]
    listed = [range(nest.extents[loop]) for loop in shared]
    if (
        math.prod(map(length_of, itertools.chain(listed, *[runs[1:] for runs in axes])))
        > MAX_REGIONS
    ):
        raise TooManyCutsError
    at_first = substitute(nest.goals, {index_atom(loop): 0 for loop in shared})
    lowest = [nest.ends(goal)[0] for goal in at_first]
    for values in itertools.product(*listed):
        choices = []
        for base, row, (longest, *others) in zip(lowest, rows, axes):
            fixed = sum([row.get(loop, 0) * value for loop, value in zip(shared, values)])
            starts = [base + fixed + sum(each) for each in itertools.product(*others)]
            choices.append([range(at, at + longest.stop, longest.step) for at in starts])
        yield from itertools.product(*choices)


def _runs(steps: Mapping[int, int], extents: Sequence[int]) -> list[range]:
    """Ranges from 0, the longest first, whose sums are those of the loops."""
    runs: list[range] = []
    for step, extent in sorted([(abs(k), extents[loop]) for loop, k in steps.items()]):
        if runs and not step % runs[-1].step and step <= runs[-1].stop:
            runs[-1] = range(0, runs[-1].stop + step * (extent - 1), runs[-1].step)
        else:
            runs.append(range(0, step * extent, step))
    return sorted(runs, key=length_of, reverse=True) or [range(1)]
