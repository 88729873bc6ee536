"""What a linear system has to be told, as it sees each atom as an unknown of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from indexalg.algebra.knowledge import Knowledge
from indexalg.algebra.linear_systems import projected
from indexalg.algebra.polynomials import divides, least_residues
from indexalg.expr.arithmetic import apply, substitute
from indexalg.expr.conditions import Claim, Comparison, conjunction, disjunction
from indexalg.expr.form import Atom, Expr, Form, factors_of, has_indices, product_atom, terms_of
from indexalg.expr.operators import DIV, INDEX, ISQRT, MAX, MIN, MOD, OR, SIZE, XOR
from indexalg.limits import MAX_NEARBY_POINTS, MAX_PRODUCT_FACTS


def meaning_of(atom: Atom, scope: Knowledge) -> Claim:
    """What holds of an atom on `scope`: its bounds, and how it is tied to its operands."""
    own = atom.form
    bounds = [scope.atom_interval(atom)]
    if atom.op in (INDEX, SIZE):
        bounds.append(scope.limits.get(atom, (None, None)))
    elif atom.op == DIV and not isinstance(atom.args[1], int) and has_indices(own):
        bounds.append(scope.bounds(own))
    facts: list[Claim] = []
    for least, most in bounds:
        if isinstance(least, int | Form):
            facts.append(Comparison(own - least))
        if isinstance(most, int | Form):
            facts.append(Comparison(most - own))
    return conjunction([*facts, *_by_operator(atom, scope)])


def _by_operator(atom: Atom, scope: Knowledge) -> Iterator[Claim]:
    own = atom.form
    if atom.op in (DIV, MOD):
        x, d = atom.args
        rest = x - d * apply(DIV, x, d)
        if atom.op == MOD:
            yield Comparison(own - rest, "==")
            rest = own
        if isinstance(d, int) and any(a.factors for a in terms_of(x)) and is_always_multiple(x, d):
            yield Comparison(rest, "==")
        positive = conjunction([Comparison(d - 1), Comparison(rest), Comparison(d - 1 - rest)])
        negative = conjunction([Comparison(-1 - d), Comparison(-rest), Comparison(rest - d - 1)])
        is_positive = scope.proves(d - 1)
        yield positive if is_positive else disjunction([positive, negative, Comparison(d, "==")])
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


def product_facts(facts: Sequence[Comparison], spend: Callable[[int], None]) -> list[Comparison]:
    """Products of two facts that bound the products of atoms in `facts`.

    From `i < n` and `m >= 1` follows `(n - 1 - i) * (m - 1) >= 0`, which is linear in `i*m` and
    `n*m`. Those that bring in the fewest new products come first, as they help most often.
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
    return useful[:MAX_PRODUCT_FACTS]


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
