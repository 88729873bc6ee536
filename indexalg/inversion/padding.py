"""From exact requirements to a predicate that a person would write."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.sizes import divisor_sizes
from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import defined_everywhere, follows, normalized
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.polynomials import common_factor, divides
from indexalg.algebra.simplify.rewriting import length, simplify_all, simplify_one
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_indices, substitute, substituted
from indexalg.expr.branches import as_comparison, is_piecewise
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import (
    USES_SIZES,
    Expr,
    atoms_of,
    divisions,
    has_indices,
    independent_groups,
    index,
    is_index,
    linear,
    terms_of,
    uses,
)
from indexalg.expr.operators import INDEX, ISQRT
from indexalg.inversion.state import Requirement
from indexalg.iterators.digits import digit_of
from indexalg.limits import (
    MAX_COMPARED_REQUIREMENTS,
    MAX_FIRST_SAMPLED_SIZES,
    MAX_LISTED_FOR_PADDING,
    MAX_LISTED_PER_SIZE,
)


def round_trip_requirements(
    outputs: Sequence[Expr], inverse: Sequence[Expr], domain: Domain, box: Scope
) -> list[Requirement]:
    """With any left inverse `g`, a cell is in the image when `g(y)` is in range and maps to `y`."""
    values = simplify_all(box, defined_everywhere(inverse, box))
    requirements = [
        Requirement(Comparison(slack), "range")
        for value, start, stop in zip(values, domain.starts, domain.stops)
        for slack in (value - start, stop - 1 - value)
    ]
    requirements += where_requirements(values, domain, box)
    again = simplify_all(box, substitute(outputs, for_indices(values)))
    return requirements + [
        Requirement(Comparison(index(k) - value, "=="), "agree") for k, value in enumerate(again)
    ]


def where_requirements(inverse: Sequence[Expr], domain: Domain, box: Scope) -> list[Requirement]:
    """That the index of a cell meets each condition of the domain."""
    requirements = []
    for claim in substituted(domain.where, for_indices(inverse)):
        expr, relation = as_comparison(claim)
        requirements.append(Requirement(Comparison(simplify_one(box, expr), relation), "where"))
    return requirements


def essential(
    requirements: Sequence[Requirement], scope: Scope, cells: Domain, by_proof: bool = True
) -> list[Requirement]:
    """Requirements that say the same on `scope`, none of them shown to follow from the others.

    `scope` is that of `cells`. Without `by_proof`, only those that can be listed are compared.
    """
    distinct: dict[Comparison, Requirement] = {}
    for comparison, reason, fact in requirements:
        comparison = normalized(scope, comparison)
        if isinstance(comparison.expr, int):
            if not comparison.test(comparison.expr):
                return [Requirement(comparison, reason, fact)]
        elif comparison not in distinct:
            distinct[comparison] = Requirement(comparison, reason, fact)
    kept = []
    for group in _related(list(distinct.values())):
        exprs = [each.comparison.expr for each in group]
        if len(group) == 1 and _has_exact_bounds(group[0].comparison):
            if not (by_proof and scope.proves(exprs[0])):
                kept += group
        elif (part := cells.listable(exprs, MAX_LISTED_FOR_PADDING)) is not None:
            kept += _by_listing(group, part)
        else:
            kept += _by_proof(group, scope) if by_proof else group
    return kept


def _has_exact_bounds(comparison: Comparison) -> bool:
    """Whether it bounds a sum of indices or one digit of an index, where intervals lose nothing."""
    if comparison.relation != ">=":
        return False
    terms = terms_of(comparison.expr)
    if len(terms) == 1:
        return is_index(digit_of(next(iter(terms))).source)
    is_plain = not any(atom.depth for atom in terms if has_indices(atom.form))
    return is_plain and not divisions(comparison.expr)


def _related(requirements: list[Requirement]) -> list[list[Requirement]]:
    """Groups that share no index, and so cannot imply each other."""
    masks = [uses(each.comparison.expr) & ~USES_SIZES for each in requirements]
    return [[requirements[k] for k in group] for group in independent_groups(masks)]


def _longest_first(group: list[Requirement]) -> list[Requirement]:
    return sorted(group, key=lambda each: length(each.comparison.expr), reverse=True)


def _by_listing(group: list[Requirement], cells: StaticDomain) -> list[Requirement]:
    exprs = [each.comparison.expr for each in group]
    values = cells.values(defined_everywhere(exprs, cells.scope()))
    fails = {each: ~each.comparison.test(value) for each, value in zip(group, values)}
    failures = sum(fails.values(), np.uint16(0))
    for requirement in _longest_first(group):
        if not np.count_nonzero(fails[requirement] & (failures == 1)):
            failures = failures - fails.pop(requirement)
    return list(fails)


def _is_hard(expr: Expr) -> bool:
    return any(is_piecewise(atom) or atom.op == ISQRT for atom in atoms_of([expr]))


def _by_proof(group: list[Requirement], scope: Scope) -> list[Requirement]:
    kept = [
        each
        for each in group
        if not (shows if _is_hard(each.comparison.expr) else follows)(scope, each.comparison)
    ]
    if not 1 < len(kept) <= MAX_COMPARED_REQUIREMENTS:
        return kept
    for requirement in _longest_first(kept):
        others = [each.comparison for each in kept if each is not requirement]
        if not others or scope.has_sample_against(requirement.comparison, others):
            continue
        narrower = scope.assuming(others)
        expr, relation = requirement.comparison
        simpler = normalized(narrower, Comparison(simplify_one(narrower, expr), relation))
        is_implied = follows(narrower, requirement.comparison) or follows(narrower, simpler)
        if is_implied or (_is_hard(expr) and shows(narrower, requirement.comparison)):
            kept.remove(requirement)
    return kept


def are_plain_edges(requirements: Sequence[Requirement], cells: Domain) -> bool:
    """Whether each bounds a sum of its own indices, in which every one of them matters.

    That is the usual ragged last tile, which `essential` would leave as it is.
    """
    seen = 0
    for (expr, relation), _, _ in requirements:
        if isinstance(expr, int) or relation != ">=" or expr.uses & seen:
            return False
        seen |= expr.uses & ~USES_SIZES
        strides, base = linear(expr)
        for atom in strides:
            if atom.op != INDEX or cells.extents[atom.position] == 1:
                return False
        # In `16*a + b < 32` the bound is a whole number of tiles, and `b` does not matter.
        larger = [stride for stride in strides.values() if stride != -1]
        if len(larger) != len(strides) - 1 or (larger and divides(common_factor(larger), base + 1)):
            return False
    return True


def may_be_padded(domain: Domain, cells: Domain) -> bool:
    """An injective map onto as many cells as it has indices leaves none over."""
    if domain.where:
        # A formula for the count is slow, and small sizes mostly show a cell to be left over.
        for sizes in domain.sample_sizes(cells.extents, MAX_FIRST_SAMPLED_SIZES):
            with contextlib.suppress(IndexAlgError):  # an operator has no value there
                points = domain.at(sizes)
                if points.size <= MAX_LISTED_PER_SIZE and points.count != cells.at(sizes).size:
                    return True
        with contextlib.suppress(UndecidedError):
            return not follows(domain.sizes.scope, Comparison(cells.count - domain.count, "=="))
        return True
    logical, transformed = list(domain.extents), []
    for extent in cells.extents:  # an axis that passes through need not be multiplied out
        if extent in logical:
            logical.remove(extent)
        else:
            transformed.append(extent)
    return math.prod(logical) != math.prod(transformed) and not cells.is_empty


def padding_requirements(
    requirements: Sequence[Requirement], domain: Domain, cells: Domain
) -> tuple[Requirement, ...]:
    """The few that matter, for an injective map that `may_be_padded`."""
    box = cells.scope()
    exprs = defined_everywhere([each.comparison.expr for each in requirements], box, domain.scope())
    defined = [
        each._replace(comparison=Comparison(expr, each.comparison.relation))
        for each, expr in zip(requirements, exprs)
    ]
    kept = essential(defined, box, cells)
    # At an extent of 0 every cell is padding. The requirement on that range says so, unless it
    # divides by the extent, and then `extent >= 1` is required as well.
    unsure = [Comparison(extent - 1) for extent in domain.extents if not box.is_positive(extent)]
    if unsure and divisor_sizes([each.comparison.expr for each in requirements]):
        met = box.assuming([each.comparison for each in kept])
        kept += [Requirement(filled, "empty") for filled in unsure if not follows(met, filled)]
    return tuple(kept)
