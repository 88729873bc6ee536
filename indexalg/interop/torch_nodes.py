"""Results as PyTorch's sympy nodes. The way in is `expr/calls.py`, which needs no torch.

Those nodes rewrite themselves whenever they are built or substituted into, and some rewrites take
signs for granted. So each node is used only where the symbols' assumptions make its rewrites true.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
from sympy.core.function import Application

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError
from indexalg.expr.branches import whole_branch
from indexalg.expr.conditions import Claim, Comparison, exprs_of
from indexalg.expr.form import Atom, Expr, atoms_of
from indexalg.expr.operators import (
    AND,
    BRANCHES,
    DIV,
    INDEX,
    MAX,
    MIN,
    MOD,
    OR,
    POW2,
    SIZE,
    XOR,
    Kind,
)
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Symbols, Sympy, symbol_for
from indexalg.extras import require

_BITWISE: dict[Kind, str] = {
    AND: "BitwiseFn_bitwise_and",
    OR: "BitwiseFn_bitwise_or",
    XOR: "BitwiseFn_bitwise_xor",
}


class TorchWriter:
    """`skippable` are the expressions that Python may leave out, and PyTorch computes anyway.

    `proves` shows that an expression is at least 0, where the symbols' assumptions do not.
    """

    def __init__(
        self,
        symbols: Symbols,
        skippable: Iterable[Expr] = (),
        indices: Sequence[Sympy] = (),
        proves: Callable[[Expr], bool] = lambda _: False,
    ) -> None:
        self._torch = require("torch.utils._sympy.functions", "torch", "to_torch")
        self._symbols = symbols
        self._indices = indices
        self._proves = proves
        self._skippable = set(atoms_of(skippable))
        self._built: dict[Atom, Sympy] = {}

    def claim(self, claim: Claim) -> Sympy:
        if isinstance(claim, Comparison):
            left, relation, right = claim.sides()
            return sympy.Rel(self.expr(left), self.expr(right), relation)
        return (sympy.And if claim.word == "and" else sympy.Or)(*map(self.claim, claim.parts))

    def expr(self, expr: Expr) -> Sympy:
        if isinstance(expr, int):
            return sympy.Integer(expr)
        for atom in expr.terms:
            if atom not in self._built:
                self._built[atom] = self._atom(atom)
        return sympy.Add(expr.const, *[k * self._built[atom] for atom, k in expr.terms.items()])

    def _atom(self, atom: Atom) -> Sympy:
        torch = self._torch
        if atom.op == INDEX:
            return self._indices[atom.position]
        if atom.op == SIZE:
            return symbol_for(atom.name, self._symbols)
        if atom.factors:
            return sympy.Mul(*[self.expr(factor.form) for factor in atom.factors])
        if atom.op in BRANCHES:
            test, then, otherwise = whole_branch(atom)
            return torch.Where(self.claim(test), self.expr(then), self.expr(otherwise))
        operands = [self.expr(arg) for arg in atom.args]
        if atom.op in (DIV, MOD):
            return self._division(atom, *operands)
        if atom.op in (MIN, MAX):
            return self._extreme(atom.op, *operands)
        if atom.op == POW2:
            shift = self._at_least(0, operands[0]) if atom in self._skippable else operands[0]
            return torch.PowByNatural(2, shift)
        if atom.op in _BITWISE and hasattr(torch, _BITWISE[atom.op]):
            return getattr(torch, _BITWISE[atom.op])(*operands)
        raise IndexAlgError(f"PyTorch's nodes cannot express {atom.operator.description}")

    def _division(self, atom: Atom, x: Sympy, divisor: Sympy) -> Sympy:
        torch = self._torch
        if self._proves(atom.args[1] - 1):
            if atom.op == DIV:
                return torch.FloorDiv(x, divisor)
            is_natural = self._proves(atom.args[0])
            return (
                torch.ModularIndexing(x, 1, divisor) if is_natural else self._remainder(x, divisor)
            )
        may_be_zero = atom in self._skippable and not divisor.is_nonzero

        def with_sign(sign: int, has_sign: bool) -> Sympy:
            """`x // -d` is `-x // d`, and `x % -d` is `-(-x % d)`."""
            d = (
                sign * divisor
                if has_sign and not may_be_zero
                else self._at_least(1, sign * divisor)
            )
            if atom.op == DIV:
                return torch.FloorDiv(sign * x, d)
            return sign * self._remainder(sign * x, d)

        for sign in (1, -1):
            if self._is_natural(sign * divisor):
                return with_sign(sign, has_sign=True)
        if _is_plain(x) and not may_be_zero:
            return torch.FloorDiv(x, divisor) if atom.op == DIV else self._remainder(x, divisor)
        return torch.Where(divisor > 0, with_sign(1, has_sign=False), with_sign(-1, has_sign=False))

    def _at_least(self, least: int, x: Sympy) -> Sympy:
        return self._torch.Max(x, sympy.Integer(least))

    def _is_natural(self, divisor: Sympy) -> bool:
        """Factor by factor, as PyTorch cancels those that the numerator shares."""
        factors = sympy.Mul.make_args(divisor)
        return all(f.is_nonnegative or isinstance(f, self._torch.PowByNatural) for f in factors)

    def _remainder(self, x: Sympy, divisor: Sympy) -> Sympy:
        torch = self._torch
        if x.is_nonnegative and self._is_natural(divisor):
            return torch.ModularIndexing(x, 1, divisor)
        result = torch.PythonMod(x, divisor)
        if isinstance(result, torch.PythonMod):
            return result
        # It folded by sympy's test of divisibility, to which 6 divides any even number.
        return x - divisor * torch.FloorDiv(x, divisor)

    def _extreme(self, op: Kind, a: Sympy, b: Sympy) -> Sympy:
        torch = self._torch
        own, other = (torch.Min, torch.Max) if op == MIN else (torch.Max, torch.Min)
        # A `Min` takes a constant in a `Min` under a `Max` for a bound on itself.
        if any(inner.has(own) for inner in a.atoms(other) | b.atoms(other)):
            return torch.Where(a < b, a, b) if op == MIN else torch.Where(a < b, b, a)
        return own(a, b)


def _is_plain(x: Sympy) -> bool:
    """Whether a negative divisor is harmless: `x` holds no quotient, and never looks negative."""
    if x.has(Application):
        return False
    return x.is_nonnegative or not any(symbol.is_real for symbol in x.free_symbols)


def _sides(exprs: Iterable[Expr]) -> list[Expr]:
    return [side for atom in atoms_of(exprs) if atom.op in BRANCHES for side in atom.args[2:]]


@depth_limited
def to_torch(expr: Any) -> Sympy:
    """Write an expression or a predicate in the nodes of `torch.utils._sympy`.

    PyTorch merges `a // b // c` for any `c`, so a divisor that can be negative, under more than a
    plain sum, gets a `Where` on its sign. `Where` computes both sides, so a divisor or a shift in a
    branch gets a `Max` that keeps it valid. A `min` of a `max` of a `min`, or the reverse, becomes
    a `Where`, because PyTorch's `Min` drops an operand there.

    Args:
        expr: Text or a sympy expression.

    Returns:
        An equal one over the same symbols. A remainder is `ModularIndexing` where the symbols are
        declared so that nothing in it is negative, and else `PythonMod`.

    Raises:
        IndexAlgError: torch is not installed, or the expression has a table, `bisect` or `isqrt`.

    >>> to_torch("(k - 1) % 4")
    PythonMod(k - 1, 4)
    """
    reader = Reader()
    if not reader.is_claim(expr):
        form = reader.expr(expr)
        return TorchWriter(reader.symbols, _sides([form])).expr(form)
    claim = reader.claim(expr)
    compared = exprs_of([claim])
    skippable = _sides(compared) if isinstance(claim, Comparison) else compared
    return TorchWriter(reader.symbols, skippable).claim(claim)
