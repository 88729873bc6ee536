"""Why each axis of the transformed shape is as long as it is, by the shape rule."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.algebra.rewriting import readable
from indexalg.explanation.notation import Notation, Phrase, equation, joined, say, within
from indexalg.explanation.steps import Steps
from indexalg.expr.form import Atom, Expr, has_indices, linear, node
from indexalg.expr.operators import DIV, INDEX, MOD
from indexalg.iterators.shape_rule import Ends
from indexalg.maps.analysis import Analysis


def add_shape(steps: Steps, found: Analysis, allocated: Sequence[Expr], show: Notation) -> None:
    reasons, used = _Reasons(found, show), []
    for output, extent in zip(found.outputs, found.needed_shape):
        bounds = within(show(0), show(output), show(extent))
        used.append(steps.add("shape", "bounds", bounds, reasons.why(output, extent)))
    reason = say("")
    if tuple(allocated) != found.needed_shape:
        reason = say("as asked for; the map needs only {}", show.row(found.needed_shape))
    steps.add(
        "shape", "shape", say("so the transformed shape is {}", show.row(allocated)), reason, used
    )


class _Reasons:
    def __init__(self, found: Analysis, show: Notation) -> None:
        self._found = found
        self._show = show
        self._rule = found.shape_rule

    def _size(self, expr: Expr) -> Phrase:
        return self._show(readable([expr])[0])

    def _terms(self, output: Expr) -> list[tuple[Atom, Expr, Ends]]:
        """The atom, the stride and the atom's ends, for each term that intervals bound."""
        terms = [(atom, k, self._rule.atom_ends(atom)) for atom, k in linear(output)[0].items()]
        return [(atom, stride, ends) for atom, stride, ends in terms if ends is not None]

    def why(self, output: Expr, extent: Expr) -> Phrase:
        if self._found.domain.is_empty:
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
        if self._found.scope.proves(ends[0] - 1):
            clauses.append(say("it starts at {}, but a shape starts at 0", self._size(ends[0])))
        return joined(clauses, say("; "))

    def _of_atom(self, atom: Atom, most: Expr) -> Phrase:
        show = self._show
        if atom.op == INDEX:
            return say("the extent of {}", show(atom.form))
        if atom.op == MOD:
            return say("a remainder takes all of its {} values", show(atom.args[1]))
        if atom.op == DIV and (ends := self._rule.ends(atom.args[0])) is not None:
            if self._found.scope.proves(atom.args[1]):
                top = readable([ends[1]])[0]
                quotient = show(node(DIV, top, atom.args[1]))
                if isinstance(most, int):
                    quotient = equation(quotient, show(most))
                return say("{} is at most {}, giving {}", show(atom.args[0]), show(top), quotient)
            return say("the bounds of {}, divided", show(atom.args[0]))
        return say("it may set any bit of either operand, so it is at most {}", self._size(most))

    def _whole_stride(
        self, terms: Sequence[tuple[Atom, Expr, tuple[Expr, Expr]]], most: Expr, extent: Expr
    ) -> list[Phrase]:
        """Why the axis goes on past its greatest value, if it does."""
        scope = self._found.scope
        if scope.proves(most + 1 - extent):
            return []
        for _, stride, (least, greatest) in terms:
            count, step = greatest - least + 1, stride * (scope.sign(stride) or 1)
            if scope.proves(step * count - extent) and scope.proves(extent - step * count):
                template = "the last of {} strides of {} is kept whole"
                return [say(template, self._size(count), self._size(step))]
        return [say("the last stride of its widest term is kept whole")]
