"""Labels overrule a teacher where it errs by a pattern, and not where they are only noisy."""

import functools

import numpy as np
import pytest

import slimnet as sn
from tests.model.networks import digits, mlp

(X, Y), (X_TEST, Y_TEST) = digits()
HALF = sn.Budget(flops=0.5)


@functools.cache
def classifier():
    model = sn.Model(mlp((64, 64), 10), (8, 8, 1), seed=0)
    model.fit(X, Y, epochs=20)
    return model


def accuracy(model, x):
    return model.evaluate(x, Y_TEST)["accuracy"]


@pytest.mark.parametrize(("n_examples", "least"), [(100, 0.79), (400, 0.89)])
def test_a_classifier_learns_inputs_that_have_drifted(n_examples, least):
    drift = np.random.default_rng(0).normal(0, 0.35, X.shape[1:]).astype(np.float32)
    small = classifier().shrink(X[:n_examples] + drift, Y[:n_examples], HALF, epochs=10)
    assert accuracy(classifier(), X_TEST + drift) < 0.6
    assert accuracy(small, X_TEST + drift) > least


def test_a_regressor_learns_a_weaker_sensor():
    x = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    y = np.sin(x[:, :1]) + x[:, 1:2] - x[:, 2:3] / 2
    model = sn.Model(mlp((48, 48), 1), (4,), loss="mse", seed=0)
    model.fit(x, y, epochs=5)
    small = model.shrink(x[:200] / 3, y[:200], HALF, epochs=10)
    assert np.square(small.predict(x / 3) - y).mean() < 0.05 * y.var()
    # It has left the original, which is no failure, and the report says so.
    assert small.report.agreement < 0.02


def test_random_labels_among_the_right_ones_cost_nothing():
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(len(Y)) < 0.45, rng.permutation(Y), Y)
    alone, labelled = (classifier().shrink(X, y, HALF, epochs=10) for y in (None, noisy))
    assert accuracy(labelled, X_TEST) > accuracy(alone, X_TEST) - 0.015
