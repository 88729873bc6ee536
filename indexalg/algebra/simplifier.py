"""The public `simplify`: the best of the forms that the rules find for an expression or a claim."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import multiples_of
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove.guards import (
    claim_length,
    plainer,
    pruned,
    simplest,
    with_sides_simplified,
)
from indexalg.algebra.prove.predicates import defined_everywhere
from indexalg.algebra.question import NO_RANGES, Question, scope_of
from indexalg.algebra.simplify.rewriting import (
    best_to_read,
    equal_forms,
    readable,
    with_strides_showing,
)
from indexalg.budget import attempt, budgeted
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.branches import is_piecewise
from indexalg.expr.conditions import Claim, Comparison, alternatives_of, mapped
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    divisions,
    has_indices,
    index,
    index_atom,
    node,
    terms_of,
    uses,
)
from indexalg.expr.operators import GROUP
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import Sympy
from indexalg.limits import MAX_CONDITIONS_IN_SUBSETS


@budgeted
def simplify(expr: ExprLike, ranges: Mapping[Any, Any] = NO_RANGES, *, assume: Any = ()) -> Sympy:
    """Simplify an index expression or a guard, using the ranges of its indices.

    Args:
        expr: An expression or a claim, as text or in sympy.
        ranges: A dict from each index to its extent or `Range`, as for `prove`.
        assume: A condition on the sizes and indices, such as "n % 8 == 0", or a list of them.

    Returns:
        An expression that is equal on the ranges, and never has more `//` and `%`. A claim gives a
            sympy Boolean, without the comparisons that the ranges and conditions settle.

    Raises:
        IndexAlgError: `expr` is not integer arithmetic, or `ranges` is no dict of ranges.

    >>> simplify("(16*i + j) // 4 % 4", {"i": 8, "j": 16})
    j//4
    >>> simplify("(n*i + j) // 8", {"i": "m", "j": 8}, assume="n % 8 == 0")
    i*(n//8)
    >>> simplify("0 <= i - 1 < n", {"i": "n"})
    i >= 1
    """
    if Reader().is_claim(expr):
        return _simplified_claim(Question([], ranges, assume, expr))
    question = Question([expr], ranges, assume)
    (written,) = question.exprs
    best = written
    with attempt(9 / 10):  # past that, the expression is exact as it stands
        best = _best_form(question, written)
        best = min(best, _counted_from_zero(question, best), key=divisions)
    if any(map(is_piecewise, atoms_of([best]))) and not question.domain.is_empty:
        with attempt(1 / 2):
            plain = with_sides_simplified(question.scope(), pruned(question.scope(), best))
            best = best_to_read([_best_form(question, plain), best])
    if divisions(best) and any(atom.factors for atom in atoms_of([written])):
        reader = Reader(question.reader.symbols, question.reader.indices, _not_multiplied_out)
        best = min(best, reader.expr(expr), key=divisions)
    return question.builder.result(best)


def _best_form(question: Question, written: Expr) -> Expr:
    if question.domain.is_empty or (question.domain.where and question.scope().is_impossible):
        return written
    candidates: list[Expr] = []
    for domain in _domains(question):
        forms = equal_forms(scope_of(domain), written)
        if (multiples := multiples_of(domain)) is not None:
            (plain,) = multiples.into([written])
            forms += multiples.back(equal_forms(scope_of(multiples.domain), plain))
        forms += [with_strides_showing(form) for form in forms]
        forms = [form for form in dict.fromkeys(forms) if divisions(form) <= divisions(written)]
        candidates += [readable([form])[0] for form in forms]
        best = best_to_read([*candidates, written])
        if not any(atom.depth for atom in terms_of(best)):
            break
    return best


def _counted_from_zero(question: Question, expr: Expr) -> Expr:
    """An index of a tile runs from `4*n` to `4*n + 4`. Counted from its start, it is a digit."""
    extents, moved = [stop - start for start, stop in question.spans], dict[Atom, Expr]()
    for k, (start, _) in enumerate(question.spans):
        moved[index_atom(k)] = index(k) + substitute([start], moved)[0]
    is_moved = any(uses(start) for start, _ in question.spans)
    if not (is_moved and divisions(expr)) or any(map(has_indices, extents)):
        return expr
    if (box := question.domain.with_box([0] * len(extents), extents)).is_empty:
        return expr
    plain = best_to_read(equal_forms(box.scope(), *substitute([expr], moved)))
    back = for_indices([index(k) - start for k, (start, _) in enumerate(question.spans)])
    return readable(substitute([plain], back))[0]


def _domains(question: Question) -> Iterator[Domain]:
    """Under all the conditions, and then under fewer: one may lead the rules the long way round."""
    domain = question.domain
    yield domain
    sizes = domain.sizes
    bounds = [claim for claim in sizes.condition if _is_plain_bound(claim)]
    others = [claim for claim in (*sizes.condition, *domain.where) if claim not in bounds]
    most = len(others) if len(others) <= MAX_CONDITIONS_IN_SUBSETS else 1
    for kept in itertools.chain(*[itertools.combinations(others, count) for count in range(most)]):
        on_sizes = [*bounds, *(claim for claim in kept if claim in sizes.condition)]
        where = [claim for claim in kept if claim in domain.where]
        yield Domain(domain.starts, domain.stops, Sizes(sizes.limits, on_sizes), where)


def _is_plain_bound(claim: Claim) -> bool:
    """Whether it only narrows a size, or keeps a divisor from 0, which never misleads a rule."""
    if not isinstance(claim, Comparison):
        return True  # the rules do not read it
    expr, relation = claim
    return relation == "!=" or (relation == ">=" and len(atoms_of([expr])) == 1)


def _simplified_claim(question: Question) -> Sympy:
    domain, claim = question.domain, question.claim
    if not domain.is_empty and not question.scope().is_impossible:
        given = alternatives_of([*domain.sizes.condition, *domain.where])
        if (multiples := multiples_of(domain)) is not None:
            plain = plainer(scope_of(multiples.domain), multiples.claim(claim))
            claim = min(claim, _with_exprs(plain, multiples.back), key=claim_length)
        claim = simplest(question.scope(), claim, given)
    if not isinstance(claim, Comparison):  # sympy computes all the parts, in an order of its own
        claim = _with_exprs(claim, functools.partial(defined_everywhere, box=question.scope()))
    return question.builder.claim(claim)


def _with_exprs(claim: Claim, change: Callable[[Sequence[Expr]], Sequence[Expr]]) -> Claim:
    return mapped(claim, lambda each: each._replace(expr=change([each.expr])[0]))


def _not_multiplied_out(left: Expr, right: Expr) -> Expr:
    def grouped(expr: Expr) -> Expr:
        is_sum = not isinstance(expr, int) and len(expr.terms) + bool(expr.const) > 1
        return node(GROUP, expr) if is_sum else expr

    if isinstance(left, int) or isinstance(right, int):
        return left * right
    return grouped(left) * grouped(right)
