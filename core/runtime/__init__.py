"""Where a model runs: devices, their sessions, and workers."""
