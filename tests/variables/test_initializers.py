import numpy as np
import pytest

import slimnet as sn
from slimnet import slim


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        (slim.xavier_initializer(), 2 / (180 + 900)),
        (slim.xavier_initializer(uniform=False), 2 / (180 + 900)),
        (slim.variance_scaling_initializer(), 2 / 180),
        (slim.variance_scaling_initializer(3.0, "FAN_OUT", uniform=True), 3 / 900),
        (sn.variance_scaling_initializer(distribution="untruncated_normal"), 1 / 180),
        (sn.glorot_normal_initializer(), 2 / (180 + 900)),
        (sn.random_normal_initializer(5.0, 2.0), 4),
        (sn.random_uniform_initializer(-1, 5), 3),
    ],
)
@pytest.mark.parametrize("dtype", [sn.float32, sn.float64])
def test_weights_have_the_stated_variance(initializer, variance, dtype):
    sn.set_random_seed(0)
    weights = sn.Session().run(initializer([3, 3, 20, 100], dtype))
    assert weights.dtype == dtype.as_numpy_dtype
    assert weights.var() == pytest.approx(variance, rel=0.04)


def test_a_graph_seed_repeats_but_layers_differ():
    def weights():
        with sn.Graph().as_default(), sn.Session() as session:
            sn.set_random_seed(1)
            slim.repeat(sn.ones([1, 4]), 2, slim.fully_connected, 4)
            session.run(sn.global_variables_initializer())
            return session.run(slim.get_variables_by_name("weights"))

    first, second = weights(), weights()
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(*first)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: slim.xavier_initializer(dtype=sn.int32), TypeError),
        (lambda: slim.xavier_initializer()([2], sn.int32), TypeError),
        (lambda: slim.variance_scaling_initializer(mode="fan"), TypeError),
        (lambda: sn.variance_scaling_initializer(scale=0), ValueError),
        (lambda: sn.constant_initializer(sn.ones([2])), TypeError),
        (lambda: sn.constant_initializer([1, 2, 3])([2]), ValueError),
        (lambda: slim.l2_regularizer(1), ValueError),
        (lambda: slim.l1_regularizer(-0.1), ValueError),
        (lambda: slim.apply_regularization(slim.l1_regularizer(0.1)), ValueError),
        (lambda: slim.apply_regularization(sn.abs, [sn.ones([2])]), ValueError),
    ],
)
def test_bad_arguments_are_refused(make, error):
    with pytest.raises(error):
        make()


def test_a_scale_of_zero_adds_no_loss():
    slim.fully_connected(sn.ones([1, 2]), 2, weights_regularizer=slim.l1_l2_regularizer(0.0, 0.0))
    assert sn.losses.get_regularization_losses() == []
