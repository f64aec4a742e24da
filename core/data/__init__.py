"""Samples, and the files that users keep them in. Nothing here runs a model."""
