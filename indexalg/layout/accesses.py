"""The methods that read a layout as an access: what it reaches, and what collides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from indexalg.algebra.domain.domain import Domain
from indexalg.errors import IndexAlgError
from indexalg.expr.symbols import Sympy, name_of
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.inversion.collisions import Collision
from indexalg.layout.facts import LayoutFacts, analysis_of
from indexalg.maps.accesses import find_race, footprint
from indexalg.maps.views import read_axis
from indexalg.regions.copies import Copy, copies
from indexalg.repack.repacker import check_index_order, check_same_shape


class LayoutAccesses(LayoutFacts):
    @property
    def footprint(self) -> Sympy:
        """How many distinct cells the stored indices reach.

        Raises:
            UndecidedError: No formula was found.

        >>> Layout("x, k -> 2*x + k", ("n", 3)).footprint
        2*n + 1
        """
        with self._analysis.refusals():
            return SympyBuilder(self._analysis.symbols).result(footprint(self._analysis))

    def find_race(self, parallel: Any) -> Collision | None:
        """Find a cell that two threads both reach.

        Args:
            parallel: The indices that tell threads apart, by name or by axis: one, or a list.

        Returns:
            `None` if it is proved that there is none. Else a witness, whose indices `first` and
                `second` differ in one of `parallel`, with the `sizes` and the `cell`.

        Raises:
            UndecidedError: A race was neither found nor ruled out.
            IndexAlgError: The map has no such index.

        >>> sums = Layout("row, k -> row", ("m", "n"))
        >>> sums.find_race("row") is None
        True
        >>> sums.find_race(["row", "k"])
        Collision(first=(0, 0), second=(0, 1), sizes={'m': 1, 'n': 2}, cell=(0,))
        """
        with self._analysis.refusals():
            return find_race(self._analysis, _axes_named(parallel, self._analysis.formula.names))

    def copies(self, to: LayoutFacts) -> list[Copy]:
        """List the slices to copy, to move an array from this layout into another.

        Args:
            to: A static `Layout` of the same logical shape.

        Returns:
            Pairs `(source, target)` of tuples of slices, in the order of their targets. Doing
                `b[target] = a[source].reshape(b[target].shape)` for each converts `a` to `b`, and
                writes only the cells of the indices that both layouts store.

        Raises:
            NotInjectiveError: Two indices share a cell of `to`.
            UndecidedError: No short list was found.
            IndexAlgError: A size is unbound, the shapes differ, or a layout has `bits`.

        >>> Layout("i -> i", [6]).copies(Layout("i -> i // 4, i % 4", [6]))[1]
        ((slice(4, 6, None),), (slice(1, 2, None), slice(0, 2, None)))
        """
        source = self._analysis
        with source.refusals(is_budgeted=False):
            target = analysis_of(to, "copies")
            for each in (source, target):
                each.check_is_static("copies")
                with each.refusals():
                    _ = each.transformed_shape  # refuses a map whose outputs go negative
            check_same_shape(source.shape, target.shape)
            if self.bits or to.bits:
                raise IndexAlgError("slices cannot part the elements of a word; use convert")
            check_index_order(source.formula.names, target.formula.names)
            target.check_cells_are_distinct()
            both = Domain.of(source.ranges, where=[*source.where, *target.where])
            return copies(source.outputs, target.outputs, both)


def _axes_named(given: Any, names: Sequence[str]) -> list[int]:
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    axes = set()
    for item in given if np.iterable(given) else [given]:
        if not isinstance(item, str | sympy.Symbol):
            axes.add(read_axis(item, len(names)))
        elif (name := name_of(item).strip()) in names:
            axes.add(names.index(name))
        else:
            raise IndexAlgError(f"there is no index {name!r}; the indices are: {', '.join(names)}")
    return sorted(axes)
