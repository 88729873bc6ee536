"""What the promises of a declared table say: as facts for a proof, and of given entries."""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from indexalg.algebra.simplify.knowledge import Knowledge
from indexalg.budget import spend, where_defined
from indexalg.expr.arithmetic import apply, substituted
from indexalg.expr.branches import is_piecewise, met_where, operands_outside, sides_with_tests
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    Comparison,
    comparisons_in,
    conjunction,
    disjunction,
    exprs_of,
)
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, atoms_of, terms_of
from indexalg.expr.tables import Declaration, Table, TableOperator, end_of, is_lookup, is_peek
from indexalg.limits import MAX_EXAMPLE_ENTRIES

Position = tuple[int, ...]


def facts_of(atom: Atom) -> list[Claim]:
    """What holds of one lookup or search of a declared table."""
    assert isinstance(atom.op, TableOperator) and atom.op.table.declaration is not None
    table, own, end = atom.op.table, atom.form, end_of(atom.op)
    facts: list[Claim] = [Comparison(own), *([] if end is None else [Comparison(end - own)])]
    if is_lookup(atom.op):
        largest = _largest(atom.op.table.declaration.dtype)
        facts = [Comparison(own + largest + 1)] if is_peek(atom.op) else facts
        return [*facts, Comparison(largest - own)]
    (value,), (length,) = atom.args, table.shape
    before, after = apply(table.lookup, own - 1), apply(table.lookup, own)
    return [
        *facts,
        disjunction([Comparison(-own), Comparison(value - before)]),
        disjunction([Comparison(own - length), Comparison(after - value - 1)]),
    ]


def facts_between(atoms: Iterable[Atom], known: Knowledge) -> list[Claim]:
    """What holds of each pair of lookups in one declared table."""
    lookups: dict[Table, list[Atom]] = {}
    for atom in atoms:
        if not atom.op.is_known and isinstance(atom.op, TableOperator) and atom.op.role == "lookup":
            lookups.setdefault(atom.op.table, []).append(atom)
    facts: list[Claim] = []
    for table, own in lookups.items():
        assert table.declaration is not None
        # A lookup on a side that is not taken stands for any entry, so there must be one to spare.
        is_distinct = table.declaration.distinct and known.atom_interval(own[0])[1] + 1 >= len(own)
        for first, second in itertools.combinations(own, 2):
            spend(20)
            facts += _between(first, second, is_distinct, table.declaration.increasing, known)
    return facts


def _between(
    first: Atom, second: Atom, is_distinct: bool, is_increasing: bool, known: Knowledge
) -> Iterator[Claim]:
    gaps, rise = [b - a for a, b in zip(first.args, second.args)], second.form - first.form
    is_same = conjunction([Comparison(gap, "==") for gap in gaps])
    if is_increasing:
        for sign in (1, -1):
            yield disjunction([Comparison(-1 - sign * gaps[0]), Comparison(sign * rise)])
    else:
        yield disjunction([is_same.negated(), Comparison(rise, "==")])
    if is_distinct:
        limits = [c for atom in (first, second) for c in comparisons_in(operands_outside(atom))]
        outside = [each for each in limits if not known.proves(each.negated().expr)]
        yield disjunction([Comparison(rise, "!="), is_same, *outside])


def with_peeks(where: Sequence[Claim], outputs: Sequence[Expr], known: Knowledge) -> list[Claim]:
    """A condition that peeks at the entries that it may skip. A position is still a lookup.

    Those are the entries that the outputs read, and all of a table with marks. A test that the
    promises would settle, such as `h[i] >= 0`, can only be meant for a mark.
    """
    atoms = atoms_of(exprs_of(where))
    tests = [test for claim in where for test in comparisons_in(claim)]
    tests += [test for atom in filter(is_piecewise, atoms) for test, _ in sides_with_tests(atom)]
    marked = {
        atom.op
        for expr, relation in tests
        if known.proves(expr - int(relation != ">=")) or known.proves(-1 - expr)
        for atom in atoms_of([expr])
    }
    entries = {atom: atom.form for atom in atoms if isinstance(atom.op, TableOperator)}
    peeks = _peeks([atom for atom in entries if atom.op in marked or _is_read(atom, outputs)])
    return substituted(where, entries | peeks)


def with_lookups(where: Sequence[Claim], outputs: Sequence[Expr]) -> list[Claim]:
    """What that condition says of the entries that the outputs read, where it holds."""
    peeks = _peeks(atoms_of(outputs)).items()
    lookups = {own: a.form for a, peek in peeks if _is_read(a, outputs) for own in terms_of(peek)}
    return substituted(where, lookups)


