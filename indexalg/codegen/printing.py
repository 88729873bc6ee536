"""Forms as generated code, in which what repeats is computed once.

A language is a `Language` table, and a `Module` that writes the helpers for the operators that the
language lacks. The walk itself is the one that prints text and LaTeX.
"""

from __future__ import annotations

import abc
import copy
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from string import ascii_lowercase
from typing import NamedTuple

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import exponent_of
from indexalg.budget import spend
from indexalg.expr.arithmetic import row_major_offset
from indexalg.expr.conditions import Claim, comparisons_in
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    index_atom,
    lone_atom,
    size_atom,
    uses_of_all,
)
from indexalg.expr.operators import BRANCHES, DIV, MOD, POW2, Operator
from indexalg.expr.printing import Walk, count_uses
from indexalg.expr.spelling import CLOSED, Dialect, Helper, Printed, Spelling, infix
from indexalg.expr.tables import Table, TableOperator, declared_in, tables_in

WIDTH = 100  # of a line
_LONG = 72  # characters: a longer operand gets a statement, as compilers limit their brackets


class Language(NamedTuple):
    dialect: Dialect
    definition: str = "{name} = {value}"
    # The rest is for a language of machine integers, whose division rounds towards zero.
    integer: str = ""  # the type of that many bits
    cast: str = ""
    slash: str = ""


class Namespace:
    """The names in one function. `spell` makes an identifier of the language out of any text."""

    def __init__(self, spell: Callable[[str], str], reserved: Iterable[str]) -> None:
        self._spell = spell
        self._taken = set(reserved)
        self._numbers = itertools.count()

    def fresh(self, wish: str) -> str:
        name = stem = self._spell(wish)
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem.rstrip('_')}_{count}"
        self._taken.add(name)
        return name

    def inner(self) -> Namespace:
        """For one part of the function, whose variables the next part may use again."""
        names = copy.copy(self)
        names._taken = set(self._taken)  # noqa: SLF001 (its own class)
        return names

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def temporary(self) -> str:
        return self.fresh(f"t{next(self._numbers)}")

    def parameters(self, indices: Sequence[str], sizes: Sequence[str]) -> dict[Atom, str]:
        """In call order. Sizes choose first, so that each has one name in every function.

        A declared table is named as a size is.
        """
        named = {size_atom(name): self.fresh(name) for name in sizes}
        return {index_atom(k): self.fresh(name) for k, name in enumerate(indices)} | named


class Module(abc.ABC):
    """What the functions that compute `exprs` share. `widest` is the largest of their widths."""

    language: Language

    def __init__(self, prefix: str, exprs: Iterable[Expr], widest: int = 64) -> None:
        self.prefix = prefix
        self.widest = widest
        constants = [table for table in tables_in(exprs) if table.declaration is None]
        self.tables = {table: number for number, table in enumerate(constants)}
        self.helpers: dict[str, str] = {}  # the source of each that is called, by name

    @abc.abstractmethod
    def namespace(self) -> Namespace:
        """For one function, without the names that a helper may have."""

    @abc.abstractmethod
    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        """Add the helper to `helpers`, and say how it is called.

        That of a declared table first takes the table. On machine integers it then takes the number
        of entries, and a lookup takes one flat position.
        """

    def table_width(self, table: Table) -> int:
        """Of a table's helpers, which functions of both widths share."""
        if table.declaration is not None:
            return 64
        return self.widest if max(map(abs, table.ends)) < 1 << 31 else 64


