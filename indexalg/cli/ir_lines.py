"""A line of MLIR's or Triton's IR, as the type that it names."""

from __future__ import annotations

import re

_TYPE = re.compile(r"(?:\btensor|\bmemref|!\w+\.memdesc)\s*<")
_LOCATION = re.compile(r"\sloc\(")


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
