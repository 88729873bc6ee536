"""Pack, unpack and convert for one layout: bind its sizes, and choose a back end for the driver."""

# ruff: noqa: SLF001 (a repacker reads those that it binds, and the one that it converts to)

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.division import floormod
from indexalg.arrays.torch_library import unread
from indexalg.arrays.views import shape_of
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import comparisons_of, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, atoms_of, size, size_names
from indexalg.expr.operators import DIV
from indexalg.expr.printing import tuple_text
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import bound
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape, points_of, values_at
from indexalg.nests.nest import restated
from indexalg.repack import arguments, driver
from indexalg.repack.arguments import Padding
from indexalg.repack.backends.chunked import Chunked, ThroughHost
from indexalg.repack.backends.graph import JaxGraph, TorchGraph
from indexalg.repack.backends.host import HOST, HOST_WORDS
from indexalg.repack.backends.steps import steps_between
from indexalg.repack.backends.torch_strides import DeviceWords, TorchStrides
from indexalg.repack.driver import Backend, Storage
from indexalg.repack.placement import Placement, cell_copy

_BOUND_LAYOUTS = 16  # kept by a symbolic layout, each with its plan
SMALL_CELLS = 1 << 12  # up to here one lookup table beats even a plan that is already made

# The first that serves a call gets it, and the last serves any.
_FOR_BOTH = Chunked(), ThroughHost(), JaxGraph(), TorchGraph()
_FOR_ITEMS: tuple[Backend, ...] = (*_FOR_BOTH, TorchStrides(), HOST)
_FOR_WORDS: tuple[Backend, ...] = (*_FOR_BOTH, DeviceWords(), HOST_WORDS)


class Sketch(NamedTuple):
    """Given in place of an array, it gets the steps that would move one, if there are any."""

    shape: Shape


class Repacker:
    """Moves the arrays of one layout; any thread may call it.

    The engines write where a placement says, without checking again. So a placement is only written
    once the map is shown to be injective, and to stay inside its transformed shape.
    """

    def __init__(self, analysis: Analysis, words: Words | None = None) -> None:
        self._analysis, self._words = analysis, words
        if not analysis.size_names:
            analysis.check_is_static("this")  # no array's shape gives a table's entries

    def _for_logical(self, array: Any, what: str) -> Repacker:
        """With the sizes that a logical array gives. `what` names the call, for a refusal."""
        if not self._analysis.size_names:
            return self
        return self._fitted(self._analysis.shape, shape_of(array), what)

    def _for_packed(self, array: Any, logical: Any, what: str) -> Repacker:
        """A `logical` array, where there is one, gives the sizes that padding hides."""
        if not self._analysis.size_names:
            return self
        if logical is None:
            return self._fitted(self._storage_shape, shape_of(array), what)
        formulas = self._analysis.shape + self._storage_shape
        return self._fitted(formulas, shape_of(logical) + shape_of(array), what)

    @lazy
    def _storage_shape(self) -> tuple[Expr, ...]:
        with self._analysis.refusals():
            return self._analysis.storage_shape(self._words)

    @lazy
    def _bound_to(self) -> Callable[[tuple[tuple[str, int], ...]], Repacker]:
        analysis, words = self._analysis, self._words
        return functools.lru_cache(_BOUND_LAYOUTS)(
            lambda sizes: Repacker(bound(analysis, dict(sizes), analysis.symbols), words)
        )

    def _fitted(self, formulas: Sequence[Expr], actual: Sequence[int], what: str) -> Repacker:
        with self._analysis.refusals():
            sizes = _sizes_that_fit(self._analysis, formulas, actual, what)
            static = self._bound_to(tuple(sorted(sizes.items())))
            static._analysis.check_is_static(what)
            return static

    @lazy
    def _gathered(self) -> Storage:
        """The map may reach a cell twice."""
        analysis = self._analysis
        with analysis.refusals():
            shape, cells = evaluate(analysis.domain.stops), evaluate(analysis.transformed_shape)
        rank, exprs = len(analysis.outputs), (*analysis.outputs, *exprs_of(analysis.where))
        if analysis.where and all(shape):  # the plan also looks at indices that are not stored
            exprs = defined_everywhere(exprs, Scope.of_shape(shape))
        where = restated(analysis.where, exprs[rank:])
        return Storage(Placement(exprs[:rank], tuple(shape), tuple(cells), where), self._words)

    @lazy
    def _storage(self) -> Storage:
        self._analysis.check_is_injective()
        return self._gathered

    @lazy
    def _packing(self) -> Transfer:
        return transfer(Storage(Placement.logical(self._storage.placement.shape)), self._storage)

    @lazy
    def _gathering(self) -> Transfer:
        placement = self._gathered.placement
        logical = Placement.logical(placement.shape, placement.where)
        return transfer(self._gathered, Storage(logical), "fill_value")

    @lazy
    def _unpacking(self) -> Transfer:
        _ = self._storage  # refuses a map that is not injective
        return self._gathering

    def pack(self, array: Any, pad_value: Any, out: Any = None, engine: str = "auto") -> Any:
        return self._for_logical(array, "pack")._packing.run(array, pad_value, out, engine)

    def read(self, what: str, array: Any, fill: Any, out: Any, engine: str, dtype: Any) -> Any:
        """`what` is "unpack" or "gather"."""
        static = self._for_packed(array, out, what if out is None else f"{what}, with out first,")
        reading = static._gathering if what == "gather" else static._unpacking
        if dtype is not None and self._words is None:
            raise IndexAlgError("dtype= is for a layout with bits=; any other keeps the dtype")
        return reading.run(array, fill, out, engine, dtype)

    def convert(self, array: Any, to: Repacker, pad_value: Any, out: Any, engine: str) -> Any:
        check_index_order(self._analysis.formula.names, to._analysis.formula.names)
        source, wanted = self, to._analysis.shape
        if self._analysis.size_names:
            is_known = not size_names(wanted) and len(wanted) == len(self._analysis.shape)
            logical = Sketch(evaluate(wanted)) if is_known else None
            source = self._for_packed(array, logical, "convert")
        shape = source._storage.placement.shape
        target = to._for_logical(Sketch(shape), "convert") if to._analysis.size_names else to
        if shape != (other := target._storage.placement.shape):
            raise IndexAlgError(f"the layouts have different logical shapes: {shape} and {other}")
        return transfer(source._storage, target._storage).run(array, pad_value, out, engine)

    def padding_mask(self) -> Array:
        self._analysis.check_is_static("padding_mask")
        placement = self._storage.placement
        mask: Array = driver.allocate(placement.array_shape, np.False_)
        marking = transfer(Storage(Placement.logical(placement.shape)), Storage(placement))
        marking.run(np.broadcast_to(False, placement.shape), True, mask, "numpy")
        return mask


