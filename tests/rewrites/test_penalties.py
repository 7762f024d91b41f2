"""A penalty on the squares of weights takes one pass, and so does its gradient."""

import numpy as np
import pytest

import slimnet as sn


def penalty_and_gradient(weights):
    x = sn.placeholder(sn.float32, weights.shape)
    penalty = 0.01 * sn.nn.l2_loss(x)
    session, request = sn.Session(), ([penalty, *sn.gradients(penalty, x)], {x: weights})
    return *session.run(*request), session.explain(*request)


def test_the_only_large_tensor_is_the_gradient():
    weights = np.random.default_rng(0).standard_normal((100, 90), np.float32)
    penalty, gradient, plan = penalty_and_gradient(weights)
    np.testing.assert_allclose(penalty, 0.005 * np.square(weights, dtype=float).sum(), rtol=2e-7)
    np.testing.assert_array_equal(gradient, np.float32(0.01) * weights)
    assert plan.count("[100, 90]") == 1


@pytest.mark.parametrize(("odd", "expected"), [(np.nan, np.nan), (-np.inf, np.inf), (1e30, np.inf)])
def test_a_penalty_that_is_not_finite_stays_so(odd, expected):
    weights = np.ones((100, 90), np.float32)
    weights[3, 4] = odd
    np.testing.assert_equal(penalty_and_gradient(weights)[0], expected)
