"""The CPU kernels, the loop that runs them, and its threads."""
