"""Pack, unpack and convert for one layout: bind its sizes, and choose a back end for the driver."""

# ruff: noqa: SLF001 (a repacker reads those that it binds, and the one that it converts to)

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.algebra.domain.size_solving import can_match, solve_sizes
from indexalg.arrays.library import Library
from indexalg.arrays.views import JAX, NUMPY, TORCH, extents_of, library_of, library_tracing
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.conditions import tidied
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size_names
from indexalg.expr.printing import tuple_text
from indexalg.expr.tables import declared_in
from indexalg.extras import missing_extra
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound
from indexalg.maps.program import on_sizes
from indexalg.maps.table_binding import TableBinding, TracedBinding
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, points_of, values_at
from indexalg.nests.nest import Nest
from indexalg.repack import arguments, driver
from indexalg.repack.arguments import Padding
from indexalg.repack.backends.chunked import Chunked, ThroughHost
from indexalg.repack.backends.graph import Graph, JaxGraph, TorchGraph
from indexalg.repack.backends.host import HOST, HOST_ROWS, HOST_WORDS
from indexalg.repack.backends.torch_strides import DeviceWords, TorchStrides
from indexalg.repack.driver import Backend, Storage
from indexalg.repack.engines import compiled_engine
from indexalg.repack.placement import Placement, cell_copy, has_blanks
from indexalg.repack.run_time import Extents, NeedsValuesError, open_plan

_ENGINES = ("auto", "numpy", "compiled", "native")
_BOUND_LAYOUTS = 16  # kept by a symbolic layout, each with its plan
SMALL_CELLS = 1 << 12  # up to here one lookup table beats even a plan that is already made

_JAX_GRAPH, _TORCH_GRAPH = JaxGraph(), TorchGraph()
# The first that serves a call gets it, and the last serves any.
_FOR_BOTH = Chunked(), ThroughHost(), _JAX_GRAPH, _TORCH_GRAPH
_FOR_ITEMS: tuple[Backend, ...] = (*_FOR_BOTH, TorchStrides(), HOST)
_FOR_WORDS: tuple[Backend, ...] = (*_FOR_BOTH, DeviceWords(), HOST_WORDS)


