"""C: safe names, helpers, and a layout's header, which is also C++ and CUDA.

A constant table is a `static const` array of the narrowest type, inside a function `NAME_table0`
that gives one entry, so that CUDA's host and device code both see it.
"""

from __future__ import annotations

import re
import textwrap
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from string import Template, ascii_lowercase

from sympy.printing.c import C99CodePrinter
from sympy.printing.cxx import CXX17CodePrinter

from indexalg.algebra.domain.widths import MOST_CEILING
from indexalg.codegen.overflow import WIDE_OPERATORS, on_machine_integers
from indexalg.codegen.printing import (
    WIDTH,
    CodePrinter,
    Language,
    Module,
    Namespace,
    position_in,
    read_by,
    wrapped,
)
from indexalg.codegen.routines import FUNCTIONS, Routine, description, free_names
from indexalg.expr.form import Atom, Expr
from indexalg.expr.operators import MAX, MIN, OPERATORS, POW2, Operator
from indexalg.expr.printing import Walk
from indexalg.expr.spelling import CLOSED, SUM, Dialect, Helper, Spelling, call, enclosing
from indexalg.expr.tables import Table, TableOperator, is_lookup
from indexalg.maps.analysis import Analysis

C = Language(
    Dialect("c", words={"and": "&&", "or": "||"}, brackets_tests=True),
    definition="const {integer} {name} = {value};",
    integer="int{}_t",
    cast="({integer})({value})",
    slash="/",
)

# A ceiling is computed in doubles, which cannot wrap around.
_IN_DOUBLES = Dialect(
    "c",
    operators={
        MIN.node: Spelling("($a < $b ? $a : $b)", CLOSED, (SUM, SUM)),
        MAX.node: Spelling("($a < $b ? $b : $a)", CLOSED, (SUM, SUM)),
        POW2.node: Spelling("(double)(1ULL << (int)$a)", CLOSED, (CLOSED,)),
    },
)
_STOP = """\
/* At these sizes, a value could pass 64 bits. */
#if defined(__CUDA_ARCH__)
__trap();
#elif defined(_MSC_VER)
__debugbreak();
#else
__builtin_trap();
#endif"""

DECLARED_LOOKUP = enclosing("(int64_t)$a[$c]", 3)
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
    "uint64_t": "unsigned long long",
}
_MOST_CASTS = 4  # in one function; more would crowd its formulas
_NEWER_KEYWORDS = (
    "catch co_await co_return co_yield concept consteval constinit "
    "contract_assert requires typeof typeof_unqual"
)
_MACROS = "I complex errno i386 imaginary linux math_errhandling noreturn stderr stdin stdout unix"
KEYWORDS = frozenset(
    {*C99CodePrinter.reserved_words, *CXX17CodePrinter.reserved_words, *_NEWER_KEYWORDS.split()}
)
_RESERVED = KEYWORDS.union(_MACROS.split())
# Other names with a capital may be macros or CUDA's built-ins, and `_t` ends a type.
_PLAIN = re.compile(r"[A-Z]|[a-z][a-z0-9_]*(?<!_t)")


def c_name(wish: str) -> str:
    """`wish` if it is safe, and else a name like it that ends in an underscore.

    >>> [c_name(wish) for wish in ("c_outer", "N", "int", "NULL", "tile size", "2d", "\\u03bb")]
    ['c_outer', 'N', 'int_', 'NULL_', 'tile_size', 'v2d', 'v']
    """
    name = "_".join(re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFKD", wish)))
    name = name if name[:1].isalpha() else f"v{name}"
    return name if _PLAIN.fullmatch(name) and name not in _RESERVED else f"{name}_"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}".rstrip() for line in lines]


def statement_lines(text: str, indent: int = 0) -> list[str]:
    """Within a function. A long one is broken at spaces, so it must hold no string."""
    first, later = " " * indent, " " * (indent + 8)
    wrapper = textwrap.TextWrapper(WIDTH - 4, first, later, break_long_words=False)
    wrapper.break_on_hyphens = False
    return wrapper.wrap(text)


def function_text(head: str, statements: Sequence[str]) -> str:
    return "\n".join([head, "{", *indented(statements), "}"])


def block_comment(lines: Sequence[str]) -> str:
    return "/*" + "\n *".join(f" {line}".rstrip() for line in lines) + "\n */"


