"""Check a layout, or hand-written code for it, against a listing of every index."""

from __future__ import annotations

import contextlib
import inspect
import math
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import sympy

from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.errors import IndexAlgError, UndecidedError, quoted
from indexalg.expr.form import size_names
from indexalg.expr.printing import sizes_text
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Sympy, name_of
from indexalg.expr.tables import integer_entries, table_of
from indexalg.index_map import IndexMap, formula_of
from indexalg.inference.probing import PADDING, Elements, first_true
from indexalg.inference.trials import choose_huge_sizes, choose_sizes, with_tables
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.limits import MAX_CHECKED_CELLS, MAX_SAMPLED_CELLS
from indexalg.testing.listing import CellSample, CellTable, Listing, as_point, mapped
from indexalg.testing.packers import Filling, PackerCheck, RaisedError, shaped

SizeValues = Mapping[str, Any]  # an integer for each size, and entries for each declared table
IndexFunction = Callable[..., Any]


def assert_round_trip(
    layout: Layout,
    *,
    forward: IndexFunction | IndexMap | str | None = None,
    inverse: IndexFunction | IndexMap | str | None = None,
    padding: IndexFunction | None = None,
    pack: IndexFunction | None = None,
    unpack: IndexFunction | None = None,
    pad_value: Any = 0,
    dtype: Any = "int64",
    sizes: SizeValues | Iterable[SizeValues] | None = None,
) -> None:
    """Check a layout, and any functions of your own for it, by listing every index.

    The layout's shape, inverse, padding, `pack` and `unpack` are always checked. A function of
    yours that has a parameter named after a size, a declared table or `pad_value` is passed it.
    Index functions are also tried on a sample of indices at sizes that overflow 32 bits.

    Args:
        layout: The `Layout`.
        forward: Your `forward(*index)`, which gives the cell; or an `IndexMap` or text.
        inverse: Your `inverse(*cell)`, which gives the logical index; or an `IndexMap` or text.
        padding: Your `padding(*cell)`, which is true on exactly the padding.
        pack: Your `pack(array)`, which gives the packed array: words, if the layout has `bits`.
        unpack: Your `unpack(packed)`, which gives the logical array, with anything at an index that
            `where=` does not store.
        pad_value: What `pack` must put in the padding, or `None` for anything.
        dtype: Of the arrays that your functions are given. A dtype of torch gives them tensors.
        sizes: Where to check a symbolic layout: a dict such as `{"n": 50}`, or a list of them. By
            default, below, at and above each of its tiles. A declared table that is left out gets
            random entries that keep its promises.

    Returns:
        `None`, if all is right.

    Raises:
        AssertionError: Something is wrong. The message names the first such index or cell.
        IndexAlgError: An argument is of the wrong kind, or the layout has no shape or is too large
            to list.

    >>> layout = Layout("i -> i // 4, i % 4", [6])
    >>> assert_round_trip(layout, inverse=lambda outer, inner: [4 * outer + inner])
    >>> assert_round_trip(layout, padding=lambda outer, inner: 4 * outer + inner > 6)
    Traceback (most recent call last):
    AssertionError: padding= is wrong at the cell (1, 2), which is padding: it gives False
      layout: Layout('lambda i: [i//4, i % 4]', (6,))
    """
    __tracebackhide__ = True
    analysis = analysis_of(layout, "assert_round_trip")
    maps = {"forward": forward, "inverse": inverse}
    own = {name: IndexMap.parse(f) if isinstance(f, str) else f for name, f in maps.items()}
    own |= {"padding": padding, "pack": pack, "unpack": unpack}
    for name, given in own.items():
        is_misplaced = isinstance(given, IndexMap) and name not in maps
        if given is not None and (is_misplaced or not callable(given)):
            raise IndexAlgError(f"{name}= must be a function, not {quoted(given)}")
    filling = Filling(Elements(dtype, words_of(layout)), pad_value)
    has_index_code = any(own[name] is not None for name in ("forward", "inverse", "padding"))
    may_sample = has_index_code and pack is None and unpack is None
    trials = [(chosen, False) for chosen in _sizes_to_check(layout, sizes)]
    if has_index_code and sizes is None and analysis.size_names:
        trials += [(chosen, True) for chosen in choose_huge_sizes(analysis)]
    for chosen, is_huge in trials:
        try:
            checker = _Checker(layout, chosen, own)
            if is_huge or (may_sample and MAX_CHECKED_CELLS < checker.size < MAX_SAMPLED_CELLS):
                checker.check_index_code(CellSample(checker.bound))
            else:
                checker.check_all(filling)
        except AssertionError as failure:
            if is_huge and isinstance(failure.__cause__, MemoryError):
                continue  # the function lists the layout, and the caller did not ask for this size
            when = f" at {sizes_text(chosen):.2000}" if chosen else ""
            message = f"{failure}\n  layout: {layout!r:.600}{when}"
            raise AssertionError(message) from failure.__cause__


