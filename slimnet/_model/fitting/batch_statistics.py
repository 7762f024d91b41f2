"""Measures the statistics that batch norm uses at inference.

A moving average lags behind the weights, and after a short run it is still near its initial value.
So none is kept: the statistics are measured on the final weights, with dropout off as it will be.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation
from slimnet._model.predictor import open_session
from slimnet._model.state import State
from slimnet._network import inference
from slimnet._network.layers import is_within
from slimnet._network.network import Network
from slimnet._ops import shaping
from slimnet._runtime._executor import Rows

# The sample is an eighth of the data, within these bounds, so that it adds little to a short run.
_LEAST_EXAMPLES, _MAX_EXAMPLES = 2048, 4096
_LEAST_BATCH = 32


def is_frozen(op: Operation, freeze: Sequence[str]) -> bool:
    """Tell whether an op is a batch norm that keeps its statistics, and uses them in training."""
    return op.type == inference.BATCH_NORM and is_within(inference.statistics_of(op)[0], freeze)


def measured(
    state: State,
    x: Array,
    batch_size: int,
    freeze: Sequence[str],
    map_batches: Callable[..., list[Any]],
) -> dict[str, Array]:
    """Return the mean and the variance at each batch norm, over a sample of the examples."""
    if not inference.training_batch_norms(state.network):
        return {}
    forward = Network(state.network.input, state.network.output, frozenset())
    network = inference.switched(
        forward,
        lambda op: op.type == inference.DROPOUT or is_frozen(op, freeze),
        inference.writers(forward, forward.variables),
    )
    norms = inference.training_batch_norms(network)
    n_rows = min(len(x), max(len(x) // 8, _LEAST_EXAMPLES), _MAX_EXAMPLES)
    rows = np.random.default_rng(state.seed).choice(len(x), n_rows, False)
    # Batches of nearly equal size: a small last one would normalize the early layers badly.
    batches = np.array_split(rows, math.ceil(len(rows) / max(2 * batch_size, _LEAST_BATCH)))
    with open_session(network, state) as session:
        fetches = [[*op.outputs[3:5], shaping.size(op.inputs[0])] for op in norms]
        results = map_batches(
            lambda batch: session.run(fetches, {network.input: Rows(x, batch)}), batches
        )

    samples: dict[tuple[str, str], list[list[Array]]] = {}
    for index, op in enumerate(norms):
        samples.setdefault(inference.statistics_of(op), []).extend(run[index] for run in results)
    values: dict[str, Array] = {}
    for names, parts in samples.items():
        means, variances, counts = (np.array(column, float) for column in zip(*parts, strict=True))
        mean = np.average(means, 0, counts)
        variance = np.average(variances + np.square(means - mean), 0, counts)
        with np.errstate(over="ignore"):
            values |= dict(zip(names, np.array([mean, variance], state.outputs.dtype), strict=True))
    return values
