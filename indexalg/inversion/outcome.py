"""How a derivation ends: in an inverse, in a collision, or in what is still unknown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from indexalg.algebra.smt import z3_hint
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError
from indexalg.expr.printing import expr_text, sizes_text
from indexalg.inversion.collisions import Collision
from indexalg.inversion.solver import Solution
from indexalg.inversion.state import Fact

_MAX_SHOWN = 6  # facts in a message
_MAX_FACT_LENGTH = 200


@dataclass
class Derivation:
    """What the solver found: a `solution`, or a `collision`, or neither."""

    solution: Solution | None = None  # with only the requirements that the predicate needs
    collision: Collision | None = None
    # The rest is for a derivation that has no solution.
    found: Sequence[Fact] = ()  # the indices that are known
    stuck: Sequence[Fact] = ()  # the facts that no rule could use
    unknown: Sequence[int] = ()  # the indices that are not known
    is_injective: bool = False  # whether the map is proved injective all the same

    def refusal(self, names: Sequence[str], cell_names: Sequence[str]) -> IndexAlgError:
        if self.collision is not None:
            return not_injective(self.collision)

        def texts(facts: Sequence[Fact]) -> tuple[str, ...]:
            return tuple(
                f"{expr_text(f.expr, names)} = {expr_text(f.value, cell_names)}" for f in facts
            )

        unknown = tuple(names[position] for position in self.unknown)
        lines = [f"\n  known: {text}" for text in texts(self.found)[:_MAX_SHOWN]]
        lines += [f"\n  no rule solves: {text}" for text in texts(self.stuck)[:_MAX_SHOWN]]
        verdict = (
            "though the map is injective"
            if self.is_injective
            else "and no two indices that collide"
        )
        return UndecidedError(
            f"no formula for {', '.join(unknown)} was found, {verdict}; "
            "pack and unpack work without one, and from_func takes an inverse_index_map"
            + ("" if self.is_injective else z3_hint())
            + "".join(line[:_MAX_FACT_LENGTH] for line in lines),
            texts([*self.found, *self.stuck]),
            unknown,
        )


def not_injective(collision: Collision) -> NotInjectiveError:
    first, second, sizes, cell = collision
    when = f" when {sizes_text(sizes)}; rule such sizes out with assume=" if sizes else ""
    return NotInjectiveError(
        f"the map is not injective: the indices {first} and {second} both land in the cell {cell}"
        f"{when}",
        (first, second),
        sizes,
    )
