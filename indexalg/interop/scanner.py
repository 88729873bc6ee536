"""What the readers share: pasted text, a cursor whose refusals point at the place, and radices."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, within_limits
from indexalg.expr.form import Expr
from indexalg.expr.from_text import clean, excerpt, limited
from indexalg.expr.operators import DIV, MOD
from indexalg.limits import MAX_INTEGER_BITS

_T = TypeVar("_T")
_HASH = "\N{FULLWIDTH NUMBER SIGN}"
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_INVISIBLE = re.compile("[\ufeff\u200b]")
_STOP = re.compile(r"(?:[;,]|(?<=[])}>\"'`\u2019\u201d])\.)\Z")  # of a statement or a sentence
_FENCED = re.compile(r"```(?:[\w+]*[\r\n])?(.*)```", re.S)
_COMMENT = re.compile(r"#(?:[ \t][^\r\n]*)?(?=[\r\n]|\Z)")  # `#name` is an alias


def unwrapped(text: str) -> str:
    """Without what a copy from a chat, a document or source code brings along."""
    text = _COMMENT.sub("", _INVISIBLE.sub("", limited(text)))
    text = _STOP.sub("", text.strip())
    if fenced := _FENCED.fullmatch(text):
        return fenced[1].strip()
    if len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES:
        return text.strip(_QUOTES).strip()
    return text


class Scanner:
    """Patterns are regular expressions. The space after each match is skipped."""

    def __init__(self, text: str, notation: str, *, has_hashes: bool = False) -> None:
        """`#` starts a comment, unless the notation `has_hashes` of its own."""
        kept = _HASH if has_hashes else "#"
        self.text = clean(unwrapped(text).replace("#", kept)).replace(kept, "#")
        self.position = 0
        self._notation = notation

    def accept(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(pattern).match(self.text, self.position)
        if match:
            self.position = match.end()
            if self.text.startswith(" ", self.position):
                self.position += 1
        return match

    def sees(self, pattern: str) -> bool:
        return re.compile(pattern).match(self.text, self.position) is not None

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        if match := self.accept(pattern):
            return match
        raise self.refusal(f"expected {what}")

    def finish(self) -> None:
        self.expect("$", "the end of the text")

    def items(self, closer: str, read_item: Callable[[], _T]) -> list[_T]:
        """Items with commas between them, up to the bracket `closer`."""
        items = []
        while not self.accept(re.escape(closer)):
            items.append(read_item())
            self.expect(f",|(?={re.escape(closer)})", f"`,` or `{closer}`")
        return items

    def integer(self, match: re.Match[str], group: int = 0, base: int = 10) -> int:
        """The number that `match` found."""
        digits = match[group]
        if len(digits) > MAX_INTEGER_BITS or int(digits, base).bit_length() > MAX_INTEGER_BITS:
            cause = f"an integer has more than the limit of {MAX_INTEGER_BITS} bits"
            raise self.refusal(cause, match.start(group))
        return int(digits, base)

    def number(self, least: int = 0) -> int:
        digits = self.expect("[0-9]+", "a number")
        if (number := self.integer(digits)) < least:
            raise self.refusal(f"expected at least {least}", digits.start())
        return number

    def refusal(self, cause: str, position: int | None = None) -> IndexAlgError:
        place = excerpt(self.text, self.position if position is None else position)
        return IndexAlgError(f"cannot read the {self._notation}: {cause}{place}")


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
