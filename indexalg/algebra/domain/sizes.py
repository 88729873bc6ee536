"""The values that the sizes may take: what the caller says, and the defaults for the rest."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from indexalg.algebra.prove.linear_systems import value_at
from indexalg.algebra.prove.promises import drawn, example
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import CaseSearch, is_shown
from indexalg.algebra.simplify.knowledge import Bounds, within
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.budget import where_defined
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_indices, indicator, substitute
from indexalg.expr.branches import undefined_where
from indexalg.expr.conditions import (
    FALSE,
    Claim,
    Comparison,
    Condition,
    alternatives_of,
    comparisons_of,
    conjunction,
    exprs_of,
    parts_of,
    tidied,
)
from indexalg.expr.evaluate import is_true_at
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    atoms_of,
    divisions,
    factors_of,
    has_indices,
    index_atom,
    node,
    numbers_in,
    size_atom,
    size_names,
    terms_of,
    uses,
)
from indexalg.expr.intervals import NEGATIVE_INFINITY
from indexalg.expr.operators import BRANCHES, DIV, MOD, POW2, SIZE
from indexalg.expr.printing import claim_text
from indexalg.expr.symbols import Symbols, Sympy
from indexalg.expr.tables import Table, check_is_declared, declared_in
from indexalg.lazy import lazy
from indexalg.limits import MAX_QUICK_SEARCH_WORK, MAX_SAMPLED_SIZES, MAX_SIZE_CANDIDATES

Span: TypeAlias = tuple[Expr, Expr]  # a start and a stop
_FEW_SIZES = 8


class Sizes:
    """Each size lies within its `limits`, and together they meet `condition`.

    `nonempty` says that each extent is at least 1, where the limits alone do not. It is kept apart
    from the condition because a caller may still bind an extent to 0.
    """

    def __init__(
        self,
        limits: Mapping[Atom, Bounds],
        condition: Sequence[Claim] = (),
        nonempty: Sequence[Comparison] = (),
        tables: Mapping[str, Table] = {},
    ) -> None:
        self.tables = tables  # declared ones, whose entries are as unknown
        self.limits = limits
        self.condition = condition
        self.nonempty = nonempty
        self.names = [atom.name for atom in limits]

    @classmethod
    def of(
        cls,
        ranges: Sequence[Span],
        exprs: Sequence[Expr],
        symbols: Symbols | None = None,
        condition: Sequence[Claim] = (),
        where: Sequence[Claim] = (),
        allocated: Sequence[Expr] = (),
    ) -> Sizes:
        """The sizes in `ranges`, `exprs` and an `allocated` shape. `where` is about the indices."""
        claims = [*condition, *where]
        everything = [*itertools.chain(*ranges), *allocated, *exprs]
        named = [*everything, *exprs_of(claims)]
        names, tables = size_names(named), declared_in(named)
        for name, table in tables.items():
            check_is_declared(name, table, names)
        allocated = [*allocated, *(expr for table in tables.values() for expr in table.exprs)]
        everything += allocated if tables else ()
        if not names and not condition and not tables:
            return NO_SIZES
        if FALSE in condition:
            raise IndexAlgError("a condition in assume= is false")
        divisors = sized_divisors([*named, *allocated])
        everything += map(indicator, claims) if divisors else ()  # an `or` guards as a branch does
        guarded = _guarded(divisors, everything)

        def with_nonzero() -> Sizes:
            nonzero = [divisor for divisor in divisors if divisor not in guarded]
            return _Defaults(ranges, allocated, nonzero, where).sizes(
                names, symbols or {}, condition
            )

        sizes = with_nonzero()
        for divisor in list(guarded):
            box = Scope({**sizes.limits, **_limits(ranges)}, sizes.scope.assumed)
            if not _is_kept_from_zero(divisor, everything, box):
                guarded.remove(divisor)
                sizes = with_nonzero()
        if sizes.condition and sizes.scope.is_impossible:
            raise sizes.contradiction()
        sizes.tables = tables
        return sizes

    def extended(self, limits: Mapping[Atom, Bounds] = {}, claims: Sequence[Claim] = ()) -> Sizes:
        """With more sizes, or more conditions."""
        condition = tidied([*self.condition, *claims])
        return Sizes({**self.limits, **limits}, condition, self.nonempty, self.tables)

    def contradiction(self) -> IndexAlgError:
        return IndexAlgError(f"no sizes meet the assumptions {listed(self.assumptions())}")

    def is_negative(self, expr: Expr) -> bool:
        """Whether it is shown to be, at all of these sizes."""
        least, most = self.scope.interval(expr)
        if least >= 0 or most < 0 or not self.condition:
            return bool(most < 0)
        is_negative = Comparison(-1 - expr)  # sizes that cannot be show its opposite too
        return is_shown(self.scope, is_negative) and not is_shown(self.scope, Comparison(expr))

    def keeping_from_zero(self, divisors: Sequence[Form]) -> list[Comparison]:
        """What else must be assumed, for no divisor without an index to be 0."""
        unsure = [d for d in divisors if not (has_indices(d) or self.scope.is_nonzero(d))]
        return [Comparison(divisor, "!=") for divisor in unsure]

    def assumptions(self) -> Condition:
        """All that is assumed, the limits included."""
        return list(dict.fromkeys([*within(self.limits), *self.condition, *self.nonempty]))

    def texts(self) -> tuple[str, ...]:
        return tuple(map(claim_text, self.assumptions()))

    def __bool__(self) -> bool:
        return bool(self.limits or self.tables)

    @lazy
    def scope(self) -> Scope:
        """What holds of the sizes, even where a domain is empty."""
        return Scope(self.limits, [*comparisons_of(self.condition), *self.nonempty])

    def allows(self, values: Mapping[str, int]) -> bool:
        for atom, (least, most) in self.limits.items():
            if isinstance(least, int) and values[atom.name] < least:
                return False
            if isinstance(most, int) and values[atom.name] > most:
                return False
        return holds_at([*self.condition, *self.nonempty], values)

    def allows_so_far(self, values: Mapping[str, int], tables: Mapping[str, Any]) -> bool:
        """Whether some of the sizes and tables meet each assumption that is about no others."""
        given = {**values, **tables}
        claims = [claim for claim, names in self._about if names <= given.keys()]
        return holds_at(claims, given)

    @lazy
    def _about(self) -> list[tuple[Claim, set[str]]]:
        exprs = {claim: exprs_of([claim]) for claim in self.assumptions()}
        return [(claim, {*size_names(own), *declared_in(own)}) for claim, own in exprs.items()]

    def likeliest(self) -> list[dict[str, int]]:
        """A few values that meet most conditions that people write, so that no search is needed."""
        return [dict.fromkeys(self.names, value) for value in (1 << 12, 1, 720_720 << 12)]

    def samples(self, exprs: Sequence[Expr]) -> Iterator[dict[str, int]]:
        """Allowed values for the sizes: small ones, then some near the constants in `exprs`."""
        tables = {**self.tables, **declared_in(exprs)}
        if not self.names and not tables:
            yield {}
            return
        pool = _telling_values([*exprs, *exprs_of(self.condition)])
        seen, rng = set(), random.Random(0) if tables else None
        for values in _size_candidates(len(self.names), pool):
            sizes: dict[str, Any] = dict(zip(self.names, values))
            if rng is not None:
                sizes |= {name: drawn(table, sizes, rng) for name, table in tables.items()}
                values = (*values, rng.randrange(MAX_SAMPLED_SIZES))  # other entries may follow
            if values not in seen and None not in sizes.values() and self.allows(sizes):
                seen.add(values)
                yield sizes
        if not seen:
            yield from self._by_search()

    def from_candidate(self, values: Mapping[Atom, int]) -> dict[str, Any] | None:
        """The sizes of a search's candidate, and tables with its entries, if those are allowed."""
        sizes: dict[str, Any] = {atom.name: values.get(atom, 0) for atom in self.limits}
        for name, table in self.tables.items():
            lookups = [atom for atom in values if atom.op is table.lookup]
            fixed = {tuple([value_at(each, values) for each in a.args]): values[a] for a in lookups}
            sizes[name] = example(table, sizes, fixed)
        return sizes if None not in sizes.values() and self.allows(sizes) else None

    def _by_search(self) -> list[dict[str, int]]:
        """For conditions that guesses do not meet, such as several equations."""
        allowed: list[dict[str, int]] = []

        def accept(values: Mapping[Atom, int]) -> bool:
            sizes = self.from_candidate(values)
            allowed.extend([] if sizes is None else [sizes])
            return bool(allowed)

        CaseSearch(self.scope, MAX_QUICK_SEARCH_WORK, accept).rules_out(conjunction(self.condition))
        return allowed


