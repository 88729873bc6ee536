"""Read sympy expressions and Booleans into forms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping

import sympy

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, branch, ceiling_division, within_limits
from indexalg.expr.calls import TORCH_CALLS, raised
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    compare,
    conjunction,
    disjunction,
    equivalence,
)
from indexalg.expr.form import Expr, size
from indexalg.expr.nodes import IntegerNode
from indexalg.expr.operators import DIV, MAX, MIN, MOD
from indexalg.expr.symbols import Symbols, Sympy, adopt, is_name

Multiply = Callable[[Expr, Expr], Expr]


class SympyReader:
    """Reads over the named `indices`, and records each of the caller's symbols in `symbols`."""

    def __init__(
        self, symbols: Symbols, indices: Mapping[str, Expr], multiply: Multiply = operator.mul
    ) -> None:
        self._symbols = symbols
        self._indices = indices
        self._multiply = multiply
        # By identity, as sympy compares shared subexpressions as whole trees.
        self._read: dict[int, tuple[Sympy, Expr]] = {}

    def expr(self, node: Sympy) -> Expr:
        if id(node) not in self._read:
            self._read[id(node)] = node, within_limits(self._expr(node))
        return self._read[id(node)][1]

    def _expr(self, node: Sympy) -> Expr:
        if isinstance(node, sympy.Integer):
            return int(node)
        if isinstance(node, sympy.Symbol):
            return self._symbol(node)
        if isinstance(node, sympy.floor | sympy.ceiling):
            numerator, divisor = map(self.expr, node.args[0].as_numer_denom())
            if isinstance(node, sympy.ceiling):
                return ceiling_division(numerator, divisor)
            return apply(DIV, numerator, divisor)
        if isinstance(node, sympy.Float):
            raise IndexAlgError(f"{node} is a float, and index arithmetic is on integers")
        if isinstance(node, sympy.Rational) or (isinstance(node, sympy.Pow) and node.exp == -1):
            raise IndexAlgError(f"{node} is a fraction; use // in place of /")
        if isinstance(node, sympy.Add):
            return sum(map(self.expr, node.args))
        if isinstance(node, sympy.Mul):
            return functools.reduce(self._multiply, map(self.expr, node.args))
        if isinstance(node, sympy.Pow):
            return raised(*map(self.expr, node.args))
        if isinstance(node, IntegerNode):
            return apply(node.record, *map(self.expr, node.operands))
        if isinstance(node, sympy.Piecewise) and node.args[-1].cond is sympy.true:
            result = self.expr(node.args[-1].expr)
            for value, test in reversed(node.args[:-1]):
                result = branch(self.claim(test), self.expr(value), result)
            return result
        for kind, op in ((sympy.Mod, MOD), (sympy.Min, MIN), (sympy.Max, MAX)):
            if isinstance(node, kind):
                return functools.reduce(functools.partial(apply, op), map(self.expr, node.args))
        if str(type(node).__module__).startswith("torch."):  # an undefined function has none
            return self._torch_node(node)
        is_xor = isinstance(node, sympy.Xor)
        hint = "; on sympy symbols ^ is logical, so use BitXor" if is_xor else ""
        raise IndexAlgError(f"sympy's {type(node).__name__} is no integer expression{hint}")

    def _torch_node(self, node: Sympy) -> Expr:
        """Told by the name of its class, so that torch is never imported."""
        name = type(node).__name__
        if name == "Where":
            test, then, otherwise = node.args
            return branch(self.claim(test), self.expr(then), self.expr(otherwise))
        if name not in TORCH_CALLS or not TORCH_CALLS[name].takes(len(node.args)):
            known = ", ".join([*TORCH_CALLS, "Where"])
            raise IndexAlgError(f"PyTorch's {name} is not read; the nodes that are read: {known}")
        return TORCH_CALLS[name].build(*map(self.expr, node.args))

    def _symbol(self, symbol: Sympy) -> Expr:
        name = adopt(self._symbols, symbol)
        if name in self._indices:
            return self._indices[name]
        if not is_name(name):
            raise IndexAlgError(f"the name of a size must be a Python name, and {name!r} is none")
        return size(name)

    def claim(self, node: Sympy) -> Claim:
        if node is sympy.true or node is sympy.false:
            return TRUE if node else FALSE
        if isinstance(node, sympy.Eq | sympy.Ne) and all(map(_is_claim, node.args)):
            same = equivalence(self.claim(node.lhs), self.claim(node.rhs))
            return same if isinstance(node, sympy.Eq) else same.negated()
        if isinstance(node, sympy.Rel):
            return compare(self.expr(node.lhs), node.rel_op, self.expr(node.rhs))
        if isinstance(node, sympy.And):
            return conjunction([self.claim(arg) for arg in node.args])
        if isinstance(node, sympy.Or):
            return disjunction([self.claim(arg) for arg in node.args])
        if isinstance(node, sympy.Not):
            return self.claim(node.args[0]).negated()
        if isinstance(node, sympy.Implies | sympy.ITE | sympy.Equivalent | sympy.Xor):
            return self.claim(node.to_nnf(simplify=False))
        raise IndexAlgError(f"{node} is no condition; write a comparison such as 'n % 4 == 0'")


def _is_claim(node: Sympy) -> bool:
    return isinstance(node, sympy.logic.boolalg.Boolean) and not isinstance(node, sympy.Symbol)
