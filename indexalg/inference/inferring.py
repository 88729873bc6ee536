"""The public `infer`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import Reader
from indexalg.index_map import IndexMap, index_map_of
from indexalg.inference.elements import Elements
from indexalg.inference.probing import probe, read_table
from indexalg.inference.recovery import recover
from indexalg.layout import Layout
from indexalg.limits import MAX_INFERRED_ELEMENTS, MAX_INFERRED_RANK
from indexalg.maps.formula import Formula
from indexalg.repack.narrow.words import read_words

_NAMES = "ijklmn"


def infer(
    packer: Any, shape: Sequence[int], *, dtype: Any = "int64", bits: int | None = None
) -> Layout:
    """Find the formula of an existing packing function.

    Args:
        packer: A function that takes one array and returns it rearranged, with any constants as
            padding. Or a table: an integer array of the transformed shape that holds each element's
            row-major position, and -1 on padding.
        shape: The logical shape, as positive integers. Two or more tiles on an axis show the tile.
        dtype: Of the arrays that the function is given. A dtype of torch gives it tensors.
        bits: The width of an element, if the function packs values from 0 to `2**bits - 1` into
            words.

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
    extents, words = _static(shape), read_words(bits, "uint8", rank=1)
    elements = Elements(dtype, words.bits if words else None)
    if callable(packer):
        offsets, cells, word = probe(packer, extents, elements)
    else:
        offsets, cells, word = read_table(packer, extents)
    rank = len(extents)
    names = _NAMES[:rank] if rank <= len(_NAMES) else [f"i{k}" for k in range(rank)]
    index_map = index_map_of(Formula.of(names, recover(offsets, cells)))
    return Layout(index_map, extents, transformed_shape=cells, bits=bits, word=word)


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
