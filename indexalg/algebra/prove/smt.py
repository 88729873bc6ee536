"""Put a claim to z3, where the `smt` extra is installed.

z3's resources come out of the call's budget, so its answers repeat. An operator that it is not
told about is an unknown within its bounds, so a proof stays valid and a point is a candidate.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import operator
import threading
import time
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

from indexalg.algebra.prove.promises import facts_between, facts_of
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import exponent_of
from indexalg.algebra.simplify.knowledge import within
from indexalg.budget import affordable, spend
from indexalg.expr.bounds import magnitude
from indexalg.expr.branches import is_piecewise, sides_of
from indexalg.expr.conditions import Claim, Comparison, conjunction, exprs_of
from indexalg.expr.form import Atom, Expr, atoms_of, terms_of
from indexalg.expr.intervals import Interval, is_finite
from indexalg.expr.operators import AND, DIV, ISQRT, MOD, OR, XOR
from indexalg.limits import (
    MAX_BITS,
    MAX_SMT_ATOMS,
    MAX_SMT_LISTED,
    MAX_SMT_SECONDS,
    MAX_SMT_WORK,
    MAX_WORK,
)

_BITWISE = {XOR: operator.xor, OR: operator.or_, AND: operator.and_}
_RESOURCES_PER_UNIT = 5  # of z3, which take about as long as one unit of the budget
_UNITS_PER_SOLVER, _UNITS_PER_TERM = 5000, 150  # for the calls that set a problem up


def installed_z3() -> ModuleType | None:
    try:
        return importlib.import_module("z3")
    except ImportError:
        return None


def z3_hint() -> str:
    """For the message of an undecided answer."""
    return "" if installed_z3() else '; z3 decides more: in a checkout, run pip install ".[smt]"'


def ask_z3(scope: Scope, claim: Claim) -> dict[Atom, int] | Literal["nowhere", "unknown"]:
    """A candidate for a point of `scope` at which `claim` holds."""
    if (z3 := installed_z3()) is None:
        return "unknown"
    whole = conjunction([claim, *scope.assumed, *within(scope.limits)])
    for _ in range(2):  # a search brings in two lookups
        unknown = [atom for atom in atoms_of(exprs_of([whole])) if not atom.op.is_known]
        whole = conjunction([whole, *itertools.chain(*map(facts_of, unknown))])
    whole = conjunction([whole, *facts_between(unknown, scope)])
    exprs = exprs_of([whole])
    atoms = atoms_of(exprs)
    if len(atoms) > MAX_SMT_ATOMS:
        return "unknown"
    reach = magnitude(scope, exprs)
    width = reach.largest.bit_length() + 2
    has_bits = any(atom.op in _BITWISE for atom in atoms)
    as_vectors = has_bits and reach.is_bounded and width <= MAX_BITS
    terms = _Terms(z3, scope, width if as_vectors else None)
    for atom in atoms:
        terms.define(atom)
    solver = z3.Solver(ctx=terms.context)
    solver.add(terms.claim(whole), *terms.facts)
    verdict = _check_within_budget(solver)
    if verdict != z3.sat:
        return "nowhere" if verdict == z3.unsat else "unknown"
    model = solver.model()
    return {atom: terms.value(model, atom) for atom in atoms}


def _check_within_budget(solver: Any) -> Any:
    """z3 does not count its work on long numbers, which products breed, so it is also timed."""
    allowed = max(affordable(MAX_SMT_WORK // _RESOURCES_PER_UNIT), 1)
    solver.set("rlimit", allowed * _RESOURCES_PER_UNIT)
    seconds = MAX_SMT_SECONDS * allowed * _RESOURCES_PER_UNIT / MAX_SMT_WORK
    start, is_done = time.process_time(), threading.Event()

    def watch() -> None:  # z3's own timeout would count the time that other programs take
        while not is_done.wait(0.05):
            if time.process_time() - start > seconds:
                solver.interrupt()

    threading.Thread(target=watch, daemon=True).start()
    try:
        verdict = solver.check()
    finally:
        is_done.set()
    used = solver.statistics().get_key_value("rlimit count") // _RESOURCES_PER_UNIT
    # Time counts only in whole tenths of a second, so that it has no say in a usual claim.
    timed = math.floor(10 * (taken := time.process_time() - start)) / 10 / seconds * allowed
    spend(affordable(MAX_WORK if taken > seconds else max(used, int(timed))))
    return verdict


class _Terms:
    """Atoms as z3's integers or, given a `width` at which nothing overflows, as its bit vectors."""

    def __init__(self, z3: Any, scope: Scope, width: int | None) -> None:
        spend(_UNITS_PER_SOLVER)
        self.context = z3.Context()  # of its own, as z3's default is not safe for threads
        self.facts: list[Any] = []
        self._z3 = z3
        self._scope = scope
        self._width = width
        self._sort = z3.BitVecSort(width, self.context) if width else z3.IntSort(self.context)
        self._terms: dict[Atom, Any] = {}

    def value(self, model: Any, atom: Atom) -> int:
        number = model.eval(self._terms[atom], model_completion=True)
        return int(number.as_signed_long() if self._width else number.as_long())

    def claim(self, claim: Claim) -> Any:
        if isinstance(claim, Comparison):
            return claim.test(self._sum(claim.expr))
        return (self._z3.And if claim.word == "and" else self._z3.Or)(*map(self.claim, claim.parts))

    def _sum(self, expr: Expr) -> Any:
        spend(_UNITS_PER_TERM * (1 + len(terms_of(expr))))
        if isinstance(expr, int):
            return self._sort.cast(expr)
        terms = [self._terms[atom] * k for atom, k in expr.terms.items()]
        return functools.reduce(operator.add, terms) + expr.const

    def define(self, atom: Atom) -> None:
        """After the atoms that it holds."""
        if atom.factors:
            term = functools.reduce(operator.mul, [self._terms[factor] for factor in atom.factors])
        else:
            term = self._applied(atom) if atom.args and atom.op.is_known else None
        self._terms[atom] = self._unknown(atom) if term is None else term

    def _unknown(self, atom: Atom) -> Any:
        unknown = self._z3.Const(f"x{len(self._terms)}", self._sort)
        least, most = self._scope.atom_interval(atom)
        if isinstance(least, int):
            self.facts.append(unknown >= least)
        if isinstance(most, int):
            self.facts.append(unknown <= most)
        if atom.op == ISQRT and not self._width:
            x = self._sum(atom.args[0])
            is_root = self._z3.And(unknown * unknown <= x, x < (unknown + 1) * (unknown + 1))
            self.facts.append(self._z3.Or(x < 0, is_root))
        return unknown

    def _applied(self, atom: Atom) -> Any:
        z3, operands = self._z3, list(map(self._sum, atom.args))
        ranges = list(map(self._scope.interval, atom.args))
        if is_piecewise(atom):
            test, then, otherwise = sides_of(atom)
            return z3.If(self.claim(test), self._sum(then), self._sum(otherwise))
        if atom.op in (DIV, MOD):
            return self._divided(atom, *operands)
        if atom.op in _BITWISE and self._width:
            return _BITWISE[atom.operator](*operands)
        if not all(map(is_finite, ranges)):
            return None
        if atom.op in _BITWISE:
            width = max(abs(end).bit_length() for ends in ranges for end in ends) + 1
            vectors = [z3.Int2BV(operand, width) for operand in operands]
            return z3.BV2Int(_BITWISE[atom.operator](*vectors), is_signed=True)
        ranges = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(ranges, atom.operator.accepts)]
        if 0 < math.prod([max(most - least + 1, 0) for least, most in ranges]) <= MAX_SMT_LISTED:
            return self._listed(atom, operands, ranges)
        return None

    def _divided(self, atom: Atom, x: Any, d: Any) -> Any:
        """z3's remainder of integers is never negative, and its quotient of vectors truncates."""
        z3, divisor = self._z3, atom.args[1]
        if not self._width:
            if self._scope.interval(divisor)[0] > 0:
                return x / d if atom.op == DIV else x % d
            return (
                z3.If(d > 0, x / d, -x / -d) if atom.op == DIV else z3.If(d > 0, x % d, -(-x % -d))
            )
        if (shift := exponent_of(divisor)) is not None:
            return x >> shift if atom.op == DIV else x & (d - 1)
        return (x - x % d) / d if atom.op == DIV else x % d

    def _listed(self, atom: Atom, operands: Sequence[Any], ranges: list[Interval]) -> Any:
        """The operator's values one by one, as a tree of comparisons."""
        for k, (least, most) in enumerate(ranges):
            if least < most:
                middle = (least + most) // 2
                halves = [
                    self._listed(atom, operands, [*ranges[:k], half, *ranges[k + 1 :]])
                    for half in ((least, middle), (middle + 1, most))
                ]
                return self._z3.If(operands[k] <= middle, *halves)
        return self._sum(atom.operator.on_integers(*[least for least, _ in ranges]))
