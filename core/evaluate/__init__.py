"""Measures a plan against fp32, and calibrates the ranges of its activations."""
