"""The shape rule: the range of each output, read as written.

People store arrays in these shapes, so nothing here may depend on what the simplifier can prove.
Proofs only choose between formulas that have the same value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from indexalg.algebra.bitwise import maximum, minimum
from indexalg.algebra.cases import proves_by_cases
from indexalg.algebra.deciding import is_proved
from indexalg.algebra.division import floordiv
from indexalg.algebra.domain import Domain
from indexalg.algebra.rewriting import readable, rewrite, shortest, simplify_all
from indexalg.algebra.scope import Scope
from indexalg.algebra.sizes import Sizes, Span
from indexalg.algebra.totality import defined_everywhere
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.conditions import FALSE, Comparison
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    has_indices,
    linear,
    lone_atom,
    size,
    size_atom,
    uses_of_all,
)
from indexalg.expr.operators import BIT_LENGTH, DIV, INDEX, ISQRT, MOD, OR, POW2, XOR
from indexalg.expr.printing import expr_text, point_text
from indexalg.expr.tables import TableOperator, is_lookup
from indexalg.iterators.bounding import Bounder
from indexalg.iterators.extremes import greatest, sampled_greatest, where_greatest
from indexalg.limits import MAX_QUICKLY_SAMPLED_SIZES

Ends = tuple[Expr, Expr]  # the least and the greatest value

ExactSpans = Callable[[Sequence[Expr], Sequence[Span | None], Domain], list[Span]]

_EMPTY_EXTENT = "an extent of 0"  # no caller's size can have this name


class ShapeRule:
    """Bounds expressions over `domain` by the rule's intervals, where they apply."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.scope = domain.sizes_with_points()  # the ends of a term hold no index
        self._ends: dict[Atom, Ends | None] = {}

    def ends(self, expr: Expr) -> Ends | None:
        """The least and the greatest value, term by term."""
        if isinstance(expr, Form) and expr.atom and not expr.uses & USES_SIZES:
            return self.atom_ends(expr.atom)
        strides, lo = linear(expr)
        hi = lo
        for atom, stride in strides.items():
            if (ends := self.atom_ends(atom)) is None:
                return None
            least, most = stride * ends[0], stride * ends[1]
            if type(stride) is not int or stride < 0:
                least, most = self._ordered(least, most, stride)
            lo, hi = lo + least, hi + most
        return lo, hi

    def span(self, expr: Expr) -> Span | None:
        """From the least value to past the greatest, or so that the last stride is whole."""
        if (
            isinstance(expr, Form)
            and expr.atom
            and expr.uses > USES_SIZES
            and not expr.atom.factors
        ):
            ends = self.atom_ends(expr.atom)
            return None if ends is None else (ends[0], ends[1] + 1)
        if (ends := self.ends(expr)) is None:
            return None
        scope, lo, stops, strides = self.scope, ends[0], [ends[1] + 1], linear(expr)[0]
        if list(strides.values()) == [1]:
            return lo, stops[0]
        origin = minimum(scope, lo, 0) if lo else 0
        for atom, stride in strides.items():
            least, most = self.atom_ends(atom) or (0, 0)
            step = abs(stride) if isinstance(stride, int) else maximum(scope, stride, -stride)
            stop = origin + step * (most - least + 1)
            if len(stops) == 1 and isinstance(gain := stop - stops[0], int):
                stops[0] = stop if gain > 0 else stops[0]
            elif not any(scope.proves(other - stop) for other in stops):
                stops = [other for other in stops if not scope.proves(stop - other)] + [stop]
        stop = stops.pop()
        for other in stops:
            stop = maximum(scope, other, stop)
        return lo, stop

    def _ordered(self, first: Expr, second: Expr, scale: Expr) -> Ends:
        """The ends of an interval, after it was multiplied or divided by `scale`."""
        sign = scale if isinstance(scale, int) else self.scope.sign(scale)
        if sign:
            return (first, second) if sign > 0 else (second, first)
        return minimum(self.scope, first, second), maximum(self.scope, first, second)

    def atom_ends(self, atom: Atom) -> Ends | None:
        if atom.op == INDEX:
            return self.domain.starts[atom.position], self.domain.stops[atom.position] - 1
        if atom not in self._ends:
            self._ends[atom] = self._operator_ends(atom)
        return self._ends[atom]

    def _operator_ends(self, atom: Atom) -> Ends | None:
        if atom.op not in (DIV, MOD):
            return self._other_ends(atom)
        scope, (operand, divisor) = self.scope, atom.args
        if isinstance(divisor, Form) and has_indices(divisor):
            return None
        is_positive = divisor > 0 if isinstance(divisor, int) else scope.proves(divisor)
        if atom.op == MOD:
            if is_positive:
                return 0, divisor - 1
            return minimum(scope, divisor + 1, 0), maximum(scope, divisor - 1, 0)
        if (ends := self.ends(operand)) is None:
            return None
        first = floordiv(scope, ends[0], divisor) if ends[0] else 0
        second = floordiv(scope, ends[1], divisor)
        return (first, second) if is_positive else self._ordered(first, second, divisor)

    def _other_ends(self, atom: Atom) -> Ends | None:
        if isinstance(atom.op, TableOperator) and is_lookup(atom.op):
            return atom.op.table.ends
        if atom.op == ISQRT and (ends := self.ends(atom.args[0])) is not None:
            least, most = (apply(ISQRT, maximum(self.scope, end, 0)) for end in ends)
            return least, most
        return self._bit_ends(*atom.args) if atom.op in (XOR, OR) else None

    def _bit_ends(self, left: Expr, right: Expr) -> Ends | None:
        scope, first, second = self.scope, self.ends(left), self.ends(right)
        if (
            first is None
            or second is None
            or scope.proves(-1 - minimum(scope, first[0], second[0]))
        ):
            return None
        if not scope.proves(first[0]) or not scope.proves(second[0]):
            raise UndecidedError(
                "the shape of a xor or an or depends on whether an operand can be negative, "
                "which is not known; settle it with assume="
            )
        for top, other in ((first[1], second[1]), (second[1], first[1])):
            if isinstance(other, int) and (not other & (other + 1) or scope.proves(top - other)):
                block = 1 << other.bit_length()
                return 0, block * floordiv(scope, top, block) + block - 1
        small, large = minimum(scope, first[1], second[1]), maximum(scope, first[1], second[1])
        return 0, rewrite(scope, OR, large, apply(POW2, apply(BIT_LENGTH, small)) - 1)


