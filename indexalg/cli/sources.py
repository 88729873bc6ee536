"""The layout that the options ask about: a formula, a pasted text, layout strings or a packer.

A notation is recognised by telltale marks alone, so that a text with a mistake in it still reaches
its own reader, and gets that reader's message.
"""

from __future__ import annotations

import contextlib
import pkgutil
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.cli.options import read_tuple, refuse_options
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import exprs_of
from indexalg.expr.form import has_indices, size_names
from indexalg.expr.from_text import clean
from indexalg.expr.printing import claim_text, expr_text, in_full, int_or_text, tuple_text
from indexalg.expr.reader import Reader
from indexalg.index_map import IndexMap, formula_of, index_map_of
from indexalg.inference import infer
from indexalg.interop import from_cute, from_layout_strings, from_triton, from_xla
from indexalg.interop.cute import without_label
from indexalg.interop.mlir import PACK, read_mlir
from indexalg.interop.scanner import unwrapped, without_comments
from indexalg.interop.triton_layouts import shape_in_triton
from indexalg.layout import Layout, analysis_of
from indexalg.maps.binding import read_where

NotationName = Literal["CuTe", "MLIR", "Triton", "XLA"]

_TRITON = re.compile(
    r"\b(?:ttg|ttng|tt|triton_gpu|triton_nvidia_gpu)\.\w+ ?<|^tensor ?< ?\d+x|^#(?!map)\w+$"
)
_XLA_TYPE = r"pred|bool|token|(?:[cfisu]|bf|u?int|b?float|complex)\d\w*"
_XLA = re.compile(rf"\.indexing_map\b|^(?:(?:ROOT )?%?[\w.-]+ ?= ?)?\(* ?(?i:{_XLA_TYPE}) ?\[")
_MLIR = re.compile(r"\baffine_map\b|^memref ?<|^#map\w*$")
_AFFINE_HEAD = re.compile(r"(?:#[\w$.-]+ ?= ?)?\([^()]*\) ?(\[[^\]]*\])? ?(\{[^}]*\})? ?-> ?\(")
_AFFINE_WORD = re.compile(r"[\w)] (?:floordiv|ceildiv|mod)\b")
_CUTE = re.compile(r"\bcute[.:]|^\(? ?(?:S|Sw|Swizzle) ?[<(]|ptr ?[<[(]|tmem_\[|ArithTuple")
_NUMBER = r"_?-?\d+\b|\?"


def _is_cute(text: str) -> bool:
    if re.search(r"->|=>|\blambda\b", text):
        return False
    if _CUTE.search(text):
        return True
    shape, colon, strides = text.partition(":")
    if not colon or "[" in text:
        return False
    if re.search(rf"(?<!\w)(?:{_NUMBER})", shape):
        return True
    # Only names stand before the colon, so this may be a formula that has lost its `lambda`.
    if not re.fullmatch(r" ?(?:\w+|\(.*\)) ?", shape):
        return False
    has_plain_stride = re.search(rf"(?:^|[(,]) ?(?:{_NUMBER}) ?(?:[,)@{{]|$)", strides)
    uses_every_name = set(re.findall(r"\w+", shape)) <= set(re.findall(r"\w+", strides))
    return bool(has_plain_stride) or not (uses_every_name or "//" in strides or "%" in strides)


def _notation_of(text: str) -> NotationName | None:
    """For a text that does not read as a formula. `None` says that it is a mistyped one."""
    line = "#".join([clean(part) for part in without_comments(text).split("#")])
    if _XLA.search(line):
        return "XLA"
    if _MLIR.search(line) or PACK.search(line):
        return "MLIR"
    if _TRITON.search(line):
        return "Triton"
    if head := _AFFINE_HEAD.match(line):
        if head[2] or re.search(r"\bdomain ?:| in ?\[", line):
            return "XLA"
        is_spelled_out = _AFFINE_WORD.search(line) and "//" not in line and "%" not in line
        return "MLIR" if head[1] or is_spelled_out or line.startswith("#") else None
    return "CuTe" if _is_cute(clean(without_label(text))) else None


class GivenLayout(NamedTuple):
    layout: Layout
    notation: NotationName | None = None

    @property
    def is_of_threads(self) -> bool:
        """Whether it takes a thread and a register to an element, which several may hold."""
        names = analysis_of(self.layout).formula.names
        return self.notation == "Triton" and names == ("thread", "value")


def _typed_shape(options: Namespace, rank: int, subject: str) -> list[str]:
    if options.shape is None:
        refuse_options(f"{subject} has no shape of its own, so it needs --shape")
    return read_tuple(options.shape, rank)


def _check_names_indices(conditions: list[str], names: tuple[str, ...]) -> None:
    """Any other name would be taken for a size, and a pasted text does not show its indices."""
    for text in conditions:
        exprs = exprs_of(read_where(text, names, Reader()))
        if size_names(exprs) and not any(map(has_indices, exprs)):
            raise IndexAlgError(
                f"--where {quoted(text)} names none of the indices, which are {', '.join(names)}; "
                "a fact about the sizes goes in --assume"
            )


def _built(
    index_map: IndexMap,
    shape: Sequence[int | str],
    options: Namespace,
    assume: Sequence[str] = (),
    where: Sequence[str] = (),
    allocated: Sequence[int | str] | None = None,
) -> Layout:
    _check_names_indices(options.where, formula_of(index_map).names)
    return Layout(
        index_map,
        shape,
        transformed_shape="tight" if options.tight else allocated,
        assume=[*assume, *options.assume],
        where=[*where, *options.where],
        bits=options.bits,
        codes=options.codes,
    )


