"""Moving arrays between layouts: one driver, its back ends, and the plan of a copy."""
