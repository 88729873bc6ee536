"""Where two maps differ."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.algebra.domain import Domain
from indexalg.algebra.sizes import Span
from indexalg.errors import IndexAlgError, Point
from indexalg.expr.form import index
from indexalg.expr.symbols import Symbols
from indexalg.inversion.derivation import inverse_of
from indexalg.iterators.equivalence import find_difference
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula


def difference_between(
    first: Formula, second: Formula, ranges: Sequence[Span], symbols: Symbols
) -> Point | None:
    """An index where the two differ, or `None` where they are proved equal."""
    for one, other in ((first, second), (second, first)):
        is_identity = other.outputs == tuple(map(index, range(len(ranges))))
        if is_identity and one.stages is not None and _is_round_trip(*one.stages, ranges, symbols):
            return None
    domain = Domain.of(ranges, first.outputs + second.outputs, symbols)
    difference = find_difference(first.outputs, second.outputs, domain)
    return None if difference is None else difference[0]


def _is_round_trip(there: Formula, back: Formula, ranges: Sequence[Span], symbols: Symbols) -> bool:
    """Whether `back` is, as written, the inverse that is derived for `there`."""
    found = Analysis(there, ranges, (), symbols)
    try:
        boxes = [found.spanned_cells(with_offsets) for with_offsets in (True, False)]
        solutions = [found.derive(cells).solution for cells in boxes]
    except IndexAlgError:
        return False
    return any(each is not None and inverse_of(each) == back.outputs for each in solutions)