def interval_spans(outputs: Sequence[Expr], rule: ShapeRule) -> list[Span | None]:
    """Where only some indices are stored, intervals apply to nothing but a remainder."""
    if not rule.domain.where:
        return list(map(rule.span, outputs))
    atoms = map(lone_atom, outputs)
    return [rule.span(atom.form) if atom and atom.op == MOD else None for atom in atoms]


def exact_spans(
    outputs: Sequence[Expr], spans: Sequence[Span | None], domain: Domain
) -> list[Span]:
    if domain.where and is_proved(domain, FALSE):
        return [span or (0, 0) for span in spans]  # no index is stored
    return [
        span or _exact_span(k, output, domain)
        for k, (output, span) in enumerate(zip(outputs, spans))
    ]


def output_spans(
    outputs: Sequence[Expr], rule: ShapeRule, exact: ExactSpans = exact_spans
) -> list[Span]:
    """The range of each output by the shape rule. `exact` fills in where that has no intervals."""
    domain = rule.domain
    if domain.is_empty:
        return _spans_when_empty(outputs, domain)
    found = interval_spans(outputs, rule)
    spans = exact(outputs, found, domain) if None in found else cast("list[Span]", found)
    if not rule.scope.assumed and not domain.where:
        return spans
    # At sizes that leave no index, a formula may divide by 0 or take the root of -1.
    sizes = domain.sizes.scope
    safe = [defined_everywhere(span, sizes) if uses_of_all(span) else span for span in spans]
    return _not_below_zero([(start, stop) for start, stop in safe], domain)


def _not_below_zero(spans: list[Span], domain: Domain) -> list[Span]:
    """Where a symbolic extent may be 0, the formula of a stop may fall under its start."""
    sizes = domain.sizes.scope
    if not domain.where and all(sizes.proves(extent - 1) for extent in domain.extents):
        return spans
    sizes = sizes.assuming([Comparison(extent) for extent in domain.extents])
    stops = [maximum(sizes, stop, minimum(sizes, start, 0)) for start, stop in spans]
    return [(minimum(sizes, start, stop), stop) for (start, _), stop in zip(spans, stops)]


def _spans_when_empty(outputs: Sequence[Expr], domain: Domain) -> list[Span]:
    """What the formulas for a symbolic extent give at 0."""
    stand_in = size_atom(_EMPTY_EXTENT)
    stops = [a + size(_EMPTY_EXTENT) if a == b else b for a, b in zip(domain.starts, domain.stops)]
    allowed = Sizes({**domain.sizes.limits, stand_in: (1, None)}, domain.sizes.condition)
    symbolic = Domain(domain.starts, stops, allowed)
    rule, sizes = ShapeRule(symbolic), domain.sizes.scope
    spans: list[Span] = []
    for output in outputs:
        formula = rule.span(output)
        if formula is None:
            most = greatest(symbolic, output)
            formula = 0, 0 if most is None else most + 1
        start, stop = simplify_all(sizes, substitute(formula, {stand_in: 0}))
        stop = maximum(sizes, stop, 0)
        spans.append((minimum(sizes, start, stop), stop))
    return spans


