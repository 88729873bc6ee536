"""Let a traced function test the sympy sizes that it meets, wherever it gets them from.

sympy's `==` compares the structure of expressions, so `n % 2 == 0` is simply false, and every
formula is true in an `if`. The function would follow one path, and the others would be lost. So
while it runs, sympy's classes hand these operators to the tracer whenever the function's own code
uses them. Code of sympy or of this package, and any other thread, still gets sympy's own.

Two tests cannot be followed, and are refused: a query such as `n.is_even` that sympy leaves open,
and a test in a thread for which the function waits.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy

from indexalg.errors import IndexAlgError
from indexalg.expr.nodes import TableNode
from indexalg.expr.operands import Traced, TracedTest, Tracer

_TESTS_AND_CALLS = frozenset(
    code
    for name, code in dis.opmap.items()
    if any(word in name for word in ("COMPARE", "CONTAINS", "_IF_", "_NOT", "CALL", "SUBSCR"))
)
_PURE_BUILTINS = frozenset(["abs", "divmod", "max", "min"])
_ON_BITS = [
    f"{side}{name}" for name in ("and", "or", "xor", "lshift", "rshift") for side in ("", "r")
]
_BINARY = ("add", "sub", "mul", "floordiv", "mod", "divmod", "pow")
_OTHERS = ("neg", "abs", "invert", "lt", "le", "gt", "ge", "float")
_QUERIES = (
    *("zero", "nonzero", "positive", "nonpositive", "negative", "nonnegative"),
    *("even", "odd", "prime", "composite"),
)
_NUMBERS = sympy.Integer, sympy.Float
_CLAIMS = sympy.Rel, sympy.logic.boolalg.BooleanFunction

Method = tuple[type, str]
_TESTS: list[Method] = [
    *[(sympy.Expr, f"__{name}__") for name in ("eq", "hash", "bool", "index", "int")],
    *[(kind, "bit_length") for kind in (sympy.Symbol, sympy.Add, sympy.Mul)],
    *[(kind, f"__{name}__") for kind in _NUMBERS for name in ("eq", "ne")],
    *[(sympy.Expr, f"is_{query}") for query in _QUERIES],
    *[(kind, f"__{name}__") for kind in _CLAIMS for name in ("eq", "hash", "bool")],
]
# With these a symbol computes as Python's integers do, but its results are no longer sympy's.
_ARITHMETIC: list[Method] = [
    *[(sympy.Symbol, f"__{name}__") for name in (*_BINARY, *[f"r{b}" for b in _BINARY], *_OTHERS)],
    *[(kind, f"__{name}__") for kind in (sympy.Symbol, sympy.Add, sympy.Mul) for name in _ON_BITS],
]


def may_test(function: Callable[..., Any]) -> bool:
    """False for a function that has only its indices, or only does arithmetic on plain values."""
    if type(function) is not types.FunctionType:
        return True
    code = function.__code__
    is_closed = not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
    names = set(code.co_names)
    if is_closed and names <= _PURE_BUILTINS and function.__globals__.keys().isdisjoint(names):
        return types.CodeType in map(type, code.co_consts)  # an inner function has its own names
    if function.__defaults__ or function.__kwdefaults__:
        return True
    # Any other object runs code of its own for an attribute or an operator.
    values = [function.__globals__.get(name) for name in names]
    with contextlib.suppress(ValueError):  # a cell is empty
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        if all(type(value) in (int, sympy.Symbol) for value in values):
            return not _TESTS_AND_CALLS.isdisjoint(code.co_code[::2])
    return True


class _Call(threading.local):
    """The traced call that this thread is in."""

    tracer: Tracer | None = None
    caller: types.FrameType | None = None
    methods: Sequence[Method] = _TESTS


_CALL = _Call()


# Calls that only pass a test on: `!=` negates `==`, a container compares or hashes its items, and
# the tracer has a `min` and a `max`.
_PASSING_ON = {"__eq__", "__ne__", "__contains__", "equals", "index", "count", "get", "min_or_max"}


def is_tracing() -> bool:
    return _CALL.tracer is not None


def _is_users_code(frame: types.FrameType | None) -> bool:
    """Whether `frame` works for the traced function, and not for sympy or for this package."""
    while frame is not None and frame is not _CALL.caller:
        package, outer = _package(frame), frame.f_back
        is_entry = package == "sympy" and (outer is None or _package(outer) != "sympy")
        if (is_entry or package == "indexalg") and frame.f_code.co_name not in _PASSING_ON:
            return False
        frame = outer
    return frame is _CALL.caller


def _package(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_symbolic(value: Any) -> bool:
    """An entry of a declared table has no symbol, and is as unknown as one."""
    return isinstance(value, Traced) or (
        isinstance(value, sympy.Basic) and bool(value.free_symbols or value.has(TableNode))
    )


def _traced(value: Any, tracer: Tracer) -> Traced:
    tracer.has_met_sympy = True
    with tracer:
        if isinstance(value, _CLAIMS):
            return TracedTest(tracer.claim(value), tracer)
        return Traced(tracer.expr(value), tracer)


def _handing_over(method: Method) -> Any:
    kind, name = method
    original = getattr(kind, name, None)
    is_query = isinstance(original, property)
    ours = "__index__" if name in ("__int__", "__float__") else name

    def as_in_sympy(self: Any, *others: Any) -> Any:
        if original is not None:
            return original.fget(self) if is_query else original(self, *others)
        if name == "__index__":
            raise TypeError(f"{self} cannot be interpreted as an integer")
        return True if name == "__bool__" else NotImplemented

    def operator(self: Any, *others: Any) -> Any:
        caller = sys._getframe().f_back  # noqa: SLF001 (Python's only way to the caller)
        if (
            method not in _CALL.methods
            or not _is_users_code(caller)
            or not any(map(_is_symbolic, (self, *others)))
        ):
            return as_in_sympy(self, *others)
        if (tracer := _CALL.tracer) is None:
            _refuse_waiting_calls()
            return as_in_sympy(self, *others)
        if not is_query:
            return getattr(_traced(self, tracer), ours)(*others)
        if (answer := as_in_sympy(self)) is None:
            tracer.refuse(f"sympy leaves `{name}` of a size open; test it with an operator")
        return answer

    return property(operator) if is_query else operator


def _refuse_waiting_calls() -> None:
    """This thread has tested a size, perhaps for a traced function that waits for the result."""
    frames = sys._current_frames()  # noqa: SLF001 (Python's only way to another thread's frame)
    for tracer, thread in list(_INTERCEPTION.threads.items()):
        if thread in frames and _package(frames[thread]) in ("threading", "queue", "concurrent"):
            tracer.refusal = IndexAlgError("the function tests a size in another thread")


class _Interception:
    """Has the operators in place on sympy's classes while any thread is tracing."""

    def __init__(self) -> None:
        self.threads: dict[Tracer, int] = {}  # in which each tracer runs
        self._lock = threading.Lock()
        self._own: dict[Method, Any] = {}

    def add(self, tracer: Tracer) -> None:
        with self._lock:
            if not self.threads:
                for method in (*_TESTS, *_ARITHMETIC):
                    self._own[method] = vars(method[0]).get(method[1])
                    setattr(*method, _handing_over(method))
            self.threads[tracer] = threading.get_ident()

    def remove(self, tracer: Tracer) -> None:
        with self._lock:
            del self.threads[tracer]
            while not self.threads and self._own:
                method, own = self._own.popitem()
                delattr(*method) if own is None else setattr(*method, own)


_INTERCEPTION = _Interception()


@contextlib.contextmanager
def with_sizes_traced(
    function: Callable[..., Any], tracer: Tracer, in_arithmetic: bool
) -> Iterator[Callable[..., Any]]:
    """`function`, in which `tracer` follows each test of a size, and perhaps its arithmetic too."""
    methods = [*_TESTS, *_ARITHMETIC] if in_arithmetic else _TESTS

    def call(*indices: Any, **sizes: Any) -> Any:
        outer = dict(vars(_CALL))
        vars(_CALL).update(tracer=tracer, caller=sys._getframe(), methods=methods)  # noqa: SLF001
        try:
            result = function(*indices, **sizes)
            return list(result) if isinstance(result, types.GeneratorType) else result
        finally:
            vars(_CALL).clear()
            vars(_CALL).update(outer)

    _INTERCEPTION.add(tracer)
    try:
        yield call
    finally:
        _INTERCEPTION.remove(tracer)
