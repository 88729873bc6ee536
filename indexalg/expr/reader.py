"""One way in for whatever a caller passes as an expression, a condition, a range or a shape."""

from __future__ import annotations

import abc
import functools
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
import sympy

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_sizes, substitute, within_limits
from indexalg.expr.conditions import Claim, Condition, tidied
from indexalg.expr.form import Expr, size_names
from indexalg.expr.from_sympy import Multiply, SympyReader
from indexalg.expr.from_text import TextReader, is_claim, limited
from indexalg.expr.from_tvm import TvmReader, adopt_variable, is_tvm_claim, tvm_kind
from indexalg.expr.symbols import Symbols, Sympy, adopt, adopt_all, name_of
from indexalg.expr.tables import Table
from indexalg.expr.to_sympy import SympyBuilder

ExprLike: TypeAlias = Any  # an int, a numpy integer, text, or an expression of sympy or TVM


@functools.lru_cache(maxsize=512)
def _sizes_only(text: str) -> tuple[Expr, Set[str]]:
    reader = TextReader(limited(text), {})
    return reader.expr(reader.tree), reader.sizes_read


def is_iterable(value: Any) -> bool:
    return np.iterable(value) and not tvm_kind(value)  # TVM's expressions can be indexed


def sequence(values: Any, what: str) -> list[Any]:
    if not isinstance(values, (list, tuple)) and (
        isinstance(values, str | bytes | Mapping | Set | range) or not is_iterable(values)
    ):
        raise IndexAlgError(f"{what} must be a list or a tuple, not {quoted(values)}")
    try:
        return list(values)
    except (RuntimeError, TypeError) as error:  # as from an array that cannot be iterated
        raise IndexAlgError(f"{what} must be a list or a tuple: {error}") from None


