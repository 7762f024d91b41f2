"""Small networks of floats with every kind of layer that has an integer form, and random ones."""

import functools

import numpy as np

import slimnet as sn
from slimnet import slim
from slimnet.nn import rnn_cell

IMAGE, SERIES = (8, 8, 3), (9, 4)


def head(x):
    return slim.fully_connected(slim.flatten(x), 5, None, scope="out")


def residual(x):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(x, 8, 3, scope="stem")
        x = sn.nn.relu(x + slim.conv2d(x, 8, 3, activation_fn=None, scope="block"))
    return head(sn.reduce_mean(slim.max_pool2d(x, 2), [1, 2]))


def mobile(x):
    x = slim.conv2d(x, 8, 3, stride=2, activation_fn=sn.nn.hard_swish)
    x = slim.separable_conv2d(x, 12, 3, depth_multiplier=2, activation_fn=sn.nn.relu6)
    gate = slim.conv2d(sn.reduce_mean(x, [1, 2], True), 12, 1, activation_fn=sn.sigmoid)
    return sn.nn.softmax(10 * head(slim.conv2d(x * gate, 6, 1, activation_fn=sn.nn.swish)))


def unet(x):
    skip = slim.conv2d(x, 6, 3, activation_fn=sn.nn.leaky_relu)
    low = slim.conv2d(slim.avg_pool2d(skip, 2), 8, 3, rate=2)
    up = slim.conv2d_transpose(low, 4, 3, stride=2), sn.image.resize_bilinear(low, (8, 8))
    x = sn.concat([skip, *up, sn.image.resize_nearest_neighbor(low, (8, 8))], 3)
    return slim.conv2d(x, 2, 1, activation_fn=None)


def grouped(x):
    x = slim.conv2d(sn.pad(x, [(0, 0), (1, 2), (2, 0), (0, 0)]), 8, 3, padding="VALID")
    filters = sn.get_variable("filters", (3, 3, 4, 6))
    return head(sn.tanh(sn.nn.grouped_conv2d(x, filters, 2, strides=2, padding="SAME")))


def series(x):
    x = slim.conv1d(x, 8, 3, normalizer_fn=slim.batch_norm)
    return head(sn.reduce_max(slim.conv1d(x, 8, 3, rate=2, activation_fn=sn.nn.elu), 1))


def recurrent(cell):
    return lambda x: head(sn.nn.dynamic_rnn(cell(), x, dtype=sn.float32)[0][:, -1])


def bidirectional(x):
    cells = rnn_cell.LSTMCell(6), rnn_cell.LSTMCell(6)
    both, _ = sn.nn.bidirectional_dynamic_rnn(*cells, x, dtype=sn.float32)
    return head(sn.concat(both, 2))


def encoder(x):
    x = slim.fully_connected(x, 16, None)
    x += slim.multi_head_attention(slim.layer_norm(x, begin_norm_axis=-1), 2)
    return head(sn.reduce_mean(x + slim.fully_connected(x, 16, sn.nn.gelu), 1))


def decoder(ids):
    x = slim.embedding(ids, 20, 16)
    x += slim.multi_head_attention(3 * x, 2, causal=True)
    return head(slim.multi_head_attention(3 * x, 2, mask=ids > 4))


def slopes(x):
    x = slim.conv2d(x, 6, 3, activation_fn=None)
    x = sn.nn.relu(x) + sn.get_variable("slopes", (6,)) * sn.minimum(x, 0.0)
    return head(x / (2 + sn.reduce_mean(sn.abs(x), [1, 2], True)))


def words(ids):
    return head(sn.reduce_mean(slim.conv1d(slim.embedding(ids, 20, 8), 8, 3), 1))


