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
from indexalg.expr.spelling import BITWISE, CLOSED, SUM, TEXT_BRACKETS, Printed, fill
from indexalg.expr.symbols import Sympy
from indexalg.lazy import lazy

# The others have that of a sum: brackets in every product, negated ones too, and none in a sum.
_PRECEDENCES = {CLOSED: PRECEDENCE["Func"], BITWISE: PRECEDENCE["Add"] - 1}


class IntegerNode(sympy.Function):  # type: ignore[misc]
    """An operator as a sympy node. All that it does is read from its `record`."""

    is_integer = True
    is_commutative = True
    record: ClassVar[Operator]

    def __init_subclass__(cls) -> None:
        record = cls.record
        cls.op = record.symbol
        cls.precedence = _PRECEDENCES.get(record.text.binding, PRECEDENCE["Add"])
        cls.python = fill(record.text.template, ["{}"] * record.arity)
        cls.tex = fill(record.latex.template, ["%s"] * record.arity)
        super().__init_subclass__()

    def __new__(cls, *args: Any, **options: Any) -> Any:
        for arg in args:
            if hasattr(arg, "traced_node"):
                return arg.traced_node(cls.record, args)
        return super().__new__(cls, *args, **options)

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
            return sympy.Integer(cls.record.on_integers(*map(int, args)))
        return None

    def _sympystr(self, printer: Any) -> str:
        operands = [_operand(arg, _inner(printer, arg), "text") for arg in self.args]
        return self.record.text.filled(operands, TEXT_BRACKETS).text

    def _pythoncode(self, printer: Any) -> str:
        return f"({self._sympystr(printer)})"

    def _numpycode(self, printer: Any) -> str:
        if isinstance(self.record.python, str):  # Python's own operator also takes arrays
            return self._pythoncode(printer)
        own = _imported(printer, f"{__name__}.{self.record.node}")
        return f"{own}.record.evaluate({printer.stringify(self.args, ', ')})"

    # In these namespaces numpy's reduction `min` can shadow the builtin.
    _lambdacode = _mpmathcode = _numpycode

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        operands = [_operand(arg, _inner(printer, arg), "latex") for arg in self.args]
        latex = operator_latex(self.record, operands).text
        return latex if exp is None else f"{parenthesized(latex)}^{{{exp}}}"


# sympy names the methods that its printers offer to a node with a leading underscore.
def _inner(printer: Any, arg: Sympy) -> str:
    return str(printer._print(arg))  # noqa: SLF001


def _imported(printer: Any, name: str) -> str:
    return str(printer._module_format(name))  # noqa: SLF001


def _operand(arg: Sympy, text: str, notation: str) -> Printed:
    """Only what is closed goes without brackets: sympy moves a leading minus out of a term."""
    if isinstance(arg, IntegerNode):
        spelling = getattr(arg.record, notation)
        return Printed(text, CLOSED if spelling.binding == CLOSED else SUM, spelling)
    return Printed(text, CLOSED if arg.is_Symbol or (arg.is_Integer and arg >= 0) else SUM)


class FloorDiv(IntegerNode):
    """Python's `a // b`: the quotient, rounded down.

    >>> n = sympy.Symbol("n")
    >>> 2 * FloorDiv(n + 3, 4), FloorDiv(-1, 4)
    (2*((n + 3)//4), -1)
    """

    record, nargs = DIV, DIV.arity


class FloorMod(IntegerNode):
    """Python's `a % b`: the remainder, with the sign of `b`.

    >>> FloorMod(2 * sympy.Symbol("i"), 8), FloorMod(-1, 4)
    ((2*i) % 8, 3)
    """

    record, nargs = MOD, MOD.arity


class BitXor(IntegerNode):
    """Python's `a ^ b` on integers."""

    record, nargs = XOR, XOR.arity


class BitOr(IntegerNode):
    """Python's `a | b` on integers."""

    record, nargs = OR, OR.arity


class BitAnd(IntegerNode):
    """Python's `a & b` on integers. A mask that is a constant of at least 0 reads as digits."""

    record, nargs = AND, AND.arity


class Minimum(IntegerNode):
    """Python's `min(a, b)`."""

    record, nargs, numpy = MIN, MIN.arity, "numpy.minimum"


class Maximum(IntegerNode):
    """Python's `max(a, b)`."""

    record, nargs, numpy = MAX, MAX.arity, "numpy.maximum"


class PowerOfTwo(IntegerNode):
    """`1 << k`, for a shift by an amount that is not constant."""

    record, nargs = POW2, POW2.arity


class BitLength(IntegerNode):
    """`a.bit_length()`, in the shape of a xor whose operands both have symbolic bounds."""

    record, nargs = BIT_LENGTH, BIT_LENGTH.arity


NODES: dict[Kind, Any] = {op: globals()[op.node] for op in OPERATORS}
