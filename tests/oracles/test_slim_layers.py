"""Layers, scopes, losses and `cond` against TensorFlow and TF-Slim: names, values and gradients."""

import inspect

import numpy as np
import pytest

import slimnet as sn
from tests.oracles.twins import LIBRARIES, compare, tf, tf_slim

RNG = np.random.default_rng(0)
ROWS, SEQUENCES, IMAGES = (
    RNG.standard_normal(shape, np.float32) + 1 for shape in [(6, 4), (3, 9, 4), (3, 7, 6, 4)]
)
INPUTS = {2: ROWS, 3: SEQUENCES, 4: IMAGES}

LAYERS = [
    ("conv2d", 4, (5, 3), {}),
    ("conv2d", 4, (5, [2, 3], [2, 1], "VALID"), {"biases_initializer": None}),
    ("conv2d", 4, (5, 3), {"rate": 2, "activation_fn": None, "trainable": False}),
    ("convolution", 3, (5, 3, 2), {"variables_collections": {"biases": ["mine"]}}),
    ("conv1d", 3, (5, 2), {"rate": 3, "padding": "valid"}),
    ("conv2d_transpose", 4, (5, 3, 2), {}),
    ("conv2d_transpose", 4, (5, [4, 1], [2, 3], "VALID"), {}),
    ("separable_conv2d", 4, (5, 3, 2, 2), {"variables_collections": {"weights": ["mine"]}}),
    ("separable_conv2d", 4, (None, [3, 2], 2), {"rate": 2}),
    ("fully_connected", 2, (3,), {"variables_collections": ["mine"]}),
    ("fully_connected", 4, (3,), {"scope": "a/b"}),
    ("linear", 2, (3,), {}),
    ("relu6", 2, (3,), {}),
    ("elu", 2, (3,), {}),
    ("bias_add", 3, (), {}),
    ("layer_norm", 4, (), {}),
    ("layer_norm", 3, (), {"begin_norm_axis": -1, "begin_params_axis": 1, "center": False}),
    ("max_pool2d", 4, (3,), {"padding": "SAME"}),
    ("avg_pool2d", 4, ([2, 3], 1), {}),
    ("pool", 4, (3, "AVG", "SAME"), {"stride": 2}),
    ("pool", 3, (2, "MAX"), {"stride": 2}),
    ("pool", 4, ([2, 3], "MAX"), {"dilation_rate": [3, 2]}),
    ("pool", 3, (3, "AVG"), {"dilation_rate": 2}),
    ("flatten", 4, (), {}),
    ("dropout", 2, (), {"is_training": False}),
]


@pytest.mark.parametrize(("name", "rank", "args", "options"), LAYERS)
def test_layer_matches(name, rank, args, options):
    def build(library, slim, x):
        return getattr(slim, name)(x, *args, outputs_collections="ends", **options)

    compare(build, INPUTS[rank])


def test_layers_without_variables_match():
    def build(library, slim, x, labels):
        ones = slim.one_hot_encoding(labels, 4, 0.9, 0.1)
        return {"softmax": slim.softmax(x) * ones[:, None], "unit": slim.unit_norm(x, 1)}

    compare(build, SEQUENCES, [0, 3, 1])


NORMS = [
    {},
    {"scale": True, "center": False, "epsilon": 1e-7},
    {"is_training": False, "scale": True},
    {"fused": False},
    {"updates_collections": None},
    {"zero_debias_moving_mean": True},
    {"batch_weights": True},
    {"trainable": False},
    {"trainable": False, "updates_collections": None},
]


@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize("options", NORMS, ids=str)
def test_batch_norm_matches(rank, options):
    x = INPUTS[rank]
    if "batch_weights" in options:
        options = {"batch_weights": np.arange(len(x), dtype=np.float32)}
    compare(lambda library, slim, x: slim.batch_norm(x, 0.6, **options), x)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("updates", ["update_ops", None])
def test_is_training_may_be_a_tensor(training, updates):
    def build(library, slim, x, flag):
        y = slim.batch_norm(x, 0.6, is_training=flag, updates_collections=updates, scale=True)
        return slim.dropout(y, 0.5, is_training=flag & ~flag)

    compare(build, IMAGES, training)


