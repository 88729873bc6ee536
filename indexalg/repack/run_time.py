"""A symbolic layout as one plan, to which each call gives its sizes and tables.

That is for a size that a tracer keeps symbolic, and for a table that changes from call to call. Any
other call binds the layout, and gets a plan for its very sizes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from indexalg.algebra.domain.size_solving import equation, plan_sizes
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.simplify.division import floormod
from indexalg.arrays.library import Library
from indexalg.arrays.views import extents_of
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.conditions import (
    Claim,
    Comparison,
    comparisons_of,
    disjunction,
    exprs_of,
    holds,
    mapped,
)
from indexalg.expr.form import Atom, Expr, atoms_of, size
from indexalg.expr.operators import DIV
from indexalg.expr.printing import claim_text, tuple_text
from indexalg.expr.tables import declared_in
from indexalg.maps.analysis import Analysis
from indexalg.maps.program import Program, largest_open_entry, largest_size, most_elements
from indexalg.maps.table_binding import TableBinding, TracedBinding
from indexalg.repack.indexing import Indexing, Inputs
from indexalg.repack.placement import Placement

LONGEST_AXIS = 1 << 40  # no memory holds a longer one
_LINEAR_BITS = 2  # that a sum of a few sizes may need beyond those of one

Extents = tuple[Any, ...]  # integers, or a tracer's symbolic sizes


class NeedsValuesError(IndexAlgError):
    """One plan cannot serve this call. It is only raised to a caller who has no values to give."""


class OpenPlan:
    """Made once for a layout with sizes or declared tables."""

    def __init__(self, declared: Analysis) -> None:
        self._declared = declared
        try:
            with declared.refusals():
                shapes = declared.domain.stops, declared.transformed_shape
        except UndecidedError as error:  # given values may still have a shape
            raise NeedsValuesError(str(error)) from None
        self._indexing = Indexing(declared.outputs, *shapes, declared.where, declared.scope)
        self._shapes = Program([*shapes[0], *shapes[1]])
        self._remembered = functools.lru_cache(maxsize=64)(self._at_sizes)
        tables = [table.declaration for table in declared.tables.values() if table.declaration]
        self._open_tables = [table.name for table in tables if table.below is None]
        self._table_in_shape = next(iter(declared_in(self._shapes.exprs)), None)

    def placement(
        self,
        binding: TableBinding | TracedBinding,
        formulas: tuple[Expr, ...],
        extents: Extents,
        library: Library,
    ) -> Placement:
        """With the sizes at which `formulas` are the `extents` of the caller's arrays."""
        if self._table_in_shape:
            raise NeedsValuesError(f"a shape needs the entries of {self._table_in_shape}")
        if len(formulas) != len(extents):
            raise NeedsValuesError(f"the shape must be {tuple_text(formulas)}, not {extents}")
        given, bits = tuple(binding.sizes.items()), library.index_bits
        if isinstance(binding, TableBinding) and set(map(type, extents)) <= {int}:
            sizes, shape, array_shape = self._remembered(given, formulas, extents, library, bits)
            if not binding.allows(sizes):
                raise NeedsValuesError("the sizes do not meet the assumptions")
            for name in self._open_tables:
                if binding.tables[name].max(initial=0) > largest_open_entry(bits):
                    raise NeedsValuesError(f"{name} has large entries, and no below=")
            unchecked = None
        else:
            for name, entries in binding.tables.items():
                formulas += self._declared.tables[name].shape
                extents += extents_of(entries)
            sizes, shape, array_shape = self._at_sizes(given, formulas, extents, library, bits)
            self._require_assumptions(sizes, library)
            self._check_table_shapes(binding, sizes, library)
            unchecked = self._declared if binding.tables else None
        indexing = self._indexing
        inputs = Inputs(indexing, sizes | binding.tables, unchecked)
        return Placement(indexing.outputs, shape, array_shape, indexing.where, inputs)

    def _at_sizes(
        self,
        given: tuple[tuple[str, Any], ...],
        formulas: tuple[Expr, ...],
        extents: Extents,
        library: Library,
        bits: int,
    ) -> tuple[dict[str, Any], Extents, Extents]:
        """All the sizes, and the logical and the transformed shape."""
        sizes = self._sizes(dict(given), formulas, extents, library)
        self._require_exactness(sizes, library, bits)
        shapes = tuple(map(library.as_extent, self._shapes.on_sizes(sizes, library)))
        rank = len(self._indexing.shape)
        return sizes, shapes[:rank], shapes[rank:]

    def _sizes(
        self,
        given: dict[str, Any],
        formulas: tuple[Expr, ...],
        extents: Extents,
        library: Library,
    ) -> dict[str, Any]:
        """A quotient is rounded, and the driver then checks the shapes."""
        names = self._declared.size_names
        if len(given) == len(names):
            return given
        sizes = {f"#{axis}": extent for axis, extent in enumerate(extents)} | given
        for name, program in _size_programs(self._declared, formulas, frozenset(given)):
            numerator, denominator = program.on_sizes(sizes, library)
            if type(denominator) is int and not denominator:
                break
            sizes[name] = numerator // denominator
        if unknown := [name for name in names if name not in sizes]:
            example = ", ".join(f"{name}=..." for name in unknown)
            raise NeedsValuesError(
                f"the shapes give no value for {', '.join(unknown)}; use layout.bind({example})"
            )
        return {name: sizes[name] for name in names}

    def _require_assumptions(self, sizes: dict[str, Any], library: Library) -> None:
        for claim in self._declared.domain.sizes.assumptions():
            text, claims = f"the layout assumes {claim_text(claim)}", [mapped(claim, _as_bounds)]
            if declared_in(exprs_of(claims)):
                raise NeedsValuesError(f"{text}, which needs the entries of a table")
            values = Program(exprs_of(claims)).on_sizes(sizes, library)
            if not library.require_of_sizes(functools.partial(holds, claims), values, text):
                raise NeedsValuesError(f"{text}, which these sizes do not meet")

    def _require_exactness(self, sizes: dict[str, Any], library: Library, bits: int) -> None:
        is_known = set(map(type, sizes.values())) <= {int}
        if is_known and self._indexing.reach.fits(sizes, bits):
            return
        text = f"the indices must fit {bits} bits" + ("; set jax_enable_x64" if bits < 64 else "")
        if is_known:
            raise NeedsValuesError(text)
        known = {name: abs(value) for name, value in sizes.items() if type(value) is int}
        names = [name for name in sizes if name not in known]
        reach, cells = self._indexing.reach, self._indexing.array_shape
        limit, most = reach.size_limit(known, names, bits), most_elements(bits)
        if limit >= min(LONGEST_AXIS, largest_size(bits)):
            return
        # Each bound is on a product. Where sizes are multiplied, one for each would be too strict.
        bounds: list[tuple[str, Extents, int]] = [(name, (sizes[name],), limit) for name in names]
        if limit < most >> _LINEAR_BITS and reach.fits_arrays(known, names, cells, bits):
            shapes, rank = self._shapes.on_sizes(sizes, library), len(self._indexing.shape)
            arrays = (shapes[:rank], shapes[rank:]) if most < LONGEST_AXIS else ()
            bounds = [("the count of elements", shape, most) for shape in arrays]
        for what, factors, bound in bounds:
            claim = f"{what} must be at most {bound}, as {text}"
            if len(factors) > 1:
                factors = tuple([library.extreme(each, 1, is_max=True) for each in factors])
            is_within = functools.partial(_is_product_within, bound)
            if not (bound and library.require_of_sizes(is_within, factors, claim)):
                raise NeedsValuesError(text)

    def _check_table_shapes(
        self, binding: TableBinding | TracedBinding, sizes: dict[str, Any], library: Library
    ) -> None:
        for name, entries in binding.tables.items():
            shape = Program(self._declared.tables[name].shape).on_sizes(sizes, library)
            if (actual := extents_of(entries)) != shape:
                raise IndexAlgError(f"the table {name} has shape {actual}, but must have {shape}")


