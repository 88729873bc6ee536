"""Exact evaluation on Python integers and on numpy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from indexalg.adopting import unmasked
from indexalg.budget import spend
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import branch_test
from indexalg.expr.bounds import Intervals, magnitude
from indexalg.expr.conditions import Claim, is_true
from indexalg.expr.form import Atom, Expr, atoms_of, sums_in, terms_of
from indexalg.expr.intervals import Interval
from indexalg.expr.operators import BRANCHES, INDEX, SIZE, Operator, is_exact_array

# How many elements numpy takes through one operation in a unit of the budget.
_FIXED_WIDTH_PER_UNIT, _EXACT_PER_UNIT = 300, 10


def sum_at(expr: Expr, values: Mapping[Atom, Any]) -> Any:
    if isinstance(expr, int):
        return expr
    total: Any = None
    for atom, coefficient in expr.terms.items():
        term = values[atom] if coefficient == 1 else values[atom] * coefficient
        total = term if total is None else total + term
    return total + expr.const if expr.const else total


def computed(
    exprs: Sequence[Expr],
    atoms: Sequence[Atom],
    point: Sequence[Any],
    sizes: Mapping[str, Any],
    operate: Callable[..., Any],
) -> list[Any]:
    """`exprs`, from their `atoms`. `operate` takes each operator and the values of its operands."""
    values: dict[Atom, Any] = {}
    for atom in atoms:
        if atom.op is INDEX:
            values[atom] = point[atom.position]
        elif atom.op is SIZE:
            values[atom] = sizes[atom.name]
        elif atom.factors:
            values[atom] = math.prod([values[factor] for factor in atom.factors])
        else:
            values[atom] = operate(atom.operator, *[sum_at(arg, values) for arg in atom.args])
    return [sum_at(expr, values) for expr in exprs]


def _run(exprs: Sequence[Expr], point: Sequence[Any], sizes: Mapping[str, Any]) -> list[Any]:
    def operate(op: Operator, *operands: Any) -> Any:
        return (op if op.is_known else op.given(sizes)).evaluate(*operands)

    atoms = atoms_of(exprs)
    try:
        return computed(exprs, atoms, point, sizes, operate)
    except (ZeroDivisionError, IndexAlgError) as error:
        if any(atom.op in BRANCHES for atom in atoms):
            # What failed may lie on the side of a branch that is not taken.
            return _on_taken_sides(exprs, sizes, *point)
        raise _refusal(error) from None


def _refusal(error: Exception) -> Exception:
    is_zero = isinstance(error, ZeroDivisionError)
    return IndexAlgError("a divisor is zero") if is_zero else error


def _on_taken_sides(exprs: Sequence[Expr], sizes: Mapping[str, Any], *point: Any) -> list[Any]:
    values: dict[Atom, Any] = {}

    def side(expr: Expr) -> Callable[..., Any]:
        return lambda *part: _run([expr], part, sizes)[0]

    def value_of(expr: Expr) -> Any:
        for atom in terms_of(expr):
            if atom in values:
                continue
            if atom.op in BRANCHES:
                test = branch_test(atom)
                holds = test.test(value_of(test.expr))
                values[atom] = on_each_side(holds, *map(side, atom.args[2:]), *point)
            elif atom.factors:
                values[atom] = math.prod([value_of(factor.form) for factor in atom.factors])
            elif atom.args:
                values[atom] = atom.operator.given(sizes).evaluate(*map(value_of, atom.args))
            else:
                values[atom] = sizes[atom.name] if atom.op == SIZE else point[atom.position]
        return sum_at(expr, values)

    try:
        return [value_of(expr) for expr in exprs]
    except ZeroDivisionError as error:
        raise _refusal(error) from None


def on_each_side(
    test: Any, then: Callable[..., Any], otherwise: Callable[..., Any], *arguments: Any
) -> Any:
    """A branch on arrays, where each side is called on only the elements that take it."""
    if np.all(test) or not np.any(test):
        return (then if np.all(test) else otherwise)(*arguments)
    dtype = object if any(map(is_exact_array, arguments)) else None
    test, *arrays = np.broadcast_arrays(test, *[np.asarray(each, dtype) for each in arguments])
    first = np.asarray(then(*[array[test] for array in arrays]))
    second = np.asarray(otherwise(*[array[~test] for array in arrays]))
    is_exact = all(each.dtype.kind == "i" for each in (first, second, *arrays))
    result = np.empty(test.shape, np.int64 if is_exact else object)
    result[test], result[~test] = first, second
    return result


def evaluate(
    exprs: Sequence[Expr], point: Sequence[int] = (), sizes: Mapping[str, int] | None = None
) -> tuple[int, ...]:
    """The values of `exprs` at one point."""
    return tuple(_run(exprs, point, sizes or {}))


def is_true_at(claim: Claim, point: Sequence[int], sizes: Mapping[str, int]) -> bool:
    """Read from the left, so that a part needs a value only where it is reached."""
    return is_true(claim, lambda each: each.test(*evaluate([each.expr], point, sizes)))


def fits_int64(exprs: Sequence[Expr], ranges: Sequence[Interval]) -> bool:
    """Whether nothing overflows in computing `exprs`, given the interval of each index."""
    return magnitude(Intervals.of_indices(ranges), exprs).surely_fits(64)


def evaluate_arrays(exprs: Sequence[Expr], point: Sequence[Any]) -> list[Any]:
    """The values of `exprs`, which hold no sizes, on integer arrays that broadcast together.

    The work is done in int64 where nothing can overflow, and in Python integers elsewhere. A
    result has only the axes of the indices that it uses, and may be an `int` if it uses none.
    """
    arrays = [np.asarray(axis) for axis in point]
    ranges = [(int(a.min()), int(a.max())) if a.size else (0, 0) for a in arrays]
    reach = magnitude(Intervals.of_indices(ranges), exprs)
    fits = reach.surely_fits(64) and all(max(-a, b) < 2**63 for a, b in ranges)
    passes = sum([1 + len(terms_of(each)) for each in sums_in(exprs)])
    points = math.prod(np.broadcast_shapes(*[array.shape for array in arrays]))
    points *= (1 + reach.largest.bit_length() // 512) ** 2  # for dividing long numbers
    spend(100 + passes * (10 + points // (_FIXED_WIDTH_PER_UNIT if fits else _EXACT_PER_UNIT)))
    if fits:
        return _run(exprs, [a.astype(np.int64, copy=False) for a in arrays], {})
    values = _run(exprs, [a.astype(object) if a.ndim else int(a) for a in arrays], {})
    # Numpy would take a long `int` for uint64, and that beside int64 for a float.
    return [np.asarray(v, object) if type(v) is int and v.bit_length() > 63 else v for v in values]


def open_grid(starts: Sequence[int], extents: Sequence[int]) -> list[Any]:
    """Every point of a box, as arrays that broadcast together; a unit axis takes no dimension."""
    grid: list[Any] = []
    trailing = sum(extent != 1 for extent in extents)
    for start, extent in zip(starts, extents):
        if extent == 1:
            grid.append(start)
            continue
        trailing -= 1
        dtype = np.int64 if abs(start) + extent < 1 << 62 else object
        grid.append(np.arange(start, start + extent, dtype=dtype).reshape(-1, *[1] * trailing))
    return grid


def at_arrays(exprs: Sequence[Expr], indices: Sequence[Any]) -> tuple[Any, ...]:
    """`exprs` at a caller's arrays of indices, each result in their common shape."""
    try:
        arrays = [_integer_array(each) for each in indices]
        shape = np.broadcast_shapes(*[array.shape for array in arrays])
    except IndexAlgError:
        raise
    except (RuntimeError, TypeError, ValueError) as error:
        raise IndexAlgError(
            f"the arrays of indices are ragged or do not broadcast: {error}"
        ) from None
    values = evaluate_arrays(exprs, arrays)
    return tuple([np.broadcast_to(each, shape).copy() if shape else int(each) for each in values])


def _integer_array(indices: Any) -> Any:
    array = np.asarray(unmasked(indices))
    if array.dtype.kind == "f" and not isinstance(indices, np.ndarray):
        array = np.asarray(indices, object)  # numpy takes [2**63, -1] for floats
    is_exact = array.dtype == object and all(isinstance(v, int) for v in array.flat)
    if array.size and array.dtype.kind not in "iu" and not is_exact:
        raise IndexAlgError(
            f"an array of indices must hold integers, not {np.asarray(indices).dtype}"
        )
    return array
