"""Draw a shape and a chain of steps, as a map in Python text.

The first choice is always the simplest, and a step that does not fit is left out rather than
rejected, so Hypothesis shrinks a case well.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis import strategies as st

from indexalg.limits import MAX_DRAWN_TEXT, MAX_RANK
from indexalg.testing.moves import (
    ALWAYS_PADDED,
    DEFAULT_KINDS,
    MOVES,
    Axis,
    Draft,
    Extent,
    NotApplicableError,
    packed_triangle,
)

_ROOM_FOR_PADDING = 4  # the logical shape takes at most this fraction of `max_size`


class DrawnMap(NamedTuple):
    """`text` is a Python lambda that is injective on `shape`, wherever `where` holds."""

    text: str
    shape: tuple[Extent, ...]  # `None` is any extent
    where: str | None = None


@dataclass(frozen=True)
class Options:
    min_rank: int = 1
    max_rank: int = 4
    max_extent: int = 32
    max_size: int = 4096
    max_steps: int = 4
    padding: bool | None = None
    kinds: tuple[str, ...] = DEFAULT_KINDS
    symbolic: bool = False


def _names(letters: str, count: int) -> list[str]:
    if count <= len(letters):
        return list(letters[:count])
    return [f"{letters[0]}{k}" for k in range(count)]


def _cells(extents: Sequence[Extent]) -> int:
    """The product of the extents that are numbers."""
    return math.prod(extent for extent in extents if isinstance(extent, int))


def _fitted(extents: list[int], most: int) -> list[int]:
    while math.prod(extents) > most:
        extents[extents.index(max(extents))] //= 2
    return extents


@st.composite
def _shapes(draw: st.DrawFn, options: Options) -> tuple[Extent, ...]:
    powers = st.integers(0, options.max_extent.bit_length() - 1).map(lambda k: 1 << k)
    extents = st.integers(1, options.max_extent) | powers
    drawn = draw(st.lists(extents, min_size=options.min_rank, max_size=options.max_rank))
    room = 1 if options.padding is False else _ROOM_FOR_PADDING
    shape = _fitted(drawn, max(1, options.max_size // room))
    if not options.symbolic:
        return tuple(shape)
    symbolic: list[Extent] = []
    for name, extent in zip(_names("nmpq", len(shape)), shape):
        choices: list[Extent] = [name, f"(4 * {name})", f"({name} + 1)"]
        if symbolic:  # the first extent is always a size, so that no layout is static
            choices += [extent, extent]
        symbolic.append(draw(st.sampled_from(choices)))
    return tuple(symbolic)


def _side(first: Extent, second: Extent) -> Extent:
    """Of a square that takes the place of two axes."""
    return min(first, second) if isinstance(first, int) and isinstance(second, int) else first


def unbounded_shapes(options: Options) -> st.SearchStrategy[tuple[Extent, ...]]:
    return st.integers(options.min_rank, options.max_rank).map(lambda rank: (None,) * rank)


@st.composite
def _one_step_on(draw: st.DrawFn, axes: list[Axis], options: Options) -> list[Axis]:
    """The axes after one step, or as they were if it does not fit them or the options."""
    if draw(st.integers(0, 3)) == 0:  # no step, which is what a failure shrinks to
        return axes
    exact = options.padding is False
    draft = Draft(
        axes, lambda count: draw(st.integers(0, count - 1)), exact=exact, symbolic=options.symbolic
    )
    steps = MOVES[draft.pick(options.kinds)]
    try:
        draft.pick([step for step in steps if not (exact and step in ALWAYS_PADDED)])(draft)
    except NotApplicableError:
        return axes
    before, after = [_cells([axis.extent for axis in each]) for each in (axes, draft.axes)]
    if after > max(before, options.max_size) or (exact and after != before):
        return axes
    if len(draft.axes) > MAX_RANK or sum(len(axis.text) for axis in draft.axes) > MAX_DRAWN_TEXT:
        return axes
    return draft.axes


@st.composite
def cases(
    draw: st.DrawFn,
    options: Options = Options(),
    shapes: st.SearchStrategy[tuple[Extent, ...]] | None = None,
) -> DrawnMap:
    shape = draw(_shapes(options) if shapes is None else shapes)
    names = _names("ijkl", len(shape))
    axes = [Axis(name, extent) for name, extent in zip(names, shape)]
    where = None
    if "triangular" in options.kinds and len(shape) > 1 and draw(st.integers(0, 3)):
        shape = (_side(*shape[:2]),) * 2 + shape[2:]
        row, column = [Axis(name, shape[0]) for name in names[:2]]
        where = f"{column.text} <= {row.text}"
        is_packed = options.padding is False or draw(st.booleans())
        axes[:2] = [packed_triangle(row, column)] if is_packed else [row, column]
    for _ in range(options.max_steps):
        axes = draw(_one_step_on(axes, options))
    outputs = draw(st.permutations([axis.text for axis in axes]))
    return DrawnMap(f"lambda {', '.join(names)}: [{', '.join(outputs)}]", shape, where)
