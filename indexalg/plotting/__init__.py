"""Pictures of layouts.

`plot` draws a layout's logical and transformed grids, `plot_threads` the threads that hold a tile,
and `plot_banks` the banks of shared memory. They return a matplotlib `Figure`, and need the `plot`
extra. `explore` gives an interactive view for a notebook or a browser, and `text_grid` one for a
terminal. These two need nothing.

>>> from indexalg import Layout
>>> print(text_grid(Layout("i -> i % 2, i // 2", [5], names=["row", "column"])))
transformed (2, 3); each cell shows i
column | 0 1 2
   row +------
     0 | 0 2 4
     1 | 1 3 .
"""

from indexalg.plotting.explorer import explore
from indexalg.plotting.layouts import plot, text_grid
from indexalg.plotting.threads import plot_banks, plot_threads

__all__ = ["explore", "plot", "plot_banks", "plot_threads", "text_grid"]
