"""Read TVM's expressions into forms. A node is told by its class, so that TVM is never imported."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import (
    apply,
    branch,
    indicator,
    shift_left,
    shift_right,
    within_limits,
)
from indexalg.expr.conditions import FALSE, TRUE, Claim, compare, conjunction, disjunction
from indexalg.expr.form import Expr, size
from indexalg.expr.from_sympy import Multiply
from indexalg.expr.from_text import Binary
from indexalg.expr.operators import AND, DIV, MAX, MIN, MOD, OR, XOR
from indexalg.expr.symbols import name_of, unique_names

NODES = {
    DIV: "FloorDiv",
    MOD: "FloorMod",
    XOR: "BitwiseXor",
    OR: "BitwiseOr",
    AND: "BitwiseAnd",
    MIN: "Min",
    MAX: "Max",
}
RELATIONS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NE": "!="}
_INDEX_TYPES = ("int32", "int64")  # any other wraps around, or is no integer

_BINARY: Mapping[str, Binary] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "LShift": shift_left,
    "RShift": shift_right,
    **{node: functools.partial(apply, op) for op, node in NODES.items()},
}
_JUNCTIONS = {
    "And": conjunction,
    "BitwiseAnd": conjunction,
    "Or": disjunction,
    "BitwiseOr": disjunction,
}
_DEFERRED = {"EqualOp": "EQ", "NotEqualOp": "NE"}  # what `==` and `!=` give in Python
_TRUNCATING = {"Div": "truncdiv; use floordiv", "Mod": "truncmod; use floormod"}


def tvm_kind(value: Any) -> str | None:
    """The name of its class, if it is one of TVM's. Its containers are not: they are sequences."""
    kind = type(value)
    is_tvm = str(kind.__module__).startswith("tvm.")
    return _DEFERRED.get(kind.__name__, kind.__name__) if is_tvm else None


def is_tvm_claim(value: Any) -> bool:
    kind = tvm_kind(value)
    return kind is not None and (kind in RELATIONS or type_of(value) == "bool")


def type_of(node: Any) -> str:
    return str(getattr(node, "ty", "none"))


def _is_call(node: Any, name: str) -> bool:
    return tvm_kind(node) == "Call" and str(getattr(node.op, "name", "")).endswith(f".{name}")


def adopt_variable(variables: dict[str, Any], variable: Any) -> str:
    """Record a `Var`, and return its name. TVM tells them apart by identity, and we by name."""
    if type_of(variable) not in _INDEX_TYPES:
        raise _wrong_type(variable)
    (name,) = unique_names([name_of(str(variable.name))], ())  # `threadIdx.x` is no Python name
    if not variables.setdefault(name, variable).same_as(variable):
        raise IndexAlgError(f"two different TVM variables are named {name!r}; rename one")
    return name


def _wrong_type(node: Any) -> IndexAlgError:
    return IndexAlgError(f"{node!s:.200} has the type {type_of(node)}; indices are int32 or int64")


class TvmReader:
    """Reads over the named `indices`, and records each of the caller's `Var`s in `variables`."""

    def __init__(
        self,
        variables: dict[str, Any],
        indices: Mapping[str, Expr],
        multiply: Multiply = operator.mul,
    ) -> None:
        self._variables = variables
        self._indices = indices
        self._binary = {**_BINARY, "Mul": multiply}
        self.values: dict[Any, Expr] = {}  # of the nodes that are read, which hash by identity
        self.may_skip = False  # whether some of them are computed only under a condition

    def expr(self, node: Any) -> Expr:
        if tvm_kind(node) == "IterVar":
            node = node.var
        if tvm_kind(node) == "IntImm" and not is_tvm_claim(node):
            return self.values.setdefault(node, int(node.value))
        if type_of(node) not in _INDEX_TYPES:
            raise _wrong_type(node)
        if node not in self.values:
            self.values[node] = within_limits(self._expr(node, type(node).__name__))
        return self.values[node]

    def _expr(self, node: Any, kind: str) -> Expr:
        if kind in self._binary:
            return self._binary[kind](self.expr(node.a), self.expr(node.b))
        if kind == "Var":
            name = adopt_variable(self._variables, node)
            return self._indices[name] if name in self._indices else size(name)
        if kind == "BitwiseNot":
            return -1 - self.expr(node.a)
        if kind == "Select":
            return self._branch(node.condition, node.true_value, node.false_value)
        if _is_call(node, "if_then_else"):
            self.may_skip = True
            return self._branch(*node.args)
        if kind == "Cast" and is_tvm_claim(node.value):
            return indicator(self.claim(node.value))
        if kind == "Cast":
            return self.expr(node.value)
        raise IndexAlgError(
            f"indexalg cannot read TVM's {_TRUNCATING.get(kind, kind)}: {node!s:.200}"
        )

    @property
    def has_both_types(self) -> bool:
        return len(set(map(type_of, self.values)).intersection(_INDEX_TYPES)) > 1

    def _branch(self, test: Any, then: Any, otherwise: Any) -> Expr:
        return branch(self.claim(test), self.expr(then), self.expr(otherwise))

    def claim(self, node: Any) -> Claim:
        kind = tvm_kind(node)
        if not is_tvm_claim(node):
            raise IndexAlgError(f"{node!s:.200} is no condition; write a comparison")
        if kind == "IntImm":
            return TRUE if node.value else FALSE
        if type(node).__name__ in _DEFERRED:
            return self.claim(node.asobject())
        if kind in RELATIONS:
            return compare(self.expr(node.a), RELATIONS[kind], self.expr(node.b))
        if kind in _JUNCTIONS:
            self.may_skip |= kind in ("And", "Or")
            return _JUNCTIONS[kind]([self.claim(node.a), self.claim(node.b)])
        if kind in ("Not", "BitwiseNot"):
            return self.claim(node.a).negated()
        if _is_call(node, "likely"):
            return self.claim(node.args[0])
        raise IndexAlgError(f"indexalg cannot read TVM's {kind} as a test: {node!s:.200}")
