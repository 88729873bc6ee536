"""Expressions as a straight-line program that any array library runs, or records in a graph.

It is made once, and takes sizes and tables as inputs. Both sides of a branch are computed, and so
are indices that are not stored. So nothing here fails: a divisor of 0 counts as 1, and a position
outside a table as the nearest one inside. Such values are never used.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from indexalg.arrays.library import Library
from indexalg.arrays.views import NUMPY
from indexalg.expr import operators
from indexalg.expr.evaluate import sum_at
from indexalg.expr.form import Atom, Expr, atoms_of
from indexalg.expr.operators import BRANCHES, DIV, INDEX, MAX, MIN, MOD, SIZE, Kind, Operator
from indexalg.expr.tables import TableOperator, is_lookup

Values = Mapping[str, Any]  # of sizes and declared tables, by name


def _square_roots(xp: Any, values: Any) -> Any:
    """By Newton's method from a float's guess, which may be off in either direction."""
    values = xp.where(values < 0, 0, values)
    roots = xp.asarray(xp.sqrt(values), dtype=values.dtype) + 1
    roots = (roots + values // roots) // 2
    return xp.where(roots * roots > values, roots - 1, roots)


# Each takes the library's module, and operands of which at least the first is an array.
ON_ARRAYS: dict[Kind, Callable[..., Any]] = {
    DIV: lambda xp, a, b: a // b,
    MOD: lambda xp, a, b: a % b,
    operators.XOR: lambda xp, a, b: a ^ b,
    operators.OR: lambda xp, a, b: a | b,
    operators.AND: lambda xp, a, b: a & b,
    MIN: lambda xp, a, b: xp.where(a < b, a, b),
    MAX: lambda xp, a, b: xp.where(a < b, b, a),
    operators.POW2: lambda xp, a: xp.ones_like(a) << a,
    operators.ISQRT: _square_roots,
    operators.IF_LESS: lambda xp, a, b, c, d: xp.where(a < b, c, d),
    operators.IF_EQUAL: lambda xp, a, b, c, d: xp.where(a == b, c, d),
}


class Program:
    """`is_total` says that each lookup is known to stay in its table, wherever it is computed."""

    def __init__(self, exprs: Sequence[Expr], is_total: bool = False) -> None:
        self.exprs, self.atoms = exprs, atoms_of(exprs)
        self._clamps = not is_total or any(atom.op in BRANCHES for atom in self.atoms)

    def on_sizes(self, sizes: Values, library: Library = NUMPY) -> tuple[Any, ...]:
        """For expressions without indices or tables. A symbolic size gives a symbolic result."""

        def apply(op: Operator, *operands: Any) -> Any:
            if op in (DIV, MOD):
                return (operator.floordiv if op == DIV else operator.mod)(*operands)
            if op in (MIN, MAX):
                return library.extreme(*operands, is_max=op == MAX)
            return op.on_integers(*map(library.pinned_size, operands))

        return tuple(self._run(sizes, (), apply))

    def on_arrays(
        self, grid: Sequence[Any], values: Values, library: Library = NUMPY, like: Any = None
    ) -> list[Any]:
        """`values` are as `as_inputs` gives them. A result is an array, or else an `int`."""
        xp = library.module

        def apply(op: Operator, *operands: Any) -> Any:
            if isinstance(op, TableOperator):
                table = op.table
                entries = (
                    library.indices(table.entries, like) if op.is_known else values[table.text]
                )
                at = [library.indices(each, like) for each in operands]
                if not is_lookup(op):
                    return xp.searchsorted(entries, at[0], side="right")
                if self._clamps:
                    at = [each.clip(0, extent - 1) for each, extent in zip(at, entries.shape)]
                return library.take(entries, at)
            first, *others = operands
            if op.divides and not (isinstance(others[0], int) and others[0]):
                others = [xp.where(library.indices(others[0], like) == 0, 1, others[0])]
            return ON_ARRAYS[op](xp, library.indices(first, like), *others)

        return self._run(values, grid, apply)

    def _run(self, inputs: Values, grid: Sequence[Any], apply: Callable[..., Any]) -> list[Any]:
        values: dict[Atom, Any] = {}
        for atom in self.atoms:
            if atom.op is INDEX:
                values[atom] = grid[atom.position]
            elif atom.op is SIZE:
                values[atom] = inputs[atom.name]
            elif atom.factors:
                values[atom] = math.prod([values[factor] for factor in atom.factors])
            else:
                values[atom] = apply(atom.operator, *[sum_at(arg, values) for arg in atom.args])
        return [sum_at(expr, values) for expr in self.exprs]


def as_inputs(values: Values, library: Library, like: Any) -> Values:
    """With tables and symbolic sizes as arrays on the device of `like`, which need no guard."""
    return {name: v if type(v) is int else library.indices(v, like) for name, v in values.items()}


def grid_of(shape: Sequence[Any], library: Library = NUMPY, like: Any = None) -> list[Any]:
    """An `arange` along each axis."""
    rank, whole = len(shape), (slice(None),)
    return [
        library.arange(extent, like)[(None,) * axis + whole + (None,) * (rank - 1 - axis)]
        for axis, extent in enumerate(shape)
    ]
