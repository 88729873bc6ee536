"""What the sizes of a call must meet for each operator in a signature to have a value."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence

from indexalg.algebra.predicates import follows
from indexalg.algebra.scope import Scope
from indexalg.algebra.totality import defined_everywhere
from indexalg.expr.arithmetic import branch_test
from indexalg.expr.conditions import Clause, Comparison, exprs_of
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    factors_of,
    has_indices,
    size_atom,
    size_names,
    terms_of,
)
from indexalg.expr.operators import BRANCHES, POW2


def operand_limits(exprs: Sequence[Expr]) -> Iterator[tuple[str, Clause]]:
    """Each condition with the words that lead up to it, those of inner operators first."""
    anything = Scope({size_atom(name): (None, None) for name in size_names(exprs)})
    exemptions = _exemptions(exprs)
    for atom in atoms_of(exprs):
        for reason, limit in _limits(atom):
            if isinstance(limit.expr, int) or has_indices(limit.expr):
                continue
            for exemption in exemptions[atom]:
                if not follows(anything.assuming([each.negated() for each in exemption]), limit):
                    yield reason, _total((*exemption, limit), anything) if exemption else (limit,)


def _total(clause: Clause, scope: Scope) -> Clause:
    """All of a clause is computed, also its parts from a side that is not taken."""
    exprs = defined_everywhere(exprs_of([clause]), scope)
    return tuple([Comparison(expr, each.relation) for expr, each in zip(exprs, clause)])


def _limits(atom: Atom) -> Iterator[tuple[str, Comparison]]:
    if not atom.args:
        return
    if atom.operator.divides:
        yield "a divisor needs", Comparison(atom.args[1], "!=")
    reason = "a shift needs" if atom.op == POW2 else f"{atom.operator.description} needs"
    for operand, (least, most) in zip(atom.args, atom.operator.accepts):
        if isinstance(least, int):
            yield reason, Comparison(operand - least)
        if isinstance(most, int):
            yield reason, Comparison(most - operand)


def _exemptions(exprs: Sequence[Expr]) -> dict[Atom, dict[Clause, None]]:
    """For each place where an atom stands, a clause that holds if the branches do not lead there.

    A test on indices exempts nothing, as it is no condition on a call.
    """
    found: dict[Atom, dict[Clause, None]] = collections.defaultdict(dict)

    def reach(expr: Expr, clauses: Iterable[Clause]) -> None:
        for term in terms_of(expr):
            for factor in factors_of(term):
                found[factor].update(dict.fromkeys(clauses))

    for expr in exprs:
        reach(expr, [()])
    for atom in reversed(atoms_of(exprs)):
        own = [()] if () in found[atom] else list(found[atom])
        found[atom] = dict.fromkeys(own)
        operands = atom.args
        if atom.op in BRANCHES and not any(map(has_indices, operands[:2])):
            test, operands = branch_test(atom), atom.args[:2]
            reach(atom.args[2], [(*clause, test.negated()) for clause in own])
            reach(atom.args[3], [(*clause, test) for clause in own])
        for operand in operands:
            reach(operand, own)
    return found
