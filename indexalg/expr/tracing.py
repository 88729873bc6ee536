"""Read a Python function by calling it on operands that record what is done to them."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import sympy

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply
from indexalg.expr.branches import where_true
from indexalg.expr.conditions import Claim, Comparison, conjunction
from indexalg.expr.evaluate import at_arrays, evaluate
from indexalg.expr.form import Expr, index, size
from indexalg.expr.from_text import Binary, check_index_names
from indexalg.expr.operands import Items, Traced, Tracer, read_operand
from indexalg.expr.operators import MAX, MIN, Operator
from indexalg.expr.printing import claim_text, table_text
from indexalg.expr.reader import NamedTable, Reader
from indexalg.expr.symbols import SEPARATOR_NAME, Symbols, Sympy, adopt_all
from indexalg.expr.tables import Table
from indexalg.expr.traced_sizes import may_test, with_sizes_traced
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
        return [int(tracer.decide(read_claim(result, tracer)))]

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
        return folded(functools.partial(apply, op), list(values))

    return min_or_max


_EXTREMES = {"min": _in_place_of(min, MIN), "max": _in_place_of(max, MAX)}
_SIGNS_OF_TRACING = TypeError, AttributeError, LookupError, ZeroDivisionError, sympy.SympifyError


def read_claim(value: Any, reader: Reader) -> Claim:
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


def folded(binary: Binary, values: list[Any]) -> Any:
    return call_on_traced(values, lambda exprs, _: (functools.reduce(binary, exprs),))[0]


def applied(op: Operator, values: list[Any], symbols: Mapping[str, Sympy]) -> Any:
    if any(isinstance(value, np.ndarray | list | range) for value in values):
        return at_arrays([apply(op, *map(index, range(len(values))))], values)[0]

    def on_exprs(exprs: list[Expr], reader: Reader) -> tuple[Expr, ...]:
        adopt_all(reader.symbols, symbols)
        return (apply(op, *exprs),)

    return call_on_traced(values, on_exprs)[0]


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
        return applied(self.table.lookup, list(position), self.symbols)

    def __len__(self) -> int:
        if not isinstance(extent := self.table.shape[len(self._position)], int):
            raise IndexAlgError(f"the table {self.table.text} has no constant length")
        return extent

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return table_text(self.table)
