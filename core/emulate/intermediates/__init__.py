"""The intermediate values of fused kernels, for probes and emulation. `fused_ops.py` is the entry point."""
