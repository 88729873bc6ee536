"""Build sympy results from forms.

sympy's constructors spend most of their time looking for things to evaluate, and a form has none.
So nodes are assembled directly, with their arguments in sympy's own order: a result is `==` to
the same expression built with operators.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import sympy

from indexalg.expr.conditions import Claim, Comparison
from indexalg.expr.form import Atom, Expr, linear
from indexalg.expr.nodes import NODES, Entries, Lookup, Pow, Search
from indexalg.expr.operators import GROUP, INDEX, SIZE
from indexalg.expr.symbols import Symbols, Sympy, symbol_for
from indexalg.expr.tables import TableOperator, is_lookup

_new = sympy.Basic.__new__
_integer = functools.lru_cache(maxsize=1024)(sympy.Integer)
_SYMPY_ORDER = functools.cmp_to_key(sympy.Basic.compare)
_PLAIN_PAIRS = (sympy.Mul, sympy.Symbol), (sympy.Symbol, sympy.Mul)  # a symbol goes first
_RELATIONS = {">=": sympy.Ge, "<": sympy.Lt, "==": sympy.Eq, "!=": sympy.Ne}
# sympy orders an `Or` by walking its terms as trees, which never ends on a long chain of maps.
_MAX_ORDERED_DEPTH = 12


def _commutative(kind: Sympy, number: int, neutral: int, args: list[Sympy]) -> Sympy:
    if len(args) == 2 and (kinds := (type(args[0]), type(args[1]))) in _PLAIN_PAIRS:
        args = args if kinds[0] is sympy.Symbol else args[::-1]
    elif len(args) > 1:
        args.sort(key=_SYMPY_ORDER)
    if number != neutral:
        args.insert(0, _integer(number))
    elif len(args) == 1:
        return args[0]
    return _node(kind, *args)


def _node(kind: Sympy, *args: Sympy) -> Sympy:
    result = _new(kind, *args)
    result.is_commutative = True
    return result


def _power(base: Sympy, exponent: int) -> Sympy:
    return base if exponent == 1 else _node(Pow, base, _integer(exponent))


def _tree_size(expr: Sympy) -> int:
    return 1 + sum(map(_tree_size, expr.args))


def _ordered(relations: list[Sympy]) -> list[Sympy]:
    """As `sympy.ordered`, which goes by size first, but takes long even to count that."""
    by_size = {_tree_size(relation): relation for relation in relations}
    if len(by_size) < len(relations):
        return list(sympy.ordered(relations))
    return [by_size[size] for size in sorted(by_size)]


def _broadcasting(junction: Sympy, operator: str) -> Sympy:
    """Have `lambdify` join the parts with `operator`.

    sympy stacks them into one array, which fails unless they all have the same shape. The hook is
    on the instance, so that the result's type stays sympy's own.
    """
    parts = junction.args
    junction.__dict__["_numpycode"] = lambda printer: (
        f"({operator.join(f'({printer.doprint(part)})' for part in parts)})"
    )
    return junction


class SympyBuilder:
    """Builds results over the given index symbols, sharing their common subexpressions."""

    def __init__(self, symbols: Symbols, indices: Sequence[Sympy] = ()) -> None:
        self._symbols = symbols
        self._indices = indices
        self._built: dict[Atom, Sympy] = {}

    def result(self, expr: Expr) -> Sympy:
        """A Python `int` where `expr` is constant, else a sympy expression."""
        return expr if isinstance(expr, int) else self._sum(expr)

    def results(self, exprs: Iterable[Expr]) -> tuple[Sympy, ...]:
        return tuple([expr if isinstance(expr, int) else self._sum(expr) for expr in exprs])

    def _any_of(self, relations: list[Sympy]) -> Sympy:
        if all(atom.depth <= _MAX_ORDERED_DEPTH for atom in self._built):
            relations = _ordered(relations)
        result = _new(sympy.Or, *relations)
        result._argset = frozenset(relations)  # noqa: SLF001 (a test holds this to sympy's own)
        result.nargs = sympy.S.Naturals0
        return _broadcasting(result, " | ")

    def claim(self, claim: Claim) -> Sympy:
        if isinstance(claim, Comparison):
            if not isinstance(claim.expr, int):
                return self._relation(claim)
            return sympy.true if claim.test(claim.expr) else sympy.false
        if claim.word == "or" and all(isinstance(part, Comparison) for part in claim.parts):
            return self._any_of(list(map(self.claim, claim.parts)))
        kind, operator = (sympy.And, " & ") if claim.word == "and" else (sympy.Or, " | ")
        result = kind(*map(self.claim, claim.parts))
        return _broadcasting(result, operator) if isinstance(result, kind) else result

    def _relation(self, comparison: Comparison) -> Sympy:
        left, relation, right = comparison.sides()
        return _new(_RELATIONS[relation], self._sum(left), self._sum(right))

    def _sum(self, expr: Expr) -> Sympy:
        if isinstance(expr, int):
            return _integer(expr)
        if (lone := expr.atom) is not None and not lone.factors:
            return self._indices[lone.position] if lone.op == INDEX else self._atom(lone)
        strides, base = linear(expr)
        terms = []
        for atom, stride in strides.items():
            if isinstance(stride, int) and not atom.factors:
                term = self._indices[atom.position] if atom.op == INDEX else self._atom(atom)
                terms.append(term if stride == 1 else _node(sympy.Mul, _integer(stride), term))
            elif isinstance(stride, int):
                terms.append(_commutative(sympy.Mul, stride, 1, self._factors(atom)))
            elif len(stride.terms) == 1 and not stride.const:
                ((sizes, coefficient),) = stride.terms.items()
                factors = self._factors(sizes) + self._factors(atom)
                terms.append(_commutative(sympy.Mul, coefficient, 1, factors))
            else:
                factors = [self._sum(stride), *self._factors(atom)]
                terms.append(_commutative(sympy.Mul, 1, 1, factors))
        if not isinstance(base, int):
            for atom, coefficient in base.terms.items():
                terms.append(_commutative(sympy.Mul, coefficient, 1, self._factors(atom)))
        return _commutative(sympy.Add, expr.const, 0, terms)

    def _factors(self, atom: Atom) -> list[Sympy]:
        if not atom.factors:
            return [self._atom(atom)]
        if len(set(atom.factors)) == len(atom.factors):
            return list(map(self._atom, atom.factors))
        powers = {factor: atom.factors.count(factor) for factor in atom.factors}
        return [_power(self._atom(factor), count) for factor, count in powers.items()]

    def _atom(self, atom: Atom) -> Sympy:
        if atom.op == INDEX:
            return self._indices[atom.position]
        if atom.op == SIZE:
            return symbol_for(atom.name, self._symbols)
        if atom not in self._built:
            args = list(map(self._sum, atom.args))
            if isinstance(atom.op, TableOperator):
                kind = Lookup if is_lookup(atom.op) else Search
                self._built[atom] = _new(kind, Entries(atom.op.table), *args)
            else:
                self._built[atom] = args[0] if atom.op == GROUP else _new(NODES[atom.op], *args)
        return self._built[atom]
