"""The records behind a `Buffer`: where its elements lie, and the physical shape that holds them.

Axes are split into groups, and each group becomes one physical axis. An axis moves its physical
index by its *step*, and a physical axis moves through memory by its *pitch*, so that the stride of
an axis is `step * pitch`. A single group has the pitch 1.
"""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.sizes import divisor_sizes
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import maximum
from indexalg.algebra.simplify.polynomials import common_factor, content, exact_quotient
from indexalg.algebra.simplify.rewriting import readable, shortest
from indexalg.arrays.dtypes import ElementType
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.conditions import Claim
from indexalg.expr.form import Atom, Expr, has_indices, index, index_atom, size_names
from indexalg.expr.latex import LatexPrinter, mapping_latex, parenthesized, text_latex
from indexalg.expr.printing import expr_text, tuple_text
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Symbols, adopt_all
from indexalg.lazy import lazy
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from indexalg.maps.words import Words
from indexalg.nests.nest import row_major

_N = TypeVar("_N", int, Expr)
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


def same_strides(shape: Sequence[Expr], first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    """Whether the two place every element alike."""
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, first, second))


@dataclass(frozen=True)
class Geometry:
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...] | None
    offset: Expr
    separators: tuple[int, ...]
    symbols: Symbols = field(compare=False)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.shape, *(self.strides or ()), self.offset)

    @lazy
    def groups(self) -> list[slice]:
        ends = (0, *self.separators, len(self.shape))
        return [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    @lazy
    def _known(self) -> Scope:
        return Domain.of((), self.exprs, self.symbols, more_extents=self.shape).sizes.scope

    @lazy
    def pitches(self) -> tuple[Expr, ...]:
        if self.strides is None:
            return row_major([math.prod(self.shape[group]) for group in self.groups])
        if not self.separators:
            return (1,)
        return tuple([self._pitch(self.shape[g], self.strides[g]) for g in self.groups])

    def _pitch(self, shape: Sequence[Expr], strides: Sequence[Expr]) -> Expr:
        moving = [stride for n, stride in zip(shape, strides) if stride and n != 1]
        if not moving:
            return 1
        pitch = common_factor(moving)
        if all(self._known.proves(exact_quotient(stride, pitch) or 0) for stride in moving):
            return pitch
        # A symbolic pitch of unknown sign could make an index negative, so take a constant one.
        constants = [s if isinstance(s, int) else math.gcd(content(s), s.const) for s in moving]
        return math.gcd(*constants)

    @lazy
    def steps(self) -> tuple[Expr, ...]:
        if self.strides is None:
            return tuple([step for group in self.groups for step in row_major(self.shape[group])])
        pitches = [p for group, p in zip(self.groups, self.pitches) for _ in self.strides[group]]
        return tuple([exact_quotient(s, pitch) or 0 for s, pitch in zip(self.strides, pitches)])

    @lazy
    def flattening(self) -> Formula:
        """The index map from `shape` to the physical shape."""
        terms = [step * index(axis) for axis, step in enumerate(self.steps)]
        outputs = [sum(terms[group], self.offset) for group in self.groups]
        names = [f"i{axis}" for axis in range(len(terms))]
        return Formula.of(names, outputs, range(1, len(outputs)), self.symbols)

    def extents_at(
        self, shape: Sequence[_N], steps: Sequence[_N], offset: _N, larger: Callable[[Any, Any], _N]
    ) -> tuple[_N, ...]:
        """One past the highest physical index of each group, on expressions or on integers."""
        reaches = [larger(step, 0) * (extent - 1) for extent, step in zip(shape, steps)]
        return tuple([0 if 0 in shape[g] else sum(reaches[g], offset + 1) for g in self.groups])

    @lazy
    def physical(self) -> Geometry:
        """The same memory, with one axis for each group and no offset."""
        extents = self.extents_at(self.shape, self.steps, self.offset, self._larger)
        is_compact = self.strides is None or same_strides(extents, self.pitches, row_major(extents))
        strides = None if is_compact else self.pitches
        return Geometry(extents, strides, 0, tuple(range(1, len(extents))), self.symbols)

    def _larger(self, step: Expr, zero: Expr) -> Expr:
        """`max(step, 0)`. Without strides a step is a product of extents, so never negative."""
        return step if self.strides is None else maximum(self._known, step, zero)

    def check(self) -> None:
        """Refuse a description that no array can have."""
        rank = len(self.shape)
        if self.strides is not None and len(self.strides) != rank:
            raise IndexAlgError(
                f"the strides {tuple_text(self.strides)} have rank {len(self.strides)}, "
                f"but the shape {tuple_text(self.shape)} has rank {rank}"
            )
        if self.separators and any(group.start >= group.stop for group in self.groups):
            raise IndexAlgError(
                f"axis_separators {self.separators} must rise strictly and lie between the axes "
                f"of the shape {tuple_text(self.shape)}, so that no group is empty"
            )
        if self.separators and self.offset:
            raise IndexAlgError(
                f"elem_offset needs a single group of axes, and the axis_separators "
                f"{self.separators} make {len(self.groups)}"
            )
        if self._known.proves(-1 - self.offset):
            raise IndexAlgError(f"the elem_offset {expr_text(self.offset)} is negative")
        if self.strides is not None and 0 not in self.shape:
            self._check_starts_inside(self.strides)

    def _check_starts_inside(self, strides: Sequence[Expr]) -> None:
        known = self._known
        backwards = [(n, s) for n, s in zip(self.shape, strides) if known.proves(-s)]
        needed = sum([-s * (n - 1) for n, s in backwards])
        spare = self.offset - needed
        # A symbolic offset is measured in each call, and is then checked there.
        if known.proves(-1 - spare) or (isinstance(self.offset, int) and not known.proves(spare)):
            raise IndexAlgError(
                f"the negative strides {tuple_text(strides)} on the shape {tuple_text(self.shape)} "
                f"reach before the start of the buffer; they need an elem_offset of at least "
                f"{expr_text(needed)}, or a symbolic one"
            )

    def flatten_index(self, indices: Sequence[Expr], reader: Reader) -> tuple[Expr, ...]:
        """The physical indices, simplified. `reader` has read `indices`."""
        adopt_all(reader.symbols, self.symbols)
        outputs = substitute(self.flattening.outputs, for_indices(indices))
        if any(map(has_indices, indices)):
            return outputs  # inside a traced map, which stays as written
        if all(isinstance(expr, int) for expr in (*indices, *self.shape, *outputs)):
            self._check_in_range(indices, self._known)
            return outputs
        domain = Domain.of((), [*self.exprs, *indices], reader.symbols, more_extents=self.shape)
        self._check_in_range(indices, domain.sizes.scope)
        # The rules join the digits of indices, so the caller's loop variables must be indices.
        fixed = divisor_sizes(indices).union(size_names(self.exprs))
        loops = [atom for atom in domain.sizes.limits if atom.name not in fixed]
        as_index: dict[Atom, Atom] = {atom: index_atom(k) for k, atom in enumerate(loops)}
        limits = {as_index.get(atom, atom): ends for atom, ends in domain.sizes.limits.items()}
        outputs = substitute(outputs, {atom: new.form for atom, new in as_index.items()})
        known = Scope(limits)
        simple = readable([shortest(known, output) for output in outputs])
        return substitute(simple, for_indices([atom.form for atom in loops]))

    def flatten_arrays(self, indices: Sequence[Any]) -> tuple[Any, ...]:
        if sizes := size_names(self.exprs):
            raise IndexAlgError(
                f"arrays of indices need a static buffer, and this one has {', '.join(sizes)}"
            )
        physical = self.flattening.at(indices)
        for axis, (array, extent) in enumerate(zip(map(np.asarray, indices), self.shape)):
            if (outside := array[(array < 0) | (array >= extent)]).size:
                raise self._out_of_range(axis, outside.flat[0])
        return physical

    def _check_in_range(self, indices: Sequence[Expr], known: Scope) -> None:
        for axis, (value, extent) in enumerate(zip(indices, self.shape)):
            if not extent or known.proves(-1 - value) or known.proves(value - extent):
                raise self._out_of_range(axis, expr_text(value))

    def _out_of_range(self, axis: int, value: object) -> IndexAlgError:
        shape = tuple_text(self.shape)
        return IndexAlgError(f"the index {value} is out of range on axis {axis} of {shape}")


class BufferSpec(NamedTuple):
    geometry: Geometry
    element: ElementType
    offset_factor: int
    alignment: int | None
    transforms: tuple[Analysis, ...] = ()  # each `transform_layout`, on the shape before it
    chain: Analysis | None = None  # all of them as one map, from the first logical shape
    words: Words | None = None  # if the last transform packs bits; `geometry` then counts words

    @property
    def condition(self) -> tuple[Claim, ...]:
        """What its layouts assume of the sizes."""
        return () if self.chain is None else tuple(self.chain.condition)

    @property
    def where(self) -> tuple[Claim, ...]:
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