def integer_at_least(least: int, value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise IndexAlgError(f"{what} must be an integer of at least {least}, not {quoted(value)}")
    return int(value)


class NamedTable(abc.ABC):
    """A table as `assume=` carries it, with the caller's own symbols for its sizes."""

    symbols: Mapping[str, Sympy] = MappingProxyType({})

    @property
    @abc.abstractmethod
    def table(self) -> Table: ...


class Reader:
    """Reads the arguments of one call, in which one name is one symbol."""

    def __init__(
        self,
        symbols: Symbols | None = None,
        indices: Mapping[str, Expr] | None = None,
        multiply: Multiply = operator.mul,
    ) -> None:
        self.symbols: Symbols = dict(symbols or {})
        self.indices = indices or {}
        self.tables: dict[str, Table] = {}  # those that its texts may name
        self.sizes_read: set[str] = set()  # in text, those that cancel too
        self.variables: dict[str, Any] = {}  # TVM's, by name
        self.has_widened = False  # whether some of those were cast up
        self._multiply = multiply

    def name(self, key: Any) -> str | None:
        """The name of an index or a size that is given as text, as a symbol or as a `Var`."""
        if isinstance(key, sympy.Symbol):
            return adopt(self.symbols, key)
        if kind := tvm_kind(key):
            variable = key.var if kind == "IterVar" else key
            return adopt_variable(self.variables, variable) if kind in ("Var", "IterVar") else None
        return name_of(key.strip()) if isinstance(key, str) else None

    def _text(self, value: str) -> TextReader:
        text = TextReader(limited(value), self.indices, self._multiply, self.tables)
        text.sizes_read = self.sizes_read
        return text

    @depth_limited
    def expr(self, value: ExprLike) -> Expr:
        if isinstance(value, str):
            if not self.indices and not self.tables and self._multiply is operator.mul:
                expr, names = _sizes_only(value)
                self.sizes_read |= names
                return expr
            text = self._text(value)
            return text.expr(text.tree)
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return within_limits(int(value))
        if isinstance(value, sympy.Basic):
            return SympyReader(self.symbols, self.indices, self._multiply).expr(value)
        if tvm_kind(value):
            tvm = TvmReader(self.variables, self.indices, self._multiply)
            expr = tvm.expr(value)
            self.has_widened |= tvm.has_both_types
            return expr
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return self.expr(value.item())
        if isinstance(value, float | np.floating):
            raise IndexAlgError(f"{value} is a float, and index arithmetic is on integers")
        raise IndexAlgError(f"{quoted(value)} is no integer, sympy expression or text")

    def declare(self, assume: Any, tables: Iterable[Table] = ()) -> None:
        """Let texts name the tables that `assume` carries, and the declared ones of `tables`."""
        for table in tables:
            if table.declaration and table.declaration.dtype:
                self._add_table(table)
        if isinstance(assume, (list, tuple, Set)):
            for each in assume:
                self.declare(each)
        elif isinstance(assume, NamedTable):
            if assume.table.declaration is None:
                raise IndexAlgError("assume= carries only a table that is declared by its name")
            self._add_table(assume.table)
            adopt_all(self.symbols, assume.symbols)

    def _add_table(self, table: Table) -> None:
        if self.tables.setdefault(table.text, table) is not table:
            raise IndexAlgError(f"two different tables are named {table.text!r}")

    @depth_limited
    def conditions(self, values: Any, what: str = "assume") -> Condition:
        """All of `values`, which is one condition or several."""
        if (isinstance(values, (list, tuple)) and not values) or isinstance(values, NamedTable):
            return []
        if isinstance(values, bool | np.bool_ | str | sympy.Basic) or tvm_kind(values):
            return tidied([self.claim(values)])
        items = sorted(values, key=str) if isinstance(values, Set) else sequence(values, what)
        return [claim for item in items for claim in self.conditions(item, what)]

    @depth_limited
    def claim(self, value: Any) -> Claim:
        if isinstance(value, bool | np.bool_):
            raise IndexAlgError(
                f"the condition is Python's {value}, which == and != give on sympy expressions "
                "without looking at their values; write it as text, or with sympy.Eq or sympy.Ne"
            )
        if isinstance(value, str):
            text = self._text(value)
            return text.claim(text.tree)
        if isinstance(value, sympy.Basic):
            return SympyReader(self.symbols, self.indices).claim(value)
        if tvm_kind(value):
            tvm = TvmReader(self.variables, self.indices)
            claim = tvm.claim(value)
            self.has_widened |= tvm.has_both_types
            return claim
        raise IndexAlgError(f"{quoted(value)} is no condition; write it as text or with sympy")

    def is_claim(self, value: Any) -> bool:
        """Whether `value` is true or false, and no number."""
        if isinstance(value, str):
            return is_claim(self._text(value).tree)
        is_boolean = isinstance(value, bool | np.bool_ | sympy.logic.boolalg.Boolean)
        return (is_boolean and not isinstance(value, sympy.Symbol)) or is_tvm_claim(value)

    def extent(self, value: ExprLike) -> Expr:
        if type(value) is int and 0 <= value <= sys.maxsize:
            return value
        extent = self.expr(value)
        if isinstance(extent, int) and extent < 0:
            raise IndexAlgError(f"the extent {extent} is negative")
        return extent

    def shape(self, values: Any) -> tuple[Expr, ...]:
        return tuple(map(self.extent, sequence(values, "a shape")))

    def range(self, value: Any) -> tuple[Expr, Expr]:
        """The start and the stop of a `Range`, ours or TVM's, a Python `range` or an extent."""
        if type(value) is int:
            return 0, self.extent(value)
        if isinstance(value, Range):
            return self.expr(value.start), self.expr(value.stop)
        if tvm_kind(value) == "Range":
            start = self.expr(value.min)
            return start, start + self.extent(value.extent)
        if isinstance(value, range):
            if value.step != 1:
                raise IndexAlgError(f"{value} has a step; write the stride into the map")
            return value.start, value.start + self.extent(value.stop - value.start)
        if isinstance(value, list | tuple):
            raise IndexAlgError(
                f"{quoted(value)} is no range; write Range(start, stop) or an extent"
            )
        return 0, self.extent(value)

    def bindings(self, values: Any, known: Sequence[str] | None = None) -> dict[str, Expr]:
        """The values that a caller gives to sizes, by name or by symbol."""
        if not isinstance(values, Mapping):
            raise IndexAlgError(
                f"sizes are bound with a dict such as {{'t': 16}}, not {quoted(values)}"
            )
        bound = {}
        for key, value in values.items():
            name = self.name(key) or str(key)
            if known is not None and name not in known:
                raise IndexAlgError(
                    f"there is no size {name!r}; the sizes are: {', '.join(known) or 'none'}"
                )
            bound[name] = self.expr(value)
        return bound

    def results(self, exprs: Iterable[Expr]) -> tuple[Sympy, ...]:
        """`exprs`, which hold no index, in the caller's own symbols."""
        return SympyBuilder(self.symbols).results(exprs)


class Range:
    """The integers from `start` up to, but without, `stop`. Unlike `range`, it may be symbolic.

    Args:
        start: The first value, as an expression.
        stop: One past the last.

    Raises:
        IndexAlgError: An end is no integer expression, or the extent is a negative constant.

    >>> Range(2, "n").extent
    n - 2
    """

    def __init__(self, start: ExprLike, stop: ExprLike) -> None:
        reader = Reader()
        self._start, self._stop = reader.expr(start), reader.expr(stop)
        self._symbols = reader.symbols
        if isinstance(extent := self._stop - self._start, int) and extent < 0:
            raise IndexAlgError(f"{self} has the negative extent {extent}")

    @classmethod
    def from_min_extent(cls, min: ExprLike, extent: ExprLike) -> Range:
        """Make a range from its first value and its length, as TVM does.

        Args:
            min: The first value, as an expression.
            extent: How many values there are.

        Returns:
            `Range(min, min + extent)`.

        Raises:
            IndexAlgError: As `Range` does.

        >>> Range.from_min_extent("k", 4)
        Range(k, k + 4)
        """
        reader = Reader()
        start = reader.expr(min)
        return make_range(start, start + reader.extent(extent), reader.symbols)

    @property
    def start(self) -> Sympy:
        """The first value."""
        return SympyBuilder(self._symbols).result(self._start)

    @property
    def stop(self) -> Sympy:
        """One past the last value."""
        return SympyBuilder(self._symbols).result(self._stop)

    @property
    def extent(self) -> Sympy:
        """How many values there are: `stop - start`."""
        return SympyBuilder(self._symbols).result(self._stop - self._start)

    def subs(self, sizes: Mapping[Any, ExprLike]) -> Range:
        """Give values to sizes, all at once.

        Args:
            sizes: A dict from a size's name or sympy symbol to an expression. It may name others.

        Returns:
            A new `Range`. The other sizes stay symbolic.

        Raises:
            IndexAlgError: A value is no integer expression, or the extent becomes negative.

        >>> Range("k", "k + n").subs({"k": 2})
        Range(2, n + 2)
        """
        reader = Reader(self._symbols)
        ends = substitute([self._start, self._stop], for_sizes(reader.bindings(sizes)))
        return Range(*reader.results(ends))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Range):
            return NotImplemented
        return (self.start, self.stop) == (other.start, other.stop)

    def __hash__(self) -> int:
        return hash((self._start, self._stop))

    def __repr__(self) -> str:
        return f"Range({self.start}, {self.stop})"

    # sympy's printers go by the name of a class, and would take this one for their own `Range`.
    def _latex(self, printer: Any) -> str:
        return rf"\left[{sympy.latex(self.start)},\ {sympy.latex(self.stop)}\right)"

    def _sympystr(self, printer: Any) -> Any:
        return printer.emptyPrinter(repr(self))

    _sympyrepr = _pretty = _sympystr

    def __reduce__(self) -> tuple[object, ...]:
        return Range, (self.start, self.stop)


def make_range(start: Expr, stop: Expr, symbols: Symbols) -> Range:
    span = object.__new__(Range)
    own = {name: symbols[name] for name in size_names([start, stop]) if name in symbols}
    span.__dict__.update(_start=start, _stop=stop, _symbols=own)
    return span
