"""Loops as a value: a tree of `Loop`, `Guard` and `Visit`, which each language prints.

The tree is written from the outside in, from the rows that `scanning` leaves. What the outer loops
imply is dropped. So when a loop is cut, at the padding or at the last whole tile, each part gets
only the bounds and the guards that it needs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.division import floordiv, floormod, period_of
from indexalg.algebra.simplify.polynomials import by_atom, exact_quotient, least_residues
from indexalg.algebra.simplify.rewriting import rewrite, simplify_all
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.conditions import FALSE, Claim, Comparison, conjunction, exprs_of, mapped
from indexalg.expr.form import (
    Atom,
    Expr,
    constant_of,
    divisions,
    from_terms,
    has_indices,
    index,
    index_atom,
    lone_atom,
    node,
    size_atom,
    size_names,
    terms_of,
    uses,
)
from indexalg.expr.operators import DIV, MAX, MIN, MOD, Operator
from indexalg.expr.tables import declared_in
from indexalg.limits import MAX_LOOP_CASES
from indexalg.nests.nest import Nest
from indexalg.nests.scanning import OUTSIDE, Run, Scan


class Loop(NamedTuple):
    """Index `position` runs over `range(start, stop, step)`."""

    position: int
    start: Expr
    stop: Expr
    step: int
    body: Block


class Guard(NamedTuple):
    claim: Claim
    body: Block
    otherwise: Block


class Visit(NamedTuple):
    """One iteration. It has `values` if it meets the nest's conditions, and else is padding."""

    point: tuple[Expr, ...]
    values: tuple[Expr, ...] | None


Block: TypeAlias = "tuple[Loop | Guard | Visit, ...]"


class Program(NamedTuple):
    """Its first indices are the nest's loops. Any more count the runs of one of those."""

    block: Block
    extents: tuple[Expr, ...]  # of the nest
    runs: tuple[Run, ...]

    def names(self, own: Sequence[str]) -> list[str]:
        """A wish for the name of each index, given those of the nest's loops."""
        return [*own, *[f"{own[run.loop]}_run" for run in self.runs]]


def program_of(nest: Nest, sizes: Scope, *, padding: bool = False, split: bool = False) -> Program:
    """Loops that visit the iterations of `nest` in their order; with `padding`, all of its box."""
    scan = Scan(nest, sizes, padding, split)
    for slope, divisor in [] if declared_in(nest.exprs) else scan.obstacles:
        names = size_names([slope])
        if len(names) == 1 and isinstance(divisor, int) and divisor <= MAX_LOOP_CASES:
            return _by_remainder(nest, sizes, size_atom(names[0]), divisor, padding, split)
    return Program(_Writer(scan).block({}, {}), nest.extents, tuple(scan.runs))


