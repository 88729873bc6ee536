"""Solve facts that hold a xor for their bits, by elimination over GF(2)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from indexalg.algebra.simplify.bitwise import ONE, BitVectors, bit_xor, masked
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.rewriting import simplify_one
from indexalg.budget import spend
from indexalg.expr.arithmetic import bit_runs, digit
from indexalg.expr.bit_matrix import Elimination, xor_of
from indexalg.expr.form import Expr, Form, atoms_of
from indexalg.expr.operators import DIV, OR, XOR
from indexalg.inversion.state import Fact, State
from indexalg.iterators.digits import Digit
from indexalg.lazy import lazy
from indexalg.limits import MAX_BITS


def _ones(mask: int) -> Iterator[int]:
    """The positions of the ones in `mask`, `ONE` aside, counted from 0."""
    return (k for k in range(mask.bit_length() - 1) if mask >> k & 2)


class _System:
    """Equations that each take a sum of bits of leaves to a sum of known bits, or of `ONE` too."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.bits = BitVectors(state.logical)
        # Known bits, each a value and a place in it. The mask `2 << k` stands for `given[k]`.
        self.given: list[tuple[Expr, int]] = []
        self._rows = Elimination()
        self.pivots = self._rows.pivots
        self.parities: list[int] = []  # sums of given bits that must be 0
        # For each of `given`: the sum of unknown bits that equals it, and the facts that say so.
        self.equations: list[tuple[int, Sequence[Fact]]] = []

    def add(self, bit: int, value: Expr, place: int, used: Sequence[Fact]) -> None:
        spend(5 + len(self.pivots) // 2)
        self.equations.append((bit, used))
        self.given.append((value, place))
        left = self._rows.add(bit & ~ONE, 1 << len(self.given) | bit & ONE)
        if not left.vector:
            self.parities.append(left.image)

    def add_known_bits(self) -> set[int]:
        """Give each unknown that is no longer one its value, and return those."""
        known = set()
        for number, (leaf, place) in enumerate(self.bits.unknowns):
            used: list[Fact] = []
            value, at = self.state.value_of(leaf, used), place
            if value is None:
                bit = Digit(leaf, 1 << place, 2).as_written()
                value, at = self.state.value_of(bit, used), 0
            if value is not None:
                self.add(2 << number, value, at, used)
                known.add(number)
        return known

    def formula(self, sums: list[int]) -> Expr:
        """The number whose bit `k` is `sums[k]`, as a xor of shifted and masked values."""
        box = self.state.box
        masks: dict[tuple[Expr, int], int] = {}
        for target, given in enumerate(sums):
            for number in _ones(given):
                value, place = self.given[number]
                masks[value, place - target] = masks.get((value, place - target), 0) ^ 1 << target
        total: Expr = sum((given & ONE) << target for target, given in enumerate(sums))
        for value, shift in sorted(masks, key=lambda key: abs(key[1])):
            mask = masks[value, shift]
            if shift >= 0:
                moved = masked(box, floordiv(box, value, 1 << shift), mask)
            else:
                moved = masked(box, value, mask >> -shift) * (1 << -shift)
            total = bit_xor(box, total, moved)
        return total

    def solved_digits(self, known: set[int]) -> list[Fact]:
        """Each run of newly solved bits of a leaf, as a digit."""
        solved: dict[Form, dict[int, int]] = {}
        fresh = set()
        for pivot, row in self.pivots.items():
            if row.vector == pivot:
                number = pivot.bit_length() - 2
                leaf, place = self.bits.unknowns[number]
                solved.setdefault(leaf, {})[place] = row.image
                if number not in known:
                    fresh.add(leaf)
        digits = []
        for leaf, places in solved.items():
            if leaf not in fresh:
                continue
            width = self.bits.width(leaf)
            places |= {k: 0 for k in range(width or 0) if self.bits.is_zero(leaf, k)}
            for lower, count in bit_runs(sum(1 << k for k in places)):
                first, stop = lower.bit_length() - 1, (lower * count).bit_length() - 1
                run = Digit(leaf, lower, None if stop == width else count)
                value = self.formula([places[k] for k in range(first, stop)])
                working = _Working(self, leaf, range(first, stop))
                digits.append(Fact(run.as_written(), value, "bits", working))
        return digits

    @lazy
    def equation_facts(self) -> list[Fact]:
        """Each equation, as a fact about bits."""
        return [
            Fact(_sum_of(self.bits.unknowns, bit), _bit_of(*given), "bit", used)
            for (bit, used), given in zip(self.equations, self.given)
        ]

    def is_determined(self) -> bool:
        return all(row.vector == pivot for pivot, row in self.pivots.items())


def _bit_of(expr: Expr, place: int) -> Expr:
    return digit(expr, 1 << place, 2)


def _sum_of(bits: Sequence[tuple[Expr, int]], chosen: int) -> Expr:
    operands = [_bit_of(*bits[number]) for number in _ones(chosen)]
    return xor_of([*operands, 1] if chosen & ONE else operands)


class _Working(Sequence[Fact]):
    """How some bits of a leaf follow from the equations. Only `explain` pays for writing it out."""

    def __init__(self, system: _System, leaf: Form, places: range) -> None:
        self._system = system
        self._bits = [(leaf, place) for place in places]

    @lazy
    def _facts(self) -> list[Fact]:
        system, facts = self._system, []
        for number, bit in enumerate(system.bits.unknowns):
            if bit in self._bits:
                given = system.pivots[2 << number].image
                added = [system.equation_facts[k] for k in _ones(given)]
                solved = Fact(_bit_of(*bit), _sum_of(system.given, given), "add bits", added)
                is_given = len(added) == 1 and added[0].expr == solved.expr
                facts.append(added[0] if is_given else solved)
        return facts

    def __getitem__(self, position: Any) -> Any:
        return self._facts[position]

    def __len__(self) -> int:
        return len(self._facts)


def free_bit(state: State) -> Expr | None:
    """The highest bit that the stuck facts with a xor leave open."""
    if not any(map(_holds_xor, state.stuck)):
        return None
    system = _System(state)
    for fact in state.stuck:
        for place in range(system.bits.width(fact.expr) or 0):
            system.add(system.bits.bit(fact.expr, place), fact.value, place, [fact])
    system.add_known_bits()
    free = [bit for k, bit in enumerate(system.bits.unknowns) if 2 << k not in system.pivots]
    return _bit_of(*max(free, key=lambda bit: bit[1])) if free else None


def _holds_xor(fact: Fact) -> bool:
    return any(atom.op in (XOR, OR) for atom in atoms_of([fact.expr]))


def _low_width(state: State, fact: Fact) -> int | None:
    """For an unbounded xor, a place above which it only passes bits through."""
    if fact.atom is None or fact.atom.op != XOR:
        return None
    atoms = atoms_of([fact.expr])
    ends = [state.logical.interval(arg) for a in atoms if a.op == XOR for arg in a.args]
    width = max([hi.bit_length() for lo, hi in ends if lo >= 0 and isinstance(hi, int)], default=0)
    divisors = [atom.args[1] for atom in atoms if atom.op == DIV]
    width += sum(d.bit_length() - 1 for d in divisors if isinstance(d, int))
    return width if width <= MAX_BITS else None


def _solve(state: State, facts: list[Fact], partially: bool) -> bool:
    system, box = _System(state), state.box
    replaced: list[tuple[Fact, int, Expr | None]] = []
    for fact in facts:
        width, high = system.bits.width(fact.expr), None
        if width is None:
            if (width := _low_width(state, fact)) is None:
                continue
            high = simplify_one(state.logical, floordiv(state.logical, fact.expr, 1 << width))
            if fact.atom in atoms_of([high]):
                continue
        before = system.bits.xors
        for place in range(width):
            system.add(system.bits.bit(fact.expr, place), fact.value, place, [fact])
        # A fact is never replaced by the bits of itself, or of what it is a digit of.
        own = (fact.expr, fact.digit and fact.digit.source)
        is_own_leaf = any(leaf in own for leaf, _ in system.bits.unknowns)
        if system.bits.xors > before and not is_own_leaf:
            replaced.append((fact, width, high))
    known = system.add_known_bits()
    if not replaced or not (partially or system.is_determined()):
        return False
    digits = system.solved_digits(known)
    for fact in digits:
        state.learn(fact.expr, fact.value, fact.rule, fact.used)
    if not system.is_determined():
        return bool(digits)
    for fact, width, high in replaced:
        state.stuck.remove(fact)
        if high is None:
            state.require_range(fact, 0, 1 << width)
        else:
            state.learn(high, floordiv(box, fact.value, 1 << width), "high bits", [fact])
    if system.parities:
        first, _, _ = replaced[0]
        state.require_zero(system.formula(system.parities), "agree", first)
    return True


def solve_bits(state: State, partially: bool = False) -> bool:
    """From facts that are linear in their bits, those bits: one fact alone, or all together.

    With `partially`, the bits that are determined are learned even where others are not.
    """
    with_xor = [fact for fact in state.stuck if _holds_xor(fact)]
    if not with_xor:
        return False
    groups = [[fact] for fact in with_xor]
    if len(state.stuck) > 1:
        groups.append(list(state.stuck))
    return any(_solve(state, group, partially) for group in groups)
