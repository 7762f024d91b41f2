"""JAX: one jitted function for the whole step, which reuses its state's buffers."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import networks


def _dense(channels, width, rng):
    return rng.standard_normal((channels, width)) / np.sqrt(channels), np.zeros(width)


def _initial(layers, channels, n_axes, rng):
    """Return a tree of weights that mirrors the layers, and the width of their output."""
    tree = []
    for layer in layers:
        weights, width = (), channels
        match layer:
            case networks.Dense(width):
                weights = _dense(channels, width, rng)
            case networks.Conv():
                width = layer.width or channels
                sizes = (*[layer.taps] * n_axes, channels if layer.width else 1, width)
                kernel, offset = _dense(np.prod(sizes[:-1]), width, rng)
                weights = kernel.reshape(sizes), offset, np.ones(width)
            case networks.Residual():
                (main, width), (other, _) = (_initial(x, channels, n_axes, rng) for x in layer[:2])
                weights = main, other
            case networks.Gate(inner):
                weights, _ = _initial(inner, channels, n_axes, rng)
            case networks.Coarser(inner):
                weights, added = _initial(inner, channels, n_axes, rng)
                width += added
            case networks.LayerNorm():
                weights = np.ones(width), np.zeros(width)
            case networks.SelfAttention():
                weights = *_dense(width, 3 * width, rng), *_dense(width, width, rng)
            case networks.Gru(width):
                weights = *_dense(channels, 3 * width, rng), _dense(width, 3 * width, rng)[0]
            case networks.Lstm(units):
                width = layer.projection or units
                sizes = {"input": (channels, 4 * units), "state": (width, 4 * units)}
                sizes |= {"peepholes": (3, units)} if layer.peepholes else {}
                sizes |= {"projection": (units, width)} if layer.projection else {}
                weights = {name: rng.normal(0, units**-0.5, size) for name, size in sizes.items()}
                weights["bias"] = np.zeros(4 * units)
        tree.append(weights)
        channels = width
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


def _gru(layer, weights, x):
    """Scan as `_lstm` does. The reset gate comes after the product, so a step has only one."""

    def step(h, driven):
        (z, r, new), (from_z, from_r, recalled) = (jnp.split(y, 3, 1) for y in (driven, h @ state))
        kept = jax.nn.sigmoid(z + from_z)
        h = kept * h + (1 - kept) * jnp.tanh(new + jax.nn.sigmoid(r + from_r) * recalled)
        return h, h

    kernel, bias, state = weights
    h, outputs = jax.lax.scan(step, jnp.zeros((x.shape[1], layer.units)), x @ kernel + bias)
    return h if layer.is_last else outputs


def _convolution(layer, weights, x, statistics):
    (kernel, offset, scale), axes = weights, "HW"[: x.ndim - 2]
    x = jax.lax.conv_general_dilated(
        x, kernel, [layer.stride] * len(axes), "SAME", rhs_dilation=[layer.dilation] * len(axes),
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=1 if layer.width else x.shape[-1],
    )  # fmt: skip
    mean, variance = (moment(x, tuple(range(x.ndim - 1))) for moment in (jnp.mean, jnp.var))
    statistics.append((mean, variance))
    return (x - mean) * (scale / jnp.sqrt(variance + 1e-3)) + offset


def _forward(layers, tree, x, statistics):
    if layers and isinstance(layers[0], networks.Lstm | networks.Gru):
        x = x.swapaxes(0, 1)
    for layer, weights in zip(layers, tree, strict=True):
        match layer:
            case networks.Dense():
                x = x @ weights[0] + weights[1]
            case networks.Conv():
                x = _convolution(layer, weights, x, statistics)
            case networks.Residual(main, other):
                x = _forward(main, weights[0], x, statistics) + _forward(
                    other, weights[1], x, statistics
                )
            case networks.Gate(inner):
                x *= jax.nn.sigmoid(_forward(inner, weights, x, statistics))[:, None, None]
            case networks.Coarser(inner):
                coarse = jax.lax.reduce_window(
                    x, -np.inf, jax.lax.max, *[(1, 2, 2, 1)] * 2, "VALID"
                )
                coarse = _forward(inner, weights, coarse, statistics)
                x = jnp.concatenate([coarse.repeat(2, 1).repeat(2, 2), x], 3)
            case networks.Activation(name):
                x = jax.nn.swish(x) if name == "swish" else jax.nn.gelu(x, approximate=False)
            case networks.LayerNorm():
                x = jax.nn.standardize(x) * weights[0] + weights[1]
            case networks.SelfAttention(heads):
                joint = (x @ weights[0] + weights[1]).reshape(*x.shape[:2], 3 * heads, -1)
                mixed = jax.nn.dot_product_attention(*jnp.split(joint, 3, 2))
                x = mixed.reshape(x.shape) @ weights[2] + weights[3]
            case networks.MeanPool():
                x = jnp.mean(x, tuple(range(1, x.ndim - 1)))
            case _:
                x = (_gru if isinstance(layer, networks.Gru) else _lstm)(layer, weights, x)
        if getattr(layer, "relu", False):
            x = jax.nn.relu(x)
    return x


def train(network, threads):
    examples, classes = network.batch()
    *axes, channels = network.example
    tree, _ = _initial(network.layers, channels, len(axes), np.random.default_rng(0))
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
