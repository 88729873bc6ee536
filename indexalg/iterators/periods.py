"""Periods: how far an index must move for an expression to move by a constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from indexalg.algebra.scope import Scope
from indexalg.expr.form import Atom, Expr, atoms_of, index_atom
from indexalg.expr.operators import DIV, MOD, OR, XOR

_Motion = tuple[int, Fraction]  # a period, and the average slope


def period(exprs: Sequence[Expr], position: int, scope: Scope) -> int | None:
    """A `P` such that adding `P` to that index adds a constant to each of `exprs`, if one is found.

    It holds wherever both points lie in `scope`. The constant is the same at all of them.
    """
    moving = index_atom(position)
    motions: dict[Atom, _Motion] = {moving: (1, Fraction(1))}

    def of_sum(expr: Expr) -> _Motion:
        if isinstance(expr, int):
            return 1, Fraction(0)
        parts = [(motions[atom], k) for atom, k in expr.terms.items() if atom in motions]
        slope = sum([k * motion[1] for motion, k in parts], Fraction(0))
        return math.lcm(*[motion[0] for motion, _ in parts]), slope

    for atom in atoms_of(exprs):
        if atom is moving or not atom.uses & moving.uses:
            continue
        operands = [of_sum(arg) for arg in atom.args or [factor.form for factor in atom.factors]]
        motion = _motion(atom, operands, scope)
        if motion is None:
            return None
        motions[atom] = motion
    return math.lcm(*[of_sum(expr)[0] for expr in exprs])


def _whole_steps(motion: _Motion, step: int) -> int:
    """The least multiple of the period over which the value moves by a multiple of `step`."""
    length, slope = motion
    return length * (slope * length / step).denominator


def _motion(atom: Atom, operands: list[_Motion], scope: Scope) -> _Motion | None:
    common = math.lcm(*[length for length, _ in operands])
    if not any(slope for _, slope in operands):
        return common, Fraction(0)
    if atom.op in (DIV, MOD) and isinstance(divisor := atom.args[1], int):
        _, slope = operands[0]
        slope = slope / divisor if atom.op == DIV else Fraction(0)
        return _whole_steps(operands[0], divisor), slope
    if atom.op in (XOR, OR):
        for moved, still in ((0, 1), (1, 0)):
            lo, hi = scope.interval(atom.args[still])
            (_, slope), (_, other_slope) = operands[moved], operands[still]
            if not other_slope and lo >= 0 and isinstance(hi, int):
                steps = _whole_steps(operands[moved], 1 << hi.bit_length())
                return math.lcm(common, steps), slope
    return None
