"""Inversion as elimination: from the facts `f(x) = y`, learn every `x`.

`by_digits` reads what the digit map gives. For the rest, `solver` drives the rules of `rules`,
`gf2` and `deductions` over a `state`, and `piecewise` solves case by case. `padding` writes the
predicate, `collisions` refutes what cannot be solved, and `derivation` puts them together.
"""
