"""Let a traced function test the sympy sizes that it refers to.

sympy's `==` compares the structure of expressions, so `n % 2 == 0` is simply false, and the
function would follow one path. A copy of the function sees each size as a traced operand instead.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import sympy

from indexalg.expr.operands import Traced
from indexalg.expr.paths import Tracer

_TESTS_AND_CALLS = frozenset(
    code
    for name, code in dis.opmap.items()
    if any(word in name for word in ("COMPARE", "CONTAINS", "_IF_", "_NOT", "CALL"))
)


def may_test(function: Callable[..., Any]) -> bool:
    """False for a function that refers to nothing but its indices, or only does arithmetic."""
    if type(function) is not types.FunctionType:
        return True
    code = function.__code__
    defaults = function.__defaults__ or function.__kwdefaults__
    if not (code.co_names or function.__closure__ or defaults):
        return types.CodeType in map(type, code.co_consts)  # an inner function has its own names
    return not _TESTS_AND_CALLS.isdisjoint(code.co_code[::2])


class TracedSizes:
    """Copies values with their sizes traced: through closures, defaults, globals and lists."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._copies: dict[Any, Any] = {}
        self._home: dict[str, Any] | None = None
        self.found_one = False

    def copy(self, value: Any) -> Any:
        if isinstance(value, sympy.Expr) and value.free_symbols:
            self.found_one = True
            return Traced(self._tracer.expr(value), self._tracer)
        if type(value) in (list, tuple) and any(isinstance(item, sympy.Expr) for item in value):
            return type(value)(map(self.copy, value))
        if type(value) is functools.partial:
            function, *args = map(self.copy, (value.func, *value.args))
            return functools.partial(function, *args, **self._copy_each(value.keywords))
        if type(value) is types.FunctionType:
            return self._copy_function(value)
        return value

    def _copy_each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in values.items()}

    def _copy_function(self, function: types.FunctionType) -> Any:
        self._home = self._home or function.__globals__
        if function.__globals__ is not self._home or function in self._copies:
            return self._copies.get(function, function)  # another module has no size of ours
        namespace, cells = dict(self._home), function.__closure__ or ()
        new_cells = tuple(types.CellType() for _ in cells)
        made = types.FunctionType(function.__code__, namespace, None, None, new_cells)
        self._copies[function] = made
        for name in namespace.keys() & set(_names_in(function.__code__)):
            namespace[name] = self.copy(namespace[name])
        for new, old in zip(new_cells, cells):
            new.cell_contents = self.copy(old.cell_contents)
        made.__defaults__ = tuple(map(self.copy, function.__defaults__ or ()))
        made.__kwdefaults__ = self._copy_each(function.__kwdefaults__ or {})
        return made


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
