"""Deciding each node's colour and precision, and the plan file."""
