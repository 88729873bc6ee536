"""`plot` and `text_grid`: the scene of a layout, with its logical and its transformed array.

The digits of the map suggest the borders of tiles, the length of a line, and the colours.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.arithmetic import digit, row_major_offset
from indexalg.expr.conditions import conjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, Form, atoms_of, index, linear, lone_atom, node, size_names
from indexalg.expr.operators import DIV, INDEX
from indexalg.expr.printing import abbreviated, claim_text, expr_text, map_text, tuple_text
from indexalg.expr.reader import Reader, integer_at_least, sequence
from indexalg.extras import require
from indexalg.gpu.accesses import DEVICES
from indexalg.inversion.derivation import inverse_of
from indexalg.iterators.digits import digit_of
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_GRID_CELLS, MAX_LISTED_FOR_PICTURE, MAX_WINDOW_CELLS
from indexalg.maps.analysis import Analysis
from indexalg.plotting.scene import (
    CLASH,
    COLOURS,
    GREY,
    PADDING,
    Grid,
    Mark,
    Panel,
    Place,
    Scene,
    Segment,
    as_text,
    read_window,
    window_notes,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHORTEST_LINE = 8  # a shorter pitch is not shown as rows
_SHRINK_FIRST = 16  # an index that the map only passes on shows little, so it is cut sooner
# Points of viridis, whose lightness rises steadily. It serves where `COLOURS` has too few.
_SCALE = "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725"
_BANKS = DEVICES["nvidia"]


def _places(outputs: Sequence[Expr]) -> dict[Form, list[int]]:
    """The places at which each sum of plain indices is divided, in rising order."""
    places: dict[Form, set[int]] = {}
    for source, place, _ in [digit_of(atom) for atom in atoms_of(outputs) if atom.op == DIV]:
        is_plain = all(term.op == INDEX for term in source.terms)
        if is_plain and isinstance(place, int) and place > 1:
            places.setdefault(source, set()).add(place)
    return {source: sorted(own) for source, own in places.items()}


def _logical_tiles(outputs: Sequence[Expr]) -> list[Expr]:
    """Expressions in the logical indices that are constant on each of the largest tiles."""
    return [node(DIV, source, places[-1]) for source, places in _places(outputs).items()]


def _largest_stride(output: Expr) -> int:
    strides = [abs(k) for k in linear(output)[0].values() if isinstance(k, int)]
    return max(strides) if len(strides) > 1 else 1


def _transformed_tiles(outputs: Sequence[Expr]) -> list[Expr]:
    """The same over the transformed indices: an outer digit, or the blocks of a fused axis."""
    tiles: list[Expr] = []
    for axis, output in enumerate(outputs):
        atom = lone_atom(output)
        if atom is not None and atom.op == DIV:
            tiles.append(index(axis))
        elif (stride := _largest_stride(output)) > 2:
            tiles.append(node(DIV, index(axis), stride))
    return tiles


def _pitch(outputs: Sequence[Expr]) -> int | None:
    """The length of a row of a flat layout, if it has rows."""
    stride = max(map(_largest_stride, outputs), default=1)
    return stride if stride >= _SHORTEST_LINE else None


def _default_colouring(
    outputs: Sequence[Expr], shown: Sequence[Sequence[int]], shape: Point
) -> Expr:
    """What to colour by: the first index that the map does not just pass on, in a few bands."""
    varying = [axis for axis in range(len(shape)) if len(shown[axis]) > 1]
    moved = [axis for axis in varying if index(axis) not in outputs]
    if not varying:
        return index(0) if shape else 0
    axis = (moved or varying)[0]
    first, last = shown[axis][0], shown[axis][-1]
    powers = [1 << k for k in range(1, len(shown[axis]).bit_length() + 1)]
    for band in [1, *_places(outputs).get(index(axis), []), *powers]:
        if 0 < last // band - first // band < len(COLOURS):
            break
    return index(axis) if band == 1 else node(DIV, index(axis), band)


class Placement:
    """Which index is in which cell, on the part of a layout that fits a page.

    `owners[cell]` lists the indices in a shown cell. A cell that it lacks is not known.
    """

    def __init__(
        self,
        analysis: Analysis,
        window: Any = None,
        line: int | None = None,
        axis_names: Any = None,
    ) -> None:
        """A flat transformed array is wrapped into lines of `line` cells, or else of its pitch."""
        analysis.check_is_static("a picture")
        formula = analysis.formula
        self.heading = map_text(formula.names, formula.outputs, formula.separators, abbreviated)
        self._where = (
            claim_text(conjunction(analysis.where), formula.names) if analysis.where else ""
        )
        self.outputs = analysis.outputs
        self.names = formula.names
        self.cell_names = _read_names(axis_names, analysis.cell_names)
        self.shape = evaluate(analysis.shape)
        self.transformed_shape = evaluate(analysis.transformed_shape)
        self._points = analysis.domain.at({})
        self._line = line or _pitch(self.outputs)
        self.logical, self.transformed = self._fitted(read_window(window, self.shape))
        self.collision = analysis.derivation.collision
        cells = list(self.transformed.places().values())
        if (solution := analysis.derivation.solution) is not None:
            self.owners = self._by_inverse(cells, inverse_of(solution))
        else:
            self.owners = self._by_listing(cells)
        self.indices = {*self.logical.places().values(), *itertools.chain(*self.owners.values())}
        varying = [k for k in range(len(self.shape)) if len({p[k] for p in self.indices}) > 1]
        self._labelled = varying or range(len(self.shape))

    def is_stored(self, point: Point) -> bool:
        """The map may have no value at an index that is not."""
        return point in self._points

    def cell_of(self, point: Point) -> Point:
        return evaluate(self.outputs, point)

    def label(self, point: Point) -> str:
        """The same text marks an element in both grids."""
        return ",".join(str(point[k]) for k in self._labelled) or "()"

    @property
    def label_meaning(self) -> str:
        return ",".join(self.names[k] for k in self._labelled) or "the one index"

    def notes(self) -> list[str]:
        """Captions for what the grids do not show: the condition, the window, and a collision."""
        notes = [f"stored where {self._where}"] if self._where else []
        notes += window_notes(self.names, self.logical.shown, self.shape)
        if self.collision is not None:
            first, second, _, cell = self.collision
            notes.append(f"not injective: {first} and {second} both land in {cell}")
        return notes

    def _fitted(self, window: list[range]) -> tuple[Grid, Grid]:
        """Halve the window until it fits on a page, and so do the cells that it lands in."""
        weights = [_SHRINK_FIRST if index(k) in self.outputs else 1 for k in range(len(window))]
        most = MAX_GRID_CELLS
        while True:
            lengths = [values.stop - values.start for values in window]
            if math.prod(lengths) <= most:
                # Where one extent is 0, the product says nothing about the others.
                window = [values[:MAX_GRID_CELLS] for values in window]
                logical = Grid(self.names, self.shape, window, _line_for(window))
                transformed = self._around_the_image(window)
                if (logical.fits and transformed.fits) or max(lengths, default=0) <= 1:
                    return logical, transformed
            axis = max(range(len(window)), key=lambda k: _spare(lengths[k], weights[k], lengths))
            power_below = 2 ** ((lengths[axis] - 1).bit_length() - 1)
            window[axis] = window[axis][:power_below]
            most = MAX_WINDOW_CELLS

    def _around_the_image(self, window: Sequence[range]) -> Grid:
        """The coordinates that `window` lands on, and the rest of an axis that they nearly fill."""
        points = list(itertools.product(*window))
        image = [self.cell_of(point) for point in points if self.is_stored(point)]
        shape = self.transformed_shape
        shown: list[Sequence[int]] = [
            sorted({cell[k] for cell in image}) for k in range(len(shape))
        ]
        grid = self._cell_grid(shown)
        is_whole = len(points) == math.prod(self.shape)
        for axis in sorted(range(len(shape)), key=shape.__getitem__):
            if shape[axis] <= (MAX_GRID_CELLS if is_whole else 2 * len(shown[axis]) - 1):
                wider = [*grid.shown[:axis], range(shape[axis]), *grid.shown[axis + 1 :]]
                if (whole := self._cell_grid(wider)).fits:
                    grid = whole
        return grid

    def _cell_grid(self, shown: Sequence[Sequence[int]]) -> Grid:
        grid = Grid(self.cell_names, self.transformed_shape, shown, self._line or _line_for(shown))
        return grid if grid.fits else Grid(self.cell_names, grid.shape, shown, _line_for(shown))

    def _by_inverse(self, cells: list[Point], inverse: Sequence[Expr]) -> dict[Point, list[Point]]:
        owners = {}
        for cell in cells:
            point = evaluate(inverse, cell)
            owners[cell] = [point] if self.is_stored(point) and self.cell_of(point) == cell else []
        return owners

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


def _line_for(shown: Sequence[Sequence[int]]) -> int:
    return 16 if math.prod(map(len, shown)) <= 256 else 32


def _read_names(given: Any, derived: Sequence[str]) -> Sequence[str]:
    names = derived if given is None else sequence(given, "axis_names")
    are_texts = all(isinstance(name, str) for name in names)
    if not are_texts or not len(set(names)) == len(names) == len(derived):
        raise IndexAlgError(f"axis_names needs {len(derived)} different names, one for each output")
    return names


class Colouring(NamedTuple):
    """What the colour of an element stands for, as an expression in its logical indices."""

    expr: Expr
    meaning: str
    is_written: bool  # each cell shows the value too


def _read_colouring(color_by: Any, placement: Placement, itemsize: int) -> Colouring:
    if color_by is None:
        expr = _default_colouring(placement.outputs, placement.logical.shown, placement.shape)
        return Colouring(expr, expr_text(expr, placement.names), False)
    count = len(placement.outputs)
    if isinstance(color_by, int | np.integer) and not isinstance(color_by, bool):
        if not -count <= color_by < count:
            raise IndexAlgError(f"color_by is the axis {color_by}, but the map has {count} outputs")
        return Colouring(
            placement.outputs[int(color_by)], placement.cell_names[int(color_by)], True
        )
    if not isinstance(color_by, str):
        raise IndexAlgError(
            f"color_by must be the number of an output, or text: {quoted(color_by)}"
        )
    if color_by in placement.cell_names and color_by not in placement.names:
        return Colouring(placement.outputs[placement.cell_names.index(color_by)], color_by, True)
    if color_by == "bank" and color_by not in placement.names:
        return Colouring(_bank(placement, itemsize), "bank", True)
    known = dict(zip(placement.cell_names, placement.outputs))
    known.update({name: index(k) for k, name in enumerate(placement.names)})
    expr = Reader(indices=known).expr(color_by)
    if unknown := size_names([expr]):
        raise IndexAlgError(
            f"color_by names {unknown[0]!r}; it takes 'bank', the number of an output, "
            f"or an expression in {', '.join(known)}"
        )
    return Colouring(expr, " ".join(color_by.split()), True)


def _bank(placement: Placement, itemsize: int) -> Expr:
    """The bank of an element's first byte, in row-major memory of the transformed shape."""
    offset = row_major_offset(placement.outputs, placement.transformed_shape)
    return digit(offset * itemsize, _BANKS.bank_bytes, _BANKS.banks)


