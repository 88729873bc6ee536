"""The engine of the `fast` extra: each piece as a tiled, vectorised loop nest, built by LLVM."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from indexalg.arrays.views import Memory
from indexalg.expr.evaluate import fits_int64
from indexalg.expr.form import atoms_of
from indexalg.expr.tables import TableOperator, tables_in
from indexalg.nests.listing import Shape, block_count, count_of, grown_block
from indexalg.nests.nest import sliced
from indexalg.repack.engines.kernel_source import (
    COMPILED_KINDS,
    LINE_BYTES,
    TileMover,
    kernel_source,
    lane_count,
    move_items,
    register_tile,
    stream_items,
)
from indexalg.repack.plan import Piece, in_writing_order, widened
from indexalg.repack.threads import on_own_thread, share

BLOCK_BYTES = 1 << 15
LINE_TILE_BYTES = 1 << 13
WIDEST_ITEM = 512
SPARSEST = 8  # a kernel tests each iteration, so at least one in so many must meet the condition
OLDEST_LLVM = (20,)  # that of llvmlite 0.45

_SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
)

# Every use of llvmlite, its import included, is under this lock, and a fork waits for it.
# Otherwise a child could inherit llvmlite's own lock from a thread that it does not have.
_LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=_LLVM_LOCK.acquire,
        after_in_parent=_LLVM_LOCK.release,
        after_in_child=_LLVM_LOCK.release,
    )
_unused_code: list[Any] = []  # of dropped kernels; the next compile frees it, under the lock


def is_installed() -> bool:
    """An older llvmlite, such as an old numba brings along, cannot read our kernels."""
    try:
        with _LLVM_LOCK:
            from llvmlite import binding as llvm
    except ImportError:
        return False
    return bool(llvm.llvm_version_info >= OLDEST_LLVM)


def can_compile(piece: Piece, width: int) -> bool:
    exprs = piece.defined_everywhere().exprs
    kinds = [atom.op for atom in atoms_of(exprs) if not isinstance(atom.op, TableOperator)]
    return (
        width <= WIDEST_ITEM
        and COMPILED_KINDS.issuperset(kinds)
        and fits_int64(exprs, [(0, extent) for extent in piece.extents])
        and piece.size <= SPARSEST * count_of(piece)
    )


class KernelCopy:
    """The loops of `piece`, whose offsets count bytes, around the code that `move` emits."""

    def __init__(self, piece: Piece, nbytes: int, levels: Sequence[Shape], move: TileMover) -> None:
        # Without their bases, pieces that differ only in where they lie share a kernel.
        (self.read_base, self.write_base), piece = piece.bases, piece.without_bases()
        self.count = block_count(piece.extents, levels[0])
        self.nbytes = nbytes
        self.kernel = _kernel(kernel_source(piece, levels, move))
        # The tables are arguments, so a new table of pages needs no new kernel.
        self.tables = tables_in(piece.exprs)
        addresses = [table.entries.ctypes.data for table in self.tables]
        self.addresses = (ctypes.c_void_p * len(addresses))(*addresses)

    def __call__(
        self, source: Memory, target: Memory, threads: int, shifts: tuple[int, int] = (0, 0)
    ) -> None:
        """`shifts` move the piece by so many bytes in each array."""

        def copy_blocks(numbers: range) -> None:
            read = source.address + self.read_base + shifts[0]
            write = target.address + self.write_base + shifts[1]
            self.kernel(read, write, self.addresses, numbers.start, numbers.stop)

        share(copy_blocks, self.count, self.nbytes, threads)


class CompiledCopy(KernelCopy):
    """Copies `piece`, whose offsets count bytes, in items of `width` bytes.

    A kernel computes both sides of a branch, so neither may divide by 0 or leave a table.
    """

    def __init__(self, piece: Piece, width: int) -> None:
        piece, width = widened(in_writing_order(piece.defined_everywhere()), width, WIDEST_ITEM)
        levels = tiling(piece, width)
        move = functools.partial(move_items, piece, width, levels)
        super().__init__(piece, piece.size * width, levels, move)


def tiling(piece: Piece, width: int) -> list[Shape]:
    tile = register_tile(piece.extents, piece.regular_strides, width)
    return levels_around(tile, piece, 8 * width)


def levels_around(tile: Shape, piece: Piece, bits: int) -> list[Shape]:
    """A block for the second-level cache, a tile of whole cache lines, and `tile` for registers."""
    extents, slopes = piece.extents, piece.slopes
    lines = grown_block(tile, extents, slopes, 8 * LINE_TILE_BYTES // bits)
    return [grown_block(lines, extents, slopes, 8 * BLOCK_BYTES // bits), lines, tile]


@functools.lru_cache(maxsize=128)
def _kernel(source: str) -> Any:
    # An interrupt inside llvmlite can leave its lock held, or make it free an object twice.
    return on_own_thread(lambda: _compile(source))


def _compile(source: str) -> Any:
    with _LLVM_LOCK:
        from llvmlite import binding as llvm

        _unused_code.clear()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
        )
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
        engine.finalize_object()
        kernel: Any = _SIGNATURE(engine.get_function_address("copy"))
    # This keeps the machine code for as long as the kernel lives, also while Python exits.
    weakref.finalize(kernel, _unused_code.append, engine).atexit = False
    return kernel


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
    (*outer_reads, _), (*outer_writes, step) = piece.strides
    if step != width or width not in outer_reads or any(k % LINE_BYTES for k in outer_writes):
        return False
    row: int = min(piece.extents[outer_reads.index(width)], piece.extents[-1])
    return row * width >= _ROW_BYTES


class StreamedCopy:
    """A large transpose, written in whole cache lines that bypass the cache.

    Where the rows on both sides lie pages apart, an ordinary tile reads each line of the target
    before it writes it, and its rows compete for a few sets of the cache. A streaming store reads
    nothing, but must fill an aligned line. So the *body* of each row starts at its first whole
    line, wherever the array happens to lie, and an ordinary kernel copies both *edges*.

    `piece` writes along its last loop, and reads along another.
    """

    def __init__(self, piece: Piece, width: int) -> None:
        last, extent, line = len(piece.extents) - 1, piece.extents[-1], LINE_BYTES // width
        reads = piece.strides[0]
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
