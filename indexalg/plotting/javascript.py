"""Forms as JavaScript, on `BigInt`, so that no value is rounded or cut to 32 bits.

The helpers are in `formulas.js`. Each has a value for every operand, so a part that is
named may be computed even where no branch takes it. No name in the code comes from a user.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from string import ascii_lowercase

from indexalg.algebra.prove.scope import Scope
from indexalg.codegen.printing import CodePrinter, Language, Module, Namespace
from indexalg.expr.form import Expr, index_atom, size_atom
from indexalg.expr.operators import BIT_LENGTH, DIV, ISQRT, MAX, MIN, MOD, POW2, Operator
from indexalg.expr.spelling import Dialect, Helper, Spelling, call, enclosing
from indexalg.expr.tables import TableOperator

_HELPERS = {
    DIV: "floorDiv",
    MOD: "floorMod",
    MIN: "min",
    MAX: "max",
    POW2: "pow2",
    BIT_LENGTH: "bitLength",
    ISQRT: "isqrt",
}
# Bit operators and branches are spelled as in C.
JAVASCRIPT = Language(
    Dialect("c", operators={op.node: call(name, op.arity) for op, name in _HELPERS.items()}),
    definition="const {name} = {value};",
)


def _array(values: Iterable[int]) -> str:
    return f"[{','.join([f'{value}n' for value in values])}]"


class _Printer(CodePrinter):
    def number(self, value: int) -> str:
        return f"{value}n"


class Script(Module):
    """Functions of an array of indices and an array of the `sizes`, and the tables they share."""

    language = JAVASCRIPT

    def __init__(self, sizes: Sequence[str]) -> None:
        super().__init__("", [])
        self._sizes = {size_atom(name): f"s[{k}]" for k, name in enumerate(sizes)}

    def namespace(self) -> Namespace:
        return Namespace(str, ())

    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        assert isinstance(op, TableOperator), "the dialect spells every other operator"
        name = f"table{self.tables.setdefault(op.table, len(self.tables))}"
        if name not in self.helpers:
            shape, entries = _array(op.table.entries.shape), _array(op.table.entries.flat)
            self.helpers[name] = f"const {name} = new Table({shape}, {entries});"
        operands = ", ".join([f"${letter}" for letter in ascii_lowercase[: op.arity]])
        return enclosing(f"{name}.{op.node.lower()}({operands})", op.arity)

    def function(self, exprs: Sequence[Expr], rank: int = 0) -> str:
        """It returns an array with the value of each of `exprs`, which have `rank` indices."""
        variables = {index_atom(k): f"x[{k}]" for k in range(rank)} | self._sizes
        printer = _Printer(self, self.namespace(), variables, exprs, Scope({}))
        values = ", ".join(map(printer.text, exprs))
        return " ".join(["(x, s) => {", *printer.statements, f"return [{values}]; }}"])
