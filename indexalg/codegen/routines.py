"""What the generated functions compute, and the names and comments that they are written with."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Collection, Sequence
from typing import NamedTuple

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.budget import attempt
from indexalg.codegen.printing import Namespace
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, for_sizes, substitute, substituted
from indexalg.expr.bounds import magnitude
from indexalg.expr.conditions import FALSE, TRUE, Claim, comparisons_in
from indexalg.expr.form import Expr, divisions, from_terms, index_atom, size, size_atom
from indexalg.expr.operators import MOD, Operator
from indexalg.expr.printing import Walk, claim_text, tuple_text
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula

_COMMENT_WIDTH = 96


class Routine(NamedTuple):
    """Gives `values`; or, with `relations`, whether one holds between a pair of `values`."""

    suffix: str
    summary: str
    indices: tuple[str, ...]
    domain: Domain  # holds each call: the code may rely on it
    scope: Scope  # of that domain
    values: tuple[Expr, ...]
    relations: tuple[str, ...] | None = None

    def tests(self, printer: Walk) -> list[str]:
        sides = self.values[::2], self.relations or (), self.values[1::2]
        return list(map(printer.relation, *sides))


def _forward(found: Analysis) -> Routine:
    summary = f"The cell of a logical index{' that is stored' if found.where else ''}."
    values = _cheapest(found.scope, found.outputs)
    return Routine("forward", summary, found.formula.names, found.domain, found.scope, values)


def _inverse(found: Analysis) -> Routine:
    inverse, summary = found.inverse.formula, "The logical index of a cell that is not padding."
    values = _with_residues(inverse.outputs)
    return Routine("inverse", summary, inverse.names, found.cells, found.cells.scope(), values)


def _is_padding(found: Analysis) -> Routine:
    (inverse, padding), summary = found.inverse, "Whether no logical index reaches a cell."
    test = _sides_and_relations(padding)
    return Routine("is_padding", summary, inverse.names, found.cells, found.cells.scope(), *test)


FUNCTIONS = {"forward": _forward, "inverse": _inverse, "is_padding": _is_padding}


def routines(found: Analysis, functions: Collection[str]) -> list[Routine]:
    wanted = [build(found) for name, build in FUNCTIONS.items() if name in functions]
    return [each._replace(values=_for_machines(each.scope, each.values)) for each in wanted]


def _for_machines(scope: Scope, values: Sequence[Expr]) -> tuple[Expr, ...]:
    """Arrays and blocks compute both sides of a branch, and so does C where it names a part."""

    def build(op: Operator, *args: Expr) -> Expr:
        return apply(op, _lifted(scope, *args), args[1]) if op == MOD else apply(op, *args)

    return substitute(defined_everywhere(values, scope), {}, build)


def _lifted(scope: Scope, operand: Expr, modulus: Expr) -> Expr:
    """`(i - 3) % 7` as `(i + 4) % 7`, which a `%` that truncates gets right too."""
    if not isinstance(modulus, int) or modulus < 0 or modulus.bit_count() == 1:
        return operand
    least = scope.interval(operand)[0]
    if not isinstance(least, int) or least >= 0:
        return operand
    lifted = operand - least // modulus * modulus
    reach = magnitude(scope, [lifted])
    return lifted if reach.is_bounded and reach.fits(32) else operand


def _cheapest(scope: Scope, outputs: Sequence[Expr]) -> tuple[Expr, ...]:
    """Each output as written, unless simplifying it narrows the arithmetic or saves a division."""

    def cost(expr: Expr) -> tuple[bool, bool, int]:
        reach = magnitude(scope, [expr])
        return not reach.fits(64), not reach.fits(32), divisions(expr)

    choices = _with_residues(outputs), _with_residues(simplify_all(scope, outputs))
    return tuple([min(pair, key=cost) for pair in zip(*choices)])


def _with_residues(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """`(a*x + y) % c = ((a - k*c)*x + y) % c`, with `a` brought towards 0 but not past it.

    The smaller constants fit a machine word more often.
    """
    return substitute(exprs, {}, _reduced)


def _reduced(op: Operator, *args: Expr) -> Expr:
    operand, modulus = args[0], args[-1]
    if op != MOD or isinstance(operand, int) or not isinstance(modulus, int):
        return apply(op, *args)

    def residue(number: int) -> int:
        return abs(number) % abs(modulus) * (1 if number > 0 else -1)

    terms = {atom: residue(k) for atom, k in operand.terms.items() if k % modulus}
    return apply(MOD, from_terms(terms, residue(operand.const)), modulus)


def _sides_and_relations(padding: Claim) -> tuple[tuple[Expr, ...], tuple[str, ...]]:
    """Of the comparisons that `or` joins."""
    if padding == TRUE:
        return (0, 0), ("==",)
    sides = [each.sides() for each in comparisons_in(padding) if each != FALSE]
    values = [side for left, _, right in sides for side in (left, right)]
    return _with_residues(values), tuple([relation for _, relation, _ in sides])


def description(found: Analysis, names: Namespace) -> list[str]:
    """The lines of the opening comment. It is in the code's own names, never in a caller's text."""
    parameters = names.parameters(found.formula.names, found.size_names)
    sizes = for_sizes({name: size(parameters[size_atom(name)]) for name in found.size_names})
    formula = found.formula
    indices = tuple([parameters[index_atom(k)] for k in range(len(formula.names))])
    renamed = Formula(indices, substitute(formula.outputs, sizes), formula.separators, {})
    cells = ""
    with contextlib.suppress(IndexAlgError), attempt(0.5):  # `forward` alone needs no shape
        cells = tuple_text(substitute(found.transformed_shape, sizes))
    rows = {
        "map": renamed.quoted,
        "logical shape": tuple_text(substitute(found.shape, sizes)),
        "stored where": "; ".join(
            [claim_text(each, indices) for each in substituted(found.where, sizes)]
        ),
        "transformed shape": cells,
        "assumed": "; ".join(map(claim_text, substituted(found.domain.sizes.assumptions(), sizes))),
    }
    lines = ["Generated by indexalg. Each function takes only indices within their shape.", ""]
    for label, text in rows.items():
        lines += textwrap.wrap(
            text, _COMMENT_WIDTH, initial_indent=f"{label:<19}", subsequent_indent=" " * 19
        )
    return lines
