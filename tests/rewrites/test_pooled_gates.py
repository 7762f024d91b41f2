"""The gradient of a ReLU moves ahead of that of the max pool which follows it."""

import numpy as np
import pytest

import slimnet as sn


@pytest.mark.parametrize("then_convolved", [False, True])
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (3, 1)])
def test_the_gradient_is_that_of_finite_differences(size, stride, then_convolved):
    rng = np.random.default_rng(0)
    # Mostly negative, so that many windows hold nothing but zeros.
    images = rng.standard_normal((2, 6, 6, 3)) - 1
    x = sn.placeholder(sn.float64, images.shape)
    y = sn.nn.max_pool(sn.nn.relu(x), size, stride, "SAME")
    if then_convolved:
        y = sn.nn.conv2d(y, rng.standard_normal((3, 3, 3, 2)), 1, "SAME")
    loss = sn.reduce_sum(sn.sin(y))
    (gradient,), session = sn.gradients(loss, x), sn.Session()

    nudges = 1e-6 * np.eye(images.size).reshape(-1, *images.shape)
    rises = [
        session.run(loss, {x: images + d}) - session.run(loss, {x: images - d}) for d in nudges
    ]
    actual = session.run(gradient, {x: images})
    np.testing.assert_allclose(actual.ravel(), np.divide(rises, 2e-6), atol=1e-7)
    assert session.explain(gradient, {x: images}).splitlines()[-1].split()[0] == "MaxPoolGrad"
