"""Expressions read as digits of iterators.

`digits` knows which digit of which number an atom is, and where a sum can be cut. `digit_map` is
the table of a map's digits, which detection, the inverse, the padding and the repacking plan read.
The `shape_rule` stands apart, because it is frozen and reads a map as written. `extremes` finds
the greatest value where intervals do not.
"""
