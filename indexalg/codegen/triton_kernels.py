"""The kernel of a Triton packer. A program takes one block of the iterations of a copy's loops."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.codegen.copies import TILE, Copy, schedule_of
from indexalg.codegen.printing import CodePrinter
from indexalg.codegen.python_source import TritonModule, python_function
from indexalg.codegen.routines import width_of
from indexalg.expr.arithmetic import ceiling_division
from indexalg.expr.conditions import Comparison, compare, comparisons_in
from indexalg.expr.form import Expr, has_indices, index_atom, size_atom
from indexalg.expr.spelling import CLOSED, SUM
from indexalg.expr.tables import declared_in

_BLOCK = TILE * TILE  # iterations
# Triton writes a function of the kernel's parameters, in which these names mean something else.
_OF_THE_LAUNCHER = "backend", "options", "params", "specialization", "specialize_impl"


class Kernels(TritonModule):
    def __init__(self, prefix: str, exprs: Iterable[Expr], declared: Container[str]) -> None:
        super().__init__(f"{prefix}_jit", exprs)
        self._declared = declared
        self._kernels: list[str] = []

    def functions(self) -> list[str]:
        return [f"@triton.jit\n{each}" for each in (*self.helpers.values(), *self._kernels)]

    def add(self, copy: Copy) -> tuple[str, Expr]:
        """The name of a new kernel, and how many programs it takes."""
        nest, loops = schedule_of(copy)
        count, box = math.prod(nest.extents), copy.box(nest.extents)
        offsets, where = defined_everywhere(nest.values, box), nest.where
        if declared_in(offsets):  # an entry that breaks its promise must not reach past an array
            for offset, side in zip(offsets, (copy.source, copy.target)):
                if declared_in([offset]):
                    where += Comparison(offset), compare(offset, "<", math.prod(side.shape))
        exprs = (
            *offsets,
            *[side for c in where for each in comparisons_in(c) for side in each.sides()[::2]],
        )
        domain = Domain((0,) * len(loops), nest.extents, copy.sizes)
        width = width_of(domain, box, (*exprs, count + _BLOCK), copy.suffix)

        names = self.namespace()
        names.reserve(_OF_THE_LAUNCHER)
        variables = names.parameters(loops, copy.free)
        source, target, lane, inside = map(names.fresh, ("source", "target", "lane", "inside"))
        free = [variables[size_atom(name)] for name in copy.free]
        of_sizes = CodePrinter(self, names, variables, (), box, width)
        integer = of_sizes.integer
        lines = [
            f"{x} = tl.cast({x}, {integer})"
            for n, x in zip(copy.free, free)
            if n not in self._declared
        ]
        lines += [
            f"{lane} = tl.cast(tl.program_id(0), {integer})*{_BLOCK} + tl.arange(0, {_BLOCK})",
            f"{inside} = {lane} < {of_sizes.at_least(count, SUM)}",
        ]
        for loop in reversed(range(len(loops))):
            x, extent = variables[index_atom(loop)], of_sizes.at_least(nest.extents[loop], CLOSED)
            lines.append(f"{x}, {lane} = {lane} % {extent}, {lane} // {extent}")
        printer = CodePrinter(self, names, variables, exprs, box, width)
        # Triton's interpreter fails on the `&` of a block and a scalar.
        tests = [f"{inside} = tl.where({printer.claim(claim)}, {inside}, False)" for claim in where]
        read, written = [
            printer.at_least(each, CLOSED)
            if has_indices(each)
            else f"0*{lane} + {printer.at_least(each, CLOSED)}"
            for each in offsets
        ]
        lines += [*printer.statements, *tests]
        lines.append(
            f"tl.store({target} + {written}, tl.load({source} + {read}, {inside}), {inside})"
        )
        name = f"_{self.prefix}_{copy.suffix}"
        self._kernels.append(python_function(name, [source, target, *free], lines))
        return name, ceiling_division(count, _BLOCK)
