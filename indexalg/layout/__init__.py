"""The `Layout` class: a map together with a logical shape.

Here a layout is made, bound, composed, compared and stored. Its other methods are in base classes,
one for each job.
"""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import Any, Literal

import numpy as np

from indexalg.algebra.domain.domain import from_zero
from indexalg.arrays.torch_library import is_dynamo_reading
from indexalg.arrays.views import is_symbolic, library_tracing
from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError
from indexalg.expr.form import has_sizes, needs_check
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import symbol_for
from indexalg.index_map import IndexMap, formula_of
from indexalg.layout.accesses import LayoutAccesses
from indexalg.layout.arrays import LayoutArrays
from indexalg.layout.facts import analysis_of as analysis_of
from indexalg.layout.facts import assembled
from indexalg.layout.facts import words_of as words_of
from indexalg.layout.loops import LayoutLoops
from indexalg.layout.views import LayoutViews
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
from indexalg.maps.composition import are_equivalent, composed, continued
from indexalg.maps.formula import Refusals
from indexalg.maps.layout_formats import layout_text, pickled, unpickled
from indexalg.maps.table_binding import TableBinding, TracedBinding
from indexalg.maps.words import Words, read_words


class Layout(LayoutArrays, LayoutViews, LayoutAccesses, LayoutLoops):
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
        codes: str | None = None,
    ) -> None:
        is_listed = isinstance(shape, (list, tuple)) or _has_length(shape)
        formula = formula_of(index_map, len(shape) if is_listed else None)
        with Refusals(formula, given=shape):
            reader = Reader(formula.symbols)
            # Most layouts have no table and no condition, and looking for them takes time.
            written, assumes = formula, type(assume) is not tuple or bool(assume)
            if assumes or formula.supplied or needs_check(formula.outputs):
                formula = formula.with_declarations(reader, assume)
            extents = reader.shape(shape)
            ranges = from_zero(extents)
            formula.check_rank(len(extents), "the shape")
            if has_sizes(extents):
                check_is_box(formula.names, ranges)
            stored = () if where is None else read_where(where, formula.names, reader)
            is_tight = isinstance(transformed_shape, str) and transformed_shape.strip() == "tight"
            is_given = transformed_shape is not None and not is_tight
            allocated = reader.shape(transformed_shape) if is_given else None
            condition = reader.conditions(assume) if assumes else []
            axis_names = None if names is None else read_axis_names(names)
            self._analysis = analysis = Analysis(
                formula, ranges, condition, reader.symbols, allocated, axis_names, stored
            )
            self._words = None
            if bits is not None or codes is not None or type(word) is not str or word != "uint8":
                self._words = read_words(bits, word, codes, rank=len(formula.outputs))
            if axis_names is not None:
                check_axis_names(analysis)
            if allocated is not None:
                check_allocation(analysis, allocated)
            elif is_tight:
                analysis.allocated = analysis.tight_shape()
        if isinstance(index_map, IndexMap) and analysis.formula is written:
            self._map = index_map

    def bind(self, /, **sizes: ExprLike) -> Layout:
        """Give values to sizes, and entries to declared tables.

        Args:
            **sizes: An expression for each size, by name. The other sizes stay symbolic. A
                declared table takes nested lists, an array or a CPU tensor of integers, which is
                copied; its shape gives the sizes in it. While torch or JAX records a graph, a size
                may be one of their symbolic integers, and a table an input of the graph.

        Returns:
            A new `Layout`, whose `transformed_shape` is this one's at those sizes.

        Raises:
            IndexAlgError: There is no such size, or a value breaks one of the `assumptions`. An
                extent of 0 is allowed. Or an entry that a stored index reads breaks a promise.

        >>> Layout("i -> i // t, i % t", ["n"]).bind(n=50, t=32).transformed_shape
        (2, 32)
        """
        if is_dynamo_reading():
            return _Deferred(self, sizes)
        before = self._binding
        analysis = self._analysis if before is None else before.declared
        tables = {name: sizes.pop(name) for name in analysis.tables if name in sizes}
        names = analysis.size_names
        with analysis.refusals():
            if before is None and _is_plain_step(names, sizes, tables):
                return _with_binding(TableBinding(analysis, sizes, tables), self._words)
            traced = {name: sizes.pop(name) for name in names if is_symbolic(sizes.get(name))}
            reader = Reader(analysis.symbols)
            values = reader.bindings(sizes, names)
            if before is not None:
                earlier = before.sizes | before.tables
                if again := [name for name in (*values, *traced, *tables) if name in earlier]:
                    raise IndexAlgError(f"{again[0]} is bound already")
                tables |= before.tables
                for name, value in before.sizes.items():
                    (values if type(value) is int else traced)[name] = value
            if not (tables or traced):
                return self._viewed(bound(analysis, values, reader.symbols))
            is_traced = bool(traced) or any(map(library_tracing, tables.values()))
            # With a table at each step of a server, nothing may be derived for its numbers.
            numbers = {name: n for name, n in values.items() if type(n) is int and not is_traced}
            if formulas := {name: values[name] for name in values.keys() - numbers.keys()}:
                analysis = bound(analysis, formulas, reader.symbols)
            kind = TracedBinding if is_traced else TableBinding
            return _with_binding(kind(analysis, numbers | traced, tables), self._words)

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
        first = self._analysis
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
                formula, reader = formula_of(other, len(shape)), Reader(first.symbols)
                reader.tables = dict(first.tables)
                formula = formula.with_declarations(reader)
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

    def is_equivalent_to(self, other: Layout) -> bool:
        """Decide whether two layouts store the same indices in the same cells of the same shape.

        Args:
            other: Another `Layout`. Sizes are matched by name, and meet the assumptions of both.

        Returns:
            `True` if that is proved, however the two are written. `False` if they differ at some
                sizes, or in `bits`, `word` or `codes`.

        Raises:
            UndecidedError: They were neither proved alike nor seen to differ.
            IndexAlgError: `other` is no layout, or one of the two has no transformed shape.

        >>> tiles = Layout("i -> i // 4, i % 4", [6])
        >>> tiles.is_equivalent_to(Layout("i -> i >> 2, i & 3", [6]))
        True
        """
        with self._analysis.refusals():
            theirs = analysis_of(other, "is_equivalent_to")
            return self._words == words_of(other) and are_equivalent(self._analysis, theirs)

    def _key(self) -> tuple[object, ...]:
        analysis = self._analysis
        symbols = [symbol_for(name, analysis.symbols) for name in analysis.size_names]
        conditions = frozenset(analysis.condition), frozenset(analysis.where)
        return self._map, analysis.shape, analysis.own_allocation, conditions, self._words, *symbols

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Layout) else NotImplemented

    def __hash__(self) -> int:
        return hash((self._map, self._analysis.shape))

    @depth_limited
    def __repr__(self) -> str:
        return layout_text(self._analysis, self._words)

    def __reduce__(self) -> tuple[object, ...]:
        state = {"_itemsize": self._itemsize} if self._itemsize else None
        return _unpickle, (self._map, *pickled(self._analysis, self._words)), state