NO_SIZES = Sizes({})


def listed(condition: Sequence[Claim], names: Sequence[str] = ()) -> str:
    """Every claim in one text, even where together they come to false."""
    return " and ".join(
        f"({claim_text(claim, names)})"
        if len(parts_of(claim, "or")) > 1
        else claim_text(claim, names)
        for claim in condition
    )


def holds_at(condition: Sequence[Claim], sizes: Mapping[str, int]) -> bool:
    try:
        return all(is_true_at(claim, (), sizes) for claim in condition)
    except IndexAlgError:
        return False  # the condition divides by zero


def sized_divisors(exprs: Sequence[Expr]) -> list[Form]:
    """Those that hold a size."""
    sized = [e for e in exprs if isinstance(e, Form) and e.uses & USES_SIZES and divisions(e)]
    if not sized:
        return []
    divisors = [atom.args[1] for atom in atoms_of(sized) if atom.op in (DIV, MOD)]
    return [d for d in dict.fromkeys(divisors) if isinstance(d, Form) and d.uses & USES_SIZES]


def divisors_in_alternatives(condition: Sequence[Claim]) -> list[Form]:
    """Those that hold a size, in the claims that have an `or`."""
    return sized_divisors(exprs_of([alternatives_of(condition)])) if condition else []


def _guarded(divisors: Sequence[Form], exprs: Sequence[Expr]) -> list[Form]:
    """Those of `divisors` that occur on a side of a branch."""
    if not divisors:
        return []
    branches = [atom for atom in atoms_of(exprs) if atom.op in BRANCHES]
    return sized_divisors([side for atom in branches for side in atom.args[2:]])


