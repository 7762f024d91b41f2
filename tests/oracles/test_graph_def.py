"""Graphs cross between slimnet and TensorFlow, and the builders name their ops alike."""

import numpy as np
import pytest

import slimnet as sn
from tests.ops import checks
from tests.ops.table import Draw, all_cases
from tests.oracles.twins import tf

from tensorflow.python.framework import op_def_registry  # isort: skip


def tensorflow_session(graph):
    graph_def = tf.GraphDef.FromString(graph.as_graph_def().SerializeToString())
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph_def, name="")
    return tf.Session(graph=imported)


def means_the_same_in_tensorflow(op):
    theirs = op_def_registry.get(op.type)
    if theirs is None or op.definition.random:
        return False
    known = {attr.name for attr in theirs.attr}
    return not any(value for name, value in op.attrs.items() if name not in known)


def is_comparable(case):
    ops = checks.Trial(case, case.arrays(), "float32").graph.get_operations()
    # In TensorFlow, two writes that read each other's variables are a race.
    return all(map(means_the_same_in_tensorflow, ops)) and "_Snapshot" not in case.types


# Ranks and types that slimnet's op takes and TensorFlow's does not.
WIDER = {
    "FusedBatchNormV3-matrix",
    "SoftmaxCrossEntropyWithLogits-inner axis",
    "SparseSoftmaxCrossEntropyWithLogits-pixels",
    "SparseSoftmaxCrossEntropyWithLogits-bytes",
}


@pytest.mark.parametrize("case", list(filter(is_comparable, all_cases())), ids=str)
def test_our_graph_runs_in_tensorflow_or_is_refused(case):
    arrays = case.arrays()
    trial = checks.Trial(case, arrays, "float32")
    if str(case) in WIDER:
        with pytest.raises(ValueError, match=case.types[0]):
            tensorflow_session(trial.graph)
        return
    try:
        values = trial.run(tensorflow_session, trial.outputs, trial.feeds(arrays))
    except tf.errors.OpError as error:
        if "support dilation" not in error.message:
            raise
        pytest.skip("TensorFlow has this dilated kernel only on processors where it uses oneDNN")
    trial.assert_values(values, checks.expected_values(case, arrays, "float32"))


def matrix(lib, x):
    return lib.reshape(x, [-1, 3])


FILTERS = Draw(1).normal(3, 2, 3, 3).astype(np.float32)

