"""How a layout's shape, inverse and padding were derived, as text and as LaTeX.

Nothing is solved here: the steps are read from the digit map, and from the facts of the derivation.
"""
