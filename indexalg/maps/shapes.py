"""The transformed shape of a map: by the shape rule, or as tight as is proved.

Where the rule has no intervals for an output, it asks for the exact ends. Those come from
`maximize`, from a count, or from the inverse, which says whether the far side of a box is reached.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import cast

from indexalg.algebra.domain.counting import count_where
from indexalg.algebra.domain.deciding import is_proved
from indexalg.algebra.domain.domain import Domain, from_zero
from indexalg.algebra.domain.sizes import Span, sized_divisors
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.simplify.bitwise import maximum, minimum
from indexalg.algebra.simplify.polynomials import exact_quotient
from indexalg.algebra.simplify.rewriting import readable, shortest, simplify_all
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import digit, for_indices, substitute, substituted_claim
from indexalg.expr.conditions import FALSE, Claim, Comparison, conjunction, disjunction, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    divisions,
    has_indices,
    index,
    size,
    size_atom,
    size_names,
    uses_of_all,
)
from indexalg.expr.printing import expr_text, point_text
from indexalg.expr.tables import TableOperator, declared_in, end_of
from indexalg.inversion.derivation import derive
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.extreme_points import where_greatest
from indexalg.iterators.extremes import Bounder, Maximum, maximize, sampled_greatest, without_caps
from indexalg.iterators.shape_rule import ShapeRule, interval_spans
from indexalg.limits import MAX_CORNERS, MAX_QUICKLY_SAMPLED_SIZES

_EMPTY_EXTENT = "an extent of 0"  # no caller's size can have this name


def output_spans(outputs: Sequence[Expr], rule: ShapeRule) -> list[Span]:
    """The range of each output by the shape rule: its intervals, or else the exact ends."""
    domain = rule.domain
    if domain.sizes.tables and declared_in([*outputs, *exprs_of(domain.where)]):
        return _spans_for_any_entries(outputs, domain)
    if domain.is_empty:
        return _spans_when_empty(outputs, domain)
    known = interval_spans(outputs, rule)
    spans = _exact_spans(outputs, known, domain) if None in known else cast("list[Span]", known)
    if not rule.scope.assumed and not domain.where:
        return spans
    # At sizes that leave no index, a formula may divide by 0 or take the root of -1.
    sizes = domain.sizes.scope
    safe = [defined_everywhere(span, sizes) if uses_of_all(span) else span for span in spans]
    return _not_below_zero([(start, stop) for start, stop in safe], domain)


def _spans_for_any_entries(outputs: Sequence[Expr], domain: Domain) -> list[Span]:
    """Each lookup in a declared table counts as an index of its own, on the whole box."""
    stops, unknown = list(domain.stops), {}
    indices: dict[Atom, Expr] = {}
    for atom in reversed(atoms_of(outputs)):
        if isinstance(atom.op, TableOperator) and not atom.op.is_known:
            if atom not in atoms_of(substitute(outputs, indices)):
                continue
            if (end := end_of(atom.op)) is None:  # under a `%`, say, it needs none
                end = size(name := f"the greatest of {atom.op.table.text}")
                unknown[name] = atom.op.table.text
            indices[atom] = index(len(stops))
            stops.append(end + 1)
    sizes = domain.sizes.extended(dict.fromkeys(map(size_atom, unknown), (0, None)))
    box = Domain([*domain.starts, *[0] * len(indices)], stops, sizes)
    if not unknown:
        return output_spans(substitute(outputs, indices), ShapeRule(box))
    with contextlib.suppress(UndecidedError):
        spans = output_spans(substitute(outputs, indices), ShapeRule(box))
        if unknown.keys().isdisjoint(size_names([*itertools.chain(*spans)])):
            return spans
    raise UndecidedError(
        f"the table {' or '.join(unknown.values())} has no bound; "
        "declare it with below=, or give a Layout its transformed_shape"
    )


def _not_below_zero(spans: list[Span], domain: Domain) -> list[Span]:
    """Where a symbolic extent may be 0, the formula of a stop may fall under its start."""
    sizes = domain.sizes.scope
    if not domain.where and all(sizes.is_positive(extent) for extent in domain.extents):
        return spans
    sizes = sizes.assuming([Comparison(extent) for extent in domain.extents])
    stops = [maximum(sizes, stop, minimum(sizes, start, 0)) for start, stop in spans]
    return [(minimum(sizes, start, stop), stop) for (start, _), stop in zip(spans, stops)]


def _spans_when_empty(outputs: Sequence[Expr], domain: Domain) -> list[Span]:
    """What the formulas for a symbolic extent give at 0."""
    stand_in = size_atom(_EMPTY_EXTENT)
    stops = [a + size(_EMPTY_EXTENT) if a == b else b for a, b in zip(domain.starts, domain.stops)]
    allowed = domain.sizes.extended({stand_in: (1, None)})
    symbolic = Domain(domain.starts, stops, allowed)
    rule, sizes = ShapeRule(symbolic), domain.sizes.scope
    spans: list[Span] = []
    for output in outputs:
        formula = rule.span(output)
        if formula is None:
            most, is_exact = maximize(symbolic, output)
            formula = 0, most + 1 if most is not None and is_exact else 0
        start, stop = simplify_all(sizes, substitute(formula, {stand_in: 0}))
        stop = maximum(sizes, stop, 0)
        spans.append((minimum(sizes, start, stop), stop))
    return spans


def _exact_spans(
    outputs: Sequence[Expr], spans: Sequence[Span | None], domain: Domain
) -> list[Span]:
    """`spans`, with the exact range of each output that has none."""
    if domain.where and is_proved(domain, FALSE):
        return [span or (0, 0) for span in spans]  # no index is stored
    if domain.sizes and not domain.where:
        for wider in _wider_domains(outputs, spans, domain):
            with attempt(3 / 5, is_extra=wider is domain), contextlib.suppress(IndexAlgError):
                if box := _by_inverse(outputs, spans, wider):
                    return box
    return [spans[k] or _exact_span(k, output, domain) for k, output in enumerate(outputs)]


def _exact_span(number: int, output: Expr, domain: Domain) -> Span:
    if (part := domain.along_axes_of([output])).static([output]):
        domain = Domain(part.starts, part.stops, where=part.where)  # no size matters to it
    most, is_exact = _maximum(domain, output)
    least = _least(output, domain) if is_exact else None
    if most is None or least is None:
        way_out = "give the sizes as integers, or wrap" if domain.sizes else "wrap"
        raise UndecidedError(
            f"intervals do not apply to output {number}, and its exact bounds were not found; "
            f"{way_out} it in a % that bounds it, or give a Layout its transformed_shape"
        )
    return least, most + 1


def _maximum(domain: Domain, output: Expr) -> Maximum:
    greatest = Maximum(None, False)
    # Points seldom serve a digit whose place is a size, and may use up the budget in trying.
    is_hard = sized_divisors(list(filter(has_indices, [output, *exprs_of(domain.where)])))
    with attempt(0.99, is_extra=True) if is_hard else contextlib.nullcontext():
        greatest = maximize(domain, output)
    top = None if greatest.is_exact else _by_count(domain, output)
    return greatest if top is None else Maximum(top, True)


def _by_count(domain: Domain, output: Expr) -> Expr | None:
    """If `n` indices have distinct values, and all values lie in `range(n)`, one is `n - 1`.

    Those are all the indices, or the ones at which a digit that `output` drops is 0.
    """
    if not domain.sizes or not divisions(output):
        return None
    for where in _counted_conditions(domain, output):
        with contextlib.suppress(IndexAlgError), attempt(3 / 4):
            part = domain.with_where(where).along_axes_of([output])
            top, samples = part.count - 1, sampled_greatest(domain, output)
            if any(evaluate([top], (), sizes) != (most,) for sizes, most in samples):
                continue
            past = conjunction([*domain.where, Comparison(output - top - 1)])
            passing = count_where(domain.sizes_with_points(), domain.starts, domain.stops, past)
            if passing == 0 and is_proved(domain, Comparison(output)):
                table = DigitMap([output], domain.sizes.scope)
                if derive(table, ShapeRule(part), domain.with_box([0], [top + 1]), True).solution:
                    return top
    return None


def _counted_conditions(domain: Domain, output: Expr) -> Iterator[Sequence[Claim]]:
    if domain.where:
        yield domain.where
    for source, places in DigitMap.within([output], domain.scope()).cuts().items():
        for low, high in itertools.pairwise(places):
            if extent := exact_quotient(high, low):
                yield [*domain.where, Comparison(digit(source, low, extent), "==")]


def _least(output: Expr, domain: Domain) -> Expr | None:
    if domain.where and is_proved(domain, Comparison(output)):
        return 0  # only a layout has such a domain, and its shape starts at 0
    negated, is_exact = maximize(domain, -output)
    if not is_exact and is_proved(domain, Comparison(output)):
        return 0
    return None if negated is None else -negated


def _wider_domains(
    outputs: Sequence[Expr], spans: Sequence[Span | None], domain: Domain
) -> Iterator[Domain]:
    """`domain`, and then the same without caps, if that leaves the rule's intervals as they are."""
    yield domain
    if (wider := without_caps(domain)) is not domain:
        with contextlib.suppress(IndexAlgError):
            if interval_spans(outputs, ShapeRule(wider)) == list(spans):
                yield wider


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
    open_axes = [axis for axis, span in enumerate(spans) if span is None]
    sides = [(axis, end) for axis in open_axes for end in (box[axis][0], box[axis][1] - 1)]
    return box if _reaches_sides(outputs, domain, box, sides) else None


