"""What it takes to pass a tile from one thread layout to another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply
from indexalg.expr.bit_matrix import Elimination, as_formula
from indexalg.expr.evaluate import at_arrays
from indexalg.expr.form import Expr, index
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.reader import integer_at_least
from indexalg.expr.tables import table_of
from indexalg.gpu.accesses import IDLE, WARP, Held, held_by
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.layout import Layout
from indexalg.maps.formula import Formula

ConversionKind = Literal["same", "registers", "shuffle", "shared"]
_KINDS: tuple[ConversionKind, ...] = ("same", "registers", "shuffle", "shared")  # by distance
_NAMES = ("thread", "value")


class Conversion(NamedTuple):
    """What `conversion` gives.

    Attributes:
        kind: How far an element has to travel: "same", "registers", "shuffle" or "shared".
        map: An `IndexMap` from the target's `(thread, value)` to the nearest of the source's that
            holds the same element.
    """

    kind: ConversionKind
    map: IndexMap


def _numbered(source: Held, target: Held) -> tuple[Any, Any]:
    """A number for the element at each value of both, or `IDLE`."""
    numbers = np.zeros(source.is_active.size + target.is_active.size, int)
    for axes in zip(source.coordinates, target.coordinates):
        ranks = np.unique(np.concatenate([axis.ravel() for axis in axes]), return_inverse=True)[1]
        numbers = np.unique(numbers * len(numbers) + ranks, return_inverse=True)[1]
    first, second = np.split(numbers, [source.is_active.size])
    return (
        np.where(source.is_active, first.reshape(source.is_active.shape), IDLE),
        np.where(target.is_active, second.reshape(target.is_active.shape), IDLE),
    )


class _Moves:
    """For each active value of the target, the nearest source that holds its element."""

    def __init__(self, source: Held, target: Held, warp: int) -> None:
        self._have, wanted = _numbered(source, target)
        self._shape = wanted.shape
        self._places = np.nonzero(target.is_active)
        self._wanted = wanted[self._places]
        self._warp = min(warp, max(len(self._have), len(wanted)))
        self.distance = np.full(len(self._wanted), len(_KINDS))
        self.nearest = np.zeros((2, len(self._wanted)), int)
        held = np.array(np.nonzero(source.is_active))
        elements, count = self._have[source.is_active], self._have.size + wanted.size
        for distance in reversed(range(len(_KINDS))):
            keys = self._neighbourhoods(*held)[distance] * count + elements
            needs = self._neighbourhoods(*self._places)[distance] * count + self._wanted
            keys, firsts = np.unique(keys, return_index=True)
            at = np.minimum(np.searchsorted(keys, needs), len(keys) - 1)
            is_found = keys[at] == needs
            self.distance[is_found] = distance
            self.nearest[:, is_found] = held[:, firsts[at[is_found]]]

    def _neighbourhoods(self, thread: Any, value: Any) -> list[Any]:
        """For each distance, a number that two values share if they are no further apart."""
        values = max(self._have.shape[1], self._shape[1])
        return [thread * values + value, thread, thread // self._warp, thread * 0]

    def are_made_by(self, outputs: Sequence[Expr]) -> bool:
        """Whether the formula gives each value a source that is as near as any."""
        sources = at_arrays(outputs, self._places)
        if not all(((x >= 0) & (x < n)).all() for x, n in zip(sources, self._have.shape)):
            return False
        thread, value = [each.astype(int) for each in sources]
        theirs = np.choose(self.distance, self._neighbourhoods(thread, value))
        ours = np.choose(self.distance, self._neighbourhoods(*self._places))
        return bool(((self._have[thread, value] == self._wanted) & (theirs == ours)).all())

    def as_bits(self) -> list[Expr]:
        """The linear map through the nearest sources.

        Between linear layouts, the values within each distance are a subspace. So a basis that is
        chosen nearest first keeps every value as near as it can be.
        """
        thread_bits, value_bits = [(extent - 1).bit_length() for extent in self._shape]
        vectors = self._places[0] << value_bits | self._places[1]
        maps = Elimination(), Elimination()
        is_spanned = np.arange(1 << thread_bits + value_bits) == 0
        order = np.argsort(self.distance, kind="stable")
        while len(order := order[~is_spanned[vectors[order]]]):
            vector = int(vectors[order[0]])
            is_spanned[np.flatnonzero(is_spanned) ^ vector] = True
            for each, image in zip(maps, self.nearest[:, order[0]].tolist()):
                each.add(vector, image)
        images = [each.matrix(thread_bits + value_bits) for each in maps]
        return [
            as_formula([(index(0), each[value_bits:]), (index(1), each[:value_bits])])
            for each in images
        ]

    def as_table(self, nearest: Any) -> Expr:
        """Looked up by the thread or the value alone, where the other makes no difference."""
        for axis, own in enumerate(self._places):
            if np.array_equal(nearest, own):
                return index(axis)
        for axes in ([0], [1], [0, 1]):
            entries = np.zeros([self._shape[axis] for axis in axes], int)
            places = tuple([self._places[axis] for axis in axes])
            entries[places] = nearest
            if np.array_equal(entries[places], nearest):
                break
        return apply(table_of(entries).lookup, *map(index, axes))


def _through_inverse(source: Layout, target: Layout, warp: int) -> Iterator[Sequence[Expr]]:
    """The target and then the source's right inverse; and that within the own warp, or thread."""
    with contextlib.suppress(IndexAlgError):  # a table serves where there is no inverse
        inverse, _ = source.index_map.right_inverse(source.shape)
        both = target.index_map.then(inverse).simplify(target.shape)
        thread, value = formula_of(both).outputs
        yield index(0), value
        yield thread, value
        yield apply(DIV, index(0), warp) * warp + apply(MOD, thread, warp), value


