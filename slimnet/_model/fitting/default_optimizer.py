"""The optimizer and the learning rates that `fit` and `shrink` use when they are given none."""

from __future__ import annotations

import math
from typing import Any

from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import control_dependencies
from slimnet._graph.traversal import ancestors
from slimnet._model.fitting.depth import share_of_rate
from slimnet._model.fitting.exploding import at_unit_norm
from slimnet._model.fitting.orthogonal import is_worth_orthogonalizing, orthogonalized
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.units import Unit, output_shape_of
from slimnet._network.inference import training_batch_norms
from slimnet._network.layers import Layer, layers_of, readers_of
from slimnet._network.network import Network
from slimnet._network.pieces import weight_variables
from slimnet._ops import reductions, shaping, sources, updates
from slimnet._ops.families import known_sizes
from slimnet._ops.state import assign, assign_add
from slimnet._training.optimizers import AdamOptimizer
from slimnet._variables.variable import Variable

PEAK_RATE = 0.025
# The rate rises for so many steps, within these shares of the run. Less kills deep plain networks.
_WARM_UP_STEPS, _LEAST_WARM_UP, _MOST_WARM_UP = 50, 0.03, 0.1
_FALL = 0.55
_FULL_RATE_INPUTS = 64
# Adam's usual 0.999 would remember gradients from before a cut for as long as a short run lasts.
_BETAS = 0.9, 0.99
# A convolution's gradient is a mean over many pixels, so it needs less averaging over steps. With
# batch norm no large step kills a unit, and a deep cut is made up for better at a higher rate.
_NORMALIZED_BETAS, _NORMALIZED_GAIN = (0.8, 0.95), 2

# The share of its rate by which Adam moves a weight whose gradients are mostly noise.
_ORTHOGONAL_RATE = 0.35


def has_only_normalized_convolutions(network: Network) -> bool:
    """Tell whether there are hidden layers, and each is a 2-D convolution with batch norm."""
    norms, layers = set(training_batch_norms(network)), layers_of(network)
    normalized: set[Operation] = set()
    readers = readers_of(network.outputs.values())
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


