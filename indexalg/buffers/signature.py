"""The `Signature` class: what a kernel's caller must pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from indexalg.buffers.buffer import Buffer
from indexalg.buffers.call_plan import CallPlan
from indexalg.buffers.fast_path import FastPath, compile_fast_path
from indexalg.buffers.general_path import CheckedCall, check_call, in_call_order
from indexalg.buffers.scalar import Scalar
from indexalg.buffers.specs import BufferSpec, Description, spec_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.conditions import Condition
from indexalg.expr.latex import LatexPrinter, name_latex, text_latex
from indexalg.expr.printing import clause_text, in_full
from indexalg.expr.reader import Reader, depth_limited
from indexalg.expr.symbols import (
    Symbols,
    adopt_all,
    describe_symbol,
    is_name,
    name_of,
    restore_symbols,
    symbol_for,
)

Parameters: TypeAlias = "Mapping[str, Buffer | Scalar]"


class SignatureSpec(NamedTuple):
    plan: CallPlan
    fast_path: FastPath

    def checked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CheckedCall:
        if kwargs or len(args) != len(self.plan.parameters):
            args = in_call_order(self.plan, args, kwargs)
        sizes = self.fast_path(args)
        return check_call(self.plan, args) if sizes is None else (args, sizes)


class Signature(Description[SignatureSpec]):
    """The parameters of a kernel, as its caller knows them.

    `validate` checks a call in Python, and `emit(signature, "c")` writes the same check in C. A
    signature is immutable, hashable and compared by value.

    Args:
        inputs: A `Buffer` or a `Scalar` for each name, in call order.
        outputs: A `Buffer` for each name. They follow the inputs, and must be writable.
        assume: Conditions on the sizes, which each call must meet.

    Raises:
        IndexAlgError: A name or a parameter is wrong, or a condition cannot be read.

    >>> import numpy as np
    >>> signature = Signature({"x": Buffer(("n", "2*m + 1"))}, {"y": Buffer(("n",))})
    >>> signature.validate(np.zeros((3, 7), "float32"), np.zeros(3, "float32"))
    {'n': 3, 'm': 3}
    >>> signature.validate(np.zeros((3, 7), "float32"), np.zeros(4, "float32"))
    Traceback (most recent call last):
    indexalg.errors.ArgumentError: y.shape[0] is 4, but n = 3 from x.shape[0]
    """

    _inputs: Parameters
    _outputs: Parameters
    _condition: Condition
    _symbols: Symbols

    def __init__(
        self, inputs: Parameters, outputs: Parameters = MappingProxyType({}), *, assume: Any = ()
    ) -> None:
        _initialize(self, inputs, outputs, assume, Reader())

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names in call order: inputs, a scalar for each undetermined size, then outputs.

        >>> Signature({"x": Buffer(("(n + 3) // 4", 4))}, {"y": Buffer(())}).parameters
        ('x', 'n', 'y')
        """
        return tuple(self._spec.plan.parameters)

    def validate(self, /, *args: Any, **kwargs: Any) -> dict[str, int]:
        """Check the arguments of a call, and solve its sizes.

        Args:
            *args: Arrays and numbers, in the order of `parameters`.
            **kwargs: The others, by name.

        Returns:
            The value of each size, by name.

        Raises:
            ArgumentError: An argument is wrong. Its `argument` and `field` say which, and where.

        >>> import numpy as np
        >>> Signature({"x": Buffer(("n", "2*m"), "int8")}).validate(x=np.zeros((3, 8), "int8"))
        {'n': 3, 'm': 4}
        """
        if not kwargs and (sizes := self._spec.fast_path(args)) is not None:
            return sizes
        return self._spec.checked(args, kwargs)[1]

    def _key(self) -> tuple[object, ...]:
        symbols = [symbol_for(name, self._symbols) for name in sorted(self._spec.plan.sizes)]
        parameters = tuple(self._inputs.items()), tuple(self._outputs.items())
        return parameters, frozenset(self._condition), *symbols

    def __repr__(self) -> str:
        outputs = f", {self._outputs!r}" if self._outputs else ""
        assume = f", assume={list(map(clause_text, self._condition))}" if self._condition else ""
        return f"Signature({self._inputs!r}{outputs}{assume})"

    def _repr_latex_(self) -> str:
        printer, rows = LatexPrinter(), []
        for name, each in self._spec.plan.parameters.items():
            role = "out" if name in self._outputs else "in" if name in self._inputs else "size"
            kind = each.latex(printer) if isinstance(each, BufferSpec) else text_latex(each.dtype)
            rows.append(rf"\text{{{role} }} {name_latex(name)} : {kind}")
        for clause in self._condition:
            rows.append(r"\text{assuming } " + r" \lor ".join(map(printer.comparison, clause)))
        rows = rows or [text_latex("no parameters")]
        return rf"$\displaystyle {printer.where(*rows)}$"

    def __reduce__(self) -> tuple[object, ...]:
        sizes = [describe_symbol(symbol) for symbol in self._symbols.values()]
        assume = [clause_text(clause, (), in_full) for clause in self._condition]
        return _unpickle, (self._inputs, self._outputs, assume, sizes)


@depth_limited
def _initialize(made: Signature, inputs: Any, outputs: Any, assume: Any, reader: Reader) -> None:
    inputs, outputs = _read_parameters(inputs, "inputs"), _read_parameters(outputs, "outputs")
    _check_outputs(inputs, outputs)
    specs = {name: spec_of(each) for name, each in (inputs | outputs).items()}
    for spec in specs.values():
        if isinstance(spec, BufferSpec):
            adopt_all(reader.symbols, spec.geometry.symbols)
    condition = reader.conditions(assume)
    plan = CallPlan(specs, tuple(outputs), condition, reader.symbols)
    made.__dict__.update(
        _inputs=inputs,
        _outputs=outputs,
        _condition=condition,
        _symbols=reader.symbols,
        _spec=SignatureSpec(plan, compile_fast_path(plan)),
    )


def _unpickle(inputs: Parameters, outputs: Parameters, assume: list[str], sizes: Any) -> Signature:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    signature = object.__new__(Signature)
    _initialize(signature, inputs, outputs, assume, Reader(restore_symbols(sizes)))
    return signature


def _read_parameters(given: Any, what: str) -> dict[str, Buffer | Scalar]:
    """A flattened buffer is read as its original, which is what callers pass."""
    if not isinstance(given, Mapping):
        raise IndexAlgError(f"{what} must be a dict of Buffers and Scalars, not {quoted(given)}")
    parameters: dict[str, Buffer | Scalar] = {}
    for key, value in given.items():
        if not isinstance(key, str) or not is_name(name := name_of(key)):
            raise IndexAlgError(f"the name of a parameter must be a Python name, not {quoted(key)}")
        if not isinstance(value, Buffer | Scalar):
            raise IndexAlgError(f"{name} must be a Buffer or a Scalar, not {quoted(value)}")
        if name in parameters:
            raise IndexAlgError(f"Python reads two of the names in {what} as {name!r}")
        parameters[name] = value.preflattened if isinstance(value, Buffer) else value
    return parameters


def _check_outputs(inputs: Parameters, outputs: Parameters) -> None:
    for name, parameter in outputs.items():
        if name in inputs:
            raise IndexAlgError(
                f"{name} is both an input and an output; to update it in place, "
                "list it only as an output"
            )
        if isinstance(parameter, Scalar):
            raise IndexAlgError(
                f"the output {name} is a Scalar, which a kernel cannot write; "
                f"use Buffer((), {parameter.dtype!r})"
            )
