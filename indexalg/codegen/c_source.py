"""A header that is C99, C++ and CUDA."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from string import Template, ascii_lowercase

from sympy.printing.c import C99CodePrinter
from sympy.printing.precedence import PRECEDENCE

from indexalg.codegen.c_names import c_name
from indexalg.codegen.c_text import WIDTH, block_comment, function_text, guard_lines
from indexalg.codegen.code_trees import (
    Body,
    LargestStrideFirst,
    Translate,
    body,
    call,
    choice,
    infix,
    machine_division,
)
from indexalg.codegen.routines import FUNCTIONS, Namespace, Routine, description
from indexalg.codegen.table_source import c_array, numbered_tables, position_in
from indexalg.codegen.widths import table_width, width_of
from indexalg.expr.form import Atom, atoms_of, uses_of_all
from indexalg.expr.operators import BRANCHES, DIV, MOD, OPERATORS
from indexalg.expr.spelling import Helper
from indexalg.expr.symbols import Sympy
from indexalg.expr.tables import Table, TableOperator, is_lookup
from indexalg.maps.analysis import Analysis

_QUALIFIERS = "INDEXALG_HOST_DEVICE static inline"
_PREAMBLE = """\
#ifdef __CUDACC_RTC__ /* NVRTC has no standard headers */
{typedefs}
#else
#include <stdint.h>
#endif

#ifndef INDEXALG_HOST_DEVICE
#if defined(__CUDACC_RTC__)
#define INDEXALG_HOST_DEVICE __device__ __attribute__((unused))
#elif defined(__CUDACC__)
#define INDEXALG_HOST_DEVICE __host__ __device__
#else
#define INDEXALG_HOST_DEVICE
#endif
#endif"""
# As <cuda/std/cstdint> has them under NVRTC: C++ lets a typedef be repeated, but not changed.
_TYPES = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "short",
    "uint16_t": "unsigned short",
    "int32_t": "int",
    "uint32_t": "unsigned int",
    "int64_t": "long long",
}
_MOST_CASTS = 4  # in one function; more would crowd its formulas


class _Printer(LargestStrideFirst, C99CodePrinter):  # type: ignore[misc]
    pass


def _function(head: str, statements: Sequence[str]) -> str:
    return function_text(f"{_QUALIFIERS} {head}", statements)


class _Header:
    """What the functions share. `helpers` gains the source of each helper that one calls."""

    def __init__(self, prefix: str, tables: Mapping[Table, int], widest: int) -> None:
        self.prefix = prefix
        self.widest = widest
        self.helpers: dict[str, str] = {}
        self._tables = tables

    def namespace(self) -> Namespace:
        stems = [op.c.name for op in OPERATORS if isinstance(op.c, Helper)]
        stems += [f"narrow_{stem}" for stem in (*stems, *FUNCTIONS)]
        stems += [f"{stem}{k}" for stem in ("table", "bisect") for k in self._tables.values()]
        return Namespace(c_name, ["out", *[f"{self.prefix}_{stem}" for stem in stems]])

    def helper(self, helper: Helper, arity: int, width: int) -> str:
        name = f"{self.prefix}_{'narrow_' if width < self.widest else ''}{helper.name}"
        self._define(name, arity, width, helper.statements)
        return name

    def table_helper(self, op: TableOperator) -> str:
        """The array is inside a function, where CUDA's host and device code both see it."""
        assert isinstance(op.c, Helper)
        table, statements = op.table, op.c.statements
        name = f"{self.prefix}_{op.c.name}{self._tables[table]}"
        if name in self.helpers:
            return name
        blanks: dict[str, object] = {"length": table.entries.size}
        if is_lookup(op):
            blanks["position"] = position_in(table)
            statements = (*c_array(table), *statements)
        else:
            blanks["table"] = self.table_helper(table.lookup)
        self._define(name, op.arity, table_width(table, self.widest), statements, **blanks)
        return name

    def _define(
        self, name: str, arity: int, width: int, statements: Sequence[str], **blanks: object
    ) -> None:
        integer = f"int{width}_t"
        declared = ", ".join(f"{integer} {letter}" for letter in ascii_lowercase[:arity])
        filled = [Template(each).substitute(blanks, integer=integer) for each in statements]
        self.helpers[name] = _function(f"{integer} {name}({declared})", filled)


