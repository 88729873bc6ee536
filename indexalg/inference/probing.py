"""`infer`, and how it finds where each element goes: by calling a packer, or from a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from indexalg.arrays.views import as_array
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import Reader
from indexalg.index_map import IndexMap, index_map_of
from indexalg.inference.elements import (
    Elements,
    as_numpy,
    complements,
    differs,
    first_true,
    from_words,
    point_at,
    position_digits,
)
from indexalg.inference.recovery import recover
from indexalg.layout import Layout
from indexalg.limits import (
    MAX_ASSORTED_CALLS,
    MAX_CLOSELY_PROBED,
    MAX_INFERRED_ELEMENTS,
    MAX_INFERRED_RANK,
    MAX_POINTS_PER_CHUNK,
)
from indexalg.maps.formula import Formula
from indexalg.maps.words import read_words

PADDING = -1
_NAMES = "ijklmn"


class Probed(NamedTuple):
    offsets: Any  # of the logical shape: the row-major number of each element's cell
    cells: Point  # the transformed shape
    word: str = "uint8"


class _Packer:
    """A caller's function, from flat values to flat cells."""

    def __init__(self, function: Callable[[Any], Any], shape: Point, elements: Elements) -> None:
        self._function, self._shape, self._elements = function, shape, elements
        self.cells: Point = ()
        self.dtype: Any = None
        self._own_dtype: Any = None  # of the result, in the packer's library

    def kept_values(self) -> Any:
        """All of its dtype's. The default, int64, only numbers the elements, so it may be cast."""
        values = self._elements.assorted()
        if self._elements.bits or str(self._elements).removeprefix("torch.") != "int64":
            return values
        with np.errstate(all="ignore"):
            return values[Elements(self._own_dtype).rounded(values) == values]

    def __call__(self, values: Any) -> Any:
        given = self._elements.array(values.reshape(self._shape))
        try:
            result = self._function(given)
        except Exception as error:
            hint = "; for tensors, give a dtype of torch" if isinstance(given, np.ndarray) else ""
            raise IndexAlgError(
                f"the packer raises {error!r:.300} on an array of the shape {self._shape} and the "
                f"dtype {self._elements}{hint}"
            ) from error
        if result is None or isinstance(result, tuple):
            raise IndexAlgError(f"the packer must return one array, not {quoted(result)}")
        array = as_numpy(result)
        dtype, bits = array.dtype, self._elements.bits
        if dtype.kind in "OSUMm" or dtype.type is np.void:
            raise IndexAlgError(f"the packer must return numbers, not {dtype}")
        if bits and (dtype.kind not in "iu" or not array.ndim):
            raise IndexAlgError(
                f"with bits={bits}, the packer must return an array of integer words, not one of "
                f"{dtype} and the shape {array.shape}"
            )
        array = from_words(array, bits) if bits else array
        if self.dtype is not None and (array.shape, dtype) != (self.cells, self.dtype):
            raise IndexAlgError(
                f"the packer's result depends on the values: it had {self.cells} cells of "
                f"{self.dtype}, and then {array.shape} of {dtype}"
            )
        self.cells, self.dtype, self._own_dtype = array.shape, dtype, as_array(result).dtype
        return array.reshape(-1)


def _chunks(count: int) -> Iterator[slice]:
    """Temporaries of this length stay in cache."""
    for start in range(0, count, MAX_POINTS_PER_CHUNK):
        yield slice(start, start + MAX_POINTS_PER_CHUNK)


