"""A plan's warnings."""
