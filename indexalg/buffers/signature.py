"""`Signature` is what a kernel's caller must pass, and `packed_api` hands that to the kernel."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from indexalg.arrays.views import library_of
from indexalg.budget import depth_limited
from indexalg.buffers.buffer import Buffer
from indexalg.buffers.call_plan import CallPlan
from indexalg.buffers.check_python import CheckedCall, in_call_order, usual_check, whole_check
from indexalg.buffers.geometry import BufferSpec, Description, spec_of
from indexalg.buffers.scalar import Scalar
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.evaluate import evaluate
from indexalg.expr.latex import LatexPrinter, name_latex, text_latex
from indexalg.expr.printing import claim_text, in_full
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import (
    adopt_all,
    describe_symbol,
    is_name,
    name_of,
    restore_symbols,
    symbol_for,
)
from indexalg.lazy import lazy

Parameters: TypeAlias = "Mapping[str, Buffer | Scalar]"
_T = TypeVar("_T")
_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


class SignatureSpec:
    @depth_limited
    def __init__(self, inputs: Any, outputs: Any, assume: Any, reader: Reader) -> None:
        self.inputs = _read_parameters(inputs, "inputs")
        self.outputs = _read_parameters(outputs, "outputs")
        _check_outputs(self.inputs, self.outputs)
        parameters: Mapping[str, Description[Any]] = self.inputs | self.outputs
        specs = {name: spec_of(each) for name, each in parameters.items()}
        for spec in specs.values():
            if isinstance(spec, BufferSpec):
                adopt_all(reader.symbols, spec.geometry.symbols)
        self.condition, self.symbols = reader.conditions(assume), reader.symbols
        self.plan = CallPlan(specs, tuple(self.outputs), self.condition, self.symbols)
        self.usual_check = usual_check(self.plan)

    @lazy
    def whole_check(self) -> Callable[[Sequence[Any]], CheckedCall]:
        return whole_check(self.plan)

    def checked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CheckedCall:
        if kwargs or len(args) != len(self.plan.parameters):
            args = in_call_order(self.plan, args, kwargs)
        sizes = self.usual_check(args)
        return self.whole_check(args) if sizes is None else (args, sizes)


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

    def __init__(
        self, inputs: Parameters, outputs: Parameters = MappingProxyType({}), *, assume: Any = ()
    ) -> None:
        self.__dict__["_spec"] = SignatureSpec(inputs, outputs, assume, Reader())

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names in call order: inputs, a scalar for each undetermined size, then outputs.

        >>> Signature({"x": Buffer(("(n + 3) // 4", 4))}, {"y": Buffer(())}).parameters
        ('x', 'n', 'y')
        """
        return tuple(self._spec.plan.parameters)

    @property
    def inputs(self) -> Parameters:
        """The `Buffer` or `Scalar` of each input, by name and in call order.

        >>> Signature({"x": Buffer(("n",)), "a": Scalar("float32")}).inputs
        {'x': Buffer(('n',), 'float32'), 'a': Scalar('float32')}
        """
        return dict(self._spec.inputs)

    @property
    def outputs(self) -> Parameters:
        """The `Buffer` of each output, by name and in call order."""
        return dict(self._spec.outputs)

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
        if not kwargs and (sizes := self._spec.usual_check(args)) is not None:
            return sizes
        return self._spec.checked(args, kwargs)[1]

    def _key(self) -> tuple[object, ...]:
        spec = self._spec
        symbols = [symbol_for(name, spec.symbols) for name in sorted(spec.plan.sizes)]
        parameters = tuple(spec.inputs.items()), tuple(spec.outputs.items())
        return parameters, frozenset(spec.condition), *symbols

    def __repr__(self) -> str:
        outputs, claims = self.outputs, list(map(claim_text, self._spec.condition))
        optional = f", {outputs!r}" * bool(outputs) + f", assume={claims}" * bool(claims)
        return f"Signature({self.inputs!r}{optional})"

    def _repr_latex_(self) -> str:
        spec, printer, rows = self._spec, LatexPrinter(), []
        for name, each in spec.plan.parameters.items():
            role = "out" if name in spec.outputs else "in" if name in spec.inputs else "size"
            kind = each.latex(printer) if isinstance(each, BufferSpec) else text_latex(each.dtype)
            rows.append(rf"\text{{{role} }} {name_latex(name)} : {kind}")
        for claim in spec.condition:
            rows.append(r"\text{assuming } " + printer.claim(claim))
        rows = rows or [text_latex("no parameters")]
        return rf"$\displaystyle {printer.where(*rows)}$"

    def __reduce__(self) -> tuple[object, ...]:
        sizes = [describe_symbol(symbol) for symbol in self._spec.symbols.values()]
        assume = [claim_text(claim, (), in_full) for claim in self._spec.condition]
        return _unpickle, (self.inputs, self.outputs, assume, sizes)


