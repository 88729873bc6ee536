"""From a nest, whose conditions are tested in its body, to loops that have them in their bounds.

A *row* is a claim that an expression is at least 0. The loops are eliminated from the inside out.
The rows that hold the innermost loop bound it, and each pair of a lower and an upper bound leaves a
row for the loops outside. For `8*a + b < n` and `j <= 8*a + b`, in the order a, j, b:

    b from max(j - 8*a, 0) to min(n - 8*a, 8)       leaves j < n, j < 8*a + 8 and 8*a < n
    j from 0 to min(8*a + 8, n)
    a from 0 to (n + 7)//8

A coefficient may be a size, as only its sign matters. Two more moves deal with divisions:

- A loop that has at most one value is replaced by that value.
- A quotient that rises with a loop gets a loop of its own just outside, which keeps the order.

So `y % 3 == 0` becomes `y == 3*q`, and then `y` is gone. `statements` writes the rest down.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from indexalg.algebra.prove.linear_systems import solve_linear
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.search import CaseSearch, meaning_of
from indexalg.algebra.simplify.division import floordiv, floormod
from indexalg.algebra.simplify.polynomials import (
    by_atom,
    cofactor,
    common_factor,
    in_lowest_terms,
    least_residues,
)
from indexalg.algebra.simplify.rewriting import length, rewrite
from indexalg.budget import spend
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.conditions import (
    FALSE,
    Claim,
    Comparison,
    comparisons_in,
    conjunction,
    exprs_of,
    mapped,
    parts_of,
)
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    divisions,
    has_indices,
    index,
    index_atom,
    linear,
    node,
    size_names,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD, PRODUCT
from indexalg.limits import MAX_LOOP_PROOF_WORK, MAX_PAIRED_BOUNDS, MAX_QUOTIENT_LOOPS
from indexalg.nests.nest import Nest, all_loops

OUTSIDE = -1  # in place of a loop, for what depends only on the sizes


class Run(NamedTuple):
    """A loop that counts the runs of the nest's `loop`. It stays within `first` and `last`."""

    loop: int
    first: Expr
    last: Expr


