"""The check program as Python, compiled once for each signature.

The *whole* check takes any call, and raises its first fault. The *usual* check takes plain numpy
arrays, contiguous tensors and Python numbers, and gives `None` for any call that it is not sure of.
No name of the caller's is in their source: names reach it as constants. There, `a` names an
argument, `s` a size, `f` where it comes from, `v` a measure, `b` a stride and `c` a constant.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from indexalg.arrays.dlpack import other_device
from indexalg.arrays.views import (
    ArrayView,
    allocation_of,
    byte_offset,
    byte_span,
    has_fixed_owner,
    library_of,
    read_only_note,
    stays_in_allocation,
    view_of,
)
from indexalg.budget import depth_limited
from indexalg.buffers.call_plan import CallPlan
from indexalg.buffers.check_program import (
    AnyOf,
    CheckProgram,
    Fact,
    Let,
    Message,
    Require,
    Search,
    Statement,
)
from indexalg.buffers.geometry import BufferSpec, same_strides
from indexalg.buffers.scalar import ScalarSpec
from indexalg.buffers.solving import searched_sizes
from indexalg.errors import ArgumentError, IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import Atom, Expr, positions, size_names, uses
from indexalg.expr.operators import INDEX, ISQRT, POW2
from indexalg.expr.printing import Printer, as_tuple
from indexalg.expr.spelling import Printed, call
from indexalg.expr.tables import TableOperator
from indexalg.nests.nest import row_major

# The arguments in call order, as arrays and Python numbers, and the sizes.
CheckedCall: TypeAlias = tuple[Sequence[Any], dict[str, int]]
UsualCheck: TypeAlias = Callable[[Sequence[Any]], "dict[str, int] | None"]

# `x` is an `ArrayView`. A measure is `raw` over `unit`.
_FACTS = {
    "has rank": "len({x}.shape) == {value}",
    "has dtype": "{spec}.element.is_dtype_of({x}.array)",
    "is compact": "same_strides({x}.shape, strides_of({x}), row_major({x}.shape))",
    "has adjacent lanes": "(0 in {x}.shape or {x}.strides[-1] == {x}.itemsize)",
    "runs forwards": "byte_span({x}).start == {x}.address",
    "is in allocation": "stays_in_allocation({x}.array)",
    "is aligned": "alignment_of({x}, {spec}) % {value} == 0",
    "is with the first": "{x}.device == {first}.device",
    "is writable": "{x}.writable",
    "is used": "{is_used}",
    "is multiple": "{raw} % ({unit}*{value}) == 0",
    "is known": "{value} is not None",
    "value": "{value}",
    "origin": "{origin}[1]",
    "measure": "in_units({raw}, {unit})",
    "ndim": "len({x}.shape)",
    "shape": "{x}.shape",
    "dtype": "{x}.dtype",
    "device": "{x}.device",
    "strides": "strides_of({x})",
    "compact strides": "row_major({x}.shape)",
    "alignment": "alignment_of({x}, {spec})",
    "allocation": "(0, len(allocation_of({x}.array)))",
    "span": "span_of({x})",
    "reach": "reach_of({x})",
    "shape note": "'is %s, and ' % ({x}.shape,)",
    "order note": "order_note({x})",
    "copy note": "read_only_note({given})",
}


def in_call_order(plan: CallPlan, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    names = list(plan.parameters)
    rest = names[len(args) :]
    if len(args) <= len(names) and kwargs.keys() == set(rest):
        return [*args, *[kwargs[name] for name in rest]]
    count = len(args) + len(kwargs)
    if strays := [name for name in kwargs if name not in rest]:
        name = strays[0]
        cause = f"{name} is given twice" if name in names else f"there is no parameter {name!r}"
    else:
        name = next((name for name in rest if name not in kwargs), "")
        cause = f"{count} given, so {name} is missing" if name else f"{count} given"
    noun = "argument" if len(names) == 1 else "arguments"
    message = f"the call takes {len(names)} {noun} ({', '.join(names)}), but {cause}"
    if plan.added:
        message += f"; {', '.join(plan.added)} cannot be found from the arrays"
    raise ArgumentError(message, name or None, "count", len(names), count)


def _view(name: str, value: Any) -> ArrayView:
    kind, library = type(value).__name__, library_of(value)
    if library.is_wrapper(value):
        message = f"{name} is a sparse, traced or wrapping {kind}; pass a plain, dense tensor"
        raise ArgumentError(message, name, "type", "array", kind)
    if not library.is_resolved(value):
        message = (
            f"{name} is a lazy conjugate or negation, so its memory does not hold its values; "
            f"pass {name}.resolve_conj().resolve_neg()"
        )
        raise ArgumentError(message, name, "type", "array", "lazy tensor")
    try:
        return view_of(value)
    except IndexAlgError as error:
        if not library.has_devices and (device := other_device(value)):
            message = f"{name} is on the DLPack device {device}, not on the CPU: {error}"
            raise ArgumentError(message, name, "device", "cpu", device) from None
        raise ArgumentError(f"{name}: {error}", name, "type", "array", kind) from None


def _in_units(nbytes: int, unit: int) -> Any:
    return Fraction(nbytes, unit) if nbytes % unit else nbytes // unit


def _strides_of(view: ArrayView) -> tuple[Any, ...]:
    return tuple([_in_units(stride, view.itemsize) for stride in view.strides])


def _alignment_of(view: ArrayView, buffer: BufferSpec) -> int:
    """Of the start of its flat view, or 0 for any."""
    start = view.address - (byte_offset(view) if buffer.geometry.offset else 0)
    return 0 if 0 in view.shape else start & -start


def _span_of(view: ArrayView) -> tuple[int, int]:
    start, span = allocation_of(view.array).start, byte_span(view)
    return span.start - start, span.stop - start


def _reach_of(view: ArrayView) -> str:
    (start, stop), held = _span_of(view), len(allocation_of(view.array))
    reach = f"reaches from byte {start} to byte {stop} of an allocation that holds {held}"
    return reach if held else "has elements, but its memory was freed"


def _order_note(view: ArrayView) -> str:
    is_native = getattr(view.array.dtype, "isnative", True)
    return "" if is_native else " in a byte order that is not this machine's"


def _share_a_device(*arrays: Any) -> bool:
    return len({"cpu" if type(a) is np.ndarray or a.is_cpu else a.device for a in arrays}) == 1


def _refusal(
    words: Sequence[object], expected: object, argument: str, field: str, actual: object
) -> ArgumentError:
    texts = [as_tuple(list(map(str, w))) if isinstance(w, tuple) else str(w) for w in words]
    return ArgumentError("".join(texts), argument, field, expected, actual)


_CALLED: tuple[Any, ...] = (
    *(_view, _in_units, _strides_of, _alignment_of, _span_of, _reach_of, _order_note, _refusal),
    *(_share_a_device, allocation_of, byte_offset, byte_span, has_fixed_owner, library_of),
    *(read_only_note, row_major, same_strides, stays_in_allocation, np.ndarray, IndexAlgError),
)


class _Arithmetic(Printer):
    """Python's own operators, but for those that it lacks or would let go out of range."""

    def __init__(self, source: _Source, exprs: Sequence[Expr]) -> None:
        super().__init__((), exprs)
        self._source = source

    def variable(self, atom: Atom) -> str:
        source = self._source
        return source.measure(atom.position) if atom.op == INDEX else source.sizes[atom.name]

    def operation(self, atom: Atom) -> Printed:
        op = atom.operator
        if op not in (ISQRT, POW2) and not isinstance(op, TableOperator):
            return super().operation(atom)
        spelling = call(self._source.constant(op.on_integers), op.arity)
        return spelling.filled(list(map(self.printed, atom.args)), self.dialect.brackets)


