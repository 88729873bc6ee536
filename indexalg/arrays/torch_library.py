"""The adapter for torch, and which tensors the engines may treat as bytes.

Torch has no public test for most of that, so `tests/repack/test_tensors.py` tries each kind.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from indexalg.arrays.library import ArrayCall, TracingLibrary, dtype_name, items_at, reach_of
from indexalg.errors import IndexAlgError

NARROW_INTEGER = re.compile(r"(u?int)([1-7])")  # torch keeps each in a byte of its own
_INTEGER = re.compile(r"u?int(8|16|32|64)")
_OPAQUE = re.compile(rf"{NARROW_INTEGER.pattern}|bits.*|float4_.*")
_CAN_FLIP = re.compile(r"bool|uint8|int(8|16|32|64)|b?float(16|32|64)|complex(64|128)")
_CAN_INDEX = re.compile(rf"{_CAN_FLIP.pattern}|float8_e[45]m.*")
_CAN_PAD = re.compile(rf"{_CAN_INDEX.pattern}|uint(16|32)")


class TorchLibrary(TracingLibrary):
    name = "torch"
    has_devices = True

    def shared(self, array: Any) -> Any:
        if str(array.layout) != "torch.strided" or array.is_quantized or array.is_nested:
            raise IndexAlgError("a sparse, nested or quantized tensor must be made dense first")
        return array

    def is_resolved(self, array: Any) -> bool:
        return not (array.is_conj() or array.is_neg())

    def resolved(self, array: Any) -> Any:
        return array if self.is_resolved(array) else array.resolve_conj().resolve_neg()

    def as_numpy(self, array: Any) -> np.ndarray[Any, Any]:
        """`Tensor.numpy` lacks many dtypes, and leaves the tensor's storage unable to resize."""
        width, shape = array.itemsize, tuple(array.shape)
        if 0 in shape:  # it may have no address
            return np.empty(shape, f"V{width}")
        storage = array.untyped_storage()
        return items_at(array.data_ptr(), shape, self.strides(array), width, storage)

    def as_python(self, values: Any) -> Any:
        return values.tolist()

    def values(self, array: Any) -> Any:
        is_narrow_float = array.is_floating_point() and array.element_size() < 4
        try:
            return (array.float() if is_narrow_float else array).numpy(force=True)
        except (RuntimeError, TypeError) as error:
            raise IndexAlgError(
                f"cannot read the values of a {array.dtype} tensor: {error}"
            ) from None

    def dense_shape(self, array: Any, dtype: str, alignment: int) -> Sequence[int] | None:
        if self.is_wrapper(array) or array.is_nested or not array.is_contiguous():
            return None
        if array.dtype is not getattr(self.module, dtype, None) or not self.is_resolved(array):
            return None
        end = (array.storage_offset() + array.numel()) * array.element_size()
        fits = end <= array.untyped_storage().nbytes() and not array.data_ptr() % alignment
        return array.shape if fits else None

    def extents(self, array: Any) -> tuple[Any, ...]:
        """Only `torch.compile` and `torch.export` keep the guards that a symbolic size needs."""
        return tuple(array.shape) if self.module.compiler.is_compiling() else self.shape(array)

    def extreme(self, first: Any, second: Any, is_max: bool) -> Any:
        return (self.module.sym_max if is_max else self.module.sym_min)(first, second)

    def require_of_sizes(self, test: Callable[..., Any], sizes: Sequence[Any], claim: str) -> bool:
        from torch.fx.experimental.symbolic_shapes import guard_or_true

        if is_met := guard_or_true(flag := test(sizes)):
            self.module._check(flag, lambda: claim)  # for a size that depends on data
        return bool(is_met)

    @property
    def module(self) -> Any:
        return sys.modules["torch"]

    def arange(self, stop: Any, like: Any) -> Any:
        return self.module.arange(stop, device=like.device)

    def indices(self, values: Any, like: Any) -> Any:
        torch = self.module
        if isinstance(values, np.ndarray):
            return torch.tensor(values.astype(np.int64, copy=False), device=like.device)
        if isinstance(values, torch.Tensor):
            is_ready = values.dtype == torch.int64 and values.device == like.device
            return values if is_ready else values.to(like.device, torch.int64)
        return torch.full((), values, dtype=torch.int64, device=like.device)

    def take(self, array: Any, indices: Sequence[Any]) -> Any:
        """Torch reads an index of rank 0 as a number, which a graph does not have."""
        if all(each.ndim for each in indices):
            return array[tuple(indices)]
        return array[tuple([each[None] for each in self.module.broadcast_tensors(*indices)])][0]

    def dtype_named(self, name: str, of_numpy: np.dtype[Any] | None) -> Any:
        if (dtype := getattr(self.module, name, None)) is None:
            raise IndexAlgError(f"torch has no dtype {name!r}")
        return dtype

    def coded_bits(self, array: Any) -> None:
        return None

    def integer_item(self, array: Any, bits: int) -> np.dtype[Any] | None:
        name = dtype_name(array)
        if (narrow := NARROW_INTEGER.fullmatch(name)) and int(narrow[2]) == bits:
            return np.dtype(f"{narrow[1]}8")
        return np.dtype(name) if _INTEGER.fullmatch(name) else None

    def astype(self, array: Any, dtype: Any) -> Any:
        return array.to(dtype)

    def device(self, array: Any) -> str:
        return "cpu" if array.is_cpu else str(array.device)

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def strides(self, array: Any) -> tuple[int, ...]:
        width = array.itemsize
        return tuple([stride * width for stride in array.stride()])

    def storage(self, array: Any) -> range:
        storage = array.untyped_storage()
        return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())

    def is_private(self, array: Any) -> bool:
        storage = array.untyped_storage()
        return bool(storage.resizable() and not storage.is_shared())

    def is_writable(self, array: Any) -> bool:
        return True

    def check_storage(self, name: str, array: Any) -> None:
        """FSDP frees a parameter by shrinking its storage, and the tensor keeps its shape."""
        if not self.is_traced(self.shared(array)) and (span := array.numel()):
            if not array.is_contiguous():
                span = reach_of(array.shape, array.stride())[1] + 1
            if array.untyped_storage().nbytes() < (array.storage_offset() + span) * array.itemsize:
                raise IndexAlgError(f"the storage of {name} was freed or shrunk")

    def check_out(self, array: Any) -> None:
        self.check_storage("out", array)
        if not self.is_resolved(array):
            raise IndexAlgError("out is a conjugated or negated view; pass a plain tensor")
        if self.needs_gradient(array):
            raise IndexAlgError("out requires a gradient; write to it under torch.no_grad()")

    def is_plain(self, array: Any) -> bool:
        return not (self.module.overrides.has_torch_function((array,)) or self.is_traced(array))

    def is_wrapper(self, array: Any) -> bool:
        """As masked, fake and distributed tensors are, and those in a `torch.func` transform."""
        if type(array).__torch_dispatch__ is not self.module.Tensor.__torch_dispatch__:
            return True
        try:
            array.untyped_storage().data_ptr()
        except (RuntimeError, ValueError):
            return True
        return False

    def is_traced(self, array: Any) -> bool:
        torch = self.module
        return bool(
            self.is_wrapper(array)
            or torch.jit.is_tracing()
            or torch._C._len_torch_dispatch_stack()  # make_fx, export, fake tensors
            or torch._C._dispatch_tls_is_dispatch_key_included(torch.DispatchKey.PreDispatch)
            or torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad.unpack_dual(array).tangent is not None
        )

    def needs_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and self.module.is_grad_enabled())

    def note_write(self, array: Any) -> None:
        self.module.autograd.graph.increment_version(array)

    def empty(self, shape: Sequence[int], like: Any, dtype: Any = None) -> Any:
        return like.new_empty(shape, dtype=dtype)

    def adopted(self, array: np.ndarray[Any, Any]) -> Any:
        return self.module.from_numpy(array)

    def put(self, target: Any, indices: Sequence[Any], values: Any) -> None:
        if isinstance(values, np.ndarray):
            values = self.from_numpy(values, target)
        if self.is_plain(values) and not (self.needs_gradient(values) or target.requires_grad):
            target, values = as_integers(target), as_integers(values)
        target[tuple([self.indices(axis, target) for axis in indices])] = values.to(target.device)

    def copy(self, array: Any) -> Any:
        return _reinterpreted(_dense_copy(self.copyable(array)), array.dtype)

    def restrided(self, array: Any, shape: Sequence[int], strides: Sequence[int], lead: int) -> Any:
        return array.as_strided(shape, strides, array.storage_offset() - lead)

    def can_take(self, steps: Sequence[ArrayCall], like: Any) -> bool:
        dtypes = _CAN_FLIP if any(name == "flip" for name, _ in steps) else _CAN_PAD
        return bool(dtypes.fullmatch(dtype_name(like))) and not any(map(_needs_guard, steps))

    def take_steps(self, array: Any, steps: Sequence[ArrayCall], pad: Any) -> Any:
        array = _dense_copy(array)
        for name, argument in steps:
            if name == "pad":
                array = _padded(array, argument, pad)
            else:
                array = getattr(array, name)(argument)
        return array.contiguous()

    def scattered(self, target: Any, cells: Sequence[Any], rows: Any, is_stored: Any) -> Any:
        if is_stored is None:
            return _dense_copy(target).index_put(tuple(cells), rows)
        torch, (count, *rest) = self.module, target.shape
        spare = torch.cat([target, target.new_zeros((1, *rest))])  # for rows that are not stored
        cells = [torch.where(is_stored, cells[0], count), *cells[1:]]
        return spare.index_put(tuple(cells), rows).narrow(0, 0, count)

    def overwritten(self, target: Any, cells: Sequence[Any], rows: Any, is_stored: Any) -> Any:
        """A row that is not stored repeats the first that is, or else what `target` holds."""
        torch = self.module
        with torch.no_grad():
            target = target if target.dtype == rows.dtype else target.view(rows.dtype)
            rows = _dense_copy(rows)  # it may be a view of `target`
            if is_stored is not None:
                mask, *cells = [
                    each.flatten() for each in torch.broadcast_tensors(is_stored, *cells)
                ]
                first = mask.to(torch.int8).argmax(0, keepdim=True)
                picks = torch.where(mask, self.arange(mask.shape[0], mask), first)
                cells, rows = [cell[picks] for cell in cells], rows.flatten(0, is_stored.ndim - 1)
                rows = torch.where(mask.any(), rows[picks], target[tuple(cells)])
            return target.index_put_(tuple(cells), rows)

    def running_maximum(self, values: Any) -> Any:
        return values.cummax(0).values

    def sorted(self, values: Any) -> Any:
        return values.sort().values

    def indexable(self, array: Any) -> Any:
        if _CAN_INDEX.fullmatch(dtype_name(array)):
            return array
        return _reinterpreted(array.detach(), getattr(self.module, f"int{8 * array.itemsize}"))

    def dense(self, array: Any, like: Any) -> Any:
        return _reinterpreted(array.contiguous(), like.dtype)

    def from_numpy(self, array: np.ndarray[Any, Any], like: Any) -> Any:
        tensor = self.module.empty(array.shape, dtype=like.dtype, device="cpu")
        self.as_numpy(tensor)[...] = array.view(f"V{array.itemsize}")
        return tensor

    def constant(self, values: Any, like: Any) -> Any:
        return self.module.ops.aten.lift_fresh_copy(values).to(like.device)

    def cast(self, values: Any, like: Any) -> Any:
        return values.resolve_conj().resolve_neg().to(like.device, like.dtype)

    def wrapped(self, array: Any, dtype: str) -> Any:
        torch, integers = self.module, self.copyable(array)
        if NARROW_INTEGER.fullmatch(dtype):
            return integers.to(torch.int8).view(getattr(torch, dtype))
        return integers.to(getattr(torch, dtype))

    def require(self, flag: Any, message: str) -> None:
        """The assertion has no rule for `vmap`, so it gets the flags of the whole batch."""
        torch = self.module
        if torch.jit.is_tracing():
            raise IndexAlgError("torch.jit.trace would drop the check of values; use torch.export")
        torch._assert_async(_outside_transforms(flag).all(), message)

    def write(self, target: Any, values: Any) -> Any:
        with self.module.no_grad():
            self.copyable(target).copy_(self.copyable(values))
        return target

    def recording(self) -> Any:
        """Without it, torch guards on whether a count of tiles is 1, to learn its strides."""
        if not self.module.compiler.is_compiling():
            return super().recording()
        from torch.fx.experimental import _config

        return _config.patch(backed_size_oblivious=True)

    def pinned(self, array: Any) -> Any:
        """`torch.jit.trace` and `make_fx` keep no guard on a shape, but a split checks it."""
        torch, proxies = self.module, sys.modules.get("torch.fx.experimental.proxy_tensor")
        by_make_fx = proxies and proxies.get_proxy_mode() and not torch.compiler.is_compiling()
        if not (torch.jit.is_tracing() or by_make_fx):
            return array
        for axis, extent in enumerate(self.shape(array)):
            (array,) = array.split_with_sizes([extent], axis)
        return array.permute(list(range(array.ndim)))

    def copyable(self, array: Any) -> Any:
        """Torch has next to no operations for some dtypes, so they go as integers."""
        return as_integers(array) if _OPAQUE.fullmatch(dtype_name(array)) else array

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, self.module.cuda.OutOfMemoryError)


