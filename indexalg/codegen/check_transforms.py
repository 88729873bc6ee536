"""Layouts at a size of 0, which their proofs do not cover.

`validate` checks the map at the sizes of such a call. C cannot, so each case is proved ahead, for
all values of the other sizes, and a case without a proof is refused.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from indexalg.algebra.domain import from_zero
from indexalg.algebra.scope import Scope
from indexalg.budget import attempt, spend
from indexalg.buffers.call_plan import CallPlan
from indexalg.buffers.transform_checks import Transform
from indexalg.codegen.check_sizes import SizeChecks
from indexalg.codegen.check_writer import CheckWriter, all_of, any_of, literal
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute, substituted
from indexalg.expr.conditions import comparisons_of, exprs_of
from indexalg.expr.form import size, size_atom, size_names
from indexalg.maps.analysis import Analysis


def check_transforms(out: CheckWriter, sizes: SizeChecks) -> None:
    plan = out.plan
    steps = [step for each in plan.buffers.values() for step in reversed(each.transforms)]
    for step, transform in zip(steps, plan.transforms):
        if not (exposed := _exposed(plan, transform)):
            continue
        small = {name: f"{out.sizes[name]} < {literal(least)}" for name, least in exposed.items()}
        conditions = [*sizes.are_solved(), any_of(list(small.values()))]
        conditions += [f"{out.expr(n)} != 0" for n in transform.before if not isinstance(n, int)]
        cases = [
            zeros
            for count in range(1, len(exposed) + 1)
            for zeros in itertools.combinations(exposed, count)
            if _holds_at_zero(step, zeros, plan.sizes)
        ]
        if len(cases) == 2 ** len(exposed) - 1 and _are_natural(plan, exposed):
            continue
        for zeros in cases:
            same = [f"{out.sizes[n]} == 0" if n in zeros else f"!({small[n]})" for n in exposed]
            conditions.append(f"!({all_of(same)})")
        message = (
            f"the layout of {transform.argument} is not proved to hold, and to fit "
            f"{transform.argument}.shape, at {sizes.sources.bindings(exposed)}"
        )
        out.refuse_if(conditions, "shape", message)


def _checked(plan: CallPlan) -> Scope:
    """What the other checks make sure of."""
    clauses = [each.clause for each in (*plan.guards, *plan.requirements)]
    return Scope({size_atom(name): (None, None) for name in plan.sizes}, comparisons_of(clauses))


def _are_natural(plan: CallPlan, least: Mapping[str, int]) -> bool:
    """Whether 0 is the only value under its least that each size can have."""
    return all(end == 1 and _checked(plan).proves(size(name)) for name, end in least.items())


def _exposed(plan: CallPlan, transform: Transform) -> dict[str, int]:
    """The sizes that can fall below what is proved, and still leave elements to place."""
    exposed = {}
    for name, least in transform.proved_from.items():
        if _checked(plan).proves(size(name) - least):
            continue
        is_natural = _are_natural(plan, {name: least})
        if not is_natural or 0 not in substitute(transform.before, for_sizes({name: 0})):
            exposed[name] = least
    return {} if 0 in transform.before else exposed


def _holds_at_zero(step: Analysis, zeros: Sequence[str], sizes: Sequence[str]) -> bool:
    """As in `transforms_of`, a size that is not among `sizes` is 1."""
    values = {name: 1 for name in step.size_names if name not in sizes} | dict.fromkeys(zeros, 0)
    fixed = for_sizes(values)
    spend(200)  # the cases double with each size
    with contextlib.suppress(IndexAlgError), attempt(0.5):
        before, after = substitute(step.shape, fixed), substitute(step.transformed_shape, fixed)
        if 0 in before:
            return True
        formula = step.formula._replace(supplied=None).with_sizes(values, step.symbols)
        assumed = substituted(step.domain.sizes.clauses(), fixed)
        assumed = [clause for clause in assumed if size_names(exprs_of([clause]))]
        found = Analysis(formula, from_zero(before), assumed, step.symbols)
        found.check_is_injective()
        return all(
            found.scope.proves(extent - 1 - output) or found.scope.proves(extent - needed)
            for extent, output, needed in zip(after, formula.outputs, found.transformed_shape)
        )
    return False
