"""The plan run by torch's own operations, for plain tensors on a device or with a gradient."""

from __future__ import annotations

from typing import Any

from indexalg.arrays.library import reach_of
from indexalg.arrays.overlap import overlaps_itself
from indexalg.arrays.torch_library import as_integers
from indexalg.arrays.views import TORCH
from indexalg.expr.form import Expr, constant_of
from indexalg.nests.listing import Shape, chunks_of, points_of, values_at
from indexalg.nests.nest import offset_of, strides_of
from indexalg.repack.backends.graph import Graph
from indexalg.repack.driver import Call, InPlace
from indexalg.repack.placement import whole_copy
from indexalg.repack.plan import Piece, in_writing_order, plan

FLIPPED_ITEMS = 1 << 20  # torch has no negative strides, so a reversed chunk is a copy


class TorchStrides(InPlace):
    def copy(self, call: Call, target: Any, pad: Any) -> None:
        source = call.source.to(target.device)
        if not TORCH.needs_gradient(source):  # torch indexes integers, but not every dtype
            source, target = as_integers(source), as_integers(target)
            pad = None if pad is None else as_integers(pad)
        elif overlaps_itself(source):  # `as_strided` would average the gradients of shared cells
            source = source.contiguous()
        if pad is not None:
            target.copy_(pad)
        for piece in plan(whole_copy(call.reading, source.stride(), call.writing, target.stride())):
            if piece.irregular_loops:
                _copy_by_tables(source, target, piece)
            else:
                _copy_strided(source, target, in_writing_order(piece))


class DeviceWords(Graph):
    """Words that our engines cannot reach: unfolded by shifts, and moved by strides."""

    def moved(self, call: Call, before: Any) -> Any:
        cells = call.writing._replace(words=None)
        return TORCH_STRIDES.run(call._replace(writing=cells, out=before))


TORCH_STRIDES, DEVICE_WORDS = TorchStrides(), DeviceWords(TORCH)


def _copy_strided(source: Any, target: Any, piece: Piece) -> None:
    backwards = [loop for loop, stride in enumerate(piece.strides[0]) if stride < 0]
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
        offsets = values_at(piece.values, points)
        picks, places = [TORCH.indices(each, target) for each in offsets]
        _flat(target)[places] = _flat(source)[picks]


def _flat(tensor: Any) -> Any:
    return tensor.as_strided((reach_of(tensor.shape, tensor.stride())[1] + 1,), (1,))
