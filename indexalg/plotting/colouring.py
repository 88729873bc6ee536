"""What the colours of a picture stand for, and the tiles that the digits of a map suggest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import apply, digit, row_major_offset
from indexalg.expr.bounds import Intervals
from indexalg.expr.form import (
    Expr,
    Form,
    atoms_of,
    has_indices,
    index,
    linear,
    lone_atom,
    node,
    size_names,
)
from indexalg.expr.operators import DIV, INDEX, MOD, XOR
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import Reader
from indexalg.gpu.accesses import DEVICES, WARP
from indexalg.iterators.digits import digit_of
from indexalg.maps.analysis import Analysis
from indexalg.plotting.scene import COLOURS, Mark

BANKS = DEVICES["nvidia"]
THREAD_ROLES = {"thread": index(0), "warp": digit(index(0), WARP), "value": index(1)}
# Points of viridis, whose lightness rises steadily. It serves where `COLOURS` has too few.
_SCALE = "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725"
_SHORTEST_LINE = 8  # a shorter pitch is not shown as rows


def _is_plain(source: Expr) -> bool:
    return isinstance(source, Form) and all(term.op == INDEX for term in source.terms)


def _places(outputs: Sequence[Expr]) -> dict[Form, list[int]]:
    """The places at which each sum of plain indices is divided, in rising order."""
    places: dict[Form, set[int]] = {}
    for source, place, _ in [digit_of(atom) for atom in atoms_of(outputs) if atom.op == DIV]:
        if _is_plain(source) and isinstance(place, int) and place > 1:
            places.setdefault(source, set()).add(place)
    return {source: sorted(own) for source, own in places.items()}


def logical_tiles(outputs: Sequence[Expr]) -> list[Expr]:
    """Expressions in the logical indices that are constant on each of the largest tiles."""
    tiles: list[Expr] = [node(DIV, source, own[-1]) for source, own in _places(outputs).items()]
    for atom in atoms_of(outputs):
        if atom.op == DIV and _is_plain(atom.args[0]):
            side = atom.args[1]
            tiles += [atom.form] if size_names([side]) and not has_indices(side) else []
    return tiles


def _largest_stride(output: Expr) -> int:
    strides = [abs(k) for k in linear(output)[0].values() if isinstance(k, int)]
    return max(strides) if len(strides) > 1 else 1


def transformed_tiles(outputs: Sequence[Expr]) -> list[Expr]:
    """The same over the transformed indices: an outer digit, or the blocks of a fused axis."""
    tiles: list[Expr] = []
    for axis, output in enumerate(outputs):
        atom = lone_atom(output)
        if atom is not None and atom.op == DIV:
            tiles.append(index(axis))
        elif (stride := _largest_stride(output)) > 2:
            tiles.append(node(DIV, index(axis), stride))
    return tiles


def line_length(outputs: Sequence[Expr], color_by: Any = None, bits: int = 8) -> int | None:
    """The cells in a row of a flat layout: those that span the banks, or its pitch, if any."""
    if isinstance(color_by, str) and color_by == "bank":
        return max(1, 8 * BANKS.line_bytes // bits)
    stride = max(map(_largest_stride, outputs), default=1)
    return stride if stride >= _SHORTEST_LINE else None


class Colouring(NamedTuple):
    """What the colour of an element stands for, as an expression in its logical indices."""

    expr: Expr
    meaning: str
    is_written: bool = True  # each cell shows the value too
    has_key: bool = True  # if not, the value only tells neighbours apart


def by_tile(tiles: Sequence[Expr]) -> Colouring:
    """Each step is odd, so that tiles which share a side differ in colour."""
    steps = sum([(2 * k + 1) * tile for k, tile in enumerate(reversed(tiles))])
    return Colouring(apply(MOD, steps, len(COLOURS)), "tile", is_written=False, has_key=False)


def default_colouring(analysis: Analysis, shown: Sequence[Sequence[int]]) -> Colouring:
    """By tile. Or else by an index that the map does not just pass on, in a few bands."""
    outputs = analysis.outputs
    varying = [axis for axis, values in enumerate(shown) if values[1:]]
    moved = [axis for axis in varying if index(axis) not in outputs]
    is_swizzled = any(atom.op == XOR for atom in atoms_of(outputs))  # then bands show the pattern
    expr: Expr = index(0) if shown else 0
    if varying:
        axis = (moved or varying)[-1 if is_swizzled else 0]
        first, last = shown[axis][0], shown[axis][-1]
        powers = [1 << k for k in range(1, (last - first + 1).bit_length() + 1)]
        for band in [1, *_places(outputs).get(index(axis), []), *powers]:
            if 0 < last // band - first // band < len(COLOURS):
                break
        expr = digit(index(axis), band)
    tiles = [tile for tile in logical_tiles(outputs) if not _is_one_tile(tile, shown)]
    # Bands that are the tiles of one axis, or its single values, have a key and so say more.
    says_more = tiles == [expr] or (len(tiles) == 1 and any(expr == index(k) for k in varying))
    if tiles and not is_swizzled and not says_more:
        return by_tile(tiles)
    return Colouring(expr, expr_text(expr, analysis.formula.names), is_written=False)


def _is_one_tile(tile: Expr, shown: Sequence[Sequence[int]]) -> bool:
    if size_names([tile]):
        return False
    ends = [(values[0], values[-1]) if values else (0, 0) for values in shown]
    least, most = Intervals.of_indices(ends).interval(tile)
    return bool(least == most)


def named_colourings(
    analysis: Analysis, cell_names: Sequence[str], bits: int
) -> dict[str, Colouring]:
    """Those that `color_by` may name. The layout's own names come before ours."""
    # The bank is that of an element's first byte, in row-major memory of the transformed shape.
    offset = row_major_offset(analysis.outputs, analysis.transformed_shape)
    bank = Colouring(digit(offset * bits, BANKS.bank_bits, BANKS.banks), "bank")
    named = {name: Colouring(expr, name) for name, expr in _variables(analysis, cell_names).items()}
    return {"tile": by_tile(logical_tiles(analysis.outputs)), "bank": bank} | named


