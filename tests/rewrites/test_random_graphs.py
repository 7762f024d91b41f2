"""Fusing, folding, sharing and overwriting buffers change no result, whatever the topology."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slimnet as sn
from tests.ops import oracles
from tests.ops.checks import assert_close, assert_slopes, differences
from tests.ops.table import Draw

EPSILON = 2**-10
PIXELS = (2, 3, 3)


def normalized(x, *vectors):
    return sn.nn.fused_batch_norm(x, *vectors, epsilon=EPSILON, is_training=len(vectors) == 2)[0]


def dense(xp, x, weights):
    return xp.reshape(xp.reshape(x, [-1, x.shape[-1]]) @ weights, x.shape)


# Each takes two earlier tensors and the parameters: as a graph, and in NumPy.
STEPS = {
    "conv": (
        lambda x, y, p: sn.nn.conv2d(x, p[0], 1, "SAME"),
        lambda x, y, p: oracles.conv2d(x, p[0]),
    ),
    "transposed": (
        lambda x, y, p: sn.nn.conv2d_transpose(x, p[0], x.shape, 1),
        lambda x, y, p: oracles.conv2d_transpose(x, p[0], PIXELS[1:]),
    ),
    "depthwise": (
        lambda x, y, p: sn.nn.depthwise_conv2d(x, p[1], 1, "SAME"),
        lambda x, y, p: oracles.depthwise_conv2d(x, p[1]),
    ),
    "dense": (lambda x, y, p: dense(sn, x, p[2]), lambda x, y, p: dense(np, x, p[2])),
    "train norm": (
        lambda x, y, p: normalized(x, *p[3:5]),
        lambda x, y, p: oracles.batch_norm(x, *p[3:5]),
    ),
    "fixed norm": (
        lambda x, y, p: normalized(x, *p[3:]),
        lambda x, y, p: oracles.batch_norm(x, *p[3:]),
    ),
    "relu": (lambda x, y, p: sn.nn.relu(x), lambda x, y, p: np.maximum(x, 0)),
    "relu6": (lambda x, y, p: sn.nn.relu6(x), lambda x, y, p: np.clip(x, 0, 6)),
    "tanh": (lambda x, y, p: sn.tanh(x), lambda x, y, p: np.tanh(x)),
    "turn": (lambda x, y, p: sn.transpose(x, [0, 2, 1, 3]), lambda x, y, p: x.swapaxes(1, 2)),
    "bias": (lambda x, y, p: p[4] + x,) * 2,
    "add": (lambda x, y, p: x + y,) * 2,
    "subtract": (lambda x, y, p: y - x,) * 2,
    "gate": (lambda x, y, p: x * sn.sigmoid(y), lambda x, y, p: x * oracles.sigmoid(y)),
    "swish": (lambda x, y, p: sn.nn.swish(x), lambda x, y, p: x * oracles.sigmoid(x)),
    "hard swish": (
        lambda x, y, p: sn.nn.hard_swish(x),
        lambda x, y, p: x * np.clip(x / 6 + 0.5, 0, 1),
    ),
    "spelled hard swish": (
        lambda x, y, p: x * sn.nn.relu6(y + 3) / 6,
        lambda x, y, p: x * np.clip(y + 3, 0, 6) / 6,
    ),
    "add a slice": (lambda x, y, p: x + y[:1, :, 1:2],) * 2,
}
FUSABLE = ["conv", "dense", "bias", "add", "relu", "train norm", "fixed norm"]
PROGRAMS = st.lists(
    st.tuples(
        st.sampled_from([*FUSABLE, *STEPS]),
        st.sampled_from([1, 1, 1, 2, 3]),
        st.integers(1, 4),
        st.sampled_from([False, False, False, True]),
    ),
    min_size=2,
    max_size=9,
)


def interpret(program, side, x, *parameters):
    """Return the last tensor, and the earlier ones that the program asks for."""
    tensors, outputs = [x], []
    for name, first, second, is_fetched in program:
        operands = (tensors[-min(back, len(tensors))] for back in (first, second))
        tensors.append(STEPS[name][side](*operands, parameters))
        outputs += tensors[-1:] * is_fetched
    return [*outputs, tensors[-1]]


@settings(max_examples=120)
@given(PROGRAMS, st.sampled_from([1, 3, 17]), st.booleans(), st.integers(0, 99))
def test_a_random_graph_and_its_gradients_match_numpy(program, width, uses_variables, seed):
    d = Draw(seed)
    weights = [d.normal(3, 3, width, width) / 8, d.normal(3, 3, width, 1), d.normal(width, width)]
    arrays = [d.normal(*PIXELS, width), *weights, *d.nonzero(3, width), d.positive(width)]
    expected = interpret(program, 1, *arrays)
    with sn.Graph().as_default(), sn.Session() as session:
        fed = arrays[:1] if uses_variables else arrays
        feeds = {sn.placeholder(sn.float64, array.shape): array for array in fed}
        inputs = [*feeds, *(sn.Variable(array) for array in arrays[len(fed) :])]
        outputs = interpret(program, 0, *inputs)
        seeds = [d.normal(*y.shape) for y in expected]
        gradients = sn.gradients(outputs, inputs, seeds, unconnected_gradients="zero")
        session.run(sn.global_variables_initializer())
        alone = session.run(outputs, feeds)
        together, slopes = session.run([outputs, gradients], feeds)
        again = session.run(outputs, feeds)
    for values in (alone, together, again):
        for value, wanted in zip(values, expected, strict=True):
            assert_close(value, wanted, 1e-10, str(program))
    measured = differences(lambda arrays: interpret(program, 1, *arrays), arrays, seeds, d)
    assert_slopes(slopes, measured, 1e-6, str(program))


@pytest.mark.parametrize(
    ("names", "fusion"),
    [
        (["conv", "bias", "add", "relu"], "Conv2D+bias+addend+clip"),
        (["conv", "fixed norm", "relu6"], "Conv2D+bias+clip"),
        (["conv", "train norm"], "Conv2D+moments"),
        (["train norm", "add", "relu"], "Normalize+addend+clip"),
        (["dense", "bias", "add", "relu"], "MatMul+bias+addend+clip"),
        (["dense", "fixed norm", "relu"], "MatMul+bias+clip"),
        (["dense", "swish"], " Swish "),
        (["hard swish"], " HardSwish "),
    ],
)
def test_the_random_graphs_do_reach_the_fusions(names, fusion):
    shapes = [(*PIXELS, 4), (3, 3, 4, 4), (3, 3, 4, 1), (4, 4), *[(4,)] * 4]
    feeds = {sn.placeholder(sn.float64, shape): np.ones(shape) for shape in shapes}
    outputs = interpret([(name, 1, 4, False) for name in names], 0, *feeds)
    assert fusion in sn.Session().explain(outputs, feeds)
