"""Optimizers, learning-rate schedules and checkpoints, under TensorFlow 1's names."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._formats.checkpoint import CheckpointReader as NewCheckpointReader
from slimnet._formats.checkpoint import checkpoint_exists
from slimnet._formats.checkpoint_state import (
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
)
from slimnet._formats.events import summary_iterator
from slimnet._training.clipping import clip_gradients_by_global_norm
from slimnet._training.epochs import limit_epochs
from slimnet._training.moving_averages import ExponentialMovingAverage
from slimnet._training.multitask import MultitaskOptimizerWrapper
from slimnet._training.optimizer import Optimizer
from slimnet._training.optimizers import (
    AdagradOptimizer,
    AdamOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
)
from slimnet._training.saver import Saver
from slimnet._training.schedules import (
    cosine_decay,
    cosine_decay_restarts,
    exponential_decay,
    inverse_time_decay,
    linear_cosine_decay,
    natural_exp_decay,
    piecewise_constant,
    polynomial_decay,
)
from slimnet._training.schedules import piecewise_constant as piecewise_constant_decay
from slimnet._training.steps import global_step
from slimnet._variables.global_step import (
    assert_global_step,
    create_global_step,
    get_global_step,
    get_or_create_global_step,
)

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "ExponentialMovingAverage",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "MultitaskOptimizerWrapper",
    "NewCheckpointReader",
    "Optimizer",
    "RMSPropOptimizer",
    "Saver",
    "assert_global_step",
    "checkpoint_exists",
    "clip_gradients_by_global_norm",
    "cosine_decay",
    "cosine_decay_restarts",
    "create_global_step",
    "exponential_decay",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "inverse_time_decay",
    "latest_checkpoint",
    "limit_epochs",
    "linear_cosine_decay",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "natural_exp_decay",
    "piecewise_constant",
    "piecewise_constant_decay",
    "polynomial_decay",
    "summary_iterator",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
