"""The locked plan: its formats, and writing, reading and replaying it."""
