"""Keep generated code from passing its integers unnoticed.

Most layouts are proved to fit wherever their arrays can exist, and need nothing. In any other, a
product under a division, as in `2654435761*i % n`, is divided without being formed. What may still
overflow has a ceiling in the sizes, which the code checks before it starts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.widths import (
    MOST_CEILING,
    Ceilings,
    Headroom,
    is_proved_to_fit,
    larger_terms,
)
from indexalg.algebra.prove.scope import Scope
from indexalg.budget import attempt
from indexalg.codegen.routines import Routine
from indexalg.errors import IndexAlgError
from indexalg.expr import intervals
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.bounds import magnitude
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Expr,
    atoms_of,
    constant_of,
    factors_of,
    has_indices,
    lone_atom,
    node,
    operands_in,
    size,
    size_names,
    sums_in,
    terms_of,
)
from indexalg.expr.intervals import EVERYTHING
from indexalg.expr.operators import DIV, MIN, MOD, POW2, Operator
from indexalg.expr.spelling import Helper, call
from indexalg.maps.analysis import Analysis

# `a*b` is at most 2**113, so a quotient in doubles is right but for a rest that fits 63 bits.
_C_STEPS = (
    "const int64_t guess = (int64_t)((double)a * (double)b / (double)c);",
    "const int64_t rest = (int64_t)((uint64_t)a * (uint64_t)b - (uint64_t)guess * (uint64_t)c);",
)
_TRITON_CASTS = "a, b, c = tl.cast(a, tl.int64), tl.cast(b, tl.int64), tl.cast(c, tl.int64)"
_TRITON_STEPS = (
    "product = tl.cast(a, tl.float64) * tl.cast(b, tl.float64)",
    "guess = tl.cast(product / tl.cast(c, tl.float64), tl.int64)",
    "rest = a*b - guess*c  # both products may wrap around",
)


def _of_a_product(op: Operator, name: str, c: Sequence[str], triton: Sequence[str]) -> Operator:
    """`op` of `a*b` and `c`, where `a` and `b` are at most 2**56, and `c` is from 1 to 2**57."""
    return dataclasses.replace(
        op,
        symbol=name,
        on_integers=lambda a, b, c: op.on_integers(a * b, c),
        interval=lambda a, b, c: op.interval(intervals.product(a, b), c),
        accepts=(EVERYTHING,) * 3,
        text=call(name, 3),
        c=Helper(name, tuple(c)),
        triton=Helper(name, (_TRITON_CASTS, *triton)),
    )


MULDIV = _of_a_product(
    DIV,
    "muldiv",
    c=(*_C_STEPS, "return guess + rest / c - (rest % c < 0);"),
    triton=(*_TRITON_STEPS, "return guess + rest // c - tl.where(rest % c < 0, 1, 0)"),
)
MULMOD = _of_a_product(  # here `a` may be any integer
    MOD,
    "mulmod",
    c=("a %= c;", *_C_STEPS, "return rest % c + (rest % c < 0 ? c : 0);"),
    triton=("a = a % c", *_TRITON_STEPS, "return rest % c + tl.where(rest % c < 0, c, 0)"),
)
WIDE_OPERATORS = {MULDIV: DIV, MULMOD: MOD}


def width_of(domain: Domain, scope: Scope, values: Sequence[Expr], what: str) -> int:
    """32 where every value on the way is proved to fit, and else 64."""
    reach = magnitude(scope, values)
    if reach.surely_fits(32) or is_proved_to_fit(domain, scope, values, 32):
        return 32
    if reach.fits(64) or is_proved_to_fit(domain, scope, values, 64):
        return 64
    raise IndexAlgError(
        f"the layout does not fit 64 bits: a value in its {what} can reach "
        f"{reach.largest}; the 'python' code has no such limit"
    )


def _counts(analysis: Analysis, has_array: bool = True) -> list[Expr]:
    """The extents and the counts of both shapes, and of a tile that is a product of sizes.

    The outputs of a map that has no array, such as two hashes, are not multiplied together.
    """
    divisors = [atom.args[1] for atom in atoms_of(analysis.outputs) if atom.op in (DIV, MOD)]
    tiles = [d for d in divisors if d == math.prod(map(size, size_names([d])))]
    counts = [*tiles, *analysis.shape, math.prod(analysis.shape)]
    with contextlib.suppress(IndexAlgError), attempt(0.5):  # `forward` alone needs no shape
        counts += analysis.transformed_shape
        counts += [math.prod(analysis.transformed_shape)] if has_array else []
    return counts


def ceiling_of(analysis: Analysis, domain: Domain, values: Sequence[Expr], what: str) -> Expr:
    """What must be at most `MOST_CEILING`, for a layout's code to compute `values` in 64 bits."""
    scope = domain.scope()
    if magnitude(scope, values).surely_fits(64):
        return 0
    width_of(domain, scope, values, what)  # refuses what the bounds of the sizes let overflow
    with attempt(1, is_extra=True):
        return _within_reach(Headroom(domain, values, _counts(analysis)).excess(sums_in(values)))


