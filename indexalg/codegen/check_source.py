"""The check program as C: `NAME_check` does on `DLTensor`s what `validate` does on arrays.

All arithmetic goes through functions that give `IA_NONE` in place of an overflow. So any expression
is safe to compute on any call, and a comparison with `IA_NONE` on a side counts as false.
"""

from __future__ import annotations

import functools
import sys
import textwrap
from collections.abc import Sequence
from string import ascii_lowercase

from indexalg.budget import budgeted, spend
from indexalg.buffers.call_plan import FIELDS, CallPlan
from indexalg.buffers.check_program import AnyOf, CheckProgram, Fact, Let, Message, Require, Test
from indexalg.buffers.geometry import spec_of
from indexalg.buffers.scalar import ScalarSpec
from indexalg.buffers.signature import Signature
from indexalg.codegen.c_source import (
    block_comment,
    c_name,
    function_text,
    guard_lines,
    helper_statements,
    statement_lines,
)
from indexalg.codegen.check_runtime import INCLUDES, OPTIONAL, dlpack_dtype, runtime, runtime_names
from indexalg.codegen.printing import WIDTH, Namespace
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute, substituted
from indexalg.expr.form import Atom, Expr, Form, index, size, size_names
from indexalg.expr.operators import (
    BRANCHES,
    DIV,
    INDEX,
    MAX,
    MIN,
    MOD,
    OPERATORS,
    POW2,
    SIZE,
    Operator,
)
from indexalg.expr.printing import Walk, claim_text, expr_text, tuple_text
from indexalg.expr.spelling import Dialect, Helper, Printed, Spelling, call, fill
from indexalg.expr.tables import TableOperator, is_lookup

_INT64_MAX = 2**63 - 1
_MOST_SHIFT = 62  # of 1, within an int64_t
_OPPOSITE = {"<": ">=", ">=": "<", "==": "!=", "!=": "=="}
_MACROS = ["va_arg", "va_copy", "va_end", "va_list", "va_start", "offsetof", "unreachable"]

# How each test fails. `x` is a tensor.
_FAILS = {
    "has rank": "{x}->ndim != {value}",
    "has dtype": "!ia_has_dtype({x}, {dtype})",
    "has shape": "!ia_has_shape({x})",
    "has data": "!{x}->data && !ia_is_empty({x})",
    "is compact": "!ia_is_compact({x})",
    "has adjacent lanes": "!ia_is_empty({x}) && ia_stride({x}, {x}->ndim - 1) != 1",
    "runs forwards": "ia_runs_backwards({x})",
    "has 64-bit span": "ia_lowest_byte({x}) == IA_NONE",
    "starts in allocation": "ia_lowest_byte({x}) < 0",
    "is aligned": "ia_alignment({x}, {lead}) % {value} != 0",
    "is with the first": "!ia_share_a_device({x}, {first})",
    "is multiple": "{quotient} == IA_NONE",
    "fits": "{value} == IA_NONE",
    "is used": "!({is_used})",
    "is known": "{value} == IA_NONE",
}
_HOLDS = {
    "is used": "{is_used}",
    "is known": "{value} != IA_NONE",
    "is multiple": "{quotient} != IA_NONE",
}
# Each value in a message: its gap in the format of `ia_refuse`, and what fills that.
_GAPS = {
    "value": ("{}", "{value}"),
    "origin": ("{text}", "{origin}.text"),
    "measure": ("{ratio}", "{ratio}"),
    "ndim": ("{}", "(int64_t){x}->ndim"),
    "shape": ("{shape}", "{x}"),
    "dtype": ("{dtype}", "{x}"),
    "device": ("{device}", "{x}"),
    "strides": ("{strides}", "{x}"),
    "compact strides": ("{compact}", "{x}"),
    "alignment": ("{}", "ia_alignment({x}, {lead})"),
    "lowest byte": ("{}", "ia_lowest_byte({x})"),
}


class _TooLargeError(IndexAlgError):
    """A number has no 64-bit literal."""


def _checked_sum(text: str, number: int, term: str) -> str:
    if number < 0:
        return f"ia_sub({text or 0}, {term})"
    return f"ia_add({text}, {term})" if text else term


_CHECKED_C = Dialect(
    "c",
    brackets="{}",
    product=functools.partial(functools.reduce, "ia_mul({}, {})".format),
    with_term=_checked_sum,
)


def _operator_name(op: Operator) -> str:
    name = f"ia_{op.c.name if isinstance(op.c, Helper) else op.node.lower()}"
    return f"{name}_{op.table.digest[:12]}" if isinstance(op, TableOperator) else name


