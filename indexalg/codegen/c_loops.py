"""A tree of loops as C statements, and a layout's loops around the caller's own statements."""

from __future__ import annotations

import abc
import re
import textwrap
from collections.abc import Sequence
from string import ascii_lowercase

from indexalg.algebra.prove.scope import Scope
from indexalg.codegen.c_source import (
    DECLARED_LOOKUP,
    KEYWORDS,
    Header,
    c_array,
    c_name,
    indented,
    pointer_to,
    steps_of_helper,
    stop_at_overflow,
    unused_in,
)
from indexalg.codegen.overflow import ceiling_of
from indexalg.codegen.printing import CodePrinter, Module, Namespace, sides_of
from indexalg.codegen.routines import free_names
from indexalg.expr.form import Atom, Expr, index, index_atom, size_atom
from indexalg.expr.operators import Operator
from indexalg.expr.spelling import BRANCH, CLOSED, SUM, Helper, Printed, Spelling
from indexalg.expr.tables import TableOperator, is_lookup
from indexalg.layout.loops import Contents
from indexalg.nests.statements import Block, Guard, Loop, Visit, exprs_in

_WORD = re.compile(r"\b[A-Za-z_]\w*")
_SIMPLE = re.compile(r"(\(int64_t\))?\w+")


class Statements(abc.ABC):
    """Prints loops and guards."""

    def __init__(
        self, module: Module, names: Namespace, variables: dict[Atom, str], scope: Scope
    ) -> None:
        self.module, self.names, self.variables, self.scope = module, names, variables, scope

    def printer(self, exprs: Sequence[Expr]) -> CodePrinter:
        return CodePrinter(self.module, self.names, self.variables, exprs, self.scope)

    @abc.abstractmethod
    def visit(self, visit: Visit) -> list[str]:
        """The statements of one iteration."""

    def block(self, block: Block) -> list[str]:
        lines: list[str] = []
        for each in block:
            if isinstance(each, Visit):
                own = self.visit(each)
                lines += ["{", *indented(own), "}"] if len(own) > 1 and len(block) > 1 else own
            else:
                lines += self._loop(each) if isinstance(each, Loop) else self._guard(each)
        return lines

    def _loop(self, loop: Loop) -> list[str]:
        body, x = self.block(loop.body), self.variables[index_atom(loop.position)]
        printer = self.printer([loop.start, loop.stop])
        start, stop = printer.text(loop.start), printer.at_least(loop.stop, SUM)
        step = f"++{x}" if loop.step == 1 else f"{x} += {loop.step}"
        head = f"for (int64_t {x} = {start}; {x} < {stop}; {step}) {{"
        return [*printer.statements, head, *indented(body), "}"]

    def _guard(self, guard: Guard) -> list[str]:
        body, otherwise = self.block(guard.body), self.block(guard.otherwise)
        printer = self.printer(sides_of([guard.claim]))
        head = f"if ({printer.claim(guard.claim)}) {{"
        ending = ["} else {", *indented(otherwise)] if otherwise else []
        return [*printer.statements, head, *indented(body), *ending, "}"]


class _InliningPrinter(CodePrinter):
    """Statements have no place for a function, so a helper is written where it is called."""

    def by_helper(self, op: Operator, helper: Helper, operands: list[Printed]) -> Spelling:
        blanks: dict[str, str] = {}
        if isinstance(op, TableOperator) and op.is_known:
            blanks["entries"] = self.variable(size_atom(op.table.digest))
        elif isinstance(op, TableOperator):
            if is_lookup(op):
                return DECLARED_LOOKUP
            blanks = {"entries": operands[0].text, "length": f"({operands[1].text})"}
            operands = operands[2:]
        *steps, last = steps_of_helper(op, self.integer, "entries[middle]")
        for letter, operand in zip(ascii_lowercase, operands):
            if steps:  # they may change it
                blanks[letter] = self.names.fresh(letter)
                self.statements.append(f"int64_t {blanks[letter]} = {operand.text};")
            else:
                blanks[letter] = (
                    operand if _SIMPLE.fullmatch(operand.text) else self.named(operand)
                ).text

        def renamed(word: re.Match[str]) -> str:
            if word[0] not in blanks and word[0] not in KEYWORDS and word[0] != self.integer:
                blanks[word[0]] = self.names.fresh(word[0])
            return blanks.get(word[0], word[0])

        self.statements += [_WORD.sub(renamed, step) for step in steps]
        value = _WORD.sub(renamed, last).removeprefix("return ").removesuffix(";")
        is_narrow = bool(steps) or isinstance(op, TableOperator)
        return (
            Spelling(f"(int64_t){value}", CLOSED, ()) if is_narrow else Spelling(value, BRANCH, ())
        )


