"""The plan writes each cell once, and is as simple as the map allows."""

import math

import numpy as np
import pytest

from indexalg.expr.arithmetic import apply
from indexalg.expr.form import index
from indexalg.expr.operators import DIV, MOD, XOR
from indexalg.nests.listing import offsets_in
from indexalg.repack.engines.kernel_source import register_tile, shuffle_network, vectors_of
from indexalg.repack.padding import gaps_between
from indexalg.repack.plan import Piece, plan

I, J = index(0), index(1)


def div(x, d):
    return apply(DIV, x, d)


def mod(x, d):
    return apply(MOD, x, d)


def tiled(x, y, rows):
    return (div(x, 8) * 8 * rows + div(y, 4) * 32) + mod(x, 8) * 4 + mod(y, 4)


# name: the offset written on a box of 50 by 30, and the most pieces that it may take
STRIDED = {
    "ragged tiles": (tiled(I, J, 32), 4),
    "offset tiles": (tiled(I + 3, J + 1, 32), 9),
    "flipped tiles": (tiled(49 - I, 29 - J, 32), 4),
    "fuse then split": (mod(I * 30 + J, 7) * 215 + div(I * 30 + J, 7), 2),
    "digits that undo each other": (div(J * 50 + I, 7) * 7 + mod(J * 50 + I, 7), 1),
    "roll": (mod(I + 7, 50) * 30 + mod(J - 4, 30), 4),
    "pitch and stride": (I * 100 + J * 3 + 5, 1),
}


def offsets(pieces, side):
    parts = [
        offsets_in(piece.values[side], [0] * len(piece.extents), piece.extents) for piece in pieces
    ]
    return np.concatenate([np.zeros(0, int), *parts])


def pairs(pieces):
    return sorted(zip(offsets(pieces, 0).tolist(), offsets(pieces, 1).tolist()))


@pytest.mark.parametrize("name", STRIDED)
def test_digits_become_a_few_strided_pieces_and_the_gaps_fill_the_rest(name):
    target, most = STRIDED[name]
    whole = Piece((50, 30), (I * 30 + J, target))
    pieces = plan(whole)
    assert pairs(pieces) == pairs([whole])
    assert len(pieces) <= most
    assert not any(piece.irregular_loops for piece in pieces)
    cells = int(offsets([whole], 1).max()) + 11
    written = offsets([*pieces, *gaps_between(pieces, cells)], 1)
    assert np.array_equal(np.sort(written), np.arange(cells))


@pytest.mark.parametrize(
    ("column", "table"),
    [
        (apply(XOR, div(J, 8), mod(I, 8)) * 8 + mod(J, 8), 64),
        (apply(XOR, J, mod(I, 4) * 16), 16),
        (div(J, 32) * 32 + mod(I + J, 32), 1024),
    ],
)
def test_a_swizzle_or_a_rotation_needs_one_small_table(column, table):
    (piece,) = plan(Piece((1 << 20, 1 << 12), (I * 4096 + J, I * 4100 + column)))
    assert math.prod([piece.extents[loop] for loop in piece.irregular_loops]) == table
    assert sum([gap.size for gap in gaps_between([piece], 4100 << 20)]) == 4 << 20


def test_a_conversion_between_nested_blocks_is_one_piece():
    source, target = (div(I, c) * c * 9 + J * c + mod(I, c) for c in (16, 4))
    whole = Piece((64, 9), (source, target))
    (piece,) = plan(whole)
    assert not piece.irregular_loops
    assert pairs([piece]) == pairs([whole])


def test_gaps_that_are_no_boxes_are_not_guessed():
    assert gaps_between(plan(Piece((90,), (I, mod(I * 37, 101)))), 101) is None


def test_a_square_transpose_takes_n_log_n_shuffles():
    rows, columns = (1000, 1), (1, 1000)
    tile = register_tile((1000, 1000), [rows, columns], 1)
    loads, stores = (list(vectors_of(tile, strides, 1)) for strides in (rows, columns))
    recipes = shuffle_network(loads, stores, 16)
    assert (tile, len(recipes)) == ((16, 16), 16 * 4)
    assert all(set(vector) <= {*left, *right} for vector, (left, right) in recipes.items())


def test_a_wide_snake_is_its_even_rows_and_its_odd_rows():
    whole = Piece((6, 2000), (I * 2000 + J, I * 2000 + J + mod(I, 2) * (1999 - 2 * J)))
    pieces = plan(whole)
    assert [piece.irregular_loops for piece in pieces] == [(), ()]
    assert pairs(pieces) == pairs([whole])
