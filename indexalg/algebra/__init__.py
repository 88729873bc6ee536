"""What can be shown about expressions, given the ranges of indices and facts about sizes.

`knowledge` holds the facts and bounds an expression by numbers; `prover` and `scope` prove
inequalities and give bounds in terms of sizes; `division`, `bitwise` and `recombine` are the
rewrite rules; `rewriting`, `predicates` and `cases` put them to work. A `domain` is the set of
indices that a question is about, at the `sizes` that are allowed.
"""
