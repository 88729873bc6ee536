"""Choose the sizes at which a symbolic layout is checked.

Index code goes wrong where a digit carries. For `i -> i // 32, i % 32` that is at the multiples of
32, so the extent is tried at 31, 32 and 33, at 63, 64 and 65, and so on. Symbolic tile sizes get
their values first, as they say where those places are. Each trial is then moved to nearby sizes
that meet the layout's assumptions, and gets random entries for its declared tables.

For each tile, and each constant in a branch or a condition, an axis is tried at 1, half a tile, one
and two tiles with their neighbours, three tiles, and four and a half. All axes at once get two or
three tiles, in a grid that is not square. A symbolic tile is 1 and two values from 2 to 8. A
stride, an offset or a table's `below` is the least that is allowed, and a larger one. If the limits
cut the list short, one whole tile and the start of the next come first.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy

from indexalg.algebra.domain.sizes import holds_at
from indexalg.algebra.prove.promises import drawn
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Claim, Comparison, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Expr,
    Form,
    atoms_of,
    index_atom,
    linear,
    positions,
    size_atom,
    size_names,
)
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.tables import declared_in
from indexalg.iterators.digits import digit_of
from indexalg.lazy import lazy
from indexalg.limits import (
    MAX_CELLS_IN_ALL_TRIALS,
    MAX_CELLS_OF_SMALLEST_TRIAL,
    MAX_CELLS_PER_TRIAL,
    MAX_SAMPLED_CELLS,
    MAX_SAMPLED_TRIALS,
    MAX_TABLE_DRAWS,
    MAX_TRIAL_CANDIDATES,
    MAX_TRIAL_REPAIRS,
    MAX_TRIALS,
    MAX_TRIALS_WITH_TABLES,
    MAX_TRIED_TILES,
)
from indexalg.maps.analysis import Analysis
from indexalg.maps.table_binding import TableBinding, peeked_at

Trial: TypeAlias = dict[str, Any]  # a value for each size, and nested lists for each table
Extents: TypeAlias = dict[int, int]  # by axis


_TILE_SIZES = ((4, 3, 5), (3, 8, 2), (1,))  # each is dealt out to the symbolic tile sizes
_PAST_32_BITS = 3 << 31
_GROWTH = (1, 2, 3)  # of short axes; neighbours differ, which shows if they are swapped


class _Place(NamedTuple):
    """A digit of `source` carries at each multiple of `value`."""

    source: Form
    value: Expr


def _value(expr: Expr, sizes: Trial) -> int:
    return evaluate([expr], (), sizes)[0]


def _places(analysis: Analysis) -> list[_Place]:
    places = []
    tested = [expr for expr in exprs_of(analysis.where) if isinstance(expr, Form)]
    for atom in atoms_of([*analysis.outputs, *tested]):
        if atom.op in (DIV, MOD):
            digit = digit_of(atom, analysis.scope)
            places += [_Place(digit.source, n) for n in (digit.place, digit.upper) if n is not None]
        else:  # `min(i, 100)` and `i ^ 64` change at their constants
            places += [_Place(atom.form, abs(arg)) for arg in atom.args if isinstance(arg, int)]
    places += [_Place(expr, abs(expr.const)) for expr in tested if expr.const]  # as a band's edge
    return [place for place in dict.fromkeys(places) if place.value != 1]


def _fixes(claim: Claim, sizes: Trial, name: str) -> list[int]:
    """Changes to one size that may make `claim` hold; the least increase comes first."""
    exprs = exprs_of([claim])
    steps = set(range(-2, MAX_TRIED_TILES))
    for expr in exprs:
        now = _value(expr, sizes)
        if slope := _value(expr, {**sizes, name: sizes[name] + 1}) - now:
            steps.update([-now // slope, -now // slope + 1])  # to where a line crosses 0
    moduli = [_value(atom.args[1], sizes) for atom in atoms_of(exprs) if atom.op == MOD]
    steps.update([step % modulus for step in steps for modulus in moduli])
    return sorted(steps, key=lambda step: (step < 0, abs(step)))


class Trials:
    """Those of one layout at one choice of tile sizes. Some may be too large, or not allowed."""

    def __init__(self, analysis: Analysis, tile_values: Sequence[int] = _TILE_SIZES[0]) -> None:
        self._analysis = analysis
        self._places = _places(analysis)
        claims = analysis.domain.sizes.condition
        self._condition = [claim for claim in claims if not declared_in(exprs_of([claim]))]
        in_tiles = size_names([place.value for place in self._places])
        in_extents = size_names(analysis.shape)
        self._offsets = [name for name in analysis.size_names if name not in in_tiles + in_extents]
        # Offsets and pitches give way to an assumption first, and tile sizes last.
        self._by_freedom = sorted(
            analysis.size_names, key=lambda n: (n in in_tiles, n in in_extents)
        )
        # In the shape `(H*D, D)`, the second axis has only `D` to vary, so the first takes `H`.
        self._size_of_axis: dict[int, str] = {}
        named = [(size_names([extent]), axis) for axis, extent in enumerate(analysis.shape)]
        for names, axis in sorted(named, key=lambda each: len(each[0])):
            free = [name for name in names if name not in self._size_of_axis.values()]
            if names:
                self._size_of_axis[axis] = min(free or names, key=self._by_freedom.index)
        self._start = dict.fromkeys(analysis.size_names, 1)
        self._start.update(zip(in_tiles, itertools.cycle(tile_values)))

    @lazy
    def _least(self) -> Trial:
        return self._allowed(self._start)

    @lazy
    def _tiles(self) -> list[tuple[int, int]]:
        """Each symbolic axis with each of its tiles, smallest first."""
        tiles = {
            (axis, _value(place.value, self._least))
            for place in self._places
            for axis in positions(place.source.uses)
            if axis in self._size_of_axis
        }
        return sorted((axis, tile) for axis, tile in tiles if 1 < tile < MAX_CELLS_PER_TRIAL)

    @lazy
    def _small(self) -> Extents:
        extents = evaluate(self._analysis.shape, (), self._least)
        growth = zip(self._size_of_axis, itertools.cycle(_GROWTH))
        return {axis: extents[axis] + more for axis, more in growth}

    def first_tiles(self) -> Iterator[Trial]:
        """One axis is a full tile, one more, or short, and the others are as short as can be."""
        yield self._least
        for axis, tile in self._tiles:
            full = self._whole_tiles(axis, tile)
            yield self.with_extents({axis: full})
            yield self.with_extents({axis: full + 1})
        for axis, extent in self._small.items():
            yield self.with_extents({axis: extent})

    def several_tiles(self) -> Iterator[Trial]:
        """On all axes at once. The grid of tiles is not square, which shows if it is transposed."""
        whole, ragged = dict(self._small), dict(self._small)
        for number, (axis, tile) in enumerate(dict(self._tiles).items()):  # the largest of each
            start = self._whole_tiles(axis, tile) + number % 2 * tile
            whole[axis] = self._whole_tiles(axis, tile, start + 1)
            ragged[axis] = start + 1 + number % 2
        for extents in (self._small, whole, ragged):
            sizes = self.with_extents(extents)
            yield sizes
            yield self._allowed({**sizes, **{name: sizes[name] + 3 for name in self._offsets}})
        for axis in self._size_of_axis:
            yield self.with_extents({**whole, axis: ragged[axis]})
            yield self.with_extents({**ragged, axis: whole[axis]})
            yield self.with_extents({**ragged, axis: 1})

    def around_tiles(self) -> Iterator[Trial]:
        """One axis is below, at and above one tile and two, and then longer."""
        for axis, tile in self._tiles:
            once = self._whole_tiles(axis, tile)
            twice = self._whole_tiles(axis, tile, once + 1)
            for extent in (once - 1, once, once + 1, twice - 1, twice, twice + 1):
                yield self.with_extents({**self._small, axis: extent})
            for extent in (once - tile // 2, twice + tile, twice + 2 * tile + tile // 2):
                yield self.with_extents({axis: extent})

    def shifted_tiles(self) -> Iterator[Trial]:
        """The first tile of `(i + 3) // 8` is full at 5; that of `(i + k) // 8` depends on k."""
        sizes = self.with_extents(self._small)
        for place in self._places:
            strides, base = linear(place.source)
            tile, shift = evaluate([place.value, base], (), sizes)
            for axis in self._size_of_axis:
                stride = _value(strides.get(index_atom(axis), 0), sizes)
                if stride > 0 and tile > 1:
                    full = -(-(tile - shift % tile) // stride)
                    for extent in (full - 1, full, full + 1):
                        yield self.with_extents({**self._small, axis: extent})
            for name in size_names([base]):
                if name in self._offsets:
                    for value in (0, tile - 1, tile, tile + 1):
                        yield self._allowed({**sizes, name: value})

    def past_32_bits(self) -> Iterator[Trial]:
        """So many elements on all axes, on two or on one; or so large a pitch, offset or pool."""
        axes = list(self._size_of_axis)
        for long in dict.fromkeys([tuple(axes), *itertools.combinations(axes, 2), *zip(axes)]):
            least = math.ceil(_PAST_32_BITS ** (1 / max(len(long), 1)))
            primes = {axis: sympy.nextprime(least, axis + 1) for axis in long}  # ragged in any tile
            yield self.with_extents(self._small | primes)
        for name in self._offsets:
            yield self._allowed({**self.with_extents(self._small), name: _PAST_32_BITS})

    def _whole_tiles(self, axis: int, tile: int, at_least: int = 1) -> int:
        """The next multiple of `tile` from `at_least` on; if possible, one that is allowed."""
        formula = self._analysis.shape[axis]
        first = -(-max(at_least, _value(formula, self._least)) // tile) * tile
        for extent in range(first, first + MAX_TRIED_TILES * tile, tile):
            if _value(formula, self.with_extents({axis: extent})) == extent:
                return extent
        return first

    def near(self, shape: Sequence[int]) -> Trial:
        """As `with_extents`, for each axis that has a size."""
        return self.with_extents({axis: shape[axis] for axis in self._size_of_axis})

    def with_extents(self, extents: Extents) -> Trial:
        """The least sizes, changed so that these axes have these extents, or the next above."""
        sizes = dict(self._least)
        for axis, extent in extents.items():
            sizes[self._size_of_axis[axis]] = self._size_that_reaches(sizes, axis, extent)
        return self._allowed(sizes)

    def _size_that_reaches(self, sizes: Trial, axis: int, extent: int) -> int:
        name = self._size_of_axis[axis]

        def extent_at(value: int) -> int:
            return _value(self._analysis.shape[axis], {**sizes, name: value})

        most = 1
        while extent_at(most) < extent:
            if most > _PAST_32_BITS or extent_at(2 * most) < extent_at(most):
                return int(sizes[name])  # the extent does not grow that far with this size
            most *= 2
        may_be_zero = self._analysis.domain.sizes.limits[size_atom(name)][0] == 0  # as in `n + 1`
        return bisect.bisect_left(range(most), extent, lo=0 if may_be_zero else 1, key=extent_at)

    def _allowed(self, sizes: Trial) -> Trial:
        """Nearby sizes that meet the assumptions, if changing one size at a time finds any."""
        for _ in range(MAX_TRIAL_REPAIRS):
            broken = [claim for claim in self._condition if not holds_at([claim], sizes)]
            if not broken:
                break
            sizes = self._repaired(broken[0], sizes)
        return sizes

    def _repaired(self, claim: Claim, sizes: Trial) -> Trial:
        for name in sorted(size_names(exprs_of([claim])), key=self._by_freedom.index):
            for step in _fixes(claim, sizes, name):
                changed = {**sizes, name: sizes[name] + step}
                if changed[name] >= min(sizes[name], 1) and holds_at([claim], changed):
                    return changed
        return sizes


def cells_at(analysis: Analysis, sizes: Trial) -> float:
    """How many cells or indices a trial lists; infinite if the sizes are not allowed."""
    try:
        shape = evaluate(analysis.shape, (), sizes)
        cells = evaluate(analysis.transformed_shape, (), sizes)
    except IndexAlgError:
        return math.inf  # a shift is past its limit, or a divisor is zero
    if not analysis.domain.sizes.allows(sizes) or min(shape, default=0) < 0:
        return math.inf
    return max(math.prod(shape), math.prod(cells))


def _with_room(analysis: Analysis) -> list[Analysis]:
    """With just enough values for the entries of each declared table, and with many more."""
    tight: list[Claim] = []
    roomy: list[Claim] = []
    for table in analysis.tables.values():
        if table.declaration and isinstance(below := table.declaration.below, Form):
            count = math.prod(table.shape)
            tight += [Comparison(below - count)] * table.declaration.distinct
            many = math.prod(analysis.shape) if table.declaration.increasing else 2 * count
            roomy.append(Comparison(below - many - 1))
    variants = []
    for claims in (tight, roomy) if roomy else ():
        with contextlib.suppress(IndexAlgError):  # a permutation has no more room
            if (variant := analysis.assuming(claims)).domain:
                variants.append(variant)
    return variants or [analysis]


def with_tables(analysis: Analysis, sizes: Trial, rng: random.Random) -> Trial | None:
    """With entries for the tables that have none, if some are drawn that meet the assumptions."""
    missing = {name: table for name, table in analysis.tables.items() if name not in sizes}
    for _ in range(MAX_TABLE_DRAWS if missing else 0):
        tables = {name: drawn(table, sizes, rng) for name, table in missing.items()}
        if None in tables.values():
            break
        if holds_at(analysis.condition, sizes | tables):
            return _with_marks(analysis, sizes | tables, rng)
    return None if missing else sizes


def _with_marks(analysis: Analysis, values: Trial, rng: random.Random) -> Trial:
    """With some entries marked, as by -1, where the layout's condition skips such entries."""
    sizes = {name: value for name, value in values.items() if name not in analysis.tables}
    for name in sorted(peeked_at(analysis)):
        declaration, entries = analysis.tables[name].declaration, np.array(values[name])
        assert declaration is not None
        kind, is_marked = np.iinfo(declaration.dtype), [rng.random() < 1 / 3 for _ in entries.flat]
        below = evaluate([declaration.below or 0], (), sizes)[0]
        for mark in [each for each in (-1, below, kind.max) if kind.min <= each <= kind.max]:
            entries.flat[np.flatnonzero(is_marked)] = min(mark, 1 << 62)
            tables = {each: values[each] for each in analysis.tables} | {name: entries.tolist()}
            with contextlib.suppress(IndexAlgError):  # the condition does not skip this mark
                TableBinding(analysis, sizes, tables)
                values = values | tables
                break
    return values


