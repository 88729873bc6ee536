"""The indices and sizes that a question is about, and what is decided or counted over them."""
