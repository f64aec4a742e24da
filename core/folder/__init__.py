"""A model folder, as optimum or the Hub has it: several components that are planned, checked and written as one.

open (`contents.py`) → plan (`planning.py`, `plan.py`) → check (`check.py`) → fix (`fixing.py`) → write (`writing.py`)
"""
