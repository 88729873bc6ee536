"""The digit map: a map as a table with one row for each digit.

Most layouts only cut numbers into digits and put digits together in another order. A *digit* is
`source // place % extent`, and the top digit of a source has no extent. Each output is a sum of
digits, each times a stride:

    n, c -> c // 16, n * 16 + c % 16        source  place  extent  sum       stride
                                            c       16     top     output 0  1
                                            n       1      top     output 1  16
                                            c       1      16      output 1  1

Read *by sum*, the table is the map: output 1 is 16 times `n`, plus the low digit of `c`.

Read *by source*, it is the inverse. A stride says where in its output a digit lies, so `n` is
`y1 // 16` and the low digit of `c` is `y1 % 16`. A place says where it goes back, so `c` is
`16 * y0 + y1 % 16`.

The padding is what the digits can spell but the source never is. If `c` has the extent 30, its
digits reach 31, so the cells where `16 * y0 + y1 % 16 >= 30` are padding.

A source may itself be a sum, as in `(7 * h + w) // 8`, and then has rows of its own. Places,
extents and strides are integers or polynomials in the sizes, so static and symbolic maps are read
alike. A term that is no digit, such as a xor, is *irregular*: it has a row, but no source.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from indexalg.algebra.prove.scope import Scope
from indexalg.expr.form import Atom, Expr, Form, atoms_of, linear
from indexalg.expr.operators import INDEX
from indexalg.expr.printing import stride_rank
from indexalg.iterators.digits import Digit, digit_of
from indexalg.lazy import lazy


@dataclass(eq=False, slots=True)
class Row:
    """One term of a sum: `stride * atom`, where `atom` is `digit` as the map writes it."""

    atom: Atom
    digit: Digit
    stride: Expr
    source: Source | None  # `None` if the term is irregular


@dataclass(eq=False, slots=True)
class Source:
    """An index, or a sum that is cut into digits again."""

    expr: Form
    digits: list[Row]  # the rows that are cut from it
    terms: Sequence[Row] = ()  # the rows that add up to it; an index has none


class DigitMap:
    """The rows of `outputs`. A symbolic divisor makes a digit where `scope` shows it positive."""

    def __init__(self, outputs: Sequence[Expr], scope: Scope | None = None) -> None:
        self.outputs = outputs
        self._sources: dict[Atom | Form, Source] = {}  # by the atom if it is one, which hashes fast
        self._scope = scope
        self.terms = list(map(self._read, outputs))  # the rows of each output

    def _read(self, total: Expr) -> list[Row]:
        rows = []
        for atom, stride in linear(total)[0].items():
            digit = digit_of(atom, self._scope)
            inner = digit.source.atom
            if inner is atom and atom.op != INDEX:
                rows.append(Row(atom, digit, stride, None))
                continue
            source = self._sources.get(key := inner or digit.source)
            if source is None:
                terms = () if inner and inner.op == INDEX else self._read(digit.source)
                source = self._sources[key] = Source(digit.source, [], terms)
            rows.append(Row(atom, digit, stride, source))
            source.digits.append(rows[-1])
        return rows

    @lazy
    def sources(self) -> dict[Form, Source]:
        """Each after those that its own rows are cut from."""
        return {source.expr: source for source in self._sources.values()}

    @property
    def sums(self) -> list[tuple[Expr, Sequence[Row]]]:
        """Each output, and then each source that is no index, with its rows."""
        fused = [(source.expr, source.terms) for source in self.sources.values() if source.terms]
        return [*zip(self.outputs, self.terms), *reversed(fused)]

    def digits_of(self, source: Form) -> list[Row]:
        return self.sources[source].digits if source in self.sources else []

    @classmethod
    def within(cls, exprs: Sequence[Expr], scope: Scope | None = None) -> DigitMap:
        """With the digits inside irregular terms too: their operands are read as more outputs."""
        sums = dict.fromkeys(exprs)
        for atom in atoms_of(exprs):
            if digit_of(atom, scope).source.atom is atom:
                sums.update(dict.fromkeys([*atom.args, *[each.form for each in atom.factors]]))
        return cls(list(sums), scope)

    def cuts(self) -> dict[Form, list[Expr]]:
        """The places at which each source is cut, the lowest first. Inner sources come first."""
        cuts = {}
        for source in self.sources:
            digits = [row.digit for row in self.digits_of(source)]
            places = [place for digit in digits for place in (digit.place, digit.upper)]
            if distinct := [place for place in dict.fromkeys(places) if place and place != 1]:
                cuts[source] = sorted(distinct, key=stride_rank)
        return cuts