def test_default_names_sharing_and_regularizers_match():
    def tower(slim, x):
        x = slim.repeat(x, 2, slim.conv2d, 3, 1)
        x = slim.stack(x, slim.conv2d, [(2, 3), (4, 1)], scope="deep")
        return slim.fully_connected(slim.fully_connected(slim.conv2d(x, 2, 1), 3), 2)

    def build(library, slim, x):
        options = {
            "weights_regularizer": slim.l1_l2_regularizer(0.1, 0.2),
            "biases_regularizer": slim.l2_regularizer(0.3),
            "outputs_collections": "ends",
        }
        with (
            slim.arg_scope([slim.conv2d, slim.fully_connected], **options),
            slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm),
            slim.arg_scope([slim.batch_norm], is_training=False),
        ):
            with library.variable_scope("tower") as scope:
                first = tower(slim, x)
            with library.variable_scope(scope, reuse=True):
                second = tower(slim, 2 * x)
            with library.variable_scope("tower", reuse=library.AUTO_REUSE):
                third = slim.fully_connected(tower(slim, -x), 2)
            with library.variable_scope(None, "tower"):
                return first + second + third + tower(slim, x)

    compare(build, IMAGES)


def test_partitioned_layers_match():
    def build(library, slim, x):
        with library.variable_scope("net", partitioner=library.fixed_size_partitioner(2)):
            x = slim.conv2d(x, 5, 3)
            return slim.batch_norm(x, 0.6, scale=True, updates_collections=None)

    compare(build, IMAGES)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("variable_axis_size_partitioner", (50,)),
        ("variable_axis_size_partitioner", (50, 1)),
        ("min_max_variable_partitioner", (4, 0, 70)),
        ("fixed_size_partitioner", (9, 1)),
    ],
)
def test_partitioners_match(name, args):
    ours, theirs = (
        getattr(library, name)(*args)(shape=library.TensorShape([11, 4]), dtype=library.float32)
        for library, _ in LIBRARIES
    )
    assert ours == theirs


def test_op_names_match():
    def names(library, slim):
        with library.Graph().as_default():
            x = library.constant(IMAGES)
            with library.variable_scope("net") as scope:
                layers = [
                    slim.conv2d(x, 2, 3, normalizer_fn=slim.batch_norm, activation_fn=None),
                    slim.conv2d(x, 2, 3, biases_initializer=None, activation_fn=None),
                    slim.conv2d(x, 2, 3, scope="named"),
                    slim.separable_conv2d(x, None, 3, biases_initializer=None, activation_fn=None),
                    slim.separable_conv2d(x, 2, 3, biases_initializer=None, activation_fn=None),
                    slim.conv2d_transpose(x, 2, 3),
                    slim.linear(slim.flatten(x), 2),
                    slim.flatten(x),
                    slim.max_pool2d(x, 2),
                    slim.avg_pool2d(x, 2),
                    slim.softmax(x, scope="Predictions"),
                ]
            with library.variable_scope(scope, reuse=True):
                layers.append(slim.conv2d(x, 2, 3, scope="named"))
            return [(y.name, y.op.type) for y in layers]

    assert names(*LIBRARIES[0]) == names(*LIBRARIES[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda library, slim: slim.xavier_initializer(),
        lambda library, slim: slim.xavier_initializer(uniform=False),
        lambda library, slim: slim.variance_scaling_initializer(),
        lambda library, slim: slim.variance_scaling_initializer(3.0, "FAN_OUT", True),
        lambda library, slim: library.variance_scaling_initializer(2.0, "fan_out"),
        lambda library, slim: library.glorot_normal_initializer(),
        lambda library, slim: library.truncated_normal_initializer(1.0, 0.5),
        lambda library, slim: None,
    ],
)
def test_initializer_has_the_same_distribution(make):
    quantiles = []
    for library, slim in LIBRARIES:
        with library.Graph().as_default(), library.Session() as session:
            library.set_random_seed(0)
            weights = library.get_variable("w", [3, 3, 100, 300], initializer=make(library, slim))
            session.run(weights.initializer)
            quantiles.append(np.quantile(session.run(weights), [0, 0.1, 0.3, 0.7, 0.9, 1]))
    np.testing.assert_allclose(*quantiles, atol=0.01 * np.ptp(quantiles[1]) / 2)


CHANCES = RNG.uniform(0.1, 0.9, (2, 6, 4)).astype(np.float32)
EACH = np.array([1, 0, 2, 0.5, 0, 3], np.float32)
PAIRED = [
    ("absolute_difference", {}),
    ("mean_squared_error", {}),
    ("mean_pairwise_squared_error", {}),
    ("log_loss", {"epsilon": 0.01}),
    ("sigmoid_cross_entropy", {"label_smoothing": 0.2}),
]


