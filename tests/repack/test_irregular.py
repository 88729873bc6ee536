"""Branches, tables and conditions, against a loop in plain Python."""

import itertools
import math
import tracemalloc
from bisect import bisect

import numpy as np
import pytest

import indexalg as ia
from tests.repack.truth import ENGINES, assert_same, random_bytes

ORDER = tuple(np.random.default_rng(0).permutation(70).tolist())
PAGES = ((7, 2, 9, 0), (4, 11, 1, 5))
LENGTHS, STARTS = (40, 0, 7, 33, 1), (0, 40, 40, 47, 80)

CASES = {
    "halves": ("i, j -> i + 30 if i < 40 else i - 40, j", (70, 9), None),
    "one row moved": ("i, j -> 70 if i == 5 else i, j", (70, 9), None),
    "branch on two indices": ("i, j -> i, j + 3 if j > i else j", (40, 50), None),
    "untaken division": ("i, j -> i, j, 60 // i if i else 61", (30, 9), None),
    "untaken lookup": ("i, j -> (2, 0, 1)[i - j] if 0 <= i - j < 3 else 4, i, j", (20, 30), None),
    "rows by a table": (f"i, j -> {ORDER}[i], j", (70, 33), None),
    "columns by a table": (f"i, j -> i, {ORDER}[j]", (33, 70), None),
    "pages": (f"b, t, d -> {PAGES}[b][t // 8], t % 8, d", (2, 29, 12), None),
    "bisect": (f"i, j -> bisect({STARTS}, i - 3), i, j", (90, 3), None),
    "isqrt": ("i, j -> isqrt(i), i - isqrt(i) * isqrt(i) + 40, j", (99, 3), None),
    "triangle": ("i, j -> i * (i + 1) // 2 + j", (70, 70), "j <= i"),
    "triangle by columns": ("i, j -> j * (j + 1) // 2 + i", (70, 70), "i <= j"),
    "small triangles": ("b, i, j -> b, i * (i - 1) // 2 + j", (50, 6, 6), "j < i"),
    "band": ("i, j -> j - i + 2, i", (90, 90), "-2 <= j - i <= 1"),
    "steep": ("i, j -> i, 89 - j", (40, 90), "3 * j >= 7 * i - 5 and i != 4"),
    "diagonal": ("i, j -> i", (80, 160), "j == 2 * i"),
    "checkerboard": ("i, j -> i, j // 2", (41, 51), "(i + j) % 2 == 0"),
    "corners": ("i, j -> j, i", (41, 51), "i + j < 20 or i + j > 70"),
    "ragged": (f"b, t, d -> {STARTS}[b] + t, d", (5, 40, 6), f"t < {LENGTHS}[b]"),
    "defined where stored": ("i, j -> i, j // i, j % i", (9, 40), "i > 0 and j // i < 7"),
    "table where stored": (f"i, j -> {ORDER}[i - j], j", (70, 70), "j <= i"),
    "nothing": ("i, j -> i, j", (9, 40), "i + j > 99"),
}  # fmt: skip


def case(name):
    """The layout, and the cell of each stored index."""
    text, shape, where = CASES[name]
    names, outputs = text.split(" -> ")
    known = {"bisect": bisect, "isqrt": math.isqrt}
    cell = eval(f"lambda {names}: ({outputs},)", known)
    is_stored = eval(f"lambda {names}: {where or True}")
    points = itertools.product(*map(range, shape))
    return ia.Layout(text, shape, where=where), {x: cell(*x) for x in points if is_stored(*x)}


def packed_by_hand(layout, cells, x, pad):
    packed = np.full(layout.transformed_shape, pad, x.dtype)
    for point, cell in cells.items():
        packed[cell] = x[point]
    return packed


def stored_only(cells, x, fill):
    kept = np.full_like(x, fill)
    for point in cells:
        kept[point] = x[point]
    return kept


@pytest.mark.parametrize("name", CASES)
def test_small_arrays(name):
    layout, cells = case(name)
    x = random_bytes(layout.shape, "i2")
    assert_same(layout.pack(x, 7), packed_by_hand(layout, cells, x, 7))
    assert_same(layout.unpack(layout.pack(x), fill_value=-3), stored_only(cells, x, -3))


