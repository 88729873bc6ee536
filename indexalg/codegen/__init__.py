"""A layout's map, inverse and padding as C or Python source.

`routines` says what the three functions compute and on which indices, and `code_trees` turns them
into sympy trees to share and print. Each language has a module.
"""

from indexalg.codegen.emitting import LANGUAGES, emit

__all__ = ["LANGUAGES", "emit"]
