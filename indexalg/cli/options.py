"""The options, and which of them go together."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from indexalg.codegen import LANGUAGES
from indexalg.errors import quoted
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
  indexalg --infer my_module:pack_weights --shape 256,512 --bits 4 --dtype torch.int32
"""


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
    add("--dtype", help="of the packer's argument: int64, or such as torch.int8")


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
    add("--plot", metavar="FILE", help="also save a picture: .png, .svg or .pdf")
    add_format("--json", action="store_true", help="print the results as JSON")
    add_format(
        "--emit",
        type=str.lower,
        choices=list(LANGUAGES),
        help="print the map, the inverse and the padding as functions",
    )
    add("--name", default="layout", help="how the names of those functions start")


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
    # Released scripts may use these abbreviations, which --at and --tight would make ambiguous.
    parser.add_argument("--a", dest="assume", action="append", help=argparse.SUPPRESS)
    parser.add_argument("--t", dest="target", help=argparse.SUPPRESS)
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
        if options.assume or options.where or options.tight:
            refuse_options("--infer does not go with --assume, --where or --tight")
        if not re.fullmatch(r".+:.+", options.infer):
            refuse_options(f"--infer needs MODULE:FUNCTION, not {quoted(options.infer)}")
    elif options.dtype is not None:
        refuse_options("--dtype describes a packer, so it needs --infer")
    if options.emit and (options.explain or options.grid or options.at):
        refuse_options(
            "--emit prints only source, so it does not go with --at, --explain or --grid"
        )
    return options
