"""Means and accuracies that build up over many runs."""

from slimnet._training.metrics import (
    aggregate_metric_map,
    aggregate_metrics,
    streaming_accuracy,
    streaming_mean,
)

__all__ = [
    "aggregate_metric_map",
    "aggregate_metrics",
    "streaming_accuracy",
    "streaming_mean",
]
