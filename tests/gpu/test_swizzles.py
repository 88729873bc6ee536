"""`find_swizzle`, against CUTLASS's swizzles and against counting."""

import itertools
import math
import random

import numpy as np
import pytest

import indexalg as ia
from indexalg.gpu import find_swizzle
from tests.gpu import by_counting


def found(shape, itemsize, accesses, device="nvidia"):
    """The layout, which must be sound, and the degree of each access."""
    memory = find_swizzle(shape, itemsize, accesses, device=device)
    cells = [cell for (cell,) in by_counting.table(memory).values()]
    assert memory.shape == shape and len(set(cells)) == len(cells)
    assert min(cells) >= 0 and max(cells) < memory.transformed_shape[0]
    degrees = []
    for threads, vector in accesses:
        rows = by_counting.offsets(memory, threads)
        assert by_counting.is_whole(rows, vector)
        degrees.append(by_counting.degree(rows, itemsize, vector, device))
    return memory, degrees


def padding(memory):
    return memory.transformed_shape[0] - math.prod(memory.shape)


def transposed(threads):
    return ia.Layout(threads.index_map.then("i, j -> j, i"), threads.shape)


@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize("bits", [1, 2, 3])
def test_the_swizzles_of_cutlass_are_found(bits, itemsize):
    import tensor_layouts as cute

    shape, vector = (32, 16 * 2**bits // itemsize), 16 // itemsize
    accesses = [by_counting.copy(shape, vector), by_counting.ldmatrix(shape, vector)]
    memory, degrees = found(shape, itemsize, [(each, vector) for each in accesses])
    theirs = [cute.Swizzle(bits, 4, 3)(x * itemsize) // itemsize for x in range(math.prod(shape))]
    assert [cell for (cell,) in by_counting.table(memory).values()] == theirs
    assert degrees == [1, 1] and memory.padding_count == 0
    flipped = find_swizzle(shape[::-1], itemsize, [(transposed(each), vector) for each in accesses])
    assert flipped.index_map.is_equivalent_to(lambda j, i: memory.index_map(i, j), shape[::-1])


@pytest.mark.slow
@pytest.mark.parametrize("device", ["nvidia", "cdna3"])
@pytest.mark.parametrize("width", [48, 80, 96, 112, 192])
def test_widths_that_are_no_power_of_two(width, device):
    shape = (32, width)
    accesses = [(by_counting.copy(shape, 8), 8), (by_counting.ldmatrix(shape, 8), 8)]
    memory, degrees = found(shape, 2, accesses, device)
    assert (degrees, padding(memory)) == ([1, 1], 0)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(32, 32), (32, 48), (48, 40), (33, 34), (24, 64)])
def test_a_transpose_has_no_conflicts(shape):
    rows, columns = ia.Layout("t, v -> v, t", shape[::-1]), ia.Layout("t, v -> t, v", shape)
    memory, degrees = found(shape, 4, [(rows, 1), (columns, 1)])
    assert degrees == [1, 1] and padding(memory) <= shape[0]


