"""The records behind `Buffer`, `Scalar` and `Signature`, which the rest of the package reads."""

from __future__ import annotations

import abc
from typing import Generic, NamedTuple, NoReturn, TypeVar

from indexalg.arrays.dtypes import ElementType
from indexalg.buffers.geometry import Geometry
from indexalg.expr.conditions import Clause
from indexalg.expr.form import Expr
from indexalg.expr.latex import LatexPrinter, mapping_latex, parenthesized, text_latex
from indexalg.maps.analysis import Analysis
from indexalg.maps.words import Words

_Spec = TypeVar("_Spec")


class Description(abc.ABC, Generic[_Spec]):
    """The public front of a record. Immutable, so a constructor writes to `__dict__`."""

    _spec: _Spec

    @abc.abstractmethod
    def _key(self) -> tuple[object, ...]:
        """All that tells this description from another."""

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, type(self)) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable")

    __delattr__ = __setattr__


def spec_of(description: Description[_Spec]) -> _Spec:
    return description._spec  # noqa: SLF001 (the one way from a front to its record)


class BufferSpec(NamedTuple):
    geometry: Geometry
    element: ElementType
    offset_factor: int
    alignment: int | None
    transforms: tuple[Analysis, ...] = ()  # each `transform_layout`, on the shape before it
    chain: Analysis | None = None  # all of them as one map, from the first logical shape
    words: Words | None = None  # if the last transform packs bits; `geometry` then counts words

    @property
    def condition(self) -> tuple[Clause, ...]:
        """What its layouts assume of the sizes."""
        return () if self.chain is None else tuple(self.chain.condition)

    @property
    def where(self) -> tuple[Clause, ...]:
        return () if self.chain is None else tuple(self.chain.where)

    @property
    def logical_shape(self) -> tuple[Expr, ...]:
        return () if self.chain is None else self.chain.shape

    @property
    def map_outputs(self) -> tuple[Expr, ...]:
        return () if self.chain is None else self.chain.formula.outputs

    def latex(self, printer: LatexPrinter) -> str:
        """`float32[n, m]`, with a double bar between groups of axes, and all that is no default."""
        geometry = self.geometry
        groups = r" \;\middle\|\; ".join(printer.listed(geometry.shape[g]) for g in geometry.groups)
        latex = rf"{text_latex(self.element.name)}\left[{groups}\right]"
        if geometry.strides:
            latex += rf",\ \text{{strides }} {parenthesized(printer.listed(geometry.strides))}"
        if geometry.offset:
            latex += rf",\ \text{{offset }} {printer.latex(geometry.offset)}"
        if self.offset_factor > 1:
            latex += rf",\ \text{{offset factor }} {self.offset_factor}"
        if self.alignment:
            latex += rf",\ \text{{alignment }} {self.alignment}"
        if self.chain is None:
            return latex
        formula, shape = self.chain.formula, printer.listed(self.chain.shape)
        # The printer remembers how it wrote each index, and every map has names of its own.
        own = LatexPrinter(formula.names, r"\sigma")
        mapping = own.where(mapping_latex(own, formula.outputs, formula.separators))
        return rf"{latex}\text{{ from }} \left[{shape}\right] \text{{ by }} {mapping}"
