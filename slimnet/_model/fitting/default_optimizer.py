"""The optimizer and the learning rates that `fit` and `shrink` use when they are given none."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.inference import training_batch_norms
from slimnet._network.layers import is_view, layers_of, readers_of
from slimnet._network.network import Network
from slimnet._ops import updates
from slimnet._ops.families import known_sizes
from slimnet._training.optimizers import AdamOptimizer
from slimnet._variables.variable import Variable

_PEAK_RATE = 0.025
# The rate rises for so many steps, within these shares of the run. Less kills deep plain networks.
_WARM_UP_STEPS, _LEAST_WARM_UP, _MOST_WARM_UP = 50, 0.03, 0.1
_FULL_RATE_INPUTS = 64
# Adam's usual 0.999 would remember gradients from before a cut for as long as a short run lasts.
_BETAS = 0.9, 0.99
# A convolution's gradient is a mean over many pixels, so it needs less averaging over steps. With
# batch norm no large step kills a unit, and a deep cut is made up for better at a higher rate.
_NORMALIZED_BETAS, _NORMALIZED_GAIN = (0.8, 0.95), 2

# Weights from elsewhere that fit the data count as trained for this many steps.
_PRESUMED_STEPS = 1_000_000
_PROBE_EXAMPLES = 256
_FITTING_LOSS_RATIO = 0.6


def fan_ins(network: Network) -> dict[str, int]:
    """Return for each variable how many of its numbers add up in one output."""
    counts = {name: math.prod(known_sizes(x)[:-1]) for name, x in network.variables.items()}
    for layer in layers_of(network):
        weights = layer.weights
        while is_view(weights.op):
            weights = weights.op.inputs[0]
        counts[weights.op.name] = layer.fan_in
    return counts


def has_only_normalized_convolutions(network: Network) -> bool:
    """Tell whether there are hidden layers, and each is a 2-D convolution with batch norm."""
    norms, layers = set(training_batch_norms(network)), layers_of(network)
    normalized: set[Operation] = set()
    readers = readers_of([network.output])
    for layer in reversed(layers):
        # A separable convolution has one batch norm for both of its parts.
        is_normalized = layer.norm in norms or normalized.issuperset(
            readers.get(layer.sums, [None])
        )
        is_planar = layer.output.shape.rank == 4 == (layer.end.shape.rank or 0)
        if is_normalized and is_planar and layer.kind != "dense":
            normalized.add(layer.op)
    products = {op for op in network.per_example if op.definition.has_flops}
    earlier = ancestors([x.op for op in products for x in op.inputs], control=False)
    hidden = products.intersection(earlier)
    return bool(hidden) and hidden <= normalized


class FanInAdam(AdamOptimizer):
    """Adam, slowed in proportion for the weights of a unit that has more than 64 inputs.

    Adam moves each weight by about the rate, and so a unit's sum by that times its number of
    inputs. Dividing by that number lets one rate serve every width, also while `shrink` cuts.
    """

    def __init__(self, rate: Tensor, is_normalized: bool, counts: dict[str, int]) -> None:
        self._fan_ins = counts
        super().__init__(rate, *(_NORMALIZED_BETAS if is_normalized else _BETAS))

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        fan_in = self._fan_ins[var.op.name]
        rate = self._lr * (_FULL_RATE_INPUTS / fan_in) if fan_in > _FULL_RATE_INPUTS else self._lr
        scalars = self._scalars(
            var, *self._get_beta_accumulators(), rate, self._beta1, self._beta2, self._epsilon
        )
        slots = self.get_slot(var, "m"), self.get_slot(var, "v")
        return updates.ApplyAdam.write(var, *slots, *scalars, grad, **attrs).op


def peak_rate(n_steps: int, n_earlier_steps: int, depth: float, is_normalized: bool) -> float:
    """Return a run's highest rate. It is lower after long training, which it must not undo.

    But however well a network was trained, it must move to make up for the share of its cost,
    `depth`, that it is to lose.
    """
    share = math.sqrt(n_steps / (n_steps + n_earlier_steps))
    gain = 1 + _NORMALIZED_GAIN * depth if is_normalized else 1
    return _PEAK_RATE * max(share * gain, depth**2)


def share_of_peak(step: int, n_steps: int) -> float:
    """Rise in a line to 1, then fall in a line to 0."""
    # The middle of the step, so that neither the first nor the last is wasted on a rate of 0.
    progress = (step + 0.5) / n_steps
    warm_up = min(max(_WARM_UP_STEPS / n_steps, _LEAST_WARM_UP), _MOST_WARM_UP)
    return min(progress / warm_up, (1 - progress) / (1 - warm_up))


def with_presumed_training(state: State, x: Array, targets: Array) -> State:
    """Decide whether weights that were set or imported are trained, or are only a start.

    They are trained if their loss is well below what it is on mismatched targets.
    """
    if not state.is_trained or state.n_steps:
        return state
    rows = np.random.default_rng(0).choice(len(x), min(len(x), _PROBE_EXAMPLES), False)
    predictor = Predictor(state)
    matched, mismatched = (
        predictor.evaluate(x[rows], targets[order])["loss"] for order in (rows, np.roll(rows, 1))
    )
    fits = matched <= _FITTING_LOSS_RATIO * mismatched
    return replace(state, is_trained=fits, n_steps=_PRESUMED_STEPS if fits else 0)
