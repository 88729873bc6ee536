"""Which tensors the engines may treat as bytes, and which must go by torch's own operations.

Torch has no public test for most of this, so `tests/repack/test_tensors.py` tries each kind.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import sys
from typing import Any


def needs_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and sys.modules["torch"].is_grad_enabled())


def is_plain(tensor: Any) -> bool:
    """Whether it is an ordinary eager tensor, whose operations no subclass or mode watches."""
    return not (sys.modules["torch"].overrides.has_torch_function((tensor,)) or is_traced(tensor))


def is_traced(tensor: Any) -> bool:
    """Whether a tracer or a transform would miss a copy of the tensor's bytes."""
    torch = sys.modules["torch"]
    return bool(
        is_virtual(tensor)
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()  # make_fx, export, fake tensors
        or torch._C._dispatch_tls_is_dispatch_key_included(torch.DispatchKey.PreDispatch)
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_wrapper(tensor: Any) -> bool:
    """As masked, fake and distributed tensors are, and those inside a `torch.func` transform."""
    if type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        return True
    try:
        tensor.untyped_storage().data_ptr()
    except (RuntimeError, ValueError):
        return True
    return False


def outside_transforms(tensor: Any) -> Any:
    """The tensor that `torch.func` has wrapped, with an axis for each `vmap`."""
    functorch = sys.modules["torch"]._C._functorch
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return tensor


def is_virtual(tensor: Any) -> bool:
    """Whether it has no values of its own, as a fake, batched or functional tensor."""
    torch = sys.modules["torch"]
    return bool(
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or not torch._C._has_storage(tensor)
        or torch._is_functional_tensor(tensor)
        or tensor._is_zerotensor()
    )
