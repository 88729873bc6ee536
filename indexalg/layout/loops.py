"""A layout read as a schedule: the loops over its cells, and their text in Python."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from indexalg.budget import attempt, depth_limited
from indexalg.errors import IndexAlgError, UndecidedError, quoted
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.branches import whole_branch
from indexalg.expr.conditions import (
    Claim,
    Comparison,
    compare,
    disjunction,
    exprs_of,
    mapped,
    parts_of,
    tidied,
)
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    constant_of,
    divisions,
    has_indices,
    lone_atom,
)
from indexalg.expr.operators import BRANCHES, DIV, INDEX, ISQRT, MAX, MIN, MOD, Operator
from indexalg.expr.printing import Printer, in_full
from indexalg.expr.spelling import CLOSED, Printed, Spelling
from indexalg.expr.symbols import unique_names
from indexalg.expr.tables import TableOperator, is_lookup
from indexalg.inversion.collisions import Access, rises_in_order
from indexalg.layout.facts import LayoutFacts
from indexalg.limits import MAX_CORNER_ORDERS
from indexalg.maps.analysis import Analysis
from indexalg.maps.binding import keeping_sizes
from indexalg.maps.table_binding import with_rubbish
from indexalg.nests.nest import Nest, always_defined, reordered
from indexalg.nests.statements import Block, Guard, Loop, Program, Visit, program_of

# What the text calls, and where each comes from if a size has taken its name.
_MODULES = {
    "range": "builtins",
    "min": "builtins",
    "max": "builtins",
    "isqrt": "math",
    "bisect": "bisect",
}


class Contents(NamedTuple):
    """The loops of `program` run over the cells, or else over the logical axes in `order`."""

    analysis: Analysis
    program: Program
    has_padding: bool
    order: tuple[int, ...] | None = None

    def own_names(self, cells: Sequence[str], indices: Sequence[str]) -> list[str]:
        return list(cells) if self.order is None else [indices[axis] for axis in self.order]

    def cell_and_index(self, visit: Visit) -> tuple[Sequence[Expr], Sequence[Expr] | None]:
        """Padding has no index."""
        if self.order is None or visit.values is None:
            return visit
        return visit.values, [visit.point[self.order.index(k)] for k in range(len(self.order))]


class Loops:
    """The loops of a layout. Print them for Python, or give them to `emit` for C."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @depth_limited
    def __str__(self) -> str:
        return "\n".join(_PythonText(self._contents).lines())

    __repr__ = __str__

    def _repr_markdown_(self) -> str:
        return f"```python\n{self}\n```"


def contents_of(loops: Loops) -> Contents:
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
            UndecidedError: The loops need a formula for the inverse, and none was found.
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
            needs_search = not padding and _needs_a_search(analysis)
            if needs_search and (by_rows := _over_indices(analysis)):
                return Loops(by_rows)
            nest, sizes = nest_of_cells(analysis), analysis.domain.sizes.scope
            program = program_of(nest, sizes, padding=padding, split=split)
            may_be_pitched = program.runs and not (needs_search or padding or split)
            if may_be_pitched and _only_fuses(analysis) and (by_rows := _over_indices(analysis)):
                return Loops(by_rows)
            return Loops(Contents(analysis, program, padding))


def _in_whole_tiles(analysis: Analysis) -> Analysis:
    """In the shape that it would have without `where`. The exact one may be long, or unknown."""
    if not analysis.where or analysis.allocated is not None:
        return analysis
    for atom in atoms_of(analysis.formula.outputs):
        is_strided = sum(has_indices(factor.form) for factor in atom.factors) == 1
        if has_indices(atom.form) and atom.op not in (INDEX, DIV, MOD) and not is_strided:
            return analysis  # a packed triangle, say, which fills only its exact shape
    unrestricted = replace(analysis, condition=analysis.domain.sizes.assumptions(), where=())
    try:
        whole = replace(unrestricted, allocated=unrestricted.needed_shape, where=analysis.where)
    except IndexAlgError:
        return analysis
    return keeping_sizes(whole, [analysis])


def _needs_a_search(analysis: Analysis) -> bool:
    """Whether a cell takes a root or a search to find its row, or no formula is known for that."""
    if analysis.derivation.solution is None:
        return analysis.derivation.collision is None
    ops = [atom.op for atom in atoms_of(analysis.inverse.formula.outputs) if has_indices(atom.form)]
    return any(op == ISQRT or (isinstance(op, TableOperator) and not is_lookup(op)) for op in ops)