def _operator_function(op: Operator) -> str:
    """It gives `IA_NONE` where the operator has no value."""
    letters = ascii_lowercase[: op.arity]
    outside = ["b == 0"] if op.divides else []
    # The side of a branch that is not taken needs no value.
    for letter, (least, most) in zip(letters[:2] if op in BRANCHES else letters, op.accepts):
        outside.append(f"{letter} < {least}" if isinstance(least, int) else f"{letter} == IA_NONE")
        if isinstance(most, int):
            outside.append(f"{letter} > {_MOST_SHIFT if op == POW2 else most}")
    declared = ", ".join(f"int64_t {letter}" for letter in letters)
    head = f"static inline int64_t {_operator_name(op)}({declared})"
    if isinstance(op.c, Helper):
        lookup = _operator_name(op.table.lookup) if isinstance(op, TableOperator) else ""
        statements = helper_statements(op, "int64_t", lookup)
    else:
        statements = [f"return {fill(op.c.template, letters)};"]
    return function_text(head, [f"if ({' || '.join(outside)}) return IA_NONE;", *statements])


def _string_literal(text: str) -> str:
    """Octal escapes keep the header ASCII, whatever the names are."""
    plain = {byte for byte in range(32, 127) if chr(byte) not in '"\\?'}
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'


def _joined(operator: str, conditions: Sequence[str]) -> str:
    parts, other = list(dict.fromkeys(conditions)), "||" if operator == "&&" else "&&"
    return f" {operator} ".join(f"({c})" if other in c and len(parts) > 1 else c for c in parts)


def _scalar_type(scalar: ScalarSpec) -> str:
    """A narrow number is taken in a wide type, so that C does not cut it down before the check."""
    if scalar.kind is int:
        return "uint64_t" if scalar.limits[1] > _INT64_MAX else "int64_t"
    if scalar.kind is float:
        return "float" if scalar.dtype == "float32" else "double"
    return "bool" if scalar.kind is bool else "ia_complex"