def is_dynamo_reading() -> bool:
    """Whether `torch.compile` is reading the code that asks."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def unread(function: Callable[..., Any]) -> Any:
    """`function`, in a graph break: `torch.compile` would take many seconds to read the planner."""
    return sys.modules["torch"].compiler.disable(function) if is_dynamo_reading() else function


def _dense_copy(tensor: Any) -> Any:
    """A tracer records `reshape` as a view where it can, which holds only for known strides."""
    return tensor.clone(memory_format=sys.modules["torch"].contiguous_format)


def _reinterpreted(tensor: Any, dtype: Any) -> Any:
    """`torch.jit.trace` cannot record a view as another dtype, but a cast of integers wraps."""
    if tensor.dtype == dtype:
        return tensor
    names = [str(each).removeprefix("torch.") for each in (tensor.dtype, dtype)]
    is_cast = all(map(_INTEGER.fullmatch, names)) and sys.modules["torch"].jit.is_tracing()
    return tensor.to(dtype) if is_cast else tensor.view(dtype)


def _needs_guard(step: ArrayCall) -> bool:
    """Torch asks whether a padding is empty, and whether an axis has one element."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    name, argument = step
    if name == "pad":
        return not all(isinstance(width, int) for pair in argument for width in pair)
    return not all(isinstance(n, int) or statically_known_true(n > 1) for n in argument)


