"""A buffer's transforms at sizes that their proofs do not cover.

`transform_layout` proves a map injective within the default limits of its sizes, but a call may
pass 0 where the limit is 1. Mostly that leaves no element to place. On an extent such as `m + 1` it
does not, and the map is then checked at the sizes of the call.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from indexalg.buffers.specs import BufferSpec
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, size_names
from indexalg.index_map import IndexMap
from indexalg.layout import Layout


class Transform(NamedTuple):
    """One `transform_layout` of the buffer `argument`, from the shape `before` to `after`."""

    argument: str
    map_text: str
    map_sizes: list[str]
    before: tuple[Expr, ...]
    after: tuple[Expr, ...]
    proved_from: dict[str, int]  # the least value of each size that the proof covers

    def unproved(self, sizes: Mapping[str, int]) -> list[str]:
        return [name for name, least in self.proved_from.items() if sizes[name] < least]

    def fault(self, sizes: Mapping[str, int]) -> str | None:
        """Why the map does not give each element a cell of its own at `sizes`."""
        before, after = evaluate(self.before, (), sizes), evaluate(self.after, (), sizes)
        bindings = tuple([(name, sizes[name]) for name in self.map_sizes])
        return None if 0 in before else _fault(self.map_text, bindings, before, after)


def transforms_of(name: str, buffer: BufferSpec, sizes: Sequence[str]) -> Iterator[Transform]:
    """The last comes first. A size that is not among `sizes` drops out of the chain, and is 1."""
    for step in reversed(buffer.transforms):
        ones = {each: 1 for each in step.size_names if each not in sizes}
        formula = step.formula._replace(supplied=None).with_sizes(ones, step.symbols)
        before = substitute(step.shape, for_sizes(ones))
        after = substitute(step.transformed_shape, for_sizes(ones))
        least = {
            atom.name: least
            for atom, (least, _) in step.domain.sizes.limits.items()
            if isinstance(least, int) and atom.name in sizes
        }
        yield Transform(name, formula.text, size_names(formula.outputs), before, after, least)


@functools.lru_cache(maxsize=128)
def _fault(
    map_text: str,
    bindings: tuple[tuple[str, int], ...],
    before: tuple[int, ...],
    after: tuple[int, ...],
) -> str | None:
    """Keyed on text, since equal maps may name their indices differently, and errors quote them."""
    try:
        bound = IndexMap.parse(map_text).subs(dict(bindings))
        _ = Layout(bound, before).padding_count  # refuses a map that is not injective
        reach = tuple([each.stop for each in bound.map_ranges(before, tight=True)])
    except IndexAlgError as error:
        return str(error)
    if any(stop > extent for stop, extent in zip(reach, after)):
        return f"the map {map_text} needs the shape {reach}, and the buffer has {after}"
    return None
