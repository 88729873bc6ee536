"""What the colour of an element stands for, as an expression in its logical indices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, row_major_offset
from indexalg.expr.form import Expr, index, size_names
from indexalg.expr.operators import DIV, MOD
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import Reader
from indexalg.plotting.scene import Scene
from indexalg.plotting.tiles import telling_class

BANKS, BANK_BYTES = 32, 4


class Colouring(NamedTuple):
    expr: Expr
    meaning: str
    is_written: bool  # each cell shows the value too


def read_colouring(color_by: Any, scene: Scene, itemsize: int) -> Colouring:
    if color_by is None:
        expr = telling_class(scene.outputs, scene.logical.shown, scene.shape)
        return Colouring(expr, expr_text(expr, scene.names), False)
    count = len(scene.outputs)
    if isinstance(color_by, int | np.integer) and not isinstance(color_by, bool):
        if not -count <= color_by < count:
            raise IndexAlgError(f"color_by is the axis {color_by}, but the map has {count} outputs")
        return Colouring(scene.outputs[int(color_by)], scene.cell_names[int(color_by)], True)
    if not isinstance(color_by, str):
        raise IndexAlgError(f"color_by must be the number of an output, or text: {color_by!r:.100}")
    if color_by in scene.cell_names and color_by not in scene.names:
        return Colouring(scene.outputs[scene.cell_names.index(color_by)], color_by, True)
    if color_by == "bank" and color_by not in scene.names:
        return Colouring(_bank(scene, itemsize), "bank", True)
    known = dict(zip(scene.cell_names, scene.outputs))
    known.update({name: index(k) for k, name in enumerate(scene.names)})
    expr = Reader(indices=known).expr(color_by)
    if unknown := size_names([expr]):
        raise IndexAlgError(
            f"color_by names {unknown[0]!r}; it takes 'bank', the number of an output, "
            f"or an expression in {', '.join(known)}"
        )
    return Colouring(expr, " ".join(color_by.split()), True)


def _bank(scene: Scene, itemsize: int) -> Expr:
    """The bank of an element's first byte, in row-major memory of the transformed shape."""
    offset = row_major_offset(scene.outputs, scene.transformed_shape)
    return apply(MOD, apply(DIV, offset * itemsize, BANK_BYTES), BANKS)
