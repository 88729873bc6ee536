"""Search for a point at which a claim holds, by cases, each of which is a linear system.

A case is split only where its candidate shows the need: on an `or` that the candidate fails, or on
a `min`, a `max`, a branch or a product to which it gives the wrong value. If every case ends in a
contradiction, there is no point. The search is small, and leaves hard claims undecided.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from indexalg.algebra.prove.linear_systems import projected, solve_linear, value_at
from indexalg.algebra.prove.promises import facts_between, facts_of
from indexalg.algebra.simplify.knowledge import Knowledge, within
from indexalg.algebra.simplify.polynomials import divides, least_residues, split_multiples
from indexalg.budget import spend, where_defined
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, substitute, substituted_claim
from indexalg.expr.branches import is_piecewise, sides_of
from indexalg.expr.conditions import (
    TRUE,
    Claim,
    Comparison,
    comparisons_in,
    conjunction,
    disjunction,
    exprs_of,
    is_true,
    parts_of,
)
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    factors_of,
    has_indices,
    linear,
    product_atom,
    terms_of,
    uses,
    uses_of_all,
)
from indexalg.expr.operators import DIV, INDEX, ISQRT, MAX, MIN, MOD, OR, SIZE, XOR
from indexalg.limits import (
    MAX_NEARBY_POINTS,
    MAX_PRODUCT_FACTS,
    MAX_QUICK_SEARCH_WORK,
    MAX_SEARCH_DEPTH,
    MAX_SPLIT_VALUES,
)

Assignment: TypeAlias = Mapping[Atom, int]


class _StopError(Exception):
    """A point was accepted, or the work is used up."""


class CaseSearch:
    """`accept` is offered each candidate, and ends the search by returning true.

    Without it, only a proof that there is no point is looked for.
    """

    def __init__(
        self, scope: Knowledge, work: int, accept: Callable[[Assignment], bool] | None = None
    ) -> None:
        self._scope = scope
        self._work = work
        self._accept = accept
        self._meanings: dict[Atom, Claim] = {}

    def rules_out(self, claim: Claim) -> bool:
        """Whether `claim` is shown to hold nowhere on the scope."""
        # A case may divide by zero, or multiply out too far.
        with where_defined(), contextlib.suppress(_StopError):
            return self._rules_out(conjunction([claim, *self._context(claim)]), 0)
        return False

    def _context(self, claim: Claim) -> list[Claim]:
        """What is assumed. A candidate needs it all, and a proof only what is tied to `claim`."""
        scope = self._scope
        if self._accept is not None:
            return [*scope.assumed, *[meaning_of(atom, scope) for atom in scope.limits]]
        # A condition on indices can say something of the sizes, as `i < j < n` does.
        mask = uses_of_all(exprs_of([claim]))
        for _ in scope.assumed:
            mask |= uses_of_all([each.expr for each in scope.assumed if uses(each.expr) & mask])
        return [
            each
            for each in scope.assumed
            if uses(each.expr) & mask or not scope.is_static(each.expr)
        ]

    def _spend(self, units: int) -> None:
        spend(units)
        self._work -= units
        if self._work < 0:
            raise _StopError

    def _rules_out(self, claim: Claim, depth: int) -> bool:
        atoms, parts = self._with_meanings(claim)
        facts = [part for part in parts if isinstance(part, Comparison) and part.relation != "!="]
        self._spend(100 + 10 * len(parts))
        candidate = solve_linear(facts, self._spend)
        if candidate is not None and any(atom.factors for atom in atoms):
            for products in product_facts(facts, self._spend):
                if (candidate := solve_linear([*facts, *products], self._spend)) is None:
                    break
        if candidate is None:
            return True
        values, gap = candidate
        if self._accept is not None and self._accept(values):
            raise _StopError
        cases = self._cases(claim, parts, atoms, values, gap) if depth < MAX_SEARCH_DEPTH else []
        ruled_out = (self._rules_out(case, depth + 1) for case in cases)
        # A case that stays open spoils a proof, but the next one may still hold a point.
        return bool(cases) and all(ruled_out if self._accept is None else list(ruled_out))

    def _with_meanings(self, claim: Claim) -> tuple[list[Atom], list[Claim]]:
        """The atoms that matter, and the parts of `claim` and of their meanings."""
        atoms: dict[Atom, None] = {}
        parts, done, is_paired = list(parts_of(claim, "and")), 0, False
        while done < len(parts):
            exprs = [each.expr for part in parts[done:] for each in comparisons_in(part)]
            done = len(parts)
            for atom in atoms_of(exprs):
                if atom not in atoms:
                    atoms[atom] = None
                    if atom not in self._meanings:
                        self._meanings[atom] = meaning_of(atom, self._scope)
                    parts += parts_of(self._meanings[atom], "and")
            if done == len(parts) and not is_paired:
                parts += [each for each in facts_between(atoms, self._scope) if each != TRUE]
                is_paired = True
        return list(atoms), list(dict.fromkeys(parts))

    def _cases(
        self,
        claim: Claim,
        parts: Sequence[Claim],
        atoms: Sequence[Atom],
        values: Assignment,
        gap: Comparison | None,
    ) -> list[Claim]:
        """Claims that together say what `claim` does, and that each rule the candidate out."""
        wrong = [atom for atom in atoms if (atom.args or atom.factors) and _is_wrong(atom, values)]
        for atom in reversed(wrong):  # the outermost first: bounds may do for those within
            if is_piecewise(atom) and (sides := _on_each_side(claim, atom)):
                return sides
        taken = set(parts_of(claim, "and"))
        for part in parts:
            ways = _alternatives(part)
            is_open = len(ways) > 1 and not any(taken.issuperset(parts_of(w, "and")) for w in ways)
            if is_open and not is_true(part, lambda each: each.test(value_at(each.expr, values))):
                return [conjunction([claim, way]) for way in ways]
        if gap is not None:
            least, most = self._scope.interval(gap.expr)
            # Along a wide sum there is always a next gap, while a remainder has few values.
            cases = _by_remainder(claim, atoms) if most - least >= MAX_SPLIT_VALUES else []
            return cases or [conjunction([claim, side]) for side in (gap, gap.negated())]
        if wrong and (pieces := list(filter(is_piecewise, atoms_of(exprs_of([claim]))))):
            return _on_each_side(claim, pieces[-1])
        return _by_sign(claim, atoms, wrong) or self._by_value(claim, wrong, values)

    def _by_value(self, claim: Claim, wrong: Sequence[Atom], values: Assignment) -> list[Claim]:
        """Fix an operand of what is not linear: at, above, or below its value at the candidate."""

        def width(atom: Atom) -> float:
            least, most = self._scope.atom_interval(atom)
            return float(min(most - least, 1 << 64))

        def fixing(atom: Atom) -> Comparison:
            return Comparison(atom.form - values.get(atom, 0), "==")

        operands = [each for atom in wrong for each in _nonlinear_operands(atom)]
        loose = [atom for atom in operands if fixing(atom) not in parts_of(claim, "and")]
        atom = min(loose, key=width, default=None)
        if atom is None:
            return []
        if width(atom) >= MAX_SPLIT_VALUES:
            cases = self._by_narrow_sum(claim, loose)
            if cases or self._accept is None:
                return cases
        excess = fixing(atom).expr
        return [
            conjunction([substituted_claim(claim, {atom: values.get(atom, 0)}), fixing(atom)]),
            conjunction([claim, Comparison(excess - 1)]),
            conjunction([claim, Comparison(-1 - excess)]),
        ]

    def _by_narrow_sum(self, claim: Claim, operands: Sequence[Atom]) -> list[Claim]:
        """Wide operands may have a sum with few values, such as the length of a last tile."""
        for part in parts_of(claim, "and"):
            if (
                isinstance(part, Comparison)
                and part.relation == ">="
                and len(terms_of(part.expr)) > 1
                and set(terms_of(part.expr)) <= set(operands)
                and self._scope.proves(MAX_SPLIT_VALUES - 1 - part.expr)
                and (cases := _at_each_value(claim, part.expr, MAX_SPLIT_VALUES))
            ):
                return cases
        return []


def is_shown(scope: Knowledge, claim: Claim, work: int = MAX_QUICK_SEARCH_WORK) -> bool:
    """Whether the search proves `claim` all over `scope`."""
    return all(CaseSearch(scope, work).rules_out(part.negated()) for part in parts_of(claim, "and"))


def implies(scope: Knowledge, given: Claim, claim: Claim) -> bool:
    """Whether the search proves `claim` wherever `given` holds."""
    return is_shown(scope, disjunction([given.negated(), claim]))


def _is_wrong(atom: Atom, values: Assignment) -> bool:
    if atom.factors:
        return values.get(atom, 0) != math.prod([values.get(each, 0) for each in atom.factors])
    try:
        true = atom.operator.on_integers(*[value_at(operand, values) for operand in atom.args])
    except (IndexAlgError, ZeroDivisionError):
        return False
    return values.get(atom, 0) != true


def _nonlinear_operands(atom: Atom) -> Iterable[Atom]:
    if atom.op in (DIV, MOD):
        return ()  # its lemmas define it, by products that are split when their turn comes
    return atom.factors or [term for operand in atom.args for term in terms_of(operand)]


def _alternatives(claim: Claim) -> Sequence[Claim]:
    if isinstance(claim, Comparison) and claim.relation == "!=":
        claim = claim.as_inequalities()
    return parts_of(claim, "or")


def _at_each_value(claim: Claim, expr: Expr, count: int) -> list[Claim]:
    """The cases of an `expr` that lies in `range(count)`, unless `claim` is already one of them."""
    ways = [Comparison(expr - value, "==") for value in range(count)]
    is_open = set(ways).isdisjoint(parts_of(claim, "and"))
    return [conjunction([claim, way]) for way in ways] if is_open else []


def _by_remainder(claim: Claim, atoms: Sequence[Atom]) -> list[Claim]:
    """Fix the remainder of one quotient, by the least divisor first."""
    for divisor in range(2, MAX_SPLIT_VALUES + 1):
        for atom in atoms:
            if atom.op == DIV and atom.args[1] == divisor:
                remainder = atom.args[0] - divisor * atom.form
                if cases := _at_each_value(claim, remainder, divisor):
                    return cases
    return []


def _by_sign(claim: Claim, atoms: Sequence[Atom], wrong: Sequence[Atom]) -> list[Claim]:
    """Give a sum a sign, so that its product with a size has one."""
    taken = parts_of(claim, "and")
    for gap in _gaps(taken, atoms, wrong) if wrong else ():
        gap = gap if gap.terms[min(gap.terms, key=lambda atom: atom.digest)] > 0 else -gap
        signs = [Comparison(gap - 1), Comparison(gap, "=="), Comparison(-1 - gap)]
        if set(signs).isdisjoint(taken):
            return [conjunction([claim, sign]) for sign in signs]
    return []


def _gaps(taken: Sequence[Claim], atoms: Sequence[Atom], wrong: Sequence[Atom]) -> Iterator[Form]:
    """The difference of two quotients by one size, and what a size multiplies in an equation."""
    quotients = [atom for atom in atoms if atom.op == DIV and not isinstance(atom.args[1], int)]
    pairs = itertools.combinations(quotients, 2)
    sums = [a.form - b.form for a, b in pairs if a.args[1] == b.args[1]]
    strides = [stride for atom in wrong for stride in linear(atom.form)[0].values()]
    for part in taken:
        if isinstance(part, Comparison) and part.relation == "==" and isinstance(part.expr, Form):
            sums += [split_multiples(part.expr, s)[0] for s in strides if isinstance(s, Form)]
    return (each for each in sums if isinstance(each, Form) and len(each.terms) > 1)


def _on_each_side(claim: Claim, atom: Atom) -> list[Claim]:
    test, then, otherwise = sides_of(atom)
    sides = {test: then, test.negated(): otherwise}
    for holding, side in sides.items():
        if holding in parts_of(claim, "and"):  # it came back in the limits of an index
            tied = Comparison(atom.form - side, "==")
            return [] if tied in parts_of(claim, "and") else [conjunction([claim, tied])]
    return [
        conjunction([substituted_claim(claim, {atom: side}), holding])
        for holding, side in sides.items()
    ]


# What a linear system has to be told, as it sees each atom as an unknown of its own.


def meaning_of(atom: Atom, scope: Knowledge) -> Claim:
    """What holds of an atom on `scope`: its bounds, and how it is tied to its operands.

    A claim may divide by 0 where it does not read the result, as `i == 0 or x % i < i` does. Such
    a point must not be ruled out, so there the atom is any number in its interval.
    """
    interval = within({atom: scope.atom_interval(atom)})
    ties = conjunction(_by_operator(atom, scope))
    if atom.op in (DIV, MOD) and not isinstance(atom.args[1], int):
        # What the scope shows of the operands holds only where they have a value too.
        divisors = [each.args[1] for each in atoms_of([atom.form]) if each.op in (DIV, MOD)]
        zeros = [Comparison(divisor, "==") for divisor in divisors if not scope.is_nonzero(divisor)]
        ties = disjunction([ties, *zeros])
    return conjunction([*interval, ties])


def _by_operator(atom: Atom, scope: Knowledge) -> Iterator[Claim]:
    own = atom.form
    if atom.op in (INDEX, SIZE):
        yield from within({atom: scope.limits.get(atom, (None, None))})
    elif not atom.op.is_known:
        yield from facts_of(atom)
    elif atom.op in (DIV, MOD):
        x, d = atom.args
        rest = x - d * apply(DIV, x, d)
        if atom.op == MOD:
            yield Comparison(own - rest, "==")
            rest = own
        elif not isinstance(d, int) and has_indices(own):
            yield from within({atom: scope.bounds(own)})
        if isinstance(d, int) and any(a.factors for a in terms_of(x)) and is_always_multiple(x, d):
            yield Comparison(rest, "==")
        positive = conjunction([Comparison(d - 1), Comparison(rest), Comparison(d - 1 - rest)])
        negative = conjunction([Comparison(-1 - d), Comparison(-rest), Comparison(rest - d - 1)])
        yield positive if scope.proves(d) else disjunction([positive, negative])
    elif atom.op in (MIN, MAX):
        for operand in atom.args:
            yield Comparison(operand - own if atom.op == MIN else own - operand)
    elif len(atom.factors) == 2 and len(set(atom.factors)) == 1:
        yield from (Comparison(own - atom.factors[0].form), Comparison(own + atom.factors[0].form))
    elif len(atom.factors) == 3:  # so that `product_facts` can build it from two sums
        for _, pair in _halves(atom):
            if pair.factors and isinstance(least := scope.atom_interval(pair)[0], int):
                yield Comparison(pair.form - least)
    elif atom.op == ISQRT:
        (x,) = atom.args
        yield Comparison(own * own + 2 * own - x)
        yield disjunction([Comparison(x - own * own), Comparison(-1 - x)])
    elif atom.op in (XOR, OR) and all(scope.interval(operand)[0] >= 0 for operand in atom.args):
        x, y = atom.args
        yield from map(Comparison, (x + y - own, own + y - x, own + x - y))


def product_facts(
    facts: Sequence[Comparison], spend: Callable[[int], None]
) -> Iterator[list[Comparison]]:
    """Products of two facts that bound the products of atoms in `facts`.

    From `i < n` and `m >= 1` follows `(n - 1 - i) * (m - 1) >= 0`, which is linear in `i*m` and
    `n*m`. Those that bring in no new product come first on their own, as they help most often and
    a large system is solved less exactly.
    """
    present = dict.fromkeys(atom for fact in facts for atom in terms_of(fact.expr))
    halves = list(itertools.chain(*map(_halves, present)))
    factors = {first for first, _ in halves}
    linear = [
        fact for fact in facts if all(not a.factors or a in factors for a in terms_of(fact.expr))
    ]
    holding: dict[Atom, list[Comparison]] = {}
    for fact in dict.fromkeys([*projected(linear, factors, spend), *facts]):
        for atom in terms_of(fact.expr):
            holding.setdefault(atom, []).append(fact)
    products: dict[Comparison, None] = {}
    for left, right, relation in dict.fromkeys(_pairs(halves, holding)):
        counts = len(terms_of(left)), len(terms_of(right))
        if min(counts) <= 2 and counts[0] * counts[1] <= 10:
            spend(5 + 2 * counts[0] * counts[1])
            products[Comparison(left * right, relation)] = None
    new = {fact: terms_of(fact.expr).keys() - present.keys() for fact in products}
    # A new product is of use only if another fact has it too, so that the two can cancel it.
    single = {atom for atoms in new.values() if len(atoms) == 1 for atom in atoms}
    useful = [
        fact
        for fact, atoms in new.items()
        if len(atoms) <= 2 and all(atom in single for atom in atoms)
    ]
    useful.sort(key=lambda fact: (len(new[fact]), len(terms_of(fact.expr))))
    useful = useful[:MAX_PRODUCT_FACTS]
    if 0 < len(closed := [fact for fact in useful if not new[fact]]) < len(useful):
        yield closed
    yield useful


def _pairs(
    halves: Sequence[tuple[Atom, Atom]], holding: Mapping[Atom, Sequence[Comparison]]
) -> Iterator[tuple[Expr, Expr, str]]:
    """Two sums, and how their product compares with 0."""
    for first, second in halves:
        for one in holding.get(first, ()):
            if one.relation == "==":
                yield one.expr, second.form, "=="
            elif first.digest <= second.digest:
                others = holding.get(second, ())
                yield from (
                    (one.expr, other.expr, ">=") for other in others if other.relation == ">="
                )


def _halves(product: Atom) -> Iterator[tuple[Atom, Atom]]:
    """Each way to take one factor out of a product, in both orders."""
    for position, factor in enumerate(product.factors):
        rest = product_atom(product.factors[:position] + product.factors[position + 1 :])
        yield from ((factor, rest), (rest, factor))


def is_always_multiple(expr: Expr, divisor: int) -> bool:
    """A polynomial's remainder depends only on those of its atoms."""
    expr = least_residues(expr, divisor)
    atoms = list(dict.fromkeys(f for atom in terms_of(expr) for f in factors_of(atom)))
    if divisor < 1 or divisor ** len(atoms) > MAX_NEARBY_POINTS:
        return False
    choices = itertools.product(range(divisor), repeat=len(atoms))
    return all(divides(divisor, substitute([expr], dict(zip(atoms, each)))[0]) for each in choices)
