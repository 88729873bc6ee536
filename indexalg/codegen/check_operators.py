"""The operators of a generated check, as C functions that give `IA_NONE` for no value."""

from __future__ import annotations

from string import ascii_lowercase

from indexalg.codegen.c_source import function_text, helper_statements
from indexalg.expr.operators import BRANCHES, POW2, Operator
from indexalg.expr.spelling import Helper, fill
from indexalg.expr.tables import TableOperator, is_lookup

_MOST_SHIFT = 62  # of 1, within an int64_t


def operator_name(op: Operator) -> str:
    name = f"ia_{op.c.name if isinstance(op.c, Helper) else op.node.lower()}"
    return f"{name}_{op.table.digest[:12]}" if isinstance(op, TableOperator) else name


def operator_functions(op: Operator) -> dict[str, str]:
    """By name, its function after any that it calls."""
    own = {operator_name(op): _function(op)}
    if isinstance(op, TableOperator) and not is_lookup(op):
        return operator_functions(op.table.lookup) | own
    return own


def _function(op: Operator) -> str:
    letters = ascii_lowercase[: op.arity]
    outside = ["b == 0"] if op.divides else []
    # The side of a branch that is not taken needs no value.
    for letter, (least, most) in zip(letters[:2] if op in BRANCHES else letters, op.accepts):
        outside.append(f"{letter} < {least}" if isinstance(least, int) else f"{letter} == IA_NONE")
        if isinstance(most, int):
            outside.append(f"{letter} > {_MOST_SHIFT if op == POW2 else most}")
    declared = ", ".join(f"int64_t {letter}" for letter in letters)
    head = f"static inline int64_t {operator_name(op)}({declared})"
    return function_text(head, [f"if ({' || '.join(outside)}) return IA_NONE;", *_statements(op)])


def _statements(op: Operator) -> list[str]:
    if not isinstance(op.c, Helper):
        return [f"return {fill(op.c.template, ascii_lowercase)};"]
    lookup = operator_name(op.table.lookup) if isinstance(op, TableOperator) else ""
    return helper_statements(op, "int64_t", lookup)