NETWORKS = {
    "dense": (lambda x: head(slim.fully_connected(x, 16)), (6,)),
    "residual": (residual, IMAGE),
    "mobile": (mobile, IMAGE),
    "unet": (unet, IMAGE),
    "grouped": (grouped, IMAGE),
    "series": (series, SERIES),
    "lstm": (recurrent(lambda: rnn_cell.LSTMCell(8)), SERIES),
    "bidirectional": (bidirectional, SERIES),
    "gru": (recurrent(lambda: rnn_cell.GRUCell(8)), (3, 4)),
    "encoder": (encoder, SERIES),
    "slopes": (slopes, IMAGE),
    "decoder": (decoder, sn.Input((7,), "int32")),
    "words": (words, sn.Input((7,), "int32")),
}


def examples(shape, n_examples, seed=0):
    rng = np.random.default_rng(seed)
    if isinstance(shape, sn.Input):
        return rng.integers(20, size=(n_examples, *shape.shape), dtype=np.int32)
    # Each example has levels of its own, so that a mean over its places tells it from others.
    levels = rng.normal(size=(n_examples, *[1] * (len(shape) - 1), shape[-1]))
    return np.float32(levels + rng.normal(size=(n_examples, *shape)))


@functools.cache
def quantized(name):
    """Return a model, its int8 form, and examples that neither has seen."""
    network, shape = NETWORKS[name]
    model = sn.Model(network, shape, loss=None if name == "mobile" else "mse", seed=0)
    return model, model.quantize(examples(shape, 128)), examples(shape, 32, seed=1)


def decibels(found, wanted):
    """Return the signal-to-noise ratio."""
    return 10 * np.log10(wanted.var(0).mean() / np.mean(np.square(found - wanted)))


def random_network(seed):
    """Return a network on `IMAGE` that is a few random blocks, each on any earlier result."""

    def network(x):
        rng = np.random.default_rng(seed)

        def one_of(*options):
            return options[rng.integers(len(options))]

        def settings():
            functions = None, sn.nn.relu, sn.nn.relu6, sn.tanh, sn.sigmoid, sn.nn.leaky_relu
            return {
                "activation_fn": one_of(*functions, sn.nn.swish, sn.nn.hard_swish, sn.nn.softplus),
                "normalizer_fn": one_of(None, slim.batch_norm),
            }

        def convolution(x, width=None, **more):
            return slim.conv2d(x, width or one_of(3, 8, 13), one_of(1, 3), **settings(), **more)

        def like(x):
            return one_of(
                convolution(x, x.shape[3]), *(y for y in made if y.shape[1:] == x.shape[1:])
            )

        blocks = [
            convolution,
            lambda x: convolution(x, stride=2),
            lambda x: convolution(x, rate=2),
            lambda x: slim.separable_conv2d(x, None, 3, stride=one_of(1, 2), **settings()),
            lambda x: slim.conv2d_transpose(x, 4, one_of(2, 3), stride=2, **settings()),
            lambda x: one_of(slim.max_pool2d, slim.avg_pool2d)(x, one_of(2, 3), padding="SAME"),
            lambda x: one_of(sn.add, sn.multiply, sn.maximum)(x, like(x)),
            lambda x: x - convolution(x, x.shape[3]),
            lambda x: sn.concat([x, like(x)], one_of(1, 3)),
            lambda x: x * sn.sigmoid(sn.reduce_mean(x, [1, 2], True)),
            lambda x: sn.pad(x, [(0, 0), (1, 0), (1, 2), (0, one_of(0, 2))]),
            lambda x: sn.image.resize_bilinear(x, (6, 10), half_pixel_centers=True),
            lambda x: slim.batch_norm(x * 3 + 1, scale=True, activation_fn=sn.nn.relu),
            lambda x: sn.transpose(x, [0, 2, 1, 3])[:, ::-1],
        ]
        made = [convolution(x)]
        for _ in range(6):
            made.append(one_of(*blocks)(one_of(made[-1], made[-1], *made[-3:])))
        return one_of(lambda y: y, sn.nn.softmax, sn.sigmoid)(head(made[-1]))

    return network
