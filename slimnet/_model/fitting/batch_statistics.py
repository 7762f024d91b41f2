"""Measures the statistics that batch norm uses at inference.

A moving average lags behind the weights, and after a short run it is still near its initial value.
So none is kept: the statistics are measured on the final weights, with dropout off as it will be.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Columns, Examples
from slimnet._graph.operation import Operation
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.predictor import feeds_for, open_session
from slimnet._model.state import State
from slimnet._network import inference
from slimnet._network.naming import is_within
from slimnet._network.network import Network
from slimnet._ops import shaping

# The sample is an eighth of the data, within these bounds, so that it adds little to a short run.
_LEAST_EXAMPLES, _MAX_EXAMPLES = 2048, 4096
_LEAST_BATCH = 32
_SECONDS_TO_SETTLE = 0.25


def is_frozen(op: Operation, freeze: Sequence[str]) -> bool:
    """Tell whether an op is a batch norm that keeps its statistics, and uses them in training."""
    return op.type == inference.BATCH_NORM and is_within(inference.statistics_of(op)[0], freeze)


def _with_batch_statistics(state: State, freeze: Sequence[str]) -> Network:
    """Return the forward pass in which only batch norms are in training mode."""
    forward = state.network.forward
    return inference.switched(
        forward,
        lambda op: op.type == inference.DROPOUT or is_frozen(op, freeze),
        inference.writers(forward, forward.variables),
    )


def scores_in_training(
    state: State, batches: Iterable[Columns], freeze: Sequence[str]
) -> list[dict[str, Array]]:
    """Return what the losses read when each batch is normalized by its own statistics."""
    network = _with_batch_statistics(state, freeze)
    scored = state.scored_in(network)
    with open_session(network, state) as session:
        return [session.run(scored, feeds_for(network, columns)) for columns in batches]


def measure_statistics(
    state: State,
    examples: Examples,
    batch_size: int,
    freeze: Sequence[str],
    replicas: Replicas,
    is_hurried: bool = False,
) -> dict[str, Array]:
    """Return the mean and the variance at each batch norm, over a sample of the examples.

    In a hurry, the sample ends when someone who pressed Ctrl-C would tire of waiting.
    """
    if not inference.training_batch_norms(state.network):
        return {}
    network = _with_batch_statistics(state, freeze)
    norms = inference.training_batch_norms(network)
    n_rows = min(max(len(examples) // 8, _LEAST_EXAMPLES), _MAX_EXAMPLES)
    sample = examples.sample(n_rows, state.seed)
    # Batches of nearly equal size: a small last one would normalize the early layers badly.
    n_batches = math.ceil(len(sample) / max(2 * batch_size, _LEAST_BATCH))
    sizes = sample.batch_sizes(math.ceil(len(sample) / n_batches), is_even=True)
    batches = enumerate(sample.batches(sizes, np.random.default_rng(state.seed)))
    own, end, results = replicas.scanned(len(sizes)), time.monotonic() + _SECONDS_TO_SETTLE, []
    with open_session(network, state) as session:
        fetches = [[*op.outputs[3:5], shaping.size(op.inputs[0])] for op in norms]
        for index, batch in batches:
            if own.start <= index < own.stop:
                results.append(session.run(fetches, feeds_for(network, batch.parts[0].columns)))
                if is_hurried and time.monotonic() > end:
                    break
    results = [result for theirs in replicas.gathered(results) for result in theirs]

    samples: dict[tuple[str, str], list[list[Array]]] = {}
    for index, op in enumerate(norms):
        samples.setdefault(inference.statistics_of(op), []).extend(run[index] for run in results)
    values: dict[str, Array] = {}
    for names, parts in samples.items():
        means, variances, counts = (np.array(column, float) for column in zip(*parts, strict=True))
        mean = np.average(means, 0, counts)
        variance = np.average(variances + np.square(means - mean), 0, counts)
        with np.errstate(over="ignore"):
            values |= dict(zip(names, np.array([mean, variance], state.dtype), strict=True))
    return values
