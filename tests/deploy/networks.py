"""Small networks that between them hold every op that a model can have at inference."""

import numpy as np

import slimnet as sn
from slimnet import slim
from slimnet._ops import gated, grouped, padded_pool, resize

IMAGE, SEQUENCE, ROW = (7, 6, 4), (5, 3), (6,)
cells = sn.nn.rnn_cell


def weights(*shape):
    return sn.Variable(sn.random_normal(shape, stddev=0.4))


def resnet(x):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(x, 8, 3, scope="stem")
        inner = slim.conv2d(x, 6, 3, stride=2, scope="inner")
        main = slim.conv2d(inner, 12, 3, activation_fn=None, scope="outer")
        x = sn.nn.relu(main + slim.conv2d(x, 12, 1, 2, activation_fn=None, scope="shortcut"))
    x = slim.dropout(sn.reduce_mean(x, [1, 2]))
    return slim.fully_connected(x, 3, activation_fn=None, scope="logits")


def mobile(x):
    x = slim.separable_conv2d(x, None, 3, 2, 2, normalizer_fn=slim.batch_norm, scope="depthwise")
    x = slim.separable_conv2d(slim.batch_norm(x), 5, 3, 1, rate=2, activation_fn=sn.nn.relu6)
    return slim.fully_connected(slim.flatten(slim.avg_pool2d(x, 2, 1, "SAME")), 3, None)


def unet(x):
    down = slim.max_pool2d(slim.conv2d(x[:, :6], 4, 3, rate=2), 3, 2, "SAME")
    up = slim.conv2d_transpose(down, 3, 3, 2, normalizer_fn=slim.batch_norm)
    return slim.conv2d(sn.concat([up, x[:, 1:]], 3), 2, 1, activation_fn=None)


def transposed(padding, size, **options):
    def network(x):
        sizes = sn.stack([sn.shape(x)[0], *size, 3])
        return sn.nn.conv2d_transpose(x, weights(3, 2, 3, 4), sizes, padding=padding, **options)

    return network


def last_step(make_cell, **options):
    return lambda x: sn.nn.dynamic_rnn(make_cell(), x, dtype=sn.float32, **options)[0][:, -1]


def full_cell():
    return cells.LSTMCell(6, use_peepholes=True, cell_clip=0.3, num_proj=4, proj_clip=0.1)


def static_stack(x):
    stack = cells.MultiRNNCell([full_cell(), cells.BasicLSTMCell(3)])
    return sn.nn.static_rnn(stack, sn.unstack(x, axis=1), dtype=sn.float32)[0][-1]


def bidirectional(x):
    both, states = sn.nn.bidirectional_dynamic_rnn(full_cell(), full_cell(), x, dtype=sn.float32)
    return sn.concat([*both, states[0].h[:, None] + both[0], states[1].h[:, None] * both[1]], 2)


def with_lengths(x):
    lengths = sn.reduce_sum(sn.cast(x[:, :, 0] > 0, sn.int32), 1)
    y, state = sn.nn.dynamic_rnn(full_cell(), x, lengths, dtype=sn.float32)
    return sn.concat([slim.flatten(y), *state], 1)


def side_by_side(*functions):
    return lambda x: sn.concat([slim.flatten(sn.cast(f(x), sn.float32)) for f in functions], 1)


def of_positive(*functions):
    return lambda x: side_by_side(*functions)(abs(x) + 0.1)


def of_pairs(*functions):
    return side_by_side(*(lambda x, f=f: f(x, x[:, ::-1]) for f in functions))


def reductions(*functions):
    return side_by_side(
        *(lambda x, f=f, a=a: f(x, a)[..., None] for f in functions for a in (1, -1))
    )


def ids(x, n_words):
    return sn.cast(sn.minimum(abs(x) * n_words / 2, n_words - 1), sn.int32)


def language_model(x):
    table = weights(11, 4)
    y = slim.layer_norm(sn.nn.embedding_lookup(table, ids(x, 11)) + weights(6, 4))
    y = slim.fully_connected(y, 4, scope="hidden")
    return sn.matmul(sn.reduce_mean(y, 1), table, transpose_b=True) / sn.Variable(1.0)


def transformer(x):
    x = slim.fully_connected(x, 6, None)
    x += slim.multi_head_attention(slim.layer_norm(x, begin_norm_axis=-1), 3, causal=True)
    seen = x[:, None, None, 1:, 0] > 0
    x += slim.multi_head_attention(x, 2, 4, memory=x[:, 1:], mask=seen, scope="across")
    x *= sn.rsqrt(sn.reduce_mean(x * x, -1, True) + 1e-6) * weights(6)
    return slim.fully_connected(x, 4, sn.nn.gelu)


