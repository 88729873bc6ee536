"""Pack, unpack and convert for one layout: bind its sizes, and hand the call to the driver."""

# ruff: noqa: SLF001 (a repacker reads those that it binds, and the one that it converts to)

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from indexalg.algebra.domain.size_solving import can_match, solve_sizes
from indexalg.arrays.views import JAX, NUMPY, extents_of, library_tracing
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import tidied
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size_names
from indexalg.expr.printing import tuple_text
from indexalg.expr.tables import declared_in
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound
from indexalg.maps.program import on_sizes
from indexalg.maps.table_binding import TracedBinding
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, points_of, values_at
from indexalg.nests.nest import Nest
from indexalg.repack import driver
from indexalg.repack.backends import backend_for
from indexalg.repack.driver import Padding, is_plain_out
from indexalg.repack.placement import Placement, cell_copy, ends_of, has_blanks
from indexalg.repack.run_time import (
    Binding,
    Extents,
    NeedsValuesError,
    Shapes,
    open_plan,
    run_time_backend,
)

_BOUND_LAYOUTS = 16  # kept by a symbolic layout, each with its plan
SMALL_CELLS = 1 << 12  # up to here one lookup table beats even a plan that is already made

_PAD_NAMES = {"pack": "pad_value", "unpack": "fill_value", "gather": "fill_value"}


class Repacker:
    """Moves the arrays of one layout; any thread may call it.

    The engines write where a placement says, without checking again. So a placement is only written
    once the map is shown to be injective, and to stay inside its transformed shape.
    """

    def __init__(
        self, analysis: Analysis, words: Words | None = None, binding: Binding | None = None
    ) -> None:
        self._analysis, self._words, self._binding = analysis, words, binding
        self._is_static = not (analysis.size_names or analysis.tables)
        self._transfers: dict[str, Transfer] = {}

    def move(
        self,
        what: str,
        array: Any,
        pad_value: Any,
        out: Any,
        engine: str,
        dtype: Any = None,
        logical: Extents | None = None,
    ) -> Any:
        """`what` is "pack", "unpack" or "gather". A `logical` shape gives what padding hides."""
        if dtype is not None and self._words is None:
            raise IndexAlgError("dtype= is for a layout with bits=; any other keeps the dtype")
        if self._is_static:
            known = self._transfers.get(what) or self._transfer(what)
            return known.run(array, pad_value, out, engine, dtype)
        if what == "pack":
            is_pool = out is not None and self._binding is not None  # whose size only it shows
            shapes = Shapes(extents_of(array), extents_of(out) if is_pool else None)
        else:
            shapes = Shapes(logical if out is None else extents_of(out), extents_of(array))
        if self._binding is not None or not shapes.are_known:
            binding = self._binding or TracedBinding(self._analysis, {}, {})
            tracers = shapes.tracers(binding)
            try:
                backend, library = run_time_backend(
                    self._words, tracers, array, pad_value, out, engine
                )
                plan = open_plan(self._analysis, self._words)
                reading, writing, inputs = plan.bound(what, binding, shapes, library)
            except NeedsValuesError:
                if JAX in tracers or any(map(library_tracing, binding.tables.values())):
                    raise  # there are no values to be had
            else:
                pad = Padding(pad_value, _PAD_NAMES[what])
                return driver.run(backend, array, reading, writing, pad, out, engine, dtype, inputs)
        name = what if what == "pack" or out is None else f"{what}, with out first,"
        return self._pinned(shapes, name).move(what, array, pad_value, out, engine, dtype)

    def convert(self, array: Any, to: Repacker, pad_value: Any, out: Any, engine: str) -> Any:
        check_index_order(self._analysis.formula.names, to._analysis.formula.names)
        logical = None if self._is_static else to._known_shape()
        if logical is not None and len(logical) != len(self._analysis.shape):
            logical = None
        shapes = Shapes(logical, None if self._is_static else extents_of(array))
        if self._binding or to._binding or not shapes.are_known:  # each has inputs of its own
            dtype = None if to._words or not self._words else getattr(out, "dtype", None)
            elements = self.move("unpack", array, 0, None, engine, dtype, logical)
            return to.move("pack", elements, pad_value, out, engine)
        reading = self._pinned(shapes, "convert")._stored
        writing = to._pinned(Shapes(reading.shape, None), "convert")._stored
        check_same_shape(reading.shape, writing.shape)
        return transfer(reading, writing).run(array, pad_value, out, engine)

    def padding_mask(self) -> Array:
        if self._binding is not None:
            return self._with_constants.padding_mask()
        self._analysis.check_is_static("padding_mask")
        cells = self._stored._replace(words=None)
        mask: Array = driver.allocate(cells.array_shape, np.False_)
        marking = transfer(*ends_of("pack", cells))
        marking.run(np.broadcast_to(False, cells.shape), True, mask, "numpy")
        return mask

    # Of a symbolic layout.

    def _known_shape(self) -> Extents | None:
        """The logical shape, if it needs no array."""
        shape, sizes = self._analysis.shape, self._binding.sizes if self._binding else {}
        if not sizes.keys() >= set(size_names(shape)) or declared_in(shape):
            return None
        library = next(filter(None, map(library_tracing, sizes.values())), NUMPY)
        with library.deciding_sizes():
            return on_sizes(shape, sizes, library)

    def _pinned(self, shapes: Shapes, what: str) -> Repacker:
        """With the sizes that these shapes give. `what` names the call, for a refusal."""
        if self._binding is not None:
            return self._with_constants._pinned(shapes, what)
        if self._is_static:
            return self
        formulas = shapes.formulas(self._analysis, self._words)
        with self._analysis.refusals():
            actual = [n if type(n) is int else _pinned_size(n) for n in shapes.extents]
            sizes = solve_sizes(formulas, actual, self._analysis.domain.sizes)
            if not can_match(formulas, actual, sizes):
                wanted = tuple_text(formulas)
                raise IndexAlgError(f"{what} takes the shape {wanted}, not {tuple(actual)}")
            static = self._bound_to(tuple(sorted(sizes.items())))
            static._analysis.check_is_static(what)
            return static

    @lazy
    def _with_constants(self) -> Repacker:
        assert self._binding is not None
        return Repacker(self._binding.analysis, self._words)

    @lazy
    def _bound_to(self) -> Callable[[tuple[tuple[str, int], ...]], Repacker]:
        analysis, words = self._analysis, self._words
        return functools.lru_cache(_BOUND_LAYOUTS)(
            lambda sizes: Repacker(bound(analysis, dict(sizes), analysis.symbols), words)
        )

    # Of a static layout.

    @lazy
    def _gathered(self) -> Placement:
        """The map may reach a cell twice."""
        analysis = self._analysis
        with analysis.refusals():
            shape, cells = evaluate(analysis.domain.stops), evaluate(analysis.transformed_shape)
        nest = Nest(shape, analysis.outputs, tuple(tidied(analysis.where)))
        if nest.where and nest.size:  # the plan also looks at indices that are not stored
            nest = nest.defined_everywhere()
        return Placement(nest.values, shape, cells, nest.where, self._words)

    @lazy
    def _stored(self) -> Placement:
        self._analysis.check_is_injective()
        return self._gathered

    def _transfer(self, what: str) -> Transfer:
        ends = ends_of(what, self._gathered if what == "gather" else self._stored)
        return self._transfers.setdefault(what, transfer(*ends, _PAD_NAMES[what]))


