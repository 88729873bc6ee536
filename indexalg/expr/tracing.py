"""Read a Python function by calling it on operands that record what is done to them."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import sympy

from indexalg.adopting import exact_array, unmasked
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply, branch, ceiling_division
from indexalg.expr.branches import where_true
from indexalg.expr.conditions import Claim, Comparison, conjunction
from indexalg.expr.evaluate import at_arrays, evaluate
from indexalg.expr.form import Expr, has_sizes, index, size
from indexalg.expr.from_text import Binary, check_index_names
from indexalg.expr.operands import Items, Traced, Tracer, read_operand
from indexalg.expr.operators import ISQRT, MAX, MIN, Operator
from indexalg.expr.printing import claim_text, table_text
from indexalg.expr.reader import ExprLike, NamedTable, Reader, is_iterable
from indexalg.expr.symbols import SEPARATOR_NAME, Symbols, Sympy, adopt_all
from indexalg.expr.tables import Table
from indexalg.expr.traced_sizes import is_tracing, may_test, with_sizes_traced
from indexalg.limits import MAX_RANK

_Read: TypeAlias = Callable[[Any, Tracer], Items]


class _Separator:
    """Among a map's outputs, it starts a new group of axes, which flattens to an axis of its own.

    >>> from indexalg import Buffer
    >>> texture = Buffer((2, 3, 4)).transform_layout(lambda h, w, c: [h, AXIS_SEPARATOR, w, c])
    >>> texture.shape, texture.flatten().shape
    ((2, 3, 4), (2, 12))
    """

    def __repr__(self) -> str:
        return SEPARATOR_NAME

    def __reduce__(self) -> str:
        return SEPARATOR_NAME


AXIS_SEPARATOR: Any = _Separator()


def read_outputs(result: Any, reader: Reader) -> list[Expr | None]:
    """A list, a tuple or one expression; `None` stands for a separator."""
    items = result if isinstance(result, (list, tuple, types.GeneratorType)) else [result]
    return [None if item is AXIS_SEPARATOR else read_operand(item, reader) for item in items]


def _parameters(function: Callable[..., Any]) -> tuple[list[str], int, bool, list[str]]:
    """The indices, how many have no default, whether `*args` follows, and the sizes."""
    is_plain = type(function) is types.FunctionType and not function.__dict__
    if is_plain and not (code := function.__code__).co_kwonlyargcount:
        # `inspect.signature` alone would take a tenth of a whole derivation.
        required = code.co_argcount - len(function.__defaults__ or ())
        is_variadic = bool(code.co_flags & inspect.CO_VARARGS)
        return list(code.co_varnames[: code.co_argcount]), required, is_variadic, []
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise IndexAlgError(f"{quoted(function)} is no function of indices") from None
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return (
        [p.name for p in named],
        sum(p.default is p.empty for p in named),
        any(p.kind == p.VAR_POSITIONAL for p in parameters),
        [p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty],
    )


def takes_any_rank(function: Callable[..., Any]) -> bool:
    _, _, is_variadic, _ = _parameters(function)
    return is_variadic


def trace(
    function: Callable[..., Any], ndim: int | None
) -> tuple[list[str], list[Expr | None], Symbols]:
    """The index names and the outputs of `function`, and the sympy symbols that it uses."""
    names, required, is_variadic, sizes = _parameters(function)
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
    return names, *_traced(function, names, sizes, {}, read_outputs)


def trace_condition(function: Callable[..., Any], names: Sequence[str], symbols: Symbols) -> Claim:
    """Where a function of the named indices is true. Its sympy symbols are added to `symbols`."""

    def read_truth(result: Any, tracer: Tracer) -> Items:
        return [int(tracer.decide(_read_claim(result, tracer)))]

    *_, sizes = _parameters(function)
    (truth,), used = _traced(function, names, sizes, symbols, read_truth)
    adopt_all(symbols, used)
    return where_true(truth or 0)


def _traced(
    function: Callable[..., Any],
    names: Sequence[str],
    sizes: Sequence[str],
    symbols: Symbols,
    read: _Read,
) -> tuple[Items, Symbols]:
    tracer, ours = Tracer(symbols), _with_our_extremes(function)
    if not may_test(function):
        return _along_each_path(ours, names, sizes, read, tracer), tracer.symbols
    try:
        with with_sizes_traced(ours, tracer, in_arithmetic=True) as call:
            items = _along_each_path(call, names, sizes, read, tracer)
    except Exception:
        if tracer.is_refusal_final or not tracer.has_met_sympy:
            raise
        # A function that hands a formula to sympy, as in `floor((n + 1) / 2)`, needs sympy's own.
        tracer = Tracer(symbols)
        with with_sizes_traced(ours, tracer, in_arithmetic=False) as call:
            items = _along_each_path(call, names, sizes, read, tracer)
    if not (tracer.has_negated_a_test or tracer.has_met_sympy):
        _check_on_integers(function, len(names), sizes, items, read)
    return items, tracer.symbols


def _check_on_integers(
    function: Callable[..., Any], rank: int, sizes: Sequence[str], items: Items, read: _Read
) -> None:
    """No tracer sees a function look at the type or the text of an index, but a plain call does."""
    given = dict.fromkeys(sizes, 3)
    for point in ([0] * rank, [1] * rank, [*range(13, 13 + rank)]):
        try:
            actual = read(function(*point, **given), Tracer())
            traced = evaluate([item for item in items if item is not None], point, given)
        except Exception:  # the index may lie outside the domain, or a size have no value
            continue
        values = tuple([item for item in actual if item is not None])
        if values != traced and all(isinstance(value, int) for value in values):
            raise IndexAlgError(
                f"the function gives {values} for the integers {tuple(point)}, but {traced} when "
                "it is traced; it must not look at the type or the text of an index"
            )


def _along_each_path(
    call: Callable[..., Any],
    names: Sequence[str],
    sizes: Sequence[str],
    read: _Read,
    tracer: Tracer,
) -> Items:
    indices = [Traced(index(position), tracer) for position in range(len(names))]
    keywords = {name: Traced(size(name), tracer) for name in sizes} if sizes else {}
    try:
        return tracer.along_each_path(lambda: read(call(*indices, **keywords), tracer))
    except Exception as error:
        if tracer.refusal is not None:
            raise tracer.refusal from None
        if isinstance(error, IndexAlgError | RecursionError):
            raise
        if not tracer.taken and not isinstance(error, _SIGNS_OF_TRACING):
            raise
        path = f" where {claim_text(conjunction(tracer.taken), names)}" if tracer.taken else ""
        raise IndexAlgError(
            f"the function cannot be traced{path}: {str(error) or type(error).__name__}"
        ) from error


def _with_our_extremes(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with the builtin `min` and `max` read as they are in text, and not as `if`s."""
    names = function.__code__.co_names if type(function) is types.FunctionType else ()
    if "min" not in names and "max" not in names:
        return function
    namespace = _EXTREMES | function.__globals__
    copy = types.FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _in_place_of(builtin: Callable[..., Any], op: Operator) -> Callable[..., Any]:
    def min_or_max(*values: Any, **options: Any) -> Any:
        if (
            options
            or len(values) < 2
            or not any(isinstance(v, Traced | sympy.Expr) for v in values)
        ):
            return builtin(*values, **options)
        return _fold(functools.partial(apply, op), builtin, list(values))

    return min_or_max