class _Function:
    """One routine in C."""

    def __init__(self, routine: Routine, width: int, header: _Header) -> None:
        self._routine = routine
        self._width = width
        self._header = header
        self._integer = f"int{width}_t"
        self._printer = _Printer({"order": "none"})

    def source(self, sizes: Sequence[str]) -> str:
        routine, names = self._routine, self._header.namespace()
        parameters = names.parameters(routine.indices, sizes)
        atoms = set(atoms_of(routine.values))
        used = [name for atom, name in parameters.items() if atom in atoms]
        statements = self._computation(body(routine.values, parameters, self._operator, names))
        if self._width == 32 and used:
            statements = self._narrowed(statements, used)
        unused = " ".join(f"(void){name};" for name in parameters.values() if name not in used)
        statements = [*textwrap.wrap(unused, WIDTH - 4, break_long_words=False), *statements]
        head = self._head(f"{self._header.prefix}_{routine.suffix}", parameters.values(), "int64_t")
        return f"/* {routine.summary} */\n{_function(head, statements)}"

    def _head(self, name: str, parameters: Iterable[str], integer: str) -> str:
        declared = [f"{integer} {each}" for each in parameters]
        if self._routine.relations is None:
            return f"void {name}({', '.join([*declared, 'int64_t *out'])})"
        return f"int {name}({', '.join(declared) or 'void'})"

    def _narrowed(self, statements: list[str], used: Sequence[str]) -> list[str]:
        """With each parameter cast where it is read, or else in a helper that takes 32 bits."""
        pattern = re.compile(rf"\b(?:{'|'.join(used)})\b")
        if len(pattern.findall(" ".join(statements))) <= _MOST_CASTS:
            return [pattern.sub(r"(int32_t)\g<0>", each) for each in statements]
        name = f"{self._header.prefix}_narrow_{self._routine.suffix}"
        self._header.helpers[name] = _function(self._head(name, used, "int32_t"), statements)
        arguments = ", ".join(f"(int32_t){each}" for each in used)
        if self._routine.relations is None:
            return [f"{name}({arguments}, out);"]
        return [f"return {name}({arguments});"]

    def _computation(self, trees: Body) -> list[str]:
        text = self._printer.doprint
        statements = [f"const {self._integer} {t} = {text(tree)};" for t, tree in trees.definitions]
        if self._routine.relations is None:
            stores = [f"out[{k}] = {text(tree)};" for k, tree in enumerate(trees.values)]
            return statements + (stores or ["(void)out;"])
        sides = [self._printer.parenthesize(tree, PRECEDENCE["Add"], True) for tree in trees.values]
        tests = "\n        || ".join(self._routine.comparisons(sides))
        return [*statements, f"return {tests or 0};"]

    def _typed(self, tree: Sympy) -> Sympy:
        return call(f"({self._integer})", tree)

    def _operator(self, atom: Atom, translate: Translate) -> Sympy:
        if atom.op in (DIV, MOD):
            plain = machine_division(atom, self._routine.scope, translate, self._typed, "/")
            if plain is not None:
                return plain
        op, operands = atom.operator, [translate(arg) for arg in atom.args]
        if isinstance(op, TableOperator):
            value = call(self._header.table_helper(op), *operands)
            is_wider = table_width(op.table, self._header.widest) > self._width
            return self._typed(value) if is_wider else value
        if isinstance(op.c, Helper):
            return call(self._header.helper(op.c, op.arity, self._width), *operands)
        if op not in BRANCHES:
            return infix(op.c, *operands)
        if self._width == 64 and not uses_of_all(atom.args[2:]):
            operands[2] = self._typed(operands[2])  # two constants make an `int`
        return choice(op.c, *operands)


def _preamble(code: str) -> str:
    used = set(re.findall(r"\bu?int\d+_t\b", code)) | {"int64_t"}
    typedefs = [f"typedef {builtin} {name};" for name, builtin in _TYPES.items() if name in used]
    return _PREAMBLE.format(typedefs="\n".join(typedefs))


def c_source(found: Analysis, prefix: str, wanted: Sequence[Routine]) -> str:
    widths = [width_of(each) for each in wanted]
    header = _Header(prefix, numbered_tables(wanted), max(widths))
    functions = [
        _Function(each, width, header).source(found.size_names)
        for each, width in zip(wanted, widths)
    ]
    code = "\n\n".join([*header.helpers.values(), *functions])
    comment = block_comment(description(found, header.namespace()))
    opening = f"{comment}\n{guard_lines(prefix, code)}"
    return "\n\n".join([opening, _preamble(code), code, "#endif\n"])
