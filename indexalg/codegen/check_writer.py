"""The text of a generated check: its names, its arithmetic, and the statements that refuse.

All arithmetic goes through functions that give `IA_NONE` in place of an overflow. So any
expression is safe to compute on any call, and only its result has to be tested.
"""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Iterator, Sequence

from indexalg.budget import spend
from indexalg.buffers.call_plan import CallPlan, Measure
from indexalg.buffers.scalar import ScalarSpec
from indexalg.codegen.c_source import c_name
from indexalg.codegen.check_operators import operator_functions, operator_name
from indexalg.codegen.check_runtime import NAMES, OPTIONAL
from indexalg.codegen.printing import WIDTH, Namespace
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Clause
from indexalg.expr.form import Expr, lone_atom
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD, OPERATORS, SIZE, Operator
from indexalg.expr.printing import ordered_terms

INT64_MAX = 2**63 - 1
_OPPOSITE = {"<": ">=", ">=": "<", "==": "!=", "!=": "=="}
_MARK = "\0"  # around a value in a message; no name or expression holds it
_MACROS = ["va_arg", "va_copy", "va_end", "va_list", "va_start", "offsetof", "unreachable"]


def shown(code: str, kind: str = "") -> str:
    """The part of a message that is known only in the call. `ia_refuse` lists the kinds."""
    return f"{_MARK}{{{kind}}}{code}{_MARK}"


def literal(number: int) -> str:
    if abs(number) > INT64_MAX:
        raise IndexAlgError(f"the signature holds the number {number}, which is past 64 bits")
    return str(number)


def string_literal(text: str) -> str:
    """Octal escapes keep the header ASCII, whatever the names are."""
    plain = {byte for byte in range(32, 127) if chr(byte) not in '"\\?'}
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'


def field_constant(field: str) -> str:
    return f"IA_{field.upper()}"


def all_of(conditions: Sequence[str]) -> str:
    return _joined("&&", "||", conditions) or "true"


def any_of(conditions: Sequence[str]) -> str:
    return _joined("||", "&&", conditions) or "false"


def _joined(operator: str, other: str, conditions: Sequence[str]) -> str:
    parts = list(dict.fromkeys(conditions))
    return f" {operator} ".join(f"({c})" if other in c and len(parts) > 1 else c for c in parts)


def can_fail(expr: Expr) -> bool:
    """Whether it may come out as `IA_NONE` once its sizes are known."""
    atom = lone_atom(expr)
    if isinstance(expr, int) or (atom is not None and atom.op == SIZE):
        return False
    if atom is not None and atom.op in (DIV, MOD) and isinstance(atom.args[1], int):
        return can_fail(atom.args[0])
    return atom is None or atom.op not in (MIN, MAX) or any(map(can_fail, atom.args))


