"""The `IndexMap` class: a function from logical to transformed indices."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import sympy

from indexalg.arrays.torch_library import unread
from indexalg.arrays.views import shape_of
from indexalg.budget import budgeted, depth_limited
from indexalg.errors import IndexAlgError, PaddingError, Point, UndecidedError, quoted
from indexalg.expr.conditions import FALSE
from indexalg.expr.form import index, size_names
from indexalg.expr.from_text import check_index_names, limited, read_map
from indexalg.expr.latex import map_latex
from indexalg.expr.printing import TablesApart, claim_text, map_text, sizes_text
from indexalg.expr.reader import ExprLike, Range, Reader, is_iterable, make_range, sequence
from indexalg.expr.symbols import (
    Symbols,
    Sympy,
    describe_symbol,
    plain_symbol,
    restore_symbol,
    restore_symbols,
)
from indexalg.expr.tables import Table
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.expr.tracing import read_outputs, takes_any_rank, trace
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis, Inverse
from indexalg.maps.binding import read_ranges
from indexalg.maps.composition import difference_between, simplified
from indexalg.maps.formula import Formula, Refusals
from indexalg.maps.shapes import tight_spans
from indexalg.repack.repacker import Repacker


class IndexMap:
    """A formula from logical to transformed indices. A `Layout` is such a map on a shape.

    A map is immutable, hashable and picklable, and `==` compares maps as written;
    `is_equivalent_to` compares their values.

    Args:
        initial_indices: The logical indices, as sympy symbols or names. Given alone, it is the
            whole map instead: text as for `parse`, or a function as for `from_func`.
        final_indices: An expression for each output. A name that is no index is a size.

    Raises:
        IndexAlgError: An index is repeated, or an output is no integer expression.

    >>> m = IndexMap("i -> i // 32, i % 32")
    >>> m == IndexMap(lambda i: divmod(i, 32)) == IndexMap(["i"], ["i // 32", "i % 32"])
    True
    >>> m(49), m.map_shape([50]), m.map_shape(["n"])
    ((1, 17), (2, 32), ((n + 31)//32, 32))
    """

    _formula: Formula
    _latest: tuple[object, Analysis] | None = None  # a shape and its inverse are asked for together

    @depth_limited
    def __init__(
        self, initial_indices: Any, final_indices: Iterable[ExprLike] | None = None
    ) -> None:
        if final_indices is None:
            self.__dict__["_formula"] = formula_of(initial_indices)
            return
        given = sequence(initial_indices, "initial_indices")
        reader = Reader()
        names = [name for each in given if (name := reader.name(each)) is not None]
        if len(names) < len(given):
            raise IndexAlgError(
                f"initial_indices must be sympy symbols or names, not {quoted(given)}"
            )
        check_index_names(names)
        reader.indices = {name: index(k) for k, name in enumerate(names)}
        is_one = isinstance(final_indices, str) or not is_iterable(final_indices)
        items = read_outputs(final_indices if is_one else list(final_indices), reader)
        formula = Formula.of_items(names, items, reader.symbols)
        initial = [
            reader.symbols.get(old, plain_symbol(new)) for old, new in zip(names, formula.names)
        ]
        self.__dict__["_formula"] = formula._replace(index_symbols=tuple(initial))

    @classmethod
    @depth_limited
    def from_func(
        cls, f: Callable[..., Any], ndim: int | None = None, *, inverse_index_map: Any = None
    ) -> IndexMap:
        """Make a map by tracing a Python function of the indices.

        Args:
            f: Returns a list of outputs. It may use integer operators, `if`, `min`, `max` and
                `table`. It runs once for each path through its `if`s. A keyword-only parameter with
                no default is a size.
            ndim: How many indices it takes; needed only if it takes `*args`.
            inverse_index_map: An inverse of your own, as a map, a function or text. It is verified
                whenever an inverse is asked for.

        Returns:
            The `IndexMap`, whose indices are named after the parameters of `f`.

        Raises:
            IndexAlgError: `f` cannot be traced, as when it uses `/` or looks up a plain list, or a
                rank does not match.

        >>> IndexMap.from_func(lambda n, c: [c // 16, n, c % 16])
        IndexMap.parse('lambda n, c: [c//16, n, c % 16]')
        >>> IndexMap.from_func(lambda *axes: axes[::-1], ndim=3)
        IndexMap.parse('lambda i0, i1, i2: [i2, i1, i0]')
        """
        formula = Formula.of_items(*trace(f, ndim))
        if inverse_index_map is not None:
            with Refusals(formula):
                formula = formula.with_inverse(formula_of(inverse_index_map, len(formula.outputs)))
        return index_map_of(formula, cls)

    @classmethod
    @budgeted
    def parse(cls, text: str) -> IndexMap:
        """Read a map from text, which is never evaluated.

        Args:
            text: Such as "lambda i, j: [j, i]" or "i, j -> j, i". A name that is no index is a
                size.

        Returns:
            The `IndexMap`.

        Raises:
            IndexAlgError: The text has neither form, or is not integer arithmetic.

        >>> IndexMap.parse("i, j -> j, i // t, i % t")
        IndexMap.parse('lambda i, j: [j, i//t, i % t]')
        """
        return index_map_of(Formula.of_items(*read_map(limited(text)), {}), cls)

    @property
    def initial_indices(self) -> tuple[Sympy, ...]:
        """The logical indices, as sympy symbols."""
        return self._formula.initial_indices

    @property
    def final_indices(self) -> tuple[Sympy, ...]:
        """The outputs, as expressions in `initial_indices` and the sizes.

        >>> IndexMap.parse("i -> 0, i // t, i % t").final_indices
        (0, i//t, i % t)
        """
        return self._final_indices

    @lazy
    def _final_indices(self) -> tuple[Sympy, ...]:
        formula = self._formula
        return SympyBuilder(formula.symbols, formula.initial_indices).results(formula.outputs)

    @property
    def axis_separators(self) -> tuple[int, ...]:
        """The position of each output that follows an `AXIS_SEPARATOR`.

        >>> IndexMap.parse("h, w, c -> c, h, AXIS_SEPARATOR, w").axis_separators
        (2,)
        """
        return self._formula.separators

    def map_indices(self, indices: Sequence[Any]) -> tuple[Any, ...]:
        """Evaluate the map at an index, or at arrays of indices.

        Args:
            indices: An expression or a numpy array of integers for each axis. Arrays broadcast
                together.

        Returns:
            A tuple with the value of each output. Arrays are `int64`, or hold Python integers where
                that could overflow.

        Raises:
            IndexAlgError: The rank does not match, a divisor is zero, a position is outside its
                table, or arrays are given while a size is unbound.

        >>> m = IndexMap.parse("i -> i // 4, i % 4")
        >>> m.map_indices([9]), m.map_indices(["k + 1"])
        ((2, 1), ((k + 1)//4, (k + 1) % 4))
        """
        with Refusals(self._formula, is_budgeted=False):
            return self._formula.at(indices)

    def __call__(self, *indices: Any) -> tuple[Any, ...]:
        """`m(i, j)` is `m.map_indices([i, j])`. It also works inside another map's lambda.

        >>> IndexMap.parse("i, j -> j, i // 4, i % 4")(9, 2)
        (2, 2, 1)
        """
        return self.map_indices(indices)

    def map_ranges(
        self, ranges: Sequence[Any], *, tight: bool = False, assume: Any = ()
    ) -> tuple[Range, ...]:
        """Bound each output, for indices in the given ranges.

        Args:
            ranges: A `Range`, a Python `range` or an extent for each index.
            tight: Give the least ranges that can be shown. Otherwise tiles are whole, as in
                `map_shape`.
            assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.

        Returns:
            A tuple with a `Range` for each output.

        Raises:
            UndecidedError: No bounds were found for an output.
            IndexAlgError: The ranges do not match the map's rank.

        >>> m = IndexMap.parse("i -> i // 4 + 1, i % 4")
        >>> m.map_ranges([3]), m.map_ranges([3], tight=True)
        ((Range(1, 2), Range(0, 4)), (Range(1, 2), Range(0, 3)))
        """
        with Refusals(self._formula, given=ranges) as refusals:
            analysis = self._read(refusals, assume)
            spans = (
                tight_spans(analysis.outputs, analysis.shape_rule, analysis.box)
                if tight
                else zip(*analysis.box)
            )
            return tuple([make_range(start, stop, analysis.symbols) for start, stop in spans])

    def map_shape(self, shape: Sequence[ExprLike], *, assume: Any = ()) -> tuple[Sympy, ...]:
        """Find the shape to allocate for the transformed array.

        Tiles and strides are whole, so `x % m` takes all `m` values however small `x` is. An offset
        is leading padding.

        Args:
            shape: The logical shape, with an expression for each extent.
            assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.

        Returns:
            A tuple with an extent for each output.

        Raises:
            UndecidedError: No bounds were found for an output.
            IndexAlgError: The shape does not match the map's rank, or an output goes negative.

        >>> m = IndexMap.parse("i -> i // 4, i % 4")
        >>> m.map_shape([3]), m.map_shape(["n"]), m.map_shape(["n"], assume="n % 4 == 0")
        ((1, 4), ((n + 3)//4, 4), (n//4, 4))
        """
        with Refusals(self._formula, given=shape) as refusals:
            analysis = self._read(refusals, assume)
            return SympyBuilder(analysis.symbols).results(analysis.needed_shape)

    def inverse(self, ranges: Sequence[Any], *, assume: Any = ()) -> IndexMap:
        """Invert a map that has no padding. For one that may have, use `non_surjective_inverse`.

        Args:
            ranges: The logical shape, or a range for each index.
            assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.

        Returns:
            The `IndexMap` from each cell within `map_ranges` back to its logical index.

        Raises:
            PaddingError: Some of those cells are not reached.
            NotInjectiveError: Two indices share a cell.
            UndecidedError: No formula was found, or it is not known whether there is padding.
            IndexAlgError: The ranges do not match the map's rank, or a supplied inverse is wrong.

        >>> print(IndexMap.parse("i, j -> i, (i + j) % 8").inverse([8, 8]))
        lambda i, i_j_rotated: [i, (i_j_rotated - i) % 8]
        """
        with Refusals(self._formula, given=ranges) as refusals:
            analysis = self._read(refusals, assume)
            cells = analysis.spanned_cells(with_offsets=False)
            result = analysis.inverse_on(cells)
            inverse, padding = as_results(result, analysis.symbols)
            if padding is sympy.false:
                return inverse
            text = textwrap.shorten(claim_text(result.padding, result.formula.names), 300)
            way_out = "; non_surjective_inverse gives the inverse with this predicate"
            if (example := analysis.sizes_with_padding(cells)) is None:
                raise UndecidedError(
                    f"there is padding if ever {text}, which is not known{way_out}"
                )
            sizes, count = example
            when = f" at {sizes_text(sizes)}" if sizes else ""
            raise PaddingError(
                f"the map is no bijection: the cells where {text} are padding "
                f"({count} of them{when}){way_out}",
                padding,
            )

    def non_surjective_inverse(
        self, ranges: Sequence[Any], *, assume: Any = ()
    ) -> tuple[IndexMap, Sympy]:
        """Invert an injective map, and say which cells are padding.

        Args:
            ranges: The logical shape, or a range for each index.
            assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.

        Returns:
            The inverse `IndexMap`, and a sympy Boolean over its `initial_indices` that is true on
                exactly the padding.

        Raises:
            NotInjectiveError: Two indices share a cell.
            UndecidedError: No formula was found.
            IndexAlgError: The ranges do not match the map's rank, or a supplied inverse is wrong.

        >>> inverse, padding = IndexMap.parse("i -> i // 32, i % 32").non_surjective_inverse([50])
        >>> print(inverse)
        lambda i_outer, i_inner: [32*i_outer + i_inner]
        >>> padding
        i_inner + 32*i_outer >= 50
        """
        with Refusals(self._formula, given=ranges) as refusals:
            analysis = self._read(refusals, assume)
            cells = analysis.spanned_cells(with_offsets=True)
            return as_results(analysis.inverse_on(cells), analysis.symbols)

    def right_inverse(self, shape: Sequence[Any], *, assume: Any = ()) -> tuple[IndexMap, Sympy]:
        """Pick one index for each cell that is reached, also if the map is not injective.

        The part of an index that the map loses gets its least possible value.

        Args:
            shape: The logical shape.
            assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.

        Returns:
            The `IndexMap` from a cell to that index, and a sympy Boolean over its `initial_indices`
                that is true on the cells that are not reached.

        Raises:
            UndecidedError: No formula was found.
            IndexAlgError: The shape does not match the map's rank.

        >>> owner, unreached = IndexMap.parse("t, v -> t // 4, v").right_inverse([32, 2])
        >>> print(owner, unreached)
        lambda t_outer, v: [4*t_outer, v] False
        """
        with Refusals(self._formula, given=shape) as refusals:
            analysis = self._read(refusals, assume)
            cells = analysis.spanned_cells(with_offsets=True)
            return as_results(analysis.right_inverse(cells), analysis.symbols)

    def map_tensor(self, array: Any, pad_value: Any = 0) -> Any:
        """Repack an array by this map. `Layout.pack` does the same, with more options.

        Args:
            array: The logical array or tensor.
            pad_value: What the padding gets, as for `Layout.pack`.

        Returns:
            A new array of the shape `map_shape(array.shape)`.

        Raises:
            NotInjectiveError: Two indices share a cell.
            IndexAlgError: A size is unbound, the rank does not match, or the dtype cannot hold
                `pad_value`.

        >>> IndexMap.parse("i -> i // 4, i % 4").map_tensor([1, 2, 3, 4, 5, 6]).tolist()
        [[1, 2, 3, 4], [5, 6, 0, 0]]
        """
        with Refusals(self._formula, given=shape_of(array)) as refusals:
            analysis = self._read(refusals, ())
            if analysis.domain.sizes:
                names = ", ".join(analysis.size_names)
                raise IndexAlgError(f"repacking needs a value for {names}; bind it with subs")
        with analysis.refusals(is_budgeted=False):
            return unread(Repacker(analysis).move)("pack", array, pad_value, None, "auto")

    def then(self, other: Any) -> IndexMap:
        """Compose two maps: first this one, then `other`.

        Args:
            other: An `IndexMap`, a function or text, with an index for each output of this map.

        Returns:
            The composed `IndexMap`, not simplified. `Layout.then` also simplifies.

        Raises:
            IndexAlgError: `other` is no map, or has another rank.

        >>> print(IndexMap.parse("i -> i // 4, i % 4").then(lambda a, b: [b, a]))
        lambda i: [i % 4, i//4]
        """
        with Refusals(self._formula):
            return index_map_of(self._formula.then(formula_of(other, len(self._formula.outputs))))

    def simplify(self, shape: Sequence[ExprLike], *, assume: Any = ()) -> IndexMap:
        """Write the map in the shortest form that is found, using the bounds of its indices.

        Args:
            shape: The logical shape.
            assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.

        Returns:
            An `IndexMap` with the same values on `shape`. Its `map_shape` may differ, since that
                follows the spelling.

        Raises:
            IndexAlgError: The shape does not match the map's rank.

        >>> print(IndexMap.parse("i, j -> (8*i + j) // 4, (8*i + j) % 4").simplify([5, 8]))
        lambda i, j: [2*i + j//4, j % 4]
        """
        with Refusals(self._formula, given=shape) as refusals:
            analysis = self._read(refusals, assume)
            return index_map_of(simplified(analysis))

    def subs(self, sizes: Mapping[Any, ExprLike]) -> IndexMap:
        """Give values to sizes, all at once.

        Args:
            sizes: A dict from a size's name or sympy symbol to an expression.

        Returns:
            A new `IndexMap`. The other sizes stay symbolic.

        Raises:
            IndexAlgError: The map has no such size, or a divisor becomes zero.

        >>> print(IndexMap.parse("i -> i // t, i % t").subs({"t": 32}))
        lambda i: [i//32, i % 32]
        """
        with Refusals(self._formula):
            reader = Reader(self._formula.symbols)
            values = reader.bindings(sizes, size_names(self._formula.all_outputs))
            return index_map_of(self._formula.with_sizes(values, reader.symbols))

    def is_equivalent_to(
        self, other: Any, shape: Sequence[ExprLike] | None = None, *, assume: Any = ()
    ) -> bool:
        """Decide whether two maps have the same values, however they are written.

        Args:
            other: An `IndexMap`, a function or text.
            shape: Where to compare them; by default, on all indices from 0 up.
            assume: A condition on the sizes and indices, such as "n % 4 == 0", or a list of them.

        Returns:
            `True` if they are proved equal, and `False` if they differ in a value or in rank.

        Raises:
            UndecidedError: They were neither proved equal nor seen to differ.
            IndexAlgError: `other` is no map, or the shape does not match the maps' rank.

        >>> IndexMap.parse("i -> i // 4 * 4 + i % 4").is_equivalent_to("i -> i")
        True
        """
        mine = self._formula
        theirs = formula_of(other, len(mine.names))
        if (len(mine.names), len(mine.outputs)) != (len(theirs.names), len(theirs.outputs)):
            return False
        return self.find_difference(index_map_of(theirs), shape, assume=assume) is None

    def find_difference(
        self, other: Any, shape: Sequence[ExprLike] | None, *, assume: Any = ()
    ) -> Point | None:
        """Find an index at which two maps differ.

        Args:
            other: An `IndexMap`, a function or text, with as many indices and outputs.
            shape: Where to look, or `None` for all indices from 0 up.
            assume: A condition on the sizes and indices, such as "n % 4 == 0", or a list of them.

        Returns:
            The index as a tuple, or `None` if the maps are proved equal. With symbolic sizes, they
                differ there for some values of the sizes.

        Raises:
            UndecidedError: They were neither proved equal nor seen to differ.
            IndexAlgError: `other` is no map, or the ranks do not match.

        >>> IndexMap.parse("i -> i % 32").find_difference("i -> i", [50])
        (32,)
        """
        with Refusals(self._formula, given=shape) as refusals:
            theirs = formula_of(other, len(self._formula.names))
            return difference_between(refusals, theirs, assume)

    def _read(self, refusals: Refusals, assume: Any) -> Analysis:
        reader = Reader(self._formula.symbols)
        formula = self._formula.with_declarations(reader, assume)
        key = formula, read_ranges(refusals, reader), reader.conditions(assume), reader.symbols
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self.__dict__["_latest"] = key, Analysis(*key)
        return latest[1]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, IndexMap):
            return NotImplemented
        return self._formula.key() == formula_of(other).key()

    def __hash__(self) -> int:
        return hash(self._formula.key())

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("an IndexMap is immutable")

    __delattr__ = __setattr__

    @depth_limited
    def __str__(self) -> str:
        return self._formula.text

    def __repr__(self) -> str:
        return f"IndexMap.parse({str(self)!r})"

    @depth_limited
    def _repr_latex_(self) -> str:
        formula = self._formula
        return rf"$\displaystyle {map_latex(formula.names, formula.outputs, formula.separators)}$"

    @depth_limited
    def __reduce__(self) -> tuple[object, ...]:
        formula = self._formula
        sizes = [describe_symbol(symbol) for symbol in formula.symbols.values()]
        indices = formula.index_symbols and list(map(describe_symbol, formula.index_symbols))
        supplied = formula.supplied and index_map_of(formula.supplied)
        apart = TablesApart()
        text = map_text(formula.names, formula.outputs, formula.separators, apart)
        arguments = text, sizes, indices, supplied
        if apart.tables:
            return _unpickle, (*arguments, formula.size_order, apart.tables)
        return _unpickle, (*arguments, formula.size_order) if formula.size_order else arguments


def _unpickle(
    text: str,
    sizes: list[Any],
    indices: list[Any] | None,
    supplied: Any,
    size_order: tuple[str, ...] = (),
    tables: Mapping[str, Table] | None = None,
) -> IndexMap:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    initial = tuple(restore_symbol(*each) for each in indices) if indices else None
    formula = Formula.of_items(*read_map(text, tables or {}), restore_symbols(sizes))
    inverse = None if supplied is None else formula_of(supplied)
    return index_map_of(
        formula._replace(index_symbols=initial, supplied=inverse, size_order=size_order)
    )


def index_map_of(formula: Formula, kind: type[IndexMap] = IndexMap) -> IndexMap:
    index_map = object.__new__(kind)
    index_map.__dict__["_formula"] = formula
    return index_map


def formula_of(value: Any, rank: int | None = None) -> Formula:
    """The formula of a map, a layout, a function or text. `rank` serves a function of `*args`."""
    if isinstance(value, str):
        value = IndexMap.parse(value)
    elif not isinstance(value, IndexMap):
        if isinstance(own := getattr(value, "index_map", None), IndexMap):
            value = own
        elif callable(value):
            value = IndexMap.from_func(value, rank if takes_any_rank(value) else None)
        else:
            raise IndexAlgError(f"a map is an IndexMap, a function or text, not {quoted(value)}")
    formula: Formula = value._formula  # noqa: SLF001 (the one way from the front to its formula)
    return formula


def as_results(result: Inverse, symbols: Symbols) -> tuple[IndexMap, Sympy]:
    """An inverse and its padding, as a caller gets them."""
    inverse = index_map_of(result.formula)
    if result.padding == FALSE:  # it needs no symbols
        return inverse, sympy.false
    return inverse, SympyBuilder(symbols, inverse.initial_indices).claim(result.padding)
