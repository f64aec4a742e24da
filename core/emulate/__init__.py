"""Runs a mixed model: by emulation on the CPU, or as a real file on a device."""