def _of_map(index_map: IndexMap, options: Namespace, subject: str) -> Layout:
    shape = _typed_shape(options, len(index_map.initial_indices), subject)
    return _built(index_map, shape, options)


def _at_shape(pasted: Layout, text: str) -> Layout:
    """`--shape` repeats the shape of a pasted layout, or gives numbers for the sizes in it."""
    own = analysis_of(pasted).shape
    typed = Reader().shape(read_tuple(text, len(own)))
    numbers = [(mine, n) for mine, n in zip(own, typed) if isinstance(n, int)]
    sizes = solve_sizes([mine for mine, _ in numbers], [n for _, n in numbers])
    if substitute(own, for_sizes(sizes)) != typed:
        raise IndexAlgError(
            f"the text has the shape {tuple_text(own)}, but --shape is {tuple_text(typed)}"
        )
    return pasted.bind(**sizes) if sizes else pasted


def _of_pasted(pasted: Layout, options: Namespace, shape: str | None = None) -> Layout:
    """The options add to what the text says."""
    is_allocated = analysis_of(pasted).allocated is not None
    if shape is not None:
        pasted = _at_shape(pasted, shape)
    analysis = analysis_of(pasted)
    return _built(
        pasted.index_map,
        list(map(int_or_text, analysis.shape)),
        options,
        [claim_text(claim, (), in_full) for claim in analysis.condition],
        [claim_text(claim, analysis.formula.names, in_full) for claim in analysis.where],
        list(map(int_or_text, analysis.transformed_shape)) if is_allocated else None,
    )


def _of_mlir(text: str, options: Namespace) -> Layout:
    formula, shape = read_mlir(text)
    if shape is None:
        return _of_map(index_map_of(formula), options, "an affine_map")
    if clashes := set(size_names(shape)).intersection(size_names(formula.outputs)):
        raise IndexAlgError(
            f"a `?` of the type is called {min(clashes)}, and so is a symbol of its map; "
            "rename the symbol"
        )
    pasted = Layout(index_map_of(formula), Reader().results(shape))
    return _of_pasted(pasted, options, options.shape)


def _of_triton(text: str, options: Namespace) -> Layout:
    """`--shape` is that of the tile, which for a thread layout is the transformed shape."""
    tile: Any = shape_in_triton(text)
    if tile is None or options.shape is not None:
        tile = _typed_shape(options, 1, "this Triton encoding")  # numbers need no rank
    return _of_pasted(from_triton(text, tile), options)


def _of_text(options: Namespace) -> GivenLayout:
    """Whatever reads as a formula is one."""
    text = unwrapped(options.map)
    try:
        index_map = IndexMap.parse(text)
    except IndexAlgError:
        if (notation := _notation_of(text)) is None:
            raise
    else:
        return GivenLayout(_of_map(index_map, options, "a formula"))
    if notation in ("CuTe", "XLA"):
        pasted = from_cute(text) if notation == "CuTe" else from_xla(text)
        return GivenLayout(_of_pasted(pasted, options, options.shape), notation)
    return GivenLayout((_of_mlir if notation == "MLIR" else _of_triton)(text, options), notation)


def _of_packer(options: Namespace) -> Layout:
    crosses = re.findall(r"(?<=[A-Z\d]) ?x ?(?=[A-Z\d])", options.shape or "")  # as in NxK
    shape = _typed_shape(options, 1 + len(crosses), "a packer")
    sys.path.insert(0, "")  # the current directory, as for `python -m`
    with contextlib.redirect_stdout(sys.stderr):  # what a packer prints would spoil JSON
        try:
            packer = pkgutil.resolve_name(options.infer)
        except Exception as error:
            name = quoted(options.infer)
            raise IndexAlgError(f"--infer cannot load {name}: {error!r:.300}") from None
        dtype = options.dtype or "int64"
        return infer(
            packer,
            shape,
            assume=options.assume,
            dtype=dtype,
            bits=options.bits,
            codes=options.codes,
        )


def read_source(options: Namespace) -> GivenLayout:
    if options.infer is not None:
        return GivenLayout(_of_packer(options))
    if options.map is None:
        index_map = from_layout_strings(options.source, options.target)
        return GivenLayout(_of_map(index_map, options, "a layout string"))
    return _of_text(options)


def read_target(options: Namespace, source: Layout) -> Layout:
    """The layout of `--convert-to`, on the shape of `source` and under the same options."""
    shape = ", ".join([expr_text(extent, (), in_full) for extent in analysis_of(source).shape])
    text, target = options.convert_to, Namespace(**vars(options) | {"shape": f"({shape})"})
    is_name = re.fullmatch(r"[\w.:\[\]]+", text.strip())
    if is_name and options.infer is not None:
        target.infer = text.strip()
    elif is_name and options.source is not None:
        target.target = text
    else:
        target.map, target.infer = text, None
    try:
        given = read_source(target)
    except IndexAlgError as refusal:
        raise IndexAlgError(f"--convert-to: {refusal}") from None
    if given.is_of_threads:  # the shapes may agree by chance, though one is that of the tile
        raise IndexAlgError(
            "--convert-to needs a layout of memory, and this encoding is one of threads; "
            "gpu.conversion says how to pass a tile between two of those"
        )
    return given.layout