def _unpickle(inputs: Parameters, outputs: Parameters, assume: list[str], sizes: Any) -> Signature:
    """Stored pickles name this function and hold these arguments, so both stay as they are."""
    signature = object.__new__(Signature)
    reader = Reader(restore_symbols(sizes))
    signature.__dict__["_spec"] = SignatureSpec(inputs, outputs, assume, reader)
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


def packed_api(signature: Signature) -> Callable[[Callable[..., _T]], Callable[..., _T]]:
    """A decorator that validates each call, and gives the kernel flat views of the arrays.

    Args:
        signature: What the caller passes, in the order of `signature.parameters`.

    Returns:
        The decorator. The kernel also gets each size that it names, and its result is returned.

    Raises:
        IndexAlgError: The kernel's parameters do not fit the signature, when it is decorated.
        ArgumentError: A later call is wrong. The kernel then does not run.

    >>> @packed_api(Signature({"x": Buffer(("n", "m"))}, {"y": Buffer(("n",))}))
    ... def first_column(x, y, *, m):
    ...     y[:] = x[::m]
    >>> y = np.zeros(2, "float32")
    >>> first_column(np.array([[1, 2], [3, 4]], "float32"), y)
    >>> y.tolist()
    [1.0, 3.0]
    """
    if not isinstance(signature, Signature):
        raise IndexAlgError(
            f"write @packed_api(signature) with a Signature, not {quoted(signature, 80)}"
        )
    spec = spec_of(signature)
    plan = spec.plan
    buffers = [(k, plan.buffers[n]) for k, n in enumerate(plan.parameters) if n in plan.buffers]

    def decorate(kernel: Callable[..., _T]) -> Callable[..., _T]:
        positional, keywords = _kernel_slots(kernel, plan)

        @functools.wraps(kernel, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def packed(*args: Any, **kwargs: Any) -> _T:
            arguments, sizes = spec.checked(args, kwargs)
            values = [*arguments, *sizes.values()]
            for k, buffer in buffers:
                values[k] = _physical_view(buffer, values[k], sizes)
            named = {name: values[k] for name, k in keywords.items()}
            return kernel(*[values[k] for k in positional], **named)

        shown = [_Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD) for name in plan.parameters]
        packed.__dict__["__signature__"] = inspect.Signature(shown)
        return packed

    return decorate


def _physical_view(buffer: BufferSpec, array: Any, sizes: Mapping[str, int]) -> Any:
    """The memory of a valid `array` as `buffer.flatten()` describes it."""
    geometry, element = buffer.geometry, buffer.element
    array = array if type(array) is np.ndarray else array.detach()
    array = array.view(library_of(array).module.int8) if element.item == "bool" else array
    is_compact = geometry.strides is None and not geometry.offset
    if is_compact and not geometry.separators and element.lanes == 1:
        return array.ravel()  # the usual case; it copies nothing, as the array is contiguous
    shape = array.shape[: len(geometry.shape)]
    if is_compact:
        extents = tuple([math.prod(shape[group]) for group in geometry.groups])
        return array.reshape(extents + element.lane_axis)
    offset, *steps = evaluate([geometry.offset, *geometry.steps], (), sizes)
    extents = geometry.extents_at(shape, steps, offset, max)
    if 0 in shape:
        return array.reshape(extents + element.lane_axis)
    pitches = evaluate(geometry.pitches, (), sizes)
    strides = [pitch * element.lanes if n > 1 else 1 for n, pitch in zip(extents, pitches)]
    if element.lane_axis:
        strides.append(1)
    lead = offset * element.lanes
    return library_of(array).restrided(array, extents + element.lane_axis, strides, lead)