@pytest.mark.slow
def test_any_two_linear_accesses_of_one_width_have_no_conflicts():
    rng = random.Random(0)
    for _ in range(16):
        shape, itemsize = rng.choice([(32, 32), (16, 128), (128, 8)]), rng.choice([1, 2, 4, 8])
        vector, axis = min(rng.choice([1, 2, 4, 8]), 16 // itemsize), rng.randrange(2)
        accesses = [(by_counting.shuffled_bits(rng, shape, vector, 6, axis), vector) for _ in "ab"]
        memory, degrees = found(shape, itemsize, accesses, rng.choice(["nvidia", "cdna3"]))
        assert (degrees, padding(memory)) == ([1, 1], 0)
        assert memory.padding_count == 0  # so the solver inverts it


@pytest.mark.slow
def test_no_linear_layout_is_better_for_many_accesses():
    """Five bits number the vectors of this tile, so all maps to the three of the bank are tried."""
    rng, shape = random.Random(1), (4, 32)
    maps = np.array(list(itertools.combinations(range(1, 32), 3)))
    parities = np.array([x.bit_count() % 2 for x in range(32)])
    for _ in range(8):
        lanes = [[rng.randrange(1, 32) for _ in range(3)] for _ in range(5)]
        accesses = [
            (by_counting.from_bits(shape, [4 * x for x in each], [1, 2]), 4) for each in lanes
        ]
        worst = np.ones(len(maps))
        for a, b, c in lanes:
            span = np.array(list({0, a, b, c, a ^ b, a ^ c, b ^ c, a ^ b ^ c}))
            in_first_bank = (parities[maps[:, :, None] & span] == 0).all(axis=1).sum(axis=1)
            worst = np.maximum(worst, in_first_bank)
        assert max(found(shape, 4, accesses)[1]) <= worst.min()


def test_an_unavoidable_conflict_leaves_the_other_accesses_free():
    shape = (32, 32)
    column = ia.Layout("t, v -> t, v", shape)
    memory, degrees = found(shape, 4, [(by_counting.ldmatrix(shape, 4), 4), (column, 1)])
    assert (degrees, padding(memory)) == ([1, 4], 0)


def test_rows_that_hold_no_vector_may_move_by_less_than_one():
    row, column = ia.Layout("t, v -> 0, 4*t + v", (8, 4)), ia.Layout("t, v -> t, 0", (32, 1))
    memory, degrees = found((32, 32), 4, [(row, 4), (column, 1)])
    assert (degrees, padding(memory)) == ([1, 1], 0)


def test_padding_is_taken_where_it_lowers_the_degree():
    memory, degrees = found((999,), 4, [(ia.Layout("t, v -> 32*t", (32, 1)), 1)])
    assert degrees == [1] and 0 < padding(memory) < 32


def test_a_tile_may_lie_in_the_order_of_an_access():
    """Rows along either axis would need padding."""
    runs = ia.Layout("t, v -> (5*t + v) % 64, (5*t + v) // 64", (64, 5))
    memory, degrees = found((64, 5), 1, [(runs, 1)])
    assert (degrees, padding(memory)) == ([1], 0)


def test_plain_memory_stays_plain():
    assert found((8, 24), 2, [(by_counting.copy((8, 24), 8), 8)])[0] == ia.Layout(
        "i, j -> 24*i + j", (8, 24)
    )


@pytest.mark.parametrize(
    ("shape", "text", "threads", "vector", "has_table"),
    [
        ((32, 30), "t, v -> t, v", (32, 28), 4, False),  # each row is aligned
        ((32, 34), "t, v -> t, v + 1", (32, 32), 4, False),  # after a halo
        ((32, 6), "t, v -> (4*t + v) // 6, (4*t + v) % 6", (48, 4), 4, False),  # across rows
        ((24, 16), "t, v -> t % 12 * 2 + v // 2, t // 12 * 2 + v % 2", (96, 4), 4, False),
        ((32, 24), "t, v -> t, v % 4 * 3 + v // 4", (32, 12), 4, False),
        ((32, 8), "t, v -> t, 7 - v", (32, 8), 4, False),
        ((4, 32, 8), "t, v -> v % 4, t, v // 4", (32, 32), 4, False),
        ((1024,), "t, v -> 32*t + v", (32, 32), 2, False),
        ((32, 8), "t, v -> (t + v) % 32, v", (32, 8), 4, True),
    ],
)
def test_a_vector_may_run_any_way(shape, text, threads, vector, has_table):
    memory, degrees = found(shape, 4, [(ia.Layout(text, threads), vector)])
    assert degrees == [1] and (")[" in str(memory.index_map)) == has_table


ROWS = ia.Layout("t, v -> t, v", (8, 8))


@pytest.mark.parametrize(
    ("shape", "accesses", "cause"),
    [
        (
            (8, 8),
            [(ROWS, 2), (transposed(ROWS), 2)],
            r"access 0 moves \(0, 0\), \(0, 1\) as one, and access 1 moves \(0, 0\), \(1, 0\)",
        ),
        ((8, 9), [(ROWS, 4), (ia.Layout("t, v -> t, v + 1", (8, 8)), 2)], "no layout keeps"),
        ((8, 8), [(ia.Layout("t, v -> t, 0", (8, 2)), 2)], "an element twice"),
        ((8, 4), [(ROWS, 2)], "leaves the tile"),
        ((8, 8), [(ROWS, 8)], "is 32"),
        ((8, 8), [(ia.Layout("t, v -> t, v", (8, 6)), 4)], "6 values"),
        ((8, 8), [(ia.Layout("t, v -> t, v", (8, 8), where="v <= t"), 2)], "a part of a vector"),
        ((8, 8), [ROWS], "a pair"),
        ((8, 8), [], "empty"),
        (("n", 8), [(ROWS, 1)], "positive integers"),
        ((10**6, 10**6), [(ROWS, 1)], "limit"),
    ],
)
def test_bad_input_is_named(shape, accesses, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        find_swizzle(shape, 4, accesses)


@pytest.mark.parametrize("per_byte", [2, 4, 8])
def test_parts_of_a_byte_are_swizzled_as_their_bytes_are(per_byte):
    shape, vector = (32, 128 * per_byte), 16 * per_byte
    accesses = [by_counting.copy(shape, vector), by_counting.ldmatrix(shape, vector)]
    memory = find_swizzle(shape, 1 / per_byte, [(each, vector) for each in accesses])
    for threads in accesses:
        rows = by_counting.offsets(memory, threads)
        assert by_counting.is_whole(rows, vector)
        in_bytes = [[offset // per_byte for offset in row[::per_byte]] for row in rows]
        assert by_counting.degree(in_bytes, 1, 16) == 1
