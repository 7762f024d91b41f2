"""Finds the few ordinary examples on which a deep network's activations explode.

Batch norm with stored statistics no longer bounds anything. In a MnasNet or an EfficientNet, one
image in some hundreds can grow from layer to layer until its logits are a hundred times the usual.
That answer is of no use, yet it would decide every score, regression and range.
"""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Columns, Examples, Screen, count_of
from slimnet._graph.traversal import descendants
from slimnet._model.fitting.outliers import USUAL, LayerSizes
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.layers import layers_of

REASON = "make the model's activations explode"
# If none of up to so many explodes, the others are not run.
_N_SCREENED = 1024
# Only examples whose outputs are so many times the usual are followed through the layers.
_SUSPECT = 2
# So many layers are so many times too large. An answer that is rightly large gets so in the last.
_LEAST_LAYERS, _GROWTH = 4, 4


def _output_sizes(model: Predictor, columns: Columns) -> Array:
    """Return each output's mean square, with a row for each example."""
    outputs, count = model.scores(columns).values(), count_of(columns)
    return np.transpose([np.square(y, dtype=float).reshape(count, -1).mean(1) for y in outputs])


def exploding(state: State, examples: Examples) -> Screen | None:
    """Return a screen for such examples, unless an output is of amounts."""
    has_amounts = any(x.loss and not x.classifies for x in state.outputs.values())
    if has_amounts or len(layers_of(state.network)) <= _LEAST_LAYERS:
        return None
    if not (model := Predictor(state)).scored:
        return None
    sample, layers = examples.sample(_N_SCREENED, 0), LayerSizes(model, examples)
    sizes = [_output_sizes(model, columns) for columns in model.chunks(sample)]
    most = _SUSPECT**2 * np.quantile(np.concatenate(sizes), USUAL, 0)
    if not any((each > most).any() for each in sizes):
        return None
    ops, varying = [layer.op for layer in layers_of(model.network)], model.network.per_example
    later = set(descendants((x for x in varying if any(y.op in ops for y in x.inputs)), varying))
    are_first = [op not in later for op in ops]

    def have_grown(sizes: Array) -> Array:
        # A loud event is large from the first layer on.
        loudness = sizes[:, are_first].max(1, keepdims=True, initial=1)
        n_grown: Array = (sizes > _GROWTH * loudness).sum(1)
        return n_grown >= _LEAST_LAYERS

    def screen(columns: Columns, known: Array | None = None) -> Array:
        sizes = _output_sizes(model, columns) if known is None else known
        return layers.confirmed(columns, (sizes > most).any(1), have_grown)

    return screen if any(map(np.any, map(screen, model.chunks(sample), sizes))) else None
