"""The plan of a copy: its box of indices, cut along its digits until each piece is strided.

`[i // 4, i % 4]` on 10 elements has a digit at 4. So `i` becomes `4*a + b` over a box of 2 by 4,
and the ragged `8 + b` over a box of 2. On each box the simplifier finds that no division is left.
What stays irregular, such as a xor, is left over as few and as short loops as possible.
A branch or a condition on one loop is settled by cutting that loop where its test changes.

The plan is made on the two offsets, so it is the same work for pack, unpack and convert, and digits
that only undo each other in memory are never cut.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from indexalg.algebra.simplify.bitwise import settled
from indexalg.algebra.simplify.rewriting import flatten
from indexalg.expr.arithmetic import branch_test
from indexalg.expr.conditions import FALSE, Comparison, comparisons_in, mapped, tidied
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import (
    Expr,
    Form,
    atoms_of,
    constant_of,
    from_terms,
    index,
    positions,
    sums_in,
    terms_of,
    uses,
)
from indexalg.expr.operators import BRANCHES, MAX, MIN
from indexalg.iterators.digit_map import DigitMap
from indexalg.limits import BASE_PLAN_EFFORT, ITEMS_PER_PLAN_EFFORT, MAX_PIECES, MAX_PLAN_EFFORT
from indexalg.nests.listing import Shape, grown_block
from indexalg.nests.nest import (
    Nest,
    cut_loop,
    each_value,
    first_whole_period,
    fused,
    in_periods,
    irregular_uses,
    reordered,
    steps_of,
    stride_of,
    strides_of,
    turns,
    without_loop,
)

SMALL_TILE = 1 << 10  # a table of this many entries beats several passes over the arrays
LARGE_TILE = 1 << 16  # no engine keeps a table of more
MOST_PASSES = 16  # that are worth making to spare a larger table


class Piece(Nest):
    """A nest whose two values are offsets: each iteration does `write[target] = read[source]`.

    The offsets of an iteration that fails the condition may lie outside the arrays. A piece is
    *strided* if it has no condition and both offsets are linear, and *irregular* otherwise.
    """

    __slots__ = ()

    @property
    def source(self) -> Expr:
        return self.values[0]

    @property
    def target(self) -> Expr:
        return self.values[1]

    @property
    def bases(self) -> Shape:
        """Like the next two, for the source and then for the target."""
        return tuple(map(constant_of, self.values))

    @property
    def strides(self) -> list[Shape]:
        return [strides_of(offset, len(self.extents)) for offset in self.values]

    @property
    def regular_strides(self) -> list[Shape]:
        """With 0 for each irregular loop, so they lead from one tile to another."""
        irregular = self.irregular_loops
        return [tuple([0 if k in irregular else s for k, s in enumerate(x)]) for x in self.strides]

    @property
    def slopes(self) -> list[Shape]:
        """About how far one step of each loop moves: its stride, where it has one."""
        return [_slopes_of(offset, self.extents) for offset in self.values]

    @property
    def tile(self) -> Shape:
        """The least block that holds each irregular loop whole."""
        irregular = self.irregular_loops
        return tuple([n if loop in irregular else 1 for loop, n in enumerate(self.extents)])

    def block(self, items: int) -> Shape:
        """Of at most `items`. It is made of whole tiles if one fits, so one table serves all."""
        seed = self.tile if math.prod(self.tile) <= items else [1] * len(self.extents)
        return grown_block(seed, self.extents, self.slopes, items)

    def without_bases(self) -> Piece:
        return self.with_offsets(*[offset - constant_of(offset) for offset in self.values])

    def with_offsets(self, source: Expr, target: Expr) -> Piece:
        return Piece(self.extents, (source, target), self.where)


def plan(whole: Piece) -> list[Piece]:
    """Pieces that together do each iteration of `whole` once."""
    if not whole.size:
        return []
    # Every item size, and both directions, share one entry of the cache.
    (read_unit, source), (write_unit, target) = _in_units(whole.source), _in_units(whole.target)
    whole = whole.with_offsets(source, target)
    if bool(irregular_uses(source)) > bool(irregular_uses(target)):
        pieces = [_reversed(piece) for piece in _plan(_reversed(whole))]
    else:
        pieces = list(_plan(whole))
    return [
        piece.with_offsets(piece.source * read_unit, piece.target * write_unit) for piece in pieces
    ]


def _reversed(piece: Piece) -> Piece:
    return piece.with_offsets(piece.target, piece.source)


def _in_units(offset: Expr) -> tuple[int, Expr]:
    if isinstance(offset, int):
        return 1, offset
    unit = math.gcd(offset.const, *offset.terms.values())
    terms = {atom: k // unit for atom, k in offset.terms.items()}
    return unit, from_terms(terms, offset.const // unit)


@functools.lru_cache(maxsize=256)
def _plan(whole: Piece) -> tuple[Piece, ...]:
    whole = _settled(whole)
    pieces = _refined(whole) if FALSE not in whole.where else ()
    if not pieces:
        return ()
    largest = max(pieces, key=lambda piece: piece.size)
    # Where nothing repeats, cuts only shorten the loops of a gather.
    return (whole,) if math.prod(largest.tile) == largest.size > LARGE_TILE else pieces


def _refined(whole: Piece) -> tuple[Piece, ...]:
    done: list[Piece] = []
    pending = [whole]
    # Terms that a plan may simplify: a long chain of maps on a small array is cheaper to gather.
    effort = min(MAX_PLAN_EFFORT, BASE_PLAN_EFFORT + whole.size // ITEMS_PER_PLAN_EFFORT)
    while pending and effort > 0 and len(done) + len(pending) < MAX_PIECES:
        # Largest first, so that a limit leaves only slivers irregular.
        pending.sort(key=lambda piece: piece.size)
        piece = pending.pop()
        if parts := next(_ways_to_cut(piece), None):
            effort -= len(parts) * sum([len(terms_of(each)) for each in sums_in(piece.exprs)])
            pending += [part for part in map(_settled, parts) if FALSE not in part.where]
        else:
            done.append(piece)
    return (*done, *pending)


def _settled(piece: Piece) -> Piece:
    """The piece with all that its box makes needless taken out."""
    if piece.irregular_loops:
        scope, offsets = piece.scope(), piece.simplified(piece.exprs)
        flat = flatten(scope, offsets)
        best = [kept if irregular_uses(other) else other for kept, other in zip(offsets, flat)]
        piece = piece.with_exprs(best)
        where = [mapped(claim, functools.partial(settled, scope)) for claim in piece.where]
        piece = piece._replace(where=tuple(tidied(where)))
    return fused(piece)


def _ways_to_cut(piece: Piece) -> Iterator[list[Piece]]:
    """The cheapest first. The inner digits come before the digits of what they are part of."""
    for test in _tests(piece):
        yield from _at_threshold(piece, test)
    places = list(_places(piece))
    for number, place in places:
        yield from _into_periods(piece, number, place)
    for number, place in places:
        if not irregular_uses(number):
            yield from _at_carry(piece, number, place)
    if math.prod(piece.tile) > SMALL_TILE:
        yield from _by_value(piece)
    tested = piece.tested_loops
    if tested and math.prod([piece.extents[loop] for loop in tested]) <= MOST_PASSES:
        yield list(each_value(piece, tested[0]))  # a checkerboard is a few strided copies


def _tests(piece: Piece) -> Iterator[Comparison]:
    for claim in piece.where:
        yield from comparisons_in(claim)
    for atom in atoms_of(piece.exprs):
        if atom.op in BRANCHES:
            yield branch_test(atom)
        elif atom.op in (MIN, MAX):
            yield Comparison(atom.args[0] - atom.args[1])


def _at_threshold(piece: Piece, test: Comparison) -> Iterator[list[Piece]]:
    """Cut the one loop that `test` is about, where the test changes."""
    loops = positions(uses(test.expr))
    if len(loops) != 1 or irregular_uses(test.expr):
        return
    for bound in [test.expr] if test.relation == ">=" else [test.expr, test.expr - 1]:
        if len(parts := list(cut_loop(piece, loops[0], turns(piece, bound, loops[0])))) > 1:
            yield parts


def _places(piece: Piece) -> Iterator[tuple[Form, int]]:
    """Each number that has a digit taken, with each place at which it is cut."""
    for source, places in DigitMap.within(piece.exprs).cuts().items():
        yield from ((source, place) for place in places if isinstance(place, int))


def _within_period(number: Form, place: int) -> Expr:
    """Its linear part up to whole periods, each loop with its least step forwards or backwards."""
    steps = {loop: k % place for loop, k in steps_of(number).items()}
    terms = [min(k, k - place, key=abs) * index(loop) for loop, k in steps.items()]
    return sum(terms, number.const)


def _into_periods(piece: Piece, number: Form, place: int) -> Iterator[list[Piece]]:
    """Split a loop that runs through several periods; a ragged head and tail come off first."""
    line = _within_period(number, place)
    for loop, step in steps_of(line).items():
        if (period := place // math.gcd(step, place)) < piece.extents[loop]:
            least, most = piece.ends(without_loop(line, loop))
            can_align = most - least < abs(step) and not place % step and not irregular_uses(number)
            head = first_whole_period(most if step > 0 else least, step, place) if can_align else 0
            yield in_periods(piece, loop, head, period)


def _at_carry(piece: Piece, number: Form, place: int) -> Iterator[list[Piece]]:
    """Cut a loop where `number` enters its next period, as a roll does, if that is rare."""
    line = _within_period(number, place)
    steps, (lowest, highest) = steps_of(line), piece.ends(line)
    carries, tile = highest // place - lowest // place, math.prod([piece.extents[k] for k in steps])
    for loop in sorted(steps, key=lambda loop: -abs(steps[loop]) * piece.extents[loop]):
        step, extent = steps[loop], piece.extents[loop]
        least, most = piece.ends(without_loop(line, loop))
        straddling = min(extent, -((least - most) // abs(step)))
        if not 0 < carries * (1 + 2 * straddling) <= (MOST_PASSES if tile > SMALL_TILE else 1):
            continue
        edge = place * (least // place + (step > 0))
        at = 1 if least // place != most // place else turns(piece, line - edge, loop)[0]
        if at < extent:
            yield list(cut_loop(piece, loop, [at]))


def _by_value(piece: Piece) -> Iterator[list[Piece]]:
    """Take a short loop one value at a time where it multiplies another, as in a snake order."""
    for atom in atoms_of(piece.values):
        if not atom.factors:
            continue
        for loop in positions(atom.uses):
            if piece.extents[loop] ** 2 <= MOST_PASSES:
                yield list(each_value(piece, loop))


# Putting one piece into the form that an engine runs


def distance(starts: Sequence[int], strides: Shape) -> int:
    return sum(map(operator.mul, starts, strides))


def corner_of(starts: Shape, irregular: Sequence[int]) -> Shape:
    """Where the block starts whose table also serves the one at `starts`."""
    return tuple([start if loop in irregular else 0 for loop, start in enumerate(starts)])


def _slopes_of(offset: Expr, extents: Sequence[int]) -> Shape:
    slopes = [abs(stride) for stride in strides_of(offset, len(extents))]
    for loop in positions(irregular_uses(offset)):
        points = [
            [step if k == loop else 0 for k in range(len(extents))]
            for step in range(min(3, extents[loop]))
        ]
        values = [evaluate([offset], point)[0] for point in points]
        # The lesser of two steps, since one may be where a rotation wraps.
        slopes[loop] = min([abs(b - a) for a, b in itertools.pairwise(values)], default=0)
    return tuple(slopes)


def in_writing_order(piece: Piece) -> Piece:
    """The same copy with the fewest loops, ordered so that it writes forwards."""
    backwards = {
        loop: extent - 1 - index(loop)
        for loop, extent in enumerate(piece.extents)
        if stride_of(piece.target, loop) < 0
    }
    piece = fused(piece.reindexed(piece.extents, backwards))
    return in_order_of(piece, piece.target)


def in_order_of(piece: Piece, offset: Expr) -> Piece:
    """With the loops that move one of its offsets most on the outside."""
    slopes = _slopes_of(offset, piece.extents)
    return reordered(piece, sorted(range(len(slopes)), key=lambda loop: -slopes[loop]))


def widened(piece: Piece, width: int, limit: int) -> tuple[Piece, int]:
    """Take a run that is contiguous on both sides as one item, if it has at most `limit` bytes.

    The offsets count bytes, and an item has `width` of them. Returns the new width too.
    """
    irregular = piece.irregular_loops
    for loop, extent in enumerate(piece.extents):
        contiguous = stride_of(piece.source, loop) == stride_of(piece.target, loop) == width
        if contiguous and loop not in irregular and width * extent <= limit:
            others = [other for other in range(len(piece.extents)) if other != loop]
            return reordered(piece, others), width * extent
    return piece, width
