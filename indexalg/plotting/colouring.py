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
from indexalg.expr.reader import Reader, sequence
from indexalg.gpu.accesses import WARP, ItemSize, read_itemsize
from indexalg.gpu.banks import DEVICES
from indexalg.iterators.digits import digit_of
from indexalg.layout import Layout, analysis_of, words_of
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


def pitch(outputs: Sequence[Expr]) -> int | None:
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


def _is_one_tile(tile: Expr, shown: Sequence[Sequence[int]]) -> bool:
    if size_names([tile]):
        return False
    ends = [(values[0], values[-1]) if values else (0, 0) for values in shown]
    least, most = Intervals.of_indices(ends).interval(tile)
    return bool(least == most)


class Colourings:
    """The ways to colour a layout, whose transformed axes may be given other `axis_names`."""

    def __init__(self, layout: Layout, itemsize: ItemSize = 4, axis_names: Any = None) -> None:
        self.analysis, self._words = analysis_of(layout), words_of(layout)
        bits = read_itemsize(itemsize)
        self._bits = self._words.bits if self._words else bits
        self.cell_names = _read_names(axis_names, self.analysis.cell_names)
        indices = {name: index(k) for k, name in enumerate(self.analysis.formula.names)}
        roles = THREAD_ROLES if len(indices) == 2 else {}  # it can be taken for a thread layout
        self._variables = roles | dict(zip(self.cell_names, self.analysis.outputs)) | indices

    def line(self, color_by: Any) -> int | None:
        """The cells in a row of a flat layout: those that span the banks, or else its pitch."""
        if isinstance(color_by, str) and color_by == "bank":
            return max(1, 8 * BANKS.line_bytes // self._bits)
        return pitch(self.analysis.outputs)

    def _bank(self) -> Expr:
        """That of an element's first bit, in row-major memory. A row of words ends on a word."""
        outputs, shape, words = self.analysis.outputs, self.analysis.transformed_shape, self._words
        bit = row_major_offset(outputs, shape) * self._bits
        if words:
            row = row_major_offset(outputs[:-1], shape[:-1])
            bit = row * words.count(shape[-1]) * words.width + outputs[-1] * words.bits
        return digit(bit, BANKS.bank_bits, BANKS.banks)

    def read(self, color_by: Any) -> Colouring:
        """The layout's own names come before "tile" and "bank"."""
        outputs, variables = self.analysis.outputs, self._variables
        if isinstance(color_by, int | np.integer) and not isinstance(color_by, bool):
            if not -len(outputs) <= color_by < len(outputs):
                raise IndexAlgError(
                    f"color_by is the axis {color_by}, but the map has {len(outputs)} outputs"
                )
            return Colouring(outputs[int(color_by)], self.cell_names[int(color_by)])
        if not isinstance(color_by, str):
            raise IndexAlgError(
                f"color_by must be the number of an output, or text: {quoted(color_by)}"
            )
        meaning = color_by if color_by in variables else " ".join(color_by.split())
        if meaning in variables:
            return Colouring(variables[meaning], meaning)
        if meaning == "tile":
            return by_tile(logical_tiles(outputs))
        if meaning == "bank":
            return Colouring(self._bank(), meaning)
        expr = Reader(indices=variables).expr(color_by)
        if unknown := [name for name in size_names([expr]) if name not in self.analysis.size_names]:
            raise IndexAlgError(
                f"color_by names {unknown[0]!r}; it takes 'tile', 'bank', the number of an output, "
                f"or an expression in {', '.join(variables)}"
            )
        return Colouring(expr, meaning)

    def default(self, shown: Sequence[Sequence[int]]) -> Colouring:
        """By tile. Or else by an index that the map does not just pass on, in a few bands."""
        outputs = self.analysis.outputs
        varying = [axis for axis, values in enumerate(shown) if values[1:]]
        moved = [axis for axis in varying if index(axis) not in outputs]
        is_swizzled = any(atom.op == XOR for atom in atoms_of(outputs))  # then bands show it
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
        return Colouring(expr, expr_text(expr, self.analysis.formula.names), is_written=False)


def _read_names(given: Any, derived: Sequence[str]) -> Sequence[str]:
    names = derived if given is None else sequence(given, "axis_names")
    are_texts = all(isinstance(name, str) for name in names)
    if not are_texts or not len(set(names)) == len(names) == len(derived):
        raise IndexAlgError(f"axis_names needs {len(derived)} different names, one for each output")
    return names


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