# Each takes the library and an image, of shape [None, 5, 6, 3].
BUILDERS = {
    "operators": lambda lib, x: [x + 1, 1 - x, x * x, x / 2, x // 2, x % 2, x**2, -x, abs(x)],
    "comparisons": lambda lib, x: [
        x < 0,
        x <= 0,
        (a := x > 0),
        (b := x >= 1),
        a & b,
        a | b,
        a ^ b,
        ~a,
    ],
    "binary": lambda lib, x: [
        getattr(lib, name)(x, x[:1] + 9)
        for name in [
            "add",
            "subtract",
            "multiply",
            "divide",
            "div_no_nan",
            "floordiv",
            "floormod",
            "maximum",
            "minimum",
            "squared_difference",
            "equal",
            "not_equal",
            "less",
            "less_equal",
            "greater",
            "greater_equal",
        ]
    ],
    "unary": lambda lib, x: [
        getattr(lib, name)(x * x)
        for name in [
            "abs",
            "negative",
            "sign",
            "square",
            "sqrt",
            "rsqrt",
            "reciprocal",
            "exp",
            "log",
            "floor",
            "ceil",
            "round",
            "tanh",
            "sigmoid",
            "is_nan",
            "is_finite",
            "identity",
            "stop_gradient",
            "zeros_like",
            "ones_like",
            "shape",
            "size",
            "rank",
            "transpose",
            "argmax",
            "argmin",
        ]
    ],
    "activations": lambda lib, x: [
        getattr(lib.nn, name)(4 * x)
        for name in [
            "relu",
            "relu6",
            "leaky_relu",
            "elu",
            "softplus",
            "softmax",
            "log_softmax",
            "l2_normalize",
        ]
    ],
    "reductions": lambda lib, x: [
        getattr(lib, f"reduce_{name}")(x, axis, keepdims=keep)
        for name in ("sum", "mean", "prod", "max", "min")
        for axis, keep in [([1, 2], False), (-1, True)]
    ],
    "statistics": lambda lib, x: [
        lib.cumsum(x, 1, exclusive=True, reverse=True),
        lib.log1p(x * x),
        lib.expm1(x),
        lib.is_inf(x),
    ],
    "flags": lambda lib, x: [lib.reduce_all(x > -2, 1), lib.reduce_any(x > 2), lib.where(x > 1)],
    "choices": lambda lib, x: [
        lib.where(x > 0, x, -2 * x),
        lib.where(x[:, 0, 0, 0] > 0, x, -2 * x),
        lib.where_v2(x > 0, x, 1.0),
        lib.clip_by_value(x, -1, 1),
        lib.cast(x, lib.int32),
        lib.add_n([x, x]),
        lib.check_numerics(x, "x"),
    ],
    "layout": lambda lib, x: [
        lib.reshape(x, [lib.shape(x)[0], -1]),
        lib.squeeze(lib.expand_dims(x, 1), [1]),
        lib.transpose(x, [0, 3, 1, 2]),
        lib.concat([x, x], -1),
        lib.stack([x, x], 1),
        *lib.unstack(x, axis=3),
        *lib.split(x, 2, 2),
        *lib.split(x, [1, -1], 1),
        lib.tile(x, [1, 2, 1, 2]),
        lib.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        lib.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=3),
        lib.broadcast_to(x[0, 0], [2, 6, 3]),
    ],
    "picking": lambda lib, x: [
        x[1, ::-2, None, ..., -1],
        lib.slice(x, [0, 1, 2, 0], [-1, 2, 2, -1]),
        lib.strided_slice(x, [0, 4], [1, 0], [1, -2]),
        lib.gather(x, [[2, 0], [0, 0]], axis=3),
        lib.one_hot(lib.argmax(x, -1), 2),
    ],
    "sources": lambda lib, x: [
        lib.constant([1, 2], shape=[2, 3]),
        lib.zeros([2000]),
        lib.ones(lib.shape(x)),
        lib.fill([2], 7.0),
        lib.range(1, 9, 3),
        lib.range(0, 1, 0.1),
        lib.placeholder_with_default(x, None),
    ],
    "layers": lambda lib, x: [
        lib.matmul(matrix(lib, x), FILTERS[0, 0], transpose_b=True),
        lib.nn.bias_add(x, FILTERS[0, 0, 0]),
        lib.nn.conv2d(x, FILTERS, [1, 2, 2, 1], "SAME"),
        lib.nn.conv2d(x, FILTERS, 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        lib.nn.conv2d_transpose(x, FILTERS, [2, 10, 11, 3], 2),
        lib.nn.depthwise_conv2d(x, FILTERS, [1, 2, 2, 1], "SAME"),
        lib.nn.separable_conv2d(x, FILTERS[..., :1], FILTERS[:1, :1], [1] * 4, "VALID"),
        lib.nn.max_pool(x, 3, 2, "SAME"),
        lib.nn.avg_pool(x, 3, 2, "SAME"),
    ],
    "normalization": lambda lib, x: [
        lib.stack(lib.nn.moments(x, [0, 1])),
        lib.nn.fused_batch_norm(x, *FILTERS[0, 0, :2])[0],
        lib.nn.fused_batch_norm(x, *FILTERS[0, 0], FILTERS[1, 0, 0] ** 2, is_training=False)[0],
    ],
    "losses": lambda lib, x: [
        lib.nn.sparse_softmax_cross_entropy_with_logits(
            labels=lib.argmin(matrix(lib, x), 1), logits=matrix(lib, x)
        ),
        # TensorFlow ends these two with a reshape, and so with the name of that.
        -lib.nn.softmax_cross_entropy_with_logits_v2(lib.nn.softmax(-x), x),
        -lib.nn.softmax_cross_entropy_with_logits(labels=lib.nn.softmax(-x), logits=x),
        lib.nn.sigmoid_cross_entropy_with_logits(labels=lib.sigmoid(-x), logits=x),
    ],
}
IMAGE = Draw(0).normal(2, 5, 6, 3).astype(np.float32)


def built(lib, name):
    with lib.Graph().as_default():
        x = lib.placeholder(lib.float32, [None, 5, 6, 3], "x")
        with lib.name_scope("scope"):
            return x, BUILDERS[name](lib, x)


def assert_alike(ours, theirs, names):
    for name, actual, expected in zip(names, ours, theirs, strict=True):
        assert actual.dtype == expected.dtype, name
        checks.assert_close(actual, np.asarray(expected), 1e-5, name)


@pytest.mark.parametrize("name", BUILDERS)
def test_builders_give_tensorflows_names_values_and_gradients(name):
    def observe(lib):
        x, ys = built(lib, name)
        with x.graph.as_default(), lib.Session() as session:
            slopes = [
                lib.gradients(y * y, x, unconnected_gradients="zero")[0]
                for y in ys
                if y.dtype.is_floating
            ]
            return [y.name for y in ys], session.run([ys, slopes], {x: IMAGE})

    (names, ours), (their_names, theirs) = observe(sn), observe(tf)
    assert_alike(ours[0], theirs[0], names)
    assert_alike(
        ours[1], theirs[1], [f"gradient {index} of {name}" for index in range(len(ours[1]))]
    )
    assert [pair for pair in zip(names, their_names, strict=True) if pair[0] != pair[1]] == []


@pytest.mark.parametrize("name", BUILDERS)
def test_tensorflows_graph_runs_here(name):
    x, ys = built(tf, name)
    names = [y.name for y in ys]
    graph_def = sn.GraphDef()
    graph_def.ParseFromString(x.graph.as_graph_def(add_shapes=True).SerializeToString())
    sn.import_graph_def(graph_def, name="")
    ours = sn.Session().run(names, {"x:0": IMAGE})
    with tf.Session(graph=x.graph) as session:
        assert_alike(ours, session.run(names, {x: IMAGE}), names)


def test_builders_made_of_other_ops_give_tensorflows_values():
    def observe(lib):
        with lib.Graph().as_default(), lib.Session() as session:
            x = lib.constant(IMAGE)
            scores = [[1.0, 1.0, 0.0], [2.0, 1.0, 1.0], [np.nan, 1.0, 0.0], [0.0, 1.0, 2.0]]
            return session.run([
                *(lib.norm(x, order, 1) for order in (1, 2, np.inf)),
                lib.reduce_logsumexp(x, [0, 2], keepdims=True),
                lib.count_nonzero(x > 0, 1),
                lib.reverse(x, [1, -1]),
                lib.eye(2, 3),
                lib.sequence_mask([[1, 0], [3, 2]]),
                lib.pad(x, [[0, 0], [1, 2], [3, 0], [0, 0]], "REFLECT"),
                *(getattr(lib.nn, name)(x) for name in ("selu", "swish", "softsign")),
                lib.nn.zero_fraction(lib.nn.relu(x)),
                lib.nn.in_top_k(scores, [1, 2, 1, 3], 1),
                lib.nn.in_top_k(scores, [2, 2, 1, 1], 2),
                lib.nn.embedding_lookup(x, [[1], [0]]),
            ])  # fmt: skip

    ours = observe(sn)
    assert_alike(ours, observe(tf), [f"result {index}" for index in range(len(ours))])


def test_scopes_and_suffixes_are_tensorflows():
    def names(lib):
        with lib.Graph().as_default() as graph:
            for name in ["a", "a", "A", "a_1", "a/b", "a/b"]:
                lib.no_op(name)
                with lib.name_scope(name) as scope:
                    lib.group(lib.no_op("b"), lib.no_op())
                with lib.name_scope(scope), lib.name_scope(None, "b"):
                    lib.no_op()
        return [op.name for op in graph.get_operations()]

    assert names(sn) == names(tf)
