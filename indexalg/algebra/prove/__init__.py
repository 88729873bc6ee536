"""Show a claim on a scope: by intervals, by a search over cases, by listing, or by z3."""
