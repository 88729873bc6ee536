"""What a map reaches: how many cells, and whether two indices reach the same one.

The footprint of an injective map is its count. Any other is first made smaller, in three ways that
keep the number of cells. For a window of 3 by 3 over `n` by `n` indices, in rows of the length `P`:

    P*(y + a) + x + b    absorb a loop into one that it only shifts, so `y + a` has `n + 2` values
    P*y + x              cut a sum where its low terms never carry, here if `n + 2 <= P`
    y, x                 take apart what shares no index, and multiply: `(n + 2)**2`

What is left is counted as the cells that a right inverse serves, or as regions.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.deciding import find_witness, is_proved
from indexalg.algebra.domain.domain import Domain, from_zero
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import implies
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.polynomials import exact_quotient
from indexalg.algebra.simplify.rewriting import readable
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import apply, branch, ceiling_division, substitute, substituted
from indexalg.expr.conditions import Claim, Comparison, conjunction, disjunction, exprs_of, tidied
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Expr,
    atoms_of,
    has_indices,
    independent_groups,
    index,
    index_atom,
    is_index,
    linear,
    operands_in,
    positions,
    size,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX
from indexalg.expr.tables import declared_in
from indexalg.inversion.collisions import (
    Access,
    Collision,
    decide_collision,
    distinct_rows,
    repeated_row,
)
from indexalg.iterators.digits import find_cut
from indexalg.iterators.extremes import maximize
from indexalg.limits import MAX_ENUMERATED, MAX_LISTED_FOR_REGION, MAX_TABULATED
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import keeping_sizes, on_common_sizes
from indexalg.regions.mapping import image
from indexalg.regions.slices import length_of


def footprint(layout: Analysis) -> Expr:
    domain = layout.domain
    known = domain.sizes.scope
    filled = [Comparison(n - 1) for n in domain.extents if not known.is_positive(n)]
    if filled and not _may_hold(domain, conjunction(filled)):
        return 0
    count = _reached(_variant(layout, layout.outputs, domain.extents, domain.where, filled))
    return readable([_either(known, conjunction(filled), count, 0)])[0]


def _may_hold(domain: Domain, on_sizes: Claim) -> bool:
    with contextlib.suppress(UndecidedError), attempt(1 / 2):
        return find_witness(domain.with_box((), ()), on_sizes) is not None
    return True


def _either(known: Scope, test: Claim, then: Expr, otherwise: Expr) -> Expr:
    """A branch, unless one side is shown to be right on the other side too."""
    for side, elsewhere in ((then, test.negated()), (otherwise, test)):
        is_defined = defined_everywhere([side], known)[0] == side
        if is_defined and implies(known, elsewhere, Comparison(then - otherwise, "==")):
            return side
    return branch(test, then, otherwise)


def _variant(
    layout: Analysis,
    outputs: Sequence[Expr],
    extents: Sequence[Expr],
    where: Sequence[Claim],
    assumed: Sequence[Claim] = (),
) -> Analysis:
    """Another map at the same sizes. An index that nothing reads keeps one value."""
    read = positions(uses_of_all([*outputs, *exprs_of(where)]))
    shape = [extent if k in read else 1 for k, extent in enumerate(extents)]
    formula = layout.formula.with_outputs(outputs, (), layout.symbols)
    condition = [*layout.domain.sizes.assumptions(), *assumed]
    variant = Analysis(formula, from_zero(shape), condition, layout.symbols, where=where)
    return keeping_sizes(variant, [layout])


def _reached(layout: Analysis) -> Expr:
    """The footprint, where no extent is 0."""
    domain, known = layout.domain, layout.domain.sizes.scope
    zeros = {size: 0 for size in known.limits if known.atom_interval(size) == (0, 0)}
    outputs, where = list(filter(has_indices, substitute(layout.outputs, zeros))), domain.where
    if not outputs:
        return minimum(known, domain.count, 1)
    masks = [*map(uses, outputs), *[uses_of_all(exprs_of([claim])) for claim in where]]
    if len(groups := independent_groups([mask & ~USES_SIZES for mask in masks])) > 1:
        parts = [
            (
                [outputs[k] for k in group if k < len(outputs)],
                [c for k, c in enumerate(where, len(outputs)) if k in group],
            )
            for group in groups
        ]
        return math.prod([_reached(_variant(layout, o, domain.extents, w)) for o, w in parts])
    if (coarser := _by_blocks(layout)) is not None:
        return _reached(coarser)
    shifts = list(_shifts(layout))
    for shift in shifts:
        if shows(known, shift.is_gapless(domain)):
            return _reached(shift.absorbed(layout))
    for k, output in enumerate(outputs):
        if cut := find_cut(layout.scope, linear(output)[0]):
            digits = [*outputs[:k], cut.high, cut.low, *outputs[k + 1 :]]
            return _reached(_variant(layout, digits, domain.extents, where))
    if _has_an_inverse(layout, outputs):
        return domain.count
    if not where and len(outputs) == 1 and (count := _of_two_strides(outputs[0], domain)):
        return count
    strides = [stride for output in outputs for stride in linear(output)[0].values()]
    may_be_zero = [k for k in strides if known.proves(k) and not known.is_positive(k)]
    tests = [shift.is_gapless(domain) for shift in shifts]
    for test in [*tests, *[Comparison(stride - 1) for stride in may_be_zero]]:
        if {test, test.negated()}.isdisjoint(layout.condition) and uses(test.expr):
            sides = [side for side in (test, test.negated()) if _may_hold(domain, side)]
            cases = [_reached(_variant(layout, outputs, domain.extents, where, [s])) for s in sides]
            return _either(known, test, cases[0], cases[-1])
    return _by_cells(layout)


def _has_an_inverse(layout: Analysis, outputs: Sequence[Expr]) -> bool:
    """The whole box is tried first, as it has a shape sooner than a part of it does."""

    def is_solved(each: Analysis) -> bool:
        return each.derive(each.spanned_cells(False), gives_up_early=True).solution is not None

    extents = layout.domain.extents
    if layout.domain.where:
        with contextlib.suppress(IndexAlgError), attempt(1 / 3):
            box = _variant(layout, outputs, extents, ())
            if box.domain.extents == extents and is_solved(box):
                return True
    with contextlib.suppress(IndexAlgError), attempt(1 / 3):
        return is_solved(layout)
    return False


def _by_blocks(layout: Analysis) -> Analysis | None:
    """With an index that occurs only as `i // B` replaced by one that counts the blocks."""
    exprs, extents = [*layout.outputs, *exprs_of(layout.where)], list(layout.domain.extents)
    for atom in atoms_of(exprs):
        if atom.op == DIV and is_index(atom.args[0]) and not has_indices(block := atom.args[1]):
            (k,), others = positions(atom.uses), substitute(exprs, {atom: size("block")})
            is_alone = k not in positions(uses_of_all(others))
            if is_alone and layout.domain.sizes.scope.is_positive(block):
                extents[k], blocks = ceiling_division(extents[k], block), {atom: index(k)}
                where = tidied(substituted(layout.where, blocks))
                return _variant(layout, substitute(layout.outputs, blocks), extents, where)
    return None


def _of_two_strides(output: Expr, domain: Domain) -> Expr | None:
    """In `2*o + 3*k`, an index repeats a cell just if `(o - 3, k + 2)` is an index too."""
    strides = linear(output)[0]
    steps = [abs(k) for atom, k in strides.items() if atom.op == INDEX and isinstance(k, int)]
    if not len(steps) == len(strides) == 2:
        return None
    extents, known = [domain.extents[atom.position] for atom in strides], domain.sizes.scope
    left = [maximum(known, n - k // math.gcd(*steps), 0) for n, k in zip(extents, steps[::-1])]
    return math.prod(extents) - math.prod(left)


class _Shift(NamedTuple):
    """A step of the loop `outer` does what `sign * steps` steps of the loop `inner` do."""

    inner: int
    outer: int
    sign: int
    steps: Expr

    def is_gapless(self, domain: Domain) -> Comparison:
        return Comparison(domain.extents[self.inner] - self.steps)

    def absorbed(self, layout: Analysis) -> Analysis:
        """With the inner loop run so far that the outer one stays at its lowest end."""
        extents = list(layout.domain.extents)
        last = extents[self.outer] - 1
        extents[self.inner] += self.steps * last
        lowest = {index_atom(self.outer): 0 if self.sign > 0 else last}
        where = tidied(substituted(layout.where, lowest))
        return _variant(layout, substitute(layout.outputs, lowest), extents, where)


def _shifts(layout: Analysis) -> Iterator[_Shift]:
    exprs, known = (*layout.outputs, *exprs_of(layout.where)), layout.domain.sizes.scope
    sums = [linear(each)[0] for each in (*exprs, *operands_in(exprs))]
    for inner, outer in itertools.permutations(map(index_atom, positions(uses_of_all(exprs))), 2):
        strides = next((each for each in sums if inner in each and outer in each), None)
        steps = strides and exact_quotient(strides[outer], strides[inner])
        if not steps or not (sign := known.sign(steps)):
            continue
        if substitute(exprs, {inner: inner.form + steps * outer.form, outer: 0}) == exprs:
            yield _Shift(inner.position, outer.position, sign, sign * steps)


def _by_cells(layout: Analysis) -> Expr:
    domain = layout.domain
    if domain.static(layout.outputs) is not None:
        with contextlib.suppress(UndecidedError), attempt(1 / 2):
            regions = image(layout.outputs, domain, tuple(map(range, evaluate(domain.extents))))
            return sum([math.prod(map(length_of, region)) for region in regions])
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):
        cells = layout.spanned_cells(False)
        is_reached = layout.right_inverse(cells).padding.negated()
        return cells.with_where(tidied([is_reached])).count
    if (points := domain.listable(layout.outputs, MAX_LISTED_FOR_REGION)) is not None:
        return len(distinct_rows(points.values(layout.outputs)))
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):
        if (length := _unbroken_length(layout)) is not None:
            return length
    with contextlib.suppress(IndexAlgError):
        if layout.is_injective:
            return domain.count
    raise UndecidedError("no formula was found for how many cells are reached")


def _unbroken_length(layout: Analysis) -> Expr | None:
    """One output that no step of an index moves by more than 1 skips no value between its ends."""
    domain, (output, *others) = layout.domain, layout.outputs
    if others or domain.where:
        return None
    for k in positions(uses(output)):
        step = substitute([output], {index_atom(k): index(k) + 1})[0] - output
        is_short = conjunction([Comparison(1 - step), Comparison(1 + step)])
        is_last = Comparison(index(k) + 1 - domain.stops[k])
        if not is_proved(domain, disjunction([is_last, is_short])):
            return None
    maxima = maximize(domain, output), maximize(domain, -output)
    ends = [end for end, is_exact in maxima if is_exact and end is not None]
    return sum(ends) + 1 if len(ends) == 2 else None


# Two indices at one cell


def find_overlap(first: Analysis, second: Analysis) -> Collision | None:
    """An index of each layout, at sizes that both allow."""
    ranks = len(first.outputs), len(second.outputs)
    if ranks[0] != ranks[1]:
        raise IndexAlgError(
            f"the cells of one layout have rank {ranks[0]}, and the other's {ranks[1]}"
        )
    common = on_common_sizes(first, second).sizes
    claims = [*first.where, *second.where, *common.condition]
    tables = declared_in([*first.outputs, *second.outputs, *exprs_of(claims)])
    sizes = Sizes(common.limits, common.condition, common.nonempty, tables)
    one, other = [Access(each.outputs, each.domain.with_sizes(sizes)) for each in (first, second)]
    return _collision(one, other)


def in_wider_cells(layout: Analysis, itemsize: int, other: int) -> Analysis:
    """Over the same memory, in elements of `other` bytes if those are wider than its own."""
    if other <= itemsize:
        return layout
    if other % itemsize:
        raise IndexAlgError(f"elements of {itemsize} and {other} bytes differ; view both as bytes")
    outputs = [apply(DIV, output, other // itemsize) for output in layout.outputs]
    formula = layout.formula.with_outputs(outputs, (), layout.symbols)
    return Analysis(formula, layout.ranges, layout.condition, layout.symbols)


def find_race(layout: Analysis, parallel: Sequence[int]) -> Collision | None:
    """Two indices of one cell that differ on one of the axes `parallel`."""
    with contextlib.suppress(IndexAlgError), attempt(1 / 3):
        derivation = layout.derive(layout.spanned_cells(False), gives_up_early=True)
        known = [fact.expr for fact in derivation.known]  # the cell gives these indices
        if derivation.solution or all(index(axis) in known for axis in parallel):
            return None
    access = Access(layout.outputs, layout.domain)
    return _collision(access, access, parallel)


def _collision(
    one: Access, other: Access, parallel: Sequence[int] | None = None
) -> Collision | None:
    """Few indices are listed sooner than a proof is found. More are listed where none is."""
    read = list(map(index, parallel or ()))
    accesses = [one, other] if parallel is None else [one]
    boxes = [each.domain.listable([*each.outputs, *read], MAX_ENUMERATED) for each in accesses]
    listed = [] if one.domain.sizes or None in boxes else [box for box in boxes if box]
    if not listed:
        return decide_collision(one, other, parallel)
    if max([box.size for box in listed]) > MAX_TABULATED:
        with contextlib.suppress(UndecidedError), attempt(1 / 2, is_extra=True):
            return decide_collision(one, other, parallel)
    # One index is kept for each cell of each thread, or of each layout. Then no cell may repeat.
    owners: list[tuple[StaticDomain, Any]] = []
    cells = []
    for access, points in zip(accesses, listed):
        columns = points.values([0, *access.outputs, *read])
        owners.append((points, kept := distinct_rows(columns)))
        cells.append([column[kept] for column in columns[: 1 + len(access.outputs)]])
    columns = [np.concatenate(parts) for parts in zip(*cells)]
    if (rows := repeated_row(columns, len(columns[0]))) is None:
        return None
    (mine, kept), (theirs, others) = owners[0], owners[-1]
    first, second = mine.point(kept[rows[0]]), theirs.point(others[rows[1] - len(columns[0])])
    return Collision(first, second, {}, evaluate(one.outputs, first))
