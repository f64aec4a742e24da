"""Each node's colour before overrides: what is legal, what is safe, and the op table."""