class Repacker:
    """Moves the arrays of one layout; any thread may call it.

    The engines write where a placement says, without checking again. So a placement is only written
    once the map is shown to be injective, and to stay inside its transformed shape.
    """

    def __init__(
        self,
        analysis: Analysis,
        words: Words | None = None,
        binding: TableBinding | TracedBinding | None = None,
    ) -> None:
        self._analysis, self._words, self._binding = analysis, words, binding
        self._is_static = not (analysis.size_names or analysis.tables)

    def _pinned(self, logical: Extents | None, packed: Extents | None, what: str) -> Repacker:
        """With the sizes that these shapes give. `what` names the call, for a refusal."""
        if self._binding is not None:
            return self._with_constants._pinned(logical, packed, what)
        if self._is_static:
            return self
        formulas, extents = self._measured(logical, packed)
        with self._analysis.refusals():
            actual = [n if type(n) is int else _library_of_size(n).pinned_size(n) for n in extents]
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

    def _measured(
        self, logical: Extents | None, packed: Extents | None
    ) -> tuple[tuple[Expr, ...], Extents]:
        """The formulas for those of the two shapes that are given, and their extents."""
        formulas = () if logical is None else self._analysis.shape
        if packed is not None:
            formulas += _storage_shape(self._analysis, self._words)
        return formulas, (logical or ()) + (packed or ())

    def _at_run_time(
        self, what: str, logical: Extents | None, packed: Extents | None, *call: Any
    ) -> Any | None:
        """The result by the one plan for all sizes and tables, if the call needs and can have it.

        `call` is the array, the pad value, `out`, the engine and the dtype.
        """
        array, pad_value, out, engine, dtype = call
        binding, analysis = self._binding, self._analysis
        extents = (logical or ()) + (packed or ())
        if (are_known := set(map(type, extents)) <= {int}) and binding is None:
            return None
        binding = binding or TracedBinding(analysis, {}, {})
        tracers = set() if isinstance(binding, TableBinding) else binding.libraries
        if not are_known:
            tracers.update([_library_of_size(n) for n in extents if type(n) is not int])
        try:
            backend = _run_time_backend(self._words, tracers, array, pad_value, out, engine)
            if len(binding.tables) < len(analysis.tables):
                raise NeedsValuesError(f"{what} needs entries for {', '.join(analysis.tables)}")
            if what != "gather" and not analysis.is_known_to_be_injective:
                raise NeedsValuesError("the map was not shown to be injective at all sizes")
            if backend is HOST_ROWS and not (analysis.shape and analysis.outputs):
                raise NeedsValuesError("an array of rank 0 has no rows")
            library = backend.library if isinstance(backend, Graph) else NUMPY
            placement = open_plan(analysis).placement(
                binding, *self._measured(logical, packed), library
            )
        except NeedsValuesError:
            if JAX in tracers or any(map(library_tracing, binding.tables.values())):
                raise
            return None
        stored = Storage(placement, self._words)
        if what == "pack":
            ends = Storage(Placement.logical(placement.shape)), stored, Padding(pad_value)
        else:
            ends = stored, Storage(placement.in_order), Padding(pad_value, "fill_value")
        return driver.run(backend, array, *ends, out, engine, dtype)

    @lazy
    def _bound_to(self) -> Callable[[tuple[tuple[str, int], ...]], Repacker]:
        analysis, words = self._analysis, self._words
        return functools.lru_cache(_BOUND_LAYOUTS)(
            lambda sizes: Repacker(bound(analysis, dict(sizes), analysis.symbols), words)
        )

    @lazy
    def _gathered(self) -> Storage:
        """The map may reach a cell twice."""
        analysis = self._analysis
        with analysis.refusals():
            shape, cells = evaluate(analysis.domain.stops), evaluate(analysis.transformed_shape)
        nest = Nest(shape, analysis.outputs, tuple(tidied(analysis.where)))
        if nest.where and nest.size:  # the plan also looks at indices that are not stored
            nest = nest.defined_everywhere()
        return Storage(Placement(nest.values, shape, cells, nest.where), self._words)

    @lazy
    def _storage(self) -> Storage:
        self._analysis.check_is_injective()
        return self._gathered

    @lazy
    def _packing(self) -> Transfer:
        return transfer(Storage(Placement.logical(self._storage.placement.shape)), self._storage)

    @lazy
    def _gathering(self) -> Transfer:
        return transfer(self._gathered, Storage(self._gathered.placement.in_order), "fill_value")

    @lazy
    def _unpacking(self) -> Transfer:
        _ = self._storage  # refuses a map that is not injective
        return self._gathering

    def pack(self, array: Any, pad_value: Any, out: Any = None, engine: str = "auto") -> Any:
        if self._is_static:
            return self._packing.run(array, pad_value, out, engine)
        logical = extents_of(array)
        packed = None if out is None or self._binding is None else extents_of(out)  # a pool's size
        result = self._at_run_time("pack", logical, packed, array, pad_value, out, engine, None)
        if result is not None:
            return result
        return self._pinned(logical, packed, "pack")._packing.run(array, pad_value, out, engine)

    def read(
        self,
        what: str,
        array: Any,
        fill: Any,
        out: Any,
        engine: str,
        dtype: Any,
        logical: Extents | None = None,
    ) -> Any:
        """`what` is "unpack" or "gather". A `logical` shape gives the sizes that padding hides."""
        if dtype is not None and self._words is None:
            raise IndexAlgError("dtype= is for a layout with bits=; any other keeps the dtype")
        static = self
        if not self._is_static:
            logical, packed = logical if out is None else extents_of(out), extents_of(array)
            result = self._at_run_time(what, logical, packed, array, fill, out, engine, dtype)
            if result is not None:
                return result
            name = what if out is None else f"{what}, with out first,"
            static = self._pinned(logical, packed, name)
        reading = static._gathering if what == "gather" else static._unpacking
        return reading.run(array, fill, out, engine, dtype)

    def convert(self, array: Any, to: Repacker, pad_value: Any, out: Any, engine: str) -> Any:
        check_index_order(self._analysis.formula.names, to._analysis.formula.names)
        source, logical = self, None if self._is_static else to._known_shape()
        if logical is not None and len(logical) != len(self._analysis.shape):
            logical = None
        is_symbolic = not self._is_static and any(type(n) is not int for n in extents_of(array))
        if is_symbolic or self._binding or to._binding:  # each has inputs of its own
            dtype = None if to._words or not self._words else getattr(out, "dtype", None)
            elements = self.read("unpack", array, 0, None, engine, dtype, logical)
            return to.pack(elements, pad_value, out, engine)
        if not self._is_static:
            source = self._pinned(logical, extents_of(array), "convert")
        shape = source._storage.placement.shape
        target = to._pinned(shape, None, "convert")
        if shape != (other := target._storage.placement.shape):
            raise IndexAlgError(f"the layouts have different logical shapes: {shape} and {other}")
        return transfer(source._storage, target._storage).run(array, pad_value, out, engine)

    def _known_shape(self) -> Extents | None:
        """The logical shape, if it needs no array."""
        shape, sizes = self._analysis.shape, self._binding.sizes if self._binding else {}
        if not sizes.keys() >= set(size_names(shape)) or declared_in(shape):
            return None
        library = next(filter(None, map(library_tracing, sizes.values())), NUMPY)
        with library.deciding_sizes():
            return on_sizes(shape, sizes, library)

    def padding_mask(self) -> Array:
        if self._binding is not None:
            return self._with_constants.padding_mask()
        self._analysis.check_is_static("padding_mask")
        placement = self._storage.placement
        mask: Array = driver.allocate(placement.array_shape, np.False_)
        marking = transfer(Storage(Placement.logical(placement.shape)), Storage(placement))
        marking.run(np.broadcast_to(False, placement.shape), True, mask, "numpy")
        return mask


