"""Bank conflicts, against tensor-layouts and against the bytes of a packed array."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia

COLUMN = [(lane, 0) for lane in range(32)]
ROW = [(0, lane) for lane in range(32)]
PLAIN = ia.Layout("i, j -> i, j", (32, 32))


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (PLAIN, 32),
        (ia.Layout("i, j -> 33*i + j", (32, 32)), 1),
        (ia.Layout("i, j -> i, j", (32, 32), transformed_shape=(32, 33)), 1),
        (ia.Layout("i, j -> 34*i + j", (32, 32)), 2),
        (ia.Layout("i, j -> i, i ^ j", (32, 32)), 1),
        (ia.Layout("i, j -> i, (i + j) % 32", (32, 32)), 1),
        (ia.Layout("i, j -> i, j", ("n", "m")).bind(n=32, m=40), 8),
        (ia.Layout("i, j -> 2**70 * i + j", (32, 32)), 32),
    ],
)
def test_a_column_of_floats(layout, expected):
    degree = ia.bank_conflicts(layout, COLUMN, 4)
    assert type(degree) is int and degree == expected


def test_lanes_share_a_word():
    assert ia.bank_conflicts(PLAIN, [(3, 5)] * 32, 4) == 1
    assert ia.bank_conflicts(PLAIN, ROW, 1) == 1
    assert ia.bank_conflicts(PLAIN, [(lane % 2, 0) for lane in range(32)], 4) == 2
    assert ia.bank_conflicts(ia.Layout("i, j -> j", (32, 32)), COLUMN, 4) == 1


@pytest.mark.parametrize(("vector", "lanes_together"), [(1, 32), (2, 16), (4, 8)])
def test_wide_accesses_are_served_by_parts_of_a_warp(vector, lanes_together):
    dense = [divmod(lane * vector, 32) for lane in range(32)]
    assert ia.bank_conflicts(PLAIN, dense, 4, vector=vector) == 1
    assert ia.bank_conflicts(PLAIN, COLUMN, 4, vector=vector) == lanes_together
    assert ia.bank_conflicts(PLAIN, COLUMN, 4 * vector) == lanes_together


@pytest.mark.parametrize(
    ("banks", "bank_bytes", "itemsize", "lanes_together"),
    [
        (16, 4, 1, 16),
        (16, 4, 4, 16),
        (16, 4, 8, 8),
        (16, 8, 16, 8),
        (24, 4, 4, 16),
        (32, 8, 8, 32),
        (64, 4, 4, 32),
        (64, 4, 8, 32),
        (64, 4, 16, 16),
        (1, 4, 4, 1),
    ],
)
def test_the_banks_decide_how_many_lanes_go_together(banks, bank_bytes, itemsize, lanes_together):
    line, device = ia.Layout("i -> i", [1 << 20]), {"banks": banks, "bank_bytes": bank_bytes}
    in_one_bank = [lane * banks * bank_bytes for lane in range(64)]
    assert ia.bank_conflicts(line, range(64), itemsize, **device) == 1
    assert ia.bank_conflicts(line, in_one_bank, itemsize, **device) == lanes_together


def test_warps_do_not_conflict_with_each_other():
    line = ia.Layout("i -> i", [2048])
    assert ia.bank_conflicts(line, range(128), 4) == 1
    assert ia.bank_conflicts(line, [*range(32), 0, 32, 64], 4) == 3
    assert ia.bank_conflicts(line, [], 4) == 1


@pytest.mark.parametrize("spell", [np.array, iter, tuple, lambda lanes: map(list, lanes)])
def test_accesses_in_any_container(spell):
    assert ia.bank_conflicts(PLAIN, spell(COLUMN), np.int64(4)) == 32


@given(
    pitch=st.integers(1, 40),
    swizzle=st.sampled_from([(0, 4, 3), (1, 4, 3), (2, 4, 2), (3, 4, 3)]),
    itemsize=st.sampled_from([1, 2, 4]),
    width=st.sampled_from([4, 8, 16]),
    lanes=st.sampled_from([32, 64]),
)
def test_agrees_with_tensor_layouts(pitch, swizzle, itemsize, width, lanes):
    import tensor_layouts as cute
    from tensor_layouts.analysis import per_group_bank_conflicts

    vector, (bits, base, shift) = width // itemsize, swizzle
    mask = (2**bits - 1) << base
    ours = ia.Layout(
        lambda t, v: [(x := pitch * vector * t + v) ^ (x >> shift & mask)], (lanes, vector)
    )
    theirs = cute.compose(cute.Swizzle(*swizzle), cute.Layout((lanes, vector), (pitch * vector, 1)))
    expected = per_group_bank_conflicts(theirs, element_bytes=itemsize, group_size=128 // width)
    degree = ia.bank_conflicts(ours, [(t, 0) for t in range(lanes)], itemsize, vector=vector)
    assert degree == expected["worst_max_ways"]


@given(
    accesses=st.lists(st.tuples(st.integers(0, 19), st.integers(0, 29)), min_size=1, max_size=32),
    itemsize=st.sampled_from([1, 2, 4]),
    banks=st.sampled_from([4, 16, 32]),
    bank_bytes=st.sampled_from([4, 8]),
)
def test_agrees_with_the_packed_array(accesses, itemsize, banks, bank_bytes):
    layout = ia.Layout("i, j -> j // 8, i + 1, (i + j) % 8", (20, 30))
    memory = layout.pack(np.arange(600).reshape(20, 30), -1, engine="numpy").ravel()
    degrees = []
    for first in range(0, len(accesses), banks):  # a lane wants one word, so `banks` go together
        wanted = np.isin(memory, [30 * i + j for i, j in accesses[first : first + banks]])
        words = np.unique(np.flatnonzero(wanted) * itemsize // bank_bytes)
        degrees.append(np.bincount(words % banks).max())
    degree = ia.bank_conflicts(layout, accesses, itemsize, banks=banks, bank_bytes=bank_bytes)
    assert degree == max(degrees)


@pytest.mark.parametrize(
    ("layout", "accesses", "options", "cause"),
    [
        (ia.Layout("i, j -> j, i", (32, 32)), COLUMN, {"vector": 4}, "not contiguous"),
        (ia.Layout("i, j -> i, i ^ j", (32, 32)), COLUMN, {"vector": 2}, "lane 1.*not contiguous"),
        (ia.Layout("i, j -> 33*i + j", (32, 32)), COLUMN, {"vector": 4}, "lane 1.*not aligned"),
        (PLAIN, [(0, 30)], {"vector": 4}, "past the end"),
        (ia.Layout(lambda: [0], ()), [()], {"vector": 2}, "past the end"),
        (PLAIN, COLUMN, {"vector": 3}, "is 12"),
        (PLAIN, COLUMN, {"vector": 0}, "vector must be"),
        (PLAIN, COLUMN, {"banks": 1.5}, "banks must be"),
        (PLAIN, [(0, 0), (32, 0)], {}, "lane 1.*outside"),
        (PLAIN, [(0, -1)], {}, "outside"),
        (PLAIN, [3], {}, "no index of 2 integers"),
        (PLAIN, [(0, "n")], {}, "no index of 2 integers"),
        (PLAIN, [(0, 0.5)], {}, "float"),
        (PLAIN, range(10**30), {}, "more lanes than the limit"),
        (PLAIN, itertools.repeat((0, 0)), {}, "more lanes than the limit"),
        (PLAIN, 7, {}, "accesses must be"),
        (ia.Layout("i -> i", ["n"]), [0], {}, "bind"),
        (PLAIN.index_map, COLUMN, {}, "needs a Layout"),
    ],
)
def test_refusals_name_the_cause(layout, accesses, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        ia.bank_conflicts(layout, accesses, 4, **options)


def test_branches_tables_and_conditions():
    for text in ["i, j -> i, j if i < 16 else 31 - j", "i, j -> i, (j + (0, 1)[i // 16]) % 32"]:
        assert ia.bank_conflicts(ia.Layout(text, (32, 32)), COLUMN, 4) == 16
    triangle = ia.Layout("i, j -> i * (i + 1) // 2 + j", (32, 32), where="j <= i")
    banks = [i * (i + 1) // 2 % 32 for i in range(32)]
    assert ia.bank_conflicts(triangle, COLUMN, 4) == max(map(banks.count, banks))
    with pytest.raises(ia.IndexAlgError, match=r"lane 1 reads at \(0, 1\), which where="):
        ia.bank_conflicts(triangle, ROW, 4)
    with pytest.raises(ia.IndexAlgError, match=r"lane 0 reads at \(0, 1\), which where="):
        ia.bank_conflicts(triangle, [(0, 0)], 4, vector=2)
