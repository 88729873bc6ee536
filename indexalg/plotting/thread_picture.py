"""`plot_threads`: the tile, with the threads that hold each element."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from indexalg.errors import Point
from indexalg.expr.evaluate import evaluate
from indexalg.gpu.accesses import Held, held_by
from indexalg.layout import Layout
from indexalg.limits import MAX_SHOWN_CELLS, MAX_SHOWN_LINES
from indexalg.plotting.scene import read_window
from indexalg.plotting.sheet import COLOURS, Cell, Sheet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_OWNERS = 4  # lines in a cell
_LINE = 16  # cells in a row, where the tile has one axis

Owners = Sequence[tuple[int, int]]


def _fitted(window: list[range]) -> list[range]:
    """The start of `window` that fits on a page. The last axis runs across, and the others down."""
    if len(window) == 1:
        return [window[0][: _LINE * MAX_SHOWN_LINES]]
    fitted = [values[:MAX_SHOWN_LINES] for values in window[-1:]]
    rows = min(MAX_SHOWN_LINES, MAX_SHOWN_CELLS // math.prod(map(len, fitted)))
    for values in reversed(window[:-1]):
        fitted.insert(0, values[:rows])
        rows //= len(fitted[0])
    return fitted


def _owners(held: Held, window: Sequence[range]) -> dict[Point, list[tuple[int, int]]]:
    is_shown = held.is_active.copy()
    for axis, values in zip(held.coordinates, window):
        is_shown &= (axis >= values.start) & (axis < values.stop)
    owners: dict[Point, list[tuple[int, int]]] = {}
    for thread, value in np.argwhere(is_shown).tolist():
        owners.setdefault(held.index_at(thread, value), []).append((thread, value))
    return owners


def _colours(threads: Mapping[tuple[int, int], int]) -> dict[int, str]:
    """A colour for each thread: the next in turn that no thread beside it has, if one is left."""
    neighbours: dict[int, set[int]] = {thread: set() for thread in sorted(threads.values())}
    for (row, column), thread in threads.items():
        for place in ((row + 1, column), (row, column + 1)):
            if (other := threads.get(place, thread)) != thread:
                neighbours[thread].add(other)
                neighbours[other].add(thread)
    colours: dict[int, str] = {}
    for number, (thread, others) in enumerate(neighbours.items()):
        taken = Counter(colours.get(other) for other in others)
        first = number % len(COLOURS)
        colours[thread] = min(COLOURS[first:] + COLOURS[:first], key=taken.__getitem__)
    return colours


def _lines(owners: Owners) -> list[str]:
    shown = owners if len(owners) <= _MOST_OWNERS else owners[: _MOST_OWNERS - 1]
    lines = [f"T{thread} V{value}" for thread, value in shown]
    return lines if len(shown) == len(owners) else [*lines, f"+{len(owners) - len(shown)} more"]


def _sheet(held: Held, shape: Point, window: list[range]) -> Sheet:
    names = held.found.axis_names or [f"axis {k}" for k in range(len(shape))]
    owners, points = _owners(held, window), list(itertools.product(*window))
    across = len(window[-1]) if len(shape) > 1 else min(len(points), _LINE)
    rows = [points[first : first + across] for first in range(0, len(points), across)]
    firsts = {point: min(thread for thread, _ in found) for point, found in owners.items()}
    colours = _colours({divmod(k, across): firsts[p] for k, p in enumerate(points) if p in firsts})

    def cell(point: Point) -> Cell:
        found = owners.get(point)
        return Cell(_lines(found), colours[firsts[point]]) if found else Cell()

    notes = ["T is the thread, and V its value"]
    if any(len(each) > 1 for each in owners.values()):
        notes[0] += "; an element with several owners has the colour of the first"
    if limits := [
        f"{values.start} <= {name} < {values.stop}"
        for name, values, extent in zip(names, window, shape)
        if len(values) < extent
    ]:
        notes.append(f"showing the window {', '.join(limits)}")
    threads, values = held.is_active.shape
    is_wrapped = len(shape) < 2
    return Sheet(
        title=f"{threads} threads with {values} value{'s' if values > 1 else ''} each, on {shape}",
        row_name=", ".join(names if is_wrapped else names[:-1]),
        row_labels=[",".join(map(str, row[0] if is_wrapped else row[0][:-1])) for row in rows],
        column_name="+" if is_wrapped else names[-1],
        column_labels=[str(k) for k in (range(across) if is_wrapped else window[-1])],
        cells=[[cell(point) for point in row] for row in rows],
        notes=notes,
        key=[(Cell(), "held by no thread")] if len(owners) < len(points) else [],
    )


def plot_threads(threads: Layout, *, ax: Any = None, window: Any = None) -> Figure:
    """Draw a tile, with the thread and the value that hold each element, as in `T3 V1`.

    Threads that are neighbours differ in colour, and an element with several owners lists them. A
    tile that is too large for a page is cut, and the figure says so.

    Args:
        threads: A static `Layout` from `(thread, value)` to a logical index.
        ax: A matplotlib `Axes` to draw in; by default, a new figure.
        window: The part to show: a range, a slice, an index or `None` for each axis of the tile.

    Returns:
        The matplotlib `Figure`.

    Raises:
        IndexAlgError: The layout does not take two indices, a size is unbound, the window does not
            fit, or the `plot` extra is not installed.

    >>> figure = plot_threads(Layout("t, v -> t // 4, t % 4 * 2 + v", (32, 2)))
    >>> "T3 V1" in [text.get_text() for text in figure.axes[0].texts]
    True
    """
    held = held_by(threads, "plot_threads")
    with held.found.refusals():
        shape = evaluate(held.found.transformed_shape)
        return _sheet(held, shape, _fitted(read_window(window, shape))).drawn(ax, "plot_threads")
