"""The image and the preimage of a region, under a static map.

Either is the set of values of a nest. Axes that have nothing to do with each other are taken apart,
and their answers multiplied. Each group is then solved in one of two ways.

*By cuts.* For `i // 8` with `i` from 3 to 21, the loop falls into a head from 3 to 8, the whole
period from 8 to 16, and a tail. However many periods there are, they make one nest, so the work
depends on the digits and not on the extents.

*By rows*, where no few cuts make the values linear. A test such as `i + j < 100` leaves one run of
`j` for each `i`, so only those rows are listed, and not the points of the box. A rotation,
`(i + j) % n`, is such a test on each side of its wrap.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import normalized
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.errors import UndecidedError
from indexalg.expr.arithmetic import apply, branch, indicator, substitute, substituted
from indexalg.expr.branches import is_piecewise, sides_of
from indexalg.expr.conditions import Claim, Comparison, conjunction, exprs_of, mapped
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    constant_of,
    independent_groups,
    index,
    index_atom,
    positions,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import BRANCHES, DIV, INDEX, MOD
from indexalg.limits import (
    MAX_CUTS_BEFORE_LISTING,
    MAX_LISTED_FOR_REGION,
    MAX_OVERLAPPING_REGIONS,
    MAX_REGION_CUTS,
    MAX_REGIONS,
    MAX_ROW_CASES,
)
from indexalg.nests.nest import (
    Nest,
    all_loops,
    cut_loop,
    each_value,
    first_whole_period,
    fusable_pair,
    in_periods,
    is_linear_in,
    loop_of,
    row_extents,
    runs_along,
    steps_of,
    stride_of,
    turns,
    without_loop,
)
from indexalg.regions.slices import Region, check_count, covering, disjoint, length_of, merged


class TooManyCutsError(Exception):
    pass


def image(
    outputs: Sequence[Expr], domain: Domain, region: Region, is_injective: bool = False
) -> list[Region]:
    """The cells that the indices in `region` reach, as disjoint regions."""
    if not all(region):
        return []
    return _values(restricted(nest_of(outputs, domain), region), is_injective)


def preimage(outputs: Sequence[Expr], domain: Domain, region: Region) -> list[Region]:
    """The indices that reach a cell in `region`, as disjoint regions."""
    if not all(region) or domain.is_empty:
        return []
    extents, cell, stored = nest_of(outputs, domain)
    within = [each for pair in zip(cell, region) for each in _within(*pair, extents)]
    if (left := _narrowed(tuple(map(range, extents)), within)) is None:
        return []
    box, unsettled = left
    if not (where := (*stored, *unsettled)):
        return [box]
    return _values(restricted(Nest(extents, all_loops(len(box)), where), box), are_distinct=True)


def nest_of(outputs: Sequence[Expr], domain: Domain) -> Nest:
    nest = Nest(tuple(evaluate(domain.extents)), tuple(outputs), tuple(domain.where))
    return nest.defined_everywhere()


def restricted(nest: Nest, region: Region) -> Nest:
    """With loops that count through `region` from 0."""
    extents = list(map(length_of, region))
    loops = {k: each.start + each.step * loop_of(k, extents[k]) for k, each in enumerate(region)}
    return nest.reindexed(extents, loops)


@functools.lru_cache(maxsize=1024)  # the chunks of an array share their ranges
def _within(output: Expr, values: range, extents: tuple[int, ...]) -> tuple[Comparison, ...]:
    """That `output` is one of `values`. Low digits that cannot matter are dropped."""
    scope, first, stop = Scope.of_shape(extents), values[0], values[-1] + 1
    unit = math.gcd(first, stop)
    block = simplify_one(scope, apply(DIV, output, unit)) if unit > 1 else output
    tests = [Comparison(block - first // unit), Comparison(stop // unit - 1 - block)]
    if values.step > 1 and values[1:]:
        tests.append(Comparison(apply(MOD, output - first, values.step), "=="))
    return tuple([normalized(scope, each) for each in tests])


def _values(whole: Nest, are_distinct: bool) -> list[Region]:
    """The values on the iterations that meet the condition."""
    scope, rank = whole.scope(), len(whole.values)
    tests = {test: each for each in whole.where if scope.interval(test := indicator(each))[0] < 1}
    exprs = [*whole.values, *tests]
    axes: list[int] = []
    factors = []
    for group in independent_groups(map(uses, exprs)):
        own = [k for k in group if k < rank]
        nest = Nest(
            _read_by(whole, [exprs[k] for k in group]),
            tuple([exprs[k] for k in own]) or (0,),  # with no axis, it may still be empty
            tuple([tests[exprs[k]] for k in group if k >= rank]),
        )
        regions = _of_group(nest, are_distinct and bool(own))
        if not regions:
            return []
        if own:
            axes += own
            factors.append(regions)
    check_count(math.prod(map(len, factors)))
    order = np.argsort(axes).tolist()
    products = (sum(parts, ()) for parts in itertools.product(*factors))
    regions = [tuple([region[k] for k in order]) for region in products]
    return sorted(regions, key=lambda region: [each.start for each in region])


def _of_group(nest: Nest, are_distinct: bool) -> list[Region]:
    if (regions := _by_digits(nest, are_distinct, MAX_CUTS_BEFORE_LISTING)) is not None:
        return regions
    if (rows := _rows_of(nest)).size <= MAX_LISTED_FOR_REGION:
        return rows.regions()
    if (regions := _by_digits(nest, are_distinct, MAX_REGION_CUTS)) is not None:
        return regions
    raise UndecidedError(
        f"the digits of the map give no short answer, and {rows.size} rows of indices are more "
        f"than the limit of {MAX_LISTED_FOR_REGION} that are listed; ask for a smaller region, "
        "or make the layout on a smaller shape"
    )


def _by_digits(nest: Nest, are_distinct: bool, most_cuts: int) -> list[Region] | None:
    with contextlib.suppress(TooManyCutsError):
        regions = _by_cuts(nest, most_cuts)
        if are_distinct:
            return merged(regions)
        if len(regions) <= MAX_OVERLAPPING_REGIONS:
            return merged(disjoint(regions))
    return None


def _by_cuts(nest: Nest, most_cuts: int) -> list[Region]:
    regions: dict[Region, None] = {}
    for linear in linear_parts(nest, most_cuts):
        regions.update(dict.fromkeys(_linear_regions(linear)))
        if len(regions) > MAX_REGIONS:
            raise TooManyCutsError
    return list(regions)


def linear_parts(nest: Nest, most_cuts: int) -> Iterator[Nest]:
    """Boxes with linear values, which together do each iteration that meets the condition once."""
    cuts = iter(range(most_cuts))
    with_test = Nest(nest.extents, (indicator(*nest.where), *nest.values))
    for tested in _linear_nests(with_test, 1, cuts):
        for part in _where_true(tested):
            yield from _linear_nests(part, len(part.values), cuts)


def _where_true(nest: Nest) -> Iterator[Nest]:
    """The first value is the test, which the rules may have turned into a loop of two values."""
    if loops := list(steps_of(nest.values[0])):
        for part in each_value(nest, loops[0]):
            yield from _where_true(part)
    elif nest.values[0]:
        yield Nest(nest.extents, nest.values[1:])


def _narrowed(box: Region, tests: Sequence[Comparison]) -> tuple[Region, list[Comparison]] | None:
    """A box that still holds all that meet `tests`, and those tests that it does not settle.

    It is `None` if no index is left.

    >>> from indexalg.expr.form import index
    >>> _narrowed((range(9), range(9)), [Comparison(index(0) - 2), Comparison(4 - index(0))])
    ((range(2, 5), range(0, 9)), [])
    """
    ranges, unsettled = list(box), []
    for test in sorted(tests, key=lambda test: len(terms_of(test.expr))):
        steps = steps_of(test.expr)
        if test.relation != ">=" or len(steps) < len(terms_of(test.expr)):
            unsettled.append(test)
            continue
        highs = [step * ranges[axis][-1 if step > 0 else 0] for axis, step in steps.items()]
        slack = constant_of(test.expr) + sum(highs)
        if slack < 0:
            return None
        for axis, step in steps.items():
            kept = slack // abs(step) + 1
            ranges[axis] = ranges[axis][-kept:] if step > 0 else ranges[axis][:kept]
        if len(steps) > 1:
            unsettled.append(test)
    return tuple(ranges), unsettled


# By cuts


def _linear_nests(whole: Nest, goals: int, cuts: Iterator[int]) -> Iterator[Nest]:
    """Nests that together do each iteration of `whole` once, with the first `goals` values linear.

    Each cut takes one item from `cuts`.
    """
    pending = [_fused(whole, goals)]
    while pending:
        nest = pending.pop()
        if _obstacle(nest.values[:goals]) is not None:
            nest = nest.with_exprs([*nest.simplified(nest.values[:goals]), *nest.values[goals:]])
        if (atom := _obstacle(nest.values[:goals])) is None:
            yield nest
            continue
        for part in _cut(nest, goals, atom):
            if next(cuts, None) is None:
                raise TooManyCutsError
            pending.append(part)


def _fused(nest: Nest, goals: int) -> Nest:
    """Two loops that the goals read only as one number become one loop."""
    while pair := fusable_pair(nest.values[:goals], _read_by(nest, nest.values[:goals])):
        (outer, inner), extents = pair, list(nest.extents)
        digits = {
            index_atom(outer): apply(DIV, index(inner), extents[inner]),
            index_atom(inner): apply(MOD, index(inner), extents[inner]),
        }
        extents[outer], extents[inner] = 1, extents[outer] * extents[inner]
        whole = substitute(nest.values[:goals], {index_atom(outer): 0})
        nest = Nest(tuple(extents), whole + substitute(nest.values[goals:], digits))
    return nest


def _read_by(nest: Nest, exprs: Sequence[Expr]) -> tuple[int, ...]:
    """The extents, with 1 for each loop that `exprs` do not read."""
    read = positions(uses_of_all(exprs))
    return tuple([extent if loop in read else 1 for loop, extent in enumerate(nest.extents)])


def _obstacle(exprs: Sequence[Expr]) -> Atom | None:
    """An atom that is not linear, though its operands are. Of a branch, only the test counts."""
    for atom in itertools.chain(*map(terms_of, exprs)):
        if atom.op != INDEX:
            operands = atom.args[:2] if atom.op in BRANCHES else atom.args
            return _obstacle([*operands, *[each.form for each in atom.factors]]) or atom
    return None


def _cut(nest: Nest, goals: int, atom: Atom) -> Iterator[Nest]:
    if atom.op in (DIV, MOD) and isinstance(divisor := atom.args[1], int):
        return _at_periods(nest, atom.args[0] if divisor > 0 else -atom.args[0], abs(divisor))
    if is_piecewise(atom):
        test = sides_of(atom)[0].expr  # an equation turns twice: at 0, and at 1
        return _at_threshold(nest, test if nest.ends(test)[0] < 0 else test - 1)
    if parts := next(_around_doubt(nest, nest.values[:goals]), None):
        return iter(parts)
    return each_value(nest, min(positions(atom.uses), key=nest.extents.__getitem__))


def _at_periods(nest: Nest, number: Expr, divisor: int) -> Iterator[Nest]:
    """Split a loop that runs through several periods, or else cut where the next one begins."""
    for loop, step in sorted(steps_of(number).items(), key=lambda item: -abs(item[1])):
        period, extent = divisor // math.gcd(step, divisor), nest.extents[loop]
        if 1 < period < extent:
            least, most = nest.ends(without_loop(number, loop))
            head = first_whole_period(least if step > 0 else most, step, divisor)
            yield from in_periods(nest, loop, head, period)
            return
    yield from _at_threshold(nest, number - (nest.ends(number)[0] // divisor + 1) * divisor)


def _at_threshold(nest: Nest, test: Expr) -> Iterator[Nest]:
    """Cut the loop that moves `test` most: where it is negative, where not, and in between."""
    if not (steps := steps_of(test)):
        raise TooManyCutsError
    loop = max(steps, key=lambda loop: (abs(steps[loop]), -nest.extents[loop], -loop))
    first, last = turns(nest, test, loop)
    return cut_loop(nest, loop, range(first, last + 1))


def _around_doubt(nest: Nest, goals: Sequence[Expr]) -> Iterator[list[Nest]]:
    """Cut off where bounds settle a test, so that a xor is listed only at the edge of a region."""
    scope = nest.scope()
    for atom in filter(is_piecewise, atoms_of(goals)):
        test = sides_of(atom)[0].expr
        for loop in steps_of(test):
            least, greatest = scope.interval(without_loop(test, loop))
            if is_linear_in(test, loop) and isinstance(least, int) and isinstance(greatest, int):
                places = turns(nest, test, loop, (least, greatest))
                if len(parts := list(cut_loop(nest, loop, places))) > 1:
                    yield parts


def _linear_regions(nest: Nest) -> Iterator[Region]:
    """The values, which are linear. A loop that is no slice of a single axis is listed."""
    rows = [steps_of(goal) for goal in nest.values]
    loops = [loop for row in rows for loop in row]
    shared = [loop for loop in dict.fromkeys(loops) if loops.count(loop) > 1]
    own = [{loop: k for loop, k in row.items() if loop not in shared} for row in rows]
    axes = [_runs(row, nest.extents) for row in own]
    listed = [range(nest.extents[loop]) for loop in shared]
    choices_of_start = itertools.chain(listed, *[runs[1:] for runs in axes])
    if math.prod(map(length_of, choices_of_start)) > MAX_REGIONS:
        raise TooManyCutsError
    at_first = substitute(nest.values, {index_atom(loop): 0 for loop in shared})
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


# By rows


class _Rows(NamedTuple):
    """Each row of `extents` has a run of values for each case, which goes along `axis`."""

    extents: tuple[int, ...]
    axis: int
    cases: Sequence[Sequence[Expr]]  # the length of the run, and then its first value

    @property
    def size(self) -> int:
        return math.prod(self.extents) * len(self.cases)

    def regions(self) -> list[Region]:
        lengths, *columns = [np.concatenate(parts) for parts in zip(*self._runs())]
        return covering(columns, self.axis, lengths)

    def _runs(self) -> Iterator[list[Any]]:
        for chunk in StaticDomain([0] * len(self.extents), self.extents).chunks():
            for columns in map(chunk.values, self.cases):
                is_kept = columns[0] > 0
                yield [column[is_kept] for column in columns]


def _rows_of(nest: Nest) -> _Rows:
    """With runs of the longest loop that has them, or else with each point as a row."""
    cases = list(_cases(nest))
    for loop in sorted(range(len(nest.extents)), key=lambda k: (-nest.extents[k], -k)):
        if nest.extents[loop] > len(cases) and (rows := _along(cases, loop)):
            return rows
    return _Rows(nest.extents, len(nest.values) - 1, [[indicator(*nest.where), *nest.values]])


def _along(cases: Sequence[Nest], loop: int) -> _Rows | None:
    columns, axes = [], set()
    for case in cases:
        _, first, stop, rest = runs = runs_along(case, loop)
        moved = [k for k, value in enumerate(case.values) if loop in positions(uses(value))]
        if len(moved) != 1 or loop in positions(uses_of_all(exprs_of(rest))):
            return None
        step = stride_of(case.values[moved[0]], loop)
        if abs(step) != 1 or not is_linear_in(case.values[moved[0]], loop):
            return None
        lowest = substitute(case.values, {index_atom(loop): first if step > 0 else stop - 1})
        columns.append([branch(conjunction(rest), stop - first, 0), *lowest])
        axes.add(moved[0])
    return _Rows(row_extents(case, runs), axes.pop(), columns) if len(axes) == 1 else None


def _cases(nest: Nest) -> Iterator[Nest]:
    """A nest for each choice of the quotients that have few values."""
    scope = nest.scope()
    wraps = _wraps(nest, scope)
    for quotients in itertools.product(*wraps.values()):
        chosen: dict[Atom, Expr] = {}
        where: list[Claim] = []
        for atom, quotient in zip(wraps, quotients):
            rest = atom.args[0] - quotient * atom.args[1]
            chosen[atom] = quotient if atom.op == DIV else rest
            where += [Comparison(rest), Comparison(atom.args[1] - 1 - rest)]
        where += substituted(nest.where, chosen)
        plain = [mapped(claim, functools.partial(normalized, scope)) for claim in where]
        yield Nest(nest.extents, substitute(nest.values, chosen), tuple(plain))


def _wraps(nest: Nest, scope: Scope) -> dict[Atom, range]:
    """Divisions of a sum of loops, or of its high digits, each with its few quotients."""
    wraps: dict[Atom, range] = {}
    for atom in atoms_of(nest.exprs):
        if atom.op in (DIV, MOD) and isinstance(divisor := atom.args[1], int) and divisor > 0:
            is_sum = all(each.op in (INDEX, DIV) for each in atoms_of([atom.args[0]]))
            if is_sum and len(positions(atom.uses)) > 1:
                least, greatest = (int(end) // divisor for end in scope.interval(atom.args[0]))
                if (greatest - least + 1) * math.prod(map(len, wraps.values())) <= MAX_ROW_CASES:
                    wraps[atom] = range(least, greatest + 1)
    return wraps