def own_c_name(wish: str) -> str:
    """The caller's statements use these names, so only what C cannot take is changed."""
    is_free = wish.isascii() and wish.isidentifier() and not re.fullmatch(r"u?int\d+_t", wish)
    return wish if is_free and wish not in KEYWORDS else c_name(wish)


class _AroundTheCallers(Statements):
    def __init__(self, contents: Contents, body: str, pad: str) -> None:
        analysis, program = contents[:2]
        module = Header("", exprs_in(program.block), analysis.tables)
        box = analysis.domain.with_box([0] * len(program.extents), program.extents)
        super().__init__(module, Namespace(own_c_name, ()), {}, box.scope())
        self._contents, self._texts = contents, (body, pad)
        # First come the names that the caller knows, and last those that only this code needs.
        free = {name: self.names.fresh(name) for name in free_names(analysis)}
        self._cell = list(map(self.names.fresh, analysis.cell_names))
        self._index = list(map(Namespace(own_c_name, ()).fresh, analysis.formula.names))
        self.names.reserve([*self._index, *_WORD.findall(f"{body} {pad}")])
        self.opening: list[str] = []
        for name, given in free.items():
            self._take(name, given)
        for table, number in module.tables.items():
            self.variables[size_atom(table.digest)] = array = self.names.fresh(f"table{number}")
            self.opening += c_array(table, array)
        self._name_loops()
        starts, stops = [run.first for run in program.runs], [run.last + 1 for run in program.runs]
        box = box.with_box([*box.starts, *starts], [*box.stops, *stops])
        ceiling = ceiling_of(analysis, box, list(exprs_in(program.block)), "loops")
        self.opening += stop_at_overflow(ceiling, self.variables)

    def _take(self, name: str, given: str) -> None:
        """A size or a table, which the caller declares as `given`."""
        table = self._contents.analysis.tables.get(name)
        variable = f"(int64_t){given}" if table is None else given
        if given in self._index:  # in the body, the index hides it
            variable = self.names.fresh(given)
            kind = "const int64_t " if table is None else pointer_to(table)
            self.opening.append(f"{kind}{variable} = {given};")
        self.variables[size_atom(name)] = variable

    def _name_loops(self) -> None:
        """A loop is the caller's variable, unless a logical index of that name differs from it."""
        analysis, program, _, order = self._contents
        known = self._contents.own_names(self._cell, self._index)
        inverse = analysis.inverse.formula.outputs if order is None else ()
        logical = dict(zip(self._index, inverse))
        for k, name in enumerate(program.names(known)):
            is_known = k < len(known) and logical.get(name, index(k)) == index(k)
            self.variables[index_atom(k)] = name if is_known else self.names.fresh(name)

    def printer(self, exprs: Sequence[Expr]) -> CodePrinter:
        return _InliningPrinter(self.module, self.names, self.variables, exprs, self.scope)

    def visit(self, visit: Visit) -> list[str]:
        cell, logical = self._contents.cell_and_index(visit)
        text = self._texts[logical is None]
        values = dict(zip(self._cell, cell)) | dict(zip(self._index, logical or ()))
        printer = self.printer(list(values.values()))
        texts = {name: printer.text(value) for name, value in values.items()}
        texts = {name: each for name, each in texts.items() if each != name}
        declared = [f"const int64_t {name} = {each};" for name, each in texts.items()]
        # Unlike `splitlines`, C ends no line at a form feed or a Unicode separator.
        own = re.split(r"\r\n?|\n", textwrap.dedent(text).strip()) if text.strip() else []
        return [*printer.statements, *declared, *unused_in(own, texts), *own] or [";"]


def c_loops(contents: Contents, body: str, pad: str) -> str:
    statements = _AroundTheCallers(contents, body, pad)
    lines = statements.block(contents.program.block)
    # In a block of their own, the loops are one statement, and can be pasted twice.
    return "\n".join(["{", *indented([*statements.opening, *lines]), "}"]) + "\n"
