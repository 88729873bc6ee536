"""The `Buffer` class: a description of memory that owns no data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.algebra.domain import from_zero
from indexalg.arrays.dtypes import ElementType, element_type
from indexalg.buffers.description import Description
from indexalg.buffers.display import displayed, memory_latex, origin_latex
from indexalg.buffers.geometry import Geometry, row_major, same_strides
from indexalg.errors import IndexAlgError
from indexalg.expr.form import Expr, index, size_names
from indexalg.expr.latex import LatexPrinter
from indexalg.expr.printing import expr_text, int_or_text, tuple_text
from indexalg.expr.reader import ExprLike, Reader, depth_limited, sequence
from indexalg.expr.symbols import Sympy, adopt_all, describe_symbol, restore_symbols, symbol_for
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.expr.tracing import call_on_traced
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.layout import Layout, analysis_of, layout_of
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from indexalg.maps.refusals import Refusals


class Buffer(Description):
    """A shape, a dtype and a place in memory. Immutable, hashable and compared by value.

    Strides and offsets count elements, and `alignment` counts bytes.

    >>> mask = Buffer((2, 3), "bool")
    >>> mask.flatten_index((1, 2))
    (5,)
    >>> flat = mask.flatten()
    >>> flat.shape, flat.dtype, flat.preflattened
    ((6,), 'int8', Buffer((2, 3), 'bool'))
    """

    _geometry: Geometry
    _element: ElementType
    _offset_factor: int
    _alignment: int | None
    _layout: Layout | None = None  # from the first logical shape, once there is a transform
    _transformed_from: tuple[Buffer, IndexMap] | None = None
    _flattened_from: Buffer | None = None

    @depth_limited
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
        geometry.check()
        self.__dict__.update(
            _geometry=geometry,
            _element=element_type(dtype),
            _offset_factor=_read_offset_factor(offset_factor, geometry.offset),
            _alignment=_read_alignment(alignment),
        )

    def _like(self, geometry: Geometry, **changes: object) -> Buffer:
        made = object.__new__(Buffer)
        kept = {name: self.__dict__[name] for name in ("_element", "_offset_factor", "_alignment")}
        made.__dict__.update(kept, _geometry=geometry, **changes)
        return made

    def _results(self, exprs: Sequence[Expr]) -> tuple[Sympy, ...]:
        return SympyBuilder(self._geometry.symbols).results(exprs)

    @property
    def shape(self) -> tuple[Sympy, ...]:
        """In elements; the lanes of a dtype such as `float32x4` are no axis of it."""
        return self._results(self._geometry.shape)

    @property
    def dtype(self) -> str:
        """The name of the element type, such as `"float32"` or `"bfloat16x2"`."""
        return self._element.name

    @property
    def strides(self) -> tuple[Sympy, ...] | None:
        """In elements, or `None` for a compact row-major buffer."""
        strides = self._geometry.strides
        return None if strides is None else self._results(strides)

    @property
    def elem_offset(self) -> Sympy:
        return self._results([self._geometry.offset])[0]

    @property
    def offset_factor(self) -> int:
        return self._offset_factor

    @property
    def alignment(self) -> int | None:
        """Of the start of the flat buffer, in bytes; `None` asks for the dtype's own."""
        return self._alignment

    @property
    def axis_separators(self) -> tuple[int, ...]:
        """The first axis of each later group."""
        return self._geometry.separators

    @property
    def nbytes(self) -> Sympy:
        """The bytes that the flat buffer spans, with the offset and the gaps between strides.

        >>> Buffer((2, 3), "float32x4").nbytes, Buffer((2, 3), "int8", strides=(8, 1)).nbytes
        (96, 11)
        """
        flat = self._geometry.physical
        count: Expr = math.prod(flat.shape)
        if flat.strides is not None:
            count = 1 + sum([(n - 1) * pitch for n, pitch in zip(flat.shape, flat.strides)])
        return self._results([count * self._element.nbytes])[0]

    @property
    def preflattened(self) -> Buffer:
        """The buffer before flattening; itself if it was never flattened."""
        return self._flattened_from or self

    @lazy
    def layout(self) -> Layout:
        """From the first logical shape to the shape that callers pass; at first the identity."""
        if self._flattened_from is not None:
            return self._flattened_from.layout
        if self._layout is not None:
            return self._layout
        shape = self._geometry.shape
        axes = range(len(shape))
        identity = Formula.of([f"i{k}" for k in axes], list(map(index, axes)), self.axis_separators)
        return layout_of(Analysis(identity, from_zero(shape), (), self._geometry.symbols))

    @depth_limited
    def transform_layout(self, index_map: Any) -> Buffer:
        """The buffer in which this one's elements lie where an injective map puts them.

        >>> blocked = Buffer(("n",)).transform_layout(lambda i: [i // 4, i % 4])
        >>> blocked.shape, blocked.layout.shape
        (((n + 3)//4, 4), (n,))
        """
        old = self._geometry
        step = formula_of(index_map, len(old.shape))
        symbols = dict(old.symbols)
        with Refusals(step, from_zero(old.shape)):
            self._check_can_be_transformed()
            step.check_rank(len(old.shape), "the buffer")
            adopt_all(symbols, step.symbols)
            found = Analysis(step, from_zero(old.shape), (), symbols)
            _ = found.padding_count  # refuses a map that is not injective
            geometry = Geometry(found.transformed_shape, None, old.offset, step.separators, symbols)
            geometry.check()
        if self._layout is not None:
            first = analysis_of(self._layout)
            # Each step holds the image of the one before, so this shape holds that of the chain.
            found = Analysis(first.formula.then(step), first.ranges, (), symbols, geometry.shape)
        return self._like(
            geometry, _layout=layout_of(found), _transformed_from=(self, index_map_of(step))
        )

    def _check_can_be_transformed(self) -> None:
        if self._flattened_from is not None:
            raise IndexAlgError(
                "the indices of a flattened buffer are physical; transform its .preflattened"
            )
        shape, strides = self._geometry.shape, self._geometry.strides
        if strides is not None and not same_strides(shape, strides, row_major(shape)):
            raise IndexAlgError(
                f"the strides {tuple_text(strides)} would mean nothing on the transformed axes; "
                "leave them out, and write any pitch into the map"
            )

    @depth_limited
    def flatten_index(self, indices: Sequence[Any]) -> tuple[Any, ...]:
        """Indices into `shape` as physical ones, one for each group, with `elem_offset` added.

        They may be integers, expressions, or numpy arrays that broadcast together.

        >>> Buffer(("n", "m")).flatten_index(("i // m", "i % m"))
        (i,)
        """
        geometry, values = self._geometry, sequence(indices, "the index")
        if len(values) != len(geometry.shape):
            hint = "; a logical index goes through .layout.index_map" * (self._layout is not None)
            raise IndexAlgError(
                f"the index has rank {len(values)}, but the shape {tuple_text(geometry.shape)} "
                f"has rank {len(geometry.shape)}{hint}"
            )
        if any(isinstance(value, np.ndarray | list | range) for value in values):
            return geometry.flatten_arrays(values)
        return call_on_traced(values, geometry.flatten_index)

    @depth_limited
    def flatten(self) -> Buffer:
        """The physical buffer over the same memory, just large enough for every `flatten_index`.

        >>> Buffer((2, 3), strides=(1, 2), elem_offset=4).flatten().shape
        (10,)
        """
        physical, stored = self._geometry.physical, self._element.stored()
        if self._flattened_from is not None or (physical, stored) == (
            self._geometry,
            self._element,
        ):
            return self
        return self._like(physical, _element=stored, _flattened_from=self)

    def _logical_exprs(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The first logical shape and the outputs of the layout's map, if there is a transform."""
        if self._layout is None:
            return (), ()
        found = analysis_of(self._layout)
        return found.shape, found.formula.outputs

    def _key(self) -> tuple[object, ...]:
        logical = self._logical_exprs()
        names = size_names([*self._geometry.exprs, *logical[0], *logical[1]])
        symbols = tuple([symbol_for(name, self._geometry.symbols) for name in names])
        placement = self._geometry, self._offset_factor, self._alignment
        return self.dtype, placement, logical, symbols, self._flattened_from

    def _keywords(self) -> dict[str, Any]:
        """The arguments that are not at their defaults, as plain data."""
        geometry = self._geometry
        strides = geometry.strides
        given = {
            "strides": None if strides is None else tuple(map(int_or_text, strides)),
            "elem_offset": int_or_text(geometry.offset) or None,
            "offset_factor": None if self._offset_factor == 1 else self._offset_factor,
            "alignment": self._alignment,
            "axis_separators": geometry.separators or None,
        }
        return {name: value for name, value in given.items() if value is not None}

    def __repr__(self) -> str:
        if self._flattened_from is not None:
            return f"{self._flattened_from!r}.flatten()"
        if self._transformed_from is not None:
            before, step = self._transformed_from
            return f"{before!r}.transform_layout({str(step)!r})"
        keywords = "".join(f", {name}={value!r}" for name, value in self._keywords().items())
        return (
            f"Buffer({tuple(map(int_or_text, self._geometry.shape))!r}, {self.dtype!r}{keywords})"
        )

    def _latex(self, printer: LatexPrinter) -> str:
        own = memory_latex(printer, self.dtype, self._geometry, self.offset_factor, self.alignment)
        if self._flattened_from is not None:
            return rf"{own} \text{{ flattening }} {self._flattened_from._latex(printer)}"
        return (
            own if self._layout is None else own + origin_latex(printer, analysis_of(self._layout))
        )

    def _repr_latex_(self) -> str:
        printer = LatexPrinter()
        return displayed(printer, [self._latex(printer)])

    def __reduce__(self) -> tuple[object, ...]:
        if self._flattened_from is not None:
            return Buffer.flatten, (self._flattened_from,)
        if self._transformed_from is not None:
            return Buffer.transform_layout, self._transformed_from
        sizes = [describe_symbol(symbol) for symbol in self._geometry.symbols.values()]
        shape = tuple(map(int_or_text, self._geometry.shape))
        return _unpickle, (shape, self.dtype, self._keywords(), sizes)


def _unpickle(shape: Any, dtype: str, keywords: dict[str, Any], sizes: Any) -> Buffer:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    plain = Buffer(shape, dtype, **keywords)
    return plain._like(dataclasses.replace(plain._geometry, symbols=restore_symbols(sizes)))


def _integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise IndexAlgError(f"{what} must be an integer, not {value!r:.100}")
    return int(value)


def _read_offset_factor(value: Any, offset: Expr) -> int:
    factor = _integer(value, "offset_factor")
    if factor < 1:
        raise IndexAlgError(f"offset_factor must be at least 1, not {factor}")
    const, scales = (
        (offset, ()) if isinstance(offset, int) else (offset.const, offset.terms.values())
    )
    if const % math.gcd(factor, *scales):
        raise IndexAlgError(
            f"the elem_offset {expr_text(offset)} is no multiple of the offset_factor {factor}"
        )
    return factor


def _read_alignment(value: Any) -> int | None:
    if value is None:
        return None
    alignment = _integer(value, "alignment")
    if alignment < 1 or alignment & (alignment - 1):
        raise IndexAlgError(f"alignment counts bytes and must be a power of two, not {alignment}")
    return alignment
