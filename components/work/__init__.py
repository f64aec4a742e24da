"""The work on one model: its plan, runs and jobs, and how they are saved. Nothing here draws."""