class _Source:
    """What both checks have: names, constants and arithmetic."""

    def __init__(self, plan: CallPlan) -> None:
        self.plan = plan
        self.arguments = {name: f"a{k}" for k, name in enumerate(plan.parameters)}
        self.sizes = {name: f"s{k}" for k, name in enumerate(plan.sizes)}
        self.lines = [f"[{', '.join(self.arguments.values())}] = args"]
        self._constants = {each.__name__.lstrip("_"): each for each in _CALLED}

    def constant(self, value: object) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def measure(self, k: int) -> str:
        return f"v{k}"

    def text(self, what: Expr | Comparison) -> str:
        printer = _Arithmetic(self, [what.expr if isinstance(what, Comparison) else what])
        definitions = printer.definitions()
        text = printer.comparison(what) if isinstance(what, Comparison) else printer.text(what)
        return f"[{', '.join(definitions)}, {text}][-1]" if definitions else text

    def all_sizes(self) -> str:
        return f"{{{', '.join(f'{self.constant(n)}: {local}' for n, local in self.sizes.items())}}}"

    def compiled(self) -> Any:
        source = "\n    ".join(["def check(args):", *self.lines])
        exec(compile(source, "<indexalg signature>", "exec"), self._constants)
        return self._constants["check"]


@depth_limited
def whole_check(plan: CallPlan) -> Callable[[Sequence[Any]], CheckedCall]:
    check: Callable[[Sequence[Any]], CheckedCall] = _WholeCheck(plan).compiled()
    return check