def _sizes_to_check(
    layout: Layout, sizes: SizeValues | Iterable[SizeValues] | None
) -> list[SizeValues]:
    if sizes is not None:
        listed = list(sizes) if np.iterable(sizes) and not isinstance(sizes, Mapping) else [sizes]
        if not listed or not all(isinstance(each, Mapping) for each in listed):
            raise IndexAlgError(
                f"sizes must be a dict such as {{'n': 50}}, or a list of them, not {quoted(sizes)}"
            )
        return [_read_sizes(layout, each) for each in listed]
    analysis = analysis_of(layout)
    if not analysis.size_names and not analysis.tables:
        return [{}]
    with analysis.refusals():
        _ = analysis.transformed_shape  # a layout that has none is refused for that reason
        if not (chosen := choose_sizes(analysis)):
            raise IndexAlgError("no small sizes suit this layout; choose some with sizes=")
    return [*chosen]


def _read_sizes(layout: Layout, sizes: Any) -> SizeValues:
    analysis, named = analysis_of(layout), {}
    for key, given in sizes.items():
        if (name := name_of(str(key))) in analysis.tables:
            named[name] = integer_entries(given).tolist()
        elif isinstance(value := Reader().expr(given), int):
            named[name] = value
        else:
            raise IndexAlgError(f"sizes= needs an integer for {key}, not {quoted(given)}")
    numbers = {name: value for name, value in named.items() if name not in analysis.tables}
    for name in analysis.tables.keys() & named.keys():  # its shape gives the sizes in it
        numbers = solve_sizes(analysis.tables[name].shape, np.shape(named[name])) | numbers
    if missing := analysis_of(layout.bind(**numbers)).size_names:
        raise IndexAlgError(f"sizes= needs a value for {', '.join(missing)}")
    if (complete := with_tables(analysis, numbers | named, random.Random(0))) is None:
        raise IndexAlgError(
            f"no entries were drawn that keep the promises at {sizes_text(numbers)}; "
            "give the tables in sizes= too"
        )
    return complete


def _at(result: Sympy, sizes: SizeValues) -> Sympy:
    """A result of the library, with its sizes bound."""
    if isinstance(result, int):
        return result
    named = {symbol: name_of(symbol) for symbol in result.free_symbols}
    return result.xreplace({s: sympy.Integer(sizes[n]) for s, n in named.items() if n in sizes})


