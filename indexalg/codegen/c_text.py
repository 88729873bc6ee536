"""Pieces of C that a layout's header and a check's header have in common."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

WIDTH = 100


def function_text(head: str, statements: Sequence[str]) -> str:
    return "\n".join([head, "{", *[f"    {each}" for each in statements], "}"])


def block_comment(lines: Sequence[str]) -> str:
    return "/*" + "\n *".join(f" {line}".rstrip() for line in lines) + "\n */"


def guard_lines(label: str, code: str) -> str:
    """With the digest, two texts of one name fail to compile, and neither hides the other."""
    guard = f"INDEXALG_{label}_{zlib.crc32(code.encode()):08X}_H"
    return f"#ifndef {guard}\n#define {guard}"
