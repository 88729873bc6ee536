"""Plain Python functions that import nothing, for integers and numpy arrays alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from indexalg.codegen.code_trees import Body, LargestStrideFirst, Translate, body, call, infix
from indexalg.codegen.routines import Namespace, Routine, description
from indexalg.codegen.table_source import numbered_tables, wrapped
from indexalg.expr.bounds import magnitude
from indexalg.expr.form import Atom, atoms_of, has_indices
from indexalg.expr.operators import OPERATORS
from indexalg.expr.printing import as_tuple
from indexalg.expr.spelling import Helper
from indexalg.expr.symbols import Sympy, name_of, unique_names
from indexalg.expr.tables import Table, TableOperator, is_lookup
from indexalg.maps.analysis import Analysis

_RESULT_WIDTH = 88  # characters after `return`
_WIDEN = '''\
def _{prefix}_wide(a):
    """In a narrow or unsigned numpy type, the arithmetic would wrap around."""
    is_numpy_integer = hasattr(a, "astype") and a.dtype.kind in "iu"
    return a.astype("{dtype}", copy=False) if is_numpy_integer else a'''


class PythonPrinter(LargestStrideFirst, StrPrinter):  # type: ignore[misc]
    pass


def python_name(wish: str) -> str:
    return unique_names([name_of(wish)], ["__debug__"])[0]


def tuple_of(texts: Sequence[str]) -> str:
    """As a function returns it."""
    line = as_tuple(texts)
    return line if len(line) <= _RESULT_WIDTH else _in_lines([f"{text}," for text in texts])


def any_holds(tests: Sequence[str]) -> str:
    """As a function returns it. Unlike `or`, a `|` takes arrays and blocks."""
    if len(tests) < 2:
        return tests[0] if tests else "False"
    parts = [f"({tests[0]})", *[f"| ({test})" for test in tests[1:]]]
    return line if len(line := " ".join(parts)) <= _RESULT_WIDTH else _in_lines(parts)


def _in_lines(parts: Sequence[str]) -> str:
    return "\n        ".join(["(", *parts]) + "\n    )"


def opening_comment(found: Analysis, names: Namespace) -> str:
    return "\n".join(f"# {line}".rstrip() for line in description(found, names))


def _namespace(prefix: str, tables: Mapping[Table, int]) -> Namespace:
    stems = ["wide", *[op.python.name for op in OPERATORS if isinstance(op.python, Helper)]]
    stems += ["lookup", "bisect", *[f"table{number}" for number in tables.values()]]
    return Namespace(python_name, [f"_{prefix}_{stem}" for stem in stems])


class _Function:
    """One routine in Python. `helpers` gains the source of each helper that it calls."""

    def __init__(
        self, routine: Routine, prefix: str, helpers: dict[str, str], tables: Mapping[Table, int]
    ) -> None:
        self._tables = tables
        self._routine = routine
        self._prefix = prefix
        self._helpers = helpers
        self._printer = PythonPrinter({"order": "none"})

    def source(self, sizes: Sequence[str]) -> str:
        routine, names = self._routine, _namespace(self._prefix, self._tables)
        parameters = names.parameters(routine.indices, sizes)
        used = set(atoms_of(routine.values))
        statements = [f'"""{routine.summary}"""']
        statements += [
            f"{name} = _{self._prefix}_wide({name})"
            for atom, name in parameters.items()
            if atom in used
        ]
        trees = body(routine.values, parameters, self._operator, names)
        statements += [f"{t} = {self._printer.doprint(tree)}" for t, tree in trees.definitions]
        indices = list(parameters.values())[: len(routine.indices)]
        result = self._values if routine.relations is None else self._predicate
        statements.append(f"return {result(trees, indices)}")
        head = f"def {self._prefix}_{routine.suffix}({', '.join(parameters.values())}):"
        return "\n    ".join([head, *statements])

    def _values(self, trees: Body, indices: Sequence[str]) -> str:
        """A value that holds no index still has an element for each element of an array."""
        texts = []
        for value, tree in zip(self._routine.values, trees.values):
            if has_indices(value) or not indices:
                texts.append(self._printer.doprint(tree))
            else:
                zeros = f"0*_{self._prefix}_wide({indices[0]})"
                texts.append(f"{zeros} + {self._closed(tree)}" if value else zeros)
        return tuple_of(texts)

    def _predicate(self, trees: Body, indices: Sequence[str]) -> str:
        tests = self._routine.comparisons([self._closed(tree) for tree in trees.values])
        if indices and not any(map(has_indices, self._routine.values)):
            tests.append(f"{indices[0]} < 0")  # false, in the shape of the indices
        return any_holds(tests)

    def _closed(self, tree: Sympy) -> str:
        return str(self._printer.parenthesize(tree, PRECEDENCE["Add"], strict=True))

    def _operator(self, atom: Atom, translate: Translate) -> Sympy:
        operands, spelling = [translate(arg) for arg in atom.args], atom.operator.python
        if isinstance(spelling, str):
            return infix(spelling, *operands)
        name = f"_{self._prefix}_{spelling.name}"
        parameters = ", ".join("abcd"[: len(operands)])
        if isinstance(atom.op, TableOperator):
            parameters = "table, *position" if is_lookup(atom.op) else "table, a"
            operands.insert(0, sympy.Symbol(f"_{self._prefix}_table{self._tables[atom.op.table]}"))
        statements = [statement.replace("$name", name) for statement in spelling.statements]
        self._helpers[name] = "\n    ".join([f"def {name}({parameters}):", *statements])
        return call(name, *operands)


def python_source(found: Analysis, prefix: str, wanted: Sequence[Routine]) -> str:
    helpers: dict[str, str] = {}
    tables = numbered_tables(wanted)
    constants = [
        "\n".join([f"_{prefix}_table{number} = (", *wrapped(table.text[1:-1], "    "), ")"])
        for table, number in tables.items()
    ]
    functions = [
        _Function(each, prefix, helpers, tables).source(found.size_names) for each in wanted
    ]
    dtype = (
        "int64" if all(magnitude(each.scope, each.values).fits(64) for each in wanted) else "object"
    )
    comment = opening_comment(found, _namespace(prefix, tables))
    widen = _WIDEN.format(prefix=prefix, dtype=dtype)
    return "\n\n\n".join([comment, *constants, widen, *helpers.values(), *functions]) + "\n"