def tied(x):
    matrix, filters, taps = weights(4, 3), weights(3, 3, 4, 4), weights(2, 4, 4)
    y = sn.nn.conv2d(x, filters, 1, "SAME")
    y = sn.reduce_mean(sn.nn.conv2d_transpose(sn.tanh(y), filters, sn.shape(x), 1), 1)
    y = sn.nn.conv1d(sn.tanh(sn.nn.conv1d(y, taps, 1, "SAME")), taps, 1, "SAME")[:, 0]
    return slim.batch_norm(sn.tanh(y @ matrix) @ sn.transpose(matrix))


def siamese(x):
    def branch(x):
        x = slim.layer_norm(slim.fully_connected(x, 4, scope="dense"), scope="norm")
        return last_step(lambda: cells.LSTMCell(3, use_peepholes=True))(x)

    with sn.variable_scope("branch", reuse=sn.AUTO_REUSE):
        return branch(x[:, :3]) - branch(x[:, 2:])


def with_class_token(x):
    token = sn.broadcast_to(weights(1, 1, 3), [sn.shape(x)[0], 1, 3])
    y = slim.fully_connected(sn.concat([token, x], 1), 4, trainable=False, scope="frozen")
    return slim.fully_connected(slim.flatten(y * np.float32([1, 2, 4, 3])), 2, None)


def detector(x):
    grid = np.stack(np.mgrid[:7, :6], -1).astype(np.float32)
    y = slim.conv2d(slim.conv2d(slim.batch_norm(x, scale=True), 4, 3), 2, 1, activation_fn=None)
    return sn.reshape((y + grid) * 8, [sn.shape(x)[0], -1])


def gated_pixels(x):
    x = slim.conv2d(x, 6, 3, biases_initializer=None)
    gate = slim.fully_connected(sn.reduce_mean(x, [1, 2]), 6, sn.sigmoid, biases_initializer=None)
    return sn.nn.softmax(x * gate[:, None, None])


def sequence_cnn(x):
    x = slim.conv1d(x, 4, 2, rate=2, normalizer_fn=slim.batch_norm, scope="first")
    return slim.fully_connected(x, 3, normalizer_fn=slim.batch_norm, scope="second") @ weights(3, 2)


def learned_state(x):
    first = [sn.tile(weights(1, 4), [sn.shape(x)[0], 1]) for _ in range(2)]
    return sn.nn.dynamic_rnn(cells.LSTMCell(4), x, initial_state=cells.LSTMStateTuple(*first))[0]


