"""A formula from a packer: probe where each element goes, guess on a sample, and check them all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from indexalg.algebra.domain.domain import from_zero
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.conditions import exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import index, size_names
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import ExprLike, Reader
from indexalg.index_map import IndexMap, index_map_of
from indexalg.inference.all_sizes import infer_at_all_sizes
from indexalg.inference.probing import Elements, check_size, probe, read_table
from indexalg.inference.recovery import recover
from indexalg.layout import Layout
from indexalg.limits import MAX_INFERRED_RANK
from indexalg.maps.analysis import Analysis
from indexalg.maps.formula import Formula
from indexalg.maps.words import read_words

__all__ = ["infer"]

_NAMES = "ijklmn"


def infer(
    packer: Any,
    shape: Sequence[ExprLike],
    *,
    assume: Any = (),
    dtype: Any = "int64",
    bits: int | None = None,
    codes: Literal["unsigned", "signed", "offset"] | None = None,
) -> Layout:
    """Find the formula of an existing packing function.

    Args:
        packer: A function that takes one array and returns it rearranged, with any constants as
            padding. Or a table: an integer array of the transformed shape that holds each element's
            row-major position, and -1 on padding.
        shape: The logical shape. With symbolic extents, such as "N" or "8*K", the function is
            called at many sizes. An integer extent shows its tile if it holds two or more.
        assume: A condition on the sizes, or a list of them. No other sizes are tried.
        dtype: Of the arrays that the function is given. A dtype of torch gives it tensors.
        bits: The width of an element, if the function packs narrow values into words.
        codes: What those bits mean, as for `Layout`. The function gets the values that they stand
            for; by default, from 0 to `2**bits - 1`.

    Returns:
        A `Layout` that does the same, checked on every element. A part that follows no rule is a
            table in its formula. A symbolic layout is checked at many sizes, which is evidence and
            no proof, and its `assumptions` say at which sizes the function works.

    Raises:
        UndecidedError: No one formula was found for all sizes. The message gives two that disagree.
        IndexAlgError: The packer fails, or drops, repeats or changes an element, which the message
            names; or the shape is too large.

    >>> import numpy as np
    >>> infer(lambda x: np.pad(x, ((0, 0), (0, 2))).reshape(3, 2, 16).swapaxes(0, 1), (3, 30))
    Layout('lambda i, j: [j//16, i, j % 16]', (3, 30))
    >>> infer(lambda q: q[:16] | q[16:] << 4, [32], dtype="uint8", bits=4)
    Layout('lambda i: [2*(i % 16) + i//16]', (32,), bits=4, word='uint8')
    >>> infer(lambda x: x.reshape(len(x), -1, 8).swapaxes(0, 1), ("N", "K"))
    Layout('lambda i, j: [j//8, i, j % 8]', ('N', 'K'), assume=['K % 8 == 0'])
    >>> infer([[0, 2, 4], [1, 3, -1]], [5])
    Layout('lambda i: [i % 2, i//2]', (5,))
    """
    if isinstance(packer, IndexMap | Layout):
        raise IndexAlgError(
            f"infer needs a function of an array; {quoted(packer)} is already a formula"
        )
    box = _read_box(shape, assume)
    elements = Elements(dtype, read_words(bits, "uint8", codes, rank=1))
    if box.size_names:
        if not callable(packer):
            raise IndexAlgError(
                f"the shape {tuple_text(box.shape)} has sizes, so infer needs a function that it "
                f"can call at several of them, not {quoted(packer)}"
            )
        return infer_at_all_sizes(packer, box, elements)
    extents = evaluate(box.shape)
    check_size(extents)
    probed = probe(packer, extents, elements) if callable(packer) else read_table(packer, extents)
    cells, word = probed.cells, probed.word
    index_map = index_map_of(Formula.of(box.formula.names, recover(probed.offsets, cells)))
    return Layout(index_map, extents, transformed_shape=cells, bits=bits, word=word, codes=codes)


def _read_box(shape: Any, assume: Any) -> Analysis:
    """The identity on the logical shape."""
    reader = Reader()
    extents, condition = reader.shape(shape), reader.conditions(assume)
    rank, sizes = len(extents), size_names(extents)
    if 0 in extents:
        raise IndexAlgError(f"infer needs a shape of positive extents, not {tuple_text(extents)}")
    if rank > MAX_INFERRED_RANK:
        raise IndexAlgError(f"the shape has more axes than the limit of {MAX_INFERRED_RANK}")
    if strays := [name for name in size_names(exprs_of(condition)) if name not in sizes]:
        raise IndexAlgError(
            f"assume= is about {strays[0]}, which is no size of the shape {tuple_text(extents)}"
        )
    names = _NAMES[:rank] if rank <= len(_NAMES) else [f"i{k}" for k in range(rank)]
    identity = Formula.of(names, [index(k) for k in range(rank)]).with_names_apart_from(sizes)
    box = Analysis(identity, from_zero(extents), condition, reader.symbols)
    with box.refusals():
        _ = box.domain  # conditions that cannot hold are refused before the packer is called
    return box
