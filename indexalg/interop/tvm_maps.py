"""TVM's `IndexMap` in and out, and results as its nodes. `expr/from_tvm.py` reads those."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import sympy

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.conditions import Claim, Comparison, exprs_of
from indexalg.expr.form import Atom, Expr, atoms_of, constant_of, index, lone_atom, terms_of
from indexalg.expr.from_text import clean, limited
from indexalg.expr.from_tvm import NODES, RELATIONS, TvmReader, tvm_kind
from indexalg.expr.operators import BRANCHES, IF_LESS, INDEX, POW2, SIZE
from indexalg.expr.printing import ordered_terms
from indexalg.expr.reader import Reader, sequence
from indexalg.expr.symbols import name_of
from indexalg.extras import require
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.maps.formula import Formula, Refusals

_RELATION_NODES = {relation: node for node, relation in RELATIONS.items()}


def _from_tvm(given: Any, variables: dict[str, Any]) -> Formula:
    """An index is told by identity, so that several may have one name."""
    reader = TvmReader(variables, {})
    reader.values.update({var: index(k) for k, var in enumerate(given.initial_indices)})
    outputs = [reader.expr(node) for node in given.final_indices]
    names = [name_of(str(var.name)) for var in given.initial_indices]
    formula, inverse = Formula.of_items(names, outputs, {}), given.inverse_index_map
    return formula if inverse is None else formula.with_inverse(_from_tvm(inverse, variables))


class _ToTvm:
    """Builds nodes directly, as TVM's operators would fold some and so change the map's shape."""

    def __init__(
        self,
        tirx: Any,
        exprs: Sequence[Expr],
        variables: Mapping[str, Any],
        sizes: dict[str, Any],
        names: Sequence[str] = (),
    ) -> None:
        self._tirx = tirx
        self._variables = variables  # the caller's
        self._sizes = sizes  # those made so far, which a map shares with its inverse
        types = {str(variable.ty) for variable in variables.values()}
        self._type = "int32" if types == {"int32"} and _fit_32_bits(exprs) else "int64"
        self.indices = list(map(self._variable, names))
        self._built: dict[Atom, Any] = {}

    def _variable(self, name: str) -> Any:
        return (
            self._variables[name] if name in self._variables else self._tirx.Var(name, self._type)
        )

    def claim(self, claim: Claim) -> Any:
        tirx = self._tirx
        if not isinstance(claim, Comparison):
            join = tirx.And if claim.word == "and" else tirx.Or
            return functools.reduce(join, map(self.claim, claim.parts))
        if isinstance(claim.expr, int):
            return tirx.const(claim.test(claim.expr), "bool")
        left, relation, right = claim.sides()
        if relation == ">=" and terms_of(right) and constant_of(right) > 0:
            left, relation, right = right - 1, "<", left  # `i < n`, as TVM writes a guard
        return getattr(tirx, _RELATION_NODES[relation])(self.expr(left), self.expr(right))

    def expr(self, expr: Expr) -> Any:
        tirx = self._tirx
        if isinstance(expr, int):
            if abs(expr) >= 1 << 63:
                raise IndexAlgError(f"TVM cannot express {expr}, which does not fit 64 bits")
            return tirx.IntImm(self._type, expr)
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
            return self.indices[atom.position].astype(self._type)
        if atom.op == SIZE:
            return self._sizes.setdefault(atom.name, self._variable(atom.name)).astype(self._type)
        if atom.op == POW2:
            return self._tirx.LShift(self.expr(1), self.expr(atom.args[0]))
        if atom.op in BRANCHES:  # not as a `Select`, which may compute both sides
            left, right, then, otherwise = map(self.expr, atom.args)
            relation = self._tirx.LT if atom.op == IF_LESS else self._tirx.EQ
            return self._tirx.if_then_else(relation(left, right), then, otherwise)
        if atom.op not in NODES:
            raise IndexAlgError(f"TVM cannot express {atom.operator.description}")
        return getattr(self._tirx, NODES[atom.operator])(*[self.expr(arg) for arg in atom.args])


def _fit_32_bits(exprs: Sequence[Expr]) -> bool:
    sums = [*exprs, *(operand for atom in atoms_of(exprs) for operand in atom.args)]
    numbers = [n for each in sums for n in (constant_of(each), *terms_of(each).values())]
    return all(abs(number) < (1 << 31) - 1 for number in numbers)


def _to_tvm(tirx: Any, formula: Formula, variables: dict[str, Any], sizes: dict[str, Any]) -> Any:
    with Refusals(formula):
        if formula.separators:
            raise IndexAlgError("TVM's IndexMap cannot express AXIS_SEPARATOR")
        builder = _ToTvm(tirx, formula.outputs, variables, sizes, formula.names)
        outputs = [builder.expr(output) for output in formula.outputs]
    supplied = formula.supplied
    inverse = None if supplied is None else _to_tvm(tirx, supplied, variables, sizes)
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
    return index_map_of(_from_tvm(index_map, {}))


def _by_name(variables: Any, reader: Reader) -> dict[str, Any]:
    named = {}
    is_keyed = isinstance(variables, Mapping | Set)
    for each in variables if is_keyed else sequence(variables, "variables"):
        kind = tvm_kind(each)
        if not kind or (name := reader.name(each.value if kind == "Cast" else each)) is None:
            raise IndexAlgError(f"each of variables must be a TVM Var, not {quoted(each)}")
        named[name] = each if kind == "Cast" else reader.variables[name]
    return named


def _is_map(value: Any) -> bool:
    if isinstance(value, str):
        return re.search(r"->|\blambda\b", clean(limited(value))) is not None
    return not (isinstance(value, Integral | sympy.Basic) or tvm_kind(value))


@depth_limited
def to_tvm(index_map: Any, variables: Any = ()) -> Any:
    """Write a map, an expression or a claim in TVM's nodes.

    Args:
        index_map: An `IndexMap` or a lambda, an expression or a claim, or the text of one.
        variables: The `Var`s to use, in a list or as the keys of a dict. Each stands for the index
            or size of its name, and any other name gets a new one. `i.astype("int64")` widens `i`.

    Returns:
        A `tvm.tirx.IndexMap`, or an expression. It is over `int32` if all of `variables` are and
            its constants fit, and otherwise over `int64`.

    Raises:
        IndexAlgError: TVM is not installed, two of `variables` have one name, or there is a table,
            `bisect`, `isqrt`, an axis separator or a constant past 64 bits.

    >>> [int(each) for each in to_tvm("i -> i // 4, i % 4").map_indices([6])]
    [1, 2]
    >>> from tvm import tirx
    >>> i = tirx.Var("i", "int32")
    >>> to_tvm("i // 4", [i]).a.same_as(i)
    True
    """
    tirx, reader = require("tvm", "tvm", "to_tvm").tirx, Reader()
    named = _by_name(variables, reader)
    if _is_map(index_map):
        return _to_tvm(tirx, formula_of(index_map), named, {})
    if reader.is_claim(index_map):
        claim = reader.claim(index_map)
        return _ToTvm(tirx, exprs_of([claim]), reader.variables | named, {}).claim(claim)
    expr = reader.expr(index_map)
    return _ToTvm(tirx, [expr], reader.variables | named, {}).expr(expr)
