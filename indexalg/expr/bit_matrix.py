"""Linear algebra over GF(2), where a vector is an integer and adding is xor.

A matrix is held as the image of each bit of its input, and its value at `x` is the xor of the
images of the ones in `x`. For `x ^ x // 2` with `x < 8`:

>>> gray = BitMatrix([0b001, 0b011, 0b110])
>>> gray(5), gray.right_inverse(3)
(7, (1, 3, 7))
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from indexalg.expr.arithmetic import apply, digit
from indexalg.expr.form import Expr
from indexalg.expr.operators import XOR


class BitMatrix(tuple[int, ...]):
    """The image of each bit of the input, from the lowest."""

    def __call__(self, values: Any) -> Any:
        """The map at an integer, or at an array of them."""
        result = values * 0
        for bit, image in enumerate(self):
            result ^= (values >> bit & 1) * image
        return result

    def right_inverse(self, bits: int) -> BitMatrix | None:
        """For each of the `bits` bits of the output an input that gives it, if each has one."""
        inverse = Elimination()
        for bit, image in enumerate(self):
            inverse.add(image, 1 << bit)
        return inverse.matrix(bits) if len(inverse.pivots) == bits else None

    def diagonals(self) -> dict[int, int]:
        """For each shift to the left, the mask of the input's bits that move so far."""
        masks: dict[int, int] = {}
        for bit, image in enumerate(self):
            for target in range(image.bit_length()):
                masks[target - bit] = masks.get(target - bit, 0) | (image >> target & 1) << bit
        return masks


class Row(NamedTuple):
    """An equation: the map takes `vector` to `image`."""

    vector: int
    image: int

    def plus(self, other: Row) -> Row:
        return Row(self.vector ^ other.vector, self.image ^ other.image)


class Elimination:
    """A linear map that is told its value at one vector after another, kept fully reduced."""

    def __init__(self) -> None:
        self.pivots: dict[int, Row] = {}  # by a bit that is in the vector of no other row

    def add(self, vector: int, image: int) -> Row:
        """Return what the earlier rows leave of the equation. With the vector 0, it is not kept."""
        row = Row(vector, image)
        for pivot, other in self.pivots.items():
            row = row.plus(other) if row.vector & pivot else row
        if pivot := row.vector & -row.vector:
            for key, other in self.pivots.items():
                self.pivots[key] = other.plus(row) if other.vector & pivot else other
            self.pivots[pivot] = row
        return row

    def matrix(self, bits: int) -> BitMatrix:
        """A map of `bits` bits that meets the rows. It takes a bit that they leave open to 0."""
        return BitMatrix([self.pivots.get(1 << bit, Row(0, 0)).image for bit in range(bits)])


def xor_of(operands: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(apply, XOR), list(operands) or [0])


def as_formula(inputs: Sequence[tuple[Expr, Sequence[int]]]) -> Expr:
    """The xor of a map of each input, as a sum of fields: `64*i + 8*(j//8 ^ i % 8) + j % 8`.

    An input has an image for each of its bits.
    """

    def sources(place: int) -> list[tuple[int, int]]:
        """The inputs that reach the output's bit `place`, each with the shift that brings it."""
        return [
            (number, bit - place)
            for number, (_, images) in enumerate(inputs)
            for bit, image in enumerate(images)
            if image >> place & 1
        ]

    def field(number: int, first: int, count: int) -> Expr:
        expr, images = inputs[number]
        return digit(expr, 1 << first, None if first + count == len(images) else 1 << count)

    width = max([image.bit_length() for _, images in inputs for image in images], default=0)
    total: Expr = 0
    for shifts, run in itertools.groupby(range(width), sources):
        places = list(run)
        digits = [field(number, places[0] + shift, len(places)) for number, shift in shifts]
        total += xor_of(digits) * (1 << places[0])
    return total
