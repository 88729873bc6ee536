"""The values that the sizes may take: what the caller says, and the defaults for the rest."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from indexalg.algebra.knowledge import Bounds
from indexalg.algebra.scope import Scope
from indexalg.algebra.search import is_shown
from indexalg.errors import IndexAlgError
from indexalg.expr.branches import undefined_where
from indexalg.expr.conditions import Clause, Comparison, Condition, comparisons_of, exprs_of, holds
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    atoms_of,
    constant_of,
    divisions,
    factors_of,
    has_indices,
    index_atom,
    node,
    size_atom,
    size_names,
    terms_of,
    uses,
)
from indexalg.expr.intervals import NEGATIVE_INFINITY
from indexalg.expr.operators import BRANCHES, DIV, MOD, POW2, SIZE
from indexalg.expr.printing import clause_text
from indexalg.expr.symbols import Symbols, Sympy
from indexalg.lazy import lazy
from indexalg.limits import MAX_SIZE_CANDIDATES

Span: TypeAlias = tuple[Expr, Expr]  # a start and a stop

# Where an extent is tried, to see whether a size makes it smaller.
_GROWING_SIZE = (*range(10), 16, 33, 64, 129, 1000, 1 << 20, 1 << 64)
_OTHER_SIZES = (3, 64, 1000)


class Sizes:
    """Each size lies within its `limits`, and together they meet `condition`."""

    def __init__(self, limits: Mapping[Atom, Bounds], condition: Sequence[Clause] = ()) -> None:
        self.limits = limits
        self.condition = condition
        self.names = [atom.name for atom in limits]

    @classmethod
    def of(
        cls,
        ranges: Sequence[Span],
        exprs: Sequence[Expr],
        symbols: Symbols | None = None,
        condition: Sequence[Clause] = (),
        where: Sequence[Clause] = (),
    ) -> Sizes:
        """The sizes in `ranges` and `exprs`. `where` is about the indices of the first ranges."""
        everything = [*itertools.chain(*ranges), *exprs, *exprs_of([*condition, *where])]
        names = size_names(everything)
        if not names and not condition:
            return NO_SIZES
        if () in condition:
            raise IndexAlgError("a condition in assume= is false")
        divisors = sized_divisors(everything)
        guarded = _guarded(divisors, everything)

        def with_nonzero() -> Sizes:
            nonzero = [divisor for divisor in divisors if divisor not in guarded]
            return cls._with_defaults(names, nonzero, ranges, symbols, condition, where)

        sizes = with_nonzero()
        for divisor in list(guarded):
            box = Scope({**sizes.limits, **_limits(ranges)}, comparisons_of(sizes.condition))
            if not _is_kept_from_zero(divisor, everything, box):
                guarded.remove(divisor)
                sizes = with_nonzero()
        if sizes.condition and sizes.scope.is_impossible:
            raise IndexAlgError(f"no sizes meet the assumptions {' and '.join(sizes.texts())}")
        return sizes

    @classmethod
    def _with_defaults(
        cls,
        names: Sequence[str],
        divisors: Sequence[Form],
        ranges: Sequence[Span],
        symbols: Symbols | None,
        condition: Sequence[Clause],
        where: Sequence[Clause],
    ) -> Sizes:
        defaults = _defaults(ranges, divisors)
        limits: dict[Atom, Bounds] = {}
        clauses = list(condition)
        for name in names:
            atom = size_atom(name)
            limits[atom] = defaults.get(name), None
            if symbols and name in symbols:
                clauses += _declared_conditions(atom, symbols[name])
                if (declared := _declared_limits(symbols[name])) != (None, None):
                    limits[atom] = declared
                    defaults.pop(name, None)
        if clauses or where:
            _give_way(limits, [size_atom(name) for name in defaults], clauses, ranges, where)
        sizes = cls(limits, clauses)
        if may_be_zero := [d for d in divisors if not has_indices(d) and not sizes.is_nonzero(d)]:
            return cls(limits, [*clauses, *[(Comparison(d, "!="),) for d in may_be_zero]])
        return sizes

    def is_nonzero(self, expr: Expr) -> bool:
        return self.scope.proves(expr - 1) or self.scope.proves(-1 - expr)

    def clauses(self) -> Condition:
        """All that is assumed, the limits included."""
        clauses: Condition = []
        for atom, (least, most) in self.limits.items():
            if least is not None:
                clauses.append((Comparison(atom.form - least),))
            if most is not None:
                clauses.append((Comparison(most - atom.form),))
        return list(dict.fromkeys([*clauses, *self.condition]))

    def texts(self) -> tuple[str, ...]:
        return tuple(map(clause_text, self.clauses()))

    def __bool__(self) -> bool:
        return bool(self.limits)

    @lazy
    def scope(self) -> Scope:
        """What holds of the sizes, even where a domain is empty."""
        return Scope(self.limits, comparisons_of(self.condition))

    def allows(self, values: Mapping[str, int]) -> bool:
        for atom, (least, most) in self.limits.items():
            if isinstance(least, int) and values[atom.name] < least:
                return False
            if isinstance(most, int) and values[atom.name] > most:
                return False
        return holds_at(self.condition, values)

    def samples(self, exprs: Sequence[Expr]) -> Iterator[dict[str, int]]:
        """Allowed values for the sizes: small ones, then some near the constants in `exprs`."""
        if not self.names:
            yield {}
            return
        pool = _telling_values([*exprs, *exprs_of(self.condition)])
        seen = set()
        for values in _size_candidates(len(self.names), pool):
            if values not in seen and self.allows(sizes := dict(zip(self.names, values))):
                seen.add(values)
                yield sizes


NO_SIZES = Sizes({})


def holds_at(condition: Sequence[Clause], sizes: Mapping[str, int]) -> bool:
    try:
        return bool(holds(condition, evaluate(exprs_of(condition), (), sizes)))
    except IndexAlgError:
        return False  # the condition divides by zero


def sized_divisors(exprs: Sequence[Expr]) -> list[Form]:
    """Those that hold a size."""
    sized = [e for e in exprs if isinstance(e, Form) and e.uses & USES_SIZES and divisions(e)]
    if not sized:
        return []
    found = [atom.args[1] for atom in atoms_of(sized) if atom.op in (DIV, MOD)]
    return [d for d in dict.fromkeys(found) if isinstance(d, Form) and d.uses & USES_SIZES]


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


def _sizes_outside_shifts(exprs: Sequence[Expr]) -> set[str]:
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
    return _sizes_outside_shifts(sized_divisors(exprs))


def _defaults(ranges: Sequence[Span], divisors: Sequence[Expr]) -> dict[str, int]:
    """The least value of each size that has one by default."""
    least = dict.fromkeys(_sizes_outside_shifts(divisors), 1)
    for start, stop in ranges:
        extent = stop - start if start else stop
        for name in size_names([extent]):
            if start and name not in size_names([stop]):
                continue  # the `a` of `Range(a, b)` may be any integer
            least[name] = 0 if _makes_smaller(name, extent) else least.get(name, 1)
    return least


def is_sum_of_sizes(extent: Expr) -> bool:
    """Whether it only adds and multiplies, so that it grows with each of its sizes."""
    for atom, coefficient in terms_of(extent).items():
        if atom.depth or coefficient < 0:
            return False
    return True


def _makes_smaller(name: str, extent: Expr) -> bool:
    """Whether the extent can fall as that size grows, as `min(8, n - 8*io)` does with `io`."""
    if is_sum_of_sizes(extent) or name in divisor_sizes([extent]):
        return False
    directions = _directions(name, extent)
    if len(directions) < 2:
        return directions == {-1}
    # The size has terms of both signs, so try some values: `n - n // 2` only ever grows.
    point = [1] * uses(extent).bit_length()  # an extent may depend on earlier indices
    for others in _OTHER_SIZES:
        sizes = dict.fromkeys(size_names([extent]), others)
        with contextlib.suppress(IndexAlgError):
            values = [evaluate([extent], point, sizes | {name: n})[0] for n in _GROWING_SIZE]
            if values != sorted(values):
                return True
    return False


def _directions(name: str, extent: Expr) -> set[int]:
    """1 if some occurrence of that size raises the extent, and -1 if one lowers it."""
    of_atom = {size_atom(name): {1}}

    def of_sum(expr: Expr) -> set[int]:
        return {
            direction if coefficient > 0 else -direction
            for term, coefficient in terms_of(expr).items()
            for factor in factors_of(term)
            for direction in of_atom.get(factor, ())
        }

    for atom in atoms_of([extent]):
        if atom.op == DIV:
            numerator, divisor = atom.args
            sign = -1 if isinstance(divisor, int) and divisor < 0 else 1
            of_atom[atom] = {sign * d for d in of_sum(numerator)} | {-d for d in of_sum(divisor)}
        elif atom.args:
            of_atom[atom] = set().union(*map(of_sum, atom.args))
    return of_sum(extent)


def _give_way(
    limits: dict[Atom, Bounds],
    defaulted: Sequence[Atom],
    condition: Sequence[Clause],
    ranges: Sequence[Span],
    where: Sequence[Clause],
) -> None:
    """Take from `limits` each default that the conditions replace or contradict."""
    named = size_names(exprs_of([*condition, *where]))
    kept = {atom: limits[atom] for atom in defaulted if atom.name in named}
    for atom in list(kept):
        bounds = [_least_by(atom, clause) for clause in condition]
        if stated := [bound for bound in bounds if bound is not None]:
            del kept[atom]
            least = max(stated)
            limits[atom] = (least if isinstance(least, int) else None), None
    indices = _limits(ranges) if where else {}
    free = limits | indices | dict.fromkeys(kept, (None, None))

    def is_impossible(defaults: Mapping[Atom, Bounds]) -> bool:
        return Scope(free | dict(defaults), comparisons_of([*condition, *where])).is_impossible

    if kept and is_impossible(kept) and not is_impossible({}):
        # Each default that is contradicted by itself goes; if that is not enough, they all do.
        rest = {atom: ends for atom, ends in kept.items() if not is_impossible({atom: ends})}
        dropped = kept.keys() if is_impossible(rest) else kept.keys() - rest.keys()
        for atom in dropped:
            limits[atom] = None, None


def _least_by(size: Atom, clause: Clause) -> float | None:
    """The least value that `clause` allows `size`, or `None` if that leaves its default alone.

    `n >= 0` states a bound, and `n < 0 or n > 8` asks for values that the default would rule out.
    """
    own = [each for each in clause if size_names([each.expr]) == [size.name]]
    ends = [Scope({}, [each]).atom_interval(size) for each in own]
    states_bound = any(isinstance(lo, int) for lo, _ in ends)
    offers_less = len(clause) > 1 and any(hi < 1 for _, hi in ends)
    if not (states_bound or offers_less):
        return None
    least: float = min(lo for lo, _ in ends)
    return least if len(own) == len(clause) else NEGATIVE_INFINITY


def _declared_limits(symbol: Sympy) -> Bounds:
    least = 1 if symbol.is_positive else 0 if symbol.is_nonnegative else None
    return least, -1 if symbol.is_negative else 0 if symbol.is_nonpositive else None


def _declared_conditions(atom: Atom, symbol: Sympy) -> list[Clause]:
    clauses: list[Clause] = []
    if symbol.is_even or symbol.is_odd:
        clauses.append((Comparison(node(MOD, atom.form, 2) - int(bool(symbol.is_odd)), "=="),))
    if symbol.is_nonzero and not symbol.is_positive and not symbol.is_negative:
        clauses.append((Comparison(atom.form, "!="),))
    return clauses


def _telling_values(exprs: Sequence[Expr]) -> list[int]:
    sums = [*exprs, *(arg for atom in atoms_of(exprs) for arg in atom.args)]
    constants = {abs(constant_of(expr)) for expr in sums}
    constants.update(abs(k) for e in sums if not isinstance(e, int) for k in e.terms.values())
    large = sorted(constants - {0, 1})[-12:]
    near = {value for c in large for value in (c, c + 1, 2 * c, 2 * c + 1)}
    return sorted(near | {4, 5, 7, 12, math.prod(large) + 1, math.lcm(*large)})


def _size_candidates(count: int, pool: list[int]) -> Iterator[tuple[int, ...]]:
    for common in (2, 1, 3):
        yield (common,) * count
    for value in (1, 3, 0, -1, *pool):
        for position in range(count):
            yield tuple(value if k == position else 2 for k in range(count))
        yield (value,) * count
    rng = random.Random(0)
    for _ in range(MAX_SIZE_CANDIDATES):
        values: list[int] = []
        for _ in range(count):
            related = [v * rng.choice((1, 2, *values)) + rng.choice((0, 0, 1, -1)) for v in values]
            values.append(rng.choice(rng.choice((pool, [-2, -1, 0, 1, 2, 3], related or pool))))
        rng.shuffle(values)
        yield tuple(values)
