"""How the threads of a GPU meet memory: vectors, coalescing, bank conflicts and swizzles.

The calls need no GPU. They count over a whole tile, from two kinds of static `Layout`:
    thread layout: From `(thread, value)` to the logical index that a thread holds as that value.
    memory layout: From a logical index to cells, which lie in row-major order.

`vector_width` and `coalescing` judge loads and stores, `conflicts` counts bank conflicts, and
`find_swizzle` removes them. `conversion` says what it takes to pass between two thread layouts.
`indexalg.plotting` draws both kinds, and `indexalg.interop` reads them from CuTe and Triton.

>>> from indexalg import Layout
>>> by_row, by_column = Layout("t, v -> v, t", (32, 32)), Layout("t, v -> t, v", (32, 32))
>>> conflicts(Layout("i, j -> i, j", (32, 32)), by_column, itemsize=4).degree
32
>>> swizzled = find_swizzle((32, 32), 4, [(by_row, 1), (by_column, 1)])
>>> conflicts(swizzled, by_column, itemsize=4).degree
1
"""

from indexalg.gpu.accesses import coalescing, vector_width
from indexalg.gpu.banks import conflicts
from indexalg.gpu.conversions import conversion
from indexalg.gpu.swizzles import find_swizzle

__all__ = ["coalescing", "conflicts", "conversion", "find_swizzle", "vector_width"]
