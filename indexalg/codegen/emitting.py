"""The one way in: choose the language, and check the name."""

from __future__ import annotations

from indexalg.codegen.c_source import c_source
from indexalg.codegen.python_source import python_source
from indexalg.errors import IndexAlgError, quoted
from indexalg.layout import Layout, analysis_of

LANGUAGES = {"c": c_source, "python": python_source}


def emit(layout: Layout, language: str, name: str = "layout") -> str:
    """Source in `"c"` or `"python"` for `NAME_forward`, `NAME_inverse` and `NAME_is_padding`.

    Each takes its indices, and then the layout's sizes in the order of their names.

    >>> functions = {}
    >>> exec(emit(Layout("i -> i // 4, i % 4", ["n"]), "python", name="tile"), functions)
    >>> functions["tile_forward"](5, 6), functions["tile_is_padding"](1, 2, 6)
    ((1, 1), True)
    """
    found = analysis_of(layout, "emit")
    if not isinstance(language, str) or language.strip().lower() not in LANGUAGES:
        raise IndexAlgError(
            f"the language is 'c' (also for C++ and CUDA) or 'python', not {quoted(language)}"
        )
    if not isinstance(name, str) or not name.isascii() or not name.isidentifier():
        raise IndexAlgError(
            f"the name {quoted(name)} is no identifier; use ASCII letters, digits and underscores"
        )
    with found.refusals():
        return LANGUAGES[language.strip().lower()](found, name)
