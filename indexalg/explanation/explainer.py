"""Put a derivation into words: the digits, the shape, the inverse, and the padding or a collision.

Only the facts that a result rests on become steps, each after those that it used.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from indexalg.algebra.simplify.rewriting import readable
from indexalg.budget import OutOfBudgetError
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.explanation.notation import (
    COMMA,
    NOTHING,
    Notation,
    Phrase,
    equation,
    joined,
    name,
    say,
    words,
)
from indexalg.explanation.steps import Explanation, Step
from indexalg.expr.conditions import FALSE, Claim, comparisons_in
from indexalg.expr.form import Atom, Expr, has_indices, index, is_index, linear, lone_atom, node
from indexalg.expr.operators import DIV, INDEX, ISQRT, MOD
from indexalg.expr.tables import TableOperator
from indexalg.inversion.collisions import Collision
from indexalg.inversion.state import Fact, Requirement, is_given, needed_for, output_number
from indexalg.maps.analysis import Analysis

_REASONS = {
    "subtract": "take away what is known",
    "scale": "divide by the stride",
    "decode": "the smaller terms never carry into the larger",
    "join": "neighbouring digits make a wider one",
    "xor": "a second xor undoes the first",
    "disjoint": "the operands share no bit, so they add",
    "lift": "what is unknown spans one period at most",
    "unit": "undo the factor, modulo the period",
    "bit": "one bit of it, as an equation over GF(2)",
    "add bits": "in the xor of these, the other bits cancel",
    "bits": "put the bits together",
    "high bits": "the xor leaves the higher bits alone",
    "constant": "it has only this value",
    "simplify": "by the ranges of the indices",
    "refine": "cut overlapping digits apart",
    "reduce": "take the remainder of both sides",
    "linear": "eliminate a shared term",
    "remainders": "the Chinese remainder theorem",
    "round": "the steps are too long to share a quotient",
    "guard": "the same, tidied and defined on the padding too",
    "restate": "the same",
    "root": "the last row that starts at or before the value, by the quadratic formula",
    "search": "the last row that starts at or before the value",
    "table": "list its values, and look the cell up",
    "stored": "it holds of every index that is stored",
    "cases": "choose the case whose image holds the cell",
}
_PADDING_REASONS = {
    "stride": "these cells lie between the strides",
    "agree": "in these cells it contradicts the other facts",
    "case": "no case reaches these cells",
    "table": "the table has no entry for these cells",
    "where": "these cells give an index that is not stored",
    "empty": "the logical shape is empty",
    "round trip": "the inverse gives no index that maps back to these cells",
}


def layout_latex(analysis: Analysis) -> str:
    """The map, over the shape that it takes and the one that it gives, where that is known."""
    show = Notation(analysis.formula.names)
    shapes = say("shape {}", show.row(analysis.shape))
    with contextlib.suppress(IndexAlgError):
        shapes = joined([shapes, show.row(analysis.transformed_shape)], Phrase(" -> ", r" \to "))
    mapping = show.mapping(analysis.formula)
    return show.printer.where(mapping.latex, show.assuming(shapes, analysis.condition).latex)


def explain(analysis: Analysis) -> Explanation:
    try:
        derivation = analysis.derivation
        if derivation.collision or not (derivation.solution or analysis.formula.supplied):
            return _Explainer(analysis, analysis.cell_names).unsolved()
        return _Explainer(analysis, analysis.inverse.formula.names).solved()
    except OutOfBudgetError:
        raise  # the inverse may be known, and only too long to explain
    except UndecidedError as refusal:
        return _Explainer(analysis).given_up(refusal.cause)


class _Explainer:
    """Collects the steps of one explanation."""

    def __init__(self, analysis: Analysis, cell_names: Sequence[str] = ()) -> None:
        self._analysis = analysis
        self._logical = Notation(_apart_from(cell_names, analysis))
        self._transformed = Notation(cell_names, r"\sigma")
        self._steps: list[Step] = []
        self._numbers: dict[Fact, int] = {}  # of the step that states each fact

    def solved(self) -> Explanation:
        analysis, (inverse, padding) = self._analysis, self._analysis.inverse
        solution, is_supplied = analysis.derivation.solution, analysis.formula.supplied is not None
        indices = () if solution is None or is_supplied else solution.indices
        requirements = _round_trips(padding) if solution is None else solution.requirements
        self._begin([*indices, *[each.fact for each in requirements if each.fact is not None]])
        result = say("so the inverse is {}", self._transformed.mapping(inverse))
        reason = say("as supplied, and proved to undo the map" if is_supplied else "")
        self._add("inverse", "inverse", result, reason, self._citing(indices))
        parts = list(map(self._add_padding, requirements))
        with contextlib.suppress(UndecidedError):  # how many meet a condition may have no formula
            self._add_count(analysis.padding_count, parts)
        return self._finish()

    def unsolved(self) -> Explanation:
        derivation = self._analysis.derivation
        self._begin([*derivation.known, *derivation.stuck])
        names = joined([name(self._logical.names[k]) for k in derivation.unknown], COMMA)
        stuck = self._citing(derivation.stuck)
        if derivation.collision is None:
            reason = say("no rule goes further, and no collision was found")
            self._add("inverse", "undecided", say("still unknown: {}", names), reason, stuck)
        else:
            self._add("inverse", "stuck", say("no rule gives {}", names), NOTHING, stuck)
            self._add_collision(derivation.collision)
        return self._finish()

    def given_up(self, cause: str) -> Explanation:
        """For a derivation that ended before there was a record of its steps."""
        unknown = say("still unknown: the inverse and the padding")
        self._add("inverse", "undecided", unknown, words(cause))
        return self._finish()

    def _add(
        self, section: str, rule: str, result: Phrase, reason: Phrase, used: Sequence[int] = ()
    ) -> int:
        number = len(self._steps) + 1
        self._steps.append(Step(number, section, rule, tuple(sorted(set(used))), result, reason))
        return number

    def _citing(self, facts: Sequence[Fact]) -> list[int]:
        return [self._numbers[fact] for fact in facts]

    def _begin(self, results: Sequence[Fact]) -> None:
        self._add_digits()
        self._add_shape()
        for fact in needed_for(results):
            self._add_fact(fact)

    def _finish(self) -> Explanation:
        show, domain = self._logical, self._analysis.domain
        title = say(
            "{} on the shape {}", show.mapping(self._analysis.formula), show.row(domain.stops)
        )
        title = show.assuming(title, domain.sizes.assumptions())
        definitions = show.printer.definitions + self._transformed.printer.definitions
        return Explanation(title, self._steps, definitions)

    def _add_digits(self) -> None:
        """A step for each row of the digit map that is not a whole index."""
        show = self._logical
        for source in self._analysis.digit_map.sources.values():
            for atom, digit in {
                row.atom: row.digit for row in source.digits if row.atom.args
            }.items():
                result, parts = show(atom.form), [show(digit.place), show(digit.source)]
                if digit.extent is None:
                    reason = say("place {} of {}, and all above", *parts)
                else:
                    reason = say("place {} of {}, with {} values", *parts, show(digit.extent))
                self._add("digits", "digit", result, reason)

    def _add_shape(self) -> None:
        analysis, show, used = self._analysis, self._logical, []
        for output, extent in zip(analysis.outputs, analysis.needed_shape):
            bounds = show.within(0, output, extent)
            used.append(self._add("shape", "bounds", bounds, self._why_extent(output, extent)))
        reason = NOTHING
        if analysis.transformed_shape != analysis.needed_shape:
            reason = say("as asked for; the map needs only {}", show.row(analysis.needed_shape))
        result = say("so the transformed shape is {}", show.row(analysis.transformed_shape))
        self._add("shape", "shape", result, reason, used)

    def _why_extent(self, output: Expr, extent: Expr) -> Phrase:
        analysis, show = self._analysis, self._logical
        if analysis.domain.is_empty:
            return say("the formula for any extent, at an extent of 0")
        if not has_indices(output):
            return say("it is constant")
        if (ends := analysis.shape_rule.ends(output)) is None:
            return say("by its exact bounds, as intervals do not apply")
        least, most = ends
        if (atom := lone_atom(output)) is not None and not atom.factors:
            clauses = [self._why_at_most(atom, most)]
        else:
            clauses = [say("term by term, it is at most {}", show.tidy(most))]
            if not analysis.scope.proves(most + 1 - extent):
                clauses.append(self._whole_stride(output, extent))
        if analysis.scope.is_positive(least):
            clauses.append(say("it starts at {}, but a shape starts at 0", show.tidy(least)))
        return joined(clauses, say("; "))

    def _why_at_most(self, atom: Atom, most: Expr) -> Phrase:
        show = self._logical
        if atom.op == INDEX:
            return say("the extent of {}", show(atom.form))
        if atom.op == MOD:
            return say("a remainder takes all of its {} values", show(atom.args[1]))
        if atom.op == DIV and (ends := self._analysis.shape_rule.ends(atom.args[0])) is not None:
            if self._analysis.scope.proves(atom.args[1]):
                top = readable([ends[1]])[0]
                quotient = show(node(DIV, top, atom.args[1]))
                if isinstance(most, int):
                    quotient = equation(quotient, show(most))
                return say("{} is at most {}, giving {}", show(atom.args[0]), show(top), quotient)
            return say("the bounds of {}, divided", show(atom.args[0]))
        if isinstance(atom.op, TableOperator):
            source = "entries" if atom.op.is_known else "promises"
            return say(f"by the table's {source}, it is at most {{}}", show.tidy(most))
        if atom.op == ISQRT:
            return say("the bounds of {}, rooted", show(atom.args[0]))
        return say("it may set any bit of either operand, so it is at most {}", show.tidy(most))

    def _whole_stride(self, output: Expr, extent: Expr) -> Phrase:
        """Why the axis goes on past its greatest value."""
        scope, tidy = self._analysis.scope, self._logical.tidy
        for atom, stride in linear(output)[0].items():
            if (ends := self._analysis.shape_rule.atom_ends(atom)) is not None:
                count, step = ends[1] - ends[0] + 1, stride * (scope.sign(stride) or 1)
                if scope.proves(step * count - extent) and scope.proves(extent - step * count):
                    return say(
                        "the last of {} strides of {} is kept whole", tidy(count), tidy(step)
                    )
        return say("the last stride of its widest term is kept whole")

    def _add_fact(self, fact: Fact) -> None:
        reason = f"output {output_number(fact)}" if is_given(fact) else _REASONS.get(fact.rule, "")
        why = words(reason)
        if fact.case:
            why = say(
                "{}, where {}", why, joined(map(self._logical.claim, fact.case), say(" and "))
            )
        elif is_given(fact) and is_index(fact.expr):
            why = say("{} passes it through", why)
        result = equation(self._logical(fact.expr), self._transformed.tidy(fact.value))
        self._numbers[fact] = self._add("inverse", fact.rule, result, why, self._citing(fact.used))

    def _add_collision(self, collision: Collision) -> None:
        show = self._logical
        points = [show.row(point) for point in (collision.first, collision.second, collision.cell)]
        result = say("{} and {} both land in {}", *points)
        if collision.sizes:
            sizes = [equation(name(size), show(value)) for size, value in collision.sizes.items()]
            result = say("{} when {}", result, joined(sizes, COMMA))
        self._add("inverse", "collision", result, say("the map is not injective"))

    def _add_padding(self, requirement: Requirement) -> int:
        comparison, reason, fact = requirement
        is_constant = isinstance(comparison.expr, int)
        where = say("every cell") if is_constant else self._transformed.claim(comparison.negated())
        used = [] if fact is None else [self._numbers[fact]]
        return self._add("padding", reason, where, self._why_padding(reason, fact), used)

    def _why_padding(self, reason: str, fact: Fact | None) -> Phrase:
        show, domain = self._logical, self._analysis.domain
        if reason != "range" or fact is None:
            return words(_PADDING_REASONS.get(reason, ""))
        if fact.atom is None or fact.atom.op != INDEX:
            return say("these cells give a value that {} never takes", show(fact.expr))
        start, stop = domain.starts[fact.atom.position], domain.stops[fact.atom.position]
        return say("these cells break {}", show.within(start, fact.expr, stop))

    def _add_count(self, count: Expr, parts: Sequence[int]) -> None:
        show, reason = self._logical, NOTHING
        cells = show.tidy(self._analysis.cells.count)
        if parts:
            verb = "is" if count == 1 else "are"
            result = say(f"so {{}} of the {{}} cells {verb} padding", show(count), cells)
        else:
            result, indices = say("no cell is padding"), show.tidy(self._analysis.domain.count)
            reason = say("as {} cells hold {} indices", cells, indices)
        self._add("padding", "count", result, reason, parts)


def _round_trips(padding: Claim) -> list[Requirement]:
    """The padding of a supplied inverse, which no derivation accounts for."""
    comparisons = [each for each in comparisons_in(padding) if each != FALSE]
    return [Requirement(each.negated(), "round trip") for each in comparisons]


def _apart_from(cell_names: Sequence[str], analysis: Analysis) -> list[str]:
    """The logical names, with a prime on one that also names a size or a different output."""
    outputs = dict(zip(cell_names, analysis.outputs))
    return [
        f"{each}'"
        if each in analysis.size_names or outputs.get(each, index(k)) != index(k)
        else each
        for k, each in enumerate(analysis.formula.names)
    ]
