"""The internal interface under `IndexMap` and `Layout`.

A `Formula` is a map as written, and an `Analysis` is a formula on a domain, with all that follows
from it. Everything that is built on a map reads these two, through `formula_of` and `analysis_of`.
"""
