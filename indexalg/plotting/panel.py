"""From a scene to marks: a colour and a label for each cell, borders, and the key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import to_hex, to_rgb

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.arithmetic import apply, row_major_offset
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index, size_names
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import Reader
from indexalg.gpu.accesses import DEVICES
from indexalg.plotting.grid import Grid
from indexalg.plotting.scene import Scene
from indexalg.plotting.tiles import default_colouring, logical_tiles, transformed_tiles

# Paul Tol's "light" scheme, made for colour-blind readers and for black text on top.
DISTINCT = ("#77aadd", "#eedd88", "#ee8866", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00")
SCALE = "viridis"  # for more values than that; its lightness rises steadily
NOT_STORED = "#e6e6e6"
BANKS, BANK_BYTES, _ = DEVICES["nvidia"]
_LONGEST_LINE = 6  # characters of a label

GridPlace = tuple[int, int]  # a row and a column
Segment = tuple[tuple[int, int], tuple[int, int]]  # two corners, each as x and y


class Mark(NamedTuple):
    colour: str = "white"
    label: str = ""
    value: str = ""  # what the colour stands for, if that is written out
    is_padding: bool = False
    collides: bool = False

    @property
    def ink(self) -> str:
        red, green, blue = to_rgb(self.colour)
        return "black" if 0.3 * red + 0.59 * green + 0.11 * blue > 0.45 else "white"


class Panel(NamedTuple):
    title: str
    grid: Grid
    marks: dict[GridPlace, Mark]
    tile_borders: list[Segment]


class Picture(NamedTuple):
    panels: tuple[Panel, Panel]
    key: list[tuple[str, str]]  # colours, and what each stands for
    notes: list[str]


class Colouring(NamedTuple):
    """What the colour of an element stands for, as an expression in its logical indices."""

    expr: Expr
    meaning: str
    is_written: bool  # each cell shows the value too


def read_colouring(color_by: Any, scene: Scene, itemsize: int) -> Colouring:
    if color_by is None:
        expr = default_colouring(scene.outputs, scene.logical.shown, scene.shape)
        return Colouring(expr, expr_text(expr, scene.names), False)
    count = len(scene.outputs)
    if isinstance(color_by, int | np.integer) and not isinstance(color_by, bool):
        if not -count <= color_by < count:
            raise IndexAlgError(f"color_by is the axis {color_by}, but the map has {count} outputs")
        return Colouring(scene.outputs[int(color_by)], scene.cell_names[int(color_by)], True)
    if not isinstance(color_by, str):
        raise IndexAlgError(
            f"color_by must be the number of an output, or text: {quoted(color_by)}"
        )
    if color_by in scene.cell_names and color_by not in scene.names:
        return Colouring(scene.outputs[scene.cell_names.index(color_by)], color_by, True)
    if color_by == "bank" and color_by not in scene.names:
        return Colouring(_bank(scene, itemsize), "bank", True)
    known = dict(zip(scene.cell_names, scene.outputs))
    known.update({name: index(k) for k, name in enumerate(scene.names)})
    expr = Reader(indices=known).expr(color_by)
    if unknown := size_names([expr]):
        raise IndexAlgError(
            f"color_by names {unknown[0]!r}; it takes 'bank', the number of an output, "
            f"or an expression in {', '.join(known)}"
        )
    return Colouring(expr, " ".join(color_by.split()), True)


def _bank(scene: Scene, itemsize: int) -> Expr:
    """The bank of an element's first byte, in row-major memory of the transformed shape."""
    offset = row_major_offset(scene.outputs, scene.transformed_shape)
    return apply(MOD, apply(DIV, offset * itemsize, BANK_BYTES), BANKS)


def _palette(values: Sequence[int]) -> dict[int, str]:
    if len(values) <= len(DISTINCT):
        return dict(zip(values, DISTINCT))
    scale: Any = matplotlib.colormaps[SCALE]
    return {value: to_hex(scale(k / (len(values) - 1))) for k, value in enumerate(values)}


def _on_two_lines(label: str) -> str:
    """Four coordinates, or two long ones, would be too small to read on one line."""
    parts = label.split(",")
    if len(label) <= _LONGEST_LINE or len(parts) < 2:
        return label
    return ",".join(parts[: len(parts) // 2]) + ",\n" + ",".join(parts[len(parts) // 2 :])


def _borders(places: dict[GridPlace, Point], tiles: Sequence[Expr]) -> Iterator[Segment]:
    """The edges between neighbours that lie in different tiles."""
    tile = {place: evaluate(tiles, point) for place, point in places.items()}
    for (row, column), own in tile.items():
        if tile.get((row + 1, column), own) != own:
            yield (column, row + 1), (column + 1, row + 1)
        if tile.get((row, column + 1), own) != own:
            yield (column + 1, row), (column + 1, row + 1)


def panels(scene: Scene, colouring: Colouring) -> Picture:
    stored = filter(scene.is_stored, scene.indices)
    values = {point: evaluate([colouring.expr], point)[0] for point in stored}
    palette = _palette(sorted(set(values.values())))

    def mark(point: Point, label: str) -> Mark:
        if point not in values:
            return Mark(NOT_STORED)
        collides = len(scene.owners.get(scene.cell_of(point), ())) > 1
        value = str(values[point]) if colouring.is_written else ""
        label = label if value or collides else _on_two_lines(label)
        return Mark(palette[values[point]], label, value, collides=collides)

    def cell_mark(cell: Point) -> Mark:
        owners = scene.owners.get(cell)
        if owners is None:
            return Mark(label="?")
        if not owners:
            return Mark(is_padding=True)
        if len(owners) == 1:
            return mark(owners[0], scene.label(owners[0]))
        other = scene.label(owners[1]) if len(owners) == 2 else f"+{len(owners) - 1}"
        return mark(owners[0], f"{scene.label(owners[0])}\n{other}")._replace(value="")

    points, cells = scene.logical.places(), scene.transformed.places()
    logical = Panel(
        scene.titles()[0],
        scene.logical,
        {place: mark(point, scene.label(point)) for place, point in points.items()},
        list(_borders(points, logical_tiles(scene.outputs))),
    )
    transformed = Panel(
        scene.titles()[1],
        scene.transformed,
        {place: cell_mark(cell) for place, cell in cells.items()},
        list(_borders(cells, transformed_tiles(scene.outputs))),
    )
    meaning = f"label: {scene.label_meaning}"
    if colouring.is_written:
        meaning += f";  colour and bold number: {colouring.meaning}"
    key = _key(palette, colouring)
    if len(values) < len(scene.indices):
        key.append((NOT_STORED, "not stored"))
    return Picture((logical, transformed), key, [meaning, *scene.notes()])


def _key(palette: dict[int, str], colouring: Colouring) -> list[tuple[str, str]]:
    """Every colour, or only the ends and the middle of a scale."""
    values = list(palette)
    if len(values) > len(DISTINCT):
        values = [values[0], values[len(values) // 2], values[-1]]
    return [(palette[value], f"{colouring.meaning} = {value}") for value in values]
