"""The arguments that the calls on ranges share, and the public `prove`."""

from __future__ import annotations

import copy
import itertools
import textwrap
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from indexalg.algebra.domain.deciding import (
    check_is_consistent,
    check_is_defined,
    check_lookups,
    find_witness,
)
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import Multiples, multiples_of
from indexalg.algebra.domain.sizes import Span, sized_divisors
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.rewriting import simplify_all
from indexalg.budget import PublicCall, budgeted
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply, for_sizes, indicator, substitute
from indexalg.expr.branches import operands_outside
from indexalg.expr.conditions import FALSE, TRUE, Claim, Comparison, comparisons_of, exprs_of
from indexalg.expr.form import Atom, Expr, atoms_of, has_indices, index, size, size_names
from indexalg.expr.from_text import check_index_names
from indexalg.expr.operators import DIV, MOD, POW2
from indexalg.expr.printing import claim_text, expr_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.expr.symbols import Sympy, Widened, symbol_for
from indexalg.expr.to_sympy import SympyBuilder

NO_RANGES: Mapping[Any, Any] = MappingProxyType({})
_NO_CLAIM = object()


class Question(PublicCall):
    """Expressions or a claim over named indices, each in its range, under conditions.

    As a context, it tells each refusal which question it is about.
    """

    def __init__(
        self,
        exprs: Sequence[ExprLike],
        ranges: Mapping[Any, Any],
        assume: Any,
        claim: Any = _NO_CLAIM,
    ) -> None:
        if not isinstance(ranges, Mapping):
            raise IndexAlgError(f"ranges must map each index to its range, not be {quoted(ranges)}")
        self.multiples: Multiples | None = None
        self.reader = reader = Reader()
        reader.declare(assume)
        self.names = [self.name(key) for key in ranges]
        check_index_names(self.names)
        self.spans = [reader.range(each) for each in ranges.values()]
        reader.indices = {name: index(position) for position, name in enumerate(self.names)}
        if not reader.indices.keys().isdisjoint(size_names(itertools.chain(*self.spans))):
            self.spans = list(map(self._over_earlier_indices, self.names, self.spans))
        self.exprs = [reader.expr(expr) for expr in exprs]
        self._has_claim = claim is not _NO_CLAIM
        self.claim = reader.claim(claim) if self._has_claim else TRUE
        self.condition = reader.conditions(assume)
        self.domain = self.domain_under(self.condition)
        check_is_consistent(self.domain, self.condition, self.names)
        check_lookups(self.domain, self.exprs, self.names)
        for name in reader.variables if reader.has_widened else ():
            reader.symbols.setdefault(name, Widened(name))
        symbols = [symbol_for(name, reader.symbols) for name in self.names]
        self.builder = SympyBuilder(reader.symbols, symbols)

    def _over_earlier_indices(self, name: str, span: Span) -> Span:
        if later := [n for n in size_names(span) if n in self.names[self.names.index(name) :]]:
            raise IndexAlgError(
                f"the range of {name} depends on the index {later[0]}, which must come before it"
            )
        start, stop = substitute(span, for_sizes(self.reader.indices))
        return start, stop

    def domain_under(self, condition: Sequence[Claim]) -> Domain:
        compared = exprs_of([self.claim])
        if sized_divisors(compared):  # as a branch, the claim shows which of them it guards
            compared = [indicator(self.claim)]
        exprs = [*self.exprs, *compared]
        if self._has_claim:  # a counterexample gives each name a value, even one that cancels
            written = {*self.reader.sizes_read, *self.reader.symbols, *self.reader.variables}
            exprs += map(size, sorted(written.difference(self.names)))
            exprs += [  # and a table that a size belongs to has its say
                apply(table.lookup, *[0] * len(table.shape))
                for table in self.reader.tables.values()
                if not written.isdisjoint(size_names(table.exprs))
            ]
        return Domain.of(self.spans, exprs, self.reader.symbols, condition)

    def check_claim_is_defined(self) -> None:
        """A divisor of sizes alone is guarded or assumed not to be 0; a shift is in range."""

        def is_doubtful(atom: Atom) -> bool:
            return atom.op not in (DIV, MOD, POW2) or has_indices(atom.args[-1])

        atoms = atoms_of(exprs_of([self.claim]))
        if any(a.args and is_doubtful(a) and operands_outside(a) != FALSE for a in atoms):
            check_is_defined(self.domain, [indicator(self.claim)], is_doubtful, self.names)

    def name(self, key: Any) -> str:
        if (name := self.reader.name(key)) is None:
            raise IndexAlgError(
                f"an index is a sympy symbol, a TVM Var or its name, not {quoted(key)}"
            )
        return name

    def with_multiples(self, of_indices: bool = True) -> Question | None:
        """The same question, with each known multiple as a product. Results are translated back."""
        if (multiples := multiples_of(self.domain, of_indices)) is None:
            return None
        other = copy.copy(self)
        other.exprs, other.domain = list(multiples.into(self.exprs)), multiples.domain
        other.multiples = multiples
        return other

    def as_asked(self, expr: Expr) -> Expr:
        return expr if self.multiples is None else self.multiples.back([expr])[0]

    def result(self, expr: Expr) -> Sympy:
        return self.builder.result(self.as_asked(expr))

    def scope(self) -> Scope:
        return scope_of(self.domain)

    def text(self, expr: Expr) -> str:
        return expr_text(expr, self.names)

    def subject(self) -> str:
        """The indices and their ranges, for a message."""
        spans = zip(self.names, self.spans)
        ranges = ", ".join(f"{self.text(a)} <= {name} < {self.text(b)}" for name, (a, b) in spans)
        if not self._has_claim:
            return f"indices: [{', '.join(map(self.text, self.exprs))}]\n  ranges: {ranges}"
        claim = textwrap.shorten(claim_text(self.claim, self.names), 400)
        return f"claim: {claim}\n  ranges: {ranges or 'none'}"


