"""A call on words as stages that another library can do: unfold, move whole bytes, and fold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from indexalg.repack.narrow.narrow_transfer import NarrowTransfer, Storage
from indexalg.repack.placement import Placement

BYTES = np.empty(0, np.uint8)


class Stages(ABC):
    """A *code* is the bits of one element, in a `uint8`."""

    @abstractmethod
    def unfolded(self, words: Any, storage: Storage, like: Any) -> Any:
        """The cells in `words`, in the dtype of `like`."""

    @abstractmethod
    def codes(self, elements: Any, bits: int) -> Any:
        """Elements that do not fit are refused, when their values are known."""

    @abstractmethod
    def pad_codes(self, values: Any, like: Any, bits: int) -> Any:
        """Of pad values for an array such as `like`."""

    @abstractmethod
    def moved(self, cells: Any, pad: Any, reading: Placement, writing: Storage) -> Any:
        """The cells of `writing`."""

    @abstractmethod
    def folded(self, codes: Any, storage: Storage) -> Any:
        """The words that hold these cells."""

    def run(self, call: NarrowTransfer, source: Any, pad_value: Any, like: Any) -> Any:
        """`like` has the dtype of the result."""
        (reading, read), (writing, written) = call.reading, call.writing
        if written is None:
            cells = self.unfolded(source, call.reading, like)
            return self.moved(cells, pad_value, reading, call.writing)
        pad = self._pad(pad_value, source, written.bits)
        cells = source if read is None else self.unfolded(source, call.reading, BYTES)
        if read is None or read.bits > written.bits:
            where = tuple(dict.fromkeys(reading.where + writing.where))
            kept = Placement.logical(reading.shape, where)
            if where or reading != kept:  # what is not moved need not fit
                cells = self.moved(cells, 0, reading, Storage(kept, None))
            cells, reading = self.codes(cells, written.bits), Placement.logical(reading.shape)
        return self.folded(self.moved(cells, pad, reading, call.writing), call.writing)

    def _pad(self, pad_value: Any, source: Any, bits: int) -> Any:
        # A function is sent to Dask's workers, so it must not hold the array.
        like = np.empty(0, source.dtype) if isinstance(source.dtype, np.dtype) else BYTES
        if callable(pad_value):
            return lambda *indices: self.pad_codes(pad_value(*indices), like, bits)
        return None if pad_value is None else self.pad_codes(pad_value, like, bits)
