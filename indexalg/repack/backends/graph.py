"""A call that a tracer, a transform, a mode or a subclass must see, in the library's operations.

A layout of plain digits is a few steps, such as pad, reshape and permute. Any other is one gather,
`concatenate([source, padding])[picks]`. Neither reads strides or writes in place, so every
transform has a rule for it, and a recorded graph is right for any later input of its shape.

Words are taken apart by shifts of signed integers, since torch cannot shift wide unsigned ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from indexalg.arrays.library import TracingLibrary
from indexalg.arrays.views import JAX, NUMPY, TORCH, dtype_name, library_of
from indexalg.errors import IndexAlgError
from indexalg.nests.listing import Array
from indexalg.repack.arguments import Padding, empty_of
from indexalg.repack.backends.host import HOST
from indexalg.repack.backends.steps import steps_between
from indexalg.repack.codings import PLAIN, Coding, check_fits, item_coding, recoded
from indexalg.repack.driver import Call, Functional, Storage
from indexalg.repack.engines.threads import on_own_thread
from indexalg.repack.placement import Placement, padding_indices


class Graph(Functional):
    library: TracingLibrary

    def source(self, array: Any) -> Any:
        return array if library_of(array) is self.library else super().source(array)

    def run(self, call: Call) -> Any:
        try:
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
        if call.out is not None:
            library.check_write_from(source)
        return library.pinned(source)

    def store(self, call: Call, result: Any) -> None:
        self.library.write(call.out, result)

    def moved(self, call: Call, before: Any) -> Any:
        library, pad, steps = self.library, call.pad, steps_between(*call.placements)
        if steps is None or not pad.is_constant or not library.can_take(steps, call.like):
            return self._by_table(call, before)
        if library_of(pad.value) is library:
            value = pad.constant(functools.partial(self._pad_array, call))
        else:
            value = pad_number(pad, call.like)
        return library.take_steps(call.source, steps, value)

    def _by_table(self, call: Call, before: Any) -> Any:
        library, (reading, writing) = self.library, call.placements
        cast = functools.partial(self._pad_array, call)
        # A blank is moved as the number 0, so that number then stands for a zero.
        parts = [cast(0).reshape(1)] if call.has_blanks else []
        count = len(parts) + math.prod(reading.array_shape)
        picks = _picks(np.arange(len(parts), count), reading, writing)
        parts.append(library.flat(call.source))
        if callable(call.pad.value):
            for indices in padding_indices(writing):
                cells, values = picks[indices], call.pad.at(indices, cast)
                parts.append(values.reshape(-1))
                picks[indices] = count + (np.arange(cells.size) if values.ndim else 0)
                count += cells.size if values.ndim else 1
        elif before is not None:
            parts.append(library.flat(before))
            picks[picks < 0] = count + np.flatnonzero(picks < 0)
        else:
            parts.append(call.pad.constant(cast).reshape(1))
            picks[picks < 0] = count
        is_all_source = not (writing.is_padded or call.has_blanks)
        return library.pick(parts[:1] if is_all_source else parts, picks, call.like)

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
        *outer, length = library.shape(items)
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


def pad_number(pad: Padding, like: Any) -> Any:
    """A constant as the Python number that the dtype of `like` makes of it."""
    return on_own_thread(lambda: pad.constant_like(like).item())


def _picks(numbers: Array, reading: Placement, writing: Placement) -> Any:
    """The number that each cell of `writing` gets, and -1 for its padding."""
    cells = numbers.reshape(reading.array_shape)
    return HOST.run(
        Call(cells, Storage(reading), Storage(writing), Padding(-1), None, cells, "numpy")
    )
