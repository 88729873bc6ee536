"""`plot` and `text_grid`: the scene of a layout, with its logical and its transformed array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from indexalg.errors import Point
from indexalg.expr.arithmetic import branch
from indexalg.expr.conditions import conjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index
from indexalg.expr.printing import claim_text, tuple_text
from indexalg.extras import require
from indexalg.gpu.accesses import ItemSize
from indexalg.inversion.derivation import inverse_of
from indexalg.layout import Layout, analysis_of
from indexalg.limits import (
    MAX_DENSE_CELLS,
    MAX_GRID_CELLS,
    MAX_LISTED_FOR_PICTURE,
    MAX_WINDOW_CELLS,
)
from indexalg.maps.analysis import Analysis
from indexalg.plotting.colouring import (
    Colouring,
    Colourings,
    colour_key,
    logical_tiles,
    palette_for,
    pitch,
    transformed_tiles,
)
from indexalg.plotting.scene import (
    CLASH,
    GREY,
    NO_LABELS,
    PADDING,
    Grid,
    Mark,
    Panel,
    Scene,
    as_text,
    borders,
    dense_grid,
    read_window,
    values_at,
    window_notes,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHRINK_FIRST = 16  # an index that the map only passes on shows little, so it is cut sooner


class Placement:
    """Which index is in which cell, on the part of a layout that fits a page.

    `owners[cell]` lists the indices in a shown cell. A cell that it lacks is not known.
    """

    def __init__(
        self,
        analysis: Analysis,
        window: Any = None,
        line: int | None = None,
        cell_names: Sequence[str] = (),
        may_be_dense: bool = False,
    ) -> None:
        """A flat transformed array is wrapped into lines of `line` cells, or else of its pitch."""
        analysis.check_is_static("a picture")
        self.outputs, self.names = analysis.outputs, analysis.formula.names
        self.heading = analysis.formula.short_text
        self._cell_names = cell_names or analysis.cell_names
        self.shape = evaluate(analysis.shape)
        self.transformed_shape = evaluate(analysis.transformed_shape)
        self._where, self._points = analysis.where, analysis.domain.at({})
        self._line = line or pitch(self.outputs)
        self.logical, self.transformed = self._fitted(read_window(window, self.shape), may_be_dense)
        self.collision = analysis.derivation.collision
        cells = list(self.transformed.places().values())
        if (solution := analysis.derivation.solution) is not None:
            self.owners = self._by_inverse(cells, inverse_of(solution))
        else:
            self.owners = self._by_listing(cells)
        self.indices = {*self.logical.places().values(), *itertools.chain(*self.owners.values())}
        self.cell_of = self._cells_of(self.indices)
        varying = [k for k in range(len(self.shape)) if len({p[k] for p in self.indices}) > 1]
        self._labelled = varying or range(len(self.shape))

    def _cells_of(self, points: Iterable[Point]) -> dict[Point, Point]:
        """For those that are stored. The map may have no value at the others."""
        inside = [p for p in points if all(0 <= x < n for x, n in zip(p, self.shape))]
        is_stored = values_at([branch(conjunction(self._points.where), 1, 0)], inside)
        return values_at(self.outputs, [point for point in inside if is_stored[point][0]])

    def label(self, point: Point) -> str:
        """The same text marks an element in both grids."""
        return ",".join(str(point[k]) for k in self._labelled) or "()"

    @property
    def label_meaning(self) -> str:
        return ",".join(self.names[k] for k in self._labelled) or "the one index"

    def notes(self) -> list[str]:
        """Captions for what the grids do not show: the condition, the window, and a collision."""
        where = claim_text(conjunction(self._where), self.names)
        notes = [f"stored where {where}"] if self._where else []
        notes += window_notes(self.names, self.logical.shown, self.shape)
        if self.collision is not None:
            first, second, _, cell = self.collision
            notes.append(f"not injective: {first} and {second} both land in {cell}")
        return notes

    def _fitted(self, window: list[range], may_be_dense: bool) -> tuple[Grid, Grid]:
        """All of the window, with labels or else without; or a part of it, with labels."""
        logical, transformed = self._halved(list(window))
        is_cut = all(window) and logical.shown != window
        whole = dense_grid(self.names, self.shape, window) if may_be_dense and is_cut else None
        if whole and (image := self._around_the_image(window, is_dense=True)).fits:
            return whole, image
        return logical, transformed

    def _halved(self, window: list[range]) -> tuple[Grid, Grid]:
        """Halve the window until it fits on a page, and so do the cells that it lands in."""
        weights = [_SHRINK_FIRST if index(k) in self.outputs else 1 for k in range(len(window))]
        most = MAX_GRID_CELLS
        while True:
            lengths = [values.stop - values.start for values in window]
            if math.prod(lengths) <= most:
                # Where one extent is 0, the product says nothing about the others.
                window = [values[:MAX_GRID_CELLS] for values in window]
                logical = Grid(self.names, self.shape, window)
                transformed = self._around_the_image(window)
                if (logical.fits and transformed.fits) or max(lengths, default=0) <= 1:
                    return logical, transformed
            axis = max(range(len(window)), key=lambda k: _spare(lengths[k], weights[k], lengths))
            power_below = 2 ** ((lengths[axis] - 1).bit_length() - 1)
            window[axis] = window[axis][:power_below]
            most = MAX_WINDOW_CELLS

    def _around_the_image(self, window: Sequence[range], is_dense: bool = False) -> Grid:
        """The coordinates that `window` lands on, and the rest of an axis that they nearly fill."""
        points = list(itertools.product(*window))
        image = self._cells_of(points).values()
        shape = self.transformed_shape
        shown: list[Sequence[int]] = [
            sorted({cell[k] for cell in image}) for k in range(len(shape))
        ]
        grid = self._cell_grid(shown, is_dense)
        is_whole = len(points) == math.prod(self.shape)
        most = MAX_DENSE_CELLS if is_dense else MAX_GRID_CELLS
        for axis in sorted(range(len(shape)), key=shape.__getitem__):
            if shape[axis] <= (most if is_whole else 2 * len(shown[axis]) - 1):
                wider = [*grid.shown[:axis], range(shape[axis]), *grid.shown[axis + 1 :]]
                if (whole := self._cell_grid(wider, is_dense)).fits:
                    grid = whole
        return grid

    def _cell_grid(self, shown: Sequence[Sequence[int]], is_dense: bool) -> Grid:
        grid = partial(Grid, self._cell_names, self.transformed_shape, shown, is_dense=is_dense)
        return by_pitch if (by_pitch := grid(self._line)).fits else grid()

    def _by_inverse(self, cells: list[Point], inverse: Sequence[Expr]) -> dict[Point, list[Point]]:
        points = values_at(inverse, cells)
        back = self._cells_of(points.values())
        return {cell: [point] if back.get(point) == cell else [] for cell, point in points.items()}

    def _by_listing(self, cells: list[Point]) -> dict[Point, list[Point]]:
        """Where there are too many indices to list, an empty cell is not known to be padding."""
        points, rank = self._points, len(self.shape)
        is_complete = points.size <= MAX_LISTED_FOR_PICTURE
        if not is_complete:
            for axis, values in enumerate(self.logical.shown):
                points = points.narrowed(axis, values[0], len(values))
        columns = points.values([*map(index, range(rank)), *self.outputs])
        owners: dict[Point, list[Point]] = {cell: [] for cell in cells}
        for row in zip(*[column.tolist() for column in columns]):
            if row[rank:] in owners:
                owners[row[rank:]].append(row[:rank])
        return {cell: held for cell, held in owners.items() if held or is_complete}


def _spare(length: int, weight: int, lengths: Sequence[int]) -> int:
    """How readily an axis is halved. With only two axes, the longer one is."""
    is_folded = sum(each > 1 for each in lengths) > 2
    return length * weight if is_folded and length > 1 else length


def _scene(placement: Placement, colouring: Colouring) -> Scene:
    cell_of, is_dense = placement.cell_of, placement.logical.is_dense
    values = {point: value for point, (value,) in values_at([colouring.expr], cell_of).items()}
    palette, label = palette_for(values.values()), placement.label

    def of_index(point: Point) -> Mark:
        if point not in values:
            return Mark(colour=GREY)
        collides = len(placement.owners.get(cell_of[point], ())) > 1
        value = str(values[point]) if colouring.is_written else ""
        return Mark(
            () if is_dense else [label(point)], palette[values[point]], value, False, collides
        )

    def of_cell(cell: Point) -> Mark:
        match placement.owners.get(cell):
            case None:
                return Mark(["?"])
            case [first]:
                return of_index(first)
            case [first, *others]:
                second = label(others[0]) if len(others) == 1 else f"+{len(others)}"
                return Mark([label(first), second], palette[values[first]], clashes=True)
        return PADDING

    def panel(kind: str, grid: Grid, mark: Callable[[Point], Mark], tiles: list[Expr]) -> Panel:
        title = f"{kind} {tuple_text(grid.shape)}{'' if grid.is_whole else ', a window'}"
        points = grid.places()
        marks = {place: mark(point) for place, point in points.items()}
        if is_dense and len(grid.shape) == 1:
            tiles = []  # each line may be one, and so many borders would hide the cells
        edges = borders(dict(zip(points, values_at(tiles, points.values()).values())))
        return Panel(title, grid.rows, grid.columns, marks, edges)

    panels = [
        panel("logical", placement.logical, of_index, logical_tiles(placement.outputs)),
        panel("transformed", placement.transformed, of_cell, transformed_tiles(placement.outputs)),
    ]
    meaning = NO_LABELS if is_dense else f"label: {placement.label_meaning}"
    if colouring.is_written and not is_dense:
        meaning += f";  colour and bold number: {colouring.meaning}"
    elif not colouring.has_key:
        meaning += f";  colour: {colouring.meaning}"
    marks = [mark for each in panels for mark in each.marks.values()]
    others = [(Mark(colour=GREY), "not stored"), (PADDING, "padding")]
    key = [*colour_key(palette, colouring), *[each for each in others if each[0] in marks]]
    key += [(CLASH, "collision")] if any(mark.clashes for mark in marks) else []
    return Scene(panels, key, [meaning, *placement.notes()], placement.heading, is_dense=is_dense)


def drawn(scene: Scene, ax: Any, caller: str) -> Figure:
    require("matplotlib", "plot", caller)
    from indexalg.plotting.figure import draw

    return draw(scene, ax)


def plot(
    layout: Layout,
    *,
    ax: Any = None,
    color_by: int | str | None = None,
    itemsize: ItemSize = 4,
    window: Any = None,
    axis_names: Sequence[str] | None = None,
) -> Figure:
    """Draw the logical and the transformed grid, with each element in the same colour in both.

    Padding is hatched, an index that is not stored is grey, tiles have borders, and a collision has
    a red frame. A large layout has no labels, and one that is larger still is cut; the figure says
    which.

    Without labels, a collision has a red corner, and the axes leave row-major order where that
    would make a thin strip. If the map has no inverse and over 2**18 indices, a cell that the
    window does not reach shows `?`.

    Args:
        layout: A static `Layout`.
        ax: A matplotlib `Axes` for both grids, or a pair of them; by default, a new figure.
        color_by: The number of an output, an expression in the logical or transformed indices,
            "tile", or "bank" for the bank in shared memory. The two indices of a thread layout are
            also "thread" and "value", and "warp" is `thread // 32`. By default, it is the tile.
        itemsize: The bytes of an element, for "bank", unless the layout has `bits`.
        window: The part to show: a range, a slice, an index or `None` for each logical axis.
        axis_names: Other names for the transformed axes.

    Returns:
        The matplotlib `Figure`.

    Raises:
        IndexAlgError: A size is unbound, an option does not fit the layout, or the `plot` extra is
            not installed.

    >>> figure = plot(Layout("i -> i // 32, i % 32", [50]))
    >>> [axes.get_title("left") for axes in figure.axes]
    ['logical (50,)', 'transformed (2, 32)']
    """
    analysis = analysis_of(layout, "plot")
    with analysis.refusals():
        colourings = Colourings(layout, itemsize, axis_names)
        line, names = colourings.line(color_by), colourings.cell_names
        placement = Placement(analysis, window, line, names, may_be_dense=True)
        shown = placement.logical.shown
        colouring = colourings.default(shown) if color_by is None else colourings.read(color_by)
        return drawn(_scene(placement, colouring), ax, "plot")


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
    analysis = analysis_of(layout, "text_grid")
    with analysis.refusals():
        placement = Placement(analysis, window)
        _, cells = _scene(placement, Colouring(0, "", is_written=False)).panels
    title = f"{cells.title}; each cell shows {placement.label_meaning}"
    return "\n".join([title, as_text(cells), *placement.notes()])
