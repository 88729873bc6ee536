"""Regions: read from slices and integers, and as unions made disjoint and merged into few."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from indexalg.errors import BadIndexError, IndexAlgError, UndecidedError, quoted
from indexalg.limits import MAX_REGIONS

Region: TypeAlias = tuple[range, ...]  # each range rises


def spelled_out(key: Any, rank: int) -> list[Any]:
    """numpy's key as an item for each axis, and the `None`s between them."""
    items = list(key) if isinstance(key, tuple) else [key]
    gaps = [position for position, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(gaps)
    if len(gaps) > 1:
        raise BadIndexError("a key can have only one ellipsis")
    if used > rank:
        raise BadIndexError(f"too many indices: the shape has rank {rank}, and the key {used}")
    at = gaps[0] if gaps else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def read_region(given: Any, shape: Sequence[int]) -> Region:
    """As numpy reads an index, except that a slice is not cut down to fit."""
    items = spelled_out(given, len(shape))
    return tuple([_read_axis(item, axis, shape) for axis, item in enumerate(items)])


def _read_axis(item: Any, axis: int, shape: Sequence[int]) -> range:
    try:
        if isinstance(item, slice):
            ends = [operator.index(end) for end in (item.start, item.stop) if end is not None]
            values = range(shape[axis])[item]
        else:
            if isinstance(item, bool):  # to numpy it is a mask
                raise TypeError
            start = operator.index(item)
            ends = [start, start + 1]
            values = range(shape[axis])[start : start + 1 or None]
    except (TypeError, ValueError):
        raise IndexAlgError(
            "a region is a tuple of integers, and of slices of integers whose step is not 0; "
            f"{quoted(item)} is neither"
        ) from None
    if any(abs(end) > shape[axis] for end in ends):
        raise IndexAlgError(
            f"{quoted(item)} lies outside axis {axis} of the shape {tuple(shape)}; "
            f"keep the region between 0 and {shape[axis]}"
        )
    return values if values.step > 0 else values[::-1]


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(map(_as_slice, region))


def _as_slice(values: range) -> slice:
    needs_step = values.step > 1 and values[1:]
    return slice(values[0], values[-1] + 1, values.step if needs_step else None)


# Unions of regions


def length_of(values: range) -> int:
    """`len`, which takes no range of more than 2**63 values."""
    return (values[-1] - values[0]) // values.step + 1 if values else 0


def check_count(count: int) -> None:
    if count > MAX_REGIONS:
        raise UndecidedError(
            f"the result needs more regions than the limit of {MAX_REGIONS}; "
            "ask for a smaller region"
        )


def merged(regions: Iterable[Region]) -> list[Region]:
    """Disjoint regions, joined wherever two differ on one axis alone. Neighbours go first."""
    union = list(regions)
    for may_skip in (False, True):
        before = math.inf
        while 1 < len(union) < before:
            before = len(union)
            for axis in reversed(range(len(union[0]))):
                union = _merged_along(union, axis, may_skip)
    return union


def _merged_along(regions: Sequence[Region], axis: int, may_skip: bool) -> list[Region]:
    lines: dict[tuple[Region, Region], list[range]] = {}
    for region in regions:
        lines.setdefault((region[:axis], region[axis + 1 :]), []).append(region[axis])
    return [
        (*before, joined, *after)
        for (before, after), parts in lines.items()
        for joined in (_joined(parts, may_skip) if len(parts) > 1 else parts)
    ]


def _joined(parts: list[range], may_skip: bool) -> list[range]:
    parts = sorted(parts, key=lambda part: part.start)
    first, last = parts[0].start, max([part[-1] for part in parts])
    step = math.gcd(*[value - first for part in parts for value in part[:2]])
    whole = range(first, last + 1, step)
    if (may_skip or step == 1) and length_of(whole) == sum(map(length_of, parts)):
        return [whole]  # as for the even and the odd numbers, which interleave
    joined = parts[:1]
    for part in parts[1:]:
        gap = part.start - joined[-1][-1]
        is_regular = all(each.step == gap for each in (joined[-1], part) if each[1:])
        if is_regular and (gap == 1 or (may_skip and gap > 1)):
            joined[-1] = range(joined[-1].start, part[-1] + 1, gap)
        else:
            joined.append(part)
    return joined


def disjoint(regions: Iterable[Region]) -> list[Region]:
    """The same union. The larger regions are kept whole."""
    kept: list[Region] = []
    for region in sorted(regions, key=lambda region: -math.prod(map(length_of, region))):
        parts = [region]
        for earlier in kept:
            parts = [rest for part in parts for rest in _without(part, earlier)]
            check_count(len(kept) + len(parts))
        kept += parts
    return kept


def _without(region: Region, other: Region) -> list[Region]:
    shared = intersection(region, other)
    if not all(shared):
        return [region]
    return [
        (*shared[:axis], rest, *region[axis + 1 :])
        for axis in range(len(region))
        for rest in _rest(region[axis], shared[axis])
    ]


def intersection(first: Region, second: Region) -> Region:
    return tuple(map(_common, first, second))


def _common(first: range, second: range) -> range:
    """By the Chinese remainder theorem."""
    divisor, step = math.gcd(first.step, second.step), math.lcm(first.step, second.step)
    gap, left_over = divmod(second.start - first.start, divisor)
    if left_over:
        return range(0)
    value = first.start + first.step * gap * pow(first.step // divisor, -1, second.step // divisor)
    least = max(first.start, second.start)
    return range(least + (value - least) % step, min(first.stop, second.stop), step)


def _rest(whole: range, part: range) -> list[range]:
    """What is left of `whole` without `part`, which it holds."""
    first, last, step = whole.index(part[0]), whole.index(part[-1]), part.step // whole.step
    check_count(min(step, length_of(part)))
    if step < length_of(part):
        between = [whole[first + shift : last : step] for shift in range(1, step)]
    else:
        between = [whole[at + 1 : at + step] for at in range(first, last, step)]
    return [each for each in (whole[:first], *between, whole[last + 1 :]) if each]


def covering(columns: Sequence[Any], axis: int, lengths: Any) -> list[Region]:
    """Disjoint regions for runs along `axis`, which start at these coordinates and may overlap."""
    if not len(lengths):
        return []
    rows = [column for k, column in enumerate(columns) if k != axis]
    firsts = columns[axis]
    if int(firsts.max()) + int(lengths.max()) > np.iinfo(np.int64).max:
        firsts = firsts.astype(object)
    stops = firsts + lengths
    order = np.lexsort([firsts, *rows[::-1]])
    # With each end sorted on its own, a gap is where a run starts after the stop before it.
    stops = stops[order if lengths.max() == 1 else np.lexsort([stops, *rows[::-1]])]
    firsts, rows = firsts[order], [row[order] for row in rows]
    is_new = firsts[1:] > stops[:-1]
    for row in rows:
        is_new |= np.diff(row) != 0
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    check_count(len(starts))
    ranges = [[range(at, at + 1) for at in row[starts].tolist()] for row in rows]
    ends = stops[np.append(starts[1:], len(stops)) - 1]
    ranges.insert(axis, list(map(range, firsts[starts].tolist(), ends.tolist())))
    return merged(zip(*ranges))