def _padded(tensor: Any, widths: Sequence[tuple[int, int]], pad: Any) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(high := widths[-1][1], int):  # the end of a row of words, with no guard
        places = torch.arange((length := tensor.shape[-1]) + high, device=tensor.device)
        return torch.where(places < length, tensor[..., places.clip(max=length - 1)], pad)
    for axis, (low, high) in enumerate(widths):
        if low < 0 or high < 0:
            first, stop = max(-low, 0), tensor.shape[axis] + min(high, 0)
            tensor = tensor.narrow(axis, first, stop - first)
    added = [(max(low, 0), max(high, 0)) for low, high in widths]
    if not isinstance(pad, torch.Tensor):
        counts = [count for pair in reversed(added) for count in pair]
        return torch.constant_pad_nd(tensor, counts, pad) if any(counts) else tensor
    for axis, pair in enumerate(added):
        if any(pair):
            shape = tensor.shape
            before, after = [pad.expand(*shape[:axis], n, *shape[axis + 1 :]) for n in pair]
            tensor = torch.cat([before, tensor, after], axis)
    return tensor


def as_integers(tensor: Any) -> Any:
    """The same memory as integers, which every library and device can move whatever they mean."""
    width = tensor.element_size()
    if width > 8:
        return tensor.detach()
    return tensor.detach().view(getattr(sys.modules["torch"], f"int{8 * width}"))


def _outside_transforms(tensor: Any) -> Any:
    """The tensor that `torch.func` has wrapped, with an axis for each `vmap`."""
    functorch = sys.modules["torch"]._C._functorch
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return tensor
