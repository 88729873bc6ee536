"""Write MLIR's affine and semi-affine maps."""

from __future__ import annotations

import re
from typing import Any

from indexalg.algebra.domain import Domain
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    has_indices,
    index_atom,
    lone_atom,
    size_atom,
    size_names,
)
from indexalg.expr.operators import DIV, MOD, Operator
from indexalg.expr.printing import expr_text, ordered_terms, with_term
from indexalg.expr.symbols import unique_names
from indexalg.index_map import formula_of
from indexalg.interop.mlir_reader import IDENTIFIER
from indexalg.limits import MAX_TEXT_LENGTH
from indexalg.maps.formula import Formula
from indexalg.maps.refusals import Refusals


def _unsayable(what: str) -> IndexAlgError:
    return IndexAlgError(f"an affine_map cannot express {what}")


def _check_is_affine(formula: Formula) -> None:
    if formula.separators:
        raise _unsayable("AXIS_SEPARATOR")
    for atom in atoms_of(formula.outputs):
        if atom.args and atom.op not in (DIV, MOD):
            raise _unsayable(atom.operator.description)
        if atom.args and has_indices(atom.args[1]):
            raise _unsayable("an index in a divisor")
        if sum(has_indices(factor.form) for factor in atom.factors) > 1:
            raise _unsayable("a product of indices")


def _with_positive_divisors(formula: Formula) -> tuple[Expr, ...]:
    """MLIR defines no other: `x // -d` is `-x // d`, and `x % -d` is `-(-x % d)`."""
    sizes = Domain.of([], formula.outputs, formula.symbols).sizes.scope

    def build(op: Operator, operand: Expr, divisor: Expr) -> Expr:
        if not (sign := sizes.sign(divisor)):
            raise _unsayable(f"the divisor {expr_text(divisor)}, which may have either sign")
        return apply(op, operand * sign, divisor * sign) * (sign if op == MOD else 1)

    return substitute(formula.outputs, {}, build)


def _literal(number: int) -> str:
    if abs(number) >= 1 << 63:
        raise _unsayable(f"the constant {number}, which does not fit 64 bits")
    return str(number)


class _Writer:
    def __init__(self, names: dict[Atom, str]) -> None:
        self._texts = dict(names)

    def sum(self, expr: Expr) -> str:
        if isinstance(expr, int):
            return _literal(expr)
        text = ""
        for number, factors in ordered_terms(expr):
            is_alone = abs(number) == 1 and len(factors) == 1 and (number > 0 or text)
            parts = [self._factor(each) if is_alone else self._closed(each) for each in factors]
            parts += [_literal(abs(number))] if abs(number) != 1 or not factors else []
            text = with_term(text, number, " * ".join(parts))
            if len(text) > MAX_TEXT_LENGTH:
                raise _unsayable(
                    f"this map within the limit of {MAX_TEXT_LENGTH} characters, as it has no "
                    "names for what repeats; write each map of the chain by itself"
                )
        return text

    def _factor(self, expr: Expr) -> str:
        atom = lone_atom(expr)
        if atom is None or atom.factors:
            return self.sum(expr)
        if atom not in self._texts:
            operator = " floordiv " if atom.op == DIV else " mod "
            self._texts[atom] = operator.join([self._closed(arg) for arg in atom.args])
        return self._texts[atom]

    def _closed(self, expr: Expr) -> str:
        text = self._factor(expr)
        return f"({text})" if " " in text or text.startswith("-") else text


def _by_name(name: str) -> list[tuple[str, int, str]]:
    """Symbols are bound by position, so `s2` has to stay before `s10`."""
    return [(word, len(digits), digits) for word, digits in re.findall(r"(\D*)(\d*)", name)]


def to_mlir(index_map: Any) -> str:
    """The text of an `affine_map`. Its symbols are the sizes, in the order of their names.

    >>> to_mlir("i, j -> i // 4, i % 4 * lda + j")
    'affine_map<(d0, d1)[lda] -> (d0 floordiv 4, lda * (d0 mod 4) + d1)>'
    """
    formula = formula_of(index_map)
    sizes = sorted(size_names(formula.outputs), key=_by_name)
    kept = {name for name in sizes if re.fullmatch(IDENTIFIER, name)}
    spare = unique_names([f"s{position}" for position in range(len(sizes))], kept)
    symbols = [name if name in kept else other for name, other in zip(sizes, spare)]
    dimensions = unique_names([f"d{position}" for position in range(len(formula.names))], symbols)
    atoms = [*map(index_atom, range(len(dimensions))), *map(size_atom, sizes)]
    writer = _Writer(dict(zip(atoms, [*dimensions, *symbols])))
    with Refusals(formula):
        _check_is_affine(formula)
        results = ", ".join([writer.sum(output) for output in _with_positive_divisors(formula)])
    declared = f"({', '.join(dimensions)})"
    if symbols:
        declared += f"[{', '.join(symbols)}]"
    return f"affine_map<{declared} -> ({results})>"