class CheckWriter:
    """`helpers` gains the source of each function that `lines` call and the runtime lacks."""

    def __init__(self, plan: CallPlan) -> None:
        self.plan = plan
        self.lines: list[str] = []
        self.helpers: dict[str, str] = {}
        self._indent = "    "
        own = ["sizes", "message", "length", *NAMES, *map(operator_name, OPERATORS), *_MACROS]
        self.names = Namespace(c_name, own)
        self.parameters = {name: self.names.fresh(name) for name in plan.parameters}
        self.sizes = {name: self._size_code(name) for name in plan.sizes}
        self.report, self.counter = self.names.fresh("report"), self.names.fresh("attempt")

    def _size_code(self, name: str) -> str:
        scalar = self.plan.parameters.get(name)
        if not isinstance(scalar, ScalarSpec):
            return self.names.fresh(name)
        return ("(int64_t)" if scalar.limits[1] > INT64_MAX else "") + self.parameters[name]

    def line(self, text: str) -> None:
        """A long line is broken at spaces, so it must hold no string."""
        indent = self._indent
        self.lines += textwrap.wrap(
            text,
            WIDTH,
            initial_indent=indent,
            subsequent_indent=indent + " " * 8,
            break_long_words=False,
            break_on_hyphens=False,
        )

    def whole_line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    @contextlib.contextmanager
    def section(self, comment: str) -> Iterator[None]:
        """The comment is left out if nothing follows it."""
        start = len(self.lines)
        yield
        if len(self.lines) > start:
            self.lines[start:start] = ["", f"{self._indent}/* {comment} */"]

    @contextlib.contextmanager
    def block(self, opening: str, closing: str = "") -> Iterator[None]:
        self.line(opening)
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]
        self.line(closing)

    def refuse_if(self, conditions: Sequence[str], field: str, message: str) -> None:
        with self.block(f"if ({all_of(conditions)})"):
            self.refusal("return", field_constant(field), message)

    def refusal(self, start: str, field: str, message: str) -> None:
        """A call of `ia_refuse`, for a message with `shown` parts."""
        text, values = "", []
        for k, part in enumerate(message.split(_MARK)):
            if k % 2:
                kind, brace, code = part.partition("}")
                values.append(code)
                part = kind + brace
            text += part
        head = f"{start} ia_refuse({self.report}, {field},"
        whole = f"{head} {', '.join([string_literal(text), *values])});"
        if len(self._indent + whole) <= WIDTH:
            self.whole_line(whole)
            return
        room = WIDTH - len(self._indent) - len('    "");')
        pieces = textwrap.wrap(text, room, drop_whitespace=False, break_long_words=False)
        with self.block(head):
            for piece in pieces:
                self.whole_line(string_literal(piece))
            ending = "".join(f", {value}" for value in values) + ");"
            if not values or len(self.lines[-1] + ending) <= WIDTH:
                self.lines[-1] += ending
            else:
                self.lines[-1] += ","
                self.line(ending.removeprefix(", "))

    def optional(self, name: str) -> str:
        self.helpers[name] = OPTIONAL[name]
        return name

    def ratio(self, measure: Measure) -> tuple[str, int]:
        """What the call shows of a measure, and how much of that makes 1."""
        if measure.field == "value":
            return self.sizes[measure.argument], 1
        tensor = self.parameters[measure.argument]
        element = self.plan.buffers[measure.argument].element
        if measure.field == "shape":
            return f"{tensor}->shape[{measure.axis}]", 1
        if measure.field == "strides":
            return f"ia_stride({tensor}, {measure.axis})", element.lanes
        return f"ia_byte_offset({tensor})", element.nbytes

    def measured(self, measure: Measure) -> str:
        code, unit = self.ratio(measure)
        return code if unit == 1 else f"ia_exact({code}, {unit})"

    def shown_measure(self, measure: Measure) -> str:
        code, unit = self.ratio(measure)
        return shown(code) if unit == 1 else shown(f"{code}, INT64_C({unit})", "ratio")

    def is_used(self, measure: Measure) -> list[str]:
        if not measure.may_be_unused:
            return []
        tensor = self.parameters[measure.argument]
        if measure.field == "offset":
            return [f"!ia_is_empty({tensor})"]
        return [f"ia_uses_stride({tensor}, {measure.axis})"]

    def expr(self, expr: Expr) -> str:
        """An index in it stands for the measure of that number."""
        if isinstance(expr, int):
            return literal(expr)
        atom = lone_atom(expr)
        if atom is not None and atom.op == SIZE:
            return self.sizes[atom.name]
        if atom is not None and atom.op == INDEX:
            return self.measured(self.plan.measures[atom.position])
        if atom is not None and atom.args:
            return f"{self.operator(atom.operator)}({', '.join(map(self.expr, atom.args))})"
        code = ""
        for number, factors in ordered_terms(expr):
            parts = [self.expr(factor) for factor in factors]
            term = literal(abs(number)) if abs(number) != 1 or not parts else parts.pop(0)
            for part in parts:
                term = f"ia_mul({term}, {part})"
            if number < 0:
                code = f"ia_sub({code or 0}, {term})"
            else:
                code = f"ia_add({code}, {term})" if code else term
        spend(len(code) // 16)  # nothing is shared, so deep expressions may double at each level
        return code

    def operator(self, op: Operator) -> str:
        """The name of the function that computes it."""
        if (name := operator_name(op)) not in self.helpers:
            self.helpers.update(operator_functions(op))
        return name

    def comparisons(self, clause: Clause, negated: bool = False) -> list[str]:
        """Each part of the clause. Its sides must be known not to be `IA_NONE`."""
        parts = []
        for each in clause:
            left, relation, right = each.sides()
            if isinstance(right, int) and (isinstance(left, int) or abs(right) > INT64_MAX):
                known = (left if isinstance(left, int) else 0) - right  # any int64_t does as 0 does
                holds = known < 0 if relation == "<" else each.test(known)
                parts.append("true" if holds != negated else "false")
            else:
                relation = _OPPOSITE[relation] if negated else relation
                parts.append(f"{self.expr(left)} {relation} {self.expr(right)}")
        return parts


def fallible_sides(clause: Clause) -> list[Expr]:
    sides = [side for each in clause for side in each.sides()[::2]]
    return [side for side in dict.fromkeys(sides) if can_fail(side)]
