"""Narrow elements by the shifts of torch or JAX, for a device, a trace or a transform."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from indexalg.arrays.library import TracingLibrary
from indexalg.arrays.views import NUMPY, dtype_name, library_of
from indexalg.maps.words import Coding
from indexalg.repack.arguments import uncheckable_cast
from indexalg.repack.engines.threads import on_own_thread
from indexalg.repack.narrow import fitting
from indexalg.repack.narrow.narrow_transfer import NarrowTransfer, Storage
from indexalg.repack.narrow.stages import BYTES, Stages
from indexalg.repack.native import traced
from indexalg.repack.placement import Placement, cell_copy
from indexalg.repack.transfer import transfer


def run(
    library: TracingLibrary, call: NarrowTransfer, source: Any, pad: Any, target: Any, like: Any
) -> Any:
    if library_of(source) is not library:
        source = traced.adopted(library, source, fitting.empty_of(dtype_name(source), target))
    result = _Shifts(library, target).run(call, source, pad, like)
    return result if target is None else library.write(target, result)


@dataclass
class _Shifts(Stages):
    """It computes in signed integers, since torch cannot shift the wider unsigned ones."""

    library: TracingLibrary
    target: Any

    def unfolded(self, words: Any, storage: Storage, like: Any) -> Any:
        assert storage.words is not None
        bits, width = storage.words.bits, storage.words.width
        signed = self.library.wrapped(words, f"int{width}")
        cells = self._regrouped(signed, width, bits, storage.placement.array_shape[-1])
        if sign := Coding(bits, False, fitting.item_of(like, bits, is_written=True)).sign_bit:
            cells = (cells ^ sign) - sign
        return self.library.wrapped(cells, dtype_name(like))

    def codes(self, elements: Any, bits: int) -> Any:
        item = fitting.item_of(elements, bits, is_written=False)
        signed = self.library.wrapped(elements, f"int{8 * item.itemsize}")
        if not self.library.coded_bits(elements) and dtype_name(elements) != "bool":
            fits = ((signed >> bits) == 0).all()
            if item.kind == "i":
                half = 1 << (bits - 1)
                fits = fits | (((signed + half) >> bits) == 0).all()
            if self.library.is_traced(fits) or self.library.device(fits) == "meta":
                self.library.require(fits, f"a value does not fit: {fitting.what_fits(bits)}")
            elif not fits:  # find the element
                values = self.library.values(signed).view(item)
                whole = Placement.logical(values.shape)
                coding = Coding(bits, False, item)
                fitting.check_fits(values, coding, whole, cell_copy(whole, whole), bits)
        return self.library.wrapped(signed & ((1 << bits) - 1), "uint8")

    def pad_codes(self, values: Any, like: Any, bits: int) -> Any:
        if library_of(values) is not self.library or not self.library.is_traced(values):
            return on_own_thread(lambda: fitting.pad_codes(values, like, bits))
        # The bits of a narrow dtype stand for other numbers than those of an integer.
        is_coded = NUMPY.coded_bits(like) or self.library.coded_bits(values)
        if is_coded and values.dtype != like.dtype:
            raise uncheckable_cast(values, like)
        return self.codes(values, bits)

    def moved(self, cells: Any, pad: Any, reading: Placement, writing: Storage) -> Any:
        out = None
        if pad is None and writing.words is not None:
            out = self.unfolded(self.target, writing, BYTES)
        elif pad is None:
            out = self.library.copy(self.target)
        return transfer(reading, writing.placement).run(cells, pad, out, "native")

    def folded(self, codes: Any, storage: Storage) -> Any:
        assert storage.words is not None
        words = self._regrouped(codes, storage.words.bits, storage.words.width, storage.shape[-1])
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