def weighings(library, loss, weights):
    return {
        str(index): loss(library.constant(w, library.float32)) for index, w in enumerate(weights)
    }


@pytest.mark.parametrize(("name", "options"), PAIRED)
def test_slim_loss_matches(name, options):
    def build(library, slim, x, labels):
        weights = [2.0, 0.0, EACH]
        if "pairwise" not in name:
            weights += [EACH[:, None], CHANCES[0].round(), CHANCES[0, :1]]
        loss = getattr(slim.losses, name)
        return weighings(library, lambda w: loss(x, labels, weights=w, **options), weights)

    compare(build, *CHANCES)


@pytest.mark.parametrize(
    ("name", "options"), [*PAIRED, ("hinge_loss", {}), ("huber_loss", {"delta": 0.3})]
)
def test_loss_matches(name, options):
    def build(library, slim, x, labels):
        weights = [2.0, 0.0, EACH[:, None], CHANCES[0].round(), CHANCES[0, :1]]
        loss = getattr(library.losses, name)
        return weighings(library, lambda w: loss(labels, x, w, **options), weights)

    compare(build, *CHANCES)


def test_losses_over_classes_and_reductions_match():
    def build(library, slim, x, labels):
        ones, losses = library.one_hot(labels, 4), library.losses
        results = [
            slim.losses.softmax_cross_entropy(x, ones, EACH, 0.1),
            slim.losses.sparse_softmax_cross_entropy(x, labels[:, None], EACH[:, None]),
            slim.losses.cosine_distance(x, ones, 1, EACH),
            slim.losses.hinge_loss(x, ones),
            losses.sparse_softmax_cross_entropy(labels[:, None], x, EACH[:, None]),
            losses.cosine_distance(ones, x, 1, EACH[:, None]),
            losses.get_total_loss(),
            library.nn.compute_average_loss(x, EACH[:, None], 9),
        ]
        for reduction in sn.losses.Reduction.all():
            results.append(losses.softmax_cross_entropy(ones, x, EACH, 0.1, reduction=reduction))
        return {str(index): y for index, y in enumerate(results)}

    compare(build, ROWS, [0, 1, 2, 3, 1, 1])


@pytest.mark.parametrize("flags", [(True, True), (True, False), (False, True)])
def test_nested_cond_matches(flags):
    def build(library, slim, x, outer, inner):
        def either():
            y = slim.fully_connected(x, 4, scope="inside")
            return library.cond(inner, lambda: y * x, lambda: library.exp(y))

        return library.cond(outer, either, lambda: library.square(x))

    compare(build, ROWS, *flags)


@pytest.mark.parametrize("flag", [True, False])
def test_cond_runs_in_tensorflow(flag):
    def stored(library):
        with library.Graph().as_default() as graph:
            x, pred = library.constant(-4.0), library.placeholder(library.bool, [], "flag")
            y = library.cond(pred, lambda: 3 * x * x, lambda: library.abs(x) + 1)
            library.stack([y, *library.gradients(y, x)], name="result")
        return graph.as_graph_def().SerializeToString()

    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(stored(sn)), name="")
        assert session.run("result:0", {"flag:0": flag}).tolist() == (
            [48, -24] if flag else [5, -1]
        )


def plain(signature, skipped):
    """Return the names of the arguments, each with its default if that is a plain value."""
    simple = int | float | str | bool | type(None)
    return [
        (name, item.default if isinstance(item.default, simple) else "...")
        for name, item in signature.parameters.items()
        if name not in skipped
    ]


@pytest.mark.parametrize("path", ["", "losses", "utils", "model_analyzer"])
def test_slim_functions_have_the_same_arguments(path):
    ours, theirs = (getattr(slim, path) if path else slim for slim in (sn.slim, tf_slim))
    skipped = {"synchronization", "aggregation"}
    functions = {name for name in ours.__all__ if inspect.isfunction(getattr(ours, name))}
    shared = sorted(functions - {"embedding", "multi_head_attention"})
    assert shared
    for name in shared:
        mine = plain(inspect.signature(getattr(ours, name)), skipped)
        other = getattr(theirs, name, None) or getattr(tf_slim.arg_scope_lib, name)
        # Where slimnet has more, they come last.
        wanted = plain(inspect.signature(other), skipped)
        assert mine[: len(wanted)] == wanted, name