def scope_of(domain: Domain) -> Scope:
    """All that holds. A condition is known as written and as simplified, to match either."""
    box = domain.box.scope()
    if not (written := comparisons_of(domain.where)):
        return box
    plain = simplify_all(box, [each.expr for each in written])
    known = [*written, *(Comparison(e, each.relation) for e, each in zip(plain, written))]
    return box.assuming(list(dict.fromkeys(known)))


@budgeted
def find_counterexample(
    claim: Any, ranges: Mapping[Any, Any] = NO_RANGES, *, assume: Any = ()
) -> dict[str, int] | None:
    """Find values at which a claim is false, such as an index that breaks a bounds check.

    Args:
        claim: As for `prove`.
        ranges: As for `prove`.
        assume: As for `prove`.

    Returns:
        A dict with an integer for each index and size, by name, or `None` if the claim is proved.

    Raises:
        UndecidedError: It was neither proved nor refuted.
        IndexAlgError: The claim is no comparison, or can divide by zero or look outside a table.

    >>> find_counterexample("8*io + ii < n", {"io": "(n + 7) // 8", "ii": 8}, assume="n > 20")
    {'io': 2, 'ii': 5, 'n': 21}
    """
    question = Question([], ranges, assume, claim)
    with question:
        question.check_claim_is_defined()
        witness = find_witness(question.domain, question.claim.negated())
    return None if witness is None else witness.by_name(question.names)


def prove(claim: Any, ranges: Mapping[Any, Any] = NO_RANGES, *, assume: Any = ()) -> bool:
    """Decide whether a claim, such as a bounds check, holds for all indices and sizes.

    Args:
        claim: Text or a sympy Boolean: comparisons, joined by `and`, `or` and `not`.
        ranges: A dict from each index, by name or symbol, to its extent or `Range`, which may
            depend on the indices before it. Any other name is a size.
        assume: A condition on the sizes and indices, such as "n % 8 == 0", or a list of them.

    Returns:
        `True` if it is proved, and `False` if it is refuted; `find_counterexample` says where.

    Raises:
        UndecidedError: It was neither proved nor refuted. The `smt` extra decides more.
        IndexAlgError: The claim is no comparison, or can divide by zero or look outside a table.

    >>> tiles = {"io": "(n + 7) // 8", "ii": 8}
    >>> prove("8*io + ii < n", tiles), prove("8*io + ii < n", tiles, assume="n % 8 == 0")
    (False, True)
    """
    return find_counterexample(claim, ranges, assume=assume) is None
