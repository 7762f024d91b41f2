"""Runs a model in inference mode, on any number of examples."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._graph.graph import Graph
from slimnet._model.state import State
from slimnet._network.inference import for_inference
from slimnet._network.network import Network
from slimnet._ops import sources
from slimnet._runtime._executor import Rows
from slimnet._runtime.session import Session

# A batch's largest tensor has about this many elements, so that it stays in the CPU's cache, or
# keeps a GPU busy.
_BATCH_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 23}
_MAX_BATCH = 512


def open_session(network: Network, state: State) -> Session:
    """Start a session on a network's graph, on a state's device and with its values."""
    session = Session(graph=network.graph)
    if state.device == "cuda":
        session._move_to_gpu()
    session._write_values({name: state.values[name] for name in network.variables})
    return session


def _rounded_up(n_examples: int) -> int:
    """Round to one of four sizes in each octave, so that a few plans serve every batch."""
    unit = 1 << max(0, n_examples.bit_length() - 3)
    return -(-n_examples // unit) * unit


class Predictor:
    """A session on the inference graph of one `State`. Several threads may share it."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._network = for_inference(state.network)
        self._session = open_session(self._network, state)
        largest = max(
            math.prod(size or 1 for size in op.outputs[0].sizes or ())
            for op in self._network.per_example
        )
        n_fitting = _BATCH_ELEMENTS[state.device] // largest
        self._batch_size = _rounded_up(min(max(n_fitting, 1), _MAX_BATCH))

    def _batches(self, x: Array) -> Iterator[tuple[slice, Array]]:
        for start in range(0, len(x), self._batch_size):
            rows = slice(start, start + self._batch_size)
            yield rows, self._run(x[rows])

    def _run(self, batch: Array) -> Array:
        n_examples, size = len(batch), _rounded_up(len(batch))
        fed = batch if size == n_examples else Rows(batch, np.arange(size) % n_examples)
        outputs: Array = self._session.run(self._network.output, {self._network.input: fed})
        return outputs if size == n_examples else outputs[:n_examples].copy()

    def predict(self, x: Array) -> Array:
        """Return the outputs for checked inputs."""
        if 0 < len(x) <= self._batch_size:
            return self._run(x)
        outputs = np.empty((len(x), *self.state.outputs.shape), self.state.outputs.dtype)
        for rows, batch in self._batches(x):
            outputs[rows] = batch
        return outputs

    def evaluate(self, x: Array, targets: Array) -> dict[str, float]:
        """Return the mean loss of checked examples, and a classifier's accuracy."""
        loss, (shape, dtype) = self.state.loss, self.state.outputs
        label_type = loss.label_type(targets, self.state.outputs)
        total, n_hits = 0.0, []
        with Session(graph=Graph()) as session:
            labels = sources.placeholder(dtypes.as_dtype(label_type), (None, *targets.shape[1:]))
            outputs = sources.placeholder(dtypes.as_dtype(dtype), (None, *shape))
            losses = loss.build(labels, outputs)
            for rows, batch in self._batches(x):
                wanted = targets[rows].astype(label_type, copy=False)
                total += session.run(losses, {labels: wanted, outputs: batch}).sum(0, float)
                if (hits := loss.hits(wanted, batch)) is not None:
                    n_hits.append(hits.mean() * len(batch))
        sums = {"loss": total, "accuracy": math.fsum(n_hits)} if n_hits else {"loss": total}
        return {name: float(value / len(x)) for name, value in sums.items()}
