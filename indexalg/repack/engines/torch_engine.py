"""The plan run by torch's own operations, for plain tensors on a device or with a gradient."""

from __future__ import annotations

import sys
from typing import Any

from indexalg.arrays.overlap import overlaps_itself
from indexalg.arrays.torch_library import as_integers, is_plain, needs_gradient
from indexalg.expr.form import Expr, constant_of
from indexalg.nests.listing import Array, Shape, chunks_of, points_of, values_at
from indexalg.nests.nest import offset_of, strides_of
from indexalg.repack.placement import Placement, whole_copy
from indexalg.repack.plan import Piece, in_writing_order, plan

FLIPPED_ITEMS = 1 << 20  # torch has no negative strides, so a reversed chunk is a copy


def copy(source: Any, reading: Placement, target: Any, writing: Placement, pad: Any) -> None:
    if not needs_gradient(source):  # torch indexes every signed integer, but not every dtype
        source, target = as_integers(source), as_integers(target)
        pad = None if pad is None else as_integers(pad)
    elif overlaps_itself(source):  # `as_strided` would average the gradients of shared cells
        source = source.contiguous()
    if pad is not None:
        target.copy_(pad)
    for piece in plan(whole_copy(reading, source.stride(), writing, target.stride())):
        if piece.irregular_loops:
            _copy_by_tables(source, target, piece)
        else:
            _copy_strided(source, target, in_writing_order(piece))


def _copy_strided(source: Any, target: Any, piece: Piece) -> None:
    rank = len(piece.extents)
    backwards = [loop for loop, stride in enumerate(strides_of(piece.source, rank)) if stride < 0]
    for starts, sizes in chunks_of(piece.extents, FLIPPED_ITEMS if backwards else piece.size):
        read = _forward_view(source, piece.source, starts, sizes)
        write = _forward_view(target, piece.target, starts, sizes)
        write.copy_(read.flip(backwards) if backwards else read)


def _forward_view(tensor: Any, offset: Expr, starts: Shape, sizes: Shape) -> Any:
    strides = strides_of(offset, len(sizes))
    first = [
        start + size - 1 if stride < 0 else start
        for start, size, stride in zip(starts, sizes, strides)
    ]
    lowest = offset_of(first, strides, tensor.storage_offset() + constant_of(offset))
    return tensor.as_strided(sizes, [abs(stride) for stride in strides], lowest)


def _copy_by_tables(source: Any, target: Any, piece: Piece) -> None:
    for points in points_of(piece):
        picks, places = values_at([piece.source, piece.target], points)
        _flat(target)[_on_device(places, target)] = _flat(source)[_on_device(picks, source)]


def _flat(tensor: Any) -> Any:
    span = 1 + sum([stride * (extent - 1) for stride, extent in zip(tensor.stride(), tensor.shape)])
    return tensor.as_strided((span,), (1,))


def put(target: Any, indices: tuple[Array, ...], values: Any) -> None:
    """`target[indices] = values`, from indices and values on the host."""
    if is_plain(values) and not needs_gradient(values) and not target.requires_grad:
        target, values = as_integers(target), as_integers(values)
    target[tuple([_on_device(axis, target) for axis in indices])] = values.to(target.device)


def _on_device(indices: Array, like: Any) -> Any:
    return sys.modules["torch"].tensor(indices, device=like.device)
