"""The `Layout` class: a map together with a logical shape."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from indexalg.algebra.domain import Domain, divisor_sizes
from indexalg.algebra.simplify import readable
from indexalg.algebra.size_solving import solve_sizes
from indexalg.arrays.views import shape_of
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.explanation.derivation import Explainer, explain_undecided
from indexalg.explanation.display import layout_latex
from indexalg.explanation.steps import Explanation
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import Condition, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size_names
from indexalg.expr.printing import clause_text, expr_text, tuple_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import Symbols, Sympy, symbol_for
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.index_map import IndexMap, as_index_map
from indexalg.inversion.derivation import Derivation
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis, Inverse, Refusals
from indexalg.maps.binding import check_allocation, condition_at
from indexalg.maps.formula import describe_symbol, read_bindings, restore_symbols
from indexalg.maps.packing import check_injective, repacker
from indexalg.repack import Repacker

_BOUND_LAYOUTS = 16  # kept by a symbolic layout, each with its plan


class Layout:
    """A map on a shape. The map may be an `IndexMap`, a function or text.

    `transformed_shape` asks for a larger allocation, such as a halo; its extra cells are padding.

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
        transformed_shape: Sequence[ExprLike] | None = None,
        assume: Any = (),
    ) -> None:
        made = as_index_map(index_map, len(shape) if hasattr(shape, "__len__") else None)
        with Refusals(made._formula, given=shape):
            reader = Reader(made._formula.symbols)
            extents = reader.shape(shape)
            made._formula.check_rank(len(extents), "the shape")
            allocated = None if transformed_shape is None else reader.shape(transformed_shape)
            self._set(made, extents, allocated, reader.conditions(assume), reader.symbols)
            if allocated is not None:
                check_allocation(self._analysis, allocated)

    def _set(
        self,
        index_map: IndexMap,
        shape: tuple[Expr, ...],
        allocated: tuple[Expr, ...] | None,
        condition: Condition,
        symbols: Symbols,
    ) -> None:
        self._map = index_map
        self._shape = shape
        self._allocated = allocated
        self._condition = condition
        self._symbols = symbols
        self._sizes = size_names(
            [*index_map._all_outputs(), *shape, *(allocated or ()), *exprs_of(condition)]
        )
        self._bound_to = functools.lru_cache(_BOUND_LAYOUTS)(self._bind_items)

    def _refusals(self) -> Refusals:
        return Refusals(self._map._formula, [(0, extent) for extent in self._shape])

    @lazy
    def _analysis(self) -> Analysis:
        ranges: list[tuple[Expr, Expr]] = [(0, extent) for extent in self._shape]
        return self._map._analysis(ranges, self._condition, self._symbols, self._allocated or ())

    @property
    def _transformed(self) -> tuple[Expr, ...]:
        return self._analysis.shape if self._allocated is None else self._allocated

    @lazy
    def _cells(self) -> Domain:
        return self._analysis.domain.with_box([0] * len(self._transformed), self._transformed)

    @lazy
    def _derivation(self) -> Derivation:
        return self._analysis.derive(self._cells)

    @lazy
    def _inverse(self) -> Inverse:
        with self._refusals():
            return self._map._inverse(self._analysis, self._cells, self._derivation)

    @lazy
    def _results(self) -> tuple[IndexMap, Sympy]:
        return self._map._as_results(self._inverse, self._symbols)

    @lazy
    def _repacker(self) -> Repacker:
        with self._refusals():
            self._check_is_static("this")
            return repacker(self._analysis, self._transformed, self._derivation)

    def _check_is_static(self, what: str) -> None:
        if self._sizes:
            example = ", ".join(f"{name}=..." for name in self._sizes)
            raise IndexAlgError(
                f"{what} needs a value for {', '.join(self._sizes)}; use layout.bind({example})"
            )

    @property
    def index_map(self) -> IndexMap:
        return self._map

    @property
    def shape(self) -> tuple[Sympy, ...]:
        """The logical shape."""
        return SympyBuilder(self._symbols).results(self._shape)

    @property
    def transformed_shape(self) -> tuple[Sympy, ...]:
        """The shape to allocate."""
        with self._refusals():
            return SympyBuilder(self._symbols).results(self._transformed)

    @property
    def inverse(self) -> IndexMap:
        """The logical index of each cell that is not padding."""
        return self._results[0]

    @property
    def padding(self) -> Sympy:
        """True on exactly the cells that no index reaches; over `inverse.initial_indices`."""
        return self._results[1]

    @lazy
    def _padding_count(self) -> Expr:
        with self._refusals():
            if self._map._supplied is not None:
                _ = self._inverse
            else:
                check_injective(self._analysis, self._transformed, self._derivation)
            spare = self._cells.count - self._analysis.domain.count
            if isinstance(spare, int) or (self._derivation.solution and not self._inverse.padding):
                return spare if isinstance(spare, int) else 0
            return readable([spare])[0]

    @property
    def padding_count(self) -> Sympy:
        """How many cells are padding."""
        return SympyBuilder(self._symbols).result(self._padding_count)

    def bind(self, /, **sizes: ExprLike) -> Layout:
        """The layout with sizes bound. Its `transformed_shape` is this one's at those sizes.

        >>> Layout("i -> i // t, i % t", ["n"]).bind(n=50, t=32).transformed_shape
        (2, 32)
        """
        with self._refusals():
            reader = Reader(self._symbols)
            return self._bind(read_bindings(sizes, self._sizes, reader), reader.symbols)

    def _bind_items(self, items: tuple[tuple[str, int], ...]) -> Layout:
        return self._bind(dict(items), self._symbols)

    def _bind(self, sizes: Mapping[str, Expr], symbols: Symbols) -> Layout:
        values = for_sizes(sizes)
        divisors = divisor_sizes([*self._map._all_outputs(), *self._shape])
        condition, has_zero = condition_at(self._analysis.domain, sizes, divisors)
        shape = substitute(self._shape, values)
        if any(isinstance(extent, int) and extent < 0 for extent in shape):
            raise IndexAlgError(f"these sizes give the shape {tuple_text(shape)} a negative extent")
        # No formula was derived for a size of 0, though any shape holds an empty image.
        is_covered = not has_zero or 0 in shape
        allocated = self._allocated
        if is_covered:
            with contextlib.suppress(IndexAlgError):  # these sizes may have a shape, if not all do
                allocated = self._transformed
        if allocated is not None:
            allocated = substitute(allocated, values)
            allocated = tuple(max(n, 0) if isinstance(n, int) else n for n in allocated)
        bound = _restore(
            self._map._with_sizes(sizes, symbols), shape, allocated, condition, symbols
        )
        if allocated is not None and not is_covered:
            check_allocation(bound._analysis, allocated)
        return bound

    def _fitted(self, formulas: Sequence[Expr], actual: Sequence[int], what: str) -> Layout:
        """The static layout at the sizes that make `formulas` equal `actual`."""
        with self._refusals():
            sizes = solve_sizes(formulas, actual)
            fitted = substitute(formulas, for_sizes(sizes))
            if len(fitted) != len(actual) or any(
                isinstance(n, int) and n != extent for n, extent in zip(fitted, actual)
            ):
                raise IndexAlgError(
                    f"{what} takes the shape {tuple_text(formulas)}, not {tuple(actual)}"
                )
            bound = self._bound_to(tuple(sorted(sizes.items())))
            bound._check_is_static(what)
            return bound

    def pack(self, array: Any, pad_value: Any = 0, *, out: Any = None, engine: str = "auto") -> Any:
        """`array` in this layout: a new C-contiguous array, or `out`.

        `pad_value` is a constant, a function of the transformed indices, or `None` to leave the
        padding of `out` as it is. Symbolic sizes are bound from the shape of `array`.
        """
        layout = self._fitted(self._shape, shape_of(array), "pack") if self._sizes else self
        try:
            return layout._repacker.pack(array, pad_value, out=out, engine=engine)
        except IndexAlgError:
            with self._refusals():
                raise

    def _for_packed(self, array: Any, what: str) -> Layout:
        if not self._sizes:
            return self
        with self._refusals():
            return self._fitted(self._transformed, shape_of(array), what)

    def unpack(self, array: Any, *, out: Any = None, engine: str = "auto") -> Any:
        """The logical array: a new one, or `out`."""
        try:
            if self._sizes and out is not None:
                formulas, actual = self._shape + self._transformed, shape_of(out) + shape_of(array)
                layout = self._fitted(formulas, actual, "unpack, with out first,")
            else:
                layout = self._for_packed(array, "unpack")
            return layout._repacker.unpack(array, out=out, engine=engine)
        except IndexAlgError:
            with self._refusals():
                raise

    def convert(
        self, array: Any, to: Layout, pad_value: Any = 0, *, out: Any = None, engine: str = "auto"
    ) -> Any:
        """`array`, which is in this layout, in the layout `to` of the same logical shape."""
        with self._refusals():
            if not isinstance(to, Layout):
                raise IndexAlgError(f"convert needs a Layout to convert to, not {to!r:.100}")
            if self._sizes and not size_names(to._shape) and len(to._shape) == len(self._shape):
                actual = evaluate(to._shape) + shape_of(array)
                source = self._fitted(self._shape + self._transformed, actual, "convert")
            else:
                source = self._for_packed(array, "convert")
            target = to._fitted(to._shape, evaluate(source._shape), "convert") if to._sizes else to
            if source._shape != target._shape:
                raise IndexAlgError(
                    f"the layouts have different logical shapes: {source.shape} and {target.shape}"
                )
            return source._repacker.convert(
                array, target._repacker, pad_value, out=out, engine=engine
            )

    def padding_mask(self) -> Any:
        """A boolean array of the transformed shape, true on the padding."""
        with self._refusals():
            self._check_is_static("padding_mask")
            return self._repacker.padding_mask()

    def explain(self) -> Explanation:
        """How the shape, inverse and padding follow: `.steps`, `str()`, and LaTeX in a notebook.

        >>> print(Layout("i -> i // 4, i % 4", [6]).explain().steps[7])
        (8) i = 4*i_outer + i_inner   [join (6), (7): neighbouring digits make a wider one]
        """
        with self._refusals():
            found, is_supplied = self._analysis, self._map._supplied is not None
            try:
                explainer = Explainer(found, self._cells, self._derivation)
                if self._derivation.collision or not (self._derivation.solution or is_supplied):
                    return explainer.unsolved()
                return explainer.solved(self._inverse, self._padding_count, is_supplied)
            except UndecidedError as refusal:
                return explain_undecided(found, refusal)

    def _repr_latex_(self) -> str:
        try:
            transformed = self._transformed
        except IndexAlgError:
            transformed = None
        latex = layout_latex(self._map._formula, self._shape, transformed, self._condition)
        return rf"$\displaystyle {latex}$"

    def _own_allocation(self) -> tuple[Expr, ...] | None:
        """The transformed shape, where it is not the one that the map needs."""
        try:
            return None if self._allocated in (None, self._analysis.shape) else self._allocated
        except IndexAlgError:
            return self._allocated

    def _key(self) -> tuple[object, ...]:
        symbols = [symbol_for(name, self._symbols) for name in self._sizes]
        return self._map, self._shape, self._own_allocation(), frozenset(self._condition), *symbols

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Layout) else NotImplemented

    def __hash__(self) -> int:
        return hash((self._map, self._shape))

    def __repr__(self) -> str:
        def shape_text(shape: Sequence[Expr]) -> str:
            return repr(tuple(n if isinstance(n, int) else expr_text(n) for n in shape))

        arguments = [repr(str(self._map)), shape_text(self._shape)]
        if (allocated := self._own_allocation()) is not None:
            arguments.append(f"transformed_shape={shape_text(allocated)}")
        if self._condition:
            arguments.append(f"assume={[clause_text(clause) for clause in self._condition]}")
        return f"Layout({', '.join(arguments)})"

    def __reduce__(self) -> tuple[object, ...]:
        allocated = self._own_allocation()
        return _unpickle, (
            self._map,
            [expr_text(extent) for extent in self._shape],
            None if allocated is None else [expr_text(extent) for extent in allocated],
            [clause_text(clause) for clause in self._condition],
            [describe_symbol(symbol) for symbol in self._symbols.values()],
        )


def _restore(
    index_map: IndexMap,
    shape: tuple[Expr, ...],
    allocated: tuple[Expr, ...] | None,
    condition: Condition,
    symbols: Symbols,
) -> Layout:
    """A layout from parts that are known to fit together."""
    layout = object.__new__(Layout)
    layout._set(index_map, shape, allocated, condition, dict(symbols))
    return layout


def _unpickle(
    index_map: IndexMap,
    shape: list[str],
    allocated: list[str] | None,
    assume: list[str],
    sizes: Any,
) -> Layout:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    reader = Reader(restore_symbols(sizes))
    transformed = None if allocated is None else reader.shape(allocated)
    return _restore(
        index_map, reader.shape(shape), transformed, reader.conditions(assume), reader.symbols
    )
