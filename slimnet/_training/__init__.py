"""Optimizers, clipping and the loops around them."""
