"""The command line: a map and a shape in; the shape to allocate, inverse and padding out."""

from __future__ import annotations

import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from indexalg.cli.options import read_options
from indexalg.cli.report import Entry, place_of, report, table
from indexalg.cli.sources import GivenLayout, read_source, read_target
from indexalg.codegen import emit
from indexalg.codegen.c_loops import own_c_name
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError
from indexalg.layout import Layout, analysis_of
from indexalg.plotting import explore, plot, plot_threads, text_grid


def _views(source: GivenLayout, options: Namespace) -> dict[str, str]:
    """The texts that were asked for beside the results; a picture is saved."""
    layout = source.layout
    sizes = analysis_of(layout).size_names
    kind = Path(options.plot or "").suffix[1:].lower() or "png"
    is_page = kind in ("html", "htm")
    if sizes and (options.grid or (options.plot is not None and not is_page)):
        raise IndexAlgError(f"a picture needs a number in place of {', '.join(sizes)}")
    views = {"explanation": str(layout.explain())} if options.explain else {}
    if options.grid:
        views["grid"] = text_grid(layout)
    if options.loops:
        views["loops"] = _loops(layout, options)
    if options.plot is not None:
        draw = plot_threads if source.is_of_threads else plot
        save = explore(layout).save if is_page else partial(draw(layout).savefig, format=kind)
        try:
            save(options.plot)
        except (OSError, RuntimeError, ValueError) as error:
            raise IndexAlgError(f"cannot save the picture {options.plot!r}: {error}") from None
    return views


def _loops(layout: Layout, options: Namespace) -> str:
    loops = layout.loops(padding=options.loop_padding, split=options.loop_split)
    if options.emit in (None, "python"):
        return str(loops)
    body = f"body({', '.join(map(own_c_name, analysis_of(layout).formula.names))});"
    pad = f"pad({', '.join(map(own_c_name, layout.names))});" if options.loop_padding else None
    return emit(loops, options.emit, body=body, pad=pad).rstrip()


def _print_code(layout: Layout, options: Namespace) -> None:
    """A map with no inverse is refused, but still gets the function that needs none."""
    language, name = options.emit, options.name
    to = None if options.convert_to is None else read_target(options, layout)
    if options.functions is not None or to is not None or language in ("numpy", "torch"):
        functions = None if options.functions is None else re.findall(r"[^,\s]+", options.functions)
        dtype = (options.dtype or "float32").removeprefix("torch.")
        print(emit(layout, language, name, functions=functions, dtype=dtype, to=to).rstrip())
        return
    analysis = analysis_of(layout)
    try:
        with analysis.refusals():
            _ = analysis.inverse
    except (NotInjectiveError, UndecidedError) as refusal:
        print(emit(layout, language, name, functions=["forward"]).rstrip())
        refusal.add_line(f"printed: only {name}_forward, which needs no inverse")
        raise
    print(emit(layout, language, name).rstrip())


def _run(options: Namespace) -> None:
    source = read_source(options)
    places = [place_of(text, source.layout) for text in options.at]
    views = _views(source, options)
    if options.loops and not options.json:
        print(views["loops"])
        return
    if options.emit:
        _print_code(source.layout, options)
        return

    def show(entries: list[Entry]) -> None:
        if options.json:
            results = {key: value for entry in entries for key, value in entry.keys.items()}
            if places:
                results["at"] = [place.keys for place in places]
            print(json.dumps(results | views))
        else:
            print("\n\n".join(filter(None, [table([*entries, *places]), *views.values()])))

    try:
        entries = report(source, is_derived=bool(source.notation or options.infer))
    except IndexAlgError:
        if places or views:  # they need no inverse, and may show why there is none
            show([])
        raise
    show(entries)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, or those of the process, and return its exit status.

    A refusal goes to standard error and gives 1. A mistake in the options exits with 2.

    >>> main(["(4,2):(2,1)", "--at", "3,1"])  # doctest: +ELLIPSIS
    read as            CuTe
    ...
    at                 (3, 1) -> (7,)
    0
    """
    options = read_options(arguments)
    try:
        _run(options)
    except ValueError as refusal:  # ours, or Python's on printing an enormous integer
        print(f"indexalg: {refusal}", file=sys.stderr)
        return 1
    return 0
