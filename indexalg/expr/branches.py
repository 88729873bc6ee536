"""Branches seen whole: with `and` and `or` in their tests, merged, and as guards."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from indexalg.budget import spend
from indexalg.expr.arithmetic import apply, branch, branch_test
from indexalg.expr.conditions import (
    FALSE,
    Claim,
    Comparison,
    comparisons_in,
    conjunction,
    disjunction,
)
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    constant_of,
    factors_of,
    from_terms,
    linear,
    lone_atom,
    monomial,
    terms_of,
)
from indexalg.expr.intervals import Infinite
from indexalg.expr.operators import BRANCHES, DIV, MAX, MIN, MOD


def is_piecewise(atom: Atom) -> bool:
    return atom.op in BRANCHES or atom.op in (MIN, MAX)


def sides_of(atom: Atom) -> tuple[Comparison, Expr, Expr]:
    """The test of a branch, a `min` or a `max`, and its value where that holds and where not."""
    if atom.op in BRANCHES:
        return branch_test(atom), atom.args[2], atom.args[3]
    first, second = atom.args
    return Comparison(second - first - 1 if atom.op == MIN else first - second - 1), first, second


def sides_with_tests(atom: Atom) -> list[tuple[Comparison, Expr]]:
    """Each side, and where it is the value. Where a `min` or a `max` turns, both are."""
    test, then, otherwise = sides_of(atom)
    widened = test if atom.op in BRANCHES else Comparison(test.expr + 1)
    return [(widened, then), (test.negated(), otherwise)]


@functools.lru_cache(maxsize=1024)  # the sides share their parts, so a plain walk would double
def whole_branch(atom: Atom) -> tuple[Claim, Expr, Expr]:
    """The test and the two sides, with nested branches that share a side read as one."""
    test, (then, otherwise) = branch_test(atom), atom.args[2:]
    for outer, nested, shared in ((test, then, otherwise), (test.negated(), otherwise, then)):
        inner = lone_atom(nested)
        if inner is None or inner.op not in BRANCHES:
            continue
        more, first, second = whole_branch(inner)
        if first == shared:
            more, first, second = more.negated(), second, first
        if second == shared:
            both = conjunction([outer, more])
            return (both, first, shared) if outer is test else (both.negated(), shared, first)
    return test, then, otherwise


def merged(test: Comparison, then: Expr, otherwise: Expr) -> Expr:
    """`branch(test, then, otherwise)`, with all that the two sides share kept outside it."""
    if then == otherwise:
        return then
    spend(10 + len(terms_of(then)) + len(terms_of(otherwise)))
    mine, theirs = dict(terms_of(then)), dict(terms_of(otherwise))
    if test.relation == ">=" and not any(atom.args for atom in mine.keys() & theirs.keys()):
        for gap in (test.expr, test.expr + 1):  # the test says which side is the larger
            if then - otherwise in (gap, -gap):
                return apply(MAX if then - otherwise == gap else MIN, otherwise, then)
    shared: Expr = 0
    for atom, coefficient in list(mine.items()):
        for other in [other for other, k in theirs.items() if k == coefficient]:
            if (both := _merged_atoms(test, atom, other)) is not None:
                shared += coefficient * both
                del mine[atom], theirs[other]
                break
    first, second = constant_of(then), constant_of(otherwise)
    if not mine and not theirs and first == second:
        return shared + first
    if not any(atom.args for atom in terms_of(shared)):
        return branch(test, then, otherwise)  # a side such as `i + 4` reads better whole
    return shared + branch(test, from_terms(mine, first), from_terms(theirs, second))


def _merged_atoms(test: Comparison, first: Atom, second: Atom) -> Expr | None:
    """The two as one, if they differ in no more than one operand or factor."""
    if first is second:
        return first.form
    if first.op != second.op or first.op in BRANCHES:
        return None
    if first.factors:
        mine = [factor for factor in first.factors if factor not in second.factors]
        theirs = [factor for factor in second.factors if factor not in first.factors]
        rest = [factor for factor in first.factors if factor not in mine]
        if len(mine) != 1 or len(theirs) != 1 or _without(second, theirs[0]) != rest:
            return None
        both = _merged_atoms(test, mine[0], theirs[0])
        return None if both is None else both * monomial(rest)
    if not first.args or sum(a != b for a, b in zip(first.args, second.args)) > 1:
        return None
    operands = [merged(test, a, b) for a, b in zip(first.args, second.args)]
    if first.op in (DIV, MOD) and any(atom.op in BRANCHES for atom in terms_of(operands[1])):
        return None  # with a branch in its divisor, neither side would be a plain digit
    return apply(first.operator, *operands)


def _without(product: Atom, factor: Atom) -> list[Atom]:
    return [each for each in product.factors if each is not factor]


def operands_outside(atom: Atom) -> Claim:
    """Where the operator itself has no value."""
    faults = [Comparison(atom.args[1], "==")] if atom.operator.divides else []
    for operand, (least, most) in zip(atom.args, atom.operator.accepts):
        if isinstance(least, int):
            faults.append(Comparison(least - 1 - operand))
        if not isinstance(most, Infinite):
            faults.append(Comparison(operand - most - 1))
    return disjunction(faults)


def undefined_where(exprs: Sequence[Expr], is_doubtful: Callable[[Atom], bool]) -> Claim:
    """Where computing `exprs` meets a doubtful operator with an operand that it does not take."""
    return met_where(
        exprs, lambda atom: operands_outside(atom) if atom.args and is_doubtful(atom) else FALSE
    )


def met_where(exprs: Sequence[Expr], own: Callable[[Atom], Claim]) -> Claim:
    """Where computing `exprs` meets an atom while its `own` claim holds.

    Read from the left, the result can be computed wherever the operands of those atoms can.
    """
    faults: dict[Atom, Claim] = {}

    def of_sums(sums: Sequence[Expr]) -> Claim:
        return disjunction([faults[f] for e in sums for a in terms_of(e) for f in factors_of(a)])

    for atom in atoms_of(exprs):
        spend(10)
        if atom.op in BRANCHES:
            test, sides = branch_test(atom), [of_sums([side]) for side in atom.args[2:]]
            taken = [conjunction([test, sides[0]]), conjunction([test.negated(), sides[1]])]
            either = sides[:1] if sides[0] == sides[1] else taken
            faults[atom] = disjunction([of_sums(atom.args[:2]), *either])
            spend(20 * len(comparisons_in(faults[atom])))  # each branch may double it
        else:
            faults[atom] = disjunction([of_sums(atom.args), own(atom)])
    return of_sums(exprs)


def where_true(expr: Expr) -> Claim:
    """The claim that `expr` is not 0, with the tests of its branches as its comparisons."""
    atom = lone_atom(expr)
    if atom is None or atom.op not in BRANCHES:
        return conjunction([Comparison(expr, "!=")])
    test, then, otherwise = whole_branch(atom)
    if {then, otherwise} == {0, 1}:
        return test if then else test.negated()
    sides = [test, where_true(then)], [test.negated(), where_true(otherwise)]
    return disjunction(map(conjunction, sides))


def as_comparison(claim: Claim) -> Comparison:
    """For what takes only comparisons: `and` and `or` become a branch."""
    return claim if isinstance(claim, Comparison) else Comparison(branch(claim, 0, -1))


def with_branches_joined(expr: Expr) -> Expr:
    """The branches of a sum that have one test, as one branch."""
    strides = linear(expr)[0]
    alike: dict[Comparison, list[Atom]] = {}
    for atom in strides:
        if atom.op in BRANCHES:
            alike.setdefault(branch_test(atom), []).append(atom)
    for test, atoms in alike.items():
        if len(atoms) > 1:
            sides = [sum([strides[atom] * atom.args[k] for atom in atoms]) for k in (2, 3)]
            expr += branch(test, *sides) - sum([strides[atom] * atom.form for atom in atoms])
    return expr
