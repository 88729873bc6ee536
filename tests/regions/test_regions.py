"""Images and preimages, against enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.testing import layouts

ORDER = tuple(np.random.default_rng(0).permutation(40).tolist())
CASES = [
    ("n, c, h -> n, c // 4, h, c % 4", (2, 14, 3), None),
    ("i -> i // 32, i % 4, i // 4 % 8", (150,), None),
    ("h, w -> (7 * h + w) // 8, (7 * h + w) % 8", (20, 7), None),
    ("i, j -> 13 * (9 - i) + j", (10, 11), None),
    ("i -> (i + 5) % 37", (37,), None),
    ("i -> 7 * i % 37", (37,), None),
    ("i, j -> i, j // 4 ^ i % 4, j % 4", (18, 32), None),
    ("i, j -> i + j, j", (12, 9), None),
    ("i, j -> i, i, j // -3 + 4", (12, 9), None),
    ("x, k -> 2 * x + k", (20, 3), None),
    ("x, k -> 3 * x + 5 * k", (20, 7), None),
    ("h, d -> h // 4, d", (16, 5), None),
    ("i, j -> j % 6", (3, 40), None),
    ("i, j -> min(max(i + j - 2, 0), 9)", (10, 5), None),
    ("i, j -> i + 20 if i < 10 else i - 10, 0 if j == 2 else j", (30, 5), None),
    ("i, j -> i * j, 2", (9, 9), None),
    (f"i, j -> {ORDER}[i], j", (40, 6), None),
    ("i, j -> i * (i + 1) // 2 + j", (14, 14), "j <= i"),
    ("i, j -> i, j // 2", (9, 12), "(i + j) % 2 == 0"),
    ("i, j -> i", (9, 12), "j == 2 * i or j > 10"),
    ("i, j -> i, j // i", (9, 12), "i > 0"),
    ("i, j -> (i - 2 * j) % 31, (i + j) // 16", (30, 12), None),
    ("i, j -> i * i + 20 - j", (7, 21), "j != i"),
]


@st.composite
def regions(draw, shape):
    def axis(n):
        ends, steps = st.none() | st.integers(-n, n), st.sampled_from([None, None, 1, 2, 3, -1, -4])
        rising = st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True).map(sorted)
        return st.one_of(
            st.just(slice(None)),
            rising.map(lambda pair: slice(*pair)),
            st.builds(slice, ends, ends, steps),
            st.integers(-n, n - 1),
        )

    return tuple(draw(axis(n)) for n in shape)


def covered(shape, found):
    counts = np.zeros(shape, int)
    for region in found:
        assert counts[region].size
        counts[region] += 1
    return counts


def check(layout, pairs, data):
    shapes = layout.shape, layout.transformed_shape
    for side, find in enumerate([layout.image, layout.preimage]):
        region = data.draw(regions(shapes[side]))
        chosen, truth = np.zeros(shapes[side], bool), np.zeros(shapes[1 - side], int)
        chosen[region] = True
        for pair in pairs:
            truth[pair[1 - side]] |= chosen[pair[side]]
        assert np.array_equal(covered(truth.shape, find(region)), truth)


@pytest.mark.slow
@pytest.mark.parametrize("may_cut", [True, False])
@pytest.mark.parametrize(("text", "shape", "where"), CASES, ids=range(len(CASES)))
@settings(max_examples=15)
@given(data=st.data())
def test_regions_are_exact_and_disjoint(text, shape, where, may_cut, data):
    names, outputs = text.split("->")
    function = eval(f"lambda {names}: ({outputs},)")
    is_stored = eval(f"lambda {names}: {where or True}")
    pairs = [(p, function(*p)) for p in itertools.product(*map(range, shape)) if is_stored(*p)]
    with pytest.MonkeyPatch.context() as patch:
        if not may_cut:
            patch.setattr("indexalg.regions.mapping.MAX_CUTS_BEFORE_LISTING", 0)
        check(ia.Layout(text, shape, where=where), pairs, data)


@settings(max_examples=100)
@given(layouts(), st.data())
def test_generated_layouts(layout, data):
    function = eval(str(layout.index_map))
    points = itertools.product(*map(range, layout.shape))
    check(layout, [(p, tuple(function(*p))) for p in points], data)


def test_a_shard_of_a_fused_weight_is_three_slices():
    text = "r, c -> r // 8 if r < 32 else (r - 32) % 8 // 2, r, c"
    found = ia.Layout(text, (48, 100)).preimage(1)
    assert [rows for rows, _ in found] == [slice(8, 16), slice(34, 36), slice(42, 44)]


def test_digits_need_no_listing_at_any_extent():
    n = 10**20
    tiles = ia.Layout("i, j -> i // 32, j // 32, i % 32, j % 32", (n, n))
    assert len(tiles.image((slice(5, n - 5), slice(5, n - 5)))) == 9
    assert tiles.preimage((slice(1, 10**9), 2)) == [(slice(32, 32 * 10**9), slice(64, 96))]
    reshaped = ia.Layout("h, w -> (1000003*h + w) // 2**20, (1000003*h + w) % 2**20", (n, 1000003))
    assert len(reshaped.image(slice(7, n - 7))) == len(reshaped.preimage(slice(7, 10**15))) == 3
    windows = ia.Layout("x, k -> 2 * x + k", (n, 3))
    assert windows.image(slice(4, 10**12)) == [(slice(8, 2 * 10**12 + 1),)]


def test_a_skew_of_a_vast_box_is_listed_by_rows():
    n = 10**4
    band = ia.Layout("i, j -> i + j, j", (n, n)).preimage(slice(700, 710))
    assert band == [(slice(i, i + 1), slice(max(700 - i, 0), 710 - i)) for i in range(710)]
    turned = ia.Layout("i, j -> (i + j) % 10**4, j", (n, n)).preimage((slice(0, 9), slice(0, 900)))
    cells = {(i, j) for a, b in turned for i in range(n)[a] for j in range(n)[b]}
    assert cells == {((k - j) % n, j) for k in range(9) for j in range(900)}
    lower = ia.Layout("i, j -> i * (i + 1) // 2 + j", (n, n), where="j <= i")
    assert lower.image(slice(10, None)) == [(slice(55, n * (n + 1) // 2),)]
    far = ia.Layout("i, j -> i + j, j", (10**20, 400)).preimage(slice(10**19, 10**19 + 900))
    assert {(a.start + b.start, a.stop - a.start) for a, b in far} == {(10**19, 900)}
    with pytest.raises(ia.UndecidedError, match="ask for a smaller region"):
        ia.Layout("i, j -> i + j, j", (10**6, 10**6)).preimage(slice(0, 10**6))


def test_a_rotation_is_listed_by_rows_for_a_region_of_whole_digits():
    n = 10**6
    found = ia.Layout("i, j -> (i + j) % 10**6, j", (n, 400)).preimage(slice(0, 10))
    cells = [(i, j) for a, b in found for i in range(n)[a] for j in range(n)[b]]
    assert sorted(cells) == sorted(((k - j) % n, j) for k in range(10) for j in range(400))


@pytest.mark.parametrize("first", [2**63 - 1009, 2**63 - 1500])
def test_listed_runs_may_pass_the_end_of_int64(monkeypatch, first):
    monkeypatch.setattr("indexalg.regions.mapping.MAX_CUTS_BEFORE_LISTING", 0)
    found = ia.Layout(f"i, j -> {first} + i * i % 1009 + j", (40, 600)).image(...)
    cells = [cell for (run,) in found for cell in range(run.start, run.stop, run.step or 1)]
    assert cells == sorted({first + i * i % 1009 + j for i in range(40) for j in range(600)})


def test_a_swizzle_is_listed_only_at_the_edge_of_a_region():
    found = ia.Layout("i, j -> i, j ^ i % 8", (10**9, 10**9)).preimage(np.s_[:800, 5:1000])
    i, j = np.indices((900, 1100))
    assert np.array_equal(covered(i.shape, found), (i < 800) & np.isin(j ^ i % 8, range(5, 1000)))
    assert len(found) < 20


def test_a_table_of_rows_lists_only_the_rows():
    order = np.random.default_rng(0).permutation(5000)
    rows = ia.table(order)
    found = ia.Layout(lambda i, j: [rows[i], j], (5000, 10**12)).preimage(slice(0, 100))
    assert np.array_equal(covered(5000, [each[0] for each in found]), order < 100)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ((slice(0, 11),), "outside axis 0"),
        ((10, 0), "outside axis 0"),
        ((0, -7), "outside axis 1"),
        ((0, 0, 0), "too many indices"),
        ((0, 0, None), "None is neither"),
        ((slice(0, 2.5),), "slices of integers"),
        ((slice(0, 2, 0),), "step is not 0"),
        ([0, 1], "a tuple of integers"),
        (True, "a tuple of integers"),
    ],
)
def test_a_bad_region_is_refused(region, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.Layout("i, j -> j, i", (10, 6)).image(region)


def test_limits_and_sizes_are_named():
    with pytest.raises(ia.IndexAlgError, match=r"bind\(n="):
        ia.Layout("i -> i", ["n"]).preimage(0)
    with pytest.raises(ia.UndecidedError, match="limit"):
        ia.Layout("i -> i, i", [10**9]).image(...)
