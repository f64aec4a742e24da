"""Emulation one segment at a time, which bounds memory and lets candidates share work. See `emulation.py`."""
