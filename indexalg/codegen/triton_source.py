"""`@triton.jit` functions, for scalars and blocks alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from string import ascii_lowercase

import sympy
from sympy.printing.precedence import PRECEDENCE

from indexalg.codegen.code_trees import (
    Body,
    Translate,
    body,
    call,
    enclosed,
    infix,
    machine_division,
)
from indexalg.codegen.python_source import (
    PythonPrinter,
    any_holds,
    opening_comment,
    python_name,
    tuple_of,
)
from indexalg.codegen.routines import Namespace, Routine
from indexalg.codegen.table_source import numbered_tables
from indexalg.codegen.triton_tables import table_statements
from indexalg.codegen.widths import table_width, width_of
from indexalg.expr.form import Atom, atoms_of, has_indices, index_atom, uses_of_all
from indexalg.expr.operators import BRANCHES, DIV, MOD, OPERATORS
from indexalg.expr.spelling import Helper
from indexalg.expr.symbols import Sympy
from indexalg.expr.tables import Table, TableOperator, is_lookup
from indexalg.maps.analysis import Analysis

_IMPORTS = "import triton\nimport triton.language as tl"
_GLOBALS = ("tl", "interpreter_semantic")  # the interpreter writes the second into each assignment


def _function(name: str, parameters: Sequence[str], statements: Sequence[str]) -> str:
    return "\n    ".join([f"@triton.jit\ndef {name}({', '.join(parameters)}):", *statements])


class _Module:
    """What the functions share. `helpers` gains the source of each helper that one calls."""

    def __init__(self, prefix: str, tables: Mapping[Table, int], widest: int) -> None:
        self.prefix = prefix
        self.widest = widest
        self.helpers: dict[str, str] = {}
        self._tables = tables

    def namespace(self) -> Namespace:
        stems = [op.triton.name for op in OPERATORS if isinstance(op.triton, Helper)]
        stems += [f"{stem}{k}" for stem in ("table", "bisect") for k in self._tables.values()]
        return Namespace(python_name, [*_GLOBALS, *[f"_{self.prefix}_{stem}" for stem in stems]])

    def helper(self, helper: Helper, arity: int) -> str:
        name = f"_{self.prefix}_{helper.name}"
        self.helpers[name] = _function(name, ascii_lowercase[:arity], helper.statements)
        return name

    def table_helper(self, op: TableOperator) -> str:
        name = f"_{self.prefix}_{'table' if is_lookup(op) else 'bisect'}{self._tables[op.table]}"
        if name not in self.helpers:
            statements = table_statements(op, f"tl.int{table_width(op.table, self.widest)}")
            self.helpers[name] = _function(name, ascii_lowercase[: op.arity], statements)
        return name


class _Function:
    """One routine in Triton."""

    def __init__(self, routine: Routine, width: int, module: _Module) -> None:
        self._routine = routine
        self._width = width
        self._module = module
        self._integer = f"tl.int{width}"
        self._printer = PythonPrinter({"order": "none"})

    def source(self, sizes: Sequence[str]) -> str:
        routine, names = self._routine, self._module.namespace()
        parameters = names.parameters(routine.indices, sizes)
        trees = body(routine.values, parameters, self._operator, names)
        # A result that holds no index takes the shape of the first.
        shape = f"{parameters[index_atom(0)]}.shape" if routine.indices else "()"
        result = (self._values if routine.relations is None else self._predicate)(trees, shape)
        used = {*atoms_of(routine.values), *([index_atom(0)] if shape in result else [])}
        statements = [f'"""{routine.summary}"""']
        # The cast also makes a tensor of a constexpr, whose `//` and `%` would be Python's.
        statements += [
            f"{name} = tl.cast({name}, {self._integer})"
            for atom, name in parameters.items()
            if atom in used
        ]
        statements += [f"{t} = {self._printer.doprint(tree)}" for t, tree in trees.definitions]
        name = f"{self._module.prefix}_{routine.suffix}"
        return _function(name, list(parameters.values()), [*statements, f"return {result}"])

    def _values(self, trees: Body, shape: str) -> str:
        pairs = zip(self._routine.values, map(self._printer.doprint, trees.values))
        full = f"tl.full({shape}, {{}}, {self._integer})"
        return tuple_of([text if has_indices(each) else full.format(text) for each, text in pairs])

    def _predicate(self, trees: Body, shape: str) -> str:
        sides = [self._printer.parenthesize(tree, PRECEDENCE["Add"], True) for tree in trees.values]
        test = any_holds(self._routine.comparisons(sides))
        is_block = any(map(has_indices, self._routine.values))
        return test if is_block else f"tl.full({shape}, {test}, tl.int1)"

    def _typed(self, tree: Sympy) -> Sympy:
        return call("tl.cast", tree, sympy.Symbol(self._integer))

    def _operator(self, atom: Atom, translate: Translate) -> Sympy:
        if atom.op in (DIV, MOD):
            plain = machine_division(atom, self._routine.scope, translate, self._typed, "//")
            if plain is not None:
                return plain
        op, operands = atom.operator, [translate(arg) for arg in atom.args]
        if isinstance(op, TableOperator):
            value = call(self._module.table_helper(op), *operands)
            is_wider = table_width(op.table, self._module.widest) > self._width
            return self._typed(value) if is_wider else value
        if isinstance(op.triton, Helper):
            return call(self._module.helper(op.triton, op.arity), *operands)
        if op in BRANCHES and self._width == 64 and not uses_of_all(atom.args[2:]):
            operands[2] = self._typed(operands[2])  # two constants would choose their own type
        is_call = op.triton.endswith(")")
        template = op.triton.replace("$integer", self._integer)
        return (enclosed if is_call else infix)(template, *operands)


def triton_source(found: Analysis, prefix: str, wanted: Sequence[Routine]) -> str:
    widths = [width_of(each) for each in wanted]
    module = _Module(prefix, numbered_tables(wanted), max(widths))
    functions = [
        _Function(each, width, module).source(found.size_names)
        for each, width in zip(wanted, widths)
    ]
    opening = f"{opening_comment(found, module.namespace())}\n\n{_IMPORTS}"
    return "\n\n\n".join([opening, *module.helpers.values(), *functions]) + "\n"
