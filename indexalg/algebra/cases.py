"""Split a piecewise expression into cases, in each of which it is plain."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from indexalg.algebra.guards import shows
from indexalg.algebra.rewriting import simplify_all
from indexalg.algebra.scope import Scope
from indexalg.expr.arithmetic import apply, branch_test, substitute
from indexalg.expr.branches import is_piecewise, sides_of
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import USES_SIZES, Atom, Expr, atoms_of, has_indices, lone_atom
from indexalg.expr.operators import BRANCHES, DIV, MAX, MIN, MOD, Operator
from indexalg.limits import MAX_CASES, MAX_FACTOR_VALUES

Case = tuple[Scope, tuple[Expr, ...]]
FindSplit = Callable[[Scope, Sequence[Expr]], Comparison | None]


def _factors_in_the_way(atom: Atom) -> list[Atom]:
    """The atoms that make `atom` nonlinear: factors of a product, and what is in a divisor."""
    factors = [factor for factor in atom.factors if factor.uses > USES_SIZES]
    if len(factors) > 1 or (atom.factors and not factors):
        return factors or list(atom.factors)
    if atom.op in (DIV, MOD) and has_indices(atom.args[1]):
        return [inner for inner in atoms_of(atom.args[1:]) if inner.uses > USES_SIZES]
    return []


def find_split(scope: Scope, exprs: Sequence[Expr]) -> Comparison | None:
    """A comparison that settles what is piecewise, or narrows a factor with few values."""
    for atom in atoms_of(exprs):
        if atom.op in (MIN, MAX):
            return Comparison(atom.args[0] - atom.args[1])
        if atom.op in BRANCHES:
            return branch_test(atom)
        if (split := split_on_few_values(scope, _factors_in_the_way(atom))) is not None:
            return split
    return None


def split_on_few_values(scope: Scope, atoms: Sequence[Atom]) -> Comparison | None:
    """That the one of `atoms` with the fewest values has its least, if it has only a few."""
    spans = {atom: scope.atom_interval(atom) for atom in atoms}
    few = [atom for atom, (lo, hi) in spans.items() if 0 < hi - lo < MAX_FACTOR_VALUES]
    atom = min(few, key=lambda a: (spans[a][1] - spans[a][0], -a.depth), default=None)
    return None if atom is None else Comparison(spans[atom][0] - atom.form)


def _under(test: Comparison, op: Operator, *args: Expr) -> Expr:
    """`op` on `args`, or the side that it takes if that very test decides it."""
    result = apply(op, *args)
    atom = lone_atom(result)
    if atom is None or not is_piecewise(atom):
        return result
    own, then, otherwise = sides_of(atom)
    return then if own == test else otherwise if own == test.negated() else result


def either_side(scope: Scope, split: Comparison, exprs: Sequence[Expr]) -> Iterator[Case]:
    has_pieces = find_piece(scope, exprs) is not None  # only then is a search worth its cost
    for side in (split, split.negated()):
        narrower = scope.assuming([side])
        if not narrower.is_impossible and not (has_pieces and shows(scope, side.negated())):
            yield (
                narrower,
                simplify_all(narrower, substitute(exprs, {}, functools.partial(_under, side))),
            )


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
            pending[:0] = either_side(case[0], split, case[1])
    return None