def _is_kept_from_zero(divisor: Form, exprs: Sequence[Expr], box: Scope) -> bool:
    """Whether the tests of the branches see to that, so that nothing need be assumed."""
    fails = undefined_where(exprs, lambda atom: atom.op in (DIV, MOD) and atom.args[1] == divisor)
    return is_shown(box, fails.negated())


def _limits(ranges: Sequence[Span]) -> dict[Atom, Bounds]:
    return {index_atom(k): (start, stop - 1) for k, (start, stop) in enumerate(ranges)}


def sizes_outside_shifts(exprs: Sequence[Expr]) -> set[str]:
    names, seen, pending = set(), set(), list(exprs)
    while pending:
        expr = pending.pop()
        if isinstance(expr, int) or expr in seen:
            continue
        seen.add(expr)
        for atom in (factor for term in expr.terms for factor in factors_of(term)):
            if atom.op == SIZE:
                names.add(atom.name)
            elif atom.op != POW2:
                pending += atom.args
    return names


def divisor_sizes(exprs: Sequence[Expr]) -> set[str]:
    """The sizes that occur in a divisor. The amount of a shift does not count: it may be 0."""
    return sizes_outside_shifts(sized_divisors(exprs))


def is_sum_of_sizes(extent: Expr) -> bool:
    """Whether it only adds and multiplies, so that it grows with each of its sizes."""
    for atom, coefficient in terms_of(extent).items():
        if atom.depth or coefficient < 0:
            return False
    return True


