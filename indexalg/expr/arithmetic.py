"""Python's operators on expressions as written, and substitution."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from indexalg.budget import spend
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import (
    Claim,
    Comparison,
    Condition,
    compare,
    conjunction,
    exprs_of,
    mapped,
)
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    from_terms,
    index_atom,
    lone_atom,
    node,
    size_atom,
    terms_of,
    uses_of_all,
)
from indexalg.expr.operators import AND, BRANCHES, DIV, IF_EQUAL, IF_LESS, MOD, POW2, Operator
from indexalg.limits import MAX_EXPONENT, MAX_INTEGER_BITS, MAX_TERMS


def apply(op: Operator, *args: Expr) -> Expr:
    """`op` on `args`: folded if they are constants, and with a mask spelled out as digits."""
    first, last = args[0], args[-1]
    if not op.is_known:
        return node(op, *args)
    if len(args) > 2:
        if op in BRANCHES:
            return branch(compare(first, BRANCHES[op], args[1]), args[2], last)
        return node(op, *args) if uses_of_all(args) else op.on_integers(*args)
    if isinstance(last, int):
        if not last and op.divides:
            raise IndexAlgError(f"the divisor of a `{op}` is zero")
        if isinstance(first, int):
            return op.on_integers(*args)
        if op == AND and last >= 0:
            return masked(first, last)
    elif op == AND and isinstance(first, int) and first >= 0:
        return masked(last, first)
    if op == AND:
        for operand, mask in ((first, last), (last, first)):
            count = lone_atom(mask + 1)
            if count is not None and count.op == POW2:
                return node(MOD, operand, mask + 1)
    return node(op, *args)


def branch(test: Claim, then: Expr, otherwise: Expr) -> Expr:
    """`then if test else otherwise`. A test and its negation give the same atom."""
    if then == otherwise:
        return then
    if not isinstance(test, Comparison):
        result = then if test.word == "and" else otherwise
        for part in reversed(test.parts):
            sides = (result, otherwise) if test.word == "and" else (then, result)
            result = branch(part, *sides)
        return result
    if isinstance(test.expr, int):
        return then if test.test(test.expr) else otherwise
    first = min(test.expr.terms, key=lambda atom: (not atom.uses >> 1, atom.uses, atom.digest))
    is_reversed = test.expr.terms[first] < 0
    if test.relation != ">=":
        test = Comparison(-test.expr if is_reversed else test.expr, test.relation)
    elif is_reversed:
        test, then, otherwise = test.negated(), otherwise, then
    left, relation, right = test.sides()
    if relation in (">=", "!="):
        then, otherwise = otherwise, then
    return node(IF_LESS if relation in ("<", ">=") else IF_EQUAL, left, right, then, otherwise)


def indicator(*claims: Claim) -> Expr:
    """1 where all of them hold, and else 0. One needs a value only where those before it hold."""
    return branch(conjunction(claims), 1, 0)


def branch_test(atom: Atom) -> Comparison:
    """Where a branch is its third operand."""
    return compare(atom.args[0], BRANCHES[atom.op], atom.args[1])


def bit_runs(mask: int) -> list[tuple[int, int]]:
    """The place value and the count of values of each run of ones in `mask`."""
    return [(1 << run.start(), 1 << len(run[0])) for run in re.finditer("1+", bin(mask)[::-1])]


def digit(source: Expr, place: Expr, extent: Expr | None = None) -> Expr:
    """`source // place % extent`; the top digit has no extent."""
    quotient = source if place == 1 else apply(DIV, source, place)
    return quotient if extent is None else apply(MOD, quotient, extent)


def masked(expr: Expr, mask: int) -> Expr:
    return sum([digit(expr, place, count) * place for place, count in bit_runs(mask)])


def shift_left(expr: Expr, shift: Expr) -> Expr:
    return expr * apply(POW2, shift)


def shift_right(expr: Expr, shift: Expr) -> Expr:
    return apply(DIV, expr, apply(POW2, shift))


def ceiling_division(numerator: Expr, divisor: Expr) -> Expr:
    if isinstance(divisor, int) and divisor > 0:
        return apply(DIV, numerator + (divisor - 1), divisor)
    return -apply(DIV, -numerator, divisor)


def power(base: Expr, exponent: Expr) -> Expr:
    if not isinstance(exponent, int):
        raise IndexAlgError("an exponent must be a constant; write 2**k as 1 << k")
    if exponent < 0:
        raise IndexAlgError("a negative exponent makes a fraction; divide with //")
    if isinstance(base, int):
        if (abs(base).bit_length() - 1) * exponent > MAX_INTEGER_BITS:
            raise IndexAlgError(
                f"the exponent gives more than the limit of {MAX_INTEGER_BITS} bits"
            )
        return int(base**exponent)
    if exponent > MAX_EXPONENT:
        raise IndexAlgError(f"the exponent is above the limit of {MAX_EXPONENT}")
    return math.prod([base] * exponent)


def within_limits(expr: Expr) -> Expr:
    """`expr`, unless its integers or its count of terms are past the limits on input."""
    if isinstance(expr, int):
        bits = expr.bit_length()
    elif expr.atom is not None:
        return expr
    elif len(expr.terms) > MAX_TERMS:
        raise IndexAlgError(f"a sum has more than the limit of {MAX_TERMS} terms")
    else:
        bits = max(expr.const.bit_length(), *map(int.bit_length, expr.terms.values()))
    if bits > MAX_INTEGER_BITS:
        raise IndexAlgError(f"an integer has more than the limit of {MAX_INTEGER_BITS} bits")
    return expr


def combine(expr: Expr, values: Mapping[Atom, Expr]) -> Expr:
    """The sum `expr` with each of its own terms replaced by its entry in `values`."""
    if isinstance(expr, int):
        return expr
    terms: dict[Atom, int] = {}
    const = expr.const
    for atom, coefficient in expr.terms.items():
        value = values[atom]
        if isinstance(value, int):
            const += coefficient * value
            continue
        const += coefficient * value.const
        for inner, k in value.terms.items():
            if total := terms.get(inner, 0) + coefficient * k:
                terms[inner] = total
            else:
                del terms[inner]
    spend(4 + len(expr.terms) + len(terms))
    return from_terms(terms, const)


def substitute(
    exprs: Sequence[Expr],
    replacements: Mapping[Atom, Expr],
    build: Callable[..., Expr] = apply,
) -> tuple[Expr, ...]:
    """Replace atoms, all at once, and rebuild each operator above them with `build`."""
    values, atoms = dict(replacements), atoms_of(exprs)
    try:
        for atom in atoms:
            if atom in values:
                continue
            if atom.factors:
                values[atom] = math.prod([values[factor] for factor in atom.factors])
            elif atom.args:
                op = atom.operator if atom.op.is_known else atom.operator.given(replacements)
                values[atom] = build(op, *[combine(arg, values) for arg in atom.args])
            else:
                values[atom] = atom.form
    except IndexAlgError:
        if not any(atom.op in BRANCHES for atom in atoms):
            raise
        # What failed may lie on the side of a branch that is not taken.
        try:
            return tuple([_on_taken_sides(expr, values, build) for expr in exprs])
        except _NoValueError as error:
            raise IndexAlgError(str(error)) from None
    return tuple([combine(expr, values) for expr in exprs])


class _NoValueError(Exception):
    """A constant operand is not one that its operator takes."""


def _on_taken_sides(expr: Expr, values: dict[Atom, Expr], build: Callable[..., Expr]) -> Expr:
    def value_of(operand: Expr) -> Expr:
        return _on_taken_sides(operand, values, build)

    def of_branch(atom: Atom) -> Expr:
        test, (then, otherwise) = list(map(value_of, atom.args[:2])), atom.args[2:]
        if isinstance(taken := build(atom.op, *test, 2, 3), int):
            return value_of(atom.args[taken])
        # Wherever the branch has a value, a side that has none is not the one taken.
        for side, other in ((then, otherwise), (otherwise, then)):
            try:
                value_of(side)
            except _NoValueError:
                return value_of(other)
        return build(atom.op, *test, value_of(then), value_of(otherwise))

    for atom in terms_of(expr):
        if atom in values:
            continue
        if atom.factors:
            values[atom] = math.prod([value_of(factor.form) for factor in atom.factors])
        elif atom.op in BRANCHES:
            values[atom] = of_branch(atom)
        elif atom.args:
            values[atom] = _built(
                atom.operator.given(values), list(map(value_of, atom.args)), build
            )
        else:
            values[atom] = atom.form
    return combine(expr, values)


def _built(op: Operator, operands: list[Expr], build: Callable[..., Expr]) -> Expr:
    try:
        return build(op, *operands)
    except IndexAlgError as error:
        outside = (
            isinstance(operand, int) and not least <= operand <= most
            for operand, (least, most) in zip(operands, op.accepts)
        )
        if (op.needs_check and op.is_known and any(outside)) or (op.divides and operands[1] == 0):
            raise _NoValueError(str(error)) from None
        raise


def for_indices(values: Iterable[Expr]) -> dict[Atom, Expr]:
    """The replacements that put `values` for the indices, in order."""
    return {index_atom(position): value for position, value in enumerate(values)}


def for_sizes(sizes: Mapping[str, Expr]) -> dict[Atom, Expr]:
    return {size_atom(name): value for name, value in sizes.items()}


def row_major_offset(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    offset: Expr = 0
    for position, extent in zip(indices, shape):
        offset = offset * extent + position
    return offset


def substituted(condition: Iterable[Claim], replacements: Mapping[Atom, Expr]) -> Condition:
    return [substituted_claim(claim, replacements) for claim in condition]


def substituted_claim(claim: Claim, replacements: Mapping[Atom, Expr]) -> Claim:
    exprs = exprs_of([claim])
    try:
        new = dict(zip(exprs, substitute(exprs, replacements)))
    except IndexAlgError:
        if isinstance(claim, Comparison):
            raise
        # What failed may come after a part that settles the claim.
        return mapped(claim, lambda each: substituted_claim(each, replacements))
    return mapped(claim, lambda each: Comparison(new[each.expr], each.relation))
