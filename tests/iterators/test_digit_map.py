"""The digit map, and that the inverse and the padding are read from it."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

import indexalg as ia
from indexalg.expr.printing import expr_text
from indexalg.inversion import derivation
from indexalg.layout import analysis_of
from indexalg.testing import layouts
from tests import oracle
from tests.trees import BINDINGS


def rows(text, shape):
    """The source, place, extent, sum and stride of each row."""
    found = analysis_of(ia.Layout(text, shape))

    def show(expr):
        return None if expr is None else expr_text(expr, found.formula.names)

    return [
        (*map(show, row.digit), show(total), show(row.stride))
        for total, terms in found.digit_map.sums
        for row in terms
        if row.source is not None
    ]


def test_the_table_of_a_blocked_layout():
    assert rows("n, c -> c // 16, n * 16 + c % 16", [2, 30]) == [
        ("c", "16", None, "c//16", "1"),
        ("n", "1", None, "16*n + c % 16", "16"),
        ("c", "1", "16", "16*n + c % 16", "1"),
    ]


def test_a_source_may_be_a_sum_and_an_entry_a_size():
    assert rows("h, w -> (h*W + w) % (4*t) // t, h ^ w", ["H", "W"]) == [
        ("W*h + w", "t", "4", "((W*h + w) % (4*t))//t", "1"),
        ("h", "1", None, "W*h + w", "W"),
        ("w", "1", None, "W*h + w", "1"),
    ]


def without_the_solver():
    return mock.patch.object(derivation, "Solver", side_effect=AssertionError("the solver ran"))


@pytest.mark.parametrize("shape", [[2, 30, 3, 2], ["n", "9*t", "t", "n + 1"]])
def test_a_blocked_layout_never_reaches_the_solver(shape):
    text = "lambda b, c, h, w: [b, c // 16, h, w, c % 16]"
    with without_the_solver():
        assert oracle.check_inverse(text, shape, BINDINGS if "n" in shape else [{}])
        data = np.arange(2 * 30 * 6).reshape(2, 30, 3, 2)
        packed = ia.Layout(text, ["N", "C", "H", "W"]).pack(data)
    by_hand = np.pad(data, [(0, 0), (0, 2), (0, 0), (0, 0)]).reshape(2, 2, 16, 3, 2)
    assert (packed == by_hand.transpose(0, 1, 3, 4, 2)).all()


@settings(max_examples=300)
@given(layouts(kinds=["blocked", "strided"], max_size=600))
def test_chains_of_splits_and_fusions_are_read_from_the_table(layout):
    found = analysis_of(ia.Layout(layout.index_map, layout.shape))
    assert oracle.check_inverse(str(layout.index_map), layout.shape)
    if all(extent > 1 for extent in layout.shape) and _has_distinct_digits(found.digit_map):
        with without_the_solver():
            assert found.derivation.solution


def _has_distinct_digits(table):
    """An extent of 1 can make two digits alike, and one of them then has to be checked."""
    digits = [row.digit for _, terms in table.sums for row in terms]
    return len(set(digits)) == len(digits) and all(digit.extent != 1 for digit in digits)


def test_the_solver_takes_only_what_is_left():
    layout = ia.Layout("i, j, k -> i // 4, i % 4, j, (j + k) % 8", [6, 8, 8])
    with mock.patch.object(derivation, "Solver", wraps=derivation.Solver) as solver:
        _ = layout.inverse
    handed = [expr_text(fact.expr, "ijk") for fact in solver.call_args.args[0]]
    assert handed == ["i", "j", "(j + k) % 8"]
