"""A symbolic layout as one plan, to which each call gives its sizes and tables.

That is for a size that a tracer keeps symbolic, and for a table that changes from call to call. Any
other call binds the layout, and gets a plan for its very sizes.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.arrays.library import Library
from indexalg.arrays.views import extents_of
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.conditions import Claim, Comparison, disjunction, exprs_of, holds, mapped
from indexalg.expr.form import Expr, size
from indexalg.expr.printing import claim_text, tuple_text
from indexalg.expr.tables import declared_in
from indexalg.maps.analysis import Analysis
from indexalg.maps.program import largest_open_entry, largest_size, on_sizes
from indexalg.maps.table_binding import TableBinding, TracedBinding
from indexalg.repack.placement import Indexing, Inputs, Placement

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
        self._shapes = shapes
        self._remembered = functools.lru_cache(maxsize=64)(self._at_sizes)
        tables = [table.declaration for table in declared.tables.values() if table.declaration]
        self._open_tables = [table.name for table in tables if table.below is None]
        self._table_in_shape = next(iter(declared_in([*shapes[0], *shapes[1]])), None)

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
            with library.deciding_sizes():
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
        """All the sizes, and the logical and the transformed shape, which the driver checks."""

        def compute(exprs: Sequence[Expr], point: Extents, sizes: dict[str, Any]) -> Extents:
            return on_sizes(exprs, sizes, library, point)

        sizes = solve_sizes(formulas, extents, self._declared.domain.sizes, dict(given), compute)
        if unknown := [name for name in self._declared.size_names if name not in sizes]:
            example = ", ".join(f"{name}=..." for name in unknown)
            raise NeedsValuesError(
                f"the shapes give no value for {', '.join(unknown)}; use layout.bind({example})"
            )
        self._require_exactness(sizes, library, bits)
        shape, array_shape = (map(library.as_extent, compute(s, (), sizes)) for s in self._shapes)
        return sizes, tuple(shape), tuple(array_shape)

    def _require_assumptions(self, sizes: dict[str, Any], library: Library) -> None:
        """Those on entries are left to `keeps_promises`. A ragged array may have no cell."""
        declared = self._declared
        filled = [Comparison(n - 1) for n in declared.allocated or () if declared.where]
        for claim in declared.domain.sizes.assumptions():
            if declared_in(exprs_of([claim])) or (
                claim in filled and claim not in declared.condition
            ):
                continue
            text, claims = f"the layout assumes {claim_text(claim)}", [mapped(claim, _as_bounds)]
            values = on_sizes(exprs_of(claims), sizes, library)
            if not library.require_of_sizes(functools.partial(holds, claims), values, text):
                raise NeedsValuesError(f"{text}, which these sizes do not meet")

    def _require_exactness(self, sizes: dict[str, Any], library: Library, bits: int) -> None:
        is_known = set(map(type, sizes.values())) <= {int}
        if is_known and self._indexing.reach.fits(sizes, bits):
            return
        text = f"the indices must fit {bits} bits" + ("; set jax_enable_x64" if bits < 64 else "")
        if is_known:
            raise NeedsValuesError(text)
        known = {name: value for name, value in sizes.items() if type(value) is int}
        names = [name for name in sizes if name not in known]
        limit = self._indexing.reach.size_limit(known, names, bits)
        if limit >= min(LONGEST_AXIS, largest_size(bits)):
            return
        # Each bound is on a product. Where sizes are multiplied, one for each would be too strict.
        bounds: list[tuple[str, Extents, int]] = [(name, (sizes[name],), limit) for name in names]
        most = 1 << bits - 2  # elements in an array; it leaves room to round them up
        if limit < most >> _LINEAR_BITS and self._fits_in_arrays_of(most, known, bits):
            shapes = self._shapes if most < LONGEST_AXIS else ()
            arrays = [on_sizes(shape, sizes, library) for shape in shapes]
            bounds = [("the count of elements", shape, most) for shape in arrays]
        for what, factors, bound in bounds:
            claim = f"{what} must be at most {bound}, as {text}"
            if len(factors) > 1:
                factors = tuple([library.extreme(each, 1, is_max=True) for each in factors])
            is_within = functools.partial(_is_product_within, bound)
            if not (bound and library.require_of_sizes(is_within, factors, claim)):
                raise NeedsValuesError(text)

    def _fits_in_arrays_of(self, most: int, known: dict[str, int], bits: int) -> bool:
        """Whether it is proved that no index overflows while neither array has more elements."""
        allowed = self._declared.domain.sizes
        with self._declared.refusals():
            shapes = [
                shape for shape in self._shapes if all(map(self._declared.scope.proves, shape))
            ]
            claims = [Comparison(most - math.prod(shape)) for shape in shapes]
            claims += [Comparison(size(name) - value, "==") for name, value in known.items()]
            return self._indexing.reach.fits_wherever(allowed.extended(claims=claims), bits)

    def _check_table_shapes(
        self, binding: TableBinding | TracedBinding, sizes: dict[str, Any], library: Library
    ) -> None:
        for name, entries in binding.tables.items():
            shape = on_sizes(self._declared.tables[name].shape, sizes, library)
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
