"""Prove that each value on the way to some expressions fits a machine's integers."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.scope import Scope
from indexalg.budget import attempt, spend
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import Expr, atoms_of, lone_atom
from indexalg.expr.operators import BRANCHES, DIV, ISQRT, MAX, MIN, MOD
from indexalg.expr.printing import ordered_terms


def is_proved_to_fit(domain: Domain, scope: Scope, exprs: Sequence[Expr], bits: int) -> bool:
    """On `domain`, of which `scope` holds. Unlike `magnitude`, it sees that `i*n + j < m*n`."""
    if not scope.facts:
        return False
    most = (1 << bits - 1) - 1
    with contextlib.suppress(IndexAlgError), attempt(0.25, is_extra=True):
        written = multiples_of(domain, of_indices=False)  # `n` as `t*q`, if `t` divides it
        known = written.domain.scope() if written else scope
        for value in _extreme_values(scope, exprs):
            if not _fits_if_operands_do(value):
                (same,) = written.into([value]) if written else (value,)
                if not shows(known, Comparison(most - same), Comparison(most + same)):
                    return False
        return True
    return False


def _fits_if_operands_do(value: Expr) -> bool:
    atom = lone_atom(value) or lone_atom(-value)
    return atom is not None and atom.op in (DIV, MOD, MIN, MAX, ISQRT, *BRANCHES)


def _extreme_values(scope: Scope, exprs: Sequence[Expr]) -> Iterator[Expr]:
    """If these fit, so does each operand, partial sum and partial product, in whatever order."""
    atoms = atoms_of(exprs)
    yield from (atom.form for atom in atoms if not atom.factors)
    for expr in dict.fromkeys([*(operand for atom in atoms for operand in atom.args), *exprs]):
        yield from _within_sum(scope, expr)


def _within_sum(scope: Scope, expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, int):
        yield expr
        return
    by_sign: dict[int, list[Expr]] = {1: [], -1: [], 0: []}
    for number, factors in ordered_terms(expr):
        for stride in factors:
            if lone_atom(stride) is None:
                yield from _within_sum(scope, stride)
        # A factor of 0 would hide a large product of the others.
        positive = [factor for factor in factors if scope.proves(factor - 1)]
        for some in _subsets([factor for factor in factors if factor not in positive]):
            yield math.prod([*positive, *some], start=number)
        term = math.prod(factors, start=number)
        by_sign[scope.sign(term)].append(term)
    for some in _subsets(by_sign[0]):
        yield from (sum([*by_sign[sign], *some]) for sign in (1, -1))


def _subsets(values: Sequence[Expr]) -> Iterator[tuple[Expr, ...]]:
    for count in range(len(values) + 1):
        for some in itertools.combinations(values, count):
            spend(50)
            yield some