def _palette(values: Sequence[int]) -> dict[int, str]:
    if len(values) <= len(COLOURS):
        return dict(zip(values, COLOURS))
    stops = np.array([list(bytes.fromhex(stop)) for stop in _SCALE.split()])
    along = np.linspace(0, len(stops) - 1, len(values))
    channels = [np.interp(along, range(len(stops)), each).round().astype("u1") for each in stops.T]
    return {value: f"#{bytes(colour).hex()}" for value, colour in zip(values, zip(*channels))}


def _borders(places: dict[Place, Point], tiles: Sequence[Expr]) -> Iterator[Segment]:
    """The edges between neighbours that lie in different tiles."""
    tile = {place: evaluate(tiles, point) for place, point in places.items()}
    for (row, column), own in tile.items():
        if tile.get((row + 1, column), own) != own:
            yield (column, row + 1), (column + 1, row + 1)
        if tile.get((row, column + 1), own) != own:
            yield (column + 1, row), (column + 1, row + 1)


def _scene(placement: Placement, colouring: Colouring) -> Scene:
    stored = filter(placement.is_stored, placement.indices)
    values = {point: evaluate([colouring.expr], point)[0] for point in stored}
    palette, label = _palette(sorted(set(values.values()))), placement.label

    def of_index(point: Point) -> Mark:
        if point not in values:
            return Mark(colour=GREY)
        collides = len(placement.owners.get(placement.cell_of(point), ())) > 1
        value = str(values[point]) if colouring.is_written else ""
        return Mark([label(point)], palette[values[point]], value, clashes=collides)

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
        return Panel(title, grid.rows, grid.columns, marks, list(_borders(points, tiles)))

    panels = [
        panel("logical", placement.logical, of_index, _logical_tiles(placement.outputs)),
        panel("transformed", placement.transformed, of_cell, _transformed_tiles(placement.outputs)),
    ]
    meaning = f"label: {placement.label_meaning}"
    if colouring.is_written:
        meaning += f";  colour and bold number: {colouring.meaning}"
    key = _key(palette, colouring, [mark for each in panels for mark in each.marks.values()])
    return Scene(panels, key, [meaning, *placement.notes()], placement.heading)


