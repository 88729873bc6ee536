"""A call that a tracer, a transform, a mode or a subclass must see, in the library's operations.

A layout of plain digits is a few steps, such as pad, reshape and permute. Any other is one gather,
`concatenate([source, padding])[picks]`. Neither reads strides or writes in place, so every
transform has a rule for it, and a recorded graph is right for any later input.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from indexalg.arrays.library import ArrayCall, TracingLibrary
from indexalg.arrays.views import JAX, library_of
from indexalg.errors import IndexAlgError
from indexalg.nests.listing import Array
from indexalg.repack import arguments
from indexalg.repack.engines.threads import on_own_thread
from indexalg.repack.native.recipe import steps_between
from indexalg.repack.placement import Placement, padding_indices


class Route(NamedTuple):
    reading: Placement
    writing: Placement
    has_blanks: bool
    move: Callable[[Array], Array]  # the same call on a numpy array, with -1 as the padding


def stays_in_jax(array: Any, pad_value: Any, out: Any, engine: str) -> bool:
    """Otherwise numpy reads a JAX array, as it does any array that it can convert."""
    if library_of(array) is not JAX:
        return False
    JAX.check_storage("the array", array)
    if out is None:
        return engine == "native" or not JAX.is_plain(array) or JAX.is_traced(pad_value)
    if JAX.is_traced(array):
        raise IndexAlgError("JAX is tracing the array, and would not see a write; pass no out")
    return False


def tracer_of(source: Any, pad_value: Any, target: Any) -> TracingLibrary | None:
    """The library that must see this call, if any. `target` is None without `out`."""
    library = library_of(source if target is None else target)
    if not isinstance(library, TracingLibrary):
        if (other := library_of(source)).is_traced(source):
            raise IndexAlgError(
                f"{other.name} is tracing or transforming the array, so out must be a tensor"
            )
        return None
    if library is JAX or (library_of(pad_value).needs_gradient(pad_value) and target is None):
        return library
    is_plain = all(library_of(each).is_plain(each) for each in (source, pad_value, target))
    return None if is_plain else library


@contextlib.contextmanager
def refusals(library: TracingLibrary, source: Any) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError) as error:  # such as a subclass that lacks an operation
        if library.is_out_of_memory(error):
            raise
        kind = type(source).__name__
        raise IndexAlgError(f"{library.name} cannot repack this {kind}: {error}") from error


def adopted(library: TracingLibrary, source: Any, like: Any) -> Any:
    """`source`, as a constant with the dtype and device of `like` if it is numpy's."""
    if library_of(source) is library:
        return source
    return _constant(library, lambda: library.from_numpy(source, like), like)


def run(library: TracingLibrary, source: Any, pad_value: Any, target: Any, route: Route) -> Any:
    source = adopted(library, source, target)
    if target is not None:
        library.check_write_from(source)
    like = source if target is None else target
    steps = steps_between(route.reading, route.writing)
    has_one_pad = pad_value is not None and not callable(pad_value)
    if steps is not None and has_one_pad and library.can_take(steps, like):
        result = _by_steps(library, source, pad_value, steps)
    else:
        result = _by_table(library, source, pad_value, like, route)
    return result if target is None else library.write(target, result)


def _by_steps(
    library: TracingLibrary, source: Any, pad_value: Any, steps: tuple[ArrayCall, ...]
) -> Any:
    if library_of(pad_value) is library:
        pad = arguments.one_value(_pad_array(library, pad_value, source))
    else:
        pad = pad_number(pad_value, source)
    return library.take_steps(source, steps, pad)


def pad_number(pad_value: Any, like: Any) -> Any:
    """A constant as the Python number that the dtype of `like` makes of it."""
    return on_own_thread(lambda: arguments.checked_constant(pad_value, like).item())


def _by_table(library: TracingLibrary, source: Any, pad_value: Any, like: Any, route: Route) -> Any:
    writing, cast = route.writing, functools.partial(_pad_array, library, like=like)
    shape = [int(extent) for extent in source.shape]
    # A blank is moved as the number 0, so that number then stands for a zero.
    parts = [cast(0).reshape(1)] if route.has_blanks else []
    count = len(parts) + math.prod(shape)
    picks = route.move(np.arange(len(parts), count).reshape(shape))
    parts.append(library.flat(source))
    if callable(pad_value):
        for indices in padding_indices(writing):
            cells = picks[indices]
            values = arguments.checked_results(pad_value, indices, cast)
            parts.append(values.reshape(-1))
            picks[indices] = count + (np.arange(cells.size) if values.ndim else 0)
            count += cells.size if values.ndim else 1
    elif pad_value is None:
        parts.append(library.flat(like))
        picks[picks < 0] = count + np.flatnonzero(picks < 0)
    else:
        parts.append(arguments.one_value(cast(pad_value)).reshape(1))
        picks[picks < 0] = count
    return library.pick(parts if writing.is_padded or route.has_blanks else parts[:1], picks, like)


def _pad_array(library: TracingLibrary, values: Any, like: Any) -> Any:
    if library_of(values) is library:
        return library.copyable(arguments.checked_own_values(library, values, like))
    return _constant(library, lambda: arguments.checked_values(values, like), like)


def _constant(library: TracingLibrary, make: Callable[[], Any], like: Any) -> Any:
    """A constant of the graph. Tracers are local to a thread, so none sees how it is made."""
    return library.constant(on_own_thread(lambda: library.copyable(make())), like)
