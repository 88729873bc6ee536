"""The algebra of tensor layouts: shapes, inverses, padding and repacking from a formula.

Start with `Layout`, which is a formula from logical to transformed indices, on a shape:

>>> import indexalg as ia
>>> layout = ia.Layout(lambda n, c: [c // 16, n, c % 16], (2, 30))
>>> layout.transformed_shape
(2, 2, 16)
>>> print(layout.inverse)
lambda c_outer, n, c_inner: [n, 16*c_outer + c_inner]
>>> layout.padding
c_inner + 16*c_outer >= 30

Where to look next:
    Layouts: `Layout` derives and repacks, `IndexMap` is a formula without a shape, and `infer`
        finds the formula of an existing packer.
    Inside a formula: `ceildiv`, `minimum`, `maximum`, `isqrt`, `where` and `table`.
    Compiler arithmetic: `simplify`, `prove`, `find_counterexample`, `find_overflow`, `interior`,
        `detect_iter_map` and `subspace_divide`.
    Kernels: `Buffer`, `Signature` and `packed_api` check arguments, and `emit` writes source.
    `gpu`: vector widths, coalescing, bank conflicts and swizzles.
    `interop`: layouts from and to CuTe, Triton, XLA, MLIR, TVM, einops and PyTorch.
    `plotting`: `plot` and other pictures.
    `testing`, after `import indexalg.testing`: checks of your own index code.

The words that the calls' help uses:
    expression: An integer, text in Python's syntax such as "(n + 3) // 4", or a sympy expression. A
        result is an `int` where it is constant, and else a sympy expression.
    size: A name that is no index, such as an extent `n`. A result holds for all its values. A size
        in an extent or a divisor is taken to be at least 0, each extent to be at least 1, and no
        divisor to be 0, unless `assume=` says otherwise.
    static: With no sizes, only integers.
    condition: A comparison such as "n % 8 == 0", as text or as a sympy Boolean.
    range: A `Range`, a Python `range`, or an extent, which counts from 0.
    cell: A transformed index. The cells that no logical index reaches are padding.

Every answer is proved, refuted with a counterexample, or an `UndecidedError`. That and every other
refusal is an `IndexAlgError`. The examples in the calls' help leave out the prefix `ia.`.
"""

from indexalg import gpu as gpu
from indexalg import interop as interop
from indexalg.algebra.interior import interior
from indexalg.algebra.overflow import find_overflow
from indexalg.algebra.question import find_counterexample, prove
from indexalg.algebra.simplifier import simplify
from indexalg.buffers import Buffer, Scalar, Signature, packed_api
from indexalg.codegen import emit
from indexalg.errors import (
    ArgumentError,
    IndexAlgError,
    NotInjectiveError,
    PaddingError,
    UndecidedError,
)
from indexalg.expr.functions import ceildiv, isqrt, maximum, minimum, where
from indexalg.expr.nodes import BitAnd, BitOr, BitXor, FloorDiv, FloorMod, Maximum, Minimum
from indexalg.expr.reader import Range
from indexalg.expr.table_lookup import table
from indexalg.expr.tracing import AXIS_SEPARATOR
from indexalg.gpu.banks import bank_conflicts
from indexalg.index_map import IndexMap
from indexalg.inference import infer
from indexalg.iterators.iter_map import IterMap, IterMark, IterSplit, IterSum, detect_iter_map
from indexalg.iterators.subspace import subspace_divide
from indexalg.layout import Layout
from indexalg.plotting import plot
from indexalg.version import __version__

__all__ = [
    "AXIS_SEPARATOR",
    "ArgumentError",
    "BitAnd",
    "BitOr",
    "BitXor",
    "Buffer",
    "FloorDiv",
    "FloorMod",
    "IndexAlgError",
    "IndexMap",
    "IterMap",
    "IterMark",
    "IterSplit",
    "IterSum",
    "Layout",
    "Maximum",
    "Minimum",
    "NotInjectiveError",
    "PaddingError",
    "Range",
    "Scalar",
    "Signature",
    "UndecidedError",
    "__version__",
    "bank_conflicts",
    "ceildiv",
    "detect_iter_map",
    "emit",
    "find_counterexample",
    "find_overflow",
    "infer",
    "interior",
    "isqrt",
    "maximum",
    "minimum",
    "packed_api",
    "plot",
    "prove",
    "simplify",
    "subspace_divide",
    "table",
    "where",
]
