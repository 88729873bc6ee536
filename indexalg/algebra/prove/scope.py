"""A scope: knowledge that can prove inequalities and bound an expression in terms of sizes."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence

from indexalg.algebra.prove.search import is_shown
from indexalg.algebra.simplify.division import floordiv
from indexalg.algebra.simplify.knowledge import Bounds, Knowledge
from indexalg.algebra.simplify.polynomials import by_atom, exact_quotient, multiple_within
from indexalg.budget import spend
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    factors_of,
    has_indices,
    index_atom,
    linear,
    node,
    terms_of,
    uses,
)
from indexalg.expr.intervals import INFINITY, Interval
from indexalg.expr.operators import DIV, INDEX, MAX, MIN, MOD, OR, SIZE, XOR
from indexalg.expr.tables import end_of, is_peek
from indexalg.lazy import lazy
from indexalg.limits import (
    MAX_NESTED_PROOFS,
    MAX_PROOF_SAMPLE_TRIES,
    MAX_PROOF_SAMPLES,
    MAX_PROOF_STEPS,
    MAX_PROOF_WORK,
)


class Scope(Knowledge):
    """All that holds in one region: each index within its limits, and the assumed comparisons."""

    def __init__(self, limits: Mapping[Atom, Bounds], assumed: Sequence[Comparison] = ()) -> None:
        super().__init__(limits)
        for atom, (least, most) in limits.items():
            if type(least) is int and type(most) is int:
                self._intervals[atom] = least, most
                continue
            self._symbolic |= atom.uses
            if type(least) is int and most is None:
                self._intervals[atom] = least, INFINITY
        for each in assumed:
            self._symbolic |= uses(each.expr) if uses(each.expr) & self._symbolic else 0
        self._bounds: dict[tuple[Atom, int], Expr | None] = {}
        self._proved: dict[Form, bool] = {}
        self._searches = 0  # that are under way, one within another
        self._steps_left: int | None = None  # while a goal is taken apart in steps
        if assumed:
            self.assume(list(assumed))

    @classmethod
    def of_shape(cls, shape: Sequence[int]) -> Scope:
        return cls({index_atom(position): (0, n - 1) for position, n in enumerate(shape)})

    def assuming(self, comparisons: Sequence[Comparison]) -> Scope:
        return Scope(self.limits, [*self.assumed, *comparisons])

    def proves(self, expr: Expr) -> bool:
        """Whether `expr >= 0` is shown by intervals or, with sizes, by a short search."""
        if isinstance(expr, int):
            return expr >= 0
        lo, hi = self.interval(expr)
        if lo >= 0 or hi < 0 or not (self.facts or expr.uses & self._symbolic):
            return bool(lo >= 0)
        if not self.facts and _is_linear_in_sizes(expr):
            return False  # its interval is exact
        return self.proves_with_effort(expr)

    def proves_with_effort(self, expr: Expr) -> bool:
        """`proves`, with the search also on a static expression whose terms are related."""
        if isinstance(expr, int):
            return expr >= 0
        if expr not in self._proved:
            self._proved[expr] = False  # bounding a quotient can come back to this goal
            self._proved[expr] = self._search(expr)
        return self._proved[expr]

    def _search(self, goal: Form) -> bool:
        if has_indices(goal) and not self.is_static(goal):
            least = self.bound(goal, -1)
            if least is not None and self.proves(least):
                return True
            if not self.facts and _has_independent_terms(goal):
                return False
        if self.interval(goal)[0] >= 0:
            return True
        if self.has_sample_against(Comparison(goal), ()):
            return False
        if self._grows_with_a_size(goal):
            return True
        if (costly := _outermost_costly(goal)) is not None:
            if self._steps_left is not None:  # within a step, such a goal gets no search
                self._steps_left -= 1
                return self._steps_left > 0 and self._holds_without(costly, goal)
            if self._holds_in_steps(costly, goal):
                return True
        self._searches += 1  # a search asks this scope about its operands, which may start another
        try:
            is_nested = self._searches > MAX_NESTED_PROOFS
            return not is_nested and is_shown(self, Comparison(goal), MAX_PROOF_WORK)
        finally:
            self._searches -= 1

    def _grows_with_a_size(self, goal: Form) -> bool:
        """`a*n + b >= 0`, when `a >= 0` and it holds at the least `n`. That lowers the degree."""
        factors = [f for atom in goal.terms for f in atom.factors if f.uses == USES_SIZES]
        size = min(factors, key=lambda atom: atom.depth, default=None)
        if size is None or not isinstance(least := self.atom_interval(size)[0], int):
            return False
        slope, rest = by_atom(goal, size)
        return self.proves(slope) and self.proves(slope * least + rest)

    def _holds_in_steps(self, atom: Atom, goal: Form) -> bool:
        """The steps get a copy of the scope, as a later goal has more effort for what they fail."""
        steps: Scope = copy.copy(self)
        steps._proved, steps._bounds, steps._steps_left = {}, dict(self._bounds), MAX_PROOF_STEPS
        return steps._holds_without(atom, goal)

    def _holds_without(self, atom: Atom, goal: Form) -> bool:
        """One step: whether `goal` follows from goals that have the operands of `atom` instead."""
        spend(30 + 10 * len(goal.terms))
        (x, y), (a, b) = atom.args, by_atom(goal, atom)
        if atom.op == DIV:
            return self._holds_without_rounding(a, x, y, b)
        if atom.op == MOD:
            return self.proves(a * (x - y * node(DIV, x, y)) + b)
        either_will_do = self.proves(a if atom.op == MAX else -a)
        return (any if either_will_do else all)(self.proves(a * side + b) for side in (x, y))

    def _holds_without_rounding(self, a: Expr, x: Expr, d: Expr, b: Expr) -> bool:
        """`a*(x // d) + b >= 0`, as `d*(x // d)` lies from `x - d + 1` to `x` if `d > 0`."""
        if not self.is_positive(d) or not (sign := self.sign(a)):
            return False
        worst = x - d + 1 if sign > 0 else x
        if (times := exact_quotient(a, d)) is not None:
            return self.proves(times * worst + b)
        return self.proves(a * worst + b * d + d - 1)

    @lazy
    def _samples(self) -> Samples:
        return Samples(self)

    def has_sample_against(self, comparison: Comparison, given: Sequence[Comparison]) -> bool:
        """Whether a quick look suggests that `comparison` does not follow from `given`."""
        return self._samples.refutes(comparison, given)

    def sign(self, expr: Expr) -> int:
        """1 if `expr >= 0` is shown, -1 if `expr <= 0` is, and 0 otherwise."""
        if isinstance(expr, int):
            return 1 if expr >= 0 else -1
        return 1 if self.proves(expr) else -1 if self.proves(-expr) else 0

    def bounds(self, expr: Expr) -> Bounds:
        """The least and the most that `expr` can be, in terms of sizes."""
        if isinstance(expr, int) or not expr.uses & self._symbolic:
            return super().bounds(expr)
        return self.bound(expr, -1), self.bound(expr, 1)

    def bound(self, expr: Expr, side: int) -> Expr | None:
        """The upper bound of `expr` for `side` 1, and the lower for -1."""
        if isinstance(expr, int) or not expr.uses & self._symbolic:
            return _finite_end(self.interval(expr), side)
        return self._bound_in_windows(expr, side, 0)

    def _bound_in_windows(self, expr: Expr, side: int, first: int) -> Expr | None:
        if isinstance(expr, int) or not has_indices(expr):
            return expr
        for position, (part, least) in enumerate(self.windows[first:], first):
            multiple = multiple_within(expr, part) if has_indices(part) else None
            if multiple is not None and self.sign(multiple) == -side:
                own = self._bound_in_windows(part, -1, position + 1)
                least = own if own is not None and self.proves(own - least) else least
                return self._bound_in_windows(expr + multiple * (least - part), side, position + 1)
        strides, total = linear(expr)
        for atom, stride in strides.items():
            sign = self.sign(stride)
            end = self._atom_bound(atom, side * sign) if sign else None
            if end is None:
                return _finite_end(self.interval(expr), side)
            total += stride * end
        return total

    def _atom_bound(self, atom: Atom, side: int) -> Expr | None:
        if (atom, side) not in self._bounds:
            number = _finite_end(self.atom_interval(atom), side)
            formula = self._by_meaning(atom, side) if atom.uses & self._symbolic else None
            if formula is None or (number is not None and self.proves((formula - number) * side)):
                formula = number
            self._bounds[atom, side] = formula
        return self._bounds[atom, side]

    def _by_meaning(self, atom: Atom, side: int) -> Expr | None:
        if atom.op == INDEX:
            least, most = self.limits.get(atom, (None, None))
            return most if side > 0 else least
        if atom.factors:
            return self._product_bound(atom, side)
        if not atom.op.is_known:
            return end_of(atom.op) if side > 0 or is_peek(atom.op) else 0
        first, last = atom.args[0], atom.args[-1]
        if atom.op == DIV and not has_indices(last) and (sign := self.sign(last)):
            end = self.bound(first, side * sign)
            return None if end is None else floordiv(self, end, last)
        if atom.op == MOD and self.sign(last) == side:
            end = self.bound(last, side)
            return None if end is None else end - side
        if atom.op in (MIN, MAX):
            return self._extreme_bound(atom, side)
        if atom.op in (XOR, OR) and side > 0 and self.proves(first) and self.proves(last):
            for large, small in ((first, last), (last, first)):
                top, low_top = self.bound(large, 1), self.interval(small)[1]
                if top is not None and isinstance(low_top, int):
                    block = 1 << low_top.bit_length()
                    return block * floordiv(self, top, block) + block - 1
        return None

    def _product_bound(self, atom: Atom, side: int) -> Expr | None:
        # A factor's sign is worth a proof only if some product of sizes has a bound to reach.
        is_capped = any(t.factors for f in self.facts if f.uses == USES_SIZES for t in f.terms)
        total: Expr = 1
        for factor in atom.factors:
            end = self._atom_bound(factor, side)
            has_sign = self.proves(factor.form) if is_capped else self.atom_interval(factor)[0] >= 0
            if end is None or not has_sign or not self.proves(end):
                return None
            total *= end
        return total

    def _extreme_bound(self, atom: Atom, side: int) -> Expr | None:
        first, second = (self.bound(arg, side) for arg in atom.args)
        either_will_do = (atom.op == MIN) == (side > 0)
        if either_will_do and not has_indices(total := atom.args[0] + atom.args[1]):
            return floordiv(self, total + (side < 0), 2)  # min <= mean <= max
        if first is None or second is None:
            return (second if first is None else first) if either_will_do else None
        if order := self.sign(first - second):
            return first if (order > 0) == (atom.op == MAX) else second
        return node(atom.op, first, second)


def _finite_end(interval: Interval, side: int) -> int | None:
    end = interval[1] if side > 0 else interval[0]
    return end if isinstance(end, int) else None


def _outermost_costly(goal: Form) -> Atom | None:
    """A `min` or a `max`, which costs the search a split, or a division that costs it a product."""

    def is_costly(factor: Atom, term: Atom) -> bool:
        if factor.op not in (DIV, MOD):
            return factor.op in (MIN, MAX)
        dividend, divisor = factor.args
        holds_product = factor.op == DIV and any(each.factors for each in terms_of(dividend))
        return bool(term.factors or uses(divisor) or holds_product)

    costly = [each for term in goal.terms for each in factors_of(term) if is_costly(each, term)]
    return max(costly, key=lambda each: (each.depth, each.op == MOD, each.digest), default=None)


def _is_linear_in_sizes(expr: Form) -> bool:
    return expr.uses == USES_SIZES and all(atom.op == SIZE for atom in expr.terms)


def _has_independent_terms(expr: Form) -> bool:
    """Whether no index is in two terms, so that bounding each term alone loses little."""
    seen = 0
    for atom in linear(expr)[0]:
        if seen & atom.uses & ~USES_SIZES or atom.factors or atom.op not in (INDEX, DIV, MOD):
            return False
        seen |= atom.uses
    return True


class _Sample:
    """A point within the limits, chosen as its coordinates are asked for."""

    def __init__(self, knowledge: Knowledge, number: int) -> None:
        self._knowledge = knowledge
        self._number = number
        self._values: dict[Atom, int] = {}

    def value(self, expr: Expr) -> int:
        if isinstance(expr, int):
            return expr
        total, values = expr.const, self._values
        for atom, coefficient in expr.terms.items():
            total += coefficient * (values[atom] if atom in values else self._atom(atom))
        return total

    def _atom(self, atom: Atom) -> int:
        if atom not in self._values:
            if atom.factors:
                value = math.prod(map(self._atom, atom.factors))
            elif atom.args:
                value = atom.operator.on_integers(*map(self.value, atom.args))
            else:
                value = self._choose(atom)
            self._values[atom] = value
        return self._values[atom]

    def _choose(self, atom: Atom) -> int:
        lo, hi = self._knowledge.atom_interval(atom)
        least, most = self._knowledge.limits.get(atom, (None, None))
        noise = hash((atom.digest, self._number)) >> 8
        if atom.op == INDEX and least is not None and most is not None:
            lo, hi = max(lo, self.value(least)), min(hi, self.value(most))
            if lo > hi:
                raise IndexAlgError("at these sizes the index has no value")
            return int((lo, hi, lo + noise % (hi - lo + 1))[self._number % 3])
        step = noise % (1, 97, 5, 97)[self._number % 4]
        if isinstance(lo, int):
            return int(min(lo + step, hi))
        return hi - step if isinstance(hi, int) else step - 50


class Samples:
    """A few points, at which a false goal is seen to fail before any proof is sought."""

    def __init__(self, knowledge: Knowledge) -> None:
        self._samples: list[_Sample] = []
        for number in range(MAX_PROOF_SAMPLE_TRIES):
            sample = _Sample(knowledge, number)
            try:
                if all(each.test(sample.value(each.expr)) for each in knowledge.assumed):
                    self._samples.append(sample)
            except (ZeroDivisionError, IndexAlgError):
                continue
            if len(self._samples) == MAX_PROOF_SAMPLES:
                break

    def refutes(self, goal: Comparison, given: Sequence[Comparison] = ()) -> bool:
        """Whether a sample suggests that no proof exists. Never used as an answer."""
        try:
            return any(
                not goal.test(sample.value(goal.expr))
                and all(each.test(sample.value(each.expr)) for each in given)
                for sample in self._samples
            )
        except (ZeroDivisionError, IndexAlgError):
            return False
