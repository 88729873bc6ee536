"""What a layout tells of itself: what it was given, and what follows from that."""

from __future__ import annotations

from typing import Any, TypeVar

from indexalg.errors import IndexAlgError, quoted
from indexalg.explanation.explainer import explain, layout_latex
from indexalg.explanation.steps import Explanation
from indexalg.expr.conditions import conjunction
from indexalg.expr.symbols import Sympy
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.index_map import IndexMap, as_results, index_map_of
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.table_binding import TableBinding, TracedBinding
from indexalg.maps.words import Words

AnyLayout = TypeVar("AnyLayout", bound="LayoutFacts")


class LayoutFacts:
    _words: Words | None
    _itemsize: int | None = None  # of the array that it was made from
    _binding: TableBinding | TracedBinding | None = None  # the next two then come from that

    @lazy
    def _analysis(self) -> Analysis:
        assert self._binding is not None
        return self._binding.analysis

    @lazy
    def _map(self) -> IndexMap:
        return index_map_of(self._analysis.formula)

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
        return SympyBuilder(self._analysis.symbols).results(self._analysis.shape)

    @property
    def transformed_shape(self) -> tuple[Sympy, ...]:
        """The shape to allocate, as a tuple. With `bits`, see `storage_shape`.

        Raises:
            UndecidedError: No bounds were found for an output.
            IndexAlgError: An output goes negative, or no sizes meet `assume`.

        >>> Layout("i -> i // 4, i % 4", ["n"]).transformed_shape
        ((n + 3)//4, 4)
        """
        analysis = self._analysis
        with analysis.refusals():
            return SympyBuilder(analysis.symbols).results(analysis.transformed_shape)

    @property
    def storage_shape(self) -> tuple[Sympy, ...]:
        """The shape of a packed array: `transformed_shape`, but with `bits` it ends in words.

        Raises:
            IndexAlgError: As `transformed_shape` does.

        >>> Layout("i, j -> j, i", (20, 3), bits=4, word="int32").storage_shape
        (3, 3)
        """
        with self._analysis.refusals():
            return SympyBuilder(self._analysis.symbols).results(
                self._analysis.storage_shape(self._words)
            )

    def __call__(self, *indices: Any) -> tuple[Any, ...]:
        """`layout(i, j)` is the cell of that index, as `layout.index_map(i, j)` is.

        >>> Layout("i, j -> j, i // 4, i % 4", (10, 3))(9, 2)
        (2, 2, 1)
        """
        return self._map.map_indices(indices)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each transformed axis, as given or as derived.

        An index that passes through keeps its name, the digits of `c` are `c_outer`, `c_middle` (or
        `c_middle1`, `c_middle2`, ...) and `c_inner`, and `h*7 + w` is `h_w_fused`. Others get a
        suffix such as `_shifted` or `_swizzled`, and a name that is taken gets a number, as in
        `n_2`.

        >>> Layout("n, c -> c // 4, n, c % 4", (2, 6)).names
        ('c_outer', 'n', 'c_inner')
        """
        with self._analysis.refusals():
            return self._analysis.cell_names

    @property
    def sizes(self) -> tuple[str, ...]:
        """The names of the sizes, in the order in which emitted code takes them.

        >>> Layout("i, j -> i // t, j, i % t", ("n", "m")).sizes
        ('m', 'n', 't')
        """
        return tuple(self._analysis.size_names)

    @property
    def where(self) -> Sympy:
        """A sympy Boolean over `index_map.initial_indices` for the stored indices; `None` for all.

        >>> Layout("i, j -> i, j", (4, 4), where="j < i").where
        j < i
        """
        if not self._analysis.where:
            return None
        builder = SympyBuilder(self._analysis.symbols, self._map.initial_indices)
        return builder.claim(conjunction(self._analysis.where))

    @property
    def is_injective(self) -> bool:
        """Whether no two stored indices share a cell, at any of the sizes.

        Raises:
            UndecidedError: That was neither proved nor refuted.

        >>> [Layout("i, j -> 3*i + j", (4, n)).is_injective for n in (3, 4)]
        [True, False]
        """
        with self._analysis.refusals(is_budgeted=False):
            return self._analysis.is_injective

    @property
    def bits(self) -> int | None:
        """The width of an element that is packed into words, or `None`.

        >>> nibbles = Layout("i -> i", [8], bits=4, codes="signed")
        >>> nibbles.bits, nibbles.word, nibbles.codes
        (4, 'uint8', 'signed')
        """
        return None if self._words is None else self._words.bits

    @property
    def word(self) -> str:
        """The name of the dtype of those words."""
        return "uint8" if self._words is None else self._words.word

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
        with self._analysis.refusals():
            return self._analysis.assumptions

    @lazy
    def _results(self) -> tuple[IndexMap, Sympy]:
        with self._analysis.refusals():
            return as_results(self._analysis.inverse, self._analysis.symbols)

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
        with self._analysis.refusals():
            return SympyBuilder(self._analysis.symbols).result(self._analysis.padding_count)

    @property
    def count(self) -> Sympy:
        """How many logical indices are stored: all of the shape, or those that meet `where`.

        Raises:
            UndecidedError: No formula was found for how many meet `where`.

        >>> Layout("i, j -> i, j", ["n", "n"], where="j <= i").count
        (n**2 + n)//2
        """
        with self._analysis.refusals():
            return SympyBuilder(self._analysis.symbols).result(self._analysis.domain.count)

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
        with self._analysis.refusals():
            return explain(self._analysis)

    def _repr_latex_(self) -> str:
        with self._analysis.refusals():
            return rf"$\displaystyle {layout_latex(self._analysis)}$"


def assembled(
    kind: type[AnyLayout],
    analysis: Analysis,
    words: Words | None = None,
    itemsize: int | None = None,
) -> AnyLayout:
    layout, index_map = object.__new__(kind), index_map_of(analysis.formula)
    layout.__dict__.update(_analysis=analysis, _words=words, _itemsize=itemsize, _map=index_map)
    return layout


def analysis_of(layout: LayoutFacts, caller: str = "this") -> Analysis:
    """What all that is built on a layout reads. `caller` is named if `layout` is none."""
    if not isinstance(layout, LayoutFacts):
        raise IndexAlgError(f"{caller} needs a Layout, a map with a shape, not {quoted(layout)}")
    return layout._analysis  # noqa: SLF001 (the one way from the front to its analysis)


def words_of(layout: LayoutFacts) -> Words | None:
    """How its elements are packed, if they are narrower than a byte."""
    return layout._words  # noqa: SLF001 (as in `analysis_of`)
