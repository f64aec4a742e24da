"""Inputs, devices, emulation, error, latency and ranges."""