def _candidates(analysis: Analysis) -> Iterator[Trial]:
    """Those that matter most come first, as the limits may cut off the rest."""
    has_symbolic_tiles = size_names([place.value for place in _places(analysis)])
    tile_sizes = _TILE_SIZES if has_symbolic_tiles else _TILE_SIZES[:1]
    families = [Trials(each, values) for each in _with_room(analysis) for values in tile_sizes]
    kinds = Trials.first_tiles, Trials.several_tiles, Trials.around_tiles, Trials.shifted_tiles
    for kind, family in itertools.product(kinds, families):
        with contextlib.suppress(IndexAlgError):  # a formula has no value at these sizes
            yield from kind(family)


def _samples(analysis: Analysis) -> list[Trial]:
    """Scattered small sizes, for maps without digits and assumptions that are hard to meet."""
    samples = analysis.domain.sample_sizes(analysis.formula.outputs, 5 * MAX_SAMPLED_TRIALS)
    names = [*analysis.size_names, *analysis.tables]
    full = [{name: sample.get(name, 1) for name in names} for sample in samples]
    small = [sizes for sizes in full if cells_at(analysis, sizes) <= MAX_CELLS_OF_SMALLEST_TRIAL]
    return small[:: len(small) // MAX_SAMPLED_TRIALS or 1]


def choose_sizes(analysis: Analysis) -> list[Trial]:
    """The trials that fit the limits, smallest first; none if even one tile is too large."""
    chosen: list[Trial] = []
    room: float = MAX_CELLS_IN_ALL_TRIALS
    rng = random.Random(0)
    candidates = itertools.islice(_candidates(analysis), MAX_TRIAL_CANDIDATES)
    for candidate in [*candidates, *_samples(analysis)]:
        if (sizes := with_tables(analysis, candidate, rng)) is None:
            continue
        cells = cells_at(analysis, sizes)
        if cells <= min(room, MAX_CELLS_PER_TRIAL) and sizes not in chosen:
            chosen.append(sizes)
            room -= cells
        if len(chosen) == (MAX_TRIALS_WITH_TABLES if analysis.tables else MAX_TRIALS):
            break
    chosen.sort(key=lambda sizes: (cells_at(analysis, sizes), *map(sizes.get, analysis.size_names)))
    return chosen if chosen and cells_at(analysis, chosen[0]) <= MAX_CELLS_OF_SMALLEST_TRIAL else []


def choose_huge_sizes(analysis: Analysis) -> list[Trial]:
    """Trials in which 32 bits may not hold an index or a cell, though 64 do."""
    chosen, rng = [], random.Random(0)
    with contextlib.suppress(IndexAlgError):  # a formula has no value at these sizes
        for candidate in Trials(_with_room(analysis)[0]).past_32_bits():
            sizes = with_tables(analysis, candidate, rng)
            if sizes and 1 << 31 <= cells_at(analysis, sizes) < MAX_SAMPLED_CELLS:
                chosen.append(sizes)
    return chosen
