"""A symbolic layout as one plan, to which each call gives its sizes and tables.

That is for a size that a tracer keeps symbolic, and for a table that changes from call to call. Any
other call binds the layout, and gets a plan for its very sizes.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.algebra.prove.predicates import with_safe_divisors
from indexalg.arrays.library import Library
from indexalg.arrays.views import JAX, NUMPY, TORCH, extents_of, library_of, library_tracing
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.conditions import Claim, Comparison, exprs_of, holds, mapped
from indexalg.expr.form import Expr, size
from indexalg.expr.printing import claim_text, tuple_text
from indexalg.expr.tables import declared_in
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.program import largest_open_entry, largest_size, on_sizes
from indexalg.maps.table_binding import TableBinding, TracedBinding
from indexalg.maps.words import Words
from indexalg.repack.backends import backend_for
from indexalg.repack.backends.graph import JAX_GRAPH, TORCH_GRAPH
from indexalg.repack.backends.host import HOST, HOST_ROWS
from indexalg.repack.backends.torch_strides import DEVICE_WORDS, TORCH_STRIDES
from indexalg.repack.driver import Backend, Inputs
from indexalg.repack.placement import Indexing, Placement, ends_of

LONGEST_AXIS = 1 << 40  # no memory holds a longer one
_LINEAR_BITS = 2  # that a sum of a few sizes may need beyond those of one

Extents = tuple[Any, ...]  # integers, or a tracer's symbolic sizes
Binding = TableBinding | TracedBinding


class NeedsValuesError(IndexAlgError):
    """One plan cannot serve this call. It is only raised to a caller who has no values to give."""


class Shapes(NamedTuple):
    """Those of the caller's two arrays, where a call knows them."""

    logical: Extents | None
    packed: Extents | None

    @property
    def extents(self) -> Extents:
        return (self.logical or ()) + (self.packed or ())

    @property
    def are_known(self) -> bool:
        return set(map(type, self.extents)) <= {int}

    def formulas(self, declared: Analysis, words: Words | None) -> tuple[Expr, ...]:
        """One for each of the `extents`, if the ranks are right."""
        logical = () if self.logical is None else declared.shape
        return logical if self.packed is None else logical + _storage_shape(declared, words)

    def tracers(self, binding: Binding) -> set[Library]:
        """The libraries that hold an extent, a size or a table."""
        tracers = set() if isinstance(binding, TableBinding) else binding.libraries
        return tracers | {library_tracing(n) or NUMPY for n in self.extents if type(n) is not int}


@functools.lru_cache(maxsize=64)
def _storage_shape(declared: Analysis, words: Words | None) -> tuple[Expr, ...]:
    with declared.refusals():
        return declared.storage_shape(words)


def run_time_backend(
    words: Words | None, tracers: set[Library], array: Any, pad_value: Any, out: Any, engine: str
) -> tuple[Backend, Library]:
    """The one that takes sizes and tables as inputs, and the library that computes with them."""
    usual = backend_for(words is not None, array, pad_value, out, engine)
    if callable(pad_value):
        raise NeedsValuesError("a function as pad_value needs the values of the sizes and tables")
    if usual is HOST and not tracers:
        return HOST_ROWS, NUMPY
    is_by_torch = usual in (TORCH_STRIDES, TORCH_GRAPH, DEVICE_WORDS)
    if TORCH in tracers:
        is_by_torch = library_of(array if out is None else out) is TORCH
    if is_by_torch and JAX not in tracers:
        return TORCH_GRAPH, TORCH
    if usual is JAX_GRAPH or (JAX in tracers and out is None):
        return JAX_GRAPH, JAX
    if tracers:
        way_out = "pass no out" if JAX in tracers else "the arrays must be tensors"
        raise NeedsValuesError(f"a size or a table is being traced, so {way_out}")
    raise NeedsValuesError("these arrays are moved by a plan for one table")


