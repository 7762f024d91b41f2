"""The training loop of `fit` and `shrink`, its step, and its hooks."""