def _sizes_that_fit(
    analysis: Analysis, formulas: Sequence[Expr], actual: Sequence[int], what: str
) -> dict[str, int]:
    """The sizes that follow from `formulas` being equal to `actual`, and from the assumptions."""
    sizes = solve_sizes(formulas, actual)
    if len(sizes) < len(analysis.size_names) and len(formulas) == len(actual):
        exprs, zeros = _with_assumed_equations(analysis.domain.sizes, formulas)
        more = solve_sizes([*exprs, *zeros], [*actual, *[0] * len(zeros)])
        sizes = {name: more[name] for name in analysis.size_names if name in more} | sizes
    fitted = substitute(formulas, for_sizes(sizes))
    differs = any(isinstance(n, int) and n != extent for n, extent in zip(fitted, actual))
    if differs or len(fitted) != len(actual):
        raise IndexAlgError(f"{what} takes the shape {tuple_text(formulas)}, not {tuple(actual)}")
    return sizes


def _with_assumed_equations(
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


def check_index_order(names: tuple[str, ...], others: tuple[str, ...]) -> None:
    if names != others and sorted(names) == sorted(others):
        raise IndexAlgError(
            f"the layouts take the same indices in another order, ({', '.join(names)}) and "
            f"({', '.join(others)}), and convert goes by position; write both in one order"
        )


class Transfer:
    """Moves arrays from one storage of a logical shape to another."""

    def __init__(self, reading: Storage, writing: Storage, pad_name: str) -> None:
        self._reading, self._writing, self._pad_name = reading, writing, pad_name
        self._has_words = bool(reading.words or writing.words)
        ours, theirs = reading.placement, writing.placement
        shapes = (ours.shape, ours.array_shape, theirs.array_shape)
        is_small = all(shape and 0 < math.prod(shape) <= SMALL_CELLS for shape in shapes)
        is_lookup = is_small and not self._has_words and set(ours.where) <= set(theirs.where)
        self._small_shape = ours.array_shape if is_lookup else None

    def run(self, array: Any, pad_value: Any, out: Any, engine: str, dtype: Any = None) -> Any:
        is_small = type(array) is np.ndarray and array.shape == self._small_shape
        by_numpy = type(engine) is str and engine in ("auto", "numpy")
        if is_small and by_numpy and not callable(pad_value):
            if out is None:
                return self._look_up(array, pad_value)
            if pad_value is not None and arguments.is_plain_out(out, self._tables[0].shape, array):
                out[...] = self._look_up(array, pad_value)
                return out
        return unread(self._drive)(array, pad_value, out, engine, dtype)

    def _drive(self, array: Any, pad_value: Any, out: Any, engine: str, dtype: Any) -> Any:
        arguments.check_engine(engine)
        reading, writing = self._reading, self._writing
        if isinstance(array, Sketch):
            return None if self._has_words else steps_between(reading.placement, writing.placement)
        backends = _FOR_WORDS if self._has_words else _FOR_ITEMS
        backend = backends[-1]
        if type(array) is not np.ndarray or not (out is None or type(out) is np.ndarray):
            backend = next(each for each in backends if each.serves(array, pad_value, out, engine))
        pad = Padding(pad_value, self._pad_name)
        return driver.run(backend, array, reading, writing, pad, out, engine, dtype)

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


@functools.lru_cache(maxsize=64)
def transfer(reading: Storage, writing: Storage, pad_name: str = "pad_value") -> Transfer:
    return Transfer(reading, writing, pad_name)
