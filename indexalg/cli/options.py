"""The options, and which of them go together.

A shape or an index is read as people type it: `2,30`, `2x30`, `(2, 30)` or `rows cols`.
"""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

from indexalg.codegen import LANGUAGES
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.from_text import clean, limited
from indexalg.version import __version__

_EXAMPLES = """\
examples:
  indexalg "n, c, h, w -> n, c // 16, h, w, c % 16" --shape 2,30,7,7 --at 1,17,0,0
  indexalg "n, c, h, w -> n, c // 16, h, w, c % 16" --shape N,C,H,W
  indexalg "lambda i, j: [i * lda + j]" --shape m,n --assume "lda >= n" --tight
  indexalg "i, j -> i, j ^ i % 8" --shape 64x64 --json
  indexalg "i, j -> i * (i + 1) // 2 + j" --shape n,n --where "j <= i"
  indexalg "k, n -> n, k" --shape 128,64 --bits 4
  indexalg "i -> i // 32, i % 32" --shape 50 --explain --grid --plot warps.png
  indexalg "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)"
  indexalg "bf16[20,300]{1,0:T(8,128)(2,1)}"
  indexalg "affine_map<(d0) -> (d0 floordiv 4, d0 mod 4)>" --shape 10
  indexalg "#ttg.swizzled_shared<{vec=8, perPhase=2, maxPhase=4, order=[1, 0]}>" --shape 16,32
  indexalg --from NCHW --to NCHW16c --shape 2,30,7,7 --emit c --name blocked
  indexalg --infer my_module:pack_weights --shape N,K --bits 4 --dtype torch.int32
  indexalg --from NCHW --to NCHW16c --shape N,C,H,W --emit c --functions pack,unpack --dtype int8
  indexalg --from NCHW --to NCHW16c --shape N,C,H,W --emit torch --convert-to NHWC
  indexalg "i, j -> i // 8, j, i % 8" --shape n,n --where "j <= i" --loops
"""
_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_SHORTEST_WORD = 3  # on each side of the x in `rowsxcols`


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see --help\n")


def _add_map(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the map").add_argument
    add(
        "map",
        nargs="?",
        metavar="MAP",
        help="'i, j -> j, i', 'lambda i, j: [j, i]', or a layout as CuTe, XLA, MLIR or Triton "
        "prints it",
    )
    add("--from", dest="source", metavar="LAYOUT", help="in place of MAP: NCHW or nchw, with --to")
    add("--to", dest="target", metavar="LAYOUT", help="such as NCHW16c or nChw16c")
    add("--infer", metavar="MODULE:FUNCTION", help="in place of MAP: a packer, to find its formula")
    add("--dtype", help="of that packer's argument (int64), or of an emitted C packer's (float32)")


def _add_layout(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("its shapes").add_argument
    add(
        "--shape",
        help="the logical shape, unless MAP has one: 2,30,7,7 or 2x30x7x7 or '(2, 30, 7, 7)'; "
        "a name is a size",
    )
    add(
        "--assume",
        action="append",
        default=[],
        metavar="CONDITION",
        help="a fact about the sizes, such as 'n %% 4 == 0'; may be repeated",
    )
    add(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help="store only the indices that meet it, such as 'j <= i'; may be repeated",
    )
    add("--tight", action="store_true", help="take the least transformed shape that holds the map")
    add("--bits", type=int, help="of an element, from 1 to 7, if the last axis is packed in words")
    add("--codes", type=str.lower, help="what those bits mean: unsigned, signed or offset")


def _add_output(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to print")
    add, add_format = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add(
        "--at",
        action="append",
        default=[],
        metavar="INDEX",
        help="also print where this logical index is stored, such as 1,17,0,0; may be repeated",
    )
    add("--explain", action="store_true", help="also print the derivation")
    add("--grid", action="store_true", help="also print what each cell holds")
    add("--plot", metavar="FILE", help="also save a picture: .png, .svg, .pdf, or .html to explore")
    add_format("--json", action="store_true", help="print the results as JSON")
    add_format(
        "--emit",
        type=str.lower,
        choices=list(LANGUAGES),
        help="print the map, the inverse and the padding as functions; packers in numpy or torch",
    )
    add("--functions", metavar="NAMES", help="which to emit, such as pack,unpack or forward")
    add("--convert-to", metavar="MAP", help="emit a function that repacks into this other layout")
    add("--name", default="layout", help="how the names of those functions start")
    add("--loops", action="store_true", help="print the loops over the cells; in C with --emit c")
    add("--loop-padding", action="store_true", help="those loops also visit the padding")
    add("--loop-split", action="store_true", help="those loops take whole tiles and edges apart")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="indexalg",
        description="Derive a layout's transformed shape, inverse and padding from its formula.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    _add_map(parser)
    _add_layout(parser)
    _add_output(parser)
    return parser


def refuse_options(message: str) -> NoReturn:
    """Exit with the status of a mistake in the options."""
    _parser().error(message)


def read_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    options = _parser().parse_args(arguments)
    strings = options.source, options.target
    given = [options.map is not None, strings != (None, None), options.infer is not None]
    if sum(given) != 1 or strings.count(None) == 1:
        refuse_options("give either a MAP, or both --from and --to, or --infer")
    if options.infer is not None:
        if options.where or options.tight:
            refuse_options("--infer does not go with --where or --tight")
        if not re.fullmatch(r".+:.+", options.infer):
            refuse_options(f"--infer needs MODULE:FUNCTION, not {quoted(options.infer)}")
    elif options.dtype is not None and options.functions is None and options.convert_to is None:
        refuse_options("--dtype is a packer's, so it needs --infer, --functions or --convert-to")
    if options.codes is not None and options.bits is None:
        refuse_options("--codes says what the bits of an element mean, so it needs --bits")
    options.loops |= options.loop_padding or options.loop_split
    for name, value in ("--functions", options.functions), ("--convert-to", options.convert_to):
        if value is not None and (options.loops or not options.emit):
            refuse_options(f"{name} needs --emit, and does not go with --loops")
    if options.functions and ("convert" in options.functions) == (options.convert_to is None):
        refuse_options("convert among --functions and --convert-to need each other")
    source = "--emit" if options.emit else "--loops" if options.loops and not options.json else ""
    if source and (options.explain or options.grid or options.at):
        refuse_options(
            f"{source} prints only source, so it does not go with --at, --explain or --grid"
        )
    return options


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


def _without_brackets(text: str) -> str:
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
    starred, crossed = [_without_brackets(clean(sign.join(pieces))) for sign in ("*", " x ")]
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
