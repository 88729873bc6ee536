"""Shrink a box of indices towards those that meet some linear tests."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.expr.conditions import Comparison
from indexalg.expr.form import constant_of, terms_of
from indexalg.regions.loops import steps_of
from indexalg.regions.slices import Region


def narrowed(box: Region, tests: Sequence[Comparison]) -> tuple[Region, list[Comparison]] | None:
    """A box that still holds all that meet `tests`, and those tests that it does not settle.

    It is `None` if no index is left.

    >>> from indexalg.expr.form import index
    >>> narrowed((range(9), range(9)), [Comparison(index(0) - 2), Comparison(4 - index(0))])
    ((range(2, 5), range(0, 9)), [])
    """
    ranges, unsettled = list(box), []
    for test in sorted(tests, key=lambda test: len(terms_of(test.expr))):
        steps = steps_of(test.expr)
        if test.relation != ">=" or len(steps) < len(terms_of(test.expr)):
            unsettled.append(test)
            continue
        highs = [step * ranges[axis][-1 if step > 0 else 0] for axis, step in steps.items()]
        slack = constant_of(test.expr) + sum(highs)
        if slack < 0:
            return None
        for axis, step in steps.items():
            kept = slack // abs(step) + 1
            ranges[axis] = ranges[axis][-kept:] if step > 0 else ranges[axis][:kept]
        if len(steps) > 1:
            unsettled.append(test)
    return tuple(ranges), unsettled
