"""Decide whether a claim holds anywhere on a domain, by the cheapest means first.

Those are the rewrite rules and intervals; listing a few points; the search by cases; listing and
sampling many; and z3. A point is returned only once evaluation has confirmed it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.domain.sizes import listed
from indexalg.algebra.prove.guards import plainer
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.search import CaseSearch, is_shown
from indexalg.algebra.prove.smt import ask_z3, z3_hint
from indexalg.budget import attempt, where_defined
from indexalg.errors import IndexAlgError, Point, UndecidedError
from indexalg.expr.arithmetic import indicator
from indexalg.expr.branches import undefined_where
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    alternatives_of,
    conjunction,
    exprs_of,
    parts_of,
)
from indexalg.expr.evaluate import evaluate, is_true_at
from indexalg.expr.form import Atom, Expr, has_indices, index_atom, needs_check
from indexalg.expr.printing import sizes_text
from indexalg.limits import (
    MAX_ENUMERATED,
    MAX_LISTED_PART,
    MAX_NEARBY_POINTS,
    MAX_SAMPLED_POINTS,
    MAX_SAMPLED_SIZES,
    MAX_SEARCH_WORK,
)


class Witness(NamedTuple):
    point: Point
    sizes: dict[str, int]

    def by_name(self, indices: Sequence[str]) -> dict[str, int]:
        return dict(zip(indices, self.point)) | self.sizes


def find_witness(
    domain: Domain, claim: Claim, if_undecided: str = "it was neither proved nor refuted"
) -> Witness | None:
    """Where `claim` holds, or `None` if it is proved to hold nowhere."""
    if domain.is_empty or claim == FALSE:
        return None
    finder = _Finder(domain, claim)
    cheap = finder.by_rules, finder.by_few_points, finder.by_search
    costly = finder.by_many_points, finder.as_written, finder.on_whole_box, finder.by_z3
    is_nowhere = finder.rules_out((*cheap, *costly))
    if not is_nowhere and finder.witness is None:
        raise UndecidedError(if_undecided + z3_hint())
    return finder.witness


def is_proved(domain: Domain, claim: Claim) -> bool:
    """Whether `claim` is shown with the effort that a guess deserves. `False` refutes nothing."""
    if domain.is_empty or claim == TRUE:
        return True
    finder = _Finder(domain, claim.negated())
    means = finder.by_rules, finder.by_few_points, finder.by_quick_search, finder.as_written
    return finder.rules_out(means)


class _Finder:
    """Each means says whether a part of the claim holds nowhere, and may set `witness`."""

    def __init__(self, domain: Domain, claim: Claim) -> None:
        self.witness: Witness | None = None
        self._domain = domain
        self._claim = claim
        self._scope = domain.scope()
        self._given = alternatives_of([*domain.sizes.condition, *domain.where])
        self._search = CaseSearch(self._scope, MAX_SEARCH_WORK, self._accept)
        self._simplified: dict[Claim, Claim] = {}

    def rules_out(self, means: Sequence[Callable[[Claim], bool]]) -> bool:
        if self._scope.is_impossible:
            return True
        open_parts = list(parts_of(self._claim, "or"))
        for rules_out in means:
            for part in list(open_parts):
                if rules_out(part):
                    open_parts.remove(part)
                elif self.witness is not None:
                    return False
        return not open_parts

    def _confirm(self, point: Sequence[int], sizes: dict[str, int]) -> bool:
        with where_defined():
            is_member = self._domain.sizes.allows(sizes) and point in self._domain.at(sizes)
            if is_member and is_true_at(self._claim, point, sizes):
                self.witness = Witness(tuple(point), sizes)
        return self.witness is not None

    def _accept(self, values: Mapping[Atom, int]) -> bool:
        point = [values.get(index_atom(k), 0) for k in range(len(self._domain.starts))]
        sizes = self._domain.sizes.from_candidate(values)
        return sizes is not None and self._confirm(point, sizes)

    def by_rules(self, part: Claim) -> bool:
        self._simplified[part] = part
        with attempt(1 / 3):
            self._simplified[part] = plainer(self._scope, part)
            if self._simplified[part] != FALSE and (multiples := multiples_of(self._domain)):
                return plainer(multiples.domain.scope(), multiples.claim(part)) == FALSE
        return self._simplified[part] == FALSE

    def by_few_points(self, part: Claim) -> bool:
        return self._by_listing(part, MAX_LISTED_PART)

    def by_search(self, part: Claim) -> bool:
        return self._search.rules_out(conjunction([self._simplified[part], self._given]))

    def by_quick_search(self, part: Claim) -> bool:
        return self._is_quickly_ruled_out(self._simplified[part])

    def as_written(self, part: Claim) -> bool:
        """Simplifying can raise the degree, as `i + i // t` becomes `(i*t + i) // t`."""
        return self._simplified[part] != part and self._is_quickly_ruled_out(part)

    def on_whole_box(self, part: Claim) -> bool:
        """A condition that the claim does not need can lead the search astray."""
        with where_defined():
            return bool(self._domain.where) and is_proved(self._domain.box, part.negated())
        return False

    def _is_quickly_ruled_out(self, part: Claim) -> bool:
        return is_shown(self._scope, conjunction([part, self._given]).negated())

    def by_many_points(self, part: Claim) -> bool:
        if self._by_listing(part, MAX_ENUMERATED):
            return True
        for seen in () if self.witness else sampled_witnesses(self._domain, [self._truth(part)]):
            if self._confirm(*seen):
                break
        return False

    def _by_listing(self, part: Claim, limit: int) -> bool:
        truth = self._truth(part)
        if (points := self._domain.listable([truth], limit)) is None:
            return False
        if (point := first_nonzero(points, truth)) is not None:
            for sizes in self._domain.sample_sizes([], 1):
                self._confirm(point, sizes)
        return point is None

    def _truth(self, part: Claim) -> Expr:
        """Not 0 where the part holds. It may lack a value where an earlier part holds."""
        return defined_everywhere([indicator(part)], self._scope)[0]

    def by_z3(self, part: Claim) -> bool:
        answer = ask_z3(self._scope, conjunction([part, self._given]))
        if isinstance(answer, dict):
            self._accept(answer)
        return answer == "nowhere"


def first_nonzero(points: StaticDomain, expr: Expr) -> Point | None:
    numbers = np.flatnonzero(points.values([expr])[0] != 0)
    return points.point(numbers[0]) if len(numbers) else None


def sampled_witnesses(domain: Domain, exprs: Sequence[Expr]) -> Iterator[Witness]:
    """Points at which one of `exprs` is seen not to be 0, at one choice of sizes after another."""
    for sizes, points, bound in domain.instances(exprs, MAX_SAMPLED_SIZES):
        for expr in bound:
            if (point := _sampled_nonzero(points.restricted_to([expr]), expr)) is not None:
                yield Witness(point, sizes)


def _sampled_nonzero(points: StaticDomain, expr: Expr) -> Point | None:
    """One near the first or the last corner, or among a few scattered ones."""
    with where_defined():
        for far in (False, True):
            if (point := first_nonzero(points.corner(MAX_NEARBY_POINTS, far), expr)) is not None:
                return point
        scattered = points.sample(MAX_SAMPLED_POINTS)
        return next((point for point in scattered if evaluate([expr], point)[0]), None)
    return None


def check_is_defined(
    domain: Domain, exprs: Sequence[Expr], is_doubtful: Callable[[Atom], bool], names: Sequence[str]
) -> None:
    """Refuse unless each doubtful operator is shown to get only operands that it takes."""
    doubt = (
        "it could not be shown that each position lies in its table, that no root is taken of "
        "a negative number and that no divisor is 0; bound them with %, min or max"
    )
    witness = find_witness(domain, undefined_where(exprs, is_doubtful), doubt)
    if witness is not None:
        try:
            evaluate(exprs, *witness)
        except IndexAlgError as error:
            raise IndexAlgError(f"at {sizes_text(witness.by_name(names))}: {error}") from None


def check_is_consistent(domain: Domain, assumed: Sequence[Claim], names: Sequence[str]) -> None:
    """Refuse `assumed` conditions that are shown never to hold: anything would follow from them."""
    if not assumed:
        return
    if domain.sizes.condition and _is_shown_empty(domain.with_box((), ())):
        raise domain.sizes.contradiction()
    on_indices = [claim for claim in assumed if any(map(has_indices, exprs_of([claim])))]
    if on_indices and _is_shown_empty(domain):
        # Ranges that are empty by themselves are no fault of the conditions.
        own = [claim for claim in domain.where if claim not in on_indices]
        if not _is_shown_empty(domain.with_where(own)):
            texts = listed(assumed, names)
            raise IndexAlgError(f"no indices in the ranges meet the assumptions {texts}")


def _is_shown_empty(domain: Domain) -> bool:
    if not domain.where and any(domain.sizes.allows(each) for each in domain.sizes.likeliest()):
        return domain.is_empty
    with attempt(1 / 2, is_extra=True), contextlib.suppress(UndecidedError):
        return find_witness(domain, TRUE) is None
    return False


def check_lookups(domain: Domain, exprs: Sequence[Expr], names: Sequence[str]) -> None:
    """Refuse a position that can fall outside its table, and a root of what can be negative."""
    if domain.where:
        check_lookups(domain.box, [indicator(*domain.where)], names)
    if needs_check(exprs):
        check_is_defined(domain, exprs, lambda atom: atom.op.needs_check, names)