def _exact_span(number: int, output: Expr, domain: Domain) -> Span:
    if (part := domain.along_axes_of([output])).static([output]):
        domain = Domain(part.starts, part.stops, where=part.where)  # no size matters to it
    most = greatest(domain, output)
    least = _least(output, domain) if most is not None else None
    if most is None or least is None:
        way_out = "give the sizes as integers, or wrap" if domain.sizes else "wrap"
        raise UndecidedError(
            f"intervals do not apply to output {number}, and its exact bounds were not found; "
            f"{way_out} it in a % that bounds it, or give a Layout its transformed_shape"
        )
    return least, most + 1


def _least(output: Expr, domain: Domain) -> Expr | None:
    if domain.where and is_proved(domain, Comparison(output)):
        return 0  # only a layout has such a domain, and its shape starts at 0
    if (negated := greatest(domain, -output)) is not None:
        return -negated
    scope = domain.scope()
    return 0 if proves_by_cases(scope, output) else Bounder(domain).ends(output)[0]


def tight_spans(
    outputs: Sequence[Expr], rule: ShapeRule, box: Sequence[Sequence[Expr]]
) -> list[Span]:
    """The least box that can be shown to hold the image. `box` has the rule's starts and stops."""
    domain, scope, spans = rule.domain, rule.domain.scope(), list(zip(*box))
    if domain.is_empty:
        return [(start, start) for start, _ in spans]
    tight = []
    for output, (start, stop) in zip(outputs, spans):
        if rule.ends(output) is None and not domain.where:
            tight.append((start, stop))  # these are exact already
            continue
        least, most = (None if domain.where else rule.ends(output)) or (start, stop - 1)
        tight.append(
            (
                -_tight_end(-output, -least, domain, scope),
                _tight_end(output, most, domain, scope) + 1,
            )
        )
    return tight


def _tight_end(output: Expr, loose: Expr, domain: Domain, scope: Scope) -> Expr:
    try:
        return _tighter(output, loose, domain, scope)
    except IndexAlgError:
        return loose  # the work passed a limit


def _tighter(output: Expr, loose: Expr, domain: Domain, scope: Scope) -> Expr:
    if (exact := greatest(domain, output)) is not None:
        return exact
    simple = shortest(scope, output)
    candidates = [scope.bound(simple, 1)]
    for atom, stride in linear(simple)[0].items():
        if atom.op == MOD and scope.proves(stride) and all(map(scope.proves, atom.args)):
            candidates.append(scope.bound(simple + stride * (atom.args[0] - atom.form), 1))
    for candidate in candidates:
        loose = loose if candidate is None else minimum(scope, candidate, loose)
    return loose


def tight_shape(
    outputs: Sequence[Expr], rule: ShapeRule, box: Sequence[Sequence[Expr]]
) -> tuple[Expr, ...]:
    """The least shape that holds the image. A bound that is seen not to be the least is refused."""
    domain = rule.domain
    if domain.is_empty or (domain.where and is_proved(domain, FALSE)):
        return (0,) * len(outputs)
    starts, stops = zip(*tight_spans(outputs, rule, box)) if outputs else ((), ())
    check_not_negative(outputs, starts, domain)
    for axis, (output, stop) in enumerate(zip(outputs, stops)):
        for sizes, most in sampled_greatest(domain, output):
            if evaluate([stop], (), sizes)[0] > most + 1:
                raise UndecidedError(
                    f"the least extent of axis {axis} was not found; {expr_text(stop)} holds the "
                    "map, so give transformed_shape with that"
                )
    return readable([maximum(domain.sizes.scope, stop, 0) for stop in stops])


def check_not_negative(outputs: Sequence[Expr], starts: Sequence[Expr], domain: Domain) -> None:
    """Refuse unless no output goes below 0, where an array starts."""
    for number, (output, start) in enumerate(zip(outputs, starts)):
        if not start or domain.is_empty or domain.sizes.scope.proves(start):
            continue
        scope = domain.scope()
        if scope.proves(start) or proves_by_cases(scope, output):
            continue
        if proves_by_cases(scope, shortest(scope, output)):
            continue
        if is_proved(domain, Comparison(output)):
            continue
        for sizes, box, (bound,) in domain.instances([output], MAX_QUICKLY_SAMPLED_SIZES):
            point = where_greatest(box, -bound)
            if point is not None and (value := evaluate([bound], point)[0]) < 0:
                way_out = (
                    "add an offset, bound the sizes with assume=" if sizes else "add an offset"
                )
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
