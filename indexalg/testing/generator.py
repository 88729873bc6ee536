"""Draw a shape and a chain of the steps that real layouts are made of, as a map in Python text.

A step takes axes out of a list and puts others in, and loses no information, so any chain of steps
is injective. Nothing here uses the library's algebra, so the text can be used to test it.

The first choice is always the simplest, and a step that does not fit is left out rather than
rejected, so Hypothesis shrinks a case well.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from hypothesis import strategies as st

from indexalg.limits import MAX_DRAWN_TEXT, MAX_RANK

_T = TypeVar("_T")
Extent = int | str | None  # a number, a formula in the sizes, or no bound at all
_ROOM_FOR_PADDING = 4  # the logical shape takes at most this fraction of `max_size`


class Axis(NamedTuple):
    """One output, with an extent that is sure to hold it."""

    text: str
    extent: Extent


class NotApplicableError(Exception):
    """There is nothing to choose from, so the step is left out."""


class Draft:
    """The axes that one step works on, and the source of its choices."""

    def __init__(
        self, axes: Iterable[Axis], choose: Callable[[int], int], *, exact: bool, symbolic: bool
    ) -> None:
        self.axes = list(axes)
        self.exact = exact  # no padding is wanted
        self.symbolic = symbolic
        self._choose = choose  # draws a number below its argument

    def pick(self, options: Sequence[_T]) -> _T:
        """One of `options`, which lists the simplest first."""
        if not options:
            raise NotApplicableError
        return options[self._choose(len(options))]

    def take(self, suits: Callable[[Extent], bool] = lambda extent: True) -> Axis:
        position = self.pick([k for k, axis in enumerate(self.axes) if suits(axis.extent)])
        return self.axes.pop(position)

    def take_bounded(self) -> Axis:
        return self.take(lambda extent: extent is not None)

    def take_static(self, most: float = math.inf) -> tuple[str, int]:
        text, extent = self.take(lambda extent: isinstance(extent, int) and extent <= most)
        assert isinstance(extent, int)
        return text, extent

    def blocks_for(self, extent: Extent, sizes: Sequence[int]) -> list[int]:
        """Those of `sizes` into which an axis may be cut."""
        return [n for n in sizes if not self.exact or (isinstance(extent, int) and not extent % n)]

    def sample(self, values: Iterable[int], count: int) -> tuple[int, ...]:
        """`count` of `values`, in any order."""
        left = list(values)
        return tuple([left.pop(self._choose(len(left))) for _ in range(count)])

    def put(self, text: str, extent: Extent) -> None:
        self.axes.append(Axis(f"({text})", extent))


def _plus(a: Extent, b: Extent) -> Extent:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return None if a is None or b is None else f"({a} + {b})"


def _times(a: Extent, b: Extent) -> Extent:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return None if a is None or b is None else f"({a} * {b})"


def _blocks(extent: Extent, block: int | str) -> Extent:
    if isinstance(extent, int) and isinstance(block, int):
        return -(-extent // block)
    return None if extent is None else f"(({extent} + {block} - 1) // {block})"


def split(draft: Draft) -> None:
    a = draft.take()
    factors: list[int | str] = [*draft.blocks_for(a.extent, (2, 3, 4, 5, 8, 16))]
    if draft.symbolic and not draft.exact:
        factors += ["t", "t", "t"]  # so a third of the tile sizes are symbolic
    factor = draft.pick(factors)
    draft.put(f"{a.text} // {factor}", _blocks(a.extent, factor))
    draft.put(f"{a.text} % {factor}", factor)


def _fuse(draft: Draft, gap: int) -> None:
    low, high = draft.take_bounded(), draft.take()
    pitch = _plus(low.extent, gap) if gap else low.extent
    draft.put(f"{high.text} * {pitch} + {low.text}", _times(high.extent, pitch))


def fuse(draft: Draft) -> None:
    _fuse(draft, 0)


def fuse_with_gap(draft: Draft) -> None:
    _fuse(draft, draft.pick((1, 2, 4)))


def offset(draft: Draft) -> None:
    a, amount = draft.take(), draft.pick(range(1, 6))
    draft.put(f"{a.text} + {amount}", _plus(a.extent, amount))


def stride(draft: Draft) -> None:
    a, step = draft.take(), draft.pick((2, 3))
    draft.put(f"{a.text} * {step}", _times(a.extent, step))


def flip(draft: Draft) -> None:
    a = draft.take_bounded()
    draft.put(f"{_plus(a.extent, -1)} - {a.text}", a.extent)


def roll(draft: Draft) -> None:
    a = draft.take_bounded()
    draft.put(f"({a.text} + {draft.pick(range(1, 8))}) % {a.extent}", a.extent)


def multiply(draft: Draft) -> None:
    text, extent = draft.take_static()
    unit = draft.pick([k for k in (3, 5, 7, 11, 13) if math.gcd(k, extent) == 1])
    draft.put(f"{text} * {unit} % {extent}", extent)


def residues(draft: Draft) -> None:
    text, extent = draft.take_static()
    prime = draft.pick((2, 3, 5))
    other = max(2, -(-extent // prime))
    if other % prime == 0:
        other += 1  # the two moduli must be coprime
    draft.put(f"{text} % {prime}", prime)
    draft.put(f"{text} % {other}", other)


def skew(draft: Draft) -> None:
    a, b = draft.take(), draft.take()
    draft.axes.append(a)
    draft.put(f"{a.text} + {b.text}", _plus(_plus(a.extent, b.extent), -1))


def rotate(draft: Draft) -> None:
    b, a = draft.take_bounded(), draft.take()
    draft.axes.append(a)
    draft.put(f"({a.text} + {b.text}) % {b.extent}", b.extent)


def xor_rows(draft: Draft) -> None:
    """A row's number scrambles the order of the vectors in that row."""
    row, column = draft.take(), draft.take()
    width = draft.pick(draft.blocks_for(column.extent, (2, 4, 8, 16)))
    vector = draft.pick([v for v in (1, 2, 4) if v < width])
    phase = f"{row.text}{draft.pick(('', ' // 2'))} % {width // vector} * {vector}"
    draft.axes.append(row)
    draft.put(f"{column.text} ^ ({phase})", _times(_blocks(column.extent, width), width))


