"""TVM's `IndexMap` in and out, and results as its nodes. `expr/from_tvm.py` reads those."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, TypeVar

import sympy

from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.bounds import Intervals
from indexalg.expr.conditions import Claim, Comparison
from indexalg.expr.form import Atom, Expr, constant_of, index, lone_atom, size_atom, terms_of
from indexalg.expr.from_text import clean, limited
from indexalg.expr.from_tvm import NODES, RELATIONS, TvmReader, is_tvm_claim, tvm_kind, type_of
from indexalg.expr.intervals import Interval
from indexalg.expr.operators import BRANCHES, IF_LESS, INDEX, POW2, SIZE
from indexalg.expr.printing import ordered_terms
from indexalg.expr.reader import Reader, sequence
from indexalg.expr.symbols import Widened, name_of
from indexalg.extras import require
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.maps.formula import Formula, Refusals

_T = TypeVar("_T")
_INT32 = -(1 << 31), (1 << 31) - 1
_INT64 = range(-(1 << 63), 1 << 63)
_RELATION_NODES = {relation: node for node, relation in RELATIONS.items()}


def _from_tvm(given: Any, variables: dict[str, Any]) -> Formula:
    """An index is told by identity, so that several may have one name."""
    reader = TvmReader(variables, {})
    reader.values.update({var: index(k) for k, var in enumerate(given.initial_indices)})
    outputs = [reader.expr(node) for node in given.final_indices]
    names = [name_of(str(var.name)) for var in given.initial_indices]
    formula, inverse = Formula.of_items(names, outputs, {}), given.inverse_index_map
    return formula if inverse is None else formula.with_inverse(_from_tvm(inverse, variables))


class _Nodes:
    """Builds nodes directly, as TVM's operators would fold some and so change the map's shape."""

    def __init__(self, tirx: Any, dtype: str, variable: Callable[[Atom], Any]) -> None:
        self._tirx = tirx
        self._type = dtype
        self._variable = variable
        self._built: dict[Atom, Any] = {}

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
        if atom.op in (INDEX, SIZE):
            return self._variable(atom).astype(self._type)
        if atom.op == POW2:
            return self._tirx.LShift(self.expr(1), self.expr(atom.args[0]))
        if atom.op in BRANCHES:  # not as a `Select`, which may compute both sides
            left, right, then, otherwise = map(self.expr, atom.args)
            relation = self._tirx.LT if atom.op == IF_LESS else self._tirx.EQ
            return self._tirx.if_then_else(relation(left, right), then, otherwise)
        if atom.op not in NODES:
            raise IndexAlgError(f"TVM cannot express {atom.operator.description}")
        return getattr(self._tirx, NODES[atom.operator])(*[self.expr(arg) for arg in atom.args])


class _Writer:
    """Writes over the caller's `variables`, and in 32 bits only what cannot overflow them."""

    def __init__(self, variables: Any) -> None:
        self._tirx = require("tvm", "tvm", "to_tvm").tirx
        self._reader = Reader()  # it keeps the caller's `Var`s
        self._ranges: dict[str, tuple[Expr, Expr]] = {}
        self._new_sizes: dict[str, Any] = {}  # a map shares them with its inverse
        self._given_types: set[str] = set()
        self._reach = _INT32  # of a `Var` of that type that has no range
        is_keyed = isinstance(variables, Mapping | Set)
        for each in variables if is_keyed else sequence(variables, "variables"):
            variable = each.value if tvm_kind(each) == "Cast" else each
            if not tvm_kind(variable) or (name := self._reader.name(variable)) is None:
                raise IndexAlgError(f"each of variables must be a TVM Var, not {quoted(each)}")
            self._given_types |= {type_of(each), type_of(self._reader.variables[name])}
            if isinstance(variables, Mapping) and variables[each] is not None:
                self._ranges[name] = self._reader.range(variables[each])

    def index_map(self, formula: Formula) -> Any:
        indices = list(map(self._variable, formula.names))
        with Refusals(formula):
            if formula.separators:
                raise IndexAlgError("TVM's IndexMap cannot express AXIS_SEPARATOR")
            outputs = self._narrowest(_Nodes.expr, formula.outputs, indices)
        if (inverse := formula.supplied) is None:
            return self._tirx.IndexMap(indices, outputs, None)
        for name in inverse.names:
            self._ranges.pop(name, None)  # a cell's index may have the name, but not the range
        return self._tirx.IndexMap(indices, outputs, self.index_map(inverse))

    def expr_or_claim(self, given: Any) -> Any:
        self._given_types.add(type_of(given))
        is_claim = self._reader.is_claim(given)
        value: Any = self._reader.claim(given) if is_claim else self._reader.expr(given)
        if self._reader.has_widened or Widened in map(type, self._reader.symbols.values()):
            self._given_types.add("int64")
        if not self._ranges:  # as in TVM, a `Var`'s type says how wide arithmetic on it must be
            self._reach = 0, 1
        return self._narrowest(_Nodes.claim if is_claim else _Nodes.expr, [value])[0]

    def _variable(self, name: str) -> Any:
        own = self._reader.variables
        return own[name] if name in own else self._tirx.Var(name, "int64")

    def _narrowest(
        self, build: Callable[[_Nodes, _T], Any], values: Sequence[_T], indices: Sequence[Any] = ()
    ) -> list[Any]:
        def variable(atom: Atom) -> Any:
            if atom.op == INDEX:
                return indices[atom.position]
            return self._new_sizes.setdefault(atom.name, self._variable(atom.name))

        def in_type(dtype: str) -> list[Any]:
            nodes = _Nodes(self._tirx, dtype, variable)
            return [build(nodes, value) for value in values]

        wide, own = in_type("int64"), self._reader.variables
        is_narrow = bool(own) and "int64" not in self._given_types
        steps = _values_of_nodes(wide) if is_narrow or self._ranges else []
        if any(isinstance(end, int) and end not in _INT64 for end in self._ends(steps, {})):
            raise IndexAlgError("within these ranges, a step of the result may not fit 64 bits")
        by_type = {size_atom(name): self._reach for name in own if type_of(own[name]) == "int32"}
        if is_narrow and all(_INT32[0] <= end <= _INT32[1] for end in self._ends(steps, by_type)):
            return in_type("int32")
        return wide

    def _ends(self, steps: Sequence[Expr], limits: dict[Atom, Interval]) -> list[Any]:
        """The bounds of each of `steps`, while the variables lie in `limits` and their ranges."""
        for name, (start, stop) in self._ranges.items():
            known, atom = Intervals(dict(limits)), size_atom(name)
            least = max(known.atom_interval(atom)[0], known.interval(start)[0])
            most = min(known.atom_interval(atom)[1], known.interval(stop - 1)[1])
            if least <= most:
                limits = {**limits, atom: (least, most)}
        return [end for ends in map(Intervals(dict(limits)).interval, steps) for end in ends]


