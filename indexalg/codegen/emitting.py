"""The one way in: choose the language and the functions, and check the name."""

from __future__ import annotations

from collections.abc import Collection, Set
from typing import Any

from indexalg.buffers.signature import Signature
from indexalg.codegen.array_packers import array_packers
from indexalg.codegen.c_loops import c_loops
from indexalg.codegen.c_packers import c_packers
from indexalg.codegen.c_source import c_source
from indexalg.codegen.check_source import check_source
from indexalg.codegen.copies import PACKERS, packers_of
from indexalg.codegen.python_source import python_source, triton_source
from indexalg.codegen.routines import FUNCTIONS, routines
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError, quoted
from indexalg.expr.reader import sequence
from indexalg.layout import Layout, analysis_of, words_of
from indexalg.layout.loops import Loops, contents_of

_FOR_INDICES = {"c": c_source, "python": python_source, "triton": triton_source}
_FOR_ARRAYS = "c", "numpy", "torch", "triton"
LANGUAGES = tuple(dict.fromkeys([*_FOR_INDICES, *_FOR_ARRAYS]))


def emit(
    layout: Layout | Signature | Loops,
    language: str,
    name: str | None = None,
    *,
    functions: Collection[str] | None = None,
    dtype: Any = "float32",
    to: Layout | None = None,
    body: str | None = None,
    pad: str | None = None,
) -> str:
    """The source of a layout's index functions, packers or loops, or of a signature's check.

    A layout gives `NAME_forward`, `NAME_inverse` and `NAME_is_padding`. Each takes its indices,
    then the sizes in the order of their names, and then any declared tables likewise. None checks
    its arguments. C and Triton compute in 32 bits where the shape and `assume=` prove that every
    value fits, else in 64. `NAME_pack`, `NAME_unpack` and `NAME_convert` move whole arrays.

    A signature gives a C header with `NAME_check`, which checks `DLTensor`s as `validate` does.

    Args:
        layout: A `Layout`, the `loops()` of one, or a `Signature`.
        language: `"c"`, for a header that also serves C++, CUDA and NVRTC; `"triton"`; `"python"`,
            for index functions; or `"numpy"` or `"torch"`, for packers. Loops and a signature take
            only `"c"`.
        name: An ASCII identifier that starts each function's name. By default it is `"layout"`, or
            `"signature"` for a signature.
        functions: Some of `"forward"`, `"inverse"`, `"is_padding"`, `"pack"`, `"unpack"` and
            `"convert"`. The default is the first three, or the next two for numpy and torch, or the
            last with `to`. `["forward"]` works for a map with no inverse.
        dtype: Of the elements that a packer in C moves, unless a layout has `bits`.
        to: The layout that `"convert"` goes to, of the same logical shape.
        body: For loops, the C statements for a stored index. The logical and the transformed
            indices are variables.
        pad: For loops with `padding=True`, those for a padding cell, in the transformed indices.

    Returns:
        The source text.

    Raises:
        NotInjectiveError: More than `forward` is wanted, and the map is not injective.
        UndecidedError: No inverse is found, or for a packer the map is not shown to be injective.
        IndexAlgError: An argument is wrong, the layout passes 64 bits in C or may do so in Triton,
            or a table has over 65,536 entries in Triton.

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
            "the language is 'c' (also for C++ and CUDA), 'triton', 'numpy', 'torch' or 'python', "
            f"not {quoted(language)}"
        )
    language = language.strip().lower()
    if name is None:
        name = "signature" if isinstance(layout, Signature) else "layout"
    if not isinstance(name, str) or not name.isascii() or not name.isidentifier():
        raise IndexAlgError(
            f"the name {quoted(name)} is no identifier; use ASCII letters, digits and underscores"
        )
    if not isinstance(layout, Loops) and (body is not None or pad is not None):
        raise IndexAlgError("body= and pad= are for loops; pass layout.loops() in place of this")
    if not isinstance(layout, Signature | Loops):
        chosen = _read_functions(functions, language, to)
        return _layout_source(layout, language, name, chosen, dtype, to)
    what, in_python, gives = "loops are", "take their str", "loops are statements"
    if isinstance(layout, Signature):
        what, in_python = "a Signature is", "call its validate"
        gives = f"a Signature gives one function, {name}_check"
    if language != "c":
        raise IndexAlgError(
            f"{what} emitted only in 'c', not {quoted(language)}; in Python, {in_python}"
        )
    if functions is not None or to is not None:
        raise IndexAlgError(f"{gives}; leave {'functions' if to is None else 'to'}= out")
    if isinstance(layout, Signature):
        return check_source(layout, name)
    return _loops_source(layout, body, pad)


def _loops_source(loops: Loops, body: Any, pad: Any) -> str:
    contents = contents_of(loops)
    if not isinstance(body, str):
        raise IndexAlgError(f"loops need body=, the text of C statements, not {quoted(body)}")
    if contents.has_padding and not isinstance(pad, str):
        raise IndexAlgError(f"loops with padding=True need pad=, as text, not {quoted(pad)}")
    if pad is not None and not contents.has_padding:
        raise IndexAlgError("these loops skip the padding; pad= needs loops(padding=True)")
    with contents.analysis.refusals():
        return c_loops(contents, body, pad or "")


def _layout_source(
    layout: Layout, language: str, name: str, chosen: set[str], dtype: Any, to: Layout | None
) -> str:
    parts = []
    with analysis_of(layout, "emit").refusals():
        if of_indices := chosen.intersection(FUNCTIONS):
            parts.append(_index_source(layout, language, name, of_indices))
        if chosen != of_indices:
            packers = packers_of(layout, to, chosen)
            is_c = language == "c"
            parts.append(
                c_packers(packers, name, dtype) if is_c else array_packers(packers, language, name)
            )
    return "\n\n".join(parts)


def _index_source(layout: Layout, language: str, name: str, chosen: set[str]) -> str:
    analysis = analysis_of(layout)
    if chosen != {"forward"}:
        try:
            _ = analysis.inverse
        except (NotInjectiveError, UndecidedError) as error:
            error.add_line("functions=['forward'] needs no inverse")
            raise
    wanted = routines(analysis, chosen)
    if words := words_of(layout):
        note = f" A cell is a {words.bits}-bit element, not a word."
        wanted = [each._replace(summary=each.summary + note) for each in wanted]
    return _FOR_INDICES[language](analysis, name, wanted)


def _read_functions(functions: Any, language: str, to: Layout | None) -> set[str]:
    if functions is None:
        usual = FUNCTIONS if language in _FOR_INDICES else PACKERS[:2]
        functions = list(usual) if to is None else ["convert"]
    names = sequence(list(functions) if isinstance(functions, Set) else functions, "functions")
    if not names or not all(isinstance(x, str) and x in (*FUNCTIONS, *PACKERS) for x in names):
        raise IndexAlgError(
            "functions takes one or more of 'forward', 'inverse' and 'is_padding', "
            f"and of 'pack', 'unpack' and 'convert', not {quoted(functions)}"
        )
    for name in names:
        if language not in (_FOR_ARRAYS if name in PACKERS else _FOR_INDICES):
            other = "'numpy' or 'torch'" if name in PACKERS else "'python'"
            raise IndexAlgError(f"{name} is not written in {language!r}; ask for {other}")
    if ("convert" in names) == (to is None):
        raise IndexAlgError(
            "'convert' needs to=, the layout that it goes to, and only it takes to="
        )
    return set(names)
