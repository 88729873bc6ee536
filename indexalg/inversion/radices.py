"""Rules for a radix that intervals do not show. Like those of `rules`, they lose nothing.

The radix may depend on what is already known. In a grouped tile order, `min(M - g*G, G)` is one
once the group `g` is known, so the short last group needs no case of its own.

Or rows of different lengths lie end to end. In `P(u) + t`, where `t` never reaches the next row,
`u` is the last row that starts at or before the value. That takes a square root where `P` is
quadratic, as in a triangle, and a search where it is a table.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import Bound, bound_on, defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import is_always_multiple, meaning_of
from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.polynomials import (
    by_atom,
    cofactor,
    common_factor,
    divides,
    exact_quotient,
)
from indexalg.algebra.simplify.rewriting import flatten
from indexalg.expr.arithmetic import apply, digit, substitute
from indexalg.expr.bounds import magnitude
from indexalg.expr.conditions import Comparison, comparisons_of, conjunction, exprs_of, parts_of
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    from_linear,
    has_indices,
    has_sizes,
    index,
    index_atom,
    linear,
    lone_atom,
    uses,
)
from indexalg.expr.intervals import INFINITY
from indexalg.expr.operators import DIV, ISQRT, MOD
from indexalg.expr.tables import TableOperator, declared_in, is_lookup, table_of
from indexalg.inversion.rules import remainder_parts
from indexalg.inversion.state import Fact, State
from indexalg.iterators.digits import candidate_radices
from indexalg.limits import MAX_LISTED_PER_SIZE, MAX_RANK, MAX_TABLE_ENTRIES

_ROW = index_atom(MAX_RANK)  # stands for the row; no index has this position


def _is_digit(state: State, expr: Expr, radix: Expr) -> bool:
    return shows(state.logical, Comparison(expr), Comparison(radix - 1 - expr))


def join_by_known_divisor(state: State, fact: Fact) -> bool:
    """From `u // d` and `(u + k) % d`, with `d > 0` and `k` known, `u`."""
    if fact.atom is None or fact.atom.op != DIV or not has_indices(fact.atom.args[1]):
        return False
    (whole, divisor), used = fact.atom.args, [fact]
    if (radix := state.value_of(divisor, used)) is None:
        return False
    for other in state.stuck:
        if other.atom is None or other.atom.op != MOD or other.atom.args[1] != divisor:
            continue
        offset = state.value_of(flatten(state.logical, [other.atom.args[0] - whole])[0], used)
        if offset is not None and shows(state.logical, Comparison(divisor - 1)):
            state.stuck.remove(other)
            state.require_range(other, 0, radix)
            low = apply(MOD, other.value - offset, radix) if offset else other.value
            state.learn(whole, radix * fact.value + low, "join", [*used, other])
            return True
    return False


def decode_by_known_radix(state: State, fact: Fact) -> bool:
    """From `r*high + low + b = v`, with `r` known and `0 <= low < r`, both `high` and `low`."""
    strides, base = linear(fact.expr)
    for factor in dict.fromkeys(each for atom in strides for each in atom.factors):
        used = [fact]
        if (known := state.atom_value(factor, used)) is None:
            continue
        high, low = by_atom(fact.expr - base, factor)
        scale = common_factor(linear(high)[0].values()) if has_indices(high) else 1
        radix, value = scale * factor.form, fact.value - base
        if not linear(high)[1] and _is_digit(state, low, radix):
            state.learn(cofactor(high, scale), apply(DIV, value, scale * known), "decode", used)
            state.learn(low, apply(MOD, value, scale * known), "decode", used)
            return True
    return False


def decode_by_proof(state: State, fact: Fact) -> bool:
    """`decode`, where it takes cases or conditions to show that the smaller terms do not carry."""
    base = linear(fact.expr)[1]
    for radix, high, low in _ways_to_cut(state.logical, fact.expr - base):
        for least in dict.fromkeys([0, -base, *_least_values(state.logical, low)]):
            if _is_digit(state, low - least, radix):
                value = fact.value - base - least
                state.learn(high, floordiv(state.box, value, radix), "decode", [fact])
                state.learn(low, floormod(state.box, value, radix) + least, "decode", [fact])
                return True
    return False


def _least_values(scope: Scope, expr: Expr) -> list[Expr]:
    points = StaticDomain.of_scope(scope, [expr])
    if points is None or points.size > MAX_LISTED_PER_SIZE:
        return [least for least in [scope.bound(expr, -1)] if least is not None]
    return [int(v.min()) for v in points.values(defined_everywhere([expr], scope)) if len(v)]


def _ways_to_cut(scope: Scope, expr: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """`radix`, `high` and `low`: by the strides, and around each sum that a condition bounds."""
    strides = linear(expr)[0]
    splits = [
        (from_linear({a: k for a, k in strides.items() if divides(radix, k)}), radix)
        for radix in candidate_radices(strides.values())
    ]
    for window, _ in scope.windows:
        for atom, k in linear(window)[0].items():
            if len(window.terms) > 1 and (multiple := exact_quotient(strides.get(atom, 0), k)):
                rest = expr - multiple * window
                splits.append((multiple * window, multiple))
                splits += [(rest, common_factor(linear(rest)[0].values()))] if rest else []
    for upper, radix in dict.fromkeys(splits):
        radix = -radix if scope.proves(-radix) else radix
        if radix != 1 and upper and upper != expr:
            yield radix, cofactor(upper, radix), expr - upper


def lift_from_known_bound(state: State, fact: Fact) -> bool:
    """From `u % m = v`, where a condition keeps `u` within `m` of something known, `u`."""
    if (parts := remainder_parts(fact)) is None:
        return False
    operand, modulus = parts
    for slack in state.logical.facts:
        for least in (operand - slack, operand + slack - modulus + 1):
            used = [fact]
            if (known := state.value_of(least, used)) is None:
                continue
            if _is_digit(state, operand - least, modulus):
                value = known + floormod(state.box, fact.value - known, modulus)
                state.learn(operand, value, "lift", used)
                return True
    return False


# Rows of different lengths


def by_square_root(state: State, fact: Fact) -> bool:
    """From `(a*u*u + b*u) // d + t = v`, the row `u` and then `t`."""
    whole, scale = _without_exact_quotients(fact.expr)
    if (square := _completed_square(whole)) is None:
        return False
    return any(_by_rows(state, fact, whole, scale, square, sign) for sign in (1, -1))


def _by_rows(
    state: State, fact: Fact, whole: Expr, scale: int, square: tuple[int, Expr, Atom], sign: int
) -> bool:
    """The square hides whether the row is `i - j` or `j - i`, which `sign` tells."""
    a, row, pivot = square
    in_rows, row = {pivot: sign * _ROW.form - (row - pivot.form)}, sign * row
    (rest,) = substitute([whole - a * row * row], in_rows)
    b, rest = by_atom(rest, _ROW)
    within, c = rest - linear(rest)[1], linear(rest)[1]
    if has_indices(b) or uses(within) & _ROW.uses:
        return False
    shells = [-b * _ROW.form] if scale == 1 else []  # rows that start at the squares themselves
    for least in [*shells, *_least_within_a_row(state.logical, within, in_rows)]:
        slope, first = by_atom(least, _ROW)
        if has_indices(slope) or has_indices(first):
            continue
        value = _row_of(state, a, b + slope, row, whole - c - first, scale * fact.value - c - first)
        if value is None:
            continue
        state.learn(row, value, "root", [fact])
        start, part = a * value * value + b * value + c, exact_quotient(within, scale)
        used, any_start = [fact, state.fresh[-1]], a * _ROW.form * _ROW.form + b * _ROW.form + c
        if part is not None and is_always_multiple(any_start, scale):
            state.learn(part, fact.value - digit(start, scale), "subtract", used)
        else:
            state.learn(within, scale * fact.value - start, "subtract", used)
        return True
    return False


def _row_of(state: State, a: int, b: Expr, row: Expr, number: Expr, value: Expr) -> Expr | None:
    """The row `u` from the `value` of `number`, which lies from `a*u*u + b*u` to the next row."""
    start, slope = a * row * row + b * row, 2 * a * row + b
    is_rising = Comparison(slope + 2 * a - 1 if a > 0 else slope)
    in_row = Comparison(number - start), Comparison(start + slope + a - 1 - number)
    if not shows(state.logical, is_rising, *in_row):
        return None
    if a > 0 and (half := exact_quotient(b, 2)) is not None:
        return floordiv(state.box, apply(ISQRT, half * half + a * value) - half, a)
    discriminant = b * b + 4 * a * value
    if a > 0:
        return apply(DIV, apply(ISQRT, discriminant) - b, 2 * a)
    return apply(DIV, b - 1 - apply(ISQRT, discriminant - 1), -2 * a)


def _without_exact_quotients(expr: Expr) -> tuple[Expr, int]:
    """`scale * expr` and `scale`, with each exact quotient of a square multiplied out."""
    scale = 1
    for atom in linear(expr)[0]:
        x, d = atom.args if atom.op == DIV else (0, 0)
        has_square = any(each.factors for each in linear(x)[0])
        if isinstance(d, int) and d > 0 and has_square and is_always_multiple(x, d):
            expr = d * expr + linear(expr)[0][atom] * (x - d * atom.form)
            scale *= d
    return expr, scale


def _completed_square(expr: Expr) -> tuple[int, Expr, Atom] | None:
    """`a`, `u` and an atom of `u` with the stride 1, where `a*u*u` is all that is not linear."""
    strides = linear(expr)[0]
    for square, a in strides.items():
        if len(square.factors) != 2 or len(set(square.factors)) > 1 or not isinstance(a, int):
            continue
        pivot = square.factors[0]
        mixed = from_linear(
            {atom: k for atom, k in strides.items() if atom.factors and atom is not square}
        )
        others = exact_quotient(by_atom(mixed, pivot)[0], 2 * a)
        if others is not None:
            row = pivot.form + others
            if not any(atom.factors for atom in linear(expr - a * row * row)[0]):
                return a, row, pivot
    return None


def _bounds_on(scope: Scope, atom: Atom, replacements: Mapping[Atom, Expr]) -> list[Bound]:
    limits = [meaning_of(each, scope) for each in (atom, *replacements)]
    facts = comparisons_of(parts_of(conjunction(limits), "and"))
    slacks = [*scope.facts, *(expr for expr, relation in facts if relation == ">=")]
    exprs = substitute(slacks, replacements)
    return [bound for expr in exprs if (bound := bound_on(scope, Comparison(expr), atom.form))]


def _least_within_a_row(scope: Scope, within: Expr, in_rows: Mapping[Atom, Expr]) -> list[Expr]:
    strides = linear(within)[0]
    if len(strides) != 1:
        return [least for least in [scope.bound(within, -1)] if least is not None]
    ((atom, stride),) = strides.items()
    bounds, rises = _bounds_on(scope, atom, in_rows), scope.sign(stride) > 0
    return list(dict.fromkeys(stride * each.value for each in bounds if each.is_lower == rises))


def by_row_start(state: State, fact: Fact) -> bool:
    """From `(a*u + c)//d + t = v`, if each row ends before the next: `u = (d*v + d - 1 - c)//a`."""
    for atom, stride in linear(fact.expr)[0].items():
        if atom.op != DIV or stride != 1 or has_indices(atom.args[1]):
            continue
        (x, d), (slopes, c) = atom.args, linear(atom.args[0])
        if len(slopes) != 1 or state.knows(row := next(iter(slopes)).form):
            continue
        (a,) = slopes.values()
        needed = a - 1, d - 1, fact.expr - atom.form, apply(DIV, x + a, d) - 1 - fact.expr
        if a != 1 and shows(state.logical, *map(Comparison, needed)):
            state.learn(row, floordiv(state.box, d * fact.value + d - 1 - c, a), "search", [fact])
            return True
    return False


def _by_promise(state: State, fact: Fact) -> bool:
    """A declared table is searched as it stands, if it increases and each row ends by the next."""
    (strides, base), scope = linear(fact.expr), state.logical
    for atom in dict.fromkeys([*strides, *atoms_of(exprs_of(scope.assumed))]):
        if not isinstance(atom.op, TableOperator) or not is_lookup(atom.op):
            continue
        table, row, stride = atom.op.table, atom.args[0], strides.get(atom, 1)
        if not (table.declaration and table.declaration.increasing) or state.knows(row):
            continue
        step = 1 if table.declaration.distinct else 0  # the least that the next entry is larger
        # A row is counted from its own start, or back from the next. All may be moved alike.
        for back, shift in itertools.product((0, 1), dict.fromkeys([0, base])):
            start, place = apply(table.lookup, row - back), fact.expr - shift
            stops = start + step, apply(table.lookup, row - back + 1)
            if shows(scope, Comparison(stride - 1), Comparison(place - stride * start)) and any(
                shows(scope, Comparison(stride * stop - 1 - place)) for stop in stops
            ):
                value = apply(table.search, floordiv(state.box, fact.value - shift, stride))
                state.learn(row, value - 1 + back, "search", [fact])
                return True
    return False


def by_condition(state: State) -> bool:
    """From the condition `starts[u] <= x < starts[u + 1]`, where `x` is known, the row `u`."""
    return any(_by_promise(state, fact) for fact in list(state.known.values()))


def by_search(state: State, fact: Fact) -> bool:
    """From `table[u] + t = v`, the row `u`. The fact stays, and then gives `t`."""
    if declared_in([fact.expr]):
        return _by_promise(state, fact)
    scope, (strides, base) = state.logical, linear(fact.expr)
    lookups = [atom for atom in strides if is_lookup(atom.op) and len(atom.args) == 1]
    if (
        not lookups
        or not magnitude(scope, [fact.expr]).fits(64)
        or has_sizes([fact.expr])
        or state.knows(row := lookups[0].args[0])
    ):
        return False
    pivot = lone_atom(row - linear(row)[1])
    first, last = (0, INFINITY) if pivot is None else scope.atom_interval(pivot)
    if pivot is None or not last - first < MAX_TABLE_ENTRIES:
        return False

    def per_row(expr: Expr) -> Any:
        """Its value in each row, if it depends on nothing else."""
        (marked,) = substitute([expr], {pivot: _ROW.form})
        if uses(marked) & ~_ROW.uses:
            return None
        rows = StaticDomain([first], [last - first + 1])
        of_row = substitute([marked], {_ROW: index(0)})
        return rows.values(defined_everywhere(of_row, rows.scope()))[0]

    least = most = per_row(base)
    for atom, stride in strides.items():
        ends = [per_row(atom.form)] * 2
        if ends[0] is None:
            bounds = [
                (bound.is_lower, per_row(bound.value)) for bound in _bounds_on(scope, atom, {})
            ]
            lower, upper = (
                [v for is_lower, v in bounds if is_lower == side and v is not None]
                for side in (True, False)
            )
            if not lower or not upper:
                return False
            ends = [np.maximum.reduce(lower), np.minimum.reduce(upper)]
        ends = ends if scope.sign(stride) > 0 else ends[::-1]
        least, most = least + stride * ends[0], most + stride * ends[1]
    if (value := _searched(least, most, fact.value)) is None:
        return False
    state.learn(pivot.form, value + first, "search", [fact])
    return True


def _searched(least: Any, most: Any, value: Expr) -> Expr | None:
    """The number of the row that holds `value`, if no two rows overlap."""
    if (least[1:] >= least[:-1]).all() and (least[1:] > most[:-1]).all():
        return apply(table_of(least).search, value) - 1
    rows = np.flatnonzero(least <= most)
    rows = rows[np.argsort(least[rows], kind="stable")]
    if not len(rows) or (least[rows[1:]] <= most[rows[:-1]]).any():
        return None
    return apply(table_of(rows).lookup, apply(table_of(least[rows]).search, value) - 1)
