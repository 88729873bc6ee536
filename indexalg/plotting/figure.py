"""Draw a scene with matplotlib: in a figure of its own, or in the caller's axes.

The unit of length is the side of a square cell, and rows count downwards.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from indexalg.errors import IndexAlgError, quoted
from indexalg.plotting.scene import Level, Mark, Panel, Scene, Segment, headers, span

_CELL_INCHES, _POINTS_PER_INCH = 0.32, 72
_FONT = 0.36  # the size of text
_GLYPH = 0.64 * _FONT  # the width of a digit
_HEADER = 0.6  # the height of one level of column headers
_MARGIN, _GAP, _TITLE, _LINE = 0.4, 1.0, 0.9, 0.65
_NARROWEST = {1: 14, 2: 20}  # by the count of panels
_WIDEST = 64  # a wider pair of panels is stacked
_MAX_HEADING_LINES = 3
_DENSE_SIDE, _DENSE_CELL = 32, 0.5  # the longest side of a dense grid, and its largest cell
_LONGEST_LABEL = 6  # characters on one line of a square cell

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's name stays text
_HATCHED: dict[str, Any] = {"facecolor": "white", "edgecolor": "#8c8c8c", "hatch": "////"}
_FRAMED: dict[str, Any] = {"fill": False, "edgecolor": "#a00020", "linewidth": 2}
_CORNER = to_rgba(_FRAMED["edgecolor"])  # in place of a frame, on a small cell
_DIM = "#555555"


class _Pen:
    """Draws with its origin at `x`, `y`, where a unit is `points` points long."""

    def __init__(self, axes: Axes, x: float, y: float, points: float) -> None:
        self._axes, self._x, self._y, self.points = axes, x, y, points

    def text(self, x: float, y: float, text: str, size: float = _FONT, **style: Any) -> None:
        style = {"ha": "center", "va": "center", "in_layout": False, **_PLAIN, **style}
        self._axes.text(self._x + x, self._y + y, text, fontsize=size * self.points, **style)

    def box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        self._axes.add_artist(Rectangle((self._x + x, self._y + y), width, height, **style))

    def image(self, pixels: Any, width: float, height: float) -> None:
        extent = (self._x, self._x + width, self._y + height, self._y)
        image = AxesImage(
            self._axes, extent=extent, interpolation="none", origin="upper", zorder=1.5
        )
        image.set_data(pixels)
        self._axes.add_image(image)

    def lines(self, segments: Any, colour: str, width: float) -> None:
        style: dict[str, Any] = {"linewidths": width * self.points, "capstyle": "projecting"}
        moved = list(np.add(segments, (self._x, self._y)))
        self._axes.add_collection(LineCollection(moved, colors=colour, **style), autolim=False)


class _Drawing:
    """A panel, measured. It takes `width` by `height`, and its grid starts at `left`, `top`."""

    def __init__(self, panel: Panel, scene: Scene) -> None:
        self.panel, self._is_square, self._is_dense = panel, scene.has_square_cells, scene.is_dense
        labels = [] if scene.is_dense else [self._lines(mark) for mark in panel.marks.values()]
        lines = [line for label in labels for line in label]
        self._across, self._down, self._font = 1.0, 1.0, _FONT  # of a cell
        if scene.is_dense:
            longest = max(span(side) for each in scene.panels for side in (each.rows, each.columns))
            self._across = self._down = min(_DENSE_CELL, _DENSE_SIDE / longest)
        elif scene.has_square_cells:
            self._font = min(_FONT, 0.78 * _FONT / max([0.1, *map(_text_width, lines)]))
        else:
            tops = [value for *_, value in headers(panel.columns)]
            self._across = _GLYPH * max(map(len, ["00", *lines, *tops])) + 0.35
            self._down = 1.35 * _FONT * max([1, *map(len, labels)]) + 0.25
        names = [_GLYPH * len(level.name) + 0.3 for level in panel.columns]
        self.left = max([sum(map(_header_width, panel.rows)), *names, 0.1])
        self.top = _HEADER * len(panel.columns) + 0.1
        below = max([_GLYPH * len(level.name) + 0.3 for level in panel.rows], default=0.1)
        grid = self._across * span(panel.columns)
        self.width = max(self.left + grid + 0.1, 1.3 * _GLYPH * len(panel.title))
        self.height = self.top + self._down * span(panel.rows) + below

    def _lines(self, mark: Mark) -> Sequence[str]:
        """In a square, four coordinates or two long ones would be too small on one line."""
        if not self._is_square or len(mark.lines) != 1 or mark.value or mark.clashes:
            return mark.lines
        parts = mark.lines[0].split(",")
        if len(mark.lines[0]) <= _LONGEST_LABEL or len(parts) < 2:
            return mark.lines
        return [",".join(parts[: len(parts) // 2]) + ",", ",".join(parts[len(parts) // 2 :])]

    def draw(self, axes: Axes, x: float, y: float, points: float) -> None:
        pen = _Pen(axes, x + self.left, y + self.top, points)
        if self._is_dense:
            self._small_cells(pen)
        else:
            for (row, column), mark in self.panel.marks.items():
                self._cell(pen, column * self._across, row * self._down, mark)
        pen.lines(self._scaled(_outline(self.panel)), _DIM, 0.04)
        pen.lines(self._scaled(self.panel.tile_borders), "black", 0.09 * min(self._across, 1))
        self._column_headers(pen, self.panel.columns)
        self._row_headers(pen, self.panel.rows)

    def _scaled(self, segments: Iterable[Segment]) -> Any:
        return np.array(list(segments)).reshape(-1, 2, 2) * (self._across, self._down)

    def _small_cells(self, pen: _Pen) -> None:
        """One image, as a patch for each would take seconds. The hatching shows through it."""
        marks, rows, columns = self.panel.marks, span(self.panel.rows), span(self.panel.columns)
        if not marks:  # the window stores no index, so it reaches no cell
            return
        colours = {colour: to_rgba(colour) for colour in {mark.colour for mark in marks.values()}}
        pixels = np.ones((rows, columns, 4))
        for place, mark in marks.items():
            pixels[place] = 0 if mark.is_padding else colours[mark.colour]
        if not pixels[..., 3].all():
            pen.box(0, 0, self._across * columns, self._down * rows, linewidth=0, **_HATCHED)
        pixels = pixels.repeat(2, axis=0).repeat(2, axis=1)
        for row, column in [place for place, mark in marks.items() if mark.clashes]:
            pixels[2 * row, 2 * column] = _CORNER
        pen.image(pixels, self._across * columns, self._down * rows)

    def _headers(self, levels: Sequence[Level], cell: float) -> Iterator[tuple[int, int, int, str]]:
        """In a dense grid, only every so many of a level, where there is room for them."""
        ends = [0.0] * len(levels)
        for depth, start, run, value in headers(levels):
            room = _header_width(levels[depth]) / cell
            every = 1 << max(0, math.ceil(math.log2(room / max(run, 1))))
            is_due = not start // max(run, 1) % len(levels[depth].values) % every
            if not self._is_dense or (is_due and start >= ends[depth]):
                ends[depth] = start + room
                yield depth, start, run, value

    def _cell(self, pen: _Pen, x: float, y: float, mark: Mark) -> None:
        across, down = self._across, self._down
        pen.box(x, y, across, down, linewidth=0.02 * pen.points, **_fill(mark))
        if mark.clashes:
            style = {**_FRAMED, "linewidth": 0.09 * pen.points}
            pen.box(x + 0.07, y + 0.07, across - 0.14, down - 0.14, **style)
        red, green, blue = to_rgb(mark.colour)
        ink = "black" if 0.3 * red + 0.59 * green + 0.11 * blue > 0.45 else "white"
        x, label = x + across / 2, "\n".join(self._lines(mark))
        if mark.value:
            bold = min(_FONT, 0.8 * _FONT / _text_width(mark.value))
            pen.text(x, y + 0.33, mark.value, bold, color=ink, weight="bold")
            pen.text(x, y + 0.75, label, min(self._font, 0.75 * _FONT), color=ink)
        elif label:
            within_frame = 0.8 if mark.clashes and self._is_square else 1
            pen.text(x, y + down / 2, label, self._font * within_frame, color=ink)

    def _column_headers(self, pen: _Pen, levels: Sequence[Level]) -> None:
        heights = [_HEADER * (depth + 0.5 - len(levels)) for depth in range(len(levels))]
        for level, y in zip(levels, heights):
            pen.text(-0.2, y, level.name, ha="right", style="italic")
        for depth, start, run, value in self._headers(levels, self._across):
            share = self._across * max(run, 1) / (_GLYPH * len(value))
            size = 0.9 * _FONT * (1 if self._is_dense else min(1, share))
            pen.text(self._across * (start + run / 2), heights[depth], value, size, color=_DIM)

    def _row_headers(self, pen: _Pen, levels: Sequence[Level]) -> None:
        widths, bottom = [_header_width(level) for level in levels], self._down * span(levels)
        centres = [width / 2 - sum(widths[depth:]) for depth, width in enumerate(widths)]
        for level, x in zip(levels, centres):
            turn = 90 if len(level.name) > 2 else 0
            pen.text(x, bottom + 0.1, level.name, va="top", rotation=turn, style="italic")
        for depth, start, run, value in self._headers(levels, self._down):
            pen.text(centres[depth], self._down * (start + run / 2), value, 0.9 * _FONT, color=_DIM)


def _fill(mark: Mark) -> dict[str, Any]:
    return _HATCHED if mark.is_padding else {"facecolor": mark.colour, "edgecolor": "white"}


def _header_width(level: Level) -> float:
    return max([0.7, *[_GLYPH * len(str(value)) + 0.3 for value in level.values]])


def _text_width(text: str) -> float:
    return _GLYPH * (len(text) - text.count(",") / 2)


def _outline(panel: Panel) -> Iterator[Segment]:
    """The edge of the grid, and the edges between the blocks of its outer levels."""
    marks, height, width = panel.marks, span(panel.rows[-1:]), span(panel.columns[-1:])
    for y, x in marks:
        if not y % height or (y - 1, x) not in marks:
            yield (x, y), (x + 1, y)
        if not x % width or (y, x - 1) not in marks:
            yield (x, y), (x, y + 1)
        if (y + 1, x) not in marks:
            yield (x, y + 1), (x + 1, y + 1)
        if (y, x + 1) not in marks:
            yield (x + 1, y), (x + 1, y + 1)


class _Footer:
    """The notes and the key of a scene, wrapped to a `width`."""

    def __init__(self, scene: Scene, width: float) -> None:
        self._key, letters = scene.key, int(width / _GLYPH)
        self._lines = [line for note in scene.notes for line in textwrap.wrap(note, letters)]
        longest = max([len(text) for _, text in scene.key], default=0)
        self._columns = max(1, int(width / (_GLYPH * longest + 1)))
        self.height = _LINE * (len(self._lines) + -(-len(scene.key) // self._columns))

    def draw(self, axes: Axes, y: float, points: float) -> None:
        pen = _Pen(axes, 0, y, points)
        for number, line in enumerate(self._lines):
            pen.text(0, _LINE * (number + 0.5), line, ha="left", in_layout=True)
        if not self._key:
            return
        legend = axes.legend(
            [Patch(**(_FRAMED if mark.clashes else _fill(mark))) for mark, _ in self._key],
            [text for _, text in self._key],
            loc="upper left",
            bbox_to_anchor=(0, y + _LINE * len(self._lines) + 0.1),
            bbox_transform=axes.transData,
            ncols=self._columns,
            fontsize=_FONT * points,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1,
            handlelength=1.2,
            handleheight=1.2,
            handletextpad=0.4,
        )
        for text in legend.get_texts():
            text.set(**_PLAIN)


class LayoutFigure(Figure):
    """A stored picture names this class."""

    def _repr_mimebundle_(self, **_: object) -> None:
        """A notebook shows a returned figure, and would show an open one a second time."""
        pyplot.close(self)


def draw(scene: Scene, ax: Any) -> Figure:
    """In a new figure, in the one `Axes` of `ax`, or with an `Axes` for each panel."""
    drawings = [_Drawing(panel, scene) for panel in scene.panels]
    given = list(np.ravel(np.asarray(ax, dtype=object)))
    are_axes = len(given) in (1, len(drawings)) and all(isinstance(each, Axes) for each in given)
    if ax is not None and not are_axes:
        pair = " or a pair of them" if len(drawings) > 1 else ""
        raise IndexAlgError(f"ax must be a matplotlib Axes{pair}, not {quoted(ax)}")
    # Where cells grow with their text, its width has to be known.
    with rc_context({} if scene.has_square_cells else {"font.family": "monospace"}):
        if ax is None:
            return _own_figure(scene, drawings)
        if len(given) == 1:
            _draw_together(given[0], scene, drawings)
        else:
            _draw_apart(given, scene, drawings)
    figure: Figure = given[0].figure.figure  # the outer one, for a subfigure
    return figure


def _room(axes: Axes) -> tuple[float, float]:
    """The width and the height of `axes`, in points."""
    room = axes.get_position(original=True).transformed(axes.figure.transSubfigure)
    scale = _POINTS_PER_INCH / axes.figure.dpi
    return room.width * scale, room.height * scale


def _blank(axes: Axes, width: float, height: float) -> float:
    """Make `axes` a blank sheet of that size, and return the points that a unit takes."""
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_aspect("equal", anchor="NW")
    axes.set_axis_off()
    across, down = _room(axes)
    return min(across / width, down / height)


def _draw_alone(axes: Axes, drawing: _Drawing, width: float, height: float) -> float:
    points = _blank(axes, width, height)
    axes.set_title(drawing.panel.title, loc="left", fontsize=1.15 * _FONT * points, pad=3, **_PLAIN)
    drawing.draw(axes, 0, 0, points)
    return points


def _draw_apart(pair: Sequence[Axes], scene: Scene, drawings: Sequence[_Drawing]) -> None:
    """Both at one scale, with the key under the first."""
    first, second = drawings
    width = max(first.width, _NARROWEST[2] / 2)
    needs = [(width, first.height + _Footer(scene, width).height), (second.width, second.height)]
    rooms = [_room(axes) for axes in pair]
    points = min(has / need for each in zip(rooms, needs) for has, need in zip(*each))
    for axes, drawing, (across, down) in zip(pair, drawings, rooms):
        _draw_alone(axes, drawing, across / points, down / points)
    across, _ = rooms[0]
    _Footer(scene, across / points).draw(pair[0], first.height, points)


def _arranged(drawings: Sequence[_Drawing]) -> tuple[list[tuple[float, float]], float, float]:
    """The corner of each panel, under its title; and the width and height that they take."""
    first, last = drawings[0], drawings[-1]
    corners = [(0.0, _TITLE), (first.width + _GAP, _TITLE)]
    if first.width + last.width > _WIDEST and max(first.height, last.height) < _WIDEST / 1.5:
        edge = max(first.left, last.left)
        corners = [(edge - first.left, _TITLE), (edge - last.left, first.height + 2 * _TITLE)]
    ends = [(x + each.width, y + each.height) for each, (x, y) in zip(drawings, corners)]
    return corners, max(_NARROWEST[len(ends)], *[x for x, _ in ends]), max(y for _, y in ends)


def _draw_together(axes: Axes, scene: Scene, drawings: Sequence[_Drawing]) -> None:
    corners, width, height = _arranged(drawings)
    footer = _Footer(scene, width)
    points = _blank(axes, width, height + footer.height)
    for drawing, (x, y) in zip(drawings, corners):
        _Pen(axes, x, y, points).text(0, -0.4, drawing.panel.title, 1.15 * _FONT, ha="left")
        drawing.draw(axes, x, y, points)
    footer.draw(axes, height, points)


def _own_figure(scene: Scene, drawings: Sequence[_Drawing]) -> Figure:
    corners, width, height = _arranged(drawings)
    lines = textwrap.wrap(scene.heading, int(width / (1.15 * _GLYPH)), max_lines=_MAX_HEADING_LINES)
    top, footer = _MARGIN + _LINE * (len(lines) + 0.3), _Footer(scene, width)
    across, down = width + 2 * _MARGIN, top + height + footer.height + _MARGIN
    size = (across * _CELL_INCHES, down * _CELL_INCHES)
    figure = pyplot.figure(figsize=size, FigureClass=LayoutFigure, layout="none")
    figure.set_facecolor("white")
    for each, (left, below) in zip(drawings, corners):
        x, y = _MARGIN + left, down - top - below - each.height
        axes = figure.add_axes((x / across, y / down, each.width / across, each.height / down))
        points = _draw_alone(axes, each, each.width, each.height)
    style = {"ha": "left", "va": "top", "family": "monospace", "fontsize": 1.15 * _FONT * points}
    figure.suptitle("\n".join(lines), x=_MARGIN / across, y=1 - _MARGIN / down, **style, **_PLAIN)
    footer.draw(figure.axes[0], height - _TITLE, points)
    return figure
