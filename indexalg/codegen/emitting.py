"""The one way in: choose the language and the functions, and check the name."""

from __future__ import annotations

from collections.abc import Collection, Set
from typing import Any

from indexalg.codegen.c_source import c_source
from indexalg.codegen.python_source import python_source
from indexalg.codegen.routines import FUNCTIONS, routines
from indexalg.codegen.triton_source import triton_source
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError, quoted
from indexalg.expr.reader import sequence
from indexalg.layout import Layout, analysis_of

LANGUAGES = {"c": c_source, "python": python_source, "triton": triton_source}


def emit(
    layout: Layout,
    language: str,
    name: str = "layout",
    *,
    functions: Collection[str] | None = None,
) -> str:
    """The source of `NAME_forward`, `NAME_inverse` and `NAME_is_padding` for a layout.

    `language` is `"c"`, for a header that also serves C++, CUDA and NVRTC; `"triton"`, for a module
    of `@triton.jit` functions; or `"python"`. `name` is an ASCII identifier. `functions` picks some
    of `"forward"`, `"inverse"` and `"is_padding"`; `["forward"]` works for a map with no inverse.

    Each function takes its indices, and then all of the layout's sizes in the order of their names.
    None checks its arguments. C and Triton compute in 32 bits where the shape and `assume=` prove
    that every value fits, and else in 64.

    The inverse and the padding raise `NotInjectiveError` for a map that is not injective, and
    `UndecidedError` where no inverse is found. A wrong argument is an `IndexAlgError`, and so is a
    layout past 64 bits in C or Triton, or a table of over 65,536 entries in Triton.

    >>> code = {}
    >>> exec(emit(Layout("i -> i // 4, i % 4", ["n"]), "python", name="tile"), code)
    >>> code["tile_forward"](5, 6), code["tile_is_padding"](1, 2, 6)
    ((1, 1), True)
    >>> source = emit(Layout("i -> i % 24", [100]), "triton", name="ring", functions=["forward"])
    >>> source.splitlines()[-2:]
    ['    i = tl.cast(i, tl.int32)', '    return (i % 24,)']
    """
    found = analysis_of(layout, "emit")
    if not isinstance(language, str) or language.strip().lower() not in LANGUAGES:
        raise IndexAlgError(
            "the language is 'c' (also for C++ and CUDA), 'triton' or 'python', "
            f"not {quoted(language)}"
        )
    if not isinstance(name, str) or not name.isascii() or not name.isidentifier():
        raise IndexAlgError(
            f"the name {quoted(name)} is no identifier; use ASCII letters, digits and underscores"
        )
    chosen = _read_functions(functions)
    with found.refusals():
        if chosen != {"forward"}:
            try:
                _ = found.inverse
            except (NotInjectiveError, UndecidedError) as error:
                error.about("functions=['forward'] needs no inverse")
                raise
        return LANGUAGES[language.strip().lower()](found, name, routines(found, chosen))


def _read_functions(functions: Any) -> set[str]:
    if functions is None:
        return set(FUNCTIONS)
    names = sequence(list(functions) if isinstance(functions, Set) else functions, "functions")
    if not names or not all(isinstance(each, str) and each in FUNCTIONS for each in names):
        raise IndexAlgError(
            "functions takes one or more of 'forward', 'inverse' and 'is_padding', "
            f"not {quoted(functions)}"
        )
    return set(names)
