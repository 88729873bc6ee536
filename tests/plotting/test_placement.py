import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings

import indexalg as ia
from indexalg.layout import analysis_of
from indexalg.limits import MAX_GRID_CELLS
from indexalg.plotting import text_grid
from indexalg.plotting.layouts import Placement
from indexalg.testing import layouts


def check_against_python(layout, placement):
    forward, owners = eval(str(layout.index_map), {"isqrt": math.isqrt}), {}
    for point in itertools.product(*map(range, layout.shape)):
        owners.setdefault(tuple(forward(*point)), []).append(point)
    cells = placement.transformed.places().values()
    assert placement.owners == {cell: owners.get(cell, []) for cell in cells}
    assert {tuple(forward(*point)) for point in placement.logical.places().values()} <= set(cells)


@settings(max_examples=60)
@given(layouts())
def test_each_shown_cell_holds_what_the_map_puts_there(layout):
    placement = Placement(analysis_of(layout))
    check_against_python(layout, placement)
    assert len(set(map(placement.label, placement.indices))) == len(placement.indices)
    for grid in (placement.logical, placement.transformed):
        shown = list(grid.places().values())
        assert shown == sorted(set(shown))
        assert len(shown) <= MAX_GRID_CELLS
        assert grid.is_whole == (len(shown) == math.prod(grid.shape))
    assert ("a window" in text_grid(layout)) != placement.transformed.is_whole


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("i, j -> 3 * i + j", [4, 4]),
        ("i -> i * i", [7]),
        ("i -> i * (i + 1) // 2 % 16", [16]),
        ("i, j -> i", [1, 3]),
    ],
)
def test_maps_without_an_inverse_are_listed(text, shape):
    layout = ia.Layout(text, shape)
    check_against_python(layout, Placement(analysis_of(layout)))


def test_a_huge_layout_shows_any_window():
    layout = ia.Layout("i, j -> j // 16, i, j % 16", [10**30, 10**12 + 10])
    placement = Placement(analysis_of(layout), [10**29, slice(-10, None)])
    assert placement.owners[10**12 // 16, 10**29, 9] == [(10**29, 10**12 + 9)]
    assert placement.owners[10**12 // 16, 10**29, 10] == []
    assert "showing the window 0 <= i < " in Placement(analysis_of(layout)).notes()[0]


def test_an_empty_cell_of_a_map_that_was_not_listed_is_not_called_padding():
    shown = text_grid(ia.Layout("i, j -> i // 2, j // 2, i % 2 + j % 2 * 2, i % 3", [3000, 3000]))
    assert "." in shown
    shown = text_grid(ia.Layout("i, j -> i // 2, i % 3, j // 2", [3000, 3000]))
    assert "?" in shown and "." not in shown and "!" in shown


@pytest.mark.parametrize("shape", [[6], [50], [32]])
def test_the_text_grid_is_the_packed_array(shape):
    layout = ia.Layout("i -> i % 4, i // 4", shape)
    rows = [line.split("|")[1].split() for line in text_grid(layout).splitlines()[3:]]
    packed = np.append(np.arange(shape[0]), np.full(-shape[0] % 4, -1)).reshape(-1, 4).T
    assert rows == [["." if x < 0 else str(x) for x in row] for row in packed]


@pytest.mark.parametrize(
    "window", [[0], "ab", [0, 9], [0, range(2, 2)], [0, slice(0, 4, 2)], [0, 1.5], [0, range(7)]]
)
def test_a_bad_window_is_refused(window):
    with pytest.raises(ia.IndexAlgError, match="window"):
        text_grid(ia.Layout("i, j -> j, i", [4, 6]), window=window)


@pytest.mark.parametrize("text", ["i, j -> i, j", "i, j -> i * (i + 1) // 2 + j"])
def test_only_stored_indices_are_in_cells(text):
    layout, forward = ia.Layout(text, [4, 4], where="j <= i"), eval(str(ia.IndexMap.parse(text)))
    owners = {tuple(forward(i, j)): [(i, j)] for i in range(4) for j in range(i + 1)}
    placement = Placement(analysis_of(layout))
    assert {cell: found for cell, found in placement.owners.items() if found} == owners
    assert text_grid(layout).endswith("stored where i >= j")


@pytest.mark.parametrize(
    "text", ["i -> i + 5 if i < 3 else i - 3", "i -> (4, 0, 2, 9)[i // 2], i % 2", "i -> isqrt(i)"]
)
def test_branches_tables_and_roots_are_shown(text):
    layout = ia.Layout(text, [8])
    check_against_python(layout, Placement(analysis_of(layout)))
