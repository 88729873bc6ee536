"""`infer` gives back the formula that a table was made from, or one that is as plain."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings

import indexalg as ia
from indexalg.inference import recovery
from indexalg.testing import layouts


def table_of(text, shape, cells=None):
    """By Python's own evaluation of the text."""
    function = eval(text)
    targets = np.array([function(*index) for index in np.ndindex(*shape)])
    table = np.full(cells or targets.max(axis=0) + 1, -1)
    table[tuple(targets.T)] = np.arange(len(targets))
    return table


def checked(table, shape):
    layout = ia.infer(table, shape)
    assert layout.transformed_shape == table.shape
    assert np.array_equal(table_of(str(layout.index_map), shape, table.shape), table)
    assert np.array_equal(layout.pack(np.arange(math.prod(shape)).reshape(shape), -1), table)
    return layout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("i, j, k: [i, j // 16, k, j % 16]", (1, 40, 3)),
        ("i, j: [8*(i // 2 % 4) + 2*(i // 8) + i % 2, j]", (32, 3)),
        ("i, j: [33*i + j + 2]", (5, 32)),
        ("i, j: [6 - i, 3*j]", (7, 5)),
        ("i: [(i + 2) // 8, (i + 2) % 8]", (30,)),
        ("i, j: [(7*i + j) // 4, (7*i + j) % 4]", (9, 7)),
        ("i, j: [(i + 5) % 24, j]", (24, 2)),
        ("i, j: [i, (i + j) % 12]", (9, 12)),
        ("i, j: [i, i + j]", (4, 5)),
        ("i: [7*i % 30]", (30,)),
        ("i: [i % 12, i % 5]", (60,)),
        ("i, j: [i, j ^ 8*(i % 8)]", (20, 64)),
        ("i: [i ^ i // 2]", (200,)),
        ("i, j: [j, (i ^ 4*(j // 2 % 4)) + 5]", (16, 14)),
        ("i, j, k: [(7*i + j) ^ k % 4, k]", (4, 7, 9)),
        ("i, j, k: [(i + j) % 14 // 4, 3*((i + j) % 14 % 4) + k, j]", (14, 9, 3)),
        ("i, j, k: [100*(i // 4) + 8*(i % 4) + (j ^ k), k]", (12, 8, 8)),
        ("i, j: [i, j if i % 2 == 0 else 6 - j]", (5, 7)),
        ("i, j: [4*i + j if j < 4 else 5*j + i]", (5, 7)),
        ("i, j: [i // 8, (5, 0, 3, 7, 1, 6, 2, 4)[i % 8], j]", (40, 3)),
        ("i, j: [(5, 0, 3, 7, 1, 6, 2, 4)[i // 4], j, i % 4]", (32, 3)),
        ("i, j: [((4, 9, 0), (2, 7, 3), (11, 1, 8))[i][j // 16], j % 16]", (3, 48)),
    ],
)
def test_the_formula_is_the_one_that_was_written(text, shape):
    layout = checked(table_of(f"lambda {text}", shape), shape)
    assert layout.index_map == ia.IndexMap.parse(f"lambda {text}")


@settings(max_examples=30)
@given(layouts(max_size=512, max_steps=3))
def test_a_drawn_layout_comes_back(layout):
    checked(table_of(str(layout.index_map), layout.shape, layout.transformed_shape), layout.shape)


@pytest.fixture
def short_search(monkeypatch):
    """Where no rule fits, all of the search is spent."""
    monkeypatch.setattr(recovery, "MAX_UNDOING_WORK", 1_000_000)


def entries(layout):
    return [row.count(",") + 1 for row in re.findall(r"\([\d, ]+\)", str(layout.index_map))]


@pytest.mark.usefixtures("short_search")
class TestTables:
    def test_outputs_share_one_permutation(self):
        order = np.random.default_rng(0).permutation(64)
        table = np.arange(64 * 5).reshape(64, 5)[order].reshape(8, 8, 5).swapaxes(1, 2)
        assert entries(checked(table.reshape(8, 40), (64, 5))) == [64]

    def test_each_axis_has_a_table_of_its_own(self):
        rng = np.random.default_rng(0)
        table = np.arange(600).reshape(20, 30)[rng.permutation(20)][:, rng.permutation(30)]
        assert entries(checked(table, (20, 30))) == [20, 30]

    @pytest.mark.slow
    def test_a_table_stands_beside_a_swizzle(self):
        order = tuple(np.random.default_rng(0).permutation(12).tolist())
        text = f"lambda i, j, k: [i, j ^ i % 8, {order}[k]]"
        assert entries(checked(table_of(text, (16, 8, 12)), (16, 8, 12))) == [12]

    def test_blocks_may_cross_rows(self):
        table = np.arange(16 * 27).reshape(-1, 16)[:, np.random.default_rng(0).permutation(16)]
        assert entries(checked(table, (16, 27))) == [16]

    @pytest.mark.slow
    @pytest.mark.parametrize("seed", range(4))
    def test_any_placement_has_a_table(self, seed):
        table = np.random.default_rng(seed).permutation(np.arange(-12, 60).clip(-1))
        checked(table.reshape(4, 3, 6), (5, 1, 12))

    def test_one_exception_to_a_rule_is_not_missed(self):
        table = np.arange(90 * 100).reshape(90, 100).T.copy()
        table[[41, 77], [53, 18]] = table[[77, 41], [18, 53]]
        layout = ia.infer(table, (90, 100))
        assert np.array_equal(layout.pack(np.arange(9000).reshape(90, 100)), table)


@pytest.mark.parametrize(
    ("table", "shape"), [([-1, 0], ()), (0, (1, 1)), ([[-1], [0]], (1,)), (0, ())]
)
def test_one_element(table, shape):
    assert ia.infer(table, shape).pack(np.zeros(shape, int), -1).tolist() == table


@pytest.mark.slow
@pytest.mark.usefixtures("short_search")
def test_a_large_shape_is_checked_in_chunks():
    order = np.random.default_rng(0).permutation(1024)
    data = np.arange(1024 * 1100).reshape(1024, 1100)
    layout = ia.infer(data[order].T, data.shape)
    assert entries(layout) == [1024]
    assert np.array_equal(layout.pack(data), data[order].T)
