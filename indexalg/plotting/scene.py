"""What every picture is made of, whatever draws it.

A `Scene` has one or two `Panel`s, a key and notes. A panel is a grid of `Mark`s under nested row
and column headers. `layouts` and `threads` make scenes, and need no matplotlib for it. `figure`
draws a scene, and `as_text` prints a panel:

>>> marks = {(0, 0): Mark(["a"]), (0, 1): Mark(["b", "c"], clashes=True), (1, 0): PADDING}
>>> print(as_text(Panel("", [Level("i", [0, 1])], [Level("j", [0, 1])], marks)))
j | 0  1
i +-----
0 | a b!
1 | .
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.evaluate import evaluate_arrays
from indexalg.expr.form import Expr
from indexalg.expr.reader import sequence
from indexalg.limits import (
    MAX_DENSE_CELLS,
    MAX_DENSE_SIDE,
    MAX_GRID_CELLS,
    MAX_GRID_COLUMNS,
    MAX_GRID_ROWS,
)

# Paul Tol's "light" scheme, made for colour-blind readers and for black text on top. A violet
# stands for its olive, which is too like the pear beside it.
COLOURS = ("#77aadd", "#eedd88", "#ee8866", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#ccaaee")
GREY = "#e6e6e6"

_LONGEST_LINE = 24  # a vector that is longer is wrapped
_BEST_ASPECT = 1.5  # columns per row
_FOR_ORDER = math.log(2)  # how much worse an aspect may be, to keep row-major order
NO_LABELS = "there are too many cells for labels; window= shows a part with them"

Place = tuple[int, int]  # a row and a column
Segment = tuple[tuple[float, float], tuple[float, float]]  # two corners, each as x and y


class Mark(NamedTuple):
    """One cell. It `clashes` where indices collide, or where lanes conflict."""

    lines: Sequence[str] = ()
    colour: str = "#ffffff"
    value: str = ""  # what the colour stands for, if that is written out
    is_padding: bool = False
    clashes: bool = False


PADDING, CLASH = Mark(is_padding=True), Mark(clashes=True)


class Level(NamedTuple):
    """One level of row or column headers. Each value spans all those of the later levels."""

    name: str
    values: Sequence[int] | Sequence[str]


def span(levels: Sequence[Level]) -> int:
    """How many rows or columns `levels` make."""
    return math.prod(len(level.values) for level in levels)


def headers(levels: Sequence[Level]) -> Iterator[tuple[int, int, int, str]]:
    """For each run of one value: its level's depth, its start, its length, and the value."""
    for depth, level in enumerate(levels):
        run = span(levels[depth + 1 :])
        for number, value in enumerate([*level.values] * span(levels[:depth])):
            yield depth, number * run, run, str(value)


class Panel(NamedTuple):
    title: str
    rows: Sequence[Level]
    columns: Sequence[Level]
    marks: Mapping[Place, Mark]
    tile_borders: Sequence[Segment] = ()


class Scene(NamedTuple):
    panels: Sequence[Panel]
    key: Sequence[tuple[Mark, str]]  # with what each stands for
    notes: Sequence[str]
    heading: str = ""
    has_square_cells: bool = True  # then a long label shrinks, and otherwise its cell grows
    is_dense: bool = False  # then the cells are small, and have no text


