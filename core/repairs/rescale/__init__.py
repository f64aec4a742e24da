"""Runs a stretch of the graph at a power of two times its true values, so that they fit the low type.

A value with the *exponent* k is stored as 2^k times itself. Floats multiply by a power of two without rounding, so in
fp32 the model's outputs stay the same bit for bit, short of subnormal values.

- `laws.py` says what each op demands of the exponents around it.
- `system.py` solves those demands, which leaves the stretches that can be scaled as one.
- `find.py` chooses their exponents from the measured ranges, and `harm.py` says where that would cost digits.
- `scaling.py` turns recorded exponents into edits of weights, epsilons and, as a last resort, added Muls.
"""
