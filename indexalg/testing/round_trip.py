"""Check a layout, or hand-written code for it, against a listing of every index."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import sympy

from indexalg.errors import IndexAlgError, UndecidedError, quoted
from indexalg.expr.form import size_names
from indexalg.expr.printing import sizes_text
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Sympy, name_of
from indexalg.index_map import IndexMap, formula_of
from indexalg.inference.elements import first_true
from indexalg.inference.probing import PADDING
from indexalg.inference.trials import choose_sizes
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.testing.packers import CellTable, Filling, PackerCheck, as_point, mapped, shaped

SizeValues = Mapping[str, int]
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
    yours that has a parameter named after a size, or `pad_value`, is passed it.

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
            default, below, at and above each of its tiles.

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
    analysis_of(layout, "assert_round_trip")
    maps = {"forward": forward, "inverse": inverse}
    own = {name: IndexMap.parse(f) if isinstance(f, str) else f for name, f in maps.items()}
    own |= {"padding": padding, "pack": pack, "unpack": unpack}
    for name, given in own.items():
        is_misplaced = isinstance(given, IndexMap) and name not in maps
        if given is not None and (is_misplaced or not callable(given)):
            raise IndexAlgError(f"{name}= must be a function, not {quoted(given)}")
    words = words_of(layout)
    filling = Filling.of(dtype, words, pad_value)
    for chosen in _sizes_to_check(layout, sizes):
        try:
            checker = _Checker(layout, chosen)
            checker.check_derived()
            checker.check_own(own, filling)
        except AssertionError as failure:
            when = f" at {sizes_text(chosen)}" if chosen else ""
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
    if not analysis.size_names:
        return [{}]
    with analysis.refusals():
        _ = analysis.transformed_shape  # a layout that has none is refused for that reason
        if not (chosen := choose_sizes(analysis)):
            raise IndexAlgError("no small sizes suit this layout; choose some with sizes=")
    return [*chosen]


def _read_sizes(layout: Layout, sizes: Any) -> SizeValues:
    named = {name_of(str(name)): _size_value(name, value) for name, value in sizes.items()}
    if missing := analysis_of(layout.bind(**named)).size_names:
        raise IndexAlgError(f"sizes= needs a value for {', '.join(missing)}")
    return named


def _size_value(name: object, given: Any) -> int:
    value = Reader().expr(given)
    if not isinstance(value, int):
        raise IndexAlgError(f"sizes= needs an integer for {name}, not {quoted(given)}")
    return value


def _at(result: Sympy, sizes: SizeValues) -> Sympy:
    """A result of the library, with its sizes bound."""
    if isinstance(result, int):
        return result
    named = {symbol: name_of(symbol) for symbol in result.free_symbols}
    return result.xreplace({s: sympy.Integer(sizes[n]) for s, n in named.items() if n in sizes})


class _Checker:
    """Compares one layout, at one choice of its sizes, with its table."""

    def __init__(self, layout: Layout, sizes: SizeValues) -> None:
        self._layout, self._sizes, self._words = layout, sizes, words_of(layout)
        self._bound = layout.bind(**sizes) if sizes else layout
        shape = tuple([max(int(_at(extent, sizes)), 0) for extent in layout.transformed_shape])
        self._table = CellTable(self._bound, shape)

    def check_derived(self) -> None:
        layout, bound, table = self._layout, self._bound, self._table
        try:
            inverse, padding, count = layout.inverse, layout.padding, layout.padding_count
        except UndecidedError:
            count = bound.padding_count  # there is no formula to check, but repacking works
        else:
            name = "layout.inverse"
            self._check_inverse(name, self._results(name, inverse, table.targets))
            test = sympy.lambdify(inverse.initial_indices, _at(padding, self._sizes), "numpy")
            flags = np.broadcast_to(test(*table.cells.T), len(table.cells))
            self._check_padding("layout.padding", flags)
        if (count := _at(count, self._sizes)) != (listed := (table.owners == PADDING).sum()):
            raise AssertionError(f"layout.padding_count is {count}, but {listed} cells are padding")
        if (count := self._count()) != len(table.indices):
            raise AssertionError(f"layout.count is {count}, not {len(table.indices)}")
        mask = shaped("layout.padding_mask", bound.padding_mask(), table.transformed_shape)
        self._check_padding("layout.padding_mask", mask.ravel())
        words = self._words
        filling = Filling.of("int64", words, 1 if words and not words.is_signed else -1)
        series = filling.numbered(len(table.box))
        check = PackerCheck("layout.pack", table, words, filling)
        check.pack(lambda array: bound.pack(array, filling.pad_value), series)
        PackerCheck("layout.unpack", table, words, filling).unpack(bound.unpack, series, 0)

    def _count(self) -> Sympy:
        try:
            return _at(self._layout.count, self._sizes)
        except UndecidedError:
            return self._bound.count

    def check_own(self, own: Mapping[str, Any], filling: Filling) -> None:
        table, sizes = self._table, self._sizes
        if own["forward"] is not None:
            self._check_forward(self._results("forward=", own["forward"], table.indices))
        if own["inverse"] is not None:
            self._check_inverse(
                "inverse=", self._results("inverse=", own["inverse"], table.targets)
            )
        if own["padding"] is not None:
            flags = self._results("padding=", own["padding"], table.cells)
            self._check_padding("padding=", np.array([_truth(flag) for flag in flags], dtype=bool))
        if own["pack"] is not None:
            self._check_own_pack(own["pack"], filling)
        if own["unpack"] is not None:
            unpack = _own("unpack=", own["unpack"], 1, sizes)
            for series in filling.series(len(table.box)):
                PackerCheck("unpack=", table, self._words, filling).unpack(unpack, series)

    def _check_own_pack(self, pack: IndexFunction, filling: Filling) -> None:
        takers = [
            parameter.name
            for parameter in _parameters(pack, 1)
            if parameter.name not in self._sizes
            and (parameter.name == "pad_value" or parameter.default is parameter.empty)
        ]
        fillings = [filling]
        if takers and filling.pad_value is not None:
            # A second pad value catches a packer that ignores its argument.
            fillings.append(filling._replace(pad_value=0 if filling.pad_value == 1 else 1))
        for each in fillings:
            offered = dict(self._sizes)
            if takers:
                offered[takers[0]] = 0 if each.pad_value is None else each.pad_value
            check = PackerCheck("pack=", self._table, self._words, each)
            for series in each.series(len(self._table.box)):
                check.pack(_own("pack=", pack, 1, offered), series)

    def _results(self, name: str, function: IndexFunction | IndexMap, points: Any) -> list[Any]:
        if not isinstance(function, IndexMap):
            call = _own(name, function, points.shape[1], self._sizes)
            return [call(*point) for point in points.tolist()]
        known = size_names(formula_of(function).outputs)
        bound = function.subs({size: n for size, n in self._sizes.items() if size in known})
        return list(mapped(bound, points).tolist())

    def _check_forward(self, results: list[Any]) -> None:
        table = self._table
        for k, (cell, result) in enumerate(zip(table.targets.tolist(), results)):
            if (actual := _as_index(result)) != cell:
                raise AssertionError(
                    f"forward= is wrong at the index {as_point(table.indices[k])}, which is in "
                    f"the cell {tuple(cell)}: it gives {tuple(actual)}"
                )

    def _check_inverse(self, name: str, results: list[Any]) -> None:
        table = self._table
        for k, (index, result) in enumerate(zip(table.indices.tolist(), results)):
            if (actual := _as_index(result)) != index:
                raise AssertionError(
                    f"{name} is wrong at the cell {as_point(table.targets[k])}, which holds the "
                    f"index {tuple(index)}: it gives {tuple(actual)}"
                )

    def _check_padding(self, name: str, flags: Any) -> None:
        if (cell := first_true(flags != (self._table.owners == PADDING))) is not None:
            raise AssertionError(
                f"{name} is wrong at {self._table.describe(cell)}: it gives {flags[cell]}"
            )


def _as_index(result: Any) -> list[Any]:
    """What index code gives, as a list; of one index it may give the bare number."""
    if isinstance(result, np.ndarray):
        result = result.tolist()
    if not isinstance(result, list | tuple):
        return list(result) if np.iterable(result) else [result]
    return [each.tolist() if isinstance(each, np.ndarray) else each for each in result]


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
    positional = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = [p for p in listed if not any(p is each for each in positional[:given])]
    return [p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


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
            raise AssertionError(f"{name} raises {error!r:.300}{where}") from error

    return call