def as_text(panel: Panel) -> str:
    """The grid with its headers. Padding is `.`, and `!` follows the first line of a clash."""
    height, width = span(panel.rows), span(panel.columns)
    tops = [[""] * width for _ in panel.columns]
    for depth, start, run, value in headers(panel.columns):
        if run > 0:
            tops[depth][start] = value
    lefts = [[""] * len(panel.rows) for _ in range(height)]
    for depth, start, run, value in headers(panel.rows):
        if run > 0:
            lefts[start][depth] = value
    body = [[""] * width for _ in range(height)]
    for (row, column), mark in panel.marks.items():
        body[row][column] = "." if mark.is_padding else "".join(mark.lines[:1]) + "!" * mark.clashes
    row_names, *stubs = _aligned([[level.name for level in panel.rows], *lefts])
    labels = [*[level.name for level in panel.columns], *stubs]
    margin = max(map(len, [row_names, *labels]))
    rows = _aligned([*tops, *body])
    lines = [f"{label:>{margin}} | {row}".rstrip() for label, row in zip(labels, rows)]
    lines.insert(len(tops), f"{row_names:>{margin}} +-{'-' * max(map(len, rows), default=0)}")
    return "\n".join(lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [" ".join(text.rjust(width) for text, width in zip(row, widths)) for row in rows]


class Grid:
    """The part of an array of `shape` whose coordinates are among `shown`, as rows and columns.

    A long vector is wrapped into lines of `line` cells. A grid keeps row-major order, unless it
    `is_dense`, which is to say that it has no labels, and that order would make a thin strip.
    """

    def __init__(
        self,
        names: Sequence[str],
        shape: Point,
        shown: Sequence[Sequence[int]],
        line: int | None = None,
        is_dense: bool = False,
    ) -> None:
        self.shape, self.shown, self.is_dense = shape, list(shown), is_dense
        line = line or _usual_line(shown, is_dense)
        axes = [axis for axis, extent in enumerate(shape) if extent != 1]
        longest = _LONGEST_LINE if len(axes) == 1 else MAX_DENSE_SIDE if is_dense else math.inf
        self._wrapped = {axis: set(shown[axis]) for axis in axes if len(shown[axis]) > longest}
        levels: list[tuple[int, Level]] = []  # a coordinate is the sum of the levels of its axis
        for axis in axes:
            if axis not in self._wrapped:
                levels.append((axis, Level(names[axis], shown[axis])))
                continue
            starts = sorted({value - value % line for value in shown[axis]})
            offsets = sorted({value % line for value in shown[axis]})
            levels += [(axis, Level(names[axis], starts)), (axis, Level("+", offsets))]
        down = self._levels_down([level for _, level in levels])
        across = [k for k in range(len(levels)) if k not in down]
        self._axes = [levels[k][0] for k in (*down, *across)]
        self.rows, self.columns = [levels[k][1] for k in down], [levels[k][1] for k in across]

    def _levels_down(self, levels: Sequence[Level]) -> Sequence[int]:
        """Those before some cut; or else every other one, or one alone. A lone level is columns."""
        count, aspect = len(levels), 1 if self.is_dense else _BEST_ASPECT
        cuts: list[Sequence[int]] = [range(cut) for cut in range(1, count)]
        others = [range(count % 2, count, 2), *[[k] for k in range(count)]]

        def misfit(down: Sequence[int]) -> tuple[bool, float]:
            rows = max(span([levels[k] for k in down]), 1)
            columns = max(span([levels[k] for k in range(count) if k not in down]), 1)
            stretch = abs(math.log(columns) - math.log(rows * aspect))
            return not self._fits(rows, columns), stretch + (0 if down in cuts else _FOR_ORDER)

        return min([*cuts, *others] if cuts and self.is_dense else cuts, key=misfit, default=())

    def _fits(self, rows: int, columns: int) -> bool:
        if self.is_dense:
            return max(rows, columns) <= MAX_DENSE_SIDE and rows * columns <= MAX_DENSE_CELLS
        is_within = rows <= MAX_GRID_ROWS and columns <= MAX_GRID_COLUMNS
        return is_within and rows * columns <= MAX_GRID_CELLS

    @property
    def fits(self) -> bool:
        return self._fits(span(self.rows), span(self.columns))

    @property
    def is_whole(self) -> bool:
        return all(len(values) == extent for values, extent in zip(self.shown, self.shape))

    def places(self) -> dict[Place, Point]:
        """The coordinates at each row and column; a wrapped vector may leave places empty."""
        levels: list[Any] = [level.values for level in (*self.rows, *self.columns)]
        width, places = span(self.columns), {}
        for number, values in enumerate(itertools.product(*levels)):
            point = [0] * len(self.shape)
            for axis, value in zip(self._axes, values):
                point[axis] += value
            if all(point[axis] in shown for axis, shown in self._wrapped.items()):
                places[divmod(number, width)] = tuple(point)
        return places


def dense_grid(names: Sequence[str], shape: Point, window: Sequence[range]) -> Grid | None:
    """All of a window without labels, if that fits."""
    if math.prod([values.stop - values.start for values in window]) > MAX_DENSE_CELLS:
        return None
    grid = Grid(names, shape, window, is_dense=True)
    return grid if grid.fits else None


def _usual_line(shown: Sequence[Sequence[int]], is_dense: bool) -> int:
    """In a dense grid, one at which a wrapped vector is nearly square."""
    if is_dense:
        return 1 << (max(map(len, shown), default=0).bit_length() + 1) // 2
    return 16 if math.prod(map(len, shown)) <= 256 else 32


def values_at(exprs: Sequence[Expr], points: Collection[Point]) -> dict[Point, Point]:
    """The values of `exprs` at each of `points`, computed on arrays."""
    if not points:
        return {}
    columns = evaluate_arrays(exprs, [np.array(axis, object) for axis in zip(*points)])
    values = [np.broadcast_to(np.asarray(each, object), len(points)).tolist() for each in columns]
    return dict(zip(points, zip(*values) if values else itertools.repeat(())))


def borders(regions: Mapping[Place, object]) -> list[Segment]:
    """The edges between neighbours that lie in different regions."""
    edges: list[Segment] = []
    for (row, column), own in regions.items():
        if regions.get((row + 1, column), own) != own:
            edges.append(((column, row + 1), (column + 1, row + 1)))
        if regions.get((row, column + 1), own) != own:
            edges.append(((column + 1, row), (column + 1, row + 1)))
    return edges


def read_window(window: Any, shape: Point) -> list[range]:
    if window is None:
        return [range(extent) for extent in shape]
    parts = sequence(window, "window")
    if len(parts) != len(shape):
        raise IndexAlgError(f"window needs an entry for each of the {len(shape)} logical axes")
    return [_read_part(part, extent) for part, extent in zip(parts, shape)]


def _read_part(part: Any, extent: int) -> range:
    if part is None:
        part = slice(None)
    try:
        chosen = part if isinstance(part, range) else range(extent)[part]
    except (IndexError, TypeError, ValueError):
        chosen = range(0)
    if isinstance(chosen, int):
        return range(chosen, chosen + 1)
    if chosen.step != 1 or not 0 <= chosen.start < chosen.stop <= extent:
        raise IndexAlgError(
            f"{quoted(part)} is no window on an axis of {extent}; give an index, None, or a range "
            "or a slice that is not empty and has no step"
        )
    return chosen


def window_notes(names: Sequence[str], shown: Sequence[Sequence[int]], shape: Point) -> list[str]:
    """The caption of a picture that shows only a part of `shape`."""
    limits = [
        f"{values[0]} <= {name} < {values[-1] + 1}"
        for name, values, extent in zip(names, shown, shape)
        if 0 < len(values) < extent
    ]
    return [f"showing the window {', '.join(limits)}"] if limits else []