def conversion(source: Layout, target: Layout, *, warp: int = WARP) -> Conversion:
    """Say what it takes to pass a tile from one thread layout to another.

    Args:
        source: A static `Layout` from `(thread, value)` to the logical index that is held now.
        target: Another, for what is to be held.
        warp: The threads in a warp; 64 on AMD's CDNA.

    Returns:
        A `Conversion`. Its `kind` is "same"; "registers" if each thread holds what it needs;
            "shuffle" if each warp does; or else "shared". Its `map` takes the target's `(thread,
            value)` to the nearest of the source's that holds the element.

    Raises:
        IndexAlgError: A size is unbound, the tiles differ in rank, or the target holds an element
            that the source does not.

    >>> runs, strided = Layout("t, v -> 2*t + v", (32, 2)), Layout("t, v -> t + 32*v", (32, 2))
    >>> moves = conversion(runs, strided)
    >>> moves.kind, str(moves.map)
    ('shuffle', 'lambda thread, value: [16*value + thread//2, thread % 2]')
    """
    warp = integer_at_least(1, warp, "warp")
    have, want = held_by(source, "conversion"), held_by(target, "conversion")
    with want.analysis.refusals():
        if len(have.coordinates) != len(want.coordinates):
            raise IndexAlgError(
                f"the source holds indices of rank {len(have.coordinates)}, "
                f"and the target of rank {len(want.coordinates)}"
            )
        moves = _Moves(have, want, warp)
        is_missing = np.zeros_like(want.is_active)
        is_missing[want.is_active] = moves.distance == len(_KINDS)
        if is_missing.any():
            raise IndexAlgError(
                f"in the target, {want.first(is_missing)}, but no thread of the source holds that"
            )
    kind = _KINDS[moves.distance.max()]
    if kind == "same" and not np.array_equal(have.is_active, want.is_active):
        kind = "registers"  # the target keeps only some of them

    def formulas() -> Iterator[Sequence[Expr]]:
        yield index(0), index(1)
        yield moves.as_bits()
        yield from _through_inverse(source, target, warp)

    outputs = next(filter(moves.are_made_by, formulas()), None)
    outputs = outputs or [moves.as_table(nearest) for nearest in moves.nearest]
    return Conversion(kind, index_map_of(Formula.of(_NAMES, outputs)))
