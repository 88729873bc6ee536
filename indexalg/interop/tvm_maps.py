"""TVM's `IndexMap` objects, in and out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply, branch, shift_left, shift_right, within_limits
from indexalg.expr.conditions import FALSE, TRUE, Claim, compare, conjunction, disjunction
from indexalg.expr.form import Atom, Expr, index, lone_atom, size
from indexalg.expr.from_text import Binary
from indexalg.expr.operators import (
    AND,
    BRANCHES,
    DIV,
    IF_LESS,
    INDEX,
    MAX,
    MIN,
    MOD,
    OR,
    POW2,
    SIZE,
    XOR,
)
from indexalg.expr.printing import ordered_terms
from indexalg.expr.symbols import name_of, unique_names
from indexalg.extras import require
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.maps.formula import Formula, Refusals

_NODES = {
    DIV: "FloorDiv",
    MOD: "FloorMod",
    XOR: "BitwiseXor",
    OR: "BitwiseOr",
    AND: "BitwiseAnd",
    MIN: "Min",
    MAX: "Max",
}
_BINARY: Mapping[str, Binary] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "LShift": shift_left,
    "RShift": shift_right,
    **{node: functools.partial(apply, op) for op, node in _NODES.items()},
}
_RELATIONS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NE": "!="}
_JUNCTIONS = {
    "And": conjunction,
    "BitwiseAnd": conjunction,
    "Or": disjunction,
    "BitwiseOr": disjunction,
}
_INDEX_TYPES = ("int32", "int64")  # any other wraps around, or is no integer
_TRUNCATING = {"Div": "truncdiv; use floordiv", "Mod": "truncmod; use floormod"}


class _FromTvm:
    """TVM tells variables apart by identity, and here a size is its name."""

    def __init__(self) -> None:
        self._sizes: dict[str, Any] = {}

    def formula(self, given: Any) -> Formula:
        values: dict[Any, Expr] = {var: index(k) for k, var in enumerate(given.initial_indices)}
        outputs = [self._expr(node, values) for node in given.final_indices]
        names = [name_of(str(var.name)) for var in given.initial_indices]
        formula, inverse = Formula.of_items(names, outputs, {}), given.inverse_index_map
        return formula if inverse is None else formula.with_inverse(self.formula(inverse))

    def _expr(self, node: Any, values: dict[Any, Expr]) -> Expr:
        kind = type(node).__name__
        if kind == "IntImm":
            return int(node.value)
        if str(node.ty) not in _INDEX_TYPES:
            raise IndexAlgError(f"{node} has the type {node.ty}; indices are int32 or int64")
        if node in values:
            return values[node]
        if kind in _BINARY:
            value = _BINARY[kind](self._expr(node.a, values), self._expr(node.b, values))
        elif kind == "BitwiseNot":
            value = -1 - self._expr(node.a, values)
        elif kind == "Select":
            value = self._branch(node.condition, node.true_value, node.false_value, values)
        elif kind == "Call" and str(getattr(node.op, "name", "")).endswith(".if_then_else"):
            test, then, otherwise = node.args
            value = self._branch(test, then, otherwise, values)
        elif kind == "Cast" and str(node.value.ty) == "bool":
            value = branch(self._claim(node.value, values), 1, 0)
        elif kind == "Cast":
            value = self._expr(node.value, values)
        elif kind == "Var":
            value = self._size(node)
        else:
            raise IndexAlgError(
                f"an IndexMap cannot express TVM's {_TRUNCATING.get(kind, kind)}: {node!s:.200}"
            )
        values[node] = within_limits(value)
        return value

    def _branch(self, test: Any, then: Any, otherwise: Any, values: dict[Any, Expr]) -> Expr:
        claim = self._claim(test, values)
        return branch(claim, self._expr(then, values), self._expr(otherwise, values))

    def _claim(self, node: Any, values: dict[Any, Expr]) -> Claim:
        kind = type(node).__name__
        if kind == "IntImm":
            return TRUE if node.value else FALSE
        if kind in _RELATIONS:
            return compare(self._expr(node.a, values), _RELATIONS[kind], self._expr(node.b, values))
        if kind in _JUNCTIONS:
            return _JUNCTIONS[kind]([self._claim(node.a, values), self._claim(node.b, values)])
        if kind in ("Not", "BitwiseNot"):
            return self._claim(node.a, values).negated()
        raise IndexAlgError(f"an IndexMap cannot express TVM's {kind} as a test: {node!s:.200}")

    def _size(self, var: Any) -> Expr:
        name = name_of(str(var.name))
        name = unique_names([name], ())[0]  # TVM's names need not be Python's
        if not self._sizes.setdefault(name, var).same_as(var):
            raise IndexAlgError(f"two different TVM variables are named {name!r}; rename one")
        return size(name)


class _ToTvm:
    """Builds nodes directly, as TVM's operators would fold some and so change the map's shape."""

    def __init__(self, tirx: Any, names: tuple[str, ...], sizes: dict[str, Any]) -> None:
        self._tirx = tirx
        self.indices = [tirx.Var(name, "int64") for name in names]
        self._sizes = sizes
        self._built: dict[Atom, Any] = {}

    def expr(self, expr: Expr) -> Any:
        tirx = self._tirx
        if isinstance(expr, int):
            if abs(expr) >= 1 << 63:
                raise IndexAlgError(f"TVM cannot express {expr}, which does not fit 64 bits")
            return tirx.IntImm("int64", expr)
        if (atom := lone_atom(expr)) is not None and not atom.factors:
            if atom not in self._built:
                self._built[atom] = self._atom(atom)
            return self._built[atom]
        first, *later = ordered_terms(expr)
        total = self._term(*first)
        for number, factors in later:
            term = self._term(abs(number), factors)
            total = tirx.Add(total, term) if number > 0 else tirx.Sub(total, term)
        return total

    def _term(self, number: int, factors: list[Expr]) -> Any:
        operands = factors if factors and number == 1 else [*factors, number]
        return functools.reduce(self._tirx.Mul, [self.expr(each) for each in operands])

    def _atom(self, atom: Atom) -> Any:
        if atom.op == INDEX:
            return self.indices[atom.position]
        if atom.op == SIZE:
            return self._sizes.setdefault(atom.name, self._tirx.Var(atom.name, "int64"))
        if atom.op == POW2:
            return self._tirx.LShift(self.expr(1), self.expr(atom.args[0]))
        if atom.op in BRANCHES:  # not as a `Select`, which may compute both sides
            left, right, then, otherwise = map(self.expr, atom.args)
            relation = self._tirx.LT if atom.op == IF_LESS else self._tirx.EQ
            return self._tirx.if_then_else(relation(left, right), then, otherwise)
        if atom.op not in _NODES:
            raise IndexAlgError(f"TVM's IndexMap cannot express {atom.operator.description}")
        return getattr(self._tirx, _NODES[atom.operator])(*[self.expr(arg) for arg in atom.args])


def _to_tvm(tirx: Any, formula: Formula, sizes: dict[str, Any]) -> Any:
    with Refusals(formula):
        if formula.separators:
            raise IndexAlgError("TVM's IndexMap cannot express AXIS_SEPARATOR")
        builder = _ToTvm(tirx, formula.names, sizes)
        outputs = [builder.expr(output) for output in formula.outputs]
    inverse = None if formula.supplied is None else _to_tvm(tirx, formula.supplied, sizes)
    return tirx.IndexMap(builder.indices, outputs, inverse)


@depth_limited
def from_tvm(index_map: Any) -> IndexMap:
    """Read an `IndexMap` of TVM.

    Args:
        index_map: A `tvm.tirx.IndexMap` over `int32` or `int64`.

    Returns:
        The same map, with the free variables as sizes. An inverse that it carries comes along, and
        is verified when it is asked for.

    Raises:
        IndexAlgError: TVM is not installed, or the map has a node such as `truncdiv`.

    >>> print(from_tvm(to_tvm("i, j -> j, i // 4, i % 4")))
    lambda i, j: [j, i//4, i % 4]
    """
    if not isinstance(index_map, require("tvm", "tvm", "from_tvm").tirx.IndexMap):
        raise IndexAlgError(f"from_tvm needs a tvm.tirx.IndexMap, not {quoted(index_map)}")
    return index_map_of(_FromTvm().formula(index_map))


def to_tvm(index_map: Any) -> Any:
    """Write a map as an `IndexMap` of TVM.

    Args:
        index_map: An `IndexMap`, a lambda or text.

    Returns:
        A `tvm.tirx.IndexMap` over `int64`. Each size is a new variable of its name.

    Raises:
        IndexAlgError: TVM is not installed, or the map has a table, `bisect`, `isqrt`, an axis
            separator or a constant past 64 bits.

    >>> [int(each) for each in to_tvm("i -> i // 4, i % 4").map_indices([6])]
    [1, 2]
    """
    return _to_tvm(require("tvm", "tvm", "to_tvm").tirx, formula_of(index_map), {})