def test_a_bad_fill_value_is_named():
    layout, _ = case("triangle")
    with pytest.raises(ia.IndexAlgError, match="fill_value: uint8 cannot hold the value -1"):
        layout.unpack(np.zeros(layout.transformed_shape, "u1"), fill_value=-1)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_table_of_millions(engine):
    order = np.random.default_rng(0).permutation(1 << 21)
    layout, x = ia.Layout(lambda i: [ia.table(order)[i]], order.shape), np.arange(order.size)
    assert np.array_equal(layout.pack(x, engine=engine)[order], x)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_memory_is_bounded(engine):
    layout = ia.Layout(
        "i, j -> i, j // 3", (3000, 3000), where="(i * j + j) % 3 == 1 and i % 3 < 2"
    )
    x, out = np.ones(layout.shape, "u1"), np.empty(layout.transformed_shape, "u1")
    layout.pack(x, out=out, engine=engine)
    tracemalloc.start()
    layout.pack(x, out=out, engine=engine)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20 and out.sum() == 2000 * 1000


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_band_of_a_vast_box(engine):
    n, where = 200_000, "0 <= j - i <= 2"
    rows = ia.Layout("i, j -> i, j - i", (n, n + 2), where=where)
    diagonals = ia.Layout("i, j -> j - i, i", (n, n + 2), where=where)
    x = random_bytes((n, 3), "i2")
    assert_same(rows.convert(x, diagonals, engine=engine), x.T)


# Last, since the fixture holds to the end of the module.
@pytest.mark.usefixtures("tiny_blocks")
class TestByPlan:
    @pytest.mark.parametrize("engine", ENGINES)
    @pytest.mark.parametrize("name", CASES)
    def test_pack_and_unpack(self, name, engine):
        layout, cells = case(name)
        x = random_bytes(layout.shape, "i4")
        expected = packed_by_hand(layout, cells, x, 7)
        assert_same(layout.pack(x, 7, engine=engine), expected)
        assert_same(layout.unpack(expected, fill_value=3, engine=engine), stored_only(cells, x, 3))
        backwards = np.flip(np.asfortranarray(np.flip(x)))
        assert_same(layout.pack(backwards, 7, engine=engine), expected)

    @pytest.mark.parametrize("name", CASES)
    def test_padding_and_objects(self, name):
        layout, cells = case(name)
        x = random_bytes(layout.shape, "i4")
        mask = packed_by_hand(layout, cells, np.zeros(layout.shape, bool), True)
        assert_same(layout.padding_mask(), mask)
        packed = layout.pack(x, lambda *cell: sum(cell))
        assert_same(packed, packed_by_hand(layout, cells, x, np.indices(mask.shape).sum(0)))
        out = np.full_like(x, 5)
        assert_same(layout.unpack(packed, out=out, fill_value=None), stored_only(cells, x, 5))
        assert np.array_equal(layout.pack(x.astype(object)), packed_by_hand(layout, cells, x, 0))

    @pytest.mark.parametrize("name", [name for name in CASES if name != "nothing"])
    def test_gradients(self, name):
        torch = pytest.importorskip("torch")
        layout, cells = case(name)
        x, weights = np.random.default_rng(0).random((2, *layout.shape))
        tensor = torch.from_numpy(x).requires_grad_()
        packed = layout.pack(tensor, -1)
        assert_same(packed.detach().numpy(), packed_by_hand(layout, cells, x, -1))
        unpacked = layout.unpack(packed, fill_value=2)
        assert_same(unpacked.detach().numpy(), stored_only(cells, x, 2))
        (unpacked * torch.from_numpy(weights)).sum().backward()
        assert_same(tensor.grad.numpy(), stored_only(cells, weights, 0))

    @pytest.mark.parametrize("route", [*ENGINES, "objects", "gradient", "vmap"])
    @pytest.mark.parametrize(
        "names", [*itertools.permutations(["triangle", "triangle by columns", "whole"], 2)], ids=str
    )
    def test_convert_is_unpack_then_pack(self, names, route):
        torch = pytest.importorskip("torch")
        whole = {(i, j): (j + 1, i) for i in range(70) for j in range(70)}
        (first, read), (second, written) = [
            (ia.Layout("i, j -> j + 1, i", (70, 70)), whole) if name == "whole" else case(name)
            for name in names
        ]
        x = np.random.default_rng(0).random((70, 70))
        packed = packed_by_hand(first, read, x, -1)
        if route == "vmap":
            batch = torch.from_numpy(packed)[None]
            result = torch.func.vmap(lambda each: first.convert(each, second, 3))(batch)[0]
        elif route == "gradient":
            result = first.convert(torch.from_numpy(packed).requires_grad_(), second, 3)
        elif route == "objects":
            result = first.convert(packed.astype(object), second, 3)
        else:
            result = first.convert(packed, second, 3, engine=route)
        expected = packed_by_hand(second, written, stored_only(read, x, 0), 3)
        assert result.tolist() == expected.tolist()