class _Checker:
    """Compares one layout, at one choice of its sizes and tables, with its listing.

    `own` has the caller's functions by name, or `None` for each that was not given.
    """

    def __init__(self, layout: Layout, sizes: SizeValues, own: Mapping[str, Any]) -> None:
        self._sizes, self._own, self._tables = sizes, own, analysis_of(layout).tables
        self.bound = layout.bind(**sizes) if sizes else layout
        self._layout = self.bound if self._tables else layout  # whose formulas are checked
        extents = self._layout.transformed_shape
        self._cells = tuple([max(int(_at(extent, sizes)), 0) for extent in extents])
        self.size = max(math.prod(self._cells), math.prod(self.bound.shape))

    def check_all(self, filling: Filling) -> None:
        table = CellTable(self.bound, self._cells)
        self._check_derived(table)
        self.check_index_code(table)
        if self._own["pack"] is not None:
            self._check_own_pack(table, self._own["pack"], filling)
        if self._own["unpack"] is not None:
            unpack = _own("unpack=", self._own["unpack"], 1, self._offered(filling.elements))
            PackerCheck("unpack=", table, filling).thoroughly(unpack, is_pack=False)

    def _offered(self, elements: Elements | None = None) -> dict[str, Any]:
        """Index code gets tables of int64. Beside `elements`, they are in their own dtype."""
        offered = dict(self._sizes)
        for name, table in self._tables.items():
            assert table.declaration is not None
            dtype = table.declaration.dtype if elements else np.int64
            entries = np.array(offered[name], dtype)
            offered[name] = elements.shared(entries) if elements else entries
        return offered

    def _check_derived(self, table: CellTable) -> None:
        layout, bound = self._layout, self.bound
        with contextlib.suppress(UndecidedError):  # no formula to check, but repacking works
            inverse, padding = layout.inverse, layout.padding
            self._check_map(table, "layout.inverse", inverse)
            test = sympy.lambdify(inverse.initial_indices, _at(padding, self._sizes), "numpy")
            flags = np.broadcast_to(test(*table.cells.T), len(table.cells))
            _check_padding(table, "layout.padding", flags)
        if (count := self._count("padding_count")) != (listed := (table.owners == PADDING).sum()):
            raise AssertionError(f"layout.padding_count is {count}, but {listed} cells are padding")
        if (count := self._count("count")) != len(table.indices):
            raise AssertionError(f"layout.count is {count}, not {len(table.indices)}")
        mask = shaped("layout.padding_mask", bound.padding_mask(), table.transformed_shape)
        _check_padding(table, "layout.padding_mask", mask.ravel())
        filling = Filling(Elements("int64", words_of(bound)), 0).other()
        series = filling.numbered(len(table.box))
        check = PackerCheck("layout.pack", table, filling)
        check.pack(lambda array: bound.pack(array, filling.pad_value), series)
        PackerCheck("layout.unpack", table, filling).unpack(bound.unpack, series, fill=0)

    def _count(self, name: str) -> Sympy:
        """By the layout's formula, if it has one."""
        try:
            return _at(getattr(self._layout, name), self._sizes)
        except UndecidedError:
            return getattr(self.bound, name)

    def check_index_code(self, table: Listing) -> None:
        for name in ("forward", "inverse"):
            if self._own[name] is not None:
                self._check_map(table, f"{name}=", self._own[name])
        if self._own["padding"] is not None:
            flags = self._results("padding=", self._own["padding"], table.cells)
            _check_padding(table, "padding=", np.array([_truth(flag) for flag in flags], bool))

    def _check_map(self, table: Listing, name: str, function: IndexFunction | IndexMap) -> None:
        """From the indices to their cells, or back."""
        given, wanted = table.targets, table.indices
        place = "the cell {}, which holds the index {}"
        if name == "forward=":
            given, wanted, place = wanted, given, "the index {}, which is in the cell {}"
        results = self._results(name, function, given)
        for k, (expected, actual) in enumerate(zip(wanted.tolist(), map(_as_index, results))):
            if actual != expected:
                where = place.format(as_point(given[k]), tuple(expected))
                raise AssertionError(f"{name} is wrong at {where}: it gives {tuple(actual)}")

    def _check_own_pack(self, table: CellTable, pack: IndexFunction, filling: Filling) -> None:
        takers = [
            parameter.name
            for parameter in _parameters(pack, 1)
            if parameter.name not in self._sizes
            and (parameter.name == "pad_value" or parameter.default is parameter.empty)
        ]
        # A second pad value catches a packer that ignores its argument.
        has_second = takers and filling.pad_value is not None
        for each in [filling, filling.other()] if has_second else [filling]:
            offered = self._offered(each.elements)
            if takers:
                offered[takers[0]] = 0 if each.pad_value is None else each.pad_value
            check = PackerCheck("pack=", table, each)
            check.thoroughly(_own("pack=", pack, 1, offered), is_pack=True)

    def _results(self, name: str, function: IndexFunction | IndexMap, points: Any) -> list[Any]:
        if not isinstance(function, IndexMap):
            call = _own(name, function, points.shape[1], self._offered())
            return [call(*point) for point in points.tolist()]
        values: dict[str, Any] = {
            n: table_of(v) if n in self._tables else v for n, v in self._sizes.items()
        }
        formula = formula_of(function).with_sizes(values, {})
        formula.check_rank(points.shape[1], f"what {name} is given")
        if sizes := size_names(formula.outputs):
            raise IndexAlgError(f"{name} has the size {sizes[0]}, which the layout does not have")
        return list(mapped(formula.outputs, points).tolist())


def _check_padding(table: Listing, name: str, flags: Any) -> None:
    if (cell := first_true(flags != (table.owners == PADDING))) is not None:
        raise AssertionError(f"{name} is wrong at {table.describe(cell)}: it gives {flags[cell]}")


def _as_index(result: Any) -> list[Any]:
    """What index code gives, as a list; of one index it may give the bare number."""
    if isinstance(result, np.ndarray):
        result = result.tolist()
    if not isinstance(result, list | tuple):
        return list(result) if np.iterable(result) else [result]
    return [each.tolist() if isinstance(each, np.ndarray | np.generic) else each for each in result]


def _truth(flag: Any) -> bool:
    try:
        return bool(flag)
    except (TypeError, ValueError):
        raise AssertionError(f"padding= gives {quoted(flag)}, which is no truth value") from None


def _parameters(function: IndexFunction, given: int) -> list[inspect.Parameter]:
    """What `function` takes by name after `given` arguments."""
    try:
        listed = list(inspect.signature(function).parameters.values())
    except ValueError:  # written in C
        return []
    either = [p for p in listed[given:] if p.kind == p.POSITIONAL_OR_KEYWORD]
    return either + [p for p in listed if p.kind == p.KEYWORD_ONLY]


def _own(
    name: str, function: IndexFunction, given: int, offered: Mapping[str, Any]
) -> IndexFunction:
    """A user's function, passed what it names of `offered`. If it raises, the check fails."""
    keywords = {p.name: offered[p.name] for p in _parameters(function, given) if p.name in offered}

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            point = "index" if name == "forward=" else "cell"
            where = f" at the {point} {arguments}" if all(type(a) is int for a in arguments) else ""
            raise RaisedError(f"{name} raises {error!r:.300}{where}") from error

    return call
