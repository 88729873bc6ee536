"""A layout's index functions, loops and whole packers as source, and a signature's check as C.

`routines` says what the three functions compute and on which indices, and `overflow` in how many
bits. `printing` prints them from a table for each language, which stands at the top of `c_source`
or `python_source`. `check_source` prints the check program that `validate` also runs.

`copies` says what the packers move, and `c_packers` and `array_packers` print them. `c_loops`
prints any tree of loops.
"""

from indexalg.codegen.emitting import LANGUAGES, emit

__all__ = ["LANGUAGES", "emit"]
