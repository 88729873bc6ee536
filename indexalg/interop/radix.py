"""Numbers in a mixed radix, which is how every notation here splits and fuses axes."""

from __future__ import annotations

from collections.abc import Sequence

from indexalg.expr.arithmetic import apply, within_limits
from indexalg.expr.form import Expr
from indexalg.expr.operators import DIV, MOD


def split(number: Expr, radices: Sequence[Expr]) -> list[Expr]:
    """The digits of `number`, slowest first: one without a bound, then one for each radix."""
    digits: list[Expr] = []
    place: Expr = 1
    quotient = number
    for radix in reversed(radices):
        # `x % 1` is written as 0: the shape rule would give `x % 1 + x % 1` an extent of 2.
        digits.append(0 if radix == 1 else apply(MOD, quotient, radix))
        place = within_limits(place * radix)
        quotient = number if place == 1 else apply(DIV, number, place)
    return [quotient, *reversed(digits)]


def fuse(digits: Sequence[Expr], radices: Sequence[Expr]) -> Expr:
    """The inverse of `split`; 0 if there are no digits."""
    number = digits[0] if digits else 0
    for digit, radix in zip(digits[1:], radices):
        number = within_limits(number * radix + digit)
    return number
