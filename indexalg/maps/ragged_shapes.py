"""Exact shapes of ragged maps at symbolic sizes."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence

from indexalg.algebra.deciding import is_proved
from indexalg.algebra.domain import Domain
from indexalg.algebra.sizes import Sizes, Span
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_indices, substituted_claim
from indexalg.expr.conditions import Comparison, conjunction, disjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, terms_of
from indexalg.inversion.derivation import derive
from indexalg.iterators.bounding import Bounder
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.extremes import sampled_greatest
from indexalg.iterators.shape_rule import ShapeRule, exact_spans, interval_spans
from indexalg.limits import MAX_CORNERS


def exact_spans_of_injective(
    outputs: Sequence[Expr], spans: Sequence[Span | None], domain: Domain
) -> list[Span]:
    """`exact_spans`, by way of the inverse where the map is symbolic and has one.

    It is hard to name the index at which a ragged map is greatest. But once a box is proved to
    hold the image, the padding says whether a cell on each of its far sides is reached.
    """
    if domain.sizes and not domain.where:
        with attempt(1 / 2, is_extra=True):
            if found := _by_inverse(outputs, spans, domain):
                return found
        with attempt(1 / 2, is_extra=True), contextlib.suppress(IndexAlgError):
            if found := _at_any_size(outputs, spans, domain):
                return found
    return exact_spans(outputs, spans, domain)


def _at_any_size(
    outputs: Sequence[Expr], spans: Sequence[Span | None], domain: Domain
) -> list[Span] | None:
    """Caps such as `n < 2**31` lead proofs astray, and what is exact without them is with them."""
    sizes = domain.sizes
    rest = [clause for clause in sizes.condition if not all(map(_is_cap, clause))]
    if len(rest) == len(sizes.condition):
        return None
    wider = Domain(domain.starts, domain.stops, Sizes(sizes.limits, rest))
    own = interval_spans(outputs, ShapeRule(wider))
    return _by_inverse(outputs, spans, wider) if own == list(spans) else None


def _is_cap(comparison: Comparison) -> bool:
    return comparison.relation == ">=" and all(k < 0 for k in terms_of(comparison.expr).values())


def _by_inverse(
    outputs: Sequence[Expr], spans: Sequence[Span | None], domain: Domain
) -> list[Span] | None:
    bounder, box = Bounder(domain), []
    for output, span in zip(outputs, spans):
        least, most = (span[0], span[1] - 1) if span else bounder.ends(output)
        if least is None or most is None:
            return None
        samples = [] if span else sampled_greatest(domain, output)
        if any(evaluate([most], (), sizes)[0] != value for sizes, value in samples):
            return None
        box.append((least, most + 1))
    cells = domain.with_box(*zip(*box))
    derivation = derive(
        DigitMap(outputs, domain.sizes.scope), ShapeRule(domain), cells, gives_up_early=True
    )
    if derivation.solution is None:
        return None
    is_reached = conjunction([each.comparison for each in derivation.solution.requirements])
    ends = [dict.fromkeys((start, stop - 1)) for start, stop in box]
    corners = list(itertools.islice(itertools.product(*ends), MAX_CORNERS))
    for axis in [axis for axis, span in enumerate(spans) if span is None]:
        for end in ends[axis]:
            side = [
                substituted_claim(is_reached, for_indices(c)) for c in corners if c[axis] == end
            ]
            if not is_proved(domain, disjunction(side)):
                return None
    return box
