"""The adapter for JAX."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from indexalg.arrays.library import CODED, ArrayCall, TracingLibrary
from indexalg.errors import IndexAlgError


class JaxLibrary(TracingLibrary):
    name = "JAX"
    has_strides = False

    def device(self, array: Any) -> str:
        return "traced" if self.is_traced(array) else str(next(iter(array.devices())).platform)

    def check_storage(self, name: str, array: Any) -> None:
        if not isinstance(array.dtype, np.dtype):
            raise IndexAlgError(f"{name} holds random keys; pass their jax.random.key_data")
        if not self.is_traced(array) and array.is_deleted():
            raise IndexAlgError(f"{name} was deleted or donated")

    def is_plain(self, array: Any) -> bool:
        return self.device(array) == "cpu"

    def is_traced(self, array: Any) -> bool:
        return isinstance(array, sys.modules["jax"].core.Tracer)

    def returned(self, result: Any, given: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        _check_exists(result.dtype.name)
        device = next(iter(given.devices())) if given.committed else None
        return sys.modules["jax"].device_put(result, device)

    def take_steps(self, array: Any, steps: Sequence[ArrayCall], pad: Any) -> Any:
        lax = sys.modules["jax"].lax
        operations = {"reshape": lax.reshape, "permute": lax.transpose, "flip": lax.rev}
        for name, argument in steps:
            if name == "pad":
                array = _padded(array, argument, pad)
            else:
                array = operations[name](array, argument)
        return array

    def shape(self, array: Any) -> tuple[int, ...]:
        return tuple(map(self.pinned_size, array.shape))

    def extents(self, array: Any) -> tuple[Any, ...]:
        return tuple(array.shape)

    def pinned_size(self, size: Any) -> int:
        if sys.modules["jax"].export.is_symbolic_dim(size):
            raise IndexAlgError(f"this needs the value of the symbolic dimension {size}")
        return int(size)

    def as_extent(self, size: Any) -> Any:
        return self.extreme(size, 0, is_max=True)

    def extreme(self, first: Any, second: Any, is_max: bool) -> Any:
        core = sys.modules["jax"].core
        return (core.max_dim if is_max else core.min_dim)(first, second)

    @contextlib.contextmanager
    def deciding_sizes(self) -> Iterator[None]:
        try:
            yield
        except sys.modules["jax"].errors.InconclusiveDimensionOperation as error:
            raise IndexAlgError(
                f"JAX cannot compute with these symbolic sizes ({str(error).splitlines()[0]}); "
                'tell it their bounds, as by the shape "m + 1" or by constraints=["m >= 2"]'
            ) from error

    def require_of_sizes(self, test: Callable[..., Any], sizes: Sequence[Any], claim: str) -> bool:
        """To JAX `==` is false where it is not shown, so only a test that passes is believed."""
        from jax._src.export.shape_poly import shape_assertion  # which has no public name

        jax = sys.modules["jax"]
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return bool(test(sizes))
        with contextlib.suppress(jax.errors.InconclusiveDimensionOperation):
            if test(sizes):
                return True
        shape_assertion(test([self.indices(size, None) for size in sizes]), error_message=claim)
        return True

    @property
    def module(self) -> Any:
        return sys.modules["jax"].numpy

    @property
    def index_bits(self) -> int:
        return 8 * int(sys.modules["jax"].dtypes.canonicalize_dtype(np.int64).itemsize)

    def arange(self, stop: Any, like: Any) -> Any:
        return self.module.arange(stop, dtype=f"int{self.index_bits}")

    def indices(self, values: Any, like: Any) -> Any:
        kind = np.iinfo(f"int{self.index_bits}")
        if isinstance(values, np.ndarray):  # too large an entry must not wrap into range
            values = values.clip(kind.min, kind.max)
        return self.module.asarray(values).astype(kind.dtype)

    def take(self, array: Any, indices: Sequence[Any]) -> Any:
        return array.at[tuple(indices)].get(mode="clip")

    def scattered(self, target: Any, cells: Sequence[Any], rows: Any, is_stored: Any) -> Any:
        if is_stored is not None:
            cells = [self.module.where(is_stored, cells[0], target.shape[0]), *cells[1:]]
        return target.at[tuple(cells)].set(rows, mode="drop")

    def running_maximum(self, values: Any) -> Any:
        return sys.modules["jax"].lax.cummax(values)

    def sorted(self, values: Any) -> Any:
        return values.sort()

    def copy(self, array: Any) -> Any:
        return array

    def from_numpy(self, array: np.ndarray[Any, Any], like: Any) -> Any:
        return array

    def constant(self, values: Any, like: Any) -> Any:
        return sys.modules["jax"].numpy.asarray(values)

    def cast(self, values: Any, like: Any) -> Any:
        return values.astype(like.dtype)

    def cast_number(self, name: str, values: Any, like: Any) -> Any | None:
        """`jit` traces a Python number as a weak type, which takes the dtype beside it."""
        numpy = sys.modules["jax"].numpy
        if not values.weak_type or self.coded_bits(like) or like.dtype == bool:
            return None
        if numpy.result_type(values, like.dtype) != like.dtype:
            return None
        held = values.astype(like.dtype)
        if numpy.issubdtype(like.dtype, numpy.inexact):
            is_kept = numpy.isfinite(held) == numpy.isfinite(values)
        else:
            is_kept = (held.astype(values.dtype) == values) & ((held < 0) == (values < 0))
        self.require(is_kept.all(), f"{name}: {like.dtype} cannot hold the value")
        return held

    def wrapped(self, array: Any, dtype: str) -> Any:
        jax = sys.modules["jax"]
        _check_exists(dtype)
        if bits := self.coded_bits(array):
            array = jax.lax.bitcast_convert_type(array, f"uint{bits}")
        if coded := CODED.fullmatch(dtype):
            return jax.lax.bitcast_convert_type(array.astype(f"uint{coded[1] or coded[2]}"), dtype)
        return array.astype(dtype)

    def require(self, flag: Any, message: str) -> None:
        _host_check().bind(flag, message=message, is_optional=False)

    def require_if_possible(self, flag: Any, message: str) -> None:
        """`jax.export` stores no call to the host, but it does store what `checkify` returns."""
        from jax.experimental import checkify

        checkify.debug_check(flag, message)  # does nothing unless the caller applies `checkify`
        _host_check().bind(flag, message=message, is_optional=True)

    def spoiled_unless(self, flag: Any, value: Any) -> Any:
        """What JAX itself reads out of range: NaN, or the most extreme integer."""
        return self.module.take(self.module.asarray(value)[None], 1 - flag, axis=0, mode="fill")

    def has_values(self, array: Any) -> bool:
        return not self.is_traced(array)

    def write(self, target: Any, values: Any) -> Any:
        raise IndexAlgError("out is read-only, as every JAX array is")


def _check_exists(dtype: str) -> None:
    """JAX would cut a 64-bit value short."""
    if sys.modules["jax"].dtypes.canonicalize_dtype(dtype) != dtype:
        raise IndexAlgError(f"JAX has no {dtype} unless jax_enable_x64 is set")


def _refuse_unless(message: str, flag: Any) -> None:
    if not flag:
        raise IndexAlgError(message)


@functools.cache
def _host_check() -> Any:
    """A primitive that calls the host if its flag is false. `jax.export` cannot store that call."""
    import jax
    from jax._src.debugging import debug_effect  # which has no public name
    from jax.extend.core import Primitive
    from jax.interpreters import batching, mlir

    def check_now(flag: Any, message: str, is_optional: bool) -> list[Any]:
        _refuse_unless(message, flag)
        return []

    def check(flag: Any, message: str) -> list[Any]:
        refuse = functools.partial(_refuse_unless, message, False)
        jax.lax.cond(flag, lambda: None, lambda: jax.debug.callback(refuse))
        return []

    def lower(context: Any, flag: Any, message: str, is_optional: bool) -> Any:
        if not context.module_context.lowering_parameters.for_export:
            return mlir.lower_fun(check)(context, flag, message=message)
        if is_optional:
            return []
        raise IndexAlgError(
            f"jax.export cannot store the check for this error: {message}; pass a dtype whose "
            "values all fit, such as jax.numpy.uint4 or int4 for 4 bits"
        )

    primitive: Any = Primitive("indexalg_require")
    primitive.multiple_results = True
    primitive.def_impl(check_now)
    primitive.def_effectful_abstract_eval(lambda flag, **_: ([], {debug_effect}))
    mlir.register_lowering(primitive, lower)
    batching.primitive_batchers[primitive] = lambda flags, _, **options: (
        primitive.bind(flags[0].all(), **options),
        [],
    )
    return primitive


def _padded(array: Any, widths: Sequence[tuple[int, int]], pad: Any) -> Any:
    jax, config = sys.modules["jax"], [(low, high, 0) for low, high in widths]
    if not isinstance(pad, jax.Array):
        return jax.lax.pad(array, np.asarray(pad, array.dtype), config)
    # JAX 0.10 fails to differentiate `lax.pad` by its value alone.
    is_element = jax.lax.pad(jax.numpy.ones(array.shape, bool), False, config)
    return jax.numpy.where(is_element, jax.lax.pad(array, np.zeros((), array.dtype), config), pad)
