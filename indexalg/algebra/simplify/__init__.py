"""The rewrite rules, by subject, and the knowledge that they may use."""
