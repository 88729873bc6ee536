"""The one way in: choose the language and the functions, and check the name."""

from __future__ import annotations

from collections.abc import Collection, Set
from typing import Any

from indexalg.buffers.signature import Signature
from indexalg.codegen.c_source import c_source
from indexalg.codegen.check_source import check_source
from indexalg.codegen.python_source import python_source, triton_source
from indexalg.codegen.routines import FUNCTIONS, routines
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError, quoted
from indexalg.expr.reader import sequence
from indexalg.layout import Layout, analysis_of, words_of

LANGUAGES = {"c": c_source, "python": python_source, "triton": triton_source}


def emit(
    layout: Layout | Signature,
    language: str,
    name: str | None = None,
    *,
    functions: Collection[str] | None = None,
) -> str:
    """The source of a layout's functions, or of a signature's check.

    A layout gives `NAME_forward`, `NAME_inverse` and `NAME_is_padding`. Each takes its indices, and
    then all of the layout's sizes in the order of their names. None checks its arguments. C and
    Triton compute in 32 bits where the shape and `assume=` prove that every value fits, else in 64.

    A signature gives a C header with `NAME_check`, which checks `DLTensor`s as `validate` does.

    Args:
        layout: A `Layout` or a `Signature`.
        language: `"c"`, for a header that also serves C++, CUDA and NVRTC; `"triton"`, for a module
            of `@triton.jit` functions; or `"python"`. A signature takes only `"c"`.
        name: An ASCII identifier that starts each function's name. By default it is `"layout"`, or
            `"signature"` for a signature.
        functions: Some of `"forward"`, `"inverse"` and `"is_padding"`, by default all.
            `["forward"]` works for a map with no inverse.

    Returns:
        The source text.

    Raises:
        NotInjectiveError: The inverse or the padding is wanted, and the map is not injective.
        UndecidedError: The inverse or the padding is wanted, and no inverse is found.
        IndexAlgError: An argument is wrong, the layout passes 64 bits in C or Triton, or a table
            has over 65,536 entries in Triton.

    >>> code = {}
    >>> exec(emit(Layout("i -> i // 4, i % 4", ["n"]), "python", name="tile"), code)
    >>> code["tile_forward"](5, 6), code["tile_is_padding"](1, 2, 6)
    ((1, 1), True)
    >>> source = emit(Layout("i -> i % 24", [100]), "triton", name="ring", functions=["forward"])
    >>> source.splitlines()[-2:]
    ['    i = tl.cast(i, tl.int32)', '    return (i % 24,)']
    """
    if not isinstance(language, str) or language.strip().lower() not in LANGUAGES:
        raise IndexAlgError(
            "the language is 'c' (also for C++ and CUDA), 'triton' or 'python', "
            f"not {quoted(language)}"
        )
    language = language.strip().lower()
    if name is None:
        name = "signature" if isinstance(layout, Signature) else "layout"
    if not isinstance(name, str) or not name.isascii() or not name.isidentifier():
        raise IndexAlgError(
            f"the name {quoted(name)} is no identifier; use ASCII letters, digits and underscores"
        )
    if not isinstance(layout, Signature):
        return _layout_source(layout, language, name, _read_functions(functions))
    if language != "c":
        raise IndexAlgError(
            f"a Signature is emitted only in 'c', not {quoted(language)}; "
            "in Python, call its validate"
        )
    if functions is not None:
        raise IndexAlgError(f"a Signature gives one function, {name}_check; leave functions= out")
    return check_source(layout, name)


def _layout_source(layout: Layout, language: str, name: str, chosen: set[str]) -> str:
    found = analysis_of(layout, "emit")
    with found.refusals():
        if chosen != {"forward"}:
            try:
                _ = found.inverse
            except (NotInjectiveError, UndecidedError) as error:
                error.add_line("functions=['forward'] needs no inverse")
                raise
        wanted = routines(found, chosen)
        if words := words_of(layout):
            note = f" A cell is a {words.bits}-bit element, not a word."
            wanted = [each._replace(summary=each.summary + note) for each in wanted]
        return LANGUAGES[language](found, name, wanted)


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
