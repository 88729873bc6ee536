"""The harness draws the entries of a declared table, and passes them by name."""

import ast
import re

import numpy as np
import pytest
from hypothesis import given, settings

import indexalg as ia
from indexalg.testing import assert_round_trip, index_maps, layouts

PAGES = ia.table("pages", shape=("B", "P"), below="N", distinct=True)
CACHE = ia.Layout(lambda b, t: [PAGES[b, t // 4], t % 4], ("B", "4*P"))
STARTS = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)


def batch(*assume):
    return ia.Layout(
        "b, t -> starts[b] + t",
        ("B", "L"),
        where="t < starts[b + 1] - starts[b]",
        transformed_shape=("T",),
        assume=[STARTS, *assume],
    )


@pytest.mark.slow
def test_a_paged_cache():
    seen = []

    def pack(x, pages, N):
        seen.append((pages, N))
        pool = np.zeros((N, 4), x.dtype)
        pool[pages] = x.reshape(len(x), -1, 4)
        return pool

    assert_round_trip(
        CACHE,
        forward=lambda b, t, pages: [pages[b, t // 4], t % 4],
        padding=lambda page, slot, pages: page not in pages,
        pack=pack,
        unpack=lambda pool, pages: pool[pages].reshape(len(pages), -1),
    )
    for pages, pool in seen:
        assert pages.dtype == np.int32 and 0 <= pages.min() <= pages.max() < pool
        assert len(np.unique(pages)) == pages.size
    assert {pool > pages.size for pages, pool in seen if pages.size > 3} == {False, True}


def test_a_failure_gives_the_table_and_sizes_takes_it_back():
    def forward(b, t, pages):  # it takes the pages of a sequence to be neighbours
        return [pages[b, 0] + t // 4, t % 4]

    with pytest.raises(AssertionError) as failure:
        assert_round_trip(CACHE, forward=forward)
    values = re.findall(r"(\w+) = (\d+|\[.*\])", str(failure.value).rpartition(" at ")[2])
    sizes = {name: ast.literal_eval(value) for name, value in values}
    assert sorted(sizes) == ["B", "N", "P", "pages"]
    with pytest.raises(AssertionError, match="forward= is wrong"):
        assert_round_trip(CACHE, forward=forward, sizes=sizes)
    assert_round_trip(CACHE, forward=forward, sizes={"N": 9, "pages": np.array([[5, 6], [1, 2]])})


def test_a_large_pool_overflows_32_bits():
    flat = ia.Layout(lambda b, t: [4 * PAGES[b, t // 4] + t % 4], CACHE.shape)
    with pytest.raises(AssertionError, match="N = 6442450944"):
        assert_round_trip(flat, forward=lambda b, t, pages: (4 * pages[b, t // 4] + t % 4) % 2**32)


@pytest.mark.slow
def test_a_ragged_batch():
    def row_of(side):
        def inverse(y, starts):
            b = np.searchsorted(starts, y, side) - 1
            return [b, y - starts[b]]

        return inverse

    assert_round_trip(batch(), inverse=row_of("right"), forward=batch().index_map)
    with pytest.raises(AssertionError, match="inverse= is wrong"):
        assert_round_trip(batch(), inverse=row_of("left"))


@pytest.mark.slow
def test_assumptions_about_entries_are_met():
    firsts = set()

    def forward(b, t, starts):
        firsts.add(starts[0])
        return starts[b] + t

    assert_round_trip(batch("starts[0] == 0"), forward=forward)
    assert firsts == {0}


def test_sizes_that_leave_no_room_for_distinct_entries():
    with pytest.raises(ia.IndexAlgError, match="no entries were drawn"):
        assert_round_trip(CACHE, sizes={"B": 2, "P": 2, "N": 3})


@settings(max_examples=15)
@given(layouts(kinds=["blocked", "declared"], max_size=256))
def test_drawn_layouts(layout):
    forward = eval(str(layout.index_map), names := {})

    def own(*index, pages=None):
        names["pages"] = pages
        return forward(*index)

    assert_round_trip(layout, forward=own)


def test_a_map_cannot_declare_a_table():
    with pytest.raises(ia.IndexAlgError, match="use layouts"):
        index_maps(kinds="declared")


@pytest.mark.parametrize("where", ["slots[i] >= 0", "slots[i] < N"])
def test_a_packer_must_skip_the_marks(where):
    table = ia.table("slots", shape=["n"], below="N", distinct=True)
    layout = ia.Layout("i -> slots[i]", ["n"], where=where, assume=table)

    def pack(x, slots, N, skips=True):
        packed, is_kept = np.zeros(N + 1, x.dtype), (slots >= 0) & (slots < N) | (not skips)
        packed[slots[is_kept] % N] = x[is_kept]
        return packed[:N]

    assert_round_trip(layout, pack=pack)
    with pytest.raises(AssertionError, match="pack= is wrong"):
        assert_round_trip(layout, pack=lambda x, slots, N: pack(x, slots, N, skips=False))
