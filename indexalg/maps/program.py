"""Expressions as a straight-line program that any array library runs, or records in a graph.

It is made once, and takes sizes and tables as inputs. Both sides of a branch are computed, and so
are indices that are not stored. So nothing here fails: a divisor of 0 counts as 1, and a position
outside a table as the nearest one inside. Such values are never used.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.domain.widths import is_proved_to_fit
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.arrays.library import Library
from indexalg.arrays.views import NUMPY
from indexalg.expr import operators
from indexalg.expr.bounds import Intervals, magnitude
from indexalg.expr.conditions import Comparison
from indexalg.expr.evaluate import computed
from indexalg.expr.form import Atom, Expr, atoms_of, index_atom, size, size_atom
from indexalg.expr.intervals import Interval
from indexalg.expr.operators import BRANCHES, DIV, MAX, MIN, MOD, Kind, Operator
from indexalg.expr.tables import TableOperator, end_of, is_lookup, is_peek

Values = Mapping[str, Any]  # of sizes and declared tables, by name


def _square_roots(xp: Any, values: Any) -> Any:
    """By Newton's method from a float's guess, which may be off in either direction."""
    values = xp.where(values < 0, 0, values)
    roots = xp.asarray(xp.sqrt(values), dtype=values.dtype) + 1
    roots = (roots + values // roots) // 2
    return xp.where(roots * roots > values, roots - 1, roots)


# Each takes the library's module, and then its operands.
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

    def on_arrays(
        self, grid: Sequence[Any], values: Values, library: Library = NUMPY, like: Any = None
    ) -> list[Any]:
        """`values` are as `as_inputs` gives them. A result is an array, or else an `int`."""
        xp = library.module

        def apply(op: Operator, *operands: Any) -> Any:
            if op.divides and type(operands[1]) is int and operands[1]:  # the usual case
                return ON_ARRAYS[op](xp, *operands)
            if isinstance(op, TableOperator):
                table = op.table
                entries = (
                    library.indices(table.entries, like) if op.is_known else values[table.text]
                )
                at = [library.indices(each, like) for each in operands]
                if not is_lookup(op):
                    return xp.searchsorted(entries, at[0], side="right")
                if self._clamps or library is not NUMPY:  # a graph checks its tables later
                    at = [each.clip(0, extent - 1) for each, extent in zip(at, entries.shape)]
                return library.take(entries, at)
            first, *others = operands
            if op.divides:
                others = [xp.where(library.indices(others[0], like) == 0, 1, others[0])]
            return ON_ARRAYS[op](xp, library.indices(first, like), *others)

        return computed(self.exprs, self.atoms, grid, values, apply)


def on_sizes(
    exprs: Sequence[Expr], sizes: Values, library: Library = NUMPY, point: Sequence[Any] = ()
) -> tuple[Any, ...]:
    """For expressions without tables. A symbolic size gives a symbolic result."""

    def apply(op: Operator, *operands: Any) -> Any:
        if op in (DIV, MOD):
            return (operator.floordiv if op == DIV else operator.mod)(*operands)
        if op in (MIN, MAX):
            return library.extreme(operands[0], operands[1], is_max=op == MAX)
        return op.on_integers(*map(library.pinned_size, operands))

    return tuple(computed(exprs, atoms_of(exprs), point, sizes, apply))


def largest_open_entry(bits: int) -> int:
    """What an entry that has no `below` may be, where integers have so many `bits`."""
    return (1 << min(31, bits - 2)) - 1


def largest_size(bits: int) -> int:
    """A tracer holds its symbolic sizes in the integers that it indexes with."""
    return (1 << bits - 1) - 1


class Reach:
    """How large the values in a program get, on a `shape` of which `scope` holds."""

    def __init__(self, program: Program, shape: Sequence[Expr], scope: Scope) -> None:
        self._program, self._shape, self._scope = program, shape, scope
        self._fits = functools.lru_cache(maxsize=64)(self._fits_widths)

    def fits(self, sizes: Mapping[str, int], bits: int) -> bool:
        """A table's name may give its largest entry, in place of what it promises."""
        return self._fits(bits, *[(name, n.bit_length()) for name, n in sizes.items()])

    def _fits_widths(self, bits: int, *widths: tuple[str, int]) -> bool:
        return self._is_exact({name: (1 << width) - 1 for name, width in widths}, bits)

    def size_limit(self, known: Mapping[str, int], names: Sequence[str], bits: int) -> int:
        """How large all of the sizes `names` may be at once for nothing to overflow."""
        known = {name: abs(value) for name, value in known.items()}
        limits = [largest_size(bits), *[1 << width for width in range(bits - 2, 0, -1)]]
        fitting = (n for n in limits if self._is_exact({**known, **dict.fromkeys(names, n)}, bits))
        return next(fitting, 0)

    def fits_wherever(self, allowed: Sizes, bits: int) -> bool:
        """By a proof, which unlike intervals can use a bound on a product of sizes."""
        atoms = self._program.atoms
        if not all(map(_runs_on_arrays, atoms)):
            return False
        declared = [atom for atom in atoms if is_lookup(atom.op) and not atom.op.is_known]
        unbounded = [atom.form for atom in declared if end_of(atom.op) is None]
        checked = [Comparison(largest_open_entry(bits) - entry) for entry in unbounded]
        box = Domain((0,) * len(self._shape), self._shape, allowed, checked)
        scope = box.scope()
        return is_proved_to_fit(box, scope, defined_everywhere(self._program.exprs, scope), bits)

    def _is_exact(self, sizes: Mapping[str, int], bits: int) -> bool:
        """At any sizes up to these."""
        ends: dict[Atom, Interval] = {}
        for name, most in sizes.items():
            ends[size_atom(name)] = 0 if self._scope.proves(size(name)) else -most, most
        known = Intervals(ends)  # it reads what is added below
        for axis, extent in enumerate(self._shape):
            ends[index_atom(axis)] = 0, max(known.interval(extent)[1] - 1, 0)
        for atom in self._program.atoms:
            if not _runs_on_arrays(atom):
                return False
            if isinstance(atom.op, TableOperator) and not atom.op.is_known:
                end = end_of(atom.op)
                most = largest_open_entry(bits) if end is None else known.interval(end)[1]
                most = sizes.get(atom.op.table.text, most) if is_lookup(atom.op) else most
                ends[atom] = -most if is_peek(atom.op) else 0, most
        return magnitude(known, self._program.exprs).surely_fits(bits)


def _runs_on_arrays(atom: Atom) -> bool:
    return not atom.args or atom.op in ON_ARRAYS or isinstance(atom.op, TableOperator)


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
