"""`plot_threads` and `plot_banks`: the scenes of a thread layout.

One is the tile, with the threads that hold each element. The other is shared memory line by line,
with a cell for each vector, and one access marked.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import index
from indexalg.expr.reader import integer_at_least
from indexalg.gpu.accesses import (
    IDLE,
    Held,
    ItemSize,
    check_is_listable,
    held_by,
    offset_formula,
    read_access,
    read_memory,
    vector_starts,
)
from indexalg.gpu.banks import Access, read_device
from indexalg.layout import Layout
from indexalg.limits import MAX_SHOWN_CELLS, MAX_SHOWN_LINES
from indexalg.maps.analysis import Analysis
from indexalg.plotting.colouring import Colouring, Colourings, colour_key, palette_for
from indexalg.plotting.layouts import drawn
from indexalg.plotting.scene import (
    CLASH,
    COLOURS,
    GREY,
    NO_LABELS,
    PADDING,
    Grid,
    Level,
    Mark,
    Panel,
    Place,
    Scene,
    dense_grid,
    read_window,
    values_at,
    window_notes,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_OWNERS = 4  # lines in a cell
_LINE = 16  # cells in a row, where the tile has one axis
_USUAL_LINES = 16  # of memory, that are shown where no access asks for more
_PLAIN = Mark(colour=GREY)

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


def _colours(threads: Mapping[Place, int]) -> dict[int, str]:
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


def _thread_scene(held: Held, shape: Point, asked: list[range], colouring: Colouring) -> Scene:
    names = held.analysis.axis_names or [f"axis {k}" for k in range(len(shape))]
    window = _fitted(asked)
    grid = Grid(names, shape, window, _LINE)
    if window != asked and (whole := dense_grid(names, shape, asked)):
        grid, window = whole, asked
    is_dense, points, owners = grid.is_dense, grid.places(), _owners(held, window)
    firsts = {place: owners[point][0] for place, point in points.items() if point in owners}
    value_of = values_at([colouring.expr], firsts.values())
    values = {place: value_of[first][0] for place, first in firsts.items()}
    is_by_thread = colouring.expr == index(0)
    colours = _colours(values) if is_by_thread else palette_for(values.values())
    marks = dict.fromkeys(points, _PLAIN)
    for place, value in values.items():
        marks[place] = Mark(() if is_dense else _lines(owners[points[place]]), colours[value])
    notes = [
        f"{NO_LABELS};  colour: {colouring.meaning}"
        if is_dense
        else "T is the thread, and V its value"
    ]
    notes += window_notes(names, window, shape)
    if any(len(each) > 1 for each in owners.values()):
        notes[0] += "; an element with several owners has the colour of the first"
    threads, count = held.is_active.shape
    title = f"{threads} threads with {count} value{'s' if count > 1 else ''} each, on {shape}"
    key = [] if is_by_thread else colour_key(colours, colouring)
    key += [(_PLAIN, "held by no thread")] if len(owners) < len(points) else []
    panels = [Panel(title, grid.rows, grid.columns, marks)]
    return Scene(panels, key, notes, has_square_cells=False, is_dense=is_dense)


def plot_threads(
    threads: Layout, *, ax: Any = None, window: Any = None, color_by: str | None = None
) -> Figure:
    """Draw a tile, with the thread and the value that hold each element, as in `T3 V1`.

    Threads that are neighbours differ in colour, and an element with several owners lists them. A
    large tile has no labels, and one that is larger still is cut; the figure says which.

    Args:
        threads: A static `Layout` from `(thread, value)` to a logical index.
        ax: A matplotlib `Axes` to draw in; by default, a new figure.
        window: The part to show: a range, a slice, an index or `None` for each axis of the tile.
        color_by: "thread", which is the default; "warp", of 32 threads; "value"; or an expression
            in these and the layout's own names.

    Returns:
        The matplotlib `Figure`.

    Raises:
        IndexAlgError: The layout does not take two indices, a size is unbound, an option does not
            fit, or the `plot` extra is not installed.

    >>> figure = plot_threads(Layout("t, v -> t // 4, t % 4 * 2 + v", (32, 2)))
    >>> "T3 V1" in [text.get_text() for text in figure.axes[0].texts]
    True
    """
    held = held_by(threads, "plot_threads")
    with held.analysis.refusals():
        shape = evaluate(held.analysis.transformed_shape)
        colouring = Colouring(index(0), "thread")
        if color_by is not None:
            colouring = Colourings(threads).read(color_by)
        scene = _thread_scene(held, shape, read_window(window, shape), colouring)
        return drawn(scene, ax, "plot_threads")


class _Marked(NamedTuple):
    """One access of one warp."""

    cells: dict[int, Mark]  # by the number of the vector in memory
    note: str
    key: list[tuple[Mark, str]]


def _spans(threads: Sequence[int]) -> str:
    runs = np.split(threads, np.flatnonzero(np.diff(threads) > 1) + 1)
    return ", ".join([f"T{run[0]}-{run[-1]}" if len(run) > 1 else f"T{run[0]}" for run in runs])


def _marked(starts: Any, value: int | None, access: Access) -> _Marked:
    """The warp that fares worst, in the access that moves `value`, or else in any."""
    bits, vector, device = access
    if value is None:
        value = access.worst(starts).value
    elif integer_at_least(0, value, "value") >= starts.shape[1] * vector:
        raise IndexAlgError(f"value is {value}, but a thread has {starts.shape[1] * vector} values")
    starts = starts[:, [value // vector]]
    offsets = {t: start for t, (start,) in enumerate(starts.tolist()) if start != IDLE}
    if not offsets:
        raise IndexAlgError(f"where= leaves the value {value} out of every thread")
    worst = access.worst(starts)
    warp = np.array(access.groups) + min(worst.threads or offsets) // device.warp * device.warp
    cells: dict[int, Mark] = {}
    key = []
    for group, colour in zip(warp.tolist(), COLOURS):
        words = {t: offsets[t] * bits // device.bank_bits for t in group if t in offsets}
        banks = [word % device.banks for word in set(words.values())]
        for thread, word in words.items():
            cell = cells.get(offsets[thread] // vector, Mark([], colour))
            clashes = cell.clashes or banks.count(word % device.banks) > 1
            lines = [*cell.lines, f"T{thread}"]
            cells[offsets[thread] // vector] = cell._replace(lines=lines, clashes=clashes)
        if words:
            key.append((Mark(colour=colour), _spans(list(words))))
    if worst.degree > 1:
        key.append((CLASH, "conflict"))
    outcome = f"conflict degree {worst.degree}" if worst.degree > 1 else "no conflict"
    note = f"one warp's access from value {value // vector * vector}: {outcome}; "
    return _Marked(cells, note + "the threads of one colour are served together", key)


def _first_indices(analysis: Analysis, vector: int) -> dict[int, Point]:
    """For each vector of memory that is not all padding, the index of its first element."""
    offset, points = offset_formula(analysis), analysis.domain.at({})
    check_is_listable(points.size, "the memory layout")
    offsets, *axes = points.values([offset, *map(index, range(len(analysis.shape)))])
    order = np.argsort(offsets, kind="stable")
    numbers, firsts = np.unique(offsets[order] // vector, return_index=True)
    indices = np.array([axis[order[firsts]] for axis in axes]).reshape(len(axes), len(firsts))
    return dict(zip(numbers.tolist(), map(tuple, indices.T.tolist())))


def _shown_lines(count: int, columns: int, marked: _Marked | None) -> Sequence[int]:
    """The first few; or those that the access spans, or only those that it touches."""
    touched = sorted({number // columns for number in marked.cells}) if marked else []
    most = min(MAX_SHOWN_LINES, MAX_SHOWN_CELLS // columns)
    first_few = range(count if count <= min(2 * _USUAL_LINES, most) else min(_USUAL_LINES, most))
    if not touched or touched[-1] in first_few:
        return first_few
    return range(touched[0], touched[-1] + 1) if touched[-1] - touched[0] < most else touched


def _bank_scene(analysis: Analysis, access: Access, marked: _Marked | None) -> Scene:
    bits, vector, device = access
    indices, width = _first_indices(analysis, vector), bits * vector
    columns, size = 8 * device.line_bytes // width, evaluate([analysis.cells.count])[0]
    count = max(1, -(-size * bits // (8 * device.line_bytes)))
    lines = _shown_lines(count, columns, marked)
    # The last index that differs shows where the parts of a row have gone.
    axes = zip(analysis.formula.names, zip(*indices.values()))
    varying = [(name, values) for name, values in axes if len(set(values)) > 1]
    axis_name, axis_values = varying[-1] if varying else (None, (0,) * len(indices))
    ranks = dict(zip(indices, np.unique(axis_values, return_inverse=True)[1].tolist()))

    def cell(number: int) -> Mark:
        if number not in indices:
            return PADDING if number * vector < size else Mark()
        label = ",".join(map(str, indices[number]))
        if marked is None:
            return Mark([label], COLOURS[ranks[number] % len(COLOURS)])
        mark = marked.cells.get(number, _PLAIN)
        more = f"+{len(mark.lines) - 1}" if len(mark.lines) > 1 else ""
        return mark._replace(lines=[label, *[first + more for first in mark.lines[:1]]])

    def banks(column: int) -> str:
        first = column * width // device.bank_bits
        last = first + width // device.bank_bits - 1
        return f"{first}-{last}" if last > first else str(first)

    marks = {
        (row, column): cell(line * columns + column)
        for row, line in enumerate(lines)
        for column in range(columns)
    }
    names = ",".join(analysis.formula.names)
    what = f"{vector} elements, from the index" if vector > 1 else "the element"
    notes, key = [f"a cell is {what} {names}"], []
    if marked:
        notes.append(marked.note)
        key += marked.key
    elif axis_name:
        notes[0] += f"; its colour follows {axis_name}"
    if PADDING in marks.values():
        key.append((PADDING, "padding"))
    if len(lines) < count:
        notes.append(f"showing {len(lines)} of the {count} lines of {device.line_bytes} bytes")
    unit = f"{bits}-bit" if bits < 8 else f"{bits // 8}-byte"
    title = f"shared memory of a {evaluate(analysis.shape)} tile of {unit} elements"
    down = Level("byte", [line * device.line_bytes for line in lines])
    across = Level("bank", [banks(column) for column in range(columns)])
    return Scene([Panel(title, [down], [across], marks)], key, notes, has_square_cells=False)


def plot_banks(
    memory: Layout,
    itemsize: ItemSize,
    *,
    vector: int = 1,
    threads: Layout | None = None,
    value: int | None = None,
    device: str = "nvidia",
    ax: Any = None,
) -> Figure:
    """Draw shared memory in rows that span all banks, and mark one warp's access.

    Args:
        memory: A static `Layout` from a logical index to cells, which lie in row-major order.
        itemsize: As for `gpu.conflicts`.
        vector: How many values a thread moves in one access. Each vector is drawn as one cell.
        threads: A thread layout, as for `gpu.conflicts`. Its worst access is marked, with red
            frames on the conflicts.
        value: Mark the access that moves this value of `threads` instead.
        device: As for `gpu.conflicts`.
        ax: A matplotlib `Axes` to draw in; by default, a new figure.

    Returns:
        The matplotlib `Figure`.

    Raises:
        IndexAlgError: `gpu.conflicts` would refuse, the threads have no such `value`, or the `plot`
            extra is not installed.

    >>> rows = Layout("t, v -> t, v", (8, 8))
    >>> figure = plot_banks(Layout("i, j -> i, j", (8, 64)), 2, vector=8, threads=rows)
    >>> "3,0\\nT3" in [text.get_text() for text in figure.axes[0].texts]
    True
    """
    analysis, marked = read_memory(memory, "plot_banks"), None
    access = Access(*read_access(itemsize, vector), read_device(device))
    if threads is not None:
        marked = _marked(vector_starts(memory, threads, access.vector, "plot_banks"), value, access)
    elif value is not None:
        raise IndexAlgError("value picks an access of a thread layout; give that as threads=")
    with analysis.refusals():
        return drawn(_bank_scene(analysis, access, marked), ax, "plot_banks")
