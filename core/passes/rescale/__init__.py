"""Multiplies a *stretch* of the graph, a connected set of values, by a power of two so that it fits the low type.

A value with the *exponent* k is stored as 2^k times its true value. Multiplying a float by a power of two is exact, so
in fp32 the model's outputs stay the same bit for bit, unless values become subnormal.

- `laws.py` gives each op's *law*: linear equations between the exponents of its inputs and outputs.
- `stretches.py` and `system.py` solve those equations, which gives the stretches that can be scaled as one.
- `find.py` chooses their exponents from the measured ranges, and `harm.py` rejects those that would lose precision.
- `scaling.py` turns recorded exponents into edits of weights and epsilons and, as a last resort, added Muls.
"""
