"""The public `prove` and `find_counterexample`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from indexalg.algebra.deciding import find_witness
from indexalg.algebra.question import NO_RANGES, Question
from indexalg.budget import budgeted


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
    return None if witness is None else dict(zip(question.names, witness.point)) | witness.sizes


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
