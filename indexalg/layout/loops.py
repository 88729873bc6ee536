"""A layout read as a schedule: the loops over its cells, and their text in Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.branches import whole_branch
from indexalg.expr.conditions import Claim, Comparison, disjunction, exprs_of, mapped, parts_of
from indexalg.expr.form import Atom, Expr, constant_of, lone_atom
from indexalg.expr.operators import BRANCHES, MAX, MIN
from indexalg.expr.printing import Printer, in_full
from indexalg.expr.spelling import CLOSED, Printed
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
        self.analysis, self.program, self.has_padding = analysis, program, has_padding

    @depth_limited
    def __str__(self) -> str:
        return "\n".join(_PythonText(self).lines())

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return f"```python\n{self}\n```"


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
            if value not in (True, False):
                raise IndexAlgError(f"{name} is True or False, not {quoted(value)}")
        analysis = self._analysis
        with analysis.refusals():
            nest, sizes = nest_of_cells(analysis), analysis.domain.sizes.scope
            return Loops(analysis, program_of(nest, sizes, padding=padding, split=split), padding)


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

    def __init__(self, loops: Loops) -> None:
        analysis, self._block = loops.analysis, loops.program.block
        free = [*analysis.size_names, *[table.name for table in ()]]
        called = [*_MODULES, "body", "pad"]
        self._free = dict(zip(free, unique_names(free, ())))
        self._calls = dict(zip(called, unique_names(called, self._free.values())))
        taken = [*self._free.values(), *self._calls.values()]
        wishes = loops.program.names(analysis.inverse.formula.names)
        self._names = [*unique_names(wishes, taken), *taken]

    def lines(self) -> Iterator[str]:
        for name, module in _MODULES.items():
            if self._calls[name] != name:
                yield f"from {module} import {name} as {self._calls[name]}"
        yield from self._lines(self._block, "")

    def _printer(self, exprs: Sequence[Expr]) -> Printer:
        return _LoopPrinter(self._names, exprs, self._free, self._calls)

    def _call(self, function: str, exprs: Sequence[Expr]) -> str:
        return f"{self._calls[function]}({', '.join(map(self._printer(exprs).text, exprs))})"

    def _lines(self, block: Block, indent: str) -> Iterator[str]:
        if not block:
            yield f"{indent}pass"
        for each in block:
            if isinstance(each, Loop):
                ends = [each.start, each.stop, each.step]
                ends = ends if each.step > 1 else ends[:2] if each.start else ends[1:2]
                yield f"{indent}for {self._names[each.position]} in {self._call('range', ends)}:"
                yield from self._lines(each.body, f"{indent}    ")
            elif isinstance(each, Guard):
                yield f"{indent}if {self._printer(exprs_of([each.claim])).claim(each.claim)}:"
                yield from self._lines(each.body, f"{indent}    ")
                if each.otherwise:
                    yield f"{indent}else:"
                    yield from self._lines(each.otherwise, f"{indent}    ")
            elif each.values is None:
                yield indent + self._call("pad", each.point)
            else:
                yield indent + self._call("body", each.values)


class _LoopPrinter(Printer):
    def __init__(
        self,
        names: Sequence[str],
        exprs: Sequence[Expr],
        free: Mapping[str, str],
        calls: Mapping[str, str],
    ) -> None:
        super().__init__(names, exprs, in_full)
        self._free, self._calls = free, calls

    def variable(self, atom: Atom) -> str:
        return self._free[atom.name] if atom.name else super().variable(atom)

    def operation(self, atom: Atom) -> Printed:
        printed = super().operation(atom)
        function, _, operands = printed.text.partition("(")
        if function not in _MODULES or printed.binding != CLOSED:
            return printed
        name, first = self._calls[function], lone_atom(atom.args[0])
        if (
            atom.op in (MIN, MAX)
            and first
            and first.op == atom.op
            and operands.startswith(f"{name}(")
        ):
            inner = self.text(first.form)  # min(min(a, b), c) reads min(a, b, c)
            if operands.startswith(inner):
                return Printed(inner[:-1] + operands[len(inner) :], CLOSED)
        return Printed(f"{name}({operands}", CLOSED)
