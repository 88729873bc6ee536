"""A call that a tracer, a transform, a mode or a subclass must see, in the library's operations.

A layout of plain digits is a few steps, such as pad, reshape and permute, wherever those need no
guard on a size. Any other is a gather and a scatter of rows, by indices that the graph computes.
Neither reads strides, so every transform has a rule for it.

Words are taken apart by shifts of signed integers, since torch cannot shift wide unsigned ones.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.arrays.library import TracingLibrary, dtype_name
from indexalg.arrays.views import JAX, NUMPY, TORCH, library_of
from indexalg.errors import IndexAlgError
from indexalg.maps.program import as_inputs
from indexalg.maps.table_binding import keeps_promises
from indexalg.repack.arguments import Padding, empty_of
from indexalg.repack.backends.steps import steps_between
from indexalg.repack.codings import PLAIN, Coding, check_fits, item_coding, recoded
from indexalg.repack.driver import Call, Functional, Storage
from indexalg.repack.padding import padding_indices
from indexalg.repack.placement import Placement, Rows
from indexalg.repack.threads import on_own_thread


class Graph(Functional):
    library: TracingLibrary

    def source(self, array: Any, out: Any) -> Any:
        return array if library_of(array) is self.library else super().source(array, out)

    def run(self, call: Call) -> Any:
        try:
            with self.library.recording():
                return super().run(call._replace(source=self._adopted(call)))
        except (RuntimeError, TypeError) as error:  # such as a subclass that lacks an operation
            if self.library.is_out_of_memory(error):
                raise
            kind = type(call.source).__name__
            message = f"{self.library.name} cannot repack this {kind}: {error}"
            raise IndexAlgError(message) from error

    def _adopted(self, call: Call) -> Any:
        """The source, as a constant on the device of `out` if it is numpy's."""
        library, source = self.library, call.source
        if library_of(source) is not library:
            like = empty_of(dtype_name(source), call.out) if call.codings else call.out
            return self._constant(lambda: library.from_numpy(source, like), like)
        return library.pinned(source)

    def store(self, call: Call, result: Any) -> None:
        self.library.write(call.out, result)

    def moved(self, call: Call, before: Any) -> Any:
        library, pad = self.library, call.pad
        steps = steps_between(*call.placements, library) if pad.is_constant else None
        if steps is None or not library.can_take(steps, call.like):
            return self._by_indices(call, before)
        if library_of(pad.value) is library:
            value = pad.constant(functools.partial(self._pad_array, call))
        else:  # the Python number that the dtype makes of it
            value = on_own_thread(lambda: pad.constant_like(call.like).item())
        return library.take_steps(call.source, steps, value)

    def _by_indices(self, call: Call, before: Any) -> Any:
        library, (reading, writing) = self.library, call.placements
        xp, items = library.module, library.indexable(call.source)

        def cast(values: Any) -> Any:
            return library.indexable(self._pad_array(call, values))

        pad = call.pad.constant(cast) if call.pad.is_constant else cast(0)
        rows, is_kept = None, self._keeps_promises(call)
        if is_kept is not None:
            pad = library.spoiled_unless(is_kept, pad)
        if not reading.is_logical or reading.where:
            rows = self._rows(reading, call.like, is_kept)
            items = self._gathered(items, reading, rows, pad)
            if call.has_blanks:
                items = xp.where(_along(rows.is_stored, items), items, cast(0))
        if not writing.is_logical and before is not None:
            items = self._scattered(library.overwritten, before, items, call, is_kept)
            if before is call.out:
                return before
        elif not writing.is_logical:
            padded = xp.broadcast_to(pad, writing.array_shape)
            items = self._scattered(library.scattered, padded, items, call, is_kept)
        else:
            if writing.where != reading.where:
                rows = self._rows(writing, call.like, is_kept) if writing.where else None
            if rows is not None and rows.is_stored is not None:
                others = pad if before is None else library.indexable(before)
                items = xp.where(_along(rows.is_stored, items), items, others)
            elif reading.is_logical:
                items = library.copy(items)
        if callable(call.pad.value):
            items = self._padded_by_function(call, items, cast)
        return library.dense(items, call.like)

    def _keeps_promises(self, call: Call) -> Any:
        """A flag of the graph, or `None` if no table has yet to be checked."""
        flags = []
        for inputs, shape in {each.inputs: each.shape for each in call.placements}.items():
            if inputs and inputs.unchecked:
                values = as_inputs(inputs.values, self.library, call.like)
                flags += [keeps_promises(inputs.unchecked, shape, values, self.library, call.like)]
        return functools.reduce(operator.and_, flags) if flags else None

    def _rows(self, placement: Placement, like: Any, is_kept: Any) -> Rows:
        """With each array in full, and the cell 0 for a row that is not stored."""
        library, indexing, inputs = self.library, placement.indexing, placement.inputs
        xp, values = library.module, as_inputs(inputs.values, library, like) if inputs else {}
        if inputs or indexing.reach.fits({}, library.index_bits):
            shape, cells, is_stored = indexing.rows(placement.shape, values, library, like)
        elif max(placement.array_shape, default=0) >> library.index_bits - 1:
            raise IndexAlgError(f"{library.name} cannot number so many cells; set jax_enable_x64")
        else:  # it would overflow, so the indices are constants
            shape, cells, is_stored = on_own_thread(lambda: indexing.exact_rows(placement.shape))
        if isinstance(is_stored, bool | np.bool_ | np.ndarray):
            is_stored = library.indices(np.asarray(is_stored, np.int64), like) != 0
        if is_kept is not None:
            is_stored = is_kept if is_stored is None else is_stored & is_kept
        cells = [library.indices(cell, like) for cell in cells or [0]]
        if is_stored is not None:
            is_stored = xp.broadcast_to(is_stored, shape)
            cells = [xp.where(is_stored, cell, 0) for cell in cells]
        return Rows(shape, [xp.broadcast_to(cell, shape) for cell in cells], is_stored)

    def _gathered(self, items: Any, reading: Placement, rows: Rows, pad: Any) -> Any:
        if reading.is_logical:
            return items
        if _is_empty(reading):
            return self.library.copy(self.library.module.broadcast_to(pad, reading.shape))
        items = self.library.take(items if reading.outputs else items[None], rows.cells)
        return items if reading.shape else items[0]

    def _scattered(self, put: Any, target: Any, items: Any, call: Call, is_kept: Any) -> Any:
        writing = call.writing.placement
        if _is_empty(writing):
            return self.library.copy(target)
        _, cells, is_stored = self._rows(writing, call.like, is_kept)
        items = items if writing.shape else items[None]
        if not writing.outputs:
            return put(target[None], cells, items, is_stored)[0]
        return put(target, cells, items, is_stored)

    def _padded_by_function(self, call: Call, items: Any, cast: Callable[[Any], Any]) -> Any:
        """It is called on the host, so the cells and its results are constants of the graph."""
        library = self.library
        for indices in padding_indices(call.writing.placement):
            values, cells = call.pad.at(indices, cast), [library.indices(i, items) for i in indices]
            items = library.scattered(items, cells, values, None) if cells else values
        return items

    def _pad_array(self, call: Call, values: Any) -> Any:
        if library_of(values) is self.library:
            return self.library.copyable(call.pad.held_by(self.library, values, call.like))
        return self._constant(lambda: call.pad.held(values, call.like), call.like)

    def _constant(self, make: Callable[[], Any], like: Any) -> Any:
        """A constant of the graph. Tracers are local to a thread, so none sees how it is made."""
        return self.library.constant(on_own_thread(lambda: self.library.copyable(make())), like)

    def unfolded(self, words: Any, storage: Storage, coding: Coding, like: Any) -> Any:
        assert storage.words is not None
        library, width = self.library, storage.words.width
        signed = library.wrapped(words, f"int{width}")
        codes = self._regrouped(signed, width, coding.bits, storage.placement.array_shape[-1])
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
            return on_own_thread(lambda: Functional.pad_values(self, pad, values, elements, target))
        # The bits of a narrow dtype stand for other numbers than those of an integer.
        is_coded = NUMPY.coded_bits(elements) or library.coded_bits(values)
        if is_coded and values.dtype != elements.dtype:
            raise pad.uncheckable(values, elements)
        return self.narrowed(values, item_coding(values, target.bits), target)

    def folded(self, values: Any, storage: Storage, coding: Coding) -> Any:
        assert storage.words is not None
        codes = recoded(values, PLAIN, coding)
        words = self._regrouped(codes, coding.bits, storage.words.width, storage.shape[-1])
        return self.library.wrapped(words, storage.words.word)

    def _regrouped(self, items: Any, width: int, new_width: int, count: int) -> Any:
        """The stream of bits along the last axis, as `count` items of `new_width` bits."""
        library, unit = self.library, math.gcd(width, new_width)
        *outer, length = library.extents(items)
        digits = (items[..., None] >> library.steps_up_to(width, unit, items)) & ((1 << unit) - 1)
        held, wanted = length * width // unit, count * new_width // unit  # digits in a row
        steps = [
            ("reshape", (*outer, held)),
            ("pad", (*[(0, 0)] * len(outer), (0, wanted - held))),
            ("reshape", (*outer, count, new_width // unit)),
        ]
        digits = library.take_steps(library.wrapped(digits, f"int{max(8, new_width)}"), steps, 0)
        return (digits << library.steps_up_to(new_width, unit, digits)).sum(-1, dtype=digits.dtype)


class JaxGraph(Graph):
    library = JAX

    def serves(self, array: Any, pad_value: Any, out: Any, engine: str) -> bool:
        """Otherwise numpy reads a JAX array, as it does any array that it can convert."""
        if out is not None or library_of(array) is not JAX:
            return False
        JAX.check_storage("the array", array)
        if engine == "native" or JAX.is_traced(array) or JAX.is_traced(pad_value):
            return True
        return engine == "auto" and not JAX.is_plain(array)


class TorchGraph(Graph):
    library = TORCH

    def serves(self, array: Any, pad_value: Any, out: Any, engine: str) -> bool:
        if library_of(array if out is None else out) is not TORCH:
            return False
        if out is None and library_of(pad_value).needs_gradient(pad_value):
            return True
        tensors = [each for each in (array, pad_value, out) if library_of(each) is TORCH]
        return not all(map(TORCH.is_plain, tensors))


def _along(is_stored: Any, items: Any) -> Any:
    """With an axis for each of `items`."""
    return is_stored[(..., *[None] * (items.ndim - is_stored.ndim))] if items.ndim else is_stored[0]


def _is_empty(placement: Placement) -> bool:
    return any(type(extent) is int and not extent for extent in placement.array_shape)
