"""Loop nests as values: what a copy, a region and a listing of indices are all made of.

`nest` has the `Nest` and the ways to cut and reorder it. `listing` goes through its iterations, a
block at a time. `scanning` and `statements` turn its conditions into the bounds of written loops.
"""
