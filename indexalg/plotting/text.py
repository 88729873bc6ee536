"""A layout as two grids of text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from indexalg.errors import Point
from indexalg.layout import Layout, analysis_of
from indexalg.plotting.grid import Grid, headers
from indexalg.plotting.scene import Scene


def text_grid(layout: Layout, *, window: Any = None) -> str:
    """Show the transformed array as text, with the logical index that each cell holds.

    Args:
        layout: A static `Layout`.
        window: The part to show, as for `plot`.

    Returns:
        The text to print. Padding is `.`, and `!` follows the first of several indices in a cell.

    Raises:
        IndexAlgError: A size is unbound, or the window does not fit the shape.

    >>> print(text_grid(Layout("i -> i // 4, i % 4", [6])))
    transformed (2, 4); each cell shows i
    i_inner | 0 1 2 3
    i_outer +--------
          0 | 0 1 2 3
          1 | 4 5 . .
    """
    found = analysis_of(layout, "text_grid")
    with found.refusals():
        scene = Scene(found, window)

    def content(cell: Point) -> str:
        owners = scene.owners.get(cell)
        if owners is None:
            return "?"
        if not owners:
            return "."
        return scene.label(owners[0]) + ("!" if len(owners) > 1 else "")

    title = f"{scene.titles()[1]}; each cell shows {scene.label_meaning}"
    return "\n".join([title, *_table(scene.transformed, content), *scene.notes()])


def _table(grid: Grid, content: Callable[[Point], str]) -> list[str]:
    tops = [[""] * grid.columns for _ in grid.column_levels]
    for depth, start, run, value in headers(grid.column_levels):
        if run > 0:
            tops[depth][start] = str(value)
    lefts = [[""] * len(grid.row_levels) for _ in range(grid.rows)]
    for depth, start, run, value in headers(grid.row_levels):
        if run > 0:
            lefts[start][depth] = str(value)
    body = [[""] * grid.columns for _ in range(grid.rows)]
    for (row_number, column), point in grid.places().items():
        body[row_number][column] = content(point)
    row_names, *stubs = _aligned([[level.name for level in grid.row_levels], *lefts])
    labels = [*[level.name for level in grid.column_levels], *stubs]
    margin = max(map(len, [row_names, *labels]))
    rows = _aligned([*tops, *body])
    lines = [f"{label:>{margin}} | {row}".rstrip() for label, row in zip(labels, rows)]
    lines.insert(len(tops), f"{row_names:>{margin}} +-{'-' * max(map(len, rows), default=0)}")
    return lines


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [" ".join(text.rjust(width) for text, width in zip(row, widths)) for row in rows]
