"""A map that is linear over GF(2), held as the image of each bit of its input.

The value at `x` is the xor of the images of the ones in `x`. For `x ^ x // 2` with `x < 8`, the
images are `[0b001, 0b011, 0b110]`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from indexalg.expr.arithmetic import apply, digit
from indexalg.expr.form import Expr
from indexalg.expr.operators import XOR


class LinearMap:
    """A linear map that is told its value at one vector after another."""

    def __init__(self) -> None:
        self._rows: list[tuple[int, int]] = []  # each has a highest bit of its own

    def _reduced(self, vector: int, image: int) -> tuple[int, int]:
        for row, row_image in self._rows:
            if vector ^ row < vector:
                vector, image = vector ^ row, image ^ row_image
        return vector, image

    def define(self, vector: int, image: int) -> None:
        """Send `vector` to `image`, unless its image follows from the earlier ones."""
        vector, image = self._reduced(vector, image)
        if vector:
            self._rows.append((vector, image))

    @property
    def rank(self) -> int:
        """How many independent vectors have an image."""
        return len(self._rows)

    def images(self, bits: int) -> list[int]:
        """Of each of the lowest `bits` bits, which the vectors so far must span."""
        return [self._reduced(1 << bit, 0)[1] for bit in range(bits)]


def applied(images: Sequence[int], values: Any) -> Any:
    """The map at an array of `values`."""
    result = values * 0
    for bit, image in enumerate(images):
        result ^= (values >> bit & 1) * image
    return result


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
        if digits:
            total += functools.reduce(functools.partial(apply, XOR), digits) * (1 << places[0])
    return total
