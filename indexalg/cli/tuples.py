"""A shape or an index as people type it: `2,30`, `2x30`, `(2, 30)` or `rows cols`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.from_text import clean, limited

_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_SHORTEST_WORD = 3  # on each side of the x in `rowsxcols`


def _depths(text: str) -> list[int]:
    """How many brackets are open after each character."""
    return list(itertools.accumulate(_BRACKETS.get(character, 0) for character in text))


def _split_outside_brackets(text: str, separator: str) -> list[str]:
    depths, parts, start = _depths(text), [], 0
    for match in re.finditer(separator, text):
        if depths[match.start()] == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def _unwrapped(text: str) -> str:
    """Without the brackets of `(2, 3)`, `[2, 3]` or `torch.Size([2, 3])`."""
    text = text.removeprefix("torch.Size")
    for _ in range(2):
        depths = _depths(text)
        if len(depths) > 1 and depths[-1] == 0 and 0 not in depths[:-1]:
            text = text[1:-1].strip()
    return text


def _is_times(left: str, letter: str, right: str) -> bool:
    """Whether an `x` multiplies, as in `MxN`, or is in a name, as in `max_len` and `pixels`."""
    if not re.search(r"[\w)]$", left) or not re.match(r"[^\W_]|\(", right):
        return False
    around = left[-1] + letter + right[0]
    could_be_word = around.isalpha() and (around.islower() or around.isupper())
    are_letters = all(re.fullmatch(r"\w\d*", part) for part in (left, right))
    are_words = min(len(left), len(right)) >= _SHORTEST_WORD
    return not could_be_word or are_letters or are_words


def _readings(text: str) -> Iterator[list[str]]:
    """The ways to cut a text that has no commas, the likeliest first."""
    yield _split_outside_brackets(text, " [xX] ")
    if not re.fullmatch(r"\S+( [xX] (?![yY]\b)\S+)+", text):  # `M x N` is a product, `t x y` not
        yield _split_outside_brackets(text, " ")
    is_small = text.replace("X", "").islower()  # then a capital stands out, as in `nxXny`
    for letter in "Xx" if is_small else "xX":
        parts = _split_outside_brackets(text, letter)
        if all(_is_times(left, letter, right) for left, right in itertools.pairwise(parts)):
            yield parts


def read_tuple(text: str, rank: int, option: str = "--shape") -> list[str]:
    """The entries in the value of `option`. The rank settles what an `x` or a space means."""
    # The multiplication sign may stand within an extent, or between two.
    pieces = limited(text).split("\N{MULTIPLICATION SIGN}")
    starred, crossed = [_unwrapped(clean(sign.join(pieces))) for sign in ("*", " x ")]
    if not starred:
        return []
    if len(extents := _split_outside_brackets(starred, "[,;]")) > 1:
        return extents if extents[-1] else extents[:-1]
    if re.fullmatch(r"\d+(( ?[xX] ?| )\d+)+", crossed):
        return re.findall(r"\d+", crossed)
    if rank == 1 and " x " not in starred:
        return [starred]
    for parts in _readings(crossed):
        if len(parts) == rank:
            return parts
    raise IndexAlgError(
        f"the map has rank {rank}, and {option} {quoted(text)} does not plainly have so many "
        "entries; put commas between them"
    )