class _WholeCheck(_Source):
    def __init__(self, plan: CallPlan) -> None:
        super().__init__(plan)
        self._program = CheckProgram(plan)
        self._origins = {name: f"f{k}" for k, name in enumerate(plan.sizes)}
        for (name, spec), local in zip(plan.parameters.items(), self.arguments.values()):
            read = self.constant(spec.checked) if isinstance(spec, ScalarSpec) else "view"
            self.lines.append(f"{local} = {read}({self.constant(name)}, {local})")
        self.lines += [f"{local} = None" for local in self.sizes.values()] + ["chosen = set()"]
        for statement in self._program.statements:
            self.lines += self._statement(statement)
        plain = [x + ".array" * (name in plan.buffers) for name, x in self.arguments.items()]
        self.lines.append(f"return [{', '.join(plain)}], {self.all_sizes()}")

    def _measure(self, k: int) -> tuple[str, int, str]:
        """What the call shows of it, how much of that makes 1, and whether it is used."""
        argument, field, axis, _ = self.plan.measures[k]
        x = self.arguments[argument]
        if field in ("value", "shape"):
            return x if field == "value" else f"{x}.shape[{axis}]", 1, "True"
        unit, has_elements = self.plan.buffers[argument].element.nbytes, f"0 not in {x}.shape"
        if field == "offset":
            return f"byte_offset({x})", unit, has_elements
        return f"{x}.strides[{axis}]", unit, f"({has_elements} and {x}.shape[{axis}] > 1)"

    def measure(self, k: int) -> str:
        raw, unit, _ = self._measure(k)
        return raw if unit == 1 else f"({raw}//{unit})"

    def _code(self, what: object) -> str:
        if isinstance(what, Comparison):
            return self.text(what)
        if not isinstance(what, Fact):
            return self.constant(what)
        blanks: dict[str, object] = {"value": self.text(what.value)}
        if isinstance(what.subject, int):
            blanks["raw"], blanks["unit"], blanks["is_used"] = self._measure(what.subject)
        elif what.subject is not None:
            blanks["x"] = self.arguments[what.subject]
            blanks["spec"] = self.constant(self.plan.parameters[what.subject])
            blanks["given"] = f"args[{list(self.arguments).index(what.subject)}]"
            blanks["first"] = self.arguments[next(iter(self.plan.buffers))]
        elif what.kind == "origin":
            blanks["origin"] = self._origins[size_names([what.value])[0]]
        return ("" if what.holds else "not ") + _FACTS[what.kind].format(**blanks)

    def _all_of(self, clauses: Sequence[AnyOf]) -> list[str]:
        return [f"({' or '.join(map(self._code, clause)) or False})" for clause in clauses]

    def _statement(self, statement: Statement) -> list[str]:
        if isinstance(statement, Search):
            return [self._search(statement)]
        when = self._all_of(statement.when)
        if isinstance(statement, Require):
            if any(isinstance(t, Fact) and t.kind not in _FACTS for t in statement.condition):
                return []
            when.append(f"not {self._all_of([statement.condition])[0]}")
            return [f"if {' and '.join(when)}: raise {self._error(statement.message)}"]
        name, last = statement.name, statement.origin[-1]
        text = self.constant(self._program.origin_text(statement.origin))
        blamed = f"*{self.constant(self.plan.measures[last][:2])}, {self.measure(last)}"
        line = (
            f"if {' and '.join(when) or True}: {self.sizes[name]} = {self.text(statement.expr)}; "
            f"{self._origins[name]} = ({last}, {text}, {blamed})"
        )
        if not statement.is_choice:
            return [line]
        line += f"; chosen.add({self.constant(name)})"
        return ["try:", f"    {line}", "except (ZeroDivisionError, IndexAlgError): pass"]

    def _search(self, statement: Search) -> str:
        search = self.constant(functools.partial(searched_sizes, statement.choices))
        numbers = range(len(self.plan.measures))
        values = ", ".join(map(self.measure, numbers))
        are_used = ", ".join(self._code(Fact("is used", k)) for k in numbers)
        targets = ", ".join(self.sizes[each.name] for each in statement.choices)
        given = f"chosen, {self.all_sizes()}, [{values}], [{are_used}]"
        return f"if chosen: [{targets}] = {search}({given})"

    def _error(self, message: Message) -> str:
        words = f"[{', '.join(map(self._code, message.words))}]"
        blamed = ", ".join(map(self._code, (message.argument, message.field, message.actual)))
        if message.sizes:
            blamed = f"*max([{', '.join(self._origins[name] for name in message.sizes)}])[2:]"
        return f"refusal({words}, {self._code(message.expected)}, {blamed})"


