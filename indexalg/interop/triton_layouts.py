"""Triton's encodings, in and out. Apart from padding, all of them are linear over GF(2)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from indexalg.algebra.simplify.bitwise import exponent_of
from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.arithmetic import digit, row_major_offset
from indexalg.expr.bit_matrix import BitMatrix, as_formula
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import index
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import Reader, integer_at_least
from indexalg.gpu.accesses import WARP, Held, held_by
from indexalg.index_map import index_map_of
from indexalg.interop.triton_encodings import Bases, bases_of, read_encoding
from indexalg.layout import Layout
from indexalg.limits import MAX_BITS, MAX_RANK
from indexalg.maps.formula import Formula


def _read_shape(shape: Sequence[int]) -> Point:
    extents = Reader().shape(shape)
    bits = [each for each in map(exponent_of, extents) if each is not None]
    if not bits or len(bits) < len(extents):
        raise IndexAlgError(f"the extents of Triton's tiles are powers of two, not {quoted(shape)}")
    if sum(bits) > MAX_BITS or len(bits) > MAX_RANK:
        raise IndexAlgError(f"the shape is past the limit of {MAX_BITS} bits or {MAX_RANK} axes")
    return evaluate(extents)


def _onto_elements(bases: Sequence[Sequence[int]], shape: Point) -> Sequence[int] | None:
    """For each bit of a row-major position, the bases that add up to it, if all are reached."""
    positions = BitMatrix(evaluate([row_major_offset(basis, shape) for basis in bases]))
    return positions.right_inverse(math.prod(shape).bit_length() - 1)


def _thread_layout(bases: Bases) -> Layout:
    threads, values = [*bases.of["lane"], *bases.of["warp"]], bases.of["register"]
    if _onto_elements([*threads, *values], bases.shape) is None:
        raise IndexAlgError(f"the encoding does not hold every element of the shape {bases.shape}")
    outputs = [
        as_formula([(index(0), [x[axis] for x in threads]), (index(1), [x[axis] for x in values])])
        for axis in range(len(bases.shape))
    ]
    formula = index_map_of(Formula.of(["thread", "value"], outputs))
    return Layout(formula, [1 << len(threads), 1 << len(values)], transformed_shape=bases.shape)


def _memory_layout(bases: Bases, paddings: Sequence[tuple[int, int]]) -> Layout:
    """Each of `paddings` is an interval, and the cells that follow it, except at the very end."""
    shape = bases.shape
    if (images := _onto_elements(bases.of["offset"], shape)) is None:
        raise IndexAlgError(f"the encoding does not store every element of the shape {shape}")
    inputs = []
    for axis in reversed(range(len(shape))):
        bits = shape[axis].bit_length() - 1
        inputs.append((index(axis), images[:bits]))
        images = images[bits:]
    offset, last = as_formula(inputs), (1 << len(bases.of["offset"])) - 1
    gaps = [digit(offset, interval) * cells for interval, cells in paddings if interval <= last]
    size = last + 1 + sum([last // interval * cells for interval, cells in paddings])
    formula = Formula.of([f"dim{axis}" for axis in range(len(shape))], [offset + sum(gaps)])
    index_map = index_map_of(formula)
    return Layout(index_map.simplify(shape) if gaps else index_map, shape, transformed_shape=[size])


@depth_limited
def from_triton(text: str, shape: Sequence[int]) -> Layout:
    """Read a layout encoding of Triton.

    It has the meaning that Triton 3.9 gives it. Triton 3.7 lacks `generic_linear`, and differs at
    least on an operand of the 8 by 8 `nvidia_mma`, on a transposed `nvmma_shared` without a
    swizzle, and on the registers of a `blocked` whose `sizePerThread` exceeds the shape.

    Args:
        text: An encoding, an alias or a type. Lines that define aliases may come first.
        shape: That of the tile, in powers of two.

    Returns:
        For a distributed encoding, a thread layout, whose `thread` counts the lanes of one warp
        after another and whose `value` is the register. For a shared one, a memory layout with the
        offset as its one output.

    Raises:
        IndexAlgError: The encoding is malformed or not known, or does not fit the shape.

    >>> from_triton("#ttg.swizzled_shared<{vec=8, perPhase=2, maxPhase=4, order=[1, 0]}>", (16, 32))
    Layout('lambda dim0, dim1: [32*dim0 + 8*((dim1//8) ^ (dim0//2 % 4)) + dim1 % 8]', (16, 32))
    """
    shape = _read_shape(shape)
    encoding, written = read_encoding(text)
    is_shared = "shared" in encoding.kind
    # The buffer of a pipelined loop has an axis of stages first, which its encoding leaves out.
    is_one_stage = is_shared and written is not None and written[1:] == shape
    if written is not None and written != shape and not is_one_stage:
        raise IndexAlgError(
            f"the text is about the shape {tuple_text(written)}, but shape is {shape}"
        )
    bases = bases_of(encoding, shape)
    if is_shared:
        return _memory_layout(bases, encoding.fields.get("paddings", ()))
    return _thread_layout(bases)


@depth_limited
def shape_in_triton(text: str) -> Sequence[int] | None:
    """The shape of one tile, if `text` has a type, or bases that say how far they reach."""
    encoding, written = read_encoding(text)
    fields = encoding.fields
    levels = [fields.get(level) for level in ("register", "lane", "warp", "offset")]
    try:
        bases = [basis for level in levels for basis in level or ()]
        spanned = tuple([1 << max(axis).bit_length() for axis in zip(*bases)])
        spanned = spanned or tuple(fields.get("shape", ()))
        rank = len(spanned or fields.get("order", ())) or fields.get("rank", 2)
    except (TypeError, AttributeError):
        raise IndexAlgError(f"the {encoding.kind} encoding needs lists of numbers") from None
    if written is None:
        return spanned or None
    has_stages = "shared" in encoding.kind and len(written) - 1 == rank
    return Reader().results(written[1:] if has_stages else written)


def _bases_in(held: Held) -> tuple[list[list[int]], list[list[int]]]:
    """What the threads and the values at the powers of two hold, once that gives all the rest."""
    extents = held.is_active.shape
    if not held.is_active.all() or None in map(exponent_of, extents):
        raise IndexAlgError("Triton needs powers of two of threads and of values, without where=")
    threads = [list(held.index_at(1 << k, 0)) for k in range(extents[0].bit_length() - 1)]
    values = [list(held.index_at(0, 1 << k)) for k in range(extents[1].bit_length() - 1)]
    thread, value = np.indices(extents)
    for axis, actual in enumerate(held.coordinates):
        linear = BitMatrix([x[axis] for x in threads])(thread)
        linear ^= BitMatrix([x[axis] for x in values])(value)
        if (is_wrong := (actual != linear) | (actual < 0)).any():
            raise IndexAlgError(
                f"Triton needs a layout that is linear in its bits, but {held.first(is_wrong)}, "
                "which is not the xor of what their single bits hold"
            )
    return threads, values


def to_triton(threads: Layout, *, warp: int = WARP) -> str:
    """Write a thread layout as a `#ttg.linear` encoding of Triton.

    Args:
        threads: A static layout from `(thread, value)` to an index of the tile.
        warp: The lanes in a warp.

    Returns:
        The text. Where a basis repeats or has several bits, Triton takes only
        `#ttg.generic_linear`, and that is written.

    Raises:
        IndexAlgError: Triton cannot express the layout. The message says why.

    >>> to_triton(Layout("t, v -> 2*t + v", (64, 2)))
    '#ttg.linear<{register = [[1]], lane = [[2], [4], [8], [16], [32]], warp = [[64]], block = []}>'
    """
    lane_bits = exponent_of(integer_at_least(1, warp, "warp"))
    held = held_by(threads, "to_triton")
    with held.analysis.refusals():
        by_thread, registers = _bases_in(held)
        if lane_bits is None or lane_bits > len(by_thread):
            raise IndexAlgError(
                f"{len(held.is_active)} threads are no whole warps of {quoted(warp)}"
            )
        lanes, warps = by_thread[:lane_bits], by_thread[lane_bits:]
        shape = tuple([1 << int(axis.max()).bit_length() for axis in held.coordinates])
        if not shape or _onto_elements([*registers, *by_thread], shape) is None:
            raise IndexAlgError(f"Triton needs every element of the tile {shape} to have a thread")
        if diagonal := [x for x in [*registers, *lanes] if np.count_nonzero(x) > 1]:
            raise IndexAlgError(
                f"in Triton a bit of a register or lane steps along one axis, not by {diagonal[0]}"
            )
    ones = sum([x.bit_count() for basis in [*registers, *by_thread] for x in basis])
    kind = "linear" if 1 << ones == math.prod(shape) else "generic_linear"
    return f"#ttg.{kind}<{{register = {registers}, lane = {lanes}, warp = {warps}, block = []}}>"
