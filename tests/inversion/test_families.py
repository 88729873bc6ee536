"""Seeded families of ragged maps, domains and sums of digits, against enumeration.

Any one case may be undecided, but each family has a floor, so that a loss of strength fails.
"""

import math
import random
import sys

import pytest

import indexalg as ia
from tests import oracle

pytestmark = pytest.mark.slow

SIZES = [{"n": n, "m": m} for n, m in [(2, 1), (5, 3), (8, 2), (13, 4)]]


@pytest.fixture(autouse=True)
def _without_z3(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)


# A step takes the last axes, each a formula with its extent, and `k`, the width of a tile.


def odd_ones_last(k, x, n):
    return [(f"({x} // 2 + ({x} % 2) * (({n} + 1) // 2))", n)]


def turned_by_a_branch(k, x, n):
    return [(f"({x} - {n} // {k} if {x} >= {n} // {k} else {x} + {n} - {n} // {k})", n)]


def dealt_to_hands(k, x, n):
    return [(f"({x} // {k} + {x} % {k} * ({n} // {k}) + min({x} % {k}, {n} % {k}))", n)]


def from_both_ends(k, x, n):
    return [(f"({n} - 1 - {x} // 2 if {x} % 2 else {x} // 2)", n)]


def snake(k, x, n, y, m):
    return [(x, n), (f"({m} - 1 - {y} if {x} % 2 else {y})", m)]


def panels(k, x, n, y, m):
    top = f"{x} // {k} * {k}"
    return [(f"({top} * {m} + {y} * min({n} - {top}, {k}) + {x} % {k})", f"({n} * {m})")]


def tiled(k, x, n):
    return [(f"({x} // {k})", f"(({n} + {k - 1}) // {k})"), (f"({x} % {k})", k)]


def shifted(k, x, n):
    return [(f"({x} + {k})", f"({n} + {k})")]


def fused(k, x, n, y, m):
    return [(f"({x} * {m} + {y})", f"({n} * {m})")]


RAGGED = [odd_ones_last, turned_by_a_branch, dealt_to_hands, from_both_ends, snake, panels]
REGULAR = [tiled, shifted, fused]


