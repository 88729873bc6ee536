"""Which notation a pasted text is in.

This goes by telltale marks alone, so that a text with a mistake in it still reaches its own
notation's reader, and gets that reader's message.
"""

from __future__ import annotations

import re
from typing import Literal

from indexalg.expr.from_text import clean, limited
from indexalg.interop.mlir import without_comments

NotationName = Literal["CuTe", "MLIR", "Triton", "XLA"]

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_INVISIBLE = re.compile("[\ufeff\u200b]")
_STOP = re.compile(r"(?:[;,]|(?<=[])}>\"'`\u2019\u201d])\.)\Z")  # of a statement or a sentence
_FENCED = re.compile(r"```(?:[\w+]*[\r\n])?(.*)```", re.S)
_COMMENT = re.compile(r"#(?:[ \t][^\r\n]*)?(?=[\r\n]|\Z)")  # `#name` is an alias
_LABEL = re.compile(r"[A-Za-z][\w .]*(?::(?!:)|=)(?=[^:]+:)")  # as in `sA: (8,8):(8,1)`
_TYPE = re.compile(r"(?:\btensor|\bmemref|!\w+\.memdesc)\s*<")
_LOCATION = re.compile(r"\sloc\(")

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


def unwrapped(text: str) -> str:
    """Without what a copy from a chat, a document or source code brings along."""
    text = _COMMENT.sub("", _INVISIBLE.sub("", limited(text)))
    text = _STOP.sub("", text.strip())
    if fenced := _FENCED.fullmatch(text):
        return fenced[1].strip()
    if len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES:
        return text.strip(_QUOTES).strip()
    return text


def without_label(text: str) -> str:
    """A CuTe layout without the name that a program printed before it."""
    label = _LABEL.match(text)
    return text[label.end() :] if label else text


def without_operation(text: str) -> str:
    """The last line, such as `%1 = tt.load %0 : TYPE loc(#loc3)`, cut down to its `TYPE`.

    A line with several types is left for the notation's reader, as any of them may be meant.
    """
    aliases, newline, line = text.rpartition("\n")
    types = list(_TYPE.finditer(line))
    if len(types) != 1:
        return text
    if line.lstrip().startswith("%"):
        line = line[types[0].start() :]
    return aliases + newline + _LOCATION.split(line)[0]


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


def notation_of(text: str) -> NotationName | None:
    """For a text that does not read as a formula. `None` says that it is a mistyped one."""
    line = "#".join([clean(part) for part in without_comments(text).split("#")])
    if _XLA.search(line):
        return "XLA"
    if _MLIR.search(line):
        return "MLIR"
    if _TRITON.search(line):
        return "Triton"
    if head := _AFFINE_HEAD.match(line):
        if head[2] or re.search(r"\bdomain ?:| in ?\[", line):
            return "XLA"
        is_spelled_out = _AFFINE_WORD.search(line) and "//" not in line and "%" not in line
        return "MLIR" if head[1] or is_spelled_out or line.startswith("#") else None
    return "CuTe" if _is_cute(clean(without_label(text))) else None
