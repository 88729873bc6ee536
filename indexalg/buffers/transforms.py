"""A buffer's transforms at sizes that their proofs do not cover.

`transform_layout` shows a map injective where each size in an extent is at least 1, but a call may
pass 0. Mostly that leaves no element to place. On an extent such as `m + 1` it does not, and the
map is then checked at the sizes of the call.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from indexalg.buffers.buffer import Buffer
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size_names
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.layout import Layout


class Transform(NamedTuple):
    """One `transform_layout` of the buffer `argument`, from the shape `before` to `after`."""

    argument: str
    step: IndexMap
    before: tuple[Expr, ...]
    after: tuple[Expr, ...]
    positive_sizes: tuple[str, ...]  # which the proof took as at least 1

    def fault(self, sizes: Mapping[str, int]) -> str | None:
        """Why the step does not give each element a cell of its own at `sizes`."""
        if all(sizes[name] > 0 for name in self.positive_sizes):
            return None
        before, after = evaluate(self.before, (), sizes), evaluate(self.after, (), sizes)
        bindings = tuple(
            [(name, sizes[name]) for name in size_names(formula_of(self.step).all_outputs)]
        )
        return None if 0 in before else _fault(self.step, bindings, before, after)


def transforms_of(name: str, buffer: Buffer, sizes: Sequence[str]) -> Iterator[Transform]:
    """The last comes first. A size that is not among `sizes` drops out of the chain, and is 1."""
    while buffer._transformed_from is not None:
        new = buffer._geometry
        buffer, step = buffer._transformed_from
        old, formula = buffer._geometry, formula_of(step)
        ones = {n: 1 for n in size_names([*old.shape, *formula.outputs]) if n not in sizes}
        before, after = [substitute(each.shape, for_sizes(ones)) for each in (old, new)]
        step = index_map_of(formula._replace(supplied=None).with_sizes(ones, formula.symbols))
        yield Transform(name, step, before, after, tuple(size_names(before)))


@functools.lru_cache(maxsize=128)
def _fault(
    step: IndexMap,
    bindings: tuple[tuple[str, int], ...],
    before: tuple[int, ...],
    after: tuple[int, ...],
) -> str | None:
    try:
        bound = step.subs(dict(bindings))
        _ = Layout(bound, before).padding_count  # refuses a map that is not injective
        reach = tuple([each.stop for each in bound.map_ranges(before, tight=True)])
    except IndexAlgError as error:
        return str(error)
    if any(stop > extent for stop, extent in zip(reach, after)):
        return f"the map {step} needs the shape {reach}, and the buffer has {after}"
    return None
