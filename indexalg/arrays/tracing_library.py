"""The operations of a library that records or differentiates what is done with its arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.arrays.library import Library

# "reshape" and a shape, "permute" and an order, "flip" and some axes, or "pad" and the cells to
# add before and after each axis, where a negative number crops.
ArrayCall = tuple[str, Any]


class TracingLibrary(Library, ABC):
    @abstractmethod
    def take_steps(self, array: Any, steps: Sequence[ArrayCall], pad: Any) -> Any:
        """A new array. `pad` is a number, or an array of rank 0 with the same dtype."""

    @abstractmethod
    def flat(self, array: Any) -> Any:
        """The elements in row-major order."""

    @abstractmethod
    def pick(self, parts: Sequence[Any], picks: np.ndarray[Any, Any], like: Any) -> Any:
        """`concatenate(parts)[picks]`, in the dtype of `like`."""

    @abstractmethod
    def from_numpy(self, array: np.ndarray[Any, Any], like: Any) -> Any:
        """`array`, which has the dtype of `like`, in the form that `constant` takes."""

    @abstractmethod
    def constant(self, values: Any, like: Any) -> Any:
        """Values on the host as a constant of the graph, on the device of `like`."""

    @abstractmethod
    def cast(self, values: Any, like: Any) -> Any:
        """An array of this library, in the dtype and on the device of `like`."""

    @abstractmethod
    def wrapped(self, array: Any, dtype: str) -> Any:
        """The low bits of integers, in another dtype. A narrow dtype counts as its bits."""

    @abstractmethod
    def steps_up_to(self, stop: int, step: int, like: Any) -> Any:
        """`range(0, stop, step)`, in the dtype and on the device of `like`."""

    @abstractmethod
    def require(self, flag: Any, message: str) -> None:
        """Have the graph fail when it runs, unless `flag` is true."""

    @abstractmethod
    def has_values(self, array: Any) -> bool:
        """Whether its values can be read now."""

    @abstractmethod
    def write(self, target: Any, values: Any) -> Any:
        """`target`, now holding `values`."""

    def can_take(self, steps: Sequence[ArrayCall], like: Any) -> bool:
        """Whether it has these steps for the dtype of `like`."""
        return True

    def cast_number(self, values: Any, like: Any) -> Any | None:
        """A Python number that is being traced, in the dtype of `like`. `None` for any other."""
        return None

    def copyable(self, array: Any) -> Any:
        """The same bits in a dtype that it can copy."""
        return array

    def check_write_from(self, source: Any) -> None:
        """Refuse a source that a write to `out` would cut off from its transform."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        return False
