"""Layouts in other tools' notations.

Each module reads or writes one, and has no algebra. Only `from_tvm`, `to_tvm`, `to_torch` and
`inductor` need their tool to be installed.

>>> to_mlir(from_cute("(4,8):(8,1)").index_map)
'affine_map<(d0, d1) -> (d0 * 8 + d1)>'
"""

from indexalg.interop.cute import from_cute
from indexalg.interop.cute_writer import to_cute
from indexalg.interop.einops_patterns import from_einops
from indexalg.interop.layout_strings import from_layout_strings
from indexalg.interop.mlir import from_mlir, to_mlir
from indexalg.interop.torch_nodes import inductor, to_torch
from indexalg.interop.triton_layouts import from_triton, to_triton
from indexalg.interop.tvm_maps import from_tvm, to_tvm
from indexalg.interop.xla import from_xla

__all__ = [
    "from_cute",
    "from_einops",
    "from_layout_strings",
    "from_mlir",
    "from_triton",
    "from_tvm",
    "from_xla",
    "inductor",
    "to_cute",
    "to_mlir",
    "to_torch",
    "to_triton",
    "to_tvm",
]
