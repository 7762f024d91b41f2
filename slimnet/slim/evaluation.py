"""Evaluating checkpoints."""

from slimnet._training.evaluation import (
    checkpoints_iterator,
    evaluate_once,
    evaluation_loop,
    wait_for_new_checkpoint,
)

__all__ = [
    "checkpoints_iterator",
    "evaluate_once",
    "evaluation_loop",
    "wait_for_new_checkpoint",
]
