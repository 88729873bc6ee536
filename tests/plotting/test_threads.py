"""The pictures of threads and of banks, read back from matplotlib's own artists."""

import itertools

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.text import Text
from tensor_layouts import atoms_nv

import indexalg as ia
from indexalg.interop import from_cute
from indexalg.plotting import plot_banks, plot_threads

PLAIN = ia.Layout("i, j -> i, j", (16, 32))
LDMATRIX = ia.Layout("t, v -> t % 16, t // 16 * 8 + v // 8 * 16 + v % 8", (32, 16))
HALF_IDLE = ia.Layout("t, v -> t, v", (16, 4), where="v < 2")


def grid(figure):
    """Rows of cells, each as its text, its colour, and whether it has a frame or is hatched."""
    axes = figure.axes[0]
    boxes = [each for each in axes.patches if each.get_fill()]
    frames = [each.get_center() for each in axes.patches if not each.get_fill()]
    texts = {tuple(np.round(each.get_position(), 6)): each.get_text() for each in axes.texts}
    rows = {}
    for box in boxes:
        if box.get_width() == boxes[0].get_width():
            is_framed = any(np.allclose(box.get_center(), centre) for centre in frames)
            text = texts.get(tuple(np.round(box.get_center(), 6)), "")
            cell = text, to_hex(box.get_facecolor()), is_framed, bool(box.get_hatch())
            rows.setdefault(box.get_y(), []).append(cell)
    return list(rows.values())


def words(figure):
    return " ".join(text.get_text() for text in figure.axes[0].texts)


def test_each_cell_names_its_thread_and_value():
    theirs = atoms_nv.SM80_16x8x16_F16F16F16F16_TN.a_layout
    cells = grid(plot_threads(from_cute(str(theirs)).then("x -> x % 16, x // 16")))
    for thread, value in np.ndindex(32, 8):
        column, row = divmod(theirs(thread, value), 16)
        assert cells[row][column][0] == f"T{thread} V{value}"


@pytest.mark.parametrize("text", ["t // 8, t % 8 * 2 + v", "t % 8, t // 8 + 8*v", "t + 64*v"])
def test_neighbours_share_a_colour_only_if_they_share_a_thread(text):
    cells = grid(plot_threads(ia.Layout(f"t, v -> {text}", (64, 2))))
    for line in [*cells, *zip(*cells)]:
        for a, b in itertools.pairwise(line):
            assert (a[1] == b[1]) == (a[0].split()[0] == b[0].split()[0])


def test_several_owners_are_listed_and_are_no_error():
    (row,) = grid(plot_threads(ia.Layout("t, v -> 0 if t < 2 else 2", (10, 1))))
    assert [text for text, *_ in row] == ["T0 V0\nT1 V0", "", "T2 V0\nT3 V0\nT4 V0\n+5 more"]
    assert not any(is_framed for _, _, is_framed, _ in row)


def test_a_large_tile_shows_a_window():
    threads = ia.Layout("t, v -> t // 2, t % 2, v", (40_000, 2), names="a b c")
    assert "window 0 <= a < 32" in words(plot_threads(threads))
    cells = grid(plot_threads(threads, window=[199, None, 1]))
    assert [cell[0] for row in cells for cell in row] == ["T398 V1", "T399 V1"]


@pytest.mark.parametrize(
    ("color_by", "value"),
    [
        ("thread", lambda t, v: t),
        ("warp", lambda t, v: t // 32),
        ("value", lambda t, v: v),
        ("(thread + v) % 3", lambda t, v: (t + v) % 3),
    ],
)
def test_colours_stand_for_the_value_asked_for(color_by, value):
    threads = ia.Layout("t, v -> t // 8, v", (64, 2), where="t % 8 == 0")
    cells = grid(plot_threads(threads, color_by=color_by))
    pairs = {(value(8 * i, v), cells[i][v][1]) for i, v in np.ndindex(8, 2)}
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs})


def test_a_real_tile_is_drawn_whole():
    figure = plot_threads(ia.Layout("t, v -> t, v", (128, 64)), color_by="warp")
    pixels = np.asarray(figure.axes[0].images[0].get_array())[::2, ::2]
    assert np.array_equal(pixels, pixels[::32, :1].repeat(32, 0).repeat(64, 1))
    assert len(np.unique(pixels[:, 0], axis=0)) == 4


