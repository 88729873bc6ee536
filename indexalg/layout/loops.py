"""A layout read as a schedule: the loops over its cells, and their text in Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.branches import whole_branch
from indexalg.expr.conditions import Claim, Comparison, disjunction, exprs_of, mapped, parts_of
from indexalg.expr.form import Atom, Expr, Form, atoms_of, constant_of, has_indices, lone_atom
from indexalg.expr.operators import BRANCHES, DIV, INDEX, MAX, MIN, MOD, Operator
from indexalg.expr.printing import Printer, in_full
from indexalg.expr.spelling import CLOSED, Printed, Spelling
from indexalg.expr.symbols import unique_names
from indexalg.layout.facts import LayoutFacts
from indexalg.maps.analysis import Analysis
from indexalg.nests.nest import Nest
from indexalg.nests.statements import Block, Guard, Loop, Program, program_of

# What the text calls, and where each comes from if a size has taken its name.
_MODULES = {
    "range": "builtins",
    "min": "builtins",
    "max": "builtins",
    "isqrt": "math",
    "bisect": "bisect",
}


class Loops:
    """The loops of a layout. Print them for Python, or give them to `emit` for C."""

    def __init__(self, analysis: Analysis, program: Program, has_padding: bool) -> None:
        self._contents = analysis, program, has_padding

    @depth_limited
    def __str__(self) -> str:
        return "\n".join(_PythonText(*self._contents[:2]).lines())

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return f"```python\n{self}\n```"


def contents_of(loops: Loops) -> tuple[Analysis, Program, bool]:
    """The layout, the tree, and whether that visits the padding."""
    return loops._contents  # noqa: SLF001 (as in `analysis_of`)


class LayoutLoops(LayoutFacts):
    def loops(self, *, padding: bool = False, split: bool = False) -> Loops:
        """Write the loops that visit each stored index once, in the order of the cells.

        Args:
            padding: Whether `pad(*cell)` is also called for each padding cell, in that order.
            split: Whether whole tiles get loops of their own, of constant length and with no guard.

        Returns:
            The loops. Their `str` is Python that calls `body(*index)`, with the sizes as free
                names, and `emit` writes them as C.

        Raises:
            NotInjectiveError: Two indices share a cell.
            UndecidedError: No formula for the inverse was found.
            IndexAlgError: As `transformed_shape` does, or an option is not `True` or `False`.

        >>> print(Layout("i -> i // 4, i % 4", ["n"]).loops())
        for i_outer in range((n + 3)//4):
            for i_inner in range(min(n - 4*i_outer, 4)):
                body(4*i_outer + i_inner)
        """
        for name, value in (("padding", padding), ("split", split)):
            if not isinstance(value, int | np.bool_):
                raise IndexAlgError(f"{name} is True or False, not {quoted(value)}")
        with self._analysis.refusals():
            analysis = self._analysis if padding else _in_whole_tiles(self._analysis)
            nest, sizes = nest_of_cells(analysis), analysis.domain.sizes.scope
            return Loops(analysis, program_of(nest, sizes, padding=padding, split=split), padding)


def _in_whole_tiles(analysis: Analysis) -> Analysis:
    """In the shape that it would have without `where`. The exact one may be long, or unknown."""
    formula = analysis.formula
    if not analysis.where or analysis.allocated is not None:
        return analysis
    atoms = [
        atom for expr in formula.outputs for atom in atoms_of([expr]) if has_indices(atom.form)
    ]
    for atom in atoms:
        is_strided = sum(has_indices(factor.form) for factor in atom.factors) == 1
        if atom.op not in (INDEX, DIV, MOD) and not is_strided:
            return analysis  # a packed triangle, say, which fills only its exact shape
    given = analysis.ranges, analysis.domain.sizes.assumptions(), analysis.symbols
    try:
        shape = Analysis(formula, *given).needed_shape
    except IndexAlgError:
        return analysis
    return Analysis(formula, *given, shape, analysis.axis_names, analysis.where)


def nest_of_cells(analysis: Analysis) -> Nest:
    """The cells, the logical index of each, and the condition that it is not padding."""
    inverse, padding = analysis.inverse
    stored = mapped(padding.negated(), _without_branch)
    return Nest(analysis.transformed_shape, inverse.outputs, parts_of(stored, "and"))


def _without_branch(comparison: Comparison) -> Claim:
    """An `or` in `where=` comes back from the inversion as a branch between two constants."""
    atom = lone_atom(comparison.expr - constant_of(comparison.expr))
    if atom is None or atom.op not in BRANCHES:
        return comparison
    test, *sides = whole_branch(atom)
    if not all(isinstance(side, int) for side in sides):
        return comparison
    cases = zip((test, test.negated()), sides)
    return disjunction(
        [c for c, side in cases if comparison.test(side + constant_of(comparison.expr))]
    )


class _PythonText:
    """The sizes keep their names, so a function or an index gives way to a size."""

    def __init__(self, analysis: Analysis, program: Program) -> None:
        self._block, free = program.block, [*analysis.size_names, *analysis.tables]
        called = [*_MODULES, "body", "pad"]
        self._calls = dict(zip(called, unique_names(called, free)))
        taken = [*free, *self._calls.values()]  # the printer's own names avoid these too
        wishes = program.names(analysis.inverse.formula.names)
        self._names = [*unique_names(wishes, taken), *taken]

    def lines(self) -> Iterator[str]:
        for name, module in _MODULES.items():
            if self._calls[name] != name:
                yield f"from {module} import {name} as {self._calls[name]}"
        yield from self._lines(self._block, "")

    def _lines(self, block: Block, indent: str) -> Iterator[str]:
        if not block:
            yield f"{indent}pass"
        for each in block:
            if isinstance(each, Guard):
                exprs = exprs_of([each.claim])
            elif isinstance(each, Loop):
                exprs = [each.start, each.stop, each.step]
                exprs = exprs if each.step > 1 else exprs[:2] if each.start else exprs[1:2]
            else:
                exprs = list(each.point if each.values is None else each.values)
            printer = _LoopPrinter(self._names, exprs, self._calls)
            yield from (indent + definition for definition in printer.definitions())
            if isinstance(each, Guard):
                yield f"{indent}if {printer.claim(each.claim)}:"
                yield from self._lines(each.body, f"{indent}    ")
                if each.otherwise:
                    yield f"{indent}else:"
                    yield from self._lines(each.otherwise, f"{indent}    ")
                continue
            arguments = ", ".join(map(printer.text, exprs))
            if isinstance(each, Loop):
                index = self._names[each.position]
                yield f"{indent}for {index} in {self._calls['range']}({arguments}):"
                yield from self._lines(each.body, f"{indent}    ")
            else:
                function = self._calls["pad" if each.values is None else "body"]
                yield f"{indent}{function}({arguments})"


class _LoopPrinter(Printer):
    def __init__(
        self, names: Sequence[str], exprs: Sequence[Expr], calls: Mapping[str, str]
    ) -> None:
        super().__init__(names, exprs, in_full)
        self._calls = calls

    def terms(self, expr: Form) -> list[tuple[int, list[Expr]]]:
        """A bound reads `j - 8*i_outer`, with no sign in front."""
        terms = super().terms(expr)
        first = next((k for k, (number, _) in enumerate(terms) if number > 0), 0)
        return [terms.pop(first), *terms]

    def spelling(self, op: Operator) -> Spelling:
        function, bracket, rest = op.text.template.partition("(")
        return op.text._replace(template=self._calls.get(function, function) + bracket + rest)

    def operation(self, atom: Atom) -> Printed:
        if atom.op not in (MIN, MAX):
            return super().operation(atom)
        operands = list(atom.args)  # min(min(a, b), c) reads min(a, b, c)
        while (first := lone_atom(operands[0])) and first.op == atom.op:
            operands[:1] = first.args
        return Printed(
            f"{self._calls[atom.op.symbol]}({', '.join(map(self.text, operands))})", CLOSED
        )
