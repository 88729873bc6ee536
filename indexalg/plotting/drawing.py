"""Draw one panel into an `Axes`. A cell is one unit, and rows count downwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from indexalg.plotting.grid import Level, headers
from indexalg.plotting.panel import Mark, Panel, Segment

FONT = 0.36  # the size of text, in cells
GLYPH = 0.64 * FONT  # the width of a digit
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's name stays text
PADDING: dict[str, Any] = {"facecolor": "white", "edgecolor": "#8c8c8c", "hatch": "////"}
COLLISION: dict[str, Any] = {"fill": False, "edgecolor": "#a00020", "linewidth": 2}
_HEADER = 0.6  # the height of one level of column headers


class Box(NamedTuple):
    """The room that a panel takes: its grid starts at `left`, `top`."""

    left: float
    top: float
    width: float
    height: float


def _header_width(level: Level) -> float:
    return max(0.7, GLYPH * len(str(max(level.values, default=0))) + 0.3)


def measure(panel: Panel) -> Box:
    grid = panel.grid
    names = [GLYPH * len(level.name) + 0.3 for level in grid.column_levels]
    left = max([sum(map(_header_width, grid.row_levels)), *names, 0.1])
    top = _HEADER * len(grid.column_levels) + 0.1
    below = max([GLYPH * len(level.name) + 0.3 for level in grid.row_levels], default=0.1)
    width = max(left + grid.columns + 0.1, 1.3 * GLYPH * len(panel.title))
    return Box(left, top, width, top + grid.rows + below)


class Pen:
    """Draws with the grid's corner at `x`, `y`, where a cell is `points` points wide."""

    def __init__(self, axes: Axes, x: float, y: float, points: float) -> None:
        self._axes, self._x, self._y, self._points = axes, x, y, points

    def text(self, x: float, y: float, text: str, size: float = FONT, **style: Any) -> None:
        style = {"ha": "center", "va": "center", "in_layout": False, **PLAIN, **style}
        self._axes.text(self._x + x, self._y + y, text, fontsize=size * self._points, **style)

    def square(self, x: float, y: float, side: float, **style: Any) -> None:
        self._axes.add_artist(Rectangle((self._x + x, self._y + y), side, side, **style))

    def lines(self, segments: Sequence[Segment], colour: str, width: float) -> None:
        moved = [[(self._x + x, self._y + y) for x, y in segment] for segment in segments]
        style: dict[str, Any] = {"linewidths": width * self._points, "capstyle": "projecting"}
        self._axes.add_collection(LineCollection(moved, colors=colour, **style), autolim=False)

    def panel(self, panel: Panel) -> None:
        lines = [line for mark in panel.marks.values() for line in mark.label.split("\n")]
        size = min(FONT, 0.78 * FONT / max([0.1, *map(_text_width, lines)]))
        for (row, column), mark in panel.marks.items():
            self._cell(column, row, mark, size)
        self.lines(list(_outline(panel)), "#555555", 0.04)
        self.lines(panel.tile_borders, "black", 0.09)
        self._column_headers(panel.grid.column_levels)
        self._row_headers(panel.grid.row_levels, panel.grid.rows)

    def _cell(self, x: int, y: int, mark: Mark, size: float) -> None:
        style = PADDING if mark.is_padding else {"facecolor": mark.colour, "edgecolor": "white"}
        self.square(x, y, 1, linewidth=0.02 * self._points, **style)
        if mark.collides:
            self.square(x + 0.07, y + 0.07, 0.86, **{**COLLISION, "linewidth": 0.09 * self._points})
        if mark.value:
            bold = min(FONT, 0.8 * FONT / _text_width(mark.value))
            self.text(x + 0.5, y + 0.33, mark.value, bold, color=mark.ink, weight="bold")
            self.text(x + 0.5, y + 0.75, mark.label, min(size, 0.75 * FONT), color=mark.ink)
        elif mark.label:
            smaller = 0.8 if mark.collides else 1
            self.text(x + 0.5, y + 0.53, mark.label, size * smaller, color=mark.ink)

    def _column_headers(self, levels: Sequence[Level]) -> None:
        heights = [_HEADER * (depth + 0.5 - len(levels)) for depth in range(len(levels))]
        for level, y in zip(levels, heights):
            self.text(-0.2, y, level.name, ha="right", style="italic")
        for depth, start, run, value in headers(levels):
            size = min(0.9 * FONT, 0.9 * FONT * max(run, 1) / (GLYPH * len(str(value))))
            self.text(start + run / 2, heights[depth], str(value), size, color="#555555")

    def _row_headers(self, levels: Sequence[Level], rows: int) -> None:
        widths = [_header_width(level) for level in levels]
        centres = [width / 2 - sum(widths[depth:]) for depth, width in enumerate(widths)]
        for level, x in zip(levels, centres):
            turn = 90 if len(level.name) > 2 else 0
            self.text(x, rows + 0.1, level.name, va="top", rotation=turn, style="italic")
        for depth, start, run, value in headers(levels):
            self.text(centres[depth], start + run / 2, str(value), 0.9 * FONT, color="#555555")


def _text_width(text: str) -> float:
    return GLYPH * (len(text) - text.count(",") / 2)


def _outline(panel: Panel) -> Iterator[Segment]:
    """The edge of the grid, and the edges between the blocks of its outer levels."""
    grid, marks = panel.grid, panel.marks
    height, width = [
        len(levels[-1].values) if levels else 1 for levels in (grid.row_levels, grid.column_levels)
    ]
    for y, x in marks:
        if not y % height or (y - 1, x) not in marks:
            yield (x, y), (x + 1, y)
        if not x % width or (y, x - 1) not in marks:
            yield (x, y), (x, y + 1)
        if (y + 1, x) not in marks:
            yield (x, y + 1), (x + 1, y + 1)
        if (y, x + 1) not in marks:
            yield (x + 1, y), (x + 1, y + 1)
