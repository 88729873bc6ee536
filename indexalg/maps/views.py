"""Views: numpy's indexing, `transpose`, `reshape` and `broadcast_to`, and the strides they leave.

Each view gives the old indices in terms of new ones, and that is put into the map. For `x[1::2]`
the old index is `2*i + 1`. The cells and the transformed shape stay as they are.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import sympy

from indexalg.algebra.domain.deciding import find_witness
from indexalg.algebra.domain.domain import Domain, from_zero
from indexalg.algebra.prove.guards import shows
from indexalg.algebra.prove.linear_systems import solve_linear
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.rewriting import readable, shortest, simplify_all, simplify_one
from indexalg.budget import spend
from indexalg.errors import (
    AxisError,
    BadIndexError,
    BadTypeError,
    IndexAlgError,
    UndecidedError,
    quoted,
)
from indexalg.expr.arithmetic import (
    branch,
    digit,
    for_indices,
    row_major_offset,
    substitute,
    substituted,
)
from indexalg.expr.conditions import Claim, Comparison, conjunction, exprs_of, tidied
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index, index_atom, is_index, linear, size_atom, size_names
from indexalg.expr.printing import expr_text, sizes_text, tuple_text
from indexalg.expr.reader import Reader, sequence
from indexalg.expr.symbols import unique_names
from indexalg.iterators.equivalence import find_difference
from indexalg.limits import MAX_QUICKLY_SAMPLED_SIZES, MAX_RANK, MAX_SAMPLED_POINTS
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import keeping_sizes
from indexalg.maps.composition import simplified
from indexalg.maps.formula import Formula
from indexalg.nests.nest import all_loops
from indexalg.regions.slices import spelled_out


def strided(shape: Any, strides: Any, offset: Any, assume: Any) -> Analysis:
    """A size in a stride or the offset is at least 0, unless `assume` bounds it otherwise."""
    reader = Reader()
    extents, start = reader.shape(shape), reader.expr(offset)
    steps = list(map(reader.expr, sequence(strides, "strides")))
    if len(steps) != len(extents):
        raise IndexAlgError(
            f"the shape has rank {len(extents)}, but there are {len(steps)} strides"
        )
    _check_rank(len(extents))
    condition = reader.conditions(assume)
    output = start + sum(map(operator.mul, steps, all_loops(len(steps))))
    names = unique_names(_numbered(len(extents)), size_names([*extents, *exprs_of(condition)]))
    formula = Formula.of(names, [output], (), reader.symbols)
    layout = Analysis(formula, from_zero(extents), condition, reader.symbols)
    known, sizes = layout.domain.sizes.scope, [size_atom(n).form for n in size_names([output])]
    free = [n for n in sizes if not isinstance(known.interval(n)[0], int) and not known.sign(n)]
    return layout.assuming(list(map(Comparison, free))) if free else layout


def _numbered(rank: int) -> tuple[str, ...]:
    return tuple([f"i{axis}" for axis in range(rank)])


def _check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise IndexAlgError(f"the shape has more axes than the limit of {MAX_RANK}")


class Viewer:
    """Makes one view of `base`, from arguments that are read as numpy reads them."""

    def __init__(self, base: Analysis) -> None:
        self._base = base
        self._shape = base.shape
        self._reader = Reader(base.symbols)
        self._known = base.domain.sizes.scope

    def indexed(self, key: Any) -> Analysis:
        old: list[Expr] = []
        shape: list[Expr] = []
        names: list[str | None] = []
        for item in spelled_out(key, len(self._shape)):
            axis = len(old)
            if item is None:
                shape.append(1)
                names.append(None)
            elif isinstance(item, slice):
                first, step, length = self._slice(item, axis)
                old.append(first + step * index(len(shape)))
                shape.append(length)
                names.append(self._base.formula.names[axis])
            else:
                old.append(self._position(self._integer(item, BadIndexError), axis))
        return self._view(old, shape, names)

    def transposed(self, axes: Any) -> Analysis:
        rank = len(self._shape)
        order = [*range(rank)][::-1] if axes is None else [read_axis(a, rank) for a in _items(axes)]
        if sorted(order) != list(range(rank)):
            raise IndexAlgError(f"the axes {quoted(axes)} do not name each of the {rank} axes once")
        old = [index(order.index(axis)) for axis in range(rank)]
        names = self._base.formula.names
        return self._view(old, [self._shape[k] for k in order], [names[k] for k in order])

    def reshaped(self, given: Any) -> Analysis:
        shape = [self._integer(each, BadTypeError) for each in _items(given)]
        refusal = f"cannot reshape {tuple_text(self._shape)} into {tuple_text(shape)}"
        total, unknown = math.prod(self._shape), [k for k, n in enumerate(shape) if n == -1]
        if len(unknown) > 1:
            raise IndexAlgError(f"{refusal}: only one extent may be -1")
        self._require(conjunction([Comparison(n) for n in shape if n != -1]), refusal)
        if unknown:
            self._require(Comparison(-math.prod(shape) - 1), refusal)
            shape[unknown[0]] = floordiv(self._known, total, -math.prod(shape))
        self._require(Comparison(total - math.prod(shape), "=="), refusal)
        _check_rank(len(shape))
        is_empty = any(shows(self._known, Comparison(-extent)) for extent in self._shape)
        old = [0] * len(self._shape) if is_empty else _regrouped(self._shape, shape)
        return self._view(old, shape, [None] * len(shape))

    def broadcast(self, given: Any) -> Analysis:
        shape = [self._integer(each, BadTypeError) for each in _items(given)]
        refusal = f"cannot broadcast {tuple_text(self._shape)} to {tuple_text(shape)}"
        if (added := len(shape) - len(self._shape)) < 0 or any(
            isinstance(extent, int) and extent < 0 for extent in shape
        ):
            raise IndexAlgError(refusal)
        old: list[Expr] = []
        for axis, extent in enumerate(self._shape, added):
            if extent != 1:
                self._require(Comparison(extent - shape[axis], "=="), refusal)
            old.append(0 if extent == 1 != shape[axis] else index(axis))
        return self._view(old, shape, [*[None] * added, *self._base.formula.names])

    def _integer(self, value: Any, error: type[IndexAlgError]) -> Expr:
        if isinstance(value, str | sympy.Basic):
            return self._reader.expr(value)
        try:
            if not isinstance(value, bool | np.bool_):  # to numpy it is a mask
                return self._reader.expr(operator.index(value))
        except TypeError:
            pass
        raise error(f"a view takes integers and expressions, and {quoted(value)} is neither")

    def _position(self, value: Expr, axis: int, is_bound: bool = False) -> Expr:
        """Counted from the front. The bound of a slice may also be the extent itself."""
        extent = self._shape[axis]
        position = simplify_one(self._known, branch(Comparison(value), value, value + extent))
        is_inside = conjunction(
            [Comparison(position), Comparison(extent - 1 + is_bound - position)]
        )
        refusal = (
            f"{expr_text(value)} is outside axis {axis} of the shape {tuple_text(self._shape)}"
        )
        self._require(is_inside, refusal, BadIndexError)
        return position

    def _slice(self, item: slice, axis: int) -> tuple[Expr, Expr, Expr]:
        """The first index, the step and the length."""
        known, extent = self._known, self._shape[axis]
        step = 1 if item.step is None else self._integer(item.step, BadTypeError)
        sign = -1 if known.proves(-1 - step) else 1
        self._require(
            Comparison(sign * step - 1), "the step of a slice needs one sign, and is not 0"
        )
        least, most = (0, extent) if sign > 0 else (-1, extent - 1)

        def end(given: Any, default: Expr) -> Expr:
            if given is None:
                return default
            value = self._integer(given, BadTypeError)
            if not isinstance(value, int):
                return minimum(known, self._position(value, axis, is_bound=True), most)
            return (
                maximum(known, value + extent, least) if value < 0 else minimum(known, value, most)
            )

        first, stop = map(end, (item.start, item.stop), (least, most)[::sign])
        length = floordiv(known, sign * (stop - first + step) - 1, sign * step)
        return first, step, readable([maximum(known, length, 0)])[0]

    def _require(
        self, claim: Claim, refusal: str, error: type[IndexAlgError] = IndexAlgError
    ) -> None:
        """Refuse unless `claim` is proved at all of the sizes that the base allows."""
        own, way_out = self._base.domain.sizes, "relate the sizes with assume="
        sizes = Domain.of((), exprs_of([claim]), self._reader.symbols, own.assumptions())
        try:
            witness = find_witness(sizes, claim.negated())
        except UndecidedError as undecided:
            raise UndecidedError(f"{refusal}, for all that was shown; {way_out}") from undecided
        if witness is not None:
            named = {name: witness.sizes[name] for name in size_names(exprs_of([claim]))}
            raise error(f"{refusal} when {sizes_text(named)}; {way_out}" if named else refusal)

    def _view(
        self, old: Sequence[Expr], shape: Sequence[Expr], names: Sequence[str | None]
    ) -> Analysis:
        """With `old` put for the indices. An axis without a name is named by its position."""
        _check_rank(len(shape))
        base, symbols, sizes = self._base, self._reader.symbols, self._base.domain.sizes
        wishes = _numbered(len(shape))
        if base.formula.names != _numbered(len(self._shape)):
            wishes = tuple([name or number for name, number in zip(names, wishes)])
        unique = unique_names(wishes, [*base.size_names, *size_names([*old, *shape])])
        where = tidied(substituted(base.where, for_indices(old)))
        # A slice may be empty, which the defaults for its shape would rule out.
        may_be_empty = [
            Comparison(extent)
            for extent in shape
            if sizes
            and set(size_names([extent])) <= set(sizes.names)
            and not sizes.scope.is_positive(extent)
        ]
        # A lookup may stay in its table only by the default for an axis that is now gone.
        gone = set(sizes.names).difference(size_names(shape)) if base.tables else set()
        defaults = [c for c in sizes.assumptions() if gone.intersection(size_names(exprs_of([c])))]
        condition = tidied([*base.condition, *may_be_empty, *defaults])

        def with_outputs(outputs: Sequence[Expr]) -> Analysis:
            formula = Formula.of(unique, outputs, base.formula.separators, symbols)
            rest = symbols, base.transformed_shape, base.axis_names, where
            return keeping_sizes(Analysis(formula, from_zero(shape), condition, *rest), [base])

        outputs = substitute(base.formula.outputs, for_indices(old))
        view = with_outputs(outputs)
        if not all(map(_is_strided, outputs)):
            view = with_outputs(simplified(view).outputs)
        own = view.domain.sizes.assumptions()
        lost = [claim for claim in (*sizes.condition, *sizes.nonempty) if claim not in own]
        return keeping_sizes(view.assuming(lost), [base]) if lost else view


def _items(given: Any) -> list[Any]:
    is_one = isinstance(given, str | Set | Mapping) or not np.iterable(given)
    return [given] if is_one else list(given)


def read_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise BadTypeError(f"an axis is an integer, not {quoted(axis)}")
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of bounds for a shape of rank {rank}")
    return int(axis) % rank


def _regrouped(old_shape: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr]:
    """The old indices. Axes are fused and cut only within the least groups of equal size."""
    old: list[Expr] = []
    start = 0
    totals = [math.prod(shape[:stop]) for stop in range(len(shape) + 1)]
    for end in range(1, len(old_shape) + 1):
        total = math.prod(old_shape[:end])
        if end == len(old_shape) or total in totals:
            stop = len(shape) if end == len(old_shape) else totals.index(total, start)
            flat = row_major_offset(all_loops(stop)[start:], shape[start:stop])
            for axis in range(top := len(old), end):
                place = math.prod(old_shape[axis + 1 : end])
                old.append(digit(flat, place, None if axis == top else old_shape[axis]))
            start = stop
    return old


# Strides


def _is_strided(offset: Expr) -> bool:
    return all(is_index(atom.form) for atom in linear(offset)[0])


def _offset_of(layout: Analysis) -> Expr:
    return row_major_offset(layout.outputs, layout.transformed_shape)


def first_offset(layout: Analysis) -> Expr:
    """That of the index whose entries are all 0. If it is not stored, the strides say where."""
    sizes, origin = layout.domain.sizes.scope, for_indices([0] * len(layout.shape))
    offset = _offset_of(layout)
    if layout.where:
        with contextlib.suppress(UndecidedError):
            offset = plane if (plane := _as_strided(layout)) is not None else offset
    return readable(simplify_all(sizes, substitute([offset], origin)))[0]


def strides_of(layout: Analysis) -> tuple[Expr, ...] | None:
    if (offset := _as_strided(layout)) is None:
        return None
    return readable([linear(offset)[0].get(index_atom(k), 0) for k in range(len(layout.shape))])


def _as_strided(layout: Analysis) -> Expr | None:
    """An offset that is linear in the indices, and right at each one that is stored."""
    offset, domain = _offset_of(layout), layout.domain
    if domain.is_empty or _is_strided(offset):
        return offset
    offset = shortest(layout.scope, offset)
    if domain.where:  # the first index may not be stored
        (offset,) = defined_everywhere([offset], Scope(layout.scope.limits))
    plane = _plane_at_first_index(layout, offset)
    if find_difference([offset], [plane], domain) is None:
        return plane
    if not domain.where or (fitted := _plane_through_samples(offset, domain)) is None:
        return None
    if find_difference([offset], [fitted], domain) is not None:
        raise UndecidedError("no strides were found for the indices that meet where=")
    return fitted


def _plane_at_first_index(layout: Analysis, offset: Expr) -> Expr:
    """On a box, only the steps from the first index to its neighbours can be strides."""
    rank = len(layout.shape)
    plane = first = substitute([offset], for_indices([0] * rank))[0]
    for axis, extent in enumerate(layout.shape):
        known = layout.domain.sizes.scope.assuming([Comparison(extent - 2)])
        if extent != 1 and not known.is_impossible:
            (neighbour,) = substitute([offset], for_indices([int(k == axis) for k in range(rank)]))
            plane += shortest(known, neighbour - first) * index(axis)
    return plane


def _plane_through_samples(offset: Expr, domain: Domain) -> Expr | None:
    """The strides are the unknowns here. `None` if some stored indices already rule out all."""
    rank = len(domain.starts)
    plane: Expr = 0
    for _, points, (bound,) in domain.instances([offset], MAX_QUICKLY_SAMPLED_SIZES):
        near = points.corner(MAX_SAMPLED_POINTS).values([*all_loops(rank), bound])
        rows = [*zip(*[column.tolist() for column in near])]
        rows += [(*point, *evaluate([bound], point)) for point in points.sample(MAX_SAMPLED_POINTS)]
        unknowns = [*all_loops(rank), -1]
        misses = [index(rank) + sum(map(operator.mul, row, unknowns)) for row in rows]
        if (fit := solve_linear([Comparison(miss, "==") for miss in misses], spend)) is None:
            return None
        values = [fit.values.get(index_atom(k), 0) for k in range(rank + 1)]
        plane = sum(map(operator.mul, values, [*all_loops(rank), 1]))
    return plane