class DefaultAdam(AdamOptimizer):
    """Adam, with a rate that means the same for every width and on every scale.

    Adam moves each weight by about the rate, and so a unit's sum by that times its number of
    inputs. So the weights of a unit that has more than 64 inputs are slowed in proportion.

    A variable with a `Unit` moves as it would if its layer's inputs and sums were standardized.
    Whitened convolutions, which only a model that has been cut has, take Muon's steps.
    """

    def __init__(self, rate: Tensor, network: Network, recipe: Recipe, weight_decay: float) -> None:
        is_brisk = recipe.is_recovering or has_only_normalized_convolutions(network)
        super().__init__(rate, *(_NORMALIZED_BETAS if is_brisk else _BETAS))
        self._layers, self._units = weight_variables(network), recipe.units
        self._weight_decay = weight_decay
        self._moves: dict[str, Tensor] = {}

    def update(self, grads_and_vars: list[tuple[Any, Variable]], normalizes: bool) -> Operation:
        """Build the step, perhaps on gradients that are `at_unit_norm`."""
        pairs = [(grad, var) for grad, var in grads_and_vars if grad is not None]
        if normalizes and pairs:
            self._create_slots([var for _, var in pairs])
            is_first = self._get_beta_accumulators()[0] >= self._beta1
            pairs = at_unit_norm(pairs, self._units, is_first)
        grads = {var.op.name: (grad, var) for grad, var in pairs}
        self._centred: dict[str, tuple[str, Tensor]] = {}
        for weights, layer in self._layers.items():
            unit, bias = self._units.get(weights), layer.bias_variable
            if unit and unit.centre is not None and weights in grads and bias in grads:
                # The weights turn about their inputs' means, and the bias makes up for it.
                (grad, var), (by_bias, _) = grads[weights], grads.pop(bias or "")
                centre = sources.constant(unit.centre)
                grads[weights] = grad - centre * _along_outputs(layer, by_bias, var), var
                grads[bias or ""] = by_bias, _
                self._centred[bias or ""] = weights, centre
        return self.apply_gradients(grads.values() or grads_and_vars)

    def _create_slots(self, var_list: list[Variable]) -> None:
        super()._create_slots(var_list)
        for var in var_list:
            if var.op.name in self._units:
                self._zeros_slot(var, "moved", self._name)

    def _rate_for(self, var: Variable) -> Tensor:
        layer = self._layers.get(var.op.name)
        fan_in = layer.fan_in if layer else math.prod(known_sizes(var.value())[:-1])
        rate: Tensor = self._lr
        return rate * (_FULL_RATE_INPUTS / fan_in) if fan_in > _FULL_RATE_INPUTS else rate

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        name, powers = var.op.name, self._get_beta_accumulators()
        scalars = self._scalars(
            var, *powers, self._rate_for(var), self._beta1, self._beta2, self._epsilon
        )
        slots, unit = (self.get_slot(var, "m"), self.get_slot(var, "v")), self._units.get(name)
        if self._weight_decay and name in self._layers:
            (rate,) = self._scalars(var, self._lr)
            decay = var.assign(var * (1 - rate * self._weight_decay))
            with control_dependencies([decay.op]):
                return self._moved(grad, var, slots, scalars, unit, attrs)
        return self._moved(grad, var, slots, scalars, unit, attrs)

    def _moved(
        self, grad: Tensor, var: Variable, slots: Any, scalars: Any, unit: Unit | None, attrs: Any
    ) -> Operation:
        name = var.op.name
        if unit is None:
            return updates.ApplyAdam.write(var, *slots, *scalars, grad, **attrs).op
        moved, size = self.get_slot(var, "moved"), sources.constant(unit.size)
        assert moved is not None
        grad, layer = unit.whitened(grad * size), self._layers.get(name)
        if layer and unit.whitening is not None and is_worth_orthogonalizing(layer):
            _, _, rate, beta, *_ = scalars
            momentum = assign(slots[0], grad + beta * (slots[0] - grad))
            move = orthogonalized(grad + beta * (momentum - grad)) * (-_ORTHOGONAL_RATE * rate)
        else:
            move = updates.ApplyAdam.write(moved, *slots, *scalars, grad) - moved
        move = unit.whitened(move) * size
        self._moves[name] = move
        if name in self._centred:
            weights, centre = self._centred[name]
            move -= summed_for_outputs(self._layers[weights], self._moves[weights] * centre, var)
        return assign_add(var, move).op


def _along_outputs(layer: Layer, vector: Tensor, weights: Variable) -> Tensor:
    """Shape a value for each output channel so that it broadcasts against a layer's variable."""
    return shaping.reshape(vector, output_shape_of(layer, weights.shape.as_list()))


def summed_for_outputs(layer: Layer, terms: Tensor, bias: Variable | Tensor) -> Tensor:
    """Sum terms in the shape of a layer's weights to one for each element of its bias."""
    shape = output_shape_of(layer, terms.shape.as_list())
    axes = [axis for axis, size in enumerate(shape) if size == 1]
    return shaping.reshape(reductions.reduce_sum(terms, axes), bias.shape)


def peak_rate(network: Network, cut: float = 0.0) -> float:
    """Return the highest rate of a run from scratch, that is to cut this share of the cost."""
    if has_only_normalized_convolutions(network):
        return PEAK_RATE * (1 + _NORMALIZED_GAIN * cut)
    return PEAK_RATE * share_of_rate(network)


def share_of_peak(step: int, n_steps: int, is_recovering: bool = False) -> float:
    """Rise in a line to 1, then fall in a line to 0. A recovery stays at 1 for a while."""
    # The middle of the step, so that neither the first nor the last is wasted on a rate of 0.
    progress = (step + 0.5) / n_steps
    warm_up = min(max(_WARM_UP_STEPS / n_steps, _LEAST_WARM_UP), _MOST_WARM_UP)
    return min(progress / warm_up, 1, (1 - progress) / (_FALL if is_recovering else 1 - warm_up))
