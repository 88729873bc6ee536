"""`plot`: its arguments checked, and matplotlib loaded on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from indexalg.expr.reader import integer_at_least
from indexalg.extras import require
from indexalg.layout import Layout, analysis_of
from indexalg.plotting.scene import Scene

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    found, itemsize = analysis_of(layout, "plot"), integer_at_least(1, itemsize, "itemsize")
    require("matplotlib", "plot", "plot")
    from indexalg.plotting.figure import draw
    from indexalg.plotting.panel import BANK_BYTES, BANKS, panels, read_colouring

    with found.refusals():
        by_bank = isinstance(color_by, str) and color_by == "bank"
        line = max(1, BANKS * BANK_BYTES // itemsize) if by_bank else None
        scene = Scene(found, window, line, axis_names)
        colouring = read_colouring(color_by, scene, itemsize)
        return draw(panels(scene, colouring), scene.heading, ax)