PADS = [[0, 0], [2, 1], [0, 1], [0, 0]]
NETWORKS = {
    "resnet": (resnet, IMAGE),
    "mobile": (mobile, IMAGE),
    "unet": (unet, IMAGE),
    "identity": (lambda x: x, ROW),
    "explicit padding": (lambda x: sn.nn.conv2d(x, weights(3, 2, 4, 5), [2, 1], PADS), IMAGE),
    "uneven depthwise": (
        lambda x: sn.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 1, 1], "SAME"),
        IMAGE,
    ),
    "grouped": (lambda x: grouped.grouped_conv2d(x, weights(3, 3, 2, 6), 2, 2, "SAME") + 1, IMAGE),
    "transposed valid": (transposed("VALID", (16, 13), strides=2), IMAGE),
    "transposed dilated": (transposed("SAME", (7, 6), strides=1, dilations=2), IMAGE),
    "transposed explicit": (transposed(PADS, (12, 11), strides=2), IMAGE),
    "padded pool": (lambda x: padded_pool.padded_max_pool(x, 3, 2, [[1, 1], [2, 0]]), IMAGE),
    "resize": (
        side_by_side(*(
            lambda x, m=method, c=corners: resize.resize(x, [11, 4], m, *c)
            for method in ("bilinear", "nearest")
            for corners in ((False, False), (True, False), (False, True))
        )),
        IMAGE,
    ),
    "layer norm": (lambda x: slim.layer_norm(slim.fully_connected(x, 4)), SEQUENCE),
    "transformer": (transformer, SEQUENCE),
    "activations": (
        side_by_side(
            sn.nn.relu6, sn.nn.elu, sn.nn.selu, sn.nn.leaky_relu, sn.nn.softplus, sn.nn.softsign,
            sn.nn.swish, sn.sigmoid, sn.tanh, sn.nn.softmax, sn.nn.log_softmax, gated.hard_swish,
            gated.gelu, lambda x: gated.gelu(x, True), lambda x: sn.nn.l2_normalize(x, 1),
        ),
        ROW,
    ),
    "functions": (
        side_by_side(
            sn.negative, sn.abs, sn.sign, sn.square, sn.exp, sn.expm1, sn.floor, sn.ceil, sn.round,
            sn.erf, sn.erfc, sn.sin, sn.cos, sn.zeros_like, sn.ones_like, sn.is_nan, sn.is_inf,
            sn.is_finite, sn.stop_gradient, lambda x: sn.check_numerics(x, "x"),
            lambda x: sn.cumsum(x, 1, True),
            of_positive(sn.sqrt, sn.rsqrt, sn.log, sn.log1p, sn.reciprocal, lambda x: x**1.5),
        ),
        ROW,
    ),
    "trigonometry": (
        lambda x: side_by_side(
            sn.tan, sn.asin, sn.acos, sn.atan, sn.sinh, sn.cosh, sn.asinh, sn.atanh,
            lambda x: sn.acosh(x + 2), lambda x: sn.atan2(x, x[:, ::-1]),
        )(0.9 * sn.tanh(x)),
        ROW,
    ),
    "pairs": (
        of_pairs(
            sn.subtract, sn.multiply, sn.maximum, sn.minimum, sn.squared_difference, sn.equal,
            sn.not_equal, sn.less, sn.less_equal, sn.greater, sn.greater_equal,
            lambda a, b: a / (abs(b) + 1), lambda a, b: a // (abs(b) + 1),
            lambda a, b: a % (abs(b) + 1), lambda a, b: sn.div_no_nan(a, sn.round(b)),
            lambda a, b: sn.add_n([a, b, a]), lambda a, b: ~(a > 0) & (b > 0) | (a > 1),
            lambda a, b: sn.where(a > b, a, b), lambda a, b: sn.where(a[:, 0] > 0, a, b),
            lambda a, b: sn.where_v2(a > b, a, 2.0),
        ),
        ROW,
    ),
    "reductions": (
        reductions(
            sn.reduce_sum, sn.reduce_mean, sn.reduce_prod, sn.reduce_max, sn.reduce_min, sn.argmax,
            sn.argmin, sn.reduce_logsumexp, lambda x, a: sn.reduce_all(x > -1, a),
            lambda x, a: sn.reduce_any(x > 1, a), lambda x, a: sn.one_hot(sn.argmax(x, a), 5),
        ),
        SEQUENCE,
    ),
    "layout": (
        side_by_side(
            lambda x: sn.transpose(x, [0, 3, 1, 2]), lambda x: sn.tile(x, [1, 2, 1, 3]),
            lambda x: x[:, None, 5:1:-2, ..., -1],
            lambda x: sn.slice(x, [0, 1, 2, 0], [-1, 2, 2, 3]),
            lambda x: sn.pad(x, PADS), lambda x: sn.pad(x, PADS, constant_values=2.0),
            lambda x: sn.pad(x, PADS, "REFLECT"), lambda x: sn.gather(x, [3, 0, 3], axis=3),
            lambda x: sn.subtract(*sn.split(x, 2, 3)), lambda x: sn.split(x, [2, 5], 1)[1],
            lambda x: sn.stack(sn.unstack(x, axis=3)[1:], 1), lambda x: sn.squeeze(x[:, :1], [1]),
            lambda x: sn.stack(sn.unstack(x, axis=1)[::-1], 2),
            lambda x: sn.broadcast_to(x[:, :1], sn.shape(x)),
        ),
        IMAGE,
    ),
    "attention": (lambda x: sn.nn.softmax(sn.matmul(x, x, transpose_b=True)) @ x, SEQUENCE),
    "lstm": (last_step(full_cell), SEQUENCE),
    "static lstms": (static_stack, SEQUENCE),
    "bidirectional": (bidirectional, SEQUENCE),
    "lstm with lengths": (with_lengths, SEQUENCE),
    "gru": (last_step(lambda: cells.GRUCell(4)), SEQUENCE),
    "learned state": (learned_state, SEQUENCE),
    "leading norm": (lambda x: slim.fully_connected(slim.layer_norm(x), 3), ROW),
    "language model": (language_model, ROW),
    "tied": (tied, IMAGE),
    "siamese": (siamese, SEQUENCE),
    "class token": (with_class_token, SEQUENCE),
    "detector": (detector, IMAGE),
    "gated pixels": (gated_pixels, IMAGE),
    "sequence cnn": (sequence_cnn, SEQUENCE),
}  # fmt: skip


def model_and_examples(name):
    """Return a model whose every variable matters, statistics and biases too, and a batch."""
    network, shape = NETWORKS[name]
    model, rng = sn.Model(network, shape, loss="mse", seed=0), np.random.default_rng(0)
    weights = model.get_weights()
    model.set_weights({k: w + rng.uniform(-0.2, 0.2, w.shape) for k, w in weights.items()})
    return model, rng.standard_normal((3, *shape), np.float32)


def invoked(interpreter, examples, resets=False):
    """Return an interpreter's output for each example in turn."""
    interpreter.allocate_tensors()
    (first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
    outputs = []
    for example in examples:
        if resets:
            interpreter.reset_all_variables()
        interpreter.set_tensor(first["index"], example[None])
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(last["index"]))
    return np.concatenate(outputs)


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