class _Check(Walk):
    """`lines` is the body of the check, and `helpers` what it calls and the runtime lacks."""

    def __init__(self, plan: CallPlan) -> None:
        super().__init__(_CHECKED_C)
        self.plan, self._program = plan, CheckProgram(plan)
        self.helpers: dict[str, str] = {}
        helpers = [*runtime_names(), *map(_operator_name, OPERATORS)]
        own = ["sizes", "message", "length", "report", *helpers]
        self._names = Namespace(c_name, [*own, *_MACROS])
        self.parameters = {name: self._names.fresh(name) for name in plan.parameters}
        self.sizes = {name: self._size_code(name) for name in plan.sizes}
        self._origins = {
            name: self._names.fresh(f"{self.sizes[name].rstrip('_')}_from")
            for name, origins in self._program.origins.items()
            if len(origins) > 1
        }
        self.lines = ["ia_report report = {message, length};", 'ia_write_text(&report, "");']
        self._write_body()

    def _size_code(self, name: str) -> str:
        scalar = self.plan.parameters.get(name)
        if not isinstance(scalar, ScalarSpec):
            return self._names.fresh(name)
        return ("(int64_t)" if scalar.limits[1] > _INT64_MAX else "") + self.parameters[name]

    # Arithmetic.

    def number(self, value: int) -> str:
        if abs(value) > _INT64_MAX:
            raise _TooLargeError(f"the signature holds the number {value}, which is past 64 bits")
        return str(value)

    def variable(self, atom: Atom) -> str:
        if atom.op == SIZE:
            return self.sizes[atom.name]
        raw, unit, _ = self._measure(atom.position)
        return raw if unit == 1 else fill(self.spelling(DIV).template, [raw, str(unit)])

    def spelling(self, op: Operator) -> Spelling:
        if isinstance(op, TableOperator) and not is_lookup(op):
            self.spelling(op.table.lookup)
        if (name := _operator_name(op)) not in self.helpers:
            self.helpers[name] = _operator_function(op)
        return call(name, op.arity)

    def kept(self, expr: Form, printed: Printed) -> Printed:
        spend(len(printed.text) // 16)  # nothing is shared, so the text may double at each level
        return printed

    def _can_fail(self, expr: Expr) -> bool:
        """Whether it may come out as `IA_NONE` once its sizes are known and its measures whole."""
        if isinstance(expr, int) or (atom := expr.atom) is None:
            return not isinstance(expr, int)
        if atom.op in (INDEX, SIZE):
            return False
        if atom.op in (MIN, MAX) or (atom.op in (DIV, MOD) and isinstance(atom.args[1], int)):
            return any(map(self._can_fail, atom.args))
        return True

    # Facts and conditions.

    def _measure(self, k: int) -> tuple[str, int, str]:
        """What the call shows of it, how much of that makes 1, and whether it is used."""
        argument, field, axis, _ = self.plan.measures[k]
        if field == "value":
            return self.sizes[argument], 1, "true"
        x, element = self.parameters[argument], self.plan.buffers[argument].element
        if field == "shape":
            return f"{x}->shape[{axis}]", 1, "true"
        if field == "strides":
            return f"ia_stride({x}, {axis})", element.lanes, f"ia_uses_stride({x}, {axis})"
        return f"ia_byte_offset({x})", element.nbytes, f"!ia_is_empty({x})"

    def _filled(self, template: str, fact: Fact) -> str:
        blanks: dict[str, object] = {"value": self.text(fact.value)}
        if isinstance(fact.subject, int):
            raw, unit, blanks["is_used"] = self._measure(fact.subject)
            period = self.text(unit * fact.value)
            blanks["quotient"] = raw if period == "1" else f"ia_exact({raw}, {period})"
            blanks["ratio"] = f"{raw}, INT64_C({unit})"
        elif fact.subject is not None:
            x, buffer = self.parameters[fact.subject], self.plan.buffers[fact.subject]
            blanks["x"], blanks["first"] = x, self.parameters[next(iter(self.plan.buffers))]
            blanks["dtype"] = ", ".join(map(str, dlpack_dtype(fact.subject, buffer.element)))
            blanks["lead"] = 0 if buffer.geometry.offset else f"{x}->byte_offset"
        elif fact.kind == "origin":
            blanks["origin"] = self._origins[size_names([fact.value])[0]]
        return template.format(**blanks)

    def _test(self, test: Test, fails: bool = False) -> str:
        if isinstance(test, Fact):
            return self._filled((_FAILS if test.holds == fails else _HOLDS)[test.kind], test)
        left, relation, right = test.sides()
        if isinstance(right, int) and (isinstance(left, int) or abs(right) > _INT64_MAX):
            known = (left if isinstance(left, int) else 0) - right  # any int64_t does as 0 does
            holds = known < 0 if relation == "<" else test.test(known)
            return "true" if holds != fails else "false"
        fallible = [side for side in (left, right) if self._can_fail(side)]
        if relation == "==":
            fallible = fallible[1:]  # `IA_NONE` equals only itself
        parts = [f"{self.text(side)} {'==' if fails else '!='} IA_NONE" for side in fallible]
        parts.append(self.relation(left, _OPPOSITE[relation] if fails else relation, right))
        return _joined("||" if fails else "&&", parts)

    def _all_of(self, clauses: Sequence[AnyOf]) -> list[str]:
        return [_joined("||", list(map(self._test, clause))) or "false" for clause in clauses]

    # Statements.

    def _line(self, text: str, indent: int = 0) -> None:
        self.lines += statement_lines(text, indent)

    def _refuse_if(self, conditions: Sequence[str], field: str, text: str, *values: str) -> None:
        self._line(f"if ({_joined('&&', conditions) or 'true'})")
        head = f"    return ia_refuse(report, {field},"
        ending = "".join(f", {value}" for value in values) + ");"
        if len(whole := f"{head} {_string_literal(text)}{ending}") <= WIDTH - 4:
            self.lines.append(whole)
            return
        pieces = textwrap.wrap(text, WIDTH - 16, drop_whitespace=False, break_long_words=False)
        self.lines += [head, *[" " * 8 + _string_literal(piece) for piece in pieces]]
        if not values or len(self.lines[-1] + ending) <= WIDTH - 4:
            self.lines[-1] += ending
        else:
            self.lines[-1] += ","
            self._line(ending.removeprefix(", "), 8)

    def _field_of(self, message: Message) -> str:
        """That of the last measure that gave one of its sizes, which only the call may tell."""
        fields = {
            name: [FIELDS.index(self.plan.measures[origin[-1]].field) for origin in origins]
            for name, origins in self._program.origins.items()
            if name in message.sizes
        }
        earliest = max(map(min, fields.values()), default=0)
        code = f"IA_{(message.field or FIELDS[earliest]).upper()}"
        for name in [name for name, own in fields.items() if max(own) > earliest]:
            operands = code, f"{self._origins[name]}.field"
            code = f"(int){fill(self.spelling(MAX).template, operands)}"
        return code

    def _require(self, statement: Require) -> None:
        for fact in (each for each in statement.condition if isinstance(each, Fact)):
            if fact.kind not in _FAILS or (fact.kind == "fits" and not self._can_fail(fact.value)):
                return
        if "false" in (broken := [self._test(each, fails=True) for each in statement.condition]):
            return
        text, values = "", []
        for word in statement.message.words:
            if isinstance(word, str):
                text += word
            elif word.kind == "value" and isinstance(word.value, int):
                text += str(word.value)
            elif isinstance(word.subject, int) and self._measure(word.subject)[1] == 1:
                text += "{}"
                values.append(self.text(index(word.subject)))
            elif word.kind in _GAPS:
                gap, template = _GAPS[word.kind]
                text += gap
                values.append(self._filled(template, word))
        conditions = [*self._all_of(statement.when), *broken]
        self._refuse_if(conditions, self._field_of(statement.message), text, *values)

    def _let(self, statement: Let) -> None:
        name = statement.name
        if isinstance(self.plan.parameters.get(name), ScalarSpec):
            return  # the size is the parameter itself
        try:
            when = _joined("&&", self._all_of(statement.when))
            assignment = f"{self.sizes[name]} = {self.text(statement.expr)};"
        except _TooLargeError:
            if statement.is_choice:
                return
            raise
        if not when:
            self._line(f"const int64_t {assignment}")
        elif name not in self._origins:
            self._line(f"if ({when})")
            self._line(assignment, 4)
        else:
            field = self.plan.measures[statement.origin[-1]].field.upper()
            origin = _string_literal(self._program.origin_text(statement.origin))
            self._line(f"if ({when}) {{")
            self._line(assignment, 4)
            self.lines += [f"    {self._origins[name]} = ia_from(IA_{field}, {origin});", "}"]

    def _read_scalar(self, name: str, scalar: ScalarSpec) -> None:
        value, (least, most), plan = self.parameters[name], scalar.limits, self.plan
        beyond = f"which is out of the range of {scalar.dtype}"
        # A seed, say, is a size that nothing reads, and may have any value.
        is_read = name in plan.shaping_sizes or len(plan.measures_with(name)) > 1
        is_read |= any(name in each.sizes for each in (*plan.guards, *plan.requirements))
        if scalar.kind is int and most < _INT64_MAX:
            text = f"{name} is {{}}, {beyond} ({least} to {most})"
            self._refuse_if([f"{value} < {least} || {value} > {most}"], "IA_VALUE", text, value)
        elif scalar.kind is int and is_read:
            outside = "== INT64_MIN" if least < 0 else "> (uint64_t)INT64_MAX"
            text = f"{name} is a size, so its magnitude must be less than 2**63"
            self._refuse_if([f"{value} {outside}"], "IA_VALUE", text)
        elif _scalar_type(scalar) in ("double", "ia_complex") and most < sys.float_info.max:
            self.helpers["ia_exceeds"] = OPTIONAL["ia_exceeds"]
            parts = [f"{value}.real", f"{value}.imag"] if scalar.kind is complex else [value]
            exceeds = " || ".join(f"ia_exceeds({part}, {most!r})" for part in parts)
            number = "{real} + {real}j" if scalar.kind is complex else "{real}"
            self._refuse_if([exceeds], "IA_VALUE", f"{name} is {number}, {beyond}", *parts)
        else:
            self._line(f"(void){value};")

    def _read_tensor(self, name: str) -> None:
        x, buffer = self.parameters[name], self.plan.buffers[name]
        self._refuse_if([f"!{x}"], "IA_TYPE", f"{name} is null, but its type must be a DLTensor")
        if buffer.element.lane_axis and dlpack_dtype(name, buffer.element)[2] == 1:
            self.helpers["ia_with_lane_axis"] = OPTIONAL["ia_with_lane_axis"]
            copy, axes = (self._names.fresh(f"{x.rstrip('_')}_{end}") for end in ("copy", "axes"))
            rank, lanes = len(buffer.geometry.shape), buffer.element.lanes
            self.lines += [f"DLTensor {copy};", f"int64_t {axes}[{2 * rank + 2}];"]
            self._line(f"{x} = ia_with_lane_axis({x}, {rank}, {lanes}, &{copy}, {axes});")

    def _write_body(self) -> None:
        plan, statements = self.plan, self._program.statements
        for name in dict.fromkeys([s.name for s in statements if isinstance(s, Let) and s.when]):
            self._line(f"int64_t {self.sizes[name]} = IA_NONE;")
        self.lines += [f'ia_source {each} = {{IA_OK, ""}};' for each in self._origins.values()]
        self.lines += [f"(void){each};" for each in self._origins.values()]
        for name, parameter in plan.parameters.items():
            if isinstance(parameter, ScalarSpec):
                self._read_scalar(name, parameter)
            else:
                self._read_tensor(name)
        for stage, own in self._program.stages.items():
            start = len(self.lines)
            for statement in own:
                if isinstance(statement, Let):
                    self._let(statement)
                elif isinstance(statement, Require):
                    self._require(statement)
            if len(self.lines) > start:
                self.lines[start:start] = ["", f"/* {stage} */"]
        stores = [f"    sizes[{k}] = {self.sizes[n]};" for k, n in enumerate(sorted(plan.sizes))]
        self.lines += ["", "if (sizes) {", *stores, "}"] if stores else ["", "(void)sizes;"]
        self.lines.append("return IA_OK;")


def _head(out: _Check, prefix: str) -> str:
    declared = [
        f"{_scalar_type(each)} {out.parameters[name]}"
        if isinstance(each, ScalarSpec)
        else f"const DLTensor *{out.parameters[name]}"
        for name, each in out.plan.parameters.items()
    ]
    declared += ["int64_t *sizes", "char *message", "size_t length"]
    lines = [f"int {prefix}_check({declared[0]}"]
    for each in declared[1:]:
        if len(f"{lines[-1]}, {each},") > WIDTH:
            lines[-1:] = [f"{lines[-1]},", " " * len(f"int {prefix}_check(") + each]
        else:
            lines[-1] += f", {each}"
    return "\n".join(["INDEXALG_CHECK_LINKAGE", *lines]) + ")"


def _comment(out: _Check, prefix: str) -> str:
    """It is in the code's own names, never in a caller's text."""
    plan = out.plan
    names = {name: code.removeprefix("(int64_t)") for name, code in out.sizes.items()}
    renamed = for_sizes({name: size(code) for name, code in names.items()})
    rows = []
    for name, each in plan.parameters.items():
        if isinstance(each, ScalarSpec):
            rows.append((out.parameters[name], each.dtype))
            continue
        geometry = each.geometry
        facts = [f"{each.element.name} of shape {tuple_text(substitute(geometry.shape, renamed))}"]
        if geometry.strides is not None:
            facts.append(f"strides {tuple_text(substitute(geometry.strides, renamed))}")
        if geometry.offset:
            facts.append(f"offset {expr_text(substitute([geometry.offset], renamed)[0])}")
        if each.alignment:
            facts.append(f"aligned to {each.alignment} bytes")
        if name in plan.outputs:
            facts.append("an output")
        rows.append((out.parameters[name], ", ".join(facts)))
    order = [f"[{k}] {names[name]}" for k, name in enumerate(sorted(plan.sizes))]
    rows.append(("sizes", ", ".join(order) or "none"))
    assumed = substituted([each.claim for each in plan.requirements], renamed)
    rows.append(("assumed", "; ".join(dict.fromkeys(map(claim_text, assumed)))))

    lines = textwrap.wrap(
        f"Generated by indexalg. {prefix}_check, at the end of this file, checks a call. It "
        "returns 0 and fills `sizes`; or else the field that is wrong, such as IA_SHAPE, and "
        "writes at most `length` bytes to `message`. Both `sizes` and `message` may be null.",
        WIDTH - 3,
    )
    lines.append("")
    margin = max(len(label) for label, _ in rows) + 2
    for label, text in rows:
        pieces = textwrap.wrap(text, WIDTH - 3 - min(margin, WIDTH // 2))
        lines += [(" " if k else label).ljust(margin) + piece for k, piece in enumerate(pieces)]
    return block_comment(lines)


def _once(label: str, code: str) -> str:
    return f"{guard_lines(label, code)}\n{code}\n#endif"


@budgeted
def check_source(signature: Signature, prefix: str) -> str:
    out = _Check(spec_of(signature).plan)
    function = function_text(_head(out, prefix), out.lines)
    shared = [_once(name, code) for name, code in {"runtime": runtime(), **out.helpers}.items()]
    parts = [_comment(out, prefix), INCLUDES, *shared, _once(f"{prefix}_check", function)]
    return "\n\n".join(parts) + "\n"
