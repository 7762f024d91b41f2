"""JAX: one jitted function for the whole step, which reuses its state's buffers."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import networks
from benchmarks.networks import Conv, Dense, Lstm, Residual


def _initial(layers, channels, rng):
    """Return a tree of weights that mirrors the layers, and the width of their output."""
    tree = []
    for layer in layers:
        weights = ()
        if isinstance(layer, Residual):
            (main, width), (shortcut, _) = (_initial(part, channels, rng) for part in layer)
            weights, channels = (main, shortcut), width
        elif isinstance(layer, Lstm):
            units, width = layer.units, layer.projection or layer.units
            sizes = {"input": (channels, 4 * units), "state": (width, 4 * units)}
            sizes |= {"peepholes": (3, units)} if layer.peepholes else {}
            sizes |= {"projection": (units, width)} if layer.projection else {}
            weights = {name: rng.normal(0, units**-0.5, size) for name, size in sizes.items()}
            weights["bias"], channels = np.zeros(4 * units), width
        elif isinstance(layer, Dense | Conv):
            width = layer.width or channels
            window = (layer.taps,) * 2 if isinstance(layer, Conv) else ()
            sizes = (*window, channels if layer.width else 1, width)
            kernel = rng.standard_normal(sizes) / np.sqrt(np.prod(sizes[:-1]))
            weights, channels = (kernel, np.zeros(width), *[np.ones(width)] * bool(window)), width
        tree.append(weights)
    return tree, channels


def _lstm(layer, weights, x):
    """Scan over the first axis, with the inputs' product done for all steps at once."""

    def step(state, driven):
        h, c = state
        i, j, f, o = jnp.split(driven + h @ weights["state"], 4, 1)
        if layer.peepholes:
            i, f = i + weights["peepholes"][0] * c, f + weights["peepholes"][1] * c
        c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(j)
        h = jax.nn.sigmoid(o + weights["peepholes"][2] * c if layer.peepholes else o) * jnp.tanh(c)
        h = h @ weights["projection"] if layer.projection else h
        return (h, c), h

    first = tuple(jnp.zeros((x.shape[1], n)) for n in (len(weights["state"]), layer.units))
    (h, _), outputs = jax.lax.scan(step, first, x @ weights["input"] + weights["bias"])
    return h if layer.is_last else outputs


def _forward(layers, tree, x, statistics):
    if x.ndim == 3:
        x = x.swapaxes(0, 1)
    for layer, weights in zip(layers, tree, strict=True):
        if isinstance(layer, Residual):
            main, shortcut = (
                _forward(*pair, x, statistics) for pair in zip(layer, weights, strict=True)
            )
            x = main + shortcut
        elif isinstance(layer, Lstm):
            x = _lstm(layer, weights, x)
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
