"""Test your own index code against layouts.

`assert_round_trip` compares a hand-written packer, inverse or padding test with a layout, on every
index. `layouts` and `index_maps` are Hypothesis strategies, and need the `testing` extra.

>>> import numpy as np
>>> from indexalg import Layout
>>> def pack(x):
...     return np.pad(x, (0, -len(x) % 4)).reshape(-1, 4)
>>> assert_round_trip(Layout("i -> i // 4, i % 4", [10]), pack=pack)
"""

from indexalg.testing.round_trip import assert_round_trip
from indexalg.testing.strategies import index_maps, layouts

__all__ = ["assert_round_trip", "index_maps", "layouts"]
