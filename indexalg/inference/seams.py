"""A branch, for a packer that treats two parts of an axis differently, as in a concatenation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from indexalg.errors import Point
from indexalg.expr.arithmetic import branch, digit, substitute
from indexalg.expr.conditions import Comparison, compare
from indexalg.expr.form import Expr, from_terms, index, index_atom, terms_of
from indexalg.inference.patterns import fit
from indexalg.inference.sample import Sample
from indexalg.limits import MAX_TRIED_SEAMS


def _seams(line: Any, source: Expr) -> Iterator[tuple[Comparison, slice, slice]]:
    """Even and odd; then before and after each of the rarest steps along the axis."""
    yield compare(digit(source, 1, 2), "==", 0), slice(0, None, 2), slice(1, None, 2)
    _, kinds, counts = np.unique(np.diff(line), return_inverse=True, return_counts=True)
    for seam in (np.argsort(counts[kinds], kind="stable")[:MAX_TRIED_SEAMS] + 1).tolist():
        yield compare(source, "<", seam), slice(0, seam, 1), slice(seam, None, 1)


def _side(offsets: Any, cells: Point, axis: int, part: slice) -> Sequence[Expr] | None:
    side = offsets[(*[slice(None)] * axis, part)]
    sample, outputs = Sample(side.shape), []
    for values, extent in zip(sample.positions(side, cells), cells):
        if (formula := fit(sample, values, extent)) is None:
            return None
        outputs.append(formula)
    source = digit(index(axis), part.step) - part.start // part.step
    return substitute(outputs, {index_atom(axis): source})


def _either(test: Comparison, first: Expr, second: Expr) -> Expr:
    """The terms that both sides have stay outside the branch."""
    shared = from_terms({a: k for a, k in terms_of(first).items() if terms_of(second).get(a) == k})
    return shared + branch(test, first - shared, second - shared)


def with_one_branch(offsets: Any, cells: Point) -> Iterator[list[Expr]]:
    for axis in range(offsets.ndim):
        line = offsets[tuple([slice(None) if k == axis else 0 for k in range(offsets.ndim)])]
        for test, one, other in _seams(line, index(axis)):
            first = _side(offsets, cells, axis, one)
            if first is not None and (second := _side(offsets, cells, axis, other)) is not None:
                yield [_either(test, *sides) for sides in zip(first, second)]
