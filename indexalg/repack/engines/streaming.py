"""A large transpose, written in whole cache lines that bypass the cache.

Where the rows on both sides lie pages apart, an ordinary tile reads each line of the target before
it writes it, and its rows compete for a few sets of the cache. A streaming store reads nothing, but
must fill an aligned line. So the *body* of each row starts at its first whole line, wherever the
array happens to lie, and an ordinary kernel copies both *edges*.
"""

from __future__ import annotations

import functools

from indexalg.nests.nest import sliced, strides_of
from indexalg.repack.engines.compiled_engine import CompiledCopy, KernelCopy
from indexalg.repack.engines.memory import Memory
from indexalg.repack.engines.shuffles import lane_count
from indexalg.repack.engines.tile_moves import LINE_BYTES, stream_items
from indexalg.repack.plan import Piece, in_writing_order

LEAST_STREAMED_BYTES = 1 << 24  # a smaller result may stay in the cache for whoever reads it next
_ROW_BYTES = 1 << 11  # the least row of either array, and the run that a block reads from each
_LINES_AT_ONCE = 2  # written in a row of the target: with more, too many rows are read at once
_LINES_PER_BLOCK = 256  # of one row of the target
_WIDTHS = 2, 4, 8  # a tile of single bytes would not fit the registers


def compiled_copy(piece: Piece, width: int) -> CompiledCopy | StreamedCopy:
    """The compiled engine's copy of `piece`, whose offsets count bytes."""
    is_large = piece.size * width >= LEAST_STREAMED_BYTES
    if is_large and width in _WIDTHS and not piece.irregular_loops:
        ordered = in_writing_order(piece)
        if _is_long_transpose(ordered, width):
            return StreamedCopy(ordered, width)
    return CompiledCopy(piece, width)


def _is_long_transpose(piece: Piece, width: int) -> bool:
    """Whether it transposes long rows, and those that it writes start alike within a line."""
    rank = len(piece.extents)
    *outer_reads, _ = strides_of(piece.source, rank)
    *outer_writes, step = strides_of(piece.target, rank)
    if step != width or width not in outer_reads or any(k % LINE_BYTES for k in outer_writes):
        return False
    return min(piece.extents[outer_reads.index(width)], piece.extents[-1]) * width >= _ROW_BYTES


class StreamedCopy:
    """`piece` writes along its last loop, and reads along another."""

    def __init__(self, piece: Piece, width: int) -> None:
        last, extent, line = len(piece.extents) - 1, piece.extents[-1], LINE_BYTES // width
        reads = strides_of(piece.source, last + 1)
        self._width, self._read_step = width, reads[last]

        def shape(read: int, written: int) -> tuple[int, ...]:
            return *[read if loop == reads.index(width) else 1 for loop in range(last)], written

        edge = line + extent % line
        body, run = sliced(piece, last, 0, extent - edge), _ROW_BYTES // width
        levels = [
            shape(run, min(line * _LINES_PER_BLOCK, extent - edge)),
            shape(run, line * _LINES_AT_ONCE),
            shape(lane_count(width), line * _LINES_AT_ONCE),
            shape(lane_count(width), line),
        ]
        move = functools.partial(stream_items, body, width, levels)
        self._body = KernelCopy(body, body.size * width, levels, move)
        self._edges = [
            CompiledCopy(sliced(piece, last, start, start + edge), width)
            for start in (0, extent - edge)
        ]
        self._whole = functools.cache(lambda: CompiledCopy(piece, width))

    def __call__(self, source: Memory, target: Memory, threads: int) -> None:
        skipped, rest = divmod(-(target.address + self._body.write_base) % LINE_BYTES, self._width)
        if rest:  # no item starts a line
            self._whole()(source, target, threads)
            return
        self._body(source, target, threads, (skipped * self._read_step, skipped * self._width))
        for edge in self._edges:
            edge(source, target, threads)
