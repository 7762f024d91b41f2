"""Layer norm, attention, GELU and a GRU in ordinary ops, and formulas that only look like them.

Each takes [batch, length, WIDTH]. Beside it stand the single ops that it should become.
"""

import numpy as np

import slimnet as sn
from slimnet import slim

WIDTH, HEADS, SIZE = 12, 3, 4
SINGLE = "Attention", "Gelu", "LayerNorm", "RMSNorm", "SequenceGRU"


def weights(x, *shape):
    name = f"w{len(sn.global_variables())}"
    return sn.get_variable(name, shape, x.dtype, sn.random_normal_initializer(0, 0.5))


def mean(x, axis=-1):
    return sn.reduce_mean(x, axis, keepdims=True)


def textbook_norm(x, axis=-1, hold=lambda x: x):
    centred = x - hold(mean(x, axis))
    return centred / sn.sqrt(mean(centred**2, axis) + 1e-5)


def tensorflow_norm(x):
    centre = mean(x)
    variance = mean(sn.squared_difference(x, sn.stop_gradient(centre)))
    factor = sn.rsqrt(variance + 1e-3) * weights(x, WIDTH)
    return x * factor + (weights(x, 1, 1, WIDTH) - centre * factor)


def norm_of_sums(x):
    first, second = (sn.reduce_sum(y, 2)[..., None] / WIDTH for y in (x, x * x))
    return (x - first) * sn.nn.relu(second - sn.square(first)) ** -0.5


def released_norm(x):
    moments = sn.nn.moments(x, [2], keepdims=True)
    return sn.nn.batch_normalization(x, *moments, weights(x, WIDTH), weights(x, WIDTH), 1e-12)


def channels_first_norm(x):
    return textbook_norm(x.mT, 1) * weights(x, WIDTH, 1)


def split(x, n_heads=HEADS):
    return sn.transpose(sn.reshape(x, [-1, sn.shape(x)[1], n_heads, SIZE]), [0, 2, 1, 3])


def joined(y):
    return sn.reshape(sn.transpose(y, [0, 2, 1, 3]), [-1, sn.shape(y)[2], WIDTH])


def attend(q, k, v, masked=lambda scores: scores, after=lambda weights: weights):
    return after(sn.nn.softmax(masked(sn.matmul(q, k, transpose_b=True) / SIZE**0.5))) @ v


def separate(x, memory=None, **options):
    sources = x, *[x if memory is None else memory] * 2
    operands = (split(slim.linear(y, WIDTH)) for y in sources)
    return slim.linear(joined(attend(*operands, **options)), 5, scope="output")


def packed(x):
    qkv = sn.reshape(slim.linear(x, 3 * WIDTH), [-1, sn.shape(x)[1], 3, HEADS, SIZE])
    q, k, v = sn.unstack(sn.transpose(qkv, [2, 0, 3, 1, 4]))
    return slim.linear(joined(attend(q * 0.5, k, v)), 5, scope="output")


def interleaved(x):
    qkv = sn.reshape(slim.linear(x, 3 * WIDTH), [-1, sn.shape(x)[1], HEADS, 3 * SIZE])
    y = attend(*sn.split(sn.transpose(qkv, [0, 2, 1, 3]), 3, 3))
    return slim.linear(joined(y), 5, scope="output")


def time_first(x):
    length, qkv = sn.shape(x)[1], slim.linear(sn.transpose(x, [1, 0, 2]), 3 * WIDTH)
    parts = (sn.reshape(y, [length, -1, SIZE]) for y in sn.split(qkv, 3, 2))
    y = sn.transpose(attend(*(sn.transpose(part, [1, 0, 2]) for part in parts)), [1, 0, 2])
    y = slim.linear(sn.reshape(y, [length, -1, WIDTH]), 5, scope="output")
    return sn.transpose(y, [1, 0, 2])


def by_einsum(x):
    q, k, v = (sn.reshape(slim.linear(x, WIDTH), [-1, sn.shape(x)[1], HEADS, SIZE]) for _ in "qkv")
    chances = sn.nn.softmax(sn.einsum("aecd,abcd->acbe", k, q) - 9 * x[:, None, None, :, 0])
    y = sn.einsum("aecd,acbe->abcd", v, chances)
    return slim.linear(sn.reshape(y, [-1, sn.shape(x)[1], WIDTH]), 5, scope="output")


def is_seen(x):
    return x[:, None, None, :, 0] > 0


def learned_mask(x):
    steps, bias = sn.range(sn.shape(x)[1]), weights(x, HEADS, 1, 1)
    return separate(x, masked=lambda s: sn.where_v2(steps[:, None] >= steps, s + bias, -np.inf))


