"""`find_swizzle`: try arrangements of a tile and xors of them, the plainest first, and count."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain import from_zero
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.form import Expr
from indexalg.expr.reader import Reader, integer_at_least, sequence
from indexalg.gpu.arrangements import Arrangement, TileRows, around_vector, as_table, in_order_of
from indexalg.gpu.bit_matrices import as_formula
from indexalg.gpu.devices import Device, access_width, read_device
from indexalg.gpu.held import IDLE, Held, check_is_listable, held_by, in_groups
from indexalg.gpu.vectors import are_broken, as_vectors
from indexalg.gpu.xor_search import Xor, XorSearch
from indexalg.layout import Layout, layout_of
from indexalg.limits import MAX_SWIZZLE_WORK
from indexalg.maps.analysis import Analysis
from indexalg.maps.composition import simplified
from indexalg.maps.formula import Formula

_LANES_PER_VALUE = 12  # what it costs to place one value, against counting one lane


class _Access(NamedTuple):
    held: Held
    vector: int

    def vectors(self, offset: Expr) -> Any:
        return as_vectors(self.held.values(offset), self.vector)


class _Cost(NamedTuple):
    """Compared in this order, so padding has to lower the worst degree."""

    worst: int
    size: int
    total: int

    @classmethod
    def of(cls, degrees: Sequence[int], size: int) -> _Cost:
        return cls(max(degrees), size, sum(degrees))


class _Search:
    """Keeps the first of the cheapest arrangements that it is shown."""

    def __init__(
        self, shape: Point, itemsize: int, accesses: list[_Access], device: Device
    ) -> None:
        self._shape, self._itemsize, self._device = shape, itemsize, device
        self._accesses, self._widest = accesses, max(accesses, key=lambda each: each.vector)
        self._word = max(device.bank_bytes // itemsize, 1)  # in elements, as is the unit
        self._unit = max(self._word, self._widest.vector)  # that a xor moves whole
        self._best = row_major = TileRows.along(len(shape) - 1, shape).with_pitch(shape[-1])
        self._positions = [each.vectors(row_major.offset) for each in accesses]
        widest = [each.ravel() for each in self._positions if each.shape[-1] == self._widest.vector]
        # Then each element has the same place in its vector, whatever the arrangement.
        self._is_all_vectors = np.isin(np.arange(row_major.size), np.concatenate(widest)).all()
        self._cost: _Cost | None = None
        self._least = [1] * len(accesses)  # the degrees at which the search can stop

    def _keeps_vectors(self, plain: Arrangement) -> bool:
        return not any(are_broken(each.vectors(plain.offset)).any() for each in self._accesses)

    def _xors_of(self, plain: Arrangement) -> XorSearch | None:
        device, itemsize, words = self._device, self._itemsize, []
        for access in self._accesses:
            vectors = access.vectors(plain.offset)
            if are_broken(vectors).any():
                return None
            starts = in_groups(vectors[..., 0], device.groups[itemsize * access.vector])
            starts = starts.reshape(-1, starts.shape[-1])
            words.append(np.where(starts == IDLE, IDLE, starts * itemsize // device.bank_bytes))
        aligned = (plain.size & -plain.size) * itemsize
        fixed, movable = [
            (count // device.bank_bytes).bit_length() - 1
            for count in (self._unit * itemsize, aligned)
        ]
        return XorSearch(words, device.banks, fixed, movable)

    def _on_elements(self, plain: Arrangement, images: list[int]) -> Arrangement:
        """`plain`, and then a linear map of the numbers of its words."""
        shift = self._device.bank_bytes.bit_length() - self._itemsize.bit_length()
        if shift >= 0:
            images = [*[1 << bit for bit in range(shift)], *[each << shift for each in images]]
        else:
            images = [each >> -shift for each in images[-shift:]]
        bits = (plain.size - 1).bit_length()
        images = [*images, *[1 << bit for bit in range(len(images), bits)]][:bits]
        return Arrangement(as_formula([(plain.offset, images)]), plain.size)

    def _would_gain(self, degrees: Sequence[int], size: int) -> bool:
        return self._cost is None or _Cost.of(degrees, size) < self._cost

    def _consider(
        self, arrangements: Iterable[Arrangement], xors: Callable[[XorSearch], Iterable[Xor]]
    ) -> None:
        work = 0
        for plain in arrangements:
            if work > MAX_SWIZZLE_WORK or not self._would_gain(self._least, plain.size):
                continue
            work += _LANES_PER_VALUE * sum(each.size for each in self._positions)
            if (search := self._xors_of(plain)) is None:
                continue
            least = search.least_degrees()
            if self._is_all_vectors:
                self._least = least
            for xor in xors(search):
                if self._would_gain(degrees := search.degrees(xor), plain.size):
                    self._cost = _Cost.of(degrees, plain.size)
                    self._best = self._on_elements(plain, xor.images())
                if not self._would_gain(least, plain.size) or search.work > MAX_SWIZZLE_WORK // 2:
                    break
            work += search.work

    def _orders(self, start: Point) -> Iterator[TileRows]:
        """Rows along each axis that keeps the vectors whole, with room to align them if need be."""
        for axis in reversed(range(len(self._shape))):
            rows = TileRows.along(axis, self._shape)
            for fitting in (rows, rows.aligned(start, self._widest.vector)):
                if self._keeps_vectors(fitting.with_pitch(fitting.width)):
                    yield fitting
                    break

    def run(self) -> Arrangement:
        held, vector = self._widest
        thread, value = np.argwhere(held.is_active)[0]
        first = [held.index_at(thread, value + step) for step in range(vector)]
        orders = list(self._orders(first[0]))
        dense = [each for rows in orders for each in rows.dense()]
        if not dense:
            plain = around_vector(first, self._shape)
            if plain is None or not self._keeps_vectors(plain):
                plain = as_table(self._positions, self._shape)
            dense = [plain]
        step = self._unit if self._is_all_vectors else self._word
        line = self._device.line_bytes // self._itemsize
        rotated = (each for rows in orders for each in rows.rotated(step, line))
        padded = [each for rows in orders for each in rows.padded(step, line)]
        roomy = [each for rows in orders for each in rows.in_whole_lines(line) if each not in dense]
        self._consider(dense, XorSearch.fields)
        self._consider(dense, XorSearch.descents)
        self._consider(rotated, XorSearch.none)
        for access in self._accesses:
            if self._would_gain(self._least, math.prod(self._shape)):  # an inverse takes time
                self._consider(in_order_of(*access, self._shape), XorSearch.fields)
        self._consider(sorted(padded, key=lambda each: each.size), XorSearch.none)
        self._consider(roomy, XorSearch.fields)
        self._consider(roomy, XorSearch.descents)
        return self._best


def _read_shape(shape: Any) -> Point:
    extents = Reader().shape(shape)
    static = tuple([extent for extent in extents if isinstance(extent, int) and extent > 0])
    if not static or len(static) < len(extents):
        raise IndexAlgError(f"the shape of a tile is positive integers, not {quoted(shape)}")
    check_is_listable(math.prod(static), "the tile")
    return static


def _read_access(access: Any, shape: Point, itemsize: int) -> _Access:
    if not isinstance(access, list | tuple) or len(access) != 2:
        raise IndexAlgError(f"an access is a pair (threads, vector), not {quoted(access)}")
    held, vector = held_by(access[0], "find_swizzle"), integer_at_least(1, access[1], "vector")
    held.check_is_within(shape)
    with held.found.refusals():
        access_width(itemsize, vector)
        is_active = as_vectors(held.is_active, vector)
        if (is_cut := is_active.any(axis=-1) & ~is_active.all(axis=-1)).any():
            thread = np.argwhere(is_cut)[0, 0]
            raise IndexAlgError(f"where= leaves out a part of a vector of thread {thread}")
    return _Access(held, vector)


def find_swizzle(
    shape: Sequence[int],
    itemsize: int,
    accesses: Sequence[tuple[Layout, int]],
    *,
    device: str = "nvidia",
) -> Layout:
    """Search for a layout of a tile in shared memory that avoids bank conflicts.

    Args:
        shape: The logical shape of the tile, as integers.
        itemsize: The bytes of an element.
        accesses: A pair `(threads, vector)` for each read and write, with both as for `conflicts`.
        device: As for `conflicts`.

    Returns:
        A `Layout` whose one output is the offset in elements. It keeps every vector whole, and has
            padding only to lower the degree or to align a vector. It is the best that was found, so
            ask `conflicts` for the degree that it reaches.

    Raises:
        IndexAlgError: There is no access, a thread leaves the tile, or no layout keeps all the
            vectors whole.

    >>> copy = Layout("t, v -> t // 8, t % 8 * 8 + v", (256, 8))
    >>> rows = Layout("t, v -> t, v", (32, 64))
    >>> find_swizzle((32, 64), 2, [(copy, 8), (rows, 8)])
    Layout('lambda i, j: [64*i + 8*((j//8) ^ (i % 8)) + j % 8]', (32, 64))
    """
    shape, banks = _read_shape(shape), read_device(device)
    itemsize = access_width(integer_at_least(1, itemsize, "itemsize"), 1)
    read = [_read_access(each, shape, itemsize) for each in sequence(accesses, "accesses")]
    if not read:
        raise IndexAlgError("accesses is empty; give a (threads, vector) for each read and write")
    offset, size = _Search(shape, itemsize, read, banks).run()
    names = "ijkl"[: len(shape)] if len(shape) <= 4 else [f"i{k}" for k in range(len(shape))]
    found = Analysis(Formula.of(names, [offset]), from_zero(shape))
    with found.refusals():
        return layout_of(Analysis(simplified(found), found.ranges, allocated=(size,)))
