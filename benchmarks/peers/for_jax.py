"""JAX: one jitted function for the whole step, which reuses its state's buffers."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import networks
from benchmarks.networks import Conv, Dense, Residual


def _initial(layers, channels, rng):
    """Return a tree of weights that mirrors the layers, and the width of their output."""
    tree = []
    for layer in layers:
        weights = ()
        if isinstance(layer, Residual):
            (main, width), (shortcut, _) = (_initial(part, channels, rng) for part in layer)
            weights, channels = (main, shortcut), width
        elif isinstance(layer, Dense | Conv):
            width = layer.width or channels
            window = (layer.taps,) * 2 if isinstance(layer, Conv) else ()
            sizes = (*window, channels if layer.width else 1, width)
            kernel = rng.standard_normal(sizes) / np.sqrt(np.prod(sizes[:-1]))
            weights, channels = (kernel, np.zeros(width), *[np.ones(width)] * bool(window)), width
        tree.append(weights)
    return tree, channels


def _forward(layers, tree, x, statistics):
    for layer, weights in zip(layers, tree, strict=True):
        if isinstance(layer, Residual):
            main, shortcut = (
                _forward(*pair, x, statistics) for pair in zip(layer, weights, strict=True)
            )
            x = main + shortcut
        elif isinstance(layer, Dense):
            x = x @ weights[0] + weights[1]
        elif isinstance(layer, Conv):
            x = jax.lax.conv_general_dilated(
                x,
                weights[0],
                [layer.stride] * 2,
                "SAME",
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=1 if layer.width else x.shape[-1],
            )
            statistics.append((jnp.mean(x, (0, 1, 2)), jnp.var(x, (0, 1, 2))))
            x = (x - statistics[-1][0]) * (
                weights[2] / jnp.sqrt(statistics[-1][1] + 1e-3)
            ) + weights[1]
        else:
            x = jnp.mean(x, (1, 2))
        if getattr(layer, "relu", isinstance(layer, Residual)):
            x = jax.nn.relu(x)
    return x


def train(network, threads):
    examples, classes = network.batch()
    tree, _ = _initial(network.layers, network.example[-1], np.random.default_rng(0))
    tree = jax.tree.map(lambda array: jnp.asarray(array, "float32"), tree)

    def loss_and_statistics(tree, x, y):
        statistics = []
        logits = _forward(network.layers, tree, x, statistics)
        return -jnp.mean(jax.nn.log_softmax(logits)[jnp.arange(len(y)), y]), statistics

    def advance(state, x, y):
        tree, velocity, moving = state
        (loss, statistics), grads = jax.value_and_grad(loss_and_statistics, has_aux=True)(
            tree, x, y
        )
        norm = jnp.sqrt(sum(jnp.vdot(grad, grad) for grad in jax.tree.leaves(grads)))
        factor = jnp.minimum(networks.CLIP_NORM / norm, 1)
        velocity = jax.tree.map(lambda v, g: networks.MOMENTUM * v + factor * g, velocity, grads)
        tree = jax.tree.map(lambda w, v: w - networks.LEARNING_RATE * v, tree, velocity)
        moving = jax.tree.map(lambda old, new: old + 0.1 * (new - old), moving, statistics)
        return [tree, velocity, moving], loss

    compiled = jax.jit(advance, donate_argnums=0)
    moving = loss_and_statistics(tree, examples, classes)[1]
    state = [tree, jax.tree.map(jnp.zeros_like, tree), moving]

    def step():
        state[:], loss = compiled(state, examples, classes)
        return float(loss)

    return step