def _kernel_slots(kernel: Callable[..., Any], plan: CallPlan) -> tuple[list[int], dict[str, int]]:
    """What to pass by position and by keyword, as places in the arguments followed by the sizes."""
    try:
        wanted = list(inspect.signature(kernel).parameters.values())
    except (TypeError, ValueError):
        raise IndexAlgError(f"the kernel must be a Python function, not {quoted(kernel)}") from None
    arguments = {name: k for k, name in enumerate(plan.parameters)}
    sizes = {name: len(arguments) + k for k, name in enumerate(plan.sizes)}
    kinds = {each.kind for each in wanted}
    places = _by_name(wanted, arguments, sizes)
    taken = {name for name, k in places.items() if name not in plan.buffers or k == arguments[name]}
    left = [name for name in arguments if name not in taken]
    left = _by_order(wanted, left, plan, places)
    positional, keywords = _in_call_form(wanted, places)
    if _Parameter.VAR_POSITIONAL in kinds:
        positional += [arguments[name] for name in left]
        left = []
    if _Parameter.VAR_KEYWORD in kinds:
        spare = sizes | {name: arguments[name] for name in left}
        keywords = {k: v for k, v in spare.items() if k not in places} | keywords
        left = []
    if missing := [name for name in left if not _is_size(name, plan)]:
        raise IndexAlgError(f"the kernel has no parameter for {missing[0]}; {_choices(plan)}")
    return positional, keywords


def _is_size(name: str, plan: CallPlan) -> bool:
    """A kernel need not take the scalars that are sizes."""
    return name in plan.sizes and name not in plan.buffers


def _choices(plan: CallPlan) -> str:
    sizes = ", ".join(plan.sizes) or "none"
    return f"the parameters are ({', '.join(plan.parameters)}), and the sizes are: {sizes}"


def _by_name(
    wanted: list[_Parameter], arguments: dict[str, int], sizes: dict[str, int]
) -> dict[str, int]:
    """Where a buffer and a size share a name, a keyword-only parameter means the size."""
    places = {}
    for each in wanted:
        known = arguments | sizes if each.kind == each.KEYWORD_ONLY else sizes | arguments
        if each.name in known and each.kind in (*_POSITIONAL, each.KEYWORD_ONLY):
            places[each.name] = known[each.name]
    return places


def _by_order(
    wanted: list[_Parameter], left: list[str], plan: CallPlan, places: dict[str, int]
) -> list[str]:
    """Give the arguments `left` to positional parameters of other names; returns the rest."""
    others = [each for each in wanted if each.kind in _POSITIONAL and each.name not in places]
    is_variadic = any(each.kind == each.VAR_POSITIONAL for each in wanted)
    if not is_variadic and sum(each.default is each.empty for each in others) < len(left):
        left = [name for name in left if not _is_size(name, plan)]
    order = list(plan.parameters)
    places.update({each.name: order.index(name) for each, name in zip(others, left)})
    for each in wanted:
        is_single = each.kind in (*_POSITIONAL, each.KEYWORD_ONLY)
        if is_single and each.name not in places and each.default is each.empty:
            raise IndexAlgError(f"nothing is there for the kernel's {each.name}; {_choices(plan)}")
    return left[len(others) :]


def _in_call_form(
    wanted: list[_Parameter], places: dict[str, int]
) -> tuple[list[int], dict[str, int]]:
    """By position up to the first parameter that keeps its default, and by keyword from there."""
    leading = [each.name for each in wanted if each.kind in _POSITIONAL]
    leading = list(itertools.takewhile(lambda name: name in places, leading))
    return [places[name] for name in leading], {k: v for k, v in places.items() if k not in leading}
