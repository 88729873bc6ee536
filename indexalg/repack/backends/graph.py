"""A call that a tracer, a transform, a mode or a subclass must see, in the library's operations.

A layout of plain digits is a few steps, such as pad, reshape and permute, wherever those need no
guard on a size. Any other is a gather and a scatter of rows, by indices that the graph computes.
Neither reads strides, so every transform has a rule for it.

Words are taken apart by shifts of signed integers, since torch cannot shift wide unsigned ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.arrays.library import TracingLibrary, dtype_name
from indexalg.arrays.views import JAX, NUMPY, TORCH, library_of
from indexalg.errors import IndexAlgError
from indexalg.maps.program import as_inputs
from indexalg.maps.table_binding import keeps_promises
from indexalg.repack.backends.steps import steps_between
from indexalg.repack.codings import PLAIN, Coding, check_fits, item_coding, recoded
from indexalg.repack.driver import Call, Functional, Inputs, Padding, empty_of
from indexalg.repack.padding import padding_indices
from indexalg.repack.placement import Placement, Rows
from indexalg.repack.threads import on_own_thread


class Graph(Functional):
    def __init__(self, library: TracingLibrary) -> None:
        self.library = library

    def source(self, array: Any, out: Any) -> Any:
        return array if library_of(array) is self.library else super().source(array, out)

    def run(self, call: Call) -> Any:
        try:
            with self.library.recording():
                call = call._replace(source=self._adopted(call), inputs=self._checked(call))
                result, is_kept = super().run(call), call.inputs.is_kept
                if is_kept is not None and call.writing.words:  # a narrow code cannot show it
                    return self.library.spoiled_unless(is_kept, result)
                return result
        except (RuntimeError, TypeError) as error:  # such as a subclass that lacks an operation
            if self.library.is_out_of_memory(error):
                raise
            kind = type(call.source).__name__
            message = f"{self.library.name} cannot repack this {kind}: {error}"
            raise IndexAlgError(message) from error

    def _adopted(self, call: Call) -> Any:
        """The source, as a constant on the device of `out` if it is numpy's."""
        library, source = self.library, call.source
        if library_of(source) is library:
            return library.pinned(source)
        like = empty_of(dtype_name(source), call.out) if call.codings else call.out
        return _constant(library, lambda: library.from_numpy(source, like), like)

    def _checked(self, call: Call) -> Inputs:
        values, declared, _ = call.inputs
        if declared is None:
            return call.inputs
        arrays = as_inputs(values, self.library, call.like)
        is_kept = keeps_promises(declared, call.reading.shape, arrays, self.library, call.like)
        return Inputs(values, is_kept=is_kept)

    def store(self, call: Call, result: Any) -> None:
        self.library.write(call.out, result)

    def moved(self, call: Call, before: Any) -> Any:
        library, pad, steps = self.library, call.pad, None
        if pad.is_constant:
            steps = steps_between(call.reading, call.writing, call.inputs.values, library)
        if steps is None or not library.can_take(steps, call.like):
            return _ByIndices(library, call).moved(before)
        if library_of(pad.value) is library:
            value = pad.one_value(_pad_array(library, call, pad.value))
        else:  # the Python number that the dtype makes of it
            value = on_own_thread(lambda: pad.constant_like(call.like).item())
        return library.take_steps(call.source, steps, value)

    def unfolded(self, words: Any, placement: Placement, coding: Coding, like: Any) -> Any:
        library, width = self.library, 8 * words.dtype.itemsize
        signed = library.wrapped(words, f"int{width}")
        codes = self._regrouped(signed, width, coding.bits, placement.array_shape[-1])
        items = recoded(codes, coding, item_coding(like, coding.bits))
        return library.wrapped(items, dtype_name(like))

    def narrowed(self, elements: Any, coding: Coding, target: Coding) -> Any:
        library, held = self.library, range(2) if dtype_name(elements) == "bool" else coding.values
        values = library.wrapped(elements, f"int{8 * coding.item.itemsize}")
        if coding.bits < 8:
            values, coding = recoded(values, coding, PLAIN), PLAIN
        if not target.holds(held):
            least = target.values[0] if coding.item.kind == "i" else 0  # a large unsigned one wraps
            fits = ((values >= least) & (values <= target.values[-1])).all()
            if library.is_traced(fits) or library.device(fits) == "meta":
                library.require(fits, f"a value does not fit: {target.what_fits}")
            elif not fits:  # find the element
                on_host = library.values(values).view(coding.item)
                whole = Placement.logical(on_host.shape)
                check_fits(on_host, whole, whole, coding, target)
        return library.wrapped(values, "int8")

    def pad_values(self, pad: Padding, values: Any, elements: Any, target: Coding) -> Any:
        library = self.library
        if library_of(values) is not library or not library.is_traced(values):
            return on_own_thread(lambda: pad.plain(values, elements, target))
        # The bits of a narrow dtype stand for other numbers than those of an integer.
        is_coded = NUMPY.coded_bits(elements) or library.coded_bits(values)
        if is_coded and values.dtype != elements.dtype:
            raise pad.uncheckable(values, elements)
        return self.narrowed(values, item_coding(values, target.bits), target)

    def folded(self, values: Any, placement: Placement, coding: Coding) -> Any:
        assert placement.words is not None
        codes, count = recoded(values, PLAIN, coding), placement.storage_shape[-1]
        words = self._regrouped(codes, coding.bits, placement.words.width, count)
        return self.library.wrapped(words, placement.words.word)

    def _regrouped(self, items: Any, width: int, new_width: int, count: int) -> Any:
        """The stream of bits along the last axis, as `count` items of `new_width` bits."""
        library, unit = self.library, math.gcd(width, new_width)
        *outer, length = library.extents(items)

        def shifts(bits: int, like: Any) -> Any:
            return library.astype(library.arange(bits // unit, like) * unit, like.dtype)

        digits = (items[..., None] >> shifts(width, items)) & ((1 << unit) - 1)
        held, wanted = length * width // unit, count * new_width // unit  # digits in a row
        steps = [
            ("reshape", (*outer, held)),
            ("pad", (*[(0, 0)] * len(outer), (0, wanted - held))),
            ("reshape", (*outer, count, new_width // unit)),
        ]
        digits = library.take_steps(library.wrapped(digits, f"int{max(8, new_width)}"), steps, 0)
        return (digits << shifts(new_width, digits)).sum(-1, dtype=digits.dtype)


JAX_GRAPH, TORCH_GRAPH = Graph(JAX), Graph(TORCH)


class _ByIndices:
    """One move, as a gather and a scatter of rows. If a table breaks a promise, no row moves."""

    def __init__(self, library: TracingLibrary, call: Call) -> None:
        self.library, self.call, self.xp = library, call, library.module
        self.values = as_inputs(call.inputs.values, library, call.like)
        self.is_kept = call.inputs.is_kept

    def moved(self, before: Any) -> Any:
        library, call = self.library, self.call
        reading, writing = call.reading, call.writing
        pad = call.pad.one_value(self._cast(call.pad.value if call.pad.is_constant else 0))
        if self.is_kept is not None:
            pad = library.spoiled_unless(self.is_kept, pad)
        items, rows = library.indexable(call.source), None
        if not reading.is_logical or reading.where:
            rows = self._rows(reading)
            items = self._gathered(items, rows, pad)
            if call.has_blanks:
                items = self._where_stored(rows, items, self._cast(0))
        if not writing.is_logical and before is not None:
            items = self._scattered(library.overwritten, before, items)
            if before is call.out:
                return before
        elif not writing.is_logical:
            padded = self.xp.broadcast_to(pad, writing.array_shape)
            items = self._scattered(library.scattered, padded, items)
        else:
            if writing.where != reading.where:
                rows = self._rows(writing) if writing.where else None
            if rows is not None and rows.is_stored is not None:
                others = pad if before is None else library.indexable(before)
                items = self._where_stored(rows, items, others)
            elif reading.is_logical:
                items = library.copy(items)
        if callable(call.pad.value):
            items = self._padded_by_function(items)
        return library.dense(items, call.like)

    def _cast(self, values: Any) -> Any:
        return self.library.indexable(_pad_array(self.library, self.call, values))

    def _rows(self, placement: Placement) -> Rows:
        """With each array in full, and the cell 0 for a row that is not stored."""
        library, xp, like, indexing = self.library, self.xp, self.call.like, placement.indexing
        if placement.open_indexing or indexing.reach.fits({}, library.index_bits):
            shape, cells, is_stored = indexing.rows(placement.shape, self.values, library, like)
        elif max(placement.array_shape, default=0) >> library.index_bits - 1:
            raise IndexAlgError(f"{library.name} cannot number so many cells; set jax_enable_x64")
        else:  # it would overflow, so the indices are constants
            shape, cells, is_stored = on_own_thread(lambda: indexing.exact_rows(placement.shape))
        if isinstance(is_stored, bool | np.bool_ | np.ndarray):
            is_stored = library.indices(np.asarray(is_stored, np.int64), like) != 0
        if self.is_kept is not None:
            is_stored = self.is_kept if is_stored is None else is_stored & self.is_kept
        cells = [library.indices(cell, like) for cell in cells or [0]]
        if is_stored is not None:
            is_stored = xp.broadcast_to(is_stored, shape)
            cells = [xp.where(is_stored, cell, 0) for cell in cells]
        return Rows(shape, [xp.broadcast_to(cell, shape) for cell in cells], is_stored)

    def _where_stored(self, rows: Rows, items: Any, others: Any) -> Any:
        trailing = [None] * (items.ndim - rows.is_stored.ndim)
        return self.xp.where(rows.is_stored[(..., *trailing) if items.ndim else 0], items, others)

    def _gathered(self, items: Any, rows: Rows, pad: Any) -> Any:
        reading = self.call.reading
        if reading.is_logical:
            return items
        if _is_empty(reading):
            return self.library.copy(self.xp.broadcast_to(pad, reading.shape))
        items = self.library.take(items if reading.outputs else items[None], rows.cells)
        return items if reading.shape else items[0]

    def _scattered(self, put: Callable[..., Any], target: Any, items: Any) -> Any:
        writing = self.call.writing
        if _is_empty(writing):
            return self.library.copy(target)
        _, cells, is_stored = self._rows(writing)
        items = items if writing.shape else items[None]
        if not writing.outputs:
            return put(target[None], cells, items, is_stored)[0]
        return put(target, cells, items, is_stored)

    def _padded_by_function(self, items: Any) -> Any:
        """It is called on the host, so the cells and its results are constants of the graph."""
        for indices in padding_indices(self.call.writing):
            values = self.call.pad.at(indices, self._cast)
            cells = [self.library.indices(axis, items) for axis in indices]
            items = self.library.scattered(items, cells, values, None) if cells else values
        return items


def _pad_array(library: TracingLibrary, call: Call, values: Any) -> Any:
    if library_of(values) is library:
        return library.copyable(call.pad.held_by(library, values, call.like))
    return _constant(library, lambda: call.pad.held(values, call.like), call.like)


def _constant(library: TracingLibrary, make: Callable[[], Any], like: Any) -> Any:
    """A constant of the graph. Tracers are local to a thread, so none sees how it is made."""
    return library.constant(on_own_thread(lambda: library.copyable(make())), like)


def _is_empty(placement: Placement) -> bool:
    return any(type(extent) is int and not extent for extent in placement.array_shape)
