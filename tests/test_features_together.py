"""Views of layouts with sizes, tables and conditions, through every call that takes a layout.

The truth is an array that holds the number of each index's cell, or -1, which numpy itself views.
"""

import bisect
import math
import pickle
import random

import numpy as np
import pytest

import indexalg as ia

TABLES = [
    ia.table("order", shape=["n"], below="n", distinct=True),
    ia.table("starts", shape=["n + 1"], below="T + 1", increasing=True),
]
RAGGED = {"where": "j < starts[i + 1] - starts[i]", "transformed_shape": ["T"]}
BASES = [
    ("j, i", {}),
    ("i // 4, j, i % 4", {"where": "j <= i"}),
    ("(i*m + j) // 5, (i*m + j) % 5", {}),
    ("n - 1 - i, 2*j", {"where": "i - 2 <= j <= i + 1"}),
    ("i, (i + j) % m", {}),
    ("i, j ^ i % 4", {}),
    ("i + j", {}),
    ("order[i] // 2, j, order[i] % 2", {"assume": TABLES[:1]}),
    ("starts[i] + j", {"assume": TABLES[1:], **RAGGED}),
]
VIEWS = [
    lambda x: x.transpose(),
    lambda x: x.reshape(-1),
    lambda x: x[::-1],
    lambda x: x[..., 1::2],
    lambda x: x[-2:],
    lambda x: x[None][1:],
    lambda x: x[:3, ..., None],
]


def drawn(seed):
    """A symbolic view, the values to bind, and its truth."""
    rng = random.Random(seed)
    outputs, options = BASES[seed % len(BASES)]
    n, m = rng.randint(1, 6), rng.randint(1, 5)
    starts = np.cumsum([1, *[rng.randint(0, m) for _ in range(n)]])
    values = {"n": n, "m": m, "T": int(starts[-1]), "starts": starts}
    values["order"] = np.array(rng.sample(range(n), n))
    layout = ia.Layout(f"i, j -> {outputs}", ("n", "m"), **options)
    given = {k: v for k, v in values.items() if k in layout.sizes or f"{k}[" in outputs}
    cells, shape = np.full((n, m), -1), layout.bind(**given).transformed_shape
    for i, j in np.ndindex(n, m):
        at = {"i": i, "j": j, **values}
        if eval(options.get("where", "True"), at):
            cells[i, j] = np.ravel_multi_index(eval(f"{outputs},", at), shape)
    for view in rng.choices(VIEWS, k=rng.randint(0, 2)):
        layout, cells = view(layout), view(cells)
    return pickle.loads(pickle.dumps(layout)), given, cells


def check_moves(layout, free, bound, cells):
    is_stored, code = cells >= 0, {}
    array = np.where(is_stored, cells + 1, 0)
    packed = np.full(bound.transformed_shape, -1)
    packed.flat[cells[is_stored]] = array[is_stored]
    exec(ia.emit(layout, "numpy", "it"), code)
    np.testing.assert_array_equal(bound.pack(array, -1), packed, strict=True)
    np.testing.assert_array_equal(code["it_pack"](array, -1, **free), packed, strict=True)
    np.testing.assert_array_equal(bound.unpack(packed), array, strict=True)
    np.testing.assert_array_equal(code["it_unpack"](packed, **free), array, strict=True)


def check_loops(layout, free, cells):
    visited = []
    calls = {"body": lambda *index: visited.append(cells[index]), "bisect": bisect.bisect}
    exec(str(layout.loops()), free | calls)
    assert visited == sorted(cells[cells >= 0])


@pytest.mark.slow
def test_a_view_tells_and_moves_what_its_cells_say(decided):
    for seed in range(90):
        layout, given, cells = drawn(seed)
        bound, is_stored = layout.bind(**given), cells >= 0
        numbers = np.arange(math.prod(bound.transformed_shape)).reshape(bound.transformed_shape)
        np.testing.assert_array_equal(bound.gather(numbers, fill_value=-1), cells)
        reached = len(np.unique(cells[is_stored]))
        assert (bound.count, bound.footprint) == (is_stored.sum(), reached), layout
        assert bound.is_injective == (reached == is_stored.sum()), layout
        if bound.is_injective:
            check_moves(bound, {}, bound, cells)
            check_loops(bound, {}, cells)
        with decided.at_least(0.8):
            if layout.is_injective:
                check_moves(layout, given, bound, cells)
                check_loops(layout, given, cells)
            if (strides := bound.strides) is not None:
                offsets = bound.offset + np.tensordot(strides, np.indices(cells.shape), 1)
                assert (offsets == cells)[is_stored].all(), layout
