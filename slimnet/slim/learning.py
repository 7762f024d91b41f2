"""Slim's training loop, and the steps that it takes."""

from slimnet._training.loop import train
from slimnet._training.steps import (
    GANTrainOps,
    GANTrainSteps,
    get_sequential_train_steps,
    train_step,
)
from slimnet._training.train_op import (
    add_gradients_summaries,
    clip_gradient_norms,
    create_train_op,
    multiply_gradients,
)

__all__ = [
    "GANTrainOps",
    "GANTrainSteps",
    "add_gradients_summaries",
    "clip_gradient_norms",
    "create_train_op",
    "get_sequential_train_steps",
    "multiply_gradients",
    "train",
    "train_step",
]
