"""Finds the few ordinary examples on which a deep network's activations explode.

Batch norm with stored statistics no longer bounds anything. In a MnasNet or an EfficientNet, one
image in some hundreds can grow from layer to layer until its logits are a hundred times the usual.
That answer is of no use, yet it would decide every score, regression and range.
"""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.shapes import ceil_div
from slimnet._data.examples import Examples, Indexed, count_of
from slimnet._graph.traversal import descendants
from slimnet._model.fitting.sentinels import USUAL, relative_sizes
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


def _suspects(model: Predictor, examples: Examples) -> Array:
    """Tell for each example whether an output is much larger than usual."""
    sizes = np.concatenate([
        np.transpose([
            np.square(y, dtype=float).reshape(count_of(columns), -1).mean(1)
            for y in model.scores(columns).values()
        ])
        for columns in model.chunks(examples)
    ])  # fmt: skip
    are_large: Array = (sizes > _SUSPECT**2 * np.quantile(sizes, USUAL, 0)).any(1)
    return are_large


def _exploding(model: Predictor, examples: Indexed) -> Array:
    rows = np.asarray(examples.rows)[_suspects(model, examples)]
    if not len(rows):
        return rows
    ops = [layer.op for layer in layers_of(model.network)]
    readers = [x for x in model.network.per_example if any(y.op in ops for y in x.inputs)]
    later = set(descendants(readers, model.network.per_example))
    sizes = relative_sizes(model, examples, rows)
    # A loud event is large from the first layer on.
    loudness = sizes[:, [op not in later for op in ops]].max(1, keepdims=True, initial=1)
    exploding: Array = rows[(sizes > _GROWTH * loudness).sum(1) >= _LEAST_LAYERS]
    return exploding


def exploding_rows(state: State, examples: Examples) -> list[int]:
    """Return the rows of such examples, unless they are a stream's or an output is of amounts."""
    has_amounts = any(x.loss and not x.classifies for x in state.outputs.values())
    if has_amounts or len(layers_of(state.network)) <= _LEAST_LAYERS:
        return []
    if not isinstance(examples, Indexed) or not (model := Predictor(state)).scored:
        return []
    stride = ceil_div(len(examples), _N_SCREENED)
    rows = _exploding(model, examples.only(np.asarray(examples.rows)[::stride]))
    found: list[int] = (_exploding(model, examples) if len(rows) and stride > 1 else rows).tolist()
    return found
