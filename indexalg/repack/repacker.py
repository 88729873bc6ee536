"""Pack, unpack and convert for one static map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from indexalg.algebra.scope import Scope
from indexalg.algebra.totality import defined_everywhere
from indexalg.errors import IndexAlgError
from indexalg.expr.conditions import Clause, exprs_of
from indexalg.expr.form import Expr
from indexalg.lazy import lazy
from indexalg.maps.words import Words
from indexalg.nests.listing import Array, Shape
from indexalg.nests.nest import restated
from indexalg.repack.narrow.dispatch import run_in_words
from indexalg.repack.placement import Placement
from indexalg.repack.transfer import Transfer, allocate, transfer


class Repacker:
    """Moves arrays between `shape` and `transformed_shape`; any thread may call it.

    The caller has shown that `outputs`, which hold no sizes, stay inside `transformed_shape` on
    the indices that meet `where`, and that they are injective there unless it only unpacks. The
    engines write where they say, without checking again.

    >>> from indexalg.expr.form import index
    >>> strided = Repacker((2 * index(0) + 1,), (3,), (6,))
    >>> strided.pack([7, 8, 9], pad_value=-1).tolist()
    [-1, 7, -1, 8, -1, 9]
    """

    def __init__(
        self,
        outputs: tuple[Expr, ...],
        shape: Shape,
        transformed_shape: Shape,
        where: Sequence[Clause] = (),
    ) -> None:
        exprs = (*outputs, *exprs_of(where))
        if where and all(shape):  # the plan also looks at indices that are not stored
            exprs = defined_everywhere(exprs, Scope.of_shape(shape))
        stored = restated(where, exprs[len(outputs) :])
        self._placement = Placement(
            exprs[: len(outputs)], tuple(shape), tuple(transformed_shape), stored
        )

    @lazy
    def _packing(self) -> Transfer:
        return transfer(Placement.logical(self._placement.shape), self._placement)

    @lazy
    def _unpacking(self) -> Transfer:
        ours = self._placement
        return transfer(ours, Placement.logical(ours.shape, ours.where))

    def pack(
        self,
        array: Any,
        pad_value: Any = 0,
        *,
        out: Any = None,
        engine: str = "auto",
        words: Words | None = None,
    ) -> Any:
        if words is None:
            return self._packing.run(array, pad_value, out, engine)
        return run_in_words(self._packing, None, words, array, pad_value, out, engine)

    def unpack(
        self,
        array: Any,
        fill_value: Any = 0,
        *,
        out: Any = None,
        engine: str = "auto",
        words: Words | None = None,
        dtype: Any = None,
    ) -> Any:
        if words is None and dtype is not None:
            raise IndexAlgError("dtype= is for a layout with bits=; any other keeps the dtype")
        try:
            if words is None:
                return self._unpacking.run(array, fill_value, out, engine)
            return run_in_words(self._unpacking, words, None, array, fill_value, out, engine, dtype)
        except IndexAlgError as error:  # to a transfer, what is not stored is padding
            error.args = (str(error).replace("pad_value", "fill_value"),)
            raise

    def convert(
        self,
        array: Any,
        to: Repacker,
        pad_value: Any = 0,
        *,
        out: Any = None,
        engine: str = "auto",
        words: Words | None = None,
        to_words: Words | None = None,
    ) -> Any:
        ours, theirs = self._placement, to._placement
        if ours.shape != theirs.shape:
            raise IndexAlgError(
                f"cannot convert between the logical shapes {ours.shape} and {theirs.shape}"
            )
        cells = transfer(ours, theirs)
        if words is None and to_words is None:
            return cells.run(array, pad_value, out, engine)
        return run_in_words(cells, words, to_words, array, pad_value, out, engine)

    def padding_mask(self) -> Array:
        mask: Array = allocate(self._placement.array_shape, np.False_)
        self.pack(np.broadcast_to(False, self._placement.shape), True, out=mask, engine="numpy")
        return mask
