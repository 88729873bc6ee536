"""The image and the preimage of a region, under a static map.

Axes that have nothing to do with each other are taken apart, and their answers multiplied. Each
group is cut along its digits; one that does not follow its digits is listed.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from indexalg.algebra.domain import Domain
from indexalg.algebra.predicates import normalized
from indexalg.algebra.rewriting import simplify_one
from indexalg.algebra.scope import Scope
from indexalg.algebra.totality import defined_everywhere
from indexalg.errors import UndecidedError
from indexalg.expr.arithmetic import apply, branch, for_indices, substitute
from indexalg.expr.branches import where_true
from indexalg.expr.conditions import Comparison, as_claim, conjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Expr,
    constant_of,
    independent_groups,
    positions,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, MOD
from indexalg.limits import (
    MAX_CUTS_BEFORE_LISTING,
    MAX_LISTED_FOR_REGION,
    MAX_OVERLAPPING_REGIONS,
    MAX_REGION_CUTS,
    MAX_REGIONS,
)
from indexalg.regions.loops import loop_of, sliced, steps_of
from indexalg.regions.nests import Nest, TooManyCutsError, linear_nests, linear_regions
from indexalg.regions.rows import rows_of
from indexalg.regions.slices import Region
from indexalg.regions.unions import check_count, disjoint, length_of, merged


def image(
    outputs: Sequence[Expr], domain: Domain, region: Region, is_injective: bool = False
) -> list[Region]:
    """The cells that the indices in `region` reach, as disjoint regions."""
    if not all(region):
        return []
    outputs, tests = _defined(outputs, domain)
    indices = for_indices(_counting(region))
    nest = Nest(
        tuple(map(length_of, region)), substitute(tests, indices), substitute(outputs, indices)
    )
    return _values(nest, is_injective)


def preimage(outputs: Sequence[Expr], domain: Domain, region: Region) -> list[Region]:
    """The indices that reach a cell in `region`, as disjoint regions."""
    extents = tuple(evaluate(domain.extents))
    if not all(region) or not all(extents):
        return []
    outputs, tests = _defined(outputs, domain)
    within = [each for pair in zip(outputs, region) for each in _within(*pair, extents)]
    if (left := _narrowed(tuple(map(range, extents)), within)) is None:
        return []
    box, unsettled = left
    tests += [branch(each, 1, 0) for each in unsettled]
    if not tests:
        return [box]
    indices = _counting(box)
    nest = Nest(tuple(map(length_of, box)), substitute(tests, for_indices(indices)), indices)
    return _values(nest, are_distinct=True)


def _counting(region: Region) -> tuple[Expr, ...]:
    """The indices in `region`, in loops that count from 0."""
    loops = map(loop_of, itertools.count(), map(length_of, region))
    return tuple([each.start + each.step * loop for each, loop in zip(region, loops)])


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


def _defined(outputs: Sequence[Expr], domain: Domain) -> tuple[Sequence[Expr], list[Expr]]:
    """The outputs, and 1 or 0 for each condition, with a value on the whole box."""
    tests = [branch(as_claim([clause]), 1, 0) for clause in domain.where]
    box = Scope.of_shape(evaluate(domain.extents))
    return defined_everywhere(outputs, box), list(defined_everywhere(tests, box))


def _values(whole: Nest, are_distinct: bool) -> list[Region]:
    """The values that are carried, on the iterations at which every goal is 1."""
    scope, rank = Scope.of_shape(whole.extents), len(whole.carried)
    tests = [test for test in whole.goals if scope.interval(test)[0] < 1]
    exprs = [*whole.carried, *tests]
    axes: list[int] = []
    factors = []
    for group in independent_groups(map(uses, exprs)):
        own = [k for k in group if k < rank]
        loops = positions(uses_of_all([exprs[k] for k in group]))
        nest = Nest(
            tuple([extent if k in loops else 1 for k, extent in enumerate(whole.extents)]),
            tuple([exprs[k] for k in group if k >= rank]),
            tuple([exprs[k] for k in own]) or (0,),  # with no axis, it may still be empty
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
    found = [tuple([region[k] for k in order]) for region in products]
    return sorted(found, key=lambda region: [each.start for each in region])


def _of_group(nest: Nest, are_distinct: bool) -> list[Region]:
    if (regions := _by_digits(nest, are_distinct, MAX_CUTS_BEFORE_LISTING)) is not None:
        return regions
    if (rows := rows_of(nest)).size <= MAX_LISTED_FOR_REGION:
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
    cuts = iter(range(most_cuts))
    kept = branch(conjunction([where_true(test) for test in nest.goals]), 1, 0)
    for tested in linear_nests(nest._replace(goals=(kept,)), cuts):
        for part in _where_true(tested):
            for linear in linear_nests(Nest(part.extents, part.carried), cuts):
                regions.update(dict.fromkeys(linear_regions(linear)))
                if len(regions) > MAX_REGIONS:
                    raise TooManyCutsError
    return list(regions)


def _where_true(nest: Nest) -> Iterator[Nest]:
    """The rules may have turned the test into a loop of two values."""
    (kept,) = nest.goals
    if loops := list(steps_of(kept)):
        for value in range(nest.extents[loops[0]]):
            yield from _where_true(sliced(nest, loops[0], value, value + 1))
    elif kept:
        yield nest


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
