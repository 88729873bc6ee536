"""The fast path: a plan compiled to straight-line Python that accepts the usual call.

The function reads plain numpy arrays, contiguous tensors and Python numbers. It gives the sizes,
or `None` for any call that it is not sure of; the general path then decides, and words the error.
No name of the caller's is in its source: they reach it as constants.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from indexalg.arrays.views import has_fixed_owner, library_of, stays_in_allocation
from indexalg.buffers.call_plan import CallPlan, SizeCondition
from indexalg.buffers.scalar import ScalarSpec
from indexalg.buffers.specs import BufferSpec
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import Comparison, exprs_of
from indexalg.expr.form import Expr, atoms_of, index, positions, size, uses
from indexalg.expr.operators import ISQRT
from indexalg.expr.printing import clause_text, expr_text
from indexalg.expr.tables import TableOperator

FastPath: TypeAlias = Callable[[Sequence[Any]], "dict[str, int] | None"]

_MAX_DEPTH = 32  # of nested operators; Python's parser stops at 200 nested brackets


def compile_fast_path(plan: CallPlan) -> FastPath:
    if not _has_fast_path(plan):
        return lambda args: None
    source = _SourceWriter(plan)
    exec(compile(source.text(), "<indexalg signature>", "exec"), source.constants)
    check: FastPath = source.constants["check"]
    return check


def _has_fast_path(plan: CallPlan) -> bool:
    """Not with an offset, which takes a search for the array's owner, nor where an extent's size
    is solved from a stride, since the stride of an axis of extent 1 is arbitrary. Nor with a table
    or a root, whose text Python cannot run by itself.
    """
    measures = plan.measures
    shaping = [step for step in plan.steps if step.name in plan.shaping_sizes]
    sources = [measures[k] for step in shaping for k in positions(uses(step.numerator))]
    conditions = [each.clause for each in (*plan.guards, *plan.requirements)]
    atoms = atoms_of([*(measure.expr for measure in measures), *exprs_of(conditions)])
    return (
        all(measure.field != "offset" for measure in measures)
        and all(measure.field != "strides" for measure in sources)
        and all(atom.depth <= _MAX_DEPTH for atom in atoms)
        and not any(atom.op == ISQRT or isinstance(atom.op, TableOperator) for atom in atoms)
    )


def _share_a_device(*arrays: Any) -> bool:
    return len({"cpu" if type(a) is np.ndarray or a.is_cpu else a.device for a in arrays}) == 1


class _SourceWriter:
    """`a` names an argument, `v` a measure, `b` a stride in bytes, `s` a size, `c` a constant."""

    def __init__(self, plan: CallPlan) -> None:
        self.constants: dict[str, Any] = {
            "ndarray": np.ndarray,
            "has_fixed_owner": has_fixed_owner,
            "stays_in_allocation": stays_in_allocation,
            "library_of": library_of,
            "share_a_device": _share_a_device,
        }
        self._plan = plan
        self._lines: list[str] = []
        count = len(plan.measures)
        self._names = [f"v{k}" for k in range(count)] + [f"s{k}" for k in range(len(plan.sizes))]
        self._locals = for_sizes({name: index(count + k) for k, name in enumerate(plan.sizes)})

    def text(self) -> str:
        plan = self._plan
        self._lines.append(f"[{', '.join(f'a{k}' for k in range(len(plan.parameters)))}] = args")
        self._lines.append("only_numpy = True")
        for k, (name, parameter) in enumerate(plan.parameters.items()):
            if isinstance(parameter, ScalarSpec):
                self._read_scalar(f"a{k}", name, parameter)
            else:
                self._read_array(f"a{k}", name, parameter)
        arrays = [f"a{k}" for k, name in enumerate(plan.parameters) if name in plan.buffers]
        self._require(f"only_numpy or share_a_device({', '.join(arrays)})")
        self._solve()
        self._verify()
        items = [f"{self._constant(name)}: s{k}" for k, name in enumerate(plan.sizes)]
        self._lines.append(f"return {{{', '.join(items)}}}")
        body = "".join(f"        {line}\n" for line in self._lines)
        # A wrong count or rank fails to unpack, and a slope of 0 fails to divide.
        ending = "    except (ValueError, ZeroDivisionError):\n        return None\n"
        return f"def check(args):\n    try:\n{body}{ending}"

    def _constant(self, value: object) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _expr(self, expr: Expr) -> str:
        return expr_text(substitute([expr], self._locals)[0], self._names)

    def _require(self, *conditions: str) -> None:
        self._lines.append(f"if not ({' and '.join(conditions)}): return None")

    def _measures_of(self, name: str, field: str) -> list[int]:
        measures = enumerate(self._plan.measures)
        return [k for k, each in measures if (each.argument, each.field) == (name, field)]

    def _read_scalar(self, local: str, name: str, scalar: ScalarSpec) -> None:
        least, most = map(self._constant, scalar.limits)
        parts = [f"{local}.real", f"{local}.imag"] if scalar.kind is complex else [local]
        in_range = [f"{least} <= {part} <= {most}" for part in parts]
        self._require(f"type({local}) is {scalar.kind.__name__}", *in_range)
        self._lines += [f"v{k} = {local}" for k in self._measures_of(name, "value")]

    def _read_array(self, local: str, name: str, buffer: BufferSpec) -> None:
        element, is_compact = buffer.element, buffer.geometry.strides is None
        extents = ", ".join(f"v{k}" for k in self._measures_of(name, "shape"))
        tensor = f"{local}, {self._constant(element.item)}, {buffer.alignment or element.alignment}"
        self._lines += [
            f"if type({local}) is ndarray:",
            f"    flags = {local}.flags",
            f"    if not ({' and '.join(self._of_numpy(local, name, buffer))}): return None",
            f"    [{extents}] = {local}.shape",
        ]
        if is_compact:
            self._lines += [
                f"elif (shape := library_of({local}).dense_shape({tensor})) is not None:",
                f"    [{extents}], only_numpy = shape, False",
            ]
        self._lines.append("else: return None")
        if not is_compact:
            self._read_strides(local, self._measures_of(name, "strides"), buffer)

    def _of_numpy(self, local: str, name: str, buffer: BufferSpec) -> Iterator[str]:
        """What must hold of a numpy array, whatever the sizes are."""
        element, alignment = buffer.element, buffer.alignment
        if element.numpy is None:
            yield f"{self._constant(element.is_dtype_of)}({local})"
        else:
            dtype = self._constant(element.numpy)
            yield f"({local}.dtype is {dtype} or {local}.dtype == {dtype})"
            if element.numpy.isalignedstruct:  # an equal dtype may ask for no alignment
                alignment = alignment or element.alignment
        aligned = f"not {local}.ctypes.data % {alignment}" if alignment else "flags.aligned"
        flags = f"{aligned} and flags.writeable" if name in self._plan.outputs else aligned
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
        self._lines.append(f"[{', '.join(targets)}] = {local}.strides")
        if element.lane_axis:
            self._require(f"lane == {element.item_bytes}")
        for k in numbers:
            self._require(f"b{k} >= 0", f"not b{k} % {element.nbytes}")
            self._lines.append(f"v{k} = b{k} // {element.nbytes}")

    def _solve(self) -> None:
        """Quotients are rounded here, and `_verify` finds those that were not exact."""
        bound: set[str] = set()
        extents = [index(k) for k, each in enumerate(self._plan.measures) if each.field == "shape"]
        for k, (name, numerator, denominator) in enumerate(self._plan.steps):
            divided = "" if denominator == 1 else f" // ({self._expr(denominator)})"
            self._lines.append(f"s{k} = ({self._expr(numerator)}){divided}")
            bound.add(name)
            is_extent = denominator == 1 and numerator in extents
            for guard in self._plan.guards:
                is_implied = is_extent and guard.clause == (Comparison(size(name)),)
                if name in guard.sizes and bound.issuperset(guard.sizes) and not is_implied:
                    self._meet(guard)

    def _verify(self) -> None:
        solved = [(size(s.name), s.numerator, s.denominator) for s in self._plan.steps]
        for k, measure in enumerate(self._plan.measures):
            if (measure.expr, index(k), 1) not in solved:  # else a size was set to this measure
                self._require(f"v{k} == ({self._expr(measure.expr)})")
        for requirement in self._plan.requirements:
            self._meet(requirement)
        for transform in self._plan.transforms:
            for name, least in transform.proved_from.items():
                self._require(f"{self._expr(size(name))} >= {least}")

    def _meet(self, requirement: SizeCondition) -> None:
        exprs = substitute(exprs_of([requirement.clause]), self._locals)
        clause = [Comparison(e, each.relation) for e, each in zip(exprs, requirement.clause)]
        self._require(clause_text(tuple(clause), self._names))
