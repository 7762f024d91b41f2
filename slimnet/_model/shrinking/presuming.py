"""Knows a detector's, a mask's or a text's logits, where there is no loss and no targets.

As amounts, they would be taught little but their background. A wrong guess costs less than that:
without a softmax or a sigmoid, the numbers themselves must match too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import with_role
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.samples import sample_of
from slimnet._model.fitting.training import Training
from slimnet._model.losses.named import BinaryCrossEntropy, CrossEntropy
from slimnet._model.predictor import Predictor
from slimnet._model.signature import Output, with_losses
from slimnet._model.state import State
from slimnet._network.layers import layers_of, moved_from

# The lower quartile of the usual answer's lead, in a classifier that is sure but not saturated.
_LEAST_MARGIN, _MOST_MARGIN = 2, 20
# A map has so many numbers, and its background this share of them.
_LEAST_IN_MAP, BACKGROUND = 16, 0.8
# The logits of a language model or a tagger come from a layer, and spread so far at least.
_LEAST_SPREAD = 1.5
# A softmax ignores what its logits have in common, which stays under this share of their variance.
_MOST_IN_COMMON = 0.15
# A channel that spreads so many times as far as the usual one is a transformer's outlier feature.
_MOST_UNEQUAL = 5
_SAMPLED_ELEMENTS = 1 << 22


def _is_sparse(usual_share: float, margins: Array) -> bool:
    return bool(
        BACKGROUND < usual_share < 1 and _LEAST_MARGIN < np.quantile(margins, 0.25) < _MOST_MARGIN
    )


def _loss_for(output: Output, batches: list[Array], is_of_layer: bool = False) -> str | None:
    """Return the classifier's loss that would leave an output as these batches are, if any."""
    rows = replace(output, channel_axis=output.class_axis).rows(batches)
    if len(output.shape) > 1 and rows.shape[1] > 1:
        ordered, winners = np.partition(rows, -2, 1), np.bincount(rows.argmax(1))
        variances = rows.var(0, float)
        compete = rows.mean(1, dtype=float).var() < _MOST_IN_COMMON * variances.mean()
        compete &= variances.max() < _MOST_UNEQUAL**2 * np.median(variances)
        usual_share, margins = winners.max() / len(rows), ordered[:, -1] - ordered[:, -2]
        is_text = is_of_layer and usual_share <= BACKGROUND
        is_text &= _LEAST_SPREAD < np.sqrt(variances.mean()) < _MOST_MARGIN
        if compete and (is_text or _is_sparse(usual_share, margins)):
            return CrossEntropy.name
    return BinaryCrossEntropy.name if _is_sparse(float(np.mean(rows < 0)), -rows) else None


def _scores_boxes(output: Output, outputs: Iterable[Output]) -> bool:
    """Tell whether an output has other channels at the same places, as a detector's boxes do."""

    def places(each: Output) -> tuple[int | None, ...]:
        return tuple(np.delete(np.array(each.shape, object), each.class_axis)) if each.shape else ()

    return bool(places(output)) and any(
        places(x) == places(output) and x.shape != output.shape for x in outputs
    )


def _is_candidate(output: Output, outputs: Iterable[Output], quantize: bool) -> bool:
    """Tell whether an output is a map about which it is safe to guess."""
    is_map = math.prod(size or _LEAST_IN_MAP for size in output.shape) >= _LEAST_IN_MAP
    # In int8 a sigmoid's logits are clipped, which would ruin decibels that were taken for them.
    return is_map and (not quantize or _scores_boxes(output, outputs))


def _is_log_softmax(y: Tensor, output: Output) -> bool:
    made = moved_from(y)
    return made.op.type == "LogSoftmax" and 1 != made.shape[-1] == y.shape[output.class_axis]


def _presumed_losses(original: Predictor, training: Training, quantize: bool) -> dict[str, str]:
    """Return the name of a classifier's loss for each output that seems to be logits."""
    outputs = original.state.outputs
    given = (each.first for each in (training.examples, training.validation) if each)
    targeted = {name for first in given for name in with_role(first, "target")}
    free = [x for x in original.scored if x not in targeted and not outputs[x].loss_name]
    logs = [x for x in free if _is_log_softmax(original.network.outputs[x], outputs[x])]
    unknown = [
        x for x in free if x not in logs and _is_candidate(outputs[x], outputs.values(), quantize)
    ]
    chunks = original.chunks(sample_of(training.examples, 0)) if unknown else ()
    answers: list[dict[str, Array]] = []
    for columns in chunks:
        answers.append(original.scores(columns))
        if len(answers) * max(x.size for x in answers[0].values()) > _SAMPLED_ELEMENTS:
            break
    sums = {layer.sums for layer in layers_of(original.network)} if unknown else ()
    found = {
        x: _loss_for(outputs[x], [y[x] for y in answers], moved_from(original.scored[x]) in sums)
        for x in unknown
    }
    found |= dict.fromkeys(logs, CrossEntropy.name)
    return {name: loss for name, loss in found.items() if loss}


def presume_losses(original: Predictor, training: Training, quantize: bool) -> Predictor:
    """Give a run's state the losses that it seems to have, and return its predictor."""
    losses = training.replicas.once(partial(_presumed_losses, original, training, quantize))
    if not losses:
        return original
    training.state = replace(training.state, outputs=with_losses(training.state.outputs, losses))
    return Predictor(training.state)


def as_judged(given: State, state: State) -> dict[str, Output]:
    """Return the outputs that count. A row is no map, and may as well be one of many classes."""
    outputs = {name: x for name, x in state.outputs.items() if x.is_float and x.weight}
    rows = {name: x for name, x in given.outputs.items() if name in outputs and len(x.shape) == 1}
    return outputs | {x: rows[x] for x in rows if isinstance(outputs[x].loss, BinaryCrossEntropy)}


def with_outputs_of(given: State, state: State) -> State:
    """Take back what a run has presumed or added, so that later targets still decide."""
    tensors = {name: state.network.outputs[name] for name in given.outputs}
    outputs = {
        name: replace(state.outputs[name], loss=output.loss, weight=output.weight)
        for name, output in given.outputs.items()
    }
    return replace(state, network=replace(state.network, outputs=tensors), outputs=outputs)
