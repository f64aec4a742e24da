"""Self-contained measuring jobs, and the worker process that runs them."""
