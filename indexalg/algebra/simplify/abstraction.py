"""See an expression as a function of a few of its parts, each of which becomes an index.

A step in a chain of maps depends on the earlier steps only through their results. Taken as a map of
its own it is small, so the work on a chain grows with its length and does not double at each step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from indexalg.algebra.simplify.polynomials import cofactor, common_factor, multiple_within
from indexalg.expr.arithmetic import apply, branch_test, substitute
from indexalg.expr.branches import is_piecewise
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    atoms_of,
    from_linear,
    has_indices,
    index,
    index_atom,
    is_index,
    linear,
    positions,
    terms_of,
    uses_of_all,
)
from indexalg.expr.operators import BRANCHES, DIV, MOD, Operator


class Abstraction(NamedTuple):
    """The expressions are `exprs`, with `parts[k]` put for the index `k`."""

    exprs: tuple[Expr, ...]
    parts: tuple[Expr, ...]


def _replaced(exprs: Sequence[Expr], part: Form, variable: Form) -> tuple[Expr, ...]:
    if part.atom is not None and not part.atom.factors:
        return substitute(exprs, {part.atom: variable})

    def in_sum(expr: Expr) -> Expr:
        multiple = multiple_within(expr, part) if isinstance(expr, Form) else None
        return expr if multiple is None else expr + multiple * (variable - part)

    def build(op: Operator, *args: Expr) -> Expr:
        operands = (args[0] - args[1], 0, *args[2:]) if op in BRANCHES else args
        return apply(op, *map(in_sum, operands))

    return tuple(map(in_sum, substitute(exprs, {}, build)))


def _inner_parts(exprs: Sequence[Expr]) -> Iterator[Expr]:
    """Each atom and each operand, the outermost first."""
    for atom in reversed(atoms_of(exprs)):
        if atom.args:
            yield atom.form
            is_branch = atom.op in BRANCHES
            yield from (branch_test(atom).expr, *atom.args[2:]) if is_branch else atom.args


def _primitive(expr: Expr) -> Expr:
    """The terms that hold an index, without a factor or a sign that they share."""
    strides = linear(expr)[0]
    if not strides:
        return 0
    part = cofactor(from_linear(strides), common_factor(strides.values()))
    return -part if max(terms_of(part).values()) < 0 else part


def _abstracted(
    exprs: Sequence[Expr], given: Sequence[Expr], candidates: Sequence[Expr]
) -> Abstraction:
    first = uses_of_all(exprs).bit_length()  # new indices come after those in use, until the end
    whole = list(map(_primitive, exprs))
    parts: list[Expr] = []
    for candidate in (*given, *candidates):
        part = _primitive(candidate)
        if isinstance(part, int) or is_index(part) or part in whole:
            continue
        if not uses_of_all(exprs) & part.uses & ~USES_SIZES:
            continue
        replaced = _replaced(exprs, part, index(first + len(parts)))
        is_alone = not uses_of_all(replaced) & part.uses & ~USES_SIZES
        if replaced != tuple(exprs) and (is_alone or candidate in given):
            exprs, parts = replaced, [*parts, part]
    used = positions(uses_of_all(exprs))
    renumbered = substitute(exprs, {index_atom(k): index(new) for new, k in enumerate(used)})
    meanings = [index(k) if k < first else parts[k - first] for k in used]
    return Abstraction(renumbered, tuple(meanings))


def by_outermost_parts(exprs: Sequence[Expr], given: Sequence[Expr] = ()) -> Abstraction:
    """The parts are those `given`, and the largest through which alone their indices are used."""
    return _abstracted(exprs, given, list(dict.fromkeys(_inner_parts(exprs))))


def by_parts(exprs: Sequence[Expr], parts: Sequence[Expr]) -> Abstraction:
    """The parts are these, the first before the later, and the indices that are left."""
    return _abstracted(exprs, parts, ())


def outermost(exprs: Sequence[Expr], is_wanted: Callable[[Atom], bool]) -> list[Expr]:
    """The atoms with an index that are wanted, each before those that it holds."""
    atoms = reversed(atoms_of(exprs))
    return [a.form for a in atoms if has_indices(a.form) and not a.factors and is_wanted(a)]


def is_irregular(expr: Expr) -> bool:
    """Whether it is piecewise in its indices, or multiplies or divides one by another."""
    return any(
        (is_piecewise(atom) and has_indices(atom.form))
        or sum(has_indices(factor.form) for factor in atom.factors) > 1
        or (atom.op in (DIV, MOD) and has_indices(atom.args[1]))
        for atom in atoms_of([expr])
    )
