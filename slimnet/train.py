"""Optimizers, learning-rate schedules and checkpoints, under TensorFlow 1's names."""

from slimnet._training.clipping import clip_gradients_by_global_norm
from slimnet._training.optimizer import Optimizer
from slimnet._training.optimizers import (
    AdamOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
)

__all__ = [
    "AdamOptimizer",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "clip_gradients_by_global_norm",
]