open_plan = functools.lru_cache(maxsize=64)(OpenPlan)


def _is_product_within(bound: int, factors: Sequence[Any]) -> Any:
    """By division, as the product itself may overflow. All but the last must be positive."""
    *others, last = factors or [1]
    return functools.reduce(operator.floordiv, others, bound) >= last


def _as_bounds(comparison: Comparison) -> Claim:
    """To JAX, `!=` is true wherever `==` is not shown."""
    if comparison.relation != "!=":
        return comparison
    return disjunction([Comparison(comparison.expr - 1), Comparison(-1 - comparison.expr)])


@functools.lru_cache(maxsize=128)
def _size_programs(
    declared: Analysis, formulas: tuple[Expr, ...], known: frozenset[str]
) -> list[tuple[str, Program]]:
    """The numerator and the denominator of each size, in the extents `#0`, `#1` and so on."""
    exprs, zeros = with_assumed_equations(declared.domain.sizes, formulas)
    axes = range(len(formulas))
    steps = plan_sizes((tuple(map(equation, exprs, axes)), tuple(zeros)), known)
    measured = for_indices([size(f"#{axis}") for axis in axes])
    return [(step.name, Program(substitute(step[1:], measured))) for step in steps]


def with_assumed_equations(
    allowed: Sizes, formulas: Sequence[Expr]
) -> tuple[Sequence[Expr], list[Expr]]:
    """`formulas` with a new size for each quotient whose remainder is known, and what must be 0."""
    zeros = [each.expr for each in comparisons_of(allowed.condition) if each.relation == "=="]
    quotients: dict[Atom, Expr] = {}
    for atom in atoms_of(formulas):
        if atom.op == DIV and isinstance(rest := floormod(allowed.scope, *atom.args), int):
            numerator, divisor = substitute(atom.args, quotients)
            quotients[atom] = size(f"quotient {len(quotients)}")
            zeros.append(numerator - divisor * quotients[atom] - rest)
    return substitute(formulas, quotients), zeros
