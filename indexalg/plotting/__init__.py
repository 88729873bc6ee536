"""Pictures of a layout: `plot` for matplotlib, and `text_grid` for a terminal.

`scene` decides what is shown, and the two of them only draw it.
"""

from indexalg.plotting.plot_layout import plot
from indexalg.plotting.text import text_grid

__all__ = ["plot", "text_grid"]