def _trials(count: int, width: int, assorted: Any) -> Iterator[Any]:
    """Values that a packer must move as it moved the positions."""
    rng, calls = np.random.default_rng(0), min(-(-len(assorted) // count), MAX_ASSORTED_CALLS)
    picks = rng.integers(len(assorted), size=calls * count, dtype=np.uint16)
    picks[: len(assorted)] = rng.permutation(len(assorted))[: len(picks)]
    # They are not 0, which tells the element at position 0 from padding.
    yield from assorted[picks].reshape(calls, count)
    if count <= MAX_CLOSELY_PROBED:  # a fault in a few elements may escape random values
        yield np.full(count, (1 << width) - 1)
        yield from complements(count, width)


def probe(function: Callable[[Any], Any], shape: Point, elements: Elements) -> Probed:
    """Pack zeros, each digit of the elements' positions, and then other values as a check.

    A cell that never changes is padding. Any other must follow one element through every call.
    """
    packer, count = _Packer(function, shape, elements), math.prod(shape)
    width = elements.width if elements.bits else min(elements.width, count.bit_length())
    blank = packer(np.zeros(count, np.uint8)).copy()  # the packer may reuse its result
    owners = np.zeros(len(blank), np.min_scalar_type(2 * count))
    varies, is_changed = np.zeros(len(blank), bool), blank != 0
    for k, values in enumerate(position_digits(count, width)):
        packed, greatest = packer(values), values.max()
        for part in _chunks(len(packed)):
            with np.errstate(invalid="ignore"):
                digits = packed[part].real.astype(values.dtype, copy=False)
            varies[part] |= differs(packed[part], blank[part])
            is_changed[part] |= (digits != packed[part]) | (digits > greatest)
            owners[part] |= np.left_shift(digits, k * width, dtype=owners.dtype)
    is_changed |= owners >= count
    for values in _trials(count, width, packer.kept_values()):
        packed = packer(values)
        for part in _chunks(len(packed)):
            varies[part] |= differs(packed[part], blank[part])
            is_changed[part] |= differs(packed[part], values.take(owners[part], mode="clip"))
    if (cell := first_true(varies & is_changed)) is not None:
        raise _change(cell, owners[varies & ~is_changed], shape, packer.cells, elements)
    offsets = _offsets(owners, varies, shape, packer.cells, "packer")
    return Probed(offsets, packer.cells, packer.dtype.name if elements.bits else "uint8")


def _change(cell: int, kept: Any, shape: Point, cells: Point, elements: Elements) -> IndexAlgError:
    is_lost = np.ones(math.prod(shape), bool)
    is_lost[kept] = False
    strange = f"the cell {point_at(cell, cells)} holds neither an element nor a constant"
    if (lost := first_true(is_lost)) is None:
        return IndexAlgError(f"the packer does more than move elements: {strange}")
    hint = "if it keeps only narrower values, give their dtype= or bits="
    if elements.bits:
        hint = "codes= says which values its bits stand for"
    return IndexAlgError(
        f"the packer changes the element {point_at(lost, shape)}: no cell holds it as it was "
        f"given, and {strange}; {hint}"
    )


def _read_table(table: Any, shape: Point) -> Probed:
    """From an array that holds each element's row-major position, and `PADDING`."""
    owners = as_numpy(table)
    if owners.dtype.kind not in "iu":
        raise IndexAlgError(
            f"infer needs a function, or a table of integer positions, not {quoted(table)}"
        )
    cells, owners = owners.shape, owners.reshape(-1)
    if (cell := first_true((owners < PADDING) | (owners >= math.prod(shape)))) is not None:
        raise IndexAlgError(
            f"the table has {owners[cell]} in the cell {point_at(cell, cells)}, which is neither "
            f"{PADDING} nor a position in the shape {shape}"
        )
    return Probed(_offsets(owners, owners != PADDING, shape, cells, "table"), cells)


def _offsets(owners: Any, is_held: Any, shape: Point, cells: Point, what: str) -> Any:
    offsets = np.full(math.prod(shape), PADDING, np.int32 if len(owners) < 1 << 30 else np.int64)
    for part in _chunks(len(owners)):
        offsets[owners[part][is_held[part]]] = part.start + is_held[part].nonzero()[0]
    lost = first_true(offsets == PADDING)
    if lost is None and np.count_nonzero(is_held) == len(offsets):
        return offsets.reshape(shape)
    numbers, held = is_held.nonzero()[0], owners[is_held]
    faults = [] if lost is None else [f"drops the element {point_at(lost, shape)}"]
    if (k := first_true(offsets[held] != numbers)) is not None:
        first, second = [point_at(n, cells) for n in sorted([numbers[k], offsets[held[k]]])]
        element = point_at(held[k], shape)
        faults.append(f"repeats the element {element}, in the cells {first} and {second}")
    raise IndexAlgError(f"the {what} {', and '.join(faults)}")


def infer(
    packer: Any,
    shape: Sequence[int],
    *,
    dtype: Any = "int64",
    bits: int | None = None,
    codes: Literal["unsigned", "signed", "offset"] | None = None,
) -> Layout:
    """Find the formula of an existing packing function.

    Args:
        packer: A function that takes one array and returns it rearranged, with any constants as
            padding. Or a table: an integer array of the transformed shape that holds each element's
            row-major position, and -1 on padding.
        shape: The logical shape, as positive integers. Two or more tiles on an axis show the tile.
        dtype: Of the arrays that the function is given. A dtype of torch gives it tensors.
        bits: The width of an element, if the function packs narrow values into words.
        codes: What those bits mean, as for `Layout`. The function gets the values that they stand
            for; by default, from 0 to `2**bits - 1`.

    Returns:
        A `Layout` that does the same at `shape`, checked on every element. A part that follows no
            rule is a table in its formula.

    Raises:
        IndexAlgError: The packer fails, or drops, repeats or changes an element, which the message
            names; or the shape is symbolic or too large.

    >>> import numpy as np
    >>> infer(lambda x: np.pad(x, ((0, 0), (0, 2))).reshape(3, 2, 16).swapaxes(0, 1), (3, 30))
    Layout('lambda i, j: [j//16, i, j % 16]', (3, 30))
    >>> infer(lambda q: q[:16] | q[16:] << 4, [32], dtype="uint8", bits=4)
    Layout('lambda i: [2*(i % 16) + i//16]', (32,), bits=4, word='uint8')
    >>> infer([[0, 2, 4], [1, 3, -1]], [5])
    Layout('lambda i: [i % 2, i//2]', (5,))
    """
    if isinstance(packer, IndexMap | Layout):
        raise IndexAlgError(
            f"infer needs a function of an array; {quoted(packer)} is already a formula"
        )
    extents, words = _static(shape), read_words(bits, "uint8", codes, rank=1)
    elements = Elements(dtype, words.bits if words else None, codes)
    if callable(packer):
        offsets, cells, word = probe(packer, extents, elements)
    else:
        offsets, cells, word = _read_table(packer, extents)
    rank = len(extents)
    names = _NAMES[:rank] if rank <= len(_NAMES) else [f"i{k}" for k in range(rank)]
    index_map = index_map_of(Formula.of(names, recover(offsets, cells)))
    return Layout(index_map, extents, transformed_shape=cells, bits=bits, word=word, codes=codes)


def _static(shape: Any) -> Point:
    given = Reader().shape(shape)
    extents = tuple([extent for extent in given if isinstance(extent, int)])
    if len(extents) < len(given) or 0 in extents:
        raise IndexAlgError(f"infer needs a shape of positive integers, not {tuple_text(given)}")
    if len(extents) > MAX_INFERRED_RANK:
        raise IndexAlgError(f"the shape has more axes than the limit of {MAX_INFERRED_RANK}")
    if math.prod(extents) > MAX_INFERRED_ELEMENTS:
        raise IndexAlgError(
            f"the shape {extents} has more elements than the limit of {MAX_INFERRED_ELEMENTS}; "
            "infer the formula on a smaller one"
        )
    return extents