def _variables(analysis: Analysis, cell_names: Sequence[str]) -> dict[str, Expr]:
    """Any layout with two indices can be taken for a thread layout."""
    indices = {name: index(k) for k, name in enumerate(analysis.formula.names)}
    roles = THREAD_ROLES if len(indices) == 2 else {}
    return roles | dict(zip(cell_names, analysis.outputs)) | indices


def read_colouring(
    color_by: Any, analysis: Analysis, cell_names: Sequence[str], bits: int
) -> Colouring:
    outputs = analysis.outputs
    if isinstance(color_by, int | np.integer) and not isinstance(color_by, bool):
        if not -len(outputs) <= color_by < len(outputs):
            raise IndexAlgError(
                f"color_by is the axis {color_by}, but the map has {len(outputs)} outputs"
            )
        return Colouring(outputs[int(color_by)], cell_names[int(color_by)])
    if not isinstance(color_by, str):
        raise IndexAlgError(
            f"color_by must be the number of an output, or text: {quoted(color_by)}"
        )
    named, known = named_colourings(analysis, cell_names, bits), _variables(analysis, cell_names)
    meaning = color_by if color_by in named else " ".join(color_by.split())
    if meaning in named:
        return named[meaning]
    expr = Reader(indices=known).expr(color_by)
    if unknown := [name for name in size_names([expr]) if name not in analysis.size_names]:
        raise IndexAlgError(
            f"color_by names {unknown[0]!r}; it takes 'tile', 'bank', the number of an output, "
            f"or an expression in {', '.join(known)}"
        )
    return Colouring(expr, meaning)


def scale(count: int) -> list[str]:
    """So many colours, from dark to light."""
    stops = np.array([list(bytes.fromhex(stop)) for stop in _SCALE.split()])
    along = np.linspace(0, len(stops) - 1, count)
    channels = [np.interp(along, range(len(stops)), each).round().astype("u1") for each in stops.T]
    return [f"#{bytes(colour).hex()}" for colour in zip(*channels)]


def palette_for(values: Iterable[int]) -> dict[int, str]:
    distinct = sorted(set(values))
    return dict(zip(distinct, COLOURS if len(distinct) <= len(COLOURS) else scale(len(distinct))))


def colour_key(palette: dict[int, str], colouring: Colouring) -> list[tuple[Mark, str]]:
    """Every colour, or only the ends and the middle of a scale."""
    values = list(palette) if colouring.has_key else []
    if len(values) > len(COLOURS):
        values = [values[0], values[len(values) // 2], values[-1]]
    return [(Mark(colour=palette[value]), f"{colouring.meaning} = {value}") for value in values]
