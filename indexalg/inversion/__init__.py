"""Inversion as elimination: from the facts `f(x) = y`, learn every `x`.

`by_digits` reads what the digit map gives. For the rest, `solver` drives the `rules` over a
`state`, and `irregular` goes on case by case, with the rules of `radices` and `tabulating`.
`padding` writes the predicate, `collisions` refutes what cannot be solved, and `derivation` puts
them together.
"""