def _reaches_sides(
    outputs: Sequence[Expr], domain: Domain, box: Sequence[Span], sides: Sequence[tuple[int, Expr]]
) -> bool:
    """Whether each side, an axis and one of its ends, is proved to have a corner that is reached.

    It is hard to name the index at which a ragged map is greatest. But `box` holds the image, so
    the padding of the inverse says whether a cell is reached.
    """
    table, cells = DigitMap(outputs, domain.sizes.scope), domain.with_box(*zip(*box))
    solution = derive(table, ShapeRule(domain), cells, gives_up_early=True).solution
    if solution is None:
        return False
    is_reached = conjunction([each.comparison for each in solution.requirements])
    ends = [dict.fromkeys((start, stop - 1)) for start, stop in box]
    corners = list(itertools.islice(itertools.product(*ends), MAX_CORNERS))
    for axis, end in dict.fromkeys(sides):
        side = [substituted_claim(is_reached, for_indices(c)) for c in corners if c[axis] == end]
        if not is_proved(domain, disjunction(side)):
            return False
    return True


def tight_spans(
    outputs: Sequence[Expr], rule: ShapeRule, box: Sequence[Sequence[Expr]]
) -> list[Span]:
    """The least box that can be shown to hold the image. `box` has the rule's starts and stops."""
    if rule.domain.is_empty:
        return [(start, start) for start in box[0]]
    return [
        (-_tightest(-output, -start, rule)[0], _tightest(output, stop - 1, rule)[0] + 1)
        for output, start, stop in zip(outputs, *box)
    ]