def chained(rng, axes, steps):
    """The text of the map, and a shape that holds it."""
    for step in steps:
        rng.shuffle(axes)
        if (count := step.__code__.co_argcount // 2) <= len(axes):
            taken = [part for axis in axes[-count:] for part in axis]
            axes[-count:] = step(rng.choice([2, 3, 4, 8]), *taken)
    outputs, extents = zip(*axes)
    return oracle.map_text(2, outputs), list(extents)


def ragged_map(rng, shape):
    steps = [rng.choice(RAGGED), *rng.choices(REGULAR, k=rng.randint(0, 2))]
    rng.shuffle(steps)
    return chained(rng, list(zip("ij", shape)), steps)


def domain(rng, n):
    """A condition, and axes that store what meets it."""
    w, triangle = rng.randint(1, 4), f"({n} * ({n} + 1) // 2)"
    return rng.choice(
        [
            ("j <= i", [("(j + i * (i + 1) // 2)", triangle)]),
            ("j <= i", [(f"(i + j * {n} - j * (j + 1) // 2)", triangle)]),
            ("j < i", [("(j + i * (i - 1) // 2)", triangle)]),
            (f"i + j < {n}", [("(i + (i + j) * (i + j + 1) // 2)", triangle)]),
            (f"j <= i + {w}", [("i", n), ("j", n)]),
            (f"0 <= j - i <= {w}", [("i", n), ("(j - i)", w + 1)]),
            (f"j - {w} <= i <= j", [(f"(i % {w + 1})", w + 1), ("j", n)]),
            (f"(i - j) % {w + 1} == 0", [("i", n), (f"(j // {w + 1})", n)]),
            (f"i // {w + 1} == j // {w + 1}", [("i", n), (f"(j % {w + 1})", w + 1)]),
        ]
    )


def check_is_least(text, shape, bindings, where=None):
    tight = ia.Layout(text, shape, where=where, transformed_shape="tight").transformed_shape
    for sizes in bindings:
        cells = oracle.stored_indices(text, shape, where, sizes)
        assert [oracle.value(n, **sizes) for n in tight] == [max(c) + 1 for c in zip(*cells)]


@pytest.mark.parametrize(("is_symbolic", "floor"), [(False, 1), (True, 0.95)])
def test_ragged_maps_are_inverted(is_symbolic, floor, decided):
    rng = random.Random(0)
    for _ in range(40):
        shape = ["n", "m"] if is_symbolic else [rng.randint(2, 19), rng.randint(2, 9)]
        text, extents = ragged_map(rng, shape)
        with decided.at_least(floor):
            bindings = SIZES if is_symbolic else [{}]
            oracle.check_layout(text, shape, bindings, transformed_shape=extents)


@pytest.mark.parametrize(("is_symbolic", "floor"), [(False, 1), (True, 0.95)])
def test_maps_on_domains_are_counted_and_inverted(is_symbolic, floor, decided):
    rng = random.Random(0)
    for _ in range(40):
        n = "n" if is_symbolic else rng.randint(2, 19)
        where, axes = domain(rng, n)
        text, extents = chained(rng, axes, rng.choices(REGULAR, k=rng.randint(0, 2)))
        with decided.at_least(floor):
            bindings = SIZES if is_symbolic else [{}]
            oracle.check_layout(text, [n, n], bindings, where, transformed_shape=extents)


def test_tight_shapes_of_ragged_maps_are_the_least(decided):
    rng, bindings = random.Random(1), [{"n": n, "m": m} for n in range(1, 20) for m in (1, 2, 9)]
    for _ in range(30):
        with decided.at_least(0.9):
            check_is_least(ragged_map(rng, ["n", "m"])[0], ["n", "m"], bindings)


def test_tight_shapes_on_domains_are_the_least(decided):
    rng = random.Random(1)
    for _ in range(30):
        where, axes = domain(rng, "n")
        text, _ = chained(rng, axes, rng.choices(REGULAR, k=rng.randint(0, 1)))
        with decided.at_least(0.85):
            check_is_least(text, ["n", "n"], [{"n": n} for n in range(2, 20)], where)


def test_tight_shapes_hold_past_the_sizes_that_are_sampled(decided):
    rng = random.Random(0)
    for _ in range(40):
        tile, gap = rng.choice([4, 16, 64, 100, 4096]), rng.randint(1, 9)
        digit = rng.choice([f"i // {tile} % 2", f"i // {tile} % 3", f"i % {tile}", f"i // {tile}"])
        output = rng.choice([f"i + {digit} * {gap}", f"i // {gap} + {digit}", f"{digit} * {gap}"])
        with decided.at_least(0.75):
            layout = ia.Layout(f"i -> {output}", ["n"], transformed_shape="tight")
            extent = oracle.function(f"lambda n: {layout.transformed_shape[0]}")
            forward, most = oracle.function(f"lambda i: {output}"), 0
            for n in range(1, 7 * tile):
                most = max(most, forward(n - 1))
                assert extent(n) == most + 1, (output, n)


def sum_of_digits(rng, depth=1):
    def digit():
        source = f"({sum_of_digits(rng, 0)})" if depth and rng.random() < 0.4 else rng.choice("ij")
        return source + rng.choice(["", " // {}", " % {}", " // {} % 2"]).format(rng.randint(2, 8))

    return " + ".join(f"{rng.randint(1, 5)} * ({digit()})" for _ in range(rng.randint(1, 3)))


def test_sums_of_digits_are_inverted_or_refuted(decided):
    """These need the solver's deductions: at a symbolic size, no table can stand in."""
    rng = random.Random(0)
    for _ in range(40):
        while True:
            text, width = oracle.map_text(2, [sum_of_digits(rng) for _ in "xy"]), rng.randint(2, 4)
            cells = oracle.image(text, [60, width]).values()
            if len(set(cells)) == math.prod([60, width]):
                break
        with decided.at_least(0.75):
            oracle.check_inverse(text, ["n", width], [{"n": 1}, {"n": 9}], max_cells=3000)
