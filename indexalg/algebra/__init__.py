"""What can be shown about expressions, given the ranges of indices and facts about sizes.

`simplify` has the rewrite rules, `prove` shows inequalities on a scope, and `domain` holds the
indices and sizes that a question is about. Each stands on the one before. The modules beside them
are the public calls.
"""