def guard_lines(label: str, code: str) -> str:
    """With the digest, two texts of one name fail to compile, and neither hides the other."""
    guard = f"INDEXALG_{label}_{zlib.crc32(code.encode()):08X}_H"
    return f"#ifndef {guard}\n#define {guard}"


def helper_statements(op: Operator, integer: str, lookup: str) -> list[str]:
    """The body of the helper for `op`. That of a search calls the function `lookup`."""
    # The array is inside a function, where CUDA's host and device code both see it.
    array = c_array(op.table, "entries") if isinstance(op, TableOperator) and is_lookup(op) else []
    return [*array, *steps_of_helper(op, integer, f"{lookup}(middle)")]


def steps_of_helper(op: Operator, integer: str, entry: str) -> list[str]:
    """The last is its only `return`. A search reads `entry`."""
    assert isinstance(op.c, Helper)
    blanks: dict[str, object] = {"integer": integer, "entry": entry, "length": "(int)length"}
    if isinstance(op, TableOperator) and op.is_known:
        blanks |= {"length": op.table.entries.size, "position": position_in(op.table)}
    return [Template(each).substitute(blanks) for each in op.c.statements]


def pointer_to(table: Table) -> str:
    assert table.declaration is not None
    return f"const {table.declaration.dtype}_t *"


def c_array(table: Table, name: str) -> list[str]:
    """The statements that declare its entries within a function."""
    opening = f"static const {_narrowest_type(table)} {name}[{table.entries.size}] = {{"
    rows = wrapped(", ".join(map(str, table.entries.ravel().tolist())), " " * 8)
    return [opening, *[row[4:] for row in rows], "};"]  # the function adds the other four spaces


def _narrowest_type(table: Table) -> str:
    """The C type with the fewest bytes that holds every entry."""
    least, most = table.ends
    for bits in (8, 16, 32):
        if least >= 0 and most < 1 << bits:
            return f"uint{bits}_t"
        if max(-1 - least, most) < 1 << bits - 1:
            return f"int{bits}_t"
    return "int64_t"


def inline_function(head: str, statements: Sequence[str]) -> str:
    return function_text(f"{_QUALIFIERS} {head}", statements)


class _Ceiling(Walk):
    def __init__(self, variables: Mapping[Atom, str]) -> None:
        super().__init__(_IN_DOUBLES)
        self._variables = variables

    def variable(self, atom: Atom) -> str:
        return f"(double){self._variables[atom].removeprefix('(int64_t)')}"

    def number(self, value: int) -> str:
        return f"{min(value, 2**63)}.0"


def stop_at_overflow(ceiling: Expr, variables: Mapping[Atom, str]) -> list[str]:
    """Statements that end the program if the ceiling is too high."""
    head = f"if ({_Ceiling(variables).text(ceiling)} > {MOST_CEILING:.1e}) {{"
    return [*statement_lines(head), *indented(_STOP.splitlines()), "}"] if ceiling else []


