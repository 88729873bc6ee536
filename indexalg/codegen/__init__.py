"""A layout's map, inverse and padding as C, Python or Triton, and a signature's check as C.

`routines` says what the three functions compute and on which indices, and `code_trees` turns them
into sympy trees to share and print. `widths` proves where 32 bits will do. Each language has a
module. A check starts in `check_source`, and follows the plan that `validate` follows.
"""

from indexalg.codegen.emitting import LANGUAGES, emit

__all__ = ["LANGUAGES", "emit"]
