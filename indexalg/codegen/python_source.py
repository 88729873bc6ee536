"""A layout's functions as Python that imports nothing, and as `@triton.jit` functions.

Both take numbers and arrays alike, so they compute both sides of a branch and join tests by `|`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from string import Template, ascii_lowercase

from indexalg.codegen.overflow import largest_value, on_machine_integers
from indexalg.codegen.printing import (
    CodePrinter,
    Language,
    Module,
    Namespace,
    position_in,
    read_by,
    wrapped,
)
from indexalg.codegen.routines import Routine, description, free_names
from indexalg.errors import IndexAlgError
from indexalg.expr.form import has_indices, index_atom, size_atom
from indexalg.expr.operators import Operator
from indexalg.expr.printing import as_tuple, expr_text
from indexalg.expr.spelling import SUM, Dialect, Helper, Spelling, call
from indexalg.expr.symbols import name_of, unique_names
from indexalg.expr.tables import Table, TableOperator, is_lookup
from indexalg.limits import MAX_TRITON_TABLE_ENTRIES
from indexalg.maps.analysis import Analysis

PYTHON = Language(Dialect("python", words={"and": "&", "or": "|"}, brackets_tests=True))
TRITON = Language(
    PYTHON.dialect._replace(column="triton"),
    integer="tl.int{}",
    cast="tl.cast({value}, {integer})",
    slash="//",
)

_RESULT_WIDTH = 88  # characters after `return`
_EXACT_ARRAYS = '''\
def _{prefix}_wide(ceiling, rank, *values):
    """Integer arrays in a type that holds each value on the way, so that none wraps around.

    `ceiling` gives the largest such value from the sizes, which follow `rank` indices.
    """
    kinds = [str(getattr(a, "dtype", "")).lower() for a in values]
    arrays = [k for k, kind in enumerate(kinds) if "int" in kind or "bool" in kind]
    if not arrays:
        return values
    sizes = [a.reshape(-1).tolist() if hasattr(a, "shape") else [a] for a in values[rank:]]
    sizes = [max([1, *[abs(int(n)) for n in each]]) for each in sizes]
    numbers = [abs(a) for a in values[:rank] if isinstance(a, int)]
    most, wide = max([ceiling(*sizes), *sizes, *numbers]), list(values)
    for k in arrays:
        a = values[k]
        if most >= 2**63 and hasattr(a, "__array_interface__"):
            wide[k] = a.astype("object")
            continue
        wide[k] = a.long() if hasattr(a, "long") else a.astype("int64", copy=False)
        if most >= 2 ** (8 * wide[k].dtype.itemsize - 1):
            raise OverflowError(f"{{wide[k].dtype}} may not hold a value of {{most}}; use numpy")
    return wide


def _{prefix}_narrow(a):
    """An array of objects as int64, if that holds it."""
    if getattr(a, "dtype", None) != "object":
        return a
    return a.astype("int64") if all(-(2**63) <= each < 2**63 for each in a.flat) else a'''
# A lane that the caller masks may hold anything, so neither of these reads outside the table.
_DECLARED_LOOKUP = Helper(
    "entry",
    (
        "position = tl.maximum(tl.minimum(tl.cast(a, tl.int64), length - 1), 0)",
        "return tl.cast(tl.load(entries + position, position < length, 0), tl.int64)",
    ),
)
_DECLARED_SEARCH = Helper(
    "search",
    (
        '"""How many entries are at most a."""',
        "count, rest = 0*tl.cast(a, tl.int64), tl.cast(length, tl.int64)",
        "while rest > 0:",
        "    half = (rest + 1) // 2",
        "    entry = tl.cast(tl.load(entries + count + half - 1), tl.int64)",
        "    count += tl.where(entry <= a, half, 0)",
        "    rest -= half",
        "return count",
    ),
)
TRITON_IMPORTS = "import triton\nimport triton.language as tl"
_TRITON_GLOBALS = ("tl", "interpreter_semantic")  # the interpreter writes the second into code


def _namespace(prefix: str, reserved: Sequence[str] = ()) -> Namespace:
    """Every helper, table and kernel has a name that starts with `_prefix_`, and nothing else."""

    def spell(wish: str) -> str:
        (name,) = unique_names([name_of(wish)], ["__debug__"])
        return f"v{name}" if name.startswith(f"_{prefix}_") else name

    return Namespace(spell, reserved)


def _tuple_of(texts: Sequence[str]) -> str:
    """As a function returns it."""
    line = as_tuple(texts)
    return line if len(line) <= _RESULT_WIDTH else _in_lines([f"{text}," for text in texts])


def _any_holds(tests: Sequence[str]) -> str:
    """As a function returns it. Unlike `or`, a `|` takes arrays and blocks."""
    if len(tests) < 2:
        return tests[0] if tests else "False"
    parts = [f"({tests[0]})", *[f"| ({test})" for test in tests[1:]]]
    return line if len(line := " ".join(parts)) <= _RESULT_WIDTH else _in_lines(parts)


def _in_lines(parts: Sequence[str]) -> str:
    return "\n        ".join(["(", *parts]) + "\n    )"


def python_file(comment: Sequence[str], imports: Sequence[str], definitions: Iterable[str]) -> str:
    opening = [*[f"# {line}".rstrip() for line in comment], *[""] * bool(imports), *imports]
    return "\n\n\n".join(["\n".join(opening), *definitions]) + "\n"


def python_function(name: str, parameters: Sequence[str], statements: Sequence[str]) -> str:
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *statements])


class PythonModule(Module):
    language = PYTHON

    def namespace(self) -> Namespace:
        return _namespace(self.prefix)

    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        name, parameters = f"_{self.prefix}_{helper.name}", list(ascii_lowercase[: op.arity])
        spelling = call(name, op.arity)
        if isinstance(op, TableOperator):
            parameters = ["table", "*position" if is_lookup(op) else "a"]
            if op.is_known:
                first = f"(_{self.prefix}_table{self.tables[op.table]}, "
                spelling = spelling._replace(template=spelling.template.replace("(", first))
            else:
                spelling = call(name, op.arity + 1)
        statements = [statement.replace("$name", name) for statement in helper.statements]
        self.helpers[name] = python_function(name, parameters, statements)
        return spelling

    def constant_tables(self) -> list[str]:
        return [
            "\n".join([f"_{self.prefix}_table{k} = (", *wrapped(table.text[1:-1], "    "), ")"])
            for table, k in self.tables.items()
        ]

    def function(self, routine: Routine, analysis: Analysis) -> str:
        names = self.namespace()
        variables = names.parameters(routine.indices, free_names(analysis))
        parameters = list(variables.values())
        printer = CodePrinter(self, names, variables, routine.values, routine.scope)
        # A result that holds no index still has an element for each element of an array.
        first = parameters[0] if routine.indices else ""
        if routine.relations is None:
            texts = [
                printer.text(value)
                if has_indices(value) or not first
                else f"0*{first} + {printer.at_least(value, SUM)}".removesuffix(" + 0")
                for value in routine.values
            ]
            result = _tuple_of([f"_{self.prefix}_narrow({text})" for text in texts])
        else:
            is_shaped = not first or any(map(has_indices, routine.values))
            result = _any_holds(routine.tests(printer) + ([] if is_shaped else [f"{first} < 0"]))
        statements = [f'"""{routine.summary}"""']
        if numbers := {a: x for a, x in variables.items() if a.name not in analysis.tables}:
            listed, rank = ", ".join(numbers.values()), len(routine.indices)
            sizes = "".join(f" {x}," for x in list(numbers.values())[rank:]).rstrip(",")
            of_sizes = CodePrinter(self, names, variables, (), routine.scope)
            ceiling = f"lambda{sizes}: {of_sizes.text(largest_value(routine))}"
            statements.append(f"[{listed}] = _{self.prefix}_wide({ceiling}, {rank}, {listed})")
        statements += [*printer.statements, f"return {result}"]
        return python_function(f"{self.prefix}_{routine.suffix}", parameters, statements)


def python_source(analysis: Analysis, prefix: str, wanted: Sequence[Routine]) -> str:
    module = PythonModule(prefix, [value for each in wanted for value in each.values])
    functions = [module.function(each, analysis) for each in wanted]
    helpers = [*module.constant_tables(), _EXACT_ARRAYS.format(prefix=prefix)]
    definitions = [*helpers, *module.helpers.values(), *functions]
    return python_file(description(analysis, module.namespace()), [], definitions)


class TritonModule(Module):
    language = TRITON

    def namespace(self) -> Namespace:
        return _namespace(self.prefix, _TRITON_GLOBALS)

    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        if isinstance(op, TableOperator) and not op.is_known:
            stem, steps = _DECLARED_LOOKUP if is_lookup(op) else _DECLARED_SEARCH
            name = f"_{self.prefix}_{stem}"
            self.helpers[name] = python_function(name, ["entries", "length", "a"], steps)
            return call(name, 3)
        number = self.tables[op.table] if isinstance(op, TableOperator) else ""
        name = f"_{self.prefix}_{helper.name}{number}"
        if name not in self.helpers:
            statements: Sequence[str] = helper.statements
            if isinstance(op, TableOperator):
                statements = _table_statements(
                    op, TRITON.integer.format(self.table_width(op.table))
                )
            self.helpers[name] = python_function(name, ascii_lowercase[: op.arity], statements)
        return call(name, op.arity)

    def jitted(self, functions: Sequence[str]) -> list[str]:
        """After the helpers that they call."""
        return [f"@triton.jit\n{each}" for each in (*self.helpers.values(), *functions)]

    def function(self, routine: Routine, analysis: Analysis) -> str:
        if ceiling := routine.ceiling:
            raise IndexAlgError(
                f"a value in the {routine.suffix} function can reach {expr_text(ceiling)}, and a "
                "Triton function cannot check that this fits 64 bits; bound its sizes with assume="
            )
        names = self.namespace()
        variables = names.parameters(routine.indices, free_names(analysis))
        printer = CodePrinter(self, names, variables, routine.values, routine.scope, routine.width)
        # A result that holds no index takes the shape of the first.
        shape = f"{variables[index_atom(0)]}.shape" if routine.indices else "()"
        if routine.relations is None:
            full = f"tl.full({shape}, {{}}, {printer.integer})"
            pairs = zip(routine.values, map(printer.text, routine.values))
            result = _tuple_of([text if has_indices(e) else full.format(text) for e, text in pairs])
        else:
            result = _any_holds(routine.tests(printer))
            if not any(map(has_indices, routine.values)):
                result = f"tl.full({shape}, {result}, tl.int1)"
        used = {*read_by(routine.values), *([index_atom(0)] if shape in result else [])}
        used -= set(map(size_atom, analysis.tables))
        # The cast also makes a tensor of a constexpr, whose `//` and `%` would be Python's.
        casts = [
            f"{x} = tl.cast({x}, {printer.integer})" for a, x in variables.items() if a in used
        ]
        statements = [f'"""{routine.summary}"""', *casts, *printer.statements, f"return {result}"]
        return python_function(
            f"{self.prefix}_{routine.suffix}", list(variables.values()), statements
        )


def triton_source(analysis: Analysis, prefix: str, wanted: Sequence[Routine]) -> str:
    wanted = [on_machine_integers(each, analysis, wraps=True) for each in wanted]
    exprs = [value for each in wanted for value in each.values]
    module = TritonModule(prefix, exprs, max(each.width for each in wanted))
    functions = [module.function(each, analysis) for each in wanted]
    comment = description(analysis, module.namespace())
    return python_file(comment, [TRITON_IMPORTS], module.jitted(functions))


def _table_statements(op: TableOperator, integer: str) -> list[str]:
    """A lookup or a search. Triton has no constant arrays, so the entries are in the code."""
    table = op.table
    if table.entries.size > MAX_TRITON_TABLE_ENTRIES:
        raise IndexAlgError(
            f"the table {table.abbreviated} is longer than the limit of {MAX_TRITON_TABLE_ENTRIES} "
            "entries for Triton, which has no constant arrays; pass it to the kernel as a tensor"
        )
    assert isinstance(op.triton, Helper)
    step = Template(*op.triton.statements)
    return (_lookup if is_lookup(op) else _search)(table, step, integer)


def _search(table: Table, step: Template, integer: str) -> list[str]:
    counts = {entry: count for count, entry in enumerate(table.entries.tolist(), 1)}
    return [
        f'"""How many entries of {table.abbreviated} are at most a."""',
        f"a = tl.cast(a, {integer})",
        f"count = tl.full(a.shape, 0, {integer})",
        *[step.substitute(entry=entry, count=count) for entry, count in counts.items()],
        "return count",
    ]


def _lookup(table: Table, step: Template, integer: str) -> list[str]:
    """Entries are packed into words, so that a short table is a shift and a mask."""
    least = min(table.ends[0], 0)
    entries, bits = table.entries.ravel().tolist(), max((table.ends[1] - least).bit_length(), 1)
    per_word = 63 // bits  # the sign bit stays clear
    if per_word < 2:
        words, chooser, value = list(map(str, entries)), "position", "word"
    else:
        rows = [entries[start : start + per_word] for start in range(0, len(entries), per_word)]
        words = [hex(sum([e - least << bits * k for k, e in enumerate(row)])) for row in rows]
        place = f"(position % {per_word})" if len(words) > 1 else "position"
        chooser, value = f"position // {per_word}", f"(word >> {bits}*{place}) & {(1 << bits) - 1}"
        value = f"({value}) - {-least}" if least else value
    word = "tl.int32" if max(bits * len(entries), least.bit_length()) < 32 else "tl.int64"
    return [
        f'"""An entry of {table.abbreviated}."""',
        f"position = tl.cast({position_in(table)}, tl.int32)",
        *([f"number = {chooser}"] if len(words) > 1 else []),
        f"word = tl.full(position.shape, {words[0]}, {word})",
        *[step.substitute(number=k, word=each) for k, each in enumerate(words) if k],
        f"return {value}" if word == integer else f"return tl.cast({value}, {integer})",
    ]
