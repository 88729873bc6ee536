"""Put a derivation into words: the digits, the shape, the inverse, and the padding or a collision.

Only the facts that a result rests on become steps, each after those that it used.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from indexalg.algebra.simplify.rewriting import readable
from indexalg.budget import OutOfBudgetError
from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.explanation.notation import (
    COMMA,
    Notation,
    Phrase,
    equation,
    joined,
    name,
    say,
    within,
    words,
)
from indexalg.explanation.steps import Explanation, Steps
from indexalg.expr.conditions import FALSE, Claim, Comparison, comparisons_in
from indexalg.expr.form import Atom, Expr, has_indices, index, is_index, linear, node
from indexalg.expr.latex import mapping_latex
from indexalg.expr.operators import DIV, INDEX, ISQRT, MOD
from indexalg.expr.printing import abbreviated, map_text
from indexalg.expr.tables import TableOperator
from indexalg.inversion.collisions import Collision
from indexalg.inversion.state import Fact, Requirement, is_given, needed_for, output_number
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.digits import Digit
from indexalg.iterators.shape_rule import Ends
from indexalg.maps.analysis import Analysis, Inverse
from indexalg.maps.formula import Formula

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
}


def _mapping(formula: Formula, show: Notation) -> Phrase:
    return Phrase(
        map_text(show.names, formula.outputs, formula.separators, abbreviated),
        mapping_latex(show.printer, formula.outputs, formula.separators),
    )


def _assuming(phrase: Phrase, condition: Sequence[Claim], show: Notation) -> Phrase:
    if not condition:
        return phrase
    return say("{}, assuming {}", phrase, joined(map(show.claim, condition), words("; ")))


def _layout_title(analysis: Analysis, show: Notation) -> Phrase:
    title = say(
        "{} on the shape {}", _mapping(analysis.formula, show), show.row(analysis.domain.stops)
    )
    return _assuming(title, analysis.domain.sizes.assumptions(), show)


def layout_latex(analysis: Analysis) -> str:
    """The map, over the shape that it takes and the one that it gives, where that is known."""
    show = Notation(analysis.formula.names, r"\tau")
    shapes = say("shape {}", show.row(analysis.shape))
    with contextlib.suppress(IndexAlgError):
        shapes = joined([shapes, show.row(analysis.transformed_shape)], Phrase(" -> ", r" \to "))
    rows = [
        _mapping(analysis.formula, show).latex,
        _assuming(shapes, analysis.condition, show).latex,
    ]
    return show.printer.where(*rows)


def _add_digits(steps: Steps, table: DigitMap, show: Notation) -> None:
    """A step for each row of the digit map that is not a whole index."""
    for source in table.sources.values():
        for atom, digit in {row.atom: row.digit for row in source.digits if row.atom.args}.items():
            steps.add("digits", "digit", show(atom.form), _place(digit, show))


def _place(digit: Digit, show: Notation) -> Phrase:
    source, place = show(digit.source), show(digit.place)
    if digit.extent is None:
        return say("place {} of {}, and all above", place, source)
    return say("place {} of {}, with {} values", place, source, show(digit.extent))


def _add_facts(
    steps: Steps, facts: Sequence[Fact], logical: Notation, cells: Notation
) -> dict[Fact, int]:
    """Add a step for each of `facts`, and return their numbers."""
    numbers: dict[Fact, int] = {}
    for fact in facts:
        reason = words(_REASONS.get(fact.rule, ""))
        if is_given(fact):
            reason = say("output {}", output_number(fact))
        if fact.case:
            where = joined(map(logical.claim, fact.case), words(" and "))
            reason = say("{}, where {}", reason, where)
        elif is_given(fact) and is_index(fact.expr):
            reason = say("{} passes it through", reason)
        result = equation(logical(fact.expr), cells(readable([fact.value])[0]))
        used = [numbers[each] for each in fact.used]
        numbers[fact] = steps.add("inverse", fact.rule, result, reason, used)
    return numbers


def _add_shape(steps: Steps, analysis: Analysis, allocated: Sequence[Expr], show: Notation) -> None:
    reasons, used = _Reasons(analysis, show), []
    for output, extent in zip(analysis.outputs, analysis.needed_shape):
        bounds = within(show(0), show(output), show(extent))
        used.append(steps.add("shape", "bounds", bounds, reasons.why(output, extent)))
    reason = say("")
    if tuple(allocated) != analysis.needed_shape:
        reason = say("as asked for; the map needs only {}", show.row(analysis.needed_shape))
    steps.add(
        "shape", "shape", say("so the transformed shape is {}", show.row(allocated)), reason, used
    )


class _Reasons:
    def __init__(self, analysis: Analysis, show: Notation) -> None:
        self._analysis = analysis
        self._show = show
        self._rule = analysis.shape_rule

    def _size(self, expr: Expr) -> Phrase:
        return self._show(readable([expr])[0])

    def _terms(self, output: Expr) -> list[tuple[Atom, Expr, Ends]]:
        """The atom, the stride and the atom's ends, for each term that intervals bound."""
        terms = [(atom, k, self._rule.atom_ends(atom)) for atom, k in linear(output)[0].items()]
        return [(atom, stride, ends) for atom, stride, ends in terms if ends is not None]

    def why(self, output: Expr, extent: Expr) -> Phrase:
        if self._analysis.domain.is_empty:
            return say("the formula for any extent, at an extent of 0")
        if not has_indices(output):
            return say("it is constant")
        terms, ends = self._terms(output), self._rule.ends(output)
        if ends is None:
            return say("by its exact bounds, as intervals do not apply")
        if [stride for _, stride, _ in terms] == [1] and not linear(output)[1]:
            atom, _, _ = terms[0]
            clauses = [self._of_atom(atom, ends[1])]
        else:
            clauses = [say("term by term, it is at most {}", self._size(ends[1]))]
            clauses += self._whole_stride(terms, ends[1], extent)
        if self._analysis.scope.proves(ends[0] - 1):
            clauses.append(say("it starts at {}, but a shape starts at 0", self._size(ends[0])))
        return joined(clauses, say("; "))

    def _of_atom(self, atom: Atom, most: Expr) -> Phrase:
        show = self._show
        if atom.op == INDEX:
            return say("the extent of {}", show(atom.form))
        if atom.op == MOD:
            return say("a remainder takes all of its {} values", show(atom.args[1]))
        if atom.op == DIV and (ends := self._rule.ends(atom.args[0])) is not None:
            if self._analysis.scope.proves(atom.args[1]):
                top = readable([ends[1]])[0]
                quotient = show(node(DIV, top, atom.args[1]))
                if isinstance(most, int):
                    quotient = equation(quotient, show(most))
                return say("{} is at most {}, giving {}", show(atom.args[0]), show(top), quotient)
            return say("the bounds of {}, divided", show(atom.args[0]))
        if isinstance(atom.op, TableOperator):
            source = "entries" if atom.op.is_known else "promises"
            return say(f"by the table's {source}, it is at most {{}}", self._size(most))
        if atom.op == ISQRT:
            return say("the bounds of {}, rooted", show(atom.args[0]))
        return say("it may set any bit of either operand, so it is at most {}", self._size(most))

    def _whole_stride(
        self, terms: Sequence[tuple[Atom, Expr, tuple[Expr, Expr]]], most: Expr, extent: Expr
    ) -> list[Phrase]:
        """Why the axis goes on past its greatest value, if it does."""
        scope = self._analysis.scope
        if scope.proves(most + 1 - extent):
            return []
        for _, stride, (least, greatest) in terms:
            count, step = greatest - least + 1, stride * (scope.sign(stride) or 1)
            if scope.proves(step * count - extent) and scope.proves(extent - step * count):
                template = "the last of {} strides of {} is kept whole"
                return [say(template, self._size(count), self._size(step))]
        return [say("the last stride of its widest term is kept whole")]


