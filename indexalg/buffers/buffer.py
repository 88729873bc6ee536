"""The `Buffer` class: a description of memory that owns no data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.algebra.domain.domain import from_zero
from indexalg.arrays.dtypes import element_type
from indexalg.budget import budgeted, depth_limited
from indexalg.buffers.geometry import BufferSpec, Description, Geometry, same_strides, spec_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.form import Expr, constant_of, index, size_names, terms_of
from indexalg.expr.latex import LatexPrinter
from indexalg.expr.printing import expr_text, int_or_text, tuple_text
from indexalg.expr.reader import ExprLike, Reader, integer_at_least, sequence
from indexalg.expr.symbols import Sympy, adopt_all, describe_symbol, restore_symbols, symbol_for
from indexalg.expr.tables import check_reads_no_table
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.expr.tracing import call_on_traced
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.layout import Layout, analysis_of, layout_of, words_of
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula, Refusals
from indexalg.maps.layout_formats import FORMAT, with_positive_sizes
from indexalg.nests.nest import row_major

_HOW_TO_ASSUME = "to give assume=, pass Layout(map, buffer.shape, assume=...) as the map"


class Buffer(Description[BufferSpec]):
    """A description of an array in memory, for a `Signature` to check. It owns no data.

    It is immutable, hashable and compared by value. Each argument is also an attribute.

    Args:
        shape: An expression for each extent, such as `("n", 64)`.
        dtype: A dtype of numpy, `ml_dtypes` or torch, or a name such as "bfloat16". In "float32x4",
            one element has four lanes.
        strides: An expression for each axis, in elements; `None` is compact and row-major.
        elem_offset: Elements from the start of the allocation to the one whose indices are all 0.
        offset_factor: What the offset must be a multiple of.
        alignment: Of the start of the allocation, in bytes; `None` is the dtype's own.
        axis_separators: The axes that start a new group. Each group flattens to one axis.

    Raises:
        IndexAlgError: No array fits the description, as with a negative extent, an unknown dtype,
            or an alignment that is no power of two.

    >>> mask = Buffer((2, 3), "bool")
    >>> mask.flatten_index((1, 2))
    (5,)
    >>> flat = mask.flatten()
    >>> flat.shape, flat.dtype, flat.preflattened
    ((6,), 'int8', Buffer((2, 3), 'bool'))
    """

    _is_of_old_format = False
    _transformed_from: Buffer | None = None
    _transformed_by: IndexMap | Layout | None = None
    _flattened_from: Buffer | None = None

    @budgeted
    def __init__(
        self,
        shape: Sequence[ExprLike],
        dtype: Any = "float32",
        *,
        strides: Sequence[ExprLike] | None = None,
        elem_offset: ExprLike = 0,
        offset_factor: int = 1,
        alignment: int | None = None,
        axis_separators: Sequence[int] = (),
    ) -> None:
        reader = Reader()
        separators = sequence(axis_separators, "axis_separators")
        geometry = Geometry(
            reader.shape(shape),
            None if strides is None else tuple(map(reader.expr, sequence(strides, "strides"))),
            reader.expr(elem_offset),
            tuple([_integer(each, "each of axis_separators") for each in separators]),
            reader.symbols,
        )
        exprs = [*geometry.shape, *(geometry.strides or ()), geometry.offset]
        check_reads_no_table(exprs, "a buffer's shape, strides and offset")
        geometry.check()
        self.__dict__["_spec"] = BufferSpec(
            geometry,
            element_type(dtype),
            _read_offset_factor(offset_factor, geometry.offset),
            None if alignment is None else _read_alignment(alignment),
        )

    def _results(self, exprs: Sequence[Expr]) -> tuple[Sympy, ...]:
        return SympyBuilder(self._spec.geometry.symbols).results(exprs)

    @property
    def shape(self) -> tuple[Sympy, ...]:
        """The shape in elements. The lanes of a dtype such as "float32x4" are no axis of it."""
        return self._results(self._spec.geometry.shape)

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float32" or "bfloat16x2"."""
        return self._spec.element.name

    @property
    def strides(self) -> tuple[Sympy, ...] | None:
        """The stride of each axis in elements, or `None` for a compact row-major buffer."""
        strides = self._spec.geometry.strides
        return None if strides is None else self._results(strides)

    @property
    def elem_offset(self) -> Sympy:
        """Elements from the start of the allocation to the one whose indices are all 0."""
        return self._results([self._spec.geometry.offset])[0]

    @property
    def offset_factor(self) -> int:
        """What `elem_offset` must be a multiple of."""
        return self._spec.offset_factor

    @property
    def alignment(self) -> int | None:
        """The alignment of the allocation in bytes, or `None` for the dtype's own."""
        return self._spec.alignment

    @property
    def axis_separators(self) -> tuple[int, ...]:
        """The axes that start a new group. Each group flattens to one axis."""
        return self._spec.geometry.separators

    @property
    def nbytes(self) -> Sympy:
        """The bytes that the flat buffer spans, with the offset and the gaps between strides.

        >>> Buffer((2, 3), "float32x4").nbytes, Buffer((2, 3), "int8", strides=(8, 1)).nbytes
        (96, 11)
        """
        flat = self._spec.geometry.physical
        count: Expr = math.prod(flat.shape)
        if flat.strides is not None:
            count = 1 + sum([(n - 1) * pitch for n, pitch in zip(flat.shape, flat.strides)])
        return self._results([count * self._spec.element.nbytes])[0]

    @property
    def preflattened(self) -> Buffer:
        """The buffer that `flatten` was called on, or this one if it was never flattened."""
        return self._flattened_from or self

    @lazy
    def layout(self) -> Layout:
        """The `Layout` from the logical shape through every `transform_layout`, or the identity.

        >>> Buffer([6]).transform_layout("i -> i // 4, i % 4").layout.pack([1, 2, 3, 4, 5, 6])
        array([[1, 2, 3, 4],
               [5, 6, 0, 0]])
        """
        if self._flattened_from is not None:
            return self._flattened_from.layout
        if self._spec.chain is not None:
            return layout_of(self._spec.chain, self._spec.words)
        shape = self._spec.geometry.shape
        axes = range(len(shape))
        identity = Formula.of([f"i{k}" for k in axes], list(map(index, axes)), self.axis_separators)
        return layout_of(Analysis(identity, from_zero(shape), (), self._spec.geometry.symbols))

    @budgeted
    def transform_layout(self, index_map: Any) -> Buffer:
        """Describe the same elements in another layout.

        Args:
            index_map: An `IndexMap`, a function or text; or a `Layout` of this shape, which brings
                its `assume`, `where`, `transformed_shape` and `bits`.

        Returns:
            A new `Buffer` of the transformed shape. Its `layout` packs a logical array for it.

        Raises:
            NotInjectiveError: Two indices share a cell.
            UndecidedError: The map was not shown to be injective, or its shape was not found.
            IndexAlgError: The map does not fit the shape; or this buffer is flattened, holds packed
                words, or has strides that are not row-major.

        >>> blocked = Buffer(("n",)).transform_layout(lambda i: [i // 4, i % 4])
        >>> blocked.shape, blocked.layout.shape
        (((n + 3)//4, 4), (n,))
        """
        old, first = self._spec.geometry, self._spec.chain
        layout = index_map if isinstance(index_map, Layout) else None
        step = formula_of(index_map if layout is None else layout.index_map, len(old.shape))
        symbols, words = dict(old.symbols), None if layout is None else words_of(layout)
        with Refusals(step, from_zero(old.shape)):
            self._check_can_be_transformed()
            step.check_rank(len(old.shape), "the buffer")
            adopt_all(symbols, step.symbols)
            if layout is None:
                analysis = Analysis(step, from_zero(old.shape), self._spec.condition, symbols)
            else:
                analysis = self._checked_step(layout)
                adopt_all(symbols, analysis.symbols)
            if self._is_of_old_format and (positive := with_positive_sizes(analysis)):
                analysis, layout = positive, layout_of(positive, words)
            try:
                analysis.check_cells_are_distinct()
                shape = cells = analysis.transformed_shape
            except IndexAlgError as error:
                if layout is None and analysis.size_names:  # only a `Layout` takes the way out
                    error.add_line(_HOW_TO_ASSUME)
                raise
            if words is not None:
                shape = words.storage_shape(cells, analysis.domain.sizes.scope)
            geometry = Geometry(shape, None, old.offset, step.separators, symbols)
            geometry.check()
        chain = analysis
        if first is not None:
            # Each step holds the image of the one before, so this shape holds that of the chain.
            formula, names = first.formula.then(step), analysis.axis_names
            condition = list(dict.fromkeys([*first.condition, *analysis.condition]))
            chain = Analysis(formula, first.ranges, condition, symbols, cells, names, first.where)
        spec = self._spec._replace(
            geometry=geometry,
            element=self._spec.element if words is None else element_type(words.word),
            transforms=(*self._spec.transforms, analysis),
            chain=chain,
            words=words,
        )
        return _buffer_of(
            spec,
            _transformed_from=self,
            _transformed_by=layout or index_map_of(step),
            _is_of_old_format=self._is_of_old_format,
        )

    def _checked_step(self, layout: Layout) -> Analysis:
        analysis, words, old = analysis_of(layout), words_of(layout), self._spec.geometry
        if analysis.shape != old.shape:
            raise IndexAlgError(
                f"the layout takes the shape {tuple_text(analysis.shape)}, "
                f"but the buffer has {tuple_text(old.shape)}"
            )
        if analysis.where and self._spec.transforms:
            raise IndexAlgError("only the first layout of a buffer can have where=")
        if words is not None and self._spec.element.lanes > 1:
            raise IndexAlgError(f"bits= packs single integers, not the lanes of {self.dtype}")
        if words is not None and old.offset and self.dtype != words.word:
            raise IndexAlgError(
                f"the elem_offset would come to count words; give the buffer the dtype {words.word}"
            )
        return analysis

    def _check_can_be_transformed(self) -> None:
        if self._flattened_from is not None:
            raise IndexAlgError(
                "the indices of a flattened buffer are physical; transform its .preflattened"
            )
        if self._spec.words is not None:
            raise IndexAlgError("this buffer holds words; put the layout with bits= last")
        shape, strides = self._spec.geometry.shape, self._spec.geometry.strides
        if strides is not None and not same_strides(shape, strides, row_major(shape)):
            raise IndexAlgError(
                f"the strides {tuple_text(strides)} would mean nothing on the transformed axes; "
                "leave them out, and write any pitch into the map"
            )

    @depth_limited
    def flatten_index(self, indices: Sequence[Any]) -> tuple[Any, ...]:
        """Find where an element lies in the flattened buffer.

        Args:
            indices: An index into `shape`: expressions, or numpy arrays that broadcast together.

        Returns:
            A tuple with an offset in elements for each group of axes, so usually one. It is
                simplified, and `elem_offset` is added.

        Raises:
            IndexAlgError: The rank does not match, an index is certainly out of range, or arrays
                are given for a buffer with symbolic sizes.

        >>> Buffer((2, 3), strides=(8, 1)).flatten_index((1, 2))
        (10,)
        >>> Buffer(("n", "m")).flatten_index(("i // m", "i % m"))
        (i,)
        """
        geometry, values = self._spec.geometry, sequence(indices, "the index")
        if len(values) != len(geometry.shape):
            hint = "; a logical index goes through .layout.index_map" if self._spec.chain else ""
            raise IndexAlgError(
                f"the index has rank {len(values)}, but the shape {tuple_text(geometry.shape)} "
                f"has rank {len(geometry.shape)}{hint}"
            )
        if any(isinstance(value, np.ndarray | list | range) for value in values):
            return geometry.flatten_arrays(values)
        return call_on_traced(values, geometry.flatten_index)

    @budgeted
    def flatten(self) -> Buffer:
        """Describe the same memory as a kernel addresses it, with one axis for each group of axes.

        Returns:
            A `Buffer` with no offset, just large enough for every `flatten_index`. A "bool" becomes
                "int8". Its `preflattened` is this buffer.

        >>> Buffer((2, 3), strides=(1, 2), elem_offset=4).flatten().shape
        (10,)
        """
        geometry, element, offset_factor, alignment, *_ = self._spec
        is_flat = geometry.physical == geometry and element.stored() == element
        if is_flat or self._flattened_from is not None:
            return self
        flat = BufferSpec(geometry.physical, element.stored(), offset_factor, alignment)
        return _buffer_of(flat, _flattened_from=self)

    def _key(self) -> tuple[object, ...]:
        logical = self._spec.logical_shape, self._spec.map_outputs
        names = size_names([*self._spec.geometry.exprs, *logical[0], *logical[1]])
        symbols = tuple([symbol_for(name, self._spec.geometry.symbols) for name in names])
        placement = self._spec.geometry, self.offset_factor, self.alignment
        stored = frozenset(self._spec.condition), frozenset(self._spec.where), self._spec.words
        return self.dtype, placement, logical, stored, symbols, self._flattened_from

    def _keywords(self) -> dict[str, Any]:
        """The arguments that are not at their defaults, as plain data."""
        geometry = self._spec.geometry
        strides = geometry.strides
        given = {
            "strides": None if strides is None else tuple(map(int_or_text, strides)),
            "elem_offset": int_or_text(geometry.offset) or None,
            "offset_factor": None if self.offset_factor == 1 else self.offset_factor,
            "alignment": self._spec.alignment,
            "axis_separators": geometry.separators or None,
        }
        return {name: value for name, value in given.items() if value is not None}

    def __repr__(self) -> str:
        if self._flattened_from is not None:
            return f"{self._flattened_from!r}.flatten()"
        if self._transformed_from is not None:
            step = self._transformed_by
            text = repr(step if isinstance(step, Layout) else str(step))
            return f"{self._transformed_from!r}.transform_layout({text})"
        keywords = "".join(f", {name}={value!r}" for name, value in self._keywords().items())
        shape = tuple(map(int_or_text, self._spec.geometry.shape))
        return f"Buffer({shape!r}, {self.dtype!r}{keywords})"

    def _repr_latex_(self) -> str:
        printer = LatexPrinter()
        latex = self._spec.latex(printer)
        if self._flattened_from is not None:
            latex += rf" \text{{ flattening }} {spec_of(self._flattened_from).latex(printer)}"
        return rf"$\displaystyle {printer.where(latex)}$"

    def __reduce__(self) -> tuple[object, ...]:
        if self._flattened_from is not None:
            return Buffer.flatten, (self._flattened_from,)
        if self._transformed_from is not None:
            return Buffer.transform_layout, (self._transformed_from, self._transformed_by)
        sizes = [describe_symbol(symbol) for symbol in self._spec.geometry.symbols.values()]
        shape = tuple(map(int_or_text, self._spec.geometry.shape))
        return _unpickle, (shape, self.dtype, self._keywords(), sizes, FORMAT)