def _only_fuses(analysis: Analysis) -> bool:
    outputs = analysis.outputs
    return len(outputs) < len(analysis.shape) and not any(map(divisions, outputs))


def _over_indices(analysis: Analysis) -> Contents | None:
    """Loops over the logical indices, if those meet the cells in order. They need no inverse."""
    domain, rank = analysis.domain, len(analysis.shape)
    access = Access(analysis.outputs, domain)
    orders = itertools.islice(itertools.permutations(range(rank)), MAX_CORNER_ORDERS)
    with contextlib.suppress(IndexAlgError), attempt(1 / 2, is_extra=True):
        for order in filter(functools.partial(rises_in_order, access), orders):
            box = domain.box.scope()
            where = always_defined(analysis.where, box)
            nest = Nest(domain.extents, analysis.outputs, where)
            program = program_of(reordered(nest, order), domain.sizes.scope)
            return Contents(analysis, program, False, order)
    return None


def nest_of_cells(analysis: Analysis) -> Nest:
    """The cells, the logical index of each, and the condition that it is not padding."""
    inverse, padding = analysis.inverse
    stored = mapped(padding.negated(), _without_branch)
    nest = Nest(analysis.transformed_shape, inverse.outputs, parts_of(stored, "and"))
    if not (doubtful := with_rubbish(analysis)):
        return nest

    def build(op: Operator, *args: Expr) -> Expr:
        if not isinstance(op, TableOperator) or op.table not in doubtful:
            return apply(op, *args)
        if not is_lookup(op):
            raise UndecidedError(
                f"these loops would search {op.table.text}, which may hold rubbish that no stored "
                "index reads; bind it first"
            )
        return apply(op.table.peek, *args)

    # The inverse took the promises for granted, but a loop meets the unread entries too.
    ends = zip(inverse.outputs, analysis.shape)
    within = [claim for at, n in ends for claim in (Comparison(at), compare(at, "<", n))]
    nest = nest._replace(where=tuple(tidied([*within, *nest.where])))
    return nest.with_exprs(substitute(nest.exprs, {}, build))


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

    def __init__(self, contents: Contents) -> None:
        analysis, program = contents[:2]
        self._contents, free = contents, [*analysis.size_names, *analysis.tables]
        called = [*_MODULES, "body", "pad"]
        self._calls = dict(zip(called, unique_names(called, free)))
        taken = [*free, *self._calls.values()]  # the printer's own names avoid these too
        wishes = program.names(contents.own_names(analysis.cell_names, analysis.formula.names))
        self._names = [*unique_names(wishes, taken), *taken]

    def lines(self) -> Iterator[str]:
        for name, module in _MODULES.items():
            if self._calls[name] != name:
                yield f"from {module} import {name} as {self._calls[name]}"
        yield from self._lines(self._contents.program.block, "")

    def _lines(self, block: Block, indent: str) -> Iterator[str]:
        if not block:
            yield f"{indent}pass"
        for each in block:
            yield from (indent + line for line in self._head(each))
            if not isinstance(each, Visit):
                yield from self._lines(each.body, f"{indent}    ")
            if isinstance(each, Guard) and each.otherwise:
                yield f"{indent}else:"
                yield from self._lines(each.otherwise, f"{indent}    ")

    def _head(self, statement: Loop | Guard | Visit) -> list[str]:
        """Its own line, after any definitions."""
        if isinstance(statement, Guard):
            printer = _LoopPrinter(self._names, exprs_of([statement.claim]), self._calls)
            return [*printer.definitions(), f"if {printer.claim(statement.claim)}:"]
        if isinstance(statement, Loop):
            position, start, stop, step, _ = statement
            arguments = [start, stop, step] if step > 1 else [start, stop] if start else [stop]
            line = f"for {self._names[position]} in {self._calls['range']}({{}}):"
        else:
            cell, index = self._contents.cell_and_index(statement)
            arguments = list(cell if index is None else index)
            line = f"{self._calls['pad' if index is None else 'body']}({{}})"
        printer = _LoopPrinter(self._names, arguments, self._calls)
        return [*printer.definitions(), line.format(", ".join(map(printer.text, arguments)))]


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