class OpenPlan:
    """Made once for a layout with sizes or declared tables."""

    def __init__(self, declared: Analysis, words: Words | None) -> None:
        self._declared, self._words = declared, words
        self._remembered = functools.lru_cache(maxsize=64)(self._at_sizes)
        tables = [table.declaration for table in declared.tables.values() if table.declaration]
        self._open_tables = [table.name for table in tables if table.below is None]

    @lazy
    def _shapes(self) -> tuple[Sequence[Expr], Sequence[Expr]]:
        """The logical and the transformed one."""
        try:
            with self._declared.refusals():
                logical, cells = self._declared.domain.stops, self._declared.transformed_shape
        except UndecidedError as error:  # given values may still have a shape
            raise NeedsValuesError(str(error)) from None
        if table := next(iter(declared_in([*logical, *cells])), None):
            raise NeedsValuesError(f"a shape needs the entries of {table}")
        return logical, cells

    @lazy
    def _indexing(self) -> Indexing:
        declared = self._declared
        return Indexing(declared.outputs, *self._shapes, declared.where, declared.scope)

    def bound(
        self, what: str, binding: Binding, shapes: Shapes, library: Library
    ) -> tuple[Placement, Placement, Inputs]:
        """What the call `what` reads and writes, at the sizes that its arrays show."""
        tables, given = binding.tables, tuple(binding.sizes.items())
        if len(tables) < len(self._declared.tables):
            raise NeedsValuesError(f"{what} needs entries for {', '.join(self._declared.tables)}")
        if isinstance(binding, TableBinding) and shapes.are_known:
            bits = library.index_bits
            sizes, ends = self._remembered(what, given, shapes, (), library, bits)
            if not binding.allows(sizes):
                raise NeedsValuesError("the sizes do not meet the assumptions")
            for name in self._open_tables:
                if tables[name].max(initial=0) > largest_open_entry(bits):
                    raise NeedsValuesError(f"{name} has large entries, and no below=")
            return *ends, Inputs(sizes | tables)
        measured = tuple([(name, extents_of(entries)) for name, entries in tables.items()])
        with library.deciding_sizes():
            sizes, ends = self._at_sizes(what, given, shapes, measured, library, library.index_bits)
            self._require_assumptions(sizes, library)
            for name, actual in measured:
                if actual != (shape := on_sizes(self._declared.tables[name].shape, sizes, library)):
                    raise IndexAlgError(
                        f"the table {name} has shape {actual}, but must have {shape}"
                    )
        return *ends, Inputs(sizes | tables, self._declared if tables else None)

    def _at_sizes(
        self,
        what: str,
        given: tuple[tuple[str, Any], ...],
        shapes: Shapes,
        table_shapes: tuple[tuple[str, Extents], ...],
        library: Library,
        bits: int,
    ) -> tuple[dict[str, Any], tuple[Placement, Placement]]:
        """All the sizes, and the two placements, whose shapes the driver checks."""
        declared = self._declared
        if what != "gather" and not declared.is_known_to_be_injective:
            raise NeedsValuesError("the map was not shown to be injective at all sizes")
        if library is NUMPY and not (declared.shape and declared.outputs):
            raise NeedsValuesError("an array of rank 0 has no rows")
        indexing = self._indexing
        formulas, extents = shapes.formulas(declared, self._words), shapes.extents
        if len(formulas) != len(extents):
            raise NeedsValuesError(f"the shape must be {tuple_text(formulas)}, not {extents}")
        for name, shape in table_shapes:
            formulas, extents = formulas + declared.tables[name].shape, extents + shape

        def compute(exprs: Sequence[Expr], point: Extents, sizes: dict[str, Any]) -> Extents:
            return on_sizes(exprs, sizes, library, point)

        sizes = solve_sizes(formulas, extents, declared.domain.sizes, dict(given), compute)
        if unknown := [name for name in declared.size_names if name not in sizes]:
            example = ", ".join(f"{name}=..." for name in unknown)
            raise NeedsValuesError(
                f"the shapes give no value for {', '.join(unknown)}; use layout.bind({example})"
            )
        self._require_exactness(sizes, library, bits)
        shape, cells = [tuple(map(library.as_extent, compute(s, (), sizes))) for s in self._shapes]
        stored = Placement(indexing.outputs, shape, cells, indexing.where, self._words, indexing)
        return sizes, ends_of(what, stored)

    @lazy
    def _assumptions(self) -> list[tuple[str, Claim]]:
        """Those on entries are left to `keeps_promises`. A ragged array may have no cell."""
        declared, sizes = self._declared, self._declared.domain.sizes
        filled = [Comparison(n - 1) for n in declared.allocated or () if declared.where]
        assumptions = []
        for claim in sizes.assumptions():
            if declared_in(exprs_of([claim])) or (
                claim in filled and claim not in declared.condition
            ):
                continue
            checked = with_safe_divisors(mapped(claim, _as_bounds), sizes.scope)
            assumptions.append((f"the layout assumes {claim_text(claim)}", checked))
        return assumptions

    def _require_assumptions(self, sizes: dict[str, Any], library: Library) -> None:
        for text, claim in self._assumptions:
            values = on_sizes(exprs_of([claim]), sizes, library)
            if not library.require_of_sizes(functools.partial(holds, [claim]), values, text):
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


open_plan = functools.lru_cache(maxsize=64)(OpenPlan)


def _is_product_within(bound: int, factors: Sequence[Any]) -> Any:
    """By division, as the product itself may overflow. All but the last must be positive."""
    *others, last = factors or [1]
    return functools.reduce(operator.floordiv, others, bound) >= last


def _as_bounds(comparison: Comparison) -> Claim:
    """To JAX, `!=` is true wherever `==` is not shown."""
    return comparison.as_inequalities() if comparison.relation == "!=" else comparison
