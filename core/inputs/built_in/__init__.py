"""Halfwise's own inputs, which are made to provoke overflow. `choose.py` is the entry point."""
