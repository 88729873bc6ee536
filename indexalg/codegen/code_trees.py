"""Forms as sympy trees whose operators are a language's own, with what repeats named once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.simplify.cse_main import tree_cse

from indexalg.algebra.scope import Scope
from indexalg.budget import spend
from indexalg.codegen.routines import Namespace
from indexalg.expr.form import Atom, Expr, atoms_of, factors_of, lone_atom
from indexalg.expr.operators import DIV, POW2
from indexalg.expr.printing import ordered_terms
from indexalg.expr.spelling import fill
from indexalg.expr.symbols import Sympy

_MAX_NESTING = 4  # operators within one statement; compilers and parsers limit their brackets


class Infix(sympy.Function):  # type: ignore[misc]
    """A template, as a symbol, and its operands. It is bracketed wherever it is an operand."""

    precedence = PRECEDENCE["Add"] - 1

    def _sympystr(self, printer: Any) -> str:
        template, *operands = self.args
        texts = [printer.parenthesize(operand, PRECEDENCE["Pow"]) for operand in operands]
        return fill(template.name, texts)

    _ccode = _sympystr


class Choice(Infix):
    """C's `a < b ? c : d`, in which a sum needs no brackets."""

    def _sympystr(self, printer: Any) -> str:
        template, *operands = self.args
        texts = [printer.parenthesize(each, PRECEDENCE["Add"], strict=True) for each in operands]
        return fill(template.name, texts)

    _ccode = _sympystr


class Enclosed(Choice):
    """A template such as `tl.where(a < b, c, d)`, which itself needs no brackets."""

    precedence = PRECEDENCE["Func"]


class Call(sympy.Function):  # type: ignore[misc]
    """A helper's name, as a symbol, and its arguments."""

    def _sympystr(self, printer: Any) -> str:
        return f"{self.args[0].name}({printer.stringify(self.args[1:], ', ')})"

    _ccode = _sympystr


def infix(template: str, *operands: Sympy) -> Sympy:
    return Infix(sympy.Symbol(template), *operands)


def choice(template: str, *operands: Sympy) -> Sympy:
    return Choice(sympy.Symbol(template), *operands)


def enclosed(template: str, *operands: Sympy) -> Sympy:
    return Enclosed(sympy.Symbol(template), *operands)


def call(name: str, *args: Sympy) -> Sympy:
    return Call(sympy.Symbol(name), *args)


class LargestStrideFirst:
    """Makes a sympy printer order a sum as the library's own text does, and write powers out."""

    def _print_Pow(self: Any, expr: Sympy) -> str:
        """C's `pow` is on floats, and Triton has none."""
        return "*".join([self.parenthesize(expr.base, PRECEDENCE["Mul"])] * int(expr.exp))

    def _as_ordered_terms(self, expr: Sympy, order: object = None) -> list[Sympy]:
        def rank(term: Sympy) -> tuple[bool, int, int]:
            number, factors = term.as_coeff_mul()
            return int(number) < 0 and bool(factors), -len(factors), -abs(int(number))

        terms = sorted(expr.args, key=rank)
        is_flip = len(terms) == 2 and terms[0].is_Integer and terms[0] > 0
        return terms if is_flip else sorted(terms, key=lambda term: bool(term.is_Integer))


class Body(NamedTuple):
    definitions: list[tuple[Sympy, Sympy]]
    values: list[Sympy]


Translate = Callable[[Expr], Sympy]


def body(
    exprs: Sequence[Expr],
    variables: Mapping[Atom, str],
    operator: Callable[[Atom, Translate], Sympy],
    names: Namespace,
) -> Body:
    """`exprs` as trees, where `operator` spells each atom that has operands."""
    trees = {atom: sympy.Symbol(name) for atom, name in variables.items()}

    def translate(expr: Expr) -> Sympy:
        if isinstance(expr, int):
            return sympy.Integer(expr)
        if (atom := lone_atom(expr)) is not None and not atom.factors:
            return trees[atom]
        terms = ordered_terms(expr)
        return sympy.Add(*[sympy.Mul(number, *map(translate, rest)) for number, rest in terms])

    operators = [atom for atom in atoms_of(exprs) if atom.args]
    spend(1800 * len(operators))  # building and printing sympy trees is slow
    for atom in operators:
        trees[atom] = operator(atom, translate)
    values = [translate(expr) for expr in exprs]
    # What is listed here occurs twice, and so gets a name.
    deep = [trees[atom] for atom in _where_to_cut(operators)]
    temporaries = (sympy.Symbol(names.fresh(f"t{number}")) for number in itertools.count())
    # The rest of `sympy.cse` would regroup sums, which is slow on long chains of maps.
    definitions, reduced = tree_cse([*deep, *values], temporaries, order="none")
    return Body(definitions, reduced[len(deep) :])


def machine_division(
    atom: Atom, scope: Scope, translate: Translate, typed: Callable[[Sympy], Sympy], slash: str
) -> Sympy | None:
    """A quotient or a remainder in a language whose `slash` and `%` truncate, if those will do.

    Shifts and masks round down as Python does; `/` and `%` do so on no negative operand.
    """
    operand, divisor = atom.args
    if (shift := _exponent_of_two(divisor)) is not None:
        if atom.op != DIV:
            return infix("$a & $b", translate(operand), translate(divisor - 1))
        left = translate(operand)  # a shift has its left side's width
        return infix("$a >> $b", typed(left) if left.is_Integer else left, translate(shift))
    if scope.proves(operand) and scope.proves(divisor):
        template = f"$a {slash} $b" if atom.op == DIV else "$a % $b"
        return infix(template, translate(operand), translate(divisor))
    return None


def _exponent_of_two(expr: Expr) -> Expr | None:
    """`k`, if `expr` is `1 << k`."""
    if isinstance(expr, int):
        return expr.bit_length() - 1 if expr > 0 and expr.bit_count() == 1 else None
    atom = lone_atom(expr)
    return atom.args[0] if atom is not None and atom.op == POW2 else None


def _where_to_cut(operators: Sequence[Atom]) -> list[Atom]:
    """Atoms that get a statement of their own, so that none is nested too deeply."""
    nesting: dict[Atom, int] = {}
    for atom in operators:
        terms = [term for arg in atom.args if not isinstance(arg, int) for term in arg.terms]
        inner = [nesting.get(factor, 0) for term in terms for factor in factors_of(term)]
        # A power of two may become the amount of a shift, and is then no tree of its own.
        nesting[atom] = (max(inner, default=0) + (atom.op != POW2)) % _MAX_NESTING
    return [atom for atom, depth in nesting.items() if not depth and atom.op != POW2]