def usual_check(plan: CallPlan) -> UsualCheck:
    """No call is usual if it has an offset, which takes a search for the array's owner; nor if an
    extent's size is solved from a stride, since the stride of an axis of extent 1 is arbitrary.
    """
    shaping = [step for step in plan.steps if step.name in plan.shaping_sizes]
    sources = [plan.measures[k] for step in shaping for k in positions(uses(step.numerator))]
    if any(m.field == "offset" for m in plan.measures) or any(m.may_be_unused for m in sources):
        return lambda args: None
    check: UsualCheck = _UsualCheck(plan).compiled()
    return check


class _UsualCheck(_Source):
    def __init__(self, plan: CallPlan) -> None:
        super().__init__(plan)
        self.lines.append("only_numpy = True")
        for (name, parameter), local in zip(plan.parameters.items(), self.arguments.values()):
            if isinstance(parameter, ScalarSpec):
                self._read_scalar(local, name, parameter)
            else:
                self._read_array(local, name, parameter)
        arrays = ", ".join(self.arguments[name] for name in plan.buffers)
        self._require(f"only_numpy or share_a_device({arrays})")
        for statement in CheckProgram(plan, is_usual=True).statements:
            if isinstance(statement, Let):
                self.lines.append(f"{self.sizes[statement.name]} = {self.text(statement.expr)}")
            elif isinstance(statement, Require):
                tests = [each for each in statement.condition if isinstance(each, Comparison)]
                if tests:  # the only fact here is that a number fits 64 bits
                    self._require(" or ".join(map(self.text, tests)))
        body = [f"    {line}" for line in (*self.lines, f"return {self.all_sizes()}")]
        # A wrong count or rank fails to unpack, and a slope of 0 fails to divide.
        self.lines = ["try:", *body, "except (ValueError, ZeroDivisionError): return None"]

    def _require(self, *conditions: str) -> None:
        self.lines.append(f"if not ({' and '.join(conditions)}): return None")

    def _measures_of(self, name: str, field: str) -> list[int]:
        measures = enumerate(self.plan.measures)
        return [k for k, each in measures if (each.argument, each.field) == (name, field)]

    def _read_scalar(self, local: str, name: str, scalar: ScalarSpec) -> None:
        least, most = map(self.constant, scalar.limits)
        parts = [f"{local}.real", f"{local}.imag"] if scalar.kind is complex else [local]
        in_range = [f"{least} <= {part} <= {most}" for part in parts]
        self._require(f"type({local}) is {scalar.kind.__name__}", *in_range)
        self.lines += [f"v{k} = {local}" for k in self._measures_of(name, "value")]

    def _read_array(self, local: str, name: str, buffer: BufferSpec) -> None:
        element, is_compact = buffer.element, buffer.geometry.strides is None
        extents = ", ".join(f"v{k}" for k in self._measures_of(name, "shape"))
        tensor = f"{local}, {self.constant(element.item)}, {buffer.alignment or element.alignment}"
        self.lines += [
            f"if type({local}) is ndarray:",
            f"    flags = {local}.flags",
            f"    if not ({' and '.join(self._of_numpy(local, name, buffer))}): return None",
            f"    [{extents}] = {local}.shape",
        ]
        if is_compact:
            self.lines += [
                f"elif (shape := library_of({local}).dense_shape({tensor})) is not None:",
                f"    [{extents}], only_numpy = shape, False",
            ]
        self.lines.append("else: return None")
        if not is_compact:
            self._read_strides(local, self._measures_of(name, "strides"), buffer)

    def _of_numpy(self, local: str, name: str, buffer: BufferSpec) -> Iterator[str]:
        """What must hold of a numpy array, whatever the sizes are."""
        element, alignment = buffer.element, buffer.alignment
        if element.numpy is None:
            yield f"{self.constant(element.is_dtype_of)}({local})"
        else:
            dtype = self.constant(element.numpy)
            yield f"({local}.dtype is {dtype} or {local}.dtype == {dtype})"
            if element.numpy.isalignedstruct:  # an equal dtype may ask for no alignment
                alignment = alignment or element.alignment
        aligned = f"not {local}.ctypes.data % {alignment}" if alignment else "flags.aligned"
        flags = f"{aligned} and flags.writeable" if name in self.plan.outputs else aligned
        if buffer.geometry.strides is None:
            flags += " and flags.c_contiguous"
            if not alignment:
                flags = f"(flags.carray or {flags})"  # `carray` is all three in one read
        yield flags
        # Numpy keeps a slice within its owner, and reading an address takes a microsecond.
        is_slice = f"type(base) is ndarray and base.base is None and {local}.nbytes <= base.nbytes"
        is_inside = f"{is_slice} or has_fixed_owner(base) or stays_in_allocation({local})"
        yield f"((base := {local}.base) is None or {is_inside})"

    def _read_strides(self, local: str, numbers: list[int], buffer: BufferSpec) -> None:
        element = buffer.element
        targets = [f"b{k}" for k in numbers]
        if element.lane_axis:
            targets.append("lane")
        self.lines.append(f"[{', '.join(targets)}] = {local}.strides")
        if element.lane_axis:
            self._require(f"lane == {element.item_bytes}")
        for k in numbers:
            self._require(f"b{k} >= 0", f"not b{k} % {element.nbytes}")
            self.lines.append(f"v{k} = b{k} // {element.nbytes}")
