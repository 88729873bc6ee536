"""Make expressions safe to compute everywhere, without changing them where they had a value."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.algebra.bitwise import maximum, minimum
from indexalg.algebra.predicates import follows
from indexalg.algebra.scope import Scope
from indexalg.expr.arithmetic import apply, branch, substitute
from indexalg.expr.branches import operands_outside
from indexalg.expr.conditions import FALSE, Comparison
from indexalg.expr.form import Expr, atoms_of, has_indices
from indexalg.expr.intervals import Interval
from indexalg.expr.operators import MAX, POW2, Operator


def defined_everywhere(
    exprs: Sequence[Expr], box: Scope, logical: Scope | None = None
) -> tuple[Expr, ...]:
    """`exprs` with no divisor 0 and no operand out of range on `box`, on either side of a branch.

    `logical` holds wherever the values matter, and may show a divisor of sizes to be positive.
    """

    def build(op: Operator, *args: Expr) -> Expr:
        if op.divides:
            return apply(op, args[0], _nonzero(args[1], box, logical or box))
        if op == POW2 and not has_indices(args[0]):
            return apply(op, *args)
        return apply(op, *[_within(box, arg, ends, op) for arg, ends in zip(args, op.accepts)])

    is_safe = all(operands_outside(atom) == FALSE for atom in atoms_of(exprs) if atom.args)
    return tuple(exprs) if is_safe else substitute(exprs, {}, build)


def _nonzero(divisor: Expr, box: Scope, logical: Scope) -> Expr:
    nonzero = Comparison(divisor, "!=")
    if isinstance(divisor, int) or follows(box, nonzero) or nonzero in box.assumed:
        return divisor
    if box.proves(divisor) or (not has_indices(divisor) and logical.proves(divisor)):
        return apply(MAX, divisor, 1)
    return branch(nonzero, divisor, 1)


def _within(box: Scope, operand: Expr, ends: Interval, op: Operator) -> Expr:
    least, most = ends
    if isinstance(least, int):
        operand = maximum(box, operand, least)
    # A shift that has no bound is left to be refused when it is too large, as any other is.
    if isinstance(most, int) and (op != POW2 or isinstance(box.interval(operand)[1], int)):
        operand = minimum(box, operand, most)
    return operand
