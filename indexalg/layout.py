"""The `Layout` class: a map together with a logical shape."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import Any, Literal

import numpy as np

from indexalg.algebra.domain.domain import from_zero
from indexalg.arrays.torch_library import is_compiling
from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.explanation.explainer import explain, layout_latex
from indexalg.explanation.steps import Explanation
from indexalg.expr.form import has_sizes
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import Sympy, symbol_for
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.index_map import IndexMap, as_results, formula_of, index_map_of
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import (
    bound,
    check_allocation,
    check_axis_names,
    check_is_box,
    read_axis_names,
    read_where,
)
from indexalg.maps.composition import composed, continued
from indexalg.maps.formula import Refusals, read_bindings
from indexalg.maps.layout_formats import layout_text, pickled, unpickled
from indexalg.maps.words import Words, read_words
from indexalg.repack.repacker import Repacker


class Layout:
    """An index map on a logical shape: what to allocate, the inverse, the padding, and repacking.

    Results are derived when they are first read, so a map that has no inverse is refused only then.

    Args:
        index_map: A function of the indices, text such as "i -> i // 4, i % 4", or an `IndexMap`.
        shape: The logical shape. An extent is an integer, or an expression in sizes such as "n".
        transformed_shape: Another shape to allocate, such as one with a halo, or "tight" for the
            least. By default it is that of `IndexMap.map_shape`, with whole tiles.
        assume: A condition on the sizes, such as "n % 4 == 0", or a list of them.
        names: A name for each transformed axis, for the inverse, pictures and generated code.
        where: A condition on the indices, such as "j <= i", or a function of them. Only the indices
            that meet it are stored.
        bits: The width of an element, from 1 to 7. The last transformed axis is then packed into
            words, from the lowest bits up.
        word: The integer dtype of those words.
        codes: What the bits of an integer mean: "unsigned", "signed" for two's complement, or
            "offset" for the value plus `2**(bits - 1)`. Without it, no value may be negative.

    Raises:
        UndecidedError: The "tight" shape was not found, or a given one was not shown to be enough.
        IndexAlgError: The map cannot be read, a rank does not match, or `transformed_shape` is too
            small.

    >>> import numpy as np
    >>> layout = Layout(lambda i: [i // 4, i % 4], [6])
    >>> layout.transformed_shape, layout.padding, layout.padding_count
    ((2, 4), i_inner + 4*i_outer >= 6, 2)
    >>> layout.pack(np.arange(6), pad_value=-1)
    array([[ 0,  1,  2,  3],
           [ 4,  5, -1, -1]])
    """

    def __init__(
        self,
        index_map: Any,
        shape: Sequence[ExprLike],
        *,
        transformed_shape: Sequence[ExprLike] | Literal["tight"] | None = None,
        assume: Any = (),
        names: Sequence[str] | None = None,
        where: Any = None,
        bits: int | None = None,
        word: Any = "uint8",
        codes: Literal["unsigned", "signed", "offset"] | None = None,
    ) -> None:
        is_listed = isinstance(shape, (list, tuple)) or _has_length(shape)
        formula = formula_of(index_map, len(shape) if is_listed else None)
        with Refusals(formula, given=shape):
            reader = Reader(formula.symbols)
            extents = reader.shape(shape)
            formula.check_rank(len(extents), "the shape")
            if has_sizes(extents):
                check_is_box(formula.names, from_zero(extents))
            stored = () if where is None else read_where(where, formula.names, reader.symbols)
            is_tight = isinstance(transformed_shape, str) and transformed_shape.strip() == "tight"
            is_given = transformed_shape is not None and not is_tight
            allocated = reader.shape(transformed_shape) if is_given else None
            condition = reader.conditions(assume)
            axis_names = None if names is None else read_axis_names(names)
            self._found = Analysis(
                formula,
                from_zero(extents),
                condition,
                reader.symbols,
                allocated,
                axis_names,
                stored,
            )
            self._words = None
            if bits is not None or codes is not None or type(word) is not str or word != "uint8":
                self._words = read_words(bits, word, codes, rank=len(formula.outputs))
            if axis_names is not None:
                check_axis_names(self._found)
            if allocated is not None:
                check_allocation(self._found, allocated)
            elif is_tight:
                self._found.allocated = self._found.tight_shape()
        is_as_given = isinstance(index_map, IndexMap) and self._found.formula is formula
        self._map = index_map if is_as_given else index_map_of(self._found.formula)

    @property
    def index_map(self) -> IndexMap:
        """The formula, as an `IndexMap`. Call it to find the cell of a logical index.

        >>> Layout("i -> i // 4, i % 4", [6]).index_map(5)
        (1, 1)
        """
        return self._map

    @property
    def shape(self) -> tuple[Sympy, ...]:
        """The logical shape, as a tuple."""
        return SympyBuilder(self._found.symbols).results(self._found.shape)

    @property
    def transformed_shape(self) -> tuple[Sympy, ...]:
        """The shape to allocate, as a tuple. With `bits`, see `storage_shape`.

        Raises:
            UndecidedError: No bounds were found for an output.
            IndexAlgError: An output goes negative, or no sizes meet `assume`.

        >>> Layout("i -> i // 4, i % 4", ["n"]).transformed_shape
        ((n + 3)//4, 4)
        """
        found = self._found
        with found.refusals():
            return SympyBuilder(found.symbols).results(found.transformed_shape)

    @property
    def storage_shape(self) -> tuple[Sympy, ...]:
        """The shape of a packed array: `transformed_shape`, but with `bits` it ends in words.

        Raises:
            IndexAlgError: As `transformed_shape` does.

        >>> Layout("i, j -> j, i", (20, 3), bits=4, word="int32").storage_shape
        (3, 3)
        """
        with self._found.refusals():
            return SympyBuilder(self._found.symbols).results(self._found.storage_shape(self._words))

    @property
    def bits(self) -> int | None:
        """The width of an element that is packed into words, or `None`.

        >>> nibbles = Layout("i -> i", [8], bits=4, codes="signed")
        >>> nibbles.bits, nibbles.word, nibbles.codes
        (4, 'uint8', 'signed')
        """
        return None if self._words is None else self._words.bits

    @property
    def word(self) -> str | None:
        """The name of the dtype of those words, or `None` without `bits`."""
        return None if self._words is None else self._words.word

    @property
    def codes(self) -> str | None:
        """What the bits of an element mean, or `None` where that was not said."""
        return None if self._words is None else self._words.codes

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The conditions on the sizes that the results rest on, defaults included, as texts.

        Raises:
            IndexAlgError: No sizes meet them.

        >>> Layout("i -> i // t, i % t", ["n"], assume="n >= 0").assumptions
        ('n >= 0', 't >= 1')
        """
        with self._found.refusals():
            return self._found.assumptions

    @lazy
    def _results(self) -> tuple[IndexMap, Sympy]:
        with self._found.refusals():
            return as_results(self._found.inverse, self._found.symbols)

    @property
    def inverse(self) -> IndexMap:
        """The `IndexMap` from each cell that is not padding back to its logical index.

        Raises:
            NotInjectiveError: Two indices share a cell.
            UndecidedError: No formula was found. `pack` and `unpack` do not need one.
            IndexAlgError: As `transformed_shape` does, or a supplied inverse is wrong.

        >>> print(Layout("i -> i // 8, i % 8", [30], names=["tile", "lane"]).inverse)
        lambda tile, lane: [8*tile + lane]
        """
        return self._results[0]

    @property
    def padding(self) -> Sympy:
        """A sympy Boolean over `inverse.initial_indices` that is true on exactly the padding.

        Raises:
            IndexAlgError: As `inverse` does.

        >>> Layout("i -> i // 4, i % 4", ["n"]).padding, Layout("i -> i // 4, i % 4", [8]).padding
        (i_inner + 4*i_outer >= n, False)
        """
        return self._results[1]

    @property
    def padding_count(self) -> Sympy:
        """How many cells are padding.

        Raises:
            NotInjectiveError: Two indices share a cell.
            UndecidedError: The map was not shown to be injective.
            IndexAlgError: As `transformed_shape` and `count` do.

        >>> Layout("i -> i // 4, i % 4", ["n"]).padding_count
        -n + 4*((n + 3)//4)
        """
        with self._found.refusals():
            return SympyBuilder(self._found.symbols).result(self._found.padding_count)

    @property
    def count(self) -> Sympy:
        """How many logical indices are stored: all of the shape, or those that meet `where`.

        Raises:
            UndecidedError: No formula was found for how many meet `where`.

        >>> Layout("i, j -> i, j", ["n", "n"], where="j <= i").count
        (n**2 + n)//2
        """
        with self._found.refusals():
            return SympyBuilder(self._found.symbols).result(self._found.domain.count)

    def bind(self, /, **sizes: ExprLike) -> Layout:
        """Give values to sizes.

        Args:
            **sizes: An expression for each size, by name. The other sizes stay symbolic.

        Returns:
            A new `Layout`, whose `transformed_shape` is this one's at those sizes.

        Raises:
            IndexAlgError: There is no such size, or a value breaks one of the `assumptions`. An
                extent of 0 is allowed.

        >>> Layout("i -> i // t, i % t", ["n"]).bind(n=50, t=32).transformed_shape
        (2, 32)
        """
        found = self._found
        with found.refusals():
            reader = Reader(found.symbols)
            values = read_bindings(sizes, found.size_names, reader)
            return layout_of(bound(found, values, reader.symbols), self._words)

    def then(self, other: Any) -> Layout:
        """Compose two layouts: first this one, then `other` on its transformed shape.

        Args:
            other: An `IndexMap`, a function or text; or a `Layout` of the transformed shape.

        Returns:
            One simplified `Layout`, which packs as the two would in turn.

        Raises:
            IndexAlgError: `other` does not fit the transformed shape, or has other `bits`.

        >>> Layout("i -> i // 4, i % 4", [6]).then("a, b -> 4*a + b")
        Layout('lambda i: [i]', (6,), transformed_shape=(8,))
        """
        first = self._found
        with first.refusals():
            shape = first.transformed_shape
            if isinstance(other, Layout):
                second = analysis_of(other)
                if second.shape != shape:
                    raise IndexAlgError(
                        f"the next layout takes the shape {tuple_text(second.shape)}, "
                        f"but this one gives {tuple_text(shape)}"
                    )
            else:
                formula = formula_of(other, len(shape))
                formula.check_rank(len(shape), "the transformed shape")
                second = continued(first, formula)
            with second.refusals():
                _ = second.transformed_shape
            words = (words_of(other) if isinstance(other, Layout) else None) or self._words
            if self._words not in (None, words):
                raise IndexAlgError("the two layouts differ in bits=, word= or codes=; use convert")
            if words is not None:
                words = read_words(*words, rank=len(second.formula.outputs))
            return layout_of(composed(first, second), words)

    @lazy
    def _repacker(self) -> Repacker:
        return Repacker(self._found, self._words)

    def pack(self, array: Any, pad_value: Any = 0, *, out: Any = None, engine: str = "auto") -> Any:
        """Move a logical array into this layout.

        Args:
            array: A numpy array, nested lists, a torch tensor, or a JAX, Dask or DLPack array, of
                the logical shape. Symbolic sizes are bound from its shape.
            pad_value: What the padding gets: a constant, a function of arrays of transformed
                indices, or `None` to leave the padding of `out` as it is.
            out: An array to write into, with the result's shape, dtype and device.
            engine: "numpy"; "compiled", which needs the `fast` extra; "native", for the operations
                of the array's own library; or "auto", which compiles only once that pays.

        Returns:
            `out`, or a new array of `storage_shape`. A tensor gives a tensor, a JAX array a JAX
                array, and a Dask or zarr array a lazy Dask array. The dtype is kept, or with `bits`
                is `word`.

        Raises:
            NotInjectiveError: Two indices share a cell.
            IndexAlgError: A shape or a dtype does not match, a size is left unbound, or a value
                does not fit the dtype or the `bits`. Nothing has been written then.

        >>> Layout("i -> i // 4, i % 4", ["n"]).pack([1, 2, 3, 4, 5, 6], pad_value=-1).tolist()
        [[1, 2, 3, 4], [5, 6, -1, -1]]
        """
        if is_compiling(array):
            return _compiled(self, "pack", array, None, pad_value, out, engine)
        try:
            return self._repacker.pack(array, pad_value, out, engine)
        except IndexAlgError:
            with self._found.refusals():  # entered only on an error, as it would slow a small call
                raise

    def unpack(
        self,
        array: Any,
        *,
        out: Any = None,
        engine: str = "auto",
        fill_value: Any = 0,
        dtype: Any = None,
    ) -> Any:
        """Move an array in this layout back to its logical shape, which undoes `pack`.

        Args:
            array: An array of `storage_shape`.
            out: As for `pack`. Its shape also binds the sizes that padding hides in `array`.
            engine: As for `pack`.
            fill_value: What the elements get that `where` leaves out.
            dtype: Only with `bits`: the result's dtype, which must hold what the `codes` mean. By
                default it is that of `out`, or else `uint8`, or `int8` for negative values.

        Returns:
            `out`, or a new array of the logical shape.

        Raises:
            NotInjectiveError: Two indices share a cell; `gather` allows that.
            IndexAlgError: A shape or a dtype does not match, or a size is left unbound.

        >>> Layout("i -> i // 4, i % 4", [6]).unpack([[1, 2, 3, 4], [5, 6, 0, 0]]).tolist()
        [1, 2, 3, 4, 5, 6]
        """
        return self._read("unpack", array, out, engine, fill_value, dtype)

    def gather(
        self,
        array: Any,
        *,
        out: Any = None,
        engine: str = "auto",
        fill_value: Any = 0,
        dtype: Any = None,
    ) -> Any:
        """Read an array through the map. It is `unpack` for a map that may read a cell twice.

        Args:
            array: An array of `storage_shape`.
            out: As for `unpack`.
            engine: As for `pack`.
            fill_value: As for `unpack`.
            dtype: As for `unpack`.

        Returns:
            `out`, or a new array of the logical shape, with `result[index] = array[map(index)]`.

        Raises:
            IndexAlgError: A shape or a dtype does not match, or a size is left unbound.

        >>> Layout("window, k -> window + k", (3, 2)).gather([5, 6, 7, 8]).tolist()
        [[5, 6], [6, 7], [7, 8]]
        """
        return self._read("gather", array, out, engine, fill_value, dtype)

    def _read(self, what: str, array: Any, out: Any, engine: str, fill: Any, dtype: Any) -> Any:
        if is_compiling(array):
            return _compiled(self, what, array, None, fill, out, engine, dtype)
        try:
            return self._repacker.read(what, array, fill, out, engine, dtype)
        except IndexAlgError:
            with self._found.refusals():
                raise

    def convert(
        self, array: Any, to: Layout, pad_value: Any = 0, *, out: Any = None, engine: str = "auto"
    ) -> Any:
        """Move an array from this layout into another, with no logical array in between.

        Args:
            array: An array in this layout.
            to: A `Layout` of the same logical shape.
            pad_value: What the padding of `to` gets, as for `pack`.
            out: As for `pack`.
            engine: As for `pack`.

        Returns:
            What `to.pack(self.unpack(array), pad_value)` gives, in `out` if there is one.

        Raises:
            IndexAlgError: The logical shapes differ, the same index names come in another order,
                or `unpack` or `to.pack` would refuse.

        >>> rows, columns = Layout("i -> i // 4, i % 4", [6]), Layout("i -> i % 2, i // 2", [6])
        >>> rows.convert([[1, 2, 3, 4], [5, 6, 0, 0]], columns).tolist()
        [[1, 3, 5], [2, 4, 6]]
        """
        if is_compiling(array):
            return _compiled(self, "convert", array, to, pad_value, out, engine)
        with self._found.refusals(is_budgeted=False):
            if not isinstance(to, Layout):
                raise IndexAlgError(f"convert needs a Layout to convert to, not {quoted(to)}")
            return self._repacker.convert(array, to._repacker, pad_value, out, engine)

    def padding_mask(self) -> Any:
        """Mark the padding of a static layout.

        Returns:
            A boolean numpy array of the transformed shape, true on the padding.

        Raises:
            NotInjectiveError: Two indices share a cell.
            IndexAlgError: A size is unbound.

        >>> Layout("i -> i // 4, i % 4", [6]).padding_mask().tolist()
        [[False, False, False, False], [False, False, True, True]]
        """
        with self._found.refusals(is_budgeted=False):
            return self._repacker.padding_mask()

    def image(self, region: Any) -> list[tuple[slice, ...]]:
        """Find the cells that a region of the logical array reaches.

        Args:
            region: Slices and integers, as they would index the logical array.

        Returns:
            A list of disjoint tuples of slices, which cover exactly those cells.

        Raises:
            IndexAlgError: A size is unbound, or the region passes the end of an axis.

        >>> Layout("i -> i // 4, i % 4", [12]).image(slice(2, 12))
        [(slice(0, 1, None), slice(2, 4, None)), (slice(1, 3, None), slice(0, 4, None))]
        """
        with self._found.refusals(is_budgeted=False):
            return self._found.image(region)

    def preimage(self, region: Any) -> list[tuple[slice, ...]]:
        """Find the logical indices that land in a region of cells, such as one shard.

        Args:
            region: Slices and integers, as they would index the transformed array.

        Returns:
            A list of disjoint tuples of slices, which cover exactly those indices. They are a set,
                and are not in the order of their cells.

        Raises:
            IndexAlgError: A size is unbound, or the region passes the end of an axis.

        >>> Layout("i -> i // 4, i % 4", [10]).preimage((slice(None), 1))
        [(slice(1, 10, 4),)]
        """
        with self._found.refusals(is_budgeted=False):
            return self._found.preimage(region)

    def explain(self) -> Explanation:
        """Show step by step how the shape, the inverse and the padding follow from the map.

        Returns:
            An `Explanation` to print or to show in a notebook, with its `steps`. For a map that has
                no inverse, it ends in the collision, or in what is still unknown.

        Raises:
            IndexAlgError: As `transformed_shape` does.

        >>> print(Layout("i -> i // 4, i % 4", [6]).explain().steps[7])
        (8) i = 4*i_outer + i_inner   [join (6), (7): neighbouring digits make a wider one]
        """
        with self._found.refusals():
            return explain(self._found)

    def _repr_latex_(self) -> str:
        with self._found.refusals():
            return rf"$\displaystyle {layout_latex(self._found)}$"

    def _key(self) -> tuple[object, ...]:
        found = self._found
        symbols = [symbol_for(name, found.symbols) for name in found.size_names]
        conditions = frozenset(found.condition), frozenset(found.where)
        return self._map, found.shape, found.own_allocation, conditions, self._words, *symbols

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Layout) else NotImplemented

    def __hash__(self) -> int:
        return hash((self._map, self._found.shape))

    @depth_limited
    def __repr__(self) -> str:
        return layout_text(self._found, self._words)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self._map, *pickled(self._found, self._words))


def _has_length(shape: Any) -> bool:
    return isinstance(shape, Sized) and np.iterable(shape)  # an array of rank 0 is sized


def _compiled(*call: Any) -> Any:
    from indexalg.repack.backends import dynamo  # it imports torch

    return dynamo.call(*call)


def analysis_of(layout: Layout, caller: str = "this") -> Analysis:
    """What all that is built on a layout reads. `caller` is named if `layout` is none."""
    if not isinstance(layout, Layout):
        raise IndexAlgError(f"{caller} needs a Layout, a map with a shape, not {quoted(layout)}")
    return layout._found  # noqa: SLF001 (the one way from the front to its analysis)


def words_of(layout: Layout) -> Words | None:
    """How its elements are packed, if they are narrower than a byte."""
    return layout._words  # noqa: SLF001 (as in `analysis_of`)


def layout_of(found: Analysis, words: Words | None = None) -> Layout:
    """A layout from parts that are known to fit together."""
    layout = object.__new__(Layout)
    layout.__dict__.update(_found=found, _words=words, _map=index_map_of(found.formula))
    return layout


def _unpickle(index_map: IndexMap, *rest: Any) -> Layout:
    """Stored pickles name this function, so it stays here."""
    return layout_of(*unpickled(formula_of(index_map), *rest))
