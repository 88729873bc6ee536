"""From the offset of each element to the plainest formula that gives them all.

Where no chain of steps and no branch is found, the offsets are taken apart into a sum of parts,
each a function of its own digits. A part that `patterns` cannot read becomes a table. At worst
there is one part, which has every index.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import readable, simplify_one
from indexalg.errors import Point
from indexalg.expr.arithmetic import apply, digit, for_indices, row_major_offset, substitute
from indexalg.expr.evaluate import evaluate_arrays
from indexalg.expr.form import Expr, atoms_of, index
from indexalg.expr.tables import TableOperator, table_of
from indexalg.inference.patterns import Sample, effort, fit_line, with_one_branch
from indexalg.inference.undoing import Undoing
from indexalg.iterators.digits import as_digits
from indexalg.limits import (
    MAX_ENUMERATED,
    MAX_POINTS_PER_CHUNK,
    MAX_RAGGED_BLOCK,
    MAX_SAMPLED_EXTENTS,
    MAX_UNDOING_WORK,
)

_FIRST_ROWS = 16  # on which a cut is tried before the others
_TABLE_EFFORT, _ENTRY_EFFORT = 1, 1 / 4  # beside a division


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


def _parts_of(offsets: Any) -> list[DigitGroup]:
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


def _sum_of_parts(parts: Sequence[DigitGroup], shape: Point) -> list[Expr]:
    """The position in `shape` of the offsets, if no sum of parts carries from axis to axis."""
    origin = [int(start) for start in np.unravel_index(parts[0].offsets.flat[0], shape)]
    outputs: list[Expr] = list(origin)
    for part in parts:
        terms = _terms(part, shape)
        outputs = [total + term - start for total, term, start in zip(outputs, terms, origin)]
    return outputs


def recover(offsets: Any, cells: Point, as_found: bool = False) -> list[Expr]:
    """The outputs of a map that takes each index to its offset in the shape `cells`.

    `as_found` leaves them unsimplified, after a shorter search. They are then written most alike at
    other shapes, since `(37*i + j) % 4` keeps its 37.
    """
    axes = [index(k) for k, extent in enumerate(offsets.shape) if extent > 1]
    units = [index(k) for k, extent in enumerate(offsets.shape) if extent == 1]
    chosen = _plainest(offsets.squeeze(), cells, as_found) if axes else cut(offsets.item(), cells)
    outputs = substitute(chosen, for_indices(axes))
    # An axis of one element goes to an axis of one cell, as a person would write it.
    return [units.pop(0) if n == 1 and units else each for each, n in zip(outputs, cells)]


def _plainest(offsets: Any, cells: Point, as_found: bool) -> Sequence[Expr]:
    scope = Scope.of_shape(offsets.shape)
    best: Sequence[Expr] = ()
    least = math.inf
    for guess in _guesses(offsets, cells, MAX_UNDOING_WORK // (4 if as_found else 1)):
        outputs = guess if as_found else tidied(guess, scope)
        if _effort(outputs) < least and _gives(outputs, offsets, cells):
            best, least = outputs, _effort(outputs)
            if offsets.size > MAX_ENUMERATED and sum(_entries(best)) <= sum(offsets.shape):
                break  # a further guess takes seconds, and could only beat a large table
    return best


def _guesses(offsets: Any, cells: Point, work: int) -> Iterator[Sequence[Expr]]:
    """The likeliest first. The last one on a single axis is always right."""
    known: list[Expr | None] = [None] * len(cells)
    if sum(offsets.shape) <= MAX_SAMPLED_EXTENTS:
        sample = Sample(offsets.shape)
        search = Undoing(sample, work)
        outputs = list(map(search.axis, sample.positions(offsets, cells), cells))
        known = [axis.formula for axis in outputs]
        if (formulas := search.formulas(outputs)) is not None:
            yield formulas
            work = 0
        if None in known:
            for guess in with_one_branch(offsets, cells):
                yield [new if old is None else old for old, new in zip(known, guess)]
    yield from _with_tables(offsets, cells, [formula or 0 for formula in known])
    if offsets.ndim > 1:  # the packer may have begun with a reshape
        flat = row_major_offset([index(k) for k in range(offsets.ndim)], offsets.shape)
        for each in _guesses(offsets.reshape(-1), cells, work // 4):
            yield substitute(each, for_indices([flat]))


def _with_tables(offsets: Any, cells: Point, known: Sequence[Expr]) -> Iterator[Sequence[Expr]]:
    """What is `known` of the outputs is kept out of the tables, if it can be."""
    if any(known):
        grid = np.indices(offsets.shape, sparse=True)
        rest = offsets - evaluate_arrays([row_major_offset(known, cells)], grid)[0]
        is_inside = rest.min() >= 0 and rest.max() < math.prod(cells)
        if is_inside and _are_small(parts := _parts_of(rest)):
            yield [a + b for a, b in zip(known, _sum_of_parts(parts, cells))]
    if _are_small(parts := _parts_of(offsets)):
        yield _sum_of_parts(parts, cells)
    if _are_small(parts) or offsets.ndim == 1:
        yield cut(_sum_of_parts(parts, (math.prod(cells),))[0], cells)


def _are_small(parts: Sequence[DigitGroup]) -> bool:
    return all(part.offsets.size <= MAX_ENUMERATED for part in parts)


def cut(offset: Expr, cells: Sequence[Expr]) -> list[Expr]:
    """The position in the shape `cells` of an offset that lies within it."""
    return [digit(offset, math.prod(cells[k + 1 :]), n if k else None) for k, n in enumerate(cells)]


def tidied(outputs: Sequence[Expr], scope: Scope) -> Sequence[Expr]:
    forms = [(as_digits(scope, each), simplify_one(scope, each), each) for each in outputs]
    return readable([min(equal, key=effort) for equal in forms])


def _entries(outputs: Sequence[Expr]) -> list[int]:
    operators = {atom.op for atom in atoms_of(outputs)}
    return [op.table.entries.size for op in operators if isinstance(op, TableOperator)]


def _effort(outputs: Sequence[Expr]) -> float:
    tables = sum([_TABLE_EFFORT + _ENTRY_EFFORT * count for count in _entries(outputs)])
    return tables + sum(map(effort, outputs))


def _gives(outputs: Sequence[Expr], offsets: Any, cells: Point) -> bool:
    """The check of every element, on which alone the result rests."""
    rows = max(MAX_POINTS_PER_CHUNK * len(offsets) // offsets.size, 1)
    for start in range(0, len(offsets), rows):
        chunk = offsets[start : start + rows]
        grid = np.ix_(np.arange(start, start + len(chunk)), *map(np.arange, chunk.shape[1:]))
        *position, offset = evaluate_arrays([*outputs, row_major_offset(outputs, cells)], grid)
        is_inside = all(np.min(each) >= 0 and np.max(each) < n for each, n in zip(position, cells))
        if not is_inside or (offset != chunk).any():
            return False
    return True