def _key(
    palette: dict[int, str], colouring: Colouring, marks: list[Mark]
) -> list[tuple[Mark, str]]:
    """Every colour, or only the ends and the middle of a scale; and the other marks in use."""
    values = list(palette)
    if len(values) > len(COLOURS):
        values = [values[0], values[len(values) // 2], values[-1]]
    key = [(Mark(colour=palette[value]), f"{colouring.meaning} = {value}") for value in values]
    key += [
        each
        for each in [(Mark(colour=GREY), "not stored"), (PADDING, "padding")]
        if each[0] in marks
    ]
    return [*key, (CLASH, "collision")] if any(mark.clashes for mark in marks) else key


def plot(
    layout: Layout,
    *,
    ax: Any = None,
    color_by: int | str | None = None,
    itemsize: int = 4,
    window: Any = None,
    axis_names: Sequence[str] | None = None,
) -> Figure:
    """Draw the logical and the transformed grid, with each element in the same colour in both.

    Padding is hatched, an index that is not stored is grey, tiles have borders, and a collision has
    a red frame. A layout that is too large for a page is cut, and the figure says so.

    Args:
        layout: A static `Layout`.
        ax: A matplotlib `Axes` for both grids, or a pair of them; by default, a new figure.
        color_by: The number of an output, an expression in the logical or transformed indices, or
            "bank" for the bank in shared memory.
        itemsize: The bytes of an element, for "bank".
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
    analysis, itemsize = analysis_of(layout, "plot"), integer_at_least(1, itemsize, "itemsize")
    require("matplotlib", "plot", "plot")
    from indexalg.plotting.figure import draw

    with analysis.refusals():
        by_bank = isinstance(color_by, str) and color_by == "bank"
        line = max(1, _BANKS.line_bytes // itemsize) if by_bank else None
        placement = Placement(analysis, window, line, axis_names)
        return draw(_scene(placement, _read_colouring(color_by, placement, itemsize)), ax)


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
