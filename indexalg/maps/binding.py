"""Check what a caller gives a layout beyond its map: values for sizes, and an allocation."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from indexalg.algebra.cases import proves_by_cases
from indexalg.algebra.domain import Domain
from indexalg.algebra.simplify import simplify
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import Comparison, Condition, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr
from indexalg.expr.printing import clause_text, expr_text
from indexalg.maps.analysis import Analysis

_SAMPLED_SIZES = 40


def condition_at(
    domain: Domain, sizes: Mapping[str, Expr], divisors: Container[str]
) -> tuple[Condition, bool]:
    """What is left to assume once `sizes` are bound, which must meet all that was assumed.

    A size that was taken as at least 1 may be 0, unless it divides; the flag says if one is.
    """
    required, has_zero = list(domain.condition), False
    for atom, (least, most) in domain.sizes.items():
        if atom.name not in sizes:
            continue
        if least == 1 and sizes[atom.name] == 0 and atom.name not in divisors:
            has_zero = True
        elif least is not None:
            required.append((Comparison(atom.form - least),))
        if most is not None:
            required.append((Comparison(most - atom.form),))
    left: Condition = []
    for clause in required:
        exprs = substitute(exprs_of([clause]), for_sizes(sizes))
        bound = [Comparison(expr, each.relation) for expr, each in zip(exprs, clause)]
        if any(isinstance(each.expr, int) and each.test(each.expr) for each in bound):
            continue
        if not (unsettled := tuple(each for each in bound if not isinstance(each.expr, int))):
            given = ", ".join(f"{name} = {expr_text(value)}" for name, value in sizes.items())
            raise IndexAlgError(f"the layout assumes {clause_text(clause)}, but {given}")
        left.append(unsettled)
    return left, has_zero


def check_allocation(found: Analysis, allocated: Sequence[Expr]) -> None:
    """Refuse a transformed shape that is not shown to hold the one that the map needs."""
    if len(allocated) != len(found.shape):
        raise IndexAlgError(
            f"transformed_shape has rank {len(allocated)}, "
            f"but the map has {len(found.shape)} outputs"
        )
    known = found.domain.size_scope()
    for axis, (given, needed) in enumerate(zip(allocated, found.shape)):
        spare = simplify(known, given - needed)
        if not proves_by_cases(known, spare):
            samples = found.domain.sample_sizes([spare], _SAMPLED_SIZES)
            is_refuted = any(evaluate([spare], (), sizes)[0] < 0 for sizes in samples)
            raise (IndexAlgError if is_refuted else UndecidedError)(
                f"axis {axis} of transformed_shape is {expr_text(given)}, and the map needs "
                f"{expr_text(needed)}{'; relate the sizes with assume=' * bool(found.domain.sizes)}"
            )
