"""Runs a model in inference mode, on any number of examples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Columns, Examples, with_role
from slimnet._deploy.exporting.integers import with_integer_layers
from slimnet._deploy.frozen import freeze
from slimnet._graph.operation import Tensor
from slimnet._model.state import State
from slimnet._network.inference import for_inference
from slimnet._network.network import Network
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


def feeds_for(network: Network, columns: Columns) -> dict[Tensor, Array]:
    """Return what feeds a batch's inputs to a network."""
    return {network.inputs[name]: x for name, x in with_role(columns, "input").items()}


def _in_integers(
    network: Network, state: State, others: Mapping[str, Tensor]
) -> tuple[Network, dict[str, Tensor]]:
    """Return the integer network of a quantized one, and what it has for some other tensors."""
    outputs = [*network.outputs.values(), *others.values()]
    frozen = with_integer_layers(freeze([*network.inputs.values()], outputs, state.values))
    ends = iter((*frozen.inputs, *frozen.outputs))
    named = [{name: next(ends) for name in x} for x in (network.inputs, network.outputs, others)]
    return Network(named[0], named[1], frozenset(), sizes=network.sizes), named[2]


def _rounded_up(n_examples: int) -> int:
    """Round to one of four sizes in each octave, so that a few plans serve every batch."""
    unit = 1 << max(0, n_examples.bit_length() - 3)
    return -(-n_examples // unit) * unit


def _batch_size(network: Network, device: str) -> int:
    largest = max(
        math.prod(size or 1 for size in op.outputs[0].sizes or ()) for op in network.per_example
    )
    return _rounded_up(min(max(_BATCH_ELEMENTS[device] // largest, 1), _MAX_BATCH))


class Predictor:
    """A session on the inference graph of one `State`. Several threads may share it.

    Attributes
    ----------
    outputs : list of Tensor
        In the order of the state's.
    only_input : Tensor or None
        The input, if there is just one and its shape is all that there is to check.
    scored : dict of Tensor
        For each output of floats, what its loss reads.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        network = for_inference(state.network)
        self.scored = state.scored_in(network)
        if state.is_quantized:
            # Only the CPU has integer kernels.
            state = replace(state, device="cpu")
            network, self.scored = _in_integers(network, state, self.scored)
        self.network, self.session = network, open_session(network, state)
        self._inputs, self.outputs = list(network.inputs.values()), list(network.outputs.values())
        is_plain = len(self._inputs) == 1 and not state.index_inputs
        self.only_input = self._inputs[0] if is_plain else None

        @lru_cache(64)
        def batch_size_at(*shapes: tuple[int, ...]) -> int:
            sizes = dict(zip(network.inputs, shapes, strict=True))
            return _batch_size(network.at_batch_size(1, sizes), state.device)

        self._batch_size_at = batch_size_at
        is_open = any(None in each.shape for each in state.inputs.values())
        self._batch_size = 0 if is_open else _batch_size(network, state.device)

    def batch_size(self, inputs: Iterable[Array]) -> int:
        """Return how many such examples to run at once."""
        return self._batch_size or self._batch_size_at(*(x.shape[1:] for x in inputs))

    def _run(self, fetches: list[Tensor], inputs: list[Array]) -> list[Array]:
        n_examples = len(inputs[0])
        if (size := _rounded_up(n_examples)) == n_examples:
            return self.session.run(fetches, dict(zip(self._inputs, inputs, strict=False)))  # type: ignore[no-any-return]
        rows = np.arange(size) % n_examples
        feeds = {tensor: Rows(x, rows) for tensor, x in zip(self._inputs, inputs, strict=True)}
        return [y[:n_examples].copy() for y in self.session.run(fetches, feeds)]

    def run(self, fetches: list[Tensor], inputs: list[Array]) -> list[Array]:
        """Compute tensors that have a row for each example, from checked inputs in their order."""
        n_examples, size = len(inputs[0]), self._batch_size or self.batch_size(inputs)
        if 0 < n_examples <= size:
            return self._run(fetches, inputs)
        if not n_examples:
            blank = [np.zeros((1, *x.shape[1:]), x.dtype) for x in inputs]
            return [y[:0] for y in self._run(fetches, blank)]
        results: list[Array] = []
        for start in range(0, n_examples, size):
            batch = self._run(fetches, [x[start : start + size] for x in inputs])
            results = results or [np.empty((n_examples, *y.shape[1:]), y.dtype) for y in batch]
            for result, y in zip(results, batch, strict=True):
                result[start : start + size] = y
        return results

    def feeds(self, columns: Columns) -> dict[Tensor, Array]:
        """Return what feeds a batch to `session`."""
        return feeds_for(self.network, columns)

    def scores(self, columns: Columns) -> dict[str, Array]:
        """Return what the losses read, by output."""
        inputs = list(with_role(columns, "input").values())
        return dict(zip(self.scored, self.run(list(self.scored.values()), inputs), strict=True))

    def chunks(self, examples: Examples) -> Iterator[Columns]:
        """Yield examples in batches of the size that suits the network."""
        return examples.chunks(self.batch_size(with_role(examples.first, "input").values()))

    def predict(
        self, examples: Examples, wanted: Mapping[str, Tensor] | None = None
    ) -> Mapping[str, Array]:
        """Return each output, or else each of some tensors, for all the examples."""
        wanted = wanted or self.network.outputs
        whole: Iterable[Columns]
        if isinstance(examples, Arrays) and isinstance(examples.rows, range):
            whole = [examples.columns]
        else:
            whole = self.chunks(examples)
        chunks = (list(with_role(chunk, "input").values()) for chunk in whole)
        results = zip(*(self.run([*wanted.values()], inputs) for inputs in chunks), strict=True)
        joined = {}
        for name, parts in zip(wanted, results, strict=True):
            if len(shapes := {part.shape[1:] for part in parts}) > 1:
                raise ValueError(
                    f"the batches give {name!r} the shapes {sorted(shapes)!s:.100}, which make no "
                    "one array; predict each batch by itself"
                )
            joined[name] = np.concatenate(parts) if len(parts) > 1 else parts[0]
        return joined
