"""Arrange the two panels: in a figure of their own, or in the caller's axes."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from indexalg.errors import IndexAlgError, quoted
from indexalg.plotting.drawing import COLLISION, FONT, GLYPH, PADDING, PLAIN, Box, Pen, measure
from indexalg.plotting.panel import Panel, Picture

_CELL_INCHES = 0.32
_POINTS_PER_INCH = 72
# In cells:
_MARGIN, _GAP, _TITLE, _LINE = 0.4, 1.0, 0.9, 0.65
_NARROWEST, _WIDEST = 20, 64  # a wider pair of panels is stacked
_MAX_HEADING_LINES = 3


class LayoutFigure(Figure):
    def _repr_mimebundle_(self, **_: object) -> None:
        """A notebook shows a returned figure, and would show an open one a second time."""
        pyplot.close(self)


def draw(picture: Picture, heading: str, ax: Any) -> Figure:
    if ax is None:
        return _own_figure(picture, heading)
    given = list(np.ravel(np.asarray(ax, dtype=object)))
    if len(given) not in (1, 2) or not all(isinstance(each, Axes) for each in given):
        raise IndexAlgError(f"ax must be a matplotlib Axes or a pair of them, not {quoted(ax)}")
    if len(given) == 1:
        _draw_together(given[0], picture)
    else:
        _draw_apart(given, picture)
    figure: Figure = given[0].figure.figure  # the outer one, for a subfigure
    return figure


def frame(axes: Axes, width: float, height: float) -> float:
    """Make `axes` a blank sheet of square cells, and return the points that a cell takes."""
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_aspect("equal", anchor="NW")
    axes.set_axis_off()
    across, down = _room(axes)
    return min(across / width, down / height)


def _room(axes: Axes) -> tuple[float, float]:
    """The width and the height of `axes`, in points."""
    room = axes.get_position(original=True).transformed(axes.figure.transSubfigure)
    scale = _POINTS_PER_INCH / axes.figure.dpi
    return room.width * scale, room.height * scale


def _draw_alone(axes: Axes, panel: Panel, width: float, height: float) -> float:
    box, points = measure(panel), frame(axes, width, height)
    axes.set_title(panel.title, loc="left", fontsize=1.15 * FONT * points, pad=3, **PLAIN)
    Pen(axes, box.left, box.top, points).panel(panel)
    return points


def _draw_apart(pair: Sequence[Axes], picture: Picture) -> None:
    """Both at one scale, with the key under the first."""
    first, second = [measure(panel) for panel in picture.panels]
    width = max(first.width, _NARROWEST / 2)
    needs = [(width, first.height + _footer_height(picture, width)), (second.width, second.height)]
    rooms = [_room(axes) for axes in pair]
    points = min(has / need for each in zip(rooms, needs) for has, need in zip(*each))
    for axes, panel, (across, down) in zip(pair, picture.panels, rooms):
        _draw_alone(axes, panel, across / points, down / points)
    across, _ = rooms[0]
    _draw_footer(pair[0], picture, first.height, across / points, points)


def _arranged(picture: Picture) -> tuple[list[Box], float, float]:
    """Where each panel goes, under its title; and the width and height that they take."""
    first, second = [measure(panel) for panel in picture.panels]
    boxes = [
        first._replace(left=0, top=_TITLE),
        second._replace(left=first.width + _GAP, top=_TITLE),
    ]
    if first.width + second.width > _WIDEST and max(first.height, second.height) < _WIDEST / 1.5:
        edge = max(first.left, second.left)
        boxes = [
            first._replace(left=edge - first.left, top=_TITLE),
            second._replace(left=edge - second.left, top=first.height + 2 * _TITLE),
        ]
    width = max(_NARROWEST, *[box.left + box.width for box in boxes])
    return boxes, width, max(box.top + box.height for box in boxes)


def _draw_together(axes: Axes, picture: Picture) -> None:
    boxes, width, height = _arranged(picture)
    points = frame(axes, width, height + _footer_height(picture, width))
    for panel, box in zip(picture.panels, boxes):
        inner = measure(panel)
        Pen(axes, box.left, box.top, points).text(0, -0.4, panel.title, 1.15 * FONT, ha="left")
        Pen(axes, box.left + inner.left, box.top + inner.top, points).panel(panel)
    _draw_footer(axes, picture, height, width, points)


def _own_figure(picture: Picture, heading: str) -> Figure:
    boxes, width, height = _arranged(picture)
    lines = textwrap.wrap(heading, int(width / (1.15 * GLYPH)), max_lines=_MAX_HEADING_LINES)
    top = _MARGIN + _LINE * (len(lines) + 0.3)
    across, down = width + 2 * _MARGIN, top + height + _footer_height(picture, width) + _MARGIN
    size = (across * _CELL_INCHES, down * _CELL_INCHES)
    figure = pyplot.figure(figsize=size, FigureClass=LayoutFigure, layout="none", facecolor="white")
    for panel, box in zip(picture.panels, boxes):
        x, y = _MARGIN + box.left, down - top - box.top - box.height
        axes = figure.add_axes((x / across, y / down, box.width / across, box.height / down))
        points = _draw_alone(axes, panel, box.width, box.height)
    style = {"ha": "left", "va": "top", "family": "monospace", "fontsize": 1.15 * FONT * points}
    figure.suptitle("\n".join(lines), x=_MARGIN / across, y=1 - _MARGIN / down, **style, **PLAIN)
    _draw_footer(figure.axes[0], picture, height - _TITLE, width, points)
    return figure


def _key_entries(picture: Picture) -> list[tuple[Patch, str]]:
    marks = [mark for panel in picture.panels for mark in panel.marks.values()]
    entries = [(Patch(facecolor=colour), text) for colour, text in picture.key]
    if any(mark.is_padding for mark in marks):
        entries.append((Patch(**PADDING), "padding"))
    if any(mark.collides for mark in marks):
        entries.append((Patch(**COLLISION), "collision"))
    return entries


def _key_shape(picture: Picture, width: float) -> tuple[int, int]:
    """The rows and columns of the key."""
    texts = [text for _, text in _key_entries(picture)]
    columns = max(1, int(width / (GLYPH * max(map(len, texts), default=0) + 1)))
    return -(-len(texts) // columns), columns


def _note_lines(picture: Picture, width: float) -> list[str]:
    return [line for note in picture.notes for line in textwrap.wrap(note, int(width / GLYPH))]


def _footer_height(picture: Picture, width: float) -> float:
    return _LINE * (len(_note_lines(picture, width)) + _key_shape(picture, width)[0])


def _draw_footer(axes: Axes, picture: Picture, y: float, width: float, points: float) -> None:
    lines = _note_lines(picture, width)
    for number, line in enumerate(lines):
        Pen(axes, 0, y, points).text(0, _LINE * (number + 0.5), line, ha="left", in_layout=True)
    if entries := _key_entries(picture):
        key = axes.legend(
            *zip(*entries),
            loc="upper left",
            bbox_to_anchor=(0, y + _LINE * len(lines) + 0.1),
            bbox_transform=axes.transData,
            ncols=_key_shape(picture, width)[1],
            fontsize=FONT * points,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1,
            handlelength=1.2,
            handleheight=1.2,
            handletextpad=0.4,
        )
        for text in key.get_texts():
            text.set(**PLAIN)