def explain(analysis: Analysis) -> Explanation:
    try:
        derivation, is_supplied = analysis.derivation, analysis.formula.supplied is not None
        if derivation.collision or not (derivation.solution or is_supplied):
            return _Explainer(analysis).unsolved()
        return _Explainer(analysis).solved(analysis.inverse, is_supplied)
    except OutOfBudgetError:
        raise  # the inverse may be known, and only too long to explain
    except UndecidedError as refusal:  # it was given up on before there was a record of steps
        steps, show = Steps(), Notation(analysis.formula.names, r"\tau")
        unknown = say("still unknown: the inverse and the padding")
        steps.add("inverse", "undecided", unknown, words(refusal.cause))
        return Explanation(_layout_title(analysis, show), steps, show.printer.definitions)


class _Explainer:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._cells, self._derivation = (
            analysis,
            analysis.cells,
            analysis.derivation,
        )
        self._steps = Steps()

    def _name_indices(self, cell_names: Sequence[str]) -> None:
        self._logical = Notation(_apart_from(cell_names, self._analysis), r"\tau")
        self._transformed = Notation(cell_names, r"\sigma")

    def solved(self, inverse: Inverse, is_supplied: bool) -> Explanation:
        self._name_indices(inverse.formula.names)
        solution = self._derivation.solution
        indices = () if solution is None or is_supplied else solution.indices
        requirements = (
            [
                Requirement(each.negated(), "round trip")
                for each in comparisons_in(inverse.padding)
                if each != FALSE
            ]
            if solution is None
            else solution.requirements
        )
        numbers = self._begin([*indices, *[r.fact for r in requirements if r.fact is not None]])
        result = say("so the inverse is {}", _mapping(inverse.formula, self._transformed))
        reason = say("as supplied, and proved to undo the map" if is_supplied else "")
        self._steps.add("inverse", "inverse", result, reason, [numbers[fact] for fact in indices])
        parts = [self._add_padding(requirement, numbers) for requirement in requirements]
        with contextlib.suppress(UndecidedError):  # how many meet a condition may have no formula
            self._add_count(self._analysis.padding_count, parts)
        return self._finish()

    def unsolved(self) -> Explanation:
        self._name_indices(self._analysis.cell_names)
        derivation = self._derivation
        numbers = self._begin([*derivation.found, *derivation.stuck])
        names = joined([name(self._logical.names[k]) for k in derivation.unknown], COMMA)
        stuck = [numbers[fact] for fact in derivation.stuck]
        if derivation.collision is None:
            reason = say("no rule goes further, and no collision was found")
            self._steps.add("inverse", "undecided", say("still unknown: {}", names), reason, stuck)
        else:
            self._steps.add("inverse", "stuck", say("no rule gives {}", names), say(""), stuck)
            self._add_collision(derivation.collision)
        return self._finish()

    def _begin(self, results: Sequence[Fact]) -> dict[Fact, int]:
        _add_digits(self._steps, self._analysis.digit_map, self._logical)
        _add_shape(self._steps, self._analysis, self._analysis.transformed_shape, self._logical)
        return _add_facts(self._steps, needed_for(results), self._logical, self._transformed)

    def _finish(self) -> Explanation:
        title = _layout_title(self._analysis, self._logical)
        definitions = self._logical.printer.definitions + self._transformed.printer.definitions
        return Explanation(title, self._steps, definitions)

    def _add_collision(self, collision: Collision) -> None:
        show = self._logical
        points = [show.row(point) for point in (collision.first, collision.second, collision.cell)]
        result = say("{} and {} both land in {}", *points)
        if collision.sizes:
            sizes = [equation(name(size), show(value)) for size, value in collision.sizes.items()]
            result = say("{} when {}", result, joined(sizes, COMMA))
        self._steps.add("inverse", "collision", result, say("the map is not injective"))

    def _add_padding(self, requirement: Requirement, numbers: Mapping[Fact, int]) -> int:
        comparison, reason, fact = requirement
        used = [] if fact is None else [numbers[fact]]
        where = self._where(comparison.negated())
        return self._steps.add("padding", reason, where, self._why_padding(reason, fact), used)

    def _where(self, comparison: Comparison) -> Phrase:
        if isinstance(comparison.expr, int):
            return say("every cell")
        return self._transformed.claim(comparison)

    def _why_padding(self, reason: str, fact: Fact | None) -> Phrase:
        show, domain = self._logical, self._analysis.domain
        if reason == "round trip":
            return say("the inverse gives no index that maps back to these cells")
        if reason != "range" or fact is None:
            return words(_PADDING_REASONS.get(reason, ""))
        if fact.atom is None or fact.atom.op != INDEX:
            return say("these cells give a value that {} never takes", show(fact.expr))
        start, stop = domain.starts[fact.atom.position], domain.stops[fact.atom.position]
        return say("these cells break {}", within(show(start), show(fact.expr), show(stop)))

    def _add_count(self, count: Expr, parts: Sequence[int]) -> None:
        show = self._logical
        cells, indices = [
            show(readable([box.count])[0]) for box in (self._cells, self._analysis.domain)
        ]
        result, reason = (
            say("no cell is padding"),
            say("as {} cells hold {} indices", cells, indices),
        )
        if parts:
            verb = "is" if count == 1 else "are"
            result = say(f"so {{}} of the {{}} cells {verb} padding", show(count), cells)
            reason = say("")
        self._steps.add("padding", "count", result, reason, parts)


def _apart_from(cell_names: Sequence[str], analysis: Analysis) -> list[str]:
    """The logical names, with a prime on one that also names a size or a different output."""
    outputs = dict(zip(cell_names, analysis.outputs))
    return [
        f"{each}'"
        if each in analysis.size_names or outputs.get(each, index(k)) != index(k)
        else each
        for k, each in enumerate(analysis.formula.names)
    ]