def _pinned_size(size: Any) -> int:
    return (library_tracing(size) or NUMPY).pinned_size(size)


def check_same_shape(shape: Sequence[Expr], other: Sequence[Expr]) -> None:
    if shape != other:
        shapes = f"{tuple_text(shape)} and {tuple_text(other)}"
        raise IndexAlgError(f"the layouts have different logical shapes: {shapes}")


def check_index_order(names: tuple[str, ...], others: tuple[str, ...]) -> None:
    if names != others and sorted(names) == sorted(others):
        raise IndexAlgError(
            f"the layouts take the same indices in another order, ({', '.join(names)}) and "
            f"({', '.join(others)}), and convert goes by position; write both in one order"
        )


class Transfer:
    """Moves arrays between two static placements. A small numpy array goes by one table."""

    def __init__(self, reading: Placement, writing: Placement, pad_name: str = "pad_value") -> None:
        self._reading, self._writing, self._pad_name = reading, writing, pad_name
        self._has_words = bool(reading.words or writing.words)
        shapes = reading.shape, reading.array_shape, writing.array_shape
        is_small = all(shape and 0 < math.prod(shape) <= SMALL_CELLS for shape in shapes)
        is_plain = not (self._has_words or has_blanks(reading.where, writing.where))
        self._small_shape = reading.array_shape if is_small and is_plain else None

    def run(self, array: Any, pad_value: Any, out: Any, engine: str, dtype: Any = None) -> Any:
        is_small = type(array) is np.ndarray and array.shape == self._small_shape
        is_by_numpy = type(engine) is str and engine in ("auto", "numpy")
        if is_small and is_by_numpy and not callable(pad_value):
            if out is None:
                return self._look_up(array, pad_value)
            if pad_value is not None and is_plain_out(out, self._writing.array_shape, array):
                out[...] = self._look_up(array, pad_value)
                return out
        backend = backend_for(self._has_words, array, pad_value, out, engine)
        pad = Padding(pad_value, self._pad_name)
        return driver.run(backend, array, self._reading, self._writing, pad, out, engine, dtype)

    def _look_up(self, array: Array, pad_value: Any) -> Array:
        picks, padding = self._tables
        result: Array = array.take(picks, mode="clip")
        if padding.size or type(pad_value) is not int or pad_value:
            pad = Padding(0 if pad_value is None else pad_value, self._pad_name)
            held = pad.constant_like(array)
            if padding.size:
                result.reshape(-1)[padding] = held
        return result

    @lazy
    def _tables(self) -> tuple[Array, Array]:
        """The cell that each cell is read from, and the cells that are padding."""
        whole, shape = cell_copy(self._reading, self._writing), self._writing.array_shape
        picks = np.full(math.prod(shape), -1, np.intp)
        for points in points_of(whole):
            read, written = values_at(whole.values, points)
            picks[written] = read
        return picks.reshape(shape), np.flatnonzero(picks < 0)


transfer = functools.lru_cache(maxsize=64)(Transfer)
