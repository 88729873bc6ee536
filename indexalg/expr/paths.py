"""Follow a function along each path through its `if`s, and merge the results into branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

from indexalg.errors import IndexAlgError
from indexalg.expr.bounds import Intervals
from indexalg.expr.branches import merged
from indexalg.expr.conditions import Claim, Comparison
from indexalg.expr.form import Expr, Form
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Symbols
from indexalg.limits import MAX_PATHS

Items: TypeAlias = "list[Expr | None]"  # outputs, among which `None` stands for a separator

_TOO_MANY_PATHS = (
    f"the function has more paths than the limit of {MAX_PATHS}, or a loop that an index ends; "
    "indexalg.where and indexalg.table need only one"
)


class Tracer(Reader):
    """Reads one function. It answers each `if`, in another way on each run.

    As a context, it keeps the refusal that leaves it. The function may catch that, and so take a
    path that it would never take on integers; numpy and torch also replace it by their own error.
    """

    refusal: IndexAlgError | None = None
    has_caught_refusal = False
    has_met_sympy = False
    taken: Sequence[Comparison] = ()  # what holds on the present path, in the order of its `if`s
    _planned: Sequence[bool] = ()  # the first answers of this run; later ones are true
    _runs = 0
    _place = 0  # a number for the path so far

    def __init__(self, symbols: Symbols | None = None) -> None:
        super().__init__(symbols)
        self._outcomes: dict[tuple[int, Comparison], set[bool]] = {}
        self._places: dict[object, int] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, IndexAlgError) and self.refusal is None:
            self.refusal = error

    def refuse(self, cause: str) -> NoReturn:
        with self:
            raise IndexAlgError(cause)

    def decide(self, claim: Claim) -> bool:
        if not isinstance(claim, Comparison):
            return (all if claim.word == "and" else any)(map(self.decide, claim.parts))
        if isinstance(claim.expr, int):
            return bool(claim.test(claim.expr))
        # Each run passes again through the tests of the runs before it.
        if (key := (self._place, claim)) not in self._outcomes:
            self._outcomes[key] = _outcomes(claim.expr, claim, self.taken)
        if len(self._outcomes[key]) == 1:
            return True in self._outcomes[key]
        depth = len(self.taken)
        if depth >= MAX_PATHS:
            self.refuse(_TOO_MANY_PATHS)
        answer = self._planned[depth] if depth < len(self._planned) else True
        self.taken = [*self.taken, claim if answer else claim.negated()]
        self._place = self._places.setdefault((key, answer), len(self._places) + 1)
        return answer

    def along_each_path(self, run: Callable[[], Items], planned: Sequence[bool] = ()) -> Items:
        """The result of `run` on all the paths that start with the answers `planned`."""
        self._runs += 1
        if self._runs > MAX_PATHS:
            self.refuse(_TOO_MANY_PATHS)
        self.taken, self._planned, self._place = (), planned, 0
        items, taken = run(), self.taken
        if self.refusal is not None:
            self.has_caught_refusal = True
            raise self.refusal
        for depth in reversed(range(len(planned), len(taken))):
            others = self.along_each_path(run, [*planned, *[True] * (depth - len(planned)), False])
            if [item is None for item in items] != [item is None for item in others]:
                raise IndexAlgError("the function returns other axes on one path than on another")
            items = [
                None if item is None or other is None else merged(taken[depth], item, other)
                for item, other in zip(items, others)
            ]
        return items


def _outcomes(expr: Form, test: Comparison, taken: Sequence[Comparison]) -> set[bool]:
    """What `test` of `expr` can give after earlier tests of the same sum, as in a row of `elif`."""
    (least, most), excluded = Intervals({}).interval(expr), set()
    signs = {expr - expr.const: 1, expr.const - expr: -1}
    for earlier, relation in taken:
        if isinstance(earlier, Form) and (sign := signs.get(earlier - earlier.const)):
            turn = expr.const - sign * earlier.const  # the value at which the earlier sum is 0
            if relation == "!=":
                excluded.add(turn)
                continue
            least = max(least, turn) if sign > 0 or relation == "==" else least
            most = min(most, turn) if sign < 0 or relation == "==" else most
    turns = [turn for turn in (0, least, most, *excluded) if isinstance(turn, int)]
    nearby = {turn + step for turn in turns for step in (-1, 0, 1)} - excluded
    return {test.test(value) for value in nearby if least <= value <= most}