class Header(Module):
    language = C

    def __init__(
        self, prefix: str, exprs: Iterable[Expr], declared: Mapping[str, Table], widest: int = 64
    ) -> None:
        super().__init__(prefix, exprs, widest)
        self.declared = declared

    def namespace(self) -> Namespace:
        stems = [op.c.name for op in (*OPERATORS, *WIDE_OPERATORS) if isinstance(op.c, Helper)]
        stems += [f"narrow_{stem}" for stem in (*stems, *FUNCTIONS)]
        stems += [f"{stem}{k}" for stem in ("table", "bisect") for k in self.tables.values()]
        stems += [f"search{k}" for k in range(len(self.declared))]
        stems += ["get", "put_packed", "put_converted"]
        return Namespace(c_name, ["out", *[f"{self.prefix}_{stem}" for stem in stems]])

    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        if isinstance(op, TableOperator) and not op.is_known:
            return DECLARED_LOOKUP if is_lookup(op) else self._search(op)
        name, lookup = f"{self.prefix}_{'narrow_' if width < self.widest else ''}{helper.name}", ""
        if isinstance(op, TableOperator):
            number, width = self.tables[op.table], self.table_width(op.table)
            name, lookup = f"{self.prefix}_{helper.name}{number}", f"{self.prefix}_table{number}"
            if not is_lookup(op):
                assert isinstance(op.table.lookup.c, Helper)
                self.helper(op.table.lookup, op.table.lookup.c, width)
        if name not in self.helpers:
            integer = C.integer.format(width)
            declared = ", ".join(f"{integer} {letter}" for letter in ascii_lowercase[: op.arity])
            head = f"{integer} {name}({declared})"
            self.helpers[name] = inline_function(head, helper_statements(op, integer, lookup))
        return call(name, op.arity)

    def _search(self, op: TableOperator) -> Spelling:
        name = f"{self.prefix}_search{list(self.declared).index(op.table.text)}"
        head = f"int64_t {name}({pointer_to(op.table)}entries, int64_t length, int64_t a)"
        self.helpers[name] = inline_function(head, steps_of_helper(op, "", "entries[middle]"))
        return call(name, 3)

    def declarations(self, parameters: Mapping[Atom, str], integer: str = "int64_t") -> list[str]:
        types = {name: pointer_to(table) for name, table in self.declared.items()}
        return [types.get(atom.name, f"{integer} ") + name for atom, name in parameters.items()]

    def function(self, routine: Routine, sizes: Sequence[str]) -> str:
        parameters = self.namespace().parameters(routine.indices, sizes)
        atoms, cast = read_by(routine.values), "(int32_t)" if routine.width == 32 else ""
        used = {atom: name for atom, name in parameters.items() if atom in atoms}
        narrowed = {a: x if a.name in self.declared else cast + x for a, x in used.items()}
        statements = self._body(routine, sizes, narrowed)
        if cast and "".join(statements).count(cast) > _MOST_CASTS and used:
            name = f"{self.prefix}_narrow_{routine.suffix}"
            head = _head(routine, name, self.declarations(used, "int32_t"))
            body = self._body(routine, sizes, used)
            self.helpers[name] = inline_function(head, [*unused_in(body, used.values()), *body])
            passed = ", ".join(narrowed.values())
            is_test = routine.relations is not None
            statements = [f"return {name}({passed});" if is_test else f"{name}({passed}, out);"]
        statements = [*stop_at_overflow(routine.ceiling, parameters), *statements]
        statements = [*unused_in(statements, parameters.values()), *statements]
        head = _head(routine, f"{self.prefix}_{routine.suffix}", self.declarations(parameters))
        return f"/* {routine.summary} */\n{inline_function(head, statements)}"

    def text(self, comment: Sequence[str], functions: Sequence[str]) -> str:
        code = "\n\n".join([*self.helpers.values(), *functions])
        opening = f"{block_comment(comment)}\n{guard_lines(self.prefix, code)}"
        return "\n\n".join([opening, _preamble(code), code, "#endif\n"])

    def _body(
        self, routine: Routine, sizes: Sequence[str], variables: Mapping[Atom, str]
    ) -> list[str]:
        names = self.namespace()
        names.parameters(routine.indices, sizes)  # so that no definition takes their names
        printer = CodePrinter(self, names, variables, routine.values, routine.scope, routine.width)
        if routine.relations is None:
            ending = [f"out[{k}] = {printer.text(each)};" for k, each in enumerate(routine.values)]
        else:
            tests = "\n        || ".join(routine.tests(printer))
            ending = [f"return {tests or 0};"]
        return printer.statements + (ending or ["(void)out;"])


def unused_in(statements: Sequence[str], names: Iterable[str]) -> list[str]:
    """Statements that keep a compiler from warning of those `names` that are not read."""
    words = set(re.findall(r"\w+", " ".join(statements)))
    unused = " ".join(f"(void){name};" for name in names if name not in words)
    return textwrap.wrap(unused, WIDTH - 4, break_long_words=False)


def _head(routine: Routine, name: str, declared: Sequence[str]) -> str:
    if routine.relations is None:
        return f"void {name}({', '.join([*declared, 'int64_t *out'])})"
    return f"int {name}({', '.join(declared) or 'void'})"


def _preamble(code: str) -> str:
    used = set(re.findall(r"\bu?int\d+_t\b", code)) | {"int64_t"}
    typedefs = [f"typedef {builtin} {name};" for name, builtin in _TYPES.items() if name in used]
    return _PREAMBLE.format(typedefs="\n".join(typedefs))


def c_source(analysis: Analysis, prefix: str, wanted: Sequence[Routine]) -> str:
    wanted = [on_machine_integers(each, analysis, wraps=False) for each in wanted]
    exprs = [value for each in wanted for value in each.values]
    header = Header(prefix, exprs, analysis.tables, max(each.width for each in wanted))
    functions = [header.function(each, free_names(analysis)) for each in wanted]
    return header.text(description(analysis, header.namespace()), functions)
