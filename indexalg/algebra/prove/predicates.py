"""Write a comparison as a person would, see whether it follows, and keep operands in range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv, floormod, period_of
from indexalg.algebra.simplify.polynomials import (
    by_atom,
    cofactor,
    common_factor,
    content,
    scaled_down,
    split_multiples,
)
from indexalg.algebra.simplify.rewriting import shortest
from indexalg.expr.arithmetic import apply, branch, substitute
from indexalg.expr.branches import operands_outside
from indexalg.expr.conditions import FALSE, TRUE, Claim, Comparison, mapped
from indexalg.expr.form import (
    USES_SIZES,
    Expr,
    Form,
    atoms_of,
    divisions,
    has_indices,
    linear,
    terms_of,
)
from indexalg.expr.intervals import Infinite, Interval
from indexalg.expr.operators import DIV, INDEX, MAX, MOD, POW2, Operator
from indexalg.expr.printing import stride_rank


def without_quotient(scope: Scope, expr: Form) -> Expr | None:
    """`x // c + y >= 0` is `x + c*y >= 0`; `y - x // c >= 0` is `c*y + c - 1 - x >= 0`."""
    if not divisions(expr):
        return None
    strides = linear(expr)[0]
    if sum(bool(atom.divisions) for atom in strides) > 1:
        return None
    for atom, sign in strides.items():
        if atom.op == DIV and sign in (1, -1):
            x, c = atom.args
            if not has_indices(c) and scope.is_positive(c):
                rest = c * (expr - sign * atom.form)
                return rest + x if sign == 1 else rest + c - 1 - x
    return None


def without_low_digits(scope: Scope, expr: Form) -> Expr | None:
    """`g*x + r >= 0` is `x >= 0`, when `0 <= r < g`."""
    strides = sorted(linear(expr)[0].values(), key=stride_rank, reverse=True)
    # All the strides may share a size; a shared number has been divided out already.
    for count in range(1, len(strides) + 1 if expr.uses & USES_SIZES else len(strides)):
        radix = common_factor(strides[:count])
        if radix != 1 and scope.is_positive(radix):
            high, low = split_multiples(expr, radix)
            if high and (carry := period_of(scope, low, radix)) is not None:
                return high + carry
    return None


def without_positive_factor(scope: Scope, expr: Expr) -> Expr | None:
    """`expr` over a factor of sizes that is at least 1, which leaves its sign as it is."""
    for size in dict.fromkeys(each for term in terms_of(expr) for each in term.factors):
        slope, rest = by_atom(expr, size)
        shared = common_factor([slope, rest]) if rest else size.form
        if isinstance(shared, Form) and not has_indices(shared) and scope.is_positive(shared):
            return cofactor(expr, shared)
    return None


def _inequality(scope: Scope, expr: Expr) -> Comparison:
    while not isinstance(expr, int):
        expr = scaled_down(expr, content(expr))
        simpler = without_quotient(scope, expr)
        if simpler is None:
            simpler = without_low_digits(scope, expr)
        if simpler is None and not has_indices(expr):
            simpler = without_positive_factor(scope, expr)
            if simpler is None and (strict := without_positive_factor(scope, expr + 1)):
                simpler = strict - 1
        if simpler is None:
            break
        expr = without_constants(scope, simpler)
    return Comparison(expr)


def without_constants(scope: Scope, expr: Expr) -> Expr:
    """`expr` with the value put in for each index that has only one."""
    if isinstance(expr, int):
        return expr
    for atom, coefficient in expr.terms.items():
        lo, hi = scope.atom_interval(atom)
        if lo == hi:
            expr = expr + coefficient * (lo - atom.form)
    return expr


def _equation(scope: Scope, expr: Expr) -> Comparison:
    expr = shortest(scope, expr) if isinstance(expr, Form) and len(expr.terms) > 1 else expr
    while smaller := without_positive_factor(scope, expr):
        expr = smaller
    if isinstance(expr, int):
        return FALSE if expr else TRUE
    if expr.const % content(expr):
        return FALSE
    expr = scaled_down(expr, content(expr))
    if len(expr.terms) == 1:
        ((atom, sign),) = expr.terms.items()
        wanted, (lo, hi) = -expr.const * sign, scope.atom_interval(atom)
        if not lo <= wanted <= hi:
            return FALSE
        if atom.op == DIV and wanted in (lo, hi):
            return _inequality(scope, lo - atom.form if wanted == lo else atom.form - hi)
        if atom.op == MOD and isinstance(x := atom.args[0], Form) and x.const:
            modulus = atom.args[1]
            if isinstance(modulus, int):
                remainder = floormod(scope, x - x.const, modulus)
                return Comparison(remainder - (wanted - x.const) % modulus, "==")
        if atom.op == INDEX and wanted in (lo, hi) and hi - lo > 1:
            return Comparison(lo - atom.form if wanted == lo else atom.form - hi)
    return Comparison(expr, "==")


def normalized(scope: Scope, comparison: Comparison) -> Comparison:
    """An equal comparison, with as few divisions and terms as the rules can leave."""
    expr = without_constants(scope, comparison.expr)
    if comparison.relation == ">=":
        return _inequality(scope, expr)
    equation = _equation(scope, expr)
    return equation if comparison.relation == "==" else equation.negated()


def follows(scope: Scope, comparison: Comparison) -> bool:
    """Whether `comparison` is shown to hold all over `scope`."""
    if scope.is_impossible:
        return True
    expr, relation = comparison
    if relation == ">=":
        return scope.proves_with_effort(expr)
    if comparison in scope.assumed:
        return True
    expr = shortest(scope, expr)
    if relation == "==":
        return scope.proves_with_effort(expr) and scope.proves_with_effort(-expr)
    return scope.proves_with_effort(expr - 1) or scope.proves_with_effort(-1 - expr)


class Bound(NamedTuple):
    is_lower: bool
    value: Expr  # included


def bound_on(scope: Scope, comparison: Comparison, term: Form) -> Bound | None:
    """The same as `comparison`, if that is an inequality that is linear in the one atom `term`."""
    expr, relation = comparison
    if relation != ">=" or isinstance(expr, int) or term.atom is None:
        return None
    slope, rest = by_atom(expr, term.atom)
    if not slope or has_indices(slope) or term.atom in atoms_of([rest]):
        return None
    if scope.is_positive(slope):
        return Bound(True, floordiv(scope, slope - 1 - rest, slope))
    return Bound(False, floordiv(scope, rest, -slope)) if scope.proves(-1 - slope) else None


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


def with_safe_divisors(claim: Claim, scope: Scope) -> Claim:
    """For a check that computes every part of `claim`, also a division that an `or` guards.

    Any other operand that is out of range must still fail the check, and so is left alone.
    """

    def build(op: Operator, *args: Expr) -> Expr:
        if op.divides:
            return apply(op, args[0], _nonzero(args[1], scope, scope))
        return apply(op, *args)

    return mapped(claim, lambda each: each._replace(expr=substitute([each.expr], {}, build)[0]))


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
    if not isinstance(most, Infinite) and (op != POW2 or isinstance(box.interval(operand)[1], int)):
        operand = minimum(box, operand, most)
    return operand
