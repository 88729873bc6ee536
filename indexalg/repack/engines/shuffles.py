"""Moving a small tile through vector registers: whole loads, two-way shuffles, whole stores.

A *cell* is an item of the tile, named by its number. A vector is the tuple of cells in its lanes.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from indexalg.nests.listing import Shape

VECTOR_BYTES = 16  # every 64-bit processor shuffles freely within this many
MOST_VECTORS = 48  # in one tile: more take long to compile, and spill

Vector = tuple[int, ...]
Recipes = dict[Vector, tuple[Vector, Vector]]


def lane_count(width: int) -> int:
    return 1 if VECTOR_BYTES % width else VECTOR_BYTES // width


def register_tile(extents: Shape, sides: Sequence[Shape], width: int) -> Shape:
    """The least tile that fills whole vectors on both sides, as far as their strides allow.

    >>> register_tile((1000, 3), [(3, 1), (1, 1000)], 1)  # planes to RGB
    (16, 3)
    >>> register_tile((16, 16, 9), [(4, 64, 1024), (576, 36, 4)], 4)  # 3 by 3 filters
    (4, 4, 9)
    """
    lanes = lane_count(width)
    for exact in (True, False):
        needs = [_filling(extents, strides, width, exact) for strides in sides]
        tile = tuple(map(max, *needs))
        if math.prod(tile) <= MOST_VECTORS * lanes:
            return tile
    return (1,) * len(extents)


def _filling(extents: Shape, strides: Shape, width: int, exact: bool) -> list[int]:
    """A tile with a contiguous run of a vector or more; if `exact`, of a whole number of them."""
    tile, run, lanes = [1] * len(extents), 1, lane_count(width)
    steps = [abs(stride) for stride in strides]
    while (run % lanes if exact else run < lanes) and run * width in steps:
        loop = steps.index(run * width)
        wanted = lanes // math.gcd(lanes, run) if exact else -(-lanes // run)
        if exact and extents[loop] % wanted and extents[loop] < 3 * wanted:
            wanted = extents[loop]  # the overlap of a ragged last tile would be much of the work
        tile[loop] = min(wanted, extents[loop])
        run *= tile[loop]
    return tile


def vectors_of(tile: Shape, strides: Shape, width: int) -> dict[Vector, int]:
    """Vectors that cover the tile in one array, each with its offset in bytes."""
    points = itertools.product(*map(range, tile))
    offsets = [sum(map(operator.mul, point, strides)) for point in points]
    lanes, vectors = lane_count(width), {}
    for run in _runs(offsets, width):
        for start in range(0, len(run), lanes):
            start = max(0, min(start, len(run) - lanes))  # the last overlaps, to stay whole
            vectors[tuple(run[start : start + lanes])] = offsets[run[start]]
    return vectors


def _runs(offsets: list[int], width: int) -> Iterator[list[int]]:
    run: list[int] = []
    for cell in sorted(range(len(offsets)), key=offsets.__getitem__):
        if run and offsets[cell] != offsets[run[-1]] + width:
            yield run
            run = []
        run.append(cell)
    yield run


def shuffle_network(loaded: Sequence[Vector], wanted: Sequence[Vector], lanes: int) -> Recipes:
    """For each wanted vector, and each made on the way, the two vectors that it is shuffled from.

    Vectors that draw on the same loads share their steps: each takes half of those loads from one
    vector and half from another, and those two carry the cells of its neighbours as well. A square
    transpose of n vectors so takes n*log2(n) interleavings.
    """
    home = {cell: vector for vector in reversed(loaded) for cell in vector}
    recipes: Recipes = {}
    pending = [vector for vector in wanted if vector not in loaded]
    while pending:
        groups: dict[frozenset[Vector], list[Vector]] = {}
        for vector in pending:
            groups.setdefault(frozenset([home[cell] for cell in vector]), []).append(vector)
        pending = []
        for group in groups.values():
            origins = list(dict.fromkeys([home[cell] for cell in group[0]]))
            halves = [
                _carriers(group, half, home, lanes)
                for half in (origins[::2], origins[1::2] or origins)
            ]
            recipes.update(zip(group, zip(*halves)))
            pending += [v for v in dict.fromkeys(halves[0] + halves[1]) if v not in loaded]
        pending = [vector for vector in pending if vector not in recipes]
    return recipes


def _carriers(
    group: list[Vector], origins: list[Vector], home: dict[int, Vector], lanes: int
) -> list[Vector]:
    """For each vector of `group`, one that holds all the cells that it takes from `origins`."""
    if len(origins) == 1:
        return origins * len(group)
    carriers: list[Vector] = []
    cells: list[int] = []
    for done, vector in enumerate(group):
        needed = [cell for cell in vector if home[cell] in origins]
        if len(cells) + len(needed) > lanes:
            carriers += [tuple(cells)] * (done - len(carriers))
            cells = []
        cells += needed
    return carriers + [tuple(cells)] * (len(group) - len(carriers))
