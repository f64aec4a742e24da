"""Saved work: its format, and its files on disk."""