def xor_bits(draft: Draft) -> None:
    """The high bits of an index scramble its low bits."""
    a = draft.take()
    width = draft.pick(draft.blocks_for(a.extent, (2, 4, 8, 16)))
    mask = width - draft.pick([v for v in (1, 2, 4) if v < width])
    text = f"{a.text} ^ (({a.text} >> {draft.pick((1, 2, 3))}) & {mask})"
    draft.put(text, _times(_blocks(a.extent, width), width))


def swap_parts(draft: Draft) -> None:
    text, extent = draft.take_static()
    cut = draft.pick(range(1, extent))
    draft.put(f"{text} + {extent - cut} if {text} < {cut} else {text} - {cut}", extent)


def flip_tail(draft: Draft) -> None:
    a, cut = draft.take_bounded(), draft.pick(range(1, 6))
    draft.put(f"{a.text} if {a.text} < {cut} else {_plus(a.extent, cut - 1)} - {a.text}", a.extent)


def serpentine(draft: Draft) -> None:
    b, a = draft.take_bounded(), draft.take()
    draft.axes.append(a)
    draft.put(f"{b.text} if {a.text} % 2 == 0 else {_plus(b.extent, -1)} - {b.text}", b.extent)


def hole(draft: Draft) -> None:
    a, cut, gap = draft.take(), draft.pick(range(1, 6)), draft.pick((1, 2, 4))
    draft.put(f"{a.text} if {a.text} < {cut} else {a.text} + {gap}", _plus(a.extent, gap))


def shuffle_blocks(draft: Draft) -> None:
    """A table gives the order within each block."""
    a = draft.take()
    width = draft.pick(draft.blocks_for(a.extent, (2, 3, 4, 8)))
    text = (
        f"{a.text} // {width} * {width} + {draft.sample(range(width), width)}[{a.text} % {width}]"
    )
    draft.put(text, _times(_blocks(a.extent, width), width))


def pages(draft: Draft) -> None:
    """A table places a short axis in a pool, which may be larger."""
    text, extent = draft.take_static(most=16)
    pool = extent if draft.exact else extent + draft.pick((0, 1, 3))
    draft.put(f"{draft.sample(range(pool), extent)}[{text}]", pool)


def packed_triangle(row: Axis, column: Axis) -> Axis:
    """The rows of a square one after another, each up to the diagonal."""
    n = row.extent
    count = n * (n + 1) // 2 if isinstance(n, int) else f"({n} * ({n} + 1) // 2)"
    return Axis(f"({row.text} * ({row.text} + 1) // 2 + {column.text})", count)


Move = Callable[[Draft], None]

MOVES: dict[str, tuple[Move, ...]] = {
    "blocked": (split, fuse),
    "strided": (offset, stride, flip, fuse_with_gap),
    "modular": (roll, rotate, skew, multiply, residues),
    "swizzle": (xor_rows, xor_bits),
    "piecewise": (swap_parts, flip_tail, serpentine, hole),
    "table": (shuffle_blocks, pages),
    "triangular": (),  # a domain, which is drawn before the steps
    "declared": (),  # a table whose entries come at run time, which is drawn after them
}
ALWAYS_PADDED = (offset, stride, fuse_with_gap, skew, hole)


class DrawnMap(NamedTuple):
    """`text` is a Python lambda that is injective on `shape`, wherever `where` holds."""

    text: str
    shape: tuple[Extent, ...]  # `None` is any extent
    where: str | None = None
    pages: tuple[Extent, Extent] | None = None  # the length and the pool of the table of that name


@dataclass(frozen=True)
class Options:
    kinds: tuple[str, ...]
    min_rank: int = 1
    max_rank: int = 4
    max_extent: int = 32
    max_size: int = 4096
    max_steps: int = 4
    padding: bool | None = None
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
    draw: st.DrawFn, options: Options, shapes: st.SearchStrategy[tuple[Extent, ...]] | None = None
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
    pages = None
    if "declared" in options.kinds and draw(st.integers(0, 3)):
        paged = axes.pop(draw(st.integers(0, len(axes) - 1)))
        spare = 0 if options.padding is False else draw(st.sampled_from((0, 1, 3)))
        pages = paged.extent, _plus(paged.extent, spare)
        axes.append(Axis(f"pages[{paged.text}]", pages[1]))
    outputs = draw(st.permutations([axis.text for axis in axes]))
    return DrawnMap(f"lambda {', '.join(names)}: [{', '.join(outputs)}]", shape, where, pages)