@functools.lru_cache(maxsize=64)
def _storage_shape(analysis: Analysis, words: Words | None) -> tuple[Expr, ...]:
    with analysis.refusals():
        return analysis.storage_shape(words)


def _library_of_size(size: Any) -> Library:
    return library_tracing(size) or NUMPY


def _backend(has_words: bool, array: Any, pad_value: Any, out: Any, engine: str) -> Backend:
    if not isinstance(engine, str) or engine not in _ENGINES:
        raise IndexAlgError(
            f"engine must be 'auto', 'numpy', 'compiled' or 'native', not {quoted(engine)}"
        )
    if engine == "compiled" and not compiled_engine.is_installed():
        raise missing_extra("engine='compiled'", "llvmlite 0.45 or later", "fast")
    backends = _FOR_WORDS if has_words else _FOR_ITEMS
    if type(array) is np.ndarray and (out is None or type(out) is np.ndarray):
        return backends[-1]
    return next(each for each in backends if each.serves(array, pad_value, out, engine))


def _run_time_backend(
    words: Words | None, tracers: set[Library], array: Any, pad_value: Any, out: Any, engine: str
) -> Backend:
    """The one that takes sizes and tables as inputs, in place of that for a static layout."""
    usual = _backend(words is not None, array, pad_value, out, engine)
    if callable(pad_value):
        raise NeedsValuesError("a function as pad_value needs the values of the sizes and tables")
    if usual is HOST and not tracers:
        return HOST_ROWS
    is_by_torch = isinstance(usual, TorchStrides | TorchGraph)
    if TORCH in tracers:
        is_by_torch = library_of(array if out is None else out) is TORCH
    if is_by_torch and JAX not in tracers:
        return _TORCH_GRAPH
    if usual is _JAX_GRAPH or (JAX in tracers and out is None):
        return _JAX_GRAPH
    if tracers:
        way_out = "pass no out" if JAX in tracers else "the arrays must be tensors"
        raise NeedsValuesError(f"a size or a table is being traced, so {way_out}")
    raise NeedsValuesError("these arrays are moved by a plan for one table")


def check_index_order(names: tuple[str, ...], others: tuple[str, ...]) -> None:
    if names != others and sorted(names) == sorted(others):
        raise IndexAlgError(
            f"the layouts take the same indices in another order, ({', '.join(names)}) and "
            f"({', '.join(others)}), and convert goes by position; write both in one order"
        )


class Transfer:
    """Moves arrays from one storage of a logical shape to another."""

    def __init__(self, reading: Storage, writing: Storage, pad_name: str = "pad_value") -> None:
        self._reading, self._writing, self._pad_name = reading, writing, pad_name
        self._has_words = bool(reading.words or writing.words)
        ours, theirs = reading.placement, writing.placement
        shapes = (ours.shape, ours.array_shape, theirs.array_shape)
        is_small = all(shape and 0 < math.prod(shape) <= SMALL_CELLS for shape in shapes)
        is_lookup = is_small and not self._has_words and not has_blanks(ours.where, theirs.where)
        self._small_shape = ours.array_shape if is_lookup else None

    def run(self, array: Any, pad_value: Any, out: Any, engine: str, dtype: Any = None) -> Any:
        is_small = type(array) is np.ndarray and array.shape == self._small_shape
        if (
            is_small
            and type(engine) is str
            and engine in ("auto", "numpy")
            and not callable(pad_value)
        ):
            if out is None:
                return self._look_up(array, pad_value)
            if pad_value is not None and arguments.is_plain_out(out, self._tables[0].shape, array):
                out[...] = self._look_up(array, pad_value)
                return out
        backend = _backend(self._has_words, array, pad_value, out, engine)
        pad = Padding(pad_value, self._pad_name)
        return driver.run(backend, array, self._reading, self._writing, pad, out, engine, dtype)

    def _look_up(self, array: Array, pad_value: Any) -> Array:
        picks, padding = self._tables
        result: Array = array.take(picks, mode="clip")
        if padding.size or type(pad_value) is not int or pad_value:
            name, value = self._pad_name, 0 if pad_value is None else pad_value
            held = arguments.one_value(name, arguments.held_values(name, value, array))
            if padding.size:
                result.reshape(-1)[padding] = held
        return result

    @lazy
    def _tables(self) -> tuple[Array, Array]:
        """The cell that each cell is read from, and the cells that are padding."""
        whole = cell_copy(self._reading.placement, self._writing.placement)
        shape = self._writing.shape
        picks = np.full(math.prod(shape), -1, np.intp)
        for points in points_of(whole):
            read, written = values_at([whole.source, whole.target], points)
            picks[written] = read
        return picks.reshape(shape), np.flatnonzero(picks < 0)


transfer = functools.lru_cache(maxsize=64)(Transfer)
