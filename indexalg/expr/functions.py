"""The public operators that Python lacks, on traced indices, on expressions and on arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from indexalg.adopting import exact_array, unmasked
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, branch, ceiling_division
from indexalg.expr.conditions import Comparison
from indexalg.expr.evaluate import at_arrays
from indexalg.expr.form import Expr, has_sizes, index
from indexalg.expr.from_text import Binary
from indexalg.expr.operands import Traced
from indexalg.expr.operators import ISQRT, MAX, MIN
from indexalg.expr.reader import ExprLike, Reader, is_iterable
from indexalg.expr.traced_sizes import is_tracing
from indexalg.expr.tracing import applied, call_on_traced, folded, read_claim


def _fold(binary: Binary, on_floats: Callable[[Any, Any], Any], values: list[Any]) -> Any:
    if not any(isinstance(value, np.ndarray) for value in values):
        return folded(binary, values)
    values = [int(value) if isinstance(value, sympy.Integer) else value for value in values]
    if any(isinstance(value, np.ndarray) and value.dtype.kind == "f" for value in values):
        return _by_numpy(lambda *operands: functools.reduce(on_floats, operands), values)
    operands: list[Expr] = [index(position) for position in range(len(values))]
    return _in_type_of(values, *at_arrays([functools.reduce(binary, operands)], values))


def _by_numpy(function: Callable[..., Any], values: list[Any]) -> Any:
    try:
        values = unmasked(values)
        return function(*values)
    except IndexAlgError:
        raise
    except (OverflowError, TypeError, ValueError) as error:
        raise IndexAlgError(f"the operands are not numbers that broadcast: {error}") from None


def _in_type_of(values: list[Any], exact: Any) -> Any:
    """A result keeps the type of the arrays among `values`, wherever that holds it."""
    own = np.result_type(bool, *[value.dtype for value in values if isinstance(value, np.ndarray)])
    if own.kind not in "iu":
        return exact
    ends = np.iinfo(own)
    fits = not np.size(exact) or ends.min <= int(np.min(exact)) <= int(np.max(exact)) <= ends.max
    return np.asarray(exact).astype(own)[()] if fits else exact


def minimum(first: ExprLike, second: ExprLike, *more: ExprLike) -> Any:
    """`min` for the indices inside a lambda, for expressions, and for numpy arrays.

    Args:
        first: An index, an expression or a numpy array.
        second: Another. Arrays broadcast together.
        *more: Any others.

    Returns:
        The least of them: an array if one is an array, and else an expression.

    Raises:
        IndexAlgError: An operand is none of these, or the arrays do not broadcast.

    >>> minimum(3, 5), minimum("n", 8)
    (3, min(n, 8))
    """
    return _fold(functools.partial(apply, MIN), MIN.on_arrays, [first, second, *more])


def maximum(first: ExprLike, second: ExprLike, *more: ExprLike) -> Any:
    """`max` for the indices inside a lambda, for expressions, and for numpy arrays.

    Args:
        first: An index, an expression or a numpy array.
        second: Another. Arrays broadcast together.
        *more: Any others.

    Returns:
        The greatest of them: an array if one is an array, and else an expression.

    Raises:
        IndexAlgError: An operand is none of these, or the arrays do not broadcast.

    >>> maximum(3, 5), maximum("n - 2", 0)
    (5, max(n - 2, 0))
    """
    return _fold(functools.partial(apply, MAX), MAX.on_arrays, [first, second, *more])


def ceildiv(numerator: ExprLike, divisor: ExprLike) -> Any:
    """Divide and round up, as for the number of tiles that cover an extent.

    Args:
        numerator: An index inside a lambda, an expression or a numpy array.
        divisor: Another.

    Returns:
        The quotient: an array if an operand is an array, and else an expression.

    Raises:
        IndexAlgError: An operand is none of these, or the divisor is zero.

    >>> ceildiv(50, 32), ceildiv("n", 4)
    (2, (n + 3)//4)
    """
    return _fold(ceiling_division, _ceiling_of_floats, [numerator, divisor])


def _ceiling_of_floats(numerator: Any, divisor: Any) -> Any:
    if not np.all(divisor):
        raise IndexAlgError("a divisor is zero")
    return numerator // divisor + (numerator % divisor != 0)  # to negate an unsigned one would wrap


def isqrt(value: ExprLike) -> Any:
    """Take the square root and round down, as `math.isqrt` does.

    Args:
        value: An index inside a lambda, an expression or a numpy array of integers.

    Returns:
        The root: an array for an array, and else an expression.

    Raises:
        IndexAlgError: The value is none of these, or is a negative number.

    >>> isqrt(50), isqrt("8*y + 1")
    (7, isqrt(8*y + 1))
    """
    return applied(ISQRT, [value], {})


def where(condition: Any, then: ExprLike, otherwise: ExprLike) -> Any:
    """Choose between two values. In a lambda it needs one trace, where an `if` needs two.

    Args:
        condition: A comparison of the indices inside a lambda, joined by `&`, `|` and `~`; or text,
            a sympy Boolean or a numpy array.
        then: The value where it holds: an index, an expression or a numpy array.
        otherwise: The value elsewhere.

    Returns:
        `then if condition else otherwise`: an array if one is an array, and else an expression.

    Raises:
        IndexAlgError: The condition is no comparison, or the arrays do not broadcast. Outside a
            lambda, Python's `bool` chooses only between integers, as sympy's `==` gives one.

    >>> where("n < 8", "n", 8)
    n if n < 8 else 8
    """
    values = [condition, then, otherwise]
    if any(isinstance(value, np.ndarray) for value in values):
        return _where_on_arrays(condition, [then, otherwise])
    traced = [value for value in values if isinstance(value, Traced)]

    def chosen(exprs: list[Expr], reader: Reader) -> tuple[Expr, ...]:
        # Beside a size, a `bool` is most likely from sympy's `==`, which only a trace follows.
        is_doubtful = has_sizes(exprs) and not (traced or is_tracing())
        test = reader.claim(condition) if is_doubtful else read_claim(condition, reader)
        return (branch(test, *exprs[:2]),)

    return call_on_traced([then, otherwise, *traced], chosen)[0]


def _where_on_arrays(condition: Any, sides: list[Any]) -> Any:
    if any(
        isinstance(each, str) or getattr(each, "free_symbols", ()) for each in (condition, *sides)
    ):
        raise IndexAlgError("beside an array, where takes numbers and arrays, and no formula")
    sides = [_by_numpy(exact_array, [side]) if is_iterable(side) else side for side in sides]
    types = [side.dtype.type if isinstance(side, np.ndarray) else type(side) for side in sides]
    if not all(each is int or issubclass(each, np.integer) for each in types):
        return _by_numpy(np.where, [condition, *sides])
    # Numpy would wrap a side that the other's type does not hold.
    either = branch(Comparison(index(0), "!="), index(1), index(2))
    flags = _by_numpy(np.where, [condition, 1, 0])
    return _in_type_of(sides, *at_arrays([either], [flags, *sides]))
