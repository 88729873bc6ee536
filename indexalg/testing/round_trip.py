"""Check a layout, or hand-written code for it, against a listing of every index."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

from indexalg.arrays.views import as_array
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import size_names
from indexalg.expr.printing import sizes_text
from indexalg.expr.symbols import Sympy, name_of
from indexalg.index_map import IndexMap, formula_of
from indexalg.layout import Layout, analysis_of
from indexalg.testing.table import PADDING, Table, as_point, first_true, mapped

Sizes = Mapping[str, int]
Function = Callable[..., Any]

_SAMPLED_SIZES = 40
_CHECKED_SIZES = 8
_CELLS_PER_SAMPLE = 1 << 16


def assert_round_trip(
    layout: Layout,
    *,
    inverse: Function | IndexMap | str | None = None,
    padding: Function | None = None,
    pack: Function | None = None,
    unpack: Function | None = None,
    pad_value: Any = 0,
    dtype: Any = "int64",
    sizes: Sizes | None = None,
) -> None:
    """Check the shape, inverse, padding, `pack` and `unpack` of `layout` by listing every index.

    An `AssertionError` names the first index or cell that is wrong. Functions of your own are
    checked too: `inverse(*cell)` gives a logical index, `padding(*cell)` a truth value,
    `pack(array)` an array padded with `pad_value` (`None`: with anything), and `unpack(packed)` the
    logical array. A symbolic layout is checked at `sizes`, or at several small ones; a function
    that has a parameter named after a size, or `pad_value`, is passed it.

    >>> layout = Layout("i -> i // 4, i % 4", [6])
    >>> assert_round_trip(layout, inverse=lambda outer, inner: [4 * outer + inner])
    >>> assert_round_trip(layout, padding=lambda outer, inner: 4 * outer + inner > 6)
    Traceback (most recent call last):
    AssertionError: padding= is wrong at the cell (1, 2), which is padding: it gives False
      layout: Layout('lambda i: [i//4, i % 4]', (6,))
    """
    __tracebackhide__ = True
    analysis_of(layout, "assert_round_trip")
    if isinstance(inverse, str):
        inverse = IndexMap.parse(inverse)
    own = {"inverse": inverse, "padding": padding, "pack": pack, "unpack": unpack}
    for name, given in own.items():
        is_misplaced = isinstance(given, IndexMap) and name != "inverse"
        if given is not None and (is_misplaced or not callable(given)):
            raise IndexAlgError(f"{name}= must be a function, not {given!r:.100}")
    for chosen in _sizes_to_check(layout, sizes):
        try:
            checker = _Checker(layout, chosen, dtype)
            checker.check_derived()
            checker.check_own(own, pad_value)
        except AssertionError as failure:
            when = f" at {sizes_text(chosen)}" if chosen else ""
            message = f"{failure}\n  layout: {layout!r:.600}{when}"
            raise AssertionError(message) from failure.__cause__


def _sizes_to_check(layout: Layout, sizes: Sizes | None) -> list[Sizes]:
    if sizes is not None:
        if not isinstance(sizes, Mapping):
            raise IndexAlgError(f"sizes must be a dict such as {{'n': 50}}, not {sizes!r:.100}")
        named = {str(name): value for name, value in sizes.items()}
        if missing := analysis_of(layout.bind(**named)).size_names:
            raise IndexAlgError(f"sizes= needs a value for {', '.join(missing)}")
        return [named]
    found = analysis_of(layout)
    if not found.size_names:
        return [{}]
    _ = layout.transformed_shape  # a refusal here says which layout it is about
    small: list[Sizes] = [
        {name: sample.get(name, 1) for name in found.size_names}
        for sample in found.domain.sample_sizes(found.formula.outputs, _SAMPLED_SIZES)
        if math.prod(evaluate(found.transformed_shape, (), sample)) <= _CELLS_PER_SAMPLE
    ]
    if not small:
        raise IndexAlgError(f"no small sizes suit {layout!r:.400}; choose some with sizes=")
    return small[:: -(-len(small) // _CHECKED_SIZES)]


def _at(result: Sympy, sizes: Sizes) -> Sympy:
    """A result of the library, with its sizes bound."""
    if isinstance(result, int):
        return result
    named = {symbol: name_of(symbol) for symbol in result.free_symbols}
    return result.xreplace({s: sympy.Integer(sizes[n]) for s, n in named.items() if n in sizes})


class _Checker:
    """Compares one layout, at one choice of its sizes, with its table."""

    def __init__(self, layout: Layout, sizes: Sizes, dtype: Any) -> None:
        self._layout, self._sizes, self._dtype = layout, sizes, dtype
        self._bound = layout.bind(**sizes) if sizes else layout
        shape = tuple([max(int(_at(extent, sizes)), 0) for extent in layout.transformed_shape])
        self._table = Table(self._bound, shape)

    def check_derived(self) -> None:
        layout, bound, table = self._layout, self._bound, self._table
        try:
            inverse, padding, count = layout.inverse, layout.padding, layout.padding_count
        except UndecidedError:
            count = bound.padding_count  # there is no formula to check, but repacking works
        else:
            self._check_inverse("layout.inverse", self._by_map(inverse))
            test = sympy.lambdify(inverse.initial_indices, _at(padding, self._sizes), "numpy")
            flags = np.broadcast_to(test(*table.cells.T), len(table.cells))
            self._check_padding("layout.padding", flags)
        if (count := _at(count, self._sizes)) != (listed := (table.owners == PADDING).sum()):
            raise AssertionError(f"layout.padding_count is {count}, but {listed} cells are padding")
        mask = _shaped("layout.padding_mask", bound.padding_mask(), table.transformed_shape)
        self._check_padding("layout.padding_mask", mask.ravel())
        self._check_pack("layout.pack", lambda array: bound.pack(array, -1), -1, np.int64)
        self._check_unpack("layout.unpack", bound.unpack, np.int64)

    def check_own(self, own: Mapping[str, Any], pad_value: Any) -> None:
        table, sizes = self._table, self._sizes
        if isinstance(inverse := own["inverse"], IndexMap):
            self._check_inverse("inverse=", self._by_map(inverse))
        elif inverse is not None:
            self._check_inverse("inverse=", self._at_cells("inverse=", inverse, table.targets))
        if own["padding"] is not None:
            flags = self._at_cells("padding=", own["padding"], table.cells)
            self._check_padding("padding=", np.array([bool(flag) for flag in flags], dtype=bool))
        if own["pack"] is not None:
            self._check_own_pack(own["pack"], pad_value)
        if own["unpack"] is not None:
            self._check_unpack("unpack=", _own("unpack=", own["unpack"], 1, sizes), self._dtype)

    def _check_own_pack(self, pack: Function, pad_value: Any) -> None:
        takers = [
            parameter.name
            for parameter in _parameters(pack, 1)
            if parameter.name not in self._sizes
            and (parameter.name == "pad_value" or parameter.default is parameter.empty)
        ]
        values = [pad_value]
        if takers and pad_value is not None:
            values.append(0 if pad_value == 1 else 1)  # catches a packer that ignores the argument
        for value in values:
            offered = dict(self._sizes)
            if takers:
                offered[takers[0]] = 0 if value is None else value
            self._check_pack("pack=", _own("pack=", pack, 1, offered), value, self._dtype)

    def _by_map(self, inverse: IndexMap) -> list[Any]:
        known = size_names(formula_of(inverse).outputs)
        bound = inverse.subs({name: n for name, n in self._sizes.items() if name in known})
        return list(mapped(bound, self._table.targets).tolist())

    def _at_cells(self, name: str, function: Function, cells: Any) -> list[Any]:
        call = _own(name, function, cells.shape[1], self._sizes)
        return [call(*cell) for cell in cells.tolist()]

    def _check_inverse(self, name: str, results: list[Any]) -> None:
        table = self._table
        for cell, index, result in zip(table.targets, table.indices.tolist(), results):
            found = np.atleast_1d(result).tolist() if type(result) is not list else result
            if found != index:
                raise AssertionError(
                    f"{name} is wrong at the cell {as_point(cell)}, which holds the index "
                    f"{tuple(index)}: it gives {tuple(found)}"
                )

    def _check_padding(self, name: str, flags: Any) -> None:
        if (cell := first_true(flags != (self._table.owners == PADDING))) is not None:
            raise AssertionError(
                f"{name} is wrong at {self._table.describe(cell)}: it gives {flags[cell]}"
            )

    def _elements(self, pad_value: Any, dtype: Any) -> Any:
        """A value for each index, all different, and none of them 0 or the pad value."""
        count = len(self._table.indices)
        numbers = np.arange(1, count + 2)
        numbers = numbers[numbers != pad_value][:count]
        try:
            with np.errstate(over="ignore"):
                elements = numbers.astype(dtype)
        except TypeError as error:
            raise IndexAlgError(f"dtype= is no dtype: {error}") from None
        if (elements != numbers).any():
            raise IndexAlgError(f"{elements.dtype} cannot tell {count} elements apart")
        return elements

    def _packed(self, elements: Any, pad_value: Any) -> Any:
        return np.append(elements, np.array(pad_value).astype(elements.dtype))[self._table.owners]

    def _check_pack(self, name: str, pack: Function, pad_value: Any, dtype: Any) -> None:
        table, elements = self._table, self._elements(pad_value, dtype)
        result = pack(elements.reshape(table.shape).copy())
        found = _shaped(name, result, table.transformed_shape).ravel()
        expected = self._packed(elements, 0 if pad_value is None else pad_value)
        both_are_nan = (found != found) & (expected != expected)
        is_wrong = (found != expected) & ~both_are_nan
        if pad_value is None:
            is_wrong &= table.owners != PADDING
        if (cell := first_true(is_wrong)) is not None:
            wanted = f", not the pad value {pad_value}" if table.owners[cell] == PADDING else ""
            raise AssertionError(
                f"{name} is wrong at {table.describe(cell)}: "
                f"it has {self._value(found[cell], elements, pad_value)}{wanted}"
            )

    def _check_unpack(self, name: str, unpack: Function, dtype: Any) -> None:
        table, elements = self._table, self._elements(0, dtype)
        result = unpack(self._packed(elements, 0).reshape(table.transformed_shape))
        found = _shaped(name, result, table.shape).ravel()
        if (k := first_true(found != elements)) is not None:
            raise AssertionError(
                f"{name} is wrong at the index {as_point(table.indices[k])}, which is in the cell "
                f"{as_point(table.targets[k])}: it has {self._value(found[k], elements, 0)}"
            )

    def _value(self, value: Any, elements: Any, pad_value: Any) -> str:
        if (k := first_true(elements == value)) is not None:
            return f"the element of the index {as_point(self._table.indices[k])}"
        return f"the pad value {value}" if value == pad_value else f"the value {value}"


def _shaped(name: str, result: Any, shape: tuple[int, ...]) -> Any:
    if result is None:
        raise AssertionError(f"{name} returns None, not an array of the shape {shape}")
    array = np.asarray(as_array(result))
    if array.shape != shape:
        raise AssertionError(f"{name} gives the shape {array.shape}, not {shape}")
    return array


def _parameters(function: Function, given: int) -> list[inspect.Parameter]:
    """What `function` takes by name after `given` arguments."""
    try:
        listed = list(inspect.signature(function).parameters.values())
    except ValueError:  # written in C
        return []
    positional = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = [p for p in listed if not any(p is each for each in positional[:given])]
    return [p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _own(name: str, function: Function, given: int, offered: Mapping[str, Any]) -> Function:
    """A user's function, passed what it names of `offered`. If it raises, the check fails."""
    keywords = {p.name: offered[p.name] for p in _parameters(function, given) if p.name in offered}

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            where = f" at the cell {arguments}" if all(type(a) is int for a in arguments) else ""
            raise AssertionError(f"{name} raises {error!r:.300}{where}") from error

    return call
