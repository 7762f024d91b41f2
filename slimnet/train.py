"""Optimizers, learning-rate schedules and checkpoints, under TensorFlow 1's names."""

from slimnet._formats.checkpoint import CheckpointReader as NewCheckpointReader
from slimnet._formats.checkpoint import checkpoint_exists
from slimnet._formats.checkpoint_state import get_checkpoint_state, latest_checkpoint, list_variables, load_checkpoint, load_variable
from slimnet._formats.events import summary_iterator
from slimnet._training.saver import Saver
from slimnet._training.clipping import clip_gradients_by_global_norm
from slimnet._training.optimizer import Optimizer
from slimnet._training.optimizers import (
    AdamOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
)

__all__ = [
    "NewCheckpointReader",
    "checkpoint_exists",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "summary_iterator",
    "Saver",
    "AdamOptimizer",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "clip_gradients_by_global_norm",
]
