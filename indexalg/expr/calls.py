"""The functions of integers that are known by name: ours in text, and PyTorch's nodes.

PyTorch means `Mod` and `ModularIndexing` for operands of at least 0, and its back ends disagree on
others. Here they are Python's `%` everywhere, as in the Python that PyTorch prints for them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from indexalg.expr.arithmetic import apply, ceiling_division, power, shift_left
from indexalg.expr.form import Expr
from indexalg.expr.operators import AND, DIV, ISQRT, MAX, MIN, MOD, OR, XOR, Operator


class KnownFunction(NamedTuple):
    build: Callable[..., Expr]
    arity: int | None  # `None` for two or more

    def takes(self, count: int) -> bool:
        return count >= 2 if self.arity is None else count == self.arity


def _plain(op: Operator) -> KnownFunction:
    return KnownFunction(functools.partial(apply, op), op.arity)


def _folding(op: Operator) -> KnownFunction:
    return KnownFunction(
        lambda *operands: functools.reduce(functools.partial(apply, op), operands), None
    )


def _modular_indexing(base: Expr, divisor: Expr, modulus: Expr) -> Expr:
    return apply(MOD, base if divisor == 1 else apply(DIV, base, divisor), modulus)


def raised(base: Expr, exponent: Expr) -> Expr:
    return shift_left(1, exponent) if base == 2 else power(base, exponent)


# `Where` takes a condition, so each reader has it beside its own branches.
TORCH_CALLS: Mapping[str, KnownFunction] = {
    "FloorDiv": _plain(DIV),
    "CleanDiv": _plain(DIV),  # its promise that nothing is left over is not relied on
    "CeilDiv": KnownFunction(lambda a, b: apply(DIV, a + b - 1, b), 2),  # rounds up if b > 0
    "ModularIndexing": KnownFunction(_modular_indexing, 3),
    "Mod": _plain(MOD),
    "PythonMod": _plain(MOD),
    "Min": _folding(MIN),
    "Max": _folding(MAX),
    "Identity": KnownFunction(lambda operand: operand, 1),
    "PowByNatural": KnownFunction(raised, 2),
    "BitwiseFn_bitwise_and": _plain(AND),
    "BitwiseFn_bitwise_or": _plain(OR),
    "BitwiseFn_bitwise_xor": _plain(XOR),
}
CALLS: Mapping[str, KnownFunction] = {
    "min": _folding(MIN),
    "minimum": _folding(MIN),
    "max": _folding(MAX),
    "maximum": _folding(MAX),
    "ceildiv": KnownFunction(ceiling_division, 2),
    "cdiv": KnownFunction(ceiling_division, 2),
    "isqrt": _plain(ISQRT),
    "abs": KnownFunction(lambda operand: apply(MAX, operand, -operand), 1),
    **TORCH_CALLS,
}
