import itertools

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

RNG = np.random.default_rng(0)
LABELS, X = RNG.uniform(0.1, 0.9, (2, 4, 3))
EACH = np.array([2, 0, 1, 0.5])
ERROR = X - LABELS
TERMS = {
    "absolute_difference": abs(ERROR),
    "mean_squared_error": ERROR**2,
    "log_loss": -LABELS * np.log(X + 1e-7) - (1 - LABELS) * np.log(1 - X + 1e-7),
    "sigmoid_cross_entropy": np.logaddexp(0, X) - LABELS * X,
}


def run(tensor, feeds=None):
    return sn.Session().run(tensor, feeds)


@pytest.mark.parametrize("name", TERMS)
def test_both_families_average_over_the_nonzero_weights(name):
    x = sn.constant(X)
    losses = [
        getattr(sn.losses, name)(LABELS, x, EACH[:, None]),
        getattr(slim.losses, name)(x, LABELS, EACH),
    ]
    expected = (TERMS[name] * EACH[:, None]).sum() / 9
    np.testing.assert_allclose(run([*losses, slim.losses.get_total_loss() / 2]), expected, 1e-12)


@pytest.mark.parametrize(
    ("reduction", "divisor"),
    [("SUM", 1), ("MEAN", 10.5), ("SUM_OVER_BATCH_SIZE", 12), ("SUM_BY_NONZERO_WEIGHTS", 9)],
)
def test_reductions_with_weights_of_unknown_rank(reduction, divisor):
    weights = sn.placeholder(sn.float32)
    loss = sn.losses.compute_weighted_loss(
        X, weights, reduction=getattr(sn.losses.Reduction, reduction)
    )
    expected = (X * EACH[:, None]).sum() / divisor
    assert run(loss, {weights: EACH[:, None]}) == pytest.approx(expected)
    assert run(loss, {weights: 0}) == 0


def test_a_vector_of_weights_never_weighs_the_columns():
    with pytest.raises(ValueError, match="can not be broadcast"):
        sn.losses.mean_squared_error(LABELS, X, [1.0, 2.0, 3.0])
    weights = sn.placeholder(sn.float32)
    with pytest.raises(sn.errors.InvalidArgumentError, match="can not be broadcast"):
        run(sn.losses.mean_squared_error(LABELS, X, weights), {weights: [1, 2, 3]})


@pytest.mark.parametrize("family", [sn.losses, slim.losses])
def test_labels_never_broadcast_against_predictions(family):
    with pytest.raises(ValueError, match="Incompatible shapes"):
        family.mean_squared_error(sn.ones([4]), sn.ones([4, 1]))
    first, second = (
        sn.placeholder(sn.float32, [None, None]),
        sn.placeholder(sn.float32, [None, None]),
    )
    feeds = {first: np.ones((4, 1)), second: np.ones((4, 3))}
    with pytest.raises(sn.errors.InvalidArgumentError, match=r"differ in shape.*\[4 3\]"):
        run(family.mean_squared_error(first, second), feeds)


def test_class_losses_agree_and_smooth():
    classes, x = np.array([0, 2, 1, 1]), sn.constant(X)
    ones, logs = np.eye(3)[classes], X - np.log(np.exp(X).sum(1, keepdims=True))
    sharp = [
        sn.losses.softmax_cross_entropy(ones, x),
        sn.losses.sparse_softmax_cross_entropy(classes, x),
        slim.losses.sparse_softmax_cross_entropy(x, classes[:, None]),
    ]
    np.testing.assert_allclose(run(sharp), -(ones * logs).sum() / 4)
    smooth = run(slim.losses.softmax_cross_entropy(x, ones, label_smoothing=0.3))
    assert smooth == pytest.approx(-((0.7 * ones + 0.1) * logs).sum() / 4)


def test_pairwise_error_ignores_a_large_offset():
    pairs = list(itertools.combinations(range(3), 2))
    expected = sum(((ERROR[:, i] - ERROR[:, j]) ** 2).sum() for i, j in pairs) / len(pairs)
    loss = sn.losses.mean_pairwise_squared_error(LABELS, X + 1000)
    assert run(loss) == pytest.approx(expected, rel=1e-3)


def test_total_loss_adds_regularizers_and_skips_uncollected_losses():
    slim.apply_regularization(slim.l1_regularizer(1.0), [sn.constant([10.0])])
    sn.losses.huber_loss([0.0, 0.0], [0.5, 3.0], delta=2.0)
    sn.losses.hinge_loss([1.0], [-5.0], loss_collection=None)
    assert run([sn.losses.get_total_loss(), sn.losses.get_total_loss(False)]) == [12.0625, 2.0625]


@pytest.mark.parametrize(
    ("losses", "options", "expected"),
    [
        ([1, 2, 3, 4, 5], {"global_batch_size": 10}, 1.5),
        ([1, 2, 3], {"global_batch_size": 0}, 0),
        (np.zeros(0), {"sample_weight": np.zeros(0)}, 0),
        ([2.0, 4.0], {"sample_weight": 2}, 6),
        ([2.0, 4.0], {"sample_weight": [[1], [3]]}, 7),
        ([[2.0, 1.0], [4.0, 8.0]], {"sample_weight": [1, 0]}, 1.5),
        ([[2.0, 1.0], [4.0, 8.0]], {"sample_weight": [[1, 0], [0, 1]]}, 5),
    ],
)
def test_average_loss(losses, options, expected):
    assert run(sn.nn.compute_average_loss(losses, **options)) == expected


@pytest.mark.parametrize(
    ("losses", "options", "error", "message"),
    [
        ([1.0], {"global_batch_size": [10]}, ValueError, "global_batch_size must be scalar"),
        ([1.0], {"global_batch_size": 10.0}, TypeError, "global_batch_size must be an int"),
        ([1.0], {"global_batch_size": -1}, sn.errors.InvalidArgumentError, "must be non-negative"),
        ([1.0, 2.0, 3.0], {"sample_weight": [1.0, 2.0]}, ValueError, "Incompatible shapes"),
        (2.0, {}, ValueError, "Expected a tensor with at least rank 1"),
    ],
)
def test_average_loss_checks_its_arguments(losses, options, error, message):
    with pytest.raises(error, match=message):
        sn.nn.compute_average_loss(losses, **options)


def test_average_loss_checks_what_is_fed():
    losses, size = sn.placeholder(sn.float64), sn.placeholder(sn.int32)
    loss = sn.nn.compute_average_loss(losses, global_batch_size=size)
    assert run(loss, {losses: [0.1], size: 2}) == 0.05
    for feeds, message in [
        ((2, 1), "at least rank 1"),
        (([2], -1), "non-neg"),
        (([2], [1]), "scalar"),
    ]:
        with pytest.raises(sn.errors.InvalidArgumentError, match=message):
            run(loss, dict(zip((losses, size), feeds, strict=True)))
    with pytest.raises(sn.errors.InvalidArgumentError, match="at least rank 1"):
        run(sn.nn.compute_average_loss(losses), {losses: 2})
