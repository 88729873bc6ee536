"""The `Layout` class: a map together with a logical shape."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import Any, Literal

import numpy as np

from indexalg.algebra.domain import from_zero
from indexalg.arrays.torch_library import is_compiling
from indexalg.arrays.views import shape_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.explanation.explainer import explain
from indexalg.explanation.steps import Explanation
from indexalg.explanation.titles import layout_latex
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import has_sizes, size_names
from indexalg.expr.printing import (
    tuple_text,
)
from indexalg.expr.reader import ExprLike, Reader, depth_limited
from indexalg.expr.symbols import Sympy, symbol_for
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.index_map import IndexMap, as_results, formula_of, index_map_of
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import (
    bound,
    check_allocation,
    check_axis_names,
    read_axis_names,
    read_where,
    tight_shape,
    warn_of_ragged_extents,
)
from indexalg.maps.composition import composed, continued
from indexalg.maps.formula import read_bindings
from indexalg.maps.layout_formats import layout_text, pickled, unpickled
from indexalg.maps.reach import image_of, preimage_of
from indexalg.maps.refusals import Refusals
from indexalg.maps.size_fitting import SizeFitter
from indexalg.repack.narrow.words import Words, read_words


class Layout:
    """A map on a shape. The map may be an `IndexMap`, a function or text.

    `transformed_shape` is another shape that holds the image, such as one with a halo, or
    `"tight"` for the least. With `where`, only the indices that meet that condition are stored.
    `names` name the transformed axes, in the inverse, in pictures and in generated code.
    With `bits`, the last transformed axis is packed into integers of the dtype `word`.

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
    ) -> None:
        is_listed = isinstance(shape, (list, tuple)) or _has_length(shape)
        formula = formula_of(index_map, len(shape) if is_listed else None)
        with Refusals(formula, given=shape):
            reader = Reader(formula.symbols)
            extents = reader.shape(shape)
            formula.check_rank(len(extents), "the shape")
            if has_sizes(extents):
                warn_of_ragged_extents(formula.names, extents)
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
            is_packed = bits is not None or type(word) is not str or word != "uint8"
            self._words = read_words(bits, word, len(formula.outputs)) if is_packed else None
            if axis_names is not None:
                check_axis_names(self._found)
            if allocated is not None:
                check_allocation(self._found, allocated)
            elif is_tight:
                self._found.allocated = tight_shape(self._found)
        self._map = index_map if isinstance(index_map, IndexMap) else index_map_of(formula)

    @property
    def index_map(self) -> IndexMap:
        return self._map

    @property
    def shape(self) -> tuple[Sympy, ...]:
        """The logical shape."""
        return SympyBuilder(self._found.symbols).results(self._found.shape)

    @property
    def transformed_shape(self) -> tuple[Sympy, ...]:
        """The shape to allocate."""
        found = self._found
        with found.refusals():
            return SympyBuilder(found.symbols).results(found.transformed_shape)

    @property
    def storage_shape(self) -> tuple[Sympy, ...]:
        """The shape of a packed array: with `bits`, its last axis counts words.

        >>> Layout("i, j -> j, i", (20, 3), bits=4, word="int32").storage_shape
        (3, 3)
        """
        with self._found.refusals():
            return SympyBuilder(self._found.symbols).results(self._found.storage_shape(self._words))

    @property
    def assumptions(self) -> tuple[str, ...]:
        """All that the results take for granted about the sizes, the defaults included.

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
        """The logical index of each cell that is not padding."""
        return self._results[0]

    @property
    def padding(self) -> Sympy:
        """True on exactly the cells that no index reaches; over `inverse.initial_indices`."""
        return self._results[1]

    @property
    def padding_count(self) -> Sympy:
        """How many cells are padding."""
        with self._found.refusals():
            return SympyBuilder(self._found.symbols).result(self._found.padding_count)

    @property
    def count(self) -> Sympy:
        """How many indices are stored.

        >>> Layout("i, j -> i, j", ["n", "n"], where="j <= i").count
        (n**2 + n)//2
        """
        with self._found.refusals():
            return SympyBuilder(self._found.symbols).result(self._found.domain.count)

    def bind(self, /, **sizes: ExprLike) -> Layout:
        """The layout with sizes bound. Its `transformed_shape` is this one's at those sizes.

        >>> Layout("i -> i // t, i % t", ["n"]).bind(n=50, t=32).transformed_shape
        (2, 32)
        """
        found = self._found
        with found.refusals():
            reader = Reader(found.symbols)
            values = read_bindings(sizes, found.size_names, reader)
            return layout_of(bound(found, values, reader.symbols), self._words)

    def then(self, other: Any) -> Layout:
        """This layout, then the map `other` on its transformed shape, as one simplified layout.

        It packs as the two would in turn. `other` may also be a layout of that shape.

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
                raise IndexAlgError("the two layouts differ in bits= or word=; use convert")
            if words is not None:
                words = read_words(*words, len(second.formula.outputs))
            return layout_of(composed(first, second), words)

    @lazy
    def _fitter(self) -> SizeFitter:
        return SizeFitter(self._found, self._words)

    def pack(self, array: Any, pad_value: Any = 0, *, out: Any = None, engine: str = "auto") -> Any:
        """`array` in this layout: a new C-contiguous array, or `out`.

        `pad_value` is a constant, a function of the transformed indices, or `None` to leave the
        padding of `out` as it is. Symbolic sizes are bound from the shape of `array`.
        """
        if is_compiling(array):
            return _compiled(self, "pack", array, None, pad_value, out, engine)
        found = self._found
        try:
            if found.size_names:
                found = self._fitter.for_logical(shape_of(array), "pack")
            return found.repacker.pack(array, pad_value, out=out, engine=engine, words=self._words)
        except IndexAlgError:
            with self._found.refusals():  # only now, as entering it costs what a small array does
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
        """The logical array: a new one, or `out`. `fill_value` is for what `where` leaves out.

        With `bits`, the result has `dtype`, `uint8` by default. A signed one extends the sign.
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
        """`result[index] = array[map(index)]`: `unpack` for any map, injective or not.

        >>> Layout("window, k -> window + k", (3, 2)).gather([5, 6, 7, 8]).tolist()
        [[5, 6], [6, 7], [7, 8]]
        """
        return self._read("gather", array, out, engine, fill_value, dtype)

    def _read(self, what: str, array: Any, out: Any, engine: str, fill: Any, dtype: Any) -> Any:
        if is_compiling(array):
            return _compiled(self, what, array, None, fill, out, engine, dtype)
        try:
            found = self._for_reading(array, out, what)
            reader = found.gatherer if what == "gather" else found.repacker
            return reader.unpack(
                array, fill, out=out, engine=engine, words=self._words, dtype=dtype
            )
        except IndexAlgError:
            with self._found.refusals():
                raise

    def _for_reading(self, array: Any, out: Any, what: str) -> Analysis:
        if not self._found.size_names:
            return self._found
        if out is None:
            return self._fitter.for_packed(shape_of(array), None, what)
        return self._fitter.for_packed(shape_of(array), shape_of(out), f"{what}, with out first,")

    def convert(
        self, array: Any, to: Layout, pad_value: Any = 0, *, out: Any = None, engine: str = "auto"
    ) -> Any:
        """`array`, which is in this layout, in the layout `to` of the same logical shape."""
        if is_compiling(array):
            return _compiled(self, "convert", array, to, pad_value, out, engine)
        source = self._found
        with source.refusals(is_budgeted=False):
            if not isinstance(to, Layout):
                raise IndexAlgError(f"convert needs a Layout to convert to, not {quoted(to)}")
            target = analysis_of(to)
            if source.size_names:
                wanted = target.shape
                is_known = not size_names(wanted) and len(wanted) == len(source.shape)
                logical = evaluate(wanted) if is_known else None
                source = self._fitter.for_packed(shape_of(array), logical, "convert")
            if target.size_names:
                target = to._fitter.for_logical(evaluate(source.shape), "convert")
            if source.shape != target.shape:
                raise IndexAlgError(
                    f"the layouts have different logical shapes: {source.shape} and {target.shape}"
                )
            return source.repacker.convert(
                array,
                target.repacker,
                pad_value,
                out=out,
                engine=engine,
                words=self._words,
                to_words=words_of(to),
            )

    def padding_mask(self) -> Any:
        """A boolean array of the transformed shape, true on the padding."""
        with self._found.refusals(is_budgeted=False):
            self._found.check_is_static("padding_mask")
            return self._found.repacker.padding_mask()

    def image(self, region: Any) -> list[tuple[slice, ...]]:
        """Exactly the cells that the indices in `region` reach, as disjoint tuples of slices.

        `region` is a tuple of slices and integers within the shape. The layout must be static.

        >>> Layout("i -> i // 4, i % 4", [12]).image(slice(2, 12))
        [(slice(0, 1, None), slice(2, 4, None)), (slice(1, 3, None), slice(0, 4, None))]
        """
        with self._found.refusals(is_budgeted=False):
            return image_of(self._found, region)

    def preimage(self, region: Any) -> list[tuple[slice, ...]]:
        """Exactly the indices that reach a cell in `region`, as disjoint tuples of slices.

        `region` is a tuple of slices and integers within the transformed shape.

        >>> Layout("i -> i // 4, i % 4", [10]).preimage((slice(None), 1))
        [(slice(1, 10, 4),)]
        """
        with self._found.refusals(is_budgeted=False):
            return preimage_of(self._found, region)

    def explain(self) -> Explanation:
        """How the shape, inverse and padding follow: `.steps`, `str()`, and LaTeX in a notebook.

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
    from indexalg.repack.native import dynamo  # it imports torch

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
