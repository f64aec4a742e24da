"""The Open page."""