class _Deferred(Layout):
    """What `bind` gives while `torch.compile` reads it: its arguments, as inputs of the graph."""

    def __init__(self, layout: Layout, values: dict[str, Any]) -> None:
        from indexalg.repack import dynamo  # it imports torch

        self._layout, earlier = layout._as_bound()  # noqa: SLF001
        self._values = (*earlier, {name: dynamo.as_input(each) for name, each in values.items()})
        self._words = words_of(layout)

    def _as_bound(self) -> tuple[Any, tuple[dict[str, Any], ...]]:
        return self._layout, self._values

    @lazy
    def _made(self) -> Any:
        """For any use but moving a tensor, which breaks the graph."""
        from indexalg.repack import dynamo

        return dynamo.bound_in_a_break(self._layout, self._values)

    @lazy
    def _binding(self) -> Any:
        return self._made._binding  # noqa: SLF001

    @lazy
    def _analysis(self) -> Analysis:
        return analysis_of(self._made)

    def _viewed(self, view: Analysis) -> Any:
        return self._made._viewed(view)  # noqa: SLF001


def _is_plain_step(names: Sequence[str], sizes: dict[str, Any], tables: dict[str, Any]) -> bool:
    """Whether these are numpy's tables and small integers, which need no reading."""
    for name, value in sizes.items():
        if type(value) is not int or value.bit_length() > 63 or name not in names:
            return False
    return set(map(type, tables.values())) == {np.ndarray}


def _with_binding(binding: TableBinding | TracedBinding, words: Words | None) -> Layout:
    layout = object.__new__(Layout)
    layout.__dict__.update(_binding=binding, _words=words)
    return layout


def _has_length(shape: Any) -> bool:
    return isinstance(shape, Sized) and np.iterable(shape)  # an array of rank 0 is sized


def layout_of(analysis: Analysis, words: Words | None = None) -> Layout:
    """A layout from parts that are known to fit together."""
    return assembled(Layout, analysis, words)


def _unpickle(index_map: IndexMap, *rest: Any) -> Layout:
    """Stored pickles name this function, so it stays here."""
    return layout_of(*unpickled(formula_of(index_map), *rest))
