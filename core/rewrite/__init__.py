"""Turning a plan into a mixed-precision model."""