def unrolled(x, step):
    h, outputs = sn.zeros([sn.shape(x)[0], 4], x.dtype), []
    for index in range(3):
        outputs.append(h := step(x[:, index], h))
    return sn.stack(outputs, 1)


def gru_step(x, mix, is_fed_back=False):
    by_x, by_h, bias = weights(x, WIDTH, 12), weights(x, 4, 12), weights(x, 12)

    def step(x, h):
        x = x + sn.tile(h, [1, 3]) if is_fed_back else x
        driven, recalled = sn.split(x @ by_x + bias, 3, 1), h @ by_h
        r, z = (sn.sigmoid(driven[k] + recalled[:, 4 * k : 4 * k + 4]) for k in (0, 1))
        return mix(z, h, sn.tanh(driven[2] + r * recalled[:, 8:]))

    return step


class OwnGRU(sn.nn.rnn_cell.GRUCell):
    def call(self, inputs, state):
        return super().call(inputs, state)


def two_layers(x):
    stack = sn.nn.rnn_cell.MultiRNNCell([OwnGRU(4), OwnGRU(3)])
    return sn.nn.static_rnn(stack, [x[:, index] for index in range(3)], dtype=x.dtype)[0][-1]


def cubic_gelu(x, slope=(2 / np.pi) ** 0.5):
    return 0.5 * x * (1 + sn.tanh(slope * (x + 0.044715 * x**3)))


ATTENTIONS = {
    "separate": separate,
    "packed": packed,
    "interleaved": interleaved,
    "time first": time_first,
    "einsum": by_einsum,
    "across": lambda x: separate(x, sn.sin(x[:, 1:])),
    "filled": lambda x: separate(x, masked=lambda s: sn.where_v2(is_seen(x), s, -3.0) * 2),
    "learned mask": learned_mask,
}
SPELLINGS = {
    **{name: (network, ["Attention"]) for name, network in ATTENTIONS.items()},
    "one head": (lambda x: attend(x, x, x), ["Attention"]),
    "textbook norm": (lambda x: textbook_norm(x) * (1 + weights(x, WIDTH)), ["LayerNorm"]),
    "tensorflow's norm": (tensorflow_norm, ["LayerNorm"]),
    "norm of sums": (norm_of_sums, ["LayerNorm"]),
    "released norm": (released_norm, ["LayerNorm"]),
    "channels first": (channels_first_norm, ["LayerNorm"]),
    "rms": (lambda x: weights(x, WIDTH) * x * sn.rsqrt(mean(x * x) + 1e-6), ["RMSNorm"]),
    "gelu": (lambda x: x + 0.5 * x * (1 + sn.erf(x * 0.5**0.5)), ["Gelu"]),
    "cubic gelu": (cubic_gelu, ["Gelu"]),
    "block": (
        lambda x: cubic_gelu(separate(released_norm(x))), ["Attention", "Gelu", "LayerNorm"]
    ),
    "gru": (lambda x: unrolled(x, gru_step(x, lambda z, h, n: n + z * (h - n))), ["SequenceGRU"]),
    "gru of the paper": (
        lambda x: unrolled(x, gru_step(x, lambda z, h, n: (1 - z) * h + z * n)), ["SequenceGRU"]
    ),
    "stacked gru": (two_layers, ["SequenceGRU"] * 2),
    "scanned gru": (lambda x: sn.nn.dynamic_rnn(OwnGRU(4), x, dtype=x.dtype)[0], ["SequenceGRU"]),
    # These compute something else, or have another gradient, or more of them is needed.
    "norm over steps": (lambda x: textbook_norm(x, 1), []),
    "norm with a held mean": (lambda x: textbook_norm(x, hold=sn.stop_gradient), ["RMSNorm"]),
    "epsilon outside": (lambda x: x / (sn.sqrt(mean(x * x)) + 0.1), []),
    "a sum for a mean": (lambda x: x * sn.rsqrt(sn.reduce_sum(x * x, 2, True)), []),
    "spread used again": (lambda x: x / (root := sn.sqrt(mean(x * x))) + sn.sin(root), []),
    "another slope": (lambda x: cubic_gelu(x, 0.8), []),
    "held weights": (lambda x: separate(x, after=sn.stop_gradient), []),
    "turned weights": (lambda x: separate(x, after=lambda p: p.mT), []),
    "capped scores": (lambda x: separate(x, masked=sn.tanh), []),
    "mask from the scores": (lambda x: separate(x, masked=lambda s: s + sn.sin(s)), []),
    "no mixture": (lambda x: unrolled(x, gru_step(x, lambda z, h, n: z * h + z * n)), []),
    "fed back": (
        lambda x: unrolled(x, gru_step(x, lambda z, h, n: n + z * (h - n), is_fed_back=True)), []
    ),
}  # fmt: skip