class _Defaults:
    """A size in an extent or a divisor is at least 0, an extent at least 1, and no divisor 0.

    Each of these gives way to what the caller says.
    """

    def __init__(
        self,
        ranges: Sequence[Span],
        allocated: Sequence[Expr],
        divisors: Sequence[Form],
        where: Sequence[Claim],
    ) -> None:
        self._ranges = ranges
        self._extents = [stop - start if start else stop for start, stop in ranges]
        self._allocated = allocated
        self._divisors = divisors
        self._where = where

    def sizes(self, names: Sequence[str], symbols: Symbols, given: Sequence[Claim]) -> Sizes:
        limits: dict[Atom, Bounds] = {size_atom(name): (None, None) for name in names}
        condition, bounded = list(given), list(map(size_atom, self._bounded_names(given)))
        for atom in limits:
            if atom.name in symbols:
                condition += _declared_conditions(atom, symbols[atom.name])
                limits[atom] = _declared_limits(symbols[atom.name])
        defaulted = []
        for atom in [atom for atom in bounded if limits[atom] == (None, None)]:
            stated = [least for each in condition if (least := _least_by(atom, each)) is not None]
            least = max(stated, default=0)
            limits[atom] = (least if isinstance(least, int) else None), None
            defaulted += [] if stated else [atom]
        while True:
            raised = limits | dict.fromkeys(self._never_zero(defaulted, limits), (1, None))
            if not (dropped := self._contradicted(raised, defaulted, condition)):
                break
            limits |= dict.fromkeys(dropped, (None, None))
            defaulted = [atom for atom in defaulted if atom not in dropped]
        overridden = {atom.name for atom in bounded if atom not in defaulted}
        return self._with_conditions(Sizes(raised, condition), overridden)

    def _bounded_names(self, given: Sequence[Claim]) -> list[str]:
        from_zero = [stop for start, stop in self._ranges if not start]
        divisors = [*self._divisors, *divisors_in_alternatives([*given, *self._where])]
        names = sizes_outside_shifts(divisors).union(size_names([*from_zero, *self._allocated]))
        for start, stop in self._ranges:
            if start:  # the `a` of `Range(a, b)` may be any integer
                names.update(set(size_names([stop - start])).intersection(size_names([stop])))
        return sorted(names)

    def _never_zero(self, sizes: Sequence[Atom], limits: Mapping[Atom, Bounds]) -> list[Atom]:
        """Those that at 0 would empty an extent or zero a divisor, as `n` does in `(n + 3)//4`."""
        # Most are a product of sizes, or are never 0, and that needs no substituting.
        factors: set[Atom] = set()
        extents: list[Expr] = []
        divisors: list[Expr] = []
        given = [*self._extents, *self._allocated], self._divisors
        for exprs, others in zip(given, (extents, divisors)):
            for expr in exprs:
                if isinstance(expr, int):
                    continue
                is_plain = expr.const >= 0 and is_sum_of_sizes(expr)
                atoms = list(map(factors_of, expr.terms))
                if is_plain and not expr.const:
                    factors.update(set(atoms[0]).intersection(*atoms))
                if not is_plain or not set(itertools.chain(*atoms)).issubset(sizes):
                    others.append(expr)
        if factors.issuperset(sizes) or not (extents or divisors):
            return [size for size in sizes if size in factors]
        if not self._where:  # the first corner is in the domain, so no divisor is 0 there
            corner = for_indices([start for start, _ in self._ranges])
            divisors += [d for d in substitute(divisors, corner) if isinstance(d, Form)]
        known = Scope({**limits, **dict.fromkeys(factors.intersection(sizes), (1, None))})

        def vanishes(expr: Expr, size: Atom, is_extent: bool) -> bool:
            if size.name not in size_names([expr]):
                return False
            with where_defined():  # a divisor within it may be 0, which has its own say
                least, most = known.interval(simplify_one(known, substitute([expr], {size: 0})[0]))
                return bool(most <= 0 if is_extent else least == most == 0)
            return False

        return [
            size
            for size in sizes
            if size in factors
            or any(vanishes(extent, size, is_extent=True) for extent in extents)
            or any(vanishes(divisor, size, is_extent=False) for divisor in divisors)
        ]

    def _contradicted(
        self, limits: Mapping[Atom, Bounds], defaulted: Sequence[Atom], condition: Sequence[Claim]
    ) -> list[Atom]:
        """The sizes whose default limits cannot hold together with the conditions."""
        if not (claims := [*condition, *self._where]):
            return []
        named = size_names(exprs_of(claims))
        kept = {atom: limits[atom] for atom in defaulted if atom.name in named}
        if not kept:
            return []
        indices = _limits(self._ranges) if self._where else {}
        free = {**limits, **indices, **dict.fromkeys(kept, (None, None))}

        def is_impossible(defaults: Mapping[Atom, Bounds]) -> bool:
            return Scope({**free, **defaults}, comparisons_of(claims)).is_impossible

        if not is_impossible(kept) or is_impossible({}):
            return []
        # Each default that is contradicted by itself goes; if that is not enough, they all do.
        return [atom for atom, ends in kept.items() if is_impossible({atom: ends})] or list(kept)

    def _with_conditions(self, sizes: Sizes, overridden: set[str]) -> Sizes:
        """With what the limits leave unsaid of the divisors and of the extents."""
        if nonzero := sizes.keeping_from_zero(self._divisors):
            sizes = Sizes(sizes.limits, [*sizes.condition, *nonzero])
        for extent in dict.fromkeys(self._extents):
            if uses(extent) != USES_SIZES or sizes.scope.is_positive(extent):
                continue
            is_stated = any(isinstance(extent - e, int) for e in exprs_of(sizes.condition))
            if not is_stated and overridden.isdisjoint(size_names([extent])):
                fewer = Sizes(
                    sizes.limits, sizes.condition, [*sizes.nonempty, Comparison(extent - 1)]
                )
                sizes = sizes if fewer.scope.is_impossible else fewer
        return sizes


