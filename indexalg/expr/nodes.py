"""Our own sympy nodes for Python's integer operators.

sympy's `Mod` and `floor` rewrite themselves, sometimes to another value, and lambdify through
floats. These fold integers and do nothing else.
"""

from __future__ import annotations

from typing import Any, ClassVar

import sympy
from sympy.printing.precedence import PRECEDENCE

from indexalg.expr.latex import operator_latex, parenthesized
from indexalg.expr.operators import (
    AND,
    BIT_LENGTH,
    DIV,
    MAX,
    MIN,
    MOD,
    OPERATORS,
    OR,
    POW2,
    XOR,
    Kind,
    Operator,
)
from indexalg.expr.spelling import BITWISE, CLOSED, SUM, TEXT_BRACKETS, Printed
from indexalg.expr.symbols import Sympy
from indexalg.lazy import lazy


class IntegerNode(sympy.Function):  # type: ignore[misc]
    """An operator as a sympy node. All that it does is read from its record, `op`."""

    is_integer = True
    is_commutative = True
    op: ClassVar[Operator]

    def __new__(cls, *args: Any, **options: Any) -> Any:
        for arg in args:
            if hasattr(arg, "traced_node"):
                return arg.traced_node(cls.op, args)
        return super().__new__(cls, *args, **options)

    @property
    def precedence(self) -> int:
        """That of a sum gets brackets in every product, negated ones too, and none in a sum."""
        if self.op.text.binding == CLOSED:
            return int(PRECEDENCE["Func"])
        return int(PRECEDENCE["Add"] - 1 if self.op.text.binding == BITWISE else PRECEDENCE["Add"])

    @lazy
    def _free_symbols(self) -> frozenset[Sympy]:
        return frozenset().union(*[arg.free_symbols for arg in self.args])

    @property
    def free_symbols(self) -> set[Sympy]:
        # Remembered, as sympy would walk a shared operand once for each use.
        return set(self._free_symbols)

    @classmethod
    def eval(cls, *args: Sympy) -> Sympy:
        if all(arg.is_Integer for arg in args):
            return sympy.Integer(cls.op.on_integers(*map(int, args)))
        return None

    def _sympystr(self, printer: Any) -> str:
        operands = [_operand(arg, _inner(printer, arg), "text") for arg in self.args]
        return self.op.text.filled(operands, TEXT_BRACKETS).text

    def _pythoncode(self, printer: Any) -> str:
        return f"({self._sympystr(printer)})"

    def _numpycode(self, printer: Any) -> str:
        if isinstance(self.op.python, str):  # Python's own operator also takes arrays
            return self._pythoncode(printer)
        own = _imported(printer, f"{__name__}.{self.op.node}")
        return f"{own}.op.evaluate({printer.stringify(self.args, ', ')})"

    # In these namespaces numpy's reduction `min` can shadow the builtin.
    _lambdacode = _mpmathcode = _numpycode

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        operands = [_operand(arg, _inner(printer, arg), "latex") for arg in self.args]
        latex = operator_latex(self.op, operands).text
        return latex if exp is None else f"{parenthesized(latex)}^{{{exp}}}"


# sympy names the methods that its printers offer to a node with a leading underscore.
def _inner(printer: Any, arg: Sympy) -> str:
    return str(printer._print(arg))  # noqa: SLF001


def _imported(printer: Any, name: str) -> str:
    return str(printer._module_format(name))  # noqa: SLF001


def _operand(arg: Sympy, text: str, notation: str) -> Printed:
    """Only what is closed goes without brackets: sympy moves a leading minus out of a term."""
    if isinstance(arg, IntegerNode):
        spelling = getattr(arg.op, notation)
        return Printed(text, CLOSED if spelling.binding == CLOSED else SUM, spelling)
    return Printed(text, CLOSED if arg.is_Symbol or (arg.is_Integer and arg >= 0) else SUM)


class FloorDiv(IntegerNode):
    """Python's `a // b`: the quotient, rounded down.

    >>> n = sympy.Symbol("n")
    >>> 2 * FloorDiv(n + 3, 4), FloorDiv(-1, 4)
    (2*((n + 3)//4), -1)
    """

    op, nargs = DIV, 2


class FloorMod(IntegerNode):
    """Python's `a % b`: the remainder, with the sign of `b`.

    >>> FloorMod(2 * sympy.Symbol("i"), 8), FloorMod(-1, 4)
    ((2*i) % 8, 3)
    """

    op, nargs = MOD, 2


class BitXor(IntegerNode):
    """Python's `a ^ b` on integers."""

    op, nargs = XOR, 2


class BitOr(IntegerNode):
    """Python's `a | b` on integers."""

    op, nargs = OR, 2


class BitAnd(IntegerNode):
    """Python's `a & b` on integers. A mask that is a constant of at least 0 reads as digits."""

    op, nargs = AND, 2


class Minimum(IntegerNode):
    """Python's `min(a, b)`."""

    op, nargs = MIN, 2


class Maximum(IntegerNode):
    """Python's `max(a, b)`."""

    op, nargs = MAX, 2


class PowerOfTwo(IntegerNode):
    """`1 << k`, for a shift by an amount that is not constant."""

    op, nargs = POW2, 1


class BitLength(IntegerNode):
    """`a.bit_length()`, in the shape of a xor whose operands both have symbolic bounds."""

    op, nargs = BIT_LENGTH, 1


NODES: dict[Kind, Any] = {op: globals()[op.node] for op in OPERATORS}
