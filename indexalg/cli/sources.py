"""The layout that the options ask about: a formula, a pasted text, layout strings or a packer."""

from __future__ import annotations

import contextlib
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

from indexalg.algebra.size_solving import solve_sizes
from indexalg.cli.options import refuse_options
from indexalg.cli.tuples import read_tuple
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_sizes, substitute
from indexalg.expr.conditions import exprs_of
from indexalg.expr.form import has_indices, size_names
from indexalg.expr.printing import clause_text, in_full, int_or_text, tuple_text
from indexalg.expr.reader import Reader
from indexalg.index_map import IndexMap, formula_of
from indexalg.inference import infer
from indexalg.interop import from_cute, from_layout_strings, from_mlir, from_triton, from_xla
from indexalg.interop.mlir import split_memref
from indexalg.interop.recognition import (
    NotationName,
    notation_of,
    unwrapped,
    without_label,
    without_operation,
)
from indexalg.interop.triton_layouts import shape_in_triton
from indexalg.layout import Layout, analysis_of
from indexalg.maps.binding import read_where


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


def _typed_numbers(options: Namespace, subject: str) -> Any:
    return _typed_shape(options, 1, subject)  # numbers need no rank to be told apart


def _check_names_indices(conditions: list[str], names: tuple[str, ...]) -> None:
    """Any other name would be taken for a size, and a pasted text does not show its indices."""
    for text in conditions:
        exprs = exprs_of(read_where(text, names, {}))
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
    found = analysis_of(pasted)
    return _built(
        pasted.index_map,
        list(map(int_or_text, found.shape)),
        options,
        [clause_text(clause, (), in_full) for clause in found.condition],
        [clause_text(clause, found.formula.names, in_full) for clause in found.where],
        list(map(int_or_text, found.transformed_shape)) if is_allocated else None,
    )


def _of_cute(text: str, options: Namespace) -> Layout:
    return _of_pasted(from_cute(without_label(text)), options, options.shape)


def _of_xla(text: str, options: Namespace) -> Layout:
    return _of_pasted(from_xla(text), options, options.shape)


def _of_mlir(text: str, options: Namespace) -> Layout:
    text, shape = split_memref(without_operation(text))
    if shape is None:
        return _of_map(from_mlir(text), options, "an affine_map")
    index_map = from_mlir(text)
    if clashes := set(shape).intersection(size_names(formula_of(index_map).outputs)):
        raise IndexAlgError(
            f"a `?` of the memref is called {min(clashes)}, and so is a symbol of its map; "
            "rename the symbol"
        )
    return _of_pasted(Layout(index_map, shape), options, options.shape)


def _of_triton(text: str, options: Namespace) -> Layout:
    """`--shape` is that of the tile, which for a thread layout is the transformed shape."""
    text = without_operation(text)
    tile = shape_in_triton(text)
    if tile is None or options.shape is not None:
        tile = _typed_numbers(options, "this Triton encoding")
    return _of_pasted(from_triton(text, tile), options)


_READERS = {"CuTe": _of_cute, "MLIR": _of_mlir, "Triton": _of_triton, "XLA": _of_xla}


def _of_text(options: Namespace) -> GivenLayout:
    """Whatever reads as a formula is one."""
    text = unwrapped(options.map)
    try:
        index_map = IndexMap.parse(text)
    except IndexAlgError:
        if (notation := notation_of(text)) is None:
            raise
        return GivenLayout(_READERS[notation](text, options), notation)
    return GivenLayout(_of_map(index_map, options, "a formula"))


def _of_packer(options: Namespace) -> Layout:
    shape = _typed_numbers(options, "a packer")
    sys.path.insert(0, "")  # the current directory, as for `python -m`
    with contextlib.redirect_stdout(sys.stderr):  # what a packer prints would spoil JSON
        try:
            packer = pkgutil.resolve_name(options.infer)
        except Exception as error:
            name = quoted(options.infer)
            raise IndexAlgError(f"--infer cannot load {name}: {error!r:.300}") from None
        return infer(packer, shape, dtype=options.dtype or "int64", bits=options.bits)


def read_source(options: Namespace) -> GivenLayout:
    if options.infer is not None:
        return GivenLayout(_of_packer(options))
    if options.map is None:
        index_map = from_layout_strings(options.source, options.target)
        return GivenLayout(_of_map(index_map, options, "a layout string"))
    return _of_text(options)
