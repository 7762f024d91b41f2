"""What the functions of TensorFlow 1 scripts refuse, and what no oracle can compare."""

import subprocess
import sys

import numpy as np
import pytest

import slimnet as sn
from slimnet import errors


def test_a_star_import_leaves_pythons_math_and_random_alone():
    script = "import math, random; from slimnet import *; math.pi, random.choice"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert {"math", "random", "image", "linalg"} <= set(dir(sn)) and sn.math.log is sn.log


def test_an_index_past_its_own_axis_is_named_though_it_is_within_the_whole():
    x, at = sn.zeros([4, 3]), sn.placeholder(sn.int32, [None, 2])
    reads = (
        sn.gather_nd(x, at),
        sn.scatter_nd(at, [1.0], [4, 3]),
        sn.gather(x[:1], at, batch_dims=1),
    )
    for read in reads:
        for index in 3, -1:
            with pytest.raises(errors.InvalidArgumentError, match=rf"{index} is not in \[0, 3\)"):
                sn.Session().run(read, {at: [[1, index]]})


def test_examples_must_be_as_many_as_their_indices():
    x, at = sn.placeholder(sn.float32, [None, 3]), sn.placeholder(sn.int32, [None, 1])
    for n_rows, n_indices in (1, 2), (2, 1):
        feeds = {x: np.ones((n_rows, 3)), at: np.zeros((n_indices, 1))}
        for read in sn.gather(x, at, batch_dims=1), sn.gather_nd(x, at, batch_dims=1):
            with pytest.raises(errors.InvalidArgumentError):
                sn.Session().run(read, feeds)


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_a_gather_by_example_takes_its_axis_as_a_number_or_a_constant(axis):
    x, at = np.arange(24).reshape(2, 3, 4), np.array([[2, 0], [1, 1]])
    wanted = [np.take(example, own, axis % 3 - 1) for example, own in zip(x, at, strict=True)]
    for given in axis, sn.constant(axis):
        found = sn.Session().run(sn.gather(x, at, axis=given, batch_dims=1))
        np.testing.assert_array_equal(found, wanted)
    with pytest.raises(ValueError, match="axis must be a constant"):
        sn.gather(x, at, axis=sn.placeholder(sn.int32, []), batch_dims=1)


def test_a_nan_sorts_last():
    found = sn.Session().run(sn.sort([np.nan, 2.0, -np.inf, 1.0]))
    np.testing.assert_equal(found, [-np.inf, 1, 2, np.nan])


def test_classes_and_orders_are_drawn_with_their_probabilities():
    shares = np.array([[0.1, 0.0, 0.9], [0.5, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        drawn = sn.Session().run(sn.multinomial(np.log(shares) + 800, 20_000, seed=0))
    np.testing.assert_allclose([np.bincount(x) / len(x) for x in drawn], shares, 0.05)
    shuffled, session = sn.random.shuffle([0, 1, 2], seed=0), sn.Session()
    _, counts = np.unique([session.run(shuffled) for _ in range(1200)], axis=0, return_counts=True)
    assert len(counts) == 6 and 150 < counts.min() <= counts.max() < 250


def test_a_graph_gives_the_ops_since_a_version_and_only_the_kinds_of_element_that_are_allowed():
    graph, x = sn.get_default_graph(), sn.constant(1.0, name="x")
    version = graph.version
    with sn.device(device_name_or_function="/cpu:0"):
        sn.identity(x, "y")
    (node,) = graph.as_graph_def(from_version=version).node
    assert (node.name, node.device) == ("y", "/cpu:0")
    with pytest.raises(ValueError, match="names a tensor"):
        graph.as_graph_element("x:0", allow_tensor=False)
    with pytest.raises(TypeError, match="not of a kind"):
        graph.as_graph_element(x.op, allow_operation=False)


def test_gradients_that_are_combined_already_are_not_summed_again():
    strategy, x = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), sn.Variable(0.0)
    optimizer = sn.train.MultitaskOptimizerWrapper(sn.train.GradientDescentOptimizer(1.0))
    step = strategy.run(lambda: optimizer.apply_gradients([(3.0, x)], None, None, True))
    with sn.Session() as session:
        session.run(x.initializer)
        session.run(step)
        assert session.run(x) == -3


def among_replicas(**options):
    with sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        sn.get_variable("x", [], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sn.zeros([1], layout=object()), "`layout` is not supported"),
        (lambda: sn.Variable(1.0, variable_def=object()), "`variable_def` is not supported"),
        (lambda: sn.Variable(1.0, constraint=abs), "constraints"),
        (lambda: sn.Variable([1.0], shape=[None]), "keeps its shape"),
        (lambda: sn.Variable([1.0], expected_shape=[2]), r"\[2\]"),
        (lambda: among_replicas(aggregation=sn.VariableAggregation.MEAN), "aggregation=MEAN"),
        (lambda: among_replicas(synchronization=sn.VariableSynchronization.ON_READ), "ON_READ"),
        (lambda: sn.constant_initializer([1, 2])([3], verify_shape=True), "shape"),
        (lambda: sn.train.Saver(builder=object()), "`builder` is not supported"),
        (lambda: sn.matmul([[1.0]], [[1.0]], True, adjoint_a=True), "only one of"),
        (lambda: sn.matrix_diag([1.0], k=1), "`k` is not supported"),
        (lambda: sn.gather_nd([1.0], [[0, 0]]), "at most the 1 axes"),
        (lambda: sn.gather_nd([1.0], [[0]], bad_indices_policy="IGNORE"), "always an error"),
        (lambda: sn.nn.top_k([1.0], 2), "cannot choose 2 of 1"),
        (lambda: sn.image.resize(sn.ones([2, 2, 1]), [3, 3], 2), "BILINEAR or NEAREST"),
        (lambda: sn.lite.Interpreter("x", None, [object()]), "`experimental_delegates`"),
        (lambda: sn.get_default_graph().as_graph_def(5), "from_version by name"),
    ],
)
def test_an_argument_that_cannot_take_effect_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
