"""A row for each form of integer layer: a small quantized network, on grids drawn at random."""

import numpy as np

import slimnet as sn
from slimnet._ops import gated
from slimnet._ops.fake_quant import Stored, fake_quant
from slimnet._ops.int8.functions import FIXED_GRIDS
from slimnet._ops.int8.grid import Grid
from slimnet._ops.lstm import LstmInputs, sequence_lstm
from slimnet._ops.padded_pool import padded_max_pool


class Draw:
    """Seeded sizes, grids and weights."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.width, self.n_outputs = self.rng.choice(
            [1, 2, 3, 5, 8, 13, 16, 19, 32, 37], 2
        ).tolist()
        self.first = self.grid()

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pair(self, low, high):
        return self.integer(low, high), self.integer(low, high)

    def one_of(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def grid(self, reach=4):
        scale = np.float32(reach / 128 * self.rng.uniform(0.6, 1.6))
        return Grid(float(scale), self.one_of(-128, 0, *self.pair(-60, 60)))

    def rounded(self, y, stored=None, reach=4):
        """Return `y` on a new grid, perhaps after a clamp."""
        clip = lambda low, high: lambda y: sn.clip_by_value(y, low, high)  # noqa: E731
        clamp = self.one_of(lambda y: y, sn.nn.relu, sn.nn.relu6, clip(-1, 1), clip(-0.5, 2))
        return fake_quant(clamp(y), self.grid(reach), stored)

    def product(self, apply, shape, axis, fan_in):
        """Return a layer, with weights that are on their grids already."""
        n_outputs = int(np.prod(shape[axis:] if axis == 2 and fan_in < 0 else shape[axis]))
        scales = self.rng.uniform(0.3, 1.5, self.one_of(1, n_outputs, n_outputs))
        scales = np.float32(scales / 127 / abs(fan_in) ** 0.5)
        spread = np.broadcast_to(scales, n_outputs)
        spread = spread[:, None] if axis == 2 and fan_in > 0 else spread.reshape(shape[axis:])
        y = apply(sn.constant(np.float32(self.rng.integers(-127, 128, shape) * spread)))
        if self.integer(0, 3):
            y = sn.nn.bias_add(y, np.float32(self.rng.normal(size=n_outputs)))
        return self.rounded(y, Stored(scales))

    def operand(self, *shape):
        grid = self.grid(1)
        value = grid.dequantize(self.rng.integers(-128, 128, shape))
        return sn.constant(value), Stored(np.float32([grid.scale]), grid.zero_point)

    def window(self):
        explicit = [(0, 0), self.pair(0, 2), self.pair(0, 2), (0, 0)]
        strides, dilations = self.one_of(((1, 1), self.pair(1, 2)), (self.pair(1, 3), (1, 1)))
        padding = self.one_of("SAME", "SAME", "VALID", explicit)
        return {"strides": strides, "padding": padding, "dilations": dilations}


def dense(d, x):
    rows = sn.reshape(x, [-1, 56 * d.width])
    shape = 56 * d.width, d.n_outputs
    return d.product(lambda w: sn.matmul(rows, w), shape, 1, shape[0])


def convolution(d, x, taps=None, **window):
    shape, window = (*(taps or d.pair(1, 3)), d.width, d.n_outputs), window or d.window()
    return d.product(lambda w: sn.nn.conv2d(x, w, **window), shape, 3, np.prod(shape[:3]))


def depthwise(d, x):
    shape, window = (*d.one_of((3, 3), d.pair(1, 4)), d.width, d.one_of(1, 1, 3)), d.window()
    return d.product(lambda w: sn.nn.depthwise_conv2d(x, w, **window), shape, 2, -9)


def grouped(d, x):
    x, shape, window = sn.concat([x] * 3, 3), (3, 2, d.width, 3 * d.n_outputs), d.window()
    return d.product(lambda w: sn.nn.grouped_conv2d(x, w, 3, **window), shape, 3, 6 * d.width)


def transposed(d, x):
    shape, window = (*d.pair(1, 4), d.n_outputs, d.width), d.window()
    sizes = [_largest_image(x.shape[1 + axis], axis, shape, window) for axis in (0, 1)]
    whole = sn.stack([sn.shape(x)[0], *sizes, d.n_outputs])
    return d.product(lambda w: sn.nn.conv2d_transpose(x, w, whole, **window), shape, 2, 4 * d.width)


def _largest_image(steps, axis, shape, window):
    padding, stride = window["padding"], window["strides"][axis]
    if padding == "SAME":
        return steps * stride
    span = (shape[axis] - 1) * window["dilations"][axis] + 1
    return steps * stride + span - 1 - (0 if padding == "VALID" else sum(padding[1 + axis]))


def other(d, x):
    """Return a second operand, on a grid of its own, that may have to be broadcast."""
    return fake_quant(d.one_of(x[:, ::-1], x[:, ::-1], x[:, :1, :1], x[..., :1]), d.grid())


def binary(function, reach=4):
    return lambda d, x: d.rounded(function(*[x, other(d, x)][:: d.one_of(1, -1)]), reach=reach)


def with_constant(function):
    def build(d, x):
        value, stored = d.operand(*d.one_of((), (d.width,), (7, 8, d.width)))
        return d.rounded(function(x, value), stored)

    return build


def prelu(d, x):
    slopes, stored = d.operand(d.width)
    return fake_quant(sn.nn.relu(x) + slopes * sn.minimum(x, 0.0), d.grid(), stored)


def function(apply, name=None):
    return lambda d, x: fake_quant(apply(x), FIXED_GRIDS.get(name) or d.grid())


def pool(apply):
    def build(d, x):
        y = apply(x, d.pair(1, 4), d.pair(1, 3), d.one_of("SAME", "VALID"))
        return fake_quant(d.one_of(y, sn.nn.relu6(y)), d.first)

    return build


def reduction(apply, reach):
    def build(d, x):
        axes, keeps = d.one_of([1, 2], [1], [3], [2, 3]), d.one_of(True, False)
        return fake_quant(apply(x, axes, keeps), d.grid(reach))

    return build


def resize(apply):
    def build(d, x):
        options = d.one_of({}, {"align_corners": True}, {"half_pixel_centers": True})
        return fake_quant(apply(x, d.one_of((14, 16), d.pair(2, 20)), **options), d.first)

    return build


def matrix_product(d, x):
    turns = d.one_of(True, False)
    return fake_quant(sn.matmul(x, fake_quant(x[:, ::-1], d.grid()), turns, not turns), d.grid(60))


def lstm(d, x):
    x, n_units = sn.reshape(x, [-1, 7, 8 * d.width]), d.n_outputs
    reads = np.array([8 * d.width, n_units])
    scales = np.float32(d.rng.uniform(0.5, 2, (2, 4)) / 127 / reads[:, None] ** 0.5)
    spread = scales.repeat(reads, 0).repeat(n_units, 1)
    kernel = np.float32(d.rng.integers(-127, 128, spread.shape) * spread)
    zeros = sn.zeros([sn.shape(x)[0], n_units])
    time_major = d.one_of(True, False)
    x = sn.transpose(x, [1, 0, 2]) if time_major else x
    given = LstmInputs(x, zeros, zeros, kernel, np.float32(d.rng.normal(size=4 * n_units)))
    y, *_ = sequence_lstm(
        given, time_major=time_major, forget_bias=1.0, cell_clip=d.one_of(None, 1.3)
    )
    stored = Stored(np.float32([*scales.flat, 2.0 ** d.integer(-13, -9)])[:, None])
    y = fake_quant(y, Grid.spanning(-1, d.rng.uniform(0.8, 1)), stored)
    return sn.transpose(y, [1, 0, 2]) if time_major else y


def moves(d, x):
    first, second = sn.split(sn.pad(x, [(0, 0), (1, 0), (0, 2), (1, 1)]), 2, 1)
    x = sn.stack([sn.maximum(first, second), sn.tile(first[:, :, :5], [1, 1, 2, 1])], 2)
    return sn.reduce_max(sn.gather(sn.transpose(x, [0, 3, 1, 2, 4]), [3, 0], axis=1), 2)


ROWS = {
    "dense": dense,
    "convolution": convolution,
    "3x3": lambda d, x: convolution(d, x, (3, 3), strides=1, padding="SAME"),
    "depthwise": depthwise,
    "grouped": grouped,
    "transposed": transposed,
    "add": binary(sn.add),
    "subtract": binary(sn.subtract),
    "multiply": binary(sn.multiply, 8),
    "squared difference": binary(sn.squared_difference, 30),
    "add a constant": with_constant(sn.add),
    "multiply by a constant": with_constant(sn.multiply),
    "prelu": prelu,
    "another grid": lambda d, x: d.rounded(x),
    "abs": function(sn.abs),
    "elu": function(sn.nn.elu),
    "gelu": function(sn.nn.gelu),
    "hard swish": function(gated.HardSwish.apply),
    "leaky relu": function(lambda x: sn.nn.leaky_relu(x, 0.3)),
    "rsqrt": lambda d, x: function(sn.rsqrt)(d, fake_quant(sn.abs(x) + 0.1, Grid(0.03125, -128))),
    "sigmoid": function(sn.sigmoid, "Sigmoid"),
    "tanh": function(sn.tanh, "Tanh"),
    "any function": function(lambda x: x * sn.tanh(sn.nn.softplus(x)) + sn.sin(x)),
    "softmax": function(sn.nn.softmax, "Softmax"),
    "softmax with a temperature": function(lambda x: sn.nn.softmax(x * 2.7), "Softmax"),
    "max pool": pool(sn.nn.max_pool),
    "padded max pool": lambda d, x: padded_max_pool(x, 3, 2, [(1, 1), d.pair(0, 2)]),
    "average pool": pool(sn.nn.avg_pool),
    "mean": reduction(sn.reduce_mean, 2),
    "sum": reduction(sn.reduce_sum, 60),
    "bilinear": resize(sn.image.resize_bilinear),
    "nearest": resize(sn.image.resize_nearest_neighbor),
    "matrix product": matrix_product,
    "lstm": lstm,
    "concatenation": lambda d, x: fake_quant(sn.concat([x, -x] * 6, d.integer(1, 3)), d.grid()),
    "moves": moves,
    "swish": lambda d, x: fake_quant(x * function(sn.sigmoid, "Sigmoid")(d, x), d.grid()),
}


def drawn(name, seed, n_examples=3):
    """Return a row's model, some inputs that are on its grid, and that grid."""
    d = Draw([seed, list(ROWS).index(name)])
    model = sn.Model(lambda x: ROWS[name](d, fake_quant(x, d.first)), (7, 8, d.width))
    x = d.first.dequantize(d.rng.integers(-128, 128, (n_examples, 7, 8, d.width)))
    return model, x, d.first


def wide_dense(n_inputs):
    """Return a layer with the outputs that a kernel for one example needs, and an example."""
    d = Draw(n_inputs)

    def network(x):
        x = fake_quant(x, d.first)
        return d.product(lambda w: sn.matmul(x, w), (n_inputs, 150), 1, n_inputs)

    return sn.Model(network, (n_inputs,)), d.first.dequantize(
        d.rng.integers(-128, 128, (1, n_inputs))
    )
