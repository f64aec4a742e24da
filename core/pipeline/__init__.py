"""From a model to a written file. The command, the library and the workbench all go this way.

plan (`planning.py`) → ranges → check → fix → gate (`conversion.py`) → write (`export.py`)
"""
