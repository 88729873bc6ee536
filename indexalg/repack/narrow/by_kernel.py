"""The compiled engine on narrow elements: a tile is widened, shuffled and narrowed in registers.

A vector of packed bytes holds one *plane* of cells for each element in a byte. The shuffles between
the planes are those of any other copy of bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from indexalg.expr.form import Expr, constant_of
from indexalg.maps.words import Coding
from indexalg.nests.listing import Shape, grown_block, offsets_in
from indexalg.nests.nest import all_loops, offset_of, strides_of
from indexalg.repack.engines import compiled_engine
from indexalg.repack.engines.kernel_source import Function
from indexalg.repack.engines.register_tiles import MOST_VECTORS, VECTOR_BYTES, Registers, Vector
from indexalg.repack.plan import Piece, in_writing_order, slopes_of

_MOST_CELLS = MOST_VECTORS * VECTOR_BYTES
_BYTES = f"<{VECTOR_BYTES} x i8>"


class _Packed(NamedTuple):
    """A vector in memory: its offset in bytes, and its planes, the lowest bits first."""

    offset: int
    planes: list[Vector]


def compiler_of(
    piece: Piece, source: Coding, target: Coding
) -> Callable[[], compiled_engine.KernelCopy] | None:
    """None unless `piece`, whose offsets count bits, is made of tiles of whole vectors."""
    if piece.where or 8 % source.step or 8 % target.step:
        return None
    piece = in_writing_order(piece)
    extents, offsets = piece.extents, (piece.source, piece.target)
    seed = tuple([n if loop in piece.irregular_loops else 1 for loop, n in enumerate(extents)])
    needs = [_least_tile(seed, extents, *side) for side in zip(offsets, (source, target))]
    if needs[0] is None or needs[1] is None:
        return None
    tile = tuple(map(max, needs[0], needs[1]))
    # A last tile that stepped back from a ragged edge would write bytes twice.
    if math.prod(tile) > _MOST_CELLS or any(n % size for n, size in zip(extents, tile)):
        return None
    loads, stores = _vectors(tile, piece.source, source), _vectors(tile, piece.target, target)
    counts = tuple([n // size for n, size in zip(extents, tile)])
    steps = [_steps(offset, tile, counts) for offset in offsets]
    if not loads or not stores or any(step % 8 for side in steps for step in side):
        return None
    in_bytes = [
        offset_of(all_loops(len(tile)), [step // 8 for step in side], constant_of(offset) >> 3)
        for side, offset in zip(steps, offsets)
    ]
    move = functools.partial(_move_tile, loads, source, stores, target)
    levels = _levels(piece, tile, min(source.step, target.step))
    tiles = Piece(counts, (in_bytes[0], in_bytes[1]))
    return functools.partial(compiled_engine.KernelCopy, tiles, piece.size, levels, move)


def _steps(offset: Expr, tile: Shape, counts: Shape) -> list[int]:
    """The bits from one tile to the next, along each loop."""
    strides = strides_of(offset, len(tile))
    return [stride * size if n > 1 else 0 for stride, size, n in zip(strides, tile, counts)]


def _levels(piece: Piece, tile: Shape, bits: int) -> list[Shape]:
    """As `compiled_engine.tiling`, but counted in tiles."""
    extents = piece.extents
    slopes = [slopes_of(offset, extents) for offset in (piece.target, piece.source)]
    lines = grown_block(tile, extents, slopes, 8 * compiled_engine.LINE_TILE_BYTES // bits)
    block = grown_block(lines, extents, slopes, 8 * compiled_engine.BLOCK_BYTES // bits)
    return [tuple([n // size for n, size in zip(level, tile)]) for level in (block, lines, tile)]


def _least_tile(seed: Shape, extents: Shape, offset: Expr, coding: Coding) -> Shape | None:
    items, slopes = math.prod(seed), slopes_of(offset, extents)
    while items <= _MOST_CELLS:
        tile = grown_block(seed, extents, [slopes], items)
        if _vectors(tile, offset, coding):
            return tile
        items *= 2
    return None


def _vectors(tile: Shape, offset: Expr, coding: Coding) -> list[_Packed]:
    """Those that make up the tile in one array; none if it is not a whole number of them."""
    offsets = offsets_in(offset - (constant_of(offset) & ~7), [0] * len(tile), tile)
    planes = 8 // coding.step
    if offsets.size % (planes * VECTOR_BYTES):
        return []
    cells = offsets.argsort().reshape(-1, planes * VECTOR_BYTES)
    if np.any(np.diff(offsets[cells]) != coding.step) or np.any(offsets[cells[:, 0]] % 8):
        return []
    return [
        _Packed(int(offsets[row[0]]) // 8, [tuple(row[k::planes]) for k in range(planes)])
        for row in cells.tolist()
    ]


def _with_constant(function: Function, instruction: str, vector: str, number: int) -> str:
    constant = ", ".join([f"i8 {number}"] * VECTOR_BYTES)
    return function.emit(f"{instruction} {_BYTES} {vector}, <{constant}>")


def _move_tile(
    loads: list[_Packed],
    source: Coding,
    stores: list[_Packed],
    target: Coding,
    function: Function,
    read: str,
    write: str,
) -> None:
    homes = {plane: (each.offset, k) for each in loads for k, plane in enumerate(each.planes)}

    @functools.cache
    def loaded(offset: int) -> str:
        return function.emit(f"load {_BYTES}, ptr {function.pointer(read, offset)}, align 1")

    def widened(plane: Vector) -> str:
        offset, number = homes[plane]
        shifted = _with_constant(function, "lshr", loaded(offset), number * source.step)
        return _with_constant(function, "and", shifted, source.mask)

    wanted = [plane for each in stores for plane in each.planes]
    registers = Registers(function, 1, widened, list(homes), wanted)
    for offset, planes in stores:
        value = registers.get(planes[0])
        for number, plane in enumerate(planes[1:], 1):
            shifted = _with_constant(function, "shl", registers.get(plane), number * target.step)
            value = function.emit(f"or {_BYTES} {value}, {shifted}")
        if sign := target.sign_bit:
            value = _with_constant(function, "xor", value, sign)
            value = _with_constant(function, "sub", value, sign)
        pointer = function.pointer(write, offset)
        function.lines.append(f"store {_BYTES} {value}, ptr {pointer}, align 1")
