"""Each inversion rule fires on a map, whose inverse and padding are then proved or enumerated."""

import pytest
import z3

import indexalg as ia
from indexalg.expr.printing import claim_text, in_full
from indexalg.layout import analysis_of
from tests import oracle
from tests.z3_integers import decide, lift, read, variables

HUGE = 10**9 + 7

# rule: a map that needs it, and a shape; `HUGE` stands for an extent of any size
CASES = [
    ("subtract", "i, i + j", [HUGE, HUGE]),
    ("scale", "40 - 3*i", [13]),
    ("scale", "5*i + 2", [HUGE]),
    ("decode", "33*i - j + 31", [HUGE, 32]),
    ("join", "i//12, i % 12//4, i % 4", [HUGE]),
    ("join", "i//4, i % 8", [HUGE]),
    ("join", "(2*i + j) % 4, (6*i + j)//4", [HUGE, 6]),
    ("lift", "i, (j - 3*i + 5) % 16", [HUGE, 13]),
    ("unit", "i//20, (7*i + 3) % 20", [HUGE]),
    ("unit", "i, (6*j + i) % 20", [HUGE, 9]),
    ("remainders", "i % 4, i % 6, i//12", [HUGE]),
    ("linear", "2*i + j, i + j", [HUGE, HUGE]),
    ("linear", "(2*i + 3*j) % 7, (3*i + 2*j) % 7", [7, 6]),
    ("reduce", "3*i + 5*j", [5, HUGE]),
    ("refine", "i + i//16", [HUGE]),
    ("simplify", "i % 16 + 4*j", [3, HUGE]),
    ("round", "(5*i + 2)//3", [HUGE]),
    ("constant", "j", [1, HUGE]),
    ("cases", "i, j + i % 2*(6 - 2*j)", [HUGE, 6]),
    ("cases", "min(2*i, 31 - 2*i)", [13]),
    ("cases", "i//2 if i % 2 == 0 else 500000004 + i//2", [HUGE]),
    ("cases", "i % 8*12 + min(i % 8, 4) + i//8", [100]),
    ("table", "i//4, (2, 0, 5, 1)[i % 4]", [HUGE]),
    ("table", "i//4, i % 4*(i % 4)*(i % 4)", [HUGE]),
    ("search", "(0, 9, 30, 41)[i % 4] + j, i//4", [4, 9]),
    ("decode", "i//4*12 + j*min(4, 10 - i//4*4) + i % 4", [10, 3]),
    ("xor", "i, j ^ i % 8", [11, 13]),
    ("disjoint", "i << 2 | j", [9, 3]),
    ("bits", "i ^ i >> 1", [23]),
    ("bits", "i ^ j, i ^ 2*j", [7, 6]),
]


def _rules_used(layout):
    rules, pending = set(), list(analysis_of(layout).derivation.solution.indices)
    while pending:
        fact = pending.pop()
        rules.add(fact.rule)
        pending += fact.used
    return rules


def _prove(text, layout):
    """With z3: the inverse undoes the map, and a cell is padding unless it leads back to itself."""
    forward, backward = read(text, {}), read(layout.inverse, {})
    x = list(variables(oracle.NAMES[: len(layout.shape)]).values())
    y = variables(analysis_of(layout).inverse.formula.names)

    def inside(point, shape):
        return z3.And(*[z3.And(lift(v) >= 0, lift(v) < n) for v, n in zip(point, shape)])

    def same(first, second):
        return z3.And(*[lift(a) == lift(b) for a, b in zip(first, second)])

    assert decide(same(backward(*forward(*x)), x), [inside(x, layout.shape)]) is True
    back = backward(*y.values())
    is_taken = z3.And(inside(back, layout.shape), same(forward(*back), y.values()))
    is_padding = lift(read(claim_text(analysis_of(layout).inverse.padding, list(y), in_full), y))
    box = inside(y.values(), layout.transformed_shape)
    assert decide(z3.Or(is_padding, False) != is_taken, [box]) is True


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "outputs", "shape"), CASES)
def test_rule(rule, outputs, shape):
    text = oracle.map_text(len(shape), [outputs])
    layout = ia.Layout(text, shape)
    assert rule in _rules_used(layout)
    if not set("^|") & set(outputs):
        _prove(text, layout)
    small = [29 if extent == HUGE else extent for extent in shape]
    assert oracle.check_inverse(text, small)
    for start in (-16, -5):
        try:
            oracle.check_inverse(text, [range(start, start + extent) for extent in small])
        except ia.UndecidedError:
            assert rule in ("bits", "cases", "disjoint")  # these need bounded or unsigned operands