def test_a_row_of_the_picture_spans_the_banks():
    memory = ia.Layout("i, j -> 40*i + (j ^ i % 2 * 8)", (6, 32))
    packed = memory.pack(np.arange(192).reshape(6, 32), -1, engine="numpy")[::8]
    figure = plot_banks(memory, 2, vector=8)
    assert "its colour follows j" in words(figure)
    rows = grid(figure)
    assert [len(row) for row in rows] == [8] * 4
    for (text, _, _, is_hatched), first in zip([cell for row in rows for cell in row], packed):
        assert (text, is_hatched) == (
            (f"{first // 32},{first % 32}", False) if first >= 0 else ("", True)
        )


@pytest.mark.parametrize(("pitch", "is_framed"), [(32, True), (40, False)])
def test_an_access_and_its_conflicts_are_marked(pitch, is_framed):
    memory = ia.Layout(f"i, j -> {pitch}*i + j", (16, 32))
    figure = plot_banks(memory, 2, vector=8, threads=LDMATRIX, value=11)
    marked = {cell[0]: cell for row in grid(figure) for cell in row if "T" in cell[0]}
    cells = [marked.pop(f"{t % 16},{16 + t // 16 * 8}\nT{t}") for t in range(32)]
    assert not marked and {cell[2] for cell in cells} == {is_framed}
    assert len({(t // 8, cell[1]) for t, cell in enumerate(cells)}) == 4
    assert ("conflict degree 4" in words(figure)) == is_framed


def test_the_worst_access_is_shown_wherever_it_is():
    threads = ia.Layout("t, v -> 900 + (t % 3 if v == 1 and t >= 32 else 0), 0", (64, 2))
    cells = grid(plot_banks(ia.Layout("i, j -> i, j", (1000, 32)), 4, threads=threads))
    assert [row[0][0] for row in cells] == ["900,0\nT33+10", "901,0\nT34+9", "902,0\nT32+10"]


LONG = "$a_rather_long_name_for_an_axis$"


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plot_threads(ia.Layout("t, v -> 0, 0", (1024, 2), names=["w" * 60, "m" * 90])),
        lambda: plot_threads(LDMATRIX, ax=pyplot.subplots(figsize=(3, 2))[1], window=[3, None]),
        lambda: plot_banks(PLAIN, 2, vector=8, threads=LDMATRIX, device="cdna3"),
        lambda: ia.plot(ia.Layout("i, j -> i, (j // 2 ^ i % 2) * 2 + j % 2 + i // 2 * 4", (4, 4))),
        lambda: ia.plot(ia.Layout("i -> i", [2]), axis_names=[LONG], color_by=0),
        lambda: ia.plot(ia.Layout("a, b, c -> a, b, c", (1, 10**9, 1)), window=[0, 0, 0]),
    ],
)
def test_no_text_is_clipped(draw):
    figure = draw()
    figure.draw_without_rendering()
    shown = [*figure.texts, *[t for axes in figure.axes for t in axes.get_children()]]
    for text in shown:
        if isinstance(text, Text) and text.get_text():
            assert figure.bbox.count_contains(text.get_window_extent().corners()) == 4, text


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot_threads(ia.Layout("i -> i", [4])), "two indices"),
        (lambda: plot_threads(LDMATRIX, color_by="wrap"), "color_by names 'wrap'"),
        (lambda: plot_threads(LDMATRIX, ax="left"), "ax must be"),
        (lambda: plot_threads(LDMATRIX, window=[99, None]), "no window"),
        (lambda: plot_banks(PLAIN, 2, value=0), "threads="),
        (lambda: plot_banks(PLAIN, 2, threads=LDMATRIX, value=16), "has 16 values"),
        (lambda: plot_banks(PLAIN, 2, threads=HALF_IDLE, value=3), "value 3 out of every thread"),
        (lambda: plot_banks(PLAIN, 2, vector=3), "is 6"),
        (lambda: plot_banks(ia.Layout("i -> i", [10**9]), 2), "limit"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        draw()
    assert not pyplot.get_fignums()


@pytest.mark.slow
def test_lines_of_narrow_elements_keep_to_the_memory_and_the_page():
    figure = plot_banks(ia.Layout("i -> i", [3 * 1024]), 1 / 8)
    assert [len(row) for row in grid(figure)] == [1024, 1024]
    assert "showing 2 of the 3 lines" in words(figure)
