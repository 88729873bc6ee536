"""Tables for the digits that follow no rule.

The offsets are taken apart into a sum of parts, each a function of its own digits. A part that
`patterns` cannot read becomes a table. At worst there is one part, which has every index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from indexalg.errors import Point
from indexalg.expr.arithmetic import apply, digit
from indexalg.expr.form import Expr, index
from indexalg.expr.tables import table_of
from indexalg.inference.patterns import fit_line
from indexalg.limits import MAX_POINTS_PER_CHUNK, MAX_RAGGED_BLOCK

_FIRST_ROWS = 16  # on which a cut is tried before the others


class DigitGroup(NamedTuple):
    digits: tuple[Expr, ...]
    offsets: Any  # with an axis for each of these digits, and all other digits at 0


def _adds_a_term(rows: Any, digit_of: Callable[[Any], Any]) -> bool:
    """Whether a digit of the row number adds the same to every entry, whatever the other digits.

    `digit_of` gives that digit times its place.
    """

    def holds(numbers: Any) -> bool:
        part = digit_of(numbers)
        term = rows[part, :1] - rows[0, 0]
        return bool((rows[numbers] - rows[numbers - part] == term).all())

    scattered = np.random.default_rng(0).integers(len(rows), size=_FIRST_ROWS)
    chunks = -(-rows.size // MAX_POINTS_PER_CHUNK)
    return holds(scattered) and all(map(holds, np.array_split(np.arange(len(rows)), chunks)))


def _places(extent: int) -> list[int]:
    """Those at which an axis is cut, into two blocks at least."""
    places = {*sympy.divisors(extent), *range(1, MAX_RAGGED_BLOCK + 1)}
    return sorted([place for place in places if 2 * place <= extent])


def _has_rule_above(rows: Any, place: int) -> bool:
    is_term = _adds_a_term(rows, lambda numbers: numbers // place * place)
    return is_term and fit_line(rows[::place, 0], index(0)) is not None


def _has_rule_below(rows: Any, place: int) -> bool:
    is_term = _adds_a_term(rows, lambda numbers: numbers % place)
    return is_term and fit_line(rows[:place, 0], index(0)) is not None


def parts_of(offsets: Any) -> list[DigitGroup]:
    parts = []
    tangled: list[Expr] = []  # the digits that do not add up, whose axes are moved to the end
    for axis in range(offsets.ndim):
        source: Expr = index(axis)
        rows, others = offsets.reshape(len(offsets), -1), offsets.shape[1:]
        if period := next((p for p in _places(len(rows)) if _has_rule_above(rows, p)), None):
            parts.append(DigitGroup((digit(source, period),), rows[::period, 0]))
            rows, source = rows[:period], digit(source, 1, period)
        if run := next((p for p in _places(len(rows))[:0:-1] if _has_rule_below(rows, p)), None):
            parts.append(DigitGroup((digit(source, 1, run),), rows[:run, 0]))
            rows, source = rows[::run], digit(source, run)
        if _adds_a_term(rows, lambda numbers: numbers):
            parts.append(DigitGroup((source,), rows[:, 0]))
            offsets = rows[0].reshape(others)
        else:
            tangled.append(source)
            offsets = rows.T.reshape(*others, len(rows))
    return [*parts, DigitGroup(tuple(tangled), offsets)] if tangled else parts


def _lookup(values: Any, digits: Sequence[Expr]) -> Expr:
    least = int(values.min())
    scale = int(np.gcd.reduce(values - least, axis=None))
    return least + scale * apply(table_of((values - least) // scale).lookup, *digits)


def _fitted(values: Any, digits: Sequence[Expr]) -> Expr | None:
    if not np.ptp(values):
        return int(values.flat[0])
    return fit_line(values, digits[0]) if values.ndim == 1 else None


def _terms(part: DigitGroup, shape: Point) -> list[Expr]:
    """What a part gives each output. Several outputs share one permutation where they can."""
    outputs = np.unravel_index(part.offsets, shape)
    terms = [_fitted(values, part.digits) for values in outputs]
    if sum(term is None for term in terms) > 1:
        order = np.argsort(part.offsets, axis=None)
        rank = _lookup(np.argsort(order).reshape(part.offsets.shape), part.digits)
        shared = [_fitted(values.ravel()[order], [rank]) for values in outputs]
        if None not in shared:
            terms = shared
    return [
        _lookup(values, part.digits) if term is None else term
        for values, term in zip(outputs, terms)
    ]


def sum_of_parts(parts: Sequence[DigitGroup], shape: Point) -> list[Expr]:
    """The position in `shape` of the offsets, if no sum of parts carries from axis to axis."""
    origin = [int(start) for start in np.unravel_index(parts[0].offsets.flat[0], shape)]
    outputs: list[Expr] = list(origin)
    for part in parts:
        terms = _terms(part, shape)
        outputs = [total + term - start for total, term, start in zip(outputs, terms, origin)]
    return outputs
