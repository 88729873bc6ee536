"""Simplify a claim or a branch by what its context settles, and split one into its cases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from indexalg.algebra.prove.points import StaticDomain
from indexalg.algebra.prove.predicates import defined_everywhere, follows, normalized
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import implies, is_shown
from indexalg.algebra.simplify.rewriting import length, shortest, simplify_all
from indexalg.expr.arithmetic import apply, branch, branch_test, substitute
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
from indexalg.expr.form import USES_SIZES, Atom, Expr, atoms_of, has_indices, lone_atom
from indexalg.expr.operators import BRANCHES, DIV, MAX, MIN, MOD, Operator
from indexalg.limits import MAX_CASES, MAX_FACTOR_VALUES, MAX_LISTED_PER_SIZE


def plainer(scope: Scope, claim: Claim) -> Claim:
    """An equal claim, by the rewrite rules and short proofs alone."""

    def of_comparison(written: Comparison) -> Claim:
        least, most = scope.interval(written.expr)
        if least > 0 or most < 0 or (least == 0 and written.relation == ">="):
            return TRUE if written.test(least if least >= 0 else most) else FALSE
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
    return _without_needless(scope, plainer(scope, claim), given)


def _without_needless(scope: Scope, claim: Claim, given: Claim) -> Claim:
    for truth, settled in ((TRUE, claim), (FALSE, claim.negated())):
        if implies(scope, given, settled):
            return truth
    if not isinstance(claim, Junction):
        return claim
    joined = conjunction if claim.word == "and" else disjunction
    parts = list(claim.parts)
    # A part matters only where the others do not settle the whole. The longest is tried first.
    for k in sorted(range(len(parts)), key=lambda k: claim_length(parts[k]), reverse=True):
        others = joined(parts[:k] + parts[k + 1 :])
        undecided = others if claim.word == "and" else others.negated()
        parts[k] = _without_needless(scope, parts[k], conjunction([given, undecided]))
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
                if implies(scope, given, holding):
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


Case = tuple[Scope, tuple[Expr, ...]]
FindSplit = Callable[[Scope, Sequence[Expr]], Comparison | None]


def find_split(scope: Scope, exprs: Sequence[Expr]) -> Comparison | None:
    """A comparison that settles what is piecewise, or narrows a factor with few values."""
    for atom in atoms_of(exprs):
        if atom.op in (MIN, MAX):
            return Comparison(atom.args[0] - atom.args[1])
        if atom.op in BRANCHES:
            return branch_test(atom)
        ends = {factor: scope.atom_interval(factor) for factor in _factors_in_the_way(atom)}
        widths = {f: hi - lo for f, (lo, hi) in ends.items() if 0 < hi - lo < MAX_FACTOR_VALUES}
        if widths:
            narrowest = min(widths, key=lambda factor: (widths[factor], -factor.depth))
            return Comparison(ends[narrowest][0] - narrowest.form)
    return None


def _factors_in_the_way(atom: Atom) -> list[Atom]:
    """The atoms that make `atom` nonlinear: factors of a product, and what is in a divisor."""
    factors = [factor for factor in atom.factors if factor.uses > USES_SIZES]
    if len(factors) > 1 or (atom.factors and not factors):
        return factors or list(atom.factors)
    if atom.op in (DIV, MOD) and has_indices(atom.args[1]):
        return [inner for inner in atoms_of(atom.args[1:]) if inner.uses > USES_SIZES]
    return []


def _under(test: Comparison, op: Operator, *args: Expr) -> Expr:
    """`op` on `args`, or the side that it takes if that very test decides it."""
    result = apply(op, *args)
    atom = lone_atom(result)
    if atom is None or not is_piecewise(atom):
        return result
    own, then, otherwise = sides_of(atom)
    return then if own == test else otherwise if own == test.negated() else result


def _either_side(scope: Scope, split: Comparison, exprs: Sequence[Expr]) -> Iterator[Case]:
    has_pieces = find_piece(scope, exprs) is not None  # only then is a search worth its cost
    for side in (split, split.negated()):
        narrower = scope.assuming([side])
        if not narrower.is_impossible and not (has_pieces and shows(scope, side.negated())):
            taken = substitute(exprs, {}, functools.partial(_under, side))
            yield narrower, simplify_all(narrower, taken)


def find_piece(scope: Scope, exprs: Sequence[Expr]) -> Comparison | None:
    """The test of the outermost atom that is piecewise in the indices."""
    pieces = [atom for atom in atoms_of(exprs) if is_piecewise(atom)]
    tests = [test for atom in pieces if has_indices((test := sides_of(atom)[0]).expr)]
    return tests[-1] if tests else None


def split_into_cases(
    scope: Scope, exprs: Sequence[Expr], find: FindSplit = find_split
) -> list[Case] | None:
    """Scopes that partition `scope`, each with `exprs` simplified; `None` if there are too many."""
    pending: list[Case] = [(scope, simplify_all(scope, exprs))]
    cases: list[Case] = []
    for _ in range(2 * MAX_CASES):
        if not pending:
            return cases
        case = pending.pop(0)
        split = find(*case)
        if split is None or split in case[0].assumed or split.negated() in case[0].assumed:
            cases.append(case)
        else:
            pending[:0] = _either_side(case[0], split, case[1])
    return None