def _buffer_of(spec: BufferSpec, **origin: object) -> Buffer:
    buffer = object.__new__(Buffer)
    buffer.__dict__.update(origin, _spec=spec)
    return buffer


def _unpickle(
    shape: Any, dtype: str, keywords: dict[str, Any], sizes: Any, version: int = 2
) -> Buffer:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    spec = spec_of(Buffer(shape, dtype, **keywords))
    geometry = dataclasses.replace(spec.geometry, symbols=restore_symbols(sizes))
    return _buffer_of(spec._replace(geometry=geometry), _is_of_old_format=version < FORMAT)


def _integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise IndexAlgError(f"{what} must be an integer, not {quoted(value)}")
    return int(value)


def _read_offset_factor(value: Any, offset: Expr) -> int:
    factor = integer_at_least(1, value, "offset_factor")
    if constant_of(offset) % math.gcd(factor, *terms_of(offset).values()):
        raise IndexAlgError(
            f"the elem_offset {expr_text(offset)} is no multiple of the offset_factor {factor}"
        )
    return factor


def _read_alignment(value: Any) -> int:
    alignment = _integer(value, "alignment")
    if alignment < 1 or alignment & (alignment - 1):
        raise IndexAlgError(f"alignment counts bytes and must be a power of two, not {alignment}")
    return alignment