_EXTREMES = {"min": _in_place_of(min, MIN), "max": _in_place_of(max, MAX)}
_SIGNS_OF_TRACING = TypeError, AttributeError, LookupError, ZeroDivisionError, sympy.SympifyError


def _read_claim(value: Any, reader: Reader) -> Claim:
    if isinstance(value, Traced):
        read_operand(value, reader)  # refuses an index of another map
        return value.claim
    return Comparison(int(value), "!=") if isinstance(value, int) else reader.claim(value)


def call_on_traced(
    values: list[Any], function: Callable[[list[Expr], Reader], tuple[Expr, ...]]
) -> tuple[Any, ...]:
    """`function` of expressions: traced if one of `values` is, else as results."""
    traced = next((value for value in values if isinstance(value, Traced)), None)
    reader = Tracer() if traced is None else traced.reader
    exprs = function([read_operand(value, reader) for value in values], reader)
    return reader.results(exprs) if traced is None else tuple(Traced(e, reader) for e in exprs)


def _fold(binary: Binary, on_floats: Callable[[Any, Any], Any], values: list[Any]) -> Any:
    if not any(isinstance(value, np.ndarray) for value in values):
        return call_on_traced(values, lambda exprs, _: (functools.reduce(binary, exprs),))[0]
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


def _applied(op: Operator, values: list[Any], symbols: Mapping[str, Sympy]) -> Any:
    if any(isinstance(value, np.ndarray | list | range) for value in values):
        return at_arrays([apply(op, *map(index, range(len(values))))], values)[0]

    def on_exprs(exprs: list[Expr], reader: Reader) -> tuple[Expr, ...]:
        adopt_all(reader.symbols, symbols)
        return (apply(op, *exprs),)

    return call_on_traced(values, on_exprs)[0]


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
    return _applied(ISQRT, [value], {})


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
        test = reader.claim(condition) if is_doubtful else _read_claim(condition, reader)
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


class TableLookup(NamedTable):
    """What `table` gives. `t[i]`, `t[i, j]` and `t[i][j]` look up an entry, and `len` works."""

    def __init__(
        self, table: Table, symbols: Mapping[str, Sympy], position: tuple[Any, ...] = ()
    ) -> None:
        # Stored pickles name this class and hold these fields, though not all hold `symbols`.
        self._entries = table
        self._position = position
        self.symbols = symbols

    @property
    def table(self) -> Table:
        return self._entries

    def __getitem__(self, more: Any) -> Any:
        position = (*self._position, *(more if isinstance(more, tuple) else (more,)))
        rank = len(self.table.shape)
        if len(position) > rank:
            raise IndexAlgError(f"the table has rank {rank}, and the position {len(position)}")
        if len(position) < rank:
            return TableLookup(self.table, dict(self.symbols), position)
        return _applied(self.table.lookup, list(position), self.symbols)

    def __len__(self) -> int:
        if not isinstance(extent := self.table.shape[len(self._position)], int):
            raise IndexAlgError(f"the table {self.table.text} has no constant length")
        return extent

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return table_text(self.table)