class Scan:
    """A nest with its loops eliminated. `sizes` holds what is assumed of them.

    With `padding` the loops cover the box, and the conditions are only `stored`, to cut them by.
    With `split`, the rows that hold on all of a tile are `whole`.
    """

    def __init__(self, nest: Nest, sizes: Scope, padding: bool, split: bool) -> None:
        self.sizes, self.rank = sizes, len(nest.extents)
        self.box = sizes  # with the limits of the loops
        self.values = *all_loops(self.rank), *nest.values  # the nest's own loops come first
        self.order = list(range(self.rank))  # outermost first
        self.runs: list[Run] = []  # the loops that are added after the nest's own
        self.obstacles: list[tuple[Expr, Expr]] = []  # a size as a slope, and what divides it
        self._long_sizes = set(size_names(nest.extents))
        self._meanings: dict[Atom, Claim] = {}
        self.needed: dict[Claim, bool] = {}  # false for a row that follows from those further in
        self._sliding: set[int] = set()  # the loops whose holes are already stepped over
        self._limit({index_atom(loop): (0, n - 1) for loop, n in enumerate(nest.extents)})
        self.stored = self._rows(nest.where) if padding else []
        self._add([] if padding else nest.where, True)
        self.whole = self._rows(self._whole_tiles(nest.where)) if split else []
        done = 0
        while done < len(self.order) and FALSE not in self.needed:
            done += self._eliminate(self.order[-1 - done])

    def innermost(self, exprs: Iterable[Expr]) -> int:
        mask = uses_of_all(exprs)
        return next((loop for loop in reversed(self.order) if mask >> loop & 2), OUTSIDE)

    def slope(self, claim: Claim, loop: int) -> tuple[int, Expr, Expr]:
        """The sign, `a` and `b` of a row `sign*a*loop + b`. The sign is 0 if it bounds no loop."""
        if loop == OUTSIDE or not isinstance(claim, Comparison) or claim.relation != ">=":
            return 0, 0, 0
        slope, rest = by_atom(claim.expr, index_atom(loop))
        if not has_indices(slope) and not uses(rest) >> loop & 2:
            for sign in (1, -1):
                if self.sizes.is_positive(sign * slope):
                    return sign, sign * slope, rest
        return 0, 0, 0

    # Proofs

    def is_impossible(self, claims: Sequence[Claim]) -> bool:
        exprs = exprs_of(claims)
        atoms = dict.fromkeys(atom for expr in exprs for atom in terms_of(expr))
        is_linear = not any(atom.args or atom.factors for atom in atoms)
        rows = [each for each in claims if isinstance(each, Comparison) and each.relation == ">="]
        if not is_linear or len(rows) < len(claims) or self.sizes.facts:
            return CaseSearch(self.sizes, MAX_LOOP_PROOF_WORK).rules_out(conjunction(claims))
        for atom in atoms:
            if atom.op != INDEX:
                if atom not in self._meanings:
                    self._meanings[atom] = meaning_of(atom, self.sizes)
                rows += comparisons_in(self._meanings[atom])
        return solve_linear(rows, spend) is None

    def pruned(self, rows: Iterable[Claim], loop: int, known: Sequence[Claim]) -> list[Claim]:
        """Bounds on `loop` that say the same where `known` holds, and of which none is idle."""
        signs = {row: self.slope(row, loop)[0] for row in rows}
        for row in sorted(signs, key=_awkwardness, reverse=True):
            others = [other for other in signs if other != row]
            has_rival = any(signs[other] == signs[row] for other in others)
            if has_rival and self.is_impossible([*known, *others, row.negated()]):
                del signs[row]
        return list(signs)

    # Rows

    def _rows(self, claims: Iterable[Claim]) -> list[Claim]:
        """The same, as rows with no divisions as far as that can be done."""
        rows: list[Claim] = []
        for claim in parts_of(conjunction(claims), "and"):
            if not isinstance(claim, Comparison):
                rows.append(claim)
            elif claim.relation != "!=":
                rows += [row for slack in claim.slacks for row in self._unfolded(slack)]
            elif 0 in (ends := self.box.interval(claim.expr)):
                rows += self._unfolded((-claim.expr if ends[0] else claim.expr) - 1)
            else:
                rows.append(claim)
        return list(dict.fromkeys(rows))

    def _unfolded(self, expr: Expr) -> list[Claim]:
        """`x // d >= y` is `x >= d*y`, and `min(x, z) >= y` is two rows."""
        expr = in_lowest_terms(expr)
        if isinstance(expr, int):
            return [] if expr >= 0 else [FALSE]
        for atom, k in expr.terms.items():
            if not atom.args:
                continue
            rest = expr - k * atom.form
            if atom.op == (MIN if k > 0 else MAX):
                return [row for side in atom.args for row in self._unfolded(k * side + rest)]
            if atom.op != DIV or not self._is_radix(atom):
                continue
            x, d = atom.args
            is_inner = self.innermost([expr]) != self.innermost([rest])
            if abs(k) == 1 and (is_inner or not divisions(rest)):
                return self._unfolded(d * rest + (x if k > 0 else d - 1 - x))
            if has_indices(x) and not has_indices(rest):
                return self._unfolded(d * apply(DIV, rest, abs(k)) + (x if k > 0 else d - 1 - x))
        return [Comparison(expr)]

    def _is_radix(self, division: Atom) -> bool:
        return not has_indices(division.args[1]) and self.sizes.is_positive(division.args[1])

    def _add(self, claims: Iterable[Claim], is_needed: bool) -> None:
        for row in self._rows(claims):
            if is_needed or self.box.interval(exprs_of([row])[0])[0] < 0:
                self.needed[row] = is_needed or self.needed.get(row, False)

    def _limit(self, ends: Mapping[Atom, tuple[Expr, Expr]]) -> None:
        self.box = Scope({**self.box.limits, **ends}, self.sizes.assumed)
        for atom, (least, most) in ends.items():
            self._add([Comparison(atom.form - least), Comparison(most - atom.form)], True)

    def _replace(self, replacements: Mapping[Atom, Expr]) -> None:
        exprs = [*self.values, *exprs_of([*self.needed, *self.stored, *self.whole])]
        new = dict(
            zip(exprs, substitute(exprs, replacements, functools.partial(rewrite, self.box)))
        )

        def changed(claim: Claim) -> Claim:
            return mapped(claim, lambda old: Comparison(new[old.expr], old.relation))

        self.values = tuple([new[value] for value in self.values])
        self.stored = self._rows(map(changed, self.stored))
        self.whole = self._rows(map(changed, self.whole))
        before, self.needed = self.needed, {}
        for claim, is_needed in before.items():
            for row in self._rows([changed(claim)]):
                self.needed[row] = is_needed or self.needed.get(row, False)

    def _whole_tiles(self, where: Sequence[Claim]) -> Iterator[Claim]:
        """Each row at the worst corner of its tile: the inner terms, that span under one stride."""
        for claim in self._rows(where):
            if not isinstance(claim, Comparison) or claim.relation != ">=":
                continue
            corner, strides = claim.expr, dict(linear(claim.expr)[0])
            for atom in sorted(strides, key=lambda atom: atom.uses, reverse=True):
                term = strides.pop(atom) * atom.form
                least, most = self.box.bounds(term)
                if least is None or most is None:
                    break
                spare = [
                    sign * each - 1 - most + least for each in strides.values() for sign in (1, -1)
                ]
                if not any(map(self.sizes.proves, spare)):
                    break
                corner += least - term
            if corner != claim.expr:
                yield Comparison(corner)

    # Elimination

    def _eliminate(self, loop: int) -> bool:
        """Make one move on `loop`. Whether it is then done with."""
        own = [claim for claim in self.needed if self.innermost(exprs_of([claim])) == loop]
        slopes = {row: self.slope(row, loop) for row in own}
        pairs = _pairs(own, slopes)
        if self._replace_single_value(loop, pairs, slopes):
            return False
        divided = [row for row in own if self.needed[row] and not slopes[row][0]]
        if self._add_quotient_loop(loop, divided):
            return False
        if len(pairs) > MAX_PAIRED_BOUNDS:
            bounds = [row for row in own if slopes[row][0]]
            kept = self.pruned(bounds, loop, [])
            self.needed = {c: n for c, n in self.needed.items() if c in kept or c not in bounds}
            pairs = _pairs(kept, slopes)
        for lower, upper in pairs:
            spend(50)
            (_, a, low), (_, b, high) = slopes[lower], slopes[upper]
            shared = common_factor([a, b])
            shared = shared if self.sizes.is_positive(shared) else 1
            self._add([Comparison(cofactor(b, shared) * low + cofactor(a, shared) * high)], False)
            if a == b != 1:
                self._step_over_holes(high, low + high, a)
        return True

    def _step_over_holes(self, end: Expr, width: Expr, step: Expr) -> None:
        """A narrow window that slides with an outer loop must hold a multiple of `step`.

        A width is taken to be large if it holds a size that an extent holds.
        """
        if has_indices(width) or self._long_sizes.intersection(size_names([width])):
            return
        end = least_residues(end, step)
        row, outer = Comparison(width - floormod(self.box, end, step)), self.innermost([end])
        if (
            outer not in self._sliding
            and self._slides(end)
            and not self.sizes.proves(width + 1 - step)
        ):
            self._sliding.add(outer)
            self._add([row], True)

    def _slides(self, end: Expr) -> bool:
        """Whether it moves by a constant with its innermost loop."""
        loop = self.innermost([end])
        return loop != OUTSIDE and isinstance(by_atom(end, index_atom(loop))[0], int)

    def _replace_single_value(
        self,
        loop: int,
        pairs: Sequence[tuple[Claim, Claim]],
        slopes: Mapping[Claim, tuple[int, Expr, Expr]],
    ) -> bool:
        for lower, upper in sorted(pairs, key=lambda pair: slopes[pair[0]][1] != 1):
            (_, a, low), (_, b, high) = slopes[lower], slopes[upper]
            width = low + high
            if a != b or not isinstance(width, int) or not self.sizes.proves(a - 1 - width):
                continue
            if width <= 0 or self._slides(high):
                del self.needed[upper]
                self.needed[lower] = True
                self.order.remove(loop)
                self._replace({index_atom(loop): floordiv(self.box, high, a)})
                return True
        return False

    def _add_quotient_loop(self, loop: int, rows: Sequence[Claim]) -> bool:
        if len(self.runs) >= MAX_QUOTIENT_LOOPS:
            return False
        own = index_atom(loop)
        stored = [row for row in self.stored if self.innermost(exprs_of([row])) == loop]
        for row in sorted([*rows, *stored], key=_awkwardness):
            atoms = [atom for atom in atoms_of(exprs_of([row])) if atom.uses & own.uses]
            is_row = isinstance(row, Comparison) and row.relation == ">="
            if not is_row or any(atom.op not in (INDEX, PRODUCT, DIV, MOD) for atom in atoms):
                continue
            divided = [atom for atom in atoms if atom.args]
            if not divided or not all(map(self._is_radix, divided)):
                continue
            slope, rest = by_atom(divided[0].args[0], own)
            if row in stored and has_indices(rest):
                continue  # where the padding is visited too, runs that slide read worse than a test
            if not isinstance(slope, int):
                self.obstacles.append((slope, divided[0].args[1]))
            elif self._count_runs(loop, slope, *divided[0].args):
                return True
        return False

    def _count_runs(self, loop: int, slope: int, x: Expr, d: Expr) -> bool:
        """Give `x // d` a loop. Its slope is first made small, so that the divisors dwindle."""
        whole = (2 * slope + d - 1) // (2 * d) if isinstance(d, int) else 0
        rest = x - whole * d * index(loop)
        sign = -1 if (slope - whole * d if isinstance(d, int) else slope) < 0 else 1
        least, most = self.box.bounds(sign * apply(DIV, rest, d))
        if least is None or most is None:
            return False
        run = index_atom(self.rank + len(self.runs))
        self.order.insert(self.order.index(loop), run.position)
        origin = loop if loop < self.rank else self.runs[loop - self.rank].loop
        self.runs.append(Run(origin, least, most))
        self._limit({run: (least, most)})
        remainder = rest - sign * d * run.form
        halves = {DIV: whole * index(loop) + sign * run.form, MOD: remainder}
        self._replace({atom: halves[op] for op in halves if (atom := node(op, x, d).atom)})
        self._add([Comparison(remainder), Comparison(d - 1 - remainder)], True)
        return True


def _pairs(
    rows: Sequence[Claim], slopes: Mapping[Claim, tuple[int, Expr, Expr]]
) -> list[tuple[Claim, Claim]]:
    """Each lower bound with each upper bound."""
    sides = [[row for row in rows if slopes[row][0] == sign] for sign in (1, -1)]
    return list(itertools.product(sides[0], sides[1]))


def _awkwardness(claim: Claim) -> tuple[int, int]:
    return max(map(length, exprs_of([claim])))
