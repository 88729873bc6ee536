"""What the digits of a map suggest for its picture: tile borders, line lengths and colours."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.errors import Point
from indexalg.expr.form import Expr, Form, atoms_of, index, linear, lone_atom, node
from indexalg.expr.operators import DIV, INDEX
from indexalg.iterators.digits import digit_of

MAX_CLASSES = 8  # colours that can be told apart without a scale
_SHORTEST_LINE = 8


def _places(outputs: Sequence[Expr]) -> dict[Form, list[int]]:
    """The places at which each sum of plain indices is divided, in rising order."""
    places: dict[Form, set[int]] = {}
    for digit in [digit_of(atom) for atom in atoms_of(outputs) if atom.op == DIV]:
        is_plain = all(term.op == INDEX for term in digit.source.terms)
        if is_plain and isinstance(digit.place, int) and digit.place > 1:
            places.setdefault(digit.source, set()).add(digit.place)
    return {source: sorted(found) for source, found in places.items()}


def logical_tiles(outputs: Sequence[Expr]) -> list[Expr]:
    """Expressions in the logical indices that are constant on each of the largest tiles."""
    return [node(DIV, source, places[-1]) for source, places in _places(outputs).items()]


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
    """The length of a row of a flat layout, if it has rows."""
    stride = max(map(_largest_stride, outputs), default=1)
    return stride if stride >= _SHORTEST_LINE else None


def default_colouring(
    outputs: Sequence[Expr], shown: Sequence[Sequence[int]], shape: Point
) -> Expr:
    """What to colour by: the first index that the map does not just pass on, in a few bands."""
    varying = [axis for axis in range(len(shape)) if len(shown[axis]) > 1]
    moved = [axis for axis in varying if index(axis) not in outputs]
    if not varying:
        return index(0) if shape else 0
    axis = (moved or varying)[0]
    first, last = shown[axis][0], shown[axis][-1]
    powers = [1 << k for k in range(1, len(shown[axis]).bit_length() + 1)]
    for band in [1, *_places(outputs).get(index(axis), []), *powers]:
        if 0 < last // band - first // band < MAX_CLASSES:
            break
    return index(axis) if band == 1 else node(DIV, index(axis), band)