def tight_shape(
    outputs: Sequence[Expr], rule: ShapeRule, box: Sequence[Sequence[Expr]]
) -> tuple[Expr, ...]:
    """The least shape that holds the image. One that is not proved to be the least is refused."""
    domain = rule.domain
    if domain.is_empty or (domain.where and is_proved(domain, FALSE)):
        return (0,) * len(outputs)
    check_not_negative(outputs, box[0], domain)
    tops = [_tightest(output, stop - 1, rule) for output, stop in zip(outputs, box[1])]
    stops = [top + 1 for top, _ in tops]
    unsure = [(axis, top) for axis, (top, is_exact) in enumerate(tops) if not is_exact]
    if unsure and not _reaches_sides(outputs, domain, from_zero(stops), unsure):
        axis, top = unsure[0]
        raise UndecidedError(
            f"the least extent of axis {axis} was not found; {expr_text(top + 1)} holds the "
            "map, so give transformed_shape with that"
        )
    return readable([maximum(domain.sizes.scope, stop, 0) for stop in stops])


def _tightest(output: Expr, loose: Expr, rule: ShapeRule) -> tuple[Expr, bool]:
    """A bound on `output` that is at most `loose`, the shape rule's, and whether it is reached."""
    if not rule.domain.sizes.tables and interval_spans([output], rule) == [None]:
        return loose, True  # without intervals, the rule has already taken the exact ends
    domain, ends = rule.domain, rule.ends(output)
    loose = loose if ends is None or domain.where else ends[1]
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):  # the work may pass a limit
        bound, is_exact = _maximum(domain, output)
        if bound is not None:
            return bound if is_exact else minimum(rule.scope, bound, loose), is_exact
    return loose, False


def check_not_negative(outputs: Sequence[Expr], starts: Sequence[Expr], domain: Domain) -> None:
    """Refuse unless no output goes below 0, where an array starts."""
    for number, (output, start) in enumerate(zip(outputs, starts)):
        if not start or domain.is_empty or domain.sizes.scope.proves(start):
            continue
        scope = domain.scope()
        forms = dict.fromkeys([output, shortest(scope, output)])
        if scope.proves(start) or any(is_proved(domain, Comparison(each)) for each in forms):
            continue
        for sizes, box, (bound,) in domain.instances([output], MAX_QUICKLY_SAMPLED_SIZES):
            point = where_greatest(box, -bound)
            if point is not None and (value := evaluate([bound], point)[0]) < 0:
                way_out = "add an offset" + (", bound the sizes with assume=" if sizes else "")
                raise IndexAlgError(
                    f"output {number} goes negative: it is {value} at the index "
                    f"{point_text(point, sizes)}; {way_out}, or ask for map_ranges"
                )
            if point is not None and not sizes:
                break
        else:
            raise UndecidedError(
                f"output {number} cannot be shown not to go negative; "
                "bound the sizes with assume=, or ask for map_ranges"
            )
