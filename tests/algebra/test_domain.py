"""A domain's membership, count, enumeration and sampling, against plain Python."""

import itertools

import numpy as np
import pytest

import indexalg as ia
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove import points as points_module
from indexalg.expr.form import index
from indexalg.expr.reader import Reader

READER = Reader(indices={"i": index(0), "j": index(1)})
BOX = list(itertools.product(range(-2, 7), range(9)))


def domain_of(where, stop=7):
    return Domain.of([(-2, READER.expr(stop)), (0, 9)], (), None, READER.conditions(where))


@pytest.mark.parametrize("where", ["True", "j <= i", "(i + j) % 2 == 0 or i < 0", "i > 9"])
def test_the_points_are_those_that_meet_the_condition(where, monkeypatch):
    monkeypatch.setattr(points_module, "MAX_POINTS_PER_CHUNK", 10)
    members = [(i, j) for i, j in BOX if eval(where)]
    domain, expr = domain_of(where), READER.expr("10*i + j")
    points = domain.at({})
    assert domain.count == len(members)
    assert [
        point for point in itertools.product(range(-4, 11), repeat=2) if point in points
    ] == members
    assert points.values([expr])[0].tolist() == [10 * i + j for i, j in members]
    assert [points.point(k) for k in range(len(members))] == members
    chunks = list(points.chunks())
    assert max(chunk.size for chunk in chunks) <= 10
    assert [chunk.point(k) for chunk in chunks for k in range(chunk.count)] == members
    assert set(points.sample(20)) <= set(members)
    drawn, (values,) = points.sample_values([expr], 500)
    assert set(map(tuple, drawn.T.tolist())) <= set(members)
    assert (
        values.tolist() == (10 * drawn[0] + drawn[1]).tolist() and len(values) >= len(members) // 2
    )
    only_i = points.restricted_to([index(0)]).values([index(0)])[0]
    assert set(only_i.tolist()) == {i for i, _ in members}


def test_instances_meet_the_conditions_on_sizes():
    instances = list(domain_of("n % 3 == 1 and j < n", "n").instances([READER.expr("i + n")], 5))
    assert len(instances) == 5
    for sizes, points, (expr,) in instances:
        n = sizes["n"]
        assert n % 3 == 1
        assert points.values([expr])[0].tolist() == [
            i + n for i in range(-2, n) for j in range(9) if j < n
        ]


@pytest.mark.parametrize(
    ("shape", "where"),
    [
        (["n", "n"], "j <= i or j < 2"),
        (["n", "n"], "i - 4 < j <= i or j < 2"),
        (["n", "2*n"], "64*j < 128*i + 128"),
        (["n", "n"], "128*j <= 64*i + 63"),
    ],
)
def test_the_count_of_a_causal_mask_is_short(shape, where):
    count = ia.Layout("i, j -> i, j", shape, where=where).count
    assert len(str(count)) < 300
    for n in (*range(1, 12), 65):
        points = itertools.product(*[range(eval(extent, {"n": n})) for extent in shape])
        assert eval(str(count), {"n": n}) == sum(eval(where, {"i": i, "j": j}) for i, j in points)


@pytest.mark.parametrize("count", [2, 6, 20])
def test_where_takes_a_union_of_intervals(count):
    where = " or ".join(f"{10 * k} <= i < {10 * k + 4}" for k in range(count))
    stored = [i for i in range(10 * count) if eval(where, {"i": i})]
    layout = ia.Layout("i -> i", [10 * count], where=where)
    assert layout.count == len(stored) and eval(repr(layout), {"Layout": ia.Layout}) == layout
    assert np.flatnonzero(~layout.padding_mask()).tolist() == stored
    assert np.flatnonzero(layout.pack(np.ones(10 * count))).tolist() == stored
    assert [y for y in range(stored[-1] + 1) if not layout.padding.subs("i", y)] == stored
