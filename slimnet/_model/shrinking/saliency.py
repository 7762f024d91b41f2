"""Scores a trained network's channels by how much its outputs depend on them, with no labels.

The gate gradients of random changes to the outputs have the mean square that says, to second
order, how far the outputs would move without each channel.
"""

from __future__ import annotations

import math
from itertools import cycle, islice

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples
from slimnet._graph.autodiff import gradients
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.units import output_shape_of, per_weight
from slimnet._model.losses.foreground import emphasis
from slimnet._model.losses.objective import Objective
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.schedule import Schedule
from slimnet._network.layers import Layer, is_derivative, layers_of
from slimnet._ops import activations, joining, random, reductions, shaping, softmax, unary

# A batch gives one sample of each score, however many examples it has.
_BATCH_SIZE, _N_BATCHES = 2, 128
# So the scores from before a cut count half as much as those after it.
_DECAY = 0.5 ** (1 / _N_BATCHES)
_N_FOR_MEANS = 64


def _random_change(objective: Objective, name: str, scored: Tensor, seed: int) -> Tensor:
    """Build a gradient whose covariance is the curvature of the distance from a teacher."""
    output = objective.outputs[name]
    noise: Tensor = random.random_normal(shaping.shape(scored), dtype=scored.dtype, seed=seed)
    is_softmax = output.classifies and output.presumed_loss.squashing == "Softmax"
    n_terms = math.prod(size or 1 for size in output.shape)
    n_terms //= (output.shape[output.class_axis] or 1) if is_softmax else 1
    noise *= math.sqrt(output.weight / n_terms)
    if output.classifies:
        logits = scored / objective.temperature(name)
        noise /= float(objective.scales.get(name, 1))
        factors = unary.sqrt(emphasis(output, scored, objective.backgrounds[name]))
        noise *= shaping.expand_dims(factors, output.class_axis) if is_softmax else factors
    # A softmax over one unit is constant, so only the distance of its logit is left.
    if is_softmax and output.shape[output.class_axis] != 1:
        chances = softmax.softmax(logits, output.class_axis)
        noise *= unary.sqrt(chances)
        noise -= chances * reductions.reduce_sum(noise, output.class_axis, True)
    elif output.classifies and not is_softmax:
        noise *= unary.sqrt(activations.sigmoid(logits) * activations.sigmoid(-logits))
    else:
        noise *= (1 / objective.scales[f"taught/{name}"]).astype(output.dtype)
    return noise


def _centred(layer: Layer, by_weights: Tensor, by_output: Tensor, means: Array) -> Tensor:
    """Build the weights' gradient as it is without their inputs' means, which a bias takes over."""
    sizes = layer.weights.sizes
    total = reductions.reduce_sum(by_output, list(range(len(by_output.shape) - 1)))
    centre = per_weight(layer, means, sizes, 0).astype(total.dtype.numpy)
    centred: Tensor = by_weights - centre * shaping.reshape(total, output_shape_of(layer, sizes))
    return centred


def observe_sensitivity(
    schedule: Schedule,
    predictor: Predictor,
    objective: Objective,
    sample: Examples,
    seed: int,
) -> None:
    """Let a schedule score the channels of a predictor's network, which its cuts have left."""
    network, outputs = predictor.network, predictor.state.outputs
    present = {layer.op.name: layer for layer in layers_of(network)}
    layers = [present[site.op.name] for site in schedule.sites]
    # No bias takes over from weights that a derivative reads too.
    turned = {x.weights for x in present.values() if is_derivative(x.op)}
    data = {
        x: x.data
        for x in layers
        if x.kind in ("dense", "convolution") and x.data is not None and x.weights not in turned
    }
    blocks = schedule.surgery.blocks
    branches = [network.graph.get_tensor_by_name(x.branch.name) for x in blocks.values()]
    found = measure_moments(predictor, [*data.values(), *branches], sample.sample(_N_FOR_MEANS, 0))
    with network.graph.as_default():
        changes = [
            _random_change(objective, name, y, seed * len(outputs) + index + 1)
            for index, (name, y) in enumerate(predictor.scored.items())
        ]
        watched, made = schedule.watched(network), [layer.output for layer in layers]
        grads = gradients([*predictor.scored.values()], [*watched, *made, *branches], changes)
        by_watched, by_others = grads[: len(watched)], grads[len(watched) :]
        by_watched[: len(layers)] = [
            _centred(x, grad, by_output, found[data[x]].mean)
            if x in data and grad is not None and by_output is not None
            else grad
            for x, grad, by_output in zip(layers, by_watched, by_others, strict=False)
        ]
        gates = joining.concat(schedule.observed(network, by_watched), 0)
        by_blocks = [
            reductions.reduce_sum(
                (x - found[x].mean.astype(x.dtype.numpy)) * (0 if g is None else g)
            )
            for x, g in zip(branches, by_others[len(layers) :], strict=True)
        ]
        both = joining.concat([gates, *(shaping.reshape(x, [1]) for x in by_blocks)], 0)
    batches = islice(cycle(sample.chunks(_BATCH_SIZE)), _N_BATCHES)
    rows = np.nan_to_num([predictor.session.run(both, predictor.feeds(x)) for x in batches])
    for observed, of_blocks in zip(*np.hsplit(rows, [rows.shape[1] - len(blocks)]), strict=True):
        schedule.observe(observed, _DECAY)
        schedule.scores[list(blocks)] += np.square(of_blocks, dtype=float)