def largest_value(routine: Routine) -> Expr:
    """A ceiling of every value on the way, which holds at all sizes."""
    reach = magnitude(routine.scope, routine.values)
    if reach.is_bounded:
        return reach.largest
    with contextlib.suppress(IndexAlgError), attempt(0.5, is_extra=True):
        ceilings = map(Ceilings(routine.domain).of, sums_in(routine.values))
        return larger_terms(reach.largest, *ceilings)
    return 2**63  # too long to write down


def on_machine_integers(routine: Routine, analysis: Analysis, wraps: bool) -> Routine:
    """Where a language `wraps` around, a sum that is only returned is right if its total fits."""
    domain, scope, values = routine.domain, routine.scope, routine.values

    def at_risk(exprs: Sequence[Expr]) -> list[Expr]:
        return operands_in(exprs) if wraps and routine.relations is None else sums_in(exprs)

    ceiling: Expr = 0
    if not magnitude(scope, values).surely_fits(64):
        with attempt(1, is_extra=True):
            is_forward = routine.suffix == "forward"
            counts = [*_counts(analysis, False), *values] if is_forward else _counts(analysis)
            headroom = Headroom(domain, values, counts)
            if headroom.excess(at_risk(values)):
                values = _widened(headroom, values)
                ceiling = headroom.excess(_as_products(at_risk(values)))
    width = width_of(domain, scope, values, f"{routine.suffix} function")
    width = 64 if values != routine.values else width
    return routine._replace(values=values, width=width, ceiling=_within_reach(ceiling))


def _within_reach(ceiling: Expr) -> Expr:
    """A check that fails even at the least sizes would make code that never runs."""
    (least,) = evaluate([ceiling], (), dict.fromkeys(size_names([ceiling]), 1))
    if least > MOST_CEILING:
        raise IndexAlgError(
            "a value may pass 64 bits at any sizes; if it comes from a table of 64-bit entries, "
            "give that a bound with below=, or a narrower dtype"
        )
    return ceiling


def _as_products(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """With the usual operators, which the prover knows."""

    def build(op: Operator, *args: Expr) -> Expr:
        if op in WIDE_OPERATORS:
            return apply(WIDE_OPERATORS[op], args[0] * args[1], args[2])
        return apply(op, *args)

    return substitute(exprs, {}, build)


def _widened(headroom: Headroom, values: Sequence[Expr]) -> tuple[Expr, ...]:
    """With `MULDIV` and `MULMOD` for the terms of a dividend that may pass 64 bits."""

    def is_small(*exprs: Expr) -> bool:
        return all(map(headroom.is_small, _as_products(exprs)))

    def remainder(number: int, factors: Sequence[Expr], modulus: Expr) -> Expr:
        factors = factors if number == 1 else (number, *factors)
        first, *others = sorted(factors, key=is_small)  # only the first may have all 64 bits
        if not others:
            return first if has_indices(first) and is_small(first) else apply(MOD, first, modulus)
        if is_small(whole := math.prod(others, start=first)) or not is_small(*others):
            return whole
        for factor in others:
            first = node(MULMOD, first, factor, modulus)
        return first

    def build(op: Operator, *args: Expr) -> Expr:
        if op not in (DIV, MOD) or not headroom.excess(plain := _as_products(args)):
            return apply(op, *args)
        dividend, divisor = args
        if headroom.is_small(plain[1], 2) and headroom.scope.is_positive(plain[1]):
            return by_terms(op, dividend, divisor)
        power, loses_no_sign = lone_atom(divisor), op == DIV or headroom.scope.proves(plain[0])
        if power is not None and power.op == POW2 and loses_no_sign and is_small(dividend):
            divisor = apply(POW2, apply(MIN, power.args[0], 62))  # every bit is gone by then
        return apply(op, dividend, divisor)

    def by_terms(op: Operator, dividend: Expr, divisor: Expr) -> Expr:
        whole: Expr = 0
        rest: Expr = constant_of(dividend)
        for atom, number in terms_of(dividend).items():
            factors = sorted([each.form for each in factors_of(atom)], key=has_indices)
            term, parts = number * atom.form, (math.prod(factors[:-1], start=number), factors[-1])
            if op == MOD:
                rest += remainder(number, factors, divisor)
            elif not is_small(term) and is_small(*parts, apply(DIV, term, divisor)):
                whole += node(MULDIV, *parts, divisor)
                rest += node(MULMOD, *parts, divisor)
            else:
                rest += term
        if (lone := lone_atom(rest)) and lone.op == MULMOD and lone.args[2] == divisor:
            return rest if op == MOD else whole
        return whole + apply(op, rest, divisor)

    return substitute(values, {}, build)