def _by_remainder(
    nest: Nest, sizes: Scope, tile: Atom, divisor: int, padding: bool, split: bool
) -> Program:
    """The step that `(t*a + b) % 2 == 0` gives `a` depends on `t % 2`, so each case gets loops."""
    least = sizes.atom_interval(tile)[0]
    quotient, remainder = (node(op, tile.form, divisor) for op in (DIV, MOD))
    block: Block = ()
    runs: dict[int, Run] = {}  # each spans those of its number in all the cases
    for value in reversed(range(divisor)):
        # Within a case, the size stands for its own quotient.
        case = {tile: divisor * tile.form + value}
        limits = {
            atom: ends
            for atom, ends in sizes.limits.items()
            if tile.name not in size_names([e or 0 for e in ends])
        }
        limits[tile] = -((value - least) // divisor) if isinstance(least, int) else None, None
        known = Scope(limits)
        exprs = substitute(nest.exprs, case, functools.partial(rewrite, known))
        own = nest._replace(extents=substitute(nest.extents, case)).with_exprs(exprs)
        scan = Scan(own, known, padding, split)
        loops = _Writer(scan).block({tile: quotient}, {quotient: (tile.form - value, divisor)})
        is_last = value == divisor - 1
        block = loops if is_last else (Guard(Comparison(remainder - value, "=="), loops, block),)
        for k, run in enumerate(scan.runs):
            first, last = substitute([run.first, run.last], {tile: quotient})
            old = runs.get(k, Run(run.loop, first, last))
            runs[k] = Run(old.loop, apply(MIN, first, old.first), apply(MAX, last, old.last))
    return Program(block, nest.extents, tuple(runs.values()))


def exprs_in(block: Block) -> Iterator[Expr]:
    for statement in block:
        if isinstance(statement, Loop):
            yield from (statement.start, statement.stop, *exprs_in(statement.body))
        elif isinstance(statement, Guard):
            yield from exprs_of([statement.claim])
            yield from exprs_in(statement.body + statement.otherwise)
        else:
            yield from (*statement.point, *(statement.values or ()))


def last_values(block: Block) -> tuple[Expr, ...] | None:
    """Those of the last iteration, supposing that no loop is empty and no guard fails."""
    if not block:
        return None
    if isinstance(last := block[-1], Visit):
        return last.values
    values = last_values(last.body)
    if values is None or isinstance(last, Guard):
        return values
    end = last.stop - 1 - apply(MOD, last.stop - 1 - last.start, last.step) * (last.step > 1)
    return substitute(values, {index_atom(last.position): end})


class _Place(NamedTuple):
    """What is known at one place in the tree."""

    known: tuple[Claim, ...]
    written: Mapping[Atom, Expr]  # for a loop that is not printed as itself
    exact: Mapping[Expr, tuple[Expr, int]]  # quotients that leave no remainder, and their operands
    is_stored: bool  # so far; otherwise all that follows is padding
    is_whole: bool  # so far; an edge is not cut again

    def knowing(self, claims: Iterable[Claim]) -> _Place:
        return self._replace(known=(*self.known, *claims))


class _Writer:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._next = dict(zip([OUTSIDE, *scan.order], scan.order))
        self._bounds, guards = self._by_loop(scan.needed)
        self._guards = {k: [each for each in own if scan.needed[each]] for k, own in guards.items()}
        self._stored, self._tests = self._by_loop(scan.stored)
        self._whole, _ = self._by_loop(scan.whole)

    def _by_loop(self, claims: Iterable[Claim]) -> tuple[dict[int, list[Claim]], ...]:
        """The claims that bound each loop, and the others that have it as their innermost."""
        bounds: dict[int, list[Claim]] = {k: [] for k in (OUTSIDE, *self._scan.order)}
        others: dict[int, list[Claim]] = {k: [] for k in bounds}
        for claim in claims:
            loop = self._scan.innermost(exprs_of([claim]))
            (bounds if self._scan.slope(claim, loop)[0] else others)[loop].append(claim)
        return bounds, others

    def block(self, written: Mapping[Atom, Expr], exact: Mapping[Expr, tuple[Expr, int]]) -> Block:
        if FALSE in self._scan.needed:
            return ()
        return self._inside(OUTSIDE, _Place((), written, exact, True, True))

    def _follows(self, claim: Claim, known: Sequence[Claim]) -> bool:
        return self._scan.is_impossible([*known, claim.negated()])

    def _inside(self, loop: int, place: _Place) -> Block:
        """The body of `loop`: its guards, around the next loop."""
        claims = [*self._guards[loop], *(self._tests[loop] if place.is_stored else ())]
        claims = [claim for claim in claims if not self._follows(claim, place.known)]
        if not claims:
            return self._after(loop, place)
        is_padded = bool(self._tests[loop])
        otherwise = self._after(loop, place._replace(is_stored=False)) if is_padded else ()
        if self._scan.is_impossible([*place.known, *claims]):
            return otherwise
        body = self._after(loop, place.knowing(claims))
        test = conjunction(_as_equations(claims, self._scan.box))
        test = mapped(test, lambda each: each._replace(expr=self._written(each.expr, place)))
        return (Guard(test, body, otherwise),) if body or otherwise else ()

    def _after(self, loop: int, place: _Place) -> Block:
        if loop not in self._next:
            values = tuple([self._written(value, place) for value in self._scan.values])
            if place.written:
                pairs = zip(values, simplify_all(Scope({}), values))
                values = tuple([min(pair, key=divisions) for pair in pairs])
            rank = self._scan.rank
            return (Visit(values[:rank], values[rank:] if place.is_stored else None),)
        loop = self._next[loop]
        cuts = [*self._stored[loop], *self._whole[loop]]
        return self._parts(loop, self._bounds[loop], cuts, place)

    def _parts(
        self, loop: int, bounds: Sequence[Claim], cuts: Sequence[Claim], place: _Place
    ) -> Block:
        """`loop` within `bounds`, cut at each row. Beyond a row lies padding, or else an edge."""
        if not cuts or not place.is_stored:
            return self._loop(loop, self._scan.pruned(bounds, loop, place.known), place)
        (row, *rest), known = cuts, [*place.known, *bounds]
        is_padding = row in self._stored[loop]
        if not (is_padding or place.is_whole) or self._follows(row, known):
            return self._parts(loop, bounds, rest, place)
        outside = place._replace(is_stored=not is_padding, is_whole=False)
        beyond = self._parts(loop, [*bounds, row.negated()], rest, outside)
        if self._follows(row.negated(), known):
            return beyond
        within = self._parts(loop, [*bounds, row], rest, place)
        return beyond + within if self._scan.slope(row, loop)[0] > 0 else within + beyond

    def _loop(self, loop: int, bounds: Sequence[Claim], place: _Place) -> Block:
        position, step, offset = self._as_steps(loop)
        ends: dict[int, list[Expr]] = {1: [], -1: []}
        for row in bounds:
            sign, slope, rest = self._scan.slope(row, loop)
            ends[sign].append(self._written(self._end(sign, slope, rest, step, offset), place))
        start, stop = _extreme(MAX, ends[1]), _extreme(MIN, ends[-1])
        place, is_single = place.knowing(bounds), stop - start == 1
        if is_single or position != loop:
            distance = (start if is_single else index(position)) - self._written(offset, place)
            count = distance if step == 1 else apply(DIV, distance, step)
            place = place._replace(
                written={**place.written, index_atom(loop): count},
                exact={**place.exact, count: (distance, step)} if step > 1 else place.exact,
            )
        body = self._inside(loop, place)
        return body if is_single or not body else (Loop(position, start, stop, step, body),)

    def _as_steps(self, loop: int) -> tuple[int, int, Expr]:
        """A loop of the nest that is gone and is `step*loop + offset`, or else `loop` itself."""
        scan = self._scan
        for position, value in enumerate(scan.values[: scan.rank] if loop >= scan.rank else ()):
            if position not in scan.order and scan.innermost([value]) == loop:
                sign, step, offset = scan.slope(Comparison(value), loop)
                if sign > 0 and isinstance(step, int):
                    return position, step, offset
        return loop, 1, 0

    def _end(self, sign: int, slope: Expr, rest: Expr, step: int, offset: Expr) -> Expr:
        """The start or the stop of `step*loop + offset`, by the row `sign*slope*loop + rest`."""
        box = self._scan.box
        if step > 1 and (part := exact_quotient(slope, step)) is not None:
            end = self._end(sign, part, rest - sign * part * offset, 1, 0)
            return end + floormod(box, _residues(offset - end, step), step) if sign > 0 else end
        dividend = slope - 1 - rest if sign > 0 else rest + slope
        count = dividend if slope == 1 else period_of(box, dividend, slope)
        if count is None and not has_indices(dividend):
            count = min(apply(DIV, dividend, slope), floordiv(box, dividend, slope), key=divisions)
        return step * (apply(DIV, dividend, slope) if count is None else count) + offset

    def _written(self, expr: Expr, place: _Place) -> Expr:
        if not place.written:
            return expr

        def cancelled(total: Expr) -> Expr:
            for quotient, (dividend, step) in place.exact.items():
                slope, rest = by_atom(total, atom) if (atom := lone_atom(quotient)) else (0, 0)
                if slope and (count := exact_quotient(slope, step)) is not None:
                    total = count * dividend + rest
            return total

        def build(op: Operator, *args: Expr) -> Expr:
            return apply(op, *map(cancelled, args))

        return cancelled(substitute([expr], place.written, build)[0])


def _residues(expr: Expr, step: int) -> Expr:
    """What is congruent to `expr` and reads best: `i + j` for `-i - 3*j`, if `step` is 2."""
    least = least_residues(expr, step)
    if step > 2:
        return least
    return from_terms(dict.fromkeys(terms_of(least), 1), constant_of(least))


def _extreme(op: Operator, ends: Sequence[Expr]) -> Expr:
    ordered = sorted(dict.fromkeys(ends), key=lambda end: -uses(end))
    return functools.reduce(functools.partial(apply, op), ordered)


def _as_equations(claims: Sequence[Claim], box: Scope) -> list[Claim]:
    """With `x >= 0 and -x >= 0` as `x == 0` again, and `x % d <= 0` as `x % d == 0`."""
    joined: list[Claim] = []
    for claim in claims:
        if isinstance(claim, Comparison) and claim.relation == ">=":
            if Comparison(-claim.expr, "==") in joined:
                continue
            if Comparison(-claim.expr) in claims or box.interval(claim.expr)[1] == 0:
                claim = Comparison(claim.expr, "==")
        joined.append(claim)
    return joined