class CodePrinter(Walk):
    """Prints `exprs`, which must have a value wherever `scope` holds, in integers of `width` bits.

    `statements` gains the definition of each part that gets a name. A form that is no part of
    `exprs` is written out where it stands.
    """

    def __init__(
        self,
        module: Module,
        names: Namespace,
        variables: Mapping[Atom, str],
        exprs: Sequence[Expr],
        scope: Scope,
        width: int = 64,
    ) -> None:
        super().__init__(module.language.dialect)
        self.statements: list[str] = []
        self.integer = module.language.integer.format(width)
        self._module, self._language = module, module.language
        self.names, self._variables = names, variables
        self._scope, self._width = scope, width
        atoms = atoms_of(exprs)
        spend(200 * len(atoms))
        self._uses, self._results = count_uses(exprs, atoms), set(exprs)
        # From the inside out, so that the walk is never deep. A power of two may become a shift.
        for atom in atoms:
            if atom.args and atom.op != POW2:
                self.printed(atom.form)

    def variable(self, atom: Atom) -> str:
        return self._variables[atom]

    def kept(self, expr: Form, printed: Printed) -> Printed:
        uses = self._uses[expr]
        if uses > 1 or (uses and len(printed.text) > _LONG and expr not in self._results):
            printed = self.named(printed)
        self.known[expr] = printed
        return printed

    def named(self, printed: Printed) -> Printed:
        blanks = {"integer": self.integer, "name": self.names.temporary(), "value": printed.text}
        self.statements.append(self._language.definition.format(**blanks))
        return Printed(blanks["name"], CLOSED)

    def operands(self, atom: Atom) -> list[Printed]:
        op = atom.operator
        if not isinstance(op, TableOperator) or op.is_known:
            return list(map(self.printed, atom.args))
        args, shape = atom.args, op.table.shape
        if self.integer:
            args = math.prod(shape), row_major_offset(args, shape)
        return [
            Printed(self._variables[size_atom(op.table.text)], CLOSED),
            *map(self.printed, args),
        ]

    def by_helper(self, op: Operator, helper: Helper, operands: list[Printed]) -> Spelling:
        return self._module.helper(op, helper, self._width)

    def operation(self, atom: Atom) -> Printed:
        op, is_machine = atom.operator, bool(self.integer)
        if is_machine and op in (DIV, MOD) and (plain := self._machine_division(atom)):
            return plain
        spelling, operands = self.spelling(op), self.operands(atom)
        if isinstance(spelling, Helper):
            spelling = self.by_helper(op, spelling, operands)
        if is_machine and op in BRANCHES and self._width == 64 and not uses_of_all(atom.args[2:]):
            operands[2] = self._typed(operands[2])  # two constants would choose their own type
        template = spelling.template.replace("$integer", self.integer)
        printed = spelling._replace(template=template).filled(operands, self.dialect.brackets)
        is_wider = (
            isinstance(op, TableOperator) and self._module.table_width(op.table) > self._width
        )
        return self._typed(printed) if is_wider and is_machine else printed

    def _typed(self, printed: Printed) -> Printed:
        return Printed(self._language.cast.format(integer=self.integer, value=printed.text), CLOSED)

    def _machine_division(self, atom: Atom) -> Printed | None:
        """Shifts and masks round down as Python does; `/` and `%` do so on no negative operand."""
        operand, divisor = atom.args
        if (shift := _exponent_of_two(divisor)) is not None:
            symbol, right = (">>", shift) if atom.op == DIV else ("&", divisor - 1)
        elif self._scope.proves(operand) and self._scope.proves(divisor):
            symbol, right = self._language.slash if atom.op == DIV else "%", divisor
        else:
            return None
        left = self.printed(operand)
        if symbol == ">>" and isinstance(operand, int):
            left = self._typed(left)  # a shift has its left side's width
        return infix(f"$a {symbol} $b").filled([left, self.printed(right)], self.dialect.brackets)


def _exponent_of_two(expr: Expr) -> Expr | None:
    """`k`, if `expr` is `1 << k`."""
    atom = lone_atom(expr)
    return atom.args[0] if atom is not None and atom.op == POW2 else exponent_of(expr)


def sides_of(claims: Iterable[Claim]) -> list[Expr]:
    """The expressions that are printed for them."""
    comparisons = [each for claim in claims for each in comparisons_in(claim)]
    return [side for each in comparisons for side in each.sides()[::2]]


def read_by(exprs: Sequence[Expr]) -> set[Atom]:
    """The variables that the code of `exprs` reads on machine integers, and their other atoms."""
    tables = declared_in(exprs)
    shapes = [extent for table in tables.values() for extent in table.shape]
    return {*atoms_of([*exprs, *shapes]), *map(size_atom, tables)}


def wrapped(text: str, indent: str) -> list[str]:
    """`textwrap` is slow on millions of entries, and here any space will do for a break."""
    lines, start = [], 0
    while len(text) - start > WIDTH - len(indent):
        stop = text.rindex(" ", start, start + WIDTH - len(indent))
        lines.append(indent + text[start:stop])
        start = stop + 1
    return [*lines, indent + text[start:]]


def position_in(table: Table) -> str:
    """Where the entry at `a`, `b` and so on lies, when the rows follow each other."""
    strides = [stride // table.entries.itemsize for stride in table.entries.strides]
    return " + ".join([x if k == 1 else f"{k}*{x}" for k, x in zip(strides, ascii_lowercase)])
