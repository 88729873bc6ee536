"""Whole packers in C. Each is a few passes over the target: the padding, and then the elements."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from indexalg.arrays.dtypes import element_type
from indexalg.budget import attempt
from indexalg.codegen.c_loops import Statements
from indexalg.codegen.c_source import Header, inline_function, stop_at_overflow, unused_in
from indexalg.codegen.copies import Copy, Packers, schedule_of
from indexalg.codegen.overflow import ceiling_of
from indexalg.errors import IndexAlgError, quoted
from indexalg.expr.arithmetic import for_indices, substitute
from indexalg.expr.conditions import exprs_of
from indexalg.expr.form import Expr
from indexalg.layout.loops import nest_of_cells
from indexalg.maps.analysis import Analysis
from indexalg.maps.words import Words
from indexalg.nests.nest import Nest, all_loops, always_defined
from indexalg.nests.statements import Block, Guard, Loop, Program, Visit, exprs_in, program_of

_PUT = """\
const uint64_t code = (uint64_t)((value + {half}) ^ {flip}) & {mask};
const int shift = (int)(bit & {last});
words += bit >> {log};
words[0] = ({word})(((uint64_t)words[0] & ~((uint64_t){mask} << shift)) | code << shift);"""
_PUT_ACROSS = """\
if (shift > {spare}) {{
    const int done = {width} - shift;
    words[1] = ({word})(((uint64_t)words[1] & ~((uint64_t){mask} >> done)) | code >> done);
}}"""
_GET = """\
const int shift = (int)(bit & {last});
uint64_t code = (uint{width}_t)words[bit >> {log}] >> shift;"""
_GET_ACROSS = (
    "if (shift > {spare}) code |= (uint64_t)words[(bit >> {log}) + 1] << ({width} - shift);"
)
_ARRAYS = {
    "pack": ("logical", "packed"),
    "unpack": ("packed", "logical"),
    "convert": ("packed", "converted"),
}


def c_type(dtype: Any) -> str:
    """An element is only moved, so one that C lacks is an integer of its width."""
    kind = element_type(dtype)
    if kind.numpy is not None and kind.numpy.kind in "iuf" and kind.lanes == 1:
        if not kind.numpy.isnative:
            raise IndexAlgError(
                f"a packer in C takes the machine's byte order, not {quoted(dtype)}"
            )
        if kind.numpy.kind != "f":
            return f"{kind.item}_t"
        if kind.item in ("float32", "float64"):
            return "float" if kind.item == "float32" else "double"
    is_object = kind.numpy is not None and kind.numpy.hasobject
    if kind.nbytes not in (1, 2, 4, 8) or kind.alignment < kind.nbytes or is_object:
        raise IndexAlgError(
            f"a packer in C moves numbers of 1, 2, 4 or 8 bytes, not {kind.name}; "
            "give the parts of such an element an axis"
        )
    return f"uint{8 * kind.nbytes}_t"


def _accessor(header: Header, name: str, words: Words, is_put: bool) -> str:
    """Add the function that writes or reads one element of `words`, and give its name."""
    blanks = {
        "half": -words.least,
        "flip": words.flip,
        "mask": (1 << words.bits) - 1,
        "width": words.width,
        "last": words.width - 1,
        "log": words.width.bit_length() - 1,
        "spare": words.width - words.bits,
        "word": f"{words.word}_t",
    }
    if is_put:
        head = f"int {name}({words.word}_t *words, int64_t bit, int value)"
        parts = _PUT, _PUT_ACROSS, "return value < -{half} || value > {mask} - {half};"
    else:
        head = f"int {name}(const {words.word}_t *words, int64_t bit)"
        parts = _GET, _GET_ACROSS, "return (int)((code & {mask}) ^ {flip}) - {half};"
    text = "\n".join(parts if words.width % words.bits else parts[::2]).format(**blanks)
    header.helpers[name] = inline_function(head, text.splitlines())
    return name


class _Pass(NamedTuple):
    """Loops that write one kind of value."""

    kind: Literal["words", "padding", "blanks", "elements"]
    program: Program
    names: Sequence[str]


def _passes(copy: Copy) -> Iterator[_Pass]:
    target, known = copy.target, copy.sizes.scope

    if target.words:  # no bit is left as it was, though no element has it
        words = Nest((math.prod(target.storage_shape),), all_loops(1))
        yield _Pass("words", program_of(words, known), ["word"])
    if target.layout and target.is_padded:
        offset = target.offset(all_loops(len(target.shape)))
        program = _only_padding(target.layout, offset)
        program = program or program_of(Nest(target.shape, (offset,)), known)
        yield _Pass("padding", program, target.layout.cell_names)
    if copy.has_blanks:
        shape, offset = copy.logical.shape, target.offset(target.outputs)
        where = always_defined(target.where, copy.box(shape))
        yield _Pass("blanks", program_of(Nest(shape, (offset,), where), known), copy.names)
    if 0 not in copy.logical.shape:
        nest, names = schedule_of(copy)
        yield _Pass("elements", program_of(nest, known, split=True), names)


def _only_padding(layout: Analysis, offset: Expr) -> Program | None:
    """Loops over just the padding, unless they need a test. Filling all is quicker then."""
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):
        nest = nest_of_cells(layout)
        if ceiling_of(layout, layout.cells, exprs_of(nest.where), "padding"):
            return None
        program = program_of(nest, layout.domain.sizes.scope, padding=True, split=True)
        if (block := _padding_of(program.block, offset)) is not None:
            return program._replace(block=block)
    return None


def _padding_of(block: Block, offset: Expr) -> Block | None:
    kept: list[Loop | Visit] = []
    for each in block:
        if isinstance(each, Visit):
            values = substitute([offset], for_indices(each.point))
            kept += [each._replace(values=values)] if each.values is None else []
        elif isinstance(each, Guard) or (body := _padding_of(each.body, offset)) is None:
            return None
        elif body:
            kept.append(each._replace(body=body))
    return tuple(kept)


class _Function(Statements):
    """One packer. Each pass has its own loop variables and scope."""

    def __init__(self, header: Header, copy: Copy) -> None:
        self._header, self._copy = header, copy
        self._names = names = header.namespace()
        self._parameters = names.parameters((), copy.free)
        super().__init__(header, names, self._parameters, copy.sizes.scope)
        own = *_ARRAYS[copy.suffix], "pad_value", "misfit"
        self._own = [names.fresh(each) for each in own]

    def text(self, name: str, passes: Sequence[_Pass], element: str) -> str:
        copy, (source, target, pad, misfit) = self._copy, self._own
        if words := copy.target.words or copy.source.words:
            element = f"{words.item}_t"
        types = [f"{s.words.word}_t" if s.words else element for s in (copy.source, copy.target)]
        declared = [f"const {types[0]} *__restrict {source}", f"{types[1]} *__restrict {target}"]
        pads = [pad] if copy.target.layout else []
        declared += [f"{element} {each}" for each in pads]
        declared += self._header.declarations(self._parameters)
        body = stop_at_overflow(copy.ceiling, self._parameters)
        body += [line for each in passes for line in self._statements(each)]
        body = [*unused_in(body, [source, target, *pads, *self._parameters.values()]), *body]
        summary, result = copy.summary, "void"
        if copy.target.words:
            body = [f"int {misfit} = 0;", *body, f"return {misfit};"]
            summary, result = f"{summary} Gives 1 if a value did not fit, and else 0.", "int"
        return f"/* {summary} */\n" + inline_function(
            f"{result} {name}({', '.join(declared)})", body
        )

    def _statements(self, one: _Pass) -> list[str]:
        self.names, self._kind = self._names.inner(), one.kind
        self.scope = self._copy.box(one.program.extents)
        self.variables = self.names.parameters(one.program.names(one.names), ()) | self._parameters
        return self.block(one.program.block)

    def visit(self, visit: Visit) -> list[str]:
        printer = self.printer(visit.values or ())
        statement = self._move(self._kind, list(map(printer.text, visit.values or ())))
        return [*printer.statements, statement]

    def _move(self, kind: str, offsets: Sequence[str]) -> str:
        copy, header, (source, target, pad, misfit) = self._copy, self._header, self._own
        value = {"padding": pad, "elements": f"{source}[{offsets[0]}]"}.get(kind, "0")
        if kind == "elements" and copy.source.words:
            get = _accessor(header, f"{header.prefix}_get", copy.source.words, False)
            value = f"{get}({source}, {offsets[0]})"
            if not copy.target.words:
                value = f"({copy.source.words.item}_t){value}"
        if kind == "words" or not copy.target.words:
            return f"{target}[{offsets[-1]}] = {value};"
        put = _accessor(
            header, f"{header.prefix}_put_{_ARRAYS[copy.suffix][1]}", copy.target.words, True
        )
        return f"{misfit} |= {put}({target}, {offsets[-1]}, {value});"


def c_packers(packers: Packers, name: str, dtype: Any) -> str:
    has_words = any(side.words for copy in packers.copies for side in (copy.source, copy.target))
    element = "" if has_words else c_type(dtype)
    passes = [list(_passes(copy)) for copy in packers.copies]
    exprs = [expr for own in passes for each in own for expr in exprs_in(each.program.block)]
    header = Header(f"{name}_packer", exprs, packers.tables)
    functions = [
        _Function(header, copy).text(f"{name}_{copy.suffix}", own, element)
        for copy, own in zip(packers.copies, passes)
    ]
    return header.text(packers.description(header.namespace), functions)
