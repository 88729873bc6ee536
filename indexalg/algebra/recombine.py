"""Rewrite rules that put the digits of a number back together."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from indexalg.algebra.division import floordiv, floormod
from indexalg.algebra.knowledge import Knowledge
from indexalg.algebra.polynomials import divides
from indexalg.budget import spend
from indexalg.expr.arithmetic import apply
from indexalg.expr.form import Atom, Expr, Form, divisions, linear
from indexalg.expr.operators import DIV, MOD


def recombine(known: Knowledge, expr: Expr) -> Expr:
    """`expr` with every quotient and remainder that make up one number replaced by it."""
    while not isinstance(expr, int) and len(expr.terms) > 1 and divisions(expr) > 1:
        strides = linear(expr)[0] or expr.terms
        dividing = [atom for atom in strides if atom.divisions]
        spend(10 + len(strides) + 2 * len(dividing) ** 2)
        if (joined := neighbouring_quotients(expr, dividing)) is not None:
            expr = joined
            continue
        for low in dividing:
            if low.op != MOD:
                continue
            place = strides[low] * low.args[1]
            higher = [a for a in dividing if a.uses & low.uses and divides(place, strides[a])]
            joined = whole_number(known, expr, low) if higher else None
            for high in higher:
                if joined is None and high.op == MOD and strides[high] == place:
                    joined = wider_digit(known, expr, low, high)
            if joined is not None:
                expr = joined
                break
        else:
            break
    return expr


def whole_number(known: Knowledge, expr: Form, low: Atom) -> Expr | None:
    """`c*(x // c) + x % c = x`."""
    stride = (linear(expr)[0] or expr.terms)[low]
    spend(25 + 3 * len(expr.terms))
    x, c = low.args
    joined = expr + stride * (x - c * floordiv(known, x, c) - low.form)
    return joined if divisions(joined) < divisions(expr) - 1 else None


def wider_digit(known: Knowledge, expr: Form, low: Atom, high: Atom) -> Expr | None:
    """`c*((x // c + y) % d) + x % c = (x + c*y) % (c*d)`, when `d > 0`."""
    stride = (linear(expr)[0] or expr.terms)[low]
    (x, c), (z, d) = low.args, high.args
    if high is low or not known.proves(d - 1):
        return None
    spend(40 + 3 * len(expr.terms))
    wide = floormod(known, x + c * (z - floordiv(known, x, c)), c * d)
    joined = expr + stride * (wide - c * high.form - low.form)
    return joined if divisions(joined) < divisions(expr) else None


def neighbouring_quotients(expr: Form, dividing: Sequence[Atom]) -> Expr | None:
    """`x // d + (x + 1) // d + ... + (x + d - 1) // d = x`, when more than half are there."""
    alike: dict[tuple[Expr, int], list[Atom]] = {}
    for atom in dividing:
        x, d = atom.args if atom.op == DIV else (0, 0)
        if not isinstance(x, int) and isinstance(d, int) and d > 1:
            alike.setdefault((x - x.const, d), []).append(atom)
    for (x, d), atoms in alike.items():
        if d >= 2 * len(atoms):
            continue
        spend(20 * d)
        stride = statistics.mode([(linear(expr)[0] or expr.terms)[atom] for atom in atoms])
        joined = expr + stride * (x - sum([apply(DIV, x + k, d) for k in range(d)]))
        if divisions(joined) < divisions(expr):
            return joined
    return None
