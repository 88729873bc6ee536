"""Our own sympy nodes for Python's integer operators.

sympy's `Mod` and `floor` rewrite themselves, sometimes to another value, and lambdify through
floats. These fold integers and do nothing else.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

import sympy
from sympy.printing.precedence import PRECEDENCE

from indexalg.errors import IndexAlgError, ZeroDivisorError
from indexalg.expr.latex import operator_latex, parenthesized
from indexalg.expr.operators import (
    AND,
    BIT_LENGTH,
    BRANCHES,
    DIV,
    IF_EQUAL,
    IF_LESS,
    ISQRT,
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
from indexalg.expr.spelling import (
    BITWISE,
    BRANCH,
    CLOSED,
    SUM,
    TEXT_BRACKETS,
    Printed,
    Spelling,
    fill,
)
from indexalg.expr.symbols import Sympy
from indexalg.expr.tables import Table
from indexalg.lazy import lazy

# The others have that of a sum: brackets in every product, negated ones too, and none in a sum.
_PRECEDENCES = {
    CLOSED: PRECEDENCE["Func"],
    BITWISE: PRECEDENCE["Add"] - 1,
    BRANCH: PRECEDENCE["Lambda"],
}


class _NodeClass(sympy.FunctionClass):  # type: ignore[misc]
    def __dir__(cls) -> list[str]:
        # For each node, `help(indexalg)` would print 3,000 lines on the methods of sympy.
        return ["__doc__"]


class IntegerNode(sympy.Function, metaclass=_NodeClass):  # type: ignore[misc]
    """An operator as a sympy node. All that it does is read from its `record`."""

    is_integer = True
    is_commutative = True
    record: ClassVar[Operator]

    def __init_subclass__(cls) -> None:
        if isinstance(record := vars(cls).get("record"), Operator):
            cls.precedence = _PRECEDENCES.get(record.text.binding, PRECEDENCE["Add"])
        super().__init_subclass__()

    @property
    def operands(self) -> tuple[Sympy, ...]:
        return tuple(self.args)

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
            if cls.record.divides and args[1] == 0:
                raise ZeroDivisorError(f"a divisor is zero in {args[0]} {cls.record.symbol} 0")
            return sympy.Integer(cls.record.on_integers(*map(int, args)))
        return None

    def _sympystr(self, printer: Any) -> str:
        operands = [_operand(arg, _inner(printer, arg), "text") for arg in self.args]
        return self.record.text.filled(operands, TEXT_BRACKETS).text

    def _pythoncode(self, printer: Any) -> str:
        return f"({self._sympystr(printer)})"

    def _numpycode(self, printer: Any) -> str:
        if isinstance(self.record.python, Spelling):  # Python's own operator also takes arrays
            return self._pythoncode(printer)
        own = _imported(printer, f"{__name__}.{self.record.node}")
        return f"{own}.record.evaluate({printer.stringify(self.args, ', ')})"

    # In these namespaces numpy's reduction `min` can shadow the builtin.
    _lambdacode = _mpmathcode = _numpycode

    def _ccode(self, printer: Any) -> str:
        return f"({fill(self.record.inline_c, _c_operands(printer, self.operands))})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        operands = [_operand(arg, _inner(printer, arg), "latex") for arg in self.operands]
        latex = operator_latex(self.record, operands).text
        return latex if exp is None else f"{parenthesized(latex)}^{{{exp}}}"


# sympy names the methods that its printers offer to a node with a leading underscore.
def _inner(printer: Any, arg: Sympy) -> str:
    return str(printer._print(arg))  # noqa: SLF001


def _imported(printer: Any, name: str) -> str:
    return str(printer._module_format(name))  # noqa: SLF001


def _c_operands(printer: Any, operands: Sequence[Sympy]) -> list[str]:
    """sympy would call `pow`, whose result is a double, so powers are written out."""
    texts = []
    for operand in operands:
        products = {
            power: sympy.Symbol(_c_product(printer, power))
            for power in operand.atoms(sympy.Pow)
            if power.exp.is_Integer and power.exp > 0
        }
        text = _inner(printer, operand.xreplace(products))
        texts.append(text if text.isalnum() or isinstance(operand, IntegerNode) else f"({text})")
    return texts


def _c_product(printer: Any, power: Sympy) -> str:
    return f"({'*'.join(_c_operands(printer, [power.base]) * int(power.exp))})"


class Pow(sympy.Pow):  # type: ignore[misc]
    """A power in a result. It passes for sympy's own, but in C it is a product of integers.

    sympy hashes and orders a node by the name of its class, so this one has the same name.
    """

    __slots__ = ()
    __hash__ = sympy.Pow.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, sympy.Pow) and self.args == other.args

    @property
    def func(self) -> Any:
        return sympy.Pow

    def _ccode(self, printer: Any) -> str:
        return _c_product(printer, self)


def _operand(arg: Sympy, text: str, notation: str) -> Printed:
    """Only what is closed goes without brackets: sympy moves a leading minus out of a term."""
    if isinstance(arg, IntegerNode):
        spelling = getattr(arg.record, notation)
        binding = spelling.binding if spelling.binding in (CLOSED, BRANCH) else SUM
        return Printed(text, binding, spelling)
    return Printed(text, CLOSED if arg.is_Symbol or (arg.is_Integer and arg >= 0) else SUM)


class FloorDiv(IntegerNode):
    """Python's `a // b` as a sympy node: the quotient, rounded down.

    Symbolic results are made of this node and its siblings, on which `subs`, `lambdify`, `latex`,
    `pycode` and `ccode` work. A node of two integers is replaced by its value.

    Args:
        a, b: Integers or sympy expressions.

    Raises:
        ZeroDivisionError: `a` is an integer and `b` is 0.

    >>> import sympy
    >>> n = sympy.Symbol("n")
    >>> 2 * FloorDiv(n + 3, 4), FloorDiv(-1, 4)
    (2*((n + 3)//4), -1)
    """

    record, nargs = DIV, DIV.arity


class FloorMod(IntegerNode):
    """Python's `a % b` as a sympy node, like `FloorDiv`: the remainder, with the sign of `b`.

    Args:
        a, b: Integers or sympy expressions.

    Raises:
        ZeroDivisionError: `a` is an integer and `b` is 0.

    >>> import sympy
    >>> FloorMod(2 * sympy.Symbol("i"), 8), FloorMod(-1, 4)
    ((2*i) % 8, 3)
    """

    record, nargs = MOD, MOD.arity


class BitXor(IntegerNode):
    """Python's `a ^ b` as a sympy node, like `FloorDiv`.

    Args:
        a, b: Integers or sympy expressions.

    >>> BitXor("i", 3), BitXor(5, 3)
    (i ^ 3, 6)
    """

    record, nargs = XOR, XOR.arity


class BitOr(IntegerNode):
    """Python's `a | b` as a sympy node, like `FloorDiv`.

    Args:
        a, b: Integers or sympy expressions.

    >>> BitOr("i", 3), BitOr(5, 3)
    (i | 3, 7)
    """

    record, nargs = OR, OR.arity


class BitAnd(IntegerNode):
    """Python's `a & b` as a sympy node, like `FloorDiv`.

    A result has `//` and `%` in place of a mask that is a constant of at least 0.

    Args:
        a, b: Integers or sympy expressions.

    >>> BitAnd("i", "j"), BitAnd(5, 3)
    (i & j, 1)
    """

    record, nargs = AND, AND.arity


class Minimum(IntegerNode):
    """Python's `min(a, b)` as a sympy node, like `FloorDiv`. To write one, use `minimum`.

    Args:
        a, b: Integers or sympy expressions.

    >>> Minimum("n", 8), Minimum("n", 8).subs("n", 5)
    (min(n, 8), 5)
    """

    record, nargs = MIN, MIN.arity


class Maximum(IntegerNode):
    """Python's `max(a, b)` as a sympy node, like `FloorDiv`. To write one, use `maximum`.

    Args:
        a, b: Integers or sympy expressions.

    >>> Maximum("n", 8), Maximum("n", 8).subs("n", 5)
    (max(n, 8), 8)
    """

    record, nargs = MAX, MAX.arity


class PowerOfTwo(IntegerNode):
    """`1 << k`, for a shift by an amount that is not constant."""

    record, nargs = POW2, POW2.arity


class BitLength(IntegerNode):
    """`a.bit_length()`, in the shape of a xor whose operands both have symbolic bounds."""

    record, nargs = BIT_LENGTH, BIT_LENGTH.arity


class SquareRoot(IntegerNode):
    """Python's `math.isqrt(a)`."""

    record, nargs = ISQRT, ISQRT.arity

    def _pythoncode(self, printer: Any) -> str:
        return f"{_imported(printer, 'math.isqrt')}({_inner(printer, self.args[0])})"


class BranchNode(IntegerNode):
    """Only the side that is taken is substituted into, or computed."""

    @classmethod
    def eval(cls, left: Sympy, right: Sympy, then: Sympy, otherwise: Sympy) -> Sympy:
        if left.is_Integer and right.is_Integer:
            return cls.record.on_integers(int(left), int(right), then, otherwise)
        return None

    def _eval_subs(self, old: Sympy, new: Sympy) -> Sympy:
        return self._with_operands(lambda operand: operand.subs(old, new))

    def _xreplace(self, rule: Any) -> tuple[Sympy, bool]:
        """`subs` also ends here, if it is simultaneous."""
        if self in rule:
            return rule[self], True
        replaced = self._with_operands(lambda operand: sympy.sympify(operand.xreplace(rule)))
        return replaced, replaced is not self

    def _with_operands(self, replace: Callable[[Sympy], Sympy]) -> Sympy:
        test = [replace(operand) for operand in self.args[:2]]
        if (taken := self.eval(*test, *self.args[2:])) is not None:
            return replace(taken)
        # Wherever the branch has a value, a side that has none is not the one taken.
        then, otherwise = (_value_if_any(side, replace) for side in self.args[2:])
        if then is None:
            return replace(self.args[3])
        if otherwise is None:
            return then
        args = (*test, then, otherwise)
        return self if all(map(operator.is_, args, self.args)) else self.func(*args)

    def _sympystr(self, printer: Any) -> str:
        chain = [self]  # a row of `else` is walked in a loop, as it may be deeper than the stack
        while isinstance(chain[-1].args[3], BranchNode):
            chain.append(chain[-1].args[3])
        rest = _operand(chain[-1].args[3], _inner(printer, chain[-1].args[3]), "text")
        for link in reversed(chain):
            operands = [_operand(arg, _inner(printer, arg), "text") for arg in link.args[:3]]
            if (then := operands[2].text).startswith("-"):  # sympy would move the sign out
                operands[2] = Printed(f"({then})", CLOSED)
            rest = link.record.text.filled([*operands, rest], TEXT_BRACKETS)
        return rest.text

    def _ccode(self, printer: Any) -> str:
        operands = _c_operands(printer, self.args)
        if all(side.is_Integer for side in self.args[2:]):  # two constants would make an `int`
            operands[2] = f"{self.args[2]}LL"
        return f"({fill(self.record.inline_c, operands)})"

    def _numpycode(self, printer: Any) -> str:
        left, right, then, otherwise = (_inner(printer, arg) for arg in self.args)
        names = ", ".join(sorted(_inner(printer, symbol) for symbol in self.free_symbols))
        sides = f"lambda {names}: {then}, lambda {names}: {otherwise}"
        function = _imported(printer, "indexalg.expr.evaluate.on_each_side")
        return f"{function}(({left}) {BRANCHES[self.record]} ({right}), {sides}, {names})"

    _lambdacode = _mpmathcode = _numpycode


def _value_if_any(side: Sympy, replace: Callable[[Sympy], Sympy]) -> Sympy | None:
    try:
        return replace(side)
    except ZeroDivisionError:
        return None
    except IndexAlgError:
        if side.has(PowerOfTwo):
            raise  # a shift past the limit has a value, which is only too large
        return None


class IfLess(BranchNode):
    """Python's `c if a < b else d`."""

    record, nargs = IF_LESS, IF_LESS.arity


class IfEqual(BranchNode):
    """Python's `c if a == b else d`."""

    record, nargs = IF_EQUAL, IF_EQUAL.arity


class Entries(sympy.AtomicExpr):  # type: ignore[misc]
    """A table, as the first argument of a `TableNode`."""

    is_commutative = True

    def __new__(cls, table: Table) -> Any:
        node = super().__new__(cls)
        node.table = table
        return node

    def __getnewargs__(self) -> tuple[Table]:
        return (self.table,)

    def _hashable_content(self) -> tuple[str]:
        return (self.table.digest,)

    def _sympystr(self, printer: Any) -> str:
        return str(self.table.text)


class TableNode(IntegerNode):
    """An operator of a table. Its arguments are `Entries`, and then the operands."""

    precedence = PRECEDENCE["Func"]
    attribute: ClassVar[str]  # of the table, which holds the record

    @property
    def record(self) -> Operator:  # type: ignore[override]
        return cast(Operator, getattr(self.args[0].table, self.attribute))

    @property
    def operands(self) -> tuple[Sympy, ...]:
        return tuple(self.args[1:])

    @classmethod
    def eval(cls, entries: Sympy, *operands: Sympy) -> Sympy:
        if not entries.table.declaration and all(operand.is_Integer for operand in operands):
            record = getattr(entries.table, cls.attribute)
            return sympy.Integer(record.on_integers(*map(int, operands)))
        return None

    def _sympystr(self, printer: Any) -> str:
        operands = [_inner(printer, operand) for operand in self.operands]
        return fill(self.record.text.template, operands, self.args[0].table.text)

    def _numpycode(self, printer: Any) -> str:
        table = f"{_imported(printer, 'indexalg.expr.tables.table_of')}({self.args[0].table.text})"
        return f"{table}.{self.attribute}.evaluate({printer.stringify(self.operands, ', ')})"

    _lambdacode = _mpmathcode = _numpycode


class Lookup(TableNode):
    """Python's `table[a]`, or `table[a][b]` and so on. A negative position does not wrap."""

    attribute = "lookup"

    def _ccode(self, printer: Any) -> str:
        table = self.args[0].table
        extents = "".join([f"[{extent}]" for extent in table.entries.shape])
        entries = table.text.translate(str.maketrans("()", "{}"))
        array = f"((const long long{extents}){entries})"
        return fill(self.record.inline_c, _c_operands(printer, self.operands), array)


class Search(TableNode):
    """Python's `bisect.bisect(table, a)`."""

    attribute = "search"

    def _pythoncode(self, printer: Any) -> str:
        table, value = self.args[0].table.text, _inner(printer, self.args[1])
        return f"{_imported(printer, 'bisect.bisect')}({table}, {value})"

    def _ccode(self, printer: Any) -> str:
        operands, entries = _c_operands(printer, self.operands), self.args[0].table.entries
        steps = [fill(self.record.inline_c, operands, str(entry)) for entry in entries]
        return f"((long long){' + '.join(steps)})"


NODES: dict[Kind, Any] = {op: globals()[op.node] for op in OPERATORS}
