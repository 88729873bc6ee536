"""However a nest is cut, reordered or listed, the same values come out."""

import itertools

import pytest

from indexalg.expr.arithmetic import apply
from indexalg.expr.conditions import Comparison
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import index, size
from indexalg.expr.operators import DIV, MOD
from indexalg.nests import listing
from indexalg.nests.nest import Nest, cut_loop, each_value, fused, in_periods, reordered, runs_along

I, J = index(0), index(1)
IS_EVEN = Comparison(apply(MOD, I, 2), "==")
TRIANGLE = Nest((10, 7), (apply(DIV, I, 4), 7 * I + J), (Comparison(I - J), IS_EVEN))
TRUTH = [(i // 4, 7 * i + j) for i in range(0, 10, 2) for j in range(min(i + 1, 7))]


def listed(nests):
    chunks = [listing.values_at(n.values, at) for n in nests for at in listing.points_of(n)]
    return sorted(row for chunk in chunks for row in zip(*chunk))


@pytest.mark.parametrize(
    "parts",
    [
        [TRIANGLE],
        list(cut_loop(TRIANGLE, 0, [3, 3, 9])),
        list(each_value(TRIANGLE, 1)),
        in_periods(TRIANGLE, 0, 1, 4),
        [reordered(TRIANGLE, [1, 0])],
    ],
    ids=["whole", "cut", "each value", "periods", "reordered"],
)
def test_the_parts_do_each_iteration_once(parts):
    assert listed(parts) == TRUTH
    assert sum(map(listing.count_of, parts)) == len(TRUTH)


def test_whole_periods_leave_no_division():
    parts = in_periods(Nest((10,), (apply(DIV, I, 4), apply(MOD, I, 4))), 0, 0, 4)
    plain = [(part.extents, part.simplified(part.values)) for part in parts]
    assert plain == [((4, 2), (J, I)), ((2,), (2, I))]


def test_loops_that_are_read_as_one_number_are_fused():
    assert fused(Nest((10, 7), (7 * I + J,))) == Nest((70,), (I,))


def test_a_condition_gives_the_ends_of_a_loop_at_symbolic_sizes():
    nest = TRIANGLE._replace(extents=(size("n"), size("m")))
    _, first, stop, rest = runs_along(nest, 1)
    assert rest == (IS_EVEN,)
    for m, i in itertools.product(range(1, 6), range(8)):
        run = range(*evaluate([first, stop], (i, 0), {"m": m}))
        assert list(run) == [j for j in range(m) if j <= i]
