"""The tests read the picture back from matplotlib's own artists."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import indexalg as ia

NCHW4C = ia.Layout("n, c, h, w -> n, c // 4, h, w, c % 4", (1, 6, 2, 3))


def squares(axes):
    return [patch for patch in axes.patches if patch.get_fill()]


def cells(axes):
    """For each square, in reading order: its texts, its colour, and whether it is hatched."""
    found = []
    for square in squares(axes):
        x, y = square.get_xy()
        texts = [t.get_text() for t in axes.texts if 0 < t._x - x < 1 and 0 < t._y - y < 1]
        found.append((texts, to_hex(square.get_facecolor()), bool(square.get_hatch())))
    return found


def words(figure):
    return [text.get_text() for text in figure.findobj(pyplot.Text)]


def test_elements_match_in_label_and_colour_and_padding_is_hatched():
    figure = ia.plot(NCHW4C)
    assert isinstance(figure, Figure)
    left, right = figure.axes
    assert left.get_position().x1 < right.get_position().x0
    logical, transformed = cells(left), cells(right)
    assert [hatched for _, _, hatched in transformed] == NCHW4C.padding_mask().ravel().tolist()
    assert sorted(cell for cell in transformed if not cell[2]) == sorted(logical)
    assert [texts for texts, _, _ in transformed[:2]] == [["0,0,0"], ["1,0,0"]]
    assert len({colour for _, colour, _ in logical}) == 6
    assert {"c", "h", "w", "c_outer", "c_inner", "padding"} <= set(words(figure))


def test_tile_borders_lie_between_tiles():
    left = ia.plot(ia.Layout("i, j -> i // 2, j // 3, i % 2, j % 3", (4, 6))).axes[0]
    corner = squares(left)[0].get_xy()
    borders = {tuple((s - corner).round().ravel()) for s in left.collections[-1].get_segments()}
    assert borders == {(x, 2, x + 1, 2) for x in range(6)} | {(3, y, 3, y + 1) for y in range(4)}


def test_collisions_are_marked_on_both_sides():
    figure = ia.plot(ia.Layout("i, j -> 3 * i + j", (2, 4)))
    assert [len(axes.patches) - len(squares(axes)) for axes in figure.axes] == [2, 1]
    assert {"0,3\n1,0", "collision"} <= set(words(figure))


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"color_by": 0}, lambda r, c: r * 4 + c // 2),
        ({"color_by": -1}, lambda r, c: c % 2),
        (
            {"color_by": "the thread", "axis_names": ["the thread", "b"]},
            lambda r, c: r * 4 + c // 2,
        ),
        ({"color_by": "(r + c) % 3"}, lambda r, c: (r + c) % 3),
        ({"color_by": "bank"}, lambda r, c: (8 * r + c) % 32),
        ({"color_by": "bank", "itemsize": 2}, lambda r, c: (8 * r + c) // 2),
    ],
)
def test_colours_stand_for_the_value_asked_for(options, value):
    figure = ia.plot(ia.Layout("r, c -> r * 4 + c // 2, c % 2", (5, 8)), **options)
    pairs = set()
    for (written, label), colour, _ in cells(figure.axes[0]) + cells(figure.axes[1]):
        assert int(written) == value(*eval(label))
        pairs.add((written, colour))
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs})


@pytest.mark.parametrize(("bits", "word"), [(4, "uint8"), (3, "int32")])
def test_the_bank_of_a_narrow_element_is_that_of_its_packed_bits(bits, word):
    layout = ia.Layout("i, j -> j, i", (13, 5), bits=bits, word=word)
    for (written, label), _, _ in cells(ia.plot(layout, color_by="bank").axes[0]):
        one = np.zeros(layout.shape, np.uint8)
        one[eval(label)] = 1
        assert int(written) == np.flatnonzero(layout.pack(one).view(np.uint8))[0] // 4


@pytest.mark.parametrize("count", [1, 2])
def test_it_draws_into_the_callers_axes(count):
    figure, axes = pyplot.subplots(1, count)
    assert ia.plot(NCHW4C, ax=axes) is figure
    assert sum(len(squares(each)) for each in figure.axes) == 36 + 48
    assert pyplot.get_fignums() == [figure.number]


def test_a_large_layout_shows_a_window_and_says_so():
    figure = ia.plot(ia.Layout(NCHW4C.index_map, (64, 30, 224, 224)))
    assert len(squares(figure.axes[0])) < 1000
    assert any(text.startswith("showing the window") for text in words(figure))


@pytest.mark.parametrize(
    ("index_map", "shape"),
    [
        (lambda: [], []),
        (lambda: [2], []),
        (lambda i: [], [3]),
        (lambda i, j: [j // 2, i, j % 2], [0, 3]),
    ],
)
def test_degenerate_layouts_are_drawn(index_map, shape):
    layout = ia.Layout(index_map, shape)
    figure = ia.plot(layout)
    figure.savefig(io.BytesIO())
    assert len(squares(figure.axes[0])) == (shape[0] if shape else 1)


def test_names_stay_text():
    name = r"$\nosuchcommand$"
    figure = ia.plot(ia.Layout("i -> i", [3]), axis_names=[name], color_by=0)
    figure.savefig(io.BytesIO())
    assert name in words(figure)


@pytest.mark.parametrize(
    ("layout", "options", "cause"),
    [
        (NCHW4C.index_map, {}, "needs a Layout"),
        (ia.Layout("i -> i", ["n"]), {}, r"layout.bind\(n=...\)"),
        (NCHW4C, {"color_by": 5}, "has 5 outputs"),
        (NCHW4C, {"color_by": "thread"}, "an expression in n, c_outer"),
        (NCHW4C, {"color_by": 1.0}, "color_by must be"),
        (NCHW4C, {"itemsize": 0}, "itemsize"),
        (NCHW4C, {"axis_names": ["a"]}, "5 different names"),
        (NCHW4C, {"ax": "left"}, "Axes or a pair"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_figure(layout, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        ia.plot(layout, **options)
    assert not pyplot.get_fignums()


def test_matplotlib_is_needed_only_for_the_call():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import indexalg as ia; ia.plot(ia.Layout('i -> i', [3]))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (
        'plot needs matplotlib; in a checkout of indexalg, run: pip install ".[plot]"' in run.stderr
    )


def test_an_index_that_is_not_stored_is_grey_and_is_never_mapped():
    ragged = ia.Layout("b, t -> b, (2, 0, 1)[t]", (2, 5), where="t < 2 + b")
    figure = ia.plot(ragged, color_by=1)
    logical = cells(figure.axes[0])
    assert [bool(texts) for texts, _, _ in logical] == [t < 2 + b for b in (0, 1) for t in range(5)]
    assert {colour for texts, colour, _ in logical if not texts} == {"#e6e6e6"}
    assert "not stored" in words(figure)
    assert "not stored" in words(ia.plot(ragged, window=[0, slice(3, 5)]))
    assert "not stored" not in words(ia.plot(NCHW4C))


def test_a_long_table_is_abbreviated_in_the_heading():
    figure = ia.plot(ia.Layout(lambda i: [ia.table(range(39, -1, -1))[i]], [40]))
    assert "lambda i: [(39, 38, 37, 36, ... 40 entries)[i]]" in words(figure)


def small_cells(axes):
    """The colour of each cell of a picture without labels, and whether its corner differs."""
    pixels = np.asarray(axes.images[0].get_array())
    return pixels[1::2, 1::2], (pixels[::2, ::2] != pixels[1::2, 1::2]).any(axis=-1)


def test_a_real_tile_is_drawn_whole_and_its_colours_follow_the_tiles():
    figure = ia.plot(ia.Layout("i, j -> i // 16, j // 24, i % 16, j % 24", (128, 64)))
    assert not any(text.endswith("a window") for text in words(figure))
    assert len(figure.findobj()) < 1000  # an artist for each cell would take many seconds
    (logical, _), (transformed, _) = map(small_cells, figure.axes)
    corners = logical[::16, ::24]
    assert np.array_equal(logical, corners.repeat(16, 0).repeat(24, 1)[:, :64])
    assert all(np.diff(corners, axis=axis).any(axis=-1).all() for axis in (0, 1))
    assert np.array_equal(transformed, np.pad(logical, [(0, 0), (0, 8), (0, 0)]))


@pytest.mark.parametrize(
    "text", ["64*i + (j ^ i % 8 * 8)", "j // 8, i, j % 8", "i % 2, i//2*64 + j"]
)
def test_each_arrangement_of_a_real_tile_is_drawn_whole(text):
    layout = ia.Layout(f"i, j -> {text}", (128, 64))
    (logical, _), (transformed, _) = map(small_cells, ia.plot(layout, color_by="i + j").axes)
    assert logical.size == transformed.size == 4 * 128 * 64
    if len(layout.transformed_shape) == 1:
        assert np.array_equal(
            layout.pack(logical[..., 1], engine="numpy"), transformed[..., 1].flat
        )


def test_small_cells_that_collide_have_a_corner():
    _, has_corner = small_cells(ia.plot(ia.Layout("i, j -> 60*i + j", (40, 64))).axes[0])
    offsets = np.add.outer(60 * np.arange(40), np.arange(64))
    assert np.array_equal(has_corner, np.bincount(offsets.flat)[offsets] > 1)


def test_a_stored_picture_finds_its_class():
    as_released = b"cindexalg.plotting.figure\nLayoutFigure\n."
    assert type(ia.plot(ia.Layout("i -> i // 4, i % 4", [6]))) is pickle.loads(as_released)


def test_a_large_window_that_stores_nothing_is_grey():
    upper = ia.Layout("i, j -> i, j", (200, 200), where="j >= i")
    figure = ia.plot(upper, window=[range(100, 200), range(100)])
    colours, _ = small_cells(figure.axes[0])
    assert colours.shape[:2] == (100, 100)
    assert {to_hex(colour) for colour in np.unique(colours.reshape(-1, 4), axis=0)} == {"#e6e6e6"}
    figure.savefig(io.BytesIO())
