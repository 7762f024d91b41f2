"""How TensorFlow lets a variable differ between replicas. Here they share every variable."""

from __future__ import annotations

import enum
from typing import Any

from slimnet._graph.replicas import current_strategy


class VariableSynchronization(enum.Enum):
    """When the replicas' copies of a variable are made equal.

    ``ON_READ`` makes a variable untrainable by default. Among several replicas, it and ``NONE``
    raise ValueError.

    Examples
    --------
    >>> sn.Variable(0.0, synchronization=sn.VariableSynchronization.ON_READ).trainable
    False
    """

    AUTO, NONE, ON_WRITE, ON_READ = range(4)


class VariableAggregation(enum.Enum):
    """How the replicas' assignments are combined. Among several, all but ``NONE`` raise ValueError.

    Examples
    --------
    >>> sn.Variable(0.0, aggregation=sn.VariableAggregation.MEAN).trainable
    True
    """

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


def is_trainable(trainable: bool | None, synchronization: Any, aggregation: Any) -> bool:
    """Settle the default of `trainable`, and refuse a variable that replicas could not share."""
    when = VariableSynchronization(synchronization or 0)
    how, strategy = VariableAggregation(aggregation or 0), current_strategy()
    is_shared = when.name in ("AUTO", "ON_WRITE") and how is VariableAggregation.NONE
    if not is_shared and strategy is not None and strategy.num_replicas_in_sync > 1:
        raise ValueError(
            f"replicas share every variable, so synchronization={when.name} with "
            f"aggregation={how.name} is not supported; assign what `strategy.reduce` gives"
        )
    return when is not VariableSynchronization.ON_READ if trainable is None else bool(trainable)
