"""`Layout.copies` against `pack`."""

import itertools
import math

import numpy as np
import pytest

import indexalg as ia

MAPS = [
    "i, j -> i, j",
    "i, j -> j, i",
    "i, j -> 14*i + j",
    "i, j -> j // 4, i, j % 4",
    "i, j -> i // 3, j // 5, i % 3, j % 5",
    "i, j -> 9 - i, 13 - j",
    "i, j -> (i + 3) % 10, j % 2, j // 2",
    "i, j -> i, j ^ i % 4",
    "i, j -> i + j, j",
    "i, j -> 2*i if i < 5 else 19 - 2*i, j",
]


def _check(source, target):
    logical = np.arange(1, math.prod(source.shape) + 1).reshape(source.shape)
    a, b = source.pack(logical), np.zeros(target.transformed_shape, int)
    pairs = source.copies(target)
    for read, written in pairs:
        b[written] += a[read].reshape(b[written].shape)  # so a cell that is written twice shows
    assert np.array_equal(b, target.pack(source.unpack(a)))
    return pairs


@pytest.mark.parametrize("first", MAPS)
def test_the_copies_convert(first):
    for second, where in itertools.product(MAPS, [None, "j <= i"]):
        _check(ia.Layout(first, (10, 14)), ia.Layout(second, (10, 14), where=where))


@pytest.mark.parametrize("n", [24, 1000, 3 << 12])
def test_from_eight_shards_to_three(n):
    def sharded(ranks, cell):
        return ia.Layout(f"r, c -> {cell}".replace("s", str(-(-n // ranks))), (5, n))

    columns = [sharded(ranks, "c // s, r, c % s") for ranks in (8, 3)]
    assert len(_check(*columns)) == len(_check(*columns[::-1])) == 10
    rows = [sharded(ranks, "c // s, c % s, r") for ranks in (8, 3)]
    pairs = _check(*rows)
    assert len(pairs) == 10
    assert all(region[0].stop == region[0].start + 1 for pair in pairs for region in pair)


def test_the_list_does_not_grow_with_the_extents():
    def blocked(c):
        return ia.Layout(f"n, c, h -> n, c // {c}, h, c % {c}", (10**6, 2**20, 10**6))

    assert len(blocked(16).copies(blocked(8))) == 2
    assert (
        len(ia.Layout("i -> i", [10**9 + 5]).copies(ia.Layout("i -> divmod(i, 16)", [10**9 + 5])))
        == 2
    )


def test_a_triangle_is_copied_by_rows():
    packed = ia.Layout("i, j -> i * (i + 1) // 2 + j", (200, 200), where="j <= i")
    assert len(_check(packed, ia.Layout("i, j -> i, j", (200, 200)))) == 200


def test_a_source_may_repeat_and_a_shape_may_be_empty():
    source, target = ia.Layout("i -> i // 2", [6]), ia.Layout("i -> i", [6])
    a, b = np.arange(3), np.zeros(6, int)
    for read, written in source.copies(target):
        b[written] = a[read]
    assert b.tolist() == [0, 0, 1, 1, 2, 2]
    assert source[:0].copies(target[:0]) == []
    assert len(source[3].copies(target[3])) == 1
    with pytest.raises(ia.NotInjectiveError):
        target.copies(source)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (ia.Layout("i, j -> i, j", (4, "n")), "bind"),
        (ia.Layout("i, j -> i, j", (4, 5)), "shapes"),
        (ia.Layout("j, i -> i, j", (4, 4)), "another order"),
        (ia.Layout("i, j -> i, j", (4, 4), bits=4), "word"),
        ("i, j -> j, i", "needs a Layout"),
    ],
)
def test_what_cannot_be_copied_is_refused(other, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        ia.Layout("i, j -> i, j", (4, 4)).copies(other)
