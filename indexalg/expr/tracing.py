"""Read a Python function by calling it on operands that record what is done to them."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import sympy

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import (
    apply,
    ceiling_division,
    power,
    shift_left,
    shift_right,
    within_limits,
)
from indexalg.expr.evaluate import at_arrays
from indexalg.expr.form import Expr, Form, index, node
from indexalg.expr.from_text import Binary, check_index_names
from indexalg.expr.operators import AND, DIV, MAX, MIN, MOD, OR, XOR, Operator
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import SEPARATOR_NAME, Symbols
from indexalg.limits import MAX_RANK


class _Separator:
    def __repr__(self) -> str:
        return SEPARATOR_NAME

    def __reduce__(self) -> str:
        return SEPARATOR_NAME


AXIS_SEPARATOR: Any = _Separator()


def _both_ways(binary: Binary) -> tuple[Callable[[Traced, Any], Traced], ...]:
    def forward(self: Traced, other: Any) -> Traced:
        operand = other if type(other) is int else _read(other, self.reader)
        return Traced(binary(self.expr, operand), self.reader)

    def backward(self: Traced, other: Any) -> Traced:
        operand = other if type(other) is int else _read(other, self.reader)
        return Traced(binary(operand, self.expr), self.reader)

    return forward, backward


def _dividing(op: Operator) -> tuple[Callable[[Traced, Any], Traced], ...]:
    general, backward = _both_ways(functools.partial(apply, op))

    def forward(self: Traced, other: Any) -> Traced:
        if type(other) is int and other and type(self.expr) is Form:
            return Traced(node(op, self.expr, other), self.reader)
        return general(self, other)

    return forward, backward


def _refusing(cause: str) -> Any:
    def refuse(*_: object) -> NoReturn:
        raise IndexAlgError(cause)

    return refuse


class Traced:
    """An index, or something computed from one, inside the function being read."""

    __slots__ = ("expr", "reader")
    __array_ufunc__ = None  # so that a numpy integer on the left defers to us

    def __init__(self, expr: Expr, reader: Reader) -> None:
        self.expr = expr
        self.reader = reader

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __floordiv__, __rfloordiv__ = _dividing(DIV)
    __mod__, __rmod__ = _dividing(MOD)
    __xor__, __rxor__ = _both_ways(functools.partial(apply, XOR))
    __or__, __ror__ = _both_ways(functools.partial(apply, OR))
    __and__, __rand__ = _both_ways(functools.partial(apply, AND))
    __lshift__, __rlshift__ = _both_ways(shift_left)
    __rshift__, __rrshift__ = _both_ways(shift_right)
    __pow__, __rpow__ = _both_ways(power)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def traced_node(self, op: Operator, operands: tuple[Any, ...]) -> Traced:
        """What one of our sympy nodes gives, when called on an index."""
        return Traced(apply(op, *[_read(each, self.reader) for each in operands]), self.reader)

    def __repr__(self) -> str:
        return "<an index>"

    def __neg__(self) -> Traced:
        return Traced(-self.expr, self.reader)

    def __pos__(self) -> Traced:
        return self

    def __invert__(self) -> Traced:
        return Traced(-1 - self.expr, self.reader)

    __truediv__ = __rtruediv__ = _refusing("`/` makes a fraction; use //")
    __abs__ = _refusing("abs of an index is written maximum(x, -x)")
    __bool__ = _refusing(
        "`if`, `and`, `or` or `not` on an index would trace only one branch; "
        "use indexalg.minimum, indexalg.maximum or a factor that is 0 or 1"
    )
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusing(
        "a comparison of an index (==, <, `if`, builtin min or max) would trace only one branch; "
        "use indexalg.minimum, indexalg.maximum or a factor that is 0 or 1"
    )
    __index__ = __hash__ = _refusing(
        "an index has no single value, so it cannot be converted to a number or look up a table"
    )


def _read(value: Any, reader: Reader) -> Expr:
    if not isinstance(value, Traced):
        return reader.expr(value)
    if value.reader is not reader:
        raise IndexAlgError("the function uses an index of another map")
    return within_limits(value.expr)


def read_outputs(result: Any, reader: Reader) -> list[Expr | None]:
    """A list, a tuple or one expression; `None` stands for a separator."""
    items = result if isinstance(result, (list, tuple, types.GeneratorType)) else [result]
    return [None if item is AXIS_SEPARATOR else _read(item, reader) for item in items]


def _parameters(function: Callable[..., Any]) -> tuple[list[str], int, bool]:
    """The positional names, how many of them have no default, and whether `*args` follows."""
    if type(function) is types.FunctionType and not function.__dict__:
        # `inspect.signature` alone would take a tenth of a whole derivation.
        code = function.__code__
        required = code.co_argcount - len(function.__defaults__ or ())
        is_variadic = bool(code.co_flags & inspect.CO_VARARGS)
        return list(code.co_varnames[: code.co_argcount]), required, is_variadic
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise IndexAlgError(f"{quoted(function)} is no function of indices") from None
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    is_variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    return [p.name for p in named], sum(p.default is p.empty for p in named), is_variadic


def takes_any_rank(function: Callable[..., Any]) -> bool:
    return _parameters(function)[2]


def trace(
    function: Callable[..., Any], ndim: int | None
) -> tuple[list[str], list[Expr | None], Symbols]:
    """The index names and the outputs of `function`, and the sympy symbols that it uses."""
    names, required, is_variadic = _parameters(function)
    if ndim is None:
        if is_variadic:
            raise IndexAlgError("the function takes *args, so pass its rank as ndim")
        ndim = required
    elif not isinstance(ndim, int | np.integer) or not 0 <= ndim <= MAX_RANK:
        raise IndexAlgError(f"ndim must be an integer from 0 to {MAX_RANK}, not {quoted(ndim)}")
    elif ndim < required or (ndim > len(names) and not is_variadic):
        raise IndexAlgError(f"ndim is {ndim}, but the function has rank {required}")
    names = names[:ndim]
    while len(names) < ndim:
        name = f"i{len(names)}"
        names.append(f"{name}_" if name in names else name)
    check_index_names(names)
    reader = Reader()
    try:
        result = function(*[Traced(index(position), reader) for position in range(ndim)])
        return names, read_outputs(result, reader), reader.symbols
    except (TypeError, AttributeError, LookupError, ZeroDivisionError, sympy.SympifyError) as error:
        raise IndexAlgError(f"the function cannot be traced: {error}") from error


def call_on_traced(
    values: list[Any], function: Callable[[list[Expr], Reader], tuple[Expr, ...]]
) -> tuple[Any, ...]:
    """`function` of expressions: traced if one of `values` is, else as results."""
    traced = next((value for value in values if isinstance(value, Traced)), None)
    reader = Reader() if traced is None else traced.reader
    exprs = function([_read(value, reader) for value in values], reader)
    return reader.results(exprs) if traced is None else tuple(Traced(e, reader) for e in exprs)


def _fold(binary: Binary, on_floats: Callable[[Any, Any], Any], values: list[Any]) -> Any:
    if not any(isinstance(value, np.ndarray) for value in values):
        return call_on_traced(values, lambda exprs, _: (functools.reduce(binary, exprs),))[0]
    values = [int(value) if isinstance(value, sympy.Integer) else value for value in values]
    if any(isinstance(value, np.ndarray) and value.dtype.kind == "f" for value in values):
        try:
            return functools.reduce(on_floats, values)
        except (OverflowError, TypeError, ValueError) as error:
            raise IndexAlgError(f"the operands are not numbers that broadcast: {error}") from None
    operands: list[Expr] = [index(position) for position in range(len(values))]
    (exact,) = at_arrays([functools.reduce(binary, operands)], values)
    # The result keeps the arrays' own type wherever that holds it.
    own = np.result_type(*[value.dtype for value in values if isinstance(value, np.ndarray)])
    if own.kind not in "iu":
        return exact
    ends = np.iinfo(own)
    fits = not np.size(exact) or ends.min <= int(np.min(exact)) <= int(np.max(exact)) <= ends.max
    return np.asarray(exact).astype(own)[()] if fits else exact


def minimum(first: ExprLike, second: ExprLike, *more: ExprLike) -> Any:
    """`min` that works on the indices inside a lambda, and on integers, arrays and expressions.

    >>> minimum(3, 5), minimum("n", 8)
    (3, min(n, 8))
    """
    return _fold(functools.partial(apply, MIN), np.minimum, [first, second, *more])


def maximum(first: ExprLike, second: ExprLike, *more: ExprLike) -> Any:
    """`max` that works on the indices inside a lambda, and on integers, arrays and expressions.

    >>> maximum(3, 5), maximum("n - 2", 0)
    (5, max(n - 2, 0))
    """
    return _fold(functools.partial(apply, MAX), np.maximum, [first, second, *more])


def ceildiv(numerator: ExprLike, divisor: ExprLike) -> Any:
    """The quotient, rounded up.

    >>> ceildiv(50, 32), ceildiv("n", 4)
    (2, (n + 3)//4)
    """
    return _fold(ceiling_division, lambda a, b: -(-a // b), [numerator, divisor])
