"""DLPack's dtypes, and the C that every generated check stands on. Checks in a file share it."""

from __future__ import annotations

import functools
import re
from importlib import resources

from indexalg.arrays.dlpack import EXTRA_FLOAT_CODES
from indexalg.arrays.dtypes import ElementType
from indexalg.errors import IndexAlgError

_KINDS = {"int": "kDLInt", "uint": "kDLUInt", "float": "kDLFloat", "bfloat": "kDLBfloat"}
# Older releases of dlpack.h have no names for these codes.
_CODES = {
    "complex32": (5, 32, 1),
    "complex64": (5, 64, 1),
    "complex128": (5, 128, 1),
    "bool": (6, 8, 1),
    **{name: (code, bits, 1) for (code, bits), name in EXTRA_FLOAT_CODES.items()},
    "float4_e2m1fn_x2": (17, 4, 2),
}


def dlpack_dtype(name: str, element: ElementType) -> tuple[object, int, int]:
    """The code, bits and lanes of one item."""
    if match := re.fullmatch(r"(u?int|b?float)(8|16|32|64)", element.item):
        return _KINDS[match[1]], int(match[2]), 1
    if element.prefix == "torch." and (match := re.fullmatch(r"(u?int)[1-7]", element.item)):
        return _KINDS[match[1]], 8, 1  # as torch exports them
    if element.item not in _CODES:
        raise IndexAlgError(
            f"{name} has the dtype {element.name}, which a DLTensor cannot show; describe its "
            "memory as integers such as uint8, or give narrow elements a Layout with bits="
        )
    return _CODES[element.item]


INCLUDES = """\
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#elif __has_include(<ATen/dlpack.h>)
#include <ATen/dlpack.h>
#endif
#endif
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h> /* from github.com/dmlc/dlpack, or pip install apache-tvm-ffi */
#endif

#ifndef INDEXALG_CHECK_LINKAGE
#define INDEXALG_CHECK_LINKAGE static inline
#endif"""

# Unlike `check_runtime.h`, each of these is written only into a header that calls it.
OPTIONAL = {
    "ia_exceeds": """\
/* Whether a number is finite and too large. */
static inline bool ia_exceeds(double number, double most)
{
    return (number > most || number < -most) && number * 0.5 != number;
}""",
    "ia_with_lane_axis": """\
/* `t`; or, if its dtype holds the lanes, a `copy` with an axis for them. `axes` is its memory. */
static inline const DLTensor *ia_with_lane_axis(const DLTensor *t, int rank, int lanes,
                                                DLTensor *copy, int64_t *axes)
{
    if (t->ndim != rank || t->dtype.lanes != lanes || (rank > 0 && !t->shape)) return t;
    *copy = *t;
    copy->ndim = rank + 1;
    copy->dtype.lanes = 1;
    copy->shape = axes;
    copy->strides = axes + rank + 1;
    for (int axis = 0; axis <= rank; ++axis) {
        copy->shape[axis] = axis < rank ? t->shape[axis] : lanes;
        copy->strides[axis] = axis < rank ? ia_mul(ia_stride(t, axis), lanes) : 1;
    }
    return copy;
}""",
}


@functools.cache
def runtime() -> str:
    return (resources.files(__package__) / "check_runtime.h").read_text("ascii").rstrip()


def runtime_names() -> set[str]:
    return {*re.findall(r"\bia_\w+", runtime()), *OPTIONAL}