def _peeks(atoms: Iterable[Atom]) -> dict[Atom, Expr]:
    """A search reads every entry of an increasing table, so that has none."""
    return {
        atom: apply(op.table.peek, *atom.args)
        for atom in atoms
        if isinstance(op := atom.op, TableOperator) and op.role == "lookup"
        if op.table.declaration and not op.table.declaration.increasing
    }


def _is_read(lookup: Atom, outputs: Sequence[Expr]) -> bool:
    """On every side of every branch."""
    return met_where(outputs, lambda atom: TRUE if atom is lookup else FALSE) == TRUE


def breach(declaration: Declaration, entries: Any, below: int | None, read: Any = None) -> str:
    """The first of the entries that are `read` to break a promise, in words, or an empty text."""
    name, _, _, distinct, increasing, dtype = declaration
    values = entries.ravel() if read is None else entries[read]

    def entry(number: Any) -> str:
        position = (
            np.unravel_index(number, entries.shape) if read is None else np.argwhere(read)[number]
        )
        return f"{name}[{', '.join(map(str, position))}] = {values[number]}"

    ordered = values
    if distinct and not increasing:
        (ordered := values.copy()).sort()
    if increasing and np.count_nonzero(falls := values[1:] < values[:-1]):
        number = falls.argmax()
        return f"{name} is not increasing: {entry(number + 1)} comes after {entry(number)}"
    if not values.size:
        return ""
    ends = (0, -1) if increasing or distinct else (values.argmin(), values.argmax())
    least, most = map(ordered.item, ends)
    if least < 0:
        return f"{entry(np.argmax(values < 0))} is negative"
    if below is not None and most >= below:
        return f"{entry(np.argmax(values >= below))} is not below {below}"
    if most > (largest := _largest(dtype)):
        return f"{entry(np.argmax(values > largest))} does not fit {dtype}"
    if distinct and np.count_nonzero(repeats := ordered[1:] == ordered[:-1]):
        first, second = np.flatnonzero(values == ordered[repeats.argmax()])[:2]
        return f"{name} is not distinct: {entry(first)} and {entry(second)}"
    return ""


@functools.lru_cache(maxsize=8)
def _largest(dtype: str) -> int:
    return int(np.iinfo(dtype).max)


def filled(declaration: Declaration, entries: Any, read: Any) -> Any:
    """`entries`, with the least value that keeps the order in place of each that is not `read`."""
    kept = np.where(read, entries, 0)
    return np.maximum.accumulate(kept) if declaration.increasing else kept


def example(table: Table, sizes: Mapping[str, int], fixed: Mapping[Position, int]) -> Any:
    """Nested lists that keep the promises and have the `fixed` entries, if such are found."""
    declaration = table.declaration
    assert declaration is not None
    if (extents := _extents_at(table, sizes)) is None:
        return None
    shape, below = extents
    entries, read = np.zeros(shape, np.int64), np.zeros(shape, bool)
    for position, value in fixed.items():
        if all(0 <= at < extent for at, extent in zip(position, shape)) and abs(value) < 1 << 62:
            entries[position], read[position] = value, True
    if declaration.distinct and declaration.increasing:
        steps = np.arange(entries.size)
        entries = filled(declaration, entries - steps, read) + steps
    elif declaration.distinct:
        entries[~read] = np.setdiff1d(np.arange(entries.size), entries[read])[: (~read).sum()]
    else:
        entries = filled(declaration, entries, read)
    return None if breach(declaration, entries, below) else entries.tolist()


def drawn(table: Table, sizes: Mapping[str, int], rng: random.Random) -> Any:
    """Random nested lists that keep the promises, if these sizes allow any."""
    declaration = table.declaration
    assert declaration is not None
    if (extents := _extents_at(table, sizes)) is None:
        return None
    shape, below = extents
    count = math.prod(shape)
    largest = min(_largest(declaration.dtype), _largest("int64"))  # entries are held as that
    choices = range(min(2 * count + 2 if below is None else below, largest))
    if len(choices) < (count if declaration.distinct else 1):
        return None
    values = rng.sample(choices, count) if declaration.distinct else rng.choices(choices, k=count)
    return np.reshape(sorted(values) if declaration.increasing else values, shape).tolist()


def _extents_at(table: Table, sizes: Mapping[str, int]) -> tuple[Position, int | None] | None:
    """The shape and the bound of a table that is small enough to write out."""
    with where_defined():
        values = evaluate(table.exprs, (), sizes)
        shape, below = values[: len(table.shape)], values[len(table.shape) :]
        if min(shape) >= 1 and math.prod(shape) <= MAX_EXAMPLE_ENTRIES:
            spend(50 + math.prod(shape))
            return shape, below[0] if below else None
    return None
