"""Scaling losses by the global batch and the number of replicas, in a graph and eagerly."""

import numpy as np
import pytest

import slimnet as sn
from slimnet.nn import compute_average_loss, scale_regularization_loss

TWO = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
NOTHING = np.zeros(0, np.float32)


@pytest.fixture(params=["graph", "eager"])
def value_of(request):
    if request.param == "graph":
        yield sn.Session().run
    else:
        with sn.eager():
            yield lambda tensor: tensor.numpy()


@pytest.mark.parametrize(
    ("losses", "weights", "expected"),
    [
        ([1.0, 2.0, 6.0], None, 3),
        ([1, 2, 6], 2, 6),
        ([1.0, 2.0, 6.0], [0.5, 0.0, 0.25], 2 / 3),
        ([1.0, 2.0], [[3.0], [4.0]], 5.5),
        ([[1.0, 2.0], [3.0, 4.0]], [1.0, 0.0], 1.5),
        ([[1.0, 2.0], [3.0, 4.0]], [[1.0, 0.0], [0.5, 2.0]], 5.25),
        (NOTHING, None, 0),
        (NOTHING, 2, 0),
        (NOTHING, NOTHING, 0),
    ],
)
def test_replicas_losses_add_up_to_the_mean(losses, weights, expected, value_of):
    assert value_of(compute_average_loss(losses, weights)) == pytest.approx(expected)
    with TWO.scope():
        shares = TWO.run(compute_average_loss, (losses,), {"sample_weight": weights})
        assert value_of(TWO.reduce("SUM", shares, axis=None)) == pytest.approx(expected)


@pytest.mark.parametrize(("size", "expected"), [(12, 0.5), (0, 0)])
def test_a_given_batch_size_holds_in_any_context(size, expected, value_of):
    with TWO.scope():
        assert value_of(compute_average_loss([1, 2, 3], global_batch_size=size)) == expected


def test_float64_stays_float64(value_of):
    shares = TWO.run(compute_average_loss, [np.array([0.1]), 0.1])
    assert value_of(TWO.reduce("SUM", shares)) == 0.1 * 0.1


def test_the_penalty_counts_once_however_many_replicas_compute_it(value_of):
    assert value_of(scale_regularization_loss([1.0, 2.0])) == 3
    assert value_of(TWO.reduce("SUM", TWO.run(scale_regularization_loss, [[1.0, 2.0]]))) == 3


@pytest.mark.parametrize("function", [compute_average_loss, scale_regularization_loss])
def test_a_cross_replica_context_is_refused(function, value_of):
    message = f"You are calling `{function.__name__}` in cross replica context"
    with TWO.scope(), pytest.raises(RuntimeError, match=message):
        function([2, 3])


@pytest.mark.parametrize(
    ("losses", "options", "error", "message"),
    [
        ([1.0], {"global_batch_size": [3]}, ValueError, "global_batch_size must be scalar"),
        ([1.0], {"global_batch_size": 3.0}, TypeError, "global_batch_size must be an int"),
        ([1.0], {"global_batch_size": -1}, sn.errors.InvalidArgumentError, "must be non-negative"),
        ([1.0, 2.0, 3.0], {"sample_weight": [1.0, 2.0]}, ValueError, "Incompatible shapes"),
        ([1.0], {"sample_weight": [1.0, 2.0]}, ValueError, "Incompatible shapes"),
        ([1.0, 2.0], {"sample_weight": np.ones((2, 2))}, ValueError, "Incompatible shapes"),
        (2.0, {}, ValueError, "Expected a tensor with at least rank 1"),
    ],
)
def test_bad_arguments_are_refused_in_both_modes(losses, options, error, message, value_of):
    with pytest.raises(error, match=message):
        compute_average_loss(losses, **options)


def test_weights_go_with_the_examples_where_the_ranks_are_unknown():
    losses, weights = sn.placeholder(sn.float32), sn.placeholder(sn.float32)
    loss, session = compute_average_loss(losses, weights), sn.Session()
    feeds = {losses: [[1, 2], [3, 4]], weights: [1, 0]}
    assert session.run(loss, feeds) == 1.5
    assert " 0 of them not native" in session.explain(loss, feeds)
    with pytest.raises(sn.errors.InvalidArgumentError, match="Incompatible shapes"):
        session.run(loss, feeds | {weights: [1, 2, 3]})
