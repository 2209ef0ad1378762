"""The way of a job, from its plan to its clean-up. One async path for worker, triggerer and command."""