def _least_by(size: Atom, claim: Claim) -> float | None:
    """The least value that `claim` allows `size`, or `None` if that leaves its default alone.

    `n >= 0` states a bound, and `n < 0 or n > 8` asks for values that the default would rule out.
    """
    ways = parts_of(claim, "or")
    own = [each for each in ways if size_names(exprs_of([each])) == [size.name]]
    ends = [Scope({}, comparisons_of(parts_of(each, "and"))).atom_interval(size) for each in own]
    states_bound = any(isinstance(lo, int) for lo, _ in ends)
    offers_less = len(ways) > 1 and any(hi < 1 for _, hi in ends)
    if not (states_bound or offers_less):
        return None
    least: float = min(lo for lo, _ in ends)
    return least if len(own) == len(ways) else NEGATIVE_INFINITY


def _declared_limits(symbol: Sympy) -> Bounds:
    least = 1 if symbol.is_positive else 0 if symbol.is_nonnegative else None
    return least, -1 if symbol.is_negative else 0 if symbol.is_nonpositive else None


def _declared_conditions(atom: Atom, symbol: Sympy) -> list[Claim]:
    claims: list[Claim] = []
    if symbol.is_even or symbol.is_odd:
        claims.append(Comparison(node(MOD, atom.form, 2) - int(bool(symbol.is_odd)), "=="))
    if symbol.is_nonzero and not symbol.is_positive and not symbol.is_negative:
        claims.append(Comparison(atom.form, "!="))
    return claims


def _telling_values(exprs: Sequence[Expr]) -> list[int]:
    large = sorted(numbers_in(exprs) - {0, 1})[-12:]
    near = {value for c in large for value in (c, c + 1, 2 * c, 2 * c + 1)}
    return sorted(near | {4, 5, 7, 12, math.prod(large) + 1, math.lcm(*large)})


def _size_candidates(count: int, pool: list[int]) -> Iterator[tuple[int, ...]]:
    for common in (2, 1, 3):
        yield (common,) * count
    for value in (1, 3, 0, -1, *pool):
        for position in range(min(count, 4 * _FEW_SIZES)):
            yield tuple(value if k == position else 2 for k in range(count))
        yield (value,) * count
    rng = random.Random(0)
    # A candidate costs the square of its length, and among many sizes a guess is seldom allowed.
    for _ in range(MAX_SIZE_CANDIDATES * _FEW_SIZES**2 // max(count, _FEW_SIZES) ** 2):
        values: list[int] = []
        for _ in range(count):
            related = [
                v * rng.choice((1, 2, *values[:_FEW_SIZES])) + rng.choice((0, 0, 1, -1))
                for v in values
            ]
            values.append(rng.choice(rng.choice((pool, [-2, -1, 0, 1, 2, 3], related or pool))))
        rng.shuffle(values)
        yield tuple(values)
