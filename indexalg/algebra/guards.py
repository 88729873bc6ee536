"""Simplify a claim or a branch: drop what the ranges, the conditions and its other parts settle."""

from __future__ import annotations

from indexalg.algebra.predicates import follows, normalized
from indexalg.algebra.rewriting import length, shortest
from indexalg.algebra.scope import Scope
from indexalg.algebra.search import is_shown
from indexalg.algebra.static_domain import StaticDomain
from indexalg.algebra.totality import defined_everywhere
from indexalg.expr.arithmetic import apply, branch, substitute
from indexalg.expr.branches import is_piecewise, sides_of, sides_with_tests, undefined_where
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    Comparison,
    Junction,
    compare,
    comparisons_in,
    conjunction,
    disjunction,
    mapped,
)
from indexalg.expr.form import Atom, Expr, atoms_of
from indexalg.expr.operators import BRANCHES, Operator
from indexalg.limits import MAX_LISTED_PER_SIZE


def plainer(scope: Scope, claim: Claim) -> Claim:
    """An equal claim, by the rewrite rules and the prover alone."""

    def of_comparison(written: Comparison) -> Claim:
        simple = normalized(scope, Comparison(shortest(scope, written.expr), written.relation))
        for form in dict.fromkeys([simple, written]):
            if follows(scope, form):
                return TRUE
            if follows(scope, form.negated()):
                return FALSE
        return min(simple, written, key=lambda each: length(each.expr))

    return mapped(claim, of_comparison)


def simplest(scope: Scope, claim: Claim, given: Claim = TRUE) -> Claim:
    """A claim that is equal where `given` holds, with no part that is shown to be needless."""
    return _pruned(scope, plainer(scope, claim), given)


def _pruned(scope: Scope, claim: Claim, given: Claim) -> Claim:
    for truth, settled in ((TRUE, claim), (FALSE, claim.negated())):
        if is_shown(scope, disjunction([given.negated(), settled])):
            return truth
    if not isinstance(claim, Junction):
        return claim
    joined = conjunction if claim.word == "and" else disjunction
    parts = list(claim.parts)
    # A part matters only where the others do not settle the whole. The longest is tried first.
    for k in sorted(range(len(parts)), key=lambda k: claim_length(parts[k]), reverse=True):
        others = joined(parts[:k] + parts[k + 1 :])
        undecided = others if claim.word == "and" else others.negated()
        parts[k] = _pruned(scope, parts[k], conjunction([given, undecided]))
    return joined(parts)


def claim_length(claim: Claim) -> tuple[int, int]:
    lengths = [length(each.expr) for each in comparisons_in(claim)]
    return sum(each[0] for each in lengths), sum(each[1] for each in lengths)


def pruned(scope: Scope, expr: Expr) -> Expr:
    """`expr` without each side of a branch, a `min` or a `max` that is never taken."""
    done: dict[tuple[Atom, Claim], Expr] = {}

    def of_sum(part: Expr, given: Claim) -> Expr:
        pieces = [atom for atom in atoms_of([part]) if is_piecewise(atom)]
        inner = set(atoms_of([operand for atom in pieces for operand in atom.args]))
        outermost = {atom: of_piece(atom, given) for atom in pieces if atom not in inner}
        return substitute([part], outermost)[0] if outermost else part

    def of_piece(atom: Atom, given: Claim) -> Expr:
        if (atom, given) not in done:
            for holding, side in sides_with_tests(atom):
                if is_shown(scope, disjunction([given.negated(), holding])):
                    done[atom, given] = of_sum(side, given)
                    break
            else:
                done[atom, given] = with_sides_pruned(atom, given)
        return done[atom, given]

    def with_sides_pruned(atom: Atom, given: Claim) -> Expr:
        test, then, otherwise = sides_of(atom)
        if atom.op not in BRANCHES:
            return apply(atom.operator, of_sum(then, given), of_sum(otherwise, given))
        then = of_sum(then, conjunction([given, test]))
        return branch(test, then, of_sum(otherwise, conjunction([given, test.negated()])))

    return of_sum(expr, TRUE)


def with_sides_simplified(scope: Scope, expr: Expr) -> Expr:
    """Each side of a branch, simplified under the test that leads to it."""

    def build(op: Operator, *args: Expr) -> Expr:
        if op not in BRANCHES:
            return apply(op, *args)
        test = compare(args[0], BRANCHES[op], args[1])
        sides = zip((test, test.negated()), args[2:])
        then, otherwise = (shortest(scope.assuming([holding]), side) for holding, side in sides)
        for holding, side in ((test, otherwise), (test.negated(), then)):
            is_total = undefined_where([side], lambda _: True) == FALSE
            if is_total and shows(scope.assuming([holding]), Comparison(then - otherwise, "==")):
                return side  # it is right on the other side too
        return branch(test, then, otherwise)

    return substitute([expr], {}, build)[0]


def shows(scope: Scope, *comparisons: Comparison) -> bool:
    """Whether all of them are shown, with the small effort that a guess deserves."""
    if any(scope.has_sample_against(each, ()) for each in comparisons):
        return False
    return all(follows(scope, each) or _is_shown_or_listed(scope, each) for each in comparisons)


def _is_shown_or_listed(scope: Scope, comparison: Comparison) -> bool:
    points = StaticDomain.of_scope(scope, [comparison.expr])
    if points is None or points.size > MAX_LISTED_PER_SIZE:
        return is_shown(scope, comparison)
    (values,) = points.values(defined_everywhere([comparison.expr], scope))
    return bool(comparison.test(values).all())