def _values_of_nodes(trees: Sequence[Any]) -> list[Expr]:
    reader = TvmReader({}, {})
    for tree in trees:
        (reader.claim if is_tvm_claim(tree) else reader.expr)(tree)
    return list(reader.values.values())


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


def _is_map(value: Any) -> bool:
    if isinstance(value, str):
        return re.search(r"->|\blambda\b", clean(limited(value))) is not None
    return not (isinstance(value, Integral | sympy.Basic) or tvm_kind(value))


@depth_limited
def to_tvm(index_map: Any, variables: Any = ()) -> Any:
    """Write a map, an expression or a claim in TVM's nodes.

    Args:
        index_map: An `IndexMap` or a lambda, an expression or a claim, or the text of one.
        variables: The `Var`s to use, in a list, or in a dict with the range of each or `None`. Each
            stands for the index or size of its name, and any other name gets a new one of `int64`.
            `i.astype("int64")` in place of `i` asks for a result in `int64`.

    Returns:
        A `tvm.tirx.IndexMap`, or an expression. It is over `int64` unless all of `variables` are
            `int32`, nothing was cast up, and no step overflows within the ranges that are given.

    Raises:
        IndexAlgError: TVM is not installed, two of `variables` have one name, or there is a table,
            `bisect`, `isqrt`, an axis separator, or a step that the ranges let pass 64 bits.

    >>> [int(each) for each in to_tvm("i -> i // 4, i % 4").map_indices([6])]
    [1, 2]
    >>> from tvm import tirx
    >>> i = tirx.Var("i", "int32")
    >>> [str(to_tvm("4*i + 1", given).ty) for given in ([i], {i: 2**30})]
    ['int32', 'int64']
    """
    writer = _Writer(variables)
    if _is_map(index_map):
        return writer.index_map(formula_of(index_map))
    return writer.expr_or_claim(index_map)
